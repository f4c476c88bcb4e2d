"""The trained network in NumPy, so that a stored model embeds new users without importing torch."""

from typing import NamedTuple

import numpy as np

from linkpred.runtime.growable_array import resize_arrays
from pigi.data.contacts import Contacts
from pigi.embedding.inputs import (
    BAND_COUNT,
    MASKED_LOGIT,
    MAX_EMBEDDING_NEIGHBORS,
    SMOOTHING_ROUNDS,
    SMOOTHING_STRENGTH,
    Inputs,
    assign_bands,
    build_uniform_mean,
    compute_inputs,
    normalize_rows,
)


class MessageCache(NamedTuple):
    """What each stored user sends to its neighbors. The field names are stored keys."""

    basis: np.ndarray
    first_hop: np.ndarray
    value: np.ndarray
    key: np.ndarray


class Encoder:
    """The NumPy implementation of ``AttentionGCN``.

    Args:
        weights: The result of ``AttentionGCN.export_weights``.
        messages: The fields of a ``MessageCache``.
    """

    def __init__(self, weights: dict[str, np.ndarray], messages: dict[str, np.ndarray]) -> None:
        self.weights, self.message_cache = weights, MessageCache(**messages)
        self._bands = assign_bands(self.message_cache.basis.shape[1])

    def embed_users(self, rows: Contacts, activity: np.ndarray) -> np.ndarray:
        """Return the vectors of users with the contacts ``rows``. ``activity`` has a row per stored user."""
        inputs = compute_inputs(rows, activity, self.message_cache.basis, self.message_cache.first_hop)
        return self._compute_vectors(inputs, self._compute_hidden(inputs))

    def update_users(self, contacts: Contacts, users: np.ndarray) -> np.ndarray:
        """Recompute the messages of ``users``, new or stored, whose contacts changed, and return their vectors."""
        messages = self.message_cache = MessageCache(*resize_arrays(self.message_cache, len(contacts.start)))
        rows = contacts.select_users(users)
        lacks_basis = ~messages.basis[users].any(1) & (rows.degree > 0)
        if lacks_basis.any():
            self._extend_basis(contacts, users[lacks_basis])
        inputs = compute_inputs(rows, contacts.activity, messages.basis, messages.first_hop, users)
        hidden = self._compute_hidden(inputs)
        structure, interaction = hidden.reshape(len(hidden), 2, -1).swapaxes(0, 1)
        gates = _compute_gates(self._apply_linear("interaction_out", interaction))[:, self._bands]
        messages.value[users] = gates * (self._apply_linear("structure_out", structure) + inputs.structure_sketch)
        messages.key[users] = self._apply_linear("key", hidden)
        return self._compute_vectors(inputs, hidden)

    def _extend_basis(self, contacts: Contacts, users: np.ndarray) -> None:
        """Give new ``users`` basis vectors near those of their contacts, who may also be new."""
        basis, rows = self.message_cache.basis, contacts.select_users(users)
        neighbor_mean = build_uniform_mean(rows)
        strength = SMOOTHING_STRENGTH * np.sqrt(np.minimum(rows.degree, MAX_EMBEDDING_NEIGHBORS))[:, None]
        basis[users] = normalize_rows(np.random.default_rng(users[0]).standard_normal((len(users), basis.shape[1])))
        for _ in range(SMOOTHING_ROUNDS - 1):
            basis[users] = normalize_rows(basis[users] + strength * (neighbor_mean @ basis))

    def _compute_hidden(self, inputs: Inputs) -> np.ndarray:
        structure = self._apply_linear("structure_gcn", inputs.structure)
        return np.tanh(np.concatenate([structure, self._apply_linear("interaction_gcn", inputs.interaction)], 1))

    def _compute_vectors(self, inputs: Inputs, hidden: np.ndarray) -> np.ndarray:
        is_edge = (inputs.attended >= 0)[:, :, None]
        logits = self._apply_linear("query", hidden)[:, None] + self.message_cache.key[inputs.attended]
        prior = np.where(is_edge, self._apply_linear("tie", inputs.edge_features), MASKED_LOGIT)
        logits = np.maximum(logits, 0.2 * logits) + prior
        exponentials = np.exp(logits - logits.max(1, keepdims=True))
        beta = (exponentials / exponentials.sum(1, keepdims=True)).mean(2, keepdims=True) * is_edge
        attended = np.einsum("uc,ucd->ud", beta[:, :, 0], self.message_cache.value[inputs.attended])

        terms = attended, inputs.structure_sketch, inputs.interaction_sketch
        gates = _compute_gates(self._apply_linear("mix", hidden)).reshape(-1, len(terms), BAND_COUNT)
        gates = self.weights["used"] * gates
        mixture = sum(gates[:, index, self._bands] * term for index, term in enumerate(terms))
        return normalize_rows(self._apply_linear("own", hidden) + mixture)

    def _apply_linear(self, layer: str, values: np.ndarray) -> np.ndarray:
        return values @ self.weights[f"{layer}.weight"].T + self.weights.get(f"{layer}.bias", 0)


def compute_bias(weights: dict[str, np.ndarray], activity: np.ndarray) -> np.ndarray:
    """Apply the bias MLP. It avoids BLAS, whose rounding depends on the thread count."""
    hidden = np.einsum("hi,iu->hu", weights["bias_hidden.weight"], np.ascontiguousarray(activity.T))
    hidden += weights["bias_hidden.bias"][:, None]
    return np.einsum("h,hu->u", weights["bias_out.weight"][0], np.tanh(hidden, out=hidden)) + weights["bias_out.bias"]


def _compute_gates(logits: np.ndarray) -> np.ndarray:
    """Return twice the sigmoid. Importing SciPy's would slow the start of every command."""
    return 1 + np.tanh(logits / 2)
