"""The NumPy encoder of ``model=paper``: Equation 2 for users added after training."""

from typing import NamedTuple

import numpy as np

from linkpred.runtime.growable_array import resize_arrays
from pigi.data.contacts import Contacts
from pigi.embedding.inputs import build_uniform_mean, normalize_rows
from pigi.embedding.means import MeanOperator


class PaperMessageCache(NamedTuple):
    """Each stored user's W ⊙ Z, and the two terms of its attention logits. The field names are stored keys."""

    value: np.ndarray
    key: np.ndarray
    query: np.ndarray


class PaperEncoder:
    """Has the interface of ``Encoder``. The paper's GCNs are transductive, so a new user gets its contacts' mean."""

    def __init__(self, weights: dict[str, np.ndarray], messages: dict[str, np.ndarray]) -> None:
        self.weights, self.message_cache = weights, PaperMessageCache(**messages)

    def embed_users(self, rows: Contacts, activity: np.ndarray) -> np.ndarray:
        return self._apply_attention(rows, build_uniform_mean(rows, None) @ self.message_cache.query)

    def update_users(self, contacts: Contacts, users: np.ndarray) -> np.ndarray:
        new_users = users[users >= len(self.message_cache.value)]
        self.message_cache = PaperMessageCache(*resize_arrays(self.message_cache, len(contacts.start)))
        neighbor_mean = build_uniform_mean(contacts.select_users(new_users), None)
        for column in self.message_cache:
            column[new_users] = neighbor_mean @ column
        return self._apply_attention(contacts.select_users(users), self.message_cache.query[users])

    def _apply_attention(self, rows: Contacts, query: np.ndarray) -> np.ndarray:
        (edge_rows, positions), (value, key, _) = rows.find_top_edges(), self.message_cache
        neighbors = rows.neighbor[positions]
        logits = (query[edge_rows] + key[neighbors]).astype(np.float64)
        head_weights = np.exp(np.maximum(logits, 0.2 * logits)).T
        heads = [MeanOperator.from_edges(edge_rows, neighbors, weights, len(query)) @ value for weights in head_weights]
        return normalize_rows(np.tanh(np.mean(heads, axis=0)))
