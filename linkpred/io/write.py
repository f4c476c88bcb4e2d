"""Writing of result tables to a terminal, a pipe or a file."""

import gzip
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from linkpred.runtime.atomic_write import write_atomically
from linkpred.runtime.console import escape_control_characters
from linkpred.runtime.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

_ROWS_PER_BLOCK = 2**16
_PARQUET_EXTENSIONS = (".parquet", ".pq")
# A leading sign or @ before a plain word or number, as in @ann and -12, calls no spreadsheet function.
_FORMULA = r"(?s)^[=\t\r]|^[-+@].*[^\pL\pN_. ]"
_SIGNED_NUMBER = r"^[-+][0-9.]+[eE][-+][0-9]+$"
# Other delimiters are quoted too: a spreadsheet may split on them, which could start a cell with a formula.
_NEEDS_QUOTES = r'^[#%]|[",;\t\r\n]'
_NEEDS_ESCAPING = f"^[-+@=]|{_NEEDS_QUOTES}"


def write_table(frame: pd.DataFrame, path: str | os.PathLike[str] | None = None) -> None:
    """Write a table to a file atomically, or to standard output: aligned on a terminal, as CSV in a pipe.

    Args:
        frame: The table. Its index is not written.
        path: None or ``"-"`` for standard output. The extension selects the format: ``.csv`` (also ``.txt`` or none),
            ``.tsv``, ``.jsonl`` or ``.json``, each with an optional ``.gz``, or ``.parquet``.

    Raises:
        InputError: ``check_output`` rejects ``path``, or writing fails.
    """
    if path is None or str(path) == "-":
        sys.stdout.writelines(_format_aligned(frame) if sys.stdout.isatty() else _format_delimited(frame))
        sys.stdout.flush()
        return
    path = check_output(path)
    try:
        with nullcontext(path) if _is_device(path) else write_atomically(path.resolve()) as temporary_path:
            if _get_extension(path) in _PARQUET_EXTENSIONS:
                dictionary_columns = [str(name) for name, dtype in frame.dtypes.items() if dtype.kind != "f"]
                frame.to_parquet(temporary_path, index=False, use_dictionary=dictionary_columns)
            else:
                open_file: Any = gzip.open if path.suffix.lower() == ".gz" else open
                with open_file(temporary_path, "wt", encoding="utf-8", newline="") as file:
                    file.writelines(_TEXT_FORMATS.get(_get_extension(path), _format_delimited)(frame))
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error


def check_output(path: str | os.PathLike[str], inputs: Iterable[Any] = (), *, is_directory: bool = False) -> Path:
    """Validate an output path before its contents are computed.

    Args:
        path: The output file; ``"-"`` is standard output.
        inputs: The files and directories that the command reads; ``"-"`` is standard input, and None is ignored.
        is_directory: ``path`` is a directory that will be replaced. Only the check against ``inputs`` applies.

    Returns:
        ``path``, with ``~`` expanded.

    Raises:
        InputError: Writing would destroy an input or a stored model, or ``write_table`` cannot write ``path``.
    """
    path = Path(path).expanduser()
    if str(path) == "-" or _is_device(path):
        return path
    for input_path in inputs:
        if input_path is not None and _is_within(input_path, path):
            raise InputError(f"Cannot write {path}: that would overwrite the input {input_path}.")
    if is_directory:
        return path
    if path.is_dir():
        raise InputError(f"Cannot write {path}: it is a directory. Name a file in it.")
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: there is no directory {path.parent}.")
    if _is_stored_model(path):
        raise InputError(f"Cannot write {path}: that would overwrite a stored model.")
    extension = _get_extension(path)
    is_parquet = extension in _PARQUET_EXTENSIONS and path.suffix.lower() != ".gz"
    if not (is_parquet or extension in _TEXT_FORMATS or extension[1:].isdecimal()):
        raise InputError(f"Cannot write {path}: its extension must be .csv, .tsv, .jsonl, .json or .parquet.")
    return path


def _is_device(path: Path) -> bool:
    return path.exists() and not path.is_file() and not path.is_dir()


def _is_within(input_path: Any, output_path: Path) -> bool:
    """Return whether ``input_path`` is ``output_path`` or lies under it. Inodes are compared, so links count."""
    try:
        if str(input_path) == "-":
            return os.path.samestat(os.fstat(sys.stdin.fileno()), output_path.stat())
        resolved_path = Path(input_path).expanduser().resolve()
        return any(map(output_path.samefile, (resolved_path, *resolved_path.parents)))
    except OSError:  # one of the two does not exist
        return False


def _is_stored_model(path: Path) -> bool:
    """Return whether ``path`` starts like a safetensors file: a 64-bit length, then a JSON header."""
    with suppress(OSError), path.open("rb") as file:
        return file.read(10)[4:] == b'\0\0\0\0{"'
    return False


def _get_extension(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _to_arrow(column: pd.Series) -> pa.Array:
    if column.dtype == object:  # may mix numbers and strings
        column = column.astype("string")
    array = pa.array(column, from_pandas=True)
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def _format_delimited(frame: pd.DataFrame, delimiter: str = ",") -> Iterator[str]:
    """Arrow's CSV writer quotes either every string or none, and that of pandas is several times slower."""
    yield delimiter.join(_escape_cells(pa.array(map(str, frame.columns), pa.string())).to_pylist()) + "\n"
    columns = [_to_arrow(column) for _, column in frame.items()]
    for start in range(0, len(frame), _ROWS_PER_BLOCK):
        block = (_escape_cells(column[start : start + _ROWS_PER_BLOCK]) for column in columns)
        lines = pc.binary_join_element_wise(*block, delimiter)
        yield pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0].as_py() + "\n"


def _escape_cells(column: pa.Array) -> pa.Array:
    """Return the cells as strings, with spreadsheet formulas escaped and with quotes where needed."""
    cells = column.cast(pa.string()).fill_null("")
    if pa.types.is_primitive(column.type) or not pc.any(pc.match_substring_regex(cells, _NEEDS_ESCAPING)).as_py():
        return cells
    encoded = cells.dictionary_encode()
    values = encoded.dictionary
    is_formula = pc.and_not(*(pc.match_substring_regex(values, pattern) for pattern in (_FORMULA, _SIGNED_NUMBER)))
    values = pc.if_else(is_formula, pc.binary_join_element_wise("'", values, ""), values)
    quoted_values = pc.binary_join_element_wise('"', pc.replace_substring(values, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(values, _NEEDS_QUOTES), quoted_values, values).take(encoded.indices)


def _format_records(frame: pd.DataFrame) -> Iterator[str]:
    encoder = json.JSONEncoder(ensure_ascii=False, default=str)
    for start in range(0, len(frame), _ROWS_PER_BLOCK):
        block = pa.Table.from_pandas(frame.iloc[start : start + _ROWS_PER_BLOCK], preserve_index=False)
        yield from map(encoder.encode, block.to_pylist())


def _format_aligned(frame: pd.DataFrame) -> Iterator[str]:
    from rich.cells import cell_len

    columns = []
    for name, column in frame.items():
        format_value = "{:.6g}".format if column.dtype.kind == "f" else str
        values = ("" if is_null else format_value(value) for value, is_null in zip(column, column.isna(), strict=True))
        cells = [escape_control_characters(cell) for cell in (str(name), *values)]
        width, is_numeric = max(map(cell_len, cells)), column.dtype.kind in "iuf"
        paddings = (" " * (width - cell_len(cell)) for cell in cells)
        columns.append([pad + cell if is_numeric else cell + pad for cell, pad in zip(cells, paddings, strict=True)])
    return ("  ".join(row).rstrip() + "\n" for row in zip(*columns, strict=True))


_TEXT_FORMATS: dict[str, Callable[[pd.DataFrame], Iterable[str]]] = {
    **dict.fromkeys((".csv", ".txt", ".out", ""), _format_delimited),
    ".tsv": lambda frame: _format_delimited(frame, "\t"),
    ".json": lambda frame: ["[", ",\n".join(_format_records(frame)), "]\n"],
    **dict.fromkeys((".jsonl", ".ndjson"), lambda frame: (record + "\n" for record in _format_records(frame))),
}
