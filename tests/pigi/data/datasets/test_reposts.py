import logging
import random
import zipfile
from collections import Counter
from datetime import UTC, datetime, timedelta, timezone

import pytest

from linkpred.runtime.errors import InputError
from pigi.data.datasets import aminer_reposts, reposts
from tests.pigi.data.datasets.helpers import CED_ROOT, make_cascade, make_zip, read_rows

CHINA = timezone(timedelta(hours=8))
HEADER = "35 2012-09-01-10:00:00 4 250\n"
TIME, SECONDS = "2012-09-01-10:04:12", datetime(2012, 9, 1, 10, 4, 12, tzinfo=UTC).timestamp()


@pytest.fixture
def ced_rows(server):
    """Serve a generated CED archive with each irregularity of the real one, and return its expected rows."""
    rng, members, rows = random.Random(0), {}, []
    users = [*map(str, range(10**9, 10**9 + 30)), "007", "7", "liminguo", "NA", "addaz?st=c943c5", "wang"]
    for cascade in range(12):
        author = rng.choice(users[:30])
        posts, entries = [("", author)], []
        for index in range(3 * cascade):
            user, (parent, target) = rng.choice(users), rng.choice(posts)
            time, has_year = rng.randrange(13 * 10**8, 14 * 10**8), rng.random() < 0.9
            date = f"{datetime.fromtimestamp(time, CHINA):%Y-%m-%d %H:%M:%S}" if has_year else "01月22日 17:09"
            copy_count = 1 + (rng.random() < 0.1)
            entries += [(user, f"m{index}", parent, date)] * copy_count
            rows += [(user, target, time)] * copy_count * (has_year and user != target)
            posts.append((f"m{index}", user))
        rng.shuffle(entries)  # a repost may precede its parent
        directory, name = f"{CED_ROOT}/{'non-' * (cascade % 2)}rumor-repost", f"{cascade}_zfvW_{author}.json"
        members[f"{directory}/{name}"] = make_cascade(*entries)
        members[f"{CED_ROOT}/original-microblog/{name}"] = '{"user": "empty", "time": 1300000000}'
        members |= {f"{directory}/{metadata_file}": b"\0\5\xff" for metadata_file in (".DS_Store", f"._{name}")}
    server.files["/weibo"] = make_zip(members)
    return sorted(rows, key=lambda row: row[2])


def select_expected_subset(rows, max_edges):
    activity = Counter(user for row in rows for user in row[:2])
    users = sorted(activity, key=lambda user: (-activity[user], user))
    while max_edges and len({frozenset(row[:2]) for row in rows if row[0] != row[1]}) > max_edges:
        excluded_user = users.pop()
        rows = [row for row in rows if excluded_user not in row[:2]]
    return [row for row in rows if row[0] != row[1]]


def test_ced_is_parsed_once_and_cited_on_every_load(ced_rows, server, load_dataset, data_dir, caplog):
    caplog.set_level(logging.INFO)
    assert read_rows(load_dataset("weibo")) == ced_rows
    (data_dir / reposts.CED_ARCHIVE).unlink()
    assert read_rows(load_dataset("weibo")) == ced_rows
    assert (len(server.requests), caplog.text.count("Parsed"), caplog.text.count("arXiv:1811.04175")) == (1, 1, 2)


@pytest.mark.parametrize("size_fraction", [0, 0.5, 0.999])
def test_truncated_cached_table_is_rebuilt(ced_rows, server, load_dataset, data_dir, size_fraction):
    load_dataset("weibo")
    table_path = data_dir / reposts.CED_TABLE
    contents = table_path.read_bytes()
    table_path.write_bytes(contents[: int(size_fraction * len(contents))])
    assert read_rows(load_dataset("weibo")) == ced_rows
    assert (len(server.requests), table_path.stat().st_size) == (1, len(contents))


@pytest.mark.parametrize("path", ["archive", "table.csv.gz", "extracted", f"extracted/{CED_ROOT}"])
def test_ced_is_read_from_dataset_path(ced_rows, server, load_dataset, data_dir, tmp_path, path):
    load_dataset("weibo")
    (data_dir / reposts.CED_TABLE).rename(tmp_path / "table.csv.gz")
    with zipfile.ZipFile((data_dir / reposts.CED_ARCHIVE).rename(tmp_path / "archive")) as archive:
        archive.extractall(tmp_path / "extracted")
    assert read_rows(load_dataset("weibo", path=str(tmp_path / path))) == ced_rows
    assert len(server.requests) == 1
    assert not (data_dir / reposts.CED_TABLE).exists()


@pytest.mark.parametrize("max_edges", [12, 60, "auto", None])
def test_ced_subset_has_the_most_active_users(ced_rows, load_dataset, monkeypatch, max_edges):
    monkeypatch.setattr(reposts, "CED_MAX_EDGES", 30)
    table = load_dataset("weibo", max_edges=max_edges).source
    expected = select_expected_subset(ced_rows, 30 if max_edges == "auto" else max_edges)
    assert [tuple(row.values()) for row in table.to_pylist()] == expected != []


@pytest.mark.parametrize("max_edges", [0, "all", 1.5, True])
def test_invalid_max_edges_raises_before_the_download(server, load_dataset, max_edges):
    with pytest.raises(InputError, match=f"dataset.max_edges .*{max_edges}"):
        load_dataset("weibo", max_edges=max_edges)
    assert not server.requests


def test_offline_error_names_the_local_datasets(server, load_dataset):
    server.stop()
    with pytest.raises(InputError, match=r"dataset=weibo_synthetic .* dataset=college"):
        load_dataset("weibo")


@pytest.mark.parametrize("max_edges", [1, 20, 45, None])
def test_total_txt_replaces_the_download(server, load_dataset, data_dir, monkeypatch, max_edges):
    monkeypatch.setattr(aminer_reposts, "POSTS_PER_BATCH", 7)
    rng, rows, text = random.Random(0), [], ""
    for post in range(60):
        author = int(rng.paretovariate(0.7))
        text += f"{35 * 10**14 + post} 2012-09-01-10:00:00 {author} 250\n"
        for _ in range(post % 7):
            user, time = int(rng.paretovariate(0.5)), rng.randrange(13 * 10**8, 14 * 10**8)
            text += f"{user} {datetime.fromtimestamp(time, UTC):%Y-%m-%d-%H:%M:%S} "
            rows.append((user, author, time))
        text += "\n"
    (data_dir / "total.txt").write_text(text + "\n", newline="\r\n")
    assert read_rows(load_dataset("weibo", max_edges=max_edges)) == select_expected_subset(rows, max_edges) != []
    assert not server.requests


@pytest.mark.parametrize(
    ("text", "skipped_count"),
    [
        (f"35 {TIME} 4\n7 {TIME}\n", 0),
        (f"35 {TIME} 4 250 12 转发\n7\t{TIME}\n", 0),
        (f"\ufeff{HEADER}\n\n{HEADER}\n7 {TIME}\n\n", 0),
        (f"35 {TIME} 99 0\n{HEADER}7 {TIME}\n", 0),
        (f"{HEADER}7 2012-9-1-10:04:12\n", 0),
        (f"{HEADER}7 {TIME} 8\n", 1),
        (f"{HEADER}8\n{HEADER}7 {TIME}\n", 1),
        (f"{HEADER}None {TIME} 7 {TIME} 8 2012-09-01-10:\n", 2),
    ],
    ids=["no count", "extra fields", "blank lines", "no repost line", "no padding", "odd", "no time", "bad fields"],
)
def test_total_txt_tolerates_irregular_lines(load_dataset, data_dir, caplog, text, skipped_count):
    (data_dir / "total.txt").write_text(f"{text}{HEADER}9 {TIME} \n{HEADER}", "utf-8")
    assert read_rows(load_dataset("weibo")) == [(7, 4, SECONDS), (9, 4, SECONDS)]
    assert (f"Skipped {skipped_count} reposts" in caplog.text) == bool(skipped_count) == ("Skipped" in caplog.text)


@pytest.mark.parametrize("line", ["35", f"35 {TIME} x 250", f"8 {TIME} 9 {TIME}"])
def test_malformed_header_raises_with_its_line_number(load_dataset, data_dir, line):
    (data_dir / "total.txt").write_text(f"{HEADER}7 {TIME} \n{line}\n7 {TIME}\n")
    with pytest.raises(InputError, match="line 3: expected 'id time author count'"):
        load_dataset("weibo")
