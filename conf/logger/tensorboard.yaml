# Event files in embedding/ and ranker/ of the run directory. Needs the loggers extra.
tensorboard:
  _target_: pigi.training.loggers.create_tensorboard_logger
  _partial_: true
  save_dir: ${hydra:runtime.output_dir}
