"""The run time of linkpred's public interface, compared with other libraries and the k-similarity paper's Table 5."""

import logging
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

import numpy as np
import pandas as pd

from linkpred import INDICES, Graph, InputError, Local, Split, auc_by_k
from linkpred.graph.sparse import SparseMatrix
from linkpred.indices import find_index
from linkpred.model_selection.choice_of_k import AucByK, compute_auc_by_k
from linkpred.runtime.packed_keys import ZERO_SCORE_KEY, pack_keys, unpack_nodes
from linkpred.runtime.threads import get_thread_count, limit_threads
from linkpred.runtime.validation import validate_positive_integer
from linkpred.scoring.cpu.backend import CpuBackend
from linkpred.scoring.similarity import build_similarity_product
from pigi.experiments import Context
from pigi.experiments.links import paper
from pigi.experiments.links.peers import OVERALL, PAIRS, PEERS, PER_NODE
from pigi.experiments.report import charts
from pigi.experiments.timing import measure_min_seconds

logger = logging.getLogger(__name__)

MAX_EXHAUSTIVE_NODES = 10_000  # Table 5's unoptimized search is quadratic
PAIRS_PER_BLOCK = 2**20


def run(context: Context, indices: list[str], pairs: int, sample: int, rounds: int, table_5: bool) -> None:
    for name, value in {"pairs": pairs, "sample": sample, "rounds": rounds}.items():
        validate_positive_integer(f"experiment.{name}", value)
    if not isinstance(indices, list) or not all(map(find_index, indices)):
        raise InputError(f"experiment.indices must be a list, such as [jaccard], got {indices!r}.")
    graph = paper.load_graph(context)
    if graph.bipartite:
        logger.info("Skipping the other libraries: they have only local indices, which cannot score a bipartite graph.")
    elif indices:
        _compare_with_peers(context, graph, indices, _draw_pairs(graph, pairs, context.settings.seed), sample, rounds)
    if table_5:
        _measure_table_5(context, graph)


def _draw_pairs(graph: Graph, count: int, seed: int) -> np.ndarray:
    rng = np.random.default_rng(seed)
    source = rng.integers(graph.num_nodes, size=count)
    return np.column_stack([source, (source + rng.integers(1, graph.num_nodes, count)) % graph.num_nodes])


def _make_tasks(graph: Graph, index: str, pairs: np.ndarray) -> dict[str, Callable[[], object]]:
    """Each task starts from the graph and node ids, and includes the fit."""
    id_pairs = pd.DataFrame(graph.ids.values[pairs], columns=["source", "target"])
    fit = partial(Local(index, device="cpu").fit, graph)
    return {
        PER_NODE: lambda: fit().recommend(10),
        OVERALL: lambda: fit().predict(100),
        PAIRS: lambda: fit().score(id_pairs),
    }


def _compare_with_peers(
    context: Context, graph: Graph, indices: list[str], pairs: np.ndarray, sample: int, rounds: int
) -> None:
    peers = {name: time_peer for name, time_peer in PEERS.items() if find_spec(name)}
    for name in PEERS.keys() - peers.keys():
        logger.info("Skipping %s, which is not installed; it is in the bench extra.", name)
    results, baseline_results = [], []
    for index in indices:
        serial_seconds = {}
        for task, function in _make_tasks(graph, index, pairs).items():
            function()  # compiles or loads the kernels
            with limit_threads(1):
                serial = serial_seconds[task] = measure_min_seconds(function, rounds)
            parallel = measure_min_seconds(function, rounds)
            results.append((index, task, serial, parallel, round(serial / parallel, 2)))
        baseline_results += [
            (index, task, name, seconds, round(seconds / serial_seconds[task], 1), method)
            for name, time_peer in peers.items()
            for task, seconds, method in time_peer(graph, index, pairs, sample, rounds)
        ]

    context.table(
        "link_speed",
        f"linkpred's seconds on one thread and on {get_thread_count()}. {context.dataset.name}, with {len(pairs):,} "
        f"random pairs; the minimum of {rounds} rounds.",
        pd.DataFrame(results, columns=["index", "task", "one_thread", "all_threads", "speedup"]),
    )
    if baseline_results:
        table = pd.DataFrame(baseline_results, columns=["index", "task", "peer", "seconds", "speedup", "timed"])
        context.table("peers", "Other libraries, on one thread. `speedup` is their time divided by linkpred's.", table)
        ratios = table.assign(case=table.task + ", " + table["index"]).pivot_table("speedup", "case", "peer")
        figure = charts.plot_dots(ratios, f"Speedup over {' and '.join(ratios)}", log=True, mark=1)
        context.figure("peers", "linkpred's speedup over each library. Above 1, linkpred is faster.", figure)


def _measure_table_5(context: Context, graph: Graph) -> None:
    searches: dict[str, Callable[..., AucByK]] = {
        "optimized": partial(auc_by_k, device="cpu"),
        "unoptimized": _compute_auc_exhaustively,
    }
    if graph.num_nodes > MAX_EXHAUSTIVE_NODES:
        logger.info("Skipping the unoptimized search, which is quadratic, above %s nodes.", f"{MAX_EXHAUSTIVE_NODES:,}")
        del searches["unoptimized"]
    split, rows = Split(graph, graph), []
    auc_by_k(split, "common_neighbors", 1, device="cpu")  # compiles or loads the kernels
    CpuBackend(build_similarity_product(graph, INDICES["jaccard"])).score_pairs(*np.zeros((2, 1), np.uint32))
    for index, (published_unoptimized, published_optimized) in (paper.TABLE_5 / 1000).iterrows():
        row = {"index": index, "k": (k := paper.get_published_k(str(index)))}
        for name, compute_auc in searches.items():
            with limit_threads(1):
                start = time.perf_counter()
                row |= {f"{name}_auc": compute_auc(split, index, k).auc[-1], name: time.perf_counter() - start}
        rows.append(row | {"published_optimized": published_optimized, "published_unoptimized": published_unoptimized})
    context.table(
        "table_5",
        f"Seconds on one thread for the AUC of k-similarity over all pairs of {context.dataset.name}, at the paper's "
        "k. The `optimized` search for voters stays within distance 2, and the `unoptimized` one scores every node. "
        f"The published times are for {paper.NAME}, on the authors' machine.",
        pd.DataFrame(rows),
    )


def _compute_auc_exhaustively(split: Split, index: str, k: int) -> AucByK:
    """Like `auc_by_k`, but select each node's voters from its similarities to all nodes."""
    backend = CpuBackend(build_similarity_product(split.train, INDICES[index]))
    nodes = np.arange(split.train.num_nodes, dtype=np.uint32)
    voters, count = [], min(k, len(nodes))
    for rows in np.array_split(nodes, len(nodes) ** 2 // PAIRS_PER_BLOCK + 1):
        x, y = rows.repeat(len(nodes)), np.tile(nodes, len(rows))
        keys = pack_keys(backend.score_pairs(x, y) * (x != y), y).reshape(len(rows), len(nodes))
        top_keys = np.sort(np.partition(keys, -count)[:, -count:])[:, ::-1]
        voters += [unpack_nodes(row[row > ZERO_SCORE_KEY]) for row in top_keys]
    return compute_auc_by_k(split, SparseMatrix.from_rows(voters, len(nodes)), k)
