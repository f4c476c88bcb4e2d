"""The query methods of ``Recommender``."""

from typing import Any, Literal

import numpy as np
import pandas as pd

from linkpred.ids.normalization import normalize_ids
from linkpred.io.pairs import get_pair_columns
from linkpred.runtime.errors import InputError
from linkpred.runtime.locks import ReadWriteLock
from linkpred.runtime.validation import validate_boolean_options, validate_positive_integer
from pigi.engine.engine import RankedLists, Task
from pigi.qnbn.explanation import Explanation, explain_pair
from pigi.ranking.exposure import limit_exposure
from pigi.ranking.ranker import TOP
from pigi.ranking.reasons import find_reasons
from pigi.recommender.filter import create_filter
from pigi.recommender.tables import create_result_table
from pigi.store.schema import Model

type Horizon = Literal["auto", "next", "long"]


class RecommenderQueries:
    """The methods that only read the model. Each holds ``_query_lock`` for reading."""

    _model: Model
    _query_lock: ReadWriteLock

    def recommend(
        self,
        users: Any,
        top: int = TOP,
        *,
        allow: Any = None,
        block: Any = None,
        unknown: Literal["error", "skip", "popular"] = "error",
        repeats: bool = False,
        max_exposure: int | None = None,
        reasons: bool = False,
        horizon: Horizon = "auto",
    ) -> pd.DataFrame:
        """Rank each user's most probable new contacts. The user, their contacts and blocked users are excluded.

        Args:
            users: One id or many.
            top: The length of each list.
            allow: The only ids that may be recommended.
            block: Ids to exclude from all lists, pairs to exclude in both directions, or an earlier result.
            unknown: For an unknown user: raise, omit the list, or list popular users and add a column ``basis``.
            repeats: Rank existing contacts too, to predict the next interaction.
            max_exposure: The largest number of these lists in which one candidate may appear.
            reasons: Add a column ``reason``, which is safe to show to the user.
            horizon: ``next`` predicts what the user does right now, and ``long`` what they do over a long period.
                ``auto`` is ``next`` if the latest rows were added in a small batch.

        Returns:
            A table with the columns user, rank, candidate and score: the probability of being the next contact.

        Raises:
            InputError: An argument is invalid, or a user is unknown and ``unknown`` is ``error``.
        """
        top, task = validate_positive_integer("top", top), _create_task(repeats, horizon)
        validate_boolean_options(reasons=reasons)
        max_exposure = None if max_exposure is None else validate_positive_integer("max_exposure", max_exposure)
        if unknown not in ("error", "skip", "popular"):
            raise InputError(f"unknown must be 'error', 'skip' or 'popular', got {unknown!r}.")
        users = normalize_ids(users)
        with self._query_lock.reading():
            ids, engine, *_ = self._model
            rows = ids.get_rows(users, "user") if unknown == "error" else ids.find_rows(users)
            is_known, candidate_filter = rows >= 0, create_filter(ids, self._model.blocks, users, allow, block)

            def rank_candidates(queries: np.ndarray, length: int, is_available: np.ndarray | None) -> RankedLists:
                is_allowed, length = candidate_filter.is_allowed, min(length, len(ids))
                if is_available is not None:
                    is_allowed = is_available if is_allowed is None else is_allowed & is_available
                lists, scores = np.full((len(queries), length), -1), np.zeros((len(queries), length), np.float32)
                known, blocked_users = is_known[queries], candidate_filter.get_blocked_users(queries[is_known[queries]])
                lists[known], scores[known] = engine.recommend_for_users(
                    rows[queries[known]], length, is_allowed, blocked_users, task
                )
                if unknown == "popular" and not known.all():
                    blocked_users = candidate_filter.get_blocked_users(queries[~known])
                    lists[~known], scores[~known] = engine.get_popular_lists(
                        int((~known).sum()), length, is_allowed, blocked_users
                    )
                return lists, scores

            if max_exposure is None or max_exposure >= len(rows):
                lists, scores = rank_candidates(np.arange(len(rows)), top, None)
            else:
                lists, scores = limit_exposure(rank_candidates, len(rows), min(top, len(ids)), max_exposure, len(ids))
            reason = find_reasons(engine.stream, rows, lists, candidate_filter.blocked_users) if reasons else None
        user_ids, basis = ids.values[rows], np.where(is_known, "contacts", "popular") if unknown == "popular" else None
        if unknown == "popular" and not is_known.all():
            user_ids = np.where(is_known, user_ids, users if users.dtype == user_ids.dtype else users.astype(object))
        return create_result_table(ids, lists, "score", scores, user=user_ids, basis=basis, reason=reason)

    def recommend_for(
        self, contacts: Any, top: int = TOP, *, allow: Any = None, block: Any = None, horizon: Horizon = "auto"
    ) -> pd.DataFrame:
        """Recommend for an anonymous user, who is not stored.

        Args:
            contacts: The user's contacts, each once per interaction. Unknown ones are ignored.
            top: The length of the list.
            allow: The only ids that may be recommended.
            block: Ids to exclude, or an earlier result.
            horizon: As for ``recommend``.

        Returns:
            A table with the columns rank, candidate, score and basis. If no contact is known, it lists popular users
            and ``basis`` is ``popular``.

        Raises:
            InputError: An argument is invalid.
        """
        top, task = validate_positive_integer("top", top), _create_task(False, horizon)
        with self._query_lock.reading():
            ids, engine, *_ = self._model
            rows, top = ids.find_rows(contacts, side=1), min(top, len(ids))
            rows, is_allowed = rows[rows >= 0], create_filter(ids, self._model.blocks, None, allow, block).is_allowed
            if len(rows):
                lists, scores = engine.recommend_for_contacts(rows, top, is_allowed, task)
            else:
                lists, scores = engine.get_popular_lists(1, top, is_allowed)
        basis = np.array(["contacts" if len(rows) else "popular"])
        return create_result_table(ids, lists, "score", scores, basis=basis)

    def score(
        self,
        pairs: Any,
        repeats: bool = False,
        *,
        unknown: Literal["error", "nan", "new"] = "error",
        horizon: Horizon = "auto",
    ) -> np.ndarray:
        """Return the probability that each pair's second user is the next contact of its first, as in ``recommend``.

        Args:
            pairs: A list of id pairs, an (m, 2) array, an earlier result, or a DataFrame with a source and a target.
            repeats: As for ``recommend``. If false, an existing contact scores 0, as a blocked pair always does.
            unknown: For a pair with an unknown id: raise, return NaN, or treat it as a new user, who has no history
                and scores 0 as a candidate.
            horizon: As for ``recommend``.

        Returns:
            One float32 per pair.

        Raises:
            InputError: An argument is invalid, or an id is unknown and ``unknown`` is ``error``.
        """
        task = _create_task(repeats, horizon)
        if unknown not in ("error", "nan", "new"):
            raise InputError(f"unknown must be 'error', 'nan' or 'new', got {unknown!r}.")
        if isinstance(pairs, pd.DataFrame) and {"user", "candidate"} <= set(pairs.columns):
            pairs = pairs[["user", "candidate"]].set_axis(["source", "target"], axis=1)
        user_ids, candidate_ids = get_pair_columns(pairs)
        with self._query_lock.reading():
            ids, engine, _, _, blocks, _ = self._model
            if unknown == "error":
                users, candidates = ids.get_rows(user_ids, "user"), ids.get_rows(candidate_ids, "candidate", side=1)
            else:
                users, candidates = ids.find_rows(user_ids), ids.find_rows(candidate_ids, side=1)
            is_known = (candidates >= 0) & ((users >= 0) | (unknown == "new"))
            scores = np.full(len(users), 0 if unknown == "new" else np.nan, np.float32)
            scores[is_known] = engine.score_pairs(users[is_known], candidates[is_known], task)
            if blocks and is_known.any():
                queries, distinct_ids = pd.factorize(normalize_ids(user_ids)[is_known])
                blocked_users = create_filter(ids, blocks, distinct_ids, None, None).blocked_users
                if blocked_users is not None:
                    scores[is_known] *= blocked_users[queries, candidates[is_known]] == 0
        return scores

    def similar(self, users: Any, top: int = TOP, *, allow: Any = None, block: Any = None) -> pd.DataFrame:
        """Find each user's nearest other users in the embedding. Contacts are included, blocked users are not.

        Args:
            users: One id or many.
            top: The length of each list.
            allow: The only ids that may be returned.
            block: As for ``recommend``.

        Returns:
            A table with the columns user, rank, candidate and distance.

        Raises:
            InputError: An argument is invalid, or a user is unknown.
        """
        top = validate_positive_integer("top", top)
        with self._query_lock.reading():
            ids, engine, *_ = self._model
            users = ids.values[rows := ids.get_rows(users, "user")]
            is_allowed, blocked_users = create_filter(ids, self._model.blocks, users, allow, block, side=0)
            if ids.sides is not None:
                is_allowed = ids.sides == 0 if is_allowed is None else is_allowed & (ids.sides == 0)
            lists, distances = engine.find_similar(rows, min(top, len(ids)), is_allowed, blocked_users)
        return create_result_table(ids, lists, "distance", distances, user=users)

    def explain(self, user: Any, candidate: Any) -> Explanation:
        """Explain a recommendation. Paths through users who have a block with ``user`` are omitted.

        Args:
            user: The id of the user.
            candidate: The id of the candidate.

        Returns:
            The mutual contacts, the rules and the probability; empty and 0 if the pair is blocked.

        Raises:
            InputError: An id is unknown, or the two are equal.
        """
        with self._query_lock.reading():
            ids, engine, *_ = self._model
            (user_row,), (candidate_row,) = ids.get_rows([user], "user"), ids.get_rows([candidate], "candidate", side=1)
            if user_row == candidate_row:
                raise InputError(f"user and candidate must differ, got {user!r} for both.")
            blocked_ids = self._model.blocks.get_blocked_users(str(ids.values[user_row]))
            blocked_users = ids.find_rows(blocked_ids, side=1) if blocked_ids else ()
            return explain_pair(engine.stream, engine.rules, user_row, candidate_row, ids.values, blocked_users)


def _create_task(repeats: bool, horizon: Horizon) -> Task:
    validate_boolean_options(repeats=repeats)
    if horizon not in ("auto", "next", "long"):
        raise InputError(f"horizon must be 'auto', 'next' or 'long', got {horizon!r}.")
    return Task(bool(repeats), None if horizon == "auto" else horizon == "next")
