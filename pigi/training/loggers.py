"""Writes the losses to Lightning loggers, and builds the loggers that ``conf/logger/`` names."""

import logging
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock
from lightning import Trainer
from lightning.pytorch.callbacks import Callback
from lightning.pytorch.loggers import Logger, MLFlowLogger, TensorBoardLogger

from linkpred.runtime.errors import InputError
from linkpred.runtime.installation import require_extra
from pigi.engine.training_record import LossRecord


class LossWriter(Callback):
    """Writes one network's losses to ``loggers``.

    A factory is called with the network's ``name``. An instance serves both networks, so its metrics get the
    prefix ``name/``.
    """

    def __init__(self, name: str, loggers: Sequence[Logger | Callable[..., Logger]]) -> None:
        self.loggers = [logger if isinstance(logger, Logger) else logger(name=name) for logger in loggers]
        self.prefixes = [f"{name}/" if isinstance(logger, Logger) else "" for logger in loggers]
        self.record_count = 0
        for logger in self.loggers:
            if not isinstance(logger, Logger):
                raise InputError(f"A function given as logger must return a Lightning logger, got {logger!r}.")

    def write_records(self, records: list[LossRecord]) -> None:
        """Write those of ``records`` that earlier calls have not written."""
        for step, *losses in records[self.record_count :]:
            for logger, prefix in zip(self.loggers, self.prefixes, strict=True):
                metrics = {prefix + name: loss for name, loss in zip(LossRecord._fields[1:], losses, strict=True)}
                logger.log_metrics(metrics, step - 1)  # Lightning counts steps from 0
                logger.save()
        self.record_count = len(records)

    def on_train_epoch_start(self, trainer: Trainer, module: Any) -> None:
        self.write_records(module.loss_records)

    def on_fit_end(self, trainer: Trainer, module: Any) -> None:
        self.write_records(module.loss_records)


def create_tensorboard_logger(name: str, save_dir: str) -> Logger:
    """Return a logger that writes event files to ``save_dir/name``. Raises InputError without the extra."""
    require_extra("loggers", "tensorboard", "logger=tensorboard")
    return TensorBoardLogger(save_dir, name, version="", default_hp_metric=False)


def create_mlflow_logger(name: str, database: str, experiment_name: str, run_name: str) -> Logger:
    """Return a logger for the MLflow run ``run_name/name`` in the SQLite file ``database``.

    It makes no network request: MLFLOW_TRACKING_URI is ignored, and MLflow's telemetry is disabled.

    Raises:
        InputError: The ``loggers`` extra is not installed.
    """
    for module_name in ("mlflow", "sqlalchemy", "alembic"):
        require_extra("loggers", module_name, "logger=mlflow")
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"  # read when mlflow is imported
    os.environ.setdefault("MLFLOW_LOGGING_LEVEL", logging.getLevelName(logging.WARNING))
    path = Path(database).expanduser().resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):  # parallel runs would race to create the tables and the experiment
        logger = MLFlowLogger(experiment_name, f"{run_name}/{name}", f"sqlite:///{path}")
        _ = logger.run_id  # creates the run
    return logger
