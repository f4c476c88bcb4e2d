"""Weighted means over each user's contacts."""

from typing import NamedTuple

import numpy as np

from linkpred.runtime.jit import kernel


class MeanOperator(NamedTuple):
    """A row-normalized CSR matrix. For the few rows of an ``add``, SciPy's validation costs more than the product."""

    weights: np.ndarray
    neighbors: np.ndarray
    offsets: np.ndarray

    @classmethod
    def from_edges(cls, rows: np.ndarray, neighbors: np.ndarray, weights: np.ndarray, row_count: int) -> MeanOperator:
        """Build the operator from edges that are sorted by ``rows``."""
        weights = (weights / np.bincount(rows, weights, row_count)[rows]).astype(np.float32)
        return cls(weights, neighbors, rows.searchsorted(np.arange(row_count + 1)).astype(np.int32))

    def __matmul__(self, values: np.ndarray) -> np.ndarray:
        """``values`` must have a row for every stored user."""
        means = np.zeros((len(self.offsets) - 1, values.shape[1]), np.float32)
        _multiply_csr(self.weights, self.neighbors, self.offsets, values, means)
        return means


@kernel(_nrt=False)
def _multiply_csr(
    weights: np.ndarray, neighbors: np.ndarray, offsets: np.ndarray, values: np.ndarray, means: np.ndarray
) -> None:
    for row in range(len(means)):
        mean = means[row]
        for edge in range(offsets[row], offsets[row + 1]):
            weight, value = weights[edge], values[neighbors[edge]]
            for column in range(len(mean)):
                mean[column] += weight * value[column]
