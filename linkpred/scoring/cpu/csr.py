"""Access to a CSR matrix inside a kernel."""

import numpy as np

from linkpred.graph.sparse import Csr
from linkpred.runtime.jit import kernel


@kernel(inline="always")
def get_row(matrix: Csr, row: int) -> np.ndarray:
    return matrix.indices[matrix.indptr[row] : matrix.indptr[row + 1]]


@kernel(_nrt=False, forceinline=True)
def get_value(matrix: Csr, position: int) -> float:
    return matrix.data[position] if len(matrix.data) else 1.0


@kernel
def multiply_rows(left: Csr, factors: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return ``left[rows] @ factors``."""
    totals = np.empty(len(rows))
    for i, x in enumerate(rows):
        total = 0.0
        for entry in range(left.indptr[x], left.indptr[x + 1]):
            total += get_value(left, entry) * factors[left.indices[entry]]
        totals[i] = total
    return totals
