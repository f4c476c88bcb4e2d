"""The LightningModule of every network."""

from collections.abc import Callable
from typing import Any

import torch
from lightning import LightningModule
from torch import Tensor, nn

from pigi.engine.training_record import LossRecord
from pigi.settings import TrainerSettings


class TrainingModule(LightningModule):
    """Minimizes ``compute_loss(network, batch)`` with AdamW, and logs ``train_loss`` and ``validation_loss``.

    Attributes:
        name: ``embedding`` or ``ranker``.
        network: The torch module that is trained.
        loss_records: The losses of each epoch, including those before a resume.
    """

    def __init__(
        self,
        name: str,
        network: nn.Module,
        compute_loss: Callable[[Any, Any], Tensor],
        settings: TrainerSettings,
        weight_decay: float = 0.01,
    ) -> None:
        super().__init__()
        self.name, self.network, self.compute_loss = name, network, compute_loss
        self.settings, self.weight_decay = settings, weight_decay
        self.loss_records: list[LossRecord] = []

    def training_step(self, batch: Any) -> Tensor:
        return self._log_loss("train_loss", self.compute_loss(self.network, batch))

    def validation_step(self, batch: Any) -> None:
        self._log_loss("validation_loss", self.compute_loss(self.network, batch))

    def on_train_epoch_end(self) -> None:
        metrics = self.trainer.callback_metrics
        self.loss_records.append(
            LossRecord(self.global_step, *(float(metrics[name]) for name in LossRecord._fields[1:]))
        )

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["loss_records"] = list(map(tuple, self.loss_records))
        checkpoint["should_stop"] = self.trainer.should_stop  # or Lightning would resume after an early stop

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.loss_records = list(map(LossRecord._make, checkpoint["loss_records"]))
        self.trainer.should_stop = checkpoint["should_stop"]

    def configure_optimizers(self) -> Any:
        """The learning rate is constant for half of ``max_steps``, then decays linearly to 0."""
        learning_rate, max_steps = self.settings.learning_rate, self.settings.max_steps
        optimizer = torch.optim.AdamW(self.parameters(), learning_rate, weight_decay=self.weight_decay, fused=True)
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1, 2 - 2 * step / max_steps))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def _log_loss(self, name: str, loss: Tensor) -> Tensor:
        # LossWriter passes the epoch's mean to the loggers, each with its own prefix.
        self.log(name, loss, logger=False, on_step=False, on_epoch=True, batch_size=1, sync_dist=True)
        return loss
