"""Detection of ids that another program has altered, or that do not stand for one node."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from itertools import filterfalse, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from linkpred.ids.id_map import Ids
from linkpred.io.raw_table import RawTable, is_string_array
from linkpred.io.sniffing.cells import SPREADSHEET_ERRORS, match_cells
from linkpred.io.sniffing.names import are_different_entities
from linkpred.runtime.errors import InputError

logger = logging.getLogger(__name__)

_MAX_NON_NUMERIC_IDS = 3  # with more among numeric ids, they are ordinary ids
_MAX_SAMPLED_LISTS = 1000
_PLACEHOLDERS = np.array(
    ["-", "--", "---", "–", "—", ".", "?", "\\N", "N/A", "n/a", "NULL", "NaN", "<NA>", "(blank)", "(null)"], object
)
_INTEGRAL_FLOAT = r"\s*(-?\d{1,15})\.0\s*"
_ASCII_PUNCTUATION = str.maketrans("‘’“”‐–—", "''\"\"---", "\u00ad\u200b")
# An HTML entity, a URL or DOI with parameters, or a taxonomic lineage: its semicolons separate no ids.
_has_inner_semicolon = re.compile(r"&|/[^;]*;[^/]*$|; ?[a-z]__").search
_is_integer = re.compile("-?[0-9]+").fullmatch

# These patterns search all ids at once, joined and enclosed by NUL characters.
# Spreadsheets round long ids to 1.23457E+15, and floats round those of 16 digits. Both would merge nodes.
_CORRUPTED_ID = re.compile(
    rf"\0(?=[#\d])({'|'.join(map(re.escape, SPREADSHEET_ERRORS))}|\d[.,]\d+E\+\d\d|\d{{16}}\.0)\0"
)
_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sept?|Oct|Nov|Dec)"
_DATE_ID = re.compile(
    rf"\0(?=[\dA-S])(\d\d?(?:[-. ]|\. )(?i:{_MONTH})(?:-\d\d|-\d{{4}})?|{_MONTH}-\d\d"
    rf"|\d\d?/\d\d?/\d{{4}}|\d\d\.\d\d\.\d{{4}}|\d{{4}}-\d\d-\d\d(?: 00:00:00)?)(?=\0)"
)


def strip_float_suffixes(columns: Sequence[pa.Array], known_ids: Ids | None) -> Sequence[pa.Array]:
    """Convert 7.0 to 7: pandas writes an integer column with missing values as floats."""
    if not any(is_string_array(cells) and len(cells) and cells[0].as_py().rstrip().endswith(".0") for cells in columns):
        return columns
    for side, cells in enumerate(columns):
        is_float = match_cells(cells, _INTEGRAL_FLOAT)
        if known_ids is not None and (known_ids.find_rows(cells.filter(is_float).to_pylist(), side % 2) >= 0).any():
            return columns  # the suffix is part of the id, as in the diagnosis code 250.0
        if not is_float.all() and (is_float.any() or not match_cells(cells, r"\s*-?\d+\s*").any()):
            return columns
    return [pc.replace_substring_regex(cells, f"^{_INTEGRAL_FLOAT}$", r"\1") for cells in columns]


def find_placeholders(ids: Ids, known_ids: Ids | None) -> np.ndarray:
    """Return a mask of the sorted string ``ids`` that stand for a missing value, such as "-", and are not known."""
    sides = [ids.values] if ids.sides is None else np.split(ids.values, [ids.sides.searchsorted(1)])
    nearest_ids = {node for side in sides for node in side.take(side.searchsorted(_PLACEHOLDERS), mode="clip")}
    placeholders = _drop_known_ids(list(nearest_ids.intersection(_PLACEHOLDERS)), known_ids)
    if not placeholders:
        return np.zeros(len(ids), bool)
    logger.warning("%s is read as a missing id. The literal_ids option makes it a node.", repr(min(placeholders)))
    return _match_ids(ids, placeholders)


def check_string_ids(
    table: RawTable, ids: Ids, endpoints: Sequence[np.ndarray], rows: np.ndarray, known_ids: Ids | None
) -> None:
    """Reject corrupted string ``ids``, and warn of suspicious ones. ``rows`` are the edges' rows in ``table``."""
    strings = ids.values.tolist()
    joined_ids = "\0".join(["", *strings, ""])

    def reject_ids(invalid_ids: list[str], problem: str) -> None:
        if invalid_ids := _drop_known_ids(invalid_ids, known_ids):
            is_invalid = ids.values == invalid_ids[0]
            row = rows[np.argmax(is_invalid[endpoints[0]] | is_invalid[endpoints[1]])]
            hint = "If it is an id, set the literal_ids option."
            raise table.make_error(int(row), f"{invalid_ids[0]!r} {problem} {hint}")

    reject_ids(_CORRUPTED_ID.findall(joined_ids), "is a spreadsheet's error or a rounded id. Save the ids as text.")
    if not table.declared_nodes:  # a graph format delimits its ids itself
        dates = _DATE_ID.findall(joined_ids)
        if dates and not (re.search(r"\d{4}", dates[0]) and _fills_column(_match_ids(ids, dates), endpoints)):
            reject_ids(dates, "is a date: a spreadsheet may have converted an id such as SEPT2. Restore the id.")
        for separator in filter(joined_ids.__contains__, [";", "|", "///", ",", " "]):
            lists = _find_id_lists(strings, separator, known_ids)
            # Phrases such as "ice cream" may consist of other ids. Unlike lists, they occur in both columns.
            are_phrases = separator in (",", " ") and not re.search(r"[@\[]", "".join(lists))
            if lists and not (are_phrases and _occurs_in_both(_match_ids(ids, lists), endpoints)):
                hint = f"Set the id_separator option to {separator!r} to read one edge for each."
                reject_ids(lists, f"looks like a list of ids. {hint}")

    non_numeric_ids = list(islice(filterfalse(_is_integer, strings), _MAX_NON_NUMERIC_IDS + 1))
    if 0 < len(non_numeric_ids) <= min(_MAX_NON_NUMERIC_IDS, len(strings) // 8):
        logger.warning(
            "The ids in %s are numbers, except %s. Each is a node; if one stands for a missing id, empty its cells.",
            table.name, ", ".join(map(repr, non_numeric_ids)),
        )  # fmt: skip
    if not joined_ids.isascii():
        _warn_of_confusable_ids(table.name, strings)


def check_id_spaces(table: RawTable, columns: Sequence[int], ids: Ids, source: np.ndarray, target: np.ndarray) -> None:
    """Reject ``columns`` such as user_id and item_id if they share an id, which would merge two entities."""
    if not are_different_entities(*(table.column_names[index] for index in columns)):
        return
    problem = f"In {table.name}, {' and '.join(map(table.format_column, columns))} name different kinds of node"
    is_source = np.zeros(len(ids), bool)
    is_source[source] = True
    if len(shared_rows := target[is_source[target]]):
        raise InputError(
            f"{problem}, and both contain the id {ids.values[shared_rows[:1]].item()!r}. Turn the bipartite option on "
            "to give them separate ids, or off if they share one id space."
        )
    logger.warning("%s. Without the bipartite option, links within one kind are predicted too.", problem)


def _match_ids(ids: Ids, strings: list[str]) -> np.ndarray:
    return np.fromiter(map(set(strings).__contains__, ids.values), bool, len(ids))


def _drop_known_ids(strings: list[str], known_ids: Ids | None) -> list[str]:
    if known_ids is None or not strings:
        return strings
    is_known = (known_ids.find_rows(strings, 0) >= 0) | (known_ids.find_rows(strings, 1) >= 0)
    return [string for string, known in zip(strings, is_known, strict=True) if not known]


def _fills_column(mask: np.ndarray, endpoints: Sequence[np.ndarray]) -> bool:
    """Return whether the ids in ``mask`` account for nearly all sources or nearly all targets."""
    return any(mask[rows].mean() > 0.9 for rows in endpoints)


def _occurs_in_both(mask: np.ndarray, endpoints: Sequence[np.ndarray]) -> bool:
    return all(mask[rows].any() for rows in endpoints)


def _find_id_lists(strings: list[str], separator: str, known_ids: Ids | None) -> list[str]:
    """Return the ``strings`` that are lists of ids, provided that most of those with ``separator`` are."""
    candidates = (string for string in strings if separator in string and not _has_inner_semicolon(string))
    sample = islice(candidates, _MAX_SAMPLED_LISTS)
    item_lists = {string: [item for item in map(str.strip, string.split(separator)) if item] for string in sample}
    # An item is an id if it occurs on its own, or is an email address. With "|", also if it occurs at two
    # positions, which a namespace such as auth0 in auth0|7 does not.
    occurrences = {occurrence for items in item_lists.values() for occurrence in enumerate(items)}
    position_counts = Counter(item for _, item in occurrences)
    unseen_items = [item for item in position_counts.keys() - strings if "@" not in item]
    if separator == "|":
        unseen_items = [item for item in unseen_items if position_counts[item] == 1]
    non_ids = set(_drop_known_ids(unseen_items, known_ids))

    def is_list(string: str, items: list[str]) -> bool:
        if len(items) < 2:
            return bool(items) and string.endswith(";")
        if separator == ";" or (string.startswith("[") and string.endswith("]")):
            return True
        return not non_ids.issuperset(items) if separator == "|" else non_ids.isdisjoint(items)  # as in "Lee, Ann"

    lists = [string for string, items in item_lists.items() if is_list(string, items)]
    return lists if 2 * len(lists) >= len(item_lists) else []


def _warn_of_confusable_ids(name: str, strings: list[str]) -> None:
    """Warn of two ids that differ only in the encoding of an accent, a space, a dash or a quote."""
    ids_by_normal_form: dict[str, str] = {}
    for node in strings:
        normal_form = node if node.isascii() else unicodedata.normalize("NFKC", node).translate(_ASCII_PUNCTUATION)
        if (other_node := ids_by_normal_form.setdefault(normal_form, node)) != node:
            logger.warning(
                "In %s, %a and %a look alike but are encoded differently: two nodes.", name, other_node, node
            )
            return
