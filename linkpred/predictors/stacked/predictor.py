"""Gradient-boosted trees over the other methods' scores, trained on the graph itself."""

import numpy as np
import pandas as pd

from linkpred.graph.graph import Graph
from linkpred.model_selection.choice_of_k import get_max_k_within_budget
from linkpred.predictors.base import Predictor
from linkpred.predictors.stacked.shortlists import ShortlistRanking
from linkpred.predictors.weighted_votes import MAX_AUTO_K
from linkpred.runtime.device import Device
from linkpred.runtime.errors import InputError
from linkpred.runtime.validation import validate_integer
from linkpred.scoring.backend import choose_backends
from linkpred.scoring.top_k import Ranking

MIN_EDGES = 200  # with fewer, the single methods have higher precision at the top ranks
EXPLAINED_FEATURES = "resource_allocation", "weighted_allocation_votes", "weighted_allocation_votes_back"


class Stacked(Predictor):
    """Scores a pair by LightGBM trees over its indices, votes, random walks and spectral features.

    `fit` removes the graph's edges in folds, the latest ones if they have times, and trains the trees to separate them
    from non-edges. Other held-out edges calibrate the score: it is the probability that a non-edge is a missing edge,
    assuming that a tenth of all edges are missing. `predict` and `recommend` rank the pairs that the fast methods
    shortlist.

    Args:
        seed: Selects the training examples.
        device: ``auto``, ``cpu`` or ``cuda``, for the top-k searches. Features and trees use the CPU.

    Attributes:
        importances: Each feature's fraction of the trees' total gain, in descending order.
        learnt_from: A one-line summary of the training examples.

    Raises:
        InputError: If ``seed`` is negative, or ``device`` is unavailable.

    Example:
        >>> import networkx as nx
        >>> cliques = nx.caveman_graph(10, 8)
        >>> cliques.remove_edge(3, 5)
        >>> Stacked().fit(cliques).predict(top=1)[["source", "target"]]
           source  target
        0       3       5
    """

    exhaustive = False
    importances: pd.Series
    learnt_from: str

    def __init__(self, *, seed: int = 0, device: Device = "auto") -> None:
        super().__init__(device)
        self.seed = validate_integer("seed", seed, minimum=0)

    def _build_ranking(self, graph: Graph) -> Ranking:
        from linkpred.predictors.stacked.model import train_model  # imports libraries that no other method needs

        if not can_train_stacked(graph):
            raise InputError(
                f"The method 'stacked' needs {MIN_EDGES} edges and {MIN_EDGES} non-edges, but graph has "
                f"{graph.num_edges:,} and {graph.num_non_edges:,}. Use the method "
                f"{'weighted_votes' if graph.bipartite else 'resource_allocation'}."
            )
        model = train_model(graph, min(get_max_k_within_budget(graph), MAX_AUTO_K), self.device, self.seed)
        self.importances, self.learnt_from = model.importances, model.training_summary
        return ShortlistRanking(
            choose_backends(list(model.sampler.fast_methods.values()), self.device),
            self.device,
            ordered=graph.directed,
            excluded=graph.adjacency,
            allowed=np.ones(graph.num_nodes, bool),
            score_function=model.score_pairs,
            explained_products=[model.features.products[name] for name in EXPLAINED_FEATURES],
        )


def can_train_stacked(graph: Graph) -> bool:
    return min(graph.num_edges, graph.num_non_edges) >= MIN_EDGES
