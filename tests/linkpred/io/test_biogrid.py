import io
import zipfile

import pytest
from typer.testing import CliRunner

from linkpred.cli.main import app
from linkpred.io import read_edges
from linkpred.runtime.errors import InputError
from tests.linkpred.io.helpers import format_biogrid, list_edges

YEAST, HUMAN, CHICKEN = 559292, 9606, 9031
ROWS = [
    (1, 2, "physical", YEAST, YEAST),
    (2, 3, "genetic", YEAST, YEAST),
    (3, 101, "physical", YEAST, HUMAN),
    (101, 104, "physical", HUMAN, HUMAN),
]


def read_biogrid(format_name="tab2", **options):
    return read_edges(io.StringIO(format_biogrid(format_name, ROWS)), **options)


@pytest.mark.parametrize("format_name", ["tab2", "tab3", "mitab"])
@pytest.mark.parametrize(
    ("options", "expected_rows"),
    [
        ({}, [0, 1, 2, 3]),
        ({"organism": "yeast", "evidence": "all"}, [0, 1]),
        ({"organism": "Saccharomyces cerevisiae (S288c)", "evidence": "genetic"}, [1]),
        ({"organism": HUMAN}, [3]),
        ({"organism": "homo_sapiens"}, [3]),
        ({"evidence": "physical"}, [0, 2, 3]),
    ],
)
def test_rows_are_filtered_by_organism_and_evidence(format_name, options, expected_rows):
    table = read_biogrid(format_name, **options)
    assert list_edges(table) == [ROWS[row][:2] for row in expected_rows]
    assert (table.report.rows, sum(table.report.dropped.values())) == (4, 4 - len(expected_rows))
    assert table.ids.symbols == {str(node): f"Abc{node % 100}" for row in expected_rows for node in ROWS[row][:2]}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"organism": "mouse"}, r"one of: 559292 \(Saccharomyces cerevisiae\), 9606"),
        ({"organism": "unicorn"}, "no rows within 'unicorn'"),
        ({"organism": "human", "evidence": "genetic"}, "no genetic evidence"),
        ({"evidence": "hearsay"}, "takes physical, genetic, all"),
    ],
)
def test_filter_without_matching_rows_raises(options, message):
    with pytest.raises(InputError, match=message):
        read_biogrid(**options)


@pytest.mark.parametrize("source", [io.StringIO("1 2\n"), [(1, 2)]])
def test_filter_on_other_source_raises(source):
    with pytest.raises(InputError, match="organism option is for BioGRID"):
        read_edges(source, organism="yeast")


@pytest.mark.parametrize("format_name", ["tab2", "tab3", "mitab"])
def test_file_without_header_or_tabs_is_not_misread(format_name):
    text = format_biogrid(format_name, ROWS)
    assert list_edges(read_edges(io.StringIO(text.partition("\n")[2]))) == [row[:2] for row in ROWS]
    assert list_edges(read_edges(io.StringIO(f"My export\n\n{text}{text}"))) == [row[:2] for row in ROWS] * 2
    with pytest.raises(InputError, match="with tabs between"):
        read_edges(io.StringIO(text.replace("\t", ",")))


def test_selected_columns_bypass_biogrid_reader():
    text = format_biogrid("tab2", ROWS).replace('"', "")
    assert list_edges(read_edges(io.StringIO(text), columns="8,9", header=False))[0] == ("Abc1", "Abc2")


def test_zip_of_organisms_requires_organism_option(tmp_path):
    path = tmp_path / "all.zip"
    chicken_rows = [(7, 8, "physical", CHICKEN, CHICKEN), (8, 101, "physical", CHICKEN, HUMAN)]
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("BIOGRID-ORGANISM-Saccharomyces_cerevisiae_S288c-4.4.1.tab3.txt", format_biogrid("tab3", ROWS))
        archive.writestr("BIOGRID-ORGANISM-Gallus_gallus-4.4.1.tab3.txt", format_biogrid("tab3", chicken_rows))
    for organism in (None, "human"):
        with pytest.raises(InputError, match="option to one of: Gallus_gallus, Saccharomyces_cerevisiae_S288c"):
            read_edges(path, organism=organism)
    assert list_edges(read_edges(path, organism="yeast")) == [(1, 2), (2, 3)]
    assert list_edges(read_edges(path, organism="Gallus gallus")) == [(7, 8)]


def test_lookup_accepts_unique_symbol():
    ids = read_biogrid().ids
    assert ids.values[ids.get_rows(["ABC2", 3, "Abc4"])].tolist() == [2, 3, 104]
    assert ids.append_ids(["x"]).find_rows(["Abc2", "Abc9"]).tolist() == [1, -1]
    assert ids.take_rows([1]).symbols == {"2": "Abc2"}
    with pytest.raises(InputError, match="Give its id: 1, 101"):
        ids.find_rows("Abc1")


def test_commands_accept_and_print_symbols(tmp_path):
    path, pairs = tmp_path / "a.txt", tmp_path / "pairs.csv"
    path.write_text(format_biogrid("tab2", ROWS))
    pairs.write_text("source,target\nabc1,3\n")
    options = ["--organism", "yeast", "--method", "common_neighbors"]
    predicted = CliRunner().invoke(app, ["predict", str(path), *options, "--nodes", "ABC1"]).stdout
    assert predicted == "source,target,score,source_symbol,target_symbol\n1,3,1,Abc1,Abc3\n"
    assert CliRunner().invoke(app, ["score", str(path), str(pairs), *options]).stdout.endswith(",3,1,Abc1,Abc3\n")
