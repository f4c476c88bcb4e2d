"""Options, argument parsing and startup that the ``linkpred`` and ``pigi`` commands share."""

import atexit
import functools
import gc
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

ReadArguments = dict[str, Any]


def make_option(*names: str, help: str, metavar: str | None = None, panel: str | None = None) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, show_default=False, rich_help_panel=panel)


make_input_option = functools.partial(make_option, panel="Input")
Output = Annotated[Path | None, make_option("--output", "-o", help="A .csv, .tsv, .jsonl or .parquet file to write.")]
Ray = Annotated[
    str | None,
    make_option(
        help="Compute on this Ray cluster, or 'local'; write Parquet parts to -o DIRECTORY.", metavar="ADDRESS"
    ),
]


class ListOptionCommand(TyperCommand):
    """A command whose list options take several values at once, as in ``--nodes A B``."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        list_options = {name for parameter in self.params if parameter.multiple for name in parameter.opts}
        expanded_args, current_option = list[str](), None
        for argument in args:
            if argument.startswith(("--", "-o")):
                current_option = name if (name := argument.partition("=")[0]) in list_options else None
            elif current_option and expanded_args[-1] != current_option:
                expanded_args.append(current_option)
            expanded_args.append(argument)
        return super().parse_args(ctx, expanded_args)


def declare_file_options(
    columns: Annotated[
        str | None,
        make_input_option(
            help="Names or positions of source, target, time, weight, type and rating: 'from,to' or '1,2,time=4'.",
            metavar="LIST",
        ),
    ] = None,
    header: Annotated[
        bool | None, make_input_option("--header/--no-header", help="Whether the first row names the columns.")
    ] = None,
    delimiter: Annotated[str | None, make_input_option(help="Such as ';', '::', tab or space.", metavar="TEXT")] = None,
    id_separator: Annotated[
        str | None, make_input_option(help="Separates several ids in one cell, such as ';'.", metavar="TEXT")
    ] = None,
    literal_ids: Annotated[
        bool | None, make_input_option("--literal-ids", help="Accept ids such as '-', '2-Sep' and 'a;b' as written.")
    ] = None,
    encoding: Annotated[
        str | None, make_input_option(help="Such as cp1252 or utf-16. The default is UTF-8.", metavar="NAME")
    ] = None,
    date_order: Annotated[
        str | None, make_input_option(help="How to read 01/02/03: dmy, mdy or ymd.", metavar="ORDER")
    ] = None,
    comments: Annotated[
        bool | None,
        make_input_option("--comments/--no-comments", help="Whether lines that start with # or % are comments."),
    ] = None,
    sheet: Annotated[str | None, make_input_option(help="The sheet to read from a workbook.", metavar="NAME")] = None,
    organism: Annotated[
        str | None, make_input_option(help="For BioGRID: such as yeast, 'Homo sapiens' or a taxon id.", metavar="NAME")
    ] = None,
    evidence: Annotated[
        str | None, make_input_option(help="For BioGRID: physical, genetic or all.", metavar="KIND")
    ] = None,
) -> None:
    """Declare the options of ``read_edges``, as a group for ``add_option_groups``."""


def add_option_groups(command: Callable[..., None], groups: list[Callable[..., None]]) -> Callable[..., None]:
    """Add the parameters of ``groups`` to ``command``, which receives their values as a dict in its first argument."""
    group_parameters = [parameter for group in groups for parameter in inspect.signature(group).parameters.values()]

    @functools.wraps(command, assigned=("__name__", "__doc__"))
    def run_command(**arguments: Any) -> None:
        command({parameter.name: arguments.pop(parameter.name) for parameter in group_parameters}, **arguments)

    _, *command_parameters = inspect.signature(command).parameters.values()
    run_command.__signature__ = inspect.Signature([*command_parameters, *group_parameters])  # type: ignore[attr-defined]
    return run_command


def run_app(app: typer.Typer) -> None:
    # Garbage collection of Numba's and pandas' objects, during import and at exit, would take a third of a short run.
    gc.set_threshold(200_000)
    # Triton's bindings report frozen objects as leaks.
    atexit.register(lambda: None if "triton" in sys.modules else gc.freeze())
    app()
