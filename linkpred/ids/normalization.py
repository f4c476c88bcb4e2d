"""Normalization of external ids.

Ids are trimmed and otherwise kept as written: ``007``, ``7`` and ``NA`` are three ids. If all are canonical
integers they become int64; otherwise all become strings. ``42`` and ``"42"`` are the same id.
"""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from linkpred.runtime.errors import InputError

_is_canonical_integer = re.compile("0|-?[1-9][0-9]{0,18}").fullmatch
_INT64_RANGE = range(-(2**63), 2**63)


def to_string_id(value: Any) -> str:
    """Return one id as a string. An integral float counts as an integer, since NaN turns integer columns to floats."""
    if isinstance(value, float | np.floating) and value.is_integer():
        if np.spacing(np.abs(value)) > 1:
            raise InputError(f"The id {value} is a float too large to be exact. Pass the ids as integers or strings.")
        value = int(value)
    return str(value.decode() if isinstance(value, bytes) else value).strip()


def to_integer_id(value: Any) -> int | None:
    """Return one id as an int, or None if it is not a canonical 64-bit integer."""
    text = to_string_id(value)
    return int(text) if _is_canonical_integer(text) and int(text) in _INT64_RANGE else None


def to_sequence(ids: Any) -> np.ndarray | list[Any]:
    """Return one id or an iterable of ids as a list or a 1-D array."""
    if isinstance(ids, str | bytes) or not isinstance(ids, Iterable):
        return [ids]
    if not hasattr(ids, "__array__"):
        return list(ids)  # NumPy would convert [2**60, 1.0] to floats
    array = np.atleast_1d(np.asarray(ids))
    if array.ndim > 1:
        raise InputError(f"Expected a list of ids, got an array of shape {array.shape}.")
    return array


def to_column(ids: Any) -> Any:
    """Like ``to_sequence``, but an Arrow-backed pandas string column is not converted."""
    if getattr(getattr(ids, "dtype", None), "storage", None) == "pyarrow" and ids.dtype.kind in "OU":
        return getattr(ids, "array", ids)
    return to_sequence(ids)


def normalize_ids(ids: Any) -> np.ndarray:
    """Return one id or many as an int64 array if all are canonical integers, else as an object array of str.

    Example:
        >>> normalize_ids([" 7", 8]).tolist(), normalize_ids(["007", 8]).tolist()
        ([7, 8], ['007', '8'])
    """
    ids = to_sequence(ids)
    if isinstance(ids, np.ndarray) and ids.dtype.kind == "i":
        return ids.astype(np.int64, copy=False)
    strings = list(map(str.strip if set(map(type, ids)) == {str} else to_string_id, ids))
    if all(map(_is_canonical_integer, strings)):
        integers = list(map(int, strings))
        if not integers or (min(integers) in _INT64_RANGE and max(integers) in _INT64_RANGE):
            return np.array(integers, dtype=np.int64)
    return np.array(strings, dtype=object)
