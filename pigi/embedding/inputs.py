"""The network's input features. The GCNs' propagation has no weights, so it is precomputed here.

The same code runs on torch for a full log, and on NumPy for the few users of an ``add``.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pigi.data.contacts import ACTIVITY, HALF_LIVES, Contacts
from pigi.embedding.means import MeanOperator

type Array = Any  # a NumPy array or a torch tensor

MAX_EMBEDDING_NEIGHBORS = 256  # only a user's strongest edges are aggregated, which bounds the cost of a hub
MAX_ATTENDED_NEIGHBORS = 10
STRUCTURE_WIDTH, INTERACTION_WIDTH = 3 + 1, 3 * len(ACTIVITY) + 1
HOP_WIDTH = 1 + len(ACTIVITY)
EDGE_FEATURE_WIDTH = 3 + len(HALF_LIVES)
SMOOTHING_ROUNDS, SMOOTHING_STRENGTH = 4, 0.7  # of the basis, over the graph
MASKED_LOGIT = -1e4  # -inf would give NaN in a fully masked row
BAND_COUNT = 4  # equal slices of a sketch; the first is smoothed more than the others


class Inputs(NamedTuple):
    """One row per user.

    Attributes:
        structure_sketch: The mean basis vector of the user's contacts, normalized.
        interaction_sketch: The same, weighted by the recency and frequency of the interactions.
        structure: The degree after 0, 1 and 2 hops of propagation, and the sketch's norm before normalization.
        interaction: The same for all activity columns, over the weighted graph.
        attended: The strongest contacts, padded with -1.
        edge_features: The features of the edge to each of them.
    """

    structure_sketch: Array
    interaction_sketch: Array
    structure: Array
    interaction: Array
    attended: Array
    edge_features: Array

    def select_users(self, users: Array) -> Inputs:
        """Return the rows of ``users``."""
        return Inputs(*(column[users] for column in self))


def compute_inputs(
    rows: Contacts,
    activity: np.ndarray,
    basis: Array,
    first_hop: Array,
    users: Any = None,
    xp: Any = np,
    to_device: Callable[[Any], Array] = lambda array: array,
) -> Inputs:
    """Return the inputs of the users whose contacts are ``rows``.

    Args:
        activity: One row per stored user, like ``basis`` and ``first_hop``.
        users: The stored users that ``rows`` belong to, whose ``first_hop`` is overwritten. None for anonymous users.
        xp: ``numpy`` or ``torch``.
        to_device: Converts an array or a ``MeanOperator`` for ``xp``.
    """
    structure_mean, interaction_mean = map(to_device, build_mean_operators(rows, activity))
    attended, edge_features = map(to_device, _select_attended_edges(rows, activity))
    row_activity, all_activity = to_device(rows.activity), to_device(activity)
    hop = xp.concatenate([(structure_mean @ all_activity)[:, :1], interaction_mean @ all_activity], 1)
    if users is not None:
        first_hop[users] = hop
    structure_sketch, interaction_sketch = structure_mean @ basis, interaction_mean @ basis
    norms = compute_row_norms(structure_sketch), compute_row_norms(interaction_sketch)
    structure_sketch /= norms[0]
    interaction_sketch /= norms[1]
    structure = xp.concatenate([row_activity[:, :1], hop[:, :1], (structure_mean @ first_hop)[:, :1], norms[0]], 1)
    interaction = xp.concatenate([row_activity, hop[:, 1:], (interaction_mean @ first_hop)[:, 1:], norms[1]], 1)
    return Inputs(structure_sketch, interaction_sketch, structure, interaction, attended, edge_features)


def build_mean_operators(rows: Contacts, activity: np.ndarray) -> tuple[MeanOperator, MeanOperator]:
    """Return the means over the unweighted and the weighted graph. Both downweight hubs, which are uninformative."""
    edge_rows, positions = rows.find_top_edges(MAX_EMBEDDING_NEIGHBORS)
    neighbors, row_count = rows.neighbor[positions], len(rows.start)
    structure_weights = np.exp(-activity[neighbors, 0])
    interaction_weights = rows.share[positions] * np.exp(-activity[neighbors, ACTIVITY.index("weight")])
    return (
        MeanOperator.from_edges(edge_rows, neighbors, structure_weights, row_count),
        MeanOperator.from_edges(edge_rows, neighbors, interaction_weights, row_count),
    )


def build_uniform_mean(rows: Contacts, max_neighbors: int | None = MAX_EMBEDDING_NEIGHBORS) -> MeanOperator:
    """Return the unweighted mean over each row's ``max_neighbors`` strongest contacts."""
    edge_rows, positions = rows.find_top_edges(max_neighbors)
    return MeanOperator.from_edges(edge_rows, rows.neighbor[positions], np.ones(len(edge_rows)), len(rows.start))


def compute_row_norms(vectors: Array) -> Array:
    """Return the L2 norms as a column. They are never zero."""
    return ((vectors * vectors).sum(1)[:, None] + 1e-12) ** 0.5


def normalize_rows(vectors: Array) -> Array:
    """Return ``vectors`` at unit length. A zero row stays zero."""
    return vectors / compute_row_norms(vectors)


def assign_bands(dim: int) -> np.ndarray:
    """Return the band of each dimension."""
    return np.arange(dim) * BAND_COUNT // dim


def _select_attended_edges(rows: Contacts, activity: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    edge_rows, positions = rows.find_top_edges(MAX_ATTENDED_NEIGHBORS)
    slots, neighbors = positions - rows.start[edge_rows], rows.neighbor[positions]
    attended = np.full((len(rows.start), MAX_ATTENDED_NEIGHBORS), -1, np.int64)
    edge_features = np.zeros((*attended.shape, EDGE_FEATURE_WIDTH), np.float32)
    attended[edge_rows, slots] = neighbors
    edge_features[edge_rows, slots] = np.column_stack(
        [
            np.log1p(rows.interactions[positions]),
            rows.share[positions],
            activity[neighbors, 0],
            np.exp2(-rows.last_age[positions, None] / HALF_LIVES),
        ]
    )
    return attended, edge_features
