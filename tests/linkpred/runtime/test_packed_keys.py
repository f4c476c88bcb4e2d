import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from linkpred.runtime.packed_keys import select_largest, sort_descending
from linkpred.runtime.pair_keys import pack_pairs, sort_with_order, unpack_pairs


@given(st.lists(st.integers(0, 2**62), min_size=1, max_size=300, unique=True), st.data())
def test_select_and_sort_match_sorted(keys, data):
    count, array, expected = data.draw(st.integers(1, len(keys))), np.array(keys), sorted(keys, reverse=True)
    assert select_largest(array, count) == expected[count - 1]
    assert set(array[:count]) == set(expected[:count])
    sort_descending(array)
    assert array.tolist() == expected


@given(st.lists(st.tuples(st.integers(0, 2**31 - 1), st.integers(0, 2**31 - 1)), min_size=1))
def test_pair_keys_sort_like_pairs(pairs):
    first, second = unpack_pairs(np.sort(pack_pairs(*np.array(pairs, np.int32).T)))
    assert list(zip(first, second, strict=True)) == sorted(pairs)


@given(st.lists(st.integers(0, 50)) | st.lists(st.integers(0, 2**63 - 1)))
def test_sort_with_order_returns_sorting_permutation(keys):
    sorted_keys, order = sort_with_order(np.array(keys, np.int64))
    assert sorted_keys.tolist() == [keys[index] for index in order] == sorted(keys)
    assert sorted(order) == list(range(len(keys)))
