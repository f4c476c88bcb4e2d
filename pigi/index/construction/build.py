"""Graph construction: an initial kNN graph, pruning by angle, refinement by self-search, and connectivity repair."""

import numpy as np

from linkpred.runtime.intrinsics import get_pointer
from linkpred.runtime.threads import map_blocks
from pigi.index.construction.connectivity import connect_nodes, select_entries
from pigi.index.construction.knn import build_approximate_knn, build_exact_knn, build_tree
from pigi.index.construction.pruning import CANDIDATE_CAPACITY, compute_cosine, select_links
from pigi.index.graph.beam_search import (
    LANE_COUNT,
    Beam,
    Workspace,
    allocate_workspace,
    create_beam,
    run_beam_search,
    set_query_node,
)
from pigi.index.graph.graph import NONE, ProximityGraph, allocate_graph, list_nodes
from pigi.index.graph.groups import find_first_duplicates, merge_near_duplicates, select_singletons, write_groups
from pigi.index.quantization.calibration import fit_codebook, sample_rows
from pigi.index.quantization.codes import encode_rows
from pigi.index.simd.decorators import entry_point, inlined
from pigi.index.simd.intrinsics import Pointer, allocate_on_stack
from pigi.index.simd.keys import EMPTY, unpack_node
from pigi.settings import IndexSettings

NODES_PER_BLOCK = 4096
RANDOM_CANDIDATE_COUNT = 4  # they provide the long links that a kNN graph lacks
FIRST_ROUND_POOL = 20
NO_SEARCH = Beam(0, 0, 0, 1.0)


def build_graph(
    vectors: np.ndarray,
    ids: np.ndarray,
    focus_ids: np.ndarray,
    query_count: int,
    settings: IndexSettings,
    rng: np.random.Generator,
    knn_device: str | None,
) -> tuple[ProximityGraph, np.ndarray, np.ndarray]:
    """Return the graph of one or more ``vectors``, which fill its first slots, the outliers, and the query slots.

    Args:
        focus_ids: Vectors on which the code is evaluated separately.
        query_count: The number of random slots to return as queries. Those that share no node are left unlinked.
        knn_device: The torch device that computes the initial kNN graph exactly, or None for the forest.
    """
    graph, rows, heads, outlier_slots = _assign_slots(vectors, ids, focus_ids, settings.degree, rng)
    nodes = np.flatnonzero(heads == np.arange(len(heads))).astype(np.int32)
    if knn_device:
        neighbors = build_exact_knn(vectors[rows[nodes]], knn_device)
    else:
        neighbors = build_approximate_knn(graph, nodes, rng)
    # Links are selected on the codes, so graph.vectors is filled last, to lower the peak memory.
    query_slots = sample_rows(np.arange(len(rows), dtype=np.int32), query_count, rng)
    nodes, entries = _create_groups(graph._replace(vectors=vectors[rows]), neighbors, heads, query_slots, rng)
    graph, neighbors = graph._replace(entries=entries), graph.slots["head"][neighbors[nodes]]
    neighbors = np.where(neighbors == NONE, nodes[:, None], neighbors)
    neighbors = np.hstack([neighbors, rng.choice(nodes, (len(nodes), RANDOM_CANDIDATE_COUNT))])
    _reselect_links(graph, nodes, neighbors, NO_SEARCH, settings)
    _reselect_links(graph, nodes, _list_in_neighbors(graph, nodes), NO_SEARCH, settings)
    # Link quality depends on search quality, so a cheap round prepares the graph for the round with the full pool.
    for pool in (min(FIRST_ROUND_POOL, settings.build_pool), settings.build_pool):
        beam = create_beam(pool, 1, graph.codebook.growth_exponent)
        _reselect_links(graph, nodes, np.empty((len(nodes), 0), np.int32), beam, settings)
        _reselect_links(graph, nodes, _list_in_neighbors(graph, nodes), NO_SEARCH, settings)
        connect_nodes(graph, nodes, nodes)
    del neighbors
    np.take(vectors, rows, axis=0, out=graph.vectors[: len(rows)], mode="clip")  # the default mode makes another copy
    return graph, outlier_slots, query_slots


def _assign_slots(
    vectors: np.ndarray, ids: np.ndarray, focus_ids: np.ndarray, degree: int, rng: np.random.Generator
) -> tuple[ProximityGraph, np.ndarray, np.ndarray, np.ndarray]:
    """Return a graph of codes and ids only, each slot's row and its first slot with the same vector, and the outliers.

    Near vectors get near slots, for cache locality.
    """
    count, first_rows = len(vectors), find_first_duplicates(vectors)
    is_first = first_rows == np.arange(count)
    distinct_rows, duplicate_rows = np.flatnonzero(is_first).astype(np.int32), np.flatnonzero(~is_first)
    focus_rows = np.unique(first_rows[np.isin(ids, focus_ids)])
    graph = allocate_graph(count, degree, fit_codebook(vectors, distinct_rows, focus_rows, rng))
    outlier_rows = encode_rows(graph.codebook, vectors, graph.codes, distinct_rows)
    duplicate_rows = duplicate_rows[first_rows[duplicate_rows].argsort(kind="stable")]
    rows = np.concatenate([build_tree(graph, distinct_rows, rng)[0], duplicate_rows])
    first_rows = first_rows[rows]
    graph.codes[:count], graph.links[:count] = graph.codes[first_rows], np.arange(count)[:, None]
    graph.slots["id"][:count], graph.slots["parent"][:count] = ids[rows], NONE
    outlier_slots = np.flatnonzero(np.isin(first_rows, outlier_rows)).astype(np.int32)
    return graph, rows, np.argsort(rows).astype(np.int32)[first_rows], outlier_slots


def _create_groups(
    graph: ProximityGraph, neighbors: np.ndarray, heads: np.ndarray, query_slots: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Merge near duplicates, and hold out the queries that share no node. Return the nodes and the entries."""
    merge_near_duplicates(graph, neighbors, heads, np.empty(len(neighbors), np.int32))
    write_groups(graph, np.arange(len(heads), dtype=np.int32), heads[heads])
    graph.slots["head"][select_singletons(graph, query_slots)] = NONE
    nodes = list_nodes(graph.slots[: len(heads)])
    return nodes, select_entries(graph, nodes, rng)


def _reselect_links(
    graph: ProximityGraph, nodes: np.ndarray, extra_candidates: np.ndarray, beam: Beam, settings: IndexSettings
) -> None:
    """Select each node's links from its current links, its row of ``extra_candidates``, and a search for itself.

    All searches run on the old graph, so the result does not depend on the thread count.
    """
    deferred_writes, cosine = [], compute_cosine(settings.angle)

    def process_block(start: int, stop: int) -> None:
        block, links = nodes[start:stop], np.empty((stop - start, settings.degree), np.int32)
        workspace = allocate_workspace(graph, beam.size)
        _select_block_links(graph, workspace, block, extra_candidates[start:stop], beam, cosine, links)
        if beam is NO_SEARCH:  # no other block reads these rows
            graph.links[block] = links
        else:
            deferred_writes.append((block, links))

    map_blocks(process_block, len(nodes), NODES_PER_BLOCK)
    for block, links in deferred_writes:
        graph.links[block] = links


@entry_point
def _select_block_links(
    graph: ProximityGraph,
    workspace: Workspace,
    nodes: np.ndarray,
    extra_candidates: np.ndarray,
    beam: Beam,
    cosine: np.float32,
    out: np.ndarray,
) -> None:
    candidates = allocate_on_stack(np.int32, CANDIDATE_CAPACITY)
    weights = allocate_on_stack(np.float32, CANDIDATE_CAPACITY)
    for i in range(CANDIDATE_CAPACITY):
        weights[i] = 1
    for start in range(0, len(nodes), LANE_COUNT):
        lane_count = min(LANE_COUNT, len(nodes) - start)
        if beam.size:
            for lane in range(lane_count):
                set_query_node(graph, workspace, lane, nodes[start + lane])
            run_beam_search(graph, workspace, lane_count, beam)
        for lane in range(lane_count):
            node, pool, count = nodes[start + lane], get_pointer(workspace.pools, lane), 0
            for i in range(beam.size):
                if pool[i] != EMPTY:
                    count = _append_unique(workspace, candidates, count, unpack_node(pool[i]))
            for candidate in extra_candidates[start + lane]:
                count = _append_unique(workspace, candidates, count, candidate)
            for link in graph.links[node]:
                count = _append_unique(workspace, candidates, count, link)
            for i in range(count):
                workspace.visited_mask[candidates[i]] = 0
            select_links(graph, node, candidates, weights, count, cosine, get_pointer(out, start + lane))


@inlined
def _append_unique(workspace: Workspace, candidates: Pointer, count: int, node: int) -> int:
    """Append ``node`` to ``candidates`` unless it is marked as visited. Return the new count."""
    mask = get_pointer(workspace.visited_mask, node)
    candidates[count], is_new, mask[0] = node, mask[0] == 0, 1
    return count + is_new


def _list_in_neighbors(graph: ProximityGraph, nodes: np.ndarray) -> np.ndarray:
    """Return up to 2 × degree in-neighbors for each of the sorted ``nodes``, padded with the node itself."""
    in_neighbors = np.repeat(nodes[:, None], 2 * graph.links.shape[1], axis=1)
    row_by_node = np.empty(nodes[-1] + 1, np.int32)
    row_by_node[nodes] = np.arange(len(nodes))
    _reverse_links(graph.links, nodes, row_by_node, np.zeros(len(nodes), np.int32), in_neighbors)
    return in_neighbors


@entry_point
def _reverse_links(
    links: np.ndarray, nodes: np.ndarray, row_by_node: np.ndarray, counts: np.ndarray, in_neighbors: np.ndarray
) -> None:
    for position in range(links.shape[1]):  # short links first, since the row of a hub overflows
        for node in nodes:
            row = row_by_node[links[node, position]]
            if links[node, position] != node and counts[row] < in_neighbors.shape[1]:
                in_neighbors[row, counts[row]] = node
                counts[row] += 1
