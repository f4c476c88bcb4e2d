"""A versioned safetensors file of NumPy arrays and JSON metadata, with a checksum. Nothing is pickled."""

import json
import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from safetensors import SafetensorError
from safetensors.numpy import save_file

from linkpred.runtime.atomic_write import write_atomically
from linkpred.runtime.errors import InputError
from linkpred.runtime.growable_array import allocate_growable

type Metadata = dict[str, Any]
type Arrays = dict[str, np.ndarray]
type Migration = Callable[[Metadata, Arrays], None]

MAX_HEADER_BYTES = 100_000_000  # the limit of safetensors
_DTYPES = {"BOOL": "?"} | {f"{kind.upper()}{8 * size}": f"<{kind}{size}" for kind in "fiu" for size in (1, 2, 4, 8)}
_CORRUPTION_ERRORS = LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError


@dataclass(frozen=True)
class FileFormat:
    """One kind of file. Its header holds ``format`` (the version), ``facts`` (the metadata) and ``checksum``.

    Attributes:
        name: What error messages call such a file.
        migrations: ``migrations[i]`` converts the metadata and arrays of version ``i + 1`` to the next, inplace.
        allow_headerless: Read a file without these header keys as version 1, with empty metadata.
    """

    name: str
    migrations: Sequence[Migration] = ()
    allow_headerless: bool = False

    @property
    def version(self) -> int:
        return len(self.migrations) + 1

    def write_file(self, path: Path, metadata: Metadata, arrays: Mapping[str, np.ndarray]) -> None:
        """Replace ``path`` atomically. Raises OSError if it cannot be written."""
        metadata_json = json.dumps(metadata, default=np.generic.item)
        arrays = {key: np.asarray(array, order="C") for key, array in arrays.items()}
        checksum = compute_checksum(self.version, metadata_json, arrays)
        header = {"format": str(self.version), "facts": metadata_json, "checksum": checksum}
        try:
            with write_atomically(path) as temporary_path:
                save_file(arrays, temporary_path, header)
        except (SafetensorError, OSError) as error:
            raise OSError(f"Could not write the {self.name} to {path}: {error}") from None

    def read_file[Result](self, path: Path, deserialize: Callable[[Metadata, Arrays], Result]) -> Result:
        """Verify ``path``, migrate it to the current version, and return ``deserialize(metadata, arrays)``.

        The arrays are writable and growable.

        Raises:
            InputError: The version is newer, the checksum differs, or ``deserialize`` rejects the contents with a
                ValueError, LookupError, TypeError or AttributeError.
            OSError: ``path`` cannot be read.
        """
        try:
            with path.open("rb") as file:  # opened once, so that a concurrent replacement is not seen
                entries = json.loads(read_header_bytes(file))
                header = entries.pop("__metadata__", None)
                is_headerless = self.allow_headerless and not header
                version = 1 if is_headerless else int(header["format"])
                if version <= self.version:
                    arrays = _read_arrays(file, entries)
                    if not is_headerless and compute_checksum(version, header["facts"], arrays) != header["checksum"]:
                        raise ValueError("the checksum differs")
                    metadata = {} if is_headerless else json.loads(header["facts"])
                    for migrate in self.migrations[version - 1 :]:
                        migrate(metadata, arrays)
                    return deserialize(metadata, arrays)
        except _CORRUPTION_ERRORS as error:
            cause = f" ({str(error).rstrip('.')})" if type(error) in (ValueError, InputError) else ""
            raise InputError(
                f"{path} is damaged or is not a {self.name}{cause}. Restore it from a backup, or create it again."
            ) from error
        raise InputError(f"{path} has format {version}, and this version reads up to {self.version}. Upgrade pigi.")


def read_header_bytes(file: BufferedReader) -> bytes:
    """Return the JSON header. It contains the checksum, so it identifies the file's contents."""
    header_length = int.from_bytes(file.read(8), "little")
    return file.read(header_length) if header_length <= MAX_HEADER_BYTES else b""


def compute_checksum(version: int, metadata_json: str, arrays: Mapping[str, np.ndarray]) -> str:
    """Return the XXH3 of the metadata and of each array's key, dtype, shape and bytes, seeded by ``version - 1``."""
    checksum = xxhash.xxh3_64(metadata_json.encode(), seed=version - 1)
    for key, array in sorted(arrays.items()):
        checksum.update(f"{key} {array.dtype} {array.shape}".encode())
        checksum.update(array.data)
    return checksum.hexdigest()


def add_prefix(prefix: str, arrays: Mapping[str, np.ndarray]) -> Arrays:
    """Return ``arrays`` under the keys ``prefix/key``."""
    return {f"{prefix}/{key}": array for key, array in arrays.items()}


def pop_prefix(prefix: str, arrays: Arrays) -> Arrays:
    """Invert ``add_prefix``. The arrays leave ``arrays``, so that those which the caller copies are freed."""
    return {key[len(prefix) + 1 :]: arrays.pop(key) for key in list(arrays) if key.startswith(f"{prefix}/")}


def _read_arrays(file: BufferedReader, entries: dict[str, Any]) -> Arrays:
    """The reader of safetensors takes three times as long without huge pages, and allocates no extra capacity."""
    arrays, file_size = {}, os.fstat(file.fileno()).st_size
    for key, entry in sorted(entries.items(), key=lambda item: item[1]["data_offsets"]):
        start, stop = entry["data_offsets"]
        shape, dtype = tuple(entry["shape"]), np.dtype(_DTYPES[entry["dtype"]])
        if not stop - start == math.prod(shape) * dtype.itemsize <= file_size:
            raise ValueError(f"the array {key!r} does not fit in the file")
        arrays[key] = array = allocate_growable(shape, dtype) if shape else np.empty((), dtype)
        if file.readinto(array.reshape(-1).data) != array.nbytes:
            raise ValueError(f"the file ends within the array {key!r}")
    return arrays
