"""The commands, as users type them."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pigi.experiments.bench.fixture import BenchmarkFixture
from pigi.recommender import Recommender

# The words in capitals are filled in from the fixture. True marks those whose first run is timed too.
COMMANDS = {
    "linkpred --help": False,
    "linkpred info LOG": False,
    "linkpred predict LOG": True,
    "linkpred predict LOG --method jaccard": True,
    "linkpred predict LOG --method jaccard --per-node 10": False,
    "linkpred predict LOG --method stacked": True,
    "linkpred score LOG PAIRS --method jaccard": False,
    "linkpred compare LOG --method jaccard": False,
    "pigi --help": False,
    "pigi train dataset=file DATASET": True,
    "pigi recommend MODEL USER": True,
    "pigi recommend MODEL --all": False,
    "pigi similar MODEL USER": False,
    "pigi explain MODEL USER USER": False,
    "pigi export MODEL vectors.parquet": False,
    "pigi backtest MODEL LATER_ROWS": False,
    "pigi add MODEL NEW_ROWS": True,
    "pigi remove MODEL NEW_USER": False,
    "pigi block MODEL PAIRS": False,
    "pigi unblock MODEL PAIRS": False,
    "pigi refit MODEL": False,
}


def _store_new_user(fixture: BenchmarkFixture) -> str:
    recommender = Recommender.load(fixture.model_directory)
    recommender.add(rows := fixture.generate_new_users(1))
    recommender.save(fixture.model_directory)
    return rows.source[0]


PLACEHOLDERS: dict[str, Callable[[BenchmarkFixture], Any]] = {
    "linkpred": lambda _: Path(sys.executable).with_name("linkpred"),
    "pigi": lambda _: Path(sys.executable).with_name("pigi"),
    "LOG": lambda fixture: fixture.log_file,
    "DATASET": lambda fixture: f"dataset.path={fixture.log_file.name}",
    "PAIRS": lambda fixture: fixture.write_file("pairs.csv", fixture.pairs),
    "MODEL": lambda fixture: fixture.model_directory,
    "USER": lambda fixture: fixture.sample_users(1)[0],
    "NEW_ROWS": lambda fixture: fixture.write_file("new.csv", fixture.generate_new_users(fixture.size // 100)),
    "LATER_ROWS": lambda fixture: fixture.write_file("later.csv", fixture.later_rows),
    "NEW_USER": _store_new_user,
}


def prepare_arguments(command: str, fixture: BenchmarkFixture) -> list[str]:
    """Return the argument list of ``command``, for a process that starts in ``fixture.directory``."""
    return [str(PLACEHOLDERS[word](fixture)) if word in PLACEHOLDERS else word for word in command.split()]
