"""The largest entries in each row of a sparse product, one row at a time.

A row first accumulates its terms outside the hubs. The hubs' terms for those candidates are read from a bit mask per
node, and a hub's own list is scanned only where a node that is reached only through hubs could exceed the threshold.
"""

from typing import NamedTuple

import numpy as np

from linkpred.graph.sparse import Csr
from linkpred.runtime.intrinsics import PREFETCH_DISTANCE, count_bits, find_lowest_bit, prefetch
from linkpred.runtime.jit import kernel
from linkpred.runtime.packed_keys import pack_key, select_largest, unpack_score
from linkpred.scoring.cpu.csr import get_row, get_value
from linkpred.scoring.cpu.formula import Formula, compute_upper_bound, evaluate_formula
from linkpred.scoring.cpu.hubs import MAX_HUBS, RUN_LENGTH, Hubs, find_block

MASKED_SUM = -np.inf  # marks a node that is excluded, or already on the shortlist
MIN_SUM = np.finfo(np.float64).tiny  # a lower bound that rejects only sums of 0
FLOAT32_EPSILON = 2.0**-23


class RowWorkspace(NamedTuple):
    sums: np.ndarray  # all zero between rows
    touched_nodes: np.ndarray
    masked_nodes: np.ndarray
    hub_weights: np.ndarray
    min_pruned_degree: np.ndarray  # by count of common neighbors: a degree at which that count scores too low
    shortlist: np.ndarray


def allocate_workspace(node_count: int, shortlist_size: int = 0) -> RowWorkspace:
    touched_nodes, masked_nodes = np.empty((2, node_count + 1), np.uint32)
    sums, degrees, shortlist = np.zeros(node_count), np.zeros(node_count + 1), np.empty(shortlist_size, np.int64)
    return RowWorkspace(sums, touched_nodes, masked_nodes, np.zeros(MAX_HUBS), degrees, shortlist)


class RowSearch(NamedTuple):
    """The arguments that are the same for every row."""

    formula: Formula
    hubs: Hubs
    allowed: np.ndarray
    top: int
    workspace: RowWorkspace


class RowState(NamedTuple):
    shortlist_size: int
    masked_count: int
    threshold_key: int


@kernel(_nrt=False)
def accumulate_terms(
    left: Csr, weights: np.ndarray, right: Csr, hub_bits: np.ndarray, x: int, track: bool, workspace: RowWorkspace
) -> tuple[int, int]:
    """Sum row ``x`` without the hubs. Return the number of touched nodes, if ``track``, and the pending hubs' mask."""
    sums, touched_nodes = workspace.sums, workspace.touched_nodes
    count, pending = np.uint64(0), 0
    for p in range(left.indptr[x], left.indptr[x + 1]):
        if p + PREFETCH_DISTANCE < len(left.indices):
            prefetch(right.indices, right.indptr[left.indices[p + PREFETCH_DISTANCE]])
        z = left.indices[p]
        weight = get_value(left, p) * weights[z]
        if weight == 0:
            continue
        if hub_bits[z] >= 0:
            pending |= 1 << hub_bits[z]
            workspace.hub_weights[hub_bits[z]] = weight
        elif track:
            for q in range(right.indptr[z], right.indptr[z + 1]):
                y = right.indices[q]
                old_sum = sums[y]
                sums[y] = old_sum + weight * get_value(right, q)
                touched_nodes[count] = y
                count += np.uint64(old_sum == 0)
        else:
            for q in range(right.indptr[z], right.indptr[z + 1]):
                sums[right.indices[q]] += weight * get_value(right, q)
    return np.int64(count), pending  # type: ignore[return-value]


@kernel(_nrt=False, forceinline=True)
def _bound_hub_terms(hubs: Hubs, hub_weights: np.ndarray, max_values: np.ndarray, mask: int) -> tuple[float, float]:
    """Return upper bounds on the sum of the terms of the hubs in ``mask``, and on the largest term."""
    total = largest = 0.0
    while mask:
        bit = find_lowest_bit(mask)
        term = hub_weights[bit] * max_values[bit] if bit < hubs.valued_count else hub_weights[bit]
        total, largest = total + term, max(largest, term)
        mask &= mask - 1
    return total, largest


@kernel(_nrt=False, forceinline=True)
def _sum_hub_terms(hubs: Hubs, hub_weights: np.ndarray, y: int, mask: int) -> float:
    total = 0.0
    while mask:
        bit = find_lowest_bit(mask)
        term = hub_weights[bit]
        if bit < hubs.valued_count:
            term *= hubs.values.data[hubs.values.indptr[y] + count_bits(hubs.masks[y] & ~mask & (mask - 1))]
        total += term
        mask &= mask - 1
    return total


@kernel(_nrt=False, forceinline=True)
def _get_min_sum(formula: Formula, threshold_key: int) -> float:
    """Return a sum below which no candidate exceeds ``threshold_key``."""
    return MIN_SUM if formula.address else max(unpack_score(threshold_key) * (1 - FLOAT32_EPSILON), MIN_SUM)


@kernel(_nrt=False)
def _filter_candidates(candidates: np.ndarray, x: int, pending: int, search: RowSearch, state: RowState) -> RowState:
    """Add the pending hubs' terms, shortlist the candidates above the threshold, and clear the others' sums."""
    formula, hubs, allowed, top, workspace = search
    sums, shortlist, hub_weights = workspace.sums, workspace.shortlist, workspace.hub_weights
    min_pruned_degree, degree = workspace.min_pruned_degree, formula.column_degree
    size, masked_count, threshold_key = state
    max_hub_sum, max_hub_term = _bound_hub_terms(hubs, hub_weights, hubs.max_values, pending)
    dx, min_sum = formula.row_degree[x], _get_min_sum(formula, threshold_key)
    masks, position, stop = hubs.masks, np.uint64(0), np.uint64(len(candidates))
    y, shared, count, mask = np.uint32(0), 0.0, np.uint64(0), 0
    while True:
        # Most candidates fail these bounds. Separate inner loops keep their few variables in registers.
        while formula.is_monotone and position < stop:
            y = candidates[position]
            shared = sums[y]
            sums[y] = min(shared, 0.0)
            count = np.uint64(np.int64(max(shared + count_bits(masks[y] & pending), 0.0)))
            if degree[y] < min_pruned_degree[count]:
                break
            position += np.uint64(1)
        while not formula.is_monotone and position < stop:
            y = candidates[position]
            shared = sums[y]
            sums[y] = min(shared, 0.0)
            if shared + max_hub_sum >= min_sum:
                mask = masks[y] & pending
                if shared + count_bits(mask) * max_hub_term >= min_sum:
                    break
            position += np.uint64(1)
        if position == stop:
            break
        position += np.uint64(1)

        if formula.is_monotone:
            key = pack_key(evaluate_formula(formula, count, dx, degree[y]), y)
            if key >> 32 < threshold_key >> 32:
                while min_pruned_degree[count] > degree[y]:
                    min_pruned_degree[count] = degree[y]
                    count -= np.uint64(1)
        else:
            shared += _sum_hub_terms(hubs, hub_weights, y, mask)
            key = pack_key(evaluate_formula(formula, shared, dx, degree[y]), y)
        if key <= threshold_key or not allowed[y]:
            continue
        sums[y], workspace.masked_nodes[masked_count], shortlist[size] = MASKED_SUM, y, key
        masked_count, size = masked_count + 1, size + 1
        if size == 2 * top:
            size, threshold_key = top, select_largest(shortlist[:size], top)
            min_sum = _get_min_sum(formula, threshold_key)
    return RowState(size, masked_count, threshold_key)


@kernel(_nrt=False, forceinline=True)
def _truncate_shortlist(shortlist: np.ndarray, top: int, state: RowState) -> RowState:
    """Keep the ``top`` largest keys, which raises the threshold."""
    size = state.shortlist_size
    if size < top or (size == top and shortlist[top - 1] == state.threshold_key):
        return state
    return RowState(top, state.masked_count, select_largest(shortlist[:size], top))


@kernel(_nrt=False)
def _scan_hubs(x: int, pending: int, search: RowSearch, state: RowState) -> RowState:
    """Filter the nodes that ``x`` reaches only through hubs, skipping each block that cannot exceed the threshold."""
    formula, hubs, _, top, workspace = search
    dx, degree, hub_weights = formula.row_degree[x], formula.column_degree, workspace.hub_weights
    while pending:
        state = _truncate_shortlist(workspace.shortlist, top, state)
        bit, max_hub_sum = find_lowest_bit(pending), _bound_hub_terms(hubs, hub_weights, hubs.max_values, pending)[0]
        nodes, is_sorted_by_node = get_row(hubs.lists, bit), not formula.address and bit >= hubs.valued_count
        start, size, run_count = 0, 1, -(-len(nodes) // RUN_LENGTH)
        while start < run_count:
            run = nodes[start * RUN_LENGTH : (start + 1) * RUN_LENGTH]
            upper_bound = compute_upper_bound(formula, max_hub_sum, dx, degree[run[0]])
            if pack_key(upper_bound, run[0] if is_sorted_by_node else 0) <= state.threshold_key:
                break
            block = hubs.block_offsets[bit] + find_block(start, size, run_count)
            mask = hubs.block_masks[block] & pending
            max_block_sum = _bound_hub_terms(hubs, hub_weights, hubs.block_max_values[block], mask)[0]
            if max_block_sum < max_hub_sum:
                upper_bound = compute_upper_bound(formula, max_block_sum, dx, degree[run[0]])
            if pack_key(upper_bound, hubs.block_min_nodes[block]) > state.threshold_key:
                if size > 1:
                    size //= 2
                    continue
                state = _filter_candidates(run, x, pending, search, state)
            start += size
            size = start & -start  # the largest aligned block from here
        pending &= pending - 1
    return state


@kernel(_nrt=False)
def find_top_in_rows(
    left: Csr,
    weights: np.ndarray,
    right: Csr,
    hubs: Hubs,
    formula: Formula,
    excluded: Csr,
    allowed: np.ndarray,
    all_nodes: np.ndarray,
    rows: np.ndarray,
    term_counts: np.ndarray,
    threshold_keys: np.ndarray,
    top: int,
    workspace: RowWorkspace,
    offsets: np.ndarray,
    keys: np.ndarray,
) -> None:
    """Write each row's ``top`` largest keys above its threshold, unsorted, to ``keys[offsets[i]:offsets[i + 1]]``."""
    search = RowSearch(formula, hubs, allowed, top, workspace)
    for i, x in enumerate(rows):
        workspace.sums[x], workspace.masked_nodes[0] = MASKED_SUM, x
        for position, y in enumerate(get_row(excluded, x)):
            workspace.sums[y], workspace.masked_nodes[position + 1] = MASKED_SUM, y
        state = RowState(0, len(get_row(excluded, x)) + 1, threshold_keys[i])
        if formula.is_monotone:
            workspace.min_pruned_degree[1 : left.indptr[x + 1] - left.indptr[x] + 1] = np.inf

        # With many terms, scanning every node is faster than tracking the touched ones.
        track = term_counts[i] < 2 * len(all_nodes)
        count, pending = accumulate_terms(left, weights, right, hubs.bits, x, track, workspace)
        candidates = workspace.touched_nodes[:count] if track else all_nodes
        state = _filter_candidates(candidates, x, pending, search, state)
        if track:
            state = _scan_hubs(x, pending, search, state)
        state = _truncate_shortlist(workspace.shortlist, top, state)

        for y in workspace.masked_nodes[: state.masked_count]:
            workspace.sums[y] = 0
        for position in range(state.shortlist_size):
            keys[offsets[i] + position] = workspace.shortlist[position]
        offsets[i + 1] = offsets[i] + state.shortlist_size
