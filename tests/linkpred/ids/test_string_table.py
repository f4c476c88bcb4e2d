import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from linkpred.ids import string_table
from linkpred.ids.string_table import StringTable
from linkpred.io import raw_table, read_edges

# Strings that differ only in length, or on either side of an 8-byte boundary.
STRING_LISTS = st.lists(
    st.builds(str.__add__, st.sampled_from(["", "a" * 7, "a" * 15]), st.text("a\0é", max_size=3)), max_size=30
)


def to_chunked_array(strings):
    array = pa.array(["sliced off", *strings], pa.large_string())
    return pa.chunked_array([array[1:4], array[4:4], array[4:]])


@pytest.mark.parametrize("hashes_collide", [False, True])
@settings(derandomize=True, deadline=None)
@given(STRING_LISTS, STRING_LISTS, STRING_LISTS)
def test_codes_match_dict(hashes_collide, first, second, queries):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(string_table, "BATCH_SIZE", 4)
        if hashes_collide:
            patch.setattr(string_table, "hash_strings", lambda _, hashes: hashes.fill(2**31 - 1))
        table, codes = StringTable(), {}
        for strings in first, second:
            assert table.insert_strings(to_chunked_array(strings)).tolist() == [
                codes.setdefault(string, len(codes)) for string in strings
            ]
        assert table.find_codes(to_chunked_array([*queries, None])).tolist() == [
            codes.get(string, -1) for string in [*queries, None]
        ]
        assert table.strings.to_pylist() == list(codes)


@pytest.mark.parametrize("prefix", ["", "user_"])
def test_reader_gives_same_table_with_and_without_string_table(prefix, monkeypatch):
    pairs = [(f"{prefix}{a}", f" {prefix}{b}") for a, b in np.random.default_rng(0).integers(300, size=(1000, 2))]
    expected = read_edges(pairs)
    monkeypatch.setattr(raw_table, "_MIN_ROWS_FOR_NUMBA", 1)
    table = read_edges(pairs)
    assert table.ids.values.tolist() == expected.ids.values.tolist()
    assert (table.source.tolist(), table.target.tolist()) == (expected.source.tolist(), expected.target.tolist())
