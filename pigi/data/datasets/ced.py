"""Parser of the CED Weibo dataset: one JSON array of reposts per cascade, in ``<index>_<post id>_<author id>.json``."""

import json
import logging
import re
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from linkpred.runtime.errors import InputError
from pigi.data.datasets.download import open_zip

logger = logging.getLogger(__name__)

CITATION = 'Song, Tu, Yang, Liu and Sun, "CED: Credible Early Detection of Social Media Rumors", arXiv:1811.04175, 2018'
UTC_OFFSET_SECONDS = 8 * 3600  # the dates are in China Standard Time
_CASCADE_NAME = re.compile(r"(^|/)(non-)?rumor-repost/[^/.][^/]*\.json$")  # excludes macOS's ._* files
_SCHEMA = pa.schema(dict.fromkeys(["source", "target", "date"], pa.string()))


def read_ced(path: Path) -> pa.Table:
    """Return the reposts in a zip archive or an extracted directory as source, target and Unix time, in time order.

    Self-loops, and reposts without a full date or with an unknown parent, are dropped.

    Raises:
        InputError: ``path`` is damaged or holds no reposts.
    """
    cascades = [_parse_cascade(path, name, contents) for name, contents in _read_cascade_files(path)]
    entries = pa.concat_tables([_SCHEMA.empty_table(), *cascades]).combine_chunks()
    local_times = pc.strptime(entries["date"], "%Y-%m-%d %H:%M:%S", "s", error_is_null=True).cast(pa.int64())
    reposts = entries.drop_columns("date").append_column("time", pc.subtract(local_times, UTC_OFFSET_SECONDS))
    reposts = reposts.drop_null().filter(pc.field("source") != pc.field("target"))
    if not len(reposts):
        raise InputError(f"{path} holds no reposts in CED_Dataset/rumor-repost or CED_Dataset/non-rumor-repost.")
    logger.info(
        "Parsed %s reposts from %s cascades; dropped %s (self-loop, incomplete date or unknown parent).",
        f"{len(reposts):,}", f"{len(cascades):,}", f"{len(entries) - len(reposts):,}",
    )  # fmt: skip
    return reposts.sort_by([(column, "ascending") for column in ("time", "source", "target")])


def _read_cascade_files(path: Path) -> Iterator[tuple[str, bytes]]:
    if path.is_dir():
        files = [file for file in path.rglob("*.json") if _CASCADE_NAME.search(file.as_posix())]
        yield from ((file.relative_to(path).as_posix(), file.read_bytes()) for file in files)
    else:
        with open_zip(path) as archive:
            yield from ((name, archive.read(name)) for name in archive.namelist() if _CASCADE_NAME.search(name))


def _parse_cascade(path: Path, name: str, contents: bytes) -> pa.Table:
    """The target of an entry is the author of its parent entry or, if ``parent`` is empty, of the original post."""
    try:
        entries = json.loads(contents)
        author_by_post = {entry["mid"]: entry["uid"] for entry in entries}
        author_by_post[""] = name.removesuffix(".json").rpartition("_")[2]
        columns = {
            "source": [entry["uid"] for entry in entries],
            "target": [author_by_post.get(entry["parent"]) for entry in entries],
            "date": [entry["date"] for entry in entries],
        }
        return pa.table(columns, _SCHEMA)
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"In {path}, {name} is not a JSON array of reposts with uid, mid, parent and date: {error!r}"
        ) from None
