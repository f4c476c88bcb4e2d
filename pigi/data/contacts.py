"""Each user's contacts, sorted by descending weight, and statistics of the user's activity."""

from typing import NamedTuple

import numpy as np

from linkpred.runtime.jit import kernel
from linkpred.runtime.pair_keys import pack_pairs, sort_with_order
from pigi.data.log import Log

# Ages and half-lives are fractions of the log's length.
HALF_LIVES = np.array([0.01, 0.05, 0.25], np.float32)
EDGE_HALF_LIFE = 0.25
MIN_EDGE_RECENCY = 0.03  # added to the decay factor, so that old edges keep some weight
ACTIVITY = (
    "degree",
    "interactions",
    "weight",
    "active_contacts_short_term",
    "active_contacts_medium_term",
    "active_contacts_long_term",
    "new_contacts_short_term",
    "new_contacts_medium_term",
    "new_contacts_long_term",
    "last_seen",
    "first_seen",
)
# The activity columns that are also averaged over a user's contacts.
CONTACT_ACTIVITY_COLUMNS = tuple(
    map(ACTIVITY.index, ("degree", "active_contacts_medium_term", "last_seen", "first_seen"))
)


class ContactEdges(NamedTuple):
    """Directed edges in coordinate format, with their interaction counts and the ages of the first and last."""

    user: np.ndarray
    neighbor: np.ndarray
    interactions: np.ndarray
    first_age: np.ndarray
    last_age: np.ndarray

    @classmethod
    def from_log(cls, log: Log, reference_log: Log) -> ContactEdges:
        """Return both directions of each distinct pair of ``log``, with ages relative to ``reference_log``."""
        return cls.from_log_rows(log, reference_log).merge_duplicates().append_reverse_edges()

    @classmethod
    def from_log_rows(cls, log: Log, reference_log: Log) -> ContactEdges:
        """Return one edge per row of ``log``, with ages relative to ``reference_log``."""
        age = 1 - reference_log.compute_time_quantiles(log.time)
        return cls(log.source, log.target, log.count, age, age)

    @classmethod
    def from_new_contacts(
        cls, users: np.ndarray, neighbors: np.ndarray, interactions: np.ndarray, is_timed: bool
    ) -> ContactEdges:
        """Return edges of age 0 without their reverse edges, as an anonymous user has."""
        age = np.full(len(users), 0 if is_timed else np.inf, np.float32)
        return cls(users.astype(np.int32), neighbors.astype(np.int32), interactions.astype(np.float32), age, age)

    def append_edges(self, extra_edges: ContactEdges) -> ContactEdges:
        return ContactEdges(*map(np.concatenate, zip(self, extra_edges, strict=True)))

    def append_reverse_edges(self) -> ContactEdges:
        return self.append_edges(ContactEdges(self.neighbor, self.user, *self[2:]))

    def take_rows(self, rows: np.ndarray | slice) -> ContactEdges:
        return ContactEdges(*(column[rows] for column in self))

    def merge_duplicates(self) -> ContactEdges:
        """Return one edge per ordered pair, sorted by pair."""
        keys, order = sort_with_order(self.user * (self.neighbor.max(initial=0) + np.int64(1)) + self.neighbor)
        output = ContactEdges(*(np.empty(len(keys), column.dtype) for column in self))
        return output.take_rows(slice(_merge_duplicates(self, keys, order, output)))


class Contacts(NamedTuple):
    """Adjacency lists: user ``u`` has the edges ``start[u]:stop[u]``, by descending weight.

    Unlike in CSR, rows need not be contiguous, so that a row can grow.
    ``share`` is an edge's fraction of its user's total weight.
    """

    start: np.ndarray
    stop: np.ndarray
    activity: np.ndarray
    neighbor: np.ndarray
    interactions: np.ndarray
    first_age: np.ndarray
    last_age: np.ndarray
    share: np.ndarray

    @classmethod
    def from_edges(cls, edges: ContactEdges, user_count: int) -> Contacts:
        return cls.from_distinct_edges(edges.merge_duplicates(), user_count)

    @classmethod
    def from_distinct_edges(cls, edges: ContactEdges, user_count: int) -> Contacts:
        """Build from distinct ``edges``. The sort is stable, and fast on sorted runs."""
        recency = np.exp(edges.last_age * np.float32(-np.log(2) / EDGE_HALF_LIFE)) + MIN_EDGE_RECENCY
        weights = np.log2(1 + np.maximum(edges.interactions, 0.01)) * recency
        # The bits of a positive float sort like the float.
        order = np.argsort(pack_pairs(edges.user, np.iinfo(np.int32).max - weights.view(np.int32)), kind="stable")
        edges, weights = edges.take_rows(order), weights[order]
        offsets = np.searchsorted(edges.user, np.arange(user_count + 1, dtype=np.int32))
        degree, total_weight = offsets[1:] - offsets[:-1], np.zeros(user_count, np.float32)
        total_weight[degree > 0] = np.add.reduceat(weights, offsets[:-1][degree > 0])
        activity = _compute_activity(edges, degree, total_weight)
        return cls(offsets[:-1].copy(), offsets[1:], activity, *edges[1:], weights / total_weight.repeat(degree))

    @property
    def degree(self) -> np.ndarray:
        return self.stop - self.start

    def get_neighbors(self, user: int) -> np.ndarray:
        return self.neighbor[self.start[user] : self.stop[user]]

    def select_users(self, users: np.ndarray | slice) -> Contacts:
        """Return the rows of ``users``. The edge arrays are shared."""
        return self._replace(start=self.start[users], stop=self.stop[users], activity=self.activity[users])

    def find_top_edges(self, limit: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return the row and the edge index of each row's first ``limit`` edges."""
        lengths = self.degree if limit is None else np.minimum(self.degree, limit)
        rows = np.arange(len(lengths)).repeat(lengths)
        return rows, np.arange(len(rows)) + (self.start - lengths.cumsum() + lengths).repeat(lengths)

    def to_edges(self) -> ContactEdges:
        """Return the edges in coordinate format."""
        rows, edge_indices = self.find_top_edges()
        columns = self.neighbor, self.interactions, self.first_age, self.last_age
        return ContactEdges(rows.astype(np.int32), *(column[edge_indices] for column in columns))


@kernel(_nrt=False)
def _merge_duplicates(edges: ContactEdges, keys: np.ndarray, order: np.ndarray, output: ContactEdges) -> int:
    """Write one row of ``output`` per run of equal ``keys``, and return the number of rows."""
    pair, total = -1, 0.0
    for i, row in enumerate(order):
        if i == 0 or keys[i] != keys[i - 1]:
            pair, total, first_age, last_age = pair + 1, 0.0, edges.first_age[row], edges.last_age[row]
            output.user[pair], output.neighbor[pair] = edges.user[row], edges.neighbor[row]
        total += edges.interactions[row]
        first_age, last_age = max(first_age, edges.first_age[row]), min(last_age, edges.last_age[row])
        output.interactions[pair], output.first_age[pair], output.last_age[pair] = total, first_age, last_age
    return pair + 1


def _compute_activity(edges: ContactEdges, degree: np.ndarray, total_weight: np.ndarray) -> np.ndarray:
    """Return the ``ACTIVITY`` columns of each user, on a logarithmic scale."""
    sums, is_active = np.zeros((len(ACTIVITY), len(degree)), np.float32), degree > 0
    starts = (degree.cumsum() - degree)[is_active]
    ages, decay_rates = np.stack([edges.last_age, edges.first_age]), -np.log(2, dtype=np.float32) / HALF_LIVES
    decays = np.exp(ages[:, None] * decay_rates[:, None]).reshape(2 * len(HALF_LIVES), -1)
    sums[0], sums[2] = degree, 4 * total_weight
    sums[1, is_active] = np.add.reduceat(edges.interactions, starts)
    sums[3:-2, is_active] = 4 * np.add.reduceat(decays, starts, axis=1)
    sums[-2, is_active] = 1 / (np.minimum.reduceat(edges.last_age, starts) + 0.001)
    sums[-1, is_active] = 1 / (np.maximum.reduceat(edges.first_age, starts) + 0.001)
    return np.ascontiguousarray(np.log1p(sums.T) / 2)
