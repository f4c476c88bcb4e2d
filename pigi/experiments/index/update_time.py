"""The PI-IGI paper's Figure 4: the time to insert a user, by the rules' confidence threshold and by dimension."""

import copy
import time
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from linkpred.runtime.validation import validate_positive_integer
from pigi.experiments import Context
from pigi.experiments.index.workload import Workload
from pigi.experiments.seeds import average_over_seeds, describe_seeds, plot_means, repeat_over_seeds
from pigi.experiments.timing import Timer, limit_to_one_thread
from pigi.index import GraphIndex
from pigi.settings import QNBNSettings

AXIS_LABELS = {"confidence": "Confidence threshold α", "dimension": "Dimension d"}
KEY_COLUMNS = ["varied", "qnbn", "confidence", "dimension"]


def run(
    context: Context,
    qnbn_variants: dict[str, dict[str, Any]],
    confidences: list[float],
    dimensions: list[int],
    queries: int,
    rounds: int,
    seeds: int,
) -> None:
    """Vary the threshold at the model's dimension, and the dimension at each variant's own threshold."""
    validate_positive_integer("experiment.rounds", rounds)
    model_dimension = context.settings.model.dim
    variants = {f"{name} QNBN": QNBNSettings(**values) for name, values in qnbn_variants.items()}
    cases = [
        ("confidence", name, replace(qnbn, confidence=confidence), model_dimension)
        for name, qnbn in variants.items()
        for confidence in confidences
    ]
    cases += [("dimension", name, qnbn, dimension) for name, qnbn in variants.items() for dimension in dimensions]

    def measure_seed(seed_context: Context) -> list[pd.DataFrame]:
        rows = []
        for dimension in sorted({case[-1] for case in cases}):
            settings = replace(seed_context.settings, model=replace(context.settings.model, dim=dimension))
            workload = Workload.from_context(replace(context, settings=settings), None, queries)
            index = workload.build_index()
            for axis, name, qnbn, _ in (case for case in cases if case[-1] == dimension):
                samples = [_time_inserts(workload, index, qnbn) for _ in range(rounds + 1)][1:]  # the first is warm-up
                times = np.median(samples, axis=0)
                rows.append((axis, name, qnbn.confidence, dimension, *times, times.sum()))
        return [pd.DataFrame(rows, columns=[*KEY_COLUMNS, "inference_us", "insertion_us", "total_us"])]

    (times,) = repeat_over_seeds(context, seeds, measure_seed)
    _report_times(context, average_over_seeds(times, KEY_COLUMNS).sort_values(KEY_COLUMNS), seeds)


def _time_inserts(workload: Workload, base_index: GraphIndex, qnbn: QNBNSettings) -> np.ndarray:
    """Return the microseconds per user of the QNBN's inference, and of the insertion."""
    index = copy.deepcopy(base_index)
    with limit_to_one_thread():
        with Timer(time.process_time) as inference:
            affinity = workload.compute_affinity(index, qnbn)
        with Timer(time.process_time) as insertion:
            index.add(workload.inserted, affinity)
    return np.array([inference.seconds, insertion.seconds]) * 1e6 / len(workload.inserted)


def _report_times(context: Context, table: pd.DataFrame, seeds: int) -> None:
    context.note(
        "The paper gives these times only as a plot. Its text reports that they decrease with α and increase with d. "
        "`default` is our QNBN, and `literal` is the paper's."
    )
    for axis, rows in table.groupby("varied"):
        labels = {"xlabel": AXIS_LABELS[axis], "ylabel": "Microseconds per inserted user"}
        figure = plot_means(rows, axis, "total_us", "qnbn", height=3.2, yscale="log", **labels)
        context.figure(f"update_time_by_{axis}", f"The insertion time by {axis}, with one standard error.", figure)
    caption = (
        f"Microseconds on one thread to insert one user of {context.dataset.name}: the QNBN's posteriors "
        f"(`inference_us`) and the index update (`insertion_us`). {describe_seeds(seeds)}"
    )
    context.table("update_time", caption, table.round(dict.fromkeys(table.filter(like="_us"), 1)))
