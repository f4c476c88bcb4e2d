"""Locate a dataset's file on disk, or download and validate it."""

import logging
import re
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from linkpred.runtime.atomic_write import remove_temporary_files, write_atomically
from linkpred.runtime.errors import InputError

logger = logging.getLogger(__name__)

TIMEOUT_SECONDS = (10, 30)  # to connect, and between two received chunks
RETRY_COUNT = 3
CHUNK_BYTES = 2**16


class DownloadError(InputError):
    """No valid copy of a file could be downloaded."""


def resolve_path(path: object) -> Path:
    """Return a path setting as an absolute path. Hydra passes a name such as 2024 as an integer."""
    return Path(str(path)).expanduser().absolute()


def find_file(directory: Path, *names: str) -> Path | None:
    """Return the first of ``names``, optionally gzipped, in ``directory`` or in one of its direct subdirectories."""
    patterns = [f"{parent}{name}{suffix}" for parent in ("", "*/") for name in names for suffix in ("", ".gz")]
    return next((match for pattern in patterns for match in sorted(directory.glob(pattern))), None)


def find_local_copy(path: str | None, data_dir: str, *names: str) -> Path | None:
    """Return the first of ``names`` under ``path`` (default: ``data_dir``), or else ``path`` itself."""
    if path is None:
        return find_file(resolve_path(data_dir), *names)
    if not resolve_path(path).exists():
        raise InputError(f"dataset.path does not exist: {path}")
    return find_file(resolve_path(path), *names) or resolve_path(path)


def fetch_file(
    path: str | None,
    data_dir: str,
    url: str,
    name: str,
    validate: Callable[[Path], None],
    preferred_names: Sequence[str] = (),
) -> Path:
    """Return a local copy with one of ``preferred_names`` or ``name``, or else download ``url`` as ``name``."""
    local_copy, download_path = find_local_copy(path, data_dir, *preferred_names, name), resolve_path(data_dir) / name
    if path is None and local_copy in (None, download_path):
        read_download(url, download_path, validate)
    return local_copy or download_path


def read_download[Result](url: str, download_path: Path, read: Callable[[Path], Result]) -> Result:
    """Return ``read(download_path)``, after downloading ``url`` if that file is missing or invalid.

    ``read`` validates the contents: it raises ``InputError`` unless the file is complete and of the expected format.
    Only a response that it accepts is saved. Concurrent processes share one download.
    """
    if download_path.exists():  # without the lock, so that a read-only data_dir works
        try:
            return read(download_path)
        except InputError as error:
            logger.warning("Downloading %s again: %s", download_path.name, error)
    try:
        download_path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(download_path.with_name(".lock")):
            try:
                return read(download_path)  # another process may have finished the download
            except InputError, FileNotFoundError:
                remove_temporary_files(download_path)
            with write_atomically(download_path) as temporary_path:
                return _download_with_retries(url, temporary_path, read)
    except (OSError, ValueError) as error:  # the base classes of requests' errors and of InputError
        raise DownloadError(
            f"Could not download {download_path.name}. Get it from {url} and put it in {download_path.parent}, "
            f"or set dataset.path to your copy or dataset.url to a mirror.\nCause: {error}"
        ) from None


def _download_with_retries[Result](url: str, path: Path, read: Callable[[Path], Result]) -> Result:
    import pooch

    download = pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), chunk_size=CHUNK_BYTES, timeout=TIMEOUT_SECONDS)
    results = []

    def download_and_validate(url: str, output_file: str, fetcher: pooch.Pooch) -> None:
        """Raising ValueError here makes pooch discard the response and retry."""
        logger.info("Downloading %s", url)
        download(url, output_file, fetcher)
        try:
            _verify_zip_checksums(Path(output_file))
            results.append(read(Path(output_file)))
        except InputError as error:
            raise InputError(str(error).replace(output_file, "the response")) from None

    path.unlink()  # pooch would take the empty placeholder for a finished download
    pooch.get_logger().setLevel(logging.WARNING)  # its messages name the temporary path
    # The registry has no hash: publishers regenerate their archives, so the bytes are not stable.
    fetcher = pooch.Pooch(path.parent, "", {path.name: None}, {path.name: url}, retry_if_failed=RETRY_COUNT)
    fetcher.fetch(path.name, downloader=download_and_validate)
    return results[0]


@contextmanager
def open_zip(path: Path) -> Iterator[zipfile.ZipFile]:
    """Open a zip archive, and raise ``InputError`` if it or a member that the block reads is damaged."""
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(f"{path} is not a complete zip archive: {error}") from None


def validate_zip(path: Path, member_pattern: str) -> None:
    """Raise ``InputError`` unless ``path`` is a zip archive with a member whose name matches ``member_pattern``."""
    with open_zip(path) as archive:
        if not any(re.search(member_pattern, name) for name in archive.namelist()):
            raise InputError(f"{path} has no member that matches {member_pattern!r}.")


def _verify_zip_checksums(path: Path) -> None:
    if zipfile.is_zipfile(path):
        with open_zip(path) as archive:
            if member := archive.testzip():
                raise InputError(f"{path} has a damaged member: {member}")
