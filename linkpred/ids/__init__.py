"""Normalization of external ids, and their mapping to row indices."""
