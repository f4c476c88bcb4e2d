"""Recall@15 and NDCG@15 on the last 20% of a log, against tuned baselines and our own ablations."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from linkpred.model_selection.metrics import compute_recall_and_ndcg
from linkpred.runtime.errors import InputError
from pigi.data.reading import get_recommendable_mask, read_log
from pigi.engine.engine import Engine, RankedLists, Task
from pigi.engine.training_record import MODEL
from pigi.evaluation.baselines import iterate_grids
from pigi.experiments import Context
from pigi.experiments.people.protocol import REVEALED_INTERACTIONS, EvaluationTask
from pigi.experiments.report import charts
from pigi.experiments.seeds import average_over_seeds, describe_seeds, repeat_over_seeds
from pigi.ranking.exposure import limit_exposure
from pigi.ranking.ranker import TOP
from pigi.settings import Settings
from pigi.training.pipeline import train_engine

logger = logging.getLogger(__name__)

ABLATIONS: dict[str, Callable[[Settings], Settings]] = {
    "no_attention": lambda settings: replace(settings, model=replace(settings.model, attention=False)),
    "no_interactions": lambda settings: replace(settings, model=replace(settings.model, interactions=False)),
    "no_embedding": lambda settings: replace(settings, model=replace(settings.model, similarity=False)),
    "no_qnbn": lambda settings: replace(settings, qnbn=replace(settings.qnbn, rules=0)),
    "paper": lambda settings: replace(settings, model=replace(settings.model, kind="paper")),
}


class Result(NamedTuple):
    """The metrics of one method, for each user of a group."""

    group: str
    method: str
    recall: np.ndarray
    ndcg: np.ndarray
    setting: str = ""


def run(
    context: Context,
    users: int,
    tuning_users: int,
    ablations: list[str],
    late_users: float,
    seeds: int,
    max_exposures: Sequence[float] = (),
) -> dict[str, float]:
    """Return mean recalls. The validation recall is first, so that a sweep does not select on the test data."""
    if unknown_names := set(ablations) - set(ABLATIONS):
        raise InputError(f"experiment.ablations must be a list of {', '.join(ABLATIONS)}; got {min(unknown_names)!r}.")
    dataset, validation_recalls = context.dataset, []
    ids, log = read_log(dataset.source, dataset.friends, **dataset.reading)

    def measure_seed(seed_context: Context) -> list[pd.DataFrame]:
        settings = seed_context.settings
        task = EvaluationTask(log, get_recommendable_mask(ids), users, settings.seed)
        validation_task = EvaluationTask(task.split.past, task.is_recommendable, tuning_users, settings.seed + 1)
        if not all(mask.any() for mask in [*task.group_masks.values(), *validation_task.group_masks.values()]):
            raise InputError(f"{dataset.name} has too few new contacts, of known users or of new users, to test on.")
        custom_results = []
        if context.encoder:  # first, so that an invalid encoder fails early
            logger.info("Training the encoder %s.", context.encoder_name)
            custom_settings = replace(settings, model=replace(settings.model, kind="pigi"))
            engine = task.train_engine(custom_settings, context.device, context.encoder)
            custom_results = _evaluate_engine(task, f"pigi, {context.encoder_name}", engine)
        engine = task.train_engine(settings, context.device)
        assert engine.training
        validation_recalls.append(engine.training.recall.get(MODEL, np.nan))
        results = _evaluate_engine(task, "pigi", engine) + custom_results
        exposure = _evaluate_exposure(task, engine, max_exposures)
        del engine
        for name in ablations:
            logger.info("Training the ablation %s.", name)
            results += _evaluate_engine(
                task, f"pigi, {name}", task.train_engine(ABLATIONS[name](settings), context.device)
            )
        results += _evaluate_baselines(task, validation_task)
        if late_users:
            results += _evaluate_late_users(task, late_users, results[0], settings, context.device)
        return [_tabulate_results(results), exposure]

    results, exposure = repeat_over_seeds(context, seeds, measure_seed)
    context.table("recommendation_by_seed", "Each seed's results and tuned settings.", results, show=False)
    table = average_over_seeds(results.drop(columns="setting"), ["users", "method"])
    table = table.drop(columns=["count_se", "paired_error_se"]).round({"count": 0})
    is_late = table.users == "late"
    _plot_recall(context, table[~is_late])
    caption = (
        f"New contacts in the last 20% of {dataset.name}. `recall_gap` is pigi's recall minus the row's, and "
        f"`paired_error` is its standard error over the users of one seed. {describe_seeds(seeds)}"
    )
    context.table("recommendation", caption, table[~is_late])
    if late_users:
        caption = f"The last {late_users:.0%} of the known users to arrive, included in training or added by `add`."
        context.table("late_users", caption, table[is_late])
    if max_exposures:
        exposure = average_over_seeds(exposure, ["max_exposure_fraction"])
        caption = (
            "The known users' lists, with no candidate in more than a fraction of them. Coverage is the fraction of "
            "all candidates who are in some list."
        )
        context.table("exposure", caption, exposure)
        context.figure(
            "exposure",
            caption,
            charts.plot_lines(
                exposure.assign(method="pigi"),
                "coverage",
                "recall",
                "method",
                xlabel="Coverage",
                ylabel=f"Recall@{TOP}",
            ),
        )
    test_recalls = {f"{row.users}_recall": row.recall for row in table[table.method == "pigi"].itertuples()}
    return {"validation_recall": float(np.mean(validation_recalls))} | test_recalls


def _evaluate_engine(task: EvaluationTask, name: str, engine: Engine) -> list[Result]:
    metrics = {
        name: task.evaluate_engine(engine),
        f"{name}, embedding only": task.evaluate_scorer(task.make_embedding_scorer(engine)),
    }
    return [
        Result(group, method, recall[mask], ndcg[mask])
        for method, (recall, ndcg) in metrics.items()
        for group, mask in task.group_masks.items()
    ]


def _evaluate_exposure(task: EvaluationTask, engine: Engine, fractions: Sequence[float]) -> pd.DataFrame:
    is_known, user_count = task.group_masks["known"], len(task.user_by_row)
    users, rows = task.row_by_user[task.users[is_known]], []

    def rank_candidates(queries: np.ndarray, length: int, is_available: np.ndarray | None) -> RankedLists:
        return engine.recommend_for_users(users[queries], min(length, user_count), is_available)

    for fraction in fractions:
        lists, _ = limit_exposure(rank_candidates, len(users), TOP, math.ceil(fraction * len(users)), user_count)
        recall, _ = compute_recall_and_ndcg(np.append(task.user_by_row, -1)[lists], task.targets[is_known])
        rows.append((fraction, recall.mean(), len(np.unique(lists[lists >= 0])) / task.is_candidate.sum()))
    return pd.DataFrame(rows, columns=["max_exposure_fraction", "recall", "coverage"])


def _evaluate_baselines(task: EvaluationTask, validation_task: EvaluationTask) -> Iterator[Result]:
    """Each baseline is tuned on ``validation_task``, separately for known and for new users."""
    for name, grid in iterate_grids(task.split.past.is_timed):
        if not grid:
            logger.warning("Skipping %s, which requires the bench extra.", name)
            continue
        logger.info("Tuning %s.", name)
        recalls = [validation_task.evaluate_scorer(make_scorer(validation_task.matrices))[0] for make_scorer in grid]
        best_by_group = {
            group: grid[np.argmax([recall[mask].mean() for recall in recalls])]
            for group, mask in validation_task.group_masks.items()
        }
        metrics = {
            make_scorer: task.evaluate_scorer(make_scorer(task.matrices)) for make_scorer in set(best_by_group.values())
        }
        for group, make_scorer in best_by_group.items():
            (recall, ndcg), mask = metrics[make_scorer], task.group_masks[group]
            setting = " ".join(f"{key}={value}" for key, value in make_scorer.keywords.items())
            yield Result(group, name, recall[mask], ndcg[mask], setting)


def _evaluate_late_users(
    task: EvaluationTask, fraction: float, trained: Result, settings: Settings, device: str
) -> list[Result]:
    """Train without the last ``fraction`` of the known users to arrive, add them, and compare with ``trained``."""
    past = task.split.past
    if past.is_timed:
        arrival_order = pd.unique(np.column_stack([past.source, past.target]).ravel())
    else:
        arrival_order = np.random.default_rng(settings.seed).permutation(task.user_by_row)
    early_count, row_by_user = int((1 - fraction) * len(arrival_order)), np.full(len(task.is_recommendable), -1)
    row_by_user[arrival_order] = np.arange(len(arrival_order))
    log, is_recommendable = past.renumber_users(row_by_user).sort_rows(), task.is_recommendable[arrival_order]

    engine = train_engine(log[log.target < early_count], is_recommendable[:early_count], settings, device)
    late_log = log[log.target >= early_count]
    engine.add_interactions(late_log, is_recommendable[early_count:])
    # Known users are first in task.users, so these positions also index the arrays of `trained`.
    positions = np.flatnonzero(row_by_user[task.users] >= early_count)
    rankings = engine.recommend_for_users(row_by_user[task.users[positions]], TOP, task=Task(is_live=False))[0]
    metrics = compute_recall_and_ndcg(np.append(arrival_order, -1)[rankings], task.targets[positions])
    return [
        Result("late", "pigi, trained", trained.recall[positions], trained.ndcg[positions]),
        Result("late", "pigi, added", *metrics),
    ]


def _tabulate_results(results: list[Result]) -> pd.DataFrame:
    """Return one row per result, paired user by user with the first result of its group."""
    reference_recalls: dict[str, np.ndarray] = {}
    rows = []
    for group, method, recall, ndcg, setting in sorted(results, key=lambda result: result.group):
        gap = reference_recalls.setdefault(group, recall) - recall
        per_user = pd.DataFrame({"recall": recall, "ndcg": ndcg, "recall_gap": gap})
        keys = {"users": group, "method": method, "setting": setting, "count": len(recall)}
        rows.append(keys | per_user.mean().to_dict() | {"paired_error": per_user.recall_gap.sem()})
    return pd.DataFrame(rows)


def _plot_recall(context: Context, table: pd.DataFrame) -> None:
    context.note(
        f"Recall@{TOP} is the fraction of a user's next contacts that are among {TOP} recommendations. Known users are "
        f"in the training data. New users are not, and reveal their first {REVEALED_INTERACTIONS} interactions. "
        "Blue bars are ours; `pigi, paper` is the paper's literal embedding."
    )
    for group, rows in table.groupby("users"):
        rows = rows.set_index("method").sort_values("recall", ascending=False, kind="stable")
        is_ours = rows.index.str.startswith("pigi")
        baseline = rows[~is_ours].iloc[0]
        caption = (
            f"For {baseline['count']:,.0f} {group} users, pigi's recall is {rows.recall['pigi']:.3f}. The difference "
            f"from the best baseline, {baseline.name}, is {baseline.recall_gap:+.3f}, with a paired standard error of "
            f"{baseline.paired_error:.3f}."
        )
        context.figure(f"recall_{group}", caption, charts.plot_ranking(rows.recall, is_ours, f"Recall@{TOP}"))
