"""The k-similarity method of Speegle, Bai and Cho: the k nodes most similar to x vote for x's edges."""

from typing import Literal

from linkpred.graph.graph import Graph
from linkpred.graph.sparse import SparseMatrix
from linkpred.indices import LocalIndex, find_index
from linkpred.model_selection.choice_of_k import choose_k
from linkpred.predictors.base import Predictor
from linkpred.runtime.device import Device
from linkpred.runtime.validation import validate_positive_integer
from linkpred.scoring.product import Product
from linkpred.scoring.similarity import find_voters
from linkpred.scoring.top_k import Ranking


class VotingPredictor(Predictor):
    """A predictor in which K(x), the k nodes most similar to x, vote for x's edges.

    Attributes:
        fitted_k: The k in use.
        voters: K(x) for each row x, most similar first.
    """

    fitted_k: int
    voters: SparseMatrix

    def __init__(
        self, index: str | LocalIndex = "jaccard", k: int | Literal["auto"] = "auto", *, device: Device = "auto"
    ) -> None:
        super().__init__(device)
        self.index = find_index(index)
        self.k = k if k == "auto" else validate_positive_integer("k", k)


class KSimilarity(VotingPredictor):
    """Scores (x, y) by how many of the k nodes most similar to x are adjacent to y.

    An undirected pair takes the larger of its two counts.

    Args:
        index: The similarity: a name from `INDICES`, or a `LocalIndex`.
        k: The number of voters, or ``auto`` for the k with the highest AUC on held-out edges.
        device: ``auto``, ``cpu`` or ``cuda``. Results are the same on each.

    Raises:
        InputError: If an argument is invalid, or ``device`` is unavailable.

    Example:
        >>> likes = [("ann", "tea"), ("ann", "jam"), ("bob", "tea")]
        >>> KSimilarity("jaccard", k=1).fit(likes).score([("bob", "jam")]).tolist()
        [1.0]
    """

    def _build_ranking(self, graph: Graph) -> Ranking:
        self.fitted_k = self.k if isinstance(self.k, int) else choose_k(graph, self.index, self.device)
        self.voters = find_voters(graph, self.index, self.fitted_k, self.device)
        votes = Product.from_factors(self.voters, graph.adjacency.T)
        return self._rank_products(graph, *([votes] if graph.directed else [votes, votes.swap_factors()]))
