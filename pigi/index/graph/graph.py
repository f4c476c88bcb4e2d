"""The arrays of an index, as the kernels access them.

Each vector occupies a *slot*, a row of these arrays. Equal and nearly equal vectors form a *group*. Only its head is
a *node* of the graph; the other members follow the head in a linked list.
"""

import math
from typing import NamedTuple

import numpy as np

from linkpred.runtime.intrinsics import get_pointer, prefetch
from pigi.index.quantization.codes import Codebook
from pigi.index.simd.decorators import inlined
from pigi.index.simd.distances import compute_code_distances, expand_code
from pigi.index.simd.floats import compute_squared_distance
from pigi.index.simd.intrinsics import CACHE_LINE, Pointer, disable_unrolling, get_item_size

NONE = -1
NO_SLOTS = np.empty(0, np.int32)
MAX_ENTRIES = 1024  # a power of two
HUGE_PAGE = 2 << 20

SLOT = np.dtype(
    [
        ("id", np.int64),  # NONE in a free slot, and in a deleted node that searches still traverse
        ("next", np.int32),  # the next member of the group, by descending offset; or NONE
        ("offset", np.float32),  # the distance to the head, in grid units
        ("head", np.int32),  # a node is its own head; NONE in a free slot
        # Of a node: its parent in the spanning tree, whose link to it is never evicted.
        # Of another member: the last of the consecutive members that have the same vector.
        ("parent", np.int32),
    ]
)


class ProximityGraph(NamedTuple):
    vectors: np.ndarray
    codes: np.ndarray
    links: np.ndarray  # (slot, degree); a row is padded with its own slot
    slots: np.ndarray  # of dtype SLOT
    entries: np.ndarray  # the nodes where a search may start; the first is the navigating node, the root of the tree
    codebook: Codebook


def allocate_aligned(shape: tuple[int, ...], dtype: np.typing.DTypeLike) -> np.ndarray:
    """Return zeros aligned to a cache line, or to a huge page if large. Pages use memory only once written."""
    byte_count = math.prod(shape) * np.dtype(dtype).itemsize
    alignment = HUGE_PAGE if byte_count >= HUGE_PAGE // 4 else CACHE_LINE
    buffer = np.zeros(byte_count + 2 * alignment, np.uint8)  # NumPy requests huge pages from 4 MiB
    start = -buffer.ctypes.data % alignment
    return buffer[start : start + byte_count].view(dtype).reshape(shape)


def allocate_graph(size: int, degree: int, codebook: Codebook, entries: np.ndarray = NO_SLOTS) -> ProximityGraph:
    """Return a zeroed graph with capacity for 1.5 × ``size`` vectors, so that inserts rarely reallocate it."""
    capacity = size + size // 2 + 16
    return ProximityGraph(
        vectors=allocate_aligned((capacity, len(codebook.mean)), np.float32),
        codes=allocate_aligned((capacity, codebook.code_bytes), np.int8),
        links=allocate_aligned((capacity, degree), np.int32),
        slots=allocate_aligned((capacity,), SLOT),
        entries=entries,
        codebook=codebook,
    )


def clear_slots(graph: ProximityGraph, slots: np.ndarray) -> None:
    """Mark ``slots`` as free, and erase their vectors."""
    graph.vectors[slots], graph.codes[slots], graph.links[slots] = 0, 0, slots[:, None]
    graph.slots[slots] = NONE, NONE, 0, NONE, NONE


def list_nodes(slots: np.ndarray) -> np.ndarray:
    """Return the slots that are nodes, given the used prefix of ``ProximityGraph.slots``."""
    return np.flatnonzero(slots["head"] == np.arange(len(slots), dtype=np.int32)).astype(np.int32)


@inlined
def compute_distances(
    graph: ProximityGraph, query_code: Pointer, nodes: Pointer, count: int, queued: int, out: Pointer
) -> None:
    """Call ``compute_code_distances`` on the graph's codes."""
    codes = get_pointer(graph.codes, 0)
    compute_code_distances(graph.codebook.bits, codes, graph.codes.shape[1], query_code, nodes, count, queued, out)


@inlined
def load_query_code(graph: ProximityGraph, slot: int, query_code: Pointer) -> None:
    expand_code(graph.codebook.bits, get_pointer(graph.codes, slot), graph.codes.shape[1], query_code)


@inlined
def compute_exact_distance(graph: ProximityGraph, vector: Pointer, slot: int) -> np.float32:
    """Return the squared distance in grid units."""
    stored_vector = get_pointer(graph.vectors, slot)
    return compute_squared_distance(vector, stored_vector, graph.vectors.shape[1], graph.codebook.scale, vector)


@inlined
def prefetch_row(array: np.ndarray, row: int) -> None:
    start, offset = get_pointer(array, row), 0
    while True:
        disable_unrolling()
        prefetch(start, offset)
        offset += CACHE_LINE // get_item_size(array)
        if offset >= array.shape[1]:
            break
