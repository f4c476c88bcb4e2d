"""The published results of Speegle, Bai and Cho, "Extending Local Similarity Indexes with KNN for Link Prediction".

They are for yeast in BioGRID 3.1.84: 6,186 nodes and 192,474 edges.
"""

from typing import Any

import numpy as np
import pandas as pd

from linkpred import Graph, read_graph
from pigi.experiments import Context

NAME = "yeast BioGRID 3.1.84"
EDGE_COUNT = 192_474


def _make_table(columns: str, **rows: tuple[Any, ...]) -> pd.DataFrame:
    return pd.DataFrame.from_dict(rows, orient="index", columns=columns.split()).rename_axis("index")


# The asymmetric index's row is from the text of Section 4.3.
TABLE_2 = _make_table(
    "native at_10 at_one_percent_k one_percent_k at_best_k best_k",
    adamic_adar=(0.906, 0.912, 0.934, 22, 0.937, 79),
    common_neighbors=(0.903, 0.917, 0.928, 20, 0.933, 68),
    cosine=(0.839, 0.895, 0.934, 31, 0.944, 79),
    hub_depressed=(0.824, 0.907, 0.951, 38, 0.958, 79),
    hub_promoted=(0.819, 0.520, 0.512, 10, 0.646, 79),
    jaccard=(0.833, 0.911, 0.952, 38, 0.957, 79),
    leicht_holme_newman=(0.669, 0.569, 0.565, 10, 0.745, 79),
    preferential_attachment=(0.895, 0.720, 0.772, 23, 0.797, 79),
    resource_allocation=(0.910, 0.908, 0.941, 30, 0.953, 79),
    sorensen=(0.836, 0.913, 0.948, 38, 0.958, 79),
    asymmetric=(0.829, None, 0.952, 38, 0.960, 78),
)
TABLE_3 = _make_table(
    "native k_similarity",
    adamic_adar=(184_357, 191_539),
    common_neighbors=(184_357, 191_815),
    cosine=(184_357, 168_267),
    hub_depressed=(184_357, 173_017),
    hub_promoted=(184_357, 19_401),
    jaccard=(184_357, 173_226),
    leicht_holme_newman=(184_357, 5_579),
    preferential_attachment=(192_110, 191_969),
    resource_allocation=(184_357, 191_815),
    sorensen=(184_357, 173_226),
)
TABLE_4 = _make_table(
    "predictions native_found native_chance k_found k_chance",
    adamic_adar=(157, 14, 7.8e-15, 5, 2.5e-7),
    common_neighbors=(271, 18, 1.3e-14, 6, 1.3e-7),
    cosine=(100, 0, 1, 3, 8.5e-5),
    hub_depressed=(100, 0, 1, 3, 8.5e-5),
    hub_promoted=(100, 0, 1, 0, 1),
    jaccard=(100, 0, 1, 1, 0.08),
    leicht_holme_newman=(100, 0, 1, 1, 0.08),
    preferential_attachment=(100, 6, 3.5e-10, 0, 1),
    resource_allocation=(100, 8, 4.1e-14, 0, 1),
    sorensen=(100, 0, 1, 1, 0.08),
)
TABLE_5 = _make_table(
    "milliseconds optimized_milliseconds",
    adamic_adar=(1_208_440, 970_389),
    common_neighbors=(166_743, 105_703),
    cosine=(760_410, 430_137),
    hub_depressed=(766_940, 434_552),
    hub_promoted=(786_422, 444_833),
    jaccard=(1_326_770, 824_168),
    leicht_holme_newman=(766_476, 428_172),
    resource_allocation=(1_200_200, 973_598),
    sorensen=(763_862, 429_719),
)


def get_published_k(index: str) -> int:
    """Return the "1%" k of Table 2. Table 5 uses it, and it reproduces Table 3, which states no k."""
    return int(TABLE_2["one_percent_k"][index])


def load_graph(context: Context, path: str | None = None) -> Graph:
    """Read the dataset, or ``path`` with the dataset's options."""
    return read_graph(context.dataset.source if path is None else str(path), **context.dataset.reading)


def permute_nodes(graph: Graph, seed: int) -> Graph:
    """Reassign the ids within each side at random: the paper breaks ties at random, and linkpred by id."""
    rows = np.lexsort((np.random.default_rng([seed, 2]).random(graph.num_nodes), graph.sides))
    return Graph(graph.ids, rows[graph.source], rows[graph.target], directed=graph.directed, times=graph.times)
