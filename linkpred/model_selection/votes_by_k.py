"""The k-similarity scores of all pairs, for every k, in one pass.

A score is a small integer that never decreases with k, so it suffices to count, for each class of pair, how many pairs
first reach each score at each k.
"""

import numpy as np

from linkpred.graph.sparse import Csr
from linkpred.runtime.jit import kernel
from linkpred.scoring.cpu.csr import get_row

NEGATIVE, POSITIVE, IGNORED = 0, 1, 2
CLASS = 2  # the column of a node's state after its two vote counts


@kernel(_nrt=False, forceinline=True)
def _add_votes(nodes: np.ndarray, limit: int, direction: int, base: int, state: np.ndarray, counts: np.ndarray) -> None:
    for y in nodes:
        if y >= limit:
            break
        votes = max(state[y, direction], base) + 1
        state[y, direction] = votes
        counts[np.uint32(state[y, CLASS]), np.uint32(votes - base)] += votes > state[y, 1 - direction]


@kernel(_nrt=False)
def count_first_reached(
    adjacency: Csr,
    voters: Csr,
    reverse_voters: Csr,
    positives: Csr,
    rows: np.ndarray,
    limits: np.ndarray,
    state: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Add to ``counts[k - 1, class, score]`` the pairs (x, y) with x in ``rows`` and y below x's limit.

    Row ``v * max_k + rank`` of ``reverse_voters`` lists the nodes whose voter of that rank is v. It is empty if only
    x's voters count. ``state`` has one row of zeros per node.
    """
    max_k = len(counts)
    for i, x in enumerate(rows):
        base = i * max_k  # exceeds the votes of earlier rows, so the state needs no reset
        state[x, CLASS] = IGNORED
        for y in get_row(adjacency, x):
            state[y, CLASS] = IGNORED
        for y in get_row(positives, x):
            state[y, CLASS] = POSITIVE

        row_voters = get_row(voters, x)
        for rank in range(max_k):
            if rank < len(row_voters):
                _add_votes(get_row(adjacency, row_voters[rank]), limits[i], 0, base, state, counts[rank])
            if len(reverse_voters.indices):
                for v in get_row(adjacency, x):
                    _add_votes(get_row(reverse_voters, v * max_k + rank), limits[i], 1, base, state, counts[rank])

        state[x, CLASS] = NEGATIVE
        for y in get_row(adjacency, x):
            state[y, CLASS] = NEGATIVE
        for y in get_row(positives, x):
            state[y, CLASS] = NEGATIVE
