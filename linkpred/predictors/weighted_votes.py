"""k-similarity with votes weighted by the voter's similarity and degree."""

from typing import Literal

import numpy as np
from scipy.sparse import csr_array, hstack

from linkpred.features.votes import compute_vote_weights
from linkpred.graph.graph import Graph
from linkpred.graph.sparse import SparseMatrix
from linkpred.model_selection.choice_of_k import get_max_auto_k
from linkpred.predictors.k_similarity import VotingPredictor
from linkpred.runtime.device import Device
from linkpred.scoring.one_sided_bound import OneSidedBoundRanking
from linkpred.scoring.product import Product
from linkpred.scoring.similarity import find_voters
from linkpred.scoring.top_k import Ranking

MAX_AUTO_K = 50  # further voters have too little weight to justify their cost


class WeightedVotes(VotingPredictor):
    """Scores (x, y) by RA(x, y), plus RA(x, v) / √degree(v) for each v in K(x) that is adjacent to y.

    RA is resource allocation, which also selects K(x). An undirected pair adds the votes of both endpoints.

    Args:
        k: The number of voters, to which the score is insensitive. ``auto`` is √n, up to 50.
        device: ``auto``, ``cpu`` or ``cuda``. Results are the same on each.

    Raises:
        InputError: If ``k`` is invalid, or ``device`` is unavailable.

    Example:
        >>> WeightedVotes().fit([(1, 2), (2, 3), (3, 4), (4, 5)]).recommend(nodes=1)
           source  target     score
        0       1       4  0.707107
        1       1       3  0.500000
    """

    def __init__(self, k: int | Literal["auto"] = "auto", *, device: Device = "auto") -> None:
        super().__init__("resource_allocation", k, device=device)

    def _build_ranking(self, graph: Graph) -> Ranking:
        self.fitted_k = self.k if isinstance(self.k, int) else min(get_max_auto_k(graph), MAX_AUTO_K)
        self.voters = find_voters(graph, self.index, self.fitted_k, self.device, with_scores=True)
        votes = self.voters.scale_columns(compute_vote_weights(graph)).to_scipy()
        allocations = graph.adjacency.scale_columns(self.index.compute_weights(graph.adjacency.T.lengths)).to_scipy()
        adjacency = graph.adjacency.to_scipy()
        # A sum of products is one product of the horizontally stacked factors.
        if graph.directed:
            columns = _stack_factors(graph.adjacency.T.to_scipy(), adjacency)
            return self._rank_products(graph, Product.from_factors(_stack_factors(votes, allocations), columns))
        # In a bipartite graph, RA is positive only within a side, where no pair is predicted.
        left = _stack_factors(votes if graph.bipartite else votes + allocations, adjacency)
        full_ranking = self._rank_products(graph, Product.from_factors(left, _stack_factors(adjacency, votes)))
        # Most terms are y's votes for x, since a hub is a voter of many nodes. The one-sided score omits them.
        columns = SparseMatrix(graph.adjacency.indptr, graph.adjacency.indices, left.shape[1])
        one_sided_ranking = self._rank_products(graph, Product.from_factors(left, columns))
        return OneSidedBoundRanking(**vars(full_ranking), one_sided_ranking=one_sided_ranking)


def _stack_factors(*factors: csr_array) -> SparseMatrix:
    return SparseMatrix.from_scipy(hstack(factors, "csr", np.float64))
