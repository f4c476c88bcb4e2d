"""The stacked model's folds, examples, trees and calibration curve."""

import sys
from contextlib import ExitStack

import lightgbm
import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_info, threadpool_limits

from linkpred import Graph, read_graph
from linkpred.features.pairs import PairFeatures
from linkpred.predictors.stacked import folds, trees
from linkpred.predictors.stacked.calibration import fit_calibration_curve
from linkpred.predictors.stacked.examples import make_examples
from linkpred.predictors.stacked.folds import plan_folds
from linkpred.predictors.stacked.forest import add_leaf_values
from linkpred.predictors.stacked.model import _limit_blas_to_one_thread
from linkpred.predictors.stacked.sampling import NegativeSampler
from linkpred.predictors.stacked.trees import convert_trees
from tests.linkpred import oracle

GRAPH = read_graph(nx.gnm_random_graph(100, 1000, seed=0))


def build_features(graph):
    return PairFeatures(graph, 5, "cpu", seed=0)


def add_random_times(time_count, seed=0):
    times = np.random.default_rng(seed).integers(time_count, size=GRAPH.num_edges).astype(float)
    return Graph(GRAPH.ids, GRAPH.source, GRAPH.target, times=times)


@given(st.integers(2, 2000), st.integers(0, 100))
def test_temporal_folds_use_only_earlier_edges(time_count, seed):
    graph = add_random_times(time_count, seed)
    plan = plan_folds(graph, np.random.default_rng(0))
    assert plan.method == "by time"
    assert sum((fold.positive_edges for fold in plan.folds), plan.held_out_edges.astype(int)).max() == 1
    assert graph.times[plan.held_out_edges].max() == graph.times.max()
    for fold in plan.folds:
        assert graph.times[fold.visible_edges].max() < graph.times[fold.positive_edges | plan.held_out_edges].min()


def add_times(times):
    return Graph(GRAPH.ids, GRAPH.source, GRAPH.target, times=np.asarray(times, float))


@pytest.mark.parametrize(
    "graph",
    [GRAPH, add_random_times(1), add_times(np.arange(GRAPH.num_edges) % 5 > 0), add_times(GRAPH.target)],
    ids=["no times", "equal times", "most in one bulk import", "each edge adds a node"],
)
def test_random_folds_partition_edges(graph):
    plan = plan_folds(graph, np.random.default_rng(0))
    assert plan.method == "at random"
    assert (sum(fold.positive_edges for fold in plan.folds) + plan.held_out_edges == 1).all()
    assert not any((fold.visible_edges & fold.positive_edges).any() for fold in plan.folds)
    assert not (plan.folds[0].visible_edges & plan.held_out_edges).any()
    assert plan.held_out_fraction == plan.held_out_edges.mean()


@pytest.mark.parametrize("graph", [GRAPH, add_random_times(2)], ids=["no times", "coarse times"])
def test_fold_size_is_bounded(graph, monkeypatch):
    monkeypatch.setattr(folds, "MAX_TOTAL_SIZE", 1000)
    monkeypatch.setattr(folds, "MAX_FOLD_EDGES", 20)
    monkeypatch.setattr(folds, "MIN_TEMPORAL_EDGES", 10)
    plan = plan_folds(graph, np.random.default_rng(0))
    assert [fold.positive_edges.sum() for fold in plan.folds] == [15]
    assert (plan.held_out_edges.sum(), plan.held_out_fraction) == (5, 5 / graph.num_edges)


def test_examples_exclude_own_edge_and_are_distinct():
    path, rng = read_graph(nx.path_graph(40)), np.random.default_rng(0)
    data = make_examples(path, plan_folds(path, rng), build_features, rng)
    for examples, edge_count in (data.training, 37), (data.calibration, 2):
        is_connected = examples.features[data.feature_names.index("same_component")]
        assert is_connected[examples.is_edge].tolist() == [0] * edge_count
        assert 0 < is_connected[~examples.is_edge].mean() < 1
        assert len(np.unique(path.get_pair_keys(*examples.endpoints))) == len(is_connected)
    assert data.calibration_weights.sum() == pytest.approx(path.num_non_edges, rel=0.02)


@pytest.mark.parametrize("kind", oracle.KINDS)
def test_draw_frequencies_match_probabilities(kind):
    reference, repeats = oracle.generate_graph(kind, size=40), 2000
    graph, pairs = reference.to_graph(), np.array(reference.list_pairs()).T
    features = build_features(graph)
    sampler = NegativeSampler(features, 500)
    drawn = np.sort(graph.get_pair_keys(*sampler.draw_pairs(repeats, np.random.default_rng(0))))
    counts = np.subtract(*(np.searchsorted(drawn, graph.get_pair_keys(*pairs), side) for side in ("right", "left")))
    expected = -np.log1p(-sampler.compute_probabilities(features.compute_features(*pairs)).astype(float)) * repeats
    assert np.abs((counts - expected) / np.sqrt(expected)).max() < 5


@pytest.mark.parametrize("min_leaf_size", [5, 400, 5000], ids=["full trees", "small trees", "no split"])
def test_forest_matches_lightgbm(min_leaf_size):
    rng = np.random.default_rng(0)
    values = np.array([rng.normal(size=1500), rng.integers(3, size=1500), rng.random(1500) ** 30], np.float32)
    settings = {"objective": "binary", "min_data_in_leaf": min_leaf_size, "num_threads": 1, "verbosity": -1}
    booster = lightgbm.train(settings, lightgbm.Dataset(values.T, values.sum(axis=0) > rng.normal(size=1500)), 20)
    forest = convert_trees(booster.dump_model()["tree_info"], len(values))
    thresholds = np.array([np.resize(np.append(row[np.isfinite(row)], np.float32(0)), 300) for row in forest.bin_edges])
    values = np.hstack([values, thresholds, np.nextafter(thresholds, np.inf)])
    totals = np.zeros(values.shape[1], np.float32)
    add_leaf_values(forest, values, totals)
    assert totals == pytest.approx(booster.predict(values.T, raw_score=True, num_threads=1), abs=1e-5)


@pytest.mark.parametrize(
    "true_probability",
    [lambda r: 0.98 * np.tanh(r + 2 * r**2), lambda r: 0.3 * r / (1 + r), lambda r: r / (0.3 + r)],
    ids=["saturating", "overconfident", "underconfident"],
)
def test_calibration_recovers_true_probabilities(true_probability):
    rng = np.random.default_rng(0)
    final_scores = np.exp(rng.normal(-3.5, 1.5, 300_000)).clip(max=2)
    subgraph_scores = 0.6 * final_scores**1.3  # the same ranks on another scale
    positives = rng.choice(
        subgraph_scores, 20_000, p=true_probability(final_scores) / true_probability(final_scores).sum()
    )
    missing_per_positive = true_probability(final_scores).sum() / len(positives)
    curve = fit_calibration_curve(
        positives, subgraph_scores[::5], final_scores[::5], np.full(60_000, 5.0), missing_per_positive
    )
    grid = np.geomspace(1e-3, 1.5, 1000)
    assert curve.compute_probabilities(grid) == pytest.approx(true_probability(grid), abs=0.08)
    assert (np.diff(curve.compute_probabilities(grid).astype(np.float32)) > 0).all()


def test_subprocess_trains_same_forest_without_loading_lightgbm(monkeypatch):
    features = np.random.default_rng(0).normal(size=(3, 500)).astype(np.float32)
    monkeypatch.setattr(trees, "USE_SUBPROCESS", False)
    expected = trees.train_forest(features, features.sum(axis=0) > 0, seed=1)
    monkeypatch.setattr(trees, "USE_SUBPROCESS", True)
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    np.testing.assert_equal(trees.train_forest(features, features.sum(axis=0) > 0, seed=1), expected)


def test_blas_limit_lasts_until_last_overlapping_fit_ends():
    def get_thread_counts():
        return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}

    with threadpool_limits(2, "blas"), ExitStack() as first_fit:
        initial_counts = get_thread_counts()
        first_fit.enter_context(_limit_blas_to_one_thread())
        with _limit_blas_to_one_thread():
            first_fit.close()
            assert get_thread_counts() == {1}
        assert get_thread_counts() == initial_counts
