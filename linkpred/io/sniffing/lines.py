"""Line-level handling of delimited text: the delimiter, the cells and the comments.

A line is removed by emptying it, so that messages still give the file's line numbers.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import dropwhile, islice

import pyarrow as pa

from linkpred.io.sniffing.cells import NUMBER
from linkpred.io.sniffing.names import has_endpoint_names
from linkpred.runtime.errors import InputError

SAMPLE_ROWS = 200
COMMENT_PREFIXES = ("#", "%")

_DELIMITERS = "\t;|,"  # the first wins a tie, since ids more often contain the later ones
_QUOTED_CELL = rb'(?<![^\n\t;|, ])"(?:[^"]|"")*+"'
is_unambiguous_comment = re.compile(r"\s*(?:[#%](?:\s|$)|[#%][-#%=*!])").match  # "#python" may be an id


def split_line(line: str, delimiter: str) -> list[str]:
    line = line.replace("\t", " ").strip() if delimiter == " " else line
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]
    except csv.Error:  # a cell exceeds csv.field_size_limit
        return [line]


def iterate_lines(data: bytes) -> Iterator[str]:
    """Yield the lines that are not blank."""
    return filter(str.strip, (match[0].decode() for match in re.finditer(rb".+", data)))


def iterate_records(name: str, data: bytes, delimiter: str, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
    """Yield the first line number and the cells of each row that is not blank."""
    text = io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="")
    reader, line_number = csv.reader(text, delimiter=delimiter, skipinitialspace=True, strict=strict), 1
    try:
        for cells in reader:
            if "".join(cells).strip():
                yield line_number, cells
            line_number = reader.line_num + 1
    except csv.Error:
        raise InputError(f'{name}, line {line_number:,}: a quote (") opens a cell and does not close it.') from None


def has_comment_prefix(text: str) -> bool:
    return text.lstrip().startswith(COMMENT_PREFIXES)


def parse_delimiter(option: str) -> str:
    delimiter = {"tab": "\t", "\\t": "\t", "space": " "}.get(option, option)
    if re.search('["\r\n\0]', delimiter):
        raise InputError(f"The delimiter option cannot contain a quote or a line break, got {option!r}.")
    return delimiter


def infer_delimiter(data: bytes) -> str:
    """Return the delimiter that splits the first lines most consistently. " " stands for a run of spaces and tabs."""
    lines = list(islice(iterate_lines(data), SAMPLE_ROWS))
    lines = [line for line in lines if not has_comment_prefix(line)] or lines
    tables = {delimiter: [split_line(line, delimiter) for line in lines] for delimiter in _DELIMITERS + " "}

    def count_consistent_rows(delimiter: str) -> int:
        return max(Counter(len(row) for row in tables[delimiter] if len(row) > 1).values(), default=0)

    candidates = list(filter(count_consistent_rows, _DELIMITERS))
    has_scoped_ids = all(len(row) > 1 and "::" in row[0] and "::" in row[1] for row in tables[" "][-16:])  # a::b a::c
    has_other_delimiter = any(all(len(row) > 1 for row in tables[delimiter][-16:]) for delimiter in candidates)
    if all("::" in line for line in lines[-16:]) and not has_scoped_ids and not has_other_delimiter:
        return "::"
    if not candidates:
        return " "
    best = max(
        candidates, key=lambda delimiter: (has_endpoint_names(tables[delimiter][0]), count_consistent_rows(delimiter))
    )
    rows = list(dropwhile(lambda row: len(row) < 2, tables[best]))
    if count_consistent_rows(" ") > count_consistent_rows(best):
        has_spaced_ids = any(" " in cell for row in rows for cell in row)
        if any(len(row) < 2 for row in rows) or (best == "\t" and not has_spaced_ids):
            return " "
    # As in "1 2<tab>5" or "1 2 0,5"
    return " " if all(re.match(rf"{NUMBER} +{NUMBER}( |$)", row[0]) for row in rows[-16:]) else best


def collapse_spaces(data: bytes) -> bytes:
    """Leave one space between cells, and none at the start or end of a line."""
    if b'"' in data and (b"\t" in data or b"  " in data):
        data = re.sub(rb"(%s)|[ \t]{2,}|\t" % _QUOTED_CELL, lambda match: match[1] or b" ", data)
    else:
        data = data.replace(b"\t", b" ")
        while b"  " in data:
            data = data.replace(b"  ", b" ")
    return data.replace(b"\n ", b"\n").replace(b" \n", b"\n").removeprefix(b" ")


def remove_comments(data: bytes, is_comment: Callable[[str], object]) -> bytes:
    """Empty the lines that have a comment prefix and satisfy ``is_comment``, except inside a quoted cell."""
    prefixed_line = rb"\n( *[#%].*)"
    data = b"\n" + data
    pattern = prefixed_line + b"|" + _QUOTED_CELL if b'"' in data and re.search(prefixed_line, data) else prefixed_line
    return re.sub(pattern, lambda match: b"\n" if match[1] and is_comment(match[1].decode()) else match[0], data)[1:]


def open_arrow_reader(data: bytes | pa.Buffer, start: int) -> pa.BufferReader:
    """Read from a copy that Arrow owns: its threads may release a buffer at exit, which aborts if Python owns it."""
    buffer = pa.allocate_buffer(len(data) - start)
    pa.FixedSizeBufferWriter(buffer).write(memoryview(data)[start:])
    return pa.BufferReader(buffer)
