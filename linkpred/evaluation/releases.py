"""Evaluation of the predictions from one release of a network against a later release."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import hypergeom

from linkpred.graph.graph import Graph, load_graph
from linkpred.model_selection.splits import Split
from linkpred.predictors.base import Predictor
from linkpred.predictors.tables import build_pair_table
from linkpred.runtime.errors import InputError
from linkpred.runtime.validation import validate_positive_integer


@dataclass(frozen=True)
class ReleaseCheck:
    """The result of `check_release`.

    Attributes:
        predictions: The columns source, target, score and is_confirmed.
        found: The number of confirmed predictions.
        chance: The p-value: the probability that as many random non-edges include at least ``found`` new edges.
    """

    predictions: pd.DataFrame
    found: int
    chance: float


def split_releases(old: Graph, new: Graph) -> Split:
    """Return a split of ``old`` and the edges that ``new`` adds between its nodes."""
    if (old.directed, old.bipartite) != (new.directed, new.bipartite):
        raise InputError(f"Both releases must have the same directed and bipartite options, got: {old}; {new}.")
    rows = np.concatenate([old.ids.find_rows(new.ids.values[new.sides == side], side) for side in (0, 1)])
    source, target = rows[new.source], rows[new.target]
    is_added = (source >= 0) & (target >= 0)
    is_added[is_added] = ~old.has_edges(source[is_added], target[is_added])
    if not is_added.any():
        raise InputError("newer adds no edge between nodes of the fitted graph. Check that both use the same ids.")
    return Split(old, Graph(old.ids, source[is_added], target[is_added], directed=old.directed), "by release")


def check_release(model: Predictor, newer: Any, top: int = 100) -> ReleaseCheck:
    """Count the top predictions of a fitted model that are edges of a later release.

    Args:
        model: A predictor fitted on the earlier release.
        newer: The later release: a `Graph`, or any source that `read_graph` accepts.
        top: The number of predictions.

    Returns:
        The predictions, the number confirmed, and its p-value.

    Raises:
        InputError: If ``newer`` is another kind of graph, or adds no edge between the fitted graph's nodes.
    """
    pairs = model.ranking.find_top_pairs(validate_positive_integer("top", top))
    added = split_releases(model.graph, load_graph(newer)).test
    is_confirmed = added.has_edges(pairs.source, pairs.target)
    hit_count = int(is_confirmed.sum())
    p_value = hypergeom.sf(hit_count - 1, model.graph.num_non_edges, added.num_edges, len(is_confirmed))
    predictions = build_pair_table(model.graph, [pairs]).assign(is_confirmed=is_confirmed)
    return ReleaseCheck(predictions, hit_count, float(p_value))
