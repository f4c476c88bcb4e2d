"""Validation and conversion of the index's arguments. The kernels check nothing."""

from typing import Any

import numpy as np

from linkpred.runtime.errors import InputError
from linkpred.runtime.intrinsics import bitcast, get_pointer
from pigi.index.simd.decorators import inlined, monomorphic_entry_point
from pigi.settings import MAX_DIMENSION, MAX_VALUE, MAX_VECTORS

type CsrArrays = tuple[np.ndarray, np.ndarray, np.ndarray]  # row offsets, column indices, values

FLOAT32 = np.dtype(np.float32)
_MAX_VALUE_BITS = int(np.float32(MAX_VALUE).view(np.int32))


def validate_vectors(values: Any, dimension: int | None, noun: str) -> np.ndarray:
    """Return ``values`` as a finite, C-ordered float32 matrix. If ``dimension`` is given, a 1-D vector is one row.

    ``noun`` is what error messages call a row.
    """
    vectors = values[None] if type(values) is np.ndarray and values.shape == (dimension,) else values
    is_matrix = type(vectors) is np.ndarray and vectors.ndim == 2 and vectors.shape[1] == dimension
    if not (is_matrix and vectors.dtype is FLOAT32 and vectors.flags.carray):
        vectors = _convert_to_matrix(values, dimension, noun)
    if (row := find_invalid_row.compiled(vectors)) >= 0:
        value = vectors[row][~(np.abs(vectors[row]) <= np.float32(MAX_VALUE))][0]
        raise InputError(f"The {noun} in row {row} contains {value}. Values must be finite and within ±{MAX_VALUE:g}.")
    return vectors


def _convert_to_matrix(values: Any, dimension: int | None, noun: str) -> np.ndarray:
    try:
        vectors = np.asarray(values)
    except ValueError as error:
        raise InputError(f"Every {noun} must have the same length{_describe_ragged_row(values, dimension)}.") from error
    if vectors.dtype.kind not in "fiub":
        raise InputError(f"A {noun} must contain real numbers, got dtype {vectors.dtype}.")
    if vectors.ndim == 1 and dimension is not None:
        vectors = vectors.reshape(-1, len(vectors) or dimension)
    if vectors.ndim != 2:
        raise InputError(f"Expected a matrix with one {noun} per row, got shape {vectors.shape}.")
    if dimension is not None and vectors.shape[1] != dimension:
        raise InputError(f"The {noun} in row 0 has {vectors.shape[1]} values, but the index has dimension {dimension}.")
    if not 1 <= vectors.shape[1] <= MAX_DIMENSION or len(vectors) > MAX_VECTORS:
        limits = f"{MAX_VECTORS:,} vectors of 1 to {MAX_DIMENSION:,} values"
        raise InputError(f"An index accepts up to {limits}, got shape {vectors.shape}.")
    if vectors.dtype != np.float32 or not vectors.flags.carray:
        with np.errstate(over="ignore"):
            vectors = vectors.astype(np.float32, order="C")
    return vectors


def _describe_ragged_row(rows: Any, dimension: int | None) -> str:
    lengths = [len(row) if hasattr(row, "__len__") else 1 for row in rows]
    for row, length in enumerate(lengths):
        if length != (expected_length := dimension or lengths[0]):
            return f", but row {row} has {length} values instead of {expected_length}"
    return ""


@inlined
def is_valid_row(vectors: np.ndarray, row: int) -> bool:
    """Return whether every value of ``vectors[row]`` is finite and within ``MAX_VALUE``."""
    values, is_invalid = get_pointer(vectors, row), False
    for i in range(vectors.shape[1]):
        is_invalid |= bitcast(abs(values[i])) > _MAX_VALUE_BITS
    return not is_invalid


@monomorphic_entry_point
def find_invalid_row(vectors: np.ndarray) -> int:
    """Return the first row that fails ``is_valid_row``, or −1."""
    for row in range(len(vectors)):
        if not is_valid_row(vectors, row):
            return row
    return -1


def validate_ids(values: Any, name: str = "ids") -> np.ndarray:
    """Return one id, or any collection of ids, as a 1-D int64 array."""
    if not isinstance(values, np.ndarray) and hasattr(values, "__iter__"):
        values = list(values)
    try:
        ids = np.asarray(values)
    except ValueError as error:
        raise InputError(f"{name} must be a flat list of integers, got nested lists.") from error
    if ids.size and (ids.dtype.kind not in "iu" or ids.ndim > 1):
        raise InputError(f"{name} must be a flat list of integers, got dtype {ids.dtype} and shape {ids.shape}.")
    return ids.astype(np.int64).reshape(-1)


def validate_affinity(affinity: Any, row_count: int) -> CsrArrays | None:
    """Return the CSR arrays of a sparse matrix of probabilities with ``row_count`` rows."""
    if affinity is None:
        return None
    if not hasattr(affinity, "tocsr") or len(affinity.shape) != 2 or affinity.shape[0] != row_count:
        actual = f"{type(affinity).__name__} of shape {getattr(affinity, 'shape', None)}"
        raise InputError(f"affinity must be a SciPy sparse matrix with {row_count} rows, one per vector, got {actual}.")
    matrix = affinity.tocsr()
    offsets, ids, values = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64), matrix.data.astype("f4")
    if len(offsets) != row_count + 1 or len(ids) != len(values) or offsets.min() < 0 or offsets.max() > len(ids):
        raise InputError("affinity is malformed: its indptr, indices and data are inconsistent.")
    if len(values) and not (values.min() >= 0 and values.max() <= 1):
        entry = np.flatnonzero(~((values >= 0) & (values <= 1)))[0]
        row = np.searchsorted(offsets, entry, side="right") - 1
        raise InputError(f"affinity must contain probabilities, but row {row} contains {values[entry]}.")
    return offsets, ids, values
