"""Splits of a graph's edges into a training graph and a test graph."""

from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from linkpred.graph.graph import Graph, load_graph
from linkpred.graph.sparse import SparseMatrix
from linkpred.runtime.errors import InputError
from linkpred.runtime.pair_keys import unpack_pairs
from linkpred.runtime.validation import validate_integer

HELD_OUT = 0.1
MIN_HELD_OUT_EDGES = 10  # with fewer, a comparison of methods is noise


@dataclass(frozen=True, eq=False)
class Split:
    """Two graphs on the same nodes. Every pair that is an edge of neither is a negative.

    ``Split(graph, graph)`` is the k-similarity paper's protocol, which scores edges that are still in the graph.

    Args:
        train: The graph to fit on.
        test: The edges to predict.
        method: How the edges were split, for messages.
    """

    train: Graph
    test: Graph
    method: str = ""

    @cached_property
    def all_edges(self) -> SparseMatrix:
        """The adjacency matrix of the union of both graphs."""
        return SparseMatrix.from_scipy(self.train.adjacency.to_scipy() + self.test.adjacency.to_scipy())

    def count_negatives_per_row(self) -> np.ndarray:
        return self.train.count_candidates() - self.all_edges.lengths


def split_edges(graph: Any, held_out: float = HELD_OUT, seed: int = 0) -> Split:
    """Hold out a fraction of the edges: the latest if they have times, otherwise a random sample.

    A split by time keeps only the nodes that have an edge before the cutoff. If it would leave almost no test edges,
    as when all times are equal, the split is random.

    Args:
        graph: A `Graph`, or any source that `read_graph` accepts.
        held_out: The fraction of the edges to hold out.
        seed: Selects the edges of a random split.

    Returns:
        The training graph and the test graph.

    Raises:
        InputError: If either graph would have no edge, or ``seed`` is negative.
    """
    graph, seed = load_graph(graph), validate_integer("seed", seed, minimum=0)
    if not (isinstance(held_out, Real) and 0 < float(held_out) < 1):
        raise InputError(f"held_out must be between 0 and 1, got {held_out!r}.")
    count = round(held_out * graph.num_edges)
    if not 0 < count < graph.num_edges:
        purpose = "test" if count == 0 else "train"
        raise InputError(f"held_out={held_out} of {graph.num_edges:,} edges leaves none to {purpose} on.")

    if graph.times is not None:
        is_early = graph.times < np.partition(graph.times, -count)[-count]
        known_nodes = graph.get_endpoint_mask(is_early)
        test = graph.extract_subgraph(~is_early, known_nodes)
        if test.num_edges >= min(count, MIN_HELD_OUT_EDGES):
            return Split(graph.extract_subgraph(is_early, known_nodes), test, "by time")

    is_held_out = np.zeros(graph.num_edges, bool)
    is_held_out[np.random.default_rng(seed).choice(graph.num_edges, count, replace=False)] = True
    return Split(graph.extract_subgraph(~is_held_out), graph.extract_subgraph(is_held_out), "at random")


def draw_non_edges(graph: Graph, count: int, seed: int = 0) -> Graph:
    """Sample ``count`` non-edges uniformly without replacement, or return all if there are fewer."""
    require_non_edges(graph)
    rng, count = np.random.default_rng([seed, 1]), min(count, graph.num_non_edges)  # independent of `split_edges`
    sources, targets = np.flatnonzero(graph.sides == 0), np.flatnonzero(graph.sides == graph.bipartite)
    pairs = np.empty(0, np.int64)
    while len(pairs) < count:
        x, y = (rng.choice(rows, count + graph.num_edges) for rows in (sources, targets))
        pairs = pd.unique(np.append(pairs, graph.get_pair_keys(x, y)[(x != y) & ~graph.has_edges(x, y)]))[:count]
    return Graph(graph.ids, *unpack_pairs(pairs), directed=graph.directed)


def require_non_edges(graph: Graph) -> None:
    if not graph.num_non_edges:
        raise InputError(f"Every pair of graph is an edge ({graph.num_edges:,} edges), so there are no negatives.")


def can_split(graph: Graph) -> bool:
    """Return whether ``graph`` has the minimum size for an evaluation on held-out edges."""
    return graph.num_edges * HELD_OUT >= MIN_HELD_OUT_EDGES and graph.num_non_edges > 0
