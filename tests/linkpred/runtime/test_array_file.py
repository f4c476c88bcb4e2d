import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from linkpred.runtime.array_file import FileFormat, add_prefix, pop_prefix
from linkpred.runtime.errors import InputError

ARRAYS = {"mask": np.array([True, False]), "scalar": np.float32(2), "strided": np.arange(12).reshape(3, 4).T}


def read_contents(file_format, path):
    return file_format.read_file(path, lambda metadata, arrays: (metadata, arrays))


def create_migration(name):
    return lambda metadata, arrays: metadata["applied"].append(name)


def test_round_trip_matches_safetensors_reader(tmp_path):
    FileFormat("sample").write_file(tmp_path / "file", {"count": np.int64(3)}, ARRAYS)
    np.testing.assert_equal(read_contents(FileFormat("sample"), tmp_path / "file"), ({"count": 3}, ARRAYS))
    np.testing.assert_equal(load_file(tmp_path / "file"), ARRAYS)


def test_only_later_migrations_run_in_order(tmp_path):
    migrations = [create_migration(name) for name in "abc"]
    FileFormat("sample", migrations[:1]).write_file(tmp_path / "file", {"applied": []}, ARRAYS)
    assert read_contents(FileFormat("sample", migrations), tmp_path / "file")[0] == {"applied": ["b", "c"]}
    with pytest.raises(InputError, match="has format 2, and this version reads up to 1"):
        read_contents(FileFormat("sample"), tmp_path / "file")


def test_headerless_file_requires_allow_headerless(tmp_path):
    save_file({"values": np.ones(2)}, tmp_path / "file")
    assert read_contents(FileFormat("sample", allow_headerless=True), tmp_path / "file")[1]["values"].sum() == 2
    with pytest.raises(InputError, match="is not a sample"):
        read_contents(FileFormat("sample"), tmp_path / "file")


def test_every_flipped_byte_and_truncation_raises(tmp_path):
    file_format, path = FileFormat("sample", [lambda metadata, arrays: None]), tmp_path / "file"
    file_format.write_file(path, {"count": 3}, {"values": np.arange(3)})
    original = path.read_bytes()
    for position, byte in enumerate(original):
        for damaged in (original[:position], original[:position] + bytes([byte ^ 3]) + original[position + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(InputError, match=r"damaged|Upgrade"):
                read_contents(file_format, path)


def test_pop_prefix_inverts_add_prefix():
    arrays = add_prefix("a/b", {"x": 1}) | add_prefix("a/bc", {"y": 2})
    assert (pop_prefix("a/b", arrays), arrays) == ({"x": 1}, {"a/bc/y": 2})
