"""The mapping from external ids to row indices."""

import threading
from collections.abc import Callable, Mapping
from functools import cached_property
from itertools import repeat
from typing import TYPE_CHECKING, Any

import numpy as np

from linkpred.ids.normalization import normalize_ids, to_column, to_integer_id, to_sequence, to_string_id
from linkpred.runtime.errors import InputError
from linkpred.runtime.growable_array import resize_arrays

if TYPE_CHECKING:
    import pandas as pd


class _IdBuffer:
    """An append-only array of ids. Each ``Ids`` views a prefix of one, so that extending it copies nothing."""

    def __init__(self, values: np.ndarray, sides: np.ndarray | None) -> None:
        self.values, self.sides, self.size = values, sides, len(values)
        self.lock = threading.RLock()
        self._row_maps: list[dict[Any, int]] = []

    def get_row_map(self, side: int) -> dict[Any, int]:
        """Return the dict from id to row for ``side``, building it on first use."""
        with self.lock:
            if not self._row_maps:
                self._row_maps = [
                    dict(zip(self.values[rows].tolist(), rows.tolist(), strict=True))
                    for rows in _group_rows_by_side(self.sides, self.size)
                ]
            return self._row_maps[side]

    def append_ids(self, new_ids: np.ndarray, side: int) -> None:
        row_map, start, stop = self.get_row_map(side), self.size, self.size + len(new_ids)
        self.size = stop  # first: after an interrupt below, no existing Ids may append to this buffer
        row_map.update(zip(new_ids.tolist(), range(start, stop), strict=True))
        (self.values,) = resize_arrays([self.values], stop)
        self.values[start:] = new_ids
        if self.sides is not None:
            (self.sides,) = resize_arrays([self.sides], stop)
            self.sides[start:] = side


class Ids:
    """The ids of a network's nodes, indexed by row. Instances are immutable.

    Args:
        values: Distinct ids, as an int64 array or an object array of str.
        sides: For a bipartite network, 0 for each source and 1 for each target. The sides have separate id spaces,
            which the methods select with ``side``. That argument is ignored if ``sides`` is None.
        symbols: Aliases, such as BioGRID's gene symbols, keyed by the id as a string. Lookups accept a symbol
            unless several nodes share it.

    Example:
        >>> ids = Ids(np.array([7, 42]))
        >>> ids.find_rows(["42", 5]).tolist()
        [1, -1]
        >>> ids.append_ids(["ann"]).values.tolist()
        ['7', '42', 'ann']
    """

    def __init__(
        self, values: np.ndarray, sides: np.ndarray | None = None, symbols: Mapping[str, str] | None = None
    ) -> None:
        values = np.asarray(values)
        values = values.astype(np.int64 if values.dtype.kind in "iu" else object, copy=False)
        buffer = _IdBuffer(values, None if sides is None else np.asarray(sides, dtype=np.int8))
        self._attach_buffer(buffer, symbols or {}, frozenset())

    def _attach_buffer(self, buffer: _IdBuffer, symbols: Mapping[str, str], deleted_rows: frozenset[int]) -> Ids:
        self._buffer, self.symbols, self.deleted_rows = buffer, symbols, deleted_rows
        self.values = buffer.values[: buffer.size]
        self.sides = None if buffer.sides is None else buffer.sides[: buffer.size]
        self.values.flags.writeable = False
        return self

    def __len__(self) -> int:
        return len(self.values)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore_ids, (self.values, self.sides, self.symbols, self.deleted_rows)

    def find_rows(self, ids: Any, side: int = 0) -> np.ndarray:
        """Return the row of each of ``ids`` (one id or many), with -1 for an unknown id."""
        ids, side = to_column(ids), 0 if self.sides is None else side
        if len(ids) <= 16 + len(self) // 64:  # too few to amortize building a lookup table
            return self._find_by_dict(ids, side)
        if self.values.dtype != object:
            integers = np.array(ids) if isinstance(ids, list) and set(map(type, ids)) == {int} else ids
            if isinstance(integers, np.ndarray) and integers.dtype.kind == "i":
                return self._integer_lookups[side](integers.astype(np.int64, copy=False))
        rows = self._find_by_string_table(ids, side) if len(ids) > 1000 + len(self) // 8 else np.full(len(ids), -1)
        if len(misses := np.flatnonzero(rows < 0)):
            rows[misses] = self._find_by_dict(ids[misses] if hasattr(ids, "dtype") else [ids[i] for i in misses], side)
        return rows

    def get_rows(self, ids: Any, noun: str = "node", side: int = 0) -> np.ndarray:
        """Return the row of each of ``ids``.

        Raises:
            InputError: An id is unknown. The message calls it a ``noun``.
        """
        ids = to_column(ids)
        rows = self.find_rows(ids, side)
        if len(rows) and rows.min() < 0:
            unknown_ids = list(dict.fromkeys(to_string_id(ids[index]) for index in np.flatnonzero(rows < 0)))
            scope = "" if self.sides is None else f" among the {('sources', 'targets')[side]}"
            suffix = f" and {len(unknown_ids) - 5:,} more" if len(unknown_ids) > 5 else ""
            listing = ", ".join(map(repr, unknown_ids[:5]))
            raise InputError(f"Unknown {noun}{'s' * (len(unknown_ids) > 1)}{scope}: {listing}{suffix}.")
        return rows

    def take_rows(self, rows: np.ndarray) -> Ids:
        """Return the ids of ``rows``, which is an index array or a mask."""
        return Ids(self.values[rows], None if self.sides is None else self.sides[rows], self._select_symbols(rows))

    def mark_deleted(self, rows: np.ndarray) -> Ids:
        """Return a copy with ``rows`` marked as deleted: lookups skip them, and their ids may be added again."""
        symbols = self._select_symbols(np.setdiff1d(np.flatnonzero(self.is_live), rows)) if self.symbols else {}
        return Ids.__new__(Ids)._attach_buffer(
            self._get_writable_buffer(), symbols, self.deleted_rows.union(rows.tolist())
        )

    def append_ids(self, new_ids: Any, side: int = 0, symbols: Mapping[str, str] | None = None) -> Ids:
        """Return a copy with ``symbols`` and the unknown ``new_ids`` appended. One string id makes all ids strings."""
        new_ids, side = normalize_ids(new_ids), 0 if self.sides is None else side
        new_ids = np.array(
            list(dict.fromkeys(new_ids[self.find_rows(new_ids, side) < 0].tolist())), dtype=new_ids.dtype
        )
        symbols = {**self.symbols, **symbols} if symbols else self.symbols
        if not len(new_ids) and symbols is self.symbols:
            return self
        with self._buffer.lock:
            buffer = self._get_writable_buffer()
            if len(new_ids):
                if new_ids.dtype == object and self.values.dtype != object:
                    buffer = _IdBuffer(_to_strings(self.values), self.sides)
                buffer.append_ids(_to_strings(new_ids) if buffer.values.dtype == object else new_ids, side)
            return Ids.__new__(Ids)._attach_buffer(buffer, symbols, self.deleted_rows)

    def with_symbols(self, table: pd.DataFrame, *columns: str) -> pd.DataFrame:
        """Return ``table`` with a ``<column>_symbol`` column for each of ``columns``, if these ids have symbols."""
        for column in columns if self.symbols else ():
            codes, nodes = table[column].factorize()
            rows = self.find_rows(nodes)  # the table may hold symbols instead of ids
            nodes = [str(self.values[row] if row >= 0 else node) for node, row in zip(nodes, rows, strict=True)]
            symbols = np.array([self.symbols.get(node, "") for node in nodes], dtype=object)
            table = table.assign(**{f"{column}_symbol": symbols[codes]})
        return table

    @cached_property
    def is_live(self) -> np.ndarray:
        """A mask of the rows that are not deleted."""
        mask = np.ones(len(self), bool)
        mask[list(self.deleted_rows)] = False
        return mask

    @cached_property
    def column(self) -> Any:
        """``values`` in the array type of pandas, so that building a result table converts nothing."""
        import pandas as pd

        return pd.Series(self.values).array if self.values.dtype == object else self.values

    def _find_by_string_table(self, ids: Any, side: int) -> np.ndarray:
        """Vectorized lookup, which matches only strings that are identical to a stored id."""
        import pyarrow as pa

        try:
            strings, (table, rows) = pa.array(ids, pa.large_string()), self._string_tables[side]
        except pa.ArrowException, UnicodeError:
            return np.full(len(ids), -1)
        return rows[table.find_codes(strings)]

    def _find_by_dict(self, ids: Any, side: int) -> np.ndarray:
        ids, has_strings = to_sequence(ids), self.values.dtype == object
        row_map = self._buffer.get_row_map(side)
        keys = ids.tolist() if isinstance(ids, np.ndarray) else ids
        if set(map(type, keys)) != {str if has_strings else int}:
            keys = list(map(to_string_id if has_strings else to_integer_id, keys))
        matches = list(map(row_map.get, keys, repeat(-1)))
        if has_strings and -1 in matches:
            matches = [
                row if row >= 0 else row_map.get(key.strip(), -1) for key, row in zip(keys, matches, strict=True)
            ]
        rows = np.array(
            [-1 if row in self.deleted_rows else row for row in matches] if self.deleted_rows else matches, np.int64
        )
        if len(row_map) > len(self) or self.sides is not None or self.deleted_rows:
            rows[rows >= len(self)] = -1  # appended to the shared buffer by a later Ids
        for index in np.flatnonzero(rows < 0) if self.symbols else ():
            rows[index] = self._find_symbol(to_string_id(ids[index]), side)
        return rows

    def _find_symbol(self, symbol: str, side: int) -> int:
        """Case-insensitive, but an exact match wins: the symbols of two species may differ only in case."""
        nodes = self._nodes_by_symbol.get(symbol.casefold(), [])
        nodes = [node for node in nodes if self.symbols[node] == symbol] or nodes
        if len(nodes) > 1:
            raise InputError(f"{symbol!r} is the symbol of several nodes. Give its id: {', '.join(nodes)}.")
        if not nodes:
            return -1
        key = nodes[0] if self.values.dtype == object else to_integer_id(nodes[0])
        row = self._buffer.get_row_map(side).get(key, -1)
        return row if row < len(self) and row not in self.deleted_rows else -1

    def _select_symbols(self, rows: np.ndarray) -> dict[str, str]:
        nodes = map(str, self.values[rows].tolist()) if self.symbols else ()
        return {node: self.symbols[node] for node in nodes if node in self.symbols}

    def _get_writable_buffer(self) -> _IdBuffer:
        """Return the shared buffer, or a new one if another Ids has already appended to it."""
        return self._buffer if self._buffer.size == len(self) else _IdBuffer(self.values, self.sides)

    def _group_live_rows(self) -> list[np.ndarray]:
        groups = _group_rows_by_side(self.sides, len(self))
        return [rows[self.is_live[rows]] for rows in groups] if self.deleted_rows else groups

    @cached_property
    def _nodes_by_symbol(self) -> dict[str, list[str]]:
        nodes: dict[str, list[str]] = {}
        for node, symbol in sorted(self.symbols.items()):
            nodes.setdefault(symbol.casefold(), []).append(node)
        return nodes

    @cached_property
    def _integer_lookups(self) -> list[Callable[[np.ndarray], np.ndarray]]:
        return [_build_integer_lookup(self.values[rows], rows) for rows in self._group_live_rows()]

    @cached_property
    def _string_tables(self) -> list[tuple[Any, np.ndarray]]:
        """For each side, a StringTable and the row of each code. A trailing -1 maps the code -1 to itself."""
        import pyarrow as pa

        from linkpred.ids.string_table import StringTable

        tables = [(StringTable(), np.append(rows, -1)) for rows in self._group_live_rows()]
        for table, rows in tables:
            table.insert_strings(pa.array(self.values[rows[:-1]]))
        return tables


def _restore_ids(
    values: np.ndarray, sides: np.ndarray | None, symbols: Mapping[str, str], deleted_rows: frozenset[int]
) -> Ids:
    return Ids.__new__(Ids)._attach_buffer(_IdBuffer(values, sides), symbols, deleted_rows)


def _group_rows_by_side(sides: np.ndarray | None, size: int) -> list[np.ndarray]:
    return [np.arange(size)] if sides is None else [np.flatnonzero(sides[:size] == side) for side in (0, 1)]


def _to_strings(values: np.ndarray) -> np.ndarray:
    return np.array(list(map(str, values.tolist())), dtype=object)


def _build_integer_lookup(values: np.ndarray, rows: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    if len(values) and values.min() >= 0 and values.max() < 16 * len(values):
        table = np.full(values.max() + 3, -1)  # the first and last entries stay -1, for clipped ids
        table[values + 1] = rows
        return lambda ids: table.take(ids + 1, mode="clip")

    import pandas as pd

    index, table = pd.Index(values), np.append(rows, -1)
    return lambda ids: table[index.get_indexer(pd.Index(ids, copy=False))]
