"""Parsing of numeric and categorical cells, in the formats that people and spreadsheets write."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from linkpred.io.raw_table import is_string_array, to_trimmed_strings

NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
SPREADSHEET_ERRORS = frozenset(
    ["#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!", "#SPILL!", "#CALC!"]
)
MISSING_VALUES = frozenset(["", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?"])

_AMBIGUOUS_SEPARATOR = "may hold a decimal mark or a thousands separator"
_GROUP_SPACE = "[ '’\u00a0\u202f]"
_POINT_DECIMAL = rf"{NUMBER}|[-+]?[1-9]\d{{0,2}}(?:(?:,|{_GROUP_SPACE})\d{{3}})+(?:\.\d*)?"
_COMMA_DECIMAL = rf"[-+]?(?:\d+|[1-9]\d{{0,2}}(?:(?:\.|{_GROUP_SPACE})\d{{3}})+)(?:,\d+)?(?:[eE][-+]?\d+)?"
is_number = re.compile(f"{_POINT_DECIMAL}|{_COMMA_DECIMAL}", re.ASCII).fullmatch


class CellError(Exception):
    """A cell cannot be parsed. The reader converts this to an InputError with the file, the line and the column."""

    def __init__(self, row: int, problem: str, hint: str = "") -> None:
        self.row, self.problem, self.hint = row, problem, hint


def raise_if_invalid(is_invalid: np.ndarray, problem: str, hint: str = "") -> None:
    if is_invalid.any():
        raise CellError(int(is_invalid.argmax()), problem, hint)


def match_cells(cells: pa.Array, pattern: str) -> np.ndarray:
    """Return a mask of the cells that match ``pattern`` in full."""
    return pc.match_substring_regex(cells, f"^(?:{pattern})$").to_numpy(zero_copy_only=False)


def parse_numbers(cells: pa.Array) -> np.ndarray:
    """Return finite float64 values. The entire column decides whether a comma separates decimals or thousands."""
    try:
        numbers = (cells if cells.type == pa.float64() else cells.cast(pa.float64(), safe=False)).to_numpy(False).copy()
    except pa.ArrowInvalid, pa.ArrowNotImplementedError:
        if not is_string_array(cells):
            raise CellError(0, "is not a number") from None
        numbers = _parse_localized_numbers(pc.replace_substring(to_trimmed_strings(cells), "−", "-"))
    raise_if_invalid(~np.isfinite(numbers), "is not a finite number")
    return numbers


def parse_weights(cells: pa.Array) -> np.ndarray:
    """Like ``parse_numbers``, but rejects 1.466 in a column with 995: in many locales both are counts."""
    numbers = parse_numbers(cells)
    may_be_counts = is_string_array(cells) and ((numbers == 0) | ((numbers >= 1) & (numbers < 1000))).all()
    if may_be_counts and pc.any(pc.match_substring(cells, ".")).as_py():
        is_grouped = match_cells(cells, r"\s*[1-9]\d{0,2}\.\d{3}\s*")
        if not is_grouped.all() and (is_grouped | match_cells(cells, r"\s*\d+\s*")).all():
            hint = "Save the column without thousands separators, or with a decimal point in every number."
            raise_if_invalid(is_grouped, _AMBIGUOUS_SEPARATOR, hint)
    return numbers


def parse_ratings(cells: pa.Array) -> np.ndarray:
    """Like ``parse_numbers``, but a missing value is NaN."""
    if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type) or pa.types.is_boolean(cells.type):
        return cells.cast(pa.float64(), safe=False).to_numpy(False)
    cells = to_trimmed_strings(cells)
    is_missing = pc.is_in(pc.ascii_lower(cells), pa.array(MISSING_VALUES, cells.type))
    return np.where(is_missing, np.nan, parse_numbers(pc.if_else(is_missing, "0", cells)))


def parse_categories(cells: pa.Array) -> tuple[tuple[str, ...], np.ndarray]:
    """Return the sorted distinct values as trimmed strings, and each cell's int32 index among them. Null is ""."""
    cells = cells if is_string_array(cells) and not cells.null_count else to_trimmed_strings(cells)
    encoded = pa.chunked_array(cells).dictionary_encode().combine_chunks()
    values, codes = np.unique(to_trimmed_strings(encoded.dictionary).to_numpy(False), return_inverse=True)
    return tuple(values.tolist()), codes.astype(np.int32)[encoded.indices.to_numpy()]


def _parse_localized_numbers(cells: pa.Array) -> np.ndarray:
    fits_point, fits_comma = match_cells(cells, _POINT_DECIMAL), match_cells(cells, _COMMA_DECIMAL)
    raise_if_invalid(~(fits_point | fits_comma), "is not a number")
    if fits_comma.all():
        if fits_point.all():
            hint = "Save the column without thousands separators, or with a decimal point."
            raise_if_invalid(match_cells(cells, ".*[.,].*"), _AMBIGUOUS_SEPARATOR, hint)
        cells = pc.replace_substring(pc.replace_substring(cells, ".", ""), ",", ".")
    else:
        raise_if_invalid(~fits_point, "has a decimal comma, where other rows have a point")
    return parse_numbers(pc.replace_substring_regex(cells, f",|{_GROUP_SPACE}", ""))
