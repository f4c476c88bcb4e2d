# The PI-IGI paper's Table 2.
_target_: pigi.experiments.people.embedding_time.run
dims: [128, 192, 256, 320, 384, 448, 512]
seeds: 5  # consecutive seeds to average, starting at `seed`
