"""Beam search over the codes, pipelined to hide memory latency.

Discovered nodes enter a *visit queue*. Distances are computed at its head while the codes further back are prefetched.
To keep the queue filled, a search enqueues the links of its next node before it evaluates those of the previous one,
and up to ``LANE_COUNT`` searches are interleaved. The result of a search does not depend on the other lanes.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from linkpred.runtime.intrinsics import bitcast, get_pointer
from pigi.index.graph.graph import (
    MAX_ENTRIES,
    ProximityGraph,
    allocate_aligned,
    compute_distances,
    load_query_code,
    prefetch_row,
)
from pigi.index.simd.decorators import inlined, subroutine
from pigi.index.simd.distances import CODES_PER_BATCH, get_prefetch_distance
from pigi.index.simd.intrinsics import HAS_AVX512, Pointer, allocate_on_stack, disable_unrolling
from pigi.index.simd.keys import (
    OPEN,
    POOL_PADDING,
    clear_pool,
    find_first_open,
    insert_sorted,
    pack_key,
    unpack_distance,
    unpack_node,
)
from pigi.settings import MAX_DEGREE

LANE_COUNT = 8 if HAS_AVX512 else 4  # each has one bit in Workspace.visited_mask
START_COUNT = 5  # the entries from which a search starts
NO_POSITION = -1  # the lane expands no node in its next step
LINK_CAPACITY = MAX_DEGREE + CODES_PER_BATCH
_ENTRY_CAPACITY = MAX_ENTRIES + CODES_PER_BATCH


class Workspace(NamedTuple):
    """The buffers of one thread's searches."""

    visited_mask: np.ndarray  # per slot, the lanes that have discovered it; zero between searches
    visit_queue: np.ndarray
    pools: np.ndarray  # one row of sorted keys per lane, and one for exact results
    query_codes: np.ndarray  # one row per prepared query
    start_keys: np.ndarray  # likewise
    query_by_lane: np.ndarray


class Beam(NamedTuple):
    """The width of a search.

    It keeps ``size`` candidates, of which the first ``result_count`` are the nearest discovered so far. It does not
    expand a candidate whose squared distance exceeds ``max_distance_ratio`` times that at ``reference_rank``. So a
    query with many nearly equidistant neighbors takes more steps than one whose neighbors are well separated.
    """

    size: int
    result_count: int
    reference_rank: int
    max_distance_ratio: float


@lru_cache(maxsize=256)
def create_beam(pool: int, result_count: int, growth_exponent: float) -> Beam:
    """Return the beam that expands about ``pool`` nodes for a typical query."""
    size = max(2 * pool - result_count, result_count + result_count // 3)
    rank = max(min(pool, result_count), -(-pool // 4))
    return Beam(size, result_count, rank, (pool / rank) ** (2 * float(growth_exponent)))


def allocate_workspace(graph: ProximityGraph, beam_size: int, query_count: int = LANE_COUNT) -> Workspace:
    return Workspace(
        visited_mask=np.zeros(len(graph.slots), np.uint8),
        visit_queue=np.empty(LANE_COUNT * len(graph.slots) + 1, np.int32),  # a lane discovers a node at most once
        pools=allocate_aligned((LANE_COUNT + 1, -(-beam_size // 8) * 8 + POOL_PADDING), np.int64),
        query_codes=allocate_aligned((query_count, graph.codebook.query_code_bytes), np.int8),
        start_keys=np.empty((query_count, START_COUNT), np.int64),
        query_by_lane=np.arange(LANE_COUNT),
    )


@subroutine
def select_start_nodes(graph: ProximityGraph, workspace: Workspace, query: int) -> None:
    """Write the start keys of a query: the navigating node, which reaches all nodes, then the nearest other entries."""
    distances, entries = allocate_on_stack(np.float32, _ENTRY_CAPACITY), get_pointer(graph.entries, 0)
    start_keys, entry_count = get_pointer(workspace.start_keys, query), len(graph.entries)
    compute_distances(graph, get_pointer(workspace.query_codes, query), entries, entry_count, entry_count, distances)
    start_keys[0], lower_bound = pack_key(distances[0], entries[0]), np.uint32(0)
    for start in range(1, min(START_COUNT, entry_count)):
        disable_unrolling()
        # With the entry's index in the low bits of its distance, the argmin is a vectorizable minimum.
        # Entries that are already selected wrap around to large values.
        minimum = np.uint32(0xFFFFFFFF)
        for i in range(1, entry_count):
            minimum = min(minimum, np.uint32((bitcast(distances[i]) & -MAX_ENTRIES | i) - lower_bound))
        entry, lower_bound = int(lower_bound + minimum) % MAX_ENTRIES, np.uint32(lower_bound + minimum + 1)
        start_keys[start] = pack_key(distances[entry], entries[entry])


@inlined
def set_query_node(graph: ProximityGraph, workspace: Workspace, query: int, slot: int) -> None:
    """Prepare a search for the encoded vector in ``slot``."""
    load_query_code(graph, slot, get_pointer(workspace.query_codes, query))
    select_start_nodes(graph, workspace, query)


@subroutine
def run_beam_search(graph: ProximityGraph, workspace: Workspace, lane_count: int, beam: Beam) -> None:
    """Run the prepared queries of the first ``lane_count`` lanes, and leave the nearest nodes in their pools."""
    next_positions, queued_counts = allocate_on_stack(np.int64, LANE_COUNT), allocate_on_stack(np.int64, LANE_COUNT)
    visited_mask, queue, tail = get_pointer(workspace.visited_mask, 0), get_pointer(workspace.visit_queue, 0), 0
    for lane in range(lane_count):
        disable_unrolling()
        tail += _initialize_lane(graph, workspace, lane, beam.size, get_pointer(queue, tail))
        next_positions[lane] = queued_counts[lane] = 0
    head, lane, idle_count, lookahead = tail, 0, 0, get_prefetch_distance(graph.codes.shape[1])
    while idle_count < lane_count:
        pool = get_pointer(workspace.pools, lane)
        position, count, new_count = next_positions[lane], queued_counts[lane], 0
        relative_bound = unpack_distance(pool[beam.reference_rank - 1]) * np.float32(beam.max_distance_ratio)
        bound = min(unpack_distance(pool[beam.size - 1]), relative_bound)
        if position != NO_POSITION and unpack_distance(pool[position]) <= bound:
            pool[position] -= OPEN
            if lane_count == 1:  # no other lane hides the latency of the next links
                _select_next_node(graph, pool, beam.size)
            node = unpack_node(pool[position])
            new_count = _enqueue_links(graph, node, visited_mask, 1 << lane, get_pointer(queue, tail))
            for i in range(tail, min(tail + new_count, head + lookahead)):
                disable_unrolling()
                prefetch_row(graph.codes, queue[i])
            # One of these is probably expanded next, and a single lane would stall on its links.
            if HAS_AVX512 and lane_count == 1 and position == 0:
                for i in range(tail, tail + new_count):
                    disable_unrolling()
                    prefetch_row(graph.links, queue[i])
        elif not count:
            idle_count, lane = idle_count + 1, _get_next_lane(lane, lane_count)
            continue
        tail, idle_count, queued_counts[lane] = tail + new_count, 0, new_count
        bound = max(bound, unpack_distance(pool[beam.result_count - 1]))
        query_code = _get_query_code(workspace, lane)
        _evaluate_nodes(graph, query_code, get_pointer(queue, head), count, tail - head, bound, pool, beam.size)
        # The links of the nearest node probably improve the pool, so a speculative expansion would be wasted.
        next_positions[lane] = NO_POSITION if position == 0 and new_count else _select_next_node(graph, pool, beam.size)
        head, lane = head + count, _get_next_lane(lane, lane_count)
    for i in range(tail):
        visited_mask[queue[i]] = 0


@subroutine
def scan_codes(graph: ProximityGraph, workspace: Workspace, lane_count: int, size: int, nodes: np.ndarray) -> None:
    """Fill the lanes' pools from the codes of all ``nodes``. The lanes share each block while it is cached."""
    for lane in range(lane_count):
        disable_unrolling()
        clear_pool(get_pointer(workspace.pools, lane), size)
    for start in range(0, len(nodes), MAX_DEGREE):
        block, remaining = get_pointer(nodes, start), len(nodes) - start
        for lane in range(lane_count):
            disable_unrolling()
            pool, query_code = get_pointer(workspace.pools, lane), _get_query_code(workspace, lane)
            count, queued = min(remaining, MAX_DEGREE), 0 if lane else remaining
            _evaluate_nodes(graph, query_code, block, count, queued, unpack_distance(pool[size - 1]), pool, size)


@inlined
def _get_next_lane(lane: int, lane_count: int) -> int:
    return lane + 1 if lane + 1 < lane_count else 0


@inlined
def _get_query_code(workspace: Workspace, lane: int) -> Pointer:
    return get_pointer(workspace.query_codes, get_pointer(workspace.query_by_lane, 0)[lane])


@inlined
def _initialize_lane(graph: ProximityGraph, workspace: Workspace, lane: int, size: int, queue: Pointer) -> int:
    """Put the start nodes of a lane into its pool and into ``queue``. Return their count."""
    pool, count = get_pointer(workspace.pools, lane), min(START_COUNT, len(graph.entries))
    start_keys = get_pointer(workspace.start_keys, get_pointer(workspace.query_by_lane, 0)[lane])
    clear_pool(pool, size)
    for i in range(count):
        disable_unrolling()
        queue[i] = unpack_node(start_keys[i])
        get_pointer(workspace.visited_mask, 0)[queue[i]] |= 1 << lane
        insert_sorted(pool, size, start_keys[i])
    _select_next_node(graph, pool, size)
    return count


@inlined
def _select_next_node(graph: ProximityGraph, pool: Pointer, size: int) -> int:
    """Return the position of the nearest open node, and prefetch its links."""
    position = find_first_open(pool, size)
    if position < 0:
        return NO_POSITION
    prefetch_row(graph.links, unpack_node(pool[position]))
    return position


@inlined
def _enqueue_links(graph: ProximityGraph, node: int, visited_mask: Pointer, lane_bit: int, queue: Pointer) -> int:
    """Enqueue and mark the unvisited links of ``node``. Return their count."""
    links, count = get_pointer(graph.links, node), 0
    for i in range(graph.links.shape[1]):  # branchless, since the test is unpredictable
        link = queue[count] = links[i]
        mask = visited_mask[link]
        visited_mask[link] = mask | lane_bit
        count += mask & lane_bit == 0
    return count


@inlined
def _evaluate_nodes(
    graph: ProximityGraph,
    query_code: Pointer,
    nodes: Pointer,
    count: int,
    queued: int,
    bound: np.float32,
    pool: Pointer,
    size: int,
) -> None:
    """Insert into ``pool`` those of the first ``count`` of ``nodes`` whose squared distance is within ``bound``."""
    distances, matches = allocate_on_stack(np.float32, LINK_CAPACITY), allocate_on_stack(np.int32, LINK_CAPACITY)
    compute_distances(graph, query_code, nodes, count, queued, distances)
    match_count = 0
    for i in range(count):
        disable_unrolling()
        matches[match_count] = i
        match_count += distances[i] <= bound
    for i in range(match_count):
        disable_unrolling()
        insert_sorted(pool, size, pack_key(distances[matches[i]], nodes[matches[i]]))
