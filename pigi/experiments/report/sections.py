"""The sections of a report, as its template reads them."""

import base64
import io
import re
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, NamedTuple

import pandas as pd
from markupsafe import Markup, escape
from matplotlib.figure import Figure

from linkpred.io import write_table
from linkpred.runtime.console import escape_control_characters

PUBLISHED = "published"
DOTS_PER_INCH = 180


class Cell(NamedTuple):
    text: str
    is_number: bool
    is_published: bool


@dataclass(frozen=True)
class Note:
    kind: ClassVar = "note"
    caption: str

    def save(self, directory: Path) -> None:
        """A note has no file of its own."""


@dataclass(frozen=True)
class Plot:
    kind: ClassVar = "plot"
    name: str
    caption: str
    png: bytes

    @classmethod
    def from_figure(cls, name: str, caption: str, figure: Figure) -> Plot:
        figure.savefig(image := io.BytesIO(), format="png", dpi=DOTS_PER_INCH)
        return cls(name, caption, image.getvalue())

    def save(self, directory: Path) -> None:
        (directory / f"{self.name}.png").write_bytes(self.png)

    @property
    def uri(self) -> str:
        return f"data:image/png;base64,{base64.b64encode(self.png).decode()}"


@dataclass(frozen=True)
class Table:
    kind: ClassVar = "table"
    name: str
    caption: str
    frame: pd.DataFrame
    is_shown: bool = True
    shades_published: bool = False  # False for tables of ids, where "published" may be a user

    def save(self, directory: Path) -> None:
        write_table(self.frame, directory / f"{self.name}.csv")

    @property
    def header(self) -> list[Cell]:
        return [
            Cell(escape_control_characters(str(name)), column.dtype.kind in "iuf", self._is_published(str(name)))
            for name, column in self.frame.items()
        ]

    @property
    def rows(self) -> list[list[Cell]]:
        header, columns = self.header, [_format_column(column) for _, column in self.frame.items()]
        return [
            [
                Cell(text, cell.is_number, cell.is_published or self._is_published(row))
                for text, cell in zip(row, header, strict=True)
            ]
            for row in zip(*columns, strict=True)
        ]

    def _is_published(self, name_or_row: Container[str]) -> bool:
        return self.shades_published and PUBLISHED in name_or_row


class Outcome(NamedTuple):
    experiment: str
    status: str
    reason: str
    seconds: int
    page: str
    summary: str


@dataclass(frozen=True)
class Contents:
    """Links to other reports."""

    kind: ClassVar = "contents"
    outcomes: list[Outcome]

    def save(self, directory: Path) -> None:
        write_table(pd.DataFrame(self.outcomes), directory / "experiments.csv")


Section = Note | Plot | Table | Contents


def format_markup(text: str) -> Markup:
    """Escape ``text`` for HTML, and render spans in backticks as code."""
    return Markup(re.sub(r"`+([^`]+)`+", r"<code>\1</code>", str(escape(escape_control_characters(text)))))


def _format_column(column: pd.Series) -> list[str]:
    """The numbers of a column get the same decimal count, so that they align."""
    if column.dtype.kind not in "iuf":
        return ["" if pd.isna(value) else escape_control_characters(str(value)) for value in column]
    decimals = _count_decimals(column.dropna().astype(float).abs())
    return ["" if pd.isna(value) else _format_number(value, decimals) for value in column]


def _format_number(value: float, decimals: int) -> str:
    """Microseconds in a column of seconds must not print as zero; rounding errors may."""
    return f"{value:.1e}" if 1e-9 < abs(value) < 1e-4 else f"{value:z,.{decimals}f}"


def _count_decimals(magnitudes: pd.Series) -> int:
    """Return the decimal count, at most 4, that shows three digits of the smallest value without trailing zeros."""
    smallest = magnitudes[magnitudes > 0].min()
    return next((n for n in range(4) if smallest * 10**n >= 100 or (magnitudes.round(n) == magnitudes).all()), 4)
