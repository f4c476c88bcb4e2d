"""The sums over the short walks from a query user, which are both retrieval scores and features."""

import numpy as np

from linkpred.features.votes import compute_vote_weight
from linkpred.indices import INDICES
from linkpred.runtime.jit import kernel, subroutine
from pigi.data.accumulator import (
    ALLOCATION,
    COMMON_NEIGHBORS,
    CONTACT_RECENCY,
    DIRECTED_WALKS,
    EXCLUDED,
    FRESH_WALKS,
    LONG_FRESH_WALKS,
    LONG_RECENT_WALKS,
    RECEIVED_WALKS,
    RECENT_WALKS,
    SENT_WALKS,
    VOTES,
    WEIGHTED_VOTES,
    SparseAccumulator,
    get_or_insert_slot,
    select_top_users,
)
from pigi.data.stream_state import DEGREE, EDGE_LAST_TICK, NOW, TIME_SCALE, UNTIMED_TICK, Adjacency
from pigi.qnbn.inference import accumulate_probabilities
from pigi.qnbn.rules import Rules, get_top_edges, prefetch_edges

MAX_TRAVERSED_EDGES = 200  # per user; bounds the cost of a hub
TWO_HOP_BUDGET = 8000  # edges, divided among the contacts
MIN_RECENCY_SHARE = 0.01  # of a contact, to start recent and fresh walks
VOTER_COUNT = 30  # the k of k-similarity
LONG_WALK_USERS, LONG_WALK_EDGES = 16, 64  # the users from whom the recent walks take a third step, and their edges
FRESH_AGE = 0.001  # at which an edge's freshness is one half

_compute_allocation_weight = subroutine(INDICES["resource_allocation"].weight)
_compute_vote_weight = subroutine(compute_vote_weight)


@kernel(inline="always")
def compute_freshness(now: int, tick: int, time_scale: int) -> np.float32:
    offset = np.float32(FRESH_AGE * time_scale)
    return offset / (offset + np.float32(now - tick)) if tick > UNTIMED_TICK else np.float32(0)


@subroutine
def accumulate_walks(
    adjacency: Adjacency,
    counters: np.ndarray,
    rules: Rules,
    sources: Adjacency,
    row: int,
    user: int,
    accumulator: SparseAccumulator,
) -> None:
    """Fill the empty ``accumulator`` for ``row`` of ``sources``: the contacts of ``user``, who is -1 if anonymous.

    A recent walk weights each edge by its rank among its user's edges, and a fresh walk by its absolute age.
    """
    contacts, last_ticks, sums = adjacency.contacts, adjacency.edge_table[EDGE_LAST_TICK], accumulator.sums
    now, time_scale = counters[NOW], counters[TIME_SCALE]
    for edge in range(sources.contacts.start[row], sources.contacts.stop[row]):
        prefetch_edges(contacts, sources.contacts.neighbor[edge])
        sums[get_or_insert_slot(accumulator, sources.contacts.neighbor[edge]), CONTACT_RECENCY] = sources.recency_share[
            edge
        ]
    contact_count = min(sources.contacts.stop[row] - sources.contacts.start[row], MAX_TRAVERSED_EDGES)
    edge_limit = min(TWO_HOP_BUDGET // max(contact_count, 1), MAX_TRAVERSED_EDGES)
    for first_edge in get_top_edges(sources.contacts, row, MAX_TRAVERSED_EDGES):
        contact = np.int64(sources.contacts.neighbor[first_edge])
        allocation = np.float32(_compute_allocation_weight(max(adjacency.user_counts[contact, DEGREE], np.float32(1))))
        recency, sent_recency = (
            sources.recency_share[first_edge],
            sources.recency_share[first_edge] * sources.sent_fraction[first_edge],
        )
        first_freshness = compute_freshness(now, sources.edge_table[EDGE_LAST_TICK, first_edge], time_scale)
        for edge in get_top_edges(contacts, contact, edge_limit):
            slot = get_or_insert_slot(accumulator, contacts.neighbor[edge])
            sums[slot, COMMON_NEIGHBORS] += np.float32(1)
            sums[slot, ALLOCATION] += allocation
        for edge in get_top_edges(
            contacts, contact, min(2 * edge_limit, MAX_TRAVERSED_EDGES) * (recency >= MIN_RECENCY_SHARE)
        ):
            slot, sent_fraction = (
                get_or_insert_slot(accumulator, contacts.neighbor[edge]),
                adjacency.sent_fraction[edge],
            )
            freshness = compute_freshness(now, last_ticks[edge], time_scale)
            sums[slot, RECENT_WALKS] += recency * adjacency.recency_share[edge]
            sums[slot, FRESH_WALKS] += first_freshness * freshness
            sums[slot, SENT_WALKS] += recency * freshness * sent_fraction
            sums[slot, RECEIVED_WALKS] += recency * freshness * (np.float32(1) - sent_fraction)
            sums[slot, DIRECTED_WALKS] += sent_recency * adjacency.recency_share[edge] * sent_fraction
    _clear_sums(accumulator, user)
    for voter in accumulator.top_keys[: select_top_users(accumulator, ALLOCATION, VOTER_COUNT)]:
        degree = np.int64(adjacency.user_counts[voter, DEGREE])
        weight = np.float32(sums[accumulator.slot_by_user[voter], ALLOCATION] * _compute_vote_weight(degree))
        for edge in get_top_edges(contacts, voter, MAX_TRAVERSED_EDGES):
            slot = get_or_insert_slot(accumulator, contacts.neighbor[edge])
            sums[slot, VOTES] += np.float32(1)
            sums[slot, WEIGHTED_VOTES] += weight
    for middle in accumulator.top_keys[: select_top_users(accumulator, RECENT_WALKS, LONG_WALK_USERS)]:
        weight = sums[accumulator.slot_by_user[middle], RECENT_WALKS]
        for edge in get_top_edges(contacts, middle, LONG_WALK_EDGES):
            slot = get_or_insert_slot(accumulator, contacts.neighbor[edge])
            sums[slot, LONG_RECENT_WALKS] += weight * adjacency.recency_share[edge]
            sums[slot, LONG_FRESH_WALKS] += weight * compute_freshness(now, last_ticks[edge], time_scale)
    accumulate_probabilities(contacts, rules, sources.contacts, row, user, accumulator)
    _clear_sums(accumulator, user)


@kernel(inline="always")
def _clear_sums(accumulator: SparseAccumulator, user: int) -> None:
    if user >= 0:
        for column in range(EXCLUDED):
            accumulator.sums[accumulator.slot_by_user[user], column] = 0
