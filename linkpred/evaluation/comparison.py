"""Comparison of methods on one held-out split, and automatic selection of a method."""

import copy
import logging
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from linkpred.graph.graph import Graph, load_graph
from linkpred.model_selection.metrics import count_scores, sample_rows
from linkpred.model_selection.splits import HELD_OUT, Split, can_split, require_non_edges, split_edges
from linkpred.predictors.base import Predictor
from linkpred.predictors.registry import METHODS, K, format_label, list_variants, make_predictor
from linkpred.predictors.stacked.predictor import Stacked, can_train_stacked
from linkpred.runtime.console import show_progress
from linkpred.runtime.device import Device
from linkpred.runtime.errors import InputError
from linkpred.runtime.validation import validate_positive_integer
from linkpred.scoring.top_k import Pairs

logger = logging.getLogger(__name__)

DEFAULT_TOP = 1000  # unless fewer edges are held out
EXACT_BUDGET = 3e9  # terms per method, above which its AUC and average precision are estimated
SAMPLED_NODE_COUNT = 2000  # for the precision per node
MAX_EDGES_FOR_VOTING = 2_000_000  # on a larger graph, `best_predictor` skips the methods with voters

# In order of preference at equal precision.
FAST_INDICES = "resource_allocation", "adamic_adar", "common_neighbors", "jaccard", "preferential_attachment"


def compare(
    graph: Any,
    methods: Iterable[str] | Mapping[str, Predictor] = METHODS,
    *,
    held_out: float = HELD_OUT,
    top: int | None = None,
    seed: int = 0,
    device: Device = "auto",
) -> pd.DataFrame:
    """Hold out edges, and rank them among all non-edges with each method.

    The latest edges are held out if there are times, otherwise a random sample. No method sees them, not even to
    choose its k.

    Args:
        graph: A `Graph`, or any source that `read_graph` accepts.
        methods: Method names, of which an index runs directly and as k-similarity; or a mapping of names to predictors.
        held_out: The fraction of the edges to hold out.
        top: The cutoff of ``precision_at_top``. Defaults to the number of held-out edges, up to 1,000.
        seed: Selects the edges of a random split.
        device: The device of the methods given by name.

    Returns:
        The columns method, auc, average_precision, precision_at_top and seconds (to fit and to list the top pairs),
        by descending ``precision_at_top``.

    Raises:
        InputError: If an argument is invalid, or ``graph`` is complete or too small to split.
    """
    graph = load_graph(graph)
    if isinstance(methods, Mapping):
        models = list(methods.items())
    else:
        variants = list_variants([methods] if isinstance(methods, str) else methods, graph)
        models = [(name, make_predictor(name, k, device)) for name, k in variants]
    require_non_edges(graph)
    split = split_edges(graph, held_out, seed)
    top = min(DEFAULT_TOP, split.test.num_edges) if top is None else validate_positive_integer("top", top)
    logger.info("Held out %s edges %s; top=%s.", f"{split.test.num_edges:,}", split.method, f"{top:,}")
    single_methods = [(name, model) for name, model in models if not isinstance(model, Stacked)]
    if 0 < len(single_methods) < len(models) and not can_train_stacked(split.train):
        logger.info("Skipping the method 'stacked': the graph is too small to train it.")
        models = single_methods

    rows, estimated = [], []
    with show_progress("Comparing", len(models)) as advance:
        for name, model in models:
            warm_up(model, split.train)
            start = time.perf_counter()
            model = copy.copy(model).fit(split.train)
            precision = _compute_precision_at_top(model, split, top)
            seconds = time.perf_counter() - start
            label, counts = format_label(name, model), count_scores(model.ranking, split, EXACT_BUDGET)
            rows.append((label, counts.auc, counts.average_precision, precision, round(seconds, 4)))
            estimated += [] if counts.exact else [label]
            advance(1)
    if estimated:
        logger.warning("AUC and average precision are estimated from a sample of nodes for: %s.", ", ".join(estimated))
    table = pd.DataFrame(rows, columns=["method", "auc", "average_precision", "precision_at_top", "seconds"])
    return table.sort_values(["precision_at_top", "average_precision"], ascending=False, ignore_index=True)


def best_predictor(graph: Any, *, per_node: int | None = None, k: K = None, device: Device = "auto") -> Predictor:
    """Select the fast method with the highest precision on held-out edges, and log the choice.

    Args:
        graph: A `Graph`, or any source that `read_graph` accepts.
        per_node: Measure the precision of each node's list of this length, instead of the global list.
        k: Consider only the methods with voters, at this k.
        device: ``auto``, ``cpu`` or ``cuda``.

    Returns:
        The selected predictor, fitted on the full graph.

    Raises:
        InputError: If an argument is invalid.
    """
    graph = load_graph(graph)
    variants: list[tuple[str, K]] = []
    if k is None and not graph.bipartite:
        variants = [(name, None) for name in FAST_INDICES]
    if not variants or graph.num_edges <= MAX_EDGES_FOR_VOTING:
        variants += [("weighted_votes", k), ("jaccard", "auto" if k is None else k)]
    if k is not None:
        variants.insert(0, ("resource_allocation", k))
    models = [(name, make_predictor(name, k, device)) for name, k in variants]

    if not can_split(graph):
        name, model = models[0]
        logger.info("The graph is too small to compare methods on. Using %s.", format_label(name, model.fit(graph)))
        return model

    split, precisions = split_edges(graph), []
    if per_node is None:
        top, compute_precision = min(DEFAULT_TOP, split.test.num_edges), _compute_precision_at_top
    else:
        top, compute_precision = validate_positive_integer("per_node", per_node), _compute_precision_per_node
    with show_progress("Comparing methods", len(models)) as advance:
        for _, model in models:
            precisions.append(compute_precision(copy.copy(model).fit(split.train), split, top))
            advance(1)
    name, model = models[int(np.argmax(precisions))]
    logger.info(
        "Using %s, the best of %d methods on %s edges held out %s: precision %s in the top %s%s.",
        format_label(name, model.fit(graph)), len(models), f"{split.test.num_edges:,}", split.method,
        f"{max(precisions):.1%}", f"{top:,}", "" if per_node is None else " per node",
    )  # fmt: skip
    return model


def _compute_precision_at_top(model: Predictor, split: Split, top: int) -> float:
    pairs = model.ranking.find_top_pairs(top)
    return float(split.test.has_edges(pairs.source, pairs.target).sum() / top)


def _compute_precision_per_node(model: Predictor, split: Split, top: int) -> float:
    test = split.test
    rows = np.flatnonzero((test.degrees > 0) & (test.sides == 0)).astype(np.uint32)
    rows = rows[sample_rows(test.degrees[rows], len(rows) / SAMPLED_NODE_COUNT)]
    pairs = Pairs.concatenate(model.ranking.find_top_per_row(rows, top, Pairs.from_keys))
    return float(test.has_edges(pairs.source, pairs.target).sum() / top / len(rows))


def warm_up(model: Predictor, graph: Graph) -> None:
    """Run a copy of ``model`` on the first 200 edges, so that a later timing excludes loading the kernels."""
    edges = np.arange(graph.num_edges) < 200
    with suppress(InputError):  # the subgraph may be too small to train on; any other error recurs in the real fit
        copy.copy(model).fit(graph.extract_subgraph(edges, graph.get_endpoint_mask(edges))).predict(1)
