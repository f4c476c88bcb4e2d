# The time to insert a user, by confidence threshold and by dimension: the PI-IGI paper's Figure 4.
defaults:
  - /qnbn@qnbn_variants.default: default
  - /qnbn@qnbn_variants.literal: literal
  - _self_

_target_: pigi.experiments.index.update_time.run
confidences: [0.0, 0.1, 0.3, 0.5, 0.7, 0.9]
dimensions: [128, 256, 384, 512]  # each requires one training per seed
queries: 200  # inserted users; at most 5% of all
rounds: 3  # timing rounds per seed
seeds: 5  # consecutive seeds to average, starting at `seed`
