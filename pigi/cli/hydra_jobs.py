"""The ``train`` and ``evaluate`` jobs, which convert Hydra's config to typed arguments."""

import logging
import os
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import wraps
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from linkpred.runtime.console import handle_cli_errors
from linkpred.runtime.errors import InputError
from pigi.cli.overrides import prepare_arguments
from pigi.cli.sweeps import CACHE_DIRECTORY_NAME, Metrics, get_sweep_directory, record_run
from pigi.engine.training_record import MODEL
from pigi.experiments import Context
from pigi.experiments.components import instantiate_component
from pigi.experiments.report.training import write_training_report
from pigi.recommender import Recommender
from pigi.settings import GROUPS, Settings
from pigi.store import directory as store
from pigi.training.cache import use_cache_directory

logger = logging.getLogger(__name__)

_PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]
# A wheel has conf/ inside the package; a checkout has it at the top level.
CONFIG_DIRECTORY = (
    _PACKAGE_DIRECTORY if (_PACKAGE_DIRECTORY / "conf").is_dir() else _PACKAGE_DIRECTORY.parent
) / "conf"
COMMON_KEYS = {*GROUPS, "dataset", "data_dir", "cache_dir", "seed", "device", "encoder"}

for _group_name, _settings_class in GROUPS.items():
    # Stored as a dict, because OmegaConf makes a frozen dataclass read-only.
    ConfigStore.instance().store("schema", vars(_settings_class()), _group_name)


def run_training() -> None:
    """Run ``conf/train.yaml`` with the overrides in ``sys.argv``."""
    _launch_job("train", _train_model)


def run_evaluation() -> None:
    """Run ``conf/evaluate.yaml`` with the overrides in ``sys.argv``."""
    _launch_job("evaluate", _run_experiment)


class CreateOutputDirectory(Callback):
    """Reports an unwritable output directory in one line, where Hydra would print a traceback."""

    def on_run_start(self, config: DictConfig, **_: Any) -> None:
        self._create_directory(config, "hydra.run.dir")

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        self._create_directory(config, "hydra.sweep.dir")

    @handle_cli_errors()
    def _create_directory(self, config: DictConfig, key: str) -> None:
        directory = Path(str(OmegaConf.select(config, key)))
        try:
            directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot create {directory}: {error.strerror}. Set {key}=DIRECTORY.") from None


def _launch_job(config_name: str, job: Callable[[DictConfig], Metrics | None]) -> None:
    @wraps(job)
    def run_job(config: DictConfig) -> float:
        with handle_cli_errors():
            if _is_torchrun() and ("experiment" in config or get_sweep_directory() or config.trainer.devices == 1):
                raise InputError("torchrun is for a single training: run train.py with trainer=ddp and without -m.")
            return record_run(lambda: job(config))

    with handle_cli_errors():
        sys.argv[1:] = prepare_arguments(sys.argv[1:])
    sys.path.append(str(Path.cwd()))  # a _target_ may name a module in the working directory
    with ExitStack() as stack:
        if _is_torchrun() and os.environ["RANK"] != "0":  # only rank 0 logs and keeps a run directory
            logging.disable(logging.WARNING)
            sys.argv.append(f"hydra.run.dir='{stack.enter_context(TemporaryDirectory())}'")
        hydra.main(str(CONFIG_DIRECTORY), config_name, execution_whitelist="pigi.cli.*")(run_job)()


def _train_model(config: DictConfig) -> Metrics:
    start_time = time.time()
    values = _resolve_config(config, COMMON_KEYS | {"model_dir", "overwrite", "report_examples", "callbacks", "logger"})
    settings, model_directory = Settings.from_dict(values), _get_model_directory(config)

    def raise_if_model_exists() -> None:
        if store.has_model(model_directory) and values["overwrite"] is not True:
            raise InputError(
                f"There is a model in {model_directory} already. Choose another model_dir, or add overwrite=true."
            )

    raise_if_model_exists()
    cache_directory = _get_cache_directory(config)
    if cache_directory and cache_directory.resolve().is_relative_to(model_directory.resolve()):
        raise InputError(f"cache_dir must be outside model_dir, which keeps no removed user, got {cache_directory}.")
    dataset = instantiate_component(config.dataset)
    model_directory.mkdir(parents=True, exist_ok=True)  # an unwritable path fails before the training
    with use_cache_directory(cache_directory):
        recommender = Recommender.fit(
            dataset.source,
            friends=dataset.friends,
            settings=settings,
            device=values["device"],
            encoder=_instantiate_encoder(config),
            callbacks=_instantiate_group(config, "callbacks"),
            logger=_instantiate_group(config, "logger"),
            checkpoint_dir=model_directory / store.CHECKPOINT_DIRECTORY,
            **dataset.reading,
        )
    with store.lock(model_directory):
        raise_if_model_exists()  # another run may have finished during the training
        recommender.save(model_directory, overwrite=True)
    logger.info("The model of %s is in %s", dataset.name, model_directory)
    values["model_dir"] = str(model_directory)
    report_path = write_training_report(recommender, dataset.name, _get_run_directory(), values, start_time)
    logger.info("The report is in %s", report_path)
    assert recommender.training
    return {"validation_recall": recall[MODEL]} if (recall := recommender.training.recall) else {}


def _run_experiment(config: DictConfig) -> Metrics | None:
    values = _resolve_config(config, COMMON_KEYS | {"experiment"})
    settings, experiment_name = Settings.from_dict(values), HydraConfig.get().runtime.choices["experiment"]
    context = Context(instantiate_component(config.dataset), settings, values["device"], _get_run_directory())
    if encoder := _instantiate_encoder(config):
        if experiment_name != "recommendation":
            raise InputError(f"Only experiment=recommendation compares a custom encoder, got {experiment_name}.")
        context = replace(context, encoder=encoder, encoder_name=config.encoder._target_.rpartition(".")[2])
    with use_cache_directory(_get_cache_directory(config)):
        metrics = instantiate_component(config.experiment, context)
    logger.info("The report is in %s", context.write_report(experiment_name, values))
    return metrics


def _instantiate_encoder(config: DictConfig) -> Any:
    return instantiate_component(config.encoder, is_partial=True) if config.get("encoder") else None


def _instantiate_group(config: DictConfig, group_name: str) -> list[Any]:
    return [instantiate_component(node) for node in (config.get(group_name) or {}).values() if node]


def _resolve_config(config: DictConfig, allowed_keys: set[str]) -> Any:
    try:
        values: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        raise InputError(str(error).partition("\n")[0]) from None
    if unknown_keys := set(values) - allowed_keys:
        raise InputError(f"Unknown setting {min(unknown_keys)!r}. Choose from: {', '.join(sorted(allowed_keys))}.")
    return values


def _get_model_directory(config: DictConfig) -> Path:
    if config.model_dir in (None, ""):
        raise InputError(f"model_dir must be a directory path, got {config.model_dir!r}.")
    directory = Path(str(config.model_dir)).expanduser()
    is_shared = get_sweep_directory() and not directory.resolve().is_relative_to(_get_run_directory().resolve())
    return directory / str(HydraConfig.get().job.num) if is_shared else directory


def _get_cache_directory(config: DictConfig) -> Path | None:
    if config.cache_dir:
        return Path(str(config.cache_dir)).expanduser()
    return sweep_directory / CACHE_DIRECTORY_NAME if (sweep_directory := get_sweep_directory()) else None


def _get_run_directory() -> Path:
    return Path(HydraConfig.get().runtime.output_dir)


def _is_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ
