"""The votes for each edge (x, y) in the graph without it.

After the removal, a node has one of two similarities to x: the in-neighbors of y, which are the possible voters, lose
y as a common neighbor, and the others are unchanged. So x's candidates are ranked once, and each edge merges that list
with y's in-neighbors.
"""

import numpy as np

from linkpred.graph.sparse import Csr
from linkpred.runtime.jit import kernel
from linkpred.runtime.packed_keys import (
    ZERO_SCORE_KEY,
    pack_key,
    select_largest,
    sort_descending,
    unpack_node,
    unpack_score,
)
from linkpred.scoring.cpu.csr import get_row
from linkpred.scoring.cpu.formula import Formula, evaluate_formula
from linkpred.scoring.cpu.rows import RowWorkspace, accumulate_terms


@kernel(_nrt=False, forceinline=True)
def _compute_key(formula: Formula, shared: float, dx: float, dv: float, v: int) -> int:
    return pack_key(evaluate_formula(formula, shared, dx, dv), v) if min(shared, dx, dv) > 0 else 0


@kernel(_nrt=False)
def _select_non_voters(
    ranked_keys: np.ndarray, sorted_count: int, y: int, adjacent_to: np.ndarray, k: int, shortlist: np.ndarray
) -> tuple[int, int]:
    """Shortlist the top k nodes other than y and its in-neighbors. ``ranked_keys`` is sorted lazily."""
    size = 0
    for position in range(len(ranked_keys)):
        if size == k:
            break
        if position == sorted_count:
            sorted_count = min(2 * (sorted_count + k), len(ranked_keys))
            select_largest(ranked_keys[position:], sorted_count - position)
            sort_descending(ranked_keys[position:sorted_count])
        v = unpack_node(ranked_keys[position])
        shortlist[size] = ranked_keys[position]
        size += (adjacent_to[v] != y) & (v != y)
    return size, sorted_count


@kernel(_nrt=False)
def count_votes_without_edges(
    left: Csr,
    weights: np.ndarray,
    right: Csr,
    no_hub_bits: np.ndarray,
    formula: Formula,
    adjacency: Csr,
    in_neighbors: Csr,
    shared_loss: np.ndarray,
    degree_loss: float,
    vote_weights: np.ndarray,
    k: int,
    start: int,
    stop: int,
    workspace: RowWorkspace,
    adjacent_to: np.ndarray,
    ranked_keys: np.ndarray,
    votes: np.ndarray,
) -> None:
    """Fill ``votes``, aligned with the entries of ``adjacency``, for the rows from ``start`` to ``stop``.

    The first five arguments define the similarity. Without the edge, the sums of y's in-neighbors decrease by
    ``shared_loss[y]``, and y's degree by ``degree_loss``. A vote is 1, or ``vote_weights`` times the similarity.
    """
    sums, shortlist, degree = workspace.sums, workspace.shortlist, formula.column_degree
    for x in range(start, stop):
        touched_count = accumulate_terms(left, weights, right, no_hub_bits, np.uint32(x), True, workspace)[0]
        touched_nodes = workspace.touched_nodes[:touched_count]
        sums[x], dx = 0, degree[x] - 1
        count = sorted_count = 0
        for v in touched_nodes:
            ranked_keys[count] = _compute_key(formula, sums[v], dx, degree[v], v)
            count += ranked_keys[count] > ZERO_SCORE_KEY

        for p in range(adjacency.indptr[x], adjacency.indptr[x + 1]):
            y = adjacency.indices[p]
            for v in get_row(in_neighbors, y):
                adjacent_to[v] = y
            size, sorted_count = _select_non_voters(ranked_keys[:count], sorted_count, y, adjacent_to, k, shortlist)
            threshold_key = shortlist[k - 1] if size == k else ZERO_SCORE_KEY
            shortlist[size] = _compute_key(formula, sums[y], dx, degree[y] - degree_loss, y)
            size += shortlist[size] > threshold_key
            for v in get_row(in_neighbors, y):
                shortlist[size] = _compute_key(formula, sums[v] - shared_loss[y], dx, degree[v], v)
                size += shortlist[size] > threshold_key
            if size > k:
                select_largest(shortlist[:size], k)
            total = 0.0
            for key in shortlist[: min(size, k)]:
                v = unpack_node(key)
                total += (adjacent_to[v] == y) * (unpack_score(key) * vote_weights[v] if len(vote_weights) else 1.0)
            votes[p] = total

        for v in touched_nodes:
            sums[v] = 0
