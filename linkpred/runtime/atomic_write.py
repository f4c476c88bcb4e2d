"""Atomic file replacement: after any failure, the path holds the complete old file or the complete new one."""

import glob
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write, then fsync it and rename it to ``path``, keeping that file's permissions.

    The temporary file has its own directory, since some libraries create sibling files with random names.
    """
    with TemporaryDirectory(prefix=_get_temporary_prefix(path), dir=path.parent) as directory:
        temporary_path = Path(directory, path.name)
        temporary_path.touch()
        status = (path if path.is_file() else temporary_path).stat()
        yield temporary_path
        if os.name == "posix":
            with suppress(PermissionError):
                os.chown(temporary_path, status.st_uid if os.geteuid() == 0 else -1, status.st_gid)
        with temporary_path.open("rb+") as file:
            with suppress(PermissionError):  # some file systems have no permissions
                temporary_path.chmod(status.st_mode)
            os.fsync(file.fileno())
        temporary_path.replace(path)
    with suppress(OSError):  # fsync makes the rename durable; Windows cannot open a directory
        descriptor = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def remove_temporary_files(path: Path) -> None:
    """Delete the temporary files of killed writers of ``path``. The caller's lock must exclude running writers."""
    for directory in path.parent.glob(f"{glob.escape(_get_temporary_prefix(path))}*"):
        shutil.rmtree(directory)


def _get_temporary_prefix(path: Path) -> str:
    return f".draft.{path.name[:50]}."
