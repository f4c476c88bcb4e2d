import pickle
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from linkpred.ids.id_map import Ids
from linkpred.ids.normalization import normalize_ids
from linkpred.runtime.errors import InputError


@pytest.mark.parametrize(
    ("raw_ids", "expected"),
    [
        ([" 7 ", -3, 2.0], [7, -3, 2]),
        (["007", 7, "NA"], ["007", "7", "NA"]),
        ([2**62 + 1, 1.0], [2**62 + 1, 1]),
        ([2**63, 1], [str(2**63), "1"]),
        (["-0", "+1"], ["-0", "+1"]),
        ("ann", ["ann"]),
        (pd.Series([4, 5]), [4, 5]),
    ],
)
def test_ids_are_integers_only_if_all_are_canonical(raw_ids, expected):
    assert normalize_ids(raw_ids).tolist() == expected


def test_inexact_float_id_raises():
    with pytest.raises(InputError, match="too large"):
        normalize_ids([float(2**60)])


@pytest.mark.parametrize("values", [np.array([42, 7]), np.array(["42", "7"], dtype=object)])
def test_lookup_accepts_integers_and_strings(values):
    assert Ids(values).find_rows([42, "42", " 7 ", "007", np.int32(7), 7.5]).tolist() == [0, 0, 1, -1, 1, -1]


@pytest.mark.parametrize("stride", [1, 10**12, -3])
def test_batch_integer_lookup_matches_dict(stride):
    values = np.random.default_rng(0).permutation(500) * stride
    queries = np.append(np.arange(-50, 600) * stride, [2**63 - 1, -(2**63)])
    row_map = {value: row for row, value in enumerate(values)}
    assert Ids(values).find_rows(queries).tolist() == [row_map.get(value, -1) for value in queries]


@pytest.mark.parametrize("container", [list, np.array, lambda ids: pd.Series(ids, range(len(ids), 0, -1), "string")])
@pytest.mark.parametrize("stored", [np.array([7, 42, 7]), np.array(["007", "42", "é"], object)])
@pytest.mark.parametrize("side", [0, 1])
def test_batch_string_lookup_matches_single_lookup(container, stored, side):
    ids, queries = Ids(stored, [0, 0, 1], {"42": "ACT1"}), ["7", "007", " 42 ", "42", "é", "act1", "", "x"] * 130
    assert ids.find_rows(container(queries), side).tolist() == [ids.find_rows(query, side)[0] for query in queries]
    with pytest.raises(InputError, match="'', 'x'" if side == 0 else "'42'"):
        ids.get_rows(container(queries), side=side)


def test_error_lists_unknown_ids():
    with pytest.raises(InputError, match="Unknown users: 'zed', '9'"):
        Ids(np.array([1])).get_rows([1, "zed", 9, 9], "user")


def test_sides_have_separate_ids():
    ids = pickle.loads(pickle.dumps(Ids(np.array([7, 7]), np.array([0, 1])).append_ids([8], side=1).append_ids([8])))
    assert ids.find_rows([7, 8] * 20).tolist() == [0, 3] * 20
    assert ids.find_rows([7, 8], side=1).tolist() == [1, 2]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 9), st.lists(st.integers(0, 9) | st.just("x"), max_size=3)), max_size=8))
def test_appending_to_any_version_leaves_others_unchanged(steps):
    versions = [(Ids(np.array([3])), ["3"])]
    for version_index, new_ids in steps:
        ids, strings = versions[version_index % len(versions)]
        versions.append((ids.append_ids(new_ids), list(dict.fromkeys(strings + list(map(str, new_ids))))))
    for ids, strings in versions:
        assert ids.values.tolist() == (strings if "x" in strings else list(map(int, strings)))
        assert ids.find_rows(list("0123456789x")).tolist() == [
            strings.index(t) if t in strings else -1 for t in "0123456789x"
        ]


def test_symbol_is_removed_with_its_last_row():
    ids = Ids(np.array([7, 42, 42]), [0, 0, 1], {"42": "ACT1"}).mark_deleted(np.array([1]))
    assert [ids.find_rows("ACT1", side).item() for side in (0, 1)] == [-1, 2]
    assert not ids.mark_deleted(np.array([2])).symbols


def test_interrupted_append_does_not_affect_later_appends(monkeypatch):
    ids = Ids(np.array([3]))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("linkpred.ids.id_map.resize_arrays", Mock(side_effect=KeyboardInterrupt))
        ids.append_ids([4])
    assert ids.append_ids([5]).find_rows([3, 4, 5]).tolist() == [0, -1, 1]
