"""Folds: the edges used for training and for calibration, and the subgraphs in which their features are computed."""

from typing import NamedTuple

import numpy as np

from linkpred.graph.graph import Graph

FOLD_COUNT = 20  # each fold removes 1 / FOLD_COUNT of the edges
MAX_FOLD_EDGES = 60_000
MAX_TOTAL_SIZE = 1_200_000  # nodes and edges, summed over the subgraphs of all folds; there is always one fold
MIN_TEMPORAL_EDGES = 100
MIN_VISIBLE_FRACTION = 0.4  # trees trained on a sparser subgraph do not generalize to the full graph
MIN_FOLDS_TO_RESERVE = 5  # with this many folds, the first serves calibration only
SHARED_FOLD_FRACTION = 0.2  # with fewer, this fraction of its edges does


class Fold(NamedTuple):
    """Masks over a graph's edges and nodes."""

    visible_edges: np.ndarray  # the subgraph in which features are computed
    positive_edges: np.ndarray
    known_nodes: np.ndarray
    period_edge_count: int  # includes the edges left out of `positive_edges`, such as those of unknown nodes


class FoldPlan(NamedTuple):
    """Training folds, and the edges held out for calibration, which are no fold's positives."""

    folds: list[Fold]
    held_out_edges: np.ndarray  # their features are computed in the first fold's subgraph
    held_out_fraction: float  # the fraction of the graph's edges that they are a sample of
    method: str


def plan_folds(graph: Graph, rng: np.random.Generator) -> FoldPlan:
    """Split the edges into disjoint folds: by time if that yields the minimum of positives, otherwise at random."""
    fold_count = int(np.clip(MAX_TOTAL_SIZE // (graph.num_edges + graph.num_nodes), 1, FOLD_COUNT))
    fold_size = min(-(-graph.num_edges // FOLD_COUNT), MAX_FOLD_EDGES)
    if graph.times is not None:
        period_count = min(fold_count, FOLD_COUNT // 2 + 1)
        folds = _split_by_time(graph, graph.times, period_count, fold_size, rng)
        if sum(fold.positive_edges.sum() for fold in folds) >= max(MIN_TEMPORAL_EDGES, period_count * fold_size // 4):
            return _hold_out_edges(folds, "by time", rng)
    fold_by_edge, all_nodes = rng.permutation(graph.num_edges) // fold_size, np.ones(graph.num_nodes, bool)
    masks = [fold_by_edge == index for index in np.unique(fold_by_edge)[:fold_count]]
    return _hold_out_edges([Fold(~mask, mask, all_nodes, fold_size) for mask in masks], "at random", rng)


def _split_by_time(
    graph: Graph, times: np.ndarray, period_count: int, fold_size: int, rng: np.random.Generator
) -> list[Fold]:
    """Return one fold per period, latest first. Only earlier edges are visible, and only their nodes are known."""
    starts = np.unique(np.sort(times)[-fold_size::-fold_size][:period_count])
    folds = []
    for start, stop in zip(starts, [*starts[1:], np.inf], strict=True):
        is_visible = times < start
        in_period, is_known = ~is_visible & (times < stop), graph.get_endpoint_mask(is_visible)
        in_period[rng.permutation(np.flatnonzero(in_period))[MAX_FOLD_EDGES:]] = False  # coarse times give long periods
        is_positive = in_period & is_known[graph.source] & is_known[graph.target]
        if is_positive.any() and is_visible.mean() >= MIN_VISIBLE_FRACTION:
            folds.append(Fold(is_visible, is_positive, is_known, int(in_period.sum())))
    return folds[::-1]


def _hold_out_edges(folds: list[Fold], method: str, rng: np.random.Generator) -> FoldPlan:
    first_fold = folds[0]
    positives = rng.permutation(np.flatnonzero(first_fold.positive_edges))
    count = len(positives) if len(folds) >= MIN_FOLDS_TO_RESERVE else int(len(positives) * SHARED_FOLD_FRACTION) + 1
    is_held_out = np.zeros_like(first_fold.positive_edges)
    is_held_out[positives[:count]] = True
    folds[0] = first_fold._replace(positive_edges=first_fold.positive_edges & ~is_held_out)
    represented_count = count / len(positives) * first_fold.period_edge_count
    return FoldPlan(folds, is_held_out, represented_count / len(is_held_out), method)
