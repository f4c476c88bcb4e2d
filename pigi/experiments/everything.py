"""Every experiment, each with its own report."""

import logging
import multiprocessing
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from typing import Any

import hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from omegaconf import OmegaConf

from linkpred.runtime.console import handle_cli_errors
from linkpred.runtime.errors import InputError
from pigi.experiments import Context, get_summary
from pigi.experiments.components import instantiate_component
from pigi.experiments.report import REPORT_FILENAME, Report
from pigi.experiments.report.sections import Contents, Outcome

logger = logging.getLogger(__name__)

NAME = "all"


def run(context: Context, only: list[str] | None, changes: dict[str, dict[str, Any]]) -> None:
    """Run the experiments in ``only``, or all, with ``changes`` to their settings.

    The index page is rewritten after each experiment, so an interrupted run keeps its results.
    """
    options = [name for name in GlobalHydra.instance().config_loader().get_group_options("experiment") if name != NAME]
    names = options if only is None else only
    if not (isinstance(names, list) and isinstance(changes, dict) and all(n in options for n in [*names, *changes])):
        raise InputError(
            f"only must be a list of experiments and changes a mapping from experiments, got {only!r} and {changes!r}. "
            f"Choose from: {', '.join(options)}."
        )

    contents, config = Contents([]), _compose_config(NAME, {"only": only, "changes": changes})
    context.note(f"Each runs on {context.dataset.name}, unless its report names other data.")
    context.report.sections.append(contents)
    for name in names:
        logger.info("\nRunning %s.", name)
        contents.outcomes.append(_run_in_subprocess(context, name, changes.get(name, {})))
        contents.save(context.output_directory)
        context.write_report(NAME, config)
    if failed_names := [outcome.experiment for outcome in contents.outcomes if outcome.status == "failed"]:
        raise InputError(
            f"Failed: {', '.join(failed_names)}. The other results are in {context.output_directory / REPORT_FILENAME}"
        )


def _compose_config(name: str, changes: dict[str, Any]) -> Any:
    """Return the config of ``experiment=name`` with this run's other overrides."""
    overrides = [line for line in HydraConfig.get().overrides.task if not line.lstrip("+~").startswith("experiment")]
    values: Any = OmegaConf.to_container(hydra.compose("evaluate", [*overrides, f"experiment={name}"]), resolve=True)
    return values | {"experiment": values["experiment"] | changes}


def _run_in_subprocess(context: Context, name: str, changes: dict[str, Any]) -> Outcome:
    """A library that crashes or exhausts memory then ends only this experiment."""
    context = replace(context, output_directory=context.output_directory / name, report=Report())
    context.output_directory.mkdir(exist_ok=True)
    summary, status, reason = "", "done", ""
    try:
        config = _compose_config(name, changes)
        summary = get_summary(config["experiment"]["_target_"])
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
            if reason := executor.submit(_run_experiment, context, name, config).result():
                status = "could not run"
                logger.warning("%s could not run: %s", name, reason)
    except Exception as error:
        status, reason = "failed", f"{type(error).__name__}: {error}"
        logger.error("%s failed:\n%s", name, "".join(traceback.format_exception(error)))
    page = f"{name}/{REPORT_FILENAME}" if (context.output_directory / REPORT_FILENAME).exists() else ""
    return Outcome(name, status, reason, round(time.time() - context.report.start_time), page, summary)


def _run_experiment(context: Context, name: str, config: dict[str, Any]) -> str:
    """Return the message of the experiment's InputError, or an empty string if it ran."""
    with handle_cli_errors():
        try:
            instantiate_component(OmegaConf.create(config["experiment"]), context)
        except InputError as error:
            return str(error)
        except OSError as error:  # handle_cli_errors would raise SystemExit, which ends the parent too
            raise RuntimeError(error) from error
        finally:
            if context.report.sections:
                context.write_report(name, config)
    return ""
