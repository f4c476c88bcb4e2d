"""Comparisons of fitted predictors: held-out edges, later releases and leave-one-out."""
