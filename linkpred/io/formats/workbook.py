"""Conversion of a spreadsheet to CSV, so that titles, headers and dates are inferred as for any delimited text."""

import csv
import io
import logging
from typing import Any

from linkpred.runtime.errors import EmptyInputError, InputError

logger = logging.getLogger(__name__)

_EDGE_SHEET_NAMES = ("edges", "links", "connections")  # as NodeXL and Kumu name them


def convert_to_csv(name: str, data: bytes, sheet: str | int | None) -> bytes:
    sheets = {title: rows for title, rows in _read_sheets(name, data).items() if rows and len(rows[-1]) > 1}
    if not sheets:
        raise EmptyInputError(f"There are no edges in {name}.")
    accepted_titles = _EDGE_SHEET_NAMES if sheet is None else [str(sheet).casefold()]
    titles = [title for title in sheets if title.casefold() in accepted_titles or (sheet is None and len(sheets) == 1)]
    if len(titles) != 1:
        problem = "several sheets" if sheet is None else f"no sheet {sheet!r} with a table"
        raise InputError(f"{name} has {problem}. Set the sheet option to one of: {', '.join(map(repr, sheets))}.")
    if len(sheets) > 1:
        logger.info("Reading the sheet %r of %s.", titles[0], name)
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_format_cell, row) for row in sheets[titles[0]])
    return text.getvalue().encode()


def _read_sheets(name: str, data: bytes) -> dict[str, list[list[Any]]]:
    from python_calamine import CalamineWorkbook

    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
        sheets = {title: workbook.get_sheet_by_name(title, load_merged_cells=False) for title in workbook.sheet_names}
        # The empty rows above a table keep the line numbers in messages equal to the sheet's row numbers.
        return {
            title: [[]] * sheet.start[0] + sheet.to_python(preserve_errors=True)
            for title, sheet in sheets.items()
            if sheet.start
        }
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # a Rust panic in the parser is not an Exception
        raise InputError(f"Cannot read {name} as a spreadsheet; it may be damaged or encrypted: {error}") from None


def _format_cell(cell: Any) -> Any:
    if not isinstance(cell, float) or not cell.is_integer():
        return getattr(cell, "value", cell)  # a CellError's value is its text, such as #N/A
    # A spreadsheet keeps 15 digits. In this notation a longer number is valid as a time, and rejected as an id.
    return int(cell) if abs(cell) < 1e15 else f"{cell:.16E}"
