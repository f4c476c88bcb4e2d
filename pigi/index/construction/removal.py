"""Consolidation, which unlinks deleted vectors, and compaction, which releases their slots.

A deletion only erases the id, and searches still traverse the node. In-links are not stored, so finding them takes a
pass over all links, which one consolidation shares among many deletions.
"""

import numpy as np

from linkpred.runtime.intrinsics import get_pointer
from linkpred.runtime.transaction import UndoLog
from pigi.index.construction.connectivity import connect_nodes, select_entries
from pigi.index.construction.pruning import compute_link_lengths, count_links, try_add_link
from pigi.index.graph.beam_search import LINK_CAPACITY
from pigi.index.graph.graph import NONE, ProximityGraph, allocate_graph, clear_slots, list_nodes
from pigi.index.graph.groups import list_members, write_groups
from pigi.index.quantization.codes import encode_rows
from pigi.index.simd.decorators import entry_point, inlined
from pigi.index.simd.intrinsics import Pointer, allocate_on_stack
from pigi.index.simd.keys import POOL_PADDING, clear_pool, insert_sorted, pack_key, unpack_node
from pigi.settings import MAX_DEGREE

VERIFIED_NODES_PER_DELETION = 8  # changes remove bridges between clusters
MAX_REPLACEMENT_LINKS = 2  # per link to a deleted node
_ORDER_CAPACITY = MAX_DEGREE + POOL_PADDING


def record_topology(graph: ProximityGraph, slot_count: int, undo_log: UndoLog) -> None:
    """Restore the links and the slot records on rollback."""
    for array in (graph.links[:slot_count], graph.slots[:slot_count].view(np.uint8)):
        undo_log.record_call(np.copyto, array, array.copy())


def consolidate_deletions(
    graph: ProximityGraph,
    slot_count: int,
    deleted_slots: np.ndarray,
    cosine: np.float32,
    rng: np.random.Generator,
    undo_log: UndoLog,
) -> tuple[ProximityGraph, np.ndarray, np.ndarray, np.ndarray]:
    """Unlink and clear the deleted vectors.

    Return the graph, the freed slots, the slots into which other vectors moved, and the outliers among the latter.
    """
    record_topology(graph, slot_count, undo_log)
    freed_slots, moved_slots = _remove_from_groups(graph, np.unique(graph.slots["head"][deleted_slots]), undo_log)
    outlier_slots = encode_rows(graph.codebook, graph.vectors, graph.codes, moved_slots)
    deleted_nodes = freed_slots[graph.slots["head"][freed_slots] == freed_slots]
    is_freed = np.zeros(slot_count, np.bool_)
    is_freed[freed_slots], graph.slots["head"][freed_slots] = True, NONE
    nodes = list_nodes(graph.slots[:slot_count])
    entries = _replace_entries(graph, is_freed)  # before _bypass_nodes reorders the links of the deleted nodes
    _bypass_nodes(graph, nodes, deleted_nodes, is_freed.view(np.uint8), cosine)
    graph = graph._replace(entries=entries if len(entries) else select_entries(graph, nodes, rng))
    undo_log.record_rows([graph.vectors, graph.codes], freed_slots)
    clear_slots(graph, freed_slots)
    verified_count = min(len(nodes), VERIFIED_NODES_PER_DELETION * len(deleted_slots))
    connect_nodes(graph, nodes, np.unique(rng.choice(nodes, verified_count)))
    return graph, freed_slots, moved_slots, outlier_slots


def _remove_from_groups(graph: ProximityGraph, heads: np.ndarray, undo_log: UndoLog) -> tuple[np.ndarray, np.ndarray]:
    """Unlink the deleted members of the groups of ``heads``. The nearest member moves into a deleted head's slot.

    Return the slots to free, and those into which a member moved.
    """
    ids, head_by_slot, members = graph.slots["id"], graph.slots["head"], list_members(graph, heads)
    live_members = members[ids[members] != NONE]
    last_members = live_members[np.diff(head_by_slot[live_members], append=NONE) != 0]
    promoted_members = last_members[ids[head_by_slot[last_members]] == NONE]
    moved_slots = head_by_slot[promoted_members]
    undo_log.record_rows([graph.vectors, graph.codes], moved_slots)
    graph.vectors[moved_slots] = graph.vectors[promoted_members]
    ids[moved_slots], ids[promoted_members] = ids[promoted_members], NONE
    live_members = members[ids[members] != NONE]
    write_groups(graph, live_members, head_by_slot[live_members])
    return members[ids[members] == NONE], moved_slots


def _replace_entries(graph: ProximityGraph, is_freed: np.ndarray) -> np.ndarray:
    """Return the entries, with each freed one replaced by its first remaining link."""
    candidates = np.column_stack([graph.entries, graph.links[graph.entries]])
    entries = candidates[np.arange(len(candidates)), is_freed[candidates].argmin(axis=1)]
    return np.array(list(dict.fromkeys(entries[~is_freed[entries]].tolist())), np.int32)


@entry_point
def _bypass_nodes(
    graph: ProximityGraph, nodes: np.ndarray, deleted_nodes: np.ndarray, freed_mask: np.ndarray, cosine: np.float32
) -> None:
    """Replace every link to one of ``deleted_nodes`` with links to the out-neighbors of that node."""
    deleted_links, is_freed = allocate_on_stack(np.int32, MAX_DEGREE), get_pointer(freed_mask, 0)
    for node in deleted_nodes:
        _sort_replacements(graph, node, is_freed)
    for i in range(len(nodes)):
        node, links, deleted_count = nodes[i], get_pointer(graph.links, nodes[i]), 0
        for j in range(graph.links.shape[1]):
            deleted_count += is_freed[links[j]] != 0
        if not deleted_count:
            continue
        link_count, deleted_count = 0, 0
        for j in range(count_links(graph, node)):
            link, links[j] = links[j], node
            if is_freed[link]:
                deleted_links[deleted_count], deleted_count = link, deleted_count + 1
            else:
                links[link_count], link_count = link, link_count + 1
        for j in range(deleted_count):
            _add_replacement_links(graph, node, deleted_links[j], cosine)


@inlined
def _sort_replacements(graph: ProximityGraph, deleted_node: int, is_freed: Pointer) -> None:
    """Keep the links of ``deleted_node`` to remaining nodes, sorted by distance from ``deleted_node``.

    Sorting by distance from each in-neighbor would shorten that node's links with every deletion.
    """
    lengths, order = allocate_on_stack(np.float32, LINK_CAPACITY), allocate_on_stack(np.int64, _ORDER_CAPACITY)
    links, count, remaining_count = get_pointer(graph.links, deleted_node), count_links(graph, deleted_node), 0
    compute_link_lengths(graph, deleted_node, lengths)
    clear_pool(order, count)
    for i in range(count):
        if not is_freed[links[i]]:
            remaining_count += 1
            insert_sorted(order, remaining_count, pack_key(lengths[i], links[i]))
    for i in range(count):
        links[i] = unpack_node(order[i]) if i < remaining_count else deleted_node


@inlined
def _add_replacement_links(graph: ProximityGraph, node: int, deleted_node: int, cosine: np.float32) -> None:
    lengths, added_count = allocate_on_stack(np.float32, LINK_CAPACITY), 0
    compute_link_lengths(graph, node, lengths)
    for target in graph.links[deleted_node]:
        if target == deleted_node or added_count == MAX_REPLACEMENT_LINKS:
            break
        added_count += target != node and try_add_link(graph, node, lengths, target, cosine) != NONE


def compact_graph(graph: ProximityGraph, live_slots: np.ndarray) -> tuple[ProximityGraph, np.ndarray]:
    """Return a copy of a consolidated graph without free slots, and the new slot of each old slot."""
    count, new_slots = len(live_slots), np.full(len(graph.slots) + 1, NONE, np.int32)  # NONE indexes the last element
    new_slots[live_slots] = np.arange(count)
    compacted = allocate_graph(count, graph.links.shape[1], graph.codebook, new_slots[graph.entries])
    for name in ("vectors", "codes", "slots"):
        np.take(getattr(graph, name), live_slots, axis=0, out=getattr(compacted, name)[:count], mode="clip")
    for name in ("next", "head", "parent"):
        compacted.slots[name][:count] = new_slots[compacted.slots[name][:count]]
    compacted.links[:count] = np.maximum(new_slots[graph.links[live_slots]], 0)  # the rows of members are arbitrary
    return compacted, new_slots
