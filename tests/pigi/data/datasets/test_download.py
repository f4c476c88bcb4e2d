import gzip
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from linkpred.runtime.errors import InputError
from pigi.data.datasets import download, reposts
from tests.linkpred.io.helpers import format_biogrid
from tests.pigi.data.datasets.helpers import CED_ROOT, FORUM_EDGES, make_cascade, make_hyperlinks, make_zip, read_rows

SOC_FILE, BIOGRID_FILE = "soc-redditHyperlinks-body.tsv", "BIOGRID-ORGANISM-3.1.84.tab2.zip"
YEAST = {"BIOGRID-ORGANISM-Saccharomyces_cerevisiae-3.1.84.tab2.txt": format_biogrid("tab2", [(1, 2), (2, 3)])}
CASCADE = {f"{CED_ROOT}/rumor-repost/0_a_9.json": make_cascade(("1", "b", "", "2012-09-16 15:05:11"))}
# Dataset name: the URL's path, the saved file's name, its contents, and the dataset's overrides.
DOWNLOADS = {
    "facebook": ("/facebook", "fb-forum.zip", make_zip({"fb-forum.edges": FORUM_EDGES, "readme.html": "<html>"}), {}),
    "soc": (f"/soc/{SOC_FILE}", SOC_FILE, make_hyperlinks("chess", "go"), {"parts": ["body"]}),
    "biogrid": (f"/biogrid/BIOGRID-3.1.84/{BIOGRID_FILE}", BIOGRID_FILE, make_zip(YEAST), {}),
    "weibo": ("/weibo", reposts.CED_ARCHIVE, make_zip(CASCADE), {}),
}
ATTEMPT_COUNT = download.RETRY_COUNT + 1


@pytest.fixture(params=DOWNLOADS)
def remote(request, server, data_dir, load_dataset):
    """One downloadable dataset, which the server holds."""
    url_path, file_name, contents, overrides = DOWNLOADS[request.param]
    server.files[url_path] = contents
    return SimpleNamespace(
        read=lambda **extra: read_rows(load_dataset(request.param, **overrides, **extra)),
        url=server.url + url_path,
        path=data_dir / file_name,
        contents=contents,
    )


def list_saved_files(data_dir):
    return [path.name for path in data_dir.iterdir() if path.name != ".lock"]


def test_concurrent_and_later_loads_share_one_download(remote, server):
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: remote.read(), range(2))
    assert first == second == remote.read() != []
    assert len(server.requests) == 1
    assert remote.path.read_bytes() == remote.contents


@pytest.mark.parametrize("fault", ["unavailable", "truncated", "truncated without length", "html", "json", "empty"])
def test_faulty_response_is_retried_and_never_saved(remote, server, data_dir, fault):
    server.faults = [fault] * (2 * ATTEMPT_COUNT - 1)
    with pytest.raises(InputError, match=f"Get it from {remote.url} and put it in {data_dir}"):
        remote.read()
    assert (len(server.requests), list_saved_files(data_dir)) == (ATTEMPT_COUNT, [])
    assert remote.read()  # the last attempt succeeds
    assert remote.path.read_bytes() == remote.contents


@pytest.mark.parametrize("fault", ["html", "empty", "truncated"])
def test_invalid_saved_file_is_downloaded_again_unless_it_is_dataset_path(remote, server, fault):
    invalid_contents = {"html": b"<html>Not found</html>\n", "empty": b"", "truncated": remote.contents[:-30]}[fault]
    remote.path.write_bytes(invalid_contents)
    with pytest.raises(InputError):
        remote.read(path=str(remote.path))
    assert (remote.path.read_bytes(), server.requests) == (invalid_contents, [])
    assert remote.read()
    assert remote.path.read_bytes() == remote.contents


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("facebook", DOWNLOADS["facebook"][2].replace(b"1084600412", b"1084600413"), "damaged member"),
        ("facebook", make_zip({"index.html": "<html>"}), "no member"),
        ("weibo", make_zip({"other/README.md": "text"}), "holds no reposts"),
        ("weibo", make_zip({name: text[:-5] for name, text in CASCADE.items()}), "0_a_9.json is not a JSON array"),
    ],
    ids=["checksum", "other archive", "other repository", "truncated member"],
)
def test_zip_with_wrong_contents_is_not_saved(server, data_dir, load_dataset, name, contents, message):
    server.files[f"/{name}"] = contents
    with pytest.raises(InputError, match=f"Cause: .*the response.*{message}"):
        load_dataset(name)
    assert list_saved_files(data_dir) == []


def test_stalled_request_times_out_and_is_retried(server, load_dataset, monkeypatch):
    monkeypatch.setattr(download, "TIMEOUT_SECONDS", 0.5)
    server.files["/facebook"], server.faults = DOWNLOADS["facebook"][2], ["stall"]
    assert len(read_rows(load_dataset("facebook"))) == 2


def test_progress_bar_is_shown_on_a_terminal(server, load_dataset, capsys, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    server.files["/facebook"] = DOWNLOADS["facebook"][2]
    load_dataset("facebook")
    assert "B/s" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "path"),
    [("fb-forum.edges.gz", None), ("nested/fb-forum.edges.gz", None), ("a.gz", "a.gz"), ("x/y/fb-forum.edges.gz", "x")],
)
def test_local_copy_needs_no_download(server, load_dataset, data_dir, name, path):
    (data_dir / name).parent.mkdir(exist_ok=True, parents=True)
    (data_dir / name).write_bytes(gzip.compress(FORUM_EDGES.encode()))
    assert len(read_rows(load_dataset("facebook", path=path and str(data_dir / path)))) == 2
    assert not server.requests


def test_missing_dataset_path_raises_without_a_download(remote, server):
    with pytest.raises(InputError, match=r"dataset\.path does not exist: missing.txt"):
        remote.read(path="missing.txt")
    assert not server.requests
