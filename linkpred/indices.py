"""The local similarity indices, one line each."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from linkpred.runtime.errors import InputError


@dataclass(frozen=True)
class LocalIndex:
    """A similarity of two nodes, computed from their common neighbors and their degrees.

    The score is ``formula(shared, dx, dy)``, where ``shared`` sums ``weight(degree)`` over the common
    neighbors. Two nodes with no common neighbor score 0.

    Args:
        formula: Compiled by Numba. If it uses only arithmetic and NumPy functions, it also runs on a GPU.
            Defaults to ``shared``.
        weight: The non-negative weight of a common neighbor. Defaults to 1.
        symmetric: Asserts that swapping ``dx`` and ``dy`` does not change the score. Otherwise an undirected pair
            takes the larger of its two directions.
        monotone: Asserts that the formula is non-increasing in each degree and non-decreasing in ``shared``, also
            when ``dy`` equals ``shared`` and increases with it. Searches can then skip most terms of hubs.
        overlap: False for a symmetric, non-decreasing formula of the degrees only. Any two non-isolated nodes
            are then similar.

    Example:
        >>> damped = LocalIndex(weight=lambda degree: degree**-0.5)
        >>> dice = LocalIndex(lambda shared, dx, dy: 2 * shared / (dx + dy))
    """

    formula: Callable[[Any, Any, Any], Any] | None = None
    weight: Callable[[Any], Any] | None = None
    symmetric: bool = False
    monotone: bool = False
    overlap: bool = True

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Pickle a built-in index by name, since lambdas cannot be pickled."""
        names = [name for name, index in INDICES.items() if index is self]
        return (find_index, (names[0],)) if names else super().__reduce_ex__(protocol)

    def compute_weights(self, degrees: np.ndarray) -> np.ndarray:
        """Return each node's weight as a common neighbor. It is not evaluated below degree 2, where it is unused."""
        if self.weight is None:
            return np.ones(len(degrees))
        distinct = np.flatnonzero(np.bincount(degrees))
        by_degree = np.zeros(degrees.max(initial=0) + 1)
        for degree in distinct[distinct > 1]:
            weight = by_degree[degree] = self.weight(np.float64(degree))
            if not 0 <= weight < np.inf:
                raise InputError(f"weight must be finite and non-negative, got {weight} at degree {degree}.")
        return by_degree[degrees]


_ratio = partial(LocalIndex, symmetric=True, monotone=True)

INDICES = {
    "adamic_adar": LocalIndex(weight=lambda degree: 1 / np.log(degree)),
    "common_neighbors": LocalIndex(),
    "cosine": _ratio(lambda shared, dx, dy: shared / np.sqrt(dx * dy)),
    "hub_depressed": _ratio(lambda shared, dx, dy: shared / np.maximum(dx, dy)),
    "hub_promoted": _ratio(lambda shared, dx, dy: shared / np.minimum(dx, dy)),
    "jaccard": _ratio(lambda shared, dx, dy: shared / (dx + dy - shared)),
    "leicht_holme_newman": _ratio(lambda shared, dx, dy: shared / (dx * dy)),
    "preferential_attachment": LocalIndex(lambda shared, dx, dy: dx * dy, symmetric=True, overlap=False),
    "resource_allocation": LocalIndex(weight=lambda degree: 1 / degree),
    "sorensen": _ratio(lambda shared, dx, dy: 2 * shared / (dx + dy)),
    "asymmetric": LocalIndex(lambda shared, dx, dy: shared / dx, monotone=True),
}


def find_index(index: str | LocalIndex) -> LocalIndex:
    """Return ``index`` itself, or the built-in index of that name."""
    if isinstance(index, LocalIndex):
        return index
    if not isinstance(index, str) or index not in INDICES:
        raise InputError(f"Unknown index {index!r}. Choose from: {', '.join(INDICES)}; or pass a LocalIndex.")
    return INDICES[index]
