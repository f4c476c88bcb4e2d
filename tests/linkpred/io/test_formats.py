import contextlib
import gzip
import io
import json
import random
import zipfile
from compression import zstd
from datetime import datetime, timedelta

import networkx as nx
import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

import linkpred
from linkpred.io import read_edges
from linkpred.runtime.errors import InputError
from tests.linkpred.io.helpers import format_biogrid, list_edges, read_text


def make_rows(kind):
    """Return edges with 1-based "numbers", with "names", or "timed" with names and duplicates."""
    rows = pd.DataFrame(nx.les_miserables_graph().edges, columns=["source", "target"])
    if kind == "numbers":
        return pd.DataFrame(np.unique(rows, return_inverse=True)[1].reshape(-1, 2) + 1, columns=rows.columns)
    rows = rows.replace({"Valjean": "Jean Valjean", "Eponine": "Éponine", "Myriel": "Myriel, Bishop"})
    if kind == "timed":
        rows = pd.concat([rows, rows[::3]], ignore_index=True)
        rows["time"] = [str(datetime(2024, 1, 1) + timedelta(hours=7 * row)) for row in rows.index]
    return rows


def to_multigraph(rows):
    return nx.from_pandas_edgelist(rows, edge_attr=list(rows)[2:] or None, create_using=nx.MultiGraph)


def make_workbook(**sheets):
    workbook, file = openpyxl.Workbook(), io.BytesIO()
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    workbook.save(file)
    return file.getvalue()


def write_excel(rows, path):
    rows = rows.assign(time=pd.to_datetime(rows["time"])) if "time" in rows else rows
    path.write_bytes(make_workbook(data=[["Who met whom"], [], list(rows), *rows.itertuples(index=False, name=None)]))


def write_matrix(rows, path):
    triangle = scipy.sparse.coo_array((np.ones(len(rows)), rows.to_numpy().T - 1), shape=(rows.max(axis=None),) * 2)
    scipy.io.mmwrite(path, triangle + triangle.T, symmetry="symmetric")


WRITERS = {
    "plain.csv": lambda rows, path: rows.to_csv(path, index=False),
    "windows.csv": lambda rows, path: rows.to_csv(path, sep=";", encoding="utf-8-sig", lineterminator="\r\n"),
    "spaces.txt.gz": lambda rows, path: rows.to_csv(path, sep=" ", index=False),
    "tabs.zip": lambda rows, path: rows.to_csv(path, sep="\t", index=False, header=False),
    "a.parquet": lambda rows, path: rows.to_parquet(path),
    "a.feather": lambda rows, path: rows.reset_index(drop=True).to_feather(path),
    "a.csv.zst": lambda rows, path: path.write_bytes(zstd.compress(rows.to_csv(index=False).encode())),
    "a.jsonl": lambda rows, path: rows.to_json(path, orient="records", lines=True),
    "records.json": lambda rows, path: rows.to_json(path, orient="records", indent=2),
    "graph.json": lambda rows, path: path.write_text(json.dumps(nx.node_link_data(to_multigraph(rows)), default=int)),
    "a.gexf": lambda rows, path: nx.write_gexf(to_multigraph(rows), path),
    "a.adjlist": lambda rows, path: nx.write_adjlist(to_multigraph(rows), path, delimiter="\t"),
    "a.xlsx": write_excel,
    "a.gml": lambda rows, path: nx.write_gml(to_multigraph(rows), path),
    "a.graphml.gz": lambda rows, path: nx.write_graphml(to_multigraph(rows), path),
    "a.net": lambda rows, path: nx.write_pajek(to_multigraph(rows), path),
    "a.sif": lambda rows, path: path.write_text("".join(f"{a}\tpp\t{b}\n" for a, b in rows.to_numpy()), "utf-8"),
    "a.mtx": write_matrix,
    **{
        f"a.{kind}": lambda rows, path, kind=kind: path.write_text(format_biogrid(kind, rows.to_numpy()))
        for kind in ("tab2", "tab3", "mitab")
    },
}
UNSUPPORTED_EXTENSIONS = {
    "numbers": (),
    "names": ("mtx", "tab2", "tab3", "mitab"),
    "timed": ("mtx", "tab2", "tab3", "mitab", "sif", "adjlist"),
}


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        (kind, name)
        for kind in UNSUPPORTED_EXTENSIONS
        for name in WRITERS
        if not name.endswith(UNSUPPORTED_EXTENSIONS[kind])
    ],
)
def test_every_format_gives_same_predictions_and_edges(kind, name, tmp_path):
    rows = make_rows(kind)
    WRITERS[name](rows.sample(frac=1, random_state=0), tmp_path / name)

    def compute_results(source):
        table = read_edges(source)
        times = [0] * len(table) if table.time is None else table.time.tolist()
        predicted = linkpred.Local("resource_allocation").fit(linkpred.read_graph(source)).predict(50)
        return sorted(zip(map(sorted, list_edges(table)), times, strict=True)), predicted.to_csv()

    assert compute_results(tmp_path / name) == compute_results(rows)


GRAPHML = (
    '<graphml xmlns="http://graphml.graphdrawing.org/xmlns">{}<graph edgedefault="undirected">{}</graph></graphml>'
)
LABELED_GRAPHML = GRAPHML.format(
    '<key id="k" for="node" attr.name="name" attr.type="string"/>',
    '<node id="n0"><data key="k">a</data></node><node id="n1"><data key="k">b</data></node>'
    '<edge source="n0" target="n1"/>',
)
NESTED_GRAPH = (
    '<node id="group"><graph edgedefault="directed"><node id="a"><data key="undeclared">1</data></node><node id="b"/>'
    '<edge source="a" target="b"/></graph></node><node id="c"/><edge source="a" target="c"/>'
)
GEXF = (
    '<gexf xmlns="http://gexf.net/9.9"><graph><attributes class="edge"><attribute id="0" title="weight">'
    '<default>5</default></attribute></attributes><nodes><node id="0" label="a"/><node id="1" label="b"/>'
    '<node id="2" label="c"/></nodes><edges><edge source="0" target="1" type="directed"/></edges></graph></gexf>'
)
CYTOSCAPE_JSON = (
    '{"elements": {"nodes": [{"data": {"id": "61", "name": "a"}}, {"data": {"id": "62", "name": "b"}}],'
    '"edges": [{"data": {"source": "61", "target": "62"}}]}}'
)


@pytest.mark.parametrize(
    ("text", "nodes", "edges"),
    [
        ('*Vertices 3\r\n1 "A, a"\r\n2 b\r\n3 c\r\n*Edgeslist\r\n1 2 3\r\n', 3, [("A, a", "b"), ("A, a", "c")]),
        ("% note\n*Network x\n*vertices 4\n*arcs\n1 2 5\n*edges\n2 3 c Red\n", 4, [(2, 3), (1, 2), (3, 2)]),
        ('*Vertices 2\n1 "a"\n2 "a"\n*Edges\n1 2\n*Partition p\n*Vertices 2\n1\n1\n', 2, [(1, 2)]),
        ("*Vertices 3\n*Matrix\n0 1 0\n0 0 2\n0 0 0\n", 3, [(1, 2), (2, 3)]),
        ("%MatrixMarket matrix coordinate real general\n% x\n4 4 3\n1 2 .5\n3 1 0\n2 3 1\n", 4, [(1, 2), (2, 3)]),
        ('*Vertices 3\n*Arcs :1 "likes"\n1: 1 2\n2: 2 3\n', 3, [(1, 2), (2, 3)]),
        (
            "graph [ node [ id 5 ] node [ id 7 ] edge [ source 5 target 7 ] edge [ source 7 target 5 ] ]",
            2,
            [(5, 7)] * 2,
        ),
        ('graph [ node [ id 0 name "é" ] node [ id 1 name "b" ] edge [ source 0 target 1 ] ]', 2, [("é", "b")]),
        ('graph [ node [ id 0 label "a" ] node [ id 1 label "a" ] edge [ source 0 target 1 ] ]', 2, [(0, 1)]),
        (GRAPHML.format("", NESTED_GRAPH), 3, [("a", "c"), ("a", "b"), ("c", "a")]),
        (GEXF, 3, [("a", "b")]),
        ('{"nodes": [{"name": "a"}, {"name": "b"}], "links": [{"source": 1, "target": 0}]}', 2, [("b", "a")]),
        ('{"nodes": [{"id": 1}, {"id": 0}, {"id": 5}], "edges": [{"from": 1, "to": 0}]}', 3, [(1, 0)]),
        (CYTOSCAPE_JSON, 2, [("a", "b")]),
        ('{"source": 1, "target": 2}\n', 2, [(1, 2)]),
        ('{"a": ["b", "c"], "d": []}', 4, [("a", "b"), ("a", "c")]),
        ('{"nodes": ["a", "b", "c", null], "edges": [["a", "b"]]}', 3, [("a", "b")]),
        ("1: 2 3\n2: 3\n4:", 4, [(1, 2), (1, 3), (2, 3)]),
        ("[[1, 2],\n [2, 3]]", 3, [(1, 2), (2, 3)]),
        ("#script.py\n# GMT Fri Jan  8 14:00:00 2027\n# \n1 2 3\n4\n", 4, [(1, 2), (1, 3)]),
        (LABELED_GRAPHML, 2, [("a", "b")]),
        (LABELED_GRAPHML.replace('"n', '"x').replace('"xode', '"node'), 2, [("x0", "x1")]),
    ],
)
def test_format_variants(text, nodes, edges):
    table = read_text(text)
    assert (len(table.ids), list_edges(table)) == (nodes, edges)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (GEXF, 5),
        (LABELED_GRAPHML.replace("<graph ", '<key id="w" attr.name="weight"><default>5</default></key><graph '), 5),
        ('graph [ node [ id 0 x nan y "a 1e3 b" ] node [ id 1 x -Inf ] edge [ source 0 target 1 weight 2E-3] ]', 0.002),
    ],
)
def test_default_and_exponent_weights(text, expected):
    assert read_text(text).weight.tolist() == [expected]


@pytest.mark.parametrize("text", ["a b c\nd\n", "a: b c\nd:\n", "a,b,c\nd\n", "a: b, c\nd\n"])
def test_adjacency_list_delimiters(text):
    table = read_text(text, "graph.adjlist")
    assert (len(table.ids), list_edges(table)) == (4, [("a", "b"), ("a", "c")])


def test_sif_row_has_any_number_of_neighbors(tmp_path):
    (tmp_path / "a.SIF.gz").write_bytes(gzip.compress(b"a pp b c\nd\n\nb pd c\n"))
    table = read_edges(tmp_path / "a.SIF.gz")
    assert (len(table.ids), list_edges(table)) == (4, [("a", "b"), ("a", "c"), ("b", "c")])


def test_bipartite_sides_and_symmetry_are_preserved():
    matrix = "%%MatrixMarket matrix coordinate pattern {}\n{}\n2 1\n"
    assert linkpred.read_graph(io.StringIO(matrix.format("symmetric", "2 2 1")), directed=True).num_edges == 2
    assert list_edges(read_text(matrix.format("symmetric", "2 2 1"), bipartite=True)) == [(2, 1), (1, 2)]
    assert read_text(matrix.format("general", "2 3 1"), bipartite=True).ids.sides.tolist() == [0, 0, 1, 1, 1]
    assert list_edges(read_text("*Vertices 3 1\n*Edges\n3 1\n", bipartite=True)) == [(1, 3)]


def test_workbook_with_several_sheets_requires_sheet_option():
    first, second = [["from", "to"], [1, 2]], [["from", "to"], ["007", 4]]
    with pytest.raises(InputError, match="sheet option to one of: 'May', 'June'"):
        read_text(make_workbook(May=first, June=second))
    assert list_edges(read_text(make_workbook(May=first, June=second), sheet="june")) == [("007", "4")]
    assert list_edges(read_text(make_workbook(Nodes=second, Edges=first))) == [(1, 2)]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("%%MatrixMarket matrix coordinate pattern general\n3 3 2\n1 2\n", "declares 2 entries, but has 1"),
        ("%%MatrixMarket matrix coordinate pattern general\n3 3 2\n1 2\n0 1\n", "line 4: the entry is outside"),
        ("%%MatrixMarket matrix coordinate pattern general\n3 4 1\n1 2\n", "bipartite option"),
        ("%%MatrixMarket matrix array real general\n2 2\n0\n1\n1\n0\n", "coordinate form"),
        ("%%MatrixMarket matrix coordinate pattern general\n9000000000 9000000000 1\n1 2\n", "the limit is"),
        ("*Vertices 9000000000\n*Edges\n1 2\n", "the limit is"),
        ("*Vertices 2\n*Edges\n1 3\n", "line 3: cannot read"),
        ("graph [ node [ id 0 ] edge [ source 0 target 1 ] ]", "as GML"),
        (LABELED_GRAPHML[:-20], "as GraphML"),
        (GRAPHML.format("", "<hyperedge/>"), "hyperedges"),
        (GEXF.replace('source="0"', ""), "as GEXF: an element lacks 'source'"),
        ('{"columns": ["from", "to"], "data": [[1, 2], [2, 3]]}', "as JSON: expected a list of edges"),
        ('{"a": {"b": "c"}}', "as JSON: expected a list of edges"),
        (make_workbook(a=[["from", "to"], [1, 2], [2, "#REF!"]]), "line 3: '#REF!'"),
        (make_workbook(a=[["from", "to"], [1, 2], [2, 1234567890123456789]]), "line 3: .* rounded id"),
        (make_workbook(a=[[], ["from", "to", "weight"], [1, 2, "high"]]), "line 3: the weight"),
        (b"\xd0\xcf\x11\xe0 and so on", "as a spreadsheet"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "bytes",
)
def test_malformed_file_raises_with_cause(data, message):
    with pytest.raises(InputError, match=message):
        read_text(data)


@pytest.fixture(scope="module")
def file_contents(tmp_path_factory):
    directory = tmp_path_factory.mktemp("formats")
    for name, write in WRITERS.items():
        write(make_rows("numbers" if name.endswith(UNSUPPORTED_EXTENSIONS["timed"]) else "timed")[:6], directory / name)
    return {name: (directory / name).read_bytes() for name in WRITERS}


def corrupt_bytes(data, rng):
    for _ in range(rng.randint(1, 3)):
        offset = rng.randint(0, len(data))
        replacement = rng.choice([b"", rng.randbytes(1), b"\n", b" ", b'"', b"0", b"-", data[offset // 2 :][:9]])
        data = data[:offset] + replacement + data[offset + rng.choice([0, 1, 1, 7, len(data)]) :]
    return data


def corrupt_archive_members(data, rng):
    """Corrupt the members of a zip archive, with valid checksums."""
    file, archive = io.BytesIO(), zipfile.ZipFile(io.BytesIO(data))
    with zipfile.ZipFile(file, "w") as corrupted:
        for name in archive.namelist():
            corrupted.writestr(
                name, corrupt_bytes(archive.read(name), rng) if rng.random() < 0.2 else archive.read(name)
            )
    return file.getvalue()


@pytest.mark.parametrize("name", WRITERS)
@settings(derandomize=True, deadline=None, max_examples=40)
@given(seed=st.integers(0, 2**32))
def test_corrupted_file_raises_only_input_error(file_contents, name, seed):
    rng = random.Random(seed)
    data = (corrupt_archive_members if name.endswith("xlsx") and seed % 2 else corrupt_bytes)(file_contents[name], rng)
    with contextlib.suppress(InputError):
        table = read_text(data, name)
        assert len(table) + sum(table.report.dropped.values()) == table.report.rows
