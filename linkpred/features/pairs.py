"""All features of a graph's node pairs, by name."""

import numpy as np
from scipy.sparse.csgraph import connected_components

from linkpred.features import nodes, products
from linkpred.features.embeddings import SpectralEmbedding, diffuse_signals
from linkpred.graph.graph import Graph
from linkpred.indices import INDICES
from linkpred.scoring.cpu.backend import CpuBackend

# The other indices with a formula order the pairs like one of these, so they would add nothing to a tree.
RATIO_INDICES = "cosine", "hub_depressed", "hub_promoted", "jaccard", "leicht_holme_newman"
NORMALIZED_VOTES = "closest_jaccard_votes", "weighted_allocation_votes"  # also given as a fraction of the maximum


class PairFeatures:
    """Computes features of pairs of rows. They depend on the graph and the seed, but not on the other pairs.

    A directed graph gets the features of its undirected version, plus `products.make_directed_products`.

    Args:
        graph: The graph.
        k: The number of voters.
        device: The device of the top-k searches for voters and for the endpoints of walks.
        seed: Seeds the embeddings.
    """

    def __init__(self, graph: Graph, k: int, device: str, seed: int) -> None:
        undirected = Graph(graph.ids, graph.source, graph.target) if graph.directed else graph
        walks, rng = products.make_walk_products(undirected, k, device), np.random.default_rng(seed)
        self.graph, self._walk_names = graph, list(walks)
        self.products = products.make_index_products(undirected) | products.make_vote_products(undirected, k, device)
        self.products |= walks | {"degree_product": products.make_outer_product(undirected, undirected.degrees + 0.5)}
        self.products |= products.make_directed_products(graph, k, device) if graph.directed else {}
        self._backends = {name: CpuBackend(product) for name, product in self.products.items()}
        self._diffusions, self._spectrum = diffuse_signals(undirected, rng), SpectralEmbedding(undirected, rng)
        self._components = connected_components(undirected.adjacency.to_scipy(), directed=False)[1]

        by_node = nodes.compute_neighborhood_features(undirected, self._backends["common_neighbors"])
        by_node["component_size"] = np.bincount(self._components)[self._components]
        by_node |= {f"{name}_return": products.compute_squared_norms(walk.left) for name, walk in walks.items()}
        by_node |= {f"{name}_total": self.products[name].left.to_scipy().sum(axis=1) for name in NORMALIZED_VOTES}
        by_node["spectral_length"] = self._spectrum.norms
        by_node |= nodes.compute_direction_features(graph) if graph.directed else {}
        by_node |= {} if graph.times is None else nodes.compute_activity_features(graph, graph.times)
        self._node_features = {name: values.astype(np.float32) for name, values in by_node.items()}

    def compute_features(self, source: np.ndarray, target: np.ndarray) -> dict[str, np.ndarray]:
        """Return one float32 array per feature. Names that end in ``_x`` or ``_y`` are features of that endpoint."""
        x, y = self._orient_pairs(source.astype(np.uint32), target.astype(np.uint32))
        table = {name: backend.score_pairs(x, y) for name, backend in self._backends.items()}
        for name, values in self._node_features.items():
            table[f"{name}_x"], table[f"{name}_y"] = values[x], values[y]
        for name in NORMALIZED_VOTES:
            for suffix, endpoint in ("", "x"), ("_back", "y"):
                table[f"{name}_share{suffix}"] = _divide_or_zero(
                    table[name + suffix], table[f"{name}_total_{endpoint}"]
                )
        table |= {f"{name}_both": table[name] + table[f"{name}_back"] for name in table if f"{name}_back" in table}

        counts = table["common_neighbors"], np.maximum(table["degree_x"], 1), np.maximum(table["degree_y"], 1)
        table |= {name: formula(*counts) for name in RATIO_INDICES if (formula := INDICES[name].formula)}
        for name in self._walk_names:
            norms = np.sqrt(table[f"{name}_return_x"] * table[f"{name}_return_y"])
            table[f"{name}_cosine"] = _divide_or_zero(table[name], norms)
        for steps, diffusion in self._diffusions.items():
            table[f"diffusion_cosine_{steps}"], table[f"diffusion_distance_{steps}"] = diffusion.compare_pairs(x, y)
        table |= self._spectrum.compare_pairs(x, y)
        table["same_component"] = (self._components[x] == self._components[y]).astype(np.float32)
        return table

    def _orient_pairs(self, source: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return (x, y), where x is the source if the graph is directed or bipartite, else the lower-degree node."""
        if self.graph.directed:
            return source, target
        low, high = np.minimum(source, target), np.maximum(source, target)
        sort_keys = self.graph.sides if self.graph.bipartite else self.graph.degrees
        swap = sort_keys[low] > sort_keys[high]
        return np.where(swap, high, low), np.where(swap, low, high)


def _divide_or_zero(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    return np.divide(numerators, denominators, out=np.zeros_like(numerators), where=denominators > 0)
