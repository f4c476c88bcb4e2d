# One MLflow run per network, in a local SQLite file, without telemetry. Needs the loggers extra.
mlflow:
  _target_: pigi.training.loggers.create_mlflow_logger
  _partial_: true
  database: outputs/mlflow.db
  experiment_name: pigi
  run_name: ${hydra:runtime.output_dir}
