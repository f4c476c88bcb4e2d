"""Line-based network formats, which can declare nodes without edges: Matrix Market, Pajek, SIF and adjacency lists."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from linkpred.io.edges import validate_node_count
from linkpred.io.formats.delimited import read_delimited
from linkpred.io.formats.documents import select_node_ids
from linkpred.io.formats.objects import from_adjacency_rows, from_columns
from linkpred.io.options import ReadOptions
from linkpred.io.raw_table import RawTable
from linkpred.io.sniffing import lines, names
from linkpred.io.sniffing.cells import CellError, parse_numbers
from linkpred.runtime.errors import InputError

_MATRIX_SIZES = re.compile(rb"(?:\s|%.*\n)*+(\d{1,18})[ \t]+(\d{1,18})[ \t]+(\d{1,18})[ \t]*(?=\n|\Z)")
_MATRIX_OPTIONS = ReadOptions({"source": 1, "target": 2}, header=False, delimiter=" ", comments=True)
_split_pajek_line = re.compile(r'"[^"]*"|\S+').findall


def read_matrix_market(name: str, data: bytes, options: ReadOptions) -> RawTable:
    """The ids are the 1-based indices as written. SciPy's reader requires a banner that many such files lack."""
    sizes, banner = _MATRIX_SIZES.match(data), data[:100].partition(b"\n")[0].lower()
    if not sizes or b"complex" in banner:
        raise InputError(
            f"{name} is not a real Matrix Market matrix in coordinate form, which starts with three sizes."
        )
    *shape, entry_count = map(int, sizes.groups())
    if shape[0] != shape[1] and not options.bipartite:
        raise InputError(f"The matrix in {name} is not square. If it has two kinds of node, set the bipartite option.")
    table = read_delimited(name, b"\n" * sizes[0].count(b"\n") + data[sizes.end() :], _MATRIX_OPTIONS)
    if len(table.get_column(0)) != entry_count:
        raise InputError(f"{name} declares {entry_count:,} entries, but has {len(table.get_column(0)):,}.")
    try:
        columns = [parse_numbers(table.get_column(index)) for index in range(min(3, len(table.column_names)))]
    except CellError as error:
        raise table.make_error(error.row, f"an entry {error.problem}.") from None
    for indices, size in zip(columns, shape, strict=False):
        if (is_outside := (indices < 1) | (indices > size) | (indices % 1 > 0)).any():
            raise table.make_error(
                int(is_outside.argmax()), f"the entry is outside the {shape[0]:,} by {shape[1]:,} matrix."
            )
    columns[:2] = (indices.astype(np.int64) for indices in columns[:2])
    columns = [column[columns[2] != 0] for column in columns] if len(columns) > 2 else columns
    zero_count, is_symmetric = entry_count - len(columns[0]), b"symmetric" in banner
    if is_symmetric and options.bipartite:  # only one triangle is stored, and the other holds different edges here
        is_off_diagonal, transposed = columns[0] != columns[1], [columns[1], columns[0], *columns[2:]]
        columns = [np.append(old, new[is_off_diagonal]) for old, new in zip(columns, transposed, strict=True)]
    node_counts = [validate_node_count(name, size) for size in shape[: 2 if options.bipartite else 1]]
    return from_columns(
        name,
        dict(zip(("source", "target", "weight"), columns, strict=False)),
        declared_nodes=tuple(pa.array(np.arange(count) + 1) for count in node_counts),
        undirected=is_symmetric,
        dropped={"zeros": zero_count},
    )


def read_sif(name: str, data: bytes, options: ReadOptions) -> RawTable:
    """Each line is an isolated node, or a node, a relation and any number of neighbors."""
    rows, separator = [], "\t" if b"\t" in data else None
    for line_number, line in _iterate_lines(data, comment_prefix="# "):
        words = [word for word in line.split(separator) if word.strip()]
        if len(words) == 2:
            raise InputError(
                f"{name}, line {line_number:,}: expected a node, a relation and a node, got {line[:80]!r}."
            )
        rows.append(words[:1] + words[2:])
    return from_adjacency_rows(name, rows)


def read_adjacency_list(name: str, data: bytes, options: ReadOptions) -> RawTable:
    """Each line is a node, an optional colon, and any number of neighbors."""
    text = "\n".join(line for _, line in _iterate_lines(data, comment_prefix="#"))
    if re.search(r"(?m) \{.*\}$|^\(.*, ", text):
        raise InputError(
            f"{name} has tuple ids or edge attributes, which an adjacency list cannot have. Save it as GraphML."
        )
    text = re.sub(r"(?m)^(\S+) ?:(?:[ \t]+|$)", "\\1\x1f", text)
    delimiter = options.delimiter or next(filter(text.__contains__, "\t;,"), " ")
    delimiter = lines.parse_delimiter(delimiter)
    rows = (line.replace("\x1f", delimiter).split(delimiter) for line in text.split("\n"))
    return from_adjacency_rows(name, [words for row in rows if (words := list(filter(str.strip, row)))])


def read_pajek(name: str, data: bytes, options: ReadOptions) -> RawTable:
    """NetworkX's reader misreads neighbor lists, mixed sections, and vertices that have no line."""
    sizes, labels, edges, arcs = _parse_pajek(name, data)
    vertices = np.arange(1, validate_node_count(name, sum(sizes[:1])) + 1)
    nodes = pa.array(
        select_node_ids(name, {v: labels.get(v, str(v)) for v in vertices.tolist()}) if labels else vertices
    )
    rows = edges + arcs
    if arcs and not options.bipartite:  # among arcs, an edge is one arc each way
        rows += [(target, source, *attributes) for source, target, *attributes in edges]
    endpoints = np.array([row[:2] for row in rows], np.int64).reshape(-1, 2) - 1
    declared_nodes: tuple[pa.Array, ...] = (nodes,)
    if options.bipartite:
        endpoints.sort()
        if len(sizes) < 2 or (endpoints[:, 0] >= sizes[1]).any() or (endpoints[:, 1] < sizes[1]).any():
            raise InputError(f"{name} is not a two-mode Pajek network. Turn the bipartite option off.")
        declared_nodes = (nodes[: sizes[1]], nodes[sizes[1] :])
    columns = {"source": nodes.take(endpoints[:, 0]), "target": nodes.take(endpoints[:, 1])}
    if any(row[2] for row in rows):
        columns["weight"] = [row[2] or "1" for row in rows]
    if any(row[3] for row in rows):
        columns["time"] = [row[3] for row in rows]
    return from_columns(name, columns, declared_nodes=declared_nodes, undirected=not arcs)


def _parse_pajek(name: str, data: bytes) -> tuple[list[int], dict[int, str], list[Any], list[Any]]:
    """Return the ``*Vertices`` sizes, the labels, and the edges and the arcs as (source, target, weight, time)."""
    sizes, labels, edges, arcs, section = list[int](), {}, list[Any](), list[Any](), ""

    def parse_vertex(word: str | int) -> int:
        if not 1 <= int(word) <= sizes[0]:
            raise ValueError
        return int(word)

    for line_number, line in _iterate_lines(data, comment_prefix="%"):
        links = edges if section.startswith("*edges") else arcs
        try:
            words = _split_pajek_line(re.sub(r"^\s*\d+:", "", line))  # a prefix such as "2:" names a relation
            first, *rest = (word.strip('"') for word in words)
            if first.startswith("*"):
                section = first.lower()
                if sizes and section in ("*partition", "*vector", "*permutation", "*cluster"):
                    break  # the sections of a project file that follow its network
                if section == "*vertices" and not sizes:
                    sizes = [int(rest[0]), *map(int, rest[1:2])]
                elif section not in ("*network", "*edges", "*arcs", "*edgeslist", "*arcslist", "*matrix"):
                    raise ValueError
                matrix_rows = iter(range(1, sizes[0] + 1) if sizes else ())
            elif section == "*vertices":
                labels[parse_vertex(first)] = next(iter(rest), first)
            elif section == "*matrix":
                source, values = next(matrix_rows), enumerate([first, *rest], 1 + sum(sizes[1:]))
                links += [(source, parse_vertex(target), value, None) for target, value in values if float(value)]
            elif section.endswith("list"):
                links += [(parse_vertex(first), parse_vertex(word), None, None) for word in rest]
            else:
                times = [value for key, value in zip(rest[2::2], rest[3::2], strict=False) if key in names.TIME]
                weight = rest[1] if rest[1:] and not rest[1].isalpha() and rest[1][0] != "[" else None
                links.append((parse_vertex(first), parse_vertex(rest[0]), weight, next(iter(times), None)))
        except ValueError, IndexError, StopIteration:
            raise InputError(f"{name}, line {line_number:,}: cannot read {line[:80]!r} as Pajek.") from None
    return sizes, labels, edges, arcs


def _iterate_lines(data: bytes, comment_prefix: str) -> Iterator[tuple[int, str]]:
    for line_number, line in enumerate(data.decode().split("\n"), 1):
        if line.strip() and not line.lstrip().startswith(comment_prefix):
            yield line_number, line
