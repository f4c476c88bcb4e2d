"""Runs a block of queries: walks, retrieval, features and the ranker, one query at a time within the CPU's cache."""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse

from linkpred.runtime.jit import kernel
from pigi.data.accumulator import EXCLUDED, SparseAccumulator, clear_accumulator, get_or_insert_slot
from pigi.data.stream_state import Adjacency, StreamState
from pigi.qnbn.rules import Rules
from pigi.ranking.candidates import (
    CONTACT_COUNT,
    FORBIDDEN,
    RETRIEVED_COUNT,
    SELECTED,
    Eligibility,
    append_candidates,
    forbid_contacts,
    retrieve_candidates,
)
from pigi.ranking.features import CONTEXT_WIDTH, FEATURES, Query, write_features
from pigi.ranking.ranker import Ranker, compute_logits
from pigi.ranking.tile_product import TILE_WIDTH
from pigi.ranking.walks import accumulate_walks

SLOTS_PER_PASS = 21 * TILE_WIDTH  # no power of two, whose strides would collide in the cache
NO_USERS = np.zeros(0, np.int64)


class Queries(NamedTuple):
    """One entry per query.

    Attributes:
        sources: The stream's adjacency, or that of anonymous users.
        rows: Each query's row in ``sources``.
        users: Each query's row in the stream, or -1.
        vectors: Each query's embedding.
        extra_users: More candidates, such as the index's nearest users, padded with -1.
    """

    sources: Adjacency
    rows: np.ndarray
    users: np.ndarray
    vectors: np.ndarray
    extra_users: np.ndarray

    def take_rows(self, rows: slice | np.ndarray) -> Queries:
        return Queries(self.sources, *(column[rows] for column in self[1:]))


class Scorer(NamedTuple):
    """The parts of a model that a query reads, and the task."""

    state: StreamState
    rules: Rules
    vectors: np.ndarray
    ranker: Ranker
    head: int
    eligibility: Eligibility


class ScoredCandidates(NamedTuple):
    """``users`` and ``logits`` are (queries, slots). Entries of ``users`` that are -1 are to be ignored.

    Attributes:
        log_normalizers: For each query, the value to subtract from a logit to obtain a log-probability.
    """

    users: np.ndarray
    logits: np.ndarray
    log_normalizers: np.ndarray

    def compute_probabilities(self, logits: np.ndarray) -> np.ndarray:
        """Convert ``logits`` with a row per query."""
        return np.exp(np.minimum(logits - self.log_normalizers[:, None], 0))


def score_candidates(
    scorer: Scorer,
    queries: Queries,
    is_allowed: np.ndarray | None = None,
    blocked_users: sparse.csr_array | None = None,
    fallback_users: np.ndarray = NO_USERS,
    min_count: int = 0,
) -> ScoredCandidates:
    """Retrieve and score the candidates of ``queries``.

    The normalizer is computed from the unfiltered retrieval, so a filter changes no probability.

    Args:
        is_allowed: A mask of recommendable users, to which the candidates are restricted.
        blocked_users: A row per query, of users who are no candidates.
        fallback_users: Appended in order until a query has ``min_count`` candidates.
    """
    query_count, is_filtered = len(queries.rows), is_allowed is not None or blocked_users is not None
    slot_count = (RETRIEVED_COUNT + CONTACT_COUNT) * (1 + is_filtered) + queries.extra_users.shape[1] + min_count
    users, logits = np.full((query_count, slot_count), -1, np.int32), np.zeros((query_count, slot_count), np.float32)
    result = ScoredCandidates(users, logits, np.zeros(query_count, np.float32))
    if blocked_users is None:
        blocked_csr = np.zeros(query_count + 1, np.int64), NO_USERS
    else:
        blocked_csr = blocked_users.indptr.astype(np.int64), blocked_users.indices.astype(np.int64)
    workspace = (
        np.empty((2, scorer.vectors.shape[1]), np.float32),
        np.zeros((len(FEATURES), SLOTS_PER_PASS), np.float32),
        np.empty(CONTEXT_WIDTH, np.float32),
        scorer.ranker.allocate_activations(SLOTS_PER_PASS),
        np.empty(len(FEATURES) + len(scorer.ranker.hidden) + len(scorer.ranker.second), np.int64),
    )
    accumulator = SparseAccumulator.get_thread_local(len(scorer.vectors))
    mask = scorer.state.is_recommendable if is_allowed is None else is_allowed
    filters = mask, is_allowed is not None, *blocked_csr, fallback_users, min_count
    _score_queries(scorer, queries, *filters, accumulator, workspace, result)
    return result


@kernel(_nrt=False)
def _score_queries(
    scorer: Scorer,
    queries: Queries,
    is_allowed: np.ndarray,
    is_restricted: bool,
    blocked_offsets: np.ndarray,
    blocked_users: np.ndarray,
    fallback_users: np.ndarray,
    min_count: int,
    accumulator: SparseAccumulator,
    workspace: tuple[np.ndarray, ...],
    result: ScoredCandidates,
) -> None:
    state, eligibility, sources = scorer.state, scorer.eligibility, queries.sources
    query_vectors, features, context, activations, used_rows = workspace
    for i in range(len(queries.rows)):
        query = Query(queries.rows[i], queries.users[i], queries.users[i] >= 0)
        users, logits = result.users[i], result.logits[i]
        accumulate_walks(state.adjacency, state.counters, scorer.rules, sources, query.row, query.user, accumulator)
        forbid_contacts(sources, query, eligibility, accumulator)
        count = retrieved_count = retrieve_candidates(
            state, query, eligibility, state.is_recommendable, accumulator, users
        )
        for user in blocked_users[blocked_offsets[i] : blocked_offsets[i + 1]]:
            accumulator.sums[get_or_insert_slot(accumulator, user), EXCLUDED] = FORBIDDEN
        if is_restricted or blocked_offsets[i + 1] - blocked_offsets[i] > RETRIEVED_COUNT // 8:
            count += retrieve_candidates(state, query, eligibility, is_allowed, accumulator, users[count:])
        extra_users = queries.extra_users[i]
        count = append_candidates(
            state, query, eligibility, is_allowed, extra_users, accumulator, users, count, len(users)
        )
        missing_count = min_count
        for user in users[:count]:
            missing_count -= accumulator.sums[accumulator.slot_by_user[user], EXCLUDED] == SELECTED and is_allowed[user]
        count = append_candidates(
            state, query, eligibility, is_allowed, fallback_users, accumulator, users, count, count + missing_count
        )

        for column in range(query_vectors.shape[1]):
            query_vectors[0, column] = queries.vectors[i, column]
        for start in range(0, count, SLOTS_PER_PASS):
            stop = min(start + SLOTS_PER_PASS, count)
            write_features(
                state, sources, query, scorer.vectors, query_vectors, accumulator, users[start:stop], features, context
            )
            compute_logits(scorer.ranker, scorer.head, features, context, activations, used_rows, logits[start:stop])
        max_logit, total = -np.inf, 0.0
        for logit in logits[: retrieved_count if retrieved_count else count]:
            max_logit = max(max_logit, logit)
        for logit in logits[: retrieved_count if retrieved_count else count]:
            total += math.exp(np.float32(logit - max_logit))
        if count:
            result.log_normalizers[i] = max_logit + math.log(total / scorer.ranker.retrieval_rate[scorer.head])
        for slot in range(retrieved_count):
            if (
                accumulator.sums[accumulator.slot_by_user[users[slot]], EXCLUDED] != SELECTED
                or not is_allowed[users[slot]]
            ):
                users[slot] = -1
        clear_accumulator(accumulator)
