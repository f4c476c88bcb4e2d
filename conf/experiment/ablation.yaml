# Insertion by our default QNBN, by the paper's literal one, and by distance only; and the ranker without each part.
defaults:
  - /qnbn@qnbn_variants.default: default
  - /qnbn@qnbn_variants.literal: literal
  - _self_

_target_: pigi.experiments.index.ablation.run
pool_sizes: [15, 20, 40]  # the beam widths at which precision is compared
queries: 1000  # users who are inserted and then used as queries; at most 5% of all
live_events: 1500  # of the live test, for a log with times; 0 skips the ranker's ablations
rounds: 9  # timing rounds per seed
seeds: 5  # consecutive seeds to average, starting at `seed`
