"""The LightningDataModule of every network."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from lightning import LightningDataModule

from pigi.training.run import Run


class _Loader:
    """A restartable iterable. Lightning would treat a list as a list of loaders, and would exhaust a generator."""

    def __init__(self, create_iterator: Callable[[], Iterator[Any]]) -> None:
        self.create_iterator = create_iterator

    def __iter__(self) -> Iterator[Any]:
        return self.create_iterator()


class BatchDataModule(LightningDataModule):
    """Samples batches on the training device. An epoch is the ``trainer.check_every`` steps between two validations.

    Args:
        sample_batch: Called with the step and a generator. The generator's seed depends on the step and the rank
            only, so a resumed training gets the same batches.
        validation_batches: The fixed batches of every validation.
    """

    def __init__(
        self, sample_batch: Callable[[int, torch.Generator], Any], validation_batches: list[Any], run: Run
    ) -> None:
        super().__init__()
        self.sample_batch, self.validation_batches = sample_batch, validation_batches
        self.settings, self.rank, self.generator = run.settings, run.rank, run.create_generator()

    def train_dataloader(self) -> _Loader:
        return _Loader(self._sample_epoch)

    def val_dataloader(self) -> _Loader:
        return _Loader(self.validation_batches.__iter__)

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return batch

    def _sample_epoch(self) -> Iterator[Any]:
        assert self.trainer
        first_step, limits = self.trainer.global_step, self.settings.trainer
        for step in range(first_step, min(first_step + limits.check_every, limits.max_steps)):
            batch_index = step * self.rank.world_size + self.rank.global_rank
            yield self.sample_batch(step, self.generator.manual_seed(self.settings.seed * 1_000_003 + batch_index + 1))
