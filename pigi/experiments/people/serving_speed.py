"""The latency and throughput of a trained model's queries and inserts, through the public interface."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from linkpred.runtime.threads import get_thread_count, limit_threads
from pigi.experiments import Context
from pigi.experiments.report import charts
from pigi.experiments.timing import Timer, suppress_info_logs
from pigi.recommender import Recommender

CONTACTS_PER_NEW_USER = 5


def run(context: Context, model_dir: str | None, call_count: int, batch_size: int) -> None:
    """Time ``call_count`` single calls of each method, and ``recommend`` for ``batch_size`` users."""
    dataset, rng = context.dataset, np.random.default_rng(context.settings.seed)
    if model_dir:
        people = Recommender.load(str(model_dir))
    else:
        fit_options = {"friends": dataset.friends, "settings": context.settings, "device": context.device}
        people = Recommender.fit(dataset.source, **fit_options, **dataset.reading)
    user_count = len(people.users)
    users = people.users if people.sides is None else people.users[people.sides == 0]
    # New users contact recommended users, who are often hubs, as in a real log.
    recommendations = people.recommend(rng.permutation(users)[: call_count + 1], CONTACTS_PER_NEW_USER)
    contact_lists = recommendations.groupby("user").candidate.apply(list).tolist()
    new_user_logs = [
        pd.DataFrame({"source": user, "target": contacts}) for user, contacts in enumerate(contact_lists, 2**62)
    ]
    # Half of the events repeat a pair, and half are new contacts.
    pairs = people.recommend(rng.choice(users, call_count // 2 + 1), top=1)[["user", "candidate"]].to_numpy().tolist()
    events = [[tuple(pair)] for pair in pairs * 2]

    latencies = {
        "recommend": _measure_milliseconds(people.recommend, rng.choice(users, call_count + 1)),
        "similar": _measure_milliseconds(people.similar, rng.choice(users, call_count + 1)),
        "recommend_for": _measure_milliseconds(people.recommend_for, contact_lists),
    }
    throughputs = []
    for thread_count in sorted({1, get_thread_count()}):
        with limit_threads(thread_count):
            milliseconds = _measure_milliseconds(people.recommend, rng.choice(users, (4, batch_size))).median()
        throughputs.append({"threads": thread_count, "users_per_second": round(1000 * batch_size / milliseconds)})
    with suppress_info_logs():
        latencies["add, one event"] = _measure_milliseconds(people.add, events)
        latencies["add, one new user"] = _measure_milliseconds(people.add, new_user_logs)

    rows = [
        (call, times.median(), times.mean(), times.quantile(0.99), times.max()) for call, times in latencies.items()
    ]
    table = pd.DataFrame(rows, columns=["call", "median", "mean", "p99", "max"])
    caption = f"Milliseconds per call, on a model of {user_count:,} users: {model_dir or dataset.name}."
    context.table("single_calls", caption, table)
    figure = charts.bars(table.set_index("call")[["median", "p99"]], "Milliseconds")
    context.figure("single_calls", "The median and the 99th percentile of the latency.", figure)
    context.table("batches", f"`recommend` for {batch_size:,} random users per call.", pd.DataFrame(throughputs))


def _measure_milliseconds(function: Callable[[Any], object], arguments: Iterable[Any]) -> pd.Series:
    """Return the wall time of each call except the first, which loads the kernels."""
    seconds = []
    for argument in arguments:
        with Timer() as timer:
            function(argument)
        seconds.append(timer.seconds)
    return 1000 * pd.Series(seconds[1:])
