"""Importance sampling of non-edges.

A uniform sample holds almost no hard negatives, which decide the top of the ranking. Most pairs are therefore drawn in
proportion to a fast method's score, and the trained odds are corrected by the known sampling probability.
"""

from collections.abc import Mapping

import numpy as np

from linkpred.features.pairs import PairFeatures
from linkpred.features.products import make_outer_product
from linkpred.graph.graph import Graph
from linkpred.graph.sparse import SparseMatrix
from linkpred.scoring.product import Product


def _list_fast_methods(graph: Graph) -> list[str]:
    """Return feature names. If undirected, each one's transpose is included. The last is positive for every pair."""
    same_side = [] if graph.bipartite else ["resource_allocation", "walks_of_8"]
    directed = ["reciprocal", "two_steps_on", "votes_like_source"] if graph.directed else []
    return ["weighted_allocation_votes", "weighted_allocation_votes_back", *same_side, *directed, "degree_product"]


class NegativeSampler:
    """Divides ``draw_count`` draws equally among the fast methods and the uniform distribution."""

    def __init__(self, features: PairFeatures, draw_count: int) -> None:
        graph = features.graph
        self.fast_methods = {name: features.products[name] for name in _list_fast_methods(graph)}
        self._uniform = make_outer_product(graph, np.ones(graph.num_nodes))
        self._draws_per_method = draw_count / (len(self.fast_methods) + 1)
        # An undirected pair can be drawn in either order.
        scale = self._draws_per_method * (1 if graph.directed else 2)
        totals = {name: _sum_terms(product).sum() for name, product in self.fast_methods.items()}
        self._rates = {name: np.float32(scale / total) for name, total in totals.items() if total}
        self._uniform_rate = np.float32(scale / _sum_terms(self._uniform).sum())

    def draw_pairs(self, fraction: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Make ``fraction`` of the draws. The result may include duplicates, edges and self-loops."""
        products = [self._uniform, *(self.fast_methods[name] for name in self._rates)]
        count = round(self._draws_per_method * fraction)
        source, target = np.hstack([_draw_from_product(product, count, rng) for product in products])
        return source, target

    def compute_probabilities(self, features: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return each pair's probability of being drawn at least once in ``draw_count`` draws."""
        return -np.expm1(-sum((rate * features[name] for name, rate in self._rates.items()), self._uniform_rate))


def _get_factors(product: Product) -> tuple[SparseMatrix, SparseMatrix]:
    """Return both factors, scaled by the degrees if the score is their product."""
    if product.index.overlap:
        return product.left, product.columns
    return product.left.with_values(product.row_degree), product.columns.with_values(product.column_degree)


def _sum_terms(product: Product) -> np.ndarray:
    """Return, for each inner index z, its terms summed over all pairs."""
    left, columns = (np.bincount(factor.indices, factor.data, factor.shape[1]) for factor in _get_factors(product))
    return left * product.weights * columns


def _draw_from_product(product: Product, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw a (2, count) array of pairs in proportion to their scores: first z, then each endpoint given z."""
    totals = _sum_terms(product)
    inner_indices = np.repeat(np.arange(len(totals)), rng.multinomial(count, totals / totals.sum()))
    return np.array([_draw_columns(factor.T, inner_indices, rng) for factor in _get_factors(product)])


def _draw_columns(matrix: SparseMatrix, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw one column from each of ``rows``, in proportion to the entries."""
    start, stop = matrix.indptr[rows], matrix.indptr[rows + 1]
    if matrix.data is None:
        return matrix.indices[rng.integers(start, stop)]
    sums = np.append(0, np.cumsum(matrix.data))
    positions = np.searchsorted(sums, rng.uniform(sums[start], sums[stop]), side="right") - 1
    return matrix.indices[np.clip(positions, start, stop - 1)]
