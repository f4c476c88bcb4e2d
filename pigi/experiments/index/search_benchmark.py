"""Precision against throughput, measured the same way for every index: CPU time, in interleaved rounds."""

import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from pigi.experiments.timing import Timer, measure_cpu_seconds
from pigi.index import GraphIndex, exact_search

K = 15
# Column name: the target precision, and whether each call has a single query.
OPERATING_POINTS = {
    "qps@0.90": (0.90, False),
    "qps@0.95": (0.95, False),
    "qps@0.99": (0.99, False),
    "single_query@0.95": (0.95, True),
}
MAX_PRECISION, MIN_QPS = 0.999, 1500  # a sweep stops at either
POOL_SIZES = [15, 17, 20, 24, 29, 36, 45, 58, 75, 100, 140, 200, 300, 450, 700, 1000]
ALL_POOL_SIZES = [6, 8, 10, 12, *POOL_SIZES]  # for indexes that accept a beam narrower than K

Search = Callable[[np.ndarray], np.ndarray]  # queries -> ids
SearchFactory = Callable[[int], Search]  # effort, such as a beam width -> search


@dataclass(frozen=True)
class BenchmarkedIndex:
    label: str
    make_search: SearchFactory
    efforts: list[int]
    build_seconds: float

    @classmethod
    def from_graph_index(cls, label: str, index: GraphIndex, build_seconds: float = np.nan) -> BenchmarkedIndex:
        return cls(label, make_search_factory(index), ALL_POOL_SIZES, build_seconds)


def make_search_factory(index: GraphIndex) -> SearchFactory:
    return lambda pool: lambda queries: index.search(queries, K, pool)[0]


@dataclass(frozen=True)
class SearchTask:
    """Queries with their ground truth. Any result as near as the true k-th neighbor is a hit, so ties cost nothing."""

    vectors: np.ndarray
    queries: np.ndarray
    device: str = "cpu"

    @cached_property
    def _hit_radius(self) -> np.ndarray:
        rounding_tolerance = 1e-5 * np.linalg.norm(self.queries, axis=1, keepdims=True)
        return exact_search(self.vectors, self.queries, K, self.device)[1][:, -1:] + rounding_tolerance

    def compute_precision(self, ids: np.ndarray) -> np.ndarray:
        """Return each query's precision. Repeated and out-of-range ``ids`` are misses."""
        ids = np.sort(ids.astype(np.int64))
        is_valid = (np.diff(ids, prepend=-1) != 0) & (ids >= 0) & (ids < len(self.vectors))
        distances = np.linalg.norm(self.vectors[ids * is_valid] - self.queries[:, None], axis=2)
        return (is_valid & (distances <= self._hit_radius)).sum(axis=1) / min(K, len(self.vectors))


def benchmark_indexes(
    task: SearchTask, indexes: list[BenchmarkedIndex], rounds: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return each index's curve, and its queries per second at ``OPERATING_POINTS`` (NaN if it reaches none).

    The efforts adjacent to an operating point are timed in ``rounds`` additional rounds, and the median is used.
    """
    curves = {index.label: _sweep_efforts(task, index) for index in indexes}
    samples: dict[tuple[str, int, bool], list[float]] = defaultdict(list)
    for _ in range(rounds):
        for index in indexes:
            index.make_search(index.efforts[0])(task.queries)  # warms the CPU cache
            cases = {
                (effort, is_single_query)
                for precision, is_single_query in OPERATING_POINTS.values()
                for effort in _get_interpolation_weights(curves[index.label], precision)
            }
            for effort, is_single_query in sorted(cases):
                batches = list(task.queries[:, None]) if is_single_query else [task.queries]
                seconds = measure_cpu_seconds(index.make_search(effort), batches)
                samples[index.label, effort, is_single_query].append(seconds)

    qps = {case: len(task.queries) / float(np.median(seconds)) for case, seconds in samples.items()}
    rows = []
    for label, curve in curves.items():
        row: dict[str, object] = {"index": label}
        for column, (precision, is_single_query) in OPERATING_POINTS.items():
            weights = _get_interpolation_weights(curve, precision)
            factors = [qps[label, effort, is_single_query] ** weight for effort, weight in weights.items()]
            row[column] = np.prod(factors).round() if factors else np.nan
        curve["qps"] = [qps.get((label, effort, False), sweep_qps) for effort, sweep_qps in curve.qps.items()]
        rows.append(row | {"max_precision": curve.precision.max()})
    return pd.concat(curves, names=["index", "effort"]).reset_index(), pd.DataFrame(rows)


def _sweep_efforts(task: SearchTask, index: BenchmarkedIndex) -> pd.DataFrame:
    points = {}
    index.make_search(index.efforts[0])(task.queries)  # warm-up
    for effort in index.efforts:
        search = index.make_search(effort)
        with Timer(time.process_time) as timer:
            ids = search(task.queries)
        precision, qps = task.compute_precision(ids).mean(), len(task.queries) / timer.seconds
        points[effort] = {"precision": precision, "qps": qps}
        if precision >= MAX_PRECISION or qps < MIN_QPS:
            break
    return pd.DataFrame.from_dict(points, orient="index")


def _get_interpolation_weights(curve: pd.DataFrame, precision: float) -> dict[int, float]:
    """Return the efforts that bracket ``precision``, weighted to interpolate linearly in log(1 - precision)."""
    reached = np.flatnonzero(curve.precision >= precision)
    if not len(reached) or reached[0] == 0:
        return {int(curve.index[0]): 1.0} if len(reached) else {}
    bracket = curve.iloc[reached[0] - 1 : reached[0] + 1]
    low, high, target = np.log(1.0001 - np.array([*bracket.precision, precision]))
    high_weight = (target - low) / (high - low)
    return {int(bracket.index[0]): 1 - high_weight, int(bracket.index[1]): high_weight}
