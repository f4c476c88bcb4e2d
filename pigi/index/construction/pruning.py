"""Link selection: the nearest candidates first, and no two links at a narrow angle."""

import math
from functools import cache

import numpy as np

from linkpred.runtime.intrinsics import get_pointer
from pigi.index.graph.beam_search import LINK_CAPACITY
from pigi.index.graph.graph import NONE, ProximityGraph, compute_distances, load_query_code
from pigi.index.simd.decorators import inlined, subroutine
from pigi.index.simd.distances import MAX_CODE_BYTES
from pigi.index.simd.intrinsics import Pointer, allocate_on_stack, disable_unrolling
from pigi.index.simd.keys import POOL_PADDING, clear_pool, insert_sorted, pack_key, unpack_node
from pigi.settings import MAX_BUILD_POOL, MAX_DEGREE

CANDIDATE_CAPACITY = 2 * MAX_BUILD_POOL + 4 * MAX_DEGREE + POOL_PADDING
MAX_OCCLUDED_LINKS = 4  # links to near nodes that a node may keep despite their angle


@cache
def compute_cosine(degrees: float) -> np.float32:
    return np.float32(math.cos(math.radians(degrees)))


@inlined
def _is_narrow_angle(first: np.float32, second: np.float32, opposite: np.float32, cosine: np.float32) -> bool:
    """Apply the law of cosines to the squared lengths of two links and the squared distance between their targets."""
    product = first + second - opposite  # twice the dot product; compared as a square, to avoid a square root
    return (opposite == 0) | (product * abs(product) > np.float32(4) * cosine * cosine * first * second)


@inlined
def count_links(graph: ProximityGraph, node: int) -> int:
    links, count = get_pointer(graph.links, node), 0
    for i in range(graph.links.shape[1]):
        count += links[i] != node
    return count


@inlined
def contains_node(nodes: Pointer, count: int, node: int) -> bool:
    is_present = False
    for i in range(count):
        is_present |= nodes[i] == node
    return is_present


@inlined
def compute_node_distances(graph: ProximityGraph, node: int, targets: Pointer, count: int, out: Pointer) -> None:
    """Write the squared code distances from ``node`` to ``count`` targets, whose codes should be cached."""
    query_code = allocate_on_stack(np.int8, MAX_CODE_BYTES)
    load_query_code(graph, node, query_code)
    compute_distances(graph, query_code, targets, count, 0, out)


@inlined
def compute_link_lengths(graph: ProximityGraph, node: int, lengths: Pointer) -> None:
    compute_node_distances(graph, node, get_pointer(graph.links, node), count_links(graph, node), lengths)


@subroutine
def select_links(
    graph: ProximityGraph,
    node: int,
    candidates: Pointer,
    weights: Pointer,
    count: int,
    cosine: np.float32,
    links: Pointer,
) -> None:
    """Write a row of links for ``node``, from ``candidates`` that may repeat or include it.

    Candidates are considered in order of squared distance × weight. The first ``MAX_OCCLUDED_LINKS`` pruned ones then
    fill free positions.
    """
    order, lengths = allocate_on_stack(np.int64, CANDIDATE_CAPACITY), allocate_on_stack(np.float32, CANDIDATE_CAPACITY)
    remaining = allocate_on_stack(np.int32, CANDIDATE_CAPACITY)
    remaining_lengths = allocate_on_stack(np.float32, CANDIDATE_CAPACITY)
    distances_to_link = allocate_on_stack(np.float32, CANDIDATE_CAPACITY)
    compute_node_distances(graph, node, candidates, count, lengths)
    clear_pool(order, count)
    candidate_count = 0
    for i in range(count):
        if candidates[i] != node:
            candidate_count += 1
            insert_sorted(order, candidate_count, pack_key(lengths[i] * weights[i], i))
    for i in range(candidate_count):
        remaining[i], remaining_lengths[i] = candidates[unpack_node(order[i])], lengths[unpack_node(order[i])]

    degree, link_count, remaining_count = graph.links.shape[1], 0, candidate_count
    while remaining_count and link_count < degree:
        links[link_count], length = remaining[0], remaining_lengths[0]
        compute_node_distances(graph, remaining[0], get_pointer(remaining, 1), remaining_count - 1, distances_to_link)
        link_count, unpruned_count = link_count + 1, 0
        for i in range(1, remaining_count):
            disable_unrolling()
            remaining[unpruned_count], remaining_lengths[unpruned_count] = remaining[i], remaining_lengths[i]
            unpruned_count += not _is_narrow_angle(length, remaining_lengths[i], distances_to_link[i - 1], cosine)
        remaining_count = unpruned_count

    max_link_count = min(degree, link_count + MAX_OCCLUDED_LINKS)
    for i in range(candidate_count):
        if link_count == max_link_count:
            break
        links[link_count] = candidate = candidates[unpack_node(order[i])]
        link_count += not contains_node(links, link_count, candidate)
    for i in range(link_count, degree):
        links[i] = node


@inlined
def _find_longest_evictable_link(graph: ProximityGraph, node: int, lengths: Pointer) -> int:
    """Return the position of a full node's longest link that is not in the spanning tree, or NONE."""
    links, longest = get_pointer(graph.links, node), NONE
    for i in range(graph.links.shape[1]):
        if (longest == NONE or lengths[i] > lengths[longest]) and graph.slots[links[i]].parent != node:
            longest = i
    return longest


@subroutine
def try_add_link(graph: ProximityGraph, node: int, lengths: Pointer, target: int, cosine: np.float32) -> int:
    """Link ``node`` to ``target`` as in lines 9 to 12 of Algorithm 1, and update its squared link ``lengths``.

    The link is rejected if a shorter one occludes it. Otherwise it replaces the longest link that it occludes, or
    padding, or the longest link, but never a link of the spanning tree. Return the replaced value, or NONE.
    """
    endpoints, distances = allocate_on_stack(np.int32, LINK_CAPACITY), allocate_on_stack(np.float32, LINK_CAPACITY)
    links, count, degree = get_pointer(graph.links, node), count_links(graph, node), graph.links.shape[1]
    if contains_node(links, count, target):
        return NONE
    for i in range(count):
        endpoints[i] = links[i]
    endpoints[count] = node
    compute_node_distances(graph, target, endpoints, count + 1, distances)
    length, rank, is_occluded, position = distances[count], 0, False, NONE
    for i in range(count):  # branchless, so that it vectorizes
        rank += lengths[i] <= length
        is_occluded |= (lengths[i] <= length) & _is_narrow_angle(length, lengths[i], distances[i], cosine)
    if is_occluded and rank >= MAX_OCCLUDED_LINKS:
        return NONE
    for i in range(count):
        disable_unrolling()
        is_redundant = (lengths[i] > length) & _is_narrow_angle(length, lengths[i], distances[i], cosine)
        is_longest = is_redundant and (position == NONE or lengths[i] > lengths[position])
        if is_longest and graph.slots[links[i]].parent != node:
            position = i
    # Even in a row with padding, a redundant link is evicted if its position exceeds the new link's rank.
    if count < degree and not (position != NONE and MAX_OCCLUDED_LINKS <= rank < position):
        position = count
    elif position == NONE:
        position = _find_longest_evictable_link(graph, node, lengths)
        if position == NONE or lengths[position] <= length:
            return NONE
    evicted, links[position], lengths[position] = links[position], target, length
    return evicted


@subroutine
def force_link(graph: ProximityGraph, node: int, target: int) -> int:
    """Link ``node`` to ``target``, evicting a child if necessary. Return the replaced value; NONE if already linked."""
    lengths, links = allocate_on_stack(np.float32, LINK_CAPACITY), get_pointer(graph.links, node)
    position = count = count_links(graph, node)
    if contains_node(links, count, target):
        return NONE
    if count == graph.links.shape[1]:
        compute_link_lengths(graph, node, lengths)
        position = _find_longest_evictable_link(graph, node, lengths)
        position = count - 1 if position == NONE else position
    evicted, links[position] = links[position], target
    return evicted


@subroutine
def attach_to_tree(graph: ProximityGraph, parent: int, node: int) -> int:
    """Make the childless ``node`` a child of ``parent``, and the parent of any child that it evicts.

    Return the result of ``force_link``.
    """
    evicted = force_link(graph, parent, node)
    graph.slots[node].parent = parent
    if evicted != NONE and graph.slots[evicted].parent == parent:
        force_link(graph, node, evicted)
        graph.slots[evicted].parent = node
    return evicted
