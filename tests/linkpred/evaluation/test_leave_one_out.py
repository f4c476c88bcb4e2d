import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from linkpred import INDICES, KSimilarity, Local, WeightedVotes, leave_one_out
from tests.linkpred import oracle


def assert_matches_recomputation(model, reference, scorer):
    edges = reference.list_edges()
    expected = [scorer(reference.with_edges(set(edges) - {edge}))(*edge) for edge in edges]
    table = leave_one_out(model.fit(reference.to_graph()))
    assert oracle.get_rows(table[["source", "target"]]) == [(x, reference.get_id(y)) for x, y in edges]
    # Weighted votes round their three terms separately.
    assert table["score"].tolist() == pytest.approx(expected, rel=3e-7 * isinstance(model, WeightedVotes), abs=0)


def check_index(reference, name, k):
    index = oracle.INDICES[name]
    assert_matches_recomputation(
        KSimilarity(name, k), reference, lambda subgraph: oracle.make_k_similarity_scorer(subgraph, index, k)
    )
    if reference.kind != "bipartite":
        assert_matches_recomputation(Local(name), reference, lambda subgraph: oracle.make_local_scorer(subgraph, index))


@pytest.mark.parametrize("kind", oracle.KINDS)
@pytest.mark.parametrize("name", INDICES)
def test_every_index_matches_recomputation(name, kind):
    check_index(oracle.generate_graph(kind, size=60), name, 3)


@pytest.mark.parametrize("kind", oracle.KINDS)
def test_weighted_votes_match_recomputation(kind):
    assert_matches_recomputation(
        WeightedVotes(4),
        oracle.generate_graph(kind, 120),
        lambda subgraph: oracle.make_weighted_votes_scorer(subgraph, 4),
    )


@settings(max_examples=150, derandomize=True, deadline=None)
@given(oracle.draw_small_graphs(), st.sampled_from(sorted(INDICES)), st.integers(1, 13))
def test_random_small_graphs_match_recomputation(reference, name, k):
    check_index(reference, name, k)
