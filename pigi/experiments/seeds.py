"""Repeat a measurement over consecutive seeds, and report its mean and standard error."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from linkpred.runtime.validation import validate_positive_integer
from pigi.experiments import Context
from pigi.experiments.report import charts

logger = logging.getLogger(__name__)


def repeat_over_seeds(
    context: Context, seeds: int, measure: Callable[[Context], Sequence[pd.DataFrame]]
) -> list[pd.DataFrame]:
    """Call ``measure`` with ``seeds`` seeds from the context's, and concatenate each of its tables with a ``seed``."""
    results = []
    for offset in range(validate_positive_integer("experiment.seeds", seeds)):
        seed = context.settings.seed + offset
        logger.info("Seed %s (%s of %s)", seed, offset + 1, seeds)
        tables = measure(replace(context, settings=replace(context.settings, seed=seed)))
        results.append([table.assign(seed=seed) for table in tables])
    return [pd.concat(tables, ignore_index=True) for tables in zip(*results, strict=True)]


def average_over_seeds(table: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """Return the mean of each other column by ``keys``, followed by its standard error as ``<column>_se``.

    A value that is missing for one seed is missing in the result, since a mean of the other seeds would be biased.
    """
    groups = table.drop(columns="seed").groupby(keys, sort=False)
    means, errors = groups.mean(skipna=False), groups.sem(skipna=False)
    has_every_seed = groups.size() >= table.seed.nunique()
    columns = {name + suffix: values[name] for name in means for suffix, values in (("", means), ("_se", errors))}
    return pd.DataFrame(columns).where(has_every_seed, axis=0).reset_index()


def describe_seeds(seeds: int) -> str:
    """Return the sentence that explains an averaged table in its caption."""
    return f"Means over {seeds} seeds; `_se` is the standard error." if seeds > 1 else "One seed, so `_se` is blank."


def plot_means(table: pd.DataFrame, x: str, y: str, by: str, bold: str | None = None, **settings: Any) -> Figure:
    """Return ``charts.plot_lines`` of an averaged table, with error bars of one standard error."""
    figure = charts.plot_lines(table, x, y, by, bold, **settings)
    axes = figure.axes[0]
    for line, (_, rows) in zip(list(axes.lines), table.groupby(by, sort=False), strict=True):
        axes.errorbar(rows[x], rows[y], rows[f"{y}_se"], fmt="none", ecolor=line.get_color(), elinewidth=0.8)
    return figure
