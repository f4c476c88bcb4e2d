# The AUC of every index at every k: the k-similarity paper's Table 2 and Figure 2.
_target_: pigi.experiments.links.link_auc.run
also: []  # more files, read with the dataset's options; the table is then their mean
seeds: 5  # each breaks ties and holds out edges differently
