"""Given entries of a dense product."""

import numpy as np

from linkpred.runtime.jit import kernel


@kernel(fastmath={"reassoc", "contract"})
def dot_rows(left: np.ndarray, right: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return ``left[x[i]] · right[y[i]]``. Unlike with BLAS, a pair's rounding does not depend on the batch."""
    dots = np.empty(len(x), np.float32)
    for i in range(len(x)):
        a, b, total = left[x[i]], right[y[i]], np.float32(0)
        for column in range(len(a)):
            total += a[column] * b[column]
        dots[i] = total
    return dots
