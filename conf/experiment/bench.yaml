# Every public call and command, on generated logs. `dataset` is not used.
_target_: pigi.experiments.bench.run
users: [2000, 20000, 200000]  # each log has 5 edges and 20 rows for each
only: null  # or a regular expression for the names, such as Recommender
first_runs: true  # also time the commands with nothing compiled
