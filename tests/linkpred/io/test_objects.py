import io

import networkx as nx
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse as sp

from linkpred.io import read_edges
from linkpred.runtime.errors import InputError
from tests.linkpred.io.helpers import list_edges

EDGES = [(0, 2), (2, 1)]


@pytest.mark.parametrize(
    "source",
    [
        EDGES,
        [("0", 2), (2.0, " 1")],
        [{"to": 2, "from": 0}, {"to": 1, "from": 2}],
        np.array(EDGES, dtype=np.uint8),
        np.array(EDGES, dtype=np.float32),
        np.array(EDGES).astype(str),
        pd.DataFrame(EDGES, index=[5, 3]),
        pd.DataFrame(EDGES, columns=["id", "id"]).astype("category"),
        pd.DataFrame({"to": [2, None, 1], "from": [0, 1, 2], "tags": [[1], [], [2]]}),
        pd.DataFrame({"a": pd.array([0, None, 2], "Int64"), "b": ["2", "1", 1]}),
        {"from": [0, 2], "to": [2, 1]},
        {"from": np.array([0, 2]), "to": (2, 1)},
        {0: [2], 2: [1]},
        [(0, 2, {}), (2, 1, {"color": "red"})],
        [pa.record_batch({"a": [source], "b": [target]}) for source, target in EDGES],
        pa.table({"a": [0, 2], "b": [2, 1]}),
    ],
)
def test_every_table_type_gives_same_edges(source):
    table = read_edges(source)
    assert (list_edges(table), table.ids.values.dtype, table.source.dtype) == (EDGES, np.int64, np.int32)


@pytest.mark.parametrize("count", [3, 300])
def test_rows_follow_sorted_ids(count):
    numbers = np.random.default_rng(0).permutation(count).tolist()
    for ids in (numbers, [f"é{number}" for number in numbers]):
        assert read_edges([(node, ids[0]) for node in ids]).ids.values.tolist() == sorted(ids)


def test_large_ids_never_pass_through_floats():
    frame = pd.DataFrame({"a": [2**62 + 1], "b": [2**62 + 2], "weight": [0.5]})
    assert list_edges(read_edges(frame)) == [(2**62 + 1, 2**62 + 2)]


@pytest.mark.parametrize("unit", ["s", "ns"])
def test_frame_time_zone_is_applied(unit):
    times = pd.to_datetime(["1970-01-01 02:00:05"]).tz_localize("Etc/GMT-2").as_unit(unit)
    assert read_edges(pd.DataFrame({"when": times, "a": [1], "b": [2]})).time.tolist() == [5]


def test_bipartite_sides_have_separate_ids():
    table = read_edges([(7, 7), (8, 1)], bipartite=True)
    assert (table.ids.values.tolist(), table.ids.sides.tolist()) == ([7, 8, 1, 7], [0, 0, 1, 1])
    assert (table.source.tolist(), table.target.tolist(), table.report.dropped) == ([0, 1], [3, 2], {})


def test_networkx_keeps_isolated_nodes_and_weights():
    graph = nx.Graph([("a", "b", {"weight": 3}), ("b", (1, 2))])
    graph.add_node("z")
    table = read_edges(graph)
    assert table.ids.values.tolist() == ["(1, 2)", "a", "b", "z"]
    assert (table.weight.tolist(), table.undirected) == ([3, 1], True)
    assert len(read_edges(nx.empty_graph(3)).ids) == 3


def test_networkx_sides_come_from_node_attribute():
    graph = nx.Graph([("club", "ann")])
    with pytest.raises(InputError, match="bipartite=0"):
        read_edges(graph, bipartite=True)
    nx.set_node_attributes(graph, {"ann": 0, "club": 1}, "bipartite")
    assert list_edges(read_edges(graph, bipartite=True)) == [("ann", "club")]


@pytest.mark.parametrize("matrix_class", [sp.csr_array, sp.csc_array, sp.coo_array, sp.csr_matrix])
def test_every_sparse_format_gives_same_table(matrix_class):
    matrix = matrix_class(sp.coo_array(([1.0, 2, 0, 3], ([2, 0, 1, 2], [1, 2, 0, 1])), shape=(4, 4)))
    entry_count = matrix.nnz
    table = read_edges(matrix)
    assert (list_edges(table), table.weight.tolist(), len(table.ids), matrix.nnz) == (EDGES, [2, 4], 4, entry_count)


def test_rectangular_matrix_requires_bipartite():
    matrix = sp.csr_array([[0, 0, 1], [0, 0, 0]])
    with pytest.raises(InputError, match="bipartite"):
        read_edges(matrix)
    assert read_edges(matrix, bipartite=True).ids.values.tolist() == [0, 1, 0, 1, 2]


def test_pyg_data_keeps_isolated_nodes():
    import torch
    from torch_geometric.data import Data, TemporalData

    table = read_edges(Data(edge_index=torch.tensor(EDGES).T, time=torch.tensor([5, 6]), num_nodes=5))
    assert (list_edges(table), len(table.ids), table.time.tolist()) == (EDGES, 5, [5, 6])
    table = read_edges(TemporalData(src=torch.tensor([0, 2]), dst=torch.tensor([2, 1]), t=torch.tensor([5, 6])))
    assert (list_edges(table), table.time.tolist()) == (EDGES, [5, 6])


def test_pyg_hetero_data_requires_one_edge_type():
    import torch
    from torch_geometric.data import HeteroData

    data = HeteroData(user={"num_nodes": 3}, item={"num_nodes": 4})
    data["user", "buys", "item"].edge_index = torch.tensor(EDGES).T
    data["item", "rev_buys", "user"].edge_index = torch.tensor(EDGES).T.flip(0)
    table = read_edges(data, bipartite=True)
    assert (list_edges(table), len(table.ids)) == (EDGES, 7)
    with pytest.raises(InputError, match="bipartite option on"):
        read_edges(data)
    data["user", "follows", "user"].edge_index = torch.tensor(EDGES).T
    with pytest.raises(InputError, match="one edge type"):
        read_edges(data, bipartite=True)


def test_iterator_of_frames_is_one_table():
    assert list_edges(read_edges(pd.read_csv(io.StringIO("to,from\n2,0\n1,2\n"), chunksize=1))) == EDGES
    with pytest.raises(InputError, match="All DataFrames must have the columns"):
        read_edges(pd.DataFrame(EDGES, columns=columns) for columns in (["a", "b"], ["a", "c"]))


def test_key_missing_from_first_record_is_read():
    table = read_edges([{"from": 0, "to": 2}, {"from": 2, "to": 1, "type": "block"}])
    assert table.find_negative_rows().tolist() == [False, True]


@pytest.mark.parametrize(
    "source",
    [
        None,
        [],
        ["ab", "cd"],
        [(1, 2), (3,)],
        [(b"\xff", b"a")],
        [("\ud800", "a")],
        {"from": "ab", "to": "cd"},
        np.arange(3),
        np.eye(3),
        np.ones((2, 9)),
        pd.DataFrame({"a": [], "b": []}),
    ],
)
def test_non_edge_list_raises(source):
    with pytest.raises(InputError):
        read_edges(source)
