"""One module for each experiment, with a function ``run(context, ...)``.

``conf/experiment/NAME.yaml`` names that function as its ``_target_``, with its other arguments. The first
paragraph of the module's docstring opens the experiment's report.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from linkpred.io import write_table
from linkpred.runtime.console import escape_control_characters
from linkpred.runtime.device import Device
from pigi.data.datasets import Dataset
from pigi.experiments.report import Report
from pigi.experiments.report.sections import Note, Plot, Table
from pigi.settings import Settings


@dataclass(frozen=True)
class Context:
    """The inputs of an experiment, and the destination of its results.

    In a caption, `backticks` mark a column or a setting. The report shades as a paper's result any column with
    "published" in its name, and any row with a cell equal to "published".
    """

    dataset: Dataset
    settings: Settings
    device: Device
    output_directory: Path
    report: Report = field(default_factory=Report)
    encoder: Callable[..., Any] | None = None  # a user's own encoder, to compare with the default
    encoder_name: str = ""

    def table(self, name: str, caption: str, frame: pd.DataFrame, show: bool = True) -> None:
        """Save ``frame`` as ``name.csv``. With ``show``, also print it and include it in the report."""
        self.report.add_section(Table(name, caption, frame, show, shades_published=True), self.output_directory)
        if show:
            print(f"\n{escape_control_characters(caption)}", file=sys.stderr, flush=True)
            write_table(frame.round(4))

    def figure(self, name: str, caption: str, figure: Figure) -> None:
        """Save ``figure`` as ``name.png`` and include it in the report. ``report.charts`` draws common plots."""
        self.report.add_section(Plot.from_figure(name, caption, figure), self.output_directory)

    def note(self, text: str) -> None:
        """Add ``text`` to the report as a paragraph."""
        self.report.add_section(Note(text), self.output_directory)

    def write_report(self, name: str, config: dict[str, Any]) -> Path:
        """Write the report of the experiment ``name`` with Hydra's resolved ``config``, and return its path."""
        summary = get_summary(config["experiment"]["_target_"])
        return self.report.write_files(self.output_directory, f"Experiment: {name}", summary, config)


def get_summary(target: str) -> str:
    docstring = import_module(target.rpartition(".")[0]).__doc__ or ""
    return " ".join(docstring.partition("\n\n")[0].split())
