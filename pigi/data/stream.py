"""The streaming state of a log: decayed counts per user, pair and direction. Training and ``add`` share it."""

from collections.abc import Mapping

import numpy as np

from linkpred.runtime.growable_array import ensure_capacity, resize_arrays
from linkpred.runtime.pair_keys import pack_pairs, unpack_pairs
from linkpred.runtime.transaction import UndoLog
from pigi.data import stream_state as kernels
from pigi.data.contacts import ACTIVITY, Contacts
from pigi.data.log import Log
from pigi.data.stream_state import (
    DEGREE,
    EDGE_COLUMNS,
    EDGE_COUNT,
    INTEGER_EDGE_COLUMNS,
    IS_STALE,
    LAST_TICK,
    LIST_CAPACITY,
    MAX_LISTED_EDGES,
    NOW,
    PAIR_COUNT,
    PAIR_COUNT_WIDTH,
    RANKING_LENGTH,
    RANKINGS,
    TICK_WIDTH,
    TIME_SCALE,
    UNTIMED_TICK,
    USER_COUNT_WIDTH,
    Adjacency,
    Events,
    PairTable,
    StreamState,
)

EVENTS_PER_CHUNK = 1 << 18  # capacity is reserved as if each event of a chunk created a pair
EDGES_PER_PAIR = 8  # two lists, each at most twice its length, plus the smaller copies left by doubling
USER_ARRAYS = "start", "stop", "activity", "user_counts", "user_ticks", "is_recommendable"
PAIR_ARRAYS = "pair_keys", "pair_counts", "pair_ticks"


def create_events(log: Log, ticks: np.ndarray) -> Events:
    return Events(log.source, log.target, ticks, log.count, log.direction, log.type)


class EventStream:
    """Owns a ``StreamState``: it grows the arrays, and records changes in an undo log.

    Args:
        arrays: The result of ``to_arrays``. It is not validated.
        clock_times: See ``StreamState``. It must cover every tick of ``arrays``, and of later events.
    """

    state: StreamState

    def __init__(self, arrays: Mapping[str, np.ndarray], clock_times: np.ndarray) -> None:
        arrays = {**arrays, "clock_times": ensure_capacity([clock_times])[0]}
        self._arrays = dict(arrays) | dict(
            zip(USER_ARRAYS, ensure_capacity(map(arrays.__getitem__, USER_ARRAYS)), strict=True)
        )
        self._reallocate_arrays(len(arrays["pair_keys"]) * 3 // 2)

    @classmethod
    def create_empty(cls, is_recommendable: np.ndarray, time_scale: int, clock_times: np.ndarray) -> EventStream:
        """Return a stream without events. Half-lives are fractions of ``time_scale`` ticks."""
        arrays = get_empty_arrays(len(is_recommendable))
        arrays["is_recommendable"][:], arrays["counters"][TIME_SCALE] = is_recommendable, max(time_scale, 1)
        return cls(arrays, clock_times)

    @property
    def contacts(self) -> Contacts:
        """Each user's ``MAX_LISTED_EDGES`` strongest edges."""
        return self.state.adjacency.contacts

    @property
    def is_recommendable(self) -> np.ndarray:
        return self.state.is_recommendable

    @property
    def degree(self) -> np.ndarray:
        return self.state.adjacency.user_counts[:, DEGREE]

    @property
    def now(self) -> int:
        """The tick of the latest event."""
        return int(self.state.counters[NOW])

    @property
    def time_scale(self) -> int:
        return int(self.state.counters[TIME_SCALE])

    def compute_popularity(self) -> np.ndarray:
        """Return the unnormalized prior probability of contacting each user; 0 if they are not recommendable."""
        popularity = np.empty(len(self.is_recommendable), np.float32)
        kernels.compute_popularity(self.state.adjacency, self.state.counters, popularity)
        return popularity * self.is_recommendable

    def find_popular_users(self) -> np.ndarray:
        """Return the top 5% of the users, at most ``RANKING_LENGTH``, by recent contacts and by all contacts."""
        return self.state.ranked_users[RANKINGS.index("active_contacts") :, : len(self.degree) // 20]

    def find_pairs(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return the row of each pair in ``state.pairs``; 0 if the two users have no event."""
        keys, rows = pack_pairs(np.minimum(first, second), np.maximum(first, second)), np.empty(len(second), np.int64)
        kernels.find_pairs(self.state.pairs.keys, self.state.pairs.hash_slots, keys, rows)
        return rows * (self.state.pairs.ticks[rows, LAST_TICK] > 0)

    def find_contacts(self, users: np.ndarray, others: np.ndarray, is_directed: bool) -> np.ndarray:
        """Return a mask of the ``others`` who are contacts of ``users``; if ``is_directed``, contacted by them."""
        columns = (users > others).view(np.int8) if is_directed else LAST_TICK
        return self.state.pairs.ticks[self.find_pairs(users, others), columns] > 0

    def find_neighbors(self, users: np.ndarray) -> np.ndarray:
        """Return all contacts of ``users`` that are not in ``users``, sorted."""
        if (self.degree[users] <= MAX_LISTED_EDGES).all():
            return np.setdiff1d(self.contacts.select_users(users).to_edges().neighbor, users).astype(np.int64)
        return np.setdiff1d(unpack_pairs(self.state.pairs.keys[self._find_incident_pairs(users)]), users)

    def find_mutual_contacts(self, first: int, second: int) -> np.ndarray:
        """Return the contacts of both users, in time proportional to the smaller degree unless both are hubs."""
        first, second = sorted((first, second), key=self.degree.item)
        is_listed = self.degree[first] <= MAX_LISTED_EDGES
        neighbors = self.contacts.get_neighbors(first) if is_listed else self.find_neighbors(np.array([first]))
        return neighbors[self.find_pairs(np.array([second]), neighbors) > 0]

    def add_users(self, is_recommendable: np.ndarray) -> None:
        """Append one user without events per entry of ``is_recommendable``. Only attributes are rebound."""
        old_count = len(self.is_recommendable)
        columns = resize_arrays(map(self._arrays.__getitem__, USER_ARRAYS), old_count + len(is_recommendable))
        self._bind_arrays(dict(zip(USER_ARRAYS, columns, strict=True)))
        self.is_recommendable[old_count:] = is_recommendable

    def extend_clock(self, ticks: np.ndarray, clock_times: np.ndarray) -> None:
        """Append the times of the ascending ``ticks``, which are later than ``now``. Only attributes are rebound."""
        start, (all_times,) = self.now + 1, resize_arrays([self.state.clock_times], ticks[-1] + 1)
        all_times[start:] = clock_times[ticks.searchsorted(np.arange(start, len(all_times)))]
        self._arrays, self.state = self._arrays | {"clock_times": all_times}, self.state._replace(clock_times=all_times)

    def add_events(self, events: Events, users: np.ndarray | None = None, undo_log: UndoLog | None = None) -> None:
        """Apply ``events``, of any ticks and in any order. ``users``, by default all, must include their endpoints."""
        event_count, users = len(events.tick), np.arange(len(self.is_recommendable)) if users is None else users
        if undo_log:
            self._record_state(users, self.find_pairs(events.source, events.target), undo_log)
        for start in range(0, event_count, EVENTS_PER_CHUNK):
            self.reserve_pairs(min(EVENTS_PER_CHUNK, event_count - start))
            kernels.apply_events(self.state, events, start, min(start + EVENTS_PER_CHUNK, event_count))
        kernels.refresh_users(self.state, users)

    def remove_users(self, users: np.ndarray, neighbors: np.ndarray, undo_log: UndoLog) -> None:
        """Delete the pairs of ``users``, and recompute all of their ``neighbors`` from the remaining pairs."""
        changed_users, removed_pairs = np.concatenate([users, neighbors]), self._find_incident_pairs(users)
        self._record_state(changed_users, removed_pairs, undo_log)
        state, contacts, is_cleared = self.state, self.contacts, np.zeros(len(self.is_recommendable), bool)
        state.pairs.counts[removed_pairs] = state.pairs.ticks[removed_pairs] = 0
        state.adjacency.user_counts[changed_users] = state.adjacency.user_ticks[changed_users, :LIST_CAPACITY] = 0
        state.adjacency.user_ticks[changed_users, IS_STALE] = 1
        contacts.stop[changed_users], state.is_recommendable[users] = contacts.start[changed_users], False
        is_cleared[changed_users] = True
        kernels.reattach_pairs(state, self._find_incident_pairs(neighbors), is_cleared)
        kernels.refresh_users(state, changed_users)
        if is_cleared[state.ranked_users[state.ranked_users >= 0]].any():
            kernels.rebuild_rankings(state)

    def reserve_pairs(self, count: int) -> None:
        """Ensure the capacity for ``count`` more pairs, in amortized constant time."""
        if (required_count := self.state.counters[PAIR_COUNT] + count) > len(self.state.pairs.keys):
            self._reallocate_arrays(required_count * 2)

    def to_arrays(self, is_live: np.ndarray | None = None) -> dict[str, np.ndarray]:
        """Return a copy of the state without unused capacity, for the users of the mask ``is_live``, by default all."""
        is_live = np.ones(len(self.is_recommendable), bool) if is_live is None else is_live
        new_rows = np.append(is_live.cumsum(dtype=np.int32) - 1, np.int32(-1))
        pair_rows = np.append(0, np.flatnonzero(self.state.pairs.ticks[: self.state.counters[PAIR_COUNT], LAST_TICK]))
        arrays = {name: self._arrays[name].compress(is_live, 0) for name in USER_ARRAYS}
        arrays |= {name: self._arrays[name].take(pair_rows, 0) for name in PAIR_ARRAYS}
        arrays |= {name: self._arrays[name].copy() for name in ("ranking_keys", "counters")}
        arrays["pair_keys"][1:] = pack_pairs(*(new_rows[users] for users in unpack_pairs(arrays["pair_keys"][1:])))
        arrays["ranked_users"] = new_rows[self.state.ranked_users].astype(np.int64)
        lists = self.contacts.select_users(is_live)
        edge_table = arrays["edge_table"] = self._arrays["edge_table"].take(lists.find_top_edges()[1], 1)
        edge_table[0], arrays["stop"] = new_rows[edge_table[0]], lists.degree.cumsum()
        arrays["start"], arrays["user_ticks"][:, LIST_CAPACITY] = arrays["stop"] - lists.degree, lists.degree
        arrays["counters"][[PAIR_COUNT, EDGE_COUNT]] = len(pair_rows), edge_table.shape[1]
        return arrays

    def _find_incident_pairs(self, users: np.ndarray) -> np.ndarray:
        pairs, pair_count = self.state.pairs, self.state.counters[PAIR_COUNT]
        is_selected, is_incident = np.zeros(len(self.is_recommendable), bool), np.zeros(pair_count, bool)
        is_selected[users] = True
        kernels.find_incident_pairs(pairs.keys[:pair_count], is_selected, is_incident)
        rows = np.flatnonzero(is_incident)
        return rows[pairs.ticks[rows, LAST_TICK] > 0]

    def _record_state(self, users: np.ndarray, pair_rows: np.ndarray, undo_log: UndoLog) -> None:
        """Record all that a change of ``users`` and of the pairs of ``pair_rows`` overwrites."""
        arrays, edges = self._arrays, self.contacts.select_users(users).find_top_edges()[1]
        undo_log.record_call(_discard_new_pairs, self.state.pairs, int(self.state.counters[PAIR_COUNT]))
        undo_log.record_attributes(self)
        undo_log.record_rows(map(arrays.__getitem__, USER_ARRAYS), users)
        undo_log.record_rows(self.state.pairs[1:3], pair_rows)
        undo_log.record_rows([arrays["edge_table"].T], edges)
        for name in ("ranked_users", "ranking_keys", "counters"):
            undo_log.record_call(np.copyto, arrays[name], arrays[name].copy())

    def _reallocate_arrays(self, pair_capacity: int) -> None:
        """Unused capacity takes no physical memory until it is written."""
        pair_capacity, (pair_count, edge_count) = pair_capacity + 64, self._arrays["counters"][PAIR_COUNT:]
        arrays = {"edge_table": np.zeros((len(EDGE_COLUMNS), edge_count + EDGES_PER_PAIR * pair_capacity), np.int32)}
        arrays["edge_table"][:, :edge_count] = self._arrays["edge_table"][:, :edge_count]
        for name in PAIR_ARRAYS:
            arrays[name] = np.zeros((pair_capacity, *self._arrays[name].shape[1:]), self._arrays[name].dtype)
            arrays[name][:pair_count] = self._arrays[name][:pair_count]
        arrays["hash_slots"] = np.zeros(1 << int(pair_capacity * 3 // 2).bit_length(), np.int32)
        kernels.fill_hash_table(arrays["pair_keys"][:pair_count], arrays["hash_slots"])
        self._bind_arrays(arrays)

    def _bind_arrays(self, changed_arrays: dict[str, np.ndarray]) -> None:
        arrays = self._arrays = self._arrays | changed_arrays
        table = arrays["edge_table"]
        edges = dict(
            zip(
                EDGE_COLUMNS,
                [*table[:INTEGER_EDGE_COLUMNS], *table[INTEGER_EDGE_COLUMNS:].view(np.float32)],
                strict=True,
            )
        )
        contacts = Contacts(*map((arrays | edges).__getitem__, Contacts._fields))
        adjacency = Adjacency(contacts, *map((arrays | edges).__getitem__, Adjacency._fields[1:]))
        pairs = PairTable(*(arrays[name] for name in (*PAIR_ARRAYS, "hash_slots")))
        self.state = StreamState(adjacency, pairs, *(arrays[name] for name in StreamState._fields[2:]))


def create_anonymous_users(
    stream: EventStream, rows: np.ndarray, neighbors: np.ndarray, counts: np.ndarray, row_count: int
) -> Adjacency:
    """Return the adjacency of ``row_count`` users outside ``stream``, who have just contacted its ``neighbors``."""
    distinct_neighbors, positions = np.unique(neighbors, return_inverse=True)
    users = EventStream.create_empty(
        np.zeros(row_count + len(distinct_neighbors), bool), stream.time_scale, np.zeros(0)
    )  # only its adjacency is used
    ticks = np.full(len(rows), stream.now, np.int32)
    endpoints = rows.astype(np.int32), (row_count + positions).astype(np.int32)
    directions, types = np.ones(len(rows), np.int8), np.zeros(len(rows), np.int8)
    users.add_events(Events(*endpoints, ticks, counts.astype(np.float32), directions, types))
    edges = users.contacts.select_users(slice(row_count)).find_top_edges()[1]
    users.contacts.neighbor[edges] = distinct_neighbors[users.contacts.neighbor[edges] - row_count]
    return users.state.adjacency


def get_empty_arrays(user_count: int) -> dict[str, np.ndarray]:
    """Return the arrays of a stream without events, in the layout of ``EventStream.to_arrays``."""
    return {
        "start": np.zeros(user_count, np.int64),
        "stop": np.zeros(user_count, np.int64),
        "activity": np.zeros((user_count, len(ACTIVITY)), np.float32),
        "user_counts": np.zeros((user_count, USER_COUNT_WIDTH), np.float32),
        "user_ticks": np.zeros((user_count, TICK_WIDTH), np.int32),
        "is_recommendable": np.zeros(user_count, bool),
        "pair_keys": np.zeros(1, np.int64),
        "pair_counts": np.zeros((1, PAIR_COUNT_WIDTH), np.float32),
        "pair_ticks": np.zeros((1, TICK_WIDTH), np.int32),
        "edge_table": np.zeros((len(EDGE_COLUMNS), 0), np.int32),
        "ranked_users": np.full((len(RANKINGS), RANKING_LENGTH), -1, np.int64),
        "ranking_keys": np.full((len(RANKINGS), RANKING_LENGTH), -np.inf),
        "counters": np.array([UNTIMED_TICK, 1, 1, 0]),
    }


def _discard_new_pairs(pairs: PairTable, pair_count: int) -> None:
    pairs.counts[pair_count:] = pairs.ticks[pair_count:] = pairs.hash_slots[:] = 0
    kernels.fill_hash_table(pairs.keys[:pair_count], pairs.hash_slots)
