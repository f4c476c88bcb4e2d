"""Serves a model that was trained with a custom encoder, in NumPy and without the encoder's code."""

from typing import NamedTuple

import numpy as np

from linkpred.runtime.growable_array import resize_arrays
from pigi.data.contacts import Contacts
from pigi.embedding.inputs import SMOOTHING_ROUNDS, build_mean_operators, normalize_rows

INITIAL_SCALE = 1e-3  # of a new user's random vector, which matters only if none of its contacts is stored


class CustomMessageCache(NamedTuple):
    """Each stored user's vector and its contacts' mean activity. The field names are stored keys."""

    value: np.ndarray
    first_hop: np.ndarray


class CustomEncoder:
    """Has the interface of ``Encoder``. A trained user keeps its vector; any other gets the mean of its contacts'."""

    def __init__(self, weights: dict[str, np.ndarray], messages: dict[str, np.ndarray]) -> None:
        self.weights, self.message_cache = weights, CustomMessageCache(**messages)

    def embed_users(self, rows: Contacts, activity: np.ndarray) -> np.ndarray:
        return average_contact_vectors(rows, activity, self.message_cache.value)

    def update_users(self, contacts: Contacts, users: np.ndarray) -> np.ndarray:
        vectors, first_hop = self.message_cache = CustomMessageCache(
            *resize_arrays(self.message_cache, len(contacts.start))
        )
        _, interaction_mean = build_mean_operators(contacts.select_users(users), contacts.activity)
        first_hop[users, 1:] = interaction_mean @ contacts.activity
        added_users = users[first_hop[users, 0] == 0]  # only training writes this column, the contacts' mean degree
        if len(added_users):
            rng, rows = np.random.default_rng(added_users[0]), contacts.select_users(added_users)
            noise = INITIAL_SCALE * normalize_rows(rng.standard_normal((len(added_users), vectors.shape[1])))
            for _ in range(SMOOTHING_ROUNDS):  # the contacts may also be new
                vectors[added_users] = normalize_rows(self.embed_users(rows, contacts.activity) + noise)
        return vectors[users]


def average_contact_vectors(rows: Contacts, activity: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Return the normalized mean of ``vectors`` over each row's contacts, weighted by the interactions."""
    return normalize_rows(build_mean_operators(rows, activity)[1] @ vectors)
