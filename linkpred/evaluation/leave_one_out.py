"""Exact leave-one-out: each edge's score in the graph without it, updating only what its removal changes."""

from dataclasses import replace

import numpy as np
import pandas as pd

from linkpred.evaluation.leave_one_out_kernels import count_votes_without_edges
from linkpred.features.votes import compute_vote_weights
from linkpred.graph.graph import Graph
from linkpred.graph.sparse import SparseMatrix
from linkpred.predictors.base import Predictor
from linkpred.predictors.k_similarity import KSimilarity, VotingPredictor
from linkpred.predictors.local import Local
from linkpred.predictors.tables import build_pair_table
from linkpred.predictors.weighted_votes import WeightedVotes
from linkpred.runtime.console import show_progress
from linkpred.runtime.errors import InputError
from linkpred.runtime.threads import map_blocks
from linkpred.scoring.cpu.backend import CpuBackend
from linkpred.scoring.cpu.rows import allocate_workspace
from linkpred.scoring.product import Product
from linkpred.scoring.similarity import build_similarity_product
from linkpred.scoring.top_k import Pairs


def leave_one_out(model: Predictor) -> pd.DataFrame:
    """Score every edge of a fitted model's graph, with that edge removed.

    The k-similarity paper counts an edge as recovered if its score is positive. k keeps its fitted value.

    Args:
        model: A fitted `Local`, `KSimilarity` or `WeightedVotes`.

    Returns:
        The columns source, target and score, with one row per edge.

    Raises:
        InputError: If ``model`` is not fitted, or is of another class.

    Example:
        >>> triangle_with_tail = [(1, 2), (2, 3), (1, 3), (3, 4)]
        >>> leave_one_out(Local("common_neighbors").fit(triangle_with_tail))["score"].tolist()
        [1.0, 1.0, 1.0, 0.0]
    """
    product, graph = model.ranking.backends[0].product, model.graph
    if isinstance(model, Local):
        scores = _compute_similarities(graph, product)
    elif isinstance(model, KSimilarity):
        scores = np.maximum.reduce(_count_votes(model, np.empty(0)))
    elif isinstance(model, WeightedVotes):
        votes = np.add.reduce(_count_votes(model, compute_vote_weights(graph)))
        scores = votes + _compute_similarities(graph, build_similarity_product(graph, model.index))
    else:
        raise InputError(f"leave_one_out is not defined for {type(model).__name__}.")
    return build_pair_table(graph, [Pairs(graph.source, graph.target, scores.astype(np.float32))])


def _compute_similarities(graph: Graph, product: Product) -> np.ndarray:
    """Removing an edge changes its endpoints' degrees, but not their common neighbors or those nodes' degrees."""
    dx, dy = graph.degrees - 1, graph.degrees - (not graph.directed)
    backend = CpuBackend(replace(product, row_degree=dx, column_degree=dy))
    scores = backend.score_pairs(graph.source.view(np.uint32), graph.target.view(np.uint32))
    return np.where((dx[graph.source] > 0) & (dy[graph.target] > 0), scores, 0)


def _count_votes(model: VotingPredictor, vote_weights: np.ndarray) -> list[np.ndarray]:
    """Return each edge's votes from K(source) and, if the graph is undirected, from K(target)."""
    graph, node_count, k = model.graph, model.graph.num_nodes, min(model.fitted_k, model.graph.num_nodes)
    product, adjacency = build_similarity_product(graph, model.index), graph.adjacency
    right, shared_loss = product.right, product.weights
    if not model.index.overlap:  # K(x) is the nodes of highest degree, of which only x and y can be displaced
        top_nodes = [row[np.argsort(-graph.degrees[row], kind="stable")[: k + 2]] for row in map(right.get_row, (0, 1))]
        right, shared_loss = SparseMatrix.from_rows(top_nodes, node_count), np.zeros(node_count)
    arguments = (
        product.left.csr, product.weights, right.csr, np.full(right.shape[0], -1, np.int8), product.formula,
        adjacency.pattern, adjacency.T.pattern, shared_loss, float(not graph.directed), vote_weights, k,
    )  # fmt: skip
    votes = np.empty(len(adjacency.indices))

    def process_block(start: int, stop: int) -> None:
        workspace = allocate_workspace(node_count, k + node_count + 2)
        adjacent_to, ranked_keys = np.full(node_count, node_count, np.uint32), np.empty(node_count + 1, np.int64)
        count_votes_without_edges(*arguments, start, stop, workspace, adjacent_to, ranked_keys, votes)
        advance(stop - start)

    with show_progress("Leave-one-out", node_count) as advance:
        map_blocks(process_block, node_count, max(node_count // 200, 100))
    if graph.directed:
        return [votes]
    vote_matrix = SparseMatrix(adjacency.indptr, adjacency.indices, node_count, votes)
    is_upper_triangle = adjacency.get_entry_rows() < adjacency.indices
    return [matrix.csr.data[is_upper_triangle] for matrix in (vote_matrix, vote_matrix.T)]
