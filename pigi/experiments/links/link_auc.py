"""The k-similarity paper's Table 2 and Figure 2, under its own protocol and on held-out edges."""

import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from linkpred import INDICES, InputError, Local, Split, auc_by_k, split_edges
from linkpred.model_selection.metrics import count_scores
from linkpred.runtime.console import show_progress
from linkpred.runtime.device import Device
from pigi.experiments import Context
from pigi.experiments.links import paper
from pigi.experiments.report import charts
from pigi.experiments.seeds import average_over_seeds, describe_seeds, repeat_over_seeds

IN_GRAPH, HELD_OUT, PUBLISHED = "edges in the graph", "held out", "published"
AUC_COLUMNS = ["native", "at_10", "at_one_percent_k", "at_best_k"]
KEYS = ["index", "protocol"]


def run(context: Context, also: list[str], seeds: int) -> None:
    if not isinstance(also, list):
        raise InputError(f"experiment.also must be a list of files, such as [{also}], got {also!r}.")
    graphs = [paper.load_graph(context, path) for path in [None, *also]]
    name = " and ".join([context.dataset.name, *(Path(str(path)).name for path in also)])
    auc_by_k(Split(graphs[0], graphs[0]), "common_neighbors", 1)  # compiles or loads the kernels

    def evaluate_seed(context: Context) -> list[pd.DataFrame]:
        seed, rows = context.settings.seed, []
        with show_progress("AUC for every k", 2 * len(graphs) * len(INDICES)) as advance:
            for graph in (paper.permute_nodes(graph, seed) for graph in graphs):
                for protocol, split in {IN_GRAPH: Split(graph, graph), HELD_OUT: split_edges(graph, seed=seed)}.items():
                    for index in INDICES:
                        rows.append(
                            {"index": index, "protocol": protocol, **_evaluate_index(split, index, context.device)}
                        )
                        advance(1)
        results = pd.DataFrame(rows)
        curves = results[[*KEYS, "auc"]].explode("auc").astype({"auc": float})
        curves = curves.assign(k=curves.groupby(level=0).cumcount() + 1).groupby([*KEYS, "k"]).mean().reset_index()
        return [results.drop(columns="auc").groupby(KEYS, as_index=False).mean(), curves]

    results, curves = repeat_over_seeds(context, seeds, evaluate_seed)
    results, curves = average_over_seeds(results, KEYS), average_over_seeds(curves, [*KEYS, "k"])
    results = results.drop(columns=["one_percent_k_se", "best_k_se", "seconds_se"])
    table = pd.concat([paper.TABLE_2.reset_index().assign(protocol=PUBLISHED), results])[results.columns]
    _plot_results(context, table, curves)
    context.table("curves", "The AUC at every k.", curves, show=False)
    context.table(
        "link_auc",
        f"AUC on {'the mean of ' * bool(also)}{name}. {describe_seeds(seeds)} The published values are for "
        f"{paper.NAME}, with the edges in the graph, which inflates k-similarity's AUC. Seconds cover all k.",
        table.sort_values("index", kind="stable"),
    )
    caption = (
        "The mean absolute difference from Table 2's ten indices, under its protocol. It applies to similar data only."
    )
    context.table("distance", caption, _compare_with_published(results, curves))


def _evaluate_index(split: Split, index: str, device: Device) -> dict[str, Any]:
    start = time.perf_counter()
    curve = auc_by_k(split, index, device=device)
    seconds = time.perf_counter() - start
    local = Local(index, device=device)
    return {
        "native": np.nan if split.train.bipartite else count_scores(local.fit(split.train).ranking, split).auc,
        "at_10": curve.auc[9] if len(curve.auc) > 9 else np.nan,
        "at_one_percent_k": curve.auc[curve.one_percent_k - 1],
        "one_percent_k": curve.one_percent_k,
        "at_best_k": curve.auc.max(),
        "best_k": curve.best_k,
        "seconds": seconds,
        "auc": curve.auc,
    }


def _compare_with_published(results: pd.DataFrame, curves: pd.DataFrame) -> pd.DataFrame:
    """Return one row with each AUC at the published k, capped at √n, and one at the k selected here."""
    published = paper.TABLE_2.drop("asymmetric")
    at_selected_k = results[results["protocol"] == IN_GRAPH].set_index("index").loc[published.index, AUC_COLUMNS]
    auc = curves[curves["protocol"] == IN_GRAPH].set_index(["index", "k"])["auc"].to_dict()
    at_published_k = at_selected_k.copy()
    for name in "one_percent_k", "best_k":
        at_published_k[f"at_{name}"] = [auc[index, min(k, curves["k"].max())] for index, k in published[name].items()]
    tables = {"the paper's": at_published_k, "selected": at_selected_k}
    differences = pd.DataFrame({k: (table - published[AUC_COLUMNS]).abs().mean() for k, table in tables.items()}).T
    return differences.assign(all=differences.mean(axis=1)).rename_axis("k").reset_index()


def _plot_results(context: Context, table: pd.DataFrame, curves: pd.DataFrame) -> None:
    best = table.pivot_table("at_best_k", "index", "protocol")[[HELD_OUT, IN_GRAPH, PUBLISHED]]
    caption = (
        "The AUC of k-similarity at each index's best k. Scoring edges that are still in the graph changes it by "
        f"{(best[IN_GRAPH] - best[HELD_OUT]).mean():+.3f} on average. The published values are for {paper.NAME}."
    )
    context.figure("link_auc", caption, charts.plot_dots(best.sort_values(HELD_OUT, ascending=False), "AUC"))
    for protocol, edges in {IN_GRAPH: "edges still in the graph, as in Figure 2", HELD_OUT: "held-out edges"}.items():
        errors = curves[curves["protocol"] == protocol].eval("error = 1 - auc")
        figure = charts.plot_lines(errors, "k", "error", "index", xlabel="k", ylabel="Error, 1 − AUC")
        context.figure(f"error_{protocol.replace(' ', '_')}", f"The error at every k, for {edges}.", figure)
