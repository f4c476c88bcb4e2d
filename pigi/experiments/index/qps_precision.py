"""The PI-IGI paper's Figure 5: queries per second against precision, for our index and its peers."""

import copy
import logging
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from linkpred.runtime.errors import InputError
from linkpred.runtime.validation import validate_positive_integer
from pigi.experiments import Context
from pigi.experiments.index.peers import is_installed, prepare_peer, select_peers
from pigi.experiments.index.peers.graphs import OnOurKernel
from pigi.experiments.index.peers.libraries import Library
from pigi.experiments.index.search_benchmark import (
    MAX_PRECISION,
    OPERATING_POINTS,
    BenchmarkedIndex,
    K,
    SearchTask,
    benchmark_indexes,
)
from pigi.experiments.index.workload import Workload
from pigi.experiments.seeds import average_over_seeds, describe_seeds, plot_means, repeat_over_seeds
from pigi.experiments.timing import Timer, limit_to_one_thread

logger = logging.getLogger(__name__)

BY_DISTANCE = "ED (our index, inserted by distance)"
PRECISION_TICKS = [0.8, 0.9, 0.95, 0.99, MAX_PRECISION]
QUERY_KINDS = {
    "indexed": "users in the initial build",
    "unindexed": "users inserted after the build",
    "held_out": "users who are not in the index",
}
PUBLISHED = (
    "The paper gives its curves only as a plot. Its text reports PI-IGI as about 20% faster than GI-DSNE on Twitter at "
    "a precision of 0.90, and about 5% more precise on Facebook at 500 queries per second."
)


def run(
    context: Context,
    peers: list[str] | str,
    kinds: list[str],
    queries: int,
    rounds: int,
    vectors: str | int | None,
    cache: str | None,
    seeds: int,
) -> dict[str, float]:
    """Return our mean queries per second on the last of ``kinds``. A sweep ranks by the first entry, ``qps@0.95``."""
    libraries = select_peers(peers)
    validate_positive_integer("experiment.rounds", rounds)
    if not kinds or not set(kinds) <= set(QUERY_KINDS):
        raise InputError(f"experiment.kinds must be a non-empty list of {', '.join(QUERY_KINDS)}, got {kinds!r}.")
    skip_reasons: dict[str, str] = {}

    def measure_seed(seed_context: Context) -> list[pd.DataFrame]:
        workload = Workload.from_context(seed_context, vectors, queries)
        if seed_context.settings == context.settings:
            context.note(f"Measured on {workload.description}. {PUBLISHED}")
        with TemporaryDirectory() as temporary_directory, limit_to_one_thread():
            cache_directory = Path(str(cache or temporary_directory))
            peer_indexes = _prepare_peers(libraries, workload.stored, cache_directory, skip_reasons)
            indexes = _prepare_our_indexes(workload) + peer_indexes
            return _benchmark_query_kinds(workload, context.device, indexes, kinds, queries, rounds)

    curves, throughputs = repeat_over_seeds(context, seeds, measure_seed)
    our_label = throughputs["index"].iloc[0]
    mean_curves = average_over_seeds(curves, ["queries", "index", "effort"]).dropna(subset="qps")
    for kind in kinds:
        caption = f"Queries by {QUERY_KINDS[kind]}, with one standard error. Up and to the right is better."
        context.figure(f"qps_precision_{kind}", caption, _plot_curves(mean_curves[mean_curves.queries == kind]))
    context.table("curves", "Every measured point.", curves, show=False)
    context.table("qps_precision_by_seed", "The operating points of each seed.", throughputs, show=False)
    table = average_over_seeds(throughputs, ["queries", "index"])
    caption = (
        f"Queries per second on one thread at each precision@{K}, batched (`qps`) and one per call (`single_query`). "
        f"A blank precision was not reached with every seed. {describe_seeds(seeds)}"
    )
    context.table("qps_precision", caption, table.round(dict.fromkeys(table.filter(like="@"), 0)))
    external_labels = [label for label, library in libraries.items() if not isinstance(library, OnOurKernel)]
    if throughputs["index"].isin(external_labels).any():
        caption = f"The throughput of {our_label} divided by the fastest other library's. {describe_seeds(seeds)}"
        context.table("speedup", caption, _compute_speedup(throughputs, our_label, external_labels))
    if skip_reasons:
        context.table("skipped", "Skipped peers.", pd.DataFrame(skip_reasons.items(), columns=["index", "reason"]))
    metrics = table[table["index"] == our_label].iloc[-1]
    return {column: float(np.nan_to_num(metrics[column])) for column in ["qps@0.95", *OPERATING_POINTS]}


def _prepare_our_indexes(workload: Workload) -> list[BenchmarkedIndex]:
    workload.build_index(workload.indexed[:1000])  # compiles or loads the kernels
    with Timer(time.process_time) as timer:
        index = workload.build_index()
    indexes, affinity = {workload.label: index}, workload.compute_affinity(index, workload.settings.qnbn)
    if affinity is not None:
        indexes[BY_DISTANCE] = copy.deepcopy(index)
        indexes[BY_DISTANCE].add(workload.inserted)
    index.add(workload.inserted, affinity)
    return [BenchmarkedIndex.from_graph_index(label, index, timer.seconds) for label, index in indexes.items()]


def _prepare_peers(
    libraries: dict[str, Library], vectors: np.ndarray, cache_directory: Path, skip_reasons: dict[str, str]
) -> list[BenchmarkedIndex]:
    """Build each peer from all ``vectors``, since some cannot insert. Failures are recorded in ``skip_reasons``."""
    indexes = []
    for label, library in libraries.items():
        if not is_installed(library):
            skip_reasons[label] = f"{library.module} is not installed; it is in the bench extra"
            continue
        logger.info("Preparing %s", label)
        try:
            indexes.append(prepare_peer(label, library, vectors, cache_directory))
        except (ValueError, RuntimeError) as error:  # libraries have their own limits, mainly on the dimension
            skip_reasons[label] = str(error).partition("\n")[0]
    return indexes


def _benchmark_query_kinds(
    workload: Workload, device: str, indexes: list[BenchmarkedIndex], kinds: list[str], query_count: int, rounds: int
) -> list[pd.DataFrame]:
    """Return the curves and the operating points, with the kind of query in the column ``queries``."""
    rng, stored = np.random.default_rng(workload.settings.seed), workload.stored
    queries = {
        "indexed": rng.choice(workload.indexed, min(query_count, len(workload.indexed)), replace=False),
        "unindexed": workload.inserted,
        "held_out": workload.held_out,
    }
    results = [benchmark_indexes(SearchTask(stored, queries[kind], device), indexes, rounds) for kind in kinds]
    curves, throughputs = (
        pd.concat(tables, keys=kinds, names=["queries"]).reset_index("queries") for tables in zip(*results, strict=True)
    )
    throughputs["build_seconds"] = throughputs["index"].map({index.label: index.build_seconds for index in indexes})
    return [curves, throughputs]


def _compute_speedup(throughputs: pd.DataFrame, our_label: str, peer_labels: list[str]) -> pd.DataFrame:
    """The ratio is taken within each seed, against that seed's fastest peer."""
    table = throughputs.set_index(["index", "queries", "seed"]).filter(like="@")
    fastest = table[table.index.isin(peer_labels, level="index")].groupby(["queries", "seed"], sort=False).max()
    return average_over_seeds((table.loc[our_label] / fastest).reset_index(), ["queries"]).round(2)


def _plot_curves(curves: pd.DataFrame) -> Figure:
    """Plot one kind of query, with the first index in bold. The logit axis expands the range near a precision of 1."""
    curves = curves.assign(precision=curves.precision.clip(0.01, MAX_PRECISION))
    axes_settings = {"xlabel": f"Precision@{K}", "ylabel": "Queries per second, one thread", "xlim": (0.75, 0.9992)}
    our_label = curves["index"].iloc[0]
    figure = plot_means(curves, "precision", "qps", "index", our_label, xscale="logit", yscale="log", **axes_settings)
    figure.axes[0].set_xticks(PRECISION_TICKS, [f"{tick:g}" for tick in PRECISION_TICKS])
    figure.axes[0].set_xticks([], minor=True)
    return figure
