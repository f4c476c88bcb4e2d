"""The PI-IGI paper's ablation: does ordering a new user's edges by the QNBN improve on ordering them by distance?"""

import copy
from typing import Any

import pandas as pd

from linkpred.runtime.validation import validate_positive_integer
from pigi.experiments import Context
from pigi.experiments.index.search_benchmark import BenchmarkedIndex, K, SearchTask, benchmark_indexes
from pigi.experiments.index.workload import Workload
from pigi.experiments.people.temporal import compare_ranker_parts
from pigi.experiments.report import charts
from pigi.experiments.seeds import average_over_seeds, describe_seeds, repeat_over_seeds
from pigi.experiments.timing import limit_to_one_thread
from pigi.settings import QNBNSettings

BASELINE = "distance only"
PUBLISHED = (
    "The paper reports that, on Weibo, the QNBN gains about 3% in precision at 1,200 queries per second, and about 10% "
    "in throughput at a precision of 0.98. `default` is our QNBN, and `literal` is the paper's."
)


def run(
    context: Context,
    qnbn_variants: dict[str, dict[str, Any]],
    pool_sizes: list[int],
    queries: int,
    rounds: int,
    seeds: int,
    live_events: int = 0,
) -> None:
    """Insert the same users by each of ``qnbn_variants`` and by distance, and search for them."""
    variants = {BASELINE: QNBNSettings(rules=0)}
    variants |= {f"{name} QNBN": QNBNSettings(**values) for name, values in qnbn_variants.items()}
    for pool in pool_sizes:
        validate_positive_integer("experiment.pool_sizes", pool)
    validate_positive_integer("experiment.rounds", rounds)

    def measure_seed(seed_context: Context) -> tuple[pd.DataFrame, ...]:
        workload = Workload.from_context(seed_context, None, queries)
        if seed_context.settings == context.settings:
            context.note(f"Measured on {workload.description}, with {len(workload.inserted):,} inserts. {PUBLISHED}")
        return _compare_variants(workload, context.device, variants, pool_sizes, rounds)

    precisions, curves, throughputs = repeat_over_seeds(context, seeds, measure_seed)
    table = average_over_seeds(precisions, ["pool", "insertion"])
    caption = f"Precision@{K} for the inserted users, and its gain over {BASELINE}. {describe_seeds(seeds)}"
    context.table("ablation_precision", caption, table)
    if qnbn_variants:
        gains = table[table.insertion != BASELINE].pivot(index="pool", columns="insertion")
        gains = 100 * gains.rename(index="pool {}".format)
        figure = charts.bars(gains.gain, "Gain in precision, percentage points", gains.gain_se, digits=2)
        context.figure("ablation_precision", f"The gain over {BASELINE}, with one standard error.", figure)
    context.table("curves", "Every measured point.", curves, show=False)
    caption = f"Queries per second at each precision, and the relative gain over {BASELINE}. {describe_seeds(seeds)}"
    context.table("ablation_speed", caption, average_over_seeds(throughputs, ["insertion"]))
    if live_events:
        compare_ranker_parts(context, live_events, seeds)


def _compare_variants(
    workload: Workload, device: str, variants: dict[str, QNBNSettings], pool_sizes: list[int], rounds: int
) -> tuple[pd.DataFrame, ...]:
    """Return the precision at each pool size, the curves, and the throughput at each operating point."""
    base_index, task = workload.build_index(), SearchTask(workload.stored, workload.inserted, device)
    indexes = []
    for label, qnbn in variants.items():
        index = copy.deepcopy(base_index)
        index.add(workload.inserted, workload.compute_affinity(base_index, qnbn))
        indexes.append(BenchmarkedIndex.from_graph_index(label, index))
    rows = [
        (pool, index.label, task.compute_precision(index.make_search(pool)(task.queries)).mean())
        for pool in pool_sizes
        for index in indexes
    ]
    precisions = pd.DataFrame(rows, columns=["pool", "insertion", "precision"])
    precisions["gain"] = precisions.precision - precisions.groupby("pool").precision.transform("first")
    with limit_to_one_thread():
        curves, throughputs = benchmark_indexes(task, indexes, rounds)
    throughputs = throughputs.set_index("index").filter(like="qps").rename_axis("insertion")
    gains = (throughputs / throughputs.loc[BASELINE] - 1).rename(columns=lambda name: name.replace("qps", "gain"))
    return precisions, curves, throughputs.join(gains).reset_index()
