"""The report of a training run."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pigi.engine.training_record import MODEL, TrainingRecord
from pigi.experiments.report import Report, charts
from pigi.experiments.report.sections import Note, Plot, Section, Table
from pigi.ranking.ranker import TOP
from pigi.recommender import Recommender

EXAMPLE_USER_COUNT, EXAMPLE_LIST_LENGTH = 3, 5
EXAMPLES_CAPTION = "The top recommendations of randomly drawn users. `pigi remove` does not change this report."
MAX_PLOTTED_USERS = 4000  # bounds the report's time on a large log


def write_training_report(
    recommender: Recommender, dataset_name: str, directory: Path, config: dict[str, Any], start_time: float
) -> Path:
    """Write the report of a newly fitted ``recommender`` and return its path.

    It has user ids only if ``config["report_examples"]`` is True and ``directory`` is outside ``config["model_dir"]``,
    where ``remove`` guarantees that no id remains.
    """
    training, report = recommender.training or TrainingRecord(), Report(start_time=start_time)
    rng = np.random.default_rng(recommender.settings.seed)
    sections = [*_describe_recall(training), *_describe_losses(training)]
    if directory.resolve().is_relative_to(Path(str(config["model_dir"])).resolve()):
        sections.append(Note("This report is inside `model_dir`, so it shows no individual users."))
    else:
        sections.append(_plot_embeddings(recommender.embeddings, rng))
        if config["report_examples"] is True:
            sections.append(Table("examples", EXAMPLES_CAPTION, _sample_recommendations(recommender, rng)))
    for section in sections:
        report.add_section(section, directory)
    summary = (
        f"A model of {len(recommender.users):,} users, with embeddings of {recommender.settings.model.dim} dimensions."
    )
    return report.write_files(directory, f"Training on {dataset_name}", summary, config)


def _describe_recall(training: TrainingRecord) -> Iterator[Section]:
    if not training.recall:
        yield Note("No recall was measured: that needs a ranker, and new contacts in the validation period.")
        return
    recall = pd.Series(training.recall, name="recall").rename_axis("method")
    baseline = recall.drop(MODEL).idxmax()
    yield Plot.from_figure(
        "recall",
        f"The fraction of a user's next contacts in their top {TOP}, averaged over {training.query_count:,} users: "
        f"{recall[MODEL]:.3f} for {MODEL}, and {recall[baseline]:.3f} for the best baseline, {baseline}. This is the "
        "validation data, which early stopping used; `experiment=recommendation` tests on unseen data.",
        charts.bars(recall.to_frame(), f"Validation recall@{TOP}"),
    )
    yield Table("recall", f"The validation recall@{TOP}.", recall.reset_index(), is_shown=False)


def _describe_losses(training: TrainingRecord) -> Iterator[Section]:
    for network, records in training.losses.items():
        if not records:
            continue
        losses = pd.DataFrame(records)
        curves = losses.rename(columns={"train_loss": "training", "validation_loss": "validation"}).melt("step")
        best_step = losses.step[losses.validation_loss.fillna(np.inf).idxmin()]
        yield Plot.from_figure(
            f"{network}_loss",
            f"The {network}'s loss. The validation loss is lowest at step {best_step:,} of {losses.step.max():,}.",
            charts.plot_lines(curves, "step", "value", "variable", height=3, xlabel="Step", ylabel="Loss"),
        )
        yield Table(f"{network}_loss", f"The {network}'s loss at each validation.", losses, is_shown=False)


def _sample_recommendations(recommender: Recommender, rng: np.random.Generator) -> pd.DataFrame:
    query_users = recommender.users if recommender.sides is None else recommender.users[recommender.sides == 0]
    users = rng.choice(query_users, min(EXAMPLE_USER_COUNT, len(query_users)), replace=False)
    table = recommender.recommend(users, EXAMPLE_LIST_LENGTH)
    explanations = map(recommender.explain, table.user, table.candidate, strict=True)
    table["mutual_contacts"] = [len(explanation.mutual_contacts) for explanation in explanations]
    return table.astype({"user": str, "candidate": str})


def _plot_embeddings(embeddings: np.ndarray, rng: np.random.Generator) -> Plot:
    sample = embeddings[rng.choice(len(embeddings), min(MAX_PLOTTED_USERS, len(embeddings)), replace=False)]
    sample = sample - sample.mean(axis=0)
    variances, components = np.linalg.eigh(sample.T @ sample)
    figure, axes = charts.create_panel(5.5, xlabel="First principal component", ylabel="Second principal component")
    axes.plot(*(sample @ components[:, [-1, -2]]).T, ".", color=charts.COLORS[0], markersize=4, markeredgewidth=0)
    caption = (
        f"The embeddings of {len(sample):,} users on their first two principal components, which explain "
        f"{variances[-2:].sum() / max(variances.sum(), 1e-12):.0%} of the variance."
    )
    return Plot.from_figure("map", caption, figure)
