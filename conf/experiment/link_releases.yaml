# Predictions from one release that a later release confirms: the k-similarity paper's Table 4.
_target_: pigi.experiments.links.link_releases.run
newer: null  # the later release, read with the dataset's options; if null, held-out edges replace it
top: 100
k: null  # if null, each index's "1%" k in the paper
seeds: 5  # each breaks ties and trains the stacked model differently
