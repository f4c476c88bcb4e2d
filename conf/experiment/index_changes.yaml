# The throughput of inserts against hnswlib, and the precision after half of the vectors are replaced.
_target_: pigi.experiments.index.index_changes.run
pool_sizes: [15, 20, 40, 100]  # the beam widths at which precision is compared
batch_size: 10  # vectors replaced per call
queries: 1000  # also the number of timed inserts; at most 5% of the users
vectors: null  # instead of training on the dataset: a .npy file, or a number of clustered vectors to generate
