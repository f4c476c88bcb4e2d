"""Pairs of indices packed into one sortable int64. Unlike ``packed_keys``, this module does not import Numba."""

from typing import Any

import numpy as np


def pack_pairs(first: Any, second: Any) -> Any:
    """Return int64 keys that sort like the pairs, from NumPy or CuPy arrays of non-negative 32-bit integers."""
    return first.astype(np.int64) << 32 | second


def unpack_pairs(keys: Any) -> tuple[Any, Any]:
    """Invert ``pack_pairs``."""
    return keys >> 32, keys & 0xFFFFFFFF


def sort_with_order(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the non-negative int64 ``keys`` sorted, and the permutation that sorts them.

    Where a key and its index fit in 63 bits, one sort of both is five times as fast as an argsort.
    """
    index_bits = len(keys).bit_length()
    if int(keys.max(initial=0)).bit_length() + index_bits > 63:
        order = keys.argsort()
        return keys[order], order
    indexed_keys = keys << index_bits | np.arange(len(keys))
    indexed_keys.sort()
    return indexed_keys >> index_bits, indexed_keys & (1 << index_bits) - 1
