"""Queries and incremental updates on the trained components, by row index. ``Recommender`` adds ids and locking."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from linkpred.runtime.console import show_progress
from linkpred.runtime.growable_array import allocate_growable, ensure_capacity, resize_arrays, take_rows
from linkpred.runtime.packed_keys import pack_keys
from linkpred.runtime.pair_keys import pack_pairs
from linkpred.runtime.threads import map_blocks
from linkpred.runtime.transaction import UndoLog
from pigi.data.contacts import ACTIVITY
from pigi.data.history import History
from pigi.data.log import Log, rank_within_groups
from pigi.data.stream import EventStream, create_anonymous_users
from pigi.data.stream_state import DEGREE, MAX_LISTED_EDGES, Adjacency
from pigi.embedding.registry import AnyEncoder
from pigi.engine.training_record import TrainingRecord
from pigi.index import GraphIndex
from pigi.qnbn.inference import compute_affinity
from pigi.qnbn.rules import Rules
from pigi.ranking.candidates import NEAREST_COUNT, Eligibility
from pigi.ranking.ranker import Ranker, get_head, get_max_live_delay, select_top_candidates
from pigi.ranking.scoring import NO_USERS, Queries, Scorer, score_candidates
from pigi.settings import Settings

type RankedLists = tuple[np.ndarray, np.ndarray]  # each query's users, padded with -1, and their scores or distances

# A known user is embedded again when their degree or their interaction count crosses a power of these factors.
REEMBEDDING_GROWTH = {"degree": 1.25, "interactions": 2.0}
MIN_DISPLACEMENT = 0.1  # their unit vector is kept if it moves less
SLOTS_PER_BLOCK = 16_384  # candidates per thread and block
MAX_PAIRS_PER_QUERY = 2048
VECTORS_PER_COPY = 2048  # so that a load holds no temporary copy of all vectors

_GROWTH_COLUMNS = list(map(ACTIVITY.index, REEMBEDDING_GROWTH))
_GROWTH_STEPS = np.log(list(REEMBEDDING_GROWTH.values())) / 2 * 1.0001  # the factor keeps integers off the boundaries


class Task(NamedTuple):
    """What a query predicts.

    Attributes:
        repeats: Whether existing contacts are candidates too.
        is_live: Whether it predicts the next event, and not those of a long period. None follows ``Engine.is_live``.
    """

    repeats: bool = False
    is_live: bool | None = None


DEFAULT_TASK = Task()


class Engine:
    """Answers queries, and keeps the components consistent as users are added and removed.

    Args:
        index_ids: Each user's id in ``index``. They ascend, and may have gaps.
        is_live: Whether the latest events arrived in a small batch, so that the next ones are expected soon.
        training: The record of the training run; None for a loaded model.
    """

    def __init__(
        self,
        history: History,
        stream: EventStream,
        encoder: AnyEncoder,
        index: GraphIndex,
        ranker: Ranker,
        settings: Settings,
        index_ids: np.ndarray,
        is_live: bool = False,
        training: TrainingRecord | None = None,
    ) -> None:
        self.history, self.stream, self.encoder, self.index, self.ranker = history, stream, encoder, index, ranker
        self.settings, self.index_ids, self.is_live, self.training = settings, index_ids, is_live, training
        self.rules, self._recommendable_count = Rules.from_settings(settings.qnbn), stream.is_recommendable.sum()
        encoder.message_cache = type(encoder.message_cache)(*ensure_capacity(encoder.message_cache))
        self.vectors = allocate_growable((len(index_ids), index.dimension), np.float32)
        for start in range(0, len(index_ids), VECTORS_PER_COPY):
            self.vectors[start : start + VECTORS_PER_COPY] = index.vectors(index_ids[start : start + VECTORS_PER_COPY])

    def find_similar(
        self, users: np.ndarray, top: int, is_allowed: np.ndarray | None, blocked_users: sparse.csr_array | None
    ) -> RankedLists:
        """Return the nearest other users. Excluded entries are -1, and may precede valid ones."""
        extra_counts = np.zeros(len(users), int) if blocked_users is None else np.diff(blocked_users.indptr)
        if not extra_counts.any():
            neighbors, distances = self._search_index(self.vectors[users], top + 1, is_allowed)
            neighbors[neighbors == users[:, None]] = -1
            neighbors[(neighbors >= 0).cumsum(1) > top] = -1
            return neighbors, distances
        assert blocked_users is not None
        neighbors, distances = np.full((len(users), top), -1), np.zeros((len(users), top), np.float32)
        # Queries are grouped by the power of two above their number of blocks, by which their search is widened.
        exponents = np.frexp(extra_counts)[1]
        for exponent in np.unique(exponents).tolist():
            rows = np.flatnonzero(exponents == exponent)
            wide_lists, wide_distances = self.find_similar(users[rows], top + 2**exponent - 1, is_allowed, None)
            is_blocked = np.isin(pack_pairs(rows[:, None], wide_lists), pack_pairs(*blocked_users.nonzero()))
            wide_lists[is_blocked] = -1
            order = np.argsort(wide_lists < 0, axis=1, kind="stable")[:, :top]
            neighbors[rows], distances[rows] = (np.take_along_axis(x, order, 1) for x in (wide_lists, wide_distances))
        return neighbors, distances

    def _search_index(self, vectors: np.ndarray, count: int, is_allowed: np.ndarray | None) -> RankedLists:
        allowed_ids = None if is_allowed is None else self.index_ids[is_allowed]
        neighbors, distances = self.index.search(vectors, count, allow=allowed_ids)
        if self.index_ids[-1] >= len(self.index_ids):  # the ids have gaps, so they differ from the rows
            neighbors = np.where(neighbors < 0, -1, np.searchsorted(self.index_ids, neighbors))
        return neighbors, distances

    def recommend_for_users(
        self,
        users: np.ndarray,
        top: int,
        is_allowed: np.ndarray | None = None,
        blocked_users: sparse.csr_array | None = None,
        task: Task = DEFAULT_TASK,
    ) -> RankedLists:
        """Return lists and probabilities. ``is_allowed`` is a mask; ``blocked_users`` has a row per query."""
        queries = Queries(self.stream.state.adjacency, users, users, self.vectors[users], np.full((len(users), 0), -1))
        return self._rank_candidates(queries, top, is_allowed, blocked_users, task)

    def recommend_for_contacts(
        self, contacts: np.ndarray, top: int, is_allowed: np.ndarray | None = None, task: Task = DEFAULT_TASK
    ) -> RankedLists:
        """Recommend for an anonymous user who has just contacted ``contacts``."""
        (sources, vector), blocked_users = self.embed_anonymous_user(contacts), None
        if len(contacts) > MAX_LISTED_EDGES and not task.repeats:  # the user's list may omit some
            blocked_users = sparse.csr_array((np.ones(len(contacts)), contacts, [0, len(contacts)]))
        queries = Queries(sources, np.array([0]), np.array([-1]), vector, np.full((1, 0), -1))
        return self._rank_candidates(queries, top, is_allowed, blocked_users, task)

    def embed_anonymous_user(self, contacts: np.ndarray) -> tuple[Adjacency, np.ndarray]:
        """Return an adjacency whose row 0 is an anonymous user, and the user's vector."""
        sources = create_anonymous_users(self.stream, np.zeros(len(contacts)), contacts, np.ones(len(contacts)), 1)
        return sources, self.encoder.embed_users(sources.contacts.select_users(slice(1)), self.stream.contacts.activity)

    def get_popular_lists(
        self, list_count: int, top: int, is_allowed: np.ndarray | None, blocked_users: sparse.csr_array | None = None
    ) -> RankedLists:
        """Return lists of the most popular users, and their priors. ``blocked_users`` has a row per list."""
        popularity, lists = self.stream.compute_popularity(), np.full((list_count, top), -1)
        popular_users = _select_popular_users(popularity, is_allowed, top + _count_max_blocks(blocked_users))
        for row in range(list_count):
            excluded = (
                () if blocked_users is None else blocked_users.indices[slice(*blocked_users.indptr[row : row + 2])]
            )
            users = np.setdiff1d(popular_users, excluded, assume_unique=True)[:top]
            lists[row, : len(users)] = users
        return lists, popularity[lists] / (popularity.sum() or 1)

    def score_pairs(self, users: np.ndarray, candidates: np.ndarray, task: Task = DEFAULT_TASK) -> np.ndarray:
        """Return each pair's probability, as ``recommend_for_users`` does; 0 if the candidate is not eligible.

        The user -1 is a new user without any history.
        """
        is_new, probabilities = users < 0, np.zeros(len(users), np.float32)
        probabilities[~is_new] = self._score_pairs(users[~is_new], candidates[~is_new], task, None)
        if is_new.any():
            sources = create_anonymous_users(self.stream, NO_USERS, NO_USERS, NO_USERS, 1)
            probabilities[is_new] = self._score_pairs(0 * users[is_new], candidates[is_new], task, sources)
        return probabilities

    def _score_pairs(
        self, users: np.ndarray, candidates: np.ndarray, task: Task, sources: Adjacency | None
    ) -> np.ndarray:
        """``users`` are rows of the anonymous ``sources``, or of the stream."""
        keys, inverse = np.unique(pack_pairs(users, candidates), return_inverse=True)
        users, candidates, scorer = keys >> 32, keys & 0xFFFFFFFF, self._create_scorer(task)
        columns = rank_within_groups(users) % MAX_PAIRS_PER_QUERY
        starts, probabilities = np.append(np.flatnonzero(columns == 0), len(keys)), np.zeros(len(keys), np.float32)

        def score_block(start: int, stop: int) -> None:
            pairs, query_users = slice(starts[start], starts[stop]), users[starts[start:stop]]
            rows = np.arange(stop - start).repeat(np.diff(starts[start : stop + 1]))
            extra_users = np.full((stop - start, columns[pairs].max() + 1), -1)
            extra_users[rows, columns[pairs]] = candidates[pairs]
            queries = Queries(scorer.state.adjacency, query_users, query_users, self.vectors[query_users], extra_users)
            if sources is not None:
                queries = Queries(sources, query_users, query_users - 1, 0 * queries.vectors, extra_users)
            scored = score_candidates(scorer, queries)
            is_scored, pair_keys = scored.users >= 0, pack_pairs(rows, candidates[pairs])
            scored_keys = pack_pairs(is_scored.nonzero()[0], scored.users[is_scored])
            positions = pair_keys.searchsorted(scored_keys).clip(max=len(rows) - 1)
            is_requested = pair_keys[positions] == scored_keys
            probabilities[pairs][positions[is_requested]] = scored.compute_probabilities(scored.logits)[is_scored][
                is_requested
            ]

        map_blocks(score_block, len(starts) - 1, 32)
        return probabilities[inverse]

    def _create_scorer(self, task: Task) -> Scorer:
        head = get_head(task.repeats, self.is_live if task.is_live is None else task.is_live)
        eligibility = Eligibility(bool(task.repeats), self.settings.model.directed)
        return Scorer(self.stream.state, self.rules, self.vectors, self.ranker, int(head), eligibility)

    def _rank_candidates(
        self,
        queries: Queries,
        top: int,
        is_allowed: np.ndarray | None,
        blocked_users: sparse.csr_array | None,
        task: Task,
    ) -> RankedLists:
        is_allowed = None if is_allowed is None else is_allowed & self.stream.is_recommendable
        mask, scorer = self.stream.is_recommendable if is_allowed is None else is_allowed, self._create_scorer(task)
        allowed_count = self._recommendable_count if is_allowed is None else np.count_nonzero(is_allowed)
        # A filter slows the search, and candidate selection drops the few ineligible users anyway.
        search_mask = None if allowed_count > 0.9 * len(mask) else mask
        if self.settings.model.similarity:
            queries = queries._replace(extra_users=self._search_index(queries.vectors, NEAREST_COUNT, search_mask)[0])
        lists, scores = np.full((len(queries.rows), top), -1), np.zeros((len(queries.rows), top), np.float32)

        def rank_rows(rows: np.ndarray, fallback_users: np.ndarray) -> None:
            def rank_block(start: int, stop: int) -> None:
                block = rows[start:stop]
                blocked_rows = None if blocked_users is None else blocked_users[block]
                scored = score_candidates(
                    scorer, queries.take_rows(block), is_allowed, blocked_rows, fallback_users, top
                )
                lists[block], logits = select_top_candidates(scored.users, scored.logits, top)
                scores[block] = scored.compute_probabilities(logits)
                advance_progress(stop - start)

            with show_progress("Ranking", len(rows)) as advance_progress:
                map_blocks(rank_block, len(rows), SLOTS_PER_BLOCK // (256 + top) + 1)

        rank_rows(np.arange(len(lists)), NO_USERS)
        # Sorting by popularity takes time in proportion to the user count, so only incomplete lists need it.
        if len(incomplete_rows := np.flatnonzero(lists[:, -1] < 0)):
            max_degree = int(queries.sources.user_counts[queries.rows[incomplete_rows], DEGREE].max())
            count = top + 1 + max_degree + _count_max_blocks(blocked_users)
            rank_rows(incomplete_rows, _select_popular_users(self.stream.compute_popularity(), is_allowed, count))
        return lists, scores

    def add_interactions(self, log: Log, is_recommendable: np.ndarray, undo_log: UndoLog | None = None) -> None:
        """Add ``log``, and one new user per entry of ``is_recommendable``."""
        stream, old_count, undo_log = self.stream, len(self.index_ids), undo_log or UndoLog()
        user_count = old_count + len(is_recommendable)
        users = np.array(sorted({*log.source.tolist(), *log.target.tolist(), *range(old_count, user_count)}), np.int64)
        undo_log.record_attributes(self, self.history, stream)
        if user_count > old_count:
            self.index_ids, self.vectors = resize_arrays((self.index_ids, self.vectors), user_count)
            self._recommendable_count = self._recommendable_count + is_recommendable.sum()
            stream.add_users(is_recommendable)
        old_levels, old_tick = self._compute_growth_levels(users), stream.now
        events = self.history.add_rows(log := log.sort_rows(), old_tick)
        # Late rows neither advance the clock, nor say anything about the interval between updates.
        if (start := int(events.tick.searchsorted(old_tick, "right"))) < len(log):
            stream.extend_clock(events.tick[start:], log.time[start:] / self.history.duration)
            self.is_live = len(log) - start <= get_max_live_delay(stream.time_scale)
        stream.add_events(events, users, undo_log)
        has_grown = (self._compute_growth_levels(users) != old_levels).any(1) | (users >= old_count)
        self._update_embeddings(users[has_grown], old_count, MIN_DISPLACEMENT, undo_log)

    def _compute_growth_levels(self, users: np.ndarray) -> np.ndarray:
        return self.stream.contacts.activity[users][:, _GROWTH_COLUMNS] // _GROWTH_STEPS

    def remove_users(self, users: np.ndarray, undo_log: UndoLog) -> None:
        """Exclude ``users`` from all results; their rows stay until ``compact_users``. This commits ``undo_log``."""
        former_neighbors = self.stream.find_neighbors(users)
        undo_log.record_attributes(self)
        self._recommendable_count = self._recommendable_count - self.stream.is_recommendable[users].sum()
        self.stream.remove_users(users, former_neighbors, undo_log)
        self._update_embeddings(former_neighbors, len(self.index_ids), 0, undo_log)
        old_size = len(self.index)
        undo_log.is_committed = lambda: len(self.index) < old_size  # the index never reuses a removed id
        self.index.remove(self.index_ids[users])

    def compact_users(self, is_kept: np.ndarray) -> Engine:
        """Return a replacement for this engine with only the rows of the mask ``is_kept``. It shares the index."""
        messages = take_rows(self.encoder.message_cache, np.flatnonzero(is_kept))
        encoder = type(self.encoder)(
            self.encoder.weights, dict(zip(self.encoder.message_cache._fields, messages, strict=True))
        )
        history = self.history.compact_users(is_kept)
        stream = EventStream(self.stream.to_arrays(is_kept), history.compute_clock_times(self.stream.now))
        components = history, stream, encoder, self.index, self.ranker, self.settings
        return Engine(*components, self.index_ids[is_kept], self.is_live, self.training)

    def _update_embeddings(self, users: np.ndarray, old_count: int, min_displacement: float, undo_log: UndoLog) -> None:
        """The paper's Algorithm 1: embed ``users``, and insert those from row ``old_count`` on in the QNBN's order."""
        if not len(users):
            return
        is_new, stored_vectors = users >= old_count, self.vectors
        undo_log.record_attributes(self.encoder)
        undo_log.record_rows([*self.encoder.message_cache, stored_vectors], users[~is_new])
        vectors = self.encoder.update_users(self.stream.contacts, users)
        has_moved = ~is_new & (np.linalg.norm(vectors - stored_vectors[users], axis=1) >= min_displacement)
        moved_users, old_ids = users[has_moved], self.index_ids[:old_count]
        undo_log.record_call(self._restore_index, old_ids[-1], old_ids[moved_users], stored_vectors[moved_users])
        stored_vectors[users[has_moved | is_new]] = vectors[has_moved | is_new]
        if len(moved_users):
            self.index.replace(old_ids[moved_users], vectors[has_moved])
        if is_new.any():
            posteriors = self._compute_affinity(users[is_new], vectors[is_new], old_ids)
            self.index_ids[old_count:] = self.index.add(vectors[is_new], posteriors)

    def _restore_index(self, max_id: int, ids: np.ndarray, vectors: np.ndarray) -> None:
        """Remove the ids above ``max_id``, and give ``ids`` their former ``vectors``."""
        if len(added_ids := (all_ids := self.index.ids)[all_ids > max_id]):
            self.index.remove(added_ids)
        if not np.array_equal(self.index.vectors(ids), vectors):
            self.index.replace(ids, vectors)

    def _compute_affinity(self, users: np.ndarray, vectors: np.ndarray, index_ids: np.ndarray) -> sparse.csr_array:
        """Return the posteriors of the new ``users`` over the indexed users, with a column per id of the index."""
        if self.settings.qnbn.literal:
            from pigi.qnbn import literal  # SciPy's k-means is slow to import

            return literal.compute_affinity(self.stream.contacts, self.rules, self.index, index_ids, users, vectors)
        return compute_affinity(self.stream.contacts, self.rules, index_ids, users)


def _select_popular_users(popularity: np.ndarray, is_allowed: np.ndarray | None, count: int) -> np.ndarray:
    """Return up to ``count`` allowed users of positive ``popularity``, in descending order."""
    users = np.flatnonzero(popularity if is_allowed is None else popularity * is_allowed)
    negated_keys = -pack_keys(popularity[users], users)
    top_positions = np.argpartition(negated_keys, count)[:count] if count < len(users) else np.arange(len(users))
    return users[top_positions[np.argsort(negated_keys[top_positions])]]


def _count_max_blocks(blocked_users: sparse.csr_array | None) -> int:
    return 0 if blocked_users is None else int(np.diff(blocked_users.indptr).max(initial=0))
