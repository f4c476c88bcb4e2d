"""Plots in one style. Each has a single panel, which stays readable on a phone."""

from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

WIDTH = 7.0
# The colorblind-safe palette of Okabe and Ito. The first color marks this project's results.
COLORS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#555555"]
GRAY = "#a8b0b8"
MARKERS = "os^vDPX<>*"


def create_panel(height: float = 4.2, **settings: Any) -> tuple[Figure, Axes]:
    """Return a figure with one axes; ``settings`` are passed to ``Axes.set``."""
    figure = Figure(figsize=(WIDTH, height), layout="constrained")
    axes = figure.subplots()
    axes.set(axisbelow=True, **settings)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e4e8ec")
    return figure, axes


def plot_lines(table: pd.DataFrame, x: str, y: str, by: str, bold: str | None = None, **settings: Any) -> Figure:
    """Plot column ``y`` against column ``x``, with a line for each value of column ``by``; ``bold`` names one."""
    figure, axes = create_panel(**settings)
    for number, (label, rows) in enumerate(table.groupby(by, sort=False)):
        axes.plot(
            rows[x],
            rows[y],
            label=label,
            color=COLORS[number % len(COLORS)],
            linestyle=["-", "--", ":"][number // len(COLORS) % 3],
            marker=MARKERS[number % len(MARKERS)],
            markersize=4.5,
            markevery=max(len(rows) // 12, 1),
            linewidth=3 if label == bold else 1.3,
            zorder=3 if label == bold else 2,
        )
    return finish_figure(figure, axes)


def bars(table: pd.DataFrame, xlabel: str, errors: pd.DataFrame | None = None, digits: int = 3) -> Figure:
    """Plot a group of labeled bars for each row of ``table``, with a color for each column."""
    figure, axes = _create_row_panel(table, xlabel, 0.08 + 0.17 * table.shape[1])
    thickness, decimals = 0.8 / table.shape[1], _count_label_decimals(table.to_numpy(float), digits)
    for number, (name, color) in enumerate(zip(table, cycle(COLORS))):
        positions = np.arange(len(table)) - 0.4 + (number + 0.5) * thickness
        error_values = None if errors is None else errors[name]
        container = axes.barh(
            positions, table[name], thickness, xerr=error_values, color=color, label=name, ecolor="#555555"
        )
        labels = ["" if pd.isna(value) else f"{value:z,.{decimals}f}" for value in table[name]]
        axes.bar_label(container, labels, padding=3, fontsize=9)
    axes.use_sticky_edges = not (table < 0).any(axis=None)  # adds a margin for the labels of negative bars
    axes.margins(x=0.14)
    return finish_figure(figure, axes)


def plot_ranking(values: pd.Series, is_ours: np.ndarray, xlabel: str) -> Figure:
    """Plot a bar for each of ``values``: colored where ``is_ours``, otherwise gray."""
    figure = bars(values.to_frame(), xlabel)
    for patch, is_highlighted in zip(figure.axes[0].patches, is_ours, strict=True):
        patch.set_facecolor(COLORS[0] if is_highlighted else GRAY)
    return figure


def plot_dots(table: pd.DataFrame, xlabel: str, log: bool = False, mark: float | None = None) -> Figure:
    """Plot ``table`` like ``bars``, on an axis that need not start at zero, with a vertical line at ``mark``."""
    figure, axes = _create_row_panel(table, xlabel, 0.3)
    for name, color, marker in zip(table, cycle(COLORS), cycle(MARKERS)):
        axes.plot(table[name], range(len(table)), marker, color=color, label=name, markersize=7, alpha=0.85)
    if mark is not None:
        axes.axvline(mark, color=COLORS[-1], linewidth=1)
    axes.set_xscale("log" if log else "linear")
    axes.grid(axis="y", visible=True)
    return finish_figure(figure, axes)


def finish_figure(figure: Figure, axes: Axes) -> Figure:
    """Use plain numbers on logarithmic axes, and put the legend below the plot."""
    for axis, max_ratio in (axes.xaxis, 300), (axes.yaxis, 3000):  # wider ranges omit ticks at 2 and 5
        if axis.get_scale() == "log":
            low, high = axis.get_view_interval()
            axis.set_major_locator(LogLocator(subs=(1,) if high > max_ratio * low else (1, 2, 5)))
            axis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
            axis.set_minor_formatter(NullFormatter())
    labels = axes.get_legend_handles_labels()[1]
    if len(labels) > 1:
        columns = max(min(92 // (max(map(len, labels)) + 7), len(labels)), 1)
        figure.legend(loc="outside lower center", ncols=columns, frameon=False, handlelength=2.6, fontsize=9)
        figure.set_figheight(figure.get_figheight() + 0.2 * np.ceil(len(labels) / columns))
    return figure


def _create_row_panel(table: pd.DataFrame, xlabel: str, row_height: float) -> tuple[Figure, Axes]:
    figure, axes = create_panel(0.8 + row_height * len(table), xlabel=xlabel, ylim=(len(table) - 0.5, -0.5))
    axes.set_yticks(range(len(table)), map(str, table.index), parse_math=False)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="y", visible=False)
    return figure, axes


def _count_label_decimals(values: np.ndarray, digits: int) -> int:
    """Return the decimals that give the largest of ``values`` ``digits`` digits; 0 for integers."""
    sizes = np.abs(values[np.isfinite(values)])
    return max(digits - 1 - int(np.floor(np.log10(sizes.max()))), 0) if (sizes % 1).any() else 0
