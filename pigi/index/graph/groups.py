"""Groups of equal and nearly equal vectors, which share one node.

As separate nodes, they would fill each other's links and the pool of a search.
"""

import numpy as np

from linkpred.runtime.intrinsics import get_pointer
from linkpred.runtime.threads import map_blocks
from pigi.index.graph.graph import NONE, ProximityGraph, compute_exact_distance
from pigi.index.simd.decorators import entry_point, inlined, subroutine


def find_first_duplicates(vectors: np.ndarray) -> np.ndarray:
    """Return, for each row, the first row with the same hash. The offsets keep results exact after a collision."""
    factors = np.random.default_rng(0).integers(1 << 63, size=vectors.shape[1], dtype=np.uint64) | np.uint64(1)

    def hash_rows(start: int, stop: int) -> np.ndarray:
        bits = vectors[start:stop].view(np.uint32)
        return (bits ^ bits >> 15) @ factors

    hashes = np.concatenate(map_blocks(hash_rows, len(vectors), 2048))
    _, first_rows, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    return first_rows[inverse].astype(np.int32)


@subroutine
def _is_within_radius(graph: ProximityGraph, first: int, second: int, factor: float) -> bool:
    distance = compute_exact_distance(graph, get_pointer(graph.vectors, first), second)
    return distance <= (factor * graph.codebook.merge_radius) ** 2


@entry_point
def merge_near_duplicates(graph: ProximityGraph, neighbors: np.ndarray, heads: np.ndarray, stack: np.ndarray) -> None:
    """Set ``heads[node]`` to an earlier node within the merge radius, if the kNN graph ``neighbors`` reaches one.

    On entry, the first ``len(neighbors)`` slots are their own heads. ``stack`` is a buffer of that length.
    """
    for node in range(len(neighbors)):
        for neighbor in neighbors[node]:
            if heads[node] != node or not _is_within_radius(graph, node, neighbor, 2.0):
                break
            if heads[neighbor] < node and _is_within_radius(graph, node, heads[neighbor], 1.0):
                heads[node] = heads[neighbor]
        # A new head collects its group by depth-first search, since a group may be much larger than a kNN row.
        stack[0], height = node, np.int64(heads[node] == node)
        while height:
            height -= 1
            for neighbor in neighbors[stack[height]]:
                if neighbor > node and heads[neighbor] == neighbor:
                    if not _is_within_radius(graph, node, neighbor, 1.0):
                        break
                    heads[neighbor], stack[height] = node, neighbor
                    height += 1


def write_groups(graph: ProximityGraph, members: np.ndarray, heads: np.ndarray) -> None:
    """Write the linked lists of complete groups. ``members`` includes the heads; ``heads`` has one per member."""
    slots = graph.slots
    slots["head"][members] = heads
    _compute_offsets(graph, members)
    order = np.lexsort((slots["id"][members], -slots["offset"][members], members != heads, heads))
    members, heads = members[order], heads[order]
    slots["next"][members] = np.where(np.diff(heads, append=NONE) == 0, np.roll(members, -1), NONE)
    mark_duplicate_runs(graph, members[members != heads])


@entry_point
def _compute_offsets(graph: ProximityGraph, members: np.ndarray) -> None:
    for member in members:
        slot = graph.slots[member]
        slot.offset = np.sqrt(compute_exact_distance(graph, get_pointer(graph.vectors, member), slot.head))


@entry_point
def mark_duplicate_runs(graph: ProximityGraph, members: np.ndarray) -> None:
    """Set ``parent`` for ``members``, which are in list order and include no head."""
    for i in range(len(members) - 1, -1, -1):
        _extend_duplicate_run(graph, members[i])


@inlined
def _extend_duplicate_run(graph: ProximityGraph, member: int) -> None:
    """Record where the run of copies of ``member`` ends, so that a search skips them in constant time."""
    slot = graph.slots[member]
    slot.parent = member
    is_same_offset = slot.next != NONE and graph.slots[slot.next].offset == slot.offset
    if is_same_offset and compute_exact_distance(graph, get_pointer(graph.vectors, member), slot.next) == 0:
        slot.parent = graph.slots[slot.next].parent


@inlined
def add_member(graph: ProximityGraph, head: int, member: int, offset: np.float32) -> tuple[int, int]:
    """Insert ``member`` into the list of ``head``. Return its predecessor, and the number of list steps taken."""
    slots, predecessor, step_count = graph.slots, head, 0
    while slots[predecessor].next != NONE and slots[slots[predecessor].next].offset > offset:
        predecessor, step_count = slots[slots[predecessor].next].parent, step_count + 1
    slots[member].head, slots[member].offset, slots[member].next = head, offset, slots[predecessor].next
    slots[predecessor].next = member
    _extend_duplicate_run(graph, member)
    return predecessor, step_count


def select_singletons(graph: ProximityGraph, slots: np.ndarray) -> np.ndarray:
    """Return those of ``slots`` that are nodes without other members."""
    return slots[(graph.slots["head"][slots] == slots) & (graph.slots["next"][slots] == NONE)]


def list_members(graph: ProximityGraph, heads: np.ndarray) -> np.ndarray:
    """Return the slots of the groups of ``heads``, group by group, in list order."""
    members = np.empty(len(graph.slots), np.int32)
    return members[: _follow_lists(graph.slots, heads, members)].copy()


@entry_point
def _follow_lists(slots: np.ndarray, heads: np.ndarray, members: np.ndarray) -> int:
    count = 0
    for member in heads:
        while member != NONE:
            members[count], member = member, slots[member].next
            count += 1
    return count
