"""The steps that the commands in ``linkpred.cli.main`` share, and their log messages."""

import logging
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from linkpred.evaluation.comparison import best_predictor
from linkpred.graph.graph import Graph
from linkpred.io import read_edges, write_table
from linkpred.io.pairs import get_pair_columns
from linkpred.model_selection.splits import can_split
from linkpred.predictors.base import Predictor
from linkpred.predictors.k_similarity import KSimilarity
from linkpred.predictors.registry import K, make_predictor
from linkpred.predictors.stacked.predictor import Stacked
from linkpred.predictors.tables import find_pair_rows
from linkpred.runtime.device import Device
from linkpred.runtime.errors import InputError
from linkpred.runtime.validation import validate_positive_integer
from linkpred.scoring.top_k import MAX_TIES

logger = logging.getLogger(__name__)

MAX_REASONS_ON_TERMINAL = 5


def validate_method(method: str | None, k: str | None, device: Device) -> None:
    """Reject invalid options before a large file is read."""
    make_predictor("jaccard" if method is None else method, _parse_k(k), device)


def read_pairs(graph: Graph, path: str, **options: Any) -> pd.DataFrame:
    """Read a file of pairs, in its order. Each pair must join two different nodes of ``graph``."""
    try:
        edges = read_edges(path, bipartite=graph.bipartite, keep_loops=True, known_ids=graph.ids, **options)
    except InputError as error:
        raise InputError(f"{error} (For PAIRS, the options are --pair-columns and --pair-header.)") from None
    table = pd.DataFrame({"source": edges.ids.column.take(edges.source), "target": edges.ids.column.take(edges.target)})
    if edge_count := graph.has_edges(*find_pair_rows(graph, *get_pair_columns(table))).sum():
        logger.info("Pairs that are already edges, and are scored with that edge in the graph: %s.", f"{edge_count:,}")
    return table


def fit_predictor(
    graph: Graph, method: str | None, k: str | None, device: Device, per_node: int | None = None
) -> Predictor:
    if method is None:
        return best_predictor(graph, per_node=per_node, k=_parse_k(k), device=device)
    model = make_predictor(method, _parse_k(k), device).fit(graph)
    if isinstance(model, KSimilarity) and k == "auto":
        reason = "it has the best AUC on held-out edges" if can_split(graph) else "the graph is too small to tune k"
        logger.info("Using k=%d: %s.", model.fitted_k, reason)
    if isinstance(model, Stacked):
        top_features = ", ".join(f"{name} ({share:.0%})" for name, share in model.importances.head(5).items())
        logger.info("Trained on %s. The most important features: %s.", model.learnt_from, top_features)
    return model


def recommend_block(
    model: Predictor, top: int, candidates: list[str] | None, why: bool, nodes: np.ndarray
) -> pd.DataFrame:
    """Return the rows that ``predict --per-node`` writes to a file for ``nodes``."""
    table = model.graph.with_symbols(model.recommend(top, nodes=nodes, candidates=candidates))
    return _add_reasons(model, table, sys.maxsize) if why else table


def write_scores(model: Predictor, table: pd.DataFrame, why: bool, output: Path | None) -> None:
    max_reasons = MAX_REASONS_ON_TERMINAL if output is None and sys.stdout.isatty() else sys.maxsize
    write_table(_add_reasons(model, table, max_reasons) if why else table, output)


def log_cutoff(model: Predictor, table: pd.DataFrame, top: int, per_node: bool, candidates: list[str] | None) -> None:
    """Log whether the lists are shorter than ``top``, or whether their last rows tie with unlisted pairs."""
    lists = table.groupby(table["source"] if per_node else [0] * len(table), sort=False)["score"]
    listed_ties = table[(lists.transform("size") == top) & (table["score"] == lists.transform("last"))]
    if listed_ties.empty:
        logger.info("No %sunlinked pair has a positive score.", "other " * (not table.empty))
    elif (tie_count := model.count_ties(listed_ties, per_node=per_node, candidates=candidates)) > len(listed_ties):
        logger.info(
            "%s pairs tie at the cutoff%s; the lists hold the %s with the smallest ids.",
            f"{tie_count:,}{' or more' * (tie_count == MAX_TIES)}", "s" * (lists.ngroups > 1), f"{len(listed_ties):,}",
        )  # fmt: skip


def _parse_k(k: str | None) -> K:
    if k is None:
        return None
    return "auto" if k == "auto" else validate_positive_integer("--k", int(k) if k.removeprefix("-").isdecimal() else k)


def _add_reasons(model: Predictor, table: pd.DataFrame, max_reasons: int) -> pd.DataFrame:
    reasons = model.why(table)
    if not any(reasons) and table["score"].any():
        logger.info("These scores come from degrees or longer paths, not from a common neighbor or a voter.")
    symbols = model.graph.ids.symbols
    format_node: Callable[[Any], str] = (lambda node: symbols.get(str(node)) or str(node)) if symbols else str

    def format_nodes(nodes: Any) -> str:
        suffix = f" and {len(nodes) - max_reasons:,} more" if len(nodes) > max_reasons else ""
        return "; ".join(map(format_node, nodes[:max_reasons])) + suffix

    return table.assign(why=list(map(format_nodes, reasons)))
