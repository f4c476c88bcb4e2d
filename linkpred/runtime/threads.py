"""Serial Numba kernels, run over blocks of rows from a thread pool.

Numba's own ``parallel=True`` is avoided: it resets torch's thread count, and each of its
threading layers fails either after a fork or when called from two threads.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

_DEFAULT_THREAD_COUNT = int(os.environ.get("NUMBA_NUM_THREADS") or os.process_cpu_count() or 1)
_thread_count: ContextVar[int] = ContextVar("thread_count", default=_DEFAULT_THREAD_COUNT)


def get_thread_count() -> int:
    return _thread_count.get()


@contextmanager
def limit_threads(count: int) -> Iterator[None]:
    """Run the kernels started inside this context on ``count`` threads."""
    token = _thread_count.set(count)
    try:
        yield
    finally:
        _thread_count.reset(token)


def map_blocks[Result](process_block: Callable[[int, int], Result], size: int, block_size: int) -> list[Result]:
    """Return ``process_block(start, stop)`` for consecutive blocks of ``range(size)``, in order.

    Blocks do not depend on the number of threads, so neither do results.
    """
    starts = range(0, size, block_size)
    stops = [min(start + block_size, size) for start in starts]
    if min(get_thread_count(), len(starts)) <= 1:
        return list(map(process_block, starts, stops, strict=True))
    with ThreadPoolExecutor(get_thread_count()) as executor:
        return list(executor.map(process_block, starts, stops))


def map_items[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Return ``function(item)`` for each of ``items``, in order, computed in the thread pool."""
    return map_blocks(lambda index, _: function(items[index]), len(items), 1)


def split_by_cost(costs: np.ndarray, budget: float) -> list[slice]:
    """Return consecutive slices that cover ``costs``. Without its first item, no slice costs more than ``budget``."""
    starts = np.flatnonzero(np.diff(np.floor(np.cumsum(costs) / budget), prepend=-1)).tolist()
    return list(map(slice, starts, [*starts[1:], len(costs)], strict=False))
