"""Lists in which no candidate appears more than a given number of times."""

from collections.abc import Callable

import numpy as np

from linkpred.runtime.jit import kernel

CANDIDATES_PER_ENTRY = 12  # ranked per round and per entry of a list
MAX_CANDIDATES = 200


def limit_exposure(
    rank_candidates: Callable[[np.ndarray, int, np.ndarray | None], tuple[np.ndarray, np.ndarray]],
    list_count: int,
    top: int,
    max_exposure: int,
    user_count: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return lists and their probabilities, by a greedy b-matching: the most probable pairs are assigned first.

    A list that is incomplete after a round is ranked again without the exhausted candidates.

    Args:
        rank_candidates: Takes the indices of lists, a length and a mask of the available users, None for all.
    """
    lists, scores = np.full((list_count, top), -1), np.zeros((list_count, top), np.float32)
    lengths, capacities = np.zeros(list_count, np.int64), np.full(user_count, min(max_exposure, list_count))
    rows, length = np.arange(list_count), max(min(CANDIDATES_PER_ENTRY * top, MAX_CANDIDATES), 2 * top)
    while len(rows) and capacities.any():
        candidates, probabilities = rank_candidates(rows, length, None if capacities.all() else capacities > 0)
        order = np.argsort(-probabilities, axis=None, kind="stable")
        _assign_pairs(order, rows, candidates, probabilities, capacities, lengths, lists, scores)
        rows = rows[(lengths[rows] < top) & (candidates[:, -1] >= 0)]  # otherwise every candidate has been tried
    order = np.argsort(np.where(lists < 0, np.inf, -scores), axis=1, kind="stable")
    return np.take_along_axis(lists, order, 1), np.take_along_axis(scores, order, 1)


@kernel(_nrt=False)
def _assign_pairs(
    order: np.ndarray,
    rows: np.ndarray,
    candidates: np.ndarray,
    probabilities: np.ndarray,
    capacities: np.ndarray,
    lengths: np.ndarray,
    lists: np.ndarray,
    scores: np.ndarray,
) -> None:
    for index in order:
        position, column = divmod(index, candidates.shape[1])
        row, candidate = rows[position], candidates[position, column]
        is_available = candidate >= 0 and capacities[candidate] > 0 and lengths[row] < lists.shape[1]
        if is_available:
            for listed_user in lists[row, : lengths[row]]:
                is_available &= listed_user != candidate
        if is_available:
            lists[row, lengths[row]], scores[row, lengths[row]] = candidate, probabilities[position, column]
            lengths[row] += 1
            capacities[candidate] -= 1
