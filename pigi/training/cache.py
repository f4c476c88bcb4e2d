"""A content-addressed cache of training stages, which the runs of a sweep share."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from filelock import FileLock

from linkpred.runtime.array_file import Arrays, FileFormat
from linkpred.runtime.errors import InputError
from linkpred.runtime.installation import hash_package_sources

logger = logging.getLogger(__name__)

LIBRARIES = ("lightning", "numba", "numpy", "scipy", "torch", "torch-geometric")
ENTRY_FORMAT = FileFormat("cache entry")
_cache_directory: ContextVar[Path | None] = ContextVar("cache_directory", default=None)


@contextmanager
def use_cache_directory(directory: Path | None) -> Iterator[None]:
    """Cache the stages of the trainings in this block in ``directory``. None disables the cache."""
    token = _cache_directory.set(directory)
    try:
        yield
    finally:
        _cache_directory.reset(token)


def get_active_cache_directory() -> Path | None:
    """Return the cache directory of the current context."""
    return _cache_directory.get()


def compute_fingerprint(*values: Any) -> str:
    """Hash the contents of arrays, the ``repr`` of other values, the source code and the library versions."""
    digest = xxhash.xxh3_128(repr([hash_package_sources(), *map(version, LIBRARIES)]).encode())
    for value in values:
        is_array = isinstance(value, np.ndarray)
        digest.update(repr([(value.dtype, value.shape) if is_array else value]).encode())
        digest.update(np.ascontiguousarray(value).data if is_array else b"")
    return digest.hexdigest()


def load_or_compute[Value](
    directory: Path | None,
    name: str,
    dependencies: tuple[Any, ...],
    compute: Callable[[], Value],
    to_arrays: Callable[[Value], Arrays],
    from_arrays: Callable[[Arrays], Value],
) -> Value:
    """Return ``compute()``, or its cached result for the same ``dependencies``.

    A process waits for another that is computing the same entry. A missing or damaged entry is recomputed.
    """
    if directory is None:
        return compute()
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / f"{name}-{compute_fingerprint(*dependencies)}.safetensors"
    with FileLock(path.with_suffix(".lock")):
        with suppress(OSError, InputError):
            value = ENTRY_FORMAT.read_file(path, lambda _, arrays: from_arrays(arrays))
            logger.info("Loaded the %s from the cache.", name)
            return value
        value = compute()
        try:
            ENTRY_FORMAT.write_file(path, {}, to_arrays(value))
        except OSError as error:
            logger.warning("The %s could not be cached: %s", name, error)
        return value
