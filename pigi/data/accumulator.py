"""A sparse accumulator for a traversal from one user: a few sums per visited user."""

import threading
from typing import NamedTuple

import numpy as np

from linkpred.runtime.jit import kernel, subroutine
from linkpred.runtime.packed_keys import pack_key, select_largest, unpack_node

SUM_NAMES = (
    "evidence",
    "one_hop_probability",
    "two_hop_probability",
    "resource_allocation",
    "common_neighbors",
    "votes",
    "weighted_votes",
    "recent_walks",
    "fresh_walks",
    "sent_walks",
    "received_walks",
    "directed_walks",
    "long_recent_walks",
    "long_fresh_walks",
    "contact_recency",
)
EVIDENCE, ONE_HOP, TWO_HOP, ALLOCATION, COMMON_NEIGHBORS, VOTES, WEIGHTED_VOTES = range(7)
RECENT_WALKS, FRESH_WALKS, SENT_WALKS, RECEIVED_WALKS, DIRECTED_WALKS = range(7, 12)
LONG_RECENT_WALKS, LONG_FRESH_WALKS, CONTACT_RECENCY, EXCLUDED = range(12, len(SUM_NAMES) + 1)

_thread_local = threading.local()


class SparseAccumulator(NamedTuple):
    """One slot, a row of ``sums``, per visited user. Slots are allocated consecutively, for cache locality.

    A kernel that fills it must call ``clear_accumulator`` before it returns, since Python code can be interrupted.

    Attributes:
        slot_by_user: Slot 0, all zeros, is shared by the unvisited users.
        user_by_slot: ``slot_count[0]`` slots are in use.
        top_keys: The output buffer of ``select_top_users``.
    """

    slot_by_user: np.ndarray
    user_by_slot: np.ndarray
    sums: np.ndarray
    slot_count: np.ndarray
    top_keys: np.ndarray

    @classmethod
    def get_thread_local(cls, user_count: int) -> SparseAccumulator:
        """Return this thread's instance. Allocating one per query would cost more than the query."""
        accumulator = getattr(_thread_local, "accumulator", None)
        if accumulator is None or len(accumulator.user_by_slot) <= user_count:
            capacity = user_count + user_count // 4 + 1
            slot_by_user, user_by_slot = np.zeros((2, capacity), np.uint32)
            sums, top_keys = np.zeros((capacity, EXCLUDED + 1), np.float32), np.empty(capacity, np.int64)
            accumulator = cls(slot_by_user, user_by_slot, sums, np.zeros(1, np.uint32), top_keys)
            _thread_local.accumulator = accumulator
        return accumulator


@kernel(inline="always")
def get_or_insert_slot(accumulator: SparseAccumulator, user: int) -> np.uint32:
    """Return the row of ``accumulator.sums`` for ``user``, allocating it on first access. Branchless."""
    old_slot = accumulator.slot_by_user[np.uint32(user)]  # 0 if user has no slot yet
    slot_count = accumulator.slot_count[0] = accumulator.slot_count[0] + np.uint32(old_slot == 0)
    slot = accumulator.slot_by_user[np.uint32(user)] = np.uint32(old_slot + slot_count * np.uint32(old_slot == 0))
    accumulator.user_by_slot[slot] = user
    return slot


@subroutine
def select_top_users(accumulator: SparseAccumulator, column: int, count: int) -> int:
    """Write up to ``count`` users with the largest positive sums in ``column`` to ``top_keys``, unordered.

    Excluded users are skipped. Returns the number of users written.
    """
    keys, key_count, threshold_key = accumulator.top_keys, np.uint64(0), pack_key(0.0, 0)
    if count == 0:
        return 0
    for slot in range(np.uint64(1), np.uint64(accumulator.slot_count[0] + 1)):
        keys[key_count] = key = pack_key(accumulator.sums[slot, column], accumulator.user_by_slot[slot])
        key_count += np.uint64((key > threshold_key) & (accumulator.sums[slot, EXCLUDED] == 0))
        if key_count == 4 * count:
            threshold_key, key_count = select_largest(keys[:key_count], count), np.uint64(count)
    if key_count > count:
        select_largest(keys[:key_count], count)
    top_keys = keys[: min(np.int64(key_count), count)]
    for i in range(len(top_keys)):
        top_keys[i] = unpack_node(top_keys[i])
    return len(top_keys)


@subroutine
def clear_accumulator(accumulator: SparseAccumulator) -> None:
    for slot in range(np.uint64(1), np.uint64(accumulator.slot_count[0] + 1)):
        accumulator.slot_by_user[accumulator.user_by_slot[slot]] = 0
        for column in range(EXCLUDED + 1):
            accumulator.sums[slot, column] = 0
    accumulator.slot_count[0] = 0
