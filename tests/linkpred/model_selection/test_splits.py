import networkx as nx
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from linkpred import InputError, Local, check_release, read_graph, split_edges
from linkpred.model_selection.splits import draw_non_edges
from tests.linkpred import oracle


def get_edge_set(graph):
    ids = graph.ids.values
    return set(zip(ids[graph.source].tolist(), ids[graph.target].tolist(), strict=True))


def test_split_partitions_edges_and_preserves_input():
    cycle = read_graph(nx.cycle_graph(10))
    for seed in range(100):
        split = split_edges(cycle, 0.4, seed)
        assert (split.train.num_edges, split.test.num_edges, cycle.num_edges) == (6, 4, 10)
        assert get_edge_set(split.train) | get_edge_set(split.test) == get_edge_set(cycle)


@pytest.mark.parametrize("fraction", [0, 0.01, 0.99, 1, float("nan"), "0.1"])
def test_invalid_held_out_fraction_raises(fraction):
    with pytest.raises(InputError, match=r"between 0 and 1|leaves none"):
        split_edges(read_graph(nx.cycle_graph(10)), fraction)


def test_held_out_edge_is_absent_from_scores_and_remains_candidate():
    graph = read_graph([("a", "b"), ("b", "c"), ("c", "d"), ("d", "a"), ("a", "c")])
    splits = (split_edges(graph, 0.2, seed) for seed in range(100))
    model = Local("common_neighbors").fit(
        next(split for split in splits if get_edge_set(split.test) == {("a", "b")}).train
    )
    assert Local("common_neighbors").fit(graph).score([("a", "c")]) == 2
    assert model.score([("a", "c")]) == 1
    assert ("a", "b", 1) in oracle.get_rows(model.predict())


def read_temporal_graph(rows):
    return read_graph(pd.DataFrame(rows, columns=["source", "target", "time"]))


def test_temporal_split_uses_first_times_and_drops_unknown_nodes():
    path = [(node, node + 1, 1.6e9 + node) for node in range(16)]
    later = [(0, 2, 1.7e9), (3, 5, 1.7e9), (4, 99, 1.7e9), (5, 7, 1.8e9), (7, 9, 1.8e9), (1, 0, 1.9e9)]
    split = split_edges(read_temporal_graph(path + later + [(node, node + 3, 1.8e9) for node in range(9)]), 14 / 30)
    assert split.method == "by time"
    assert get_edge_set(split.train) == {(x, y) for x, y, _ in path}
    assert split.test.num_edges == 13
    assert split.train.num_nodes == split.test.num_nodes == 17


def test_equal_times_are_split_at_random():
    assert split_edges(read_temporal_graph([(node, node + 1, 1.6e9) for node in range(20)])).method == "at random"


def test_bipartite_negatives_are_cross_side_pairs():
    graph = read_graph([("u1", "g1"), ("u2", "g1"), ("u2", "g2"), ("u3", "g2")], bipartite=True)
    assert graph.num_non_edges == split_edges(graph, 0.25).count_negatives_per_row().sum() / 2 == 2


def test_check_release_matches_nodes_by_id():
    model = Local("common_neighbors").fit([(1, 2), (2, 3), (3, 4), (4, 5)])
    check = check_release(model, read_graph([("0", "1"), ("3", "1"), ("1", "2"), ("1", "5"), ("new", "4")]), top=2)
    assert oracle.get_rows(check.predictions) == [(1, 3, 1, True), (2, 4, 1, False)]
    # Two of the six non-edges are confirmed, and 6 of the 15 samples of two miss both.
    assert (check.found, check.chance) == (1, pytest.approx(9 / 15))
    with pytest.raises(InputError, match="same ids"):
        check_release(model, read_graph([("a", "b")]))


@given(oracle.draw_small_graphs(), st.integers(1, 200))
def test_drawn_non_edges_are_distinct_and_capped_by_total(reference, count):
    assume(reference.list_non_edges())
    drawn = draw_non_edges(reference.to_graph(), count)
    assert drawn.num_edges == min(count, len(reference.list_non_edges()))
    assert set(zip(drawn.source, drawn.target, strict=True)) <= set(reference.list_non_edges())
