from dataclasses import replace
from functools import partial

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from torch_geometric.nn import GraphSAGE

from pigi.data.datasets import Dataset
from pigi.data.reading import get_recommendable_mask, read_log
from pigi.evaluation import baselines
from pigi.experiments import Context
from pigi.experiments.labels import DEFAULT_LABEL
from pigi.experiments.people import embedding_time, recommendation, serving_speed, temporal
from pigi.experiments.people.protocol import EvaluationTask
from tests.pigi.helpers import SMALL_SETTINGS


@pytest.fixture(scope="module")
def task(messages):
    ids, log = read_log(messages)
    return EvaluationTask(log, get_recommendable_mask(ids), 1000, seed=0)


@pytest.fixture
def context(messages, tmp_path):
    return Context(Dataset("a generated log", messages), SMALL_SETTINGS, "cpu", tmp_path)


def test_baselines_match_networkx(task):
    graph = nx.Graph(zip(task.split.past.source.tolist(), task.split.past.target.tolist(), strict=True))
    user = int(task.users[0])
    candidates = sorted(nx.non_neighbors(graph, user))
    expected = [score for *_, score in nx.resource_allocation_index(graph, [(user, node) for node in candidates])]
    actual = baselines.fit_resource_allocation(task.matrices)(np.array([user]))[0, candidates]
    np.testing.assert_allclose(actual, expected, rtol=1e-5)
    pagerank = nx.pagerank(graph, 0.7, {user: 1}, tol=1e-10)
    actual = baselines.fit_pagerank(task.matrices, restart=0.3)(np.array([user]))[0, candidates] * 0.3 * 0.7
    np.testing.assert_allclose(actual, [pagerank[node] for node in candidates], atol=2e-4, rtol=0.02)


def test_ground_truth_scorer_is_perfect_because_existing_contacts_are_excluded(task):
    recall, ndcg = task.evaluate_scorer(
        lambda users: (task.split.targets[users] + 5 * task.matrices.contacts[users]).toarray()
    )
    np.testing.assert_allclose(ndcg, 1)
    np.testing.assert_allclose(recall, np.minimum(1, 15 / task.targets.sum(1)), rtol=1e-6)


def test_trained_model_is_independent_of_the_test_period(messages, task):
    ids, log = read_log(messages)
    permuted_test_period = log[4000:].renumber_users(np.random.default_rng(0).permutation(len(ids)))
    permuted_task = EvaluationTask(
        (log[:4000] + permuted_test_period).sort_rows(), get_recommendable_mask(ids), 1000, seed=0
    )
    assert (permuted_task.split.targets != task.split.targets).nnz
    expected, actual = task.train_engine(SMALL_SETTINGS, "cpu"), permuted_task.train_engine(SMALL_SETTINGS, "cpu")
    np.testing.assert_array_equal(actual.vectors, expected.vectors)
    np.testing.assert_array_equal(actual.ranker.hidden, expected.ranker.hidden)


def test_recommendation_averages_each_method_over_seeds(context, tmp_path, monkeypatch):
    context = replace(context, encoder=partial(GraphSAGE, hidden_channels=8, num_layers=1), encoder_name="GraphSAGE")
    for name, (fit_baseline, requires_times, grid) in baselines.BASELINES.items():
        small_grid = {key: values[:2] if len(grid) == 1 else values[:1] for key, values in grid.items()}
        monkeypatch.setitem(baselines.BASELINES, name, (fit_baseline, requires_times, small_grid))
    metrics = recommendation.run(
        context, users=100, tuning_users=30, ablations=["no_qnbn"], late_users=0.2, seeds=2, max_exposures=[1, 0.05]
    )
    table = pd.read_csv(tmp_path / "recommendation.csv").set_index(["users", "method"])
    assert {"pigi, no_qnbn", "pigi, embedding only", "PageRank with recency", "SVD"} < set(table.loc["new"].index)
    assert 0 < table.ndcg["known", "pigi, GraphSAGE"] != table.ndcg["known", "pigi"]
    by_seed = pd.read_csv(tmp_path / "recommendation_by_seed.csv").query("method == 'pigi'")
    for group in ("known", "new"):
        first, second = by_seed.recall[by_seed.users == group]
        assert first != second
        assert metrics[f"{group}_recall"] == pytest.approx((first + second) / 2)
        assert table.recall_se[group, "pigi"] == pytest.approx(abs(first - second) / 2)
        np.testing.assert_allclose(table.loc[group].recall + table.loc[group].recall_gap, (first + second) / 2)
    exposure = pd.read_csv(tmp_path / "exposure.csv")
    assert exposure.recall[0] == pytest.approx(metrics["known_recall"])
    assert exposure.coverage[0] < exposure.coverage[1]
    assert next(iter(metrics)) == "validation_recall"
    assert pd.read_csv(tmp_path / "late_users.csv").method.tolist() == ["pigi, trained", "pigi, added"]


def test_temporal_runs_both_protocols(context, tmp_path):
    metrics = temporal.run(context, "live", events=40, batch_sizes=[], rows=3000, seeds=1)
    table = pd.read_csv(tmp_path / "live_test.csv").set_index(["users", "method"])
    assert metrics["hit_rate"] == pytest.approx(table.hit_rate["all", "pigi"])
    assert table.events["all", "recent two-hop"] == 40 > table.events["young", "pigi"]
    temporal.run(context, "leaderboard", events=40, batch_sizes=[1, 200], rows=3000, seeds=1)
    mrr = pd.read_csv(tmp_path / "leaderboard.csv").set_index(["batch_size", "negatives"]).mrr
    assert mrr[1, "100"] > mrr[1, "all"] > mrr[200, "all"] > 0.03


def test_ranker_ablation_trains_each_variant(context, tmp_path):
    temporal.compare_ranker_parts(
        replace(context, dataset=Dataset("a generated log", context.dataset.source[:2000])), 30, seeds=1
    )
    assert pd.read_csv(tmp_path / "ablation_ranker.csv").mrr.nunique() >= 3


def test_serving_speed_times_each_method(context, model_dir, tmp_path):
    serving_speed.run(context, model_dir, call_count=5, batch_size=10)
    assert len(pd.read_csv(tmp_path / "single_calls.csv").query("median > 0")) == 5


def test_embedding_time_lists_measured_and_published_times(context, tmp_path):
    embedding_time.run(context, dims=[128], seeds=2)
    table = pd.read_csv(tmp_path / "embedding_time.csv")
    assert table.dropna().method.tolist() == [DEFAULT_LABEL]
    assert table.query("data == 'Weibo'")["d=128"].min() == 1206.19
