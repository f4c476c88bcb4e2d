"""Serialization of an index as arrays under literal keys, with validation, since the kernels check nothing."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from linkpred.runtime.array_file import Arrays
from linkpred.runtime.errors import InputError
from pigi.index.graph.graph import MAX_ENTRIES, NO_SLOTS, NONE, ProximityGraph, allocate_graph, list_nodes
from pigi.index.graph.groups import list_members, mark_duplicate_runs
from pigi.index.quantization.calibration import get_max_outlier_count
from pigi.index.quantization.codes import CODE_BITS, Codebook, pad_coordinate_count
from pigi.index.simd.decorators import entry_point
from pigi.index.simd.floats import PROJECTION_BLOCK
from pigi.index.state import IndexState
from pigi.index.validation import find_invalid_row
from pigi.settings import MAX_DIMENSION, MAX_VECTORS, IndexSettings

# Stored key -> (attribute, dtype). The keys are part of the format; the attributes may be renamed.
SETTINGS_KEYS = {
    "settings/degree": ("degree", np.int64),
    "settings/angle": ("angle", np.float64),
    "settings/build_pool": ("build_pool", np.int64),
    "settings/pool": ("pool", np.int64),
}
CODEBOOK_KEYS = {
    "codebook/bits": ("bits", np.int64),
    "codebook/coordinate_count": ("coordinate_count", np.int64),
    "codebook/scale": ("scale", np.float32),
    "codebook/error_bound": ("error_bound", np.float32),
    "codebook/merge_radius": ("merge_radius", np.float32),
    "codebook/growth_exponent": ("growth_exponent", np.float32),
    "codebook/max_loss": ("max_loss", np.float32),
}
STATE_KEYS = {
    "seed": ("seed", np.int64),
    "next_id": ("next_id", np.int64),
    "max_outlier_count": ("max_outlier_count", np.int64),
    "changes_until_recalibration": ("changes_until_recalibration", np.int64),
    "pool_factor": ("pool_factor", np.float64),
    "scans_codes": ("scans_codes", np.bool_),
    "screening_recall": ("screening_recall", np.float64),
}
SLOT_KEYS = {
    "id": ("id", np.int64),
    "next": ("next", np.int32),
    "offset": ("offset", np.float32),
    "leader": ("head", np.int32),
    "parent": ("parent", np.int32),
}


def _migrate_format_1(arrays: Arrays) -> None:
    """Format 1 stored scalars by position, and measured no recall: the first change recalibrates it."""
    degree, angle, build_pool, pool = _read_array(arrays, "settings", np.float64, 4)
    seed, _, _, bits, coordinate_count = _read_array(arrays, "counters", np.int64, 5)
    scale, error_bound, merge_radius, growth_exponent, max_loss = _read_array(arrays, "lengths", np.float32, 5)
    _check_invariant(np.isfinite([degree, build_pool, pool]).all(), "a setting is not finite")
    scalars = {
        "settings/degree": int(degree),
        "settings/angle": angle,
        "settings/build_pool": int(build_pool),
        "settings/pool": int(pool),
        "codebook/bits": bits,
        "codebook/coordinate_count": coordinate_count,
        "codebook/scale": scale,
        "codebook/error_bound": error_bound,
        "codebook/merge_radius": merge_radius,
        "codebook/growth_exponent": growth_exponent,
        "codebook/max_loss": max_loss,
        "seed": seed,
        "next_id": len(_read_array(arrays, "slot_of", np.int32, None)),
        "max_outlier_count": get_max_outlier_count(len(_read_array(arrays, "id", np.int64, None))),
        "changes_until_recalibration": 0,
        "pool_factor": 1.0,
        "scans_codes": False,
        "screening_recall": 0.95,
    }
    arrays |= {key: np.array([value]) for key, value in scalars.items()}
    arrays |= {"outlier_slots": NO_SLOTS, "unverified_ids": np.empty(0, np.int64)}


MIGRATIONS = [_migrate_format_1]  # MIGRATIONS[i] converts format i + 1 to the next, inplace
FORMAT = len(MIGRATIONS) + 1


def to_arrays(state: IndexState) -> Arrays:
    """Return copies of the arrays of a consolidated ``state``. Raise InputError if ``from_arrays`` would."""
    _validate_state(state)
    graph, count = state.graph, state.slot_count
    arrays = {"format": np.array([FORMAT])}
    for keys, instance in (SETTINGS_KEYS, state.settings), (CODEBOOK_KEYS, graph.codebook), (STATE_KEYS, state):
        arrays |= {key: np.array([getattr(instance, name)], dtype) for key, (name, dtype) in keys.items()}
    return arrays | {
        **{key: graph.slots[name][:count].copy() for key, (name, _) in SLOT_KEYS.items()},
        "mean": graph.codebook.mean.copy(),
        "basis": graph.codebook.basis.copy(),
        "entries": graph.entries.copy(),
        "vectors": graph.vectors[:count].copy(),
        "codes": graph.codes[:count].copy(),
        "links": graph.links[:count].copy(),
        "outlier_slots": state.outlier_slots.copy(),
        "unverified_ids": np.array(state.unverified_ids, np.int64),
    }


def from_arrays(stored_arrays: Mapping[str, np.ndarray]) -> IndexState:
    """Return the state in ``stored_arrays``, of any format up to ``FORMAT``. Raise InputError if it is invalid."""
    arrays = dict(stored_arrays)
    version = int(_read_array(arrays, "format", np.int64, 1)[0])
    if not 1 <= version <= FORMAT:
        raise InputError(f"The index has format {version}, and this version reads formats 1 to {FORMAT}.")
    for migrate in MIGRATIONS[version - 1 :]:
        migrate(arrays)

    def read_scalars(keys: Mapping[str, tuple[str, type]]) -> dict[str, Any]:
        values = {name: _read_array(arrays, key, dtype, 1)[0] for key, (name, dtype) in keys.items()}
        return {name: value if value.dtype == np.float32 else value.item() for name, value in values.items()}

    settings = IndexSettings(**read_scalars(SETTINGS_KEYS))
    mean, basis = _read_array(arrays, "mean", np.float32, None), _read_array(arrays, "basis", np.float32, None, None)
    codebook = Codebook(mean.copy(), basis.copy(), **read_scalars(CODEBOOK_KEYS))
    _validate_codebook(codebook)
    vectors = _read_array(arrays, "vectors", np.float32, None, len(mean))
    count = len(vectors)
    graph = allocate_graph(count, settings.degree, codebook, _read_array(arrays, "entries", np.int32, None).copy())
    graph.vectors[:count] = vectors
    graph.codes[:count] = _read_array(arrays, "codes", np.int8, count, codebook.code_bytes)
    graph.links[:count] = _read_array(arrays, "links", np.int32, count, settings.degree)
    for key, (name, dtype) in SLOT_KEYS.items():
        graph.slots[name][:count] = _read_array(arrays, key, dtype, count)
    _check_invariant(find_invalid_row(graph.vectors[:count]) < 0, "a vector is not finite")
    state = IndexState(settings, graph=graph, slot_count=count, **read_scalars(STATE_KEYS))
    state.outlier_slots = _read_array(arrays, "outlier_slots", np.int32, None).copy()
    state.unverified_ids = _read_array(arrays, "unverified_ids", np.int64, None).tolist()
    state.free_slots = np.flatnonzero(graph.slots["id"][:count] == NONE).astype(np.int32)
    state.size = count - len(state.free_slots)
    _check_invariant(state.next_id >= 0, "next_id is negative")
    _check_range(graph.slots["id"][:count], NONE, state.next_id, "an id")
    state.rebuild_slot_numbers()
    _validate_state(state)
    nodes = list_nodes(graph.slots[:count])
    members = list_members(graph, nodes[graph.slots["next"][nodes] != NONE])
    members = members[graph.slots["head"][members] != members]
    _check_invariant(len(nodes) + len(members) == state.size, "a list is cyclic")
    mark_duplicate_runs(graph, members)
    return state


def _check_invariant(condition: object, problem: str) -> None:
    if not condition:
        raise InputError(f"The index is damaged: {problem}.")


def _read_array(arrays: Arrays, key: str, dtype: type, *shape: int | None) -> np.ndarray:
    """None in ``shape`` matches any length."""
    _check_invariant(key in arrays, f"the array {key} is missing")
    array = np.asarray(arrays[key])
    has_shape = array.ndim == len(shape) and all(n in (None, m) for n, m in zip(shape, array.shape, strict=True))
    _check_invariant(has_shape and array.dtype == dtype, f"the array {key} has the wrong dtype or shape")
    return array


def _check_range(values: np.ndarray, start: int, stop: int, noun: str) -> None:
    _check_invariant(not values.size or (start <= values.min() and values.max() < stop), f"{noun} is out of range")


def _validate_codebook(codebook: Codebook) -> None:
    dimension, count, bits, basis = len(codebook.mean), codebook.coordinate_count, codebook.bits, codebook.basis
    _check_invariant(0 < dimension <= MAX_DIMENSION and 0 < count <= MAX_DIMENSION, "a dimension is out of range")
    _check_invariant(bits in CODE_BITS and count == pad_coordinate_count(bits, count), "the code layout is unknown")
    basis_shape = (count / PROJECTION_BLOCK, (dimension + dimension % 2) * PROJECTION_BLOCK)
    has_valid_shape = (basis.shape == basis_shape and bits < 32) if len(basis) else count >= dimension
    _check_invariant(has_valid_shape, "the basis has a wrong shape")
    _check_invariant(all(np.isfinite(value).all() for value in codebook), "the codebook is not finite")
    _check_invariant(codebook.scale > 0 and 0 <= codebook.growth_exponent <= 1, "the codebook has an invalid value")


def _validate_state(state: IndexState) -> None:
    graph, count, live_slots = state.graph, state.slot_count, state.list_live_slots()
    _validate_codebook(graph.codebook)
    _validate_graph(graph, count)
    is_mapped = np.array_equal(state.find_slots(graph.slots["id"][live_slots]), live_slots)
    _check_invariant(is_mapped and len(live_slots) == state.size, "ids and slots are inconsistent")
    _check_range(state.outlier_slots, 0, count, "an outlier")
    has_valid_scalars = count <= 2 * MAX_VECTORS and state.seed >= 0 and 1 <= state.pool_factor <= MAX_VECTORS
    _check_invariant(has_valid_scalars, "a scalar is out of range")


def _validate_graph(graph: ProximityGraph, count: int) -> None:
    slots, entries = graph.slots[:count], graph.entries
    heads, successors = slots["head"].copy(), slots["next"].copy()
    _check_range(graph.links[:count], 0, count, "a link")
    _check_range(entries, 0, count, "an entry")
    for references in (heads, successors, slots["parent"]):
        _check_range(references, NONE, count, "a slot")
    is_live, is_node = heads != NONE, heads == np.arange(count)
    _check_invariant(np.array_equal(is_live, slots["id"] != NONE), "ids and groups are inconsistent")
    _check_invariant(is_node[heads[is_live]].all(), "a group has no node")
    _check_invariant(min(count, 1) <= len(np.unique(entries)) == len(entries) <= MAX_ENTRIES, "the entries are invalid")
    _check_invariant(is_node[entries].all(), "an entry is not a node")
    last_source = np.where(is_node, np.int32(count), np.int32(NONE))
    _check_invariant(_has_valid_links(graph.links, is_node, last_source), "a link is invalid")
    # If each member follows exactly one slot of its own group, and no head does, then every head's list ends.
    has_successor = is_live & (successors != NONE)
    has_one_predecessor = np.array_equal(np.bincount(successors[has_successor], minlength=count), is_live & ~is_node)
    is_same_group = np.array_equal(heads[successors[has_successor]], heads[has_successor])
    _check_invariant(is_same_group and has_one_predecessor, "a group's list is broken")


@entry_point
def _has_valid_links(links: np.ndarray, is_node: np.ndarray, last_source: np.ndarray) -> bool:
    """Return whether each node's row is distinct nodes, then padding. ``last_source`` is NONE for other slots."""
    is_valid = True
    for node in range(len(is_node)):
        is_padding = False
        for i in range(links.shape[1] if is_node[node] else 0):
            link = links[node, i]
            is_valid &= (link == node) | ((not is_padding) & (last_source[link] != node) & (last_source[link] != NONE))
            is_padding, last_source[link] = link == node, node
    return is_valid
