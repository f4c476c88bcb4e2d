# Shared by train.yaml and evaluate.yaml. `python train.py --cfg job` prints every setting.
defaults:
  - dataset: college
  - model: default
  - trainer: default
  - index: default
  - qnbn: default
  - encoder: null
  - _self_

seed: 0
device: auto  # auto, cpu or cuda
data_dir: data  # downloaded datasets
cache_dir: null  # stages shared between runs; a sweep has a temporary one by default

hydra:
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S.%f}
  sweep:
    dir: multirun/${now:%Y-%m-%d}/${now:%H-%M-%S.%f}
  callbacks:
    output_directory:
      _target_: pigi.cli.hydra_jobs.CreateOutputDirectory
    summary:
      _target_: pigi.cli.sweeps.SweepSummary
  hydra_logging:
    handlers:
      console:
        stream: ext://sys.stderr  # standard output is for results
    root:
      level: WARNING  # hides the info messages of libraries
    loggers:
      hydra:
        level: INFO
      hydra_plugins:
        level: INFO
