"""The interface of every predictor, in terms of node ids."""

from abc import ABC, abstractmethod
from dataclasses import replace
from itertools import chain, pairwise
from typing import Any, Self

import numpy as np
import pandas as pd

from linkpred.graph.graph import Graph, load_graph
from linkpred.io.pairs import get_pair_columns
from linkpred.predictors.tables import build_pair_table, find_pair_rows, find_source_rows
from linkpred.runtime.device import Device
from linkpred.runtime.errors import InputError
from linkpred.runtime.packed_keys import unpack_nodes
from linkpred.runtime.threads import limit_threads, map_blocks
from linkpred.runtime.validation import validate_positive_integer
from linkpred.scoring.backend import choose_backends
from linkpred.scoring.product import Product
from linkpred.scoring.top_k import Pairs, Ranking


class Predictor(ABC):
    """Scores pairs of nodes, and lists the highest-scoring non-edges.

    Scores are float32. Results hold only positive scores, so they may have fewer rows than requested, and ties are
    broken by the smaller id. A fitted predictor is thread-safe and can be pickled.
    """

    graph: Graph
    exhaustive = True  # results are selected from all pairs, not from a shortlist

    def __init__(self, device: Device) -> None:
        choose_backends([], device)  # validates the device
        self.device = device
        self._ranking: Ranking | None = None

    @abstractmethod
    def _build_ranking(self, graph: Graph) -> Ranking:
        """Implement `fit`."""

    def fit(self, graph: Any) -> Self:
        """Fit the predictor to a graph.

        Args:
            graph: A `Graph`, or any source that `read_graph` accepts.

        Returns:
            This predictor.

        Raises:
            InputError: If ``graph`` cannot be read, or the method does not support it.
        """
        graph = load_graph(graph)
        self._ranking = self._build_ranking(graph)
        self.graph = graph
        return self

    @property
    def ranking(self) -> Ranking:
        """The fitted predictor, in terms of row indices."""
        if self._ranking is None:
            raise InputError("The predictor is not fitted. Call fit(graph) first.")
        return self._ranking

    def predict(self, top: int = 100, *, candidates: Any = None) -> pd.DataFrame:
        """List the highest-scoring non-edges of the graph.

        Args:
            top: The maximum number of pairs.
            candidates: If given, the only ids that may be a target.

        Returns:
            The columns source, target and score, by descending score.

        Raises:
            InputError: If ``top`` is not a positive integer, or an id is unknown.
        """
        pairs = self._restrict_targets(candidates).find_top_pairs(validate_positive_integer("top", top))
        return build_pair_table(self.graph, [pairs])

    def recommend(self, top: int = 10, *, nodes: Any = None, candidates: Any = None) -> pd.DataFrame:
        """List the highest-scoring non-edges of each node.

        Args:
            top: The maximum number of pairs per node.
            nodes: One id or several. Defaults to all nodes, or all sources of a bipartite graph.
            candidates: If given, the only ids that may be a target.

        Returns:
            The columns source, target and score, in the order of ``nodes`` and then by descending score.

        Raises:
            InputError: If ``top`` is not a positive integer, or an id is unknown.
        """
        ranking, rows = self._restrict_targets(candidates), find_source_rows(self.graph, nodes)
        blocks = ranking.find_top_per_row(rows, validate_positive_integer("top", top), Pairs.from_keys)
        return build_pair_table(self.graph, blocks)

    def score(self, pairs: Any) -> np.ndarray:
        """Score given pairs, whether or not they are edges.

        Args:
            pairs: A list of id pairs, an (m, 2) array, or a DataFrame with a source and a target column.

        Returns:
            One float32 per pair.

        Raises:
            InputError: If ``pairs`` has another shape, an unknown id, or a self-loop.
        """
        ranking, (source, target) = self.ranking, get_pair_columns(pairs)

        def score_block(start: int, stop: int) -> np.ndarray:
            return ranking.score_pairs(*find_pair_rows(self.graph, source[start:stop], target[start:stop]))

        # Pairs with a common endpoint share work within a block, so blocks are as large as the threads allow.
        block_size = int(np.clip(-(-len(source) // ranking.thread_count), 2**15, 2**20))
        with limit_threads(ranking.thread_count):
            return np.concatenate([np.empty(0, np.float32), *map_blocks(score_block, len(source), block_size)])

    def why(self, pairs: Any) -> list[list[Any]]:
        """List the common neighbors or voters that contribute to each pair's score.

        Args:
            pairs: As for `score`.

        Returns:
            One list of ids per pair, largest contribution first.

        Raises:
            InputError: As for `score`.
        """
        ranking, ids = self.ranking, self.graph.ids.values
        x, y = (rows.astype(np.uint32) for rows in find_pair_rows(self.graph, *get_pair_columns(pairs)))

        def explain_block(start: int, stop: int) -> list[list[Any]]:
            offsets, keys = ranking.list_contributors(x[start:stop], y[start:stop])
            contributor_ids = ids[unpack_nodes(keys)].tolist()
            return [contributor_ids[first:last] for first, last in pairwise(offsets.tolist())]

        with limit_threads(ranking.thread_count):
            return list(chain.from_iterable(map_blocks(explain_block, len(x), 2**14)))

    def count_ties(self, predictions: pd.DataFrame, *, per_node: bool = False, candidates: Any = None) -> int:
        """Count the non-edges whose score equals the lowest in ``predictions``, including those listed.

        Args:
            predictions: The result of `predict` or, with ``per_node``, of `recommend`.
            per_node: Count the ties at each source's lowest score, and sum them.
            candidates: The value given to that call.

        Returns:
            The count, capped at 10,000,000.

        Raises:
            InputError: If an id is unknown, or the predictor is `Stacked`.
        """
        ranking = self._restrict_targets(candidates)
        if per_node:
            min_scores = predictions.groupby("source", sort=False)["score"].min()
            rows = find_source_rows(self.graph, min_scores.index)
            return ranking.count_equal_scores(rows, min_scores.to_numpy(), deduplicate=False)
        min_score = predictions["score"].to_numpy().min(initial=np.inf)
        return ranking.count_equal_scores(
            ranking.get_all_rows(), np.full(ranking.node_count, min_score), deduplicate=True
        )

    def _restrict_targets(self, candidates: Any) -> Ranking:
        ranking = self.ranking
        if candidates is None:
            return ranking
        allowed = np.zeros(ranking.node_count, bool)
        allowed[self.graph.ids.get_rows(candidates, "candidate", side=1)] = True
        return replace(ranking, allowed=allowed)

    def _rank_products(self, graph: Graph, *products: Product) -> Ranking:
        """``products`` is one product, or a product and its transpose, of which a pair takes the larger score."""
        return Ranking.from_products(list(products), self.device, ordered=graph.directed, excluded=graph.adjacency)
