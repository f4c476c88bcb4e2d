"""The time and the memory of every public call and command, on generated logs of several sizes."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from linkpred.runtime.errors import InputError
from linkpred.runtime.validation import validate_positive_integer
from pigi.experiments import Context
from pigi.experiments.bench import commands
from pigi.experiments.bench.calls import CALLS
from pigi.experiments.bench.fixture import EDGES_PER_USER, MIN_USERS, ROWS_PER_USER, BenchmarkFixture
from pigi.experiments.bench.measure import measure_kernel_fraction, measure_median_cost, time_call, time_command
from pigi.experiments.report import charts
from pigi.experiments.timing import suppress_info_logs
from pigi.training.cache import use_cache_directory

logger = logging.getLogger(__name__)

MAX_PROFILED_SECONDS = 15


def run(context: Context, users: list[int], only: str | None, first_runs: bool) -> None:
    """Time the calls and commands that match the regular expression ``only``, on a log of each size in ``users``."""
    sizes = sorted({validate_positive_integer("users", size) for size in users})
    if not sizes or sizes[0] < MIN_USERS:
        raise InputError(f"users must be a list of sizes of at least {MIN_USERS}, got {users!r}.")
    names = [name for name in (*CALLS, *commands.COMMANDS) if re.search(str(only or ""), name)]
    if not names:
        raise InputError(f"No call or command matches {only!r}.")
    with _create_fixture(context, sizes[0]) as fixture, suppress_info_logs():
        for name in filter(CALLS.__contains__, names):  # loads the libraries and the kernels
            CALLS[name](fixture)()
        first_run_times = list(_measure_first_runs(fixture, names)) if first_runs else []
    rows = []
    for size in sizes:
        with _create_fixture(context, size) as fixture:
            for name in names:
                with suppress_info_logs():
                    rows.append({"name": name, "users": size} | _measure_entry(name, fixture, size == sizes[-1]))
                logger.info("%s users: %.4f s for %s", f"{size:,}", rows[-1]["seconds"], name)
    _write_results(context, pd.DataFrame(rows), pd.DataFrame(first_run_times))


@contextmanager
def _create_fixture(context: Context, users: int) -> Iterator[BenchmarkFixture]:
    with TemporaryDirectory() as directory, use_cache_directory(None):
        yield BenchmarkFixture(users, Path(directory), context.settings.seed, context.device)


def _measure_entry(name: str, fixture: BenchmarkFixture, profile: bool) -> dict[str, Any]:
    if name in commands.COMMANDS:
        return measure_median_cost(
            lambda: time_command(commands.prepare_arguments(name, fixture), fixture.directory), 3, 5
        )._asdict()
    cost = time_call(lambda: CALLS[name](fixture))
    fraction = (
        measure_kernel_fraction(CALLS[name](fixture)) if profile and cost.seconds < MAX_PROFILED_SECONDS else None
    )
    return cost._asdict() | {"in_kernels": fraction}


def _measure_first_runs(fixture: BenchmarkFixture, names: list[str]) -> Iterator[dict[str, Any]]:
    for name in filter(commands.COMMANDS.get, names):
        with TemporaryDirectory() as cache:
            first, second = (
                time_command(
                    commands.prepare_arguments(name, fixture), fixture.directory, NUMBA_CACHE_DIR=cache
                ).seconds
                for _ in range(2)
            )
        yield {"command": name, "first_run": first, "second_run": second, "compiling": first - second}


def _write_results(context: Context, raw: pd.DataFrame, first_run_times: pd.DataFrame) -> None:
    context.table("bench_raw", "Every measurement.", raw, show=False)
    seconds = raw.pivot_table("seconds", "name", "users", sort=False)
    table = seconds.rename(columns="{:,} users".format)
    if len(seconds.columns) > 1:
        table["growth"] = seconds.iloc[:, -1] / seconds.iloc[:, -2]
    table = table.join(raw[raw.users == raw.users.max()].set_index("name").drop(columns=["users", "seconds"]))
    caption = (
        f"Seconds on generated logs with text ids, {EDGES_PER_USER} edges and {ROWS_PER_USER} rows per user. "
        "The other columns are for the largest size: its time divided by that of the next smaller size; "
        "a command's peak memory, or the memory that a call adds; and "
        "the fraction of a call's time, on one thread, that is spent in our compiled kernels."
    )
    context.table("bench", caption, table.reset_index())
    figure = charts.plot_dots(table.iloc[:, : len(seconds.columns)], "Seconds", log=True)
    context.figure("bench", "Every call and command, at each size.", figure)
    if len(first_run_times):
        caption = f"Seconds on {raw.users.min():,} users, with nothing compiled and then again."
        context.table("first_runs", caption, first_run_times)
