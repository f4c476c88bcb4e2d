"""Standard recommenders to compare with, and their hyperparameter grids."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from importlib.util import find_spec
from itertools import product

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import svds
from threadpoolctl import threadpool_limits

from pigi.data.contacts import ContactEdges
from pigi.evaluation.split import TemporalSplit

Scorer = Callable[[np.ndarray], np.ndarray]  # users -> one dense row of scores per user

WINDOWS, RESTARTS, RANKS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.4), (0.15, 0.3, 0.5, 0.8), (4, 8, 16, 32, 64, 128)


class TrainingMatrices:
    """The training part of a split. New users have rows in ``contacts``, and none in ``adjacency``."""

    def __init__(self, split: TemporalSplit) -> None:
        self.is_known, self.user_count = split.is_known, len(split.is_known)
        self.messages = ContactEdges.from_log_rows(split.past, split.past).append_reverse_edges()
        self.edges = self.messages.append_edges(split.revealed_edges).merge_duplicates()
        self.contacts = self.to_matrix(np.ones(len(self.edges.user)))
        self.adjacency = sparse.csr_array(sparse.diags_array(split.is_known.astype(np.float32)) @ self.contacts)
        self.degree = self.adjacency.sum(0)

    def to_matrix(self, weights: np.ndarray) -> sparse.csr_array:
        """Return a user-by-user matrix from one weight per entry of ``edges``."""
        coordinates = self.edges.user, self.edges.neighbor
        return sparse.csr_array((weights.astype(np.float32), coordinates), (self.user_count,) * 2)

    @cached_property
    def singular_vectors(self) -> np.ndarray:
        return svds(self.adjacency, min(max(RANKS), self.user_count - 1), rng=0)[2][::-1]


def fit_popularity(matrices: TrainingMatrices) -> Scorer:
    return _make_constant_scorer(matrices.degree)


def fit_recent_contacts(matrices: TrainingMatrices, window: float) -> Scorer:
    """Score by the number of contacts in the last ``window``, a fraction of the log."""
    is_recent = (matrices.edges.last_age <= window) & matrices.is_known[matrices.edges.user]
    return _make_constant_scorer(np.bincount(matrices.edges.user, is_recent, matrices.user_count))


def fit_recent_messages(matrices: TrainingMatrices, window: float) -> Scorer:
    """Score by the number of interactions in the last ``window``, a fraction of the log."""
    recent_counts = matrices.messages.interactions * (matrices.messages.last_age <= window)
    return _make_constant_scorer(np.bincount(matrices.messages.user, recent_counts, matrices.user_count))


def fit_resource_allocation(matrices: TrainingMatrices) -> Scorer:
    transitions = _normalize_rows(matrices.adjacency)
    return lambda users: (matrices.contacts[users] @ transitions).toarray()


def fit_pagerank(matrices: TrainingMatrices, restart: float, half_life: float | None = None) -> Scorer:
    """Score by personalized PageRank. With a ``half_life``, edges are weighted by frequency and recency."""
    edges, weights = matrices.edges, matrices.contacts
    if half_life:
        weights = matrices.to_matrix(np.log2(1 + edges.interactions) * (np.exp2(-edges.last_age / half_life) + 0.01))
    transitions = _normalize_rows(weights)
    step_matrix = sparse.csr_array(transitions.T * (1 - restart))
    step_count = int(np.ceil(np.log(0.01) / np.log(1 - restart)))  # until 1% of the probability mass remains

    def score_users(users: np.ndarray) -> np.ndarray:
        total = mass = np.ascontiguousarray(transitions[users].toarray().T)
        for _ in range(step_count):
            mass = step_matrix @ mass
            total += mass
        return total.T

    return score_users


def fit_svd(matrices: TrainingMatrices, rank: int) -> Scorer:
    vectors = matrices.singular_vectors[:rank]
    return lambda users: matrices.contacts[users] @ vectors.T @ vectors


def fit_als(matrices: TrainingMatrices, factors: int, regularization: float, alpha: float) -> Scorer:
    from implicit.cpu.als import AlternatingLeastSquares

    def to_int32_csr(array: sparse.csr_array) -> sparse.csr_matrix:
        return sparse.csr_matrix((array.data, *sparse.safely_cast_index_arrays(array)), array.shape)

    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(factors, regularization, alpha, random_state=0)
        model.fit(to_int32_csr(matrices.adjacency), show_progress=False)
    return lambda users: model.recalculate_user(users, to_int32_csr(matrices.contacts[users])) @ model.item_factors.T


# Name: the fit function, whether it requires times, and its grid.
BASELINES: dict[str, tuple[Callable[..., Scorer], bool, dict[str, tuple[float, ...]]]] = {
    "popularity": (fit_popularity, False, {}),
    "recent popularity, by contacts": (fit_recent_contacts, True, {"window": WINDOWS}),
    "recent popularity, by messages": (fit_recent_messages, True, {"window": WINDOWS}),
    "resource allocation": (fit_resource_allocation, False, {}),
    "PageRank": (fit_pagerank, False, {"restart": RESTARTS}),
    "PageRank with recency": (fit_pagerank, True, {"restart": RESTARTS[:3], "half_life": (0.02, 0.05, 0.1, 0.3)}),
    "SVD": (fit_svd, False, {"rank": RANKS}),
    "ALS": (fit_als, False, {"factors": (16, 64), "regularization": (1.0, 30.0), "alpha": (3.0, 15.0)}),
}


def iterate_grids(has_times: bool) -> Iterator[tuple[str, list[partial[Scorer]]]]:
    """Yield each applicable baseline's name and its fit function per grid point; none if its library is missing."""
    for name, (fit_baseline, requires_times, grid) in BASELINES.items():
        if has_times or not requires_times:
            points = [] if fit_baseline is fit_als and not find_spec("implicit") else product(*grid.values())
            yield name, [partial(fit_baseline, **dict(zip(grid, values, strict=True))) for values in points]


def _make_constant_scorer(scores: np.ndarray) -> Scorer:
    return lambda users: np.tile(scores, (len(users), 1))


def _normalize_rows(matrix: sparse.csr_array) -> sparse.csr_array:
    return sparse.csr_array(sparse.diags_array(1 / matrix.sum(1).clip(min=1e-12)) @ matrix)
