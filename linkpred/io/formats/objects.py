"""In-memory tables, matrices and graphs. No library is imported: the one that created the object is already loaded."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from linkpred.ids.normalization import to_string_id
from linkpred.io.edges import validate_node_count
from linkpred.io.options import ReadOptions
from linkpred.io.raw_table import RawTable
from linkpred.io.sniffing import matrix, names
from linkpred.runtime.errors import EmptyInputError, InputError

Edge = tuple[Any, Any, Mapping[Any, Any]]  # source, target, attributes


def read_object(source: Any, options: ReadOptions) -> RawTable:
    if _is_instance(source, "pandas", "DataFrame"):
        return _read_frame(source, options)
    if _is_instance(source, "networkx", "Graph"):
        edges = list(source.edges(data=True))
        return from_graph("the graph", dict(source.nodes(data=True)), edges, not source.is_directed(), options)
    if _is_instance(source, "scipy.sparse", "sparray") or _is_instance(source, "scipy.sparse", "spmatrix"):
        return _read_sparse_matrix(source, options)
    if _is_instance(source, "torch_geometric.data.data", "BaseData"):
        return _read_pyg_data(source, options)
    if hasattr(source, "__arrow_c_stream__") and hasattr(source, "columns"):
        return _read_arrow_table("the table", pa.table(source), options)
    if hasattr(source, "__array__") and np.ndim(source) == 2:
        return _read_array(np.asarray(source), options)
    if isinstance(source, dict) and source:
        has_columns = options.columns or names.has_endpoint_names(list(source))
        if all(isinstance(value, list | set) or (has_columns and _is_column(value)) for value in source.values()):
            return read_dict_of_lists("the dict", source, options)
    if isinstance(source, Iterable) and not isinstance(source, Mapping | bytes):
        return read_rows("the list", list(source), options)
    raise InputError(
        f"Cannot read edges from this {type(source).__name__}. Pass a path, a DataFrame, an (m, 2) array, "
        "a list of pairs, a NetworkX graph, a SciPy sparse matrix or a PyG Data."
    )


def read_arrow_file(name: str, data: bytes, options: ReadOptions) -> RawTable:
    import pyarrow.parquet as pq

    reader, is_parquet = pa.BufferReader(data), data.startswith(b"PAR1")
    try:
        table = pq.ParquetFile(reader).read() if is_parquet else pa.ipc.open_file(reader).read_all()
        table.validate(full=True)
        return _read_arrow_table(name, table, options)
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise InputError(f"{name} is a damaged {'Parquet' if is_parquet else 'Feather'} file: {error}") from None


def read_rows(name: str, rows: list[Any], options: ReadOptions) -> RawTable:
    """Read a list of tuples, of dicts, or of DataFrames or Arrow tables with the same columns."""
    if not rows:
        raise EmptyInputError(f"There are no edges in {name}.")
    row_types = set(map(type, rows))
    if row_types == {dict}:
        return from_columns(name, _collect_columns(rows))
    if all(hasattr(row_type, "columns") for row_type in row_types):
        return _read_chunks(rows, options)
    if not row_types <= {tuple, list} or len(set(map(len, rows))) > 1:
        for position, row in enumerate(rows, 1):
            if isinstance(row, str | bytes | Mapping) or not hasattr(row, "__len__") or len(row) != len(rows[0]):
                raise InputError(f"Expected {name} to hold pairs, all of one length, but item {position:,} is {row!r}.")
    if row_types <= {tuple, list} and len(rows[0]) == 3 and all(type(row[2]) is dict for row in rows):
        return from_columns(name, _collect_edge_columns(rows))  # as from networkx.Graph.edges(data=True)
    table = _build_table(name, [None] * len(rows[0]), lambda index: [row[index] for row in rows])
    return _reject_matrix(table, options) if len(rows) > 2 and tuple not in row_types else table


def read_dict_of_lists(name: str, lists: dict[Any, Any], options: ReadOptions) -> RawTable:
    """Read named columns, or else an adjacency list that maps each node to its neighbors."""
    if not options.columns and not names.has_endpoint_names(list(lists)):
        if all(map(names.is_standard_name, lists)):
            raise InputError(f"The keys {list(lists)} of {name} may be columns or nodes. Set the columns option.")
        return from_adjacency_rows(name, [[node, *neighbors] for node, neighbors in lists.items()])
    if len(set(map(len, lists.values()))) > 1:
        raise InputError(f"The columns of {name} must have one length, got {list(map(len, lists.values()))}.")
    return from_columns(name, lists)


def from_adjacency_rows(name: str, rows: list[list[Any]]) -> RawTable:
    """Each row is a node followed by its neighbors."""
    sources, targets = [row[0] for row in rows for _ in row[1:]], [node for row in rows for node in row[1:]]
    declared_nodes = (_to_arrow([row[0] for row in rows]).drop_null(),)
    return from_columns(name, {"source": sources, "target": targets}, declared_nodes=declared_nodes)


def from_columns(name: str, columns: dict[str, Any], **fields: Any) -> RawTable:
    return _build_table(name, list(columns), list(columns.values()).__getitem__, **fields)


def from_graph(
    name: str, nodes: Mapping[Any, Mapping[str, Any]], edges: list[Edge], undirected: bool, options: ReadOptions
) -> RawTable:
    """Convert a graph whose ``nodes`` map to their attributes. Each edge attribute becomes a column."""
    node_groups = [list(nodes)]
    if options.bipartite:
        sides = {node: {"0": 0, "1": 1}.get(str(attributes.get("bipartite"))) for node, attributes in nodes.items()}
        if None in sides.values() or any(
            {sides.get(source), sides.get(target)} != {0, 1} for source, target, _ in edges
        ):
            raise InputError(f"With the bipartite option, each edge of {name} must join bipartite=0 to bipartite=1.")
        node_groups = [[node for node in nodes if sides[node] == side] for side in (0, 1)]
        edges = [(edge[1], edge[0], edge[2]) if sides[edge[0]] else edge for edge in edges]
    declared_nodes = tuple(_to_arrow(group).drop_null() for group in node_groups)
    return from_columns(name, _collect_edge_columns(edges), declared_nodes=declared_nodes, undirected=undirected)


def _collect_columns(records: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """A missing weight is 1, as in NetworkX's algorithms."""
    defaults = {key: 1 if key == "weight" else None for record in records for key in record}
    return {key: [record.get(key, default) for record in records] for key, default in defaults.items()}


def _collect_edge_columns(edges: Sequence[Edge]) -> dict[str, list[Any]]:
    attributes = _collect_columns([edge[2] for edge in edges])
    attributes = {
        key: cells for key, cells in attributes.items() if not names.find_columns([key], names.SOURCE + names.TARGET)
    }
    return {"source": [edge[0] for edge in edges], "target": [edge[1] for edge in edges], **attributes}


def _is_column(value: Any) -> bool:
    return isinstance(value, tuple | range) or getattr(value, "ndim", 0) == 1


def _is_instance(source: Any, module_name: str, class_name: str) -> bool:
    return isinstance(source, getattr(sys.modules.get(module_name), class_name, ()))


def _build_table(name: str, column_names: Sequence[Any], get_values: Callable[[int], Any], **fields: Any) -> RawTable:
    return RawTable(name, column_names, cache(lambda index: _to_arrow(get_values(index))), **fields)


def _to_arrow(values: Any) -> pa.Array:
    try:
        if _is_instance(values, "pandas", "Series"):
            values = values.to_numpy() if isinstance(values.dtype, np.dtype) else values.array
        cells = values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values, from_pandas=True)
    except pa.ArrowException, OverflowError:  # mixed types, or integers wider than 64 bits
        cells = None
    if cells is None or pa.types.is_nested(cells.type) or isinstance(cells.type, pa.BaseExtensionType):
        import pandas as pd

        values = values.to_pylist() if isinstance(values, pa.ChunkedArray) else values
        return pa.array(
            [None if pd.isna(value) is True else to_string_id(value) for value in values], pa.large_string()
        )
    if pa.types.is_dictionary(cells.type):
        cells = cells.cast(cells.type.value_type)
    return cells.cast(pa.large_string()) if cells.type in (pa.null(), pa.string_view()) else cells


def _reject_matrix(table: RawTable, options: ReadOptions, row_labels: Sequence[Any] = ()) -> RawTable:
    """Return ``table`` unless it is a dense matrix. ``row_labels`` is a DataFrame's index, if that holds labels."""
    if "source" in options.columns or len(table.column_names) < 3 or names.has_endpoint_names(table.column_names):
        return table
    column_count = min(len(table.column_names), matrix.SAMPLE_SIZE)
    columns = [table.get_column(index)[: matrix.SAMPLE_SIZE].to_pylist() for index in range(column_count)]
    header = list(map(str, table.column_names))
    if len(row_labels):
        columns, header = [list(row_labels[: matrix.SAMPLE_SIZE]), *columns], ["", *header]
    rows = [list(map(str, row)) for row in zip(*columns, strict=True)]
    has_header = len(row_labels) or any(isinstance(name, str) for name in table.column_names)
    if matrix.is_matrix([header, *rows] if has_header else rows):
        raise InputError(
            f"Cannot read {table.name}: it looks like an adjacency or incidence matrix. Convert it to one edge "
            "on each row or to a scipy.sparse.csr_array. If it is an edge list, set the columns option."
        )
    return table


def _read_frame(frame: Any, options: ReadOptions) -> RawTable:
    if frame.empty:
        raise EmptyInputError("There are no edges in the DataFrame.")
    column_names, columns = zip(*frame.items(), strict=True)
    table = _build_table("the DataFrame", column_names, columns.__getitem__)
    return _reject_matrix(table, options, frame.index if frame.index.dtype.kind == "O" else ())


def _read_arrow_table(name: str, table: pa.Table, options: ReadOptions) -> RawTable:
    return _reject_matrix(_build_table(name, table.column_names, table.column), options)


def _read_chunks(chunks: list[Any], options: ReadOptions) -> RawTable:
    import pandas as pd

    frames = [chunk if isinstance(chunk, pd.DataFrame) else pa.table(chunk).to_pandas() for chunk in chunks]
    frames = [frame for frame in frames if not frame.empty] or frames[:1]
    for frame in frames:
        if set(frame.columns) != set(frames[0].columns):
            raise InputError(f"All DataFrames must have the columns {list(frames[0])}, but one has {list(frame)}.")
    return _read_frame(pd.concat(frames), options)


def _read_array(array: np.ndarray, options: ReadOptions) -> RawTable:
    row_count, width = array.shape
    table = _reject_matrix(_build_table("the array", [None] * width, lambda index: array[:, index]), options)
    is_edge_index = row_count == 2 and width > 2 and array.dtype.kind in "iu" and array.max() < 2**28
    if not options.columns and (width > 4 or is_edge_index):
        raise InputError(
            f"Expected an array with one row per edge, of shape (m, 2), got {array.shape}. Transpose an edge_index, "
            "pass an adjacency matrix as scipy.sparse.csr_array(array), or set the columns option."
        )
    return table


def _read_sparse_matrix(adjacency: Any, options: ReadOptions) -> RawTable:
    if adjacency.ndim != 2 or (adjacency.shape[0] != adjacency.shape[1] and not options.bipartite):
        raise InputError(
            f"An adjacency matrix must be square, got the shape {adjacency.shape}. "
            "If its rows and columns are different kinds of node, set the bipartite option."
        )
    validate_node_count("the matrix", max(adjacency.shape))
    adjacency = adjacency.astype(np.float64).tocsr()  # a copy, in which summing duplicates cannot overflow
    adjacency.sum_duplicates()
    adjacency.eliminate_zeros()
    entries = adjacency.tocoo()
    columns = {"source": entries.row.astype(np.int64), "target": entries.col.astype(np.int64), "weight": entries.data}
    declared_nodes = tuple(pa.array(np.arange(size)) for size in adjacency.shape[: 2 if options.bipartite else 1])
    return from_columns("the matrix", columns, declared_nodes=declared_nodes)


def _read_pyg_data(data: Any, options: ReadOptions) -> RawTable:
    name, edge_store, node_counts = f"the PyG {type(data).__name__}", data, []
    if _is_instance(data, "torch_geometric.data", "HeteroData"):
        edge_types = [edge_type for edge_type in data.edge_types if not edge_type[1].startswith("rev_")]
        if len(edge_types) != 1:
            raise InputError(f"{name} must have one edge type, got {edge_types}. Select one with edge_type_subgraph.")
        source_type, _, target_type = edge_types[0]
        if (source_type != target_type) != bool(options.bipartite):
            state = "off" if options.bipartite else "on"
            raise InputError(
                f"{name} links {source_type!r} to {target_type!r} nodes. Turn the bipartite option {state}."
            )
        edge_store = data[edge_types[0]]
        node_counts = [data[node_type].num_nodes or 0 for node_type in dict.fromkeys((source_type, target_type))]
    elif _is_instance(data, "torch_geometric.data", "Data") and not options.bipartite:
        node_counts = [data.num_nodes or 0]  # in a bipartite graph, it does not say which side a node is on
    try:
        source, target = edge_store.edge_index.cpu().numpy().astype(np.int64, copy=False)
    except AttributeError, ValueError:
        raise InputError(f"{name} has no edge_index.") from None
    columns = {"source": source, "target": target}
    for role, key in [("time", "t"), ("time", "time"), ("time", "edge_time"), ("weight", "edge_weight")]:
        has_attribute = key in edge_store and getattr(edge_store[key], "shape", None) == source.shape
        if has_attribute and (not _is_instance(data, "torch_geometric.data", "Data") or data.is_edge_attr(key)):
            columns[role] = edge_store[key].detach().cpu().double().numpy()
    return from_columns(name, columns, declared_nodes=tuple(pa.array(np.arange(count)) for count in node_counts))
