"""The invariants of a stored model, checked on save and on load: kernels check no bounds, and checksums can be forged.

The index validates its own arrays.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from linkpred.ids.id_map import Ids
from linkpred.runtime.pair_keys import unpack_pairs
from pigi.data.contacts import ContactEdges, Contacts
from pigi.data.log import TYPE_COUNT, Log
from pigi.data.stream import PAIR_ARRAYS, get_empty_arrays
from pigi.data.stream_state import (
    EDGE_COLUMNS,
    INTEGER_EDGE_COLUMNS,
    LIST_CAPACITY,
    MAX_LISTED_EDGES,
    RECEIVED_TYPE,
    SENT_TYPE,
)
from pigi.data.tombstones import SALT_BYTES, Tombstones
from pigi.embedding.registry import AnyEncoder
from pigi.index import GraphIndex
from pigi.ranking.ranker import Ranker, get_ranker_shapes


def validate_components(
    ids: Ids, encoder: AnyEncoder, index: GraphIndex, ranker: Ranker, index_ids: np.ndarray, tombstones: Tombstones
) -> None:
    """Raise ValueError, or NumPy's error for the array concerned, unless the components are consistent."""
    for name, is_valid in {
        "ids": _are_valid_ids(ids),
        "index ids": _has_layout(index_ids, np.int64, len(ids)) and np.array_equal(index_ids, index.ids),
        "ranker weights": _is_valid_ranker(ranker),
        "encoder arrays": _is_valid_encoder(encoder, len(ids), index.dimension),
        "tombstones": _are_valid_tombstones(tombstones),
    }.items():
        if not is_valid:
            raise ValueError(f"the {name} are inconsistent")


def validate_logs(logs: Sequence[Log], ticks: np.ndarray, user_count: int) -> None:
    """Raise ValueError unless ``logs`` are valid, and ``ticks`` belong to the first."""
    has_valid_ticks = (
        _has_layout(ticks, np.int32, len(logs[0]))
        and _is_in_range(ticks - 1, np.inf)
        and (ticks[1:] >= ticks[:-1]).all()
    )
    if not has_valid_ticks or not all(_is_valid_log(log, user_count) for log in logs):
        raise ValueError("the logs are inconsistent")


def validate_stream(arrays: Mapping[str, np.ndarray], user_count: int, last_tick: int = 1) -> None:
    """Raise ValueError unless ``arrays`` are a possible result of ``EventStream.to_arrays`` after ``last_tick``."""
    now, time_scale, pair_count, edge_count = arrays["counters"].tolist()
    shapes = {name: template.shape for name, template in get_empty_arrays(user_count).items()}
    shapes |= {name: (pair_count, *shapes[name][1:]) for name in PAIR_ARRAYS}
    shapes["edge_table"] = len(EDGE_COLUMNS), edge_count
    if not all(
        _has_layout(arrays[name], template.dtype, *shapes[name]) for name, template in get_empty_arrays(0).items()
    ):
        raise ValueError("the stream's arrays have inconsistent shapes")
    endpoints, lengths = np.concatenate(unpack_pairs(arrays["pair_keys"][1:])), arrays["stop"] - arrays["start"]
    edge_table, tick_tables = arrays["edge_table"], (arrays["user_ticks"], arrays["pair_ticks"])
    if not (
        min(now, time_scale, pair_count) >= 1
        and last_tick <= now
        and max(now, time_scale) < 2**31
        and _is_in_range(endpoints, user_count)
        and np.array_equal(lengths, np.bincount(endpoints, minlength=user_count).clip(max=MAX_LISTED_EDGES))
        and np.array_equal(lengths, arrays["user_ticks"][:, LIST_CAPACITY])
        and np.array_equal(arrays["stop"], lengths.cumsum())
        and lengths.sum() == edge_count
        and _is_in_range(edge_table[0], user_count)
        and _is_in_range(edge_table[1:INTEGER_EDGE_COLUMNS], now + 1)
        and _is_in_range(edge_table[INTEGER_EDGE_COLUMNS:].view(np.float32), np.inf)
        and _is_in_range(arrays["ranked_users"] + 1, user_count + 1)
        and all(_is_in_range(arrays[name], np.inf) for name in ("activity", "user_counts", "pair_counts"))
        and all(_is_in_range(ticks, max(now, MAX_LISTED_EDGES) + 1) for ticks in tick_tables)
        and all(ticks[:, column].max() <= TYPE_COUNT for ticks in tick_tables for column in (SENT_TYPE, RECEIVED_TYPE))
    ):
        raise ValueError("the stream's arrays are inconsistent")


def _are_valid_ids(ids: Ids) -> bool:
    has_valid_sides = ids.sides is None or (ids.sides.shape == (len(ids),) and _is_in_range(ids.sides, 2))
    has_one_type = ids.values.dtype != object or set(map(type, ids.values)) == {str}
    return len(ids) > 0 and ids.values.ndim == 1 and has_one_type and has_valid_sides


def _is_valid_log(log: Log, user_count: int) -> bool:
    column_pairs = zip(vars(log).values(), vars(Log.from_columns([], [])).values(), strict=True)
    return (
        all(_has_layout(column, template.dtype, len(log)) for column, template in column_pairs)
        and _is_in_range(log.source, user_count)
        and _is_in_range(log.target, user_count)
        and _is_in_range(log.count, np.inf)
        and _is_in_range(log.type, TYPE_COUNT + 1)
        and log.time.max(initial=0) < np.inf
    )


def _is_valid_ranker(ranker: Ranker) -> bool:
    shapes = get_ranker_shapes(len(ranker.hidden), len(ranker.second))
    return bool((ranker.retrieval_rate > 0).all()) and all(
        _has_layout(weights, np.float32, *shape) and np.isfinite(weights).all()
        for weights, shape in zip(ranker, shapes, strict=True)
    )


def _is_valid_encoder(encoder: AnyEncoder, user_count: int, dimension: int) -> bool:
    """The encoder runs on NumPy, which checks shapes, so encoding two users validates its weights."""
    messages = encoder.message_cache._asdict()
    if not all(_has_layout(column, np.float32, user_count, column.shape[1]) for column in messages.values()):
        return False
    if not all(weights.dtype == np.float32 for weights in encoder.weights.values()):
        return False
    test_encoder = type(encoder)(encoder.weights, {name: column[[0, 0]] for name, column in messages.items()})
    users = np.arange(2)
    contacts = Contacts.from_edges(ContactEdges.from_new_contacts(users, users[::-1], np.ones(2), is_timed=True), 2)
    with np.errstate(all="ignore"):
        vectors = test_encoder.update_users(contacts, users)
    return bool(vectors.shape == (2, dimension) and np.isfinite(vectors).all())


def _are_valid_tombstones(tombstones: Tombstones) -> bool:
    salt, digests, cutoffs = tombstones
    has_layout = _has_layout(digests, np.uint64, len(digests)) and _has_layout(cutoffs, np.float64, len(digests))
    return has_layout and len(salt) == SALT_BYTES * bool(len(digests)) and bool((digests[1:] > digests[:-1]).all())


def _has_layout(array: np.ndarray, dtype: np.typing.DTypeLike, *shape: int) -> bool:
    return array.dtype == dtype and array.shape == shape


def _is_in_range(values: np.ndarray, stop: float) -> bool:
    """Return whether all ``values`` are in [0, ``stop``), which excludes NaN."""
    return bool(values.min(initial=0) >= 0 and values.max(initial=0) < stop)
