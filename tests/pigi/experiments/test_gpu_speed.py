import os
import time
from functools import partial

import pandas as pd
import pytest

from linkpred import InputError
from pigi.data.datasets import synthetic
from pigi.experiments import Context, gpu_speed
from pigi.experiments.gpu_speed.runner import Timing, run_suite
from pigi.settings import Settings, TrainerSettings

ARGUMENTS = {"k": 3, "queries": 10, "rounds": 1, "graphs": [], "generated_nodes": 100, "vectors": 200, "tests": None}


@pytest.fixture
def context(tmp_path):
    return Context(synthetic(100, 400, 1000, 0), Settings(trainer=TrainerSettings(max_steps=2)), "cpu", tmp_path)


def run_suite_in_process(suite, timeout_seconds):
    return [timing for stage, implementation, measure in suite() for timing in measure(stage, implementation)], []


def test_without_gpu_every_stage_is_timed_on_cpu(context, monkeypatch, tmp_path):
    monkeypatch.setattr(gpu_speed, "run_suite", run_suite_in_process)
    gpu_speed.run(context, **ARGUMENTS, require_gpu=False, timeout_seconds=60)
    table = pd.read_csv(tmp_path / "gpu_speed.csv")
    assert table.cpu.notna().all() and table.cuda.isna().all()
    for stage, row_count in ("Jaccard", 6), ("index build", 1), ("exact search", 1), ("training$", 1):
        assert table.stage.str.contains(stage).sum() == row_count
    with pytest.raises(InputError, match="no GPU"):
        gpu_speed.run(context, **ARGUMENTS, require_gpu=True, timeout_seconds=60)


def test_failures_and_differing_results_raise_after_table_is_written(context, monkeypatch, tmp_path):
    timings = [Timing("a", "cpu", 6, "x"), Timing("a", "cuda", 2, "y"), Timing("b", "cpu", 1, "x")]
    timings += [Timing("b", "cuda", 1, "x"), Timing("c", "cpu", 1, "x")]
    results = [(timings, []), ([], ["c, cuda"]), ([], []), ([], [])]
    monkeypatch.setattr(gpu_speed, "run_suite", lambda suite, timeout_seconds: results.pop())
    with pytest.raises(InputError, match="c, cuda; a: the GPU's results differ"):
        gpu_speed.run(context, **ARGUMENTS, require_gpu=False, timeout_seconds=60)
    table = pd.read_csv(tmp_path / "gpu_speed.csv", keep_default_na=False)
    assert (table.speedup.tolist(), table.identical.tolist()) == (["3", "1", ""], ["no", "yes", ""])


def measure_or_crash(stage, implementation):
    if stage == "crashes":
        os._exit(1)
    return [Timing(stage, implementation, 1.0)]


def list_stages():
    return ((stage, "cuda", measure_or_crash) for stage in ("first", "crashes", "last"))


def test_crashed_measurement_does_not_hide_later_ones():
    timings, failures = run_suite(list_stages, timeout_seconds=300)
    assert ([timing.stage for timing in timings], failures) == (["first", "last"], ["crashes, cuda"])


def test_suite_is_killed_at_timeout():
    assert run_suite(partial(time.sleep, 1000), timeout_seconds=0) == ([], ["setup (timeout_seconds=0)"])
