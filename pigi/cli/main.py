"""The ``pigi`` command. Heavy libraries are imported inside the commands, so that ``--help`` is fast."""

import logging
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from linkpred.cli.options import (
    ListOptionCommand,
    Output,
    Ray,
    ReadArguments,
    add_option_groups,
    declare_file_options,
    run_app,
)
from linkpred.runtime.console import handle_cli_errors
from linkpred.runtime.device import Device
from linkpred.runtime.errors import InputError

if TYPE_CHECKING:
    from pigi.recommender import Recommender

logger = logging.getLogger(__name__)
app = typer.Typer(help="Recommend new contacts and find similar users.", add_completion=False, no_args_is_help=True)

ModelDirectory = Annotated[Path, typer.Argument(metavar="MODEL", help="The directory of a trained model.")]
Users = Annotated[list[str] | None, typer.Argument(metavar="[USER]...", show_default=False)]
PairFile = Annotated[str, typer.Argument(metavar="FILE", help="Two columns of ids; '-' is standard input.")]
AllUsers = Annotated[bool, typer.Option("--all", help="Query every user.")]
Top = Annotated[int, typer.Option(help="The length of each list.")]
Allow = Annotated[list[str] | None, typer.Option(metavar="ID...", help="List only these ids.")]
Block = Annotated[list[str] | None, typer.Option(metavar="ID...", help="Never list these ids.")]
Repeats = Annotated[bool, typer.Option("--repeats", help="Existing contacts are candidates too.")]
HYDRA_PASSTHROUGH: dict[str, Any] = {
    "context_settings": {"allow_extra_args": True, "ignore_unknown_options": True},
    "add_help_option": False,
}
add_file_options = partial(add_option_groups, groups=[declare_file_options])


@app.command("train", **HYDRA_PASSTHROUGH)
def train_model(context: typer.Context) -> None:
    """Train a model; takes Hydra's overrides, such as dataset=file dataset.path=FILE model_dir=MODEL."""
    from pigi.cli import hydra_jobs

    sys.argv[1:] = context.args
    hydra_jobs.run_training()


@app.command("evaluate", **HYDRA_PASSTHROUGH)
def run_experiment(context: typer.Context) -> None:
    """Run an experiment; takes Hydra's overrides, such as experiment=recommendation."""
    from pigi.cli import hydra_jobs

    sys.argv[1:] = context.args
    hydra_jobs.run_evaluation()


@app.command("recommend", cls=ListOptionCommand)
def recommend_contacts(
    model: ModelDirectory,
    users: Users = None,
    all_users: AllUsers = False,
    top: Top = 15,
    allow: Allow = None,
    block: Block = None,
    unknown: Annotated[Literal["error", "skip", "popular"], typer.Option(help="For an unknown user.")] = "error",
    repeats: Repeats = False,
    max_exposure: Annotated[int | None, typer.Option(help="The most lists in which one candidate may appear.")] = None,
    reasons: Annotated[bool, typer.Option("--reasons", help="Add a reason that is safe to show to the user.")] = False,
    horizon: Annotated[
        Literal["auto", "next", "long"], typer.Option(help="Predict the next event, or a long period.")
    ] = "auto",
    ray: Ray = None,
    output: Output = None,
) -> None:
    """List each user's most probable new contacts."""
    from linkpred.io import check_output, write_table
    from linkpred.runtime import cluster

    if ray is not None and not all_users:
        raise InputError("--ray distributes the lists of all users over a cluster. Add --all, and name no user.")
    if ray is not None and max_exposure is not None:
        raise InputError("--max-exposure needs all lists in one process, so it cannot be combined with --ray.")
    parts_directory = (
        None if ray is None else check_output(cluster.validate_arguments(ray, output), [model], is_directory=True)
    )
    recommender, query_users = _load_query(model, users, all_users, None if parts_directory else output)
    allow, block = _split_ids(allow, recommender), _split_ids(block, recommender)
    options: dict[str, Any] = {"repeats": repeats, "max_exposure": max_exposure, "reasons": reasons, "horizon": horizon}
    compute_lists: Callable[..., Any] = partial(
        recommender.recommend, top=top, allow=allow, block=block, unknown=unknown, **options
    )
    if ray and parts_directory:
        compute_lists(query_users[:1])  # validates the options before the cluster starts
        cluster.write_parts(ray, compute_lists, query_users, parts_directory)
    else:
        write_table(compute_lists(query_users), output)


@app.command("similar", cls=ListOptionCommand)
def find_similar_users(
    model: ModelDirectory,
    users: Users = None,
    all_users: AllUsers = False,
    top: Top = 15,
    allow: Allow = None,
    block: Block = None,
    output: Output = None,
) -> None:
    """List each user's nearest users in the embedding."""
    from linkpred.io import write_table

    recommender, query_users = _load_query(model, users, all_users, output)
    allow, block = _split_ids(allow, recommender), _split_ids(block, recommender)
    write_table(recommender.similar(query_users, top, allow=allow, block=block), output)


@app.command("explain")
def explain_recommendation(model: ModelDirectory, user: str, candidate: str) -> None:
    """Show the mutual contacts, the rules and the probability of a recommendation."""
    print(_load_model(model).explain(user, candidate))


@app.command("export")
def export_embeddings(
    model: ModelDirectory, file: Annotated[Path, typer.Argument(help="A .csv, .tsv, .jsonl or .parquet file.")]
) -> None:
    """Write every user's id and vector."""
    import pandas as pd

    from linkpred.io import write_table

    recommender = _load_model(model, file)
    table = pd.DataFrame(recommender.embeddings, copy=False).add_prefix("x")
    if recommender.sides is not None:
        table.insert(0, "side", recommender.sides)
    table.insert(0, "user", recommender.users)
    write_table(table, file)


@app.command("add", cls=ListOptionCommand)
@add_file_options
def add_interactions(
    reading: ReadArguments,
    model: ModelDirectory,
    file: Annotated[str, typer.Argument(metavar="FILE", help="New interactions; '-' is standard input.")],
    negative_types: Annotated[
        list[str] | None, typer.Option(metavar="TYPE...", help="More event types that are blocks; they are stored.")
    ] = None,
) -> None:
    """Add new users and interactions, without training."""
    negative_types = [name for value in negative_types or [] for name in value.split(",") if name]
    with _edit_model(model) as recommender:
        added = recommender.add(file, negative_types=negative_types, **reading)
    logger.info("New users: %d. New interactions: %d. Rows skipped: %d.", *added)


@app.command("backtest")
@add_file_options
def backtest_model(
    reading: ReadArguments,
    model: ModelDirectory,
    file: Annotated[str, typer.Argument(metavar="FILE", help="Later interactions; '-' is standard input.")],
    top: Top = 15,
    repeats: Repeats = False,
    max_events: Annotated[int, typer.Option(help="The size of the sample of rows that are tested.")] = 1500,
) -> None:
    """Replay later interactions, and compare the model's lists with simple heuristics. The model is unchanged."""
    from linkpred.io import write_table

    write_table(_load_model(model).backtest(file, top, repeats=repeats, max_events=max_events, **reading), None)


@app.command("remove")
def remove_users(
    model: ModelDirectory,
    users: Annotated[list[str], typer.Argument(metavar="USER...")],
    side: Annotated[int, typer.Option(min=0, max=1, help="1 for the second column of a two-sided log.")] = 0,
) -> None:
    """Delete users: their ids, vectors, interactions and blocks."""
    with _edit_model(model) as recommender:
        recommender.remove(users, side)
    logger.info("Users left: %d.", len(recommender.users))


@app.command("block")
@add_file_options
def block_pairs(reading: ReadArguments, model: ModelDirectory, file: PairFile) -> None:
    """Store blocks: the two users of a pair never appear in each other's results."""
    with _edit_model(model) as recommender:
        pair_count = recommender.block(file, **reading)
    logger.info("New blocks: %d.", pair_count)


@app.command("unblock")
@add_file_options
def unblock_pairs(reading: ReadArguments, model: ModelDirectory, file: PairFile) -> None:
    """Delete stored blocks."""
    with _edit_model(model) as recommender:
        pair_count = recommender.unblock(file, **reading)
    logger.info("Blocks deleted: %d.", pair_count)


@app.command("refit")
def refit_model(
    model: ModelDirectory, device: Annotated[Device, typer.Option(help="Where to train.")] = "auto"
) -> None:
    """Train again on the stored log, including added and excluding removed data."""
    with _edit_model(model) as recommender:
        recommender.refit(device)


def _load_model(model: Path, output: Path | None = None) -> Recommender:
    from linkpred.io import check_output
    from pigi.recommender import Recommender

    if output:
        check_output(output, [model, model / ".lock"])
    return Recommender.load(model)


def _load_query(model: Path, users: list[str] | None, all_users: bool, output: Path | None) -> tuple[Recommender, Any]:
    if bool(users) == all_users:
        raise InputError("Give either one or more users, before any --allow or --block, or --all.")
    recommender = _load_model(model, output)
    if users:
        return recommender, users
    return recommender, recommender.users if recommender.sides is None else recommender.users[recommender.sides == 0]


def _split_ids(values: list[str] | None, recommender: Recommender) -> list[str] | None:
    """Split each value at commas, then at whitespace, except where it is itself the id of a user."""
    if not values or not re.search(r"[,\s]", "".join(values)):
        return values
    known_ids = set(map(str, recommender.users.tolist()))
    for separator in (",", None):
        values = [
            part for value in values for part in ([value] if value.strip() in known_ids else value.split(separator))
        ]
    return values


@contextmanager
def _edit_model(model: Path) -> Iterator[Recommender]:
    """Yield the stored model under its lock, and save it afterwards if it has changed."""
    from pigi.store import directory as store

    store.require_model(model)
    with store.lock(model):
        yield (recommender := _load_model(model))
        if recommender.is_modified:
            recommender.save(model)


def main() -> None:
    with handle_cli_errors():
        run_app(app)
