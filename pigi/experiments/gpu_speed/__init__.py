"""Each stage that can use a GPU, timed on the GPU and on all CPU cores, with other GPU libraries as baselines."""

import logging
import os
import subprocess
import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import pandas as pd

from linkpred.runtime.errors import InputError
from linkpred.runtime.threads import get_thread_count
from linkpred.scoring.backend import has_gpu
from pigi.data.datasets import Dataset
from pigi.device import select_torch_device
from pigi.experiments import Context
from pigi.experiments.gpu_speed import stages
from pigi.experiments.gpu_speed.runner import Suite, Timing, run_suite
from pigi.experiments.report import charts

logger = logging.getLogger(__name__)


def run(
    context: Context,
    k: int,
    queries: int,
    rounds: int,
    require_gpu: bool,
    graphs: list[str],
    generated_nodes: int,
    vectors: int,
    tests: str | None,
    timeout_seconds: float,
) -> None:
    """Run the tests and all stages, write the table, and then raise InputError if any of them failed."""
    has_cuda = select_torch_device(context.device, prefer_gpu=True) == "cuda"
    has_cupy = context.device != "cpu" and has_gpu()
    if require_gpu and not (has_cuda and has_cupy):
        raise InputError("require_gpu=true, but torch or CuPy finds no GPU. With require_gpu=false, the CPU is timed.")
    failures = [] if tests is None or _run_gpu_tests(tests, timeout_seconds) else ["pytest -m gpu"]

    datasets = [Dataset(Path(path).name, path) for path in graphs] or [context.dataset]
    if generated_nodes:
        datasets.append(stages.generate_edges(generated_nodes))
    suites: list[Suite] = [partial(stages.list_link_stages, dataset, k, rounds, has_cupy) for dataset in datasets]
    suites.append(partial(stages.list_index_stages, vectors, queries, rounds, has_cuda))
    suites.append(partial(stages.list_training_stages, context.dataset, context.settings, has_cuda))
    timings = []
    for suite in suites:
        suite_timings, suite_failures = run_suite(suite, timeout_seconds)
        timings += suite_timings
        failures += suite_failures

    if timings:
        table = tabulate_timings(timings)
        failures += [f"{stage}: the GPU's results differ" for stage in table.stage[table.identical == "no"]]
        caption = f"Seconds with {get_thread_count()} CPU threads, until the result is in host memory."
        context.table("gpu_speed", f"{caption} An empty cell did not run.", table)
        if table.cuda.notna().any():
            figure = charts.plot_dots(table.set_index("stage")[["cpu", "cuda"]], "Seconds", log=True)
            context.figure("gpu_speed", "Each stage on both devices. Further left is faster.", figure)
    for timing in timings:
        if timing.note:
            context.note(f"{timing.stage}, {timing.implementation}: {timing.note}")
            logger.info("%s, %s: %s", timing.stage, timing.implementation, timing.note)
    if failures:
        raise InputError(f"Failed: {'; '.join(failures)}.")


def tabulate_timings(timings: list[Timing]) -> pd.DataFrame:
    """Return one row per stage, with one column of seconds per implementation."""
    frame = pd.DataFrame(timings)
    table = frame.pivot(index="stage", columns="implementation", values="seconds")
    table = table.reindex(index=frame.stage.unique(), columns=pd.unique(pd.Series(["cpu", "cuda", *table.columns])))
    table.insert(2, "speedup", (table.cpu / table.cuda).round(1))
    digests = frame[frame.digest != ""].groupby("stage").digest
    digest_counts = digests.nunique()[digests.size() > 1]
    table["identical"] = [{1: "yes", 2: "no"}.get(digest_counts.get(stage, 0), "") for stage in table.index]
    return table.rename_axis(index="stage", columns=None).reset_index()


def _run_gpu_tests(path: str, timeout_seconds: float) -> bool:
    """Return whether the tests pass. Their parallel workers also compile the kernels that the stages use."""
    test_files = [str(file) for file in Path(path).rglob("test_*.py") if "mark.gpu" in file.read_text("utf-8")]
    if not test_files:
        raise InputError(f"tests={path!r} contains no test that is marked gpu.")
    command = [sys.executable, "-m", "pytest", "-m", "gpu", "--quiet", "--tb=short", *test_files]
    if find_spec("xdist"):
        command.append(f"--numprocesses={min(get_thread_count(), 12)}")
    environment = os.environ | {"OMP_NUM_THREADS": "2"}
    try:
        return subprocess.run(command, stdout=sys.stderr, env=environment, timeout=timeout_seconds).returncode == 0
    except subprocess.TimeoutExpired:
        return False
