"""A simple graph: node ids, and edges as a sparse adjacency matrix."""

import logging
from collections.abc import Iterable
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from linkpred.graph.sparse import MAX_ENTRIES, SparseMatrix
from linkpred.ids.id_map import Ids
from linkpred.ids.normalization import to_sequence
from linkpred.io import EdgeTable, ReadReport, read_edges
from linkpred.io.edges import format_dropped_rows
from linkpred.runtime.errors import InputError
from linkpred.runtime.pair_keys import pack_pairs, sort_with_order
from linkpred.runtime.validation import validate_boolean_options

logger = logging.getLogger(__name__)


class Graph:
    """An immutable graph without loops or duplicate edges. ``read_graph`` builds one from a file or an object.

    Args:
        ids: The nodes' ids, indexed by row.
        source: The row of each edge's source. Loops and duplicates are dropped.
        target: The row of each edge's target.
        directed: Whether (u, v) and (v, u) are different edges.
        times: The time of each edge, if known.

    Attributes:
        source, target: The endpoints of the edges, sorted. In an undirected graph, ``source < target``.
        times: The earliest time of each edge, or None.
        dropped: The number of input rows that were dropped, by reason.

    Raises:
        InputError: There are too many edges, or an endpoint is not a row of ``ids``.
    """

    def __init__(
        self,
        ids: Ids,
        source: np.ndarray,
        target: np.ndarray,
        *,
        directed: bool = False,
        times: np.ndarray | None = None,
    ) -> None:
        if len(source) > MAX_ENTRIES // 2:
            raise InputError(f"A graph can hold {MAX_ENTRIES // 2:,} edges, got {len(source):,}.")
        if len(source) and not 0 <= min(source.min(), target.min()) <= max(source.max(), target.max()) < len(ids):
            raise InputError(f"source and target must be row indices below {len(ids):,}.")
        self.ids, self.directed = ids, directed
        self.report: ReadReport | None = None
        self.dropped: dict[str, int] = {}

        # These keys are narrower than those of pack_pairs, which leaves sort_with_order the bits for its fast path.
        source, target = self._orient_pairs(source, target)
        node_bits = len(ids).bit_length()
        keys = source.astype(np.int64) << node_bits | target
        if times is None:
            keys.sort()
        else:
            keys, order = sort_with_order(keys)
            times = times.take(order)
        is_first = np.ones(len(keys), bool)
        is_first[1:] = keys[1:] != keys[:-1]
        if times is not None and len(times):
            times = np.minimum.reduceat(times, np.flatnonzero(is_first))
        keys = keys[is_first]
        source, target = (keys >> node_bits).astype(np.int32), (keys & (1 << node_bits) - 1).astype(np.int32)
        keep_mask = source != target
        self.source, self.target = source[keep_mask], target[keep_mask]
        self.times = None if times is None else times[keep_mask]

        indptr = np.searchsorted(self.source, np.arange(len(ids) + 1, dtype=np.int32))
        self.adjacency = SparseMatrix(indptr, self.target, len(ids))
        if not directed:
            upper_triangle = self.adjacency.to_scipy()
            self.adjacency = SparseMatrix.from_scipy(upper_triangle + upper_triangle.T, symmetric=True)

    @property
    def num_nodes(self) -> int:
        return len(self.ids)

    @property
    def num_edges(self) -> int:
        return len(self.source)

    @property
    def num_non_edges(self) -> int:
        return int(self.count_candidates().sum()) // (1 if self.directed else 2) - self.num_edges

    @property
    def bipartite(self) -> bool:
        return self.ids.sides is not None

    @cached_property
    def degrees(self) -> np.ndarray:
        """Each node's degree, or out-degree, as float64."""
        return self.adjacency.lengths.astype(np.float64)

    @cached_property
    def sides(self) -> np.ndarray:
        """1 for the targets of a bipartite graph, and 0 for every other node."""
        return np.zeros(self.num_nodes, np.int8) if self.ids.sides is None else self.ids.sides

    def count_candidates(self) -> np.ndarray:
        """Return the number of nodes that each node could be linked to, including its neighbors."""
        if self.bipartite:
            return np.bincount(self.sides, minlength=2)[1 - self.sides]
        return np.full(self.num_nodes, self.num_nodes - 1)

    def get_pair_keys(self, source: np.ndarray, target: np.ndarray) -> np.ndarray:
        """Return an int64 key for each pair of rows, which sorts like the edges. Undirected, it ignores their order."""
        return pack_pairs(*self._orient_pairs(source, target))

    def has_edges(self, source: np.ndarray, target: np.ndarray) -> np.ndarray:
        """Return a mask of the pairs of rows that are edges."""
        edge_keys = np.append(pack_pairs(self.source, self.target), np.iinfo(np.int64).max)
        keys = self.get_pair_keys(source, target)
        return edge_keys[np.searchsorted(edge_keys, keys)] == keys

    def get_endpoint_mask(self, edge_mask: np.ndarray) -> np.ndarray:
        """Return a mask of the endpoints of the edges in ``edge_mask``."""
        node_mask = np.zeros(self.num_nodes, bool)
        node_mask[self.source[edge_mask]] = node_mask[self.target[edge_mask]] = True
        return node_mask

    def extract_subgraph(self, edges: np.ndarray, nodes: np.ndarray | None = None) -> Graph:
        """Return the graph of the edges in the mask ``edges``, induced on the mask ``nodes`` if that is given."""
        ids, source, target = self.ids, self.source, self.target
        if nodes is not None:
            edges, new_rows = edges & nodes[source] & nodes[target], np.cumsum(nodes) - 1
            ids, source, target = ids.take_rows(nodes), new_rows[source], new_rows[target]
        times = None if self.times is None else self.times[edges]
        return Graph(ids, source[edges], target[edges], directed=self.directed, times=times)

    def with_symbols(self, table: Any) -> Any:
        """Add gene symbols to a table of pairs.

        Args:
            table: A DataFrame with the columns ``source`` and ``target``.

        Returns:
            A copy with ``source_symbol`` and ``target_symbol`` if the graph is from BioGRID, otherwise ``table``.
        """
        return self.ids.with_symbols(table, "source", "target")

    def _orient_pairs(self, source: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return (source, target) if self.directed else (np.minimum(source, target), np.maximum(source, target))

    def __repr__(self) -> str:
        kind = "Bipartite" if self.bipartite else "Directed" if self.directed else "Undirected"
        return f"{kind} graph of {self.num_nodes:,} nodes and {self.num_edges:,} edges"


def read_graph(
    source: Any,
    *,
    directed: bool = False,
    bipartite: bool | None = None,
    min_weight: float | None = None,
    negative_types: Iterable[str] | None = None,
    **options: Any,
) -> Graph:
    """Read a network.

    Loops, duplicate edges and rows of a negative event type, such as ``block``, are dropped and counted in
    ``graph.dropped``. A row with a negative weight or rating is an edge, as in a signed network.

    Args:
        source: A path, a DataFrame, an (m, 2) array, a list of pairs, a NetworkX graph, a SciPy sparse matrix or a
            PyG data object.
        directed: Compare nodes by their out-neighbors, and predict ordered pairs.
        bipartite: The two columns have separate id spaces, and only pairs across them are predicted.
        min_weight: Drop the rows of smaller weight, or of smaller rating if there is no weight. Their nodes stay.
        negative_types: Event types to drop in addition to the standard negative ones.
        options: ``columns`` and the other options of ``linkpred.io.read_edges``.

    Returns:
        The graph.

    Raises:
        InputError: ``source`` is malformed or ambiguous, or the options contradict each other.

    Example:
        >>> graph = read_graph([(1, 2), (2, 1), (2, 3), (4, 4)])
        >>> graph, graph.dropped
        (Undirected graph of 4 nodes and 2 edges, {'loops': 1, 'repeats': 1})
    """
    validate_boolean_options(directed=directed)
    if directed and bipartite:
        raise InputError("A bipartite graph's edges all run from a source to a target. Turn the directed option off.")
    if min_weight is not None and (not isinstance(min_weight, Real) or np.isnan(min_weight)):
        raise InputError(f"min_weight must be a number other than NaN, got {min_weight!r}.")
    table = read_edges(source, bipartite=bipartite, **options)
    rows, dropped = _filter_rows(table, min_weight, [] if negative_types is None else to_sequence(negative_types))
    endpoints, times = (table.source[rows], table.target[rows]), None if table.time is None else table.time[rows]
    if directed and table.undirected:
        endpoints = np.concatenate(endpoints), np.concatenate(endpoints[::-1])
        times = None if times is None else np.tile(times, 2)
    graph = Graph(table.ids, *endpoints, directed=directed, times=times)
    dropped["repeats"] = len(endpoints[0]) - graph.num_edges

    dropped = {reason: count for reason, count in dropped.items() if count}
    graph.report, graph.dropped = table.report, table.report.dropped | dropped
    logger.info("%s.%s", graph, format_dropped_rows(dropped))
    return graph


def load_graph(source: Any) -> Graph:
    """Return ``source`` if it is a Graph, and otherwise read it with the default options."""
    return source if isinstance(source, Graph) else read_graph(source)


def _filter_rows(table: EdgeTable, min_weight: float | None, negative_types: Any) -> tuple[Any, dict[str, int]]:
    """Return an index of the rows that are edges, and the number of other rows by reason."""
    if len(negative_types) and table.type is None:
        raise InputError(
            f"negative_types is set, but no column of {table.report.name} is known as the type. "
            "Select it with the columns option, such as 'type=3'."
        )
    is_dropped = table.find_negative_types(negative_types) | table.find_revocations()
    weights = table.rating if table.weight is None else table.weight
    dropped = {"negative type": int(np.count_nonzero(is_dropped))}
    if dropped["negative type"]:
        logger.warning(
            "Rows of a negative type, such as %r, are not edges: %s. The columns option 'type=none' keeps them.",
            table.type_names[table.type[is_dropped.argmax()]], f"{dropped['negative type']:,}",  # type: ignore[index]
        )  # fmt: skip
    if min_weight is not None:
        if weights is None:
            raise InputError(
                f"min_weight is {min_weight}, but no column of {table.report.name} is known as the weight. "
                "Select it with the columns option, such as 'weight=3'."
            )
        is_dropped |= ~(weights >= min_weight)
        dropped["below the minimum weight"] = int(np.count_nonzero(is_dropped)) - dropped["negative type"]
    elif weights is not None and (negative_count := np.count_nonzero(weights < 0)):
        logger.warning(
            "Rows with a negative weight or rating count as edges: %s. A minimum weight of 0 drops them.",
            f"{negative_count:,}",
        )
    elif table.weight is not None:
        logger.info("Weights do not enter the scores: every row is an edge, unless a minimum weight drops it.")
    return ~is_dropped if any(dropped.values()) else slice(None), dropped
