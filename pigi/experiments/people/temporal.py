"""Predict each next event while the model receives the log as it occurs: the live test, or a leaderboard's MRR."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from linkpred.runtime.errors import InputError
from pigi.data.log import Log
from pigi.data.reading import get_recommendable_mask, read_log
from pigi.evaluation.backtest import MODEL_METHOD, Replay, replay_log
from pigi.experiments import Context
from pigi.experiments.people.recommendation import ABLATIONS
from pigi.experiments.seeds import average_over_seeds, describe_seeds, repeat_over_seeds
from pigi.experiments.timing import suppress_info_logs
from pigi.ranking.ranker import TOP
from pigi.recommender import Recommender
from pigi.training.pipeline import train_engine

TRAINING_QUANTILE, TEST_QUANTILE = 0.70, 0.85
YOUNG_ROW_COUNT = 5  # a young user has fewer earlier rows
SAMPLED_NEGATIVES = 100


def run(
    context: Context, protocol: str, events: int | None, batch_sizes: list[int], rows: int | None, seeds: int
) -> dict[str, float]:
    """Return pigi's hit rate for ``protocol`` ``live``, or its MRR against all targets for ``leaderboard``."""
    if protocol not in ("live", "leaderboard"):
        raise InputError(f"experiment.protocol must be 'live' or 'leaderboard', got {protocol!r}.")
    dataset = context.dataset
    ids, log = read_log(dataset.source, dataset.friends, **dataset.reading)
    if not (log := log[:rows]).is_timed:
        raise InputError(f"experiment=temporal requires a log with times, and {dataset.name} has none.")
    is_recommendable = get_recommendable_mask(ids)

    def measure_seed(seed_context: Context) -> list[pd.DataFrame]:
        if protocol == "live":
            return [_run_live_test(seed_context, log, is_recommendable, events or len(log))]
        return [_run_leaderboard(seed_context, log, ids.sides is not None, events, batch_sizes)]

    (results,) = repeat_over_seeds(context, seeds, measure_seed)
    context.table("temporal_by_seed", "Each seed's results.", results, show=False)
    if protocol == "live":
        table = average_over_seeds(results, ["users", "method"]).drop(columns="events_se")
        caption = (
            f"Whether a user's next new contact, in the last 15% of {dataset.name}, is in their top {TOP}. Each method "
            f"has seen all earlier rows. Young users have fewer than {YOUNG_ROW_COUNT} of them."
        )
        context.table("live_test", f"{caption} {describe_seeds(seeds)}", table)
        return {"hit_rate": float(table.hit_rate[0])}
    table = average_over_seeds(results, ["batch_size", "negatives"]).drop(columns="events_se")
    caption = (
        f"The MRR of each event's target in the last 15% of {dataset.name}, repeats included, against all other "
        f"targets or {SAMPLED_NEGATIVES} random ones. Rows are added in batches of `batch_size`."
    )
    context.table("leaderboard", f"{caption} {describe_seeds(seeds)}", table)
    return {"mrr": float(table.mrr[0])}


def compare_ranker_parts(context: Context, events: int, seeds: int) -> None:
    """Report the live test for the default model, and for one trained without each of its parts."""
    dataset = context.dataset
    ids, log = read_log(dataset.source, dataset.friends, **dataset.reading)
    if not log.is_timed:
        context.note("The log has no times, so the ranker's ablations are left to experiment=recommendation.")
        return

    def measure_seed(seed_context: Context) -> list[pd.DataFrame]:
        variants = {
            name: ABLATIONS[name](seed_context.settings) for name in ("no_attention", "no_embedding", "no_qnbn")
        }
        tables = [
            _run_live_test(replace(seed_context, settings=settings), log, get_recommendable_mask(ids), events)[
                :1
            ].assign(model=name)
            for name, settings in ({"default": seed_context.settings} | variants).items()
        ]
        return [pd.concat(tables)[["model", "hit_rate", "mrr"]]]

    table = average_over_seeds(repeat_over_seeds(context, seeds, measure_seed)[0], ["model"])
    caption = f"The live test without each part; `no_embedding` also omits the index. {describe_seeds(seeds)}"
    context.table("ablation_ranker", caption, table)


def _run_live_test(context: Context, log: Log, is_recommendable: np.ndarray, max_events: int) -> pd.DataFrame:
    cut = log.time.searchsorted(log.time[int(TEST_QUANTILE * len(log))])
    is_known = np.bincount(np.append(log.source[:cut], log.target[:cut]), minlength=len(is_recommendable)) > 0
    order = np.argsort(~is_known, kind="stable")
    log, is_recommendable = log.renumber_users(np.argsort(order)), is_recommendable[order]
    engine = train_engine(
        log[:cut], is_recommendable[: is_known.sum()], context.settings, context.device, encoder=context.encoder
    )
    replay = replay_log(engine, log[cut:], is_recommendable, TOP, max_events, repeats=False)
    if MODEL_METHOD not in replay.ranks:
        raise InputError(f"The last 15% of {context.dataset.name} has no new contact between known users.")
    young_ranks = replay.ranks[replay.prior_row_counts < YOUNG_ROW_COUNT]
    groups = {"all": replay, "young": Replay(young_ranks, replay.coverage * np.nan, replay.prior_row_counts)}
    return pd.concat(
        group.summarize_methods().assign(users=name, events=len(group.ranks)) for name, group in groups.items()
    )


def _run_leaderboard(
    context: Context, log: Log, is_two_sided: bool, max_events: int | None, batch_sizes: list[int]
) -> pd.DataFrame:
    """Only the public interface is used. As in TGB, a tie takes the mean of its ranks."""
    sources, targets = np.where(log.direction < 0, [log.target, log.source], [log.source, log.target])
    table = pd.DataFrame({"source": sources, "target": targets, "time": log.time, "type": log.type.astype(str)})
    table = table if log.type.any() else table.drop(columns="type")
    training_stop, test_start = log.time.searchsorted(
        np.quantile(log.time, [TRAINING_QUANTILE, TEST_QUANTILE]), "right"
    )
    options: dict[str, Any] = {"settings": context.settings, "device": context.device, "encoder": context.encoder}
    trained_model = Recommender.fit(table[:training_stop], bipartite=is_two_sided, **options)
    rng, all_targets, results = np.random.default_rng(context.settings.seed), np.unique(targets), []
    events = np.sort(rng.permutation(np.arange(test_start, len(log)))[:max_events])
    for batch_size in batch_sizes:
        people, added_count, ranks = copy.deepcopy(trained_model), training_stop, []
        for event in events.tolist():
            simultaneous = slice(
                log.time.searchsorted(log.time[event]), log.time.searchsorted(log.time[event], "right")
            )
            visible_count = min(simultaneous.start, test_start + (event - test_start) // batch_size * batch_size)
            if visible_count > added_count:
                with suppress_info_logs():
                    people.add(table[added_count:visible_count])
                added_count = visible_count
            true_targets = targets[simultaneous][sources[simultaneous] == sources[event]]
            candidates = np.append(targets[event], rng.permutation(np.setdiff1d(all_targets, true_targets, True)))
            pairs = np.column_stack([np.full(len(candidates), sources[event]), candidates])
            scores = people.score(pairs, repeats=True, unknown="new")
            losses = (scores[1:] > scores[0]) + (scores[1:] == scores[0]) / 2
            ranks.append((1 + losses.sum(), 1 + losses[:SAMPLED_NEGATIVES].sum()))
        for negatives, mrr in zip(("all", str(SAMPLED_NEGATIVES)), np.reciprocal(ranks).mean(0), strict=True):
            results.append({"batch_size": batch_size, "negatives": negatives, "events": len(events), "mrr": mrr})
    return pd.DataFrame(results)
