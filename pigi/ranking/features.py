"""The named features of a query and a candidate. Stored rankers refer to these names, so never rename one.

A feature is 0 where there is no evidence. Except for the similarities and the types, it is log(1 + scale · value).
"""

from typing import NamedTuple

import numpy as np

from linkpred.runtime.intrinsics import bitcast, prefetch
from linkpred.runtime.jit import kernel, subroutine
from pigi.data.accumulator import CONTACT_RECENCY, FRESH_WALKS, RECENT_WALKS, SUM_NAMES, SparseAccumulator
from pigi.data.contacts import ACTIVITY, CONTACT_ACTIVITY_COLUMNS, MIN_EDGE_RECENCY
from pigi.data.log import TYPE_COUNT
from pigi.data.stream_state import (
    DEGREE,
    EDGE_LAST_TICK,
    FIRST_TICK,
    HALF_LIVES,
    LAST_RECEIVED,
    LAST_SENT,
    LAST_TICK,
    MAX_LISTED_EDGES,
    NOW,
    PAIR_TOTALS,
    PREVIOUS_TICK,
    RECEIVED_TOTAL,
    RECEIVED_TYPE,
    RECENT_WEIGHT,
    SCALE_COUNT,
    SENT_DEGREE,
    SENT_TOTAL,
    SENT_TYPE,
    STATIC_WEIGHT,
    TICK_WIDTH,
    TIME_SCALE,
    UNTIMED_TICK,
    USER_COUNT_WIDTH,
    Adjacency,
    PairTable,
    StreamState,
    compute_decays,
    find_pair,
)
from pigi.qnbn.rules import get_top_edges
from pigi.ranking.walks import compute_freshness


def _name_decayed_counts(*kinds: str) -> tuple[str, ...]:
    return tuple(f"{kind}_{half_life:g}" for kind in kinds for half_life in HALF_LIVES)


def _name_types(*kinds: str) -> tuple[str, ...]:
    return tuple(f"{kind}_type_{code}" for kind in kinds for code in range(1, TYPE_COUNT + 1))


RATE_WINDOWS = (4, 64)  # in ticks
# The leading sums are also averaged over the candidate's contacts, which extends their walks by one step.
AVERAGED_SUM_COUNT = 8
WALK_FEATURES = (
    *SUM_NAMES[1:],
    *(f"contacts_{name}" for name in SUM_NAMES[:AVERAGED_SUM_COUNT]),
    *("fresh_contacts_recent_walks", "fresh_contacts_fresh_walks"),
)
# The reciprocal of about the smallest meaningful value of each of WALK_FEATURES.
WALK_SCALES = 1 / np.array(
    [1e-4, 1e-5, 1e-3, 0.3, 0.3, 1e-3, 1e-4, 1e-4, 1e-4, 1e-4, 1e-4, 1e-5, 1e-5, 1e-3]  # noqa: RUF005
    + [1e-4, 1e-5, 1e-5, 1e-4, 1e-2, 1e-2, 1e-4, 1e-5, 1e-5, 1e-5],
    np.float32,
)
USER_FEATURES = (
    *_name_decayed_counts("sent", "received", "new_received", "new_contacts", "active_contacts"),
    *("weight", "interactions", "sent", "received", "degree", "sent_degree"),
    *("last_seen", "first_seen", "last_sent", "last_received", "last_sent_time", "last_received_time"),
)
PAIR_FEATURES = (
    *_name_decayed_counts("pair_sent", "pair_received"),
    *("pair_sent", "pair_received", "pair_last_sent", "pair_last_received", "pair_previous", "pair_first"),
    *("pair_sent_share", "pair_received_share", "is_last_target", "is_last_source", "targeted_last", "sourced_last"),
    *("pair_last_sent_time", "pair_last_received_time"),
)
LOG_FEATURES = (*WALK_FEATURES, *USER_FEATURES, "simultaneous_activity", *PAIR_FEATURES)
FEATURES = (*LOG_FEATURES, "similarity", "contacts_similarity", *_name_types("sent", "received", "pair"))
CONTEXT_FEATURES = (  # of the query user
    *USER_FEATURES,
    *(f"event_rate_{count}" for count in RATE_WINDOWS),
    *(f"contacts_{ACTIVITY[column]}" for column in CONTACT_ACTIVITY_COLUMNS),
    *_name_types("sent", "received"),
)
CONTEXT_WIDTH, USER_WIDTH, SUM_COUNT = len(CONTEXT_FEATURES), len(USER_FEATURES), len(SUM_NAMES)
USER_START, SIMILARITY = len(WALK_FEATURES), len(LOG_FEATURES)
PAIR_START = USER_START + USER_WIDTH + 1

MAX_AGGREGATED_EDGES = 32  # per mean over a user's contacts
PREFETCH_CANDIDATES = 3


class Query(NamedTuple):
    """One query inside a kernel.

    Attributes:
        row: The user's row in the adjacency of the queries, which is the stream's unless the user is anonymous.
        user: The user's row in the stream, or -1. No walk passes through it.
        is_stored: Whether the pairs of ``user`` are those of the query.
    """

    row: int
    user: int
    is_stored: bool


@subroutine
def write_features(
    state: StreamState,
    sources: Adjacency,
    query: Query,
    vectors: np.ndarray,
    query_vectors: np.ndarray,
    accumulator: SparseAccumulator,
    candidates: np.ndarray,
    features: np.ndarray,
    context: np.ndarray,
) -> None:
    """Write a column of ``features`` for each of ``candidates``, and the query's ``context``.

    Row 0 of ``query_vectors`` is the user's vector, and row 1 receives the mean vector of their contacts.
    """
    adjacency, contacts, last_ticks = (
        state.adjacency,
        state.adjacency.contacts,
        state.adjacency.edge_table[EDGE_LAST_TICK],
    )
    now, time_scale, clock_times = state.counters[NOW], state.counters[TIME_SCALE], state.clock_times
    own_counts, own_ticks, sums = sources.user_counts[query.row], sources.user_ticks[query.row], accumulator.sums
    _write_context(adjacency, sources, query.row, state.counters, clock_times, vectors, query_vectors, context)
    for column in range(PAIR_START, len(features)):
        features[column, : len(candidates)] = 0
    for candidate in candidates:
        prefetch(contacts.start, candidate)
        prefetch(contacts.stop, candidate)
    has_pairs = False
    for slot, candidate in enumerate(candidates):
        # Candidates are scattered in memory, and sequential cache misses would dominate the query time.
        next_candidate = np.int64(candidates[min(slot + PREFETCH_CANDIDATES, len(candidates) - 1)])
        prefetch(contacts.neighbor, contacts.start[next_candidate])
        prefetch(contacts.share, contacts.start[next_candidate])
        prefetch(last_ticks, contacts.start[next_candidate])
        prefetch(adjacency.user_ticks, next_candidate * TICK_WIDTH)
        for column in range(0, USER_COUNT_WIDTH, 16):
            prefetch(adjacency.user_counts, next_candidate * USER_COUNT_WIDTH + column)
        for column in range(0, vectors.shape[1], 16):
            prefetch(vectors, next_candidate * vectors.shape[1] + column)

        output, own_slot = features[:, slot], accumulator.slot_by_user[candidate]
        for column in range(1, SUM_COUNT):
            output[column - 1] = sums[own_slot, column]
        # Scalars stay in registers, and an unvisited neighbor has the slot of zeros, so this loop has no branch.
        a = b = c = d = e = f = g = h = recent_walks = fresh_walks = np.float32(0)
        for edge in get_top_edges(contacts, candidate, MAX_AGGREGATED_EDGES):
            row, share = sums[accumulator.slot_by_user[np.uint32(contacts.neighbor[edge])]], contacts.share[edge]
            a, b, c, d = a + share * row[0], b + share * row[1], c + share * row[2], d + share * row[3]
            e, f, g, h = e + share * row[4], f + share * row[5], g + share * row[6], h + share * row[7]
            freshness = compute_freshness(now, last_ticks[edge], time_scale)
            recent_walks += freshness * row[RECENT_WALKS]
            fresh_walks += freshness * row[FRESH_WALKS]
        for column, value in enumerate((a, b, c, d, e, f, g, h, recent_walks, fresh_walks)):
            output[SUM_COUNT - 1 + column] = value

        counts, ticks = adjacency.user_counts[candidate], adjacency.user_ticks[candidate]
        _write_user_features(counts, ticks, clock_times, now, time_scale, output[USER_START:])
        lag = abs(ticks[LAST_TICK] - own_ticks[LAST_TICK])
        output[PAIR_START - 1] = _compute_recency(ticks[LAST_TICK] + lag, ticks[LAST_TICK], time_scale, 1)
        if query.is_stored and (sums[own_slot, CONTACT_RECENCY] or own_counts[DEGREE] > MAX_LISTED_EDGES):
            has_pairs = True
            _write_pair_features(state.pairs, adjacency, clock_times, now, time_scale, query.user, candidate, output)
        output[SIMILARITY], output[SIMILARITY + 1] = _compute_dot_products(query_vectors, vectors[candidate])
        for i in range(2):
            if ticks[SENT_TYPE + i]:
                output[SIMILARITY + 1 + i * TYPE_COUNT + ticks[SENT_TYPE + i]] = 1
    for column in range(SIMILARITY if has_pairs else PAIR_START):
        scale = WALK_SCALES[column] if column < USER_START else np.float32(1)
        _apply_log_scale(features[column, : len(candidates)], scale)


@kernel(inline="always")
def _compute_recency(now: int, tick: int, time_scale: int, offset: float) -> float:
    return time_scale / (now - tick + offset) if tick > UNTIMED_TICK else 0.0


@kernel(inline="always")
def _compute_clock_recency(clock_times: np.ndarray, now: int, tick: int) -> float:
    return 1 / (max(clock_times[now] - clock_times[tick], 0) + 1e-6) if tick > UNTIMED_TICK else 0.0


@subroutine
def _write_user_features(
    counts: np.ndarray, ticks: np.ndarray, clock_times: np.ndarray, now: int, time_scale: int, output: np.ndarray
) -> None:
    decays = compute_decays(now, ticks[LAST_TICK], time_scale)
    for block in range(0, RECENT_WEIGHT, SCALE_COUNT):
        for scale in range(SCALE_COUNT):
            output[block + scale] = 4 * decays[scale] * counts[block + scale]
    values = (
        4 * (counts[RECENT_WEIGHT] * decays[0] + MIN_EDGE_RECENCY * counts[STATIC_WEIGHT]),
        np.float64(counts[SENT_TOTAL] + counts[RECEIVED_TOTAL]),
        np.float64(counts[SENT_TOTAL]),
        np.float64(counts[RECEIVED_TOTAL]),
        np.float64(counts[DEGREE]),
        np.float64(counts[SENT_DEGREE]),
        _compute_recency(now, ticks[LAST_TICK], time_scale, 0.001 * time_scale),
        _compute_recency(now, ticks[FIRST_TICK], time_scale, 0.001 * time_scale),
        _compute_recency(now, ticks[LAST_SENT], time_scale, 1),
        _compute_recency(now, ticks[LAST_RECEIVED], time_scale, 1),
        _compute_clock_recency(clock_times, now, ticks[LAST_SENT]),
        _compute_clock_recency(clock_times, now, ticks[LAST_RECEIVED]),
    )
    for i, value in enumerate(values):
        output[RECENT_WEIGHT + i] = value


@subroutine
def _write_pair_features(
    pairs: PairTable,
    adjacency: Adjacency,
    clock_times: np.ndarray,
    now: int,
    time_scale: int,
    user: int,
    candidate: int,
    output: np.ndarray,
) -> None:
    pair, side = find_pair(pairs.keys, pairs.hash_slots, user, candidate), int(user > candidate)
    counts, ticks, start = pairs.counts[pair], pairs.ticks[pair], PAIR_START + PAIR_TOTALS
    decays = compute_decays(now, ticks[LAST_TICK], time_scale)
    output[start + 4] = _compute_recency(now, ticks[PREVIOUS_TICK], time_scale, 1)
    output[start + 5] = _compute_recency(now, ticks[FIRST_TICK], time_scale, 1)
    for direction in range(2):  # from the user, then to the user
        sender = direction ^ side
        for scale in range(SCALE_COUNT):
            output[PAIR_START + direction * SCALE_COUNT + scale] = (
                4 * decays[scale] * counts[sender * SCALE_COUNT + scale]
            )
        total, last_tick = counts[PAIR_TOTALS + sender], ticks[sender]
        output[start + direction] = 4 * total
        output[start + 2 + direction] = _compute_recency(now, last_tick, time_scale, 1)
        output[start + 6 + direction] = 100 * total / (1 + adjacency.user_counts[user, SENT_TOTAL + direction])
        # Whether this pair's last event is also the last one of the user, and of the candidate.
        user_tick, candidate_tick = (
            adjacency.user_ticks[user, direction],
            adjacency.user_ticks[candidate, 1 - direction],
        )
        output[start + 8 + direction] = _compute_recency(user_tick, last_tick, time_scale, 1)
        output[start + 10 + direction] = _compute_recency(candidate_tick, last_tick, time_scale, 1)
        output[start + 12 + direction] = _compute_clock_recency(clock_times, now, last_tick)
    last_type = ticks[SENT_TYPE] if ticks[LAST_SENT] >= ticks[LAST_RECEIVED] else ticks[RECEIVED_TYPE]
    if last_type:
        output[SIMILARITY + 1 + 2 * TYPE_COUNT + last_type] = 1


@subroutine
def _write_context(
    adjacency: Adjacency,
    sources: Adjacency,
    row: int,
    counters: np.ndarray,
    clock_times: np.ndarray,
    vectors: np.ndarray,
    query_vectors: np.ndarray,
    context: np.ndarray,
) -> None:
    mean_vector = query_vectors[1]
    context[:], mean_vector[:], ticks = 0, 0, sources.user_ticks[row]
    _write_user_features(sources.user_counts[row], ticks, clock_times, counters[NOW], counters[TIME_SCALE], context)
    for i, count in enumerate(RATE_WINDOWS):
        context[USER_WIDTH + i] = _compute_clock_recency(clock_times, counters[NOW], counters[NOW] - count)
    _apply_log_scale(context[: USER_WIDTH + len(RATE_WINDOWS)], np.float32(1))
    for edge in get_top_edges(sources.contacts, row, MAX_AGGREGATED_EDGES):
        share, neighbor = sources.contacts.share[edge], sources.contacts.neighbor[edge]
        vector = vectors[neighbor]
        for i in range(len(vector)):
            mean_vector[i] += share * vector[i]
        for i, column in enumerate(CONTACT_ACTIVITY_COLUMNS):
            context[USER_WIDTH + len(RATE_WINDOWS) + i] += share * adjacency.contacts.activity[neighbor, column]
    norm = np.sqrt(_compute_dot_products(query_vectors, mean_vector)[1] + np.float32(1e-12))
    for i in range(len(mean_vector)):
        mean_vector[i] /= norm
    for i in range(2):
        if ticks[SENT_TYPE + i]:
            context[CONTEXT_WIDTH - 1 - (2 - i) * TYPE_COUNT + ticks[SENT_TYPE + i]] = 1


@kernel(_nrt=False, fastmath={"reassoc", "contract"})
def _compute_dot_products(rows: np.ndarray, vector: np.ndarray) -> tuple[np.float32, np.float32]:
    first = second = np.float32(0)
    for i in range(len(vector)):
        first, second = first + rows[0, i] * vector[i], second + rows[1, i] * vector[i]
    return first, second


@subroutine
def _apply_log_scale(values: np.ndarray, scale: np.float32) -> None:
    """Compute log(1 + ``scale`` · ``values``) inplace, to within 2e-5. Unlike libm's logarithm, this vectorizes."""
    one = np.float32(1)
    for i in range(len(values)):
        bits = np.int32(bitcast(one + scale * values[i]))
        mantissa = bitcast(np.int32(bits & 0x007FFFFF | 0x3F800000))
        z = (mantissa - one) / (mantissa + one)
        square = z * z
        series = np.float32(2) + square * (
            np.float32(2 / 3) + square * (np.float32(2 / 5) + square * np.float32(2 / 7))
        )
        values[i] = np.float32(np.int32((bits >> 23) - 127)) * np.float32(np.log(2)) + z * series
