"""The reader's entry point: converts any supported source to an EdgeTable."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from linkpred.ids.id_map import Ids
from linkpred.io.edges import MAX_ROWS, EdgeTable, ReadReport, index_nodes, validate_node_count
from linkpred.io.formats.dispatch import read_source
from linkpred.io.options import ReadOptions
from linkpred.io.raw_table import RawTable, is_string_array, map_chunks
from linkpred.io.sniffing import names
from linkpred.io.sniffing.cells import CellError, parse_categories, parse_ratings, parse_weights
from linkpred.io.sniffing.columns import ColumnSniffer, has_columns
from linkpred.io.sniffing.roles import ColumnSelection, parse_columns
from linkpred.io.sniffing.suspicious_ids import check_id_spaces, check_string_ids, find_placeholders
from linkpred.io.sniffing.times import parse_times
from linkpred.runtime.errors import EmptyInputError, InputError

logger = logging.getLogger(__name__)


def read_edges(
    source: Any, *, columns: ColumnSelection = None, default_columns: ColumnSelection = None, **options: Any
) -> EdgeTable:
    """Read a network's edges. An option that is omitted or None is inferred from the data.

    Args:
        source: A path (``"-"`` is standard input), an open file, a DataFrame or an iterable of them, an Arrow table,
            an (m, 2) array, a list of pairs, a NetworkX graph, a SciPy sparse matrix or a PyG data object.
        columns: Names or 1-based positions of the source, target, time, weight, type and rating columns: a list in
            that order, a dict, or a string such as ``"from,to,weight=4,time=none"``.
        bipartite: Whether sources and targets have separate id spaces. None is False, unless the column names
            contradict it.
        header: Whether a file's first row holds column names.
        delimiter: A string, ``"tab"`` or ``"space"``.
        id_separator: The separator between several ids in one cell, such as ``";"``. Each id gets its own row.
        literal_ids: Accept every non-empty id as written, even a placeholder such as ``-`` or a date such as ``2-Sep``.
        encoding: A file's encoding, if it is not UTF-8.
        date_order: ``"dmy"``, ``"mdy"`` or ``"ymd"``, for dates such as 01/02/03.
        comments: Whether lines that start with ``#`` or ``%`` are comments.
        sheet: The sheet to read from a workbook that has several.
        organism: For BioGRID, keep the rows within this organism: ``"yeast"``, ``"Homo sapiens"`` or a taxon id.
        evidence: For BioGRID, ``"physical"``, ``"genetic"`` or ``"all"``.
        keep_loops: Keep the rows that join a node to itself.
        default_columns: Used if ``columns`` is None and the source has all of these columns.
        default_time_unit: The unit of numeric times that are not Unix times: an earlier ``EdgeTable.time_unit``.
        reference_time: A time from the same log, which decides whether 45306.5 counts days or seconds.
        known_ids: The ids of the same network, which decide whether a first row is a header and whether 7.0 is 7.

    Returns:
        The edges, with the ids mapped to row indices.

    Raises:
        EmptyInputError: The source has no rows.
        InputError: An option is unknown or invalid, or the source is malformed or ambiguous. The message names the
            option that resolves an ambiguity.

    Example:
        >>> table = read_edges([("bob", "ann"), ("cy", "cy")])
        >>> table.ids.values.tolist(), table.source.tolist(), table.report.dropped
        (['ann', 'bob', 'cy'], [1], {'loops': 1})
    """
    read_options = ReadOptions.from_keywords(parse_columns(default_columns if columns is None else columns), options)
    try:
        table = read_source(source, read_options)
        selection = read_options.columns if columns is not None or has_columns(table, read_options.columns) else {}
        roles, unused_columns = ColumnSniffer(table, selection, bool(read_options.bipartite)).assign_roles()
        if separator := read_options.id_separator:
            table = table.split_cells(roles["source"][0], separator).split_cells(roles["target"][0], separator)
        return _build_edge_table(table, roles, unused_columns, read_options)
    except UnicodeError as error:  # from an object's bytes or lone surrogates; a file is validated when decoded
        raise InputError(f"source holds a value that is not valid UTF-8 text: {error}") from None


def _build_edge_table(
    table: RawTable, roles: dict[str, list[int]], unused_columns: list[int], options: ReadOptions
) -> EdgeTable:
    endpoint_columns = roles["source"][0], roles["target"][0]
    row_count = len(table.get_column(endpoint_columns[0]))
    if row_count > MAX_ROWS:
        raise InputError(f"There are {row_count:,} rows in {table.name}, and the limit is {MAX_ROWS:,}.")
    ids, source, target, rows = _read_endpoints(table, endpoint_columns, options)
    loop_count = 0 if options.keep_loops else int(np.count_nonzero(source == target))
    keep_mask = source != target if loop_count else slice(None)

    def parse_role(role: str, parse_cells: Callable[..., Any]) -> Any:
        columns = [_take_rows(table.get_column(index), rows) for index in roles[role]]
        try:
            return parse_cells(*columns)
        except CellError as error:
            value = columns[0][error.row].cast(pa.string()).as_py() or ""
            problem = f"{value!r} {error.problem}" if value.strip() else "is empty"
            hint = error.hint or f"Correct it, or set the columns option to '{role}=none' to read no {role}s."
            message = f"the {role} in {table.format_column(roles[role][0])} {problem}. {hint}"
            raise table.make_error(int(rows[error.row]), message) from None

    fields: dict[str, Any] = {"time": None, "weight": None, "date_order": options.date_order}
    if "time" in roles:
        is_date_column = any("date" in names.split_words(table.column_names[index]) for index in roles["time"])
        times = parse_role("time", partial(parse_times, options=options, is_date_column=is_date_column))
        date_order = options.date_order or times.date_order
        fields |= {"time": times.seconds[keep_mask], "date_order": date_order, "time_unit": times.unit}
    if "type" in roles:
        type_names, types = parse_role("type", parse_categories)
        fields |= {"type": types[keep_mask], "type_names": type_names}
    for role, parse_cells in [("weight", parse_weights), ("rating", parse_ratings)]:
        if role in roles:
            fields[role] = parse_role(role, parse_cells)[keep_mask]

    dropped = {**table.dropped, "loops": loop_count, "missing id": row_count - len(rows)}
    report = ReadReport(
        table.name,
        row_count + sum(table.dropped.values()),
        {role: " and ".join(map(table.format_column, indices)) for role, indices in roles.items()},
        {reason: count for reason, count in dropped.items() if count},
        tuple(map(table.format_column, unused_columns)),
    )
    logger.log(logging.WARNING if dropped["missing id"] else logging.INFO, "%s", report)
    return EdgeTable(ids, source[keep_mask], target[keep_mask], report=report, undirected=table.undirected, **fields)


def _read_endpoints(
    table: RawTable, column_indices: tuple[int, int], options: ReadOptions
) -> tuple[Ids, np.ndarray, np.ndarray, np.ndarray]:
    """Return the ids, each edge's source and target, and the rows of ``table`` that have both ids."""
    columns = list(map(table.get_column, column_indices))

    def index_rows(rows: np.ndarray) -> tuple[Ids, np.ndarray, np.ndarray]:
        if not len(rows) and not any(map(len, table.declared_nodes)):
            message = f"There are no edges in {table.name}"
            raise (
                InputError(f"{message}: every row lacks an id.") if len(columns[0]) else EmptyInputError(f"{message}.")
            )
        id_columns = [*(_take_rows(column, rows) for column in columns), *table.declared_nodes]
        return index_nodes(id_columns, bool(options.bipartite), bool(options.literal_ids), options.known_ids)

    rows = np.flatnonzero(map_chunks(_has_id, columns[0]) & map_chunks(_has_id, columns[1]))
    ids, source, target = index_rows(rows)
    validate_node_count(table.name, len(ids))
    if ids.values.dtype == object and len(rows) and not options.literal_ids:
        if not table.declared_nodes and (is_placeholder := find_placeholders(ids, options.known_ids)).any():
            rows = rows[~(is_placeholder[source] | is_placeholder[target])]
            ids, source, target = index_rows(rows)
        if ids.values.dtype == object:
            check_string_ids(table, ids, (source, target), rows, options.known_ids)
    if options.bipartite is None:
        check_id_spaces(table, column_indices, ids, source, target)
    return Ids(ids.values, ids.sides, table.symbols) if table.symbols else ids, source, target, rows


def _take_rows(cells: pa.Array, rows: np.ndarray) -> pa.Array:
    return cells if len(rows) == len(cells) else cells.take(rows)


def _has_id(cells: pa.Array) -> np.ndarray:
    if len(cells) < 16 and is_string_array(cells):  # Arrow's call overhead would dominate
        return np.array([bool(text and text.strip()) for text in cells.to_pylist()], dtype=bool)
    if pa.types.is_integer(cells.type) and not cells.null_count:
        return np.ones(len(cells), dtype=bool)
    if is_string_array(cells):
        has_id = pc.and_not(pc.binary_length(cells).cast(pa.bool_()), pc.utf8_is_space(cells))
        return (has_id.fill_null(False) if has_id.null_count else has_id).to_numpy(zero_copy_only=False)
    return ~pc.is_null(cells, nan_is_null=True).to_numpy(zero_copy_only=False)
