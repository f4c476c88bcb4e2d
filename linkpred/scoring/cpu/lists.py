"""Operations on ragged lists of keys, where row i is ``keys[offsets[i]:offsets[i + 1]]``."""

import numpy as np

from linkpred.runtime.jit import kernel
from linkpred.runtime.packed_keys import sort_descending, unpack_node


@kernel
def merge_rows(
    offsets: np.ndarray, keys: np.ndarray, other_offsets: np.ndarray, other_keys: np.ndarray, key_by_node: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Merge two sets of lists by row, keeping each node's larger key. ``key_by_node`` is all zero before and after."""
    merged_offsets, merged_keys = np.zeros_like(offsets), np.empty(len(keys) + len(other_keys), np.int64)
    key_count = 0
    for i in range(len(offsets) - 1):
        rows = keys[offsets[i] : offsets[i + 1]], other_keys[other_offsets[i] : other_offsets[i + 1]]
        for row in rows:
            for key in row:
                key_by_node[unpack_node(key)] = max(key_by_node[unpack_node(key)], key)
        for row in rows:
            for key in row:
                if key_by_node[unpack_node(key)] == key:
                    merged_keys[key_count], key_by_node[unpack_node(key)] = key, 0
                    key_count += 1
        merged_offsets[i + 1] = key_count
    return merged_offsets, merged_keys[:key_count]


@kernel(_nrt=False)
def sort_rows(offsets: np.ndarray, keys: np.ndarray, top: int) -> int:
    """Sort each row in descending order and truncate it to ``top`` keys, inplace. Return the new number of keys."""
    start = key_count = 0
    for i in range(1, len(offsets)):
        row = keys[start : offsets[i]]
        sort_descending(row)
        for key in row[:top]:
            keys[key_count] = key
            key_count += 1
        start, offsets[i] = offsets[i], key_count
    return key_count
