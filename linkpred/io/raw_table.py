"""The intermediate form of every source: columns of cells whose roles are not yet known."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from linkpred.runtime.errors import InputError
from linkpred.runtime.threads import map_items

_MIN_ROWS_FOR_THREADS = 100_000
_MIN_ROWS_FOR_NUMBA = 1_000_000


@dataclass(frozen=True)
class RawTable:
    """A table whose columns are converted to Arrow on first access."""

    name: str  # for messages
    column_names: Sequence[Any]  # None for an unnamed column
    get_column: Callable[[int], pa.Array]  # may return a ChunkedArray, since joining the chunks would copy them
    format_location: Callable[[int], str] = field(default=lambda row: f"row {row + 1:,}")
    declared_nodes: tuple[pa.Array, ...] = ()  # nodes that exist without an edge: one array, or one for each side
    undirected: bool = False
    dropped: Mapping[str, int] = field(default_factory=dict)  # rows that the format's reader skipped, by reason
    symbols: Mapping[str, str] = field(default_factory=dict)  # as in ``Ids``

    def format_column(self, index: int) -> str:
        column_name = self.column_names[index]
        return f"column {index + 1}" if column_name in (None, "") else f"column {column_name!r}"

    def make_error(self, row: int, problem: str) -> InputError:
        return InputError(f"{self.name}, {self.format_location(row)}: {problem}")

    def split_cells(self, index: int, separator: str) -> RawTable:
        """Return a table with one row for each ``separator``-separated item in column ``index``."""
        lists = pc.split_pattern(to_trimmed_strings(self.get_column(index)), separator)
        items = pc.utf8_trim(pc.list_flatten(lists), " []'\"")  # pandas writes a list as ['a', 'b']
        parent_rows = pc.list_parent_indices(lists).to_numpy()

        @cache
        def get_column(column: int) -> pa.Array:
            return items if column == index else self.get_column(column).take(parent_rows)

        return replace(self, get_column=get_column, format_location=lambda row: self.format_location(parent_rows[row]))


def dictionary_encode(cells: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """Return the distinct values of ``cells``, and each cell's index among them. Nulls are not allowed."""
    if len(cells) >= _MIN_ROWS_FOR_NUMBA and is_string_array(cells):
        from linkpred.ids.string_table import StringTable

        codes = (table := StringTable()).insert_strings(cells)
        return table.strings.cast(cells.type), codes
    encoded = cells.dictionary_encode()
    encoded = encoded.combine_chunks() if isinstance(encoded, pa.ChunkedArray) else encoded
    return encoded.dictionary, encoded.indices.to_numpy()


def map_arrays(function: Callable[[Any], Any], items: Sequence[Any], row_count: int) -> list[Any]:
    """Apply ``function`` to each of ``items``, in threads if ``row_count`` amortizes starting them."""
    return list(map(function, items)) if row_count < _MIN_ROWS_FOR_THREADS else map_items(function, items)


def map_chunks(function: Callable[[pa.Array], np.ndarray], cells: pa.Array) -> np.ndarray:
    """Apply ``function`` to each chunk of ``cells``, which fits in a CPU cache, and concatenate the results."""
    chunks = [chunk for chunk in getattr(cells, "chunks", []) if len(chunk)]
    return np.concatenate(map_arrays(function, chunks, len(cells))) if len(chunks) > 1 else function(cells)


def is_string_array(cells: pa.Array) -> bool:
    return cells.type in (pa.string(), pa.large_string())


def to_trimmed_strings(cells: pa.Array) -> pa.Array:
    return pc.utf8_trim_whitespace(cells.cast(pa.large_string()).fill_null(""))
