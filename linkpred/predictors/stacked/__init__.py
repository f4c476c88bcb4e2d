"""`linkpred.Stacked`: training examples, boosted trees, calibration, and ranking of shortlisted pairs."""
