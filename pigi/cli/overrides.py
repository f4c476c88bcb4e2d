"""Adjustments to the command line before Hydra parses it."""

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from linkpred.runtime.installation import require_extra

_PATH_KEY_SUFFIXES = ("_dir", ".dir", ".path", ".friends")


def prepare_arguments(arguments: list[str]) -> list[str]:
    """Return ``arguments`` with paths quoted, and with the flags that an Optuna search needs.

    Raises:
        InputError: An override selects a Hydra plugin that is not installed.
    """
    values = {key.lstrip("+"): value for key, _, value in (argument.partition("=") for argument in arguments)}
    is_search = values.get("search", "null") != "null"
    is_multirun = is_search or not values.keys().isdisjoint({"-m", "--multirun"})
    arguments = [_quote_override(argument, is_multirun) for argument in arguments]
    if values.get("hydra/launcher") == "joblib":
        require_extra("sweep", "hydra_plugins.hydra_joblib_launcher", "hydra/launcher=joblib")
    if is_search or values.get("hydra/sweeper") == "optuna":
        require_extra("sweep", "hydra_plugins.hydra_optuna_sweeper", "An Optuna search")
        if "hydra.sweeper.direction" not in values:  # Optuna minimizes by default
            arguments.append("hydra.sweeper.direction=maximize")
    return [*arguments, "--multirun"] if is_search else arguments  # a config group cannot set hydra.mode


def _quote_override(argument: str, is_multirun: bool) -> str:
    """Hydra rejects an unquoted ``données.csv`` or ``day=1/a.csv``, and parses the path ``2024_01`` as a number."""
    key, separator, value = argument.partition("=")
    if not separator or key.startswith("-"):
        return argument
    try:
        parsed_value = OverridesParser.create().parse_override(argument).value()
    except HydraException:
        pass
    else:
        if not (key.endswith(_PATH_KEY_SUFFIXES) and isinstance(parsed_value, int | float | bool)):
            return argument
    choices = value.split(",") if is_multirun else [value]
    return f"{key}={','.join(QuotedString(choice, Quote.single).with_quotes() for choice in choices)}"
