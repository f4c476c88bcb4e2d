"""Classification of the first rows of delimited text as titles, a header or edges."""

import logging
import re
from collections import Counter
from functools import lru_cache
from itertools import islice

from linkpred.io.options import ReadOptions
from linkpred.io.sniffing import lines, names
from linkpred.io.sniffing.cells import MISSING_VALUES, is_number
from linkpred.io.sniffing.matrix import is_matrix
from linkpred.io.sniffing.times import is_date, is_time_of_day
from linkpred.runtime.errors import EmptyInputError, InputError

logger = logging.getLogger(__name__)

Row = list[str]

_MAX_TITLE_ROWS = 30
_MAX_SEARCH_MATCHES = 2000
_LETTER_NAMES = [["u", "v"], ["i", "j"], ["a", "b"], ["x", "y"]]
_VECTOR_WORDS = frozenset(["list", "features", "feature", "vector", "embedding", "attributes", "properties"])


def is_unambiguous_header(row: Row, delimiter: str, options: ReadOptions) -> bool:
    """Return whether ``row`` has the names in ``options.columns``, or standard names for both endpoints."""
    selected_names = {
        name.casefold() for column in options.columns.values() if not (name := str(column or 0)).isdecimal()
    }
    if selected_names and selected_names <= {cell.casefold() for cell in row}:
        return True
    is_prose = delimiter == " " and re.search(r"\bfrom (?!time|date).+ to \S", " ".join(row), re.IGNORECASE)
    return (
        names.has_endpoint_names(row) and not is_prose and not any(_is_value(cell) or "@" in cell for cell in row[:2])
    )


class HeaderSniffer:
    """Inspects the first rows of ``data``. ``width`` is their most common cell count; methods take a row's index."""

    def __init__(self, name: str, data: bytes, delimiter: str, options: ReadOptions) -> None:
        self.name, self.data, self.delimiter, self.options = name, data, delimiter, options
        records = list(islice(lines.iterate_records(name, data, delimiter), lines.SAMPLE_ROWS))
        if not records:
            raise EmptyInputError(f"There are no edges in {name}.")
        self.line_numbers = [line_number for line_number, _ in records] + [records[-1][0] + 1]
        self.rows = [[cell.strip() for cell in cells] for _, cells in records]
        widths = Counter(len(row) for row in reversed(self.rows) if len(row) > 1)
        if not widths:
            raise InputError(
                f"{name}, line {self.line_numbers[0]:,}: expected two ids, got {self.rows[0][0][:80]!r}. "
                "If another character separates the columns, set the delimiter option."
            )
        self.width = widths.most_common(1)[0][0]
        if not options.literal_ids and all(map(_splits_tuple, self.rows[-2:])):
            raise InputError(
                f"{name}, line {self.line_numbers[-2]:,}: the delimiter splits a tuple in {self._join_row(-1)!r}. "
                "Quote such ids or separate them with tabs. If the split is correct, set the literal_ids option."
            )
        positions = [str(options.columns.get(role)) for role in ("source", "target")]
        if all(position.isdecimal() and int(position) > 0 for position in positions):
            self.id_columns = [int(position) - 1 for position in positions]
        else:
            has_numbers_between = [share > 0.5 for share in self._get_value_shares(0)[:3]] == [False, True, False]
            self.id_columns = [0, 2] if has_numbers_between else [0, 1]

    def find_header(self, commented_header: Row | None) -> tuple[Row | None, int]:
        """Return the column names, if there are any, and the line number of the first edge."""
        index = 0
        while index < min(_MAX_TITLE_ROWS, len(self.rows) - 1) and self._is_title(index):
            logger.info(
                "Skipped line %d of %s as a title: %r", self.line_numbers[index], self.name, self._join_row(index)
            )
            index += 1
        if "source" not in self.options.columns and is_matrix(self.rows[index:]):
            raise InputError(
                f"{self.name} looks like an adjacency matrix or an incidence matrix. Save it with one edge on each "
                "row or, if it is an edge list, select its source and target with the columns option."
            )
        has_header = None if commented_header and self.options.header else self.options.header
        if has_header is None:
            has_header = self._is_unambiguous_header(index) or (not commented_header and self._infer_header(index))
        if has_header is None:
            raise InputError(
                f"{self.name}, line {self.line_numbers[index]:,}: {self._join_row(index)!r} "
                "may be a header or an edge. Turn the header option on or off."
            )
        if not has_header:
            return commented_header, self.line_numbers[index]
        if index == len(self.rows) - 1:
            raise EmptyInputError(
                f"There are no edges in {self.name}, only the header {self._join_row(index)!r}. "
                "If that line is an edge, turn the header option off."
            )
        return self._get_column_names(index), self.line_numbers[index + 1]

    def _join_row(self, index: int) -> str:
        return self.delimiter.join(self.rows[index])[:80]

    def _is_unambiguous_header(self, index: int) -> bool:
        return is_unambiguous_header(self.rows[index], self.delimiter, self.options)

    def _get_rows_below(self, index: int) -> list[Row]:
        return [row for row in self.rows[index + 1 :] if len(row) == self.width and row != self.rows[index]]

    def _get_ids(self, row: Row) -> Row:
        return [row[column] for column in self.id_columns if column < len(row)]

    def _get_value_shares(self, index: int) -> list[float]:
        """Return each column's share of numbers and times below the row."""
        columns = zip(*self._get_rows_below(index), strict=True)
        present_cells = ([cell for cell in column if cell.lower() not in MISSING_VALUES] for column in columns)
        return [sum(map(_is_value, cells)) / max(len(cells), 1) for cells in present_cells]

    def _find_value_columns(self, index: int) -> list[int]:
        """Return the columns of numbers or times below the row. In an id column, a few words imply string ids."""
        shares = enumerate(self._get_value_shares(index))
        return [column for column, share in shares if share > (0.9 if column in self.id_columns else 0.5)]

    def _has_recurring_id(self, index: int) -> bool:
        """Return whether one of the row's ids is also an id of a different row."""
        row = self.rows[index]
        for cell in filter(None, self._get_ids(row)):
            for match in islice(re.finditer(re.escape(cell.encode()), self.data), _MAX_SEARCH_MATCHES):
                start, stop = self.data.rfind(b"\n", 0, match.start()) + 1, self.data.find(b"\n", match.end())
                other_row = lines.split_line(self.data[start:stop].decode(), self.delimiter)
                if cell in self._get_ids(other_row) and other_row != row:
                    return True
        return False

    def _has_known_ids(self, row: Row) -> bool:
        """Return whether the row's ids are in ``known_ids``: both if they are standard names, otherwise either."""
        if (known_ids := self.options.known_ids) is None:
            return False
        is_known = [known_ids.find_rows(cell, side)[0] >= 0 for side, cell in enumerate(self._get_ids(row))]
        return all(is_known) if all(map(names.is_standard_name, self._get_ids(row))) else any(is_known)

    def _is_title(self, index: int) -> bool:
        row, rows_below = self.rows[index], self._get_rows_below(index)
        if sum(map(bool, row)) < 2:
            return not self._has_recurring_id(index)
        is_header = self._is_unambiguous_header(index)
        if (is_header and len(row) == self.width) or all(map(is_number, self._get_ids(row))):
            return False
        for later in range(index + 1, min(_MAX_TITLE_ROWS, len(self.rows) - 1)):
            if self._is_unambiguous_header(later) and self.rows[later] != row:
                return not self._has_recurring_id(later) and not self._has_recurring_id(index)
        if is_header and (self.delimiter != " " or len(row) < self.width):
            return False
        if not all(row) and not any(map(_is_value, row)) and all(map(names.is_standard_name, self.rows[index + 1])):
            return not self._has_recurring_id(index + 1)  # the upper row of a header with column groups
        has_standard_names = all(map(names.is_standard_name, row))
        if len(row) == self.width:  # a title only if a header follows
            has_numeric_ids = set(self.id_columns) <= set(self._find_value_columns(index + 1))
            precedes_header = has_numeric_ids and not any(map(_is_value, self.rows[index + 1]))
            return precedes_header and not self._has_recurring_id(index + 1) and not has_standard_names
        if self._has_row_labels(index) or self._has_recurring_id(index):
            return False
        if self.delimiter != " ":
            return " " in row[0] and not any(" " in other_row[0] for other_row in rows_below)
        is_prose = len(row) > self.width and not all(map(_is_value, row[2:]))
        return is_prose or (0 in self._find_value_columns(index + 1) and not has_standard_names)

    def _infer_header(self, index: int) -> bool | None:
        """Decide from the content whether the row is a header. Return None if that is ambiguous."""
        row, rows_below = self.rows[index], self._get_rows_below(index)
        row_ids = self._get_ids(row)
        is_standard = all(map(names.is_standard_name, filter(None, row_ids)))
        if not rows_below:
            return is_standard and not any(map(_has_digit, row)) and not self._has_known_ids(row)
        if row == ["", *map(str, range(len(row) - 1))] or self._has_row_labels(index):  # as pandas and R write
            return True
        value_columns = [column for column in self._find_value_columns(index) if column < len(row)]
        if row == list(map(str, range(len(row)))) and value_columns[:2] != [0, 1] and not self._has_recurring_id(index):
            return None if len(rows_below) > 8 or not value_columns else False
        if any(_is_value(row[column]) for column in value_columns):
            return False
        named_value_columns = {column for column in value_columns if row[column].lower() not in MISSING_VALUES}
        if named_value_columns.difference(self.id_columns) and (is_standard or names.is_standard_name(row[-1])):
            return True
        if self._has_recurring_id(index):
            return False
        if named_value_columns:
            return True
        if self._has_known_ids(row):
            return False

        ids_below = [cell for other_row in rows_below for cell in self._get_ids(other_row)]
        patterns = set(map(_mask_digits, ids_below))
        if all(_has_digit(cell) and _mask_digits(cell) in patterns for cell in row_ids):
            return False  # as in user1,user2 above user3,user4
        has_letter_names = row_ids in _LETTER_NAMES and min(map(len, ids_below)) > 1
        if is_standard or has_letter_names or (all(map(_is_code, ids_below)) and not any(map(_is_code, row))):
            return True
        if all(len(cell) == 1 for cell in ids_below + row_ids) or any(map(_is_code, row_ids)):
            return False
        return None

    def _has_row_labels(self, index: int) -> bool:
        """R writes no name above its column of row numbers."""
        labels = [row[0] for row in self._get_rows_below(index)]
        is_short = len(self.rows[index]) == self.width - 1 and not any(map(_is_value, self.rows[index]))
        if not is_short or not labels or b'"' not in self.data[:4096]:
            return False
        return all(map(str.isdecimal, labels)) and len(set(labels)) == len(labels)

    def _get_column_names(self, index: int) -> Row:
        column_names = list(self.rows[index])
        if self._has_row_labels(index):
            return ["", *column_names]
        if len(column_names) > 2 and not _VECTOR_WORDS.isdisjoint(names.split_words(column_names[-1])):
            return column_names + [""] * (self.width - len(column_names))  # as in JODIE, the last name spans a vector
        for column, cell in enumerate(self.rows[-1]):
            if column and len(column_names) < self.width and is_time_of_day(cell):  # a space split it from its date
                column_names.insert(column, "")
        return column_names


@lru_cache(maxsize=4096)
def _is_value(cell: str) -> bool:
    """Return whether ``cell`` is a number or a time, which column names rarely are."""
    return bool(is_number(cell) or is_time_of_day(cell) or is_date(cell))


def _splits_tuple(row: Row) -> bool:
    return bool(re.fullmatch(r"[(\[][^)\]]+", row[0])) and any(")" in cell or "]" in cell for cell in row[1:])


def _is_code(cell: str) -> bool:
    return bool(re.search(r"\d\d|@|^\d", cell))


def _has_digit(cell: str) -> bool:
    return any(map(str.isdigit, cell))


def _mask_digits(cell: str) -> str:
    return re.sub(r"\d+", "0", cell)
