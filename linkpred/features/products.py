"""The features that are sparse products, and can therefore also retrieve each node's top candidates."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array, diags_array, eye_array

from linkpred.features.votes import compute_vote_weights
from linkpred.graph.graph import Graph
from linkpred.graph.sparse import SparseMatrix
from linkpred.indices import INDICES
from linkpred.scoring.product import Product
from linkpred.scoring.similarity import build_similarity_product, find_voters, select_top_entries

CLOSEST_VOTER_COUNT = 10
WALK_LENGTHS = 4, 8, 16
WALK_WIDTH = 32  # the most probable endpoints kept for each start node
MAX_WALKS_PER_MIDPOINT = 2000  # a more frequent midpoint is uninformative, and makes the product quadratic


def make_index_products(graph: Graph) -> dict[str, Product]:
    names = "common_neighbors", "adamic_adar", "resource_allocation"
    return {name: build_similarity_product(graph, INDICES[name]) for name in names}


def make_vote_products(graph: Graph, k: int, device: str) -> dict[str, Product]:
    """Return the counted and weighted votes of K(x) for y, and with the suffix ``_back`` those of K(y) for x."""
    by_allocation, by_jaccard = (
        find_voters(graph, INDICES[name], k, device, with_scores=True) for name in ("resource_allocation", "jaccard")
    )
    weights = compute_vote_weights(graph)
    voters = {
        "allocation_votes": by_allocation.with_values(None),
        "weighted_allocation_votes": by_allocation.scale_columns(weights),
        "jaccard_votes": by_jaccard.with_values(None),
        "weighted_jaccard_votes": by_jaccard.scale_columns(weights**2),
        "cubed_jaccard_votes": by_jaccard.with_values(by_jaccard.csr.data**3),
        "closest_allocation_votes": by_allocation.truncate_rows(CLOSEST_VOTER_COUNT).scale_columns(weights**2),
        "closest_jaccard_votes": by_jaccard.truncate_rows(CLOSEST_VOTER_COUNT),
    }
    products = {name: Product.from_factors(matrix, graph.adjacency) for name, matrix in voters.items()}
    products |= {f"{name}_back": product.swap_factors() for name, product in products.items()}
    shared = {"shared_allocation_voters": voters["weighted_allocation_votes"], "shared_jaccard_voters": by_jaccard}
    return products | {name: Product.from_factors(matrix, matrix) for name, matrix in shared.items()}


def make_walk_products(graph: Graph, k: int, device: str) -> dict[str, Product]:
    """Return the probability that a lazy random walk leads from x to y, symmetrized by the degrees.

    Each is the product of two walks of half the length, which are truncated to their top endpoints to stay sparse.
    """

    def multiply_truncated(first: SparseMatrix, second: SparseMatrix, diagonal: np.ndarray) -> SparseMatrix:
        top_endpoints = select_top_entries(
            Product.from_factors(first, second.T), min(k, WALK_WIDTH), device, with_scores=True
        )
        return SparseMatrix.from_scipy(top_endpoints.to_scipy() + diags_array(diagonal))

    identity, scale = eye_array(graph.num_nodes, format="csr"), diags_array(1 / np.sqrt(graph.degrees + 1))
    half_walk = SparseMatrix.from_scipy(csr_array(scale @ (graph.adjacency.to_scipy() + identity) @ scale))
    truncated_walk = multiply_truncated(half_walk, SparseMatrix.from_scipy(identity), 1 / (graph.degrees + 1))
    products = {}
    for length in WALK_LENGTHS:
        half_walk = truncated_walk = multiply_truncated(half_walk, truncated_walk, compute_squared_norms(half_walk))
        is_informative = np.bincount(half_walk.indices) <= MAX_WALKS_PER_MIDPOINT
        midpoints = half_walk.filter_entries(is_informative[half_walk.indices])
        products[f"walks_of_{length}"] = Product.from_factors(midpoints, midpoints)
    return products


def compute_squared_norms(matrix: SparseMatrix) -> np.ndarray:
    """Return each row's squared norm: for a half walk, the return probability of the full walk."""
    return np.bincount(matrix.get_entry_rows(), matrix.csr.data**2, matrix.shape[0])


def make_directed_products(graph: Graph, k: int, device: str) -> dict[str, Product]:
    """Return the features that depend on the directions of the edges."""
    reverse = Graph(graph.ids, graph.target, graph.source, directed=True)
    outgoing, incoming, allocation = graph.adjacency, reverse.adjacency, INDICES["resource_allocation"]
    paths = replace(
        Product.from_factors(outgoing, incoming),
        weights=allocation.compute_weights(outgoing.lengths + incoming.lengths),
    )
    source_voters, target_voters = (
        find_voters(g, INDICES["jaccard"], k, device, with_scores=True).scale_columns(compute_vote_weights(g))
        for g in (graph, reverse)
    )
    return {
        "reciprocal": Product.from_factors(
            incoming, SparseMatrix.from_scipy(eye_array(graph.num_nodes, dtype=bool, format="csr"))
        ),
        "shared_successors": build_similarity_product(graph, allocation),
        "shared_predecessors": build_similarity_product(reverse, allocation),
        "two_steps_on": paths,
        "two_steps_back": paths.swap_factors(),
        "votes_like_source": Product.from_factors(source_voters, incoming),
        "votes_like_target": Product.from_factors(outgoing, target_voters),
    }


def make_outer_product(graph: Graph, values: np.ndarray) -> Product:
    """Return ``values[x] * values[y]`` for every pair that could be an edge."""
    offsets, sides = np.arange(graph.num_nodes + 1), graph.sides
    left, columns = SparseMatrix(offsets, sides, 2), SparseMatrix(offsets, 1 - sides if graph.bipartite else sides, 2)
    return Product(left, np.ones(2), columns, values, values, INDICES["preferential_attachment"])
