"""Splits, metrics and the choice of k."""
