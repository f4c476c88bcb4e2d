"""Loading, decompression and decoding of a file's contents."""

import io
import os
import re
import sys
import zipfile
from importlib import import_module
from pathlib import Path
from typing import Any

from linkpred.io.formats import organisms
from linkpred.runtime.errors import InputError

_COMPRESSION_SIGNATURES = {
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh[1-9]1AY&SY",
    "lzma": rb"\xfd7zXZ",
    "zstd": rb"\(\xb5/\xfd",
}
_WORKBOOK_MEMBERS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}


def load_file(source: Any, organism: str | int | None) -> tuple[str, str, bytes | str]:
    """Return a name for messages, the name of the decompressed file or archive member, and its contents."""
    name, contents = _read_contents(source)
    if isinstance(contents, str):
        return name, name, contents
    try:
        return name, *_decompress_data(name, contents, organism)
    except InputError, MemoryError:
        raise
    except Exception as error:  # each decompressor has its own exception types
        raise InputError(f"Cannot decompress {name}, which may be damaged or incomplete: {error}") from None


def to_utf8(name: str, data: bytes, encoding: str | None) -> bytes:
    """Return ``data`` as UTF-8 without a BOM, and with lines that end in ``\\n``."""
    if encoding or not data.isascii():
        data = _transcode_text(name, data, encoding or "UTF-8")
    if b"\0" in data:
        raise InputError(f"{name} is not {encoding or 'UTF-8'} text. If it is text, set the encoding option (utf-16?).")
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data


def _read_contents(source: Any) -> tuple[str, bytes | str]:
    if not isinstance(source, str | os.PathLike):
        return str(getattr(source, "name", "the open file")), source.read()
    if str(source) == "-":
        return "standard input", sys.stdin.buffer.read()
    name = os.fspath(source)
    try:
        return name, Path(name).expanduser().read_bytes()
    except FileNotFoundError, ValueError:  # the latter for a NUL character
        raise InputError(f"There is no file {name}.") from None
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror}.") from None


def _decompress_data(name: str, data: bytes, organism: str | int | None) -> tuple[str, bytes]:
    if data.startswith(b"PK\3\4"):
        archive = zipfile.ZipFile(io.BytesIO(data))
        if _WORKBOOK_MEMBERS.isdisjoint(archive.namelist()):
            member = _select_member(name, archive.namelist(), organism)
            return _decompress_data(member, archive.read(member), organism)
    for codec, signature in _COMPRESSION_SIGNATURES.items():
        if re.match(signature, data):
            return re.sub(r"(?i)\.(gz|bz2|xz|zst)$", "", name), import_module(f"compression.{codec}").decompress(data)
    return name, data


def _select_member(name: str, members: list[str], organism: str | int | None) -> str:
    members = [member for member in members if not re.search(r"(?i)/$|(^|/)(\.|__MACOSX|readme|licen[cs]e)", member)]
    if len(members) == 1:
        return members[0]
    if members and all(map(organisms.parse_organism_name, members)):
        return organisms.select_file(name, members, organism)
    listing = ", ".join(members[:10]) or "none"
    raise InputError(f"{name} must hold one data file, but holds {len(members)} ({listing}). Extract the one to read.")


def _transcode_text(name: str, data: bytes, encoding: str) -> bytes:
    try:
        return data.decode(encoding).replace("\ufeff", "").encode()
    except LookupError:
        raise InputError(f"The encoding option names no known encoding: {encoding!r}.") from None
    except UnicodeError as error:
        line_number = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise InputError(
            f"{name}, line {line_number:,}: the text is not {encoding}. "
            "Set the encoding option, such as cp1252 or utf-16."
        ) from None
