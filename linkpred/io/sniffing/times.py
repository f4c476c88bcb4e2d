"""Parsing of times in common formats to Unix seconds. A time without a zone is UTC."""

import calendar
import re
from datetime import date
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from linkpred.io.options import DATE_ORDERS, TICKS_PER_SECOND, ReadOptions
from linkpred.io.raw_table import dictionary_encode, is_string_array, map_chunks, to_trimmed_strings
from linkpred.io.sniffing.cells import CellError, is_number, parse_numbers, raise_if_invalid

_MIN_PLAUSIBLE_SECONDS, _MAX_PLAUSIBLE_SECONDS = 5e8, 2.2e9  # 1985 to 2039
_PLAUSIBLE_BOUNDS = np.outer(list(TICKS_PER_SECOND.values()), [_MIN_PLAUSIBLE_SECONDS, _MAX_PLAUSIBLE_SECONDS]).ravel()
_MAX_SECONDS = 1e11  # the year 5138; a larger number has a finer unit
_SPREADSHEET_UNIX_EPOCH = 25569
_RECENT_SPREADSHEET_DAYS = (36526, 51136)  # 2000 to 2039
_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:end]: month for month, name in enumerate(_MONTH_NAMES.split(), 1) for end in (3, 4, None)}
_IGNORED_WORDS = re.compile(r"\b(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|at|of)\b|(?<=\d)(?:st|nd|rd|th)\b|(?<=\d)t$")
_ZONE_HOURS = {"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}
_ZONE_HOURS |= {"": 0, "z": 0, "utc": 0, "gmt": 0, "cet": 1, "cest": 2}
_DATETIME_FIELDS = (  # in RE2 syntax, for Arrow
    r"(?s)^(?P<prefix>.*?)(?:(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?[\s\x{202f}]*"
    r"(?P<meridiem>[ap]\.?m\b\.?)?\s*(?P<zone>(?:[a-z]{1,4}\b)?\s*(?:[-+]\d\d?(?::?\d\d)?)?)(?P<suffix>.*))?$"
)
_TIME_OF_DAY = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?:\s*[ap]\.?m\.?)?"
_has_iso_prefix = re.compile(r"\d{4}-[01]\d-[0-3]\d(?:$|[T ]\d)").match
_has_two_numbers = re.compile(r"\d\D+\d").search

is_time_of_day = re.compile(rf"{_TIME_OF_DAY}(?:z|[-+][\d:]+)?|[ap]m", re.IGNORECASE).fullmatch


class ParsedTimes(NamedTuple):
    """Unix seconds, with the date order or the numeric unit if one was inferred."""

    seconds: np.ndarray
    date_order: str | None = None
    unit: str | None = None


def is_date(text: str) -> bool:
    if _has_iso_prefix(text) or not _has_two_numbers(text):
        return bool(_has_iso_prefix(text))
    day = re.sub(rf"{_TIME_OF_DAY}\s*(?:[a-z]{{1,4}}\b)?\s*(?:[-+][\d:]+)?", " ", text.lower()).strip()
    return not is_number(text) and any(_parse_day(day, order) is not None for order in DATE_ORDERS)


def are_unix_times(numbers: np.ndarray) -> bool:
    """Return whether at least 90% of ``numbers`` are plausible Unix times: an outlier must not hide a time column."""
    sample = numbers[:: len(numbers) // 1000 + 1]
    return bool(np.count_nonzero(_PLAUSIBLE_BOUNDS.searchsorted(sample) % 2) >= 0.9 * len(sample))


def parse_times(cells: pa.Array, *time_of_day: pa.Array, options: ReadOptions, is_date_column: bool) -> ParsedTimes:
    """Parse a column of dates, times or numbers.

    Args:
        cells: The column.
        time_of_day: Further columns, if the time of day is separate from the date.
        options: Supplies ``date_order``, ``default_time_unit`` and ``reference_time``.
        is_date_column: The column's name says "date", so a number such as 45306 is a spreadsheet's serial day.
    """
    if time_of_day:
        columns = map(to_trimmed_strings, (cells, *time_of_day))
        cells = pc.binary_join_element_wise(*columns, pa.scalar(" ", pa.large_string()))
    if pa.types.is_date(cells.type):
        cells = cells.cast(pa.timestamp("ms"))
    if pa.types.is_timestamp(cells.type) or pa.types.is_duration(cells.type):
        return ParsedTimes(_convert_timestamps(cells))
    first_cell = cells[0].as_py() if len(cells) and is_string_array(cells) else None
    if first_cell is None or is_number(first_cell.strip()):
        numbers = parse_numbers(cells)
        if _are_spreadsheet_days(numbers, is_date_column, options.reference_time):
            return ParsedTimes(np.round((numbers - _SPREADSHEET_UNIX_EPOCH) * 86400))
        return _convert_numbers(numbers, options.default_time_unit)
    if cells.null_count:  # checked here, because a chunk does not know its row offset
        raise_if_invalid(np.asarray(cells.is_null()), "is missing")
    try:
        iso_type = pa.timestamp("us", "UTC" if re.search(r":.*[-+Z]", first_cell) else None)
        return ParsedTimes(map_chunks(lambda chunk: _convert_timestamps(chunk.cast(iso_type)), cells))
    except pa.ArrowInvalid:  # not all in one ISO 8601 format
        raw_values, codes = dictionary_encode(pc.utf8_lower(to_trimmed_strings(cells)))
    try:
        seconds, date_order = _parse_datetimes(raw_values, options.date_order)
    except CellError as error:
        raise CellError(int(np.argmax(codes == error.row)), error.problem, error.hint) from None
    return ParsedTimes(seconds[codes], date_order)


def _is_plausible(numbers: Any, ticks: int) -> Any:
    return (numbers >= _MIN_PLAUSIBLE_SECONDS * ticks) & (numbers <= _MAX_PLAUSIBLE_SECONDS * ticks)


def _convert_timestamps(cells: pa.Array) -> np.ndarray:
    ticks = cells.to_numpy(zero_copy_only=False)
    raise_if_invalid(np.isnat(ticks), "is missing")
    # The fraction is added separately, so that an instant gives the same float in every unit.
    ticks, ticks_per_second = ticks.view(np.int64), TICKS_PER_SECOND[cells.type.unit]
    seconds = ticks // ticks_per_second
    return seconds + (ticks - seconds * ticks_per_second) / ticks_per_second


def _are_spreadsheet_days(numbers: np.ndarray, is_date_column: bool, reference_time: float | None) -> bool:
    """Outside a date column they may be seconds from 0: ``reference_time`` decides, or else a fractional part."""
    low, high = (_SPREADSHEET_UNIX_EPOCH, 3 * _SPREADSHEET_UNIX_EPOCH) if is_date_column else _RECENT_SPREADSHEET_DAYS
    if not ((numbers > low) & (numbers < high)).all():
        return False
    if is_date_column:
        return True
    return bool((numbers % 1).any() if reference_time is None else reference_time >= _MIN_PLAUSIBLE_SECONDS)


def _convert_numbers(numbers: np.ndarray, default_unit: str | None) -> ParsedTimes:
    """Convert compact dates or ticks. The unit follows the median, so no outlier rescales the other rows."""
    for digit_count, date_format in [(8, "%Y%m%d"), (14, "%Y%m%d%H%M%S")]:
        if len(numbers) and 1900 <= numbers[0] / 10 ** (digit_count - 4) < 2100:
            digits = pa.array(numbers.astype(np.int64)).cast(pa.string())
            dates = pc.strptime(digits, date_format, "s", error_is_null=True)
            if not dates.null_count:
                return ParsedTimes(_convert_timestamps(dates))
    sample = numbers[:: len(numbers) // 1000 + 1]
    sample = np.sort(np.abs(sample[sample != 0]))  # 0 often stands for a missing time
    median = sample[(len(sample) - 1) // 2] if len(sample) else np.float64(0)
    unit = next((unit for unit, ticks in TICKS_PER_SECOND.items() if median < _MAX_SECONDS * ticks), "ns")
    ticks = TICKS_PER_SECOND[unit]
    if not _is_plausible(median, ticks):
        unit = default_unit or unit
        return ParsedTimes(numbers / TICKS_PER_SECOND[unit], unit=unit)
    has_other_unit = numbers >= _MAX_SECONDS * ticks
    for coarser_ticks in (other for other in TICKS_PER_SECOND.values() if other < ticks):
        has_other_unit |= _is_plausible(numbers, coarser_ticks)
    raise_if_invalid(has_other_unit, f"is not a Unix time in the unit of the other rows ({unit})")
    return ParsedTimes(numbers / ticks, unit=unit)


def _parse_datetimes(cells: pa.Array, date_order: str | None) -> tuple[np.ndarray, str | None]:
    """Parse the time of day with one vectorized regex, and each distinct day in Python."""
    fields = pc.extract_regex(cells, _DATETIME_FIELDS)
    hour, minute, second = (
        parse_numbers(pc.utf8_lpad(pc.replace_substring(fields.field(name), ",", "."), 1, "0"))
        for name in ("hour", "minute", "second")
    )
    is_am, is_pm = (pc.starts_with(fields.field("meridiem"), letter).to_numpy(zero_copy_only=False) for letter in "ap")
    raise_if_invalid((hour > np.where(is_am, 12, 24)) | (minute > 59) | (second >= 61), "is not a time of day")
    hour = np.where(is_am | is_pm, hour % 12 + 12 * is_pm, hour)

    zones = fields.field("zone").dictionary_encode()
    offset = np.array(list(map(_parse_zone_offset, zones.dictionary.to_pylist())))[zones.indices.to_numpy()]
    raise_if_invalid(np.isnan(offset), "has an unknown time zone", "Write the zone as an offset, such as +02:00.")

    dates = pc.binary_join_element_wise(fields.field("prefix"), fields.field("suffix"), pa.scalar(" ", cells.type))
    days, date_order = _parse_days(dates.dictionary_encode(), date_order)
    return days * 86400 + hour * 3600 + minute * 60 + second - offset, date_order


def _parse_zone_offset(zone: str) -> float:
    match = re.fullmatch(r"([a-z]*)\s*(?:([-+])(\d\d?):?(\d\d)?)?", zone)
    if not match:
        return np.nan
    name, sign, hours, minutes = match.groups()
    if sign:
        return (int(hours) * 3600 + int(minutes or 0) * 60) * (-1 if sign == "-" else 1)
    return _ZONE_HOURS.get(name, np.nan) * 3600


def _parse_days(dates: pa.DictionaryArray, date_order: str | None) -> tuple[np.ndarray, str | None]:
    """Return days since 1970, and the date order if exactly one fits every row."""
    texts, codes = [text.strip() for text in dates.dictionary.to_pylist()], dates.indices.to_numpy()
    may_be_ymd = any(re.match(r"\d\d-\d\d?-\d\d?(?!\d)", text) for text in texts)  # a two-digit year first needs dashes
    orders = [date_order] if date_order else DATE_ORDERS if may_be_ymd else DATE_ORDERS[:2]
    days_by_order = {order: np.array([_parse_day(text, order) for text in texts], float) for order in orders}
    valid_orders = [order for order in orders if not np.isnan(days_by_order[order]).any()]
    if not valid_orders:
        closest_order = min(orders, key=lambda order: np.isnan(days_by_order[order][codes]).sum())
        is_invalid = np.isnan(days_by_order[closest_order][codes])
        if is_date(texts[codes[is_invalid.argmax()]]):
            hint = "Correct it, set the date_order option, or set the columns option to 'time=none'."
            raise_if_invalid(is_invalid, f"does not have the order {closest_order}", hint)
        raise_if_invalid(is_invalid, "is not a date")
    days = days_by_order[valid_orders[0]]
    for order in valid_orders[1:]:
        hint = f"Set the date_order option to {' or '.join(valid_orders)}."
        raise_if_invalid((days != days_by_order[order])[codes], "has an ambiguous order of day and month", hint)
    return days[codes], valid_orders[0] if len(valid_orders) == 1 else None


def _parse_day(text: str, order: str) -> int | None:
    words = re.findall(r"[0-9]+|[a-z]+", _IGNORED_WORDS.sub(" ", text))
    if len(words) != 3 or max(map(len, words)) > 9:
        return None
    numbers = [word for word in words if word.isdigit()]
    is_year_first = bool(numbers) and (len(numbers[0]) == 4 or (order == "ymd" and len(numbers[-1]) != 4))
    if len(numbers) == 3:
        fields = dict(zip("ymd" if is_year_first else order, numbers, strict=True))
    elif len(numbers) == 2:
        fields = dict(zip("yd" if is_year_first else "dy", numbers, strict=True))
        fields["m"] = str(max(_MONTHS.get(word, 0) for word in words))
    else:
        return None
    year = int(fields["y"])
    if len(fields["y"]) == 2:
        year += 1900 if year >= 69 else 2000  # as POSIX does
    try:
        day = date(year, int(fields["m"]), int(fields["d"]))
    except ValueError:
        return None
    return calendar.timegm(day.timetuple()) // 86400 if len(fields["y"]) in (2, 4) else None
