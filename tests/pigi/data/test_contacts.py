import math

import numpy as np
import pytest
from hypothesis import given

from linkpred.runtime.growable_array import resize_arrays
from pigi.data.contacts import ACTIVITY, ContactEdges
from tests.pigi.helpers import USER_COUNT, build_contacts, create_log, get_edge_values, rows


@given(rows)
def test_shares_match_count_and_recency_formula(rows):
    log = create_log(rows)
    contacts = build_contacts(log)
    for user in range(USER_COUNT):
        weights = {}
        for neighbor in range(USER_COUNT):
            if pair_rows := [row for row in rows if {user, neighbor} == set(row[:2])]:
                later_count = sum(row[2] > max(time for _, _, time, _ in pair_rows) for row in rows)
                recency = 2 ** (-later_count / len(rows) / 0.25) if log.is_timed else 0
                weights[neighbor] = math.log2(1 + sum(row[3] for row in pair_rows)) * (recency + 0.03)
        shares, total_weight = get_edge_values(contacts, user), sum(weights.values())
        assert shares == pytest.approx({key: weight / total_weight for key, weight in weights.items()}, rel=1e-4)
        assert list(shares.values()) == sorted(shares.values(), reverse=True)
        assert contacts.activity[user, ACTIVITY.index("degree")] == pytest.approx(math.log1p(len(weights)) / 2)


@pytest.mark.parametrize("max_row", [5, 2**31 - 1])
def test_duplicate_edges_merge_for_any_row_index(max_row):
    endpoints = np.array([max_row, 0, max_row, max_row]), np.array([max_row, 1, 0, max_row])
    merged = ContactEdges.from_new_contacts(*endpoints, np.ones(4), True).merge_duplicates()
    assert np.column_stack(merged[:3]).tolist() == [[0, 1, 1], [max_row, 0, 1], [max_row, max_row, 2]]


def test_resize_reuses_memory_except_for_slices():
    (array,) = resize_arrays([np.arange(1, 5)], 8)
    (resized_array,), (resized_slice,) = resize_arrays([array], 10), resize_arrays([array[1:3]], 4)
    assert np.shares_memory(array, resized_array)
    assert (resized_array.tolist(), resized_slice.tolist()) == ([1, 2, 3, 4] + [0] * 6, [2, 3, 0, 0])
