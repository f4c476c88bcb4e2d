"""The stacked model compared with the single methods and SEAL, by the protocol of SEAL's paper: a tenth of the edges is
held out at random, and ranked against as many random non-edges. Average precision is over all non-edges.
"""

import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from linkpred import Graph, split_edges
from linkpred.evaluation.comparison import warm_up
from linkpred.model_selection.metrics import compute_sampled_auc, count_scores
from linkpred.model_selection.splits import draw_non_edges
from linkpred.predictors.registry import METHODS, list_variants, make_predictor
from linkpred.predictors.stacked.predictor import can_train_stacked
from linkpred.runtime.console import show_progress
from linkpred.runtime.device import Device
from linkpred.runtime.errors import InputError
from linkpred.runtime.validation import validate_positive_integer
from pigi.experiments import Context
from pigi.experiments.links.paper import load_graph
from pigi.experiments.report import charts

# Published by Zhang and Chen (2018). A graph is identified by its name and its edge count.
SEAL_AUC = {
    ("USAir", 2_126): 0.9662,
    ("NS", 2_742): 0.9885,
    ("PB", 16_714): 0.9472,
    ("Yeast", 11_693): 0.9791,
    ("Celegans", 2_148): 0.9030,
    ("Power", 6_594): 0.8761,
    ("Router", 6_258): 0.9638,
    ("Ecoli", 14_660): 0.9764,
}
METRICS = {"auc": "AUC", "average_precision": "Average precision"}


def run(context: Context, graphs: list[str], splits: int, rivals: list[str] | None, budget: float) -> dict[str, float]:
    splits = validate_positive_integer("experiment.splits", splits)
    graph_by_name = _load_graphs(context, np.ravel(graphs or []).tolist())
    methods = ["stacked", *([name for name in np.ravel(rivals or []).tolist() if name != "stacked"] or METHODS)]
    for name, graph in graph_by_name.items():  # validate all before fitting any
        if not (can_train_stacked(graph) and can_train_stacked(split_edges(graph).train)):
            raise InputError(f"{name} has too few edges or non-edges to train the stacked model.")
    warm_up(make_predictor("stacked"), next(iter(graph_by_name.values())))
    rows = []
    with show_progress("Fitting", len(graph_by_name) * splits) as advance:
        for name, graph in graph_by_name.items():
            for seed in range(context.settings.seed, context.settings.seed + splits):
                split_results = _evaluate_split(graph, seed, methods, budget, context.device)
                rows += [{"graph": name, "seed": seed, **result} for result in split_results]
                advance(1)
    results = pd.DataFrame(rows)
    context.table("splits", "Every method on every split.", results, show=False)

    tables = {metric: _summarize_metric(results, metric) for metric in METRICS}
    published = [SEAL_AUC.get((name, graph.num_edges), np.nan) for name, graph in graph_by_name.items()]
    tables["auc"] = tables["auc"].assign(published_seal=published).dropna(axis="columns", how="all")
    for metric, table in tables.items():
        caption = (
            f"{METRICS[metric]}: the mean of {splits} split{'s' * (splits > 1)}, and its standard error. "
            "The baseline is the single method with the highest mean on the same splits."
        )
        context.table(f"link_accuracy_{metric}", caption, table.reset_index())
        figure = charts.plot_dots(table.filter(["stacked", "baseline", "published_seal"]), METRICS[metric])
        context.figure(f"link_accuracy_{metric}", f"{METRICS[metric]} on each graph.", figure)

    fits = results[results["method"] == "stacked"].groupby("graph", sort=False)
    context.table(
        "link_accuracy_fits",
        "Seconds to fit the stacked model. Where its average precision is not `exact`, its top non-edges are counted "
        "and the others are estimated from a sample of the nodes.",
        fits.agg(median=("seconds", "median"), longest=("seconds", "max"), exact=("exact", "all")).reset_index(),
    )
    return {metric: float(tables[metric]["stacked"].mean()) for metric in ("average_precision", "auc")}


def _load_graphs(context: Context, paths: list[str]) -> dict[str, Graph]:
    """Return the graphs by name, without times, since the protocol holds out edges at random."""
    names = [re.sub(r"(\.[A-Za-z]+)+$", "", Path(str(path)).name) for path in paths]
    names = names if len(set(names)) == len(names) else list(map(str, paths))
    graphs = {name: load_graph(context, path) for name, path in zip(names, paths, strict=True)}
    graphs = graphs or {context.dataset.name: load_graph(context)}
    return {name: Graph(g.ids, g.source, g.target, directed=g.directed) for name, g in graphs.items()}


def _evaluate_split(
    graph: Graph, seed: int, methods: list[str], budget: float, device: Device
) -> Iterator[dict[str, Any]]:
    split = split_edges(graph, seed=seed)
    non_edges = draw_non_edges(graph, split.test.num_edges, seed)
    for name, k in list_variants(methods, graph):
        start = time.perf_counter()
        ranking = make_predictor(name, k, device).fit(split.train).ranking
        seconds = time.perf_counter() - start
        counts = count_scores(ranking, split, budget)
        yield {
            "method": name if k is None else f"{name} k={k}",
            "auc": compute_sampled_auc(ranking, split.test, non_edges),
            "average_precision": counts.average_precision,
            "exact": counts.exact,
            "seconds": seconds,
        }


def _summarize_metric(results: pd.DataFrame, metric: str) -> pd.DataFrame:
    rows = {}
    for graph, graph_results in results.groupby("graph", sort=False):
        by_method = graph_results.pivot(index="seed", columns="method", values=metric)
        means, errors = by_method.mean(), by_method.sem()
        baseline = means.drop("stacked").idxmax()
        rows[graph] = {
            "stacked": means["stacked"],
            "stacked_se": errors["stacked"],
            "baseline": means[baseline],
            "baseline_se": errors[baseline],
            "baseline_method": baseline,
        }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("graph")
