"""Two-stage ranking: a few hundred candidates from several sources, scored by a small network."""
