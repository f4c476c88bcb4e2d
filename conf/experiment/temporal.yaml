# Each next event, predicted by a model that receives the log as it occurs.
_target_: pigi.experiments.people.temporal.run
protocol: live  # the hit rate on new contacts against heuristics; or leaderboard: the MRR of TGB and DyGLib
events: 1500  # a random sample of the test events; null for all
batch_sizes: [1, 200]  # for leaderboard: the number of rows per add
rows: null  # use only this many first rows of the log
seeds: 5  # consecutive seeds to average, starting at `seed`
