"""A score and a node packed into one sortable int64.

A score key has a score's float32 bits above the inverted node index. The larger key has the higher score or,
at equal scores, the smaller node.
"""

from typing import Any

import numpy as np

from linkpred.runtime.intrinsics import bitcast
from linkpred.runtime.jit import kernel

MAX_NODE = 0xFFFFFFFF  # loses every tie
ZERO_SCORE_KEY = MAX_NODE  # node 0 with score 0: every positive score has a larger key


def pack_keys(scores: Any, nodes: Any) -> Any:
    """Return score keys from NumPy or CuPy arrays."""
    return (scores.astype(np.float32).view(np.int32).astype(np.int64) << 32) | (MAX_NODE - nodes.astype(np.int64))


def unpack_scores(keys: np.ndarray) -> np.ndarray:
    return (keys >> 32).astype(np.int32).view(np.float32)


def unpack_nodes(keys: np.ndarray) -> np.ndarray:
    return ~keys.astype(np.int32)


@kernel
def pack_key(score: float, node: int) -> int:
    """Return the key of one candidate. A negative or NaN ``score`` counts as 0."""
    bits = bitcast(np.float32(score if score > 0 else 0.0))
    return (np.int64(bits) << 32) | (MAX_NODE - np.int64(node))  # type: ignore[return-value]


@kernel
def unpack_score(key: int) -> float:
    return bitcast(np.int32(key >> 32))


@kernel
def unpack_node(key: int) -> int:
    return np.uint32(~key)  # type: ignore[return-value]


@kernel(_nrt=False)
def select_largest(keys: np.ndarray, count: int) -> int:
    """Move the ``count`` largest of the distinct ``keys`` to the front, and return their minimum.

    Quickselect with a branchless partition.
    """
    low, high = 0, len(keys) - 1
    while low < high:
        # The pivot is the median of three, moved to the end.
        middle = (low + high) // 2
        a, b, c = keys[low], keys[middle], keys[high]
        pivot = max(min(a, b), min(max(a, b), c))
        keys[low if a == pivot else middle if b == pivot else high] = c
        split = np.uint64(low)
        for i in range(np.uint64(low), np.uint64(high)):
            key = keys[i]
            keys[i] = keys[split]
            keys[split] = key
            split += np.uint64(key > pivot)
        keys[high] = keys[split]
        keys[split] = pivot
        position = np.int64(split)
        if position >= count - 1:
            high = position - 1  # type: ignore[assignment]
        if position <= count - 1:
            low = position + 1  # type: ignore[assignment]
    return keys[count - 1]


@kernel(_nrt=False)
def sort_descending(keys: np.ndarray) -> None:
    """Shell sort, which allocates nothing and reduces to insertion sort on typical short lists."""
    gap = 1
    while 12 * gap < len(keys):
        gap = 3 * gap + 1
    while gap:
        for i in range(gap, len(keys)):
            key, position = keys[i], i
            while position >= gap and keys[position - gap] < key:
                keys[position] = keys[position - gap]
                position -= gap
            keys[position] = key
        gap //= 3
