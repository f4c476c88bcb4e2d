"""The graphs of methods that have no installable library, searched by our kernel.

They share our quantization, duplicate merging and connectivity repair. They therefore compare the rules for selecting
edges and entry points, and do not measure their authors' implementations.

An adjacency table has one row of neighbors per point, padded with the point's own index.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import pdist, squareform

from linkpred.runtime.jit import kernel
from pigi.experiments.index.peers.libraries import SaveIndex
from pigi.experiments.index.search_benchmark import ALL_POOL_SIZES, SearchFactory, make_search_factory
from pigi.index import GraphIndex, IndexSettings
from pigi.index.construction.connectivity import connect_nodes
from pigi.index.graph.graph import list_nodes
from pigi.index.storage import from_arrays

DEGREE, CANDIDATE_COUNT, ANGLE_DEGREES = 50, 100, 50  # the paper's settings
TREE_COUNT, MAX_LEAF_SIZE = 20, 200

# points -> adjacency table, entry points
GraphBuilder = Callable[[np.ndarray, np.random.Generator], tuple[np.ndarray, np.ndarray]]


def build_nssg(points: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Prune the kNN graph by angle, add the reverse edges and prune again. The entry points are ten random nodes."""
    prune = partial(_prune_edges, points, max_cosine=np.cos(np.radians(ANGLE_DEGREES)))
    entry_points = rng.choice(len(points), min(10, len(points)), replace=False)
    edges = _symmetrize_table(prune(_find_neighbors(points, CANDIDATE_COUNT)))
    return prune(_select_nearest(points, edges, 2 * DEGREE)), entry_points


def build_fanng(points: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Prune a wide kNN graph by the relative neighborhood rule. The entry point is the medoid."""
    return _prune_edges(points, _find_neighbors(points, 4 * CANDIDATE_COUNT), np.nan), _find_medoid(points)


def build_hcnng(points: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Merge the minimum spanning trees of the leaves of random bisections. Our entry points replace its KD-trees."""
    edges, partitions = [], [np.arange(len(points))] * TREE_COUNT
    while partitions:
        nodes = partitions.pop()
        if len(nodes) > MAX_LEAF_SIZE:
            first_pivot, second_pivot = points[rng.choice(nodes, 2, replace=False)]
            partitions += np.array_split(nodes[np.argsort(points[nodes] @ (first_pivot - second_pivot))], 2)
        else:
            edges.append(nodes[np.stack(minimum_spanning_tree(squareform(pdist(points[nodes]))).nonzero())])
    sources, targets = np.hstack(edges)
    return _select_nearest(points, _symmetrize_edges(sources, targets, len(points)), DEGREE), np.empty(0, int)


def build_gi_dsne(points: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Remove the redundant edges of the kNN graph, and add the reverse edges. The entry point is the medoid."""
    edges = _symmetrize_table(_remove_redundant_edges(_find_neighbors(points, DEGREE), DEGREE // 4))
    return _select_nearest(points, edges, DEGREE), _find_medoid(points)


@dataclass(frozen=True)
class OnOurKernel:
    """A ``Library`` that replaces the edges and the entry points of our index by those of ``build_graph``."""

    build_graph: GraphBuilder
    module = "pigi"
    efforts = ALL_POOL_SIZES

    def __repr__(self) -> str:
        return self.build_graph.__name__

    def build(self, vectors: np.ndarray) -> SaveIndex:
        state = from_arrays(GraphIndex.build(vectors, IndexSettings(degree=DEGREE), device="cpu").to_arrays())
        nodes = list_nodes(state.graph.slots[: state.slot_count])
        adjacency, entry_points = self.build_graph(state.graph.vectors[nodes], np.random.default_rng(0))
        state.graph.links[nodes] = nodes[adjacency]
        if len(entry_points):
            state.graph = state.graph._replace(entries=nodes[entry_points])
        connect_nodes(state.graph, nodes, nodes[:0])
        return GraphIndex(state).save

    def open(self, vectors: np.ndarray, path: Path) -> SearchFactory:
        return make_search_factory(GraphIndex.load(path))


def _find_neighbors(points: np.ndarray, count: int) -> np.ndarray:
    neighbors = GraphIndex.build(points, device="cpu").search(points, count + 1)[0][:, 1:]
    return np.where(neighbors < 0, np.arange(len(points))[:, None], neighbors)


def _find_medoid(points: np.ndarray) -> np.ndarray:
    return np.linalg.norm(points - points.mean(axis=0), axis=1).argmin(keepdims=True)


def _symmetrize_edges(sources: np.ndarray, targets: np.ndarray, node_count: int) -> sparse.csr_array:
    matrix = sparse.csr_array((sources != targets, (sources, targets)), (node_count, node_count))
    return matrix + matrix.T


def _symmetrize_table(adjacency: np.ndarray) -> sparse.csr_array:
    return _symmetrize_edges(np.arange(len(adjacency)).repeat(adjacency.shape[1]), adjacency.ravel(), len(adjacency))


def _select_nearest(points: np.ndarray, edges: sparse.csr_array, max_degree: int) -> np.ndarray:
    """Return the adjacency table of each node's ``max_degree`` shortest ``edges``, sorted by length."""
    adjacency = np.arange(len(points))[:, None].repeat(max_degree, axis=1)
    for node, neighbors in enumerate(np.split(edges.indices, edges.indptr[1:-1])):
        nearest = neighbors[np.argsort(np.linalg.norm(points[neighbors] - points[node], axis=1))[:max_degree]]
        adjacency[node, : len(nearest)] = nearest
    return adjacency


@kernel(fastmath={"reassoc", "contract"})
def _compute_squared_distance(first: np.ndarray, second: np.ndarray) -> np.float32:
    total = np.float32(0)
    for i in range(len(first)):
        total += (first[i] - second[i]) ** 2
    return total


@kernel
def _prune_edges(points: np.ndarray, candidates: np.ndarray, max_cosine: float) -> np.ndarray:
    """Filter sorted ``candidates`` by angle or, if ``max_cosine`` is NaN, by the relative neighborhood rule."""
    adjacency, edge_lengths = np.empty((len(points), DEGREE), np.int64), np.empty(DEGREE)  # all lengths are squared
    for node in range(len(points)):
        adjacency[node], degree = node, 0
        for candidate in candidates[node]:
            length = _compute_squared_distance(points[node], points[candidate])
            is_occluded = candidate == node or degree == DEGREE
            for i in range(degree):
                if is_occluded:
                    break
                opposite_length = _compute_squared_distance(points[adjacency[node, i]], points[candidate])
                dot_product = (length + edge_lengths[i] - opposite_length) / 2
                is_small_angle = dot_product > max_cosine * np.sqrt(length * edge_lengths[i])
                is_occluded = opposite_length < length if np.isnan(max_cosine) else is_small_angle
            if not is_occluded:
                adjacency[node, degree], edge_lengths[degree] = candidate, length
                degree += 1
    return adjacency


@kernel
def _remove_redundant_edges(neighbors: np.ndarray, depth: int) -> np.ndarray:
    """Remove each edge to a node that is among the ``depth`` nearest of a nearer, retained neighbor."""
    adjacency, reached_from = neighbors.copy(), np.full(len(neighbors), -1)
    for node in range(len(neighbors)):
        for position, neighbor in enumerate(neighbors[node]):
            if reached_from[neighbor] == node:
                adjacency[node, position] = node
                continue
            for second_hop in neighbors[neighbor, :depth]:
                reached_from[second_hop] = node
    return adjacency
