"""Every method against its reference implementation, NetworkX and the paper."""

from functools import cache

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from linkpred import INDICES, KSimilarity, Local, LocalIndex, WeightedVotes
from linkpred.scoring.cpu import backend as cpu
from tests.linkpred import oracle
from tests.linkpred.oracle import get_rows


def assert_matches_oracle(model, reference, score, top):
    model, score, pairs = model.fit(reference.to_graph()), cache(score), reference.list_pairs()
    assert model.score([(x, reference.get_id(y)) for x, y in pairs]).tolist() == [score(x, y) for x, y in pairs]
    assert get_rows(model.recommend(top)) == oracle.rank_per_node(reference, score, top)
    ranked = oracle.rank_pairs(reference, score, reference.list_non_edges(), None)
    for length in top, 20 * top:
        predictions = model.predict(length)
        assert get_rows(predictions) == ranked[:length]
        assert model.count_ties(predictions) == sum(row[2] == ranked[:length][-1][2] for row in ranked)


def test_oracle_covers_every_index():
    assert INDICES.keys() == oracle.INDICES.keys()


@pytest.mark.parametrize("kind", ["undirected", "directed"])
@pytest.mark.parametrize("name", INDICES)
def test_local_matches_oracle(name, kind):
    reference = oracle.generate_graph(kind)
    assert_matches_oracle(Local(name), reference, oracle.make_local_scorer(reference, oracle.INDICES[name]), 3)


@pytest.mark.parametrize("kind", oracle.KINDS)
@pytest.mark.parametrize("name", INDICES)
def test_k_similarity_matches_oracle(name, kind):
    reference = oracle.generate_graph(kind, seed=1)
    assert_matches_oracle(
        KSimilarity(name, k=7), reference, oracle.make_k_similarity_scorer(reference, oracle.INDICES[name], 7), 3
    )


@pytest.mark.parametrize("hub_count", [0, 2])
@pytest.mark.parametrize("name", INDICES)
def test_results_are_independent_of_hub_count_and_block_size(name, hub_count, monkeypatch):
    monkeypatch.setattr(cpu, "MAX_HUBS", hub_count)
    monkeypatch.setattr(cpu.CpuBackend, "budget", 3000)
    reference = oracle.generate_graph(seed=2)
    assert_matches_oracle(Local(name), reference, oracle.make_local_scorer(reference, oracle.INDICES[name]), 2)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(oracle.draw_small_graphs(), st.sampled_from(sorted(INDICES)), st.integers(1, 13), st.integers(1, 13))
def test_random_small_graphs_match_oracle(reference, name, k, top):
    assert_matches_oracle(
        KSimilarity(name, k), reference, oracle.make_k_similarity_scorer(reference, oracle.INDICES[name], k), top
    )
    if reference.kind != "bipartite":
        assert_matches_oracle(Local(name), reference, oracle.make_local_scorer(reference, oracle.INDICES[name]), top)


NON_MONOTONE_INDEX = LocalIndex(lambda shared, dx, dy: (shared * dy + dx) % 7, weight=lambda degree: degree % 3)


def compute_non_monotone_index(reference, x, y):
    shared = sum(reference.in_degree[z] % 3 for z in reference[x] & reference[y])
    return (shared * len(reference[y]) + len(reference[x])) % 7 if shared else 0


@pytest.mark.parametrize("kind", ["undirected", "directed"])
def test_custom_index_may_be_asymmetric_and_non_monotone(kind):
    reference = oracle.generate_graph(kind)
    assert_matches_oracle(
        Local(NON_MONOTONE_INDEX), reference, oracle.make_local_scorer(reference, compute_non_monotone_index), 3
    )
    assert_matches_oracle(
        KSimilarity(NON_MONOTONE_INDEX, 5),
        reference,
        oracle.make_k_similarity_scorer(reference, compute_non_monotone_index, 5),
        3,
    )


@pytest.mark.parametrize(
    ("name", "networkx_index"),
    [
        ("adamic_adar", nx.adamic_adar_index),
        ("jaccard", nx.jaccard_coefficient),
        ("preferential_attachment", nx.preferential_attachment),
        ("resource_allocation", nx.resource_allocation_index),
        ("common_neighbors", lambda g: ((x, y, len(nx.common_neighbors(g, x, y))) for x, y in nx.non_edges(g))),
    ],
)
def test_local_matches_networkx(name, networkx_index):
    graph = nx.les_miserables_graph()
    expected = list(networkx_index(graph))
    scores = Local(name).fit(graph).score((x, y) for x, y, _ in expected)
    np.testing.assert_allclose(scores, [score for *_, score in expected], rtol=1e-7)


def test_scores_match_table_1_of_paper():
    figure_1 = [tuple(edge) for edge in ["ua", "ub", "ud", "ue", "uv", "vb", "vc", "ve", "vf", "ad", "cf"]]
    native = Local("common_neighbors").fit(figure_1)
    assert native.score([("u", node) for node in "vabcdef"]).tolist() == [2, 1, 1, 1, 1, 1, 1]
    assert native.score([("v", node) for node in "uabcdef"]).tolist() == [2, 1, 1, 1, 1, 1, 1]
    # From the paper's text: no vote at k=1, and one at k=2, where a is v's second voter.
    assert [KSimilarity("common_neighbors", k).fit(figure_1).score([("u", "v")])[0] for k in (1, 2)] == [0, 1]


@pytest.mark.parametrize("kind", oracle.KINDS)
def test_weighted_votes_match_oracle(kind):
    reference = oracle.generate_graph(kind, seed=3)
    assert_matches_oracle(WeightedVotes(6), reference, oracle.make_weighted_votes_scorer(reference, 6), 3)
