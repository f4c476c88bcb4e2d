"""The entry points of searches, and the spanning tree that keeps every node reachable."""

import math

import numpy as np

from linkpred.runtime.intrinsics import get_pointer
from pigi.index.construction.pruning import attach_to_tree, compute_node_distances, force_link
from pigi.index.graph.beam_search import Beam, Workspace, allocate_workspace, run_beam_search, set_query_node
from pigi.index.graph.graph import MAX_ENTRIES, NONE, ProximityGraph, prefetch_row
from pigi.index.quantization.calibration import sample_rows
from pigi.index.simd.decorators import entry_point, subroutine
from pigi.index.simd.distances import CODES_PER_BATCH
from pigi.index.simd.intrinsics import disable_unrolling
from pigi.index.simd.keys import EMPTY, OPEN, unpack_distance, unpack_node

SAMPLES_PER_ENTRY, MAX_SAMPLES_PER_CELL = 32, 256
PARENT_BEAM = Beam(size=32, result_count=32, reference_rank=32, max_distance_ratio=1.0)
GREEDY_BEAM = Beam(size=8, result_count=8, reference_rank=1, max_distance_ratio=1.0)


def select_entries(graph: ProximityGraph, nodes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the navigating node, which is nearest to the centroid, then nodes selected as in k-means++.

    k-means++ undersamples a small, dense region. If that region is a curve, a search crosses it in linear time, so
    each Voronoi cell with many nodes gets random entries too.
    """
    count = min(MAX_ENTRIES, math.isqrt(len(nodes)) // 2 + 1)
    sample = sample_rows(nodes, SAMPLES_PER_ENTRY * count, rng)
    vectors = graph.vectors[sample].astype(np.float64)
    vectors -= vectors.mean(axis=0)  # inplace, since the memory of a build peaks here
    entries = [sample[np.einsum("ij,ij->i", vectors, vectors).argmin()]]
    min_distances, distances = np.full(len(sample), 1e39), np.empty(len(sample) + CODES_PER_BATCH, np.float32)
    cells = np.zeros(len(sample), np.int64)
    for fraction in rng.random(count - 1):
        _compute_distances_from(graph, int(entries[-1]), sample, distances)
        cells[distances[: len(sample)] < min_distances] = len(entries)
        cumulative_weights = np.minimum(min_distances, distances[: len(sample)], out=min_distances).cumsum()
        if cumulative_weights[-1] == 0:
            break
        entries.append(sample[np.searchsorted(cumulative_weights, fraction * cumulative_weights[-1], side="right")])
    is_dense = (np.bincount(cells)[cells] > MAX_SAMPLES_PER_CELL) & (min_distances > 0) & (sample != entries[-1])
    return np.array([*entries, *sample[is_dense][::SAMPLES_PER_ENTRY]][:MAX_ENTRIES], np.int32)


@entry_point
def _compute_distances_from(graph: ProximityGraph, node: int, targets: np.ndarray, out: np.ndarray) -> None:
    compute_node_distances(graph, node, get_pointer(targets, 0), len(targets), get_pointer(out, 0))


@subroutine
def _extend_tree(graph: ProximityGraph, workspace: Workspace, root: int, is_in_tree: np.ndarray) -> None:
    """Add to the tree all nodes that are reachable from ``root``, depth first."""
    stack, is_reached, height = get_pointer(workspace.visit_queue, 0), get_pointer(is_in_tree, 0), 1
    stack[0], is_reached[root] = root, 1
    while height:
        height -= 1
        node = stack[height]
        for link in graph.links[node]:
            disable_unrolling()
            if not is_reached[link]:
                is_reached[link], stack[height], graph.slots[link].parent = 1, link, node
                prefetch_row(graph.links, link)
                height += 1


def connect_nodes(graph: ProximityGraph, nodes: np.ndarray, nodes_to_verify: np.ndarray) -> None:
    """Rebuild the spanning tree. An unreachable node gets a link from the nearest reachable one.

    Before that, each of ``nodes_to_verify`` gets a bridge if a greedy search misses it, reachable or not.
    """
    workspace = allocate_workspace(graph, PARENT_BEAM.size)
    _repair_and_span(graph, workspace, nodes, nodes_to_verify, np.zeros(len(graph.slots), np.uint8))


@subroutine
def find_bridge_source(graph: ProximityGraph, workspace: Workspace) -> int:
    """Return the node that should link to the query node if a greedy search misses it, or NONE.

    That is where the search ends. But many searches end at the same hubs, where new bridges would evict older ones, so
    a node that is the parent of half its links is skipped for an earlier one on the search path.
    """
    pool = get_pointer(workspace.pools, 0)
    run_beam_search(graph, workspace, 1, GREEDY_BEAM)
    for i in range(GREEDY_BEAM.size if unpack_distance(pool[0]) > 0 else 0):
        disable_unrolling()
        if not pool[i] & OPEN:
            node, child_count = unpack_node(pool[i]), 0
            for link in graph.links[node]:
                disable_unrolling()
                child_count += graph.slots[link].parent == node
            if 2 * child_count < graph.links.shape[1]:
                return node
    return NONE


@entry_point
def _repair_and_span(
    graph: ProximityGraph, workspace: Workspace, nodes: np.ndarray, nodes_to_verify: np.ndarray, is_in_tree: np.ndarray
) -> None:
    pool = get_pointer(workspace.pools, 0)
    for node in nodes:
        graph.slots[node].parent = NONE
    for node in nodes_to_verify:
        set_query_node(graph, workspace, 0, node)
        bridge_source = find_bridge_source(graph, workspace)
        if bridge_source != NONE:
            force_link(graph, bridge_source, node)
            graph.slots[node].parent = bridge_source  # protects this bridge from eviction by the next
    for node in nodes:
        graph.slots[node].parent = NONE
    _extend_tree(graph, workspace, graph.entries[0], is_in_tree)
    for node in nodes:
        if not is_in_tree[node]:
            set_query_node(graph, workspace, 0, node)
            run_beam_search(graph, workspace, 1, PARENT_BEAM)
            parent = graph.entries[0]
            for i in range(PARENT_BEAM.size):
                disable_unrolling()
                if pool[i] != EMPTY and is_in_tree[unpack_node(pool[i])]:
                    parent = unpack_node(pool[i])
                    break
            attach_to_tree(graph, parent, node)
            _extend_tree(graph, workspace, node, is_in_tree)
