# Queries per second against precision: the PI-IGI paper's Figure 5.
_target_: pigi.experiments.index.qps_precision.run
peers: all  # or a list, such as [faiss_hnsw,symphonyqg]; the names are in pigi/experiments/index/peers/__init__.py
kinds: [indexed, unindexed, held_out]  # the kinds of query
queries: 1000  # per kind; unindexed and held_out each take at most 5% of the users
rounds: 1  # timing rounds per seed
vectors: null  # instead of training on the dataset: a .npy file, or a number of clustered vectors to generate
cache: null  # a directory that stores the peers' indexes for later runs
seeds: 5  # consecutive seeds to average, starting at `seed`
