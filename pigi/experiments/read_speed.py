"""The time from a CSV file to a graph, compared with the time that pandas takes to parse the table."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from linkpred import InputError, read_graph
from linkpred.io import read_edges
from linkpred.runtime.validation import validate_positive_integer
from pigi.experiments import Context
from pigi.experiments.report import charts
from pigi.experiments.timing import measure_min_seconds, suppress_info_logs


def run(context: Context, rounds: int) -> None:
    validate_positive_integer("experiment.rounds", rounds)
    readers = {
        "pandas.read_csv": pd.read_csv,
        "pandas.read_csv, with the times parsed": partial(pd.read_csv, parse_dates=["time"], date_format="ISO8601"),
        "linkpred.io.read_edges": read_edges,
        "linkpred.read_graph": read_graph,
    }
    with TemporaryDirectory() as directory:
        path = Path(directory, "log.csv")
        row_count = _write_log(context, path)
        with suppress_info_logs():
            seconds = np.array([measure_min_seconds(partial(reader, path), rounds) for reader in readers.values()])
    table = pd.DataFrame({"reader": list(readers), "seconds": seconds, "relative_to_pandas": seconds / seconds[0]})
    context.table(
        "read_speed",
        f"Seconds for {row_count:,} rows of {context.dataset.name}, with string ids and ISO times; best of {rounds}.",
        table,
    )
    caption = "pandas only parses the table. `read_edges` also indexes the ids, and `read_graph` builds the graph."
    context.figure("read_speed", caption, charts.bars(table.set_index("reader")[["seconds"]], "Seconds"))


def _write_log(context: Context, path: Path) -> int:
    options = {name: value for name, value in context.dataset.reading.items() if name != "negative_types"}
    table = read_edges(context.dataset.source, **options)
    if table.time is None:
        raise InputError(f"{context.dataset.name} has no times. Select a dataset with times, such as weibo_synthetic.")
    names = pa.array([f"user_{row * 2654435761 % 2**32:x}" for row in range(len(table.ids))])
    times = pa.array(table.time.astype("datetime64[s]").astype(str))
    log = pa.table({"source": names.take(table.source), "target": names.take(table.target), "time": times})
    pyarrow.csv.write_csv(log, path, pyarrow.csv.WriteOptions(quoting_style="none"))
    path.write_bytes(path.read_bytes().replace(b'"', b""))  # Arrow quotes the header regardless
    return len(table)
