"""Batched inference of boosted trees.

Traversing a tree mispredicts a branch at each level. Here every split is applied to every pair of a batch, in the order
in which the splits were made, so the loops are branchless and vectorize over 32 pairs.
"""

from typing import NamedTuple

import numpy as np

from linkpred.runtime.jit import kernel

BATCH_SIZE = 512  # the bins of this many pairs fit in the L1 cache


class Forest(NamedTuple):
    """Split s of a tree moves the pairs in ``leaf`` whose ``feature`` exceeds ``bin`` to the new leaf s + 1."""

    bin_edges: np.ndarray  # float32, by feature: ascending, padded with infinity
    leaf: np.ndarray  # uint8, by tree and split, as are the next two
    feature: np.ndarray
    bin: np.ndarray
    value: np.ndarray  # float32, by tree and leaf


@kernel(_nrt=False)
def _find_bins(bin_edges: np.ndarray, values: np.ndarray, bins: np.ndarray) -> None:
    for i in range(BATCH_SIZE):
        bins[i] = 0
    for bin_edge in bin_edges:
        if bin_edge == np.inf:
            break
        for i in range(len(values)):
            bins[i] += np.uint8(values[i] > bin_edge)


@kernel(_nrt=False, forceinline=True)
def _apply_split(leaves: np.ndarray, bins: np.ndarray, leaf: np.uint8, last_bin: np.uint8, new_leaf: np.uint8) -> None:
    for i in range(BATCH_SIZE):
        leaves[i] = max(leaves[i], new_leaf if (leaves[i] == leaf) & (bins[i] > last_bin) else np.uint8(0))


@kernel
def add_leaf_values(forest: Forest, features: np.ndarray, totals: np.ndarray) -> None:
    """Add each pair's leaf values to ``totals``. ``features`` has one row per feature."""
    bins, leaves = np.empty((len(features), BATCH_SIZE), np.uint8), np.empty(BATCH_SIZE, np.uint8)
    for start in range(0, len(totals), BATCH_SIZE):
        batch = totals[start : start + BATCH_SIZE]
        for feature in range(len(features)):
            _find_bins(forest.bin_edges[feature], features[feature, start : start + BATCH_SIZE], bins[feature])
        for tree, values in enumerate(forest.value):
            for i in range(BATCH_SIZE):
                leaves[i] = 0
            for s in range(forest.leaf.shape[1]):
                _apply_split(
                    leaves, bins[forest.feature[tree, s]], forest.leaf[tree, s], forest.bin[tree, s], np.uint8(s + 1)
                )
            for i in range(len(batch)):
                batch[i] += values[leaves[i]]
