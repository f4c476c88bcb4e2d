# The time from a CSV file to a graph, compared with pandas. The dataset is saved with string ids and ISO times first.
_target_: pigi.experiments.read_speed.run
rounds: 3
