"""A local index applied to a graph: the similarity of two nodes, and each node's k most similar nodes, K(x)."""

import numpy as np

from linkpred.graph.graph import Graph
from linkpred.graph.sparse import SparseMatrix
from linkpred.indices import LocalIndex
from linkpred.runtime.errors import InputError
from linkpred.runtime.packed_keys import unpack_nodes, unpack_scores
from linkpred.scoring.cpu.formula import compile_formula
from linkpred.scoring.product import Product, RaggedKeys
from linkpred.scoring.top_k import Ranking

MAX_VOTERS = 500_000_000  # summed over all nodes; about 10 GB


def build_similarity_product(graph: Graph, index: LocalIndex) -> Product:
    """Return the product whose entry (x, y) is ``index(x, y)``, in that direction."""
    neighbors = graph.adjacency
    if index.formula:
        compile_formula(index.formula)  # raises for an invalid formula at fit time, not at the first query
    if not index.overlap:
        # All non-isolated nodes of a side get one virtual common neighbor.
        has_edges = neighbors.lengths > 0
        neighbors = SparseMatrix(np.append(0, np.cumsum(has_edges)), graph.sides[has_edges], 2)
    return Product(
        neighbors, index.compute_weights(neighbors.T.lengths), neighbors, graph.degrees, graph.degrees, index
    )


def find_voters(graph: Graph, index: LocalIndex, k: int, device: str, *, with_scores: bool = False) -> SparseMatrix:
    """Return K(x) for every x: up to ``k`` other nodes, by descending positive similarity and then by row index.

    With ``with_scores``, the entries hold the similarities.
    """
    return select_top_entries(build_similarity_product(graph, index), k, device, with_scores=with_scores)


def select_top_entries(product: Product, k: int, device: str, *, with_scores: bool) -> SparseMatrix:
    """Return each row's ``k`` largest positive off-diagonal scores, in descending order."""
    size = product.size
    ranking = Ranking.from_products([product], device, ordered=True, excluded=SparseMatrix.create_empty(size))
    rows, k = ranking.get_all_rows(), min(k, size)
    if size * k > MAX_VOTERS and np.minimum(product.count_terms(rows), k).sum() > MAX_VOTERS:
        raise InputError(
            f"k={k:,} on {size:,} nodes needs more than {MAX_VOTERS:,} voters in all. "
            f"Any k up to {MAX_VOTERS // size:,} fits."
        )

    def unpack_lists(_: np.ndarray, lists: RaggedKeys) -> tuple[np.ndarray, ...]:
        return lists.lengths, unpack_nodes(lists.keys), unpack_scores(lists.keys if with_scores else lists.keys[:0])

    lengths, nodes, scores = map(np.concatenate, zip(*ranking.find_top_per_row(rows, k, unpack_lists), strict=True))
    return SparseMatrix(np.append(0, np.cumsum(lengths)), nodes, size, scores if with_scores else None)
