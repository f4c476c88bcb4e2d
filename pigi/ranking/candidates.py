"""Candidate retrieval: the users whom the ranker scores for a query."""

from typing import Any, NamedTuple

import numpy as np

from linkpred.runtime.jit import subroutine
from pigi.data.accumulator import (
    ALLOCATION,
    CONTACT_RECENCY,
    EXCLUDED,
    LONG_FRESH_WALKS,
    ONE_HOP,
    RECENT_WALKS,
    TWO_HOP,
    WEIGHTED_VOTES,
    SparseAccumulator,
    get_or_insert_slot,
    select_top_users,
)
from pigi.data.stream_state import (
    DEGREE,
    MAX_LISTED_EDGES,
    Adjacency,
    StreamState,
    find_pair,
)
from pigi.ranking.features import Query

# The number of candidates from each of the accumulator's sums, and from each of the stream's RANKINGS.
COUNTS_BY_SUM = (
    (ONE_HOP, 24),
    (TWO_HOP, 40),
    (ALLOCATION, 20),
    (WEIGHTED_VOTES, 28),
    (RECENT_WALKS, 20),
    (LONG_FRESH_WALKS, 12),
)
COUNTS_BY_RANKING = (20, 16, 12, 12, 20, 0)
RETRIEVED_COUNT = 224  # the rankings fill what the sums leave, the most stable ranking first
CONTACT_COUNT = 64  # additional candidates where contacts are eligible
NEAREST_COUNT = 32  # from the index
SELECTED, FORBIDDEN = 1, 2  # the nonzero values of the accumulator's column EXCLUDED


class Eligibility(NamedTuple):
    """Which users with whom the query user has interacted are candidates."""

    repeats: bool  # all of them
    is_directed: bool  # those whom the user has not contacted


@subroutine
def forbid_contacts(sources: Adjacency, query: Query, eligibility: Eligibility, accumulator: SparseAccumulator) -> None:
    """Exclude the query user and their listed contacts. ``append_candidates`` looks up the other contacts of a hub."""
    if query.user >= 0:
        accumulator.sums[get_or_insert_slot(accumulator, query.user), EXCLUDED] = FORBIDDEN
    if not eligibility.repeats:
        for edge in range(sources.contacts.start[query.row], sources.contacts.stop[query.row]):
            if sources.sent_fraction[edge] or not eligibility.is_directed:
                accumulator.sums[get_or_insert_slot(accumulator, sources.contacts.neighbor[edge]), EXCLUDED] = FORBIDDEN


@subroutine
def append_candidates(
    state: StreamState,
    query: Query,
    eligibility: Eligibility,
    is_allowed: np.ndarray,
    users: np.ndarray,
    accumulator: SparseAccumulator,
    candidates: np.ndarray,
    count: int,
    max_count: int,
) -> int:
    """Append the eligible ``users`` that are not among the first ``count`` ``candidates``. Returns the new count."""
    pairs, max_count = state.pairs, min(max_count, len(candidates))
    is_hub = query.is_stored and state.adjacency.user_counts[query.user, DEGREE] > MAX_LISTED_EDGES
    for user in users:
        if count >= max_count:
            break
        if user < 0 or not is_allowed[user] or accumulator.sums[accumulator.slot_by_user[user], EXCLUDED]:
            continue
        is_contact = False
        if is_hub and not eligibility.repeats:
            ticks, side = pairs.ticks[find_pair(pairs.keys, pairs.hash_slots, query.user, user)], int(query.user > user)
            is_contact = ticks[side] > 0 or (ticks[1 - side] > 0 and not eligibility.is_directed)
        accumulator.sums[get_or_insert_slot(accumulator, user), EXCLUDED] = FORBIDDEN if is_contact else SELECTED
        if not is_contact:
            candidates[count] = user
            count += 1
    return count


@subroutine
def retrieve_candidates(
    state: StreamState,
    query: Query,
    eligibility: Eligibility,
    is_allowed: np.ndarray,
    accumulator: SparseAccumulator,
    candidates: np.ndarray,
) -> int:
    """Write the top users of the sums and the rankings to ``candidates``, source by source. Returns their count."""
    for slot in range(1, accumulator.slot_count[0] + 1):
        if not is_allowed[accumulator.user_by_slot[slot]]:
            accumulator.sums[slot, EXCLUDED] = FORBIDDEN
    count: Any = np.int64(0)  # a literal would compile the callees again
    contact_limit = CONTACT_COUNT if eligibility.repeats or eligibility.is_directed else 0
    max_count = RETRIEVED_COUNT
    for source in range(-1, len(COUNTS_BY_SUM)):
        column, limit = COUNTS_BY_SUM[source] if source >= 0 else (CONTACT_RECENCY, contact_limit)
        users = accumulator.top_keys[: select_top_users(accumulator, column, limit)]
        count = append_candidates(
            state, query, eligibility, is_allowed, users, accumulator, candidates, count, count + limit
        )
        max_count += count if source < 0 else 0
    ranking_count = len(COUNTS_BY_RANKING)
    for step in range(2 * ranking_count):
        # The first pass takes each ranking's quota. The second fills the remainder, from the last two rankings first.
        ranking = step if step < ranking_count else (step - 2) % ranking_count
        stop = min(count + COUNTS_BY_RANKING[ranking], max_count) if step < ranking_count else max_count
        users = state.ranked_users[ranking]
        count = append_candidates(state, query, eligibility, is_allowed, users, accumulator, candidates, count, stop)
    return count
