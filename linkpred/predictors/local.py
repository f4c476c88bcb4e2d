"""A local similarity index used directly as the score."""

from dataclasses import replace

from linkpred.graph.graph import Graph
from linkpred.indices import LocalIndex, find_index
from linkpred.predictors.base import Predictor
from linkpred.runtime.device import Device
from linkpred.runtime.errors import InputError
from linkpred.scoring.similarity import build_similarity_product
from linkpred.scoring.top_k import Ranking


class Local(Predictor):
    """Scores a pair by the similarity of its two nodes.

    Args:
        index: A name from `INDICES`, or a `LocalIndex`.
        device: ``auto``, ``cpu`` or ``cuda``. Results are the same on each.

    Raises:
        InputError: If ``index`` is unknown, or ``device`` is unavailable.

    Example:
        >>> Local("jaccard").fit([(1, 2), (2, 3), (3, 4)]).score([(1, 3), (1, 4)]).tolist()
        [0.5, 0.0]
    """

    def __init__(self, index: str | LocalIndex = "resource_allocation", *, device: Device = "auto") -> None:
        super().__init__(device)
        self.index = find_index(index)

    def _build_ranking(self, graph: Graph) -> Ranking:
        if graph.bipartite:
            raise InputError(
                "A local index cannot score a graph with bipartite=True: nodes on opposite sides have no common "
                "neighbor. Use k-similarity (KSimilarity, or --k auto) or weighted_votes."
            )
        both_ways = not (graph.directed or self.index.symmetric)
        return self._rank_products(graph, replace(build_similarity_product(graph, self.index), both_ways=both_ways))
