"""The temporal split of a log into training data and target contacts."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from linkpred.runtime.pair_keys import pack_pairs, sort_with_order, unpack_pairs
from pigi.data.contacts import ContactEdges, Contacts
from pigi.data.log import NO_TIME, Log, rank_within_groups


@dataclass(frozen=True)
class TemporalSplit:
    """The log before a cut, and the new contacts with known users after it.

    Attributes:
        past: The rows before the cut, without those of held-out users.
        known: Whether a user appears in ``past``. The others are new users.
        revealed: Each new user's first interactions after the cut, one row each, sorted by user.
        targets: Users by users; 1 where the row's user makes a new contact.
    """

    past: Log
    is_known: np.ndarray
    revealed_edges: ContactEdges
    targets: sparse.csr_array

    def build_contacts(self) -> Contacts:
        """Return the graph that a model may see. A new user has outgoing edges only."""
        return Contacts.from_edges(
            ContactEdges.from_log(self.past, self.past).append_edges(self.revealed_edges), len(self.is_known)
        )

    def filter_targets(self, is_eligible: np.ndarray) -> sparse.csr_array:
        """Return ``targets`` without the columns of ineligible users."""
        targets = sparse.csr_array(self.targets.multiply(is_eligible))
        targets.eliminate_zeros()
        return targets


def cut_log(log: Log, fraction: float, seed: int) -> tuple[Log, Log]:
    """Return the first ``fraction`` of the ordered ``log``, and the remainder.

    Rows with the same time are not separated. Row order is not time, so a log without times is cut by a seeded hash
    of the pair, and the remainder is sorted by that hash.
    """
    if not log.is_timed:
        hashes = _hash_to_unit_interval(log.pairs, seed)
        future_rows = np.flatnonzero(hashes >= fraction)
        return log[hashes < fraction], log[future_rows[np.argsort(hashes[future_rows], kind="stable")]]
    untimed_count = int(np.searchsorted(log.time, NO_TIME, "right"))
    cut_time = log.time[min(untimed_count + int(fraction * (len(log) - untimed_count)), len(log) - 1)]
    # With coarse times the cut can fall in the first period, which is then the entire past.
    stop = np.searchsorted(log.time, cut_time, "right" if cut_time == log.time[untimed_count] else "left")
    return log[:stop], log[stop:]


def build_split(
    past: Log, future: Log, user_count: int, *, held_out_fraction: float, revealed_counts: int | np.ndarray, seed: int
) -> TemporalSplit:
    """Build the task of predicting the new contacts in ``future`` from ``past``.

    Args:
        hidden: The fraction of users who are removed from ``past``, to simulate more new users.
        revealed: How many interactions of a new user are input, not target; a scalar, or one value per user.
    """
    is_held_out = np.random.default_rng(seed).random(user_count) < held_out_fraction
    past = past[~(is_held_out[past.source] | is_held_out[past.target])]
    is_known = np.zeros(user_count, bool)
    is_known[past.source] = is_known[past.target] = True

    endpoints = np.column_stack([future.source, future.target])
    users, neighbors = endpoints.ravel(), endpoints[:, ::-1].ravel()
    new_user_edges = np.flatnonzero(is_known[neighbors] & ~is_known[users])
    new_users, order = sort_with_order(users[new_user_edges].astype(np.int64))
    edges = new_user_edges[
        order[rank_within_groups(new_users) < np.broadcast_to(revealed_counts, user_count)[new_users]]
    ]
    revealed_edges = ContactEdges.from_new_contacts(
        users[edges], neighbors[edges], future.count[edges // 2], past.is_timed
    )

    # np.setdiff1d hashes its inputs, which is much slower than sorting them.
    keys = np.sort(pack_pairs(users, neighbors)[is_known[neighbors]])
    keys = keys[np.diff(keys, prepend=-1) > 0]
    first, second = unpack_pairs(keys)
    is_target = ~_is_member(pack_pairs(np.minimum(first, second), np.maximum(first, second)), past.pairs)
    is_target &= ~_is_member(keys, pack_pairs(users[edges], neighbors[edges]))
    values = np.ones(is_target.sum(), np.float32)
    targets = sparse.csr_array((values, (first[is_target], second[is_target])), (user_count, user_count))
    return TemporalSplit(past, is_known, revealed_edges, targets)


def sample_query_users(targets: sparse.csr_array, max_count: int, seed: int) -> np.ndarray:
    """Return a sorted sample of up to ``max_count`` users who have a target."""
    return np.sort(np.random.default_rng(seed).permutation(np.flatnonzero(np.diff(targets.indptr)))[:max_count])


def _is_member(keys: np.ndarray, members: np.ndarray) -> np.ndarray:
    sorted_members = np.append(np.sort(members), np.iinfo(np.int64).max)
    return sorted_members[np.searchsorted(sorted_members, keys)] == keys


def _hash_to_unit_interval(keys: np.ndarray, seed: int) -> np.ndarray:
    """Return values in [0, 1) that depend on the key and ``seed`` only (SplitMix64's finalizer)."""
    bits = keys.astype(np.uint64) ^ np.random.SeedSequence(seed).generate_state(1, np.uint64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ bits >> shift) * np.uint64(factor)
    return (bits >> 11) / 2**53
