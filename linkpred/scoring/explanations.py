"""The nodes that contribute to a score: the terms of its product."""

from collections.abc import Iterable

import numpy as np

from linkpred.scoring.cpu.lists import merge_rows, sort_rows
from linkpred.scoring.cpu.terms import list_terms
from linkpred.scoring.product import Product, RaggedKeys


def list_contributors(products: Iterable[tuple[Product, np.ndarray]], x: np.ndarray, y: np.ndarray) -> RaggedKeys:
    """Return each pair's contributing nodes, largest contribution first. Each product has a mask of its pairs."""
    contributors = RaggedKeys.create_empty(len(x))
    for product, pair_mask in products:
        if product.index.overlap:
            terms = _list_product_terms(product, x, y, pair_mask)
            contributors = RaggedKeys(*merge_rows(*contributors, *terms, np.zeros(product.size, np.int64)))
    sort_rows(*contributors, len(contributors.keys))
    return contributors


def _list_product_terms(product: Product, x: np.ndarray, y: np.ndarray, pair_mask: np.ndarray) -> RaggedKeys:
    """Each pair scans the shorter of its two rows, so a hub's row is read once however many pairs include it."""
    left, columns = product.left, product.columns
    is_left_longer = left.lengths[x] >= columns.lengths[y]
    offsets = np.append(0, np.cumsum(np.minimum(left.lengths[x], columns.lengths[y]) * pair_mask))
    keys, buffers = np.zeros(offsets[-1], np.int64), (np.zeros(left.shape[1]), np.zeros(product.size))
    for long, short, long_rows, short_rows, mask in (
        (left, columns, x, y, is_left_longer),
        (columns, left, y, x, ~is_left_longer),
    ):
        pairs = np.flatnonzero(mask & pair_mask)
        pairs = pairs[np.argsort(long_rows[pairs])]
        list_terms(
            long.csr, short.csr, product.weights, long_rows[pairs], short_rows[pairs], offsets[pairs], *buffers, keys
        )
    positions = np.flatnonzero(keys)
    return RaggedKeys(np.searchsorted(positions, offsets), keys[positions])
