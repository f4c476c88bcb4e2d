import logging

import networkx as nx
import numpy as np
import pandas as pd
import pytest

from linkpred import Graph, InputError, Local, read_graph
from linkpred.ids.id_map import Ids

KARATE = nx.karate_club_graph()
WEIGHTED = pd.DataFrame({"source": [*"abc"], "target": [*"bcd"], "weight": [0.9, 0.5, 0.1]})


def make_pyg_data():
    import torch
    from torch_geometric.data import Data

    return Data(edge_index=torch.tensor(list(KARATE.to_directed().edges)).T, num_nodes=34)


@pytest.mark.parametrize(
    "make_source",
    [
        lambda: nx.to_pandas_edgelist(KARATE).sample(frac=1, random_state=0),
        lambda: np.array(KARATE.edges)[::-1, ::-1],
        lambda: nx.to_scipy_sparse_array(KARATE, format="csc"),
        lambda: nx.to_scipy_sparse_array(KARATE, format="coo"),
        make_pyg_data,
    ],
)
def test_every_source_type_gives_same_predictions(make_source):
    assert Local().fit(read_graph(make_source())).recommend().equals(Local().fit(KARATE).recommend())


def test_loops_and_duplicates_are_dropped_and_counted():
    edges = [("a", "b"), ("b", "a"), ("a", "b"), ("c", "c")]
    graph, directed = read_graph(edges), read_graph(edges, directed=True)
    assert (graph.num_nodes, graph.num_edges, graph.dropped) == (3, 1, {"loops": 1, "repeats": 2})
    assert (directed.num_edges, directed.dropped) == (2, {"loops": 1, "repeats": 1})


def test_undirected_source_read_as_directed_has_both_directions():
    assert read_graph(KARATE, directed=True).num_edges == 2 * 78


def test_weights_only_filter_rows(caplog):
    caplog.set_level(logging.INFO)
    assert read_graph(WEIGHTED).num_edges == 3
    assert "Weights do not enter the scores" in caplog.text
    graph = read_graph(WEIGHTED, min_weight=0.5)
    assert (graph.num_nodes, graph.num_edges, graph.dropped) == (4, 2, {"below the minimum weight": 1})
    assert Local().fit(read_graph(WEIGHTED, min_weight=2)).predict().empty


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: read_graph([(1, 2)], min_weight=1), "no column of the list is known as the weight"),
        (lambda: read_graph(WEIGHTED, min_weight=float("nan")), "NaN"),
        (lambda: read_graph(WEIGHTED, min_weight="1"), "min_weight must be a number"),
        (lambda: read_graph(WEIGHTED, colums="1,2"), "no read option 'colums'. Did you mean 'columns'"),
        (lambda: read_graph(WEIGHTED, encoding=1252), "encoding option takes a non-empty string"),
        (lambda: read_graph(WEIGHTED, negative_types=["snooze"]), "no column of the DataFrame is known as the type"),
        (lambda: read_graph(WEIGHTED.assign(x=pd.Timestamp(0)), columns="rating=x"), "rating in column 'x'"),
        (lambda: read_graph([(1, 2)], directed=True, bipartite=True), "directed option off"),
        (lambda: Graph(Ids(np.arange(2)), np.array([0]), np.array([2])), "row indices below 2"),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.parametrize(("size", "row_count"), [(50, 5000), (2**23, 2**16)], ids=["packed", "too wide to pack"])
def test_edge_has_earliest_time_of_its_rows(size, row_count):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(size - 1 - rng.integers(50, size=(row_count, 2))).assign(time=rng.random(row_count))
    graph = Graph(
        Ids(np.arange(size)), table[0].to_numpy(), table[1].to_numpy(), directed=True, times=table.time.values
    )
    expected = table[table[0] != table[1]].groupby([0, 1]).min().reset_index()
    assert np.array_equal(np.column_stack([graph.source, graph.target, graph.times]), expected)


def test_negative_types_are_dropped_with_warning(caplog):
    events = WEIGHTED.assign(type=["message", "block", "message"])
    graph = read_graph(events, min_weight=0.2)
    assert (graph.num_edges, graph.dropped) == (1, {"negative type": 1, "below the minimum weight": 1})
    assert "such as 'block'" in caplog.text
    assert read_graph(events, columns="type=none").num_edges == 3
    assert read_graph(WEIGHTED.assign(type=["like", "snooze", "Unblock"]), negative_types=["snooze"]).num_edges == 1


@pytest.mark.parametrize("column", ["weight", "rating"])
def test_negative_values_are_edges_with_warning(column, caplog):
    edges = WEIGHTED[["source", "target"]].assign(**{column: [3, -1, 2]})
    assert read_graph(edges).num_edges == 3
    assert "negative weight or rating count as edges: 1" in caplog.text
    assert read_graph(edges, min_weight=0).num_edges == 2
