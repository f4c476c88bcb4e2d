"""The ranker's training examples: one replay of the log, with queries at a mix of delays before their targets."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse

from linkpred.model_selection.metrics import compute_recall_and_ndcg
from linkpred.runtime.pair_keys import pack_pairs
from pigi.data.history import History
from pigi.data.stream import EventStream, create_anonymous_users
from pigi.data.stream_state import Adjacency, Events
from pigi.embedding.custom import average_contact_vectors
from pigi.engine.training_record import MODEL
from pigi.evaluation.split import sample_query_users
from pigi.index.exact import BLOCK_SIZES, search_with_torch
from pigi.qnbn.rules import Rules
from pigi.ranking.candidates import NEAREST_COUNT
from pigi.ranking.features import FEATURES
from pigi.ranking.ranker import TOP, get_head, get_max_live_delay, select_top_candidates
from pigi.settings import Settings
from pigi.training.sampling import FULL_LIST_LENGTH, Examples, QueryPlan, sample_examples
from pigi.training.snapshots import HORIZON_FRACTION, Snapshot

# A long-horizon target is less predictable, so its softmax needs more samples.
LONG_LIST_LENGTH, LIVE_LIST_LENGTH = 128, 32
# Training queries per step of trainer.max_steps, for each head and for anonymous users.
QUERIES_PER_STEP, ANONYMOUS_QUERIES_PER_STEP, MAX_BUDGET_STEPS = (33, 5, 70, 100), 10, 1000
LIVE_TRAINING_FRACTION = 0.7  # of the validation period
RECALL_QUERY_COUNTS = 1200, 300  # of known and of new users
LARGE_LOG_ROWS = 1_000_000  # a larger log gets half as many queries, since its replay and its queries cost more
MAX_SEARCHED_USERS = 25_000
MAX_REPLAYED_ROWS = 240_000  # with queries between them; the other rows are applied in bulk
DELAYED_FRACTION = 0.25  # of the live queries; the others see every earlier event


class RankerExamples(NamedTuple):
    """The sampled lists, grouped by length: those of the long horizon, then the live ones.

    ``full_lists`` has all retrieved candidates of some validation users, whose targets are ``full_targets``.
    """

    training: list[Examples]
    validation: list[Examples]
    full_lists: Examples
    full_targets: sparse.csr_array

    def compute_recalls(self, scores: np.ndarray) -> dict[str, float]:
        """Return the recall of the ``scores`` of ``full_lists``, and of two baselines on the same candidates."""
        features = dict(zip(FEATURES, np.moveaxis(self.full_lists.features, 2, 0), strict=True))
        popularity = features["active_contacts_0.05"]
        scores_by_method = {
            MODEL: scores,
            "recent popularity" if popularity.any() else "popularity": popularity
            if popularity.any()
            else features["degree"],
            "resource allocation": features["resource_allocation"],
        }
        users = np.where(self.full_lists.is_retrieved, self.full_lists.users, -1)
        lists = (
            select_top_candidates(users, values.astype(np.float32), TOP)[0] for values in scores_by_method.values()
        )
        recalls = (float(compute_recall_and_ndcg(top_users, self.full_targets)[0].mean()) for top_users in lists)
        return dict(zip(scores_by_method, recalls, strict=True))


def collect_examples(
    history: History,
    is_recommendable: np.ndarray,
    snapshots: list[Snapshot],
    embed_snapshot: Callable[[Snapshot], np.ndarray],
    settings: Settings,
) -> tuple[RankerExamples, EventStream]:
    """Return the examples, and the stream of the full log. The last of ``snapshots`` is for validation.

    The queries after a cut use the vectors of its snapshot, so no feature depends on a target.
    """
    events, rng, is_directed = history.events, np.random.default_rng([settings.seed, 2]), settings.model.directed
    snapshots = [*sorted(snapshots[:-1], key=lambda snapshot: snapshot.row_count), snapshots[-1]]
    cuts = [*(snapshot.row_count for snapshot in snapshots), len(events.tick)]
    budget = min(settings.trainer.max_steps, MAX_BUDGET_STEPS) * (0.5 if len(events.tick) > LARGE_LOG_ROWS else 1)
    counts = [int(budget * count / len(snapshots)) + 1 for count in (*QUERIES_PER_STEP, ANONYMOUS_QUERIES_PER_STEP)]
    stream, position = history.create_empty_stream(is_recommendable), 0
    training: list[Examples] = []
    validation: list[Examples] = []
    for snapshot, (cut, next_cut) in zip(snapshots, pairwise(cuts), strict=True):
        is_validation = snapshot is snapshots[-1]
        if history.is_timed:
            stream.add_events(_take_events(events, slice(position, cut)))
            window_length = min(next_cut - cut, MAX_REPLAYED_ROWS // len(snapshots))
            horizon_stop = min(cut + int(HORIZON_FRACTION * cut) + 1, cuts[-1 if is_validation else -2])
            targets = _find_targets(stream, _take_events(events, slice(cut, horizon_stop)), is_directed)
        else:  # each snapshot has its own random subset of the pairs
            stream, window_length = _build_untimed_stream(history, snapshot, is_recommendable), 0
            targets = [snapshot.targets]
        window = _take_events(events, slice(cut, cut + window_length))
        vectors = (
            embed_snapshot(snapshot) if settings.model.similarity else np.zeros((len(stream.degree), 1), np.float32)
        )
        sampler = _CutSampler(stream, events, snapshot, vectors, window, settings, rng)
        if is_validation:
            full_parts = [
                sampler.sample_known_users(targets[0], RECALL_QUERY_COUNTS[0], FULL_LIST_LENGTH),
                sampler.sample_anonymous_users(RECALL_QUERY_COUNTS[1], FULL_LIST_LENGTH),
            ]
        long_lists = [sampler.sample_anonymous_users(counts[-1], LONG_LIST_LENGTH)[0]]
        long_lists += [
            sampler.sample_known_users(matrix, counts[head], LONG_LIST_LENGTH, head)[0]
            for head, matrix in enumerate(targets)
        ]
        (validation if is_validation else training).extend(
            lists.take_rows(lists.positive_counts > 0) for lists in long_lists
        )
        if history.is_timed:
            plan = _merge_plans(_plan_live_queries(stream, events, cut, window, counts, is_directed, rng))
            stream.reserve_pairs(window_length)
            lists, position = sampler.sample_lists(plan, LIVE_LIST_LENGTH), plan.position.max(initial=cut)
            # Behavior drifts, so the live heads also train on most of the validation period.
            is_training = (plan.position < cut + LIVE_TRAINING_FRACTION * window_length) | (not is_validation)
            training.append(lists.take_rows(is_training & (lists.positive_counts > 0)))
            validation.append(lists.take_rows(~is_training & (lists.positive_counts > 0)))
    if history.is_timed:
        stream.add_events(_take_events(events, slice(position, None)))
    full_lists, full_targets = zip(*full_parts, strict=True)
    full_examples = Examples(*map(np.concatenate, zip(*full_lists, strict=True)))
    examples = RankerExamples(
        _group_lists(training), _group_lists(validation), full_examples, sparse.vstack(full_targets, "csr")
    )
    return examples, stream if history.is_timed else history.build_stream(is_recommendable)


def _group_lists(parts: list[Examples]) -> list[Examples]:
    """Concatenate the nonempty ``parts`` of each list length."""
    lengths = LONG_LIST_LENGTH, LIVE_LIST_LENGTH
    groups = [[part for part in parts if part.users.shape[1] == length and len(part.users)] for length in lengths]
    return [Examples(*map(np.concatenate, zip(*group, strict=True))) for group in groups if group]


class _CutSampler:
    """Samples lists at the cut of ``snapshot`` and within ``window``, the rows after it. ``stream`` is at the cut."""

    def __init__(
        self,
        stream: EventStream,
        events: Events,
        snapshot: Snapshot,
        snapshot_vectors: np.ndarray,
        window: Events,
        settings: Settings,
        rng: np.random.Generator,
    ) -> None:
        self.stream, self.events, self.snapshot, self.snapshot_vectors = stream, events, snapshot, snapshot_vectors
        self.settings, self.rng = settings, rng
        self.vectors, self.is_eligible = _impute_vectors(stream, snapshot_vectors, snapshot.is_known, window)

    def sample_lists(self, plan: QueryPlan, list_length: int, anonymous_users: Adjacency | None = None) -> Examples:
        """This advances the stream to the last position of ``plan``."""
        query_vectors = self.vectors if anonymous_users is None else self.snapshot_vectors
        # Searching a random subset, with weights, bounds the cost for a large log.
        searched_users = self.rng.permutation(np.flatnonzero(self.snapshot.is_eligible))[:MAX_SEARCHED_USERS]
        fraction, (users, inverse) = (
            len(searched_users) / self.snapshot.is_eligible.sum(),
            np.unique(plan.users, return_inverse=True),
        )
        nearest_users = np.full((len(users), 0), -1)
        if self.settings.model.similarity and len(users):
            count = math.ceil(NEAREST_COUNT * fraction)
            rows, _ = search_with_torch(
                self.vectors[searched_users], query_vectors[users], count, "cpu", BLOCK_SIZES["cpu"], verify=False
            )
            # The imputed vector of a user without history comes from the future.
            nearest_users = np.where(
                ((self.stream.degree[users] > 0) | (anonymous_users is not None))[:, None], searched_users[rows], -1
            )
        return sample_examples(
            self.stream.state,
            self.events,
            self.snapshot.row_count,
            plan,
            anonymous_users=anonymous_users,
            rules=Rules.from_settings(self.settings.qnbn),
            is_directed=self.settings.model.directed,
            vectors=self.vectors,
            query_vectors=query_vectors,
            nearest_users=nearest_users[inverse],
            nearest_fraction=fraction,
            is_eligible=self.is_eligible if anonymous_users is None else self.snapshot.is_eligible,
            list_length=list_length,
            rng=self.rng,
        )

    def sample_known_users(
        self, targets: sparse.csr_array, count: int, list_length: int, head: int = 0
    ) -> tuple[Examples, sparse.csr_array]:
        """Return lists and targets of up to ``count`` users of the stream."""
        plan = self._plan_queries(targets, self.stream.degree > 0, count, head)
        return self.sample_lists(plan, list_length), targets[plan.users]

    def sample_anonymous_users(self, count: int, list_length: int) -> tuple[Examples, sparse.csr_array]:
        """Return lists and targets of up to ``count`` new users of the snapshot, who reveal their first contacts."""
        plan = self._plan_queries(self.snapshot.targets, ~self.snapshot.is_known, count, head=0)
        edges, rows = self.snapshot.contacts.select_users(plan.users).to_edges(), np.arange(len(plan.users))
        sources = create_anonymous_users(self.stream, edges.user, edges.neighbor, edges.interactions, len(rows))
        return self.sample_lists(plan._replace(rows=rows), list_length, sources), self.snapshot.targets[plan.users]

    def _plan_queries(self, targets: sparse.csr_array, is_query: np.ndarray, count: int, head: int) -> QueryPlan:
        users = np.flatnonzero(is_query)[sample_query_users(targets[is_query], count, int(self.rng.integers(2**32)))]
        offsets, positions = targets.indptr.astype(np.int64), np.full(len(users), self.snapshot.row_count)
        ranges = offsets[users], offsets[users + 1], targets.indices.astype(np.int64)
        return QueryPlan(positions, users, users, np.full(len(users), head), *ranges)


def _take_events(events: Events, rows: slice | np.ndarray) -> Events:
    return Events(*(column[rows] for column in events))


def _build_untimed_stream(history: History, snapshot: Snapshot, is_recommendable: np.ndarray) -> EventStream:
    """Return the stream of the rows whose pair is an edge between two known users of ``snapshot``."""
    edges, log, stream = snapshot.contacts.to_edges(), history.base_log, history.create_empty_stream(is_recommendable)
    is_past = np.isin(log.pairs, pack_pairs(edges.user, edges.neighbor), kind="sort")
    stream.add_events(
        _take_events(history.events, is_past & snapshot.is_known[log.source] & snapshot.is_known[log.target])
    )
    return stream


def _find_targets(stream: EventStream, future: Events, is_directed: bool) -> list[sparse.csr_array]:
    """Return each user's new contacts in ``future``, and all of their partners in it, among the known users."""
    users, others = np.append(future.source, future.target), np.append(future.target, future.source)
    is_valid = stream.is_recommendable[others] & (stream.degree[others] > 0)
    if is_directed:
        is_valid &= np.append(future.direction >= 0, future.direction <= 0)
    shape = (len(stream.degree),) * 2
    partners = sparse.csr_array((np.ones(is_valid.sum(), bool), (users[is_valid], others[is_valid])), shape)
    new_contacts, (users, others) = partners.copy(), partners.nonzero()
    new_contacts.data = ~stream.find_contacts(users, others, is_directed)
    new_contacts.eliminate_zeros()
    return [new_contacts.astype(np.float32), partners]


def _impute_vectors(
    stream: EventStream, vectors: np.ndarray, is_known: np.ndarray, window: Events
) -> tuple[np.ndarray, np.ndarray]:
    """Return vectors for all users of ``stream`` and ``window``, and a mask of those who are recommendable.

    A user whom the snapshot does not know gets the mean of their contacts, or the vector of their first partner.
    """
    vectors, is_seen = vectors * is_known[:, None], stream.degree > 0
    users = np.flatnonzero(is_seen & ~is_known)
    vectors[users] = average_contact_vectors(stream.contacts.select_users(users), stream.contacts.activity, vectors)
    endpoints = np.column_stack([window.source, window.target])
    users, first_indices = np.unique(endpoints, return_index=True)
    is_new = ~is_seen[users]
    vectors[users[is_new]], is_seen[users] = vectors[endpoints.ravel()[first_indices[is_new] ^ 1]], True
    return vectors, is_seen & stream.is_recommendable


def _align_positions(events: Events, rows: np.ndarray, cut: int) -> np.ndarray:
    """Return the first row that is simultaneous with each of ``rows``, so that no query sees its own time."""
    return np.maximum(events.tick.searchsorted(events.tick[rows.clip(cut, len(events.tick) - 1)]), cut)


def _plan_live_queries(
    stream: EventStream,
    events: Events,
    cut: int,
    window: Events,
    counts: list[int],
    is_directed: bool,
    rng: np.random.Generator,
) -> list[QueryPlan]:
    """Return queries by the senders of events of ``window``: of its new contacts, and of all events."""
    is_reversed = np.where(window.direction == 0, rng.random(len(window.tick)) < 0.5, window.direction < 0)
    is_reversed &= stream.is_recommendable[window.source]
    senders, receivers = np.where(is_reversed, window[1::-1], window[:2]).astype(np.int64)
    keys = pack_pairs(senders, receivers) if is_directed else pack_pairs(window.source, window.target)
    new_rows = np.unique(keys, return_index=True)[1]
    new_rows = new_rows[~stream.find_contacts(senders[new_rows], receivers[new_rows], is_directed)]
    # A user cannot be predicted before their first event.
    users, first_indices = np.unique(np.column_stack([senders, receivers]), return_index=True)
    is_arrival = np.zeros(2 * len(keys), bool)
    is_arrival[first_indices[stream.degree[users] == 0]] = True
    plans = []
    for repeats, rows in enumerate([new_rows, np.arange(len(keys))]):
        head = get_head(bool(repeats), is_live=True)
        rows = rng.permutation(rows[~is_arrival[2 * rows + 1]])[: counts[head]]
        delays = (get_max_live_delay(stream.time_scale) ** rng.random(len(rows))).astype(np.int64)
        positions = _align_positions(events, cut + rows - delays * (rng.random(len(rows)) < DELAYED_FRACTION), cut)
        plans.append(
            QueryPlan(positions, senders[rows], senders[rows], np.full(len(rows), head), rows, rows + 1, receivers)
        )
    return plans


def _merge_plans(plans: list[QueryPlan]) -> QueryPlan:
    offsets = np.cumsum([0, *(len(plan.targets) for plan in plans[:-1])]).repeat([len(plan.rows) for plan in plans])
    *columns, starts, stops, targets = map(np.concatenate, zip(*plans, strict=True))
    order = np.argsort(columns[0], kind="stable")
    return QueryPlan(*(column[order] for column in (*columns, starts + offsets, stops + offsets)), targets)  # type: ignore[call-arg]
