"""Delimited text. The first rows determine the layout, and Arrow parses the rest."""

import re
from dataclasses import replace
from itertools import islice, takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from linkpred.io.options import ReadOptions
from linkpred.io.raw_table import RawTable, to_trimmed_strings
from linkpred.io.sniffing import lines, names
from linkpred.io.sniffing.cells import SPREADSHEET_ERRORS, is_number
from linkpred.io.sniffing.header import HeaderSniffer, is_unambiguous_header
from linkpred.io.sniffing.times import is_date
from linkpred.runtime.errors import InputError

_UNIT_SEPARATOR = "\x1f"  # replaces a delimiter of several bytes, which the CSV parsers do not support
_ATTRIBUTE_DICT = r"([ \t,;|])(\{(?:'.*)?\})$"  # as networkx.write_edgelist ends each line


def read_delimited(name: str, data: bytes, options: ReadOptions) -> RawTable:
    """Read UTF-8 ``data`` whose lines end in ``\\n``."""
    data = data if data.endswith(b"\n") else data + b"\n"
    leading_comments = list(takewhile(lines.is_unambiguous_comment, lines.iterate_lines(data)))
    has_comments = options.comments is not False and (b"#" in data or b"%" in data)
    if has_comments:
        data = lines.remove_comments(data, lines.is_unambiguous_comment)
    dict_match = re.search(_ATTRIBUTE_DICT, "\n".join(islice(lines.iterate_lines(data), 2)))
    if dict_match:
        data = re.sub(b"(?m)" + _ATTRIBUTE_DICT.encode(), rb'\1"\2"', data.replace(b'"', b"'"))
    delimiter = options.delimiter or (dict_match[1] if dict_match else lines.infer_delimiter(data))
    delimiter = lines.parse_delimiter(delimiter)
    if len(delimiter.encode()) > 1:
        data, delimiter = data.replace(delimiter.encode(), _UNIT_SEPARATOR.encode()), _UNIT_SEPARATOR
    if delimiter == " ":
        data = lines.collapse_spaces(data)
    if has_comments and (b"#" in data or b"%" in data):
        data, removed_lines = _remove_ambiguous_comments(name, data, delimiter, options)
        leading_comments += removed_lines

    sniffer = HeaderSniffer(name, data, delimiter, options)
    # SNAP, STRING and NumPy write their headers as comments.
    commented_rows = [lines.split_line(line.lstrip(" #%"), delimiter) for line in leading_comments]
    headers = [
        row for row in commented_rows if len(row) == sniffer.width and _is_commented_header(row, delimiter, options)
    ]
    commented_header = headers[-1] if headers and options.header is not False else None
    column_names, first_line = sniffer.find_header(commented_header)
    start = re.match(rb"(?:.*\n){0,%d}" % (first_line - 1), data).end()  # type: ignore[union-attr]
    if column_names and not commented_header:
        data = _remove_repeated_headers(data, start)

    def get_body() -> bytes:
        return b"\n" * (first_line - 1) + data[start:]

    def format_location(row: int) -> str:
        return f"line {next(islice(lines.iterate_records(name, get_body(), delimiter), row, None))[0]:,}"

    width = len(column_names) if column_names else sniffer.width
    cells = _parse_with_arrow(data, start, delimiter, width)
    if cells is None:
        cells = _parse_ragged(name, get_body(), delimiter, width, column_names)
    table = RawTable(name, column_names or [None] * width, cells.column, format_location)
    return _expand_attribute_dicts(table) if dict_match else table


def _is_commented_header(row: list[str], delimiter: str, options: ReadOptions) -> bool:
    has_standard_ids = len(row) > 1 and all(map(names.is_standard_name, row[:2]))
    return has_standard_ids or is_unambiguous_header(row, delimiter, options)


def _remove_ambiguous_comments(name: str, data: bytes, delimiter: str, options: ReadOptions) -> tuple[bytes, list[str]]:
    """Classify lines such as ``#python,ann``. Return ``data`` without the comments, and the leading comments."""
    sample = list(islice(lines.iterate_lines(data), lines.SAMPLE_ROWS))
    leading_lines = list(takewhile(lines.has_comment_prefix, sample))
    plain_rows = [lines.split_line(line, delimiter) for line in sample if not lines.has_comment_prefix(line)]
    has_hashtags = len(plain_rows) < 2 <= len(sample) - len(leading_lines) or not plain_rows
    has_hashtags |= any(
        lines.has_comment_prefix(cell) for line in sample for cell in lines.split_line(line, delimiter)[1:2]
    )
    if has_hashtags and not options.comments:
        return data, []
    widths = set(map(len, plain_rows[-16:]))
    has_numeric_ids = all(is_number(row[0]) for row in plain_rows[1:] or plain_rows)

    def is_comment(line: str) -> bool:
        if lines.split_line(line, delimiter)[0] in SPREADSHEET_ERRORS:
            return False
        row = lines.split_line(line.lstrip(" #%"), delimiter)
        if options.comments or has_numeric_ids or len(row) not in widths:
            return True
        if (line in leading_lines and _is_commented_header(row, delimiter, options)) or names.has_endpoint_names(row):
            return True
        line_number = data.count(b"\n", 0, (b"\n" + data).index(b"\n" + line.encode())) + 1
        raise InputError(
            f"{name}, line {line_number:,}: {line[:80]!r} may be a comment or an edge. "
            "Turn the comments option on or off."
        )

    return lines.remove_comments(data, is_comment), leading_lines


def _remove_repeated_headers(data: bytes, start: int) -> bytes:
    """Concatenated files repeat the header, which ends at offset ``start``."""
    header = b"\n" + data[:start].rstrip(b"\n").rpartition(b"\n")[2] + b"\n"
    if data.find(header, start - 1) < 0:
        return data
    return data[: start - 1] + re.sub(re.escape(header[:-1]) + rb"(?=\n)", b"\n", data[start - 1 :])


def _parse_with_arrow(data: bytes, start: int, delimiter: str, width: int) -> pa.Table | None:
    """The fast path. Return None unless each line is one row of ``width`` cells."""
    has_quotes = b'"' in data
    if has_quotes and delimiter != " " and f'{delimiter} "'.encode() in data:
        return None
    column_names = list(map(str, range(width)))
    try:
        table = pyarrow.csv.read_csv(
            lines.open_arrow_reader(data, start),
            pyarrow.csv.ReadOptions(column_names=column_names, block_size=2**21),
            pyarrow.csv.ParseOptions(delimiter=delimiter),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(column_names, pa.large_string()), check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None
    if has_quotes and any(re.search(b"\n", chunk.buffers()[2]) for column in table.columns for chunk in column.chunks):
        return None
    if pc.any(pc.equal(table[0], "")).as_py() or pc.any(pc.utf8_is_space(table[0])).as_py():
        has_value = [pc.binary_length(to_trimmed_strings(column)).to_numpy() > 0 for column in table.columns]
        table = table.filter(np.any(has_value, axis=0))
    return table


def _parse_ragged(name: str, data: bytes, delimiter: str, width: int, column_names: list[str] | None) -> pa.Table:
    """The slow path, which knows line numbers. Under a header, a row may omit or add trailing cells."""
    cells: list[str] = []
    is_strict = b'"' in data and not re.search(rb'" +[,;|\n]', data)
    anchor_column = _find_anchor_column(column_names or [])
    for line_number, row in lines.iterate_records(name, data, delimiter, is_strict):
        if len(row) != width:
            is_too_long = any(map(str.strip, row[width:])) and not _is_aligned(row, width, anchor_column)
            if is_too_long or len(row) < (2 if column_names else width):
                description = {" ": "spaces", _UNIT_SEPARATOR: "the delimiter"}.get(delimiter, repr(delimiter))
                raise InputError(
                    f"{name}, line {line_number:,}: expected {width} cells separated by {description}, "
                    f"got {len(row)} in {delimiter.join(row)[:80]!r}. Correct the line or set the delimiter option. "
                    "For an adjacency list, use the extension .adjlist."
                )
            row = (row + [""] * width)[:width]
        cells += row
    return pa.table({str(column): pa.array(cells[column::width], pa.large_string()) for column in range(width)})


def _find_anchor_column(column_names: list[str]) -> int | None:
    """Return the last time or number column, if it follows the ids. A delimiter inside an id would shift it."""
    anchor_column = max(names.find_columns(column_names, names.TIME + names.WEIGHT + names.RATING), default=0)
    sources, targets = (names.find_endpoint_columns(column_names, role) for role in (names.SOURCE, names.TARGET))
    return anchor_column if anchor_column > max([1, *sources, *targets]) else None


def _is_aligned(row: list[str], width: int, anchor_column: int | None) -> bool:
    """Return whether the first ``width`` cells of a longer ``row`` are in their columns."""
    if anchor_column is None:
        return False
    anchor, next_cell = row[anchor_column].strip(), row[anchor_column + 1].strip()
    is_split_number = anchor_column == width - 1 and (is_number(next_cell) or is_date(next_cell) or ":" in next_cell)
    return bool(is_number(anchor) or is_date(anchor)) and not is_split_number


def _expand_attribute_dicts(table: RawTable) -> RawTable:
    """Replace the last column, which holds dict literals, with one column for each key that has a role."""
    *columns, dicts = map(table.get_column, range(len(table.column_names)))
    keys = list(dict.fromkeys(re.findall(r"'(\w+)': ", "".join(dicts.unique()[:1000].to_pylist()))))
    keys = [keys[index] for index in names.find_columns(keys, names.TIME + names.WEIGHT + names.TYPE + names.RATING)]
    for key in keys:
        matches = pc.extract_regex(dicts, rf"'{key}': (?:[\w.]+\()?'?(?P<value>[^',)}}]*)")  # may be np.float64(3.0)
        columns.append(pc.struct_field(matches, "value").fill_null("1" if key == "weight" else ""))
    return replace(table, column_names=[*table.column_names[:-1], *keys], get_column=columns.__getitem__)
