"""The trained components as one unit, addressed by row index."""
