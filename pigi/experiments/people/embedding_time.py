"""The PI-IGI paper's Table 2: the time to embed a log, by dimension."""

from dataclasses import replace

import pandas as pd

from linkpred.runtime.errors import InputError
from pigi.data.history import History
from pigi.data.reading import get_recommendable_mask, read_log
from pigi.experiments import Context
from pigi.experiments.labels import LITERAL_LABEL, get_variant_label
from pigi.experiments.seeds import average_over_seeds, describe_seeds, plot_means, repeat_over_seeds
from pigi.experiments.timing import Timer
from pigi.settings import Settings
from pigi.training.pipeline import train_components
from pigi.training.run import Run

# Seconds on ten cores.
PUBLISHED = pd.DataFrame(
    [
        (LITERAL_LABEL, "Facebook", 2.49, 2.66, 2.79, 3.04, 3.24, 3.58, 3.71),
        (LITERAL_LABEL, "Soc", 347.95, 369.60, 403.90, 429.00, 462.77, 502.63, 549.70),
        (LITERAL_LABEL, "Twitter", 1180.26, 1297.54, 1387.17, 1483.39, 1561.77, 1683.47, 1767.71),
        (LITERAL_LABEL, "Weibo", 1206.19, 1305.00, 1415.49, 1492.68, 1574.51, 1694.82, 1789.40),
        ("GI-DSNE", "Facebook", 17.0637, 33.63, 54.25, 68.94, 92.31, 103.23, 115.48),
        ("GI-DSNE", "Soc", 9264.246, 10581.97, 15962.47, 27994.11, 33427.21, 40892.55, 52911.96),
        ("GI-DSNE", "Twitter", 13278.47, 20742.23, 26117.31, 37945.17, 50720.07, 59429.64, 72145.37),
        ("GI-DSNE", "Weibo", 13496.97, 22717.90, 29047.47, 38125.68, 51990.84, 61294.23, 74001.23),
    ],
    columns=["method", "data", 128, 192, 256, 320, 384, 448, 512],
).melt(["method", "data"], var_name="dim", value_name="seconds")
AXIS_LABELS = {"xlabel": "Dimension d", "ylabel": "Seconds to embed"}
PUBLISHED_SIZES = "33,720 rows in Facebook, 2.7 million in Soc, 4.0 million in Twitter and 4.2 million in Weibo"


def run(context: Context, dims: list[int], seeds: int) -> None:
    """Time the training and the export of the embedding at each of ``dims``, in wall time."""
    if not isinstance(dims, list) or not dims:
        raise InputError(f"experiment.dims must be a non-empty list, got {dims!r}.")
    dataset = context.dataset
    ids, log = read_log(dataset.source, dataset.friends, **dataset.reading)

    def time_embedding(settings: Settings, dim: int) -> float:
        run = Run(replace(settings, model=replace(settings.model, dim=dim)), context.device)
        with Timer() as timer:
            train_components(History.from_log(log, log.is_timed), get_recommendable_mask(ids), run, with_ranker=False)
        return timer.seconds

    def measure_seed(seed_context: Context) -> list[pd.DataFrame]:
        if seed_context.settings == context.settings:  # warm-up: compiles or loads the kernels
            time_embedding(replace(context.settings, trainer=replace(context.settings.trainer, max_steps=1)), dims[0])
        return [pd.DataFrame({"dim": dims, "seconds": [time_embedding(seed_context.settings, dim) for dim in dims]})]

    (times,) = repeat_over_seeds(context, seeds, measure_seed)
    label = get_variant_label(context.settings)
    measured = average_over_seeds(times, ["dim"]).assign(source="measured", method=label, data=dataset.name)
    published = PUBLISHED.assign(source="published")

    table = pd.concat([measured, published[published.dim.isin(dims)]])
    table = table.pivot(index=["source", "method", "data"], columns="dim")
    columns = {f"d={dim}{suffix}": table[f"seconds{suffix}", dim] for dim in dims for suffix in ("", "_se")}
    caption = (
        f"Seconds from the {len(log):,} rows of {dataset.name} to every user's vector. {describe_seeds(seeds)} "
        f"The paper's times are on ten cores and on other data: {PUBLISHED_SIZES}."
    )
    context.table("embedding_time", caption, pd.DataFrame(columns).reset_index())

    published = published[published.method == LITERAL_LABEL]
    curves = pd.concat([measured.assign(line=label), published.assign(line=published.data + ", as published")])
    figure = plot_means(curves, "dim", "seconds", "line", label, yscale="log", **AXIS_LABELS)
    caption = f"Our times with one standard error, and the published times of {LITERAL_LABEL}."
    context.figure("embedding_time", caption, figure)
