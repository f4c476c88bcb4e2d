"""Sparse matrices in device memory."""

from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import cupy
import numpy as np

from linkpred.graph.sparse import SparseMatrix
from linkpred.runtime.pair_keys import pack_pairs


class DeviceMatrix:
    """A CSR matrix whose rows are sorted by column. ``values`` is empty if every entry is 1."""

    def __init__(self, indptr: Any, indices: Any, values: Any, column_count: int) -> None:
        self.indptr, self.indices, self.values, self.column_count = indptr, indices, values, column_count

    @classmethod
    def from_entries(cls, rows: Any, columns: Any, values: Any, shape: tuple[int, int]) -> DeviceMatrix:
        order = cupy.argsort(pack_pairs(rows, columns))
        indptr = cupy.searchsorted(rows[order], cupy.arange(shape[0] + 1, dtype=np.int32)).astype(np.int32)
        return cls(indptr, columns[order], values[order] if len(values) else values, shape[1])

    @property
    def arrays(self) -> tuple[Any, Any, Any]:
        return self.indptr, self.indices, self.values

    @cached_property
    def transposed(self) -> DeviceMatrix:
        shape = self.column_count, len(self.indptr) - 1
        return self.from_entries(self.indices, _expand_rows(self.indptr, len(self.indices)), self.values, shape)


# A graph is uploaded once, whichever products use it, and its device memory is released with it.
uploaded_matrices = WeakKeyDictionary[SparseMatrix, DeviceMatrix]()


def upload_matrix(matrix: SparseMatrix) -> DeviceMatrix:
    """Return the device copy of ``matrix``, creating it on first use."""
    if (device_matrix := uploaded_matrices.get(matrix)) is None:
        indptr, indices, values = map(cupy.asarray, (matrix.indptr, matrix.indices, matrix.csr.data))
        rows = _expand_rows(indptr, len(indices))
        if ((indices[1:] < indices[:-1]) & (rows[1:] == rows[:-1])).any():
            device_matrix = DeviceMatrix.from_entries(rows, indices, values, matrix.shape)
        else:
            device_matrix = DeviceMatrix(indptr, indices, values, matrix.shape[1])
        uploaded_matrices[matrix] = device_matrix
    return device_matrix


def _expand_rows(indptr: Any, entry_count: int) -> Any:
    """Return the row of each entry."""
    return cupy.searchsorted(indptr[1:], cupy.arange(entry_count, dtype=np.int32), side="right").astype(np.int32)
