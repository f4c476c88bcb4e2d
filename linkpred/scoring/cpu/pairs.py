"""Computes given entries of a sparse product.

Most pairs of a sparse graph have no common neighbor, which a bit signature of each row detects. The other pairs are
grouped by their anchor, the endpoint with the longer row. That row is scattered once, and each pair scans the other.
"""

import numpy as np

from linkpred.graph.sparse import Csr
from linkpred.runtime.intrinsics import PREFETCH_DISTANCE, prefetch
from linkpred.runtime.jit import kernel
from linkpred.scoring.cpu.csr import get_row, get_value
from linkpred.scoring.cpu.formula import Formula, evaluate_formula

HASH_MULTIPLIER = 0x9E3779B1  # 2**32 divided by the golden ratio, for Fibonacci hashing
SIGNATURE_WORDS = 4


@kernel(_nrt=False)
def compute_signatures(matrix: Csr, signatures: np.ndarray) -> None:
    """Set one bit of each row's 256-bit signature per entry."""
    for row in range(len(signatures)):
        for z in get_row(matrix, row):
            bit = np.uint32(z * np.uint32(HASH_MULTIPLIER)) >> 24
            signatures[row, bit >> 6] |= 1 << (bit & 63)


@kernel(_nrt=False)
def find_overlaps(left: np.ndarray, columns: np.ndarray, x: np.ndarray, y: np.ndarray, indices: np.ndarray) -> int:
    """Write the indices of the pairs whose signatures overlap to ``indices``, and return their count."""
    count = np.uint64(0)
    for i in range(len(x)):
        a, b = left[x[i]], columns[y[i]]
        indices[count] = i
        count += np.uint64(((a[0] & b[0]) | (a[1] & b[1]) | (a[2] & b[2]) | (a[3] & b[3])) != 0)
    return np.int64(count)  # type: ignore[return-value]


@kernel(_nrt=False)
def group_pairs(
    left_lengths: np.ndarray,
    column_lengths: np.ndarray,
    column_offset: int,
    x: np.ndarray,
    y: np.ndarray,
    indices: np.ndarray,
    anchors: np.ndarray,
    offsets: np.ndarray,
    grouped: np.ndarray,
) -> None:
    """Counting sort by anchor, x or ``column_offset + y``, into rows of (index, x, y, anchor) in ``grouped``."""
    for i, index in enumerate(indices):
        source, target = x[index], y[index]
        anchors[i] = source + (column_offset + target - source) * (left_lengths[source] < column_lengths[target])
        offsets[anchors[i]] += 1
    for anchor in range(1, len(offsets)):
        offsets[anchor] += offsets[anchor - 1]
    for i, index in enumerate(indices):
        offsets[anchors[i]] -= 1
        row = grouped[offsets[anchors[i]]]
        row[0], row[1], row[2], row[3] = index, x[index], y[index], anchors[i]


@kernel(_nrt=False)
def scatter_row(matrix: Csr, row: int, weights: np.ndarray, factor: float, dense_row: np.ndarray) -> None:
    """Scatter the weighted row into ``dense_row``; a ``factor`` of 0 clears it again."""
    for entry in range(matrix.indptr[row], matrix.indptr[row + 1]):
        z = matrix.indices[entry]
        dense_row[z] = factor * get_value(matrix, entry) * weights[z] if factor else 0.0


@kernel(_nrt=False)
def score_grouped_pairs(
    left: Csr,
    weights: np.ndarray,
    columns: Csr,
    formula: Formula,
    grouped: np.ndarray,
    dense_row: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Score the output of `group_pairs`. ``dense_row`` is all zero before and after."""
    start = 0
    while start < len(grouped):
        anchor = grouped[start, 3]
        is_anchor_left = anchor == grouped[start, 1]
        long_matrix, node = (left, grouped[start, 1]) if is_anchor_left else (columns, grouped[start, 2])
        short_matrix = columns if is_anchor_left else left
        scatter_row(long_matrix, node, weights, 1.0, dense_row)
        while start < len(grouped) and grouped[start, 3] == anchor:
            index, x, y = grouped[start, 0], grouped[start, 1], grouped[start, 2]
            # Prefetch in two stages, because a later pair's offset and then its row would each miss the cache.
            second_pair = grouped[min(start + 2 * PREFETCH_DISTANCE, len(grouped) - 1)]
            first_pair = grouped[min(start + PREFETCH_DISTANCE, len(grouped) - 1)]
            prefetch(short_matrix.indptr, second_pair[2] if second_pair[3] == second_pair[1] else second_pair[1])
            first_row = first_pair[2] if first_pair[3] == first_pair[1] else first_pair[1]
            prefetch(short_matrix.indices, short_matrix.indptr[first_row])
            short_row, shared = x ^ y ^ node, 0.0
            for entry in range(short_matrix.indptr[short_row], short_matrix.indptr[short_row + 1]):
                shared += get_value(short_matrix, entry) * dense_row[short_matrix.indices[entry]]
            scores[index] = (
                evaluate_formula(formula, shared, formula.row_degree[x], formula.column_degree[y]) if shared else 0
            )
            start += 1
        scatter_row(long_matrix, node, weights, 0.0, dense_row)
