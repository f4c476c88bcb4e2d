"""The stacked model: its training, and the probability that it gives a pair of rows."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from linkpred.features.pairs import PairFeatures
from linkpred.graph.graph import Graph
from linkpred.model_selection.splits import HELD_OUT
from linkpred.predictors.stacked.calibration import CalibrationCurve, fit_calibration_curve
from linkpred.predictors.stacked.examples import compute_feature_table, make_examples
from linkpred.predictors.stacked.folds import plan_folds
from linkpred.predictors.stacked.forest import Forest, add_leaf_values
from linkpred.predictors.stacked.sampling import NegativeSampler
from linkpred.predictors.stacked.trees import train_forest

MISSING_PER_EDGE = HELD_OUT / (1 - HELD_OUT)  # the assumed number of missing edges per known edge


@dataclass(frozen=True, eq=False)
class StackedModel:
    features: PairFeatures
    sampler: NegativeSampler
    forest: Forest
    missing_per_positive: float  # missing edges per training positive
    calibration_curve: CalibrationCurve
    importances: pd.Series
    training_summary: str

    def score_pairs(self, source: np.ndarray, target: np.ndarray) -> np.ndarray:
        """Return the float32 probability that each non-edge is a missing edge."""
        table = compute_feature_table(self.features, self.sampler, source, target)[1]
        raw_scores = _compute_raw_scores(self.forest, self.missing_per_positive, table)
        return self.calibration_curve.compute_probabilities(raw_scores).astype(np.float32)


def train_model(graph: Graph, k: int, device: str, seed: int) -> StackedModel:
    """Train and calibrate a model whose vote features have ``k`` voters."""
    rng, build_features = np.random.default_rng(seed), partial(PairFeatures, k=k, device=device, seed=seed)
    plan = plan_folds(graph, rng)

    def build_final_features() -> tuple[PairFeatures, NegativeSampler, np.ndarray]:
        features = build_features(graph)
        sampler, negatives = NegativeSampler(features, data.draw_count), calibration.endpoints[:, ~calibration.is_edge]
        return features, sampler, compute_feature_table(features, sampler, *negatives)[1]

    with _limit_blas_to_one_thread(), ThreadPoolExecutor(1) as executor:
        data = make_examples(graph, plan, build_features, rng)
        training, calibration = data.training, data.calibration
        future = executor.submit(copy_context().run, build_final_features)  # the trees occupy only one thread
        forest, gains = train_forest(training.features, training.is_edge, int(rng.integers(2**31)))
        features, sampler, final_table = future.result()

        positive_count, held_out_count = int(training.is_edge.sum()), int(calibration.is_edge.sum())
        missing_per_positive = graph.num_edges * MISSING_PER_EDGE / positive_count
        scores = _compute_raw_scores(forest, missing_per_positive, calibration.features)
        curve = fit_calibration_curve(
            scores[calibration.is_edge],
            scores[~calibration.is_edge],
            _compute_raw_scores(forest, missing_per_positive, final_table),
            data.calibration_weights,
            MISSING_PER_EDGE / plan.held_out_fraction,
        )

    importances = pd.Series(gains / (gains.sum() or 1), data.feature_names, name="importance")
    importances = importances.sort_values(ascending=False, kind="stable")
    summary = (
        f"{positive_count:,} edges, held out {plan.method}, and {len(training.is_edge) - positive_count:,} non-edges; "
        f"calibrated on {held_out_count:,} other edges"
    )
    return StackedModel(features, sampler, forest, missing_per_positive, curve, importances, summary)


def _compute_raw_scores(forest: Forest, missing_per_positive: float, table: np.ndarray) -> np.ndarray:
    """Return the expected missing edges per non-edge: the trees' odds, corrected for the sampling of both classes."""
    log_odds = np.zeros(table.shape[1], np.float32)
    add_leaf_values(forest, np.ascontiguousarray(table), log_odds)
    return np.exp(log_odds, dtype=np.float64) * table[-1] * missing_per_positive


_blas_lock, _blas_limit, _blas_user_count = threading.Lock(), ExitStack(), 0


@contextmanager
def _limit_blas_to_one_thread() -> Iterator[None]:
    """BLAS's rounding depends on its thread count, which is process-wide: the last of overlapping fits restores it."""
    global _blas_user_count
    with _blas_lock:
        if not _blas_user_count:
            _blas_limit.enter_context(threadpool_limits(1, "blas"))
        _blas_user_count += 1
    try:
        yield
    finally:
        with _blas_lock:
            _blas_user_count -= 1
            if not _blas_user_count:
                _blas_limit.close()
