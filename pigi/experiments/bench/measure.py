"""Seconds, memory, and the fraction of the time that is spent in kernels."""

import cProfile
import ctypes
import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from statistics import median
from subprocess import DEVNULL, PIPE, Popen
from typing import Any, NamedTuple

import psutil
import pyarrow
from numba.extending import is_jitted

from linkpred.runtime.jit import expose_to_profiler
from linkpred.runtime.threads import limit_threads
from pigi.experiments.timing import Timer

MAX_REPEATS, TIMEOUT_SECONDS = 9, 0.5
SAMPLING_SECONDS = 0.01
DIRECT_CALL = re.compile(r"<(built-in method )?pigi\.")  # how the profiler names a kernel called past its dispatcher


class Cost(NamedTuple):
    seconds: float
    peak_mb: float


def measure_median_cost(measure_run: Callable[[], Cost], max_runs: int, timeout_seconds: float) -> Cost:
    """Return the median time and peak memory of up to ``max_runs`` runs; none starts after ``timeout_seconds``."""
    costs = [measure_run()]
    deadline = time.perf_counter() - costs[0].seconds + timeout_seconds  # excludes the first run's setup time
    while len(costs) < max_runs and time.perf_counter() < deadline:
        costs.append(measure_run())
    return Cost(median(cost.seconds for cost in costs), max(cost.peak_mb for cost in costs))


def time_call(prepare: Callable[[], Callable[[], Any]]) -> Cost:
    """Time the call that ``prepare`` returns. The memory is the increase in the process's resident size."""
    process, run_counter = psutil.Process(), count()

    def measure_run() -> Cost:
        workload = prepare()
        if next(run_counter) == 0:
            _release_free_memory()
        with _sample_memory(process) as sizes, Timer() as timer:
            _result = workload()  # the reference keeps the result's memory allocated
        return Cost(timer.seconds, max(sizes) - sizes[0])

    return measure_median_cost(measure_run, MAX_REPEATS, TIMEOUT_SECONDS)


def time_command(arguments: list[str], directory: Path, **environment: str) -> Cost:
    """Time a subprocess from start to exit."""
    start = time.perf_counter()
    child = Popen(arguments, stdout=DEVNULL, stderr=PIPE, text=True, cwd=directory, env=os.environ | environment)
    with _sample_memory(psutil.Process(child.pid)) as sizes:
        messages = child.communicate()[1]
        seconds = time.perf_counter() - start
    if child.returncode:
        raise RuntimeError(f"{' '.join(arguments)} failed:\n{messages}")
    return Cost(seconds, max(sizes, default=0))


def measure_kernel_fraction(workload: Callable[[], Any]) -> float:
    """Profile ``workload`` on one thread. The profiler slows Python but not the kernels, so this is a lower bound."""
    project_modules = (module for name, module in sys.modules.items() if name.startswith(("linkpred.", "pigi.")))
    dispatchers = [value for module in project_modules for value in vars(module).values() if is_jitted(value)]
    with limit_threads(1), expose_to_profiler(dispatchers), cProfile.Profile() as profile:
        workload()
    kernels = {dispatcher.__code__ for dispatcher in dispatchers}
    entries = profile.getstats()
    kernel_seconds = sum(
        entry.inlinetime for entry in entries if entry.code in kernels or DIRECT_CALL.match(str(entry.code))
    )
    return kernel_seconds / sum(entry.inlinetime for entry in entries)


def _release_free_memory() -> None:
    """Otherwise a call would reuse memory that an earlier call freed, and measure no increase."""
    pyarrow.default_memory_pool().release_unused()
    with suppress(AttributeError, TypeError):  # only glibc has it
        ctypes.CDLL(None).malloc_trim(0)


@contextmanager
def _sample_memory(process: psutil.Process) -> Iterator[list[float]]:
    """Yield samples of the resident size in MB. The kernel's peak counter cannot be reset, and children inherit it."""
    sizes: list[float] = []
    done = threading.Event()

    def record_sample() -> None:
        with suppress(psutil.NoSuchProcess):
            sizes.append(process.memory_info().rss / 1e6)

    def poll_memory() -> None:
        while not done.wait(SAMPLING_SECONDS):
            record_sample()

    record_sample()
    sampler = threading.Thread(target=poll_memory)
    sampler.start()
    try:
        yield sizes
    finally:
        done.set()
        sampler.join()
        record_sample()
