"""The k-similarity paper's Table 4: how many of the top predictions from one release a later release confirms."""

from pathlib import Path

import numpy as np
import pandas as pd

from linkpred import INDICES, Split, Stacked, check_release, split_edges
from linkpred.evaluation.releases import split_releases
from linkpred.predictors.registry import K, format_label, make_predictor
from linkpred.predictors.stacked.predictor import can_train_stacked
from linkpred.runtime.console import show_progress
from linkpred.runtime.validation import validate_positive_integer
from pigi.experiments import Context
from pigi.experiments.links import paper
from pigi.experiments.report import charts
from pigi.experiments.seeds import average_over_seeds, describe_seeds, repeat_over_seeds


def run(context: Context, newer: str | None, top: int, k: int | None, seeds: int) -> None:
    graph, top = paper.load_graph(context), validate_positive_integer("experiment.top", top)
    if newer is None:
        split = split_edges(graph, seed=context.settings.seed)
        name = f"{context.dataset.name}, with edges held out {split.method} as the later release"
    else:
        split = split_releases(graph, paper.load_graph(context, newer))
        name = f"{context.dataset.name} to {Path(str(newer)).name}"
    variants: list[tuple[str, K]] = [("stacked", None)] if can_train_stacked(split.train) else []
    variants.append(("weighted_votes", k))
    for index in INDICES:
        variants += [] if graph.bipartite else [(index, None)]
        variants.append((index, paper.get_published_k(index) if k is None else k))

    (results,) = repeat_over_seeds(context, seeds, lambda context: [_evaluate_seed(context, split, variants, top)])
    table = average_over_seeds(results.drop(columns="chance"), ["method"]).drop(columns="ties_at_cutoff_se")
    table["chance"] = [f"{chance:.2g}" for chance in results.groupby("method", sort=False)["chance"].median()]
    table[["published_found", "published_chance"]] = [_format_published(*variant) for variant in variants]
    base_rate = split.test.num_edges / split.train.num_non_edges
    context.table(
        "link_releases",
        f"The confirmed predictions among the top {top:,}, and the median p-value (`chance`). {describe_seeds(seeds)} "
        f"{name}: {base_rate:.2%} of the non-edges are confirmed. The published values are for yeast BioGRID 3.1.73 "
        "to 3.1.84.",
        table,
    )
    hit_counts = table.set_index("method")[["found"]].sort_values("found", ascending=False, kind="stable")
    caption = f"Confirmed predictions. A random list would have {base_rate * top:.2g} on average."
    context.figure("link_releases", caption, charts.bars(hit_counts, f"Confirmed edges in the top {top:,}"))


def _evaluate_seed(context: Context, split: Split, variants: list[tuple[str, K]], top: int) -> pd.DataFrame:
    seed, device, rows = context.settings.seed, context.device, []
    train, test = (paper.permute_nodes(graph, seed) for graph in (split.train, split.test))
    with show_progress("Predicting", len(variants)) as advance:
        for method, k in variants:
            model = Stacked(seed=seed, device=device) if method == "stacked" else make_predictor(method, k, device)
            check = check_release(model.fit(train), test, top)
            tie_count = model.count_ties(check.predictions) if model.exhaustive else np.nan
            rows.append((format_label(method, model), check.found, check.chance, tie_count))
            advance(1)
    return pd.DataFrame(rows, columns=["method", "found", "chance", "ties_at_cutoff"])


def _format_published(method: str, k: K) -> tuple[str, str]:
    if method not in paper.TABLE_4.index:
        return "", ""
    row, prefix = paper.TABLE_4.loc[method], "k" if k else "native"
    return f"{row[f'{prefix}_found']:.0f} of {row['predictions']:.0f}", f"{row[f'{prefix}_chance']:.2g}"
