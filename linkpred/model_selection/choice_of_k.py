"""The AUC of k-similarity for every k in one pass, and the selection of k."""

import math
import threading
from dataclasses import dataclass

import numpy as np

from linkpred.graph.graph import Graph
from linkpred.graph.sparse import SparseMatrix
from linkpred.indices import LocalIndex, find_index
from linkpred.model_selection.metrics import compute_auc_from_counts, sample_rows
from linkpred.model_selection.splits import Split, can_split, split_edges
from linkpred.model_selection.votes_by_k import NEGATIVE, POSITIVE, count_first_reached
from linkpred.runtime.console import show_progress
from linkpred.runtime.device import Device
from linkpred.runtime.errors import InputError
from linkpred.runtime.threads import map_blocks
from linkpred.runtime.validation import validate_positive_integer
from linkpred.scoring.product import Product
from linkpred.scoring.similarity import MAX_VOTERS, find_voters

# The budget of k="auto". On a graph that needs more, it tries fewer values of k and samples the nodes.
MAX_AUTO_VOTERS = 10_000_000
MAX_AUTO_VOTES = 200_000_000
MAX_K = 4096  # the counts take O(k²) memory


@dataclass(frozen=True)
class AucByK:
    """The result of `auc_by_k`: ``auc[k - 1]`` is the AUC at k."""

    auc: np.ndarray

    @property
    def best_k(self) -> int:
        """The k with the highest AUC."""
        return int(self.auc.argmax()) + 1

    @property
    def one_percent_k(self) -> int:
        """The first k at which the error, 1 − AUC, decreases by less than 1%."""
        error = 1 - self.auc
        plateau = np.flatnonzero(error[1:] >= 0.99 * error[:-1])
        return int(plateau[0]) + 2 if len(plateau) else len(error)


def auc_by_k(
    split: Split,
    index: str | LocalIndex,
    max_k: int | None = None,
    *,
    budget: float = math.inf,
    device: Device = "auto",
) -> AucByK:
    """Compute the exact AUC of k-similarity over all negatives, for every k.

    Args:
        split: The graph to fit on, and the edges to predict.
        index: A name from `INDICES`, or a `LocalIndex`.
        max_k: The largest k. Defaults to √n.
        budget: If the exact result needs more votes, it is estimated from a sample of the nodes.
        device: ``auto``, ``cpu`` or ``cuda``, for the search for voters.

    Returns:
        The AUC at each k from 1 to ``max_k``.

    Raises:
        InputError: If an argument is invalid, or ``split`` has no test edge or no negative.
    """
    if not isinstance(split, Split):
        raise InputError(f"split must be a Split, such as split_edges(graph), got a {type(split).__name__}.")
    graph, node_count = split.train, split.train.num_nodes
    max_k = math.isqrt(node_count) if max_k is None else validate_positive_integer("max_k", max_k)
    if max_k > (limit := min(MAX_K, MAX_VOTERS // node_count)):
        raise InputError(f"max_k must be at most {limit:,} on {node_count:,} nodes, got {max_k:,}.")
    return compute_auc_by_k(split, find_voters(graph, find_index(index), max_k, device), max_k, budget)


def compute_auc_by_k(split: Split, voters: SparseMatrix, max_k: int, budget: float = math.inf) -> AucByK:
    """Implement `auc_by_k`, given each node's ``max_k`` voters in ``split.train``, most similar first."""
    graph, node_count = split.train, split.train.num_nodes
    reverse_voters = SparseMatrix.create_empty(0) if graph.directed else _invert_voters(voters, max_k)
    rows = np.arange(node_count, dtype=np.uint32)
    vote_count = Product.from_factors(voters, graph.adjacency.T).count_terms(rows).sum()
    # With all rows, each undirected pair is counted from one row only, so a sample must be under half to be faster.
    is_exact = vote_count <= 2 * budget
    if not is_exact:
        rows = sample_rows(split.test.degrees, 2 * vote_count / budget)
    is_triangular = is_exact and not graph.directed
    limits = rows if is_triangular else np.full(len(rows), node_count, np.uint32)
    counts, lock = np.zeros((max_k, 3, max_k + 1), np.int64), threading.Lock()

    def count_block(start: int, stop: int) -> None:
        block_counts, state = np.zeros_like(counts), np.zeros((node_count, 4), np.int32)
        matrices = graph.adjacency.pattern, voters.pattern, reverse_voters.pattern, split.test.adjacency.pattern
        count_first_reached(*matrices, rows[start:stop], limits[start:stop], state, block_counts)
        with lock:
            np.add(counts, block_counts, out=counts)
        advance(stop - start)

    with show_progress("Evaluating every k", len(rows)) as advance:
        map_blocks(count_block, len(rows), min(max(len(rows) // 32, 64), 2**16))

    at_least = counts.cumsum(axis=0)
    at_least[:, POSITIVE, 0] = split.test.adjacency.lengths[rows].sum() // (1 + is_triangular)
    at_least[:, NEGATIVE, 0] = split.count_negatives_per_row()[rows].sum() // (1 + is_triangular)
    histogram = -np.diff(at_least, append=0)
    return AucByK(compute_auc_from_counts(histogram[:, POSITIVE], histogram[:, NEGATIVE]))


def _invert_voters(voters: SparseMatrix, max_k: int) -> SparseMatrix:
    return SparseMatrix(voters.indptr, voters.indices * max_k + voters.get_entry_positions(), voters.shape[1] * max_k).T


def get_max_k_within_budget(graph: Graph) -> int:
    return max(MAX_AUTO_VOTERS // graph.num_nodes, 10)


def get_max_auto_k(graph: Graph) -> int:
    """Return √n, the paper's limit, or less if the voters would exceed `MAX_AUTO_VOTERS`."""
    return min(math.isqrt(graph.num_nodes), get_max_k_within_budget(graph))


def choose_k(graph: Graph, index: LocalIndex, device: Device) -> int:
    """Return the k with the highest AUC on held-out edges, or √n if ``graph`` is too small to split."""
    if not can_split(graph):
        return get_max_auto_k(graph)
    return auc_by_k(split_edges(graph), index, get_max_auto_k(graph), budget=MAX_AUTO_VOTES, device=device).best_k
