"""Arrays that append rows in amortized constant time."""

from collections.abc import Iterable

import numpy as np


class _Buffer(np.ndarray):
    """The ``base`` of an array that may grow inplace. Slices of that array have another ``base``."""


def allocate_growable(shape: tuple[int, ...], dtype: np.typing.DTypeLike) -> np.ndarray:
    """Like ``np.empty``, with 50% extra capacity, which uses no physical memory until it is written."""
    return np.ndarray(shape, dtype, _Buffer((shape[0] + shape[0] // 2, *shape[1:]), dtype))


def resize_arrays(arrays: Iterable[np.ndarray], length: int) -> list[np.ndarray]:
    """Return ``arrays`` padded with zero rows to ``length``. The results may share memory with the inputs."""
    return [_resize_array(array, length) for array in arrays]


def ensure_capacity(arrays: Iterable[np.ndarray]) -> list[np.ndarray]:
    """Return ``arrays``, copying those without extra capacity, so that the first append need not reallocate."""
    return [_resize_array(array, len(array)) for array in arrays]


def take_rows(arrays: Iterable[np.ndarray], rows: np.ndarray) -> list[np.ndarray]:
    """Return growable copies of ``rows`` of each array. With bounds checks, NumPy would buffer the output."""
    return [
        array.take(rows, 0, allocate_growable((len(rows), *array.shape[1:]), array.dtype), "clip") for array in arrays
    ]


def _resize_array(array: np.ndarray, length: int) -> np.ndarray:
    shape, buffer = (length, *array.shape[1:]), array.base
    if isinstance(buffer, _Buffer) and len(buffer) >= length:
        resized = np.ndarray(shape, array.dtype, buffer)
    else:
        resized = allocate_growable(shape, array.dtype)
        resized[: len(array)] = array
    resized[len(array) :] = 0
    return resized
