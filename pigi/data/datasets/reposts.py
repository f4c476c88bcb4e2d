"""``dataset=weibo``: locate or download a repost log, cache the parsed table, and select a subset."""

import gzip
import logging
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from linkpred.runtime.atomic_write import write_atomically
from linkpred.runtime.errors import InputError
from linkpred.runtime.pair_keys import pack_pairs, unpack_pairs
from linkpred.runtime.validation import validate_positive_integer
from pigi.data.datasets.aminer_reposts import read_aminer_reposts
from pigi.data.datasets.ced import CITATION, read_ced
from pigi.data.datasets.dataset import Dataset
from pigi.data.datasets.download import DownloadError, find_file, find_local_copy, read_download, resolve_path

logger = logging.getLogger(__name__)

AMINER_FILE, CED_DIRECTORY, CED_TABLE = "total.txt", "CED_Dataset", "weibo_ced.csv.gz"
CED_ARCHIVE = "Chinese_Rumor_Dataset-c1178d8cfd4c245c296889a51fc252b17c9037c5.zip"
CED_MAX_EDGES = 200_000  # training cost follows the user count, which is 104,000 here and 1,067,000 in the full log
AMINER_MAX_EDGES = 1_054_196  # the PI-IGI paper's edge count


def weibo(data_dir: str, path: str | None, url: str, max_edges: int | str | None) -> Dataset:
    """Return Weibo reposts among the most active users: the CED log, or AMiner's ``total.txt`` if the user has it.

    Args:
        data_dir: The directory of the download and of the cached table.
        path: The CED archive, its extracted directory, the cached table, or ``total.txt``. None searches ``data_dir``.
        url: The address of the CED archive.
        max_edges: The maximum number of distinct user pairs. ``"auto"`` depends on the log; None keeps all rows.

    Raises:
        InputError: An argument or a file is invalid, or the download failed.
    """
    if max_edges not in ("auto", None):
        validate_positive_integer("dataset.max_edges", max_edges)
    names = [AMINER_FILE] if path is None else [AMINER_FILE, CED_TABLE, CED_ARCHIVE]
    if local_copy := find_local_copy(path, data_dir, *names):
        read = _choose_reader(local_copy)
        reposts, is_aminer = read(local_copy), read is read_aminer_reposts
    else:
        reposts, is_aminer = _load_ced(resolve_path(data_dir), url), False
    if not is_aminer:
        logger.info("The authors of this dataset ask you to cite: %s.", CITATION)
    if max_edges == "auto":
        max_edges = AMINER_MAX_EDGES if is_aminer else CED_MAX_EDGES
    if max_edges is not None:
        reposts = _select_most_active_users(reposts, int(max_edges))
    pa.default_memory_pool().release_unused()  # or the full log's buffers would add to the peak memory of training
    return Dataset(f"Weibo reposts ({'AMiner' if is_aminer else 'CED'})", reposts)


def _choose_reader(path: Path) -> Callable[[Path], pa.Table]:
    if path.is_dir():
        return read_ced
    try:
        with pa.input_stream(path) as stream:
            first_bytes = stream.read(16)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error}") from None
    if first_bytes.startswith(b"PK") or path.suffix == ".zip":
        return read_ced
    return _read_table if b"source" in first_bytes else read_aminer_reposts


def _load_ced(data_directory: Path, url: str) -> pa.Table:
    """Return the cached table, or else parse the extracted or downloaded archive and cache the result."""
    if table_path := find_file(data_directory, CED_TABLE):
        try:
            return _read_table(table_path)
        except InputError as error:
            logger.warning("Ignoring the cached table: %s", error)
    download_path = data_directory / CED_ARCHIVE
    source = find_file(data_directory, CED_DIRECTORY, CED_ARCHIVE) or download_path
    try:
        reposts = read_download(url, download_path, read_ced) if source == download_path else read_ced(source)
    except DownloadError as error:
        raise InputError(
            f"{error}\nWithout a network, use dataset=weibo_synthetic (a generated log of the paper's size) or "
            "dataset=college (a small real log that is installed with the package)."
        ) from None
    try:
        with write_atomically(data_directory / CED_TABLE) as temporary_path, gzip.open(temporary_path, "wb", 1) as file:
            pyarrow.csv.write_csv(reposts, file)
    except OSError as error:
        logger.warning("Could not cache the parsed table in %s: %s", data_directory, error)
    return reposts


def _read_table(path: Path) -> pa.Table:
    column_types = {"source": pa.string(), "target": pa.string(), "time": pa.int64()}
    options = pyarrow.csv.ConvertOptions(include_columns=list(column_types), column_types=column_types)
    try:
        table = pyarrow.csv.read_csv(path, convert_options=options)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is not a complete CSV table of source, target and Unix time: {error}") from None
    if not len(table):
        raise InputError(f"{path} holds no reposts.")
    return table


def _select_most_active_users(reposts: pa.Table, max_edges: int) -> pa.Table:
    """Return the rows among the largest prefix of users that has at most ``max_edges`` distinct pairs.

    Users are ordered by their number of reposts, made and received, and then by id.
    """
    endpoints = pa.concat_arrays(reposts["source"].chunks + reposts["target"].chunks).dictionary_encode()
    users = endpoints.indices.to_numpy()
    users_by_activity = np.lexsort((pc.rank(endpoints.dictionary).to_numpy(), -np.bincount(users)))
    ranks = np.argsort(users_by_activity).astype(np.int32)[users].reshape(2, -1)
    low_ranks, high_ranks = ranks.min(0), ranks.max(0)
    edge_keys = pack_pairs(high_ranks, low_ranks)[high_ranks != low_ranks]
    edge_keys.sort()
    edge_keys = edge_keys[np.diff(edge_keys, prepend=-1) > 0]
    if len(edge_keys) <= max_edges:
        return reposts
    # An edge is included with its higher-ranked user, so the first excess edge gives the first excluded rank.
    subset = reposts.filter(high_ranks < unpack_pairs(edge_keys[max_edges])[0])
    logger.info(
        "Kept %s of %s reposts: those among the most active users, up to %s edges. dataset.max_edges=null keeps all.",
        f"{len(subset):,}", f"{len(reposts):,}", f"{max_edges:,}",
    )  # fmt: skip
    return subset
