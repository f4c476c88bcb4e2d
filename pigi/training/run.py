"""The arguments and results that all stages of one training share."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import torch
from lightning.pytorch.callbacks import Callback
from lightning.pytorch.loggers import Logger

from pigi.engine.training_record import TrainingRecord
from pigi.settings import Settings


class Rank(NamedTuple):
    """This process's position in the DDP process group."""

    global_rank: int = 0
    world_size: int = 1
    local_world_size: int = 1
    rendezvous_url: str | None = None


@dataclass(frozen=True)
class Run:
    """One training.

    Attributes:
        encoder: The factory of a custom encoder; None selects the network by ``settings.model.kind``.
        loggers: Lightning loggers, or factories that take the ``name`` of a network.
        record: Receives the losses, the validation recall and the time of each stage. On CUDA, stages overlap.
    """

    settings: Settings
    device: str
    checkpoint_dir: Path | None = None
    cache_dir: Path | None = None
    encoder: Callable[..., torch.nn.Module] | None = None
    callbacks: Sequence[Callback] = ()
    loggers: Sequence[Logger | Callable[..., Logger]] = ()
    rank: Rank = field(default_factory=Rank)
    record: TrainingRecord = field(default_factory=TrainingRecord)

    def create_generator(self) -> torch.Generator:
        """Return a new generator on ``device``, seeded with ``settings.seed``."""
        return torch.Generator(self.device).manual_seed(self.settings.seed)

    @contextmanager
    def measure_stage(self, name: str) -> Iterator[None]:
        """Store the wall time of the block in ``record.stage_seconds[name]``."""
        start_time = time.perf_counter()
        yield
        self.record.stage_seconds[name] = time.perf_counter() - start_time
