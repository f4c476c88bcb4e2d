"""The model directory: the model file, its lock, and the checkpoints of trainings."""

import logging
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import xxhash
from filelock import FileLock, Timeout

from linkpred.runtime.array_file import read_header_bytes
from linkpred.runtime.atomic_write import remove_temporary_files
from linkpred.runtime.errors import InputError
from pigi.data.log import Log
from pigi.settings import Settings
from pigi.store.schema import MODEL_FORMAT, Model, deserialize_model, serialize_model

logger = logging.getLogger(__name__)

MODEL_FILE = "model.safetensors"
CHECKPOINT_DIRECTORY = ".pigi-checkpoints"  # of trainings that have not saved their model yet

type Directory = str | os.PathLike[str]


def resolve_directory(directory: Directory) -> Path:
    return Path(directory).expanduser().resolve()


def has_model(directory: Directory) -> bool:
    return (resolve_directory(directory) / MODEL_FILE).is_file()


def require_model(directory: Directory) -> Path:
    """Return the path of the model file, or raise InputError if there is none."""
    if not has_model(directory):
        raise InputError(f"There is no model in {directory}. Create one with: pigi train model_dir={directory}")
    return resolve_directory(directory) / MODEL_FILE


def read_model_header(directory: Directory) -> bytes | None:
    """Return the header of the stored model, which identifies its contents, or None if there is no model."""
    if not has_model(directory):
        return None
    with require_model(directory).open("rb") as file:
        return read_header_bytes(file)


@contextmanager
def lock(folder: Directory) -> Iterator[None]:
    """Exclude other processes and threads from changing a stored model. Hold it from ``load`` to ``save``.

    It is reentrant, and ends with its process.

    Args:
        folder: The model directory.

    Raises:
        OSError: The lock file cannot be created.
    """
    file_lock = FileLock(resolve_directory(folder) / ".lock", is_singleton=True)
    try:
        guard = file_lock.acquire(timeout=1)
    except Timeout:
        logger.info("Waiting for another command to finish changing %s.", folder)
        guard = file_lock.acquire()
    with guard:
        yield


def load_model(directory: Directory) -> Model:
    return MODEL_FORMAT.read_file(require_model(directory), deserialize_model)


def save_model(model: Model, directory: Path) -> None:
    """Replace the stored model atomically, and delete the files that may hold removed users. Requires ``lock``."""
    try:
        metadata, arrays = serialize_model(model)
    except ValueError as error:
        raise InputError(f"The model was not saved to {directory}, because it could not be loaded: {error}.") from error
    remove_temporary_files(directory / MODEL_FILE)
    MODEL_FORMAT.write_file(directory / MODEL_FILE, metadata, arrays)
    _remove_inactive_checkpoints(
        directory / CHECKPOINT_DIRECTORY
    )  # last, so that a failed save leaves a training resumable


@contextmanager
def reserve_checkpoints(checkpoint_directory: Path | None, log: Log, settings: Settings) -> Iterator[Path | None]:
    """Yield the checkpoint directory of one training. Inside a model directory, it is locked against ``save_model``."""
    if checkpoint_directory is None or checkpoint_directory.name != CHECKPOINT_DIRECTORY:
        yield checkpoint_directory
        return
    digest = xxhash.xxh3_64(repr(settings).encode())  # the same training resumes from the same directory
    for column in vars(log).values():
        digest.update(column)
    run_directory = checkpoint_directory / digest.hexdigest()
    run_lock = FileLock(run_directory / f"{uuid.uuid4().hex}.lock")  # one per process, since DDP ranks share the run
    try:
        with lock(checkpoint_directory.parent):
            run_lock.acquire()
        yield run_directory
    finally:
        run_lock.release()


def _remove_inactive_checkpoints(checkpoint_directory: Path) -> None:
    active_runs = {path.parent for path in checkpoint_directory.glob("*/*.lock") if _is_locked(path)}
    for path in set(checkpoint_directory.glob("*/")) - active_runs if active_runs else [checkpoint_directory]:
        if path.exists():
            shutil.rmtree(path)


def _is_locked(path: Path) -> bool:
    try:
        with FileLock(path, blocking=False):
            return False
    except Timeout:
        return True
