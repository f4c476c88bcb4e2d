"""The predictors. Each defines a ranking of pairs of rows, and `base.Predictor` provides the interface in ids."""
