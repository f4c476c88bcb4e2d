"""The initial kNN graph: approximate, from a random projection forest, or exact, on a GPU."""

import numpy as np

from linkpred.runtime.intrinsics import get_pointer
from linkpred.runtime.threads import map_blocks
from pigi.index.construction.pruning import compute_node_distances
from pigi.index.graph.graph import ProximityGraph
from pigi.index.simd.decorators import entry_point
from pigi.index.simd.distances import CODES_PER_BATCH
from pigi.index.simd.intrinsics import allocate_on_stack
from pigi.index.simd.keys import EMPTY, insert_sorted, pack_key, unpack_node

NEIGHBOR_COUNT = 16
TREE_COUNT = 6
MAX_LEAF_SIZE = 96
_LEAF_CAPACITY = MAX_LEAF_SIZE + CODES_PER_BATCH


def build_tree(graph: ProximityGraph, nodes: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return ``nodes`` in the leaf order of a random projection tree, and the offsets of the leaves."""
    order, is_boundary = rng.permutation(nodes), np.zeros(len(nodes) + 1, np.bool_)
    is_boundary[[0, -1]] = True
    distances = np.empty((2, len(nodes) + CODES_PER_BATCH), np.float32)
    _split_ranges(graph, order, is_boundary, rng.integers(1 << 30, size=1021), distances)
    return order, np.flatnonzero(is_boundary)


@entry_point
def _split_ranges(
    graph: ProximityGraph, order: np.ndarray, is_boundary: np.ndarray, random_values: np.ndarray, distances: np.ndarray
) -> None:
    """Split each range longer than ``MAX_LEAF_SIZE`` by a hyperplane normal to the line between two of its nodes."""
    first_distances, second_distances, start, random_index = get_pointer(distances, 0), get_pointer(distances, 1), 0, 0
    while start < len(order):
        size = 1
        while not is_boundary[start + size]:
            size += 1
        if size <= MAX_LEAF_SIZE:
            start += size
            continue
        nodes = get_pointer(order, start)
        for side in range(2):
            pivot = nodes[random_values[(random_index + side) % len(random_values)] % size]
            compute_node_distances(graph, pivot, nodes, size, get_pointer(distances, side))
        total, left_size, random_index = 0.0, 0, random_index + 2
        for i in range(size):
            total += first_distances[i] - second_distances[i]
        for i in range(size):
            nodes[i], nodes[left_size] = nodes[left_size], nodes[i]
            left_size += first_distances[i] - second_distances[i] < total / size
        is_boundary[start + (left_size if size // 64 < left_size < size - size // 64 else size // 2)] = True


@entry_point
def _merge_leaves(graph: ProximityGraph, order: np.ndarray, offsets: np.ndarray, pools: np.ndarray) -> None:
    """Merge the other nodes of each node's leaf into its row of ``pools``."""
    distances = allocate_on_stack(np.float32, _LEAF_CAPACITY)
    for leaf in range(len(offsets) - 1):
        nodes, size = get_pointer(order, offsets[leaf]), offsets[leaf + 1] - offsets[leaf]
        for i in range(size):
            compute_node_distances(graph, nodes[i], nodes, size, distances)
            pool = get_pointer(pools, nodes[i])
            for j in range(size):
                key = pack_key(distances[j], nodes[j])
                if key < pool[NEIGHBOR_COUNT - 1] and j != i:
                    is_duplicate = False
                    for position in range(NEIGHBOR_COUNT):
                        is_duplicate |= pool[position] == key
                    if not is_duplicate:
                        insert_sorted(pool, NEIGHBOR_COUNT, key)


def build_approximate_knn(graph: ProximityGraph, nodes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a row of neighbors for each of ``nodes``, which are the first slots: nearest first, padded with itself."""
    pools = np.full((len(nodes), NEIGHBOR_COUNT), EMPTY)

    def merge_tree(order: np.ndarray, offsets: np.ndarray) -> None:
        map_blocks(
            lambda start, stop: _merge_leaves(graph, order, offsets[start : stop + 1], pools), len(offsets) - 1, 64
        )

    for _ in range(TREE_COUNT):
        merge_tree(*build_tree(graph, nodes, rng))
    neighbors = np.empty(pools.shape, np.int32)
    for column, keys in enumerate(pools.T):  # one column at a time, to save memory
        neighbors[:, column] = np.where(keys == EMPTY, nodes, unpack_node.py_func(keys))
    return neighbors


def build_exact_knn(vectors: np.ndarray, device: str) -> np.ndarray:
    """Return a row of neighbors for each of ``vectors``, by brute force on the torch ``device``."""
    from pigi.index.exact import compute_knn_graph

    return np.ascontiguousarray(compute_knn_graph(vectors, min(NEIGHBOR_COUNT + 1, len(vectors)), device), np.int32)
