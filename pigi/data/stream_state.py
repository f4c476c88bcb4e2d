"""The arrays of the event stream, and the kernels that update them in constant time per event.

Time is measured in ticks: an event's tick is the number of events before it, so results do not depend on the time
unit or on the event rate. Ages and half-lives are fractions of the training log's length, the ``TIME_SCALE``.
A user's counts are the sum of their pairs' contributions, so the order in which events arrive does not matter.
"""

import math
from typing import NamedTuple

import numpy as np

from linkpred.runtime.intrinsics import prefetch
from linkpred.runtime.jit import kernel, subroutine
from pigi.data.contacts import MIN_EDGE_RECENCY, Contacts

# Each half-life is a fifth of the previous one, so one exponential gives all decay factors.
HALF_LIVES = (0.25, 0.05, 0.01, 0.002, 0.0004, 0.00008)
SCALE_COUNT = len(HALF_LIVES)
UNTIMED_TICK = 1  # of a row without a time; 0 means that there is no event
UNTIMED_AGE = 1e4
MAX_LISTED_EDGES = 256  # per user: the strongest, which are all that a query or the encoder reads
MAX_LIST_CAPACITY = 320  # the excess amortizes the sort that evicts edges
RANKING_LENGTH = 256
PREFETCH_EVENTS = 8

# The entries of StreamState.counters.
NOW, TIME_SCALE, PAIR_COUNT, EDGE_COUNT = range(4)
# The columns of user_counts. The first five are blocks of SCALE_COUNT counts, decayed to the user's LAST_TICK.
SENT, RECEIVED, NEW_RECEIVED, NEW_CONTACTS, ACTIVE_CONTACTS, RECENT_WEIGHT = range(0, 6 * SCALE_COUNT, SCALE_COUNT)
STATIC_WEIGHT, SENT_TOTAL, RECEIVED_TOTAL, DEGREE, SENT_DEGREE, USER_COUNT_WIDTH = range(31, 37)
# The columns of user_ticks and pair_ticks. A pair's directions are those of its smaller user.
LAST_SENT, LAST_RECEIVED, SENT_TYPE, RECEIVED_TYPE, FIRST_TICK, LAST_TICK = range(6)
LIST_CAPACITY, IS_STALE = 6, 7  # of a user
PREVIOUS_TICK, FIRST_RECEIVERS = 6, 7  # of a pair: its second latest tick, and a bit per side
TICK_WIDTH = 8
# pair_counts has the blocks SENT and RECEIVED, followed by their totals.
PAIR_TOTALS, PAIR_COUNT_WIDTH = 2 * SCALE_COUNT, 2 * SCALE_COUNT + 2
# The rows of edge_table. The leading ones are state, and the others are derived when a list is refreshed.
EDGE_COLUMNS = (
    *("neighbor", "first_tick", "last_tick", "interactions", "sent_fraction"),
    *("first_age", "last_age", "share", "recency_share"),
)
EDGE_FIRST_TICK, EDGE_LAST_TICK, INTEGER_EDGE_COLUMNS, STATE_EDGE_COLUMNS = 1, 2, 3, 5
RANKINGS = ("last_received", "last_sent", "new_received_short_term", "new_received", "active_contacts", "degree")


class Events(NamedTuple):
    """The columns of a ``Log``, with ticks instead of times."""

    source: np.ndarray
    target: np.ndarray
    tick: np.ndarray
    interactions: np.ndarray
    direction: np.ndarray
    type: np.ndarray


class Adjacency(NamedTuple):
    """The users' statistics, and their strongest edges. The edge arrays are rows of ``edge_table``.

    Attributes:
        contacts: Each user's list and activity, as of the user's last change.
        sent_fraction: The fraction of an edge's interactions that its user initiated.
        recency_share: Sums to 1 over a list, and is about proportional to 1 / the edge's rank by recency.
    """

    contacts: Contacts
    edge_table: np.ndarray
    sent_fraction: np.ndarray
    recency_share: np.ndarray
    user_counts: np.ndarray
    user_ticks: np.ndarray


class PairTable(NamedTuple):
    """One row per pair of contacts, and a hash table of the rows. Row 0, all zeros, stands for every other pair."""

    keys: np.ndarray
    counts: np.ndarray
    ticks: np.ndarray
    hash_slots: np.ndarray


class StreamState(NamedTuple):
    """All arrays of an ``EventStream``.

    Attributes:
        ranked_users: For each of ``RANKINGS``, the top recommendable users, padded with -1.
        ranking_keys: Their keys. A key only changes with its user's events, since all counts decay alike.
        clock_times: The time of each tick, as a fraction of the training log's duration.
    """

    adjacency: Adjacency
    pairs: PairTable
    is_recommendable: np.ndarray
    ranked_users: np.ndarray
    ranking_keys: np.ndarray
    counters: np.ndarray
    clock_times: np.ndarray


@kernel(inline="always")
def compute_age(now: int, tick: int, time_scale: int) -> float:
    return (now - tick) / time_scale if tick > UNTIMED_TICK else UNTIMED_AGE


@subroutine
def compute_decays(now: int, tick: int, time_scale: int) -> tuple[float, ...]:
    """Return the decay factor from ``tick`` to ``now`` for each of ``HALF_LIVES``."""
    exponent = compute_age(now, tick, time_scale) / HALF_LIVES[0]
    a = 1.0 if exponent == 0 else math.exp(-math.log(2) * exponent) if exponent < 40 else 0.0
    # Small factors are flushed to zero, because subnormal numbers are slow.
    b = (a * a) * (a * a) * a * (a > 0.01)
    c = (b * b) * (b * b) * b * (b > 0.01)
    d = (c * c) * (c * c) * c * (c > 0.01)
    e = (d * d) * (d * d) * d * (d > 0.01)
    return a, b, c, d, e, (e * e) * (e * e) * e * (e > 0.01)


@kernel(inline="always")
def _find_hash_slot(keys: np.ndarray, hash_slots: np.ndarray, key: int) -> int:
    """Return the slot of ``key``, or the empty one where it belongs, by linear probing."""
    slot = _hash_key(key, len(hash_slots))
    while hash_slots[slot] and keys[hash_slots[slot]] != key:
        slot = (slot + 1) & (len(hash_slots) - 1)
    return slot


@kernel(inline="always")
def _hash_key(key: int, slot_count: int) -> int:
    return (key ^ key >> 29) * 0x2545F4914F6CDD1D >> 31 & (slot_count - 1)


@subroutine
def find_pair(keys: np.ndarray, hash_slots: np.ndarray, first: int, second: int) -> int:
    """Return the row of a pair in its ``PairTable``, or 0."""
    return hash_slots[_find_hash_slot(keys, hash_slots, min(first, second) << 32 | max(first, second))]


@kernel(_nrt=False)
def find_pairs(keys: np.ndarray, hash_slots: np.ndarray, queries: np.ndarray, rows: np.ndarray) -> None:
    """Write the row of each key of ``queries`` to ``rows``."""
    for i in range(len(queries)):
        rows[i] = hash_slots[_find_hash_slot(keys, hash_slots, queries[i])]


@kernel(_nrt=False)
def fill_hash_table(keys: np.ndarray, hash_slots: np.ndarray) -> None:
    for pair in range(1, len(keys)):
        prefetch(hash_slots, _hash_key(keys[min(pair + PREFETCH_EVENTS, len(keys) - 1)], len(hash_slots)))
        hash_slots[_find_hash_slot(keys, hash_slots, keys[pair])] = pair


@kernel(_nrt=False)
def apply_events(state: StreamState, events: Events, start: int, stop: int) -> None:
    """Apply the rows ``start:stop``, for which there must be capacity. ``refresh_users`` must follow."""
    adjacency, pairs, counters = state.adjacency, state.pairs, state.counters
    for row in range(start, stop):
        next_row = min(row + PREFETCH_EVENTS, stop - 1)
        source, target = np.int64(events.source[next_row]), np.int64(events.target[next_row])
        prefetch(pairs.hash_slots, _hash_key(source << 32 | target, len(pairs.hash_slots)))
        for user in (source, target):
            prefetch(adjacency.user_ticks, user * TICK_WIDTH)
            for column in range(0, USER_COUNT_WIDTH, 16):
                prefetch(adjacency.user_counts, user * USER_COUNT_WIDTH + column)

        source, target, tick = np.int64(events.source[row]), np.int64(events.target[row]), np.int64(events.tick[row])
        slot = _find_hash_slot(pairs.keys, pairs.hash_slots, source << 32 | target)
        pair = np.int64(pairs.hash_slots[slot])
        if pair:
            for side, user in enumerate((source, target)):
                _add_contribution(
                    adjacency.user_counts[user],
                    adjacency.user_ticks[user],
                    pairs.counts[pair],
                    pairs.ticks[pair],
                    side,
                    -1.0,
                    counters[TIME_SCALE],
                )
        else:
            pair = pairs.hash_slots[slot] = counters[PAIR_COUNT]
            pairs.keys[pair], counters[PAIR_COUNT] = source << 32 | target, pair + 1
        counters[NOW] = max(counters[NOW], tick)
        count, direction, event_type = np.float64(events.interactions[row]), events.direction[row], events.type[row]
        _update_pair(pairs.counts[pair], pairs.ticks[pair], tick, count, direction, event_type, counters[TIME_SCALE])
        for side, user in enumerate((source, target)):
            _attach_pair(adjacency, counters, pairs.counts[pair], pairs.ticks[pair], user, source + target - user, side)


@subroutine
def _update_pair(
    counts: np.ndarray, ticks: np.ndarray, tick: int, count: float, direction: int, event_type: int, time_scale: int
) -> None:
    """An event of unknown direction counts half in each."""
    last_tick = max(np.int64(ticks[LAST_TICK]), tick)
    old_decays = compute_decays(last_tick, ticks[LAST_TICK], time_scale)
    decays = compute_decays(last_tick, tick, time_scale)
    if tick != ticks[LAST_TICK]:
        ticks[PREVIOUS_TICK] = max(ticks[PREVIOUS_TICK], min(ticks[LAST_TICK], tick))
    if tick < ticks[FIRST_TICK] or not ticks[FIRST_TICK]:
        ticks[FIRST_TICK], ticks[FIRST_RECEIVERS] = tick, 0
    ticks[LAST_TICK] = last_tick
    for side in range(2):
        amount = count * (1 + direction * (1 - 2 * side)) / 2
        for scale in range(SCALE_COUNT):
            column = side * SCALE_COUNT + scale
            counts[column] = counts[column] * old_decays[scale] + amount * decays[scale]
        if amount > 0:
            counts[PAIR_TOTALS + side] += amount
            _update_latest(ticks, side, tick, event_type)
            if tick == ticks[FIRST_TICK]:
                ticks[FIRST_RECEIVERS] |= 2 >> side


@kernel(inline="always")
def _update_latest(ticks: np.ndarray, direction: int, tick: int, event_type: int) -> None:
    """Of simultaneous events, the largest type is kept."""
    if tick > ticks[direction] or (tick == ticks[direction] and event_type > ticks[SENT_TYPE + direction]):
        ticks[direction], ticks[SENT_TYPE + direction] = tick, event_type


@subroutine
def _add_contribution(
    counts: np.ndarray,
    ticks: np.ndarray,
    pair_counts: np.ndarray,
    pair_ticks: np.ndarray,
    side: int,
    sign: float,
    time_scale: int,
) -> None:
    """Add ``sign`` times a pair to the ``counts`` and ``ticks`` of its user on ``side``."""
    if pair_ticks[LAST_TICK] > ticks[LAST_TICK]:
        decays = compute_decays(pair_ticks[LAST_TICK], ticks[LAST_TICK], time_scale)
        for block in range(0, RECENT_WEIGHT, SCALE_COUNT):
            for scale in range(SCALE_COUNT):
                counts[block + scale] *= decays[scale]
        counts[RECENT_WEIGHT] *= decays[0]
        ticks[LAST_TICK] = pair_ticks[LAST_TICK]
    last_decays = compute_decays(ticks[LAST_TICK], pair_ticks[LAST_TICK], time_scale)
    first_decays = compute_decays(ticks[LAST_TICK], pair_ticks[FIRST_TICK], time_scale)
    is_first_receiver = pair_ticks[FIRST_RECEIVERS] >> side & 1
    for scale in range(SCALE_COUNT):
        counts[SENT + scale] += sign * last_decays[scale] * pair_counts[side * SCALE_COUNT + scale]
        counts[RECEIVED + scale] += sign * last_decays[scale] * pair_counts[(1 - side) * SCALE_COUNT + scale]
        counts[NEW_RECEIVED + scale] += sign * first_decays[scale] * is_first_receiver
        counts[NEW_CONTACTS + scale] += sign * first_decays[scale]
        counts[ACTIVE_CONTACTS + scale] += sign * last_decays[scale]
    sent, received = pair_counts[PAIR_TOTALS + side], pair_counts[PAIR_TOTALS + 1 - side]
    weight = _compute_edge_weight(sent + received)
    counts[RECENT_WEIGHT] += sign * weight * last_decays[0]
    counts[STATIC_WEIGHT] += sign * weight
    counts[SENT_TOTAL] += sign * sent
    counts[RECEIVED_TOTAL] += sign * received
    counts[DEGREE] += sign
    counts[SENT_DEGREE] += sign * (sent > 0)
    if sign < 0:
        return
    for column in range(USER_COUNT_WIDTH):  # a subtraction may round below zero
        counts[column] = counts[column] if counts[column] > np.float32(1e-20) else np.float32(0)
    for direction in range(2):
        _update_latest(ticks, direction, pair_ticks[direction ^ side], pair_ticks[SENT_TYPE + (direction ^ side)])
    ticks[FIRST_TICK] = min(ticks[FIRST_TICK], pair_ticks[FIRST_TICK]) if ticks[FIRST_TICK] else pair_ticks[FIRST_TICK]


@kernel(inline="always")
def _compute_edge_weight(interactions: float) -> float:
    return 1.0 if interactions == 1 else math.log(np.float32(1 + max(interactions, 0.01))) / math.log(2)


@subroutine
def _attach_pair(
    adjacency: Adjacency,
    counters: np.ndarray,
    pair_counts: np.ndarray,
    pair_ticks: np.ndarray,
    user: int,
    neighbor: int,
    side: int,
) -> None:
    """Add a pair to the counts of ``user``, and write it to their list."""
    contacts, table, ticks = adjacency.contacts, adjacency.edge_table, adjacency.user_ticks[user]
    _add_contribution(adjacency.user_counts[user], ticks, pair_counts, pair_ticks, side, 1.0, counters[TIME_SCALE])
    edge, start = contacts.stop[user] - 1, contacts.start[user]
    while edge >= start and contacts.neighbor[edge] != neighbor:
        edge -= 1
    if edge < start:
        length = contacts.stop[user] - start
        if length == MAX_LIST_CAPACITY:
            _sort_list(adjacency, counters, user)
        elif length >= ticks[LIST_CAPACITY]:
            new_start, ticks[LIST_CAPACITY] = counters[EDGE_COUNT], min(max(2 * length, 2), MAX_LIST_CAPACITY)
            for column in range(STATE_EDGE_COLUMNS):
                for offset in range(length):
                    table[column, new_start + offset] = table[column, start + offset]
            contacts.start[user], contacts.stop[user] = new_start, new_start + length
            counters[EDGE_COUNT] += ticks[LIST_CAPACITY]
        edge = contacts.stop[user]
        contacts.neighbor[edge], contacts.stop[user] = neighbor, edge + 1
    table[EDGE_FIRST_TICK, edge], table[EDGE_LAST_TICK, edge] = pair_ticks[FIRST_TICK], pair_ticks[LAST_TICK]
    contacts.interactions[edge] = pair_counts[PAIR_TOTALS] + pair_counts[PAIR_TOTALS + 1]
    adjacency.sent_fraction[edge] = pair_counts[PAIR_TOTALS + side] / contacts.interactions[edge]
    ticks[IS_STALE] = 1


@subroutine
def _sort_list(adjacency: Adjacency, counters: np.ndarray, user: int) -> None:
    """Set ``share`` to each edge's weight, sort the list by it and then by neighbor, and truncate the list."""
    contacts, table = adjacency.contacts, adjacency.edge_table
    start, stop, share = contacts.start[user], contacts.stop[user], contacts.share
    for edge in range(start, stop):
        age = compute_age(counters[NOW], table[EDGE_LAST_TICK, edge], counters[TIME_SCALE])
        decay = math.exp(np.float32(-math.log(2) / HALF_LIVES[0] * min(age, 10)))
        weight = np.float32(_compute_edge_weight(contacts.interactions[edge]) * (decay + MIN_EDGE_RECENCY))
        # Insertion sort, since the list was sorted before the last events.
        neighbor, first_tick, last_tick = table[0, edge], table[1, edge], table[2, edge]
        interactions, sent_fraction, position = table[3, edge], table[4, edge], edge
        while position > start and (
            share[position - 1] < weight or (share[position - 1] == weight and table[0, position - 1] > neighbor)
        ):
            share[position] = share[position - 1]
            for column in range(STATE_EDGE_COLUMNS):
                table[column, position] = table[column, position - 1]
            position -= 1
        table[0, position], table[1, position], table[2, position] = neighbor, first_tick, last_tick
        table[3, position], table[4, position], share[position] = interactions, sent_fraction, weight
    contacts.stop[user] = min(stop, start + MAX_LISTED_EDGES)


@kernel(_nrt=False)
def refresh_users(state: StreamState, users: np.ndarray) -> None:
    """Recompute the derived columns, the activity and the ranking keys of the stale ones of ``users``."""
    adjacency, contacts = state.adjacency, state.adjacency.contacts
    now, time_scale = state.counters[NOW], state.counters[TIME_SCALE]
    first_ticks, last_ticks = adjacency.edge_table[EDGE_FIRST_TICK], adjacency.edge_table[EDGE_LAST_TICK]
    for user in users:
        counts, ticks = adjacency.user_counts[user], adjacency.user_ticks[user]
        if not ticks[IS_STALE]:
            continue
        ticks[IS_STALE] = 0
        _sort_list(adjacency, state.counters, user)
        start, stop, decays = (
            contacts.start[user],
            contacts.stop[user],
            compute_decays(now, ticks[LAST_TICK], time_scale),
        )
        total_weight = counts[RECENT_WEIGHT] * decays[0] + MIN_EDGE_RECENCY * counts[STATIC_WEIGHT]
        total_lag = total_recency = 0.0
        for edge in range(start, stop):
            contacts.first_age[edge] = compute_age(now, first_ticks[edge], time_scale)
            contacts.last_age[edge] = compute_age(now, last_ticks[edge], time_scale)
            contacts.share[edge] /= max(total_weight, contacts.share[edge])
            adjacency.recency_share[edge] = min(ticks[LAST_TICK] - last_ticks[edge], time_scale)
            if last_ticks[edge] == UNTIMED_TICK:
                adjacency.recency_share[edge] = time_scale
            total_lag += adjacency.recency_share[edge]
        mean_interval = 1 + total_lag / max(stop - start, 1) ** 2 / 2
        for edge in range(start, stop):
            adjacency.recency_share[edge] = mean_interval / (mean_interval + adjacency.recency_share[edge])
            total_recency += adjacency.recency_share[edge]
        for edge in range(start, stop):
            adjacency.recency_share[edge] /= total_recency

        activity = contacts.activity[user]  # the columns of ACTIVITY
        activity[0], activity[1], activity[2] = (
            counts[DEGREE],
            counts[SENT_TOTAL] + counts[RECEIVED_TOTAL],
            4 * total_weight,
        )
        for scale in range(3):
            activity[5 - scale] = 4 * counts[ACTIVE_CONTACTS + scale] * decays[scale]
            activity[8 - scale] = 4 * counts[NEW_CONTACTS + scale] * decays[scale]
        activity[9] = 1 / (compute_age(now, ticks[LAST_TICK], time_scale) + 0.001)
        activity[10] = 1 / (compute_age(now, ticks[FIRST_TICK], time_scale) + 0.001)
        for column in range(len(activity)):
            activity[column] = math.log(np.float32(1) + activity[column]) / 2
        if state.is_recommendable[user]:
            _update_rankings(state.ranked_users, state.ranking_keys, counts, ticks, user, time_scale)


@subroutine
def _update_rankings(
    ranked_users: np.ndarray,
    ranking_keys: np.ndarray,
    counts: np.ndarray,
    ticks: np.ndarray,
    user: int,
    time_scale: int,
) -> None:
    def compute_key(block: int, scale: int) -> float:
        """The tick at which the count will have decayed to 1."""
        count = np.float64(counts[block + scale])
        return ticks[LAST_TICK] + math.log2(count) * HALF_LIVES[scale] * time_scale if count > 0 else -np.inf

    new_keys = (
        np.float64(ticks[LAST_RECEIVED]) if ticks[LAST_RECEIVED] > UNTIMED_TICK else -np.inf,
        np.float64(ticks[LAST_SENT]) if ticks[LAST_SENT] > UNTIMED_TICK else -np.inf,
        compute_key(NEW_RECEIVED, 3),
        compute_key(NEW_RECEIVED, 2),
        compute_key(ACTIVE_CONTACTS, 1),
        np.float64(counts[DEGREE]) if counts[DEGREE] else -np.inf,
    )
    for ranking, key in enumerate(new_keys):
        users, keys, position = ranked_users[ranking], ranking_keys[ranking], 0
        if key == -np.inf or key < keys[-1] or (key == keys[-1] and user > users[-1]):
            continue
        while position < len(users) - 1 and users[position] != user and users[position] >= 0:
            position += 1
        if users[position] == user and key <= keys[position]:
            continue
        while position and (keys[position - 1] < key or (keys[position - 1] == key and users[position - 1] > user)):
            users[position], keys[position] = users[position - 1], keys[position - 1]
            position -= 1
        users[position], keys[position] = user, key


@kernel(_nrt=False)
def rebuild_rankings(state: StreamState) -> None:
    state.ranked_users[:], state.ranking_keys[:] = -1, -np.inf
    for user in range(len(state.is_recommendable)):
        if state.is_recommendable[user]:
            counts, ticks = state.adjacency.user_counts[user], state.adjacency.user_ticks[user]
            _update_rankings(state.ranked_users, state.ranking_keys, counts, ticks, user, state.counters[TIME_SCALE])


@kernel(_nrt=False)
def find_incident_pairs(keys: np.ndarray, is_selected: np.ndarray, is_incident: np.ndarray) -> None:
    """Mark the ``keys`` that contain a user of the mask ``is_selected``."""
    for pair in range(1, len(keys)):
        is_incident[pair] = is_selected[keys[pair] >> 32] | is_selected[keys[pair] & 0xFFFFFFFF]


@kernel(_nrt=False)
def reattach_pairs(state: StreamState, pair_rows: np.ndarray, is_cleared: np.ndarray) -> None:
    """Add the pairs of ``pair_rows`` to those of their users whose counts and list have been cleared."""
    for pair in pair_rows:
        source, target = state.pairs.keys[pair] >> 32, state.pairs.keys[pair] & 0xFFFFFFFF
        for side, user in enumerate((source, target)):
            if is_cleared[user]:
                counts, ticks = state.pairs.counts[pair], state.pairs.ticks[pair]
                _attach_pair(state.adjacency, state.counters, counts, ticks, user, source + target - user, side)


@kernel(_nrt=False)
def compute_popularity(adjacency: Adjacency, counters: np.ndarray, popularity: np.ndarray) -> None:
    for user in range(len(popularity)):
        decay = compute_decays(counters[NOW], adjacency.user_ticks[user, LAST_TICK], counters[TIME_SCALE])[1]
        counts = adjacency.user_counts[user]
        popularity[user] = counts[ACTIVE_CONTACTS + 1] * decay + 0.001 * (counts[DEGREE] + 1)
