"""The papers' published datasets, except Weibo.

In each function, ``path`` is the user's own copy: a file, or a directory that holds it. If it is None, the file is
looked up in ``data_dir`` and then downloaded from ``url``.
"""

import logging
import os
import re
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.csv

from linkpred.io.formats import organisms
from linkpred.runtime.errors import InputError
from pigi.data.datasets.dataset import Dataset
from pigi.data.datasets.download import fetch_file, find_file, find_local_copy, resolve_path, validate_zip

logger = logging.getLogger(__name__)

HYPERLINK_COLUMNS = ["SOURCE_SUBREDDIT", "TARGET_SUBREDDIT", "TIMESTAMP"]
TWITTER_FOLLOWS, TWITTER_INTERACTIONS = "graph_cb.txt", "interaction_list_all.txt"


def facebook(data_dir: str, path: str | None, url: str) -> Dataset:
    """Return Network Repository's fb-forum: posts by users in forums. Both are numbered from 1, so it is bipartite."""
    validate = partial(validate_zip, member_pattern=r"\.edges$")
    source = fetch_file(path, data_dir, url, "fb-forum.zip", validate, ["fb-forum.edges"])
    return Dataset("fb-forum", source, {"bipartite": True, "columns": "1,2,3"})


def soc(data_dir: str, path: str | None, url: str, parts: list[str]) -> Dataset:
    """Return SNAP's hyperlinks between subreddits, from the ``parts`` of the posts: body, title or both."""
    if not isinstance(parts, list) or not parts or not all(part in ("body", "title") for part in parts):
        raise InputError(f"dataset.parts must be [body], [title] or [body,title], got {parts!r}.")
    names = [f"soc-redditHyperlinks-{part}.tsv" for part in parts]
    paths = [fetch_file(path, data_dir, f"{url}/{name}", name, _validate_hyperlinks) for name in names]
    return Dataset("Reddit hyperlinks", pa.concat_tables(map(_read_hyperlinks, dict.fromkeys(paths))))


def _validate_hyperlinks(path: Path) -> None:
    with path.open("rb") as file:
        if not file.readline(1000).startswith(HYPERLINK_COLUMNS[0].encode()):
            raise InputError(f"{path} does not start with the column {HYPERLINK_COLUMNS[0]}.")
        has_rows = bool(file.read(1))
        file.seek(-1, os.SEEK_END)
        if not has_rows or file.read() != b"\n":
            raise InputError(f"{path} is truncated.")


def _read_hyperlinks(path: Path) -> pa.Table:
    """Read three columns only: 90% of the file is text features."""
    column_types = dict.fromkeys(HYPERLINK_COLUMNS, pa.string())
    try:
        return pyarrow.csv.read_csv(
            path,
            parse_options=pyarrow.csv.ParseOptions(delimiter="\t"),
            convert_options=pyarrow.csv.ConvertOptions(include_columns=HYPERLINK_COLUMNS, column_types=column_types),
        )
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is damaged, or is not one of SNAP's Reddit hyperlink files: {error}") from None


def twitter(data_dir: str, path: str | None, url: str) -> Dataset:
    """Return AMiner's Twitter-Dynamic-Net, in which a time is a snapshot number.

    The mentions are the log and the follows are its ``friends``. If only one of the two files exists, it is the log.
    """
    local_copy = find_local_copy(path, data_dir, TWITTER_INTERACTIONS, TWITTER_FOLLOWS)
    if local_copy is None or local_copy.is_dir():
        raise InputError(
            f"dataset=twitter requires a manual download. Get twitter_network.rar from {url}, unpack it, and put "
            f"{TWITTER_FOLLOWS} and {TWITTER_INTERACTIONS} in {local_copy or resolve_path(data_dir)}, "
            "or set dataset.path to their directory."
        )
    is_interactions = local_copy.name.startswith(TWITTER_INTERACTIONS)
    other_name = TWITTER_FOLLOWS if is_interactions else TWITTER_INTERACTIONS
    other_file = find_file(local_copy.parent if path else resolve_path(data_dir), other_name)
    if other_file is None:
        logger.warning("%s was not found, so only %s is read.", other_name, local_copy)
    source, friends = (other_file, local_copy) if other_file and not is_interactions else (local_copy, other_file)
    try:
        with pa.input_stream(source) as stream:
            first_row = stream.read(256).partition(b"\n")[0].split()
    except OSError as error:
        raise InputError(f"Cannot read {source}: {error}") from None
    return Dataset("Twitter-Dynamic-Net", source, {"columns": "1,2,3" if len(first_row) > 2 else "1,2"}, friends)


def biogrid(data_dir: str, path: str | None, url: str, release: str, organism: str | int, evidence: str) -> Dataset:
    """Return the ``evidence`` rows of one ``organism`` in a BioGRID ``release``, from its archive or its own file."""
    if not re.fullmatch(r"\d+\.\d+\.\d+", str(release)):
        raise InputError(f"dataset.release must be a release number such as 3.1.84, got {release!r}.")
    directory = resolve_path(path or data_dir)
    extracted_files = sorted(directory.glob(f"BIOGRID-ORGANISM-*-{release}.*"))
    names = [file.name for file in extracted_files if organisms.matches_organism(file.name, organism)]
    if len(set(map(organisms.parse_organism_name, names))) > 1:
        names = [organisms.select_file(str(directory), names, organism)]
    archives = [f"BIOGRID-ORGANISM-{release}.{file_format}.zip" for file_format in ("tab2", "tab3", "mitab")]
    validate = partial(validate_zip, member_pattern="BIOGRID-ORGANISM-")
    source = fetch_file(
        path, data_dir, f"{url}/BIOGRID-{release}/{archives[0]}", archives[0], validate, names + archives
    )
    name = f"BioGRID {release} ({organism})" if path is None else source.name
    return Dataset(name, source, {"organism": organism, "evidence": evidence})
