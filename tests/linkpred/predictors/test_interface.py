"""The interface common to all predictors, and its input validation."""

import math
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from linkpred import (
    InputError,
    KSimilarity,
    Local,
    LocalIndex,
    WeightedVotes,
    auc_by_k,
    check_release,
    read_graph,
    split_edges,
)
from linkpred.runtime.threads import limit_threads
from linkpred.scoring import top_k
from linkpred.scoring.cpu.backend import CpuBackend
from tests.linkpred import oracle
from tests.linkpred.oracle import get_rows

PATH = [("a", "b"), ("b", "c")]


@pytest.fixture(params=[Local, lambda: KSimilarity("cosine", 5), lambda: WeightedVotes(5)], ids=["local", "k", "votes"])
def model(request):
    return request.param().fit(oracle.generate_graph().to_graph())


def test_recommend_keeps_node_order_and_drops_duplicates(model):
    all_lists = model.recommend(3).set_index("source")
    assert_frame_equal(model.recommend(3, nodes=[9, "4", 9]), all_lists.loc[[9, 4]].reset_index())
    assert_frame_equal(model.recommend(3, nodes=4), all_lists.loc[[4]].reset_index())
    assert model.recommend(nodes=[]).empty


def test_candidates_restrict_targets_without_shortening_lists(model):
    allowed, full_table = list(range(0, 150, 4)), model.recommend(10**12)
    expected = full_table[full_table["target"].isin(allowed)].groupby("source").head(3)
    assert get_rows(model.recommend(3, candidates=allowed)) == get_rows(expected)

    ranked = [row for row in get_rows(model.predict(10**12)) if row[0] in allowed or row[1] in allowed]
    predictions = model.predict(40, candidates=allowed)
    assert [(min(x, y), max(x, y), score) for x, y, score in get_rows(predictions)] == ranked[:40]
    assert predictions["target"].isin(allowed).all()
    assert model.count_ties(predictions, candidates=allowed) == sum(row[2] == ranked[39][2] for row in ranked)
    assert model.predict(candidates=[]).empty


@pytest.mark.parametrize("capacity", [2, 64])
def test_count_ties_per_node(model, capacity, monkeypatch):
    monkeypatch.setattr(top_k, "TIE_CAPACITY", capacity)
    full_table, predictions = model.recommend(10**6), model.recommend(2)
    min_scores = full_table["source"].map(predictions.groupby("source")["score"].last())
    assert model.count_ties(predictions, per_node=True) == (full_table["score"] == min_scores).sum()


def test_count_ties_does_not_allocate_all_pairs(monkeypatch):
    model = Local("preferential_attachment").fit(nx.barabasi_albert_graph(3000, 2, seed=0))
    predictions, capacities, select_top_keys = model.recommend(3), [], CpuBackend.select_top_keys

    def record_capacity(self, rows, top, *arguments):
        capacities.append(len(rows) * top)
        return select_top_keys(self, rows, top, *arguments)

    monkeypatch.setattr(CpuBackend, "select_top_keys", record_capacity)
    assert model.count_ties(predictions, per_node=True) >= 3000
    assert sum(capacities) < 3000 * 100


def test_count_ties_stops_at_max_ties(monkeypatch):
    model = Local().fit(nx.star_graph(100))
    assert model.count_ties(model.predict(1)) == 4950
    monkeypatch.setattr(top_k, "MAX_TIES", 1000)
    assert model.count_ties(model.predict(1)) == 1000


def test_results_are_independent_of_threads(model, monkeypatch):
    with limit_threads(1):
        expected = model.recommend(), model.predict()
    monkeypatch.setattr(CpuBackend, "budget", 2000)

    def run_queries(_):
        with limit_threads(3):
            return model.recommend(), model.predict()

    with ThreadPoolExecutor(4) as executor:
        for results in executor.map(run_queries, range(8)):
            assert all(map(pd.DataFrame.equals, results, expected, strict=False))


def test_unpickled_model_gives_same_results_in_blocks(model):
    expected, unpickled = model.recommend(4), pickle.loads(pickle.dumps(model))
    blocks = [unpickled.recommend(4, nodes=nodes) for nodes in np.array_split(model.graph.ids.values, 7)]
    assert get_rows(pd.concat(blocks)) == get_rows(expected)


def test_score_accepts_every_pair_format(model):
    pairs = np.array([(1, 2), (9, 4), (1, 2), (30, 7)])
    expected = [model.score([pair])[0] for pair in pairs.tolist()]
    frame = pd.DataFrame(pairs, columns=["a", "b"])
    named = pd.DataFrame({"note": "x", "target": pairs[:, 1], "source": pairs[:, 0]})
    for pair_input in pairs, frame, frame.astype(str), frame.astype("category"), named, map(tuple, pairs), list(pairs):
        assert model.score(pair_input).tolist() == expected
    assert len(model.score([])) == 0
    assert model.score(np.tile(pairs, (20_000, 1))).tolist() == expected * 20_000


def test_why_orders_common_neighbors_by_weight():
    graph = [("x", "hub"), ("y", "hub"), ("z", "hub"), ("x", "rare"), ("y", "rare")]
    assert Local().fit(graph).why([("x", "y"), ("x", "hub"), ("z", "y")]) == [["rare", "hub"], [], ["hub"]]
    assert Local("preferential_attachment").fit(graph).why([("x", "y")]) == [[]]


@pytest.mark.parametrize("kind", ["undirected", "directed"])
def test_why_lists_voters_of_larger_direction(kind):
    reference = oracle.generate_graph(kind)
    model = KSimilarity("jaccard", 6).fit(reference.to_graph())
    voter_lists = oracle.VoterLists(reference, oracle.INDICES["jaccard"], 6)
    predictions = model.recommend(2)
    for (x, y, score), voters in zip(get_rows(predictions), model.why(predictions), strict=True):
        assert len(voters) == score
        assert set(voters) in (
            {v for v in voter_lists[x] if y in reference[v]},
            {v for v in voter_lists[y] if x in reference[v]},
        )


def test_why_of_weighted_votes_lists_voters_and_common_neighbors():
    model = WeightedVotes().fit(nx.path_graph(4))
    assert [sorted(ids) for ids in model.why([(0, 3), (0, 2)])] == [[1, 2], [1]]


def test_self_loop_is_not_a_neighbor():
    model = Local("adamic_adar").fit([*PATH, ("b", "b")])
    assert model.score([("a", "c"), ("a", "b")]).tolist() == pytest.approx([1 / math.log(2), 0])
    assert get_rows(model.predict()) == [("a", "c", pytest.approx(1 / math.log(2)))]


def test_directed_similarity_uses_out_neighbors():
    model = Local("common_neighbors").fit(read_graph([("a", "c"), ("b", "c"), ("c", "d")], directed=True))
    assert model.score([("a", "b"), ("a", "d")]).tolist() == [1, 0]
    assert get_rows(model.predict()) == [("a", "b", 1), ("b", "a", 1)]


def test_bipartite_graph_has_separate_ids_and_only_cross_side_pairs():
    graph = read_graph([(1, 1), (2, 1), (2, 2), (3, 2)], bipartite=True)
    model = KSimilarity("jaccard", 2).fit(graph)
    assert get_rows(model.predict()) == get_rows(model.recommend()) == [(1, 2, 1), (3, 1, 1)]
    assert model.score([(2, 2)]) == 1
    with pytest.raises(InputError, match="among the targets: '3'"):
        model.score([(1, 3)])
    with pytest.raises(InputError, match="k-similarity"):
        Local().fit(graph)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Local().fit(PATH).score([("a", "zed")]), "Unknown node: 'zed'"),
        (lambda: Local().fit(PATH).score([("b", "b")]), r"\('b', 'b'\) joins a node to itself"),
        (lambda: Local().fit(PATH).score(("a", "c")), "'a' is not a pair"),
        (lambda: Local().fit(PATH).score([("a", "b", "c")]), "is not a pair"),
        (lambda: Local().fit(PATH).score(np.zeros((2, 3))), r"shape \(2, 3\)"),
        (lambda: Local().fit(PATH).recommend(nodes=["zed"]), "Unknown node: 'zed'"),
        (lambda: Local().fit(PATH).recommend(candidates="zed"), "Unknown candidate: 'zed'"),
        (lambda: Local().fit(PATH).predict(0), "top must be"),
        (lambda: Local().fit(PATH).recommend(2.5), "top must be"),
        (lambda: Local().predict(), "fit"),
        (lambda: Local("jacard"), "Unknown index 'jacard'.*jaccard"),
        (lambda: KSimilarity(k=0), "k must be an integer of at least 1, got 0"),
        (lambda: WeightedVotes(k="best"), "k must be"),
        (lambda: Local(LocalIndex(weight=lambda degree: 1 - degree)).fit(PATH), "got -1.0 at degree 2"),
        (lambda: Local(LocalIndex(lambda shared: shared)).fit(PATH), r"must take \(shared, dx, dy\)"),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_k_exceeding_max_voters_raises():
    star = np.column_stack([np.zeros(100_000, int), np.arange(1, 100_001)])
    with pytest.raises(InputError, match="Any k up to 4,999 fits"):
        KSimilarity(k=50_000).fit(star)


@pytest.mark.parametrize("name", ["resource_allocation", "jaccard"])
def test_memory_is_linear_in_hub_degree(name):
    model = Local(name).fit(np.column_stack([np.zeros(100_000, int), np.arange(1, 100_001)]))
    model.recommend(nodes=1)
    tracemalloc.start()
    top_pairs, lists = model.predict(3), model.recommend(2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [row[:2] for row in get_rows(top_pairs)] == [(1, 2), (1, 3), (1, 4)]
    assert lists["target"].tolist()[-2:] == [1, 2]
    assert peak < 100e6


def test_score_recognizes_column_aliases():
    model = Local("asymmetric").fit(read_graph([(1, 3), (2, 3), (2, 4)], directed=True))
    assert model.score(pd.DataFrame({"Receiver": [2], "note": [""], "Sender": [1]})).tolist() == [1]


def test_count_ties_is_independent_of_row_order():
    model = Local().fit(nx.karate_club_graph())
    table = model.recommend(3)
    assert model.count_ties(table[::-1], per_node=True) == model.count_ties(table, per_node=True)


def test_analyses_accept_edge_lists_and_validate_arguments():
    path, triangle = [(1, 2), (2, 3)], [(1, 2), (2, 3), (1, 3)]
    assert split_edges(triangle, 0.3).test.num_edges == 1
    assert check_release(Local().fit(path), triangle).found == 1
    with pytest.raises(InputError, match="seed"):
        split_edges(triangle, 0.3, seed=-1)
    with pytest.raises(InputError, match="split_edges"):
        auc_by_k(read_graph(path), "jaccard")
    with pytest.raises(InputError, match="true or false"):
        read_graph(path, directed="no")
