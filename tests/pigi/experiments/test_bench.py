import inspect
import sys

import numpy as np
import pandas as pd
import pytest

import linkpred
import linkpred.cli.main
import pigi.cli.main
from linkpred.predictors.base import Predictor
from pigi import GraphIndex, Recommender
from pigi.experiments import Context, bench
from pigi.experiments.bench import measure
from pigi.experiments.bench.calls import CALLS
from pigi.experiments.bench.commands import COMMANDS
from pigi.settings import Settings


def list_methods(kind):
    return {name for name, _ in inspect.getmembers(kind, inspect.isroutine) if not name.startswith("_")}


def test_every_public_call_and_command_is_timed():
    expected = {name for name in linkpred.__all__ if inspect.isfunction(getattr(linkpred, name))}
    expected |= {f"Local.{name}" for name in list_methods(Predictor)}
    expected |= {f"{kind.__name__}.{name}" for kind in (Recommender, GraphIndex) for name in list_methods(kind)}
    internal_calls = {"GraphIndex.to_arrays", "GraphIndex.from_arrays"}
    assert expected - {name.partition(",")[0] for name in CALLS} == internal_calls

    apps = {"linkpred": linkpred.cli.main.app, "pigi": pigi.cli.main.app}
    commands = {
        (name, entry.name or entry.callback.__name__) for name, app in apps.items() for entry in app.registered_commands
    }
    assert commands - {tuple(command.split()[:2]) for command in COMMANDS} == {("pigi", "evaluate")}


def test_table_has_row_per_call_and_column_per_size(tmp_path, monkeypatch):
    monkeypatch.setattr(measure, "MAX_REPEATS", 1)
    bench.run(Context(None, Settings(), "cpu", tmp_path), [200, 400], "Local|read_graph|linkpred info", False)
    table = pd.read_csv(tmp_path / "bench.csv", index_col="name")
    assert {"Local.score", "read_graph, a file", "linkpred info LOG"} < set(table.index)
    np.testing.assert_allclose(table.growth, table["400 users"] / table["200 users"])
    assert table.in_kernels["read_graph, a file"] == 0 < table.in_kernels["Local.predict"] < 1


def test_directly_called_kernel_is_profiled():
    index = GraphIndex.build(np.random.default_rng(0).random((50, 4)))
    index.search(queries := index.vectors(index.ids))
    assert measure.measure_kernel_fraction(lambda: index.search(queries)) > 0


def test_memory_is_increase_during_call():
    assert measure.time_call(lambda: lambda: np.ones(10**7)).peak_mb == pytest.approx(80, abs=20)


def test_failed_command_raises(tmp_path):
    with pytest.raises(RuntimeError, match="simulated failure"):
        measure.time_command([sys.executable, "-c", "raise SystemExit('simulated failure')"], tmp_path)
