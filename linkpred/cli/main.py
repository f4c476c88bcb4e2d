"""The ``linkpred`` command. Each command imports what it needs, so that ``--help`` responds without delay."""

import json
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

import typer

import linkpred
from linkpred.cli.options import (
    ListOptionCommand,
    Output,
    Ray,
    ReadArguments,
    add_option_groups,
    declare_file_options,
    make_input_option,
    make_option,
    run_app,
)
from linkpred.runtime.console import escape_control_characters, handle_cli_errors
from linkpred.runtime.device import Device
from linkpred.runtime.errors import InputError
from linkpred.runtime.validation import validate_positive_integer

app = typer.Typer(
    help="Find the missing links of a network.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)


_METHOD_HELP = (
    "stacked (the most accurate, and the slowest), weighted_votes, or an index: adamic_adar, asymmetric, "
    "common_neighbors, cosine, hub_depressed, hub_promoted, jaccard, leicht_holme_newman, preferential_attachment, "
    "resource_allocation or sorensen."
)
File = Annotated[str, typer.Argument(metavar="FILE", help="The network's edges; '-' is standard input.")]
Method = Annotated[
    str | None,
    make_option(help=f"{_METHOD_HELP} By default, the fast method with the best held-out precision.", metavar="NAME"),
]
K = Annotated[
    str | None, make_option(help="Use the index as k-similarity, with this many voters or 'auto'.", metavar="K")
]
Why = Annotated[bool, make_option("--why", help="Show the common neighbors or voters behind each score.")]
DeviceOption = Annotated[Device, typer.Option(help="Where to compute.")]


def _declare_graph_options(
    directed: Annotated[bool, make_input_option("--directed", help="Edges run from source to target.")] = False,
    bipartite: Annotated[
        bool | None,
        make_input_option("--bipartite/--no-bipartite", help="Whether sources and targets have separate ids."),
    ] = None,
    min_weight: Annotated[float | None, make_input_option(help="Drop the rows of smaller weight.")] = None,
) -> None:
    """Declare the options of ``read_graph`` that the ``pigi`` command does not take."""


def _register_command(name: str) -> Callable[[Callable[..., None]], Any]:
    """Return a decorator that registers a command, which receives the reader's options as its first argument."""
    groups: list[Callable[..., None]] = [_declare_graph_options, declare_file_options]
    register = app.command(name, cls=ListOptionCommand)
    return lambda function: register(add_option_groups(handle_cli_errors()(function), groups))


@_register_command("info")
def show_info(
    read_options: ReadArguments, file: File, as_json: Annotated[bool, make_option("--json", help="Print JSON.")] = False
) -> None:
    """Show what is read from a file: nodes, edges, the columns used and the rows dropped."""
    graph = linkpred.read_graph(file, **read_options)
    assert graph.report
    summary: dict[str, Any] = {"nodes": graph.num_nodes, "edges": graph.num_edges, "rows": graph.report.rows}
    summary |= {"columns": graph.report.columns, "dropped": graph.dropped}
    if as_json:
        print(json.dumps(summary))
        return
    for name, item in summary.items():
        text = ", ".join(f"{key}: {value}" for key, value in item.items()) if isinstance(item, dict) else str(item)
        print(escape_control_characters(f"{name:9}{text or 'none'}"))


@_register_command("predict")
def predict_links(
    read_options: ReadArguments,
    file: File,
    method: Method = None,
    k: K = None,
    top: Annotated[int | None, make_option(help="The link count: 100, or 10 for each of --nodes.")] = None,
    per_node: Annotated[int | None, make_option(help="List this many links for each node.")] = None,
    nodes: Annotated[list[str] | None, make_option(help="List the links of these nodes.", metavar="ID ...")] = None,
    candidates: Annotated[list[str] | None, make_option(help="Only these may be targets.", metavar="ID ...")] = None,
    why: Why = False,
    device: DeviceOption = "auto",
    ray: Ray = None,
    output: Output = None,
) -> None:
    """List the most likely missing links."""
    from linkpred.cli import commands
    from linkpred.io import check_output
    from linkpred.predictors.tables import find_source_rows
    from linkpred.runtime import cluster

    if top is not None and per_node is not None:
        raise InputError("Give --top or --per-node, not both.")
    if per_node is not None:
        top = validate_positive_integer("--per-node", per_node)
    is_per_node = per_node is not None or nodes is not None
    top = (10 if is_per_node else 100) if top is None else validate_positive_integer("--top", top)
    if ray is not None and (not is_per_node or device == "cuda"):
        raise InputError("--ray distributes the lists of --per-node over CPUs. Add --per-node N, and omit --device.")
    check_output(output or "-", [file], is_directory=ray is not None)
    output_directory = None if ray is None else cluster.validate_arguments(ray, output)
    commands.validate_method(method, k, device)
    graph = linkpred.read_graph(file, **read_options)
    graph.ids.get_rows(nodes or [])  # reject unknown ids before the fit
    graph.ids.get_rows(candidates or [], "candidate", side=1)

    model = commands.fit_predictor(graph, method, k, device, per_node=top if is_per_node else None)
    if ray and output_directory:
        compute_block = partial(commands.recommend_block, model, top, candidates, why)
        cluster.write_parts(ray, compute_block, graph.ids.values[find_source_rows(graph, nodes)], output_directory)
        return
    if is_per_node:
        table = model.recommend(top, nodes=nodes, candidates=candidates)
    else:
        table = model.predict(top, candidates=candidates)
    commands.write_scores(model, graph.with_symbols(table), why, output)
    if model.exhaustive:
        commands.log_cutoff(model, table, top, is_per_node, candidates)


@_register_command("score")
def score_pairs(
    read_options: ReadArguments,
    file: File,
    pairs: Annotated[str, typer.Argument(metavar="PAIRS", help="A file with a pair of ids on each row.")],
    method: Method = None,
    k: K = None,
    pair_columns: Annotated[
        str | None, make_option(help="As --columns, for PAIRS.", metavar="LIST", panel="Input")
    ] = None,
    pair_header: Annotated[
        bool | None, make_option("--pair-header/--no-pair-header", help="As --header, for PAIRS.", panel="Input")
    ] = None,
    why: Why = False,
    device: DeviceOption = "auto",
    output: Output = None,
) -> None:
    """Score given pairs of nodes."""
    from linkpred.cli import commands
    from linkpred.io import check_output

    if file == pairs == "-":
        raise InputError("Only one of FILE and PAIRS can come from standard input.")
    check_output(output or "-", [file, pairs])
    commands.validate_method(method, k, device)
    graph = linkpred.read_graph(file, **read_options)
    table = commands.read_pairs(
        graph, pairs, columns=pair_columns, header=pair_header, encoding=read_options["encoding"]
    )
    model = commands.fit_predictor(graph, method, k, device)
    commands.write_scores(model, graph.with_symbols(table.assign(score=model.score(table))), why, output)


@_register_command("compare")
def compare_methods(
    read_options: ReadArguments,
    file: File,
    method: Annotated[
        list[str] | None, make_option(help=f"{_METHOD_HELP} By default, all.", metavar="NAME ...")
    ] = None,
    held_out: Annotated[float | None, make_option(help="The fraction of edges to hold out; by default 0.1.")] = None,
    top: Annotated[int | None, make_option(help="The k of precision@k; by default up to 1,000.")] = None,
    seed: Annotated[int | None, typer.Option(help="Seeds the split if there are no times.", min=0)] = None,
    device: DeviceOption = "auto",
    output: Output = None,
) -> None:
    """Hold out some edges, and show how well each method predicts them."""
    from linkpred.cli import commands
    from linkpred.io import check_output, write_table

    check_output(output or "-", [file])
    for name in method or ["jaccard"]:
        commands.validate_method(name, None, device)
    settings: dict[str, Any] = {"methods": method, "held_out": held_out, "top": top, "seed": seed}
    arguments = {name: value for name, value in settings.items() if value is not None}
    write_table(linkpred.compare(linkpred.read_graph(file, **read_options), device=device, **arguments), output)


def main() -> None:
    run_app(app)
