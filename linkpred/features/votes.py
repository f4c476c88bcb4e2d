"""The weight of a vote."""

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:  # an import at run time would add the entire reader to the cache key of pigi's kernels
    from linkpred.graph.graph import Graph


def compute_vote_weight(degree: Any) -> Any:
    """A high-degree voter carries less information about each of its neighbors."""
    return 1 / np.sqrt(degree)


def compute_vote_weights(graph: Graph) -> np.ndarray:
    return compute_vote_weight(np.maximum(graph.degrees, 1))
