# A generated log, a tenth the size of weibo_synthetic.
_target_: pigi.data.datasets.synthetic
users: 20_000
edges: 105_000
interactions: 420_000
seed: 0
