"""An immutable CSR matrix, with views for SciPy and for the Numba kernels."""

from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

MAX_ENTRIES = 2**31 - 1


class Csr(NamedTuple):
    """The kernels' view of a matrix. Unsigned indices let Numba omit its check for negative ones."""

    indptr: np.ndarray
    indices: np.ndarray
    data: np.ndarray  # empty if every entry is 1


class SparseMatrix:
    """A CSR matrix with ``width`` columns. If ``data`` is None, every entry is 1."""

    def __init__(
        self,
        indptr: np.ndarray,
        indices: np.ndarray,
        width: int,
        data: np.ndarray | None = None,
        *,
        symmetric: bool = False,
    ) -> None:
        self.indptr = np.ascontiguousarray(indptr, np.int32)
        self.indices = np.ascontiguousarray(indices, np.int32)
        self.data = None if data is None else np.ascontiguousarray(data, np.float64)
        self.shape = len(indptr) - 1, width
        self.symmetric = symmetric
        self.lengths = np.diff(self.indptr)
        self.pattern = Csr(self.indptr.view(np.uint32), self.indices.view(np.uint32), np.empty(0))
        self.csr = self.pattern if self.data is None else self.pattern._replace(data=self.data)

    def __reduce__(self) -> Any:
        """The default would pickle a copy of each view of the arrays."""
        return partial(SparseMatrix, symmetric=self.symmetric), (self.indptr, self.indices, self.shape[1], self.data)

    @classmethod
    def from_scipy(cls, matrix: csr_array, *, symmetric: bool = False) -> SparseMatrix:
        """Wrap a SciPy matrix's arrays. A boolean matrix gets ``data=None``."""
        data = None if matrix.dtype == bool else matrix.data
        return cls(matrix.indptr, matrix.indices, matrix.shape[1], data, symmetric=symmetric)

    @classmethod
    def from_rows(cls, rows: list[np.ndarray], width: int) -> SparseMatrix:
        return cls(np.cumsum([0, *map(len, rows)]), np.concatenate([np.empty(0, np.int32), *rows]), width)

    @classmethod
    def create_empty(cls, size: int) -> SparseMatrix:
        return cls(np.zeros(size + 1, np.int32), np.empty(0, np.int32), size, symmetric=True)

    def to_scipy(self) -> csr_array:
        data = np.ones(len(self.indices), bool) if self.data is None else self.data
        return csr_array((data, self.indices, self.indptr), shape=self.shape)

    def with_values(self, data: np.ndarray | None) -> SparseMatrix:
        return SparseMatrix(self.indptr, self.indices, self.shape[1], data)

    def scale_columns(self, factors: np.ndarray) -> SparseMatrix:
        return self.with_values(factors[self.indices] * (1 if self.data is None else self.data))

    def filter_entries(self, keep_mask: np.ndarray) -> SparseMatrix:
        """Return the matrix of the entries that ``keep_mask`` selects."""
        indptr = np.append(0, np.cumsum(keep_mask))[self.indptr]
        return SparseMatrix(
            indptr, self.indices[keep_mask], self.shape[1], None if self.data is None else self.data[keep_mask]
        )

    def truncate_rows(self, count: int) -> SparseMatrix:
        """Return the matrix of the first ``count`` entries of each row."""
        return self.filter_entries(self.get_entry_positions() < count)

    def get_row(self, index: int) -> np.ndarray:
        """Return the column indices of one row."""
        return self.indices[self.indptr[index] : self.indptr[index + 1]]

    def get_entry_rows(self) -> np.ndarray:
        """Return the row index of each entry."""
        return np.repeat(np.arange(self.shape[0], dtype=np.int32), self.lengths)

    def get_entry_positions(self) -> np.ndarray:
        """Return the position of each entry within its row."""
        return np.arange(len(self.indices), dtype=np.int32) - np.repeat(self.indptr[:-1], self.lengths)

    @property
    def T(self) -> SparseMatrix:
        return self if self.symmetric else self._transposed

    @cached_property
    def _transposed(self) -> SparseMatrix:
        return SparseMatrix.from_scipy(self.to_scipy().T.tocsr())
