"""The form of score that all backends compute: a sparse matrix product followed by a formula."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from linkpred.graph.sparse import SparseMatrix
from linkpred.indices import LocalIndex
from linkpred.scoring.cpu.csr import multiply_rows
from linkpred.scoring.cpu.formula import Formula, compile_formula, compute_row_upper_bounds


class RaggedKeys(NamedTuple):
    """Ragged lists of packed keys (see ``runtime.packed_keys``), with the row boundaries in the first array."""

    offsets: np.ndarray
    keys: np.ndarray

    @classmethod
    def create_empty(cls, row_count: int) -> RaggedKeys:
        return cls(np.zeros(row_count + 1, np.int64), np.empty(0, np.int64))

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)


@dataclass(frozen=True, eq=False)
class Product:
    """``score(x, y) = formula(Σ_z left[x, z] · weights[z] · columns[y, z], row_degree[x], column_degree[y])``.

    A pair with no term scores 0. Sums are in double precision, and scores are rounded to single.
    """

    left: SparseMatrix
    weights: np.ndarray
    columns: SparseMatrix
    row_degree: np.ndarray
    column_degree: np.ndarray
    index: LocalIndex = LocalIndex()  # noqa: RUF009 (frozen)
    both_ways: bool = False  # take the larger of the formula's two directions

    @classmethod
    def from_factors(cls, left: SparseMatrix, columns: SparseMatrix) -> Product:
        """Return ``left @ columns.T``, with no weights and no formula."""
        unused_degrees = np.zeros(left.shape[0])
        return cls(left, np.ones(left.shape[1]), columns, unused_degrees, unused_degrees)

    @property
    def right(self) -> SparseMatrix:
        return self.columns.T

    @property
    def size(self) -> int:
        return self.left.shape[0]

    def swap_factors(self) -> Product:
        """Return the product with x and y swapped. Valid only without a formula."""
        return replace(self, left=self.columns, columns=self.left)

    def is_transpose_of(self, other: Product) -> bool:
        return self.left is other.columns and self.columns is other.left and self.weights is other.weights

    @property
    def formula(self) -> Formula:
        index = self.index
        address = compile_formula(index.formula).address if index.formula else 0
        is_monotone = bool(index.formula and not index.weight and index.monotone and index.overlap)
        is_bounded = is_monotone or not index.formula or not (index.weight or index.overlap)
        return Formula(
            address, self.both_ways, is_bounded, is_monotone, self._best_degree, self.row_degree, self.column_degree
        )

    @cached_property
    def _best_degree(self) -> float:
        return 0.0 if self.index.overlap else float(self.column_degree.max(initial=0))

    @cached_property
    def _right_lengths(self) -> np.ndarray:
        return self.right.lengths.astype(np.float64)

    def count_terms(self, rows: np.ndarray) -> np.ndarray:
        """Return the number of terms in each of ``rows``."""
        return multiply_rows(self.left.pattern, self._right_lengths, rows)

    def compute_upper_bounds(self, rows: np.ndarray) -> np.ndarray:
        """Return an upper bound on the scores in each of ``rows``."""
        return compute_row_upper_bounds(self.formula, multiply_rows(self.left.csr, self._max_terms, rows), rows)

    @cached_property
    def _max_terms(self) -> np.ndarray:
        """For each z, the largest term that a left entry of 1 can contribute."""
        right, max_terms = self.right, self.weights
        if right.data is not None and len(right.data):
            is_nonempty = right.lengths > 0
            max_terms = max_terms * is_nonempty
            max_terms[is_nonempty] *= np.maximum.reduceat(right.data, right.indptr[:-1][is_nonempty])
        return max_terms
