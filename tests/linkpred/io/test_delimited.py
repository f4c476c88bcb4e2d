import contextlib
import csv
import gzip
import io
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from linkpred.ids.id_map import Ids
from linkpred.io import read_edges
from linkpred.runtime.errors import InputError
from tests.linkpred.io.helpers import list_edges, read_text

STRING_EDGES = [("ann", "bob"), ("bob", "cy"), ("cy", "ann")]
INTEGER_EDGES = [(1, 2), (2, 3), (3, 1)]


@pytest.mark.parametrize(
    "text",
    [
        "ann,bob\nbob,cy\ncy,ann",
        "\ufeffFROM;TO\r\nann;bob\r\nbob;cy\r\ncy;ann\r\n",
        "Target\tSource\rbob\tann\rcy\tbob\rann\tcy\r",
        "  ann   bob\nbob\tcy \n\ncy \t ann\n",
        "ann\tbob\nbob cy\ncy\tann\n",
        '"ann", "bob"\n"bob", "cy"\n"cy", "ann"\n',
        "ann | bob\nbob | cy\ncy | ann\n",
        "# who, to whom\n% more\nann,bob\n# a,b\nbob,cy\n#remark\ncy,ann\n",
        "#target,source\nbob,ann\ncy,bob\nann,cy\n",
        "My own network\n\nann,bob\nbob,cy\ncy,ann\n",
        "My own network\nann bob\nbob cy\ncy ann\n",
        "Messages from May to June\nsource target\nann bob\nbob cy\ncy ann\n",
        "Export,,\nMade on,2024-01-01,\n,,\nsource,target,note\nann,bob,\n,,\nbob,cy\n  \ncy,ann,x\n",
        "sep=;\nuser;friend\nann;bob;\nbob;cy;\ncy;ann;\n",
        "from,to\nann,bob\nfrom,to\nbob,cy\ncy,ann\n",
        ",0,1\n0,ann,bob\n1,bob,cy\n2,cy,ann\n",
        '"V1" "V2"\n"1" "ann" "bob"\n"2" "bob" "cy"\n"3" "cy" "ann"\n',
        'from,to,text\nann,bob,"hi,\n# you"\nbob,cy,"say ""x"""\ncy,ann,5" disk\n',
        "ann bob {'w': 1, 'x': 2}\nbob cy {'w': 1, 'x': 2}\ncy ann {}\n",
        "ann::bob::5\nbob::cy::4\ncy::ann::1\n",
        "#node1\tnode2\tscore\nann\tbob\t1\nbob\tcy\t1\ncy\tann\t1\n",
        "from,to,date\nann,bob,2024-01-01\nbob,cy,2024-01-02,urgent,x\ncy,ann,2024-01-03\n",
        "from,to,count,text\nann,bob,1,hi\nbob,cy,2,yes, no\ncy,ann,3,\n",
        "user,friend,timestamp,features\nann,bob,0,0.1,0.2\nbob,cy,5,0.3,0.4\ncy,ann,9,0.5,0.6\n",
        "ann bob 2024-01-01 10:00\nbob cy 2024-01-01 11:00\ncy ann 2024-01-02 10:00\n",
    ],
)
def test_layout_variants_give_same_edges(text):
    table = read_text(text)
    assert list_edges(table) == STRING_EDGES
    assert len(table.ids) == table.report.rows == 3


@pytest.mark.parametrize(
    "text",
    [
        "1 2\n2 3\n3 1\n",
        "u,v\n1,2\n2,3\n3,1\n",
        "My network\nu v\n1 2\n2 3\n3 1\n",
        "https://example.org/a\n# Nodes: 3\n# FromNodeId\tToNodeId\n1\t2\n2\t3\n3\t1\n",
        "1 2\t5 70\n2 3\t5 80\n3 1\t6 90\n",
        "# from May to June\n1 2 5 70\n2 3 5 80\n3 1 6 90\n",
        "1 2 0,5\n2 3 1,5\n3 1 2,5\n",
        "1 2\n#8 9\n2 3\n3 1\n",
    ],
)
def test_integer_ids_stay_integers(text):
    assert list_edges(read_text(text)) == INTEGER_EDGES


@pytest.mark.parametrize(
    ("text", "first_edge"),
    [
        ("ann,bob\n", ("ann", "bob")),
        ("a b\nc d\n", ("a", "b")),
        ("user1,user2\nuser3,user4\n", ("user1", "user2")),
        ("protein1,protein2\nYAL001C,YBR002W\n", ("YAL001C", "YBR002W")),
        ("src_1,dst_1\nsrc_2,dst_2\n", ("src_1", "dst_1")),
        ("u,v\nann,bob\n", ("ann", "bob")),
        ("x,1\n2,3\n4,5\n", ("x", "1")),
        ("source,a\na,sink\n", ("source", "a")),
        ("ann,bob,5\ncy,dee,6\n", ("ann", "bob")),
        ("mentor,pupil,since\nann,bob,2020-01-01\n", ("ann", "bob")),
        ("#a;#b\n#b;#c\n", ("#a", "#b")),
        ("std::a std::b\nstd::b std::c\n", ("std::a", "std::b")),
        ("Ann Lee::Bob Ray\nBob Ray::Cy Dee\n", ("Ann Lee", "Bob Ray")),
        ("(0, 1)\t(0, 2)\n(0, 2)\t(1, 1)\n", ("(0, 1)", "(0, 2)")),
        ("C#,NA\nNA,007\n", ("C#", "NA")),
        ("Lee, Ann;Ray, Bob\nRay, Bob;Cy, Dee\n", ("Lee, Ann", "Ray, Bob")),
        ("Ann Lee\tBob Ray\nBob Ray\tCy Dee\n", ("Ann Lee", "Bob Ray")),
        ("from@x.org,to@x.org\nto@x.org,cy@x.org\n", ("from@x.org", "to@x.org")),
        ("go,on\non,from\nfrom,to\nto,go\n", ("go", "on")),
    ],
)
def test_first_edge_is_distinguished_from_header(text, first_edge):
    assert list_edges(read_text(text))[0] == first_edge


@pytest.mark.parametrize(
    ("text", "option", "value", "edges"),
    [
        ("mentor,pupil\nann,bob\n", "header", True, [("ann", "bob")]),
        ("Al Page,Jo Head\nann,bob\n", "header", False, [("Al Page", "Jo Head"), ("ann", "bob")]),
        ("cy,dee\nann,bob\n", "header", False, [("cy", "dee"), ("ann", "bob")]),
        ("a,b\n#c,a\nb,c\n", "comments", False, [("a", "b"), ("#c", "a"), ("b", "c")]),
        ("a,b\n#c,a\nb,c\n", "comments", True, [("a", "b"), ("b", "c")]),
        ("user_a,user_b\n", "header", False, [("user_a", "user_b")]),
        ("a->b\nb->c\n", "delimiter", "->", [("a", "b"), ("b", "c")]),
        ("a:b\nb:c\n", "delimiter", ":", [("a", "b"), ("b", "c")]),
        ("é,b\nb,c\n".encode("cp1252"), "encoding", "cp1252", [("é", "b"), ("b", "c")]),
        ("é,b\r\nb,c\r\n".encode("utf-16"), "encoding", "utf-16", [("é", "b"), ("b", "c")]),
        ("a,5,b\nb,7,c\n", "columns", "1,3", [("a", "b"), ("b", "c")]),
        ("de,lien,à\na,5,b\nb,7,c\nc,oui,a\n", "columns", "1,3", [("a", "b"), ("b", "c"), ("c", "a")]),
        ("a pp b\nb pp c\n", "columns", "1,3", [("a", "b"), ("b", "c")]),
    ],
)
def test_ambiguity_error_names_resolving_option(text, option, value, edges):
    with pytest.raises(InputError, match=f"{option} option"):
        read_text(text)
    assert list_edges(read_text(text, **{option: value})) == edges


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no edges"),
        ("# only this\n\n", "no edges"),
        ("source,target\n", "no edges"),
        ("# x\n1,2\n\n2,3,4\n3,4\n", "line 4: expected 2 cells"),
        ("1 2\n2 3\n3", "line 3: expected 2 cells"),
        ("9 9 2\n1 2\n2 3\n", "line 1: expected 2 cells"),
        ('from,to,text\na,b,"hi\nb,c,x\nc,d,y\n', "line 2: a quote"),
        ("from,to,weight\n\na,b,1\n# x\nb,c,much\n", "line 5: the weight in column 'weight' 'much'"),
        ("1,2\n#N/A,3\n2,3\n", "line 2: '#N/A' is a spreadsheet's error"),
        ("1,2\n2,1.23457E+15\n", "line 2: .* rounded id"),
        ("from,to,weight\na,b,1\nLee, Ann,b,1\nb,c,1\n", "line 3: expected 3 cells"),
        ("from,to,weight\na,b,1\nb,c,0,5\nc,a,1\n", "line 3: expected 3 cells"),
        ("from,to,text\na,b,x\nLee, Ann,b,y\nb,c,z\n", "line 3: expected 3 cells"),
        ("(0, 0) (0, 1)\n(0, 1) (1, 1)\n", "splits a tuple"),
        ("('a', 'b')\n('b', 'c')\n", "splits a tuple"),
        ('<?xml version="1.0"?>\n<svg>', "XML"),
        (b"SQLite format 3\0\x10", "SQLite"),
        ("#BioGRID Interaction ID\tA\tB\n1\t2\t3\n", "BioGRID"),
        (gzip.compress(b"1 2\n" * 99)[:-9], "damaged or incomplete"),
    ],
)
def test_malformed_input_raises_with_cause(text, message):
    with pytest.raises(InputError, match=message):
        read_text(text)


def test_archives_and_standard_input(tmp_path, monkeypatch):
    data = b"1 2\n2 3\n3 1\n"
    (tmp_path / "a.gz").write_bytes(gzip.compress(data))
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.edges", data)
        archive.writestr("readme.html", "<html>")
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(data)))
    for source in (tmp_path / "a.gz", tmp_path / "a.zip", "-"):
        assert list_edges(read_edges(source)) == INTEGER_EDGES
    for source in (tmp_path / "missing", tmp_path):
        with pytest.raises(InputError, match=source.name):
            read_edges(source)


def test_dropped_rows_are_counted():
    table = read_text("from,to,time\na,b,1\nc,c,2\n,b,3\na,b,4\n")
    assert (table.report.rows, table.report.dropped) == (4, {"loops": 1, "missing id": 1})
    assert (table.ids.values.tolist(), table.time.tolist()) == (["a", "b", "c"], [1, 4])


def test_file_with_several_arrow_blocks():
    table = read_text(
        "from,to,time\n" + "".join(f"u{i},u{i + 1},2024-01-01T00:00:{i % 60:02}\n" for i in range(150_000))
    )
    assert list_edges(table) == [(f"u{i}", f"u{i + 1}") for i in range(150_000)]
    assert (table.time - table.time[0]).tolist() == [i % 60 for i in range(150_000)]


special_character_ids = st.text('ab07é ,;"#\t|', min_size=1, max_size=4).map(lambda text: f"x{text}".strip())


@settings(derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(special_character_ids, special_character_ids), min_size=1, max_size=6),
    st.sampled_from(",;\t"),
    st.booleans(),
)
def test_csv_module_round_trip(edges, delimiter, quote_all):
    file = io.StringIO()
    quoting = csv.QUOTE_ALL if quote_all else csv.QUOTE_MINIMAL
    csv.writer(file, delimiter=delimiter, quoting=quoting).writerows([("source", "target"), *edges])
    assert list_edges(read_text(file.getvalue(), keep_loops=True, literal_ids=True)) == edges


TOKENS = [*'ab12,,; \t"#%\n\n\n\r-:.', "from", "to", "time", "weight", "2024-01-02", "1/2/24", "10:30", "1700000000"]


@settings(derandomize=True, deadline=None, max_examples=400)
@given(st.binary(max_size=30) | st.lists(st.sampled_from(TOKENS), max_size=30).map("".join))
def test_random_input_raises_only_input_error(data):
    with contextlib.suppress(InputError):
        table = read_text(data)
        assert len(table) + sum(table.report.dropped.values()) == table.report.rows


@pytest.mark.parametrize("delimiter", " ,\t")
def test_networkx_attribute_dicts_become_columns(delimiter):
    rows = [["a", "b", "{'color': 'red', 'weight': np.float64(2.5), 'time': 7}"], ["b", "c", "{'time': 9}"]]
    table = read_text("".join(delimiter.join(row) + "\n" for row in rows))
    assert (list_edges(table), table.weight.tolist(), table.time.tolist()) == (
        [("a", "b"), ("b", "c")],
        [2.5, 1],
        [7, 9],
    )


@pytest.mark.parametrize("text", ["user_a,user_b\n", "zoe,user_a\nyan,user_b\n"])
def test_known_ids_identify_first_row_as_edge(text):
    known_ids = Ids(np.array(["user_a", "user_b"], object))
    assert len(read_text(text, known_ids=known_ids)) == text.count("\n")


def test_consecutive_repeated_headers_are_removed():
    assert list_edges(read_text("from,to\na,b\nfrom,to\nfrom,to\nb,c\n")) == [("a", "b"), ("b", "c")]
