"""The throughput of inserts against hnswlib, and the precision after half of the vectors are replaced."""

import copy
from collections.abc import Callable

import numpy as np
import pandas as pd

from linkpred.runtime.validation import validate_positive_integer
from pigi.experiments import Context
from pigi.experiments.index.peers import is_installed
from pigi.experiments.index.peers.libraries import Hnswlib
from pigi.experiments.index.search_benchmark import K, SearchTask
from pigi.experiments.index.workload import Workload
from pigi.experiments.report import charts
from pigi.experiments.timing import limit_to_one_thread, measure_cpu_seconds

PEER = Hnswlib(16)
INTERLEAVED_ROUNDS = 4


def run(context: Context, pool_sizes: list[int], batch_size: int, queries: int, vectors: str | int | None) -> None:
    """Time ``queries`` inserts, then replace vectors in batches of ``batch_size`` and search at each pool size."""
    for pool in pool_sizes:
        validate_positive_integer("experiment.pool_sizes", pool)
    validate_positive_integer("experiment.batch_size", batch_size)
    workload = Workload.from_context(context, vectors, queries)
    with limit_to_one_thread():
        caption = f"Inserts per second on one thread. {workload.description}."
        context.table("inserts", caption, _measure_inserts(workload))
        table, rate = _measure_replacements(workload, context.device, pool_sizes, batch_size)
    caption = f"Precision@{K} after half of the vectors are replaced, {batch_size} per call and {rate:,.0f} per second."
    context.table("replacements", caption, table)
    curves = table.melt("pool", ["fresh_build", "after_replacing"])
    figure = charts.plot_lines(curves, "pool", "value", "variable", height=3.2, xlabel="Pool", ylabel=f"Precision@{K}")
    context.figure("replacements", "The modified index, and a fresh build of the same vectors.", figure)


def _measure_inserts(workload: Workload) -> pd.DataFrame:
    """Each library receives the same vectors: ``held_out`` in batches, and ``inserted`` one per call."""
    index = workload.build_index()
    warm_up_index = copy.deepcopy(index)  # compiles or loads the kernels of an insert and a removal
    warm_up_index.remove(warm_up_index.add(workload.inserted[:1]))
    warm_up_index.to_arrays()
    del warm_up_index
    add_functions: dict[str, Callable[[np.ndarray], object]] = {workload.label: index.add}
    if is_installed(PEER):
        extra_capacity = len(workload.inserted) + len(workload.held_out)
        add_functions["hnswlib"] = PEER.build_index(workload.indexed, extra_capacity).add_items
    table = pd.DataFrame({"index": list(add_functions)})
    for column, vectors in (("batched", workload.held_out), ("one_per_call", workload.inserted)):
        seconds = np.zeros(len(add_functions))
        for block in np.array_split(vectors, min(INTERLEAVED_ROUNDS, len(vectors))):
            batches = [block] if column == "batched" else list(block[:, None])
            seconds += [measure_cpu_seconds(add, batches) for add in add_functions.values()]
        table[column] = (len(vectors) / seconds).round().astype(int)
    return table


def _measure_replacements(
    workload: Workload, device: str, pool_sizes: list[int], batch_size: int
) -> tuple[pd.DataFrame, float]:
    """Index two thirds of the vectors, and replace half of those by the rest. Also returns replacements per second."""
    rng, count = np.random.default_rng(workload.settings.seed), len(workload.indexed) // 3
    replacements, vectors = np.split(rng.permutation(workload.indexed)[: 3 * count], [count])
    modified_index, replaced_ids = workload.build_index(vectors), rng.permutation(len(vectors))[:count]
    vectors[replaced_ids] = replacements
    batches = [(ids, vectors[ids]) for ids in np.split(replaced_ids, range(batch_size, count, batch_size))]
    seconds = measure_cpu_seconds(lambda batch: modified_index.replace(*batch), batches)
    task, table = SearchTask(vectors, workload.held_out, device), pd.DataFrame({"pool": pool_sizes})
    for column, index in (("fresh_build", workload.build_index(vectors)), ("after_replacing", modified_index)):
        table[column] = [task.compute_precision(index.search(task.queries, K, pool)[0]).mean() for pool in pool_sizes]
    return table.assign(difference=table.after_replacing - table.fresh_build), count / seconds
