"""Sweep bookkeeping: a failure ends only its own run, and one table summarizes all runs."""

import json
import logging
import math
import shlex
import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path
from traceback import format_exc
from typing import Any

import pandas as pd
from filelock import FileLock
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig

from linkpred.io import write_table
from linkpred.runtime.atomic_write import write_atomically
from linkpred.runtime.console import handle_cli_errors
from linkpred.runtime.errors import InputError

logger = logging.getLogger(__name__)

type Metrics = dict[str, float]  # the first entry is the objective, which is maximized
type Record = dict[str, Any]

TABLE_FILENAME, RECORDS_FILENAME, CACHE_DIRECTORY_NAME = "runs.csv", ".runs.json", ".cache"
DONE = "done"


def get_sweep_directory() -> Path | None:
    """Return the directory of the current run's sweep, or None for a single run."""
    config = HydraConfig.get()
    return Path(config.runtime.cwd, config.sweep.dir) if config.mode == RunMode.MULTIRUN else None


def record_run(run: Callable[[], Metrics | None]) -> float:
    """Call ``run`` and return its objective. In a sweep, record the outcome; a failure returns -inf."""
    if (directory := get_sweep_directory()) is None:
        return _get_objective(run() or {})
    start_time, metrics, status = time.perf_counter(), None, DONE
    _write_record(directory, status="unfinished", metrics={}, seconds=None)  # remains if the process is killed
    try:
        metrics = run()
    except Exception as error:
        is_user_error = isinstance(error, InputError | OSError)
        logger.error("%s", error if is_user_error else format_exc())
        status = f"failed: {error if is_user_error else repr(error)}".partition("\n")[0]
    metrics = {name: float(value) for name, value in (metrics or {}).items()}
    _write_record(directory, status=status, metrics=metrics, seconds=round(time.perf_counter() - start_time, 1))
    return _get_objective(metrics)


class SweepSummary(Callback):
    """Ends a sweep with its table, and with exit status 1 if a run did not finish."""

    directory: Path | None = None  # set once this sweep owns the directory

    @handle_cli_errors()
    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        directory = Path(config.hydra.sweep.dir).absolute()
        if (directory / RECORDS_FILENAME).exists() and config.get("overwrite") is False:
            raise InputError(f"{directory} holds a sweep. Choose another hydra.sweep.dir, or add overwrite=true.")
        for filename in (RECORDS_FILENAME, TABLE_FILENAME):
            (directory / filename).unlink(missing_ok=True)
        self.directory = directory

    @handle_cli_errors()
    def on_multirun_end(self, config: DictConfig, **_: Any) -> None:
        """Hydra calls this in a ``finally`` block, so also after a rejected start, a crash or an interrupt."""
        if self.directory is None:
            return
        shutil.rmtree(self.directory / CACHE_DIRECTORY_NAME, ignore_errors=True)
        records = _read_records(self.directory)
        if records:
            _print_summary(records, self.directory)
        if sys.exception() is None and {record["status"] for record in records} != {DONE}:
            raise SystemExit(1)  # an exception in flight keeps its own message and status


def _print_summary(records: list[Record], directory: Path) -> None:
    print(file=sys.stderr, flush=True)
    write_table(_build_table(records).round(4))
    best = max(records, key=lambda record: _get_objective(record["metrics"]))
    if (objective := _get_objective(best["metrics"])) > -math.inf:
        settings = shlex.join(f"{key}={value}" for key, value in best["settings"].items() if key != "search")
        logger.info("Best: run %d, with %s %.4g: %s", best["run"], next(iter(best["metrics"])), objective, settings)
    elif any(record["status"] == DONE for record in records):
        logger.info("No run returned a metric to rank by.")
    if failure_count := sum(record["status"] != DONE for record in records):
        logger.error("%d of %d runs did not finish.", failure_count, len(records))
    logger.info("The table is in %s", directory / TABLE_FILENAME)


def _get_objective(metrics: Metrics) -> float:
    objective = next(iter(metrics.values()), math.nan)
    return -math.inf if math.isnan(objective) else float(objective)


def _write_record(directory: Path, **outcome: Any) -> None:
    """Update the records and the table in ``directory`` with the current run."""
    config = HydraConfig.get()
    overrides = OverridesParser.create().parse_overrides(list(config.overrides.task))
    settings = {override.get_key_element(): (override.input_line or "").partition("=")[2] for override in overrides}
    new_record = {"run": config.job.num, "settings": settings, "directory": config.runtime.output_dir, **outcome}
    with FileLock(directory / ".lock"):
        record_by_run = {record["run"]: record for record in [*_read_records(directory), new_record]}
        records = [record_by_run[run] for run in sorted(record_by_run)]
        with write_atomically(directory / RECORDS_FILENAME) as temporary_path:
            temporary_path.write_text(json.dumps(records))
        table = _build_table(records).assign(folder=[record["directory"] for record in records])
        write_table(table, directory / TABLE_FILENAME)


def _read_records(directory: Path) -> list[Record]:
    path = directory / RECORDS_FILENAME
    return json.loads(path.read_text()) if path.exists() else []


def _build_table(records: list[Record]) -> pd.DataFrame:
    """The settings' columns are those that differ between runs, or all overrides if there is one run."""
    settings, metrics = (pd.DataFrame([record[key] for record in records]) for key in ("settings", "metrics"))
    varied_keys = [key for key in settings if len(records) == 1 or settings[key].nunique(dropna=False) > 1]
    runs = pd.DataFrame(records)
    return pd.concat([runs["run"], settings[varied_keys], metrics, runs[["seconds", "status"]]], axis=1)
