"""The kernel that replays events, and samples the candidates of training queries with their inclusion probabilities."""

import math
from typing import NamedTuple

import numpy as np

from linkpred.runtime.jit import kernel, subroutine
from pigi.data.accumulator import (
    CONTACT_RECENCY,
    EXCLUDED,
    LONG_FRESH_WALKS,
    ONE_HOP,
    RECENT_WALKS,
    TWO_HOP,
    SparseAccumulator,
    clear_accumulator,
)
from pigi.data.stream_state import (
    ACTIVE_CONTACTS,
    DEGREE,
    LAST_TICK,
    NEW_RECEIVED,
    NOW,
    TIME_SCALE,
    Adjacency,
    Events,
    StreamState,
    apply_events,
    compute_decays,
    refresh_users,
)
from pigi.qnbn.rules import Rules
from pigi.ranking.candidates import (
    CONTACT_COUNT,
    NEAREST_COUNT,
    RETRIEVED_COUNT,
    SELECTED,
    Eligibility,
    append_candidates,
    forbid_contacts,
    retrieve_candidates,
)
from pigi.ranking.features import CONTEXT_WIDTH, FEATURES, Query, write_features
from pigi.ranking.walks import accumulate_walks

MAX_POSITIVES, UNIFORM_NEGATIVES = 4, 4  # per list
FULL_LIST_LENGTH = RETRIEVED_COUNT + CONTACT_COUNT + NEAREST_COUNT + MAX_POSITIVES + UNIFORM_NEGATIVES
FIXED_POINT_SCALE = 512  # features are stored as int16
# A retrieved negative is sampled in proportion to a mixture of these sums, three statistics, being near in the
# embedding, and a constant.
SAMPLING_SUMS = (ONE_HOP, TWO_HOP, RECENT_WALKS, LONG_FRESH_WALKS, CONTACT_RECENCY)
SAMPLING_WEIGHTS = (1.0, 1.0, 1.0, 1.0, 4.0, 2.0, 2.0, 1.0, 1.5, 3.0)


class QueryPlan(NamedTuple):
    """Training queries, by ascending ``position``: the number of events that are applied before each.

    Attributes:
        rows: Each query's row in the adjacency of the queries.
        users: Each query's row in the stream.
        target_starts: A query's positives are among ``targets[target_starts[i]:target_stops[i]]``.
    """

    position: np.ndarray
    rows: np.ndarray
    users: np.ndarray
    heads: np.ndarray
    target_starts: np.ndarray
    target_stops: np.ndarray
    targets: np.ndarray


class Examples(NamedTuple):
    """One list per query, with its positives first. ``users`` is padded with -1.

    Attributes:
        features: (queries, slots, features), multiplied by ``FIXED_POINT_SCALE``.
        log_weights: The negative logarithm of the probability that a negative was included; 0 for a positive.
        is_retrieved: Whether this user is among the candidates over which serving normalizes its scores.
    """

    users: np.ndarray
    features: np.ndarray
    context: np.ndarray
    heads: np.ndarray
    positive_counts: np.ndarray
    log_weights: np.ndarray
    is_retrieved: np.ndarray

    def take_rows(self, rows: np.ndarray) -> Examples:
        return Examples(*(column[rows] for column in self))


def sample_examples(
    state: StreamState,
    events: Events,
    start: int,
    plan: QueryPlan,
    *,
    anonymous_users: Adjacency | None,
    rules: Rules,
    is_directed: bool,
    vectors: np.ndarray,
    query_vectors: np.ndarray,
    is_eligible: np.ndarray,
    nearest_users: np.ndarray,
    nearest_fraction: float,
    list_length: int,
    rng: np.random.Generator,
) -> Examples:
    """Apply ``events`` from row ``start`` up to the last query of ``plan``, and return a list for each query.

    Args:
        anonymous_users: The adjacency of the queries, unless it is the stream's.
        query_vectors: Indexed by the queries' ``users``.
        is_eligible: A mask of the users who may be candidates.
        nearest_users: A row per query: the index's candidates, among a random ``nearest_fraction`` of the users.
    """
    query_count, shape = len(plan.rows), (len(plan.rows), list_length)
    examples = Examples(
        np.full(shape, -1, np.int32),
        np.zeros((*shape, len(FEATURES)), np.int16),
        np.zeros((query_count, CONTEXT_WIDTH), np.float32),
        plan.heads,
        np.zeros(query_count, np.int64),
        np.zeros(shape, np.float32),
        np.zeros(shape, bool),
    )
    eligible_users = np.flatnonzero(is_eligible)
    samples = rng.random(query_count), rng.choice(eligible_users, (query_count, UNIFORM_NEGATIVES)), len(eligible_users)
    workspace = (
        np.empty((2, vectors.shape[1]), np.float32),
        np.empty((len(FEATURES), list_length), np.float32),
        np.empty(FULL_LIST_LENGTH, np.int32),
        np.empty((len(SAMPLING_WEIGHTS), FULL_LIST_LENGTH)),
    )
    sources = state.adjacency if anonymous_users is None else anonymous_users
    model = rules, is_directed, vectors, query_vectors, is_eligible, nearest_users, float(nearest_fraction)
    accumulator = SparseAccumulator.get_thread_local(len(vectors))
    endpoints = np.column_stack([column[start : plan.position.max(initial=start)] for column in events[:2]])
    replay = events, start, endpoints.ravel().astype(np.int64)
    _replay_queries(
        state, *replay, plan, sources, anonymous_users is None, model, samples, accumulator, workspace, examples
    )
    return examples


@kernel(_nrt=False)
def _replay_queries(
    state: StreamState,
    events: Events,
    start: int,
    endpoints: np.ndarray,
    plan: QueryPlan,
    sources: Adjacency,
    is_stored: bool,
    model: tuple[Rules, bool, np.ndarray, np.ndarray, np.ndarray, np.ndarray, float],
    samples: tuple[np.ndarray, np.ndarray, int],
    accumulator: SparseAccumulator,
    workspace: tuple[np.ndarray, ...],
    examples: Examples,
) -> None:
    rules, is_directed, vectors, query_vectors, is_eligible, nearest_users, nearest_fraction = model
    offsets, uniform_users, eligible_count = samples
    vector_buffer, features, retrieved_users, mixture = workspace
    position, degree = start, state.adjacency.user_counts[:, DEGREE]
    for i in range(len(plan.rows)):
        if plan.position[i] > position:
            apply_events(state, events, position, plan.position[i])
            refresh_users(state, endpoints[2 * (position - start) : 2 * (plan.position[i] - start)])
            position = plan.position[i]
        query, eligibility = (
            Query(plan.rows[i], plan.users[i], is_stored),
            Eligibility(plan.heads[i] % 2 == 1, is_directed),
        )
        users, log_weights, is_retrieved = examples.users[i], examples.log_weights[i], examples.is_retrieved[i]
        accumulate_walks(state.adjacency, state.counters, rules, sources, query.row, query.user, accumulator)
        forbid_contacts(sources, query, eligibility, accumulator)
        retrieved_count = retrieve_candidates(state, query, eligibility, is_eligible, accumulator, retrieved_users)

        count, target_count = np.int64(0), plan.target_stops[i] - plan.target_starts[i]
        for j in range(target_count):
            index = plan.target_starts[i] + (j + int(offsets[i] * target_count)) % target_count
            target = plan.targets[index]
            if count < MAX_POSITIVES and accumulator.sums[accumulator.slot_by_user[target], EXCLUDED] == SELECTED:
                users[count], is_retrieved[count] = target, True
                count += 1
            elif degree[target]:
                targets = plan.targets[index : index + 1]
                count = append_candidates(
                    state, query, eligibility, is_eligible, targets, accumulator, users, count, MAX_POSITIVES
                )
        examples.positive_counts[i] = count
        if count:
            sample_size = len(users) - count - UNIFORM_NEGATIVES
            negative_count = retrieved_count
            for j, user in enumerate(nearest_users[i]):
                if user >= 0 and degree[user]:
                    sample = nearest_users[i, j : j + 1]
                    negative_count = append_candidates(
                        state,
                        query,
                        eligibility,
                        is_eligible,
                        sample,
                        accumulator,
                        retrieved_users,
                        negative_count,
                        FULL_LIST_LENGTH,
                    )
            negatives = retrieved_users[:negative_count]
            _compute_inclusion(state, accumulator, negatives, retrieved_count, users[:count], sample_size, mixture)
            cumulative = offsets[i] * 1000 % 1  # systematic sampling
            for j, probability in enumerate(mixture[-1, :negative_count]):
                cumulative += probability
                if cumulative >= 1 and count < len(users) - UNIFORM_NEGATIVES:
                    users[count], is_retrieved[count] = negatives[j], j < retrieved_count
                    log_weights[count] = -math.log(probability * (1 if j < retrieved_count else nearest_fraction))
                    cumulative, count = cumulative - 1, count + 1
            for j in range(UNIFORM_NEGATIVES):  # these represent all users who are not retrieved
                if degree[uniform_users[i, j]]:
                    log_weights[count] = -math.log(1 - (1 - 1 / eligible_count) ** np.float64(UNIFORM_NEGATIVES))
                    sample = uniform_users[i, j : j + 1]
                    count = append_candidates(
                        state, query, eligibility, is_eligible, sample, accumulator, users, count, len(users)
                    )
            has_history = sources.user_counts[query.row, DEGREE] > 0  # otherwise the vector is imputed from the future
            for column in range(vectors.shape[1]):
                vector_buffer[0, column] = query_vectors[query.user, column] * has_history
            write_features(
                state, sources, query, vectors, vector_buffer, accumulator, users[:count], features, examples.context[i]
            )
            for slot in range(count):
                for column in range(len(features)):
                    examples.features[i, slot, column] = round(min(features[column, slot], 60) * FIXED_POINT_SCALE)
        clear_accumulator(accumulator)


@subroutine
def _compute_inclusion(
    state: StreamState,
    accumulator: SparseAccumulator,
    users: np.ndarray,
    nearest_start: int,
    positives: np.ndarray,
    sample_size: int,
    mixture: np.ndarray,
) -> None:
    """Write inclusion probabilities for ``users`` to the last row of ``mixture``; 0 for ``positives``.

    They sum to at most ``sample_size``.
    """
    now, probabilities = state.counters[NOW], mixture[-1, : len(users)]
    for slot, user in enumerate(users):
        counts, last_tick = state.adjacency.user_counts[user], state.adjacency.user_ticks[user, LAST_TICK]
        decays = compute_decays(now, last_tick, state.counters[TIME_SCALE])
        for component, column in enumerate(SAMPLING_SUMS):
            mixture[component, slot] = accumulator.sums[accumulator.slot_by_user[user], column]
        mixture[-5, slot] = 1 / (3 + now - last_tick)
        mixture[-4, slot] = counts[NEW_RECEIVED + 3] * decays[3] + 0.1 * counts[NEW_RECEIVED + 2] * decays[2]
        mixture[-3, slot] = counts[ACTIVE_CONTACTS + 1] * decays[1] + 0.001 * counts[DEGREE]
        mixture[-2, slot] = slot >= nearest_start
        probabilities[slot] = SAMPLING_WEIGHTS[-1] / len(users)
    for component in range(len(mixture) - 1):
        total = 1e-30
        for slot in range(len(users)):
            total += mixture[component, slot]
        for slot in range(len(users)):
            probabilities[slot] += SAMPLING_WEIGHTS[component] / total * mixture[component, slot]
    for slot, user in enumerate(users):
        for positive in positives:
            probabilities[slot] *= user != positive
    for _ in range(3):  # the excess above 1 is redistributed
        total, remaining_size = 1e-30, np.float64(sample_size)
        for probability in probabilities:
            total, remaining_size = total + probability * (probability != 1), remaining_size - (probability == 1)
        for slot, probability in enumerate(probabilities):
            if probability != 1:
                probabilities[slot] = (
                    1 if sample_size >= len(users) and probability else min(probability * remaining_size / total, 1)
                )
