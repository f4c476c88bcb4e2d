"""Inference of the role of each column: source, target, time, weight, type or rating."""

import re
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise, takewhile
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from linkpred.io.raw_table import RawTable, is_string_array
from linkpred.io.sniffing import names
from linkpred.io.sniffing.cells import MISSING_VALUES, NUMBER, CellError, is_number, parse_numbers, parse_ratings
from linkpred.io.sniffing.roles import ROLES
from linkpred.io.sniffing.times import are_unix_times, is_date, is_time_of_day
from linkpred.runtime.errors import InputError

_SAMPLE_ROWS, _LARGE_SAMPLE_ROWS = 64, 4096
_MIN_PATTERN_ROWS = 8  # fewer rows show any pattern by chance
_MAX_CATEGORIES = 16
_MAX_UNNAMED_RATING = 100
_SOCIOPATTERNS_INTERVAL_SECONDS = 20
_FORMAT_TESTS: dict[str, Callable[[str], object]] = {"number": is_number, "clock": is_time_of_day, "date": is_date}


class ColumnSniffer:
    """Assigns roles to the columns of ``table``: first from ``selection``, then by name, then by content."""

    def __init__(self, table: RawTable, selection: Mapping[str, Any], bipartite: bool) -> None:
        if len(table.column_names) < 2:
            raise InputError(f"An edge needs two columns, but {table.name} has {len(table.column_names)}.")
        self.table, self.names, self.selection, self.bipartite = table, table.column_names, selection, bipartite
        self.roles = {role: _find_column(table, column) for role, column in selection.items() if column is not None}
        if len(set(self.roles.values())) < len(self.roles):
            raise InputError(f"The columns option assigns two roles to one column: {dict(selection)}.")
        self._kinds: dict[int, str] = {}

    def assign_roles(self) -> tuple[dict[str, list[int]], list[int]]:
        """Return the columns of each role (a time may span several), and the unused columns that may hold a time."""
        for role, standard_names in [("time", names.TIME), ("weight", names.WEIGHT)]:
            columns = self._find_named(standard_names)
            self._assign_role(role, [index for index in columns if self._get_format(index) not in ("clock", "empty")])
        if "source" not in self.roles or "target" not in self.roles:
            self.roles["source"], self.roles["target"] = self._find_endpoints()

        unused_columns = []
        if self._get_free_columns():
            self._assign_role("rating", [i for i in self._find_named(names.RATING) if self._get_kind(i) == "number"])
            unused_columns = self._assign_time()
            self._assign_type()
            if "time" not in self.selection and not {"source", "target"} <= set(self.selection):
                unused_columns = sorted({*unused_columns, *self._find_unused_numbers()})
        columns_by_role = {role: [self.roles[role]] for role in ROLES if role in self.roles}
        if "time" in self.roles and self._get_free_columns():
            columns_by_role["time"] += self._find_time_of_day(self.roles["time"])
        return columns_by_role, unused_columns

    def _get_free_columns(self) -> list[int]:
        return [index for index in range(len(self.names)) if index not in self.roles.values()]

    def _find_named(self, standard_names: Sequence[str]) -> list[int]:
        return [index for index in names.find_columns(self.names, standard_names) if index not in self.roles.values()]

    def _is_open(self, role: str) -> bool:
        return role not in self.roles and role not in self.selection

    def _assign_role(self, role: str, candidates: Sequence[int]) -> None:
        if candidates and self._is_open(role):
            self.roles[role] = candidates[0]

    def _get_sample(self, index: int, row_count: int = _SAMPLE_ROWS) -> list[str]:
        return _sample_cells(self.table.get_column(index), row_count)

    def _get_format(self, index: int) -> str:
        return _infer_format(self.table.get_column(index))

    def _get_kind(self, index: int) -> str:
        """Return what most of a column's cells are: "number", "unix time", "date", "clock", "text" or "empty"."""
        if index not in self._kinds:
            kind = self._get_format(index)
            is_time = (
                kind == "number" and not _is_key(self.names[index]) and _has_unix_times(self.table.get_column(index))
            )
            self._kinds[index] = "unix time" if is_time else kind
        return self._kinds[index]

    def _assign_time(self) -> list[int]:
        """Assign the time by content. If several columns qualify and no name decides, return them instead."""
        if not self._is_open("time"):
            return []
        columns = [index for index in self._get_free_columns() if self._get_kind(index) in ("date", "unix time")]
        columns = columns or [index for index in self._find_named(["t"]) if self._get_kind(index) == "number"]
        if len(columns) > 1:
            start_columns = [
                i for i in columns if not set(names.split_words(self.names[i])).isdisjoint(names.START_TIME)
            ]
            if len(start_columns) != 1:
                return columns
            columns = start_columns
        self._assign_role("time", columns)
        return []

    def _find_time_of_day(self, date_column: int) -> list[int]:
        if self._get_format(date_column) != "date" or ":" in self._get_sample(date_column)[0]:
            return []
        clock_columns = [index for index in self._get_free_columns() if self._get_kind(index) == "clock"]
        adjacent_columns = list(takewhile(clock_columns.__contains__, range(date_column + 1, len(self.names))))
        return adjacent_columns or [index for index in self._find_named(["time"]) if index in clock_columns]

    def _assign_type(self) -> None:
        """Prefer a categorical column that holds a negative event, whatever its name, so that no block is missed."""
        if not self._is_open("type"):
            return
        named_columns = self._find_named(names.TYPE + names.AMBIGUOUS_TYPE)
        skipped_columns = named_columns + self._find_named(names.FREE_TEXT)
        other_columns = [
            index
            for index in self._get_free_columns()
            if index not in skipped_columns and self._get_kind(index) == "text"
            if len(set(self._get_sample(index))) <= _MAX_CATEGORIES
        ]
        if other_columns or len(named_columns) > 1:
            self._assign_role("type", list(filter(self._has_negative_type, named_columns + other_columns)))
        self._assign_role("type", named_columns)

    def _has_negative_type(self, index: int) -> bool:
        cells = self.table.get_column(index)
        values = cells.unique()[:1024].to_pylist() if is_string_array(cells) else []
        return any(names.is_negative_type(value) or names.is_revocation_type(value) for value in values)

    def _find_unused_numbers(self) -> list[int]:
        """Return the free numeric columns. A single unnamed one with small signed values becomes the rating."""
        columns = [
            index
            for index in self._get_free_columns()
            if self._get_kind(index) in ("number", "unix time") and not _is_key(self.names[index])
        ]
        may_be_rating = len(columns) == 1 and not isinstance(self.names[columns[0]], str) and self._is_open("rating")
        if may_be_rating and _has_signed_ratings(self.table.get_column(columns[0])):
            self.roles["rating"] = columns.pop()
        return columns

    def _find_endpoints(self) -> tuple[int, int]:
        measure_columns = names.find_columns(self.names, names.TIME + names.WEIGHT)
        columns = [index for index in self._get_free_columns() if index not in measure_columns]
        sources, targets = (
            [self.roles[role]]
            if role in self.roles
            else [i for i in names.find_endpoint_columns(self.names, words) if i in columns]
            for role, words in [("source", names.SOURCE), ("target", names.TARGET)]
        )
        if len(sources) == len(targets) == 1:
            return sources[0], targets[0]

        columns = self._drop_non_id_columns(sorted({*columns, *sources, *targets}))
        if len(columns) < 2:
            raise self._make_ambiguity_error("fewer than two columns remain for them", [0, 1])
        first, second = columns[:2]
        if (first in targets or second in sources) and not (first in sources or second in targets):
            first, second = second, first
        if (sources and first not in sources) or (targets and second not in targets):
            raise self._make_ambiguity_error("their names do not decide it", columns)
        if len(columns) == 2 or (sources and targets):
            return first, second
        if not sources and not targets and (endpoints := self._find_paired_names(columns) or self._skip_time(columns)):
            return endpoints
        self._reject_ambiguous_layout(*columns[:3])
        return first, second

    def _drop_non_id_columns(self, columns: list[int]) -> list[int]:
        if len(columns) == 2:
            return columns
        if names.find_columns(self.names, ["sharedname"]) and names.find_columns(self.names, ["suid", "interaction"]):
            raise InputError(
                f"{self.table.name} is a Cytoscape edge table, whose column 'shared name' holds both ids. Export the "
                "network as SIF or GraphML, or select two id columns with the columns option."
            )
        columns = [
            index
            for index in columns
            if self._get_kind(index) not in ("date", "clock") and not _is_row_index(self.names[index])
            if self._get_kind(index) != "empty" or names.is_endpoint_name(self.names[index])
        ]
        id_columns = [index for index in columns if not self._is_edge_attribute(index)]
        return id_columns if len(id_columns) >= 2 else columns

    def _is_edge_attribute(self, index: int) -> bool:
        """Return whether the column holds types or ratings, by its name or by standard event types as values."""
        words = names.split_words(self.names[index])
        if "type" in words or "".join(words) in names.TYPE + names.RATING:
            return True
        values = set(self._get_sample(index)) if self._get_kind(index) == "text" else ()
        # A single value may be a user named "spam", unless the column's name suggests a type.
        has_evidence = len(values) > 1 or "".join(words) in names.AMBIGUOUS_TYPE
        return has_evidence and 2 * sum(map(names.is_event_type, values)) > len(values)

    def _find_paired_names(self, columns: list[int]) -> tuple[int, int] | None:
        """Find endpoints that follow a record key, or a pair such as geneA and geneB or i and j."""
        series = [columns[index] for index in names.find_column_series([self.names[index] for index in columns])]
        if not series:
            # In a node table, such as id,name,manager, the key is an endpoint.
            are_endpoints = all(names.is_endpoint_name(self.names[index]) for index in columns[1:3])
            return (columns[1], columns[2]) if are_endpoints and self._is_record_key(columns[0]) else None
        is_standard = names.is_standard_name(self.names[series[0]])
        follows_key = is_standard and names.is_record_key(self.names[columns[0]])
        if len(series) == 2 and (series[0] in columns[:2] or follows_key):
            return series[0], series[1]
        has_standard_start = all(names.is_standard_name(self.names[index]) for index in columns[:2])
        if is_standard and (series[0] == columns[1] or not has_standard_start):
            reason = f"{' and '.join(map(self.table.format_column, series))} also look like ids"
            raise self._make_ambiguity_error(reason, series)
        return None

    def _is_record_key(self, index: int) -> bool:
        cells = self._get_sample(index, _LARGE_SAMPLE_ROWS) if names.is_record_key(self.names[index]) else []
        return 0 < len(cells) == len(set(cells))

    def _skip_time(self, columns: list[int]) -> tuple[int, int] | None:
        """Recognize the layout ``t i j`` of contact logs: a time column, then two columns that share ids."""
        time_column, first, second = columns[:3]
        if self._get_kind(time_column) not in ("number", "unix time") or self._get_kind(first) == "unix time":
            return None
        if self._get_kind(time_column) == "number":
            if not all(map(_is_interval_multiple, self._get_sample(time_column, _MIN_PATTERN_ROWS))):
                return None
            times, ids = (self._get_sample(index, _LARGE_SAMPLE_ROWS) for index in (time_column, first))
            if not all(map(_is_interval_multiple, times)) or all(map(_is_interval_multiple, ids)):
                return None
            if self.bipartite or len(set(times)) < 2 or sorted(times, key=int) != times:
                return None
        if set(self._get_sample(first, _LARGE_SAMPLE_ROWS)).isdisjoint(self._get_sample(second, _LARGE_SAMPLE_ROWS)):
            return None
        self._assign_role("time", [time_column])
        return first, second

    def _reject_ambiguous_layout(self, first: int, second: int, third: int) -> None:
        """Raise InputError if there is evidence that ``first`` and ``second`` are not the endpoints."""

        def reject_column(index: int, problem: str, alternative: list[int]) -> None:
            raise self._make_ambiguity_error(f"{self.table.format_column(index)} {problem}", alternative)

        kinds = [self._get_kind(index) for index in (first, second, third)]
        if kinds[2] == "unix time":
            return
        if kinds == ["text", "number", "text"]:
            reject_column(second, "holds numbers between two text columns", [first, third])
        first_cells, *other_cells = (self._get_sample(index, _LARGE_SAMPLE_ROWS) for index in (first, second, third))
        first_values, second_values, third_values = map(set, (first_cells, *other_cells))
        is_long = len(first_cells) >= _MIN_PATTERN_ROWS
        is_counter = is_long and all(map(str.isdecimal, first_cells))
        is_counter = is_counter and all(int(right) - int(left) == 1 for left, right in pairwise(first_cells))
        if is_counter or self._is_record_key(first):
            reject_column(first, "looks like a row number or key", [second, third])
        if kinds[0] == "unix time" and kinds[1] != "unix time":
            reject_column(first, "looks like a time", [second, third])
        if not first_values.isdisjoint(second_values):
            return
        is_categorical = kinds[1] == "text" and len(second_values) <= min(_MAX_CATEGORIES, len(third_values) / 2)
        has_event_types = kinds[2] == "text" and all(map(names.is_event_type, second_values))
        if has_event_types or (is_categorical and self._may_precede_target(second, third, is_long)):
            reject_column(second, "looks like an event type", [first, third])
        if not self.bipartite:
            for index, values in [(first, first_values), (second, second_values)]:
                shared_count = len(values & third_values)
                if shared_count and (kinds[2] == "text" or (is_long and shared_count > len(values | third_values) / 4)):
                    reject_column(third, f"shares ids with {self.table.format_column(index)}", [index, third])

    def _may_precede_target(self, index: int, next_index: int, is_long: bool) -> bool:
        """Return whether the names suggest that column ``next_index``, and not ``index``, holds the target."""
        if index in self._find_named(names.AMBIGUOUS_TYPE):
            return True
        if names.is_standard_name(self.names[index]) or next_index in self._find_named(names.FREE_TEXT):
            return False
        return names.is_endpoint_name(self.names[next_index]) or (is_long and self._get_kind(next_index) == "text")

    def _make_ambiguity_error(self, reason: str, example: Sequence[int]) -> InputError:
        return InputError(
            f"Cannot infer the source and target columns of {self.table.name}: {reason}. {_list_columns(self.table)} "
            f"Select them with the columns option, such as '{example[0] + 1},{example[1] + 1}'."
        )


def has_columns(table: RawTable, selection: Mapping[str, Any]) -> bool:
    try:
        return all(_find_column(table, column) >= 0 for column in selection.values() if column is not None)
    except InputError:
        return False


def _find_column(table: RawTable, column: Any) -> int:
    """A name takes precedence over a position, so a DataFrame with the labels 0, 1 and 2 is addressed by those."""
    labels, key = ["" if name is None else str(name).strip() for name in table.column_names], str(column)
    matches = [index for index, label in enumerate(labels) if label == key]
    matches = matches or [index for index, label in enumerate(labels) if label.casefold() == key.casefold()]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise InputError(f"Several columns of {table.name} are named {key!r}. Give the columns option a position.")
    if key.isdecimal() and 1 <= int(key) <= len(labels):
        return int(key) - 1
    raise InputError(f"There is no column {key!r} in {table.name}. {_list_columns(table)}")


def _list_columns(table: RawTable) -> str:
    if all(name is None for name in table.column_names):
        return f"Its columns have no names, and are numbered from 1 to {len(table.column_names)}."
    listing = ", ".join(f"{position} {name!r}" for position, name in enumerate(table.column_names[:20], 1))
    return f"Its columns are {listing}{', ...' * (len(table.column_names) > 20)}."


def _sample_cells(cells: pa.Array, row_count: int = _SAMPLE_ROWS) -> list[str]:
    """Return the non-missing values among the first ``row_count`` cells, as strings."""
    strings = map(str.strip, map(str, cells[:row_count].to_pylist()))
    return [string for string in strings if string.isdecimal() or string.lower() not in MISSING_VALUES]


def _infer_format(cells: pa.Array) -> str:
    if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
        return "date"
    if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
        return "number" if cells.null_count < len(cells) else "empty"
    sample = _sample_cells(cells) or _sample_cells(cells.unique() if is_string_array(cells) else cells)
    if not sample:
        return "empty"
    for format_name, has_format in _FORMAT_TESTS.items():
        if sum(bool(has_format(string)) for string in sample) > len(sample) / 2:
            return format_name
    return "text"


def _has_unix_times(cells: pa.Array) -> bool:
    """Test a sample and then the entire column, in which a malformed cell must not hide the times."""
    sample = [float(string) for string in _sample_cells(cells) if re.fullmatch(NUMBER, string)]
    if not sample or max(sample) < 1e8 or not are_unix_times(np.array(sample)):
        return False
    try:
        return len(cells) <= _SAMPLE_ROWS or are_unix_times(parse_numbers(cells))
    except CellError:
        return True


def _has_signed_ratings(cells: pa.Array) -> bool:
    if is_string_array(cells) and not pc.any(pc.starts_with(cells, "-")).as_py():  # cheaper than parsing
        return False
    try:
        ratings = parse_ratings(cells)
    except CellError:
        return False
    return bool((ratings < 0).any() and not (np.abs(ratings) > _MAX_UNNAMED_RATING).any())


def _is_interval_multiple(cell: str) -> bool:
    return cell.isdecimal() and len(cell) < 19 and int(cell) % _SOCIOPATTERNS_INTERVAL_SECONDS == 0


def _is_row_index(name: Any) -> bool:
    """Return whether ``name`` is what pandas or R writes above the row labels."""
    return name in ("", "Unnamed: 0", "__index_level_0__")


def _is_key(name: Any) -> bool:
    return _is_row_index(name) or names.split_words(name)[-1:] in [("id",), ("index",)]
