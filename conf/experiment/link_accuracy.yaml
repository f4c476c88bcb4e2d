# The stacked model compared with the single methods, by the protocol of SEAL's paper.
_target_: pigi.experiments.links.link_accuracy.run
graphs: []  # files, read with the dataset's options; if empty, the dataset
splits: 10
rivals: null  # a list of baseline methods; if null, all
budget: 3e9  # terms for one average precision, above which it is estimated; inf is always exact
