"""The edge table that both packages start from, and the assignment of row indices to its nodes."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from linkpred.ids.id_map import Ids
from linkpred.ids.normalization import normalize_ids, to_sequence, to_string_id
from linkpred.io.raw_table import dictionary_encode, is_string_array, map_arrays
from linkpred.io.sniffing.names import is_negative_type, is_revocation_type
from linkpred.io.sniffing.suspicious_ids import strip_float_suffixes
from linkpred.runtime.errors import InputError

MAX_NODES = 500_000_000
MAX_ROWS = 1_000_000_000


@dataclass(frozen=True)
class ReadReport:
    """The columns that the reader used, and the rows that it dropped."""

    name: str
    rows: int
    columns: dict[str, str]  # the column of each role
    dropped: dict[str, int]  # row counts, by reason
    unused_numeric: tuple[str, ...] = ()  # columns without a role that may hold a time or a weight

    def __str__(self) -> str:
        roles = ", ".join(f"{role} from {column}" for role, column in self.columns.items())
        text = f"Read {self.rows:,} row{'s' * (self.rows != 1)} of {self.name}: {roles}."
        if self.unused_numeric:
            text += f" Numbers not used: {', '.join(self.unused_numeric)}."
        return text + format_dropped_rows(self.dropped)


@dataclass(frozen=True)
class EdgeTable:
    """One entry for each row that was kept, in the source's order, duplicates included. A missing column is None."""

    ids: Ids  # sorted; a bipartite table has its sources first, then its targets
    source: np.ndarray  # int32 rows of ids
    target: np.ndarray
    time: np.ndarray | None  # float64 seconds
    weight: np.ndarray | None
    report: ReadReport
    undirected: bool = False  # the source declares that each row stands for both directions
    type: np.ndarray | None = None  # int32 indices into type_names
    type_names: tuple[str, ...] = ()
    rating: np.ndarray | None = None  # signed; NaN for an empty cell
    date_order: str | None = None  # as given, or as inferred if only one order fits the dates
    time_unit: str | None = None  # "s", "ms", "us" or "ns", if the times are numbers

    def __len__(self) -> int:
        return len(self.source)

    def find_negative_types(self, negative_types: Iterable[str] = ()) -> np.ndarray:
        """Return a mask of the rows whose type, ignoring case, is negative or in ``negative_types``."""
        extra_types = {to_string_id(name).casefold() for name in to_sequence(negative_types)}
        return self._match_types(lambda name: name.casefold() in extra_types or is_negative_type(name))

    def find_revocations(self) -> np.ndarray:
        """Return a mask of the rows with a type such as ``unblock``, which are neither contacts nor negative."""
        return self._match_types(is_revocation_type)

    def find_negative_rows(self, negative_types: Iterable[str] = ()) -> np.ndarray:
        """Return a mask of the rows with a negative type, rating or weight."""
        mask = self.find_negative_types(negative_types)
        for values in (self.rating, self.weight):
            if values is not None:
                mask |= values < 0
        return mask

    def _match_types(self, predicate: Callable[[str], bool]) -> np.ndarray:
        if self.type is None:
            return np.zeros(len(self), bool)
        return np.array(list(map(predicate, self.type_names)), bool)[self.type]


def format_dropped_rows(dropped: dict[str, int]) -> str:
    counts = ", ".join(f"{count:,} ({reason})" for reason, count in dropped.items())
    return f" Rows dropped: {counts}." if dropped else ""


def validate_node_count(name: str, count: int) -> int:
    if count > MAX_NODES:
        raise InputError(f"There are {count:,} nodes in {name}, and the limit is {MAX_NODES:,}.")
    return count


def index_nodes(
    columns: Sequence[pa.Array], bipartite: bool, literal_ids: bool, known_ids: Ids | None
) -> tuple[Ids, np.ndarray, np.ndarray]:
    """Return the sorted ids, and the source's and the target's row for each edge.

    ``columns`` are the sources, the targets and then any ``RawTable.declared_nodes``, with no missing cell.
    """
    row_count = len(columns[0])
    if len({column.type for column in columns}) > 1:
        columns = list(map(_to_string_ids, columns))
    dictionaries, codes = zip(*map_arrays(dictionary_encode, columns, row_count), strict=True)
    # Normalization runs once for each distinct raw value, not once for each row.
    merged = pa.concat_arrays(dictionaries if literal_ids else strip_float_suffixes(dictionaries, known_ids))
    raw_values, raw_value_codes = dictionary_encode(merged)
    values, ranks = _sort_unique(normalize_ids(raw_values.to_numpy(zero_copy_only=False)))
    rows, sizes, sides = ranks[raw_value_codes], list(map(len, dictionaries)), None
    if bipartite:  # the columns alternate between the sides
        keys, rows = np.unique(np.repeat(np.arange(len(sizes)) % 2, sizes) * len(values) + rows, return_inverse=True)
        sides, ranks = np.divmod(keys, max(len(values), 1))
        values = values[ranks]
    rows_by_code = np.split(rows.astype(np.int32), np.cumsum(sizes[:2]))
    source, target = map_arrays(lambda column: rows_by_code[column][codes[column]], (0, 1), row_count)
    return Ids(values, sides), source, target


def _to_string_ids(cells: pa.Array) -> pa.Array:
    if is_string_array(cells) or pa.types.is_integer(cells.type):
        return cells.cast(pa.large_string())
    values, codes = dictionary_encode(cells)
    return pa.array(map(to_string_id, values.to_numpy(zero_copy_only=False)), pa.large_string()).take(codes)


def _sort_unique(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Like ``np.unique(values, return_inverse=True)``, but fast on strings too."""
    if len(values) < 64:  # Arrow's call overhead would dominate
        rank_map = {value: rank for rank, value in enumerate(sorted(set(values.tolist())))}
        return np.array(list(rank_map), values.dtype), np.array(list(map(rank_map.get, values.tolist())), np.int32)
    ranks = pc.rank(pa.array(values), tiebreaker="dense").to_numpy().astype(np.int32) - 1
    unique_values = np.empty(ranks.max(initial=-1) + 1, dtype=values.dtype)
    unique_values[ranks] = values
    return unique_values, ranks
