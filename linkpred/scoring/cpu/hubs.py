"""Hubs: the rows of a product's right factor that account for most of its terms, indexed for pruning.

Each hub's nodes are sorted, most promising first, and divided into runs. Aligned blocks of 1, 2, 4, ... runs form an
implicit binary tree, and each block stores what bounds the keys of its nodes.
"""

from typing import NamedTuple

import numpy as np

from linkpred.graph.sparse import Csr, SparseMatrix
from linkpred.runtime.intrinsics import find_lowest_bit
from linkpred.runtime.jit import kernel
from linkpred.scoring.cpu.csr import get_row
from linkpred.scoring.product import Product

MAX_HUBS = 64  # the bits in a mask
RUN_LENGTH = 32
MIN_VALUED_LENGTH_RATIO = 4  # of the length of a hub with values, to the mean number of non-hub terms in a row
SAMPLED_ENTRIES = 2**17  # of the left factor, to estimate how often each row of the right factor is read


class Hubs(NamedTuple):
    bits: np.ndarray  # by row of the right factor: its bit, or -1. Hubs with values come first, then by length
    valued_count: int  # the number of hubs with entries other than 1
    max_values: np.ndarray  # by hub
    masks: np.ndarray  # by node: the hubs that list it
    values: Csr  # by node: its entries in the hubs with values
    lists: Csr  # by hub: its nodes, by descending value or by the formula's preference of degrees, then by index
    block_offsets: np.ndarray  # by hub: its first block
    block_masks: np.ndarray  # by block: the union of its nodes' masks
    block_min_nodes: np.ndarray
    block_max_values: np.ndarray  # by block and hub with values


def find_hubs(product: Product, count: int, allowed: np.ndarray | None = None) -> Hubs:
    """Index the ``count`` most expensive rows of the right factor. Their lists hold only the ``allowed`` nodes."""
    right, rows = product.right, _select_rows(product, count)
    entries = {row: slice(right.indptr[row], right.indptr[row + 1]) for row in rows}
    valued = {} if right.data is None else {row: right.data[entries[row]] for row in rows}
    valued = {row: values for row, values in valued.items() if (values != 1).any()}
    rows = np.array(sorted(rows, key=lambda row: (row not in valued, right.lengths[row])), np.intp)

    bits, masks, lists = np.full(right.shape[0], -1, np.int8), np.zeros(product.size, np.int64), []
    bits[rows] = np.arange(len(rows))
    preference = product.column_degree if product.index.overlap else -product.column_degree
    for bit, row in enumerate(rows):
        nodes = right.indices[entries[row]]
        masks[nodes] |= np.int64(1) << bit
        if row in valued or product.index.formula:
            nodes = nodes[np.argsort(-valued[row] if row in valued else preference[nodes], kind="stable")]
        lists.append(nodes if allowed is None else nodes[allowed[nodes]])

    values = (
        SparseMatrix.from_scipy(right.to_scipy()[rows[: len(valued)]].T.tocsr())
        if valued
        else SparseMatrix.create_empty(0)
    )
    max_values = np.array([valued[row].max() if row in valued else 1.0 for row in rows], np.float64)
    block_offsets = np.cumsum([0, *(2 * -(-len(nodes) // RUN_LENGTH) for nodes in lists)])
    block_count = block_offsets[-1]
    hubs = Hubs(
        bits, len(valued), max_values, masks, values.csr, SparseMatrix.from_rows(lists, product.size).csr,
        block_offsets, np.zeros(block_count, np.int64), np.full(block_count, product.size),
        np.zeros((block_count, len(valued))),
    )  # fmt: skip
    _summarize_blocks(hubs)
    return hubs


def _select_rows(product: Product, count: int) -> np.ndarray:
    right, left_indices = product.right, product.left.indices
    term_counts, count = right.lengths.astype(np.float64), min(count, right.shape[0])
    if product.left is product.columns:
        term_counts *= right.lengths
    else:
        step = len(left_indices) // SAMPLED_ENTRIES | 1
        term_counts *= 1 + step * np.bincount(left_indices[::step], minlength=right.shape[0])
    if right.data is not None and len(right.data):
        # Values loosen the bounds and slow down every candidate, so such a row is a hub only if it dominates the cost.
        terms_per_row = np.partition(term_counts, -count)[:-count].sum() / product.size
        has_values = right.data.take(right.indptr[:-1], mode="clip") != 1
        term_counts[has_values & (right.lengths < MIN_VALUED_LENGTH_RATIO * terms_per_row)] = 0
    rows = np.argpartition(-term_counts, count - 1)[:count]
    return rows[term_counts[rows] > 0]


@kernel(_nrt=False, forceinline=True)
def find_block(start: int, size: int, run_count: int) -> int:
    """Return the in-order index of the block of ``size`` runs from ``start``, clipped to ``run_count`` runs."""
    while start + size // 2 >= run_count:
        size //= 2
    return 2 * start + size - 1


@kernel(_nrt=False)
def _summarize_blocks(hubs: Hubs) -> None:
    masks, min_nodes, max_values = hubs.block_masks, hubs.block_min_nodes, hubs.block_max_values
    for bit in range(len(hubs.max_values)):
        nodes, offset = get_row(hubs.lists, bit), hubs.block_offsets[bit]
        for position, y in enumerate(nodes):
            block, mask = offset + 2 * (position // RUN_LENGTH), hubs.masks[y]
            masks[block] |= mask
            min_nodes[block] = min(min_nodes[block], y)
            if hubs.valued_count:
                for value in hubs.values.data[hubs.values.indptr[y] : hubs.values.indptr[y + 1]]:
                    max_values[block, find_lowest_bit(mask)] = max(max_values[block, find_lowest_bit(mask)], value)
                    mask &= mask - 1
        run_count, half = -(-len(nodes) // RUN_LENGTH), 1
        while half < run_count:
            for start in range(0, run_count - half, 2 * half):
                block = offset + find_block(start, 2 * half, run_count)
                low, high = block - half, offset + find_block(start + half, half, run_count)
                masks[block], min_nodes[block] = masks[low] | masks[high], min(min_nodes[low], min_nodes[high])
                for column in range(hubs.valued_count):
                    max_values[block, column] = max(max_values[low, column], max_values[high, column])
            half *= 2
