"""Runs Lightning's Trainer, isolated from the process-wide state of the caller."""

import logging
import math
import os
import signal
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from lightning import Trainer
from lightning.pytorch.callbacks import Callback, EarlyStopping, LambdaCallback, ModelCheckpoint, ProgressBar
from lightning.pytorch.loggers.logger import DummyLogger
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.plugins.io import TorchCheckpointIO
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities.exceptions import SIGTERMException
from torch.overrides import TorchFunctionMode

from linkpred.runtime.atomic_write import write_atomically
from linkpred.runtime.console import show_progress
from pigi.training import ignore_library_warnings
from pigi.training.callbacks import BestWeights, ResumeCheckpoint
from pigi.training.datamodule import BatchDataModule
from pigi.training.loggers import LossWriter
from pigi.training.module import TrainingModule
from pigi.training.run import Rank, Run

logger = logging.getLogger(__name__)

RESTORED_ENVIRONMENT_PREFIXES = ("CUDA_", "GLOO_", "MLFLOW_")  # written for DDP and by MLflow
_process_state_lock = threading.RLock()


def fit_module(module: TrainingModule, datamodule: BatchDataModule, run: Run) -> None:
    """Train ``module``, or resume from its checkpoint, and leave it with its best weights in evaluation mode."""
    settings, loss_writer = run.settings.trainer, LossWriter(module.name, run.loggers)
    callbacks: list[Callback] = [BestWeights(module.network), loss_writer, *run.callbacks]
    if not any(isinstance(callback, EarlyStopping) for callback in callbacks):
        callbacks.append(EarlyStopping("validation_loss", patience=settings.patience))
    if run.checkpoint_dir:
        callbacks.append(ResumeCheckpoint(run.checkpoint_dir, module.name, enable_version_counter=False))
    with (
        _find_checkpoint(module.name, run) as checkpoint_path,
        show_progress(f"Training the {module.name}", settings.max_steps) as advance,
    ):
        if checkpoint_path:
            logger.info("Resuming the %s from its checkpoint.", module.name)
        trainer = Trainer(
            accelerator=run.device,
            devices=1,
            num_nodes=run.rank.world_size,
            # static_graph, because the ablations leave parameters unused.
            strategy=_AttachedDDPStrategy(static_graph=True) if run.rank.world_size > 1 else "auto",
            plugins=[_RankEnvironment(run.rank), _AtomicCheckpointIO()],
            precision=_resolve_precision(settings.precision, run.device),
            max_epochs=math.ceil(settings.max_steps / settings.check_every),
            num_sanity_val_steps=0,
            log_every_n_steps=settings.check_every,
            logger=loss_writer.loggers or DummyLogger(),  # some callbacks require a logger, also on other ranks
            callbacks=[*callbacks, LambdaCallback(on_train_batch_end=lambda *_: advance(1))],
            enable_checkpointing=any(isinstance(callback, ModelCheckpoint) for callback in callbacks),
            enable_progress_bar=any(isinstance(callback, ProgressBar) for callback in callbacks),
            enable_model_summary=False,
        )
        with _propagate_signals():
            trainer.fit(module.train(), datamodule, ckpt_path=checkpoint_path, weights_only=True)
    run.record.losses[module.name] = module.loss_records
    module.to(run.device).eval()  # Lightning moves it to the host


@contextmanager
def isolate_process_state() -> Iterator[None]:
    """Set the torch state that training assumes, and restore the caller's afterwards.

    Part of this state is process-wide, so trainings in parallel threads run this block one at a time.
    """
    lightning_logger = logging.getLogger("lightning.pytorch")
    with _process_state_lock, warnings.catch_warnings(), ExitStack() as stack:
        stack.callback(_restore_environment, dict(os.environ))
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        stack.callback(lightning_logger.setLevel, lightning_logger.level)
        torch.set_num_threads(1)  # the order of torch's sums depends on it; our threads process snapshots in parallel
        torch.set_default_dtype(torch.float32)
        if torch.get_default_device().type != "cpu":  # unconditionally, this mode would slow every torch call
            stack.enter_context(torch.device("cpu"))
        for mode in (torch.inference_mode(False), torch.enable_grad(), torch.autocast("cpu", enabled=False)):
            stack.enter_context(mode)
        # Lightning's tips on workers, unused GPUs and cloud services do not apply here.
        lightning_logger.setLevel(logging.ERROR)
        warnings.filterwarnings("ignore", module="lightning")
        ignore_library_warnings()
        yield


class SeededInitialization(TorchFunctionMode):
    """Initializes the layers built in this block from a private generator, which no other thread can advance."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self.generator = torch.Generator().manual_seed(seed)

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_random = function.__name__ in ("kaiming_uniform_", "uniform_", "normal_", "randn")
        return function(*args, **(kwargs or {}) | ({"generator": self.generator} if is_random else {}))


def _restore_environment(environment: dict[str, str]) -> None:
    for name in {*environment, *os.environ}:
        if name.startswith(RESTORED_ENVIRONMENT_PREFIXES):
            if name in environment:
                os.environ[name] = environment[name]
            else:
                del os.environ[name]


@contextmanager
def _propagate_signals() -> Iterator[None]:
    """Lightning exits with status 0 on SIGTERM. On Ctrl-C it ignores further SIGINTs and raises SystemExit."""
    interrupt_handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SIGTERMException:
        raise SystemExit(128 + signal.SIGTERM) from None
    except BaseException as error:
        if not isinstance(error.__context__, KeyboardInterrupt):
            raise
        with suppress(ValueError, TypeError):  # not the main thread, or a handler that Python did not install
            signal.signal(signal.SIGINT, interrupt_handler)
        raise error.__context__ from None


@contextmanager
def _find_checkpoint(name: str, run: Run) -> Iterator[Path | None]:
    """Yield the checkpoint to resume from, if any. Under DDP, rank 0 broadcasts its file."""
    path = run.checkpoint_dir / f"{name}.ckpt" if run.checkpoint_dir else None
    path = path if path and path.exists() else None
    if run.rank.world_size == 1:
        yield path
        return
    contents = [path.read_bytes() if path and run.rank.global_rank == 0 else b""]
    torch.distributed.broadcast_object_list(contents)
    with tempfile.TemporaryDirectory() as directory:
        received_path = Path(directory, "received.ckpt")
        yield received_path if received_path.write_bytes(contents[0]) else None


def _resolve_precision(precision: str, device: str) -> Any:
    if precision != "auto":
        return precision
    return "bf16-mixed" if device == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False) else "32-true"


class _AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's writer moves the file from the temporary directory, which is not atomic across file systems."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        if "://" in str(path):
            super().save_checkpoint(checkpoint, path, storage_options)
            return
        with suppress(FileNotFoundError):  # a directory deleted during the write must not abort the training
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            with write_atomically(Path(path)) as temporary_path, temporary_path.open("wb") as file:
                torch.save(checkpoint, file)


class _AttachedDDPStrategy(DDPStrategy):
    launcher = None  # the processes exist already, and Lightning's launcher would reset torch's thread count


class _RankEnvironment(LightningEnvironment):
    """Overrides cluster detection, such as SLURM's. Each process sees one device, so it counts as a node."""

    def __init__(self, rank: Rank) -> None:
        super().__init__()
        self.rank = rank

    def node_rank(self) -> int:
        return self.rank.global_rank

    def local_rank(self) -> int:
        return 0

    def teardown(self) -> None:
        """Keep torchrun's environment variables for the next network."""
