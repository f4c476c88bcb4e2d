"""The search kernels: a beam search or a scan over the codes, then reranking by exact distance."""

from typing import NamedTuple

import numpy as np

from linkpred.runtime.intrinsics import get_pointer, prefetch
from pigi.index.graph.beam_search import LANE_COUNT, Beam, Workspace, run_beam_search, scan_codes, select_start_nodes
from pigi.index.graph.graph import NONE, ProximityGraph, compute_exact_distance, prefetch_row
from pigi.index.quantization.codes import encode_query
from pigi.index.simd.decorators import inlined, monomorphic_entry_point, subroutine
from pigi.index.simd.distances import get_prefetch_distance
from pigi.index.simd.floats import compute_squared_distance
from pigi.index.simd.intrinsics import Pointer, allocate_on_stack, disable_unrolling
from pigi.index.simd.keys import (
    EMPTY,
    OPEN,
    POOL_PADDING,
    clear_pool,
    insert_sorted,
    pack_key,
    unpack_distance,
    unpack_node,
)
from pigi.index.simd.pinning import Pinned, load_pinned
from pigi.index.validation import is_valid_row

MAX_QUERIES_PER_CALL = 1024
_ORDER_CAPACITY = MAX_QUERIES_PER_CALL + POOL_PADDING
MIN_SHRINK_FACTOR = 0.75  # a query code that is shrunk further needs a wider beam


class SearchTask(NamedTuple):
    graph: ProximityGraph
    workspace: Workspace
    queries: np.ndarray
    beam: Beam
    is_retry: bool
    is_allowed: np.ndarray  # by slot; empty if there is no filter
    scanned_nodes: np.ndarray  # if not empty, their codes are scanned instead of searching the graph
    outlier_slots: np.ndarray  # scanned exactly for a query that is an outlier too
    ids: np.ndarray
    distances: np.ndarray


@inlined
def _push_result(results: Pointer, k: int, distance: np.float32, slot: int) -> None:
    key = pack_key(distance, slot)
    if key < results[k - 1]:
        insert_sorted(results, k, key)


@inlined
def _get_kth_distance(results: Pointer, k: int) -> np.float32:
    return np.sqrt(unpack_distance(results[k - 1]))


@inlined
def _is_eligible(graph: ProximityGraph, is_allowed: np.ndarray, slot: int) -> bool:
    return graph.slots[slot].id != NONE and (len(is_allowed) == 0 or is_allowed[slot])


@inlined
def _push_group(
    graph: ProximityGraph,
    query: Pointer,
    node: int,
    node_distance: np.float32,
    is_allowed: np.ndarray,
    results: Pointer,
    k: int,
) -> None:
    """Push ``node``, at the squared distance ``node_distance``, and the members of its group that may be results."""
    slot = node
    while True:
        if _is_eligible(graph, is_allowed, slot):
            distance = compute_exact_distance(graph, query, slot) if graph.slots[slot].offset else node_distance
            _push_result(results, k, distance, slot)
            if slot != node and results[k - 1] != EMPTY and distance >= unpack_distance(results[k - 1]):
                slot = graph.slots[slot].parent  # skips its copies
        slot = graph.slots[slot].next
        if slot == NONE:
            break
        # By the triangle inequality, no later member is nearer than this bound.
        lower_bound = np.sqrt(node_distance) - graph.slots[slot].offset
        if results[k - 1] != EMPTY and lower_bound >= _get_kth_distance(results, k):
            break


@inlined
def _rerank_pool(
    graph: ProximityGraph,
    query: Pointer,
    pool: Pointer,
    beam: Beam,
    error_bound: np.float32,
    is_allowed: np.ndarray,
    results: Pointer,
    k: int,
) -> None:
    """Compute exact distances for the groups in ``pool``, in order, until the code distances exclude the rest."""
    dimension, scale = graph.vectors.shape[1], graph.codebook.scale
    lookahead = min(get_prefetch_distance(4 * dimension), k)
    prefetch_bound = (np.sqrt(unpack_distance(pool[beam.result_count - 1])) + error_bound) ** 2
    for i in range(lookahead):
        disable_unrolling()
        if pool[i] != EMPTY:
            prefetch(graph.slots, unpack_node(pool[i]))
            prefetch_row(graph.vectors, unpack_node(pool[i]))
    for i in range(beam.size):
        next_vector = query  # already cached, so prefetching it is free
        if i + lookahead < beam.size and pool[i + lookahead] != EMPTY:
            prefetch(graph.slots, unpack_node(pool[i + lookahead]))
            if unpack_distance(pool[i + lookahead]) <= prefetch_bound:
                next_vector = get_pointer(graph.vectors, unpack_node(pool[i + lookahead]))
        # Open candidates past result_count are an arbitrary sample of the frontier. They may only complete the results.
        if pool[i] == EMPTY or (i >= beam.result_count and pool[i] & OPEN and results[2 * k // 3] == EMPTY):
            break
        node = unpack_node(pool[i])
        excess = np.sqrt(unpack_distance(pool[i])) - error_bound - _get_kth_distance(results, k)
        # error_bound is an estimate. Ignoring it for the first eighth of the pool lets recall converge to 1.
        if excess > 0 and 8 * i >= beam.size:
            if excess > graph.codebook.merge_radius:
                break
            if graph.slots[node].next == NONE:  # only another member of its group could be a result
                continue
        distance = compute_squared_distance(query, get_pointer(graph.vectors, node), dimension, scale, next_vector)
        _push_group(graph, query, node, distance, is_allowed, results, k)


@subroutine
def _push_slots(
    graph: ProximityGraph, query: Pointer, slots: np.ndarray, is_allowed: np.ndarray, results: Pointer, k: int
) -> None:
    """Push the eligible ``slots`` that are not yet among ``results``."""
    for slot in slots:
        key = pack_key(compute_exact_distance(graph, query, slot), slot)
        if key < results[k - 1] and _is_eligible(graph, is_allowed, slot):
            is_duplicate = False
            for i in range(k):
                is_duplicate |= unpack_node(results[i]) == slot
            if not is_duplicate:
                insert_sorted(results, k, key)


@subroutine
def _write_results(graph: ProximityGraph, results: Pointer, k: int, ids: Pointer, distances: Pointer) -> bool:
    """Return whether the last distance is infinite, because of padding or overflow."""
    for i in range(k):
        if results[i] == EMPTY:
            ids[i], distances[i] = NONE, np.inf
        else:
            ids[i] = graph.slots[unpack_node(results[i])].id
            distances[i] = np.sqrt(unpack_distance(results[i])) / graph.codebook.scale
    return distances[k - 1] == np.inf


@monomorphic_entry_point
def search_graph(task: Pinned) -> int:
    """Fill the ``ids`` and ``distances`` of a ``SearchTask``, and return how many rows end in an infinite distance.

    A row ends in NONE if it has too few results or, unless ``is_retry``, if its query is invalid or far off the grid.
    """
    graph, workspace, queries, beam, is_retry, is_allowed, scanned_nodes, outliers, ids, distances = load_pinned(task)
    k, results, incomplete_count = ids.shape[1], get_pointer(workspace.pools, LANE_COUNT), 0
    query_by_lane, order = get_pointer(workspace.query_by_lane, 0), allocate_on_stack(np.int64, _ORDER_CAPACITY)
    shrink_factors = allocate_on_stack(np.float32, MAX_QUERIES_PER_CALL)
    is_outlier = allocate_on_stack(np.uint8, MAX_QUERIES_PER_CALL)
    clear_pool(order, len(queries))
    for row in range(len(queries)):
        query_code = get_pointer(workspace.query_codes, row)
        shrink_factor, is_outlier[row] = encode_query(graph.codebook, get_pointer(queries, row), query_code)
        shrink_factors[row] = shrink_factor * is_valid_row(queries, row)
        select_start_nodes(graph, workspace, row)
        # Queries with the same nearest entry run consecutively, for cache locality.
        nearest_entry = unpack_node(workspace.start_keys[row, min(1, len(graph.entries) - 1)])
        insert_sorted(order, row + 1, pack_key(np.float32(nearest_entry), row))
    for start in range(0, len(queries), LANE_COUNT):
        lane_count = min(LANE_COUNT, len(queries) - start)
        for lane in range(lane_count):
            disable_unrolling()
            query_by_lane[lane] = unpack_node(order[start + lane])
        if len(scanned_nodes):
            scan_codes(graph, workspace, lane_count, beam.size, scanned_nodes)
        else:
            run_beam_search(graph, workspace, lane_count, beam)
        for lane in range(lane_count):
            row = query_by_lane[lane]
            query, pool = get_pointer(queries, row), get_pointer(workspace.pools, lane)
            error_bound = graph.codebook.error_bound if shrink_factors[row] == 1 else np.float32(np.inf)
            clear_pool(results, k)
            if is_retry or shrink_factors[row] >= MIN_SHRINK_FACTOR:
                _rerank_pool(graph, query, pool, beam, error_bound, is_allowed, results, k)
                if is_outlier[row] and results[k - 1] != EMPTY:
                    _push_slots(graph, query, outliers, is_allowed, results, k)
            incomplete_count += _write_results(graph, results, k, get_pointer(ids, row), get_pointer(distances, row))
    return incomplete_count


@monomorphic_entry_point
def search_slots(
    graph: ProximityGraph,
    workspace: Workspace,
    queries: np.ndarray,
    slots: np.ndarray,
    ids: np.ndarray,
    distances: np.ndarray,
) -> int:
    """As ``search_graph``, by an exact scan of ``slots``."""
    k, results, incomplete_count = ids.shape[1], get_pointer(workspace.pools, LANE_COUNT), 0
    for row in range(len(queries)):
        clear_pool(results, k)
        for slot in slots:
            _push_result(results, k, compute_exact_distance(graph, get_pointer(queries, row), slot), slot)
        incomplete_count += _write_results(graph, results, k, get_pointer(ids, row), get_pointer(distances, row))
    return incomplete_count
