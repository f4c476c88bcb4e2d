import csv
import io
import sys

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import save_file

from linkpred.io import check_output, read_edges, write_table
from linkpred.runtime.errors import InputError
from tests.linkpred.io.helpers import list_edges

FRAME = pd.DataFrame({"source": ['a,"b"', "#é"], "target": ["c", "d e"], "score": [1 / 3, 2e-20]})


@pytest.mark.parametrize(
    ("name", "read_frame"),
    [
        ("out.csv.gz", lambda path: pd.read_csv(path, converters={"score": float})),
        ("out.tsv", lambda path: pd.read_csv(path, sep="\t", converters={"score": float})),
        ("out.parquet", pd.read_parquet),
        ("out.jsonl", lambda path: pd.read_json(path, lines=True, precise_float=True)),
        ("out.json", lambda path: pd.read_json(path, precise_float=True)),
    ],
)
def test_each_format_round_trips(tmp_path, name, read_frame):
    write_table(FRAME, tmp_path / name)
    assert read_frame(tmp_path / name).to_dict() == FRAME.to_dict()
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_results_can_be_read_as_edges(tmp_path, name):
    write_table(FRAME, tmp_path / name)
    assert list_edges(read_edges(tmp_path / name)) == [('a,"b"', "c"), ("#é", "d e")]


def test_formulas_are_escaped_and_ordinary_ids_unchanged(capsys):
    formulas, ordinary_ids = ["=1+1", "@SUM(A1)", "-2+3", "+cmd|' /C x'!A0"], ["@ann", "-12", "-1.5e-3", "+4912", "a=b"]
    write_table(pd.DataFrame({"id": formulas + ordinary_ids, "n": -1}))
    rows = list(csv.reader(io.StringIO(capsys.readouterr().out)))[1:]
    assert rows == [[f"'{text}", "-1"] for text in formulas] + [[text, "-1"] for text in ordinary_ids]


def test_terminal_output_is_aligned_and_escaped(capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    write_table(pd.DataFrame({"id": ["\x1b[2J", "微博"], "n": [10, 2]}))
    assert capsys.readouterr().out == "id        n\n\\x1b[2J  10\n微博      2\n"


@pytest.mark.parametrize("name", ["missing/out.csv", "out.xlsx", "out.sif", "out.parquet.gz", "out.npy", "."])
def test_unwritable_path_raises(tmp_path, name):
    with pytest.raises(InputError, match="Cannot write"):
        write_table(FRAME, tmp_path / name)


@pytest.mark.parametrize("output", ["data/edges.csv", "data/../data/edges.csv", "symlink.csv", "hardlink.csv"])
def test_output_that_is_an_input_raises(tmp_path, monkeypatch, output):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    (input_path := tmp_path / "data/edges.csv").write_text("a,b")
    (tmp_path / "symlink.csv").symlink_to(input_path)
    (tmp_path / "hardlink.csv").hardlink_to(input_path)
    with input_path.open() as standard_input:
        monkeypatch.setattr(sys, "stdin", standard_input)
        for inputs in ([None, "missing.csv", input_path], ["-"]):
            with pytest.raises(InputError, match="overwrite the input"):
                check_output(output, inputs)
    with pytest.raises(InputError, match="overwrite the input"):
        check_output("data", ["symlink.csv"], is_directory=True)
    check_output("data/other.csv", [input_path, "data"])


def test_output_that_is_a_stored_model_raises(tmp_path):
    save_file({"weights": np.ones(2)}, tmp_path / "model.safetensors")
    (tmp_path / "out.csv").symlink_to(tmp_path / "model.safetensors")
    with pytest.raises(InputError, match="stored model"):
        write_table(FRAME, tmp_path / "out.csv")
