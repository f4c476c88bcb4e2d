# Exact leave-one-out for every index: the k-similarity paper's Table 3.
_target_: pigi.experiments.links.link_loocv.run
k: null  # if null, each index's "1%" k in the paper
seeds: 5  # each breaks ties differently
