"""Examples for training and calibration: edges and sampled non-edges, with features from a graph that lacks them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from linkpred.features.pairs import PairFeatures
from linkpred.graph.graph import Graph
from linkpred.predictors.stacked.folds import FoldPlan
from linkpred.predictors.stacked.sampling import NegativeSampler
from linkpred.runtime.console import show_progress
from linkpred.runtime.threads import get_thread_count, limit_threads, map_items

DRAWS_PER_EDGE = 5
MIN_DRAWS = 30_000
MAX_CALIBRATION_DRAWS = 100_000
SAMPLING_FEATURE = "fast_methods"  # the probability that a pair is sampled as a negative


class PairExamples(NamedTuple):
    """Labeled pairs. The last axis of each array is the pair."""

    endpoints: np.ndarray
    features: np.ndarray
    is_edge: np.ndarray


class StackingData(NamedTuple):
    feature_names: list[str]
    training: PairExamples
    calibration: PairExamples
    calibration_weights: np.ndarray  # for each calibration negative, the number of non-edges that it represents
    draw_count: int


def make_examples(
    graph: Graph, plan: FoldPlan, build_features: Callable[[Graph], PairFeatures], rng: np.random.Generator
) -> StackingData:
    """Compute the features of each fold's positives and negatives in that fold's subgraph."""
    folds, rngs = plan.folds, rng.spawn(len(plan.folds))
    positive_count = int(sum(fold.positive_edges.sum() for fold in folds))
    draw_count = max(DRAWS_PER_EDGE * positive_count, MIN_DRAWS)
    calibration_fraction = min(MAX_CALIBRATION_DRAWS / draw_count, 1)
    threads_per_fold = max(get_thread_count() // len(folds), 1)

    def process_fold(index: int) -> tuple[list[str], PairExamples, PairExamples | None]:
        fold = folds[index]
        with limit_threads(threads_per_fold):
            features = build_features(graph.extract_subgraph(fold.visible_edges))
        sampler = NegativeSampler(features, draw_count)

        def sample_examples(edges: np.ndarray, fraction: float) -> tuple[list[str], PairExamples]:
            x, y = sampler.draw_pairs(fraction, rngs[index])
            first_indices = np.unique(graph.get_pair_keys(x, y), return_index=True)[1]
            x, y = x[first_indices], y[first_indices]
            is_negative = (x != y) & fold.known_nodes[x] & fold.known_nodes[y] & ~graph.has_edges(x, y)
            endpoints = np.hstack([[graph.source[edges], graph.target[edges]], [x[is_negative], y[is_negative]]])
            names, values = compute_feature_table(features, sampler, *endpoints)
            return names, PairExamples(endpoints, values, np.arange(values.shape[1]) < edges.sum())

        names, training = sample_examples(fold.positive_edges, fold.positive_edges.sum() / positive_count)
        calibration = None if index else sample_examples(plan.held_out_edges, calibration_fraction)[1]
        advance(1)
        return names, training, calibration

    with show_progress("Computing features", len(folds)) as advance:
        (names, *_), fold_examples, (calibration, *_) = zip(*map_items(process_fold, range(len(folds))), strict=True)
    examples = PairExamples(*map(np.hstack, zip(*fold_examples, strict=True)))
    # High-scoring non-edges are drawn in every fold. Trees would memorize them, and they are the pairs to predict.
    order = rng.permutation(len(examples.is_edge))
    distinct = np.sort(order[np.unique(graph.get_pair_keys(*examples.endpoints)[order], return_index=True)[1]])
    training = PairExamples(*(array[..., distinct] for array in examples))

    probabilities = calibration.features[-1, ~calibration.is_edge].astype(np.float64)
    with np.errstate(divide="ignore"):
        weights = -1 / np.expm1(calibration_fraction * np.log1p(-probabilities))
    return StackingData(names, training, calibration, weights, draw_count)


def compute_feature_table(
    features: PairFeatures, sampler: NegativeSampler, x: np.ndarray, y: np.ndarray
) -> tuple[list[str], np.ndarray]:
    """Return the feature names and one row of values per feature. `SAMPLING_FEATURE` is the last."""
    columns = features.compute_features(x, y)
    columns[SAMPLING_FEATURE] = sampler.compute_probabilities(columns)
    return list(columns), np.array(list(columns.values()))
