"""The public interface of `Stacked`."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from linkpred import InputError, Stacked, compare, leave_one_out, read_graph, split_edges
from linkpred.model_selection import metrics
from linkpred.model_selection.metrics import count_scores
from linkpred.predictors.stacked import shortlists
from linkpred.runtime.threads import limit_threads
from tests.linkpred import oracle
from tests.linkpred.oracle import get_rows

pytestmark = pytest.mark.usefixtures("quick_stacking")
every_kind = pytest.mark.parametrize("kind", oracle.KINDS)


@cache
def fit_model(kind):
    reference = oracle.generate_graph(kind, size=300)
    return reference, Stacked().fit(reference.to_graph())


@pytest.fixture
def short_shortlists(monkeypatch):
    monkeypatch.setattr(shortlists, "MARGIN_PER_NODE", 4)
    monkeypatch.setattr(shortlists, "GLOBAL_MARGIN", 300)


@every_kind
def test_long_lists_match_exhaustive_ranking(kind):
    reference, model = fit_model(kind)
    pairs = [(x, y) for x in reference if not reference.is_target(x) for y in reference.list_candidates(x)]
    scores = dict(zip(pairs, model.score([(x, reference.get_id(y)) for x, y in pairs]).tolist(), strict=True))
    assert 0 < min(scores.values()) < max(scores.values()) <= 1
    assert all(scores.get((y, x)) == score for (x, y), score in scores.items()) == (kind == "undirected")
    assert get_rows(model.recommend(100)) == oracle.rank_per_node(reference, lambda *pair: scores[pair], 100)
    assert get_rows(model.predict(30_000)) == oracle.rank_pairs(
        reference, lambda *pair: scores[pair], reference.list_non_edges(), 30_000
    )


@every_kind
def test_short_lists_have_same_scores_and_high_recall(kind, short_shortlists):
    reference, model = fit_model(kind)
    # This graph's sides are arbitrary, so the top pairs depend on the seed and on floating-point rounding.
    min_score_ratio = 0.6 if kind == "bipartite" else 0.95
    for predictions, expected in (
        (model.recommend(3), model.recommend(300).groupby("source").head(3)),
        (model.predict(20), model.predict(100_000).head(20)),
    ):
        assert model.score(predictions).tolist() == predictions["score"].tolist()
        assert not set(map(tuple, predictions[["source", "target"]].to_numpy())) & {
            (x, reference.get_id(y)) for x, y in reference.list_edges()
        }
        assert len(predictions) == len(expected)
        assert predictions["score"].sum() > min_score_ratio * expected["score"].sum()


@every_kind
@pytest.mark.parametrize("step", [2, 50])
def test_candidates_restrict_targets(kind, step, short_shortlists):
    model, allowed = fit_model(kind)[1], list(range(0, 150, step))
    for predictions in model.recommend(2, candidates=allowed), model.predict(50, candidates=allowed):
        assert len(predictions) >= 50
        assert predictions["target"].isin(allowed).all()
        assert model.score(predictions).tolist() == predictions["score"].tolist()
    assert model.predict(candidates=[]).empty
    assert model.recommend(candidates=[]).empty
    assert model.recommend(nodes=[]).empty


@every_kind
def test_unpickled_model_gives_same_results_in_blocks(kind, short_shortlists):
    model = fit_model(kind)[1]
    unpickled, nodes = pickle.loads(pickle.dumps(model)), model.graph.ids.values[model.graph.sides == 0]
    blocks = [unpickled.recommend(3, nodes=block) for block in np.split(nodes, [1, 2, 9, 100])]
    assert get_rows(pd.concat(blocks)) == get_rows(model.recommend(3))


def test_results_depend_on_seed_but_not_on_row_order_or_threads():
    edges = np.array(oracle.generate_graph().list_edges())
    with limit_threads(1):
        expected = Stacked().fit(edges).recommend()

    def fit_and_recommend(seed):
        with limit_threads(3):
            return Stacked(seed=seed).fit(edges[::-1, ::-1]).recommend()

    with ThreadPoolExecutor(2) as executor:
        same_seed, other_seed = executor.map(fit_and_recommend, [0, 1])
    assert_frame_equal(same_seed, expected, check_exact=True)
    assert not other_seed.equals(expected)


def test_scores_are_calibrated_on_held_out_edges():
    blocks = (nx.gnp_random_graph(30, density, seed=i) for i, density in enumerate([1, 0.95, 0.85, 0.5] * 10))
    split = split_edges(nx.disjoint_union_all(blocks))
    table = Stacked().fit(split.train).predict(3000)
    table["is_edge"] = split.test.has_edges(table["source"].to_numpy(), table["target"].to_numpy())
    bins = table.groupby(pd.cut(table["score"], [0, 0.25, 0.5, 0.8, 1]))
    assert bins.size().min() > 100
    assert bins["is_edge"].mean().to_numpy() == pytest.approx(bins["score"].mean().to_numpy(), abs=0.1)


def test_why_lists_common_neighbors_and_voters():
    reference, model = fit_model("undirected")
    predictions = model.recommend(1)
    voter_lists = oracle.VoterLists(reference, oracle.INDICES["resource_allocation"], 50)
    for (x, y, _), contributors in zip(get_rows(predictions), model.why(predictions), strict=True):
        assert sorted(contributors) == sorted(
            reference[x] & reference[y] | set(voter_lists[x]) & reference[y] | set(voter_lists[y]) & reference[x]
        )


def test_auc_on_random_graph_is_chance_level():
    split = split_edges(read_graph(nx.gnm_random_graph(400, 8000, seed=0)))
    auc = count_scores(Stacked().fit(split.train).ranking, split).auc
    assert auc == pytest.approx(0.5, abs=0.03)  # three standard errors at 800 edges


def test_stacked_outperforms_single_methods_on_mixed_graph():
    # The three components need different features: triangles, 4-cycles and 6-cycles.
    components = (
        nx.watts_strogatz_graph(150, 6, 0.05, seed=0),
        nx.grid_2d_graph(15, 15),
        nx.hexagonal_lattice_graph(10, 10),
    )
    graph = nx.disjoint_union_all([*components, nx.empty_graph(20)])
    table = compare(graph, ["stacked", "resource_allocation", "weighted_votes"]).set_index("method")
    results = table[["auc", "average_precision"]]
    assert (results.loc["stacked"] > results.drop("stacked").max() + 0.1).all()


def test_temporal_graph_uses_activity_features(monkeypatch):
    monkeypatch.setattr("linkpred.predictors.stacked.folds.FOLD_COUNT", 20)  # folds shorter than a burst
    rng, times = np.random.default_rng(0), np.arange(3000)
    endpoints = np.where(rng.random((2, 3000)) < 0.5, times // 500 * 40 + rng.integers(40, size=(2, 3000)), -1)
    endpoints = np.where(endpoints < 0, rng.integers(240, size=(2, 3000)), endpoints)
    model = Stacked().fit(pd.DataFrame({"source": endpoints[0], "target": endpoints[1], "time": times}))
    assert (model.predict(50)[["source", "target"]] >= 200).all(axis=1).mean() > 0.5  # a random list has 3%
    assert "by time" in model.learnt_from
    assert "activity" in model.importances.index[0]
    assert model.importances.sum() == pytest.approx(1)


def test_estimated_counts_include_pairs_outside_shortlists(monkeypatch):
    monkeypatch.setattr(shortlists, "GLOBAL_MARGIN", -1990)
    monkeypatch.setattr(metrics, "EXACT_NEGATIVE_COUNT", 1000)
    split = split_edges(oracle.generate_graph(size=400).to_graph())
    ranking = Stacked().fit(split.train).ranking
    exact, estimate = count_scores(ranking, split), count_scores(ranking, split, budget=1e8)
    assert not estimate.exact
    assert estimate.negatives[-60:].sum() == pytest.approx(exact.negatives[-60:].sum(), rel=0.2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Stacked().fit(nx.karate_club_graph()), "needs 200 edges.* has 78 and 483.*resource_allocation"),
        (lambda: Stacked().fit(nx.complete_graph(30)), "has 435 and 0"),
        (lambda: Stacked().fit(read_graph([(1, 1), (2, 2)], bipartite=True)), "weighted_votes"),
        (lambda: compare(nx.karate_club_graph(), "stacked"), "needs 200 edges"),
        (lambda: Stacked(seed=-1), "seed must be"),
        (lambda: Stacked().predict(), "fit"),
        (lambda: (model := fit_model("undirected")[1]).count_ties(model.predict(5)), "only a shortlist"),
        (lambda: leave_one_out(fit_model("undirected")[1]), "not defined for Stacked"),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_scores_stay_low_if_no_non_edge_resembles_an_edge():
    cliques = nx.caveman_graph(12, 8)
    cliques.remove_edge(3, 5)
    scores = Stacked().fit(cliques).predict(2)["score"]
    assert scores[0] > 0.5
    assert scores[1] < 0.05
