import io
import json
import zipfile

from linkpred.io import read_edges

HYPERLINK_HEADER = "SOURCE_SUBREDDIT\tTARGET_SUBREDDIT\tPOST_ID\tTIMESTAMP\tLINK_SENTIMENT\tPROPERTIES\n"
FORUM_EDGES = "1,1,1084600000\n2,1,1084600412\n"
CED_ROOT = "Chinese_Rumor_Dataset-0123abc/CED_Dataset"


def make_zip(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, contents in members.items():
            archive.writestr(name, contents)
    return buffer.getvalue()


def make_hyperlinks(source, target):
    return f"{HYPERLINK_HEADER}{source}\t{target}\t1abc\t1970-01-01 00:01:00\t-1\t412.0,0.78\n".encode()


def make_cascade(*entries):
    """Each entry is (uid, mid, parent, date)."""
    keys = ("uid", "mid", "parent", "date")
    objects = [dict(zip(keys, entry, strict=True), kids=[], text="转发") for entry in entries]
    return json.dumps(objects, ensure_ascii=False)


def read_rows(dataset):
    """Return (source id, target id, time) for each row, as the reader sees it."""
    table = read_edges(dataset.source, **dataset.reading)
    times = [None] * len(table) if table.time is None else table.time.tolist()
    ids = table.ids.values
    return list(zip(ids[table.source].tolist(), ids[table.target].tolist(), times, strict=True))
