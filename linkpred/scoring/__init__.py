"""Scores as a sparse product and a formula, and selection of the top k."""
