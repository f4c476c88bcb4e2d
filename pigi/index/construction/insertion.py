"""Insertion into a built graph (the paper's Algorithm 1), and its rollback."""

import math
from typing import NamedTuple

import numpy as np

from linkpred.runtime.intrinsics import get_pointer
from pigi.index.construction.connectivity import find_bridge_source
from pigi.index.construction.pruning import (
    CANDIDATE_CAPACITY,
    attach_to_tree,
    compute_cosine,
    compute_link_lengths,
    contains_node,
    count_links,
    select_links,
    try_add_link,
)
from pigi.index.graph.beam_search import (
    LINK_CAPACITY,
    Beam,
    Workspace,
    allocate_workspace,
    create_beam,
    run_beam_search,
    set_query_node,
)
from pigi.index.graph.graph import NO_SLOTS, NONE, ProximityGraph, compute_exact_distance
from pigi.index.graph.groups import add_member
from pigi.index.quantization.codes import encode_vector
from pigi.index.simd.decorators import entry_point, inlined, monomorphic_entry_point, subroutine
from pigi.index.simd.intrinsics import Pointer, allocate_on_stack
from pigi.index.simd.keys import EMPTY, unpack_node
from pigi.index.simd.pinning import Pinned, load_pinned
from pigi.settings import IndexSettings

INSERT_POOL_FRACTION = 0.75  # of build_pool: an insert searches a built graph, and gains links from later inserts
REVERSE_CANDIDATE_COUNT = 10  # the nearest candidates may link to a new node even if it does not link to them


class Affinity(NamedTuple):
    """A CSR matrix of link probabilities, with a row per new vector and a column per slot."""

    offsets: np.ndarray
    slots: np.ndarray
    probabilities: np.ndarray


NO_AFFINITY = Affinity(np.empty(0, np.int64), NO_SLOTS, np.empty(0, np.float32))


class InsertTask(NamedTuple):
    graph: ProximityGraph
    workspace: Workspace
    beam: Beam
    cosine: np.float32


def create_insert_task(graph: ProximityGraph, settings: IndexSettings) -> Pinned:
    beam = create_beam(math.ceil(INSERT_POOL_FRACTION * settings.build_pool), 1, graph.codebook.growth_exponent)
    return Pinned(InsertTask(graph, allocate_workspace(graph, beam.size), beam, compute_cosine(settings.angle)))


def allocate_journal(graph: ProximityGraph, vector_count: int) -> np.ndarray:
    """Return a buffer for the writes of ``link_vectors`` to existing slots.

    An entry is (modified slot, new slot, replaced link). Undoing an entry of zeros has no effect.
    """
    return np.zeros((vector_count * (graph.links.shape[1] + REVERSE_CANDIDATE_COUNT + 1), 3), np.int32)


@inlined
def _append_entry(journal: np.ndarray, length: int, slot: int, new_slot: int, evicted: int) -> int:
    if evicted != NONE:
        journal[length, 0], journal[length, 1], journal[length, 2] = slot, new_slot, evicted
    return length + (evicted != NONE)


@entry_point
def undo_links(graph: ProximityGraph, journal: np.ndarray) -> None:
    """Revert the writes in ``journal``. Idempotent."""
    for entry in range(len(journal) - 1, -1, -1):
        slot, new_slot, evicted = journal[entry, 0], journal[entry, 1], journal[entry, 2]
        for i in range(graph.links.shape[1]):
            if graph.links[slot, i] == new_slot:
                graph.links[slot, i] = evicted
        if graph.slots[evicted].parent == new_slot:
            graph.slots[evicted].parent = slot
        if graph.slots[slot].next == new_slot:
            graph.slots[slot].next = graph.slots[new_slot].next


@inlined
def _compute_weights(
    graph: ProximityGraph, affinity: Affinity, row: int, candidates: Pointer, count: int, weights: Pointer
) -> None:
    """Write the weights of squared distances that order ``candidates`` by distance × (1 − P)."""
    for i in range(count):
        weights[i] = 1
    if len(affinity.offsets):
        for entry in range(affinity.offsets[row], affinity.offsets[row + 1]):
            node, weight = graph.slots[affinity.slots[entry]].head, (1 - affinity.probabilities[entry]) ** 2
            for i in range(count):
                weights[i] = min(weights[i], weight) if candidates[i] == node else weights[i]


@monomorphic_entry_point
def write_vectors(
    task: Pinned,
    slot_numbers: np.ndarray,
    slots: np.ndarray,
    ids: np.ndarray,
    vectors: np.ndarray,
    outlier_slots: np.ndarray,
) -> int:
    """Store and encode ``vectors`` in free ``slots``. Write the slots of the outliers, and return their count."""
    graph, outlier_count = load_pinned(task).graph, 0
    for row in range(len(slots)):
        slot, source, target = slots[row], get_pointer(vectors, row), get_pointer(graph.vectors, slots[row])
        graph.slots[slot].id, graph.slots[slot].head, slot_numbers[ids[row]] = ids[row], NONE, slot + 1
        for i in range(vectors.shape[1]):
            target[i] = source[i]
        for i in range(graph.links.shape[1]):
            get_pointer(graph.links, slot)[i] = slot
        outlier_slots[outlier_count] = slot
        outlier_count += encode_vector(graph.codebook, source, get_pointer(graph.codes, slot))
    return outlier_count


@subroutine
def _try_add_reverse_link(graph: ProximityGraph, node: int, new_slot: int, cosine: np.float32) -> int:
    lengths = allocate_on_stack(np.float32, LINK_CAPACITY)
    compute_link_lengths(graph, node, lengths)
    return try_add_link(graph, node, lengths, new_slot, cosine)


@monomorphic_entry_point
def link_vectors(task: Pinned, slots: np.ndarray, affinity: Affinity, journal: np.ndarray) -> int:
    """Link the written ``slots`` into the graph, in order. Return the number of steps taken in groups' lists."""
    graph, workspace, beam, cosine = load_pinned(task)
    candidates = allocate_on_stack(np.int32, CANDIDATE_CAPACITY)
    weights = allocate_on_stack(np.float32, CANDIDATE_CAPACITY)
    pool, journal_length, total_step_count = get_pointer(workspace.pools, 0), 0, 0
    for row in range(len(slots)):
        new_slot, links = slots[row], get_pointer(graph.links, slots[row])
        set_query_node(graph, workspace, 0, new_slot)
        run_beam_search(graph, workspace, 1, beam)
        nearest = unpack_node(pool[0])
        offset = np.sqrt(compute_exact_distance(graph, get_pointer(graph.vectors, new_slot), nearest))
        if offset <= graph.codebook.merge_radius:
            predecessor, step_count = add_member(graph, nearest, new_slot, offset)
            journal_length = _append_entry(journal, journal_length, predecessor, new_slot, predecessor)
            total_step_count += step_count
            continue
        count = 0
        for i in range(-(-2 * beam.size // 3)):  # the last third of the pool only guides the search
            if pool[i] != EMPTY:
                candidates[count] = unpack_node(pool[i])
                count += 1
        _compute_weights(graph, affinity, row, candidates, count, weights)
        select_links(graph, new_slot, candidates, weights, count, cosine, links)
        record = graph.slots[new_slot]
        record.head, record.next, record.offset, record.parent = new_slot, NONE, 0, NONE
        for i in range(count_links(graph, new_slot)):
            evicted = _try_add_reverse_link(graph, links[i], new_slot, cosine)
            journal_length = _append_entry(journal, journal_length, links[i], new_slot, evicted)
        for i in range(min(count, REVERSE_CANDIDATE_COUNT)):
            if not contains_node(links, graph.links.shape[1], candidates[i]):
                evicted = _try_add_reverse_link(graph, candidates[i], new_slot, cosine)
                journal_length = _append_entry(journal, journal_length, candidates[i], new_slot, evicted)
        bridge_source = find_bridge_source(graph, workspace)
        parent = nearest if bridge_source == NONE else bridge_source
        evicted = attach_to_tree(graph, parent, new_slot)
        journal_length = _append_entry(journal, journal_length, parent, new_slot, evicted)
    return total_step_count
