"""The k-similarity paper's Table 3: the fraction of the edges that have a positive score in the graph without them."""

import time

import numpy as np
import pandas as pd

from linkpred import INDICES, KSimilarity, Local, leave_one_out
from linkpred.runtime.console import show_progress
from pigi.experiments import Context
from pigi.experiments.links import paper
from pigi.experiments.report import charts
from pigi.experiments.seeds import average_over_seeds, describe_seeds, repeat_over_seeds


def run(context: Context, k: int | None, seeds: int) -> None:
    graph = paper.load_graph(context)
    leave_one_out(KSimilarity("common_neighbors", 1).fit(graph))  # compiles or loads the kernels

    def evaluate_seed(context: Context) -> list[pd.DataFrame]:
        permuted, rows = paper.permute_nodes(graph, context.settings.seed), []
        with show_progress("Leave-one-out", len(INDICES)) as advance:
            for index in INDICES:
                model = KSimilarity(index, paper.get_published_k(index) if k is None else k, device="cpu")
                start = time.perf_counter()
                recovered = (leave_one_out(model.fit(permuted))["score"] > 0).mean()
                rows.append((index, model.fitted_k, recovered, time.perf_counter() - start))
                advance(1)
        return [pd.DataFrame(rows, columns=["index", "k", "k_similarity", "seconds"])]

    (results,) = repeat_over_seeds(context, seeds, evaluate_seed)
    table = average_over_seeds(results, ["index", "k"]).set_index("index")
    table["native"] = [  # no ties are broken, so the seed has no effect
        np.nan if graph.bipartite else (leave_one_out(Local(index).fit(graph))["score"] > 0).mean() for index in INDICES
    ]
    table = table.drop(columns="seconds_se").join((paper.TABLE_3 / paper.EDGE_COUNT).add_suffix("_published"))
    context.table(
        "link_loocv",
        f"The fraction of the {graph.num_edges:,} edges of {context.dataset.name} that leave-one-out recovers. "
        f"{describe_seeds(seeds)} The published values are for {paper.NAME}. Seconds are for k-similarity, for which "
        "the paper reports 24 to 48 hours per index.",
        table.reset_index(),
    )
    fractions = table[["k_similarity", "k_similarity_published"]].set_axis(["measured", "published"], axis=1)
    caption = f"The fraction that k-similarity recovers, here and as published for {paper.NAME}."
    context.figure("link_loocv", caption, charts.bars(fractions, "Fraction of the edges recovered"))
