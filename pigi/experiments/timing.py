"""Timers, and the conditions under which the experiments measure time."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

from threadpoolctl import threadpool_limits

from linkpred.runtime.threads import limit_threads


@dataclass
class Timer:
    """A context manager that sets ``seconds`` to the duration of its block, which is never 0."""

    clock: Callable[[], float] = time.perf_counter
    seconds: float = 0.0

    def __enter__(self) -> Self:
        self._start = self.clock()
        return self

    def __exit__(self, *_: object) -> None:
        self.seconds = max(self.clock() - self._start, 1e-9)


def measure_cpu_seconds[Argument](function: Callable[[Argument], object], arguments: Iterable[Argument]) -> float:
    """Return the total CPU time of calling ``function`` on each of ``arguments``."""
    with Timer(time.process_time) as timer:
        for argument in arguments:
            function(argument)
    return timer.seconds


def measure_min_seconds(function: Callable[[], object], rounds: int) -> float:
    """Return the minimum wall time of ``rounds`` calls of ``function``."""
    durations = []
    for _ in range(rounds):
        with Timer() as timer:
            result = function()
        durations.append(timer.seconds)
        del result  # deallocation is excluded from the time
    return min(durations)


@contextmanager
def suppress_info_logs() -> Iterator[None]:
    """Suppress the INFO messages that a repeated call would log each time."""
    logging.disable(logging.INFO)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)


@contextmanager
def limit_to_one_thread() -> Iterator[None]:
    """Run our kernels, BLAS and OpenMP on one thread."""
    with limit_threads(1), threadpool_limits(1):
        yield
