"""Query planning: a beam search, a scan of the codes or an exact scan, whichever is fastest."""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from linkpred.runtime.threads import get_thread_count, map_blocks
from pigi.index.graph.beam_search import Beam, create_beam
from pigi.index.graph.graph import NO_SLOTS, NONE, list_nodes
from pigi.index.search.context import ContextPool, SearchContext
from pigi.index.search.kernels import MAX_QUERIES_PER_CALL, SearchTask, search_graph, search_slots
from pigi.index.simd.pinning import Pinned
from pigi.index.state import IndexState
from pigi.index.validation import FLOAT32

type Results = tuple[np.ndarray, np.ndarray]  # ids and distances

MIN_QUERIES_PER_THREAD = 256
# One unit of pool costs a beam search about as much as this many vectors, or codes, cost a scan.
EXACT_SCAN_RATIO, CODE_SCAN_RATIO = 8, 96
RETRY_FACTOR = 4
NO_FILTER = np.empty(0, np.bool_)


class SearchPlan(NamedTuple):
    k: int
    pool: int
    scans_codes: bool = False


class SlotFilter:
    """The vectors that a search may return. Ids that are not in the index are ignored."""

    def __init__(self, state: IndexState, allow: np.ndarray | None = None, block: np.ndarray | None = None) -> None:
        self.state, self.is_allowed, self.count = state, NO_FILTER, state.size
        if allow is None and block is None:
            return
        self.is_allowed = np.full(state.slot_count + 1, allow is None)  # by slot; NONE indexes the extra last element
        if allow is not None:
            self.is_allowed[state.find_slots(allow)] = True
        if block is not None:
            self.is_allowed[state.find_slots(block)] = False
        self.is_allowed[NONE] = False
        self.count = int(np.count_nonzero(self.is_allowed)) - (state.slot_count - state.size if allow is None else 0)

    @cached_property
    def slots(self) -> np.ndarray:
        if self.is_allowed is NO_FILTER:
            return self.state.list_live_slots()
        slots = np.flatnonzero(self.is_allowed).astype(np.int32)
        return slots[self.state.graph.slots["id"][slots] != NONE]

    @cached_property
    def nodes(self) -> np.ndarray:
        """The nodes whose groups contain an allowed slot."""
        if self.is_allowed is NO_FILTER:
            return list_nodes(self.state.graph.slots[: self.state.slot_count])
        is_head = np.zeros_like(self.is_allowed)
        is_head[self.state.graph.slots["head"][np.flatnonzero(self.is_allowed)]] = True
        return np.flatnonzero(is_head[:NONE]).astype(np.int32)


def _allocate_results(query_count: int, k: int) -> Results:
    return np.empty((query_count, k), np.int64), np.empty((query_count, k), FLOAT32)


def create_search_beam(state: IndexState, pool: int, result_count: int) -> Beam:
    """For 4-bit codes the pool grows by ``result_count / 5``, which gives about the recall of the longer codes."""
    codebook = state.graph.codebook
    return create_beam(pool + result_count // 5 * (codebook.bits == 4), result_count, codebook.growth_exponent)


def search_batch(context: SearchContext, queries: np.ndarray, plan: SearchPlan, slot_filter: SlotFilter) -> Results:
    """Search on all threads. The results do not depend on how the queries are partitioned."""
    count = len(queries)
    if count <= MIN_QUERIES_PER_THREAD:
        return search_block(context, queries, plan, slot_filter)
    (ids, distances), contexts = _allocate_results(count, plan.k), ContextPool([context])

    def process_block(start: int, stop: int) -> None:
        context = contexts.take_context()
        ids[start:stop], distances[start:stop] = search_block(context, queries[start:stop], plan, slot_filter)
        contexts.append(context)

    thread_count = get_thread_count()
    block_count = thread_count * math.ceil(count / (thread_count * MAX_QUERIES_PER_CALL))  # equally many per thread
    map_blocks(process_block, count, max(math.ceil(count / block_count), MIN_QUERIES_PER_THREAD))
    return ids, distances


def search_block(
    context: SearchContext, queries: np.ndarray, plan: SearchPlan, slot_filter: SlotFilter, width_factor: int = 1
) -> Results:
    """Search on one thread. ``width_factor`` widens the beam in a retry of incomplete rows."""
    state, result_count, pool = slot_filter.state, plan.k * width_factor, plan.pool * width_factor
    graph, (ids, distances) = state.graph, _allocate_results(len(queries), plan.k)
    if EXACT_SCAN_RATIO * max(pool, result_count) >= slot_filter.count:
        if search_slots(graph, context.get_workspace(graph, plan.k), queries, slot_filter.slots, ids, distances):
            _recompute_overflowed_rows(queries, slot_filter, ids, distances)
        return ids, distances
    filter_factor, scanned_nodes = state.size / slot_filter.count, NO_SLOTS
    is_scan_faster = CODE_SCAN_RATIO * max(pool, result_count) * filter_factor >= slot_filter.count
    if plan.scans_codes or (filter_factor > 1 and is_scan_faster):
        scanned_nodes = slot_filter.nodes
    else:  # as many candidates as without the filter must pass it
        result_count, pool = int(result_count * filter_factor), int(pool * filter_factor)
    beam = create_search_beam(state, pool, result_count)
    workspace, slots = context.get_workspace(graph, beam.size, len(queries)), (scanned_nodes, state.outlier_slots)
    task = SearchTask(graph, workspace, queries, beam, width_factor > 1, slot_filter.is_allowed, *slots, ids, distances)
    if search_graph(Pinned(task)):
        _recompute_overflowed_rows(queries, slot_filter, ids, distances)
        if (rows := ids[:, -1] == NONE).any():
            width_factor *= RETRY_FACTOR
            ids[rows], distances[rows] = search_block(context, queries[rows], plan, slot_filter, width_factor)
    return ids, distances


def _recompute_overflowed_rows(
    queries: np.ndarray, slot_filter: SlotFilter, ids: np.ndarray, distances: np.ndarray
) -> None:
    """Scan in float64 for each row in which a squared distance overflowed a float32."""
    graph = slot_filter.state.graph
    for row in np.flatnonzero((np.isinf(distances) & (ids != NONE)).any(axis=1)):
        blocks = np.array_split(slot_filter.slots, slot_filter.count // 4096 + 1)
        query = queries[row].astype(np.float64)
        exact_distances = np.concatenate([np.linalg.norm(graph.vectors[block] - query, axis=1) for block in blocks])
        order = np.argsort(exact_distances, kind="stable")[: ids.shape[1]]
        ids[row, : len(order)] = graph.slots["id"][slot_filter.slots[order]]
        distances[row, : len(order)] = exact_distances[order]


def prepare_fast_path(context: SearchContext, state: IndexState, plan: SearchPlan, k: Any, pool: Any) -> None:
    """Prepare ``try_fast_path`` for single float32 queries with the same unvalidated ``k`` and ``pool``, and no filter.

    Validation and planning take a third as long as a beam search, and are done here once.
    """
    if EXACT_SCAN_RATIO * max(plan.pool, plan.k) >= state.size:
        return
    graph, beam = state.graph, create_search_beam(state, plan.pool, plan.k)
    query, (ids, distances) = np.empty_like(graph.vectors[:1]), _allocate_results(1, plan.k)
    slots = SlotFilter(state).nodes if plan.scans_codes else NO_SLOTS, state.outlier_slots
    workspace = context.get_workspace(graph, beam.size)
    task = SearchTask(graph, workspace, query, beam, False, NO_FILTER, *slots, ids, distances)
    results_by_shape = {query.shape: (ids, distances), query.shape[1:]: (ids[0], distances[0])}
    context.fast_path = k, pool, results_by_shape, query.data.cast("B"), Pinned(task)  # bytes are faster to write


def try_fast_path(contexts: ContextPool, query: Any, k: Any, pool: Any) -> Results | None:
    """Return None unless a prepared task matches the arguments, ``query`` is valid, and its results are complete."""
    try:
        context = contexts.pop()
    except IndexError:
        return None
    results = None
    if context.fast_path and type(query) is np.ndarray and query.dtype is FLOAT32:
        prepared_k, prepared_pool, results_by_shape, query_bytes, task = context.fast_path
        if k is prepared_k and pool is prepared_pool and (buffers := results_by_shape.get(query.shape)):
            query_bytes[:] = query.tobytes()
            if not search_graph.compiled(task):
                results = buffers[0].copy(), buffers[1].copy()
    contexts.append(context)
    return results
