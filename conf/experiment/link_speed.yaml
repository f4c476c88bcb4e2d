# linkpred's run time compared with NetworKit, sparse-dot-topn and the k-similarity paper's Table 5.
_target_: pigi.experiments.links.link_speed.run
indices: [resource_allocation, jaccard]
pairs: 1_000_000
sample: 200  # nodes on which NetworKit's lists are timed; at least 100
rounds: 3
table_5: true
