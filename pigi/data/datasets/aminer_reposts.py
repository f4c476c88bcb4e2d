"""Parser of AMiner's Weibo ``total.txt``.

Each post has a header line, ``id time author count``, and a line of ``user time`` pairs, one per repost.
"""

import io
import logging
from collections.abc import Iterator
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from linkpred.runtime.errors import InputError

logger = logging.getLogger(__name__)

POSTS_PER_BATCH = 2000


class _Post(NamedTuple):
    author: int
    repost_line: str
    line_number: int


def read_aminer_reposts(path: Path) -> pa.Table:
    """Return the reposter, the post's author and the time of each repost. Malformed reposts are skipped with a warning.

    Raises:
        InputError: ``path`` is unreadable, has a malformed header line, or holds no reposts.
    """
    tables, skipped_lines = [], []
    for posts in batched(_read_posts(path), POSTS_PER_BATCH, strict=False):
        table, line_numbers = _parse_reposts(posts)
        tables.append(table)
        skipped_lines += line_numbers.tolist()
    if not sum(map(len, tables)):
        raise InputError(f"{path} holds no reposts.")
    if skipped_lines:
        logger.warning(
            "Skipped %s reposts in %s that are not a 'user time' pair; the first is on line %s.",
            f"{len(skipped_lines):,}", path, f"{min(skipped_lines):,}",
        )  # fmt: skip
    return pa.concat_tables(tables)


def _read_posts(path: Path) -> Iterator[_Post]:
    """Yield the posts that have reposts. Blank lines are ignored, and an empty repost line may be absent."""
    author = None
    try:
        with io.TextIOWrapper(pa.input_stream(path), "latin-1") as file:
            for line_number, line in enumerate(file, 1):
                if not (fields := line.split(maxsplit=4)):
                    continue
                # The fourth field is a count in a header line, and a time in a repost line.
                if author is not None and not (len(fields) == 4 and fields[3].isdecimal()):
                    yield _Post(author, line.strip(), line_number)
                    author = None
                elif len(fields) >= 3 and fields[2].isdecimal() and ":" not in "".join(fields[3:4]):
                    author = int(fields[2])
                else:
                    raise InputError(
                        f"{path}, line {line_number:,}: expected 'id time author count', got {line[:60]!r}."
                    )
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error}") from None


def _parse_reposts(posts: tuple[_Post, ...]) -> tuple[pa.Table, np.ndarray]:
    """Return the valid reposts, and the line number of each invalid one."""
    authors, lines, line_numbers = zip(*posts, strict=True)
    fields = pc.ascii_split_whitespace(pa.array(lines))
    offsets = fields.offsets.to_numpy()
    pair_counts, has_extra_field = np.divmod(np.diff(offsets), 2)
    user_indices = 2 * np.arange(pair_counts.sum()) + (has_extra_field.cumsum() - has_extra_field).repeat(pair_counts)
    users, times = fields.values.take(user_indices), fields.values.take(user_indices + 1)
    try:  # as ISO 8601, which parses faster than strptime
        users, times = users.cast(pa.int64()), pc.binary_replace_slice(times, 10, 11, "T").cast(pa.timestamp("s"))
    except pa.ArrowInvalid:
        users = pc.if_else(pc.match_substring_regex(users, r"^\d{1,18}$"), users, None).cast(pa.int64())
        times = pc.strptime(times, "%Y-%m-%d-%H:%M:%S", "s", error_is_null=True)
    table = pa.table({"source": users, "target": np.repeat(authors, pair_counts), "time": times})
    is_invalid = pc.or_(users.is_null(), times.is_null()).to_numpy(zero_copy_only=False)
    skipped_lines = [np.repeat(line_numbers, has_extra_field), np.repeat(line_numbers, pair_counts)[is_invalid]]
    return table.drop_null(), np.concatenate(skipped_lines)
