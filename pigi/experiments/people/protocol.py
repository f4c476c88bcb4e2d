"""The evaluation protocol of every recommender: a full ranking for known users, and for new users with five events."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from linkpred.model_selection.metrics import compute_recall_and_ndcg
from linkpred.runtime.threads import map_blocks
from pigi.data.log import Log
from pigi.embedding.encoder import compute_bias
from pigi.engine.engine import Engine
from pigi.evaluation.baselines import Scorer, TrainingMatrices
from pigi.evaluation.split import build_split, cut_log, sample_query_users
from pigi.ranking.ranker import TOP
from pigi.settings import Settings
from pigi.training.pipeline import train_engine

TRAINING_FRACTION, HELD_OUT_USER_FRACTION, REVEALED_INTERACTIONS = 0.8, 0.15, 5


class EvaluationTask:
    """A temporal split of an ordered log: the first 80% is for training, and the new contacts in the rest are targets.

    Metrics have one entry for each of ``users``: up to ``max_users`` known users, then up to as many new users.
    """

    def __init__(self, log: Log, is_recommendable: np.ndarray, max_users: int, seed: int) -> None:
        self.split = build_split(
            *cut_log(log, TRAINING_FRACTION, seed),
            len(is_recommendable),
            held_out_fraction=HELD_OUT_USER_FRACTION,
            revealed_counts=REVEALED_INTERACTIONS,
            seed=seed,
        )
        is_known = self.split.is_known
        self.matrices = TrainingMatrices(self.split)
        self.is_recommendable, self.is_candidate = is_recommendable, is_recommendable & is_known
        targets = self.split.filter_targets(self.is_candidate)
        groups = [np.flatnonzero(is_known), np.flatnonzero(~is_known)]
        self.users = np.concatenate([group[sample_query_users(targets[group], max_users, seed)] for group in groups])
        self.targets = targets[self.users]
        self.group_masks = {"known": is_known[self.users], "new": ~is_known[self.users]}
        # The model has rows for the known users only.
        self.user_by_row, self.row_by_user = np.flatnonzero(is_known), np.where(is_known, is_known.cumsum() - 1, -1)

    def train_engine(self, settings: Settings, device: str, encoder: Callable[..., Any] | None = None) -> Engine:
        """Return an engine trained on the training part, with the user's own ``encoder`` if one is given."""
        log = self.split.past.renumber_users(self.row_by_user)
        return train_engine(log, self.is_recommendable[self.user_by_row], settings, device, encoder=encoder)

    def evaluate_engine(self, engine: Engine) -> tuple[np.ndarray, np.ndarray]:
        """Return recall and NDCG. Each new user is a separate query, so none sees another's revealed interactions."""
        known_users, new_users = (self.users[mask] for mask in self.group_masks.values())
        rankings = [engine.recommend_for_users(self.row_by_user[known_users], TOP)[0]]
        rankings += [engine.recommend_for_contacts(self._get_revealed_rows(user), TOP)[0] for user in new_users]
        return compute_recall_and_ndcg(np.append(self.user_by_row, -1)[np.concatenate(rankings)], self.targets)

    def evaluate_scorer(self, scorer: Scorer) -> tuple[np.ndarray, np.ndarray]:
        """Return the recall and NDCG of dense scores. Ties are broken by degree."""
        candidates = np.argsort(-self.matrices.degree, kind="stable")
        candidates = candidates[self.is_candidate[candidates]]
        tie_break_factors = 1 - 1e-9 * np.arange(len(candidates)) / len(candidates)

        def rank_block(start: int, stop: int) -> np.ndarray:
            users = self.users[start:stop]
            scores = scorer(users).astype(np.float64)
            scores += 1e-20 - scores.min(initial=0)
            scores[self.matrices.contacts[users].nonzero()] = scores[np.arange(len(users)), users] = -1
            top = torch.from_numpy(scores.take(candidates, 1) * tie_break_factors).topk(min(TOP, len(candidates)))
            return np.where(top.values > 0, candidates[top.indices.numpy()], -1)

        return compute_recall_and_ndcg(np.concatenate(map_blocks(rank_block, len(self.users), 64)), self.targets)

    def make_embedding_scorer(self, engine: Engine) -> Scorer:
        """Return a scorer that uses the embedding's logit, without the ranker."""
        weights, vectors = engine.encoder.weights, engine.vectors[self.row_by_user]
        scale, activity = np.exp(weights["log_scale"]), engine.stream.contacts.activity[self.row_by_user]
        bias = 0 if engine.settings.model.kind == "paper" else compute_bias(weights, activity)
        for user in self.users[self.group_masks["new"]]:
            vectors[user] = engine.embed_anonymous_user(self._get_revealed_rows(user))[1][0]
        return lambda users: scale * vectors[users] @ vectors.T + bias

    def _get_revealed_rows(self, user: int) -> np.ndarray:
        revealed = self.split.revealed_edges
        return self.row_by_user[revealed.neighbor[slice(*np.searchsorted(revealed.user, [user, user + 1]))]]
