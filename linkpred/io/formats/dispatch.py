"""Detection of a source's format, by its first bytes or else by its extension, and dispatch to its reader."""

import os
import re
from dataclasses import replace
from typing import Any

from linkpred.io.formats import biogrid, documents, files, networks, objects, workbook
from linkpred.io.formats.delimited import read_delimited
from linkpred.io.options import ReadOptions
from linkpred.io.raw_table import RawTable
from linkpred.runtime.errors import InputError

_COMMENTS = rb"(?:\s|[#%].*\n)*+"
_NEIGHBOR_LINE = rb"[\w.@-]+:(?:[ \t][^\n:]*+)?(?:\n++|\Z)"
_SIGNATURES = {
    "Parquet": rb"PAR1[^\0]{,4096}\0",
    "Feather": rb"ARROW1\0\0",
    "Excel": rb"PK\x03\x04|\xd0\xcf\x11\xe0",
    "Matrix Market": rb"%%?MatrixMarket",
    "Pajek": _COMMENTS + rb"\*(?:vertices|network)\b",
    "GML": _COMMENTS + rb"(?:(?:creator|version)\b.*\s+)*graph\s*\[",
    "GraphML": rb"(?s)\s*(?=<).*<graphml\b",
    "GEXF": rb"(?s)\s*(?=<).*<gexf\b",
    "JSON": rb'\s*(?:\[\s*[\[{]|\[\s*\]\s*\Z|\{\s*"[^"]*"\s*:)',
    # The comments that networkx.write_adjlist writes, or lines such as "a: b c"
    "adjacency list": rb"#.*\n+# GMT \w{3} \w{3} |(?:%s){30}|(?:%s){2,}+\Z" % (_NEIGHBOR_LINE, _NEIGHBOR_LINE),
    "BioGRID": biogrid.SIGNATURE,
    # The remaining formats have no reader, and are listed so that they are not misread as edge lists.
    "XML or HTML": rb"\s*<(?:\?xml|!doctype|html)",
    "DOT": rb"\s*(?:strict\s+)?(?:di)?graph\b[^\n,]*\s*\{",
    "GDF": rb"nodedef>",
    "DIMACS": rb"(?:c\b.*\s+)*p (?:edge|sp|col) \d+ \d+",
    "UCINET DL": rb"dl\s+n\s*=",
    "NumPy": rb"\x93NUMPY",
    "MATLAB": rb"MATLAB \d\.\d MAT-file",
    "HDF5": rb"\x89HDF",
    "SQLite": rb"SQLite format 3\0",
    "pickle": rb"\x80[\x02-\x05]",
    "RAR": rb"Rar!\x1a",
    "tar": rb"(?s:.{257})ustar[ \0]",
    "Git LFS pointer": rb"version https://git-lfs",
}
_FORMATS_BY_EXTENSION = {"mtx": "Matrix Market", "sif": "SIF", "adjlist": "adjacency list", "adj": "adjacency list"}
_BINARY_READERS = {  # XML declares its own encoding
    "Parquet": objects.read_arrow_file,
    "Feather": objects.read_arrow_file,
    "GraphML": documents.read_graphml,
    "GEXF": documents.read_gexf,
}
_TEXT_READERS = {
    None: read_delimited,
    "Matrix Market": networks.read_matrix_market,
    "Pajek": networks.read_pajek,
    "SIF": networks.read_sif,
    "adjacency list": networks.read_adjacency_list,
    "GML": documents.read_gml,
    "JSON": documents.read_json,
}


def read_source(source: Any, options: ReadOptions) -> RawTable:
    """Read a path, an open file or an in-memory object."""
    is_chunk_reader = type(source).__module__.startswith("pandas")  # has a read method, but yields DataFrames
    if isinstance(source, str | os.PathLike) or (hasattr(type(source), "read") and not is_chunk_reader):
        return _read_file(source, options)
    table = objects.read_object(source, options)
    options.validate_format(table.name, None)
    return table


def _read_file(source: Any, options: ReadOptions) -> RawTable:
    name, member_name, contents = files.load_file(source, options.organism)
    data, encoding = (contents.encode(), None) if isinstance(contents, str) else (contents, options.encoding)
    format_name = _detect_format(member_name, data)
    if format_name is None and encoding:  # UTF-16 hides the signature
        data, encoding = files.to_utf8(name, data, encoding), None
        format_name = _detect_format(member_name, data)
    options.validate_format(name, format_name)
    if format_name == "BioGRID" and "source" in options.columns and not (options.organism or options.evidence):
        format_name = None  # the user selects the endpoints, as in any table

    if format_name in _BINARY_READERS:
        return _BINARY_READERS[format_name](name, data, options)
    if format_name in _TEXT_READERS:
        return _TEXT_READERS[format_name](name, files.to_utf8(name, data, encoding), options)
    if format_name == "BioGRID":
        return biogrid.read_biogrid(name, member_name, files.to_utf8(name, data, encoding), options)
    if format_name == "Excel":
        data = files.to_utf8(name, workbook.convert_to_csv(name, data, options.sheet), None)
        return read_delimited(name, data, replace(options, delimiter=options.delimiter or ","))
    raise InputError(
        f"{name} is in the {format_name} format, which is not supported. Save it as CSV with one edge on each row."
    )


def _detect_format(name: str, data: bytes) -> str | None:
    """Return None for delimited text."""
    head = data[:65536].removeprefix(b"\xef\xbb\xbf").replace(b"\r", b"\n")
    matches = (
        format_name for format_name, signature in _SIGNATURES.items() if re.match(signature, head, re.IGNORECASE)
    )
    return next(matches, _FORMATS_BY_EXTENSION.get(name.rpartition(".")[2].lower()))
