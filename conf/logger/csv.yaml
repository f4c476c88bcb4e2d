# embedding/metrics.csv and ranker/metrics.csv in the run directory.
csv:
  _target_: lightning.pytorch.loggers.CSVLogger
  _partial_: true  # called once per network, with its name
  save_dir: ${hydra:runtime.output_dir}
  version: ""
