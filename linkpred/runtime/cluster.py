"""A result table for many nodes or users, computed in blocks on a Ray cluster and written as Parquet parts.

The model and the parts are transferred through Ray's object store, so the nodes need no shared disk.
"""

import logging
import os
import pickle
import signal
import socket
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import pandas as pd

from linkpred.runtime.console import show_progress
from linkpred.runtime.errors import InputError
from linkpred.runtime.installation import hash_package_sources, require_extra
from linkpred.runtime.threads import get_thread_count, limit_threads

logger = logging.getLogger(__name__)

BlockFunction = Callable[[np.ndarray], pd.DataFrame]  # the result rows for a block of ids

PART_PATTERN = "part-[0-9]*.parquet"
BLOCKS_PER_WORKER, MAX_BLOCK_SIZE = 8, 100_000
MAX_RETRIES = 10  # of one block, whose worker or node died
CONNECT_TIMEOUT_SECONDS = 3
# Ray reads these at import. Despite its name, the first keeps it to the loopback address on any system.
LOCAL_CLUSTER_ENV = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
# If another service listens at the address, such as the dashboard, Ray would retry for over ten minutes.
CONNECT_TIMEOUT_ENV = {
    "RAY_gcs_server_port_wait_time_s": "1",
    "RAY_gcs_rpc_server_connect_timeout_s": str(CONNECT_TIMEOUT_SECONDS),
    "RAY_py_gcs_connect_timeout_s": str(CONNECT_TIMEOUT_SECONDS),
}
_FILE_EXTENSIONS = ".csv", ".tsv", ".json", ".jsonl", ".gz"
_ADDRESS_HINT = "Give the address that `ray start --head` printed, or use --ray local."


def validate_arguments(address: str, directory: Path | None) -> Path:
    """Validate the arguments of ``write_parts`` before a large file is read, and return the resolved directory."""
    require_extra("ray", "ray", "--ray")
    if directory is None or str(directory) == "-" or directory.suffix.lower() in _FILE_EXTENSIONS:
        raise InputError("--ray writes a directory of Parquet parts. Name it with -o DIRECTORY.")
    directory = directory.expanduser().resolve()
    _validate_directory(directory)
    if address not in ("local", "auto"):
        _check_connection(address)
    return directory


def write_parts(address: str, compute_rows: BlockFunction, ids: np.ndarray, directory: Path) -> None:
    """Write ``compute_rows(ids)`` as parts that are in order by name. Old parts are replaced at the end."""
    with tempfile.TemporaryDirectory(prefix=f".{directory.name}.", dir=directory.parent) as temporary_directory:
        new_directory, total_row_count = Path(temporary_directory, "new"), 0
        empty_path = Path(temporary_directory, "empty")
        new_directory.mkdir()
        with _connect_to_cluster(address):
            for block_index, row_count, content in _compute_parts(compute_rows, ids):
                # An empty table loses the types of its text columns, so it is written only if all parts are empty.
                path = new_directory / f"part-{block_index:05}.parquet" if row_count else empty_path
                path.write_bytes(content)
                total_row_count += row_count
        if not total_row_count:
            empty_path.rename(new_directory / "part-00000.parquet")
        try:
            _validate_directory(directory)
        except InputError as error:  # another file was created there during the run
            recovery_name = Path(temporary_directory).name.lstrip(".") + ".new"
            recovery_directory = new_directory.rename(directory.with_name(recovery_name))
            raise InputError(f"{error} The new parts are in {recovery_directory}.") from None
        if directory.exists():
            new_directory.chmod(directory.stat().st_mode)
            directory.rename(Path(temporary_directory, "old"))
        new_directory.rename(directory)
    logger.info("Rows written to %s: %s.", directory, f"{total_row_count:,}")


def _validate_directory(directory: Path) -> None:
    if not directory.parent.is_dir():
        raise InputError(f"Cannot write {directory}: there is no directory {directory.parent}.")
    if directory.is_mount() or directory == Path.cwd():
        raise InputError(f"Cannot replace {directory}, which is in use. Name a new directory in it.")
    if directory.exists() and not (
        directory.is_dir() and all(path.match(PART_PATTERN) for path in directory.iterdir())
    ):
        raise InputError(
            f"Cannot write {directory}: it holds something other than Parquet parts. Name a new directory."
        )


def _check_connection(address: str) -> None:
    """Fails immediately if nothing listens at ``address``, without importing Ray."""
    try:
        url = urlsplit(address if "://" in address else f"//{address}")
        if not url.hostname or not url.port:
            raise ValueError
        socket.create_connection((url.hostname, url.port), CONNECT_TIMEOUT_SECONDS).close()
    except ValueError:
        raise InputError(f"--ray takes local, auto, HOST:PORT or ray://HOST:PORT, got {address!r}.") from None
    except OSError as error:
        raise InputError(
            f"No Ray cluster is listening at {address} ({error.strerror or error}). {_ADDRESS_HINT}"
        ) from None


def without_api_server() -> AbstractContextManager[Any]:
    """Even with the dashboard and statistics off, that process of a head node queries cloud metadata services.

    Ray has no option to disable it, and tasks do not need it.
    """
    from unittest import mock

    return mock.patch("ray._private.node.Node.start_api_server")


@contextmanager
def _connect_to_cluster(address: str) -> Iterator[None]:
    is_local = address == "local"
    for name, value in (LOCAL_CLUSTER_ENV if is_local else CONNECT_TIMEOUT_ENV).items():
        os.environ.setdefault(name, value)
    import ray

    options: dict[str, Any] = {"include_dashboard": False, "num_cpus": get_thread_count()} if is_local else {}
    sigterm_handler = signal.getsignal(signal.SIGTERM)
    try:
        try:
            with without_api_server():
                ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
        except (ConnectionError, RuntimeError, ValueError) as error:
            raise InputError(f"Could not connect to the Ray cluster ({address}): {error}\n{_ADDRESS_HINT}") from None
        yield
    except ray.exceptions.RayError as error:
        if isinstance(cause := getattr(error, "cause", None), InputError):
            raise cause from None
        raise InputError(
            f"The Ray cluster could not finish: {str(error).strip().splitlines()[-1]}\n"
            "Each node needs this version of pigi-linkpred, and memory for the full model."
        ) from None
    finally:
        ray.shutdown()
        signal.signal(signal.SIGTERM, sigterm_handler)  # ray.shutdown does not restore it


def _compute_parts(compute_rows: BlockFunction, ids: np.ndarray) -> Iterator[tuple[int, int, bytes]]:
    """Yield each block's index, row count and Parquet bytes, in order of completion."""
    import ray

    # One multithreaded task per node, since one process per CPU would hold one model each.
    cpu_counts = [
        int(count) for node in ray.nodes() if node["Alive"] and (count := node["Resources"].get("CPU", 0)) >= 1
    ]
    if not cpu_counts:
        logger.warning("The cluster has no CPUs yet. Waiting for a worker to join.")
    threads = min(cpu_counts, default=1)
    block_count = max(BLOCKS_PER_WORKER * max(sum(cpu_counts) // threads, 1), -(-len(ids) // MAX_BLOCK_SIZE))
    blocks = np.array_split(ids, max(min(block_count, len(ids)), 1))

    # Pickled here, because Ray would return read-only arrays, for which Numba compiles every kernel again.
    model = ray.put(np.frombuffer(pickle.dumps(compute_rows, pickle.HIGHEST_PROTOCOL), np.uint8))
    task = ray.remote(num_cpus=threads, max_retries=MAX_RETRIES)(_compute_part)
    index_by_task = {
        task.remote([model], hash_package_sources(), block, threads): block_index
        for block_index, block in enumerate(blocks)
    }
    with show_progress("Waiting for the cluster", len(blocks)) as advance:
        while index_by_task:
            (finished_task,), _ = ray.wait(list(index_by_task))
            row_count, content = ray.get(finished_task)
            yield index_by_task.pop(finished_task), row_count, content
            advance(1)


def _compute_part(model: list[Any], source_hash: str, block: np.ndarray, threads: int) -> tuple[int, bytes]:
    """``model`` is wrapped in a list, so that Ray does not fetch it again for each block."""
    if source_hash != hash_package_sources():
        raise InputError(
            f"The node {socket.gethostname()} has another version of pigi-linkpred. Install the same version."
        )
    with limit_threads(threads):
        table = _load_function(*model)(block)
    return len(table), table.to_parquet(index=False)


@lru_cache(maxsize=1)
def _load_function(model: Any) -> BlockFunction:
    import ray

    return pickle.loads(ray.get(model))
