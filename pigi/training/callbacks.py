"""The callbacks that every training has, and the reuse of a caller's callbacks for two networks."""

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any

from lightning import Trainer
from lightning.pytorch.callbacks import Callback, EarlyStopping, ModelCheckpoint
from torch import nn


class BestWeights(Callback):
    """Restores the weights with the lowest validation loss. They stay in memory, since DDP nodes share no disk."""

    def __init__(self, network: nn.Module) -> None:
        self.network, self.loss, self.weights = network, math.inf, copy.deepcopy(network.state_dict())

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        if (loss := float(trainer.callback_metrics["validation_loss"])) < self.loss:
            self.loss, self.weights = loss, copy.deepcopy(self.network.state_dict())

    def on_fit_end(self, trainer: Trainer, module: Any) -> None:
        self.network.load_state_dict(self.weights)

    def state_dict(self) -> dict[str, Any]:
        return {"loss": self.loss, "weights": self.weights}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.loss, self.weights = state_dict["loss"], state_dict["weights"]


class ResumeCheckpoint(ModelCheckpoint):
    """The checkpoint to resume from. As a subclass, its ``state_key`` differs from a caller's ModelCheckpoint."""


def capture_callback_state(callbacks: Sequence[Callback]) -> Callable[[], None]:
    """Return a function that resets Lightning's own ``callbacks`` to their current state.

    Without the reset, EarlyStopping or ModelCheckpoint would compare the ranker's loss with the embedding's.
    """
    states = [
        (callback, {name: copy.copy(value) for name, value in vars(callback).items()})
        for callback in callbacks
        if isinstance(callback, EarlyStopping | ModelCheckpoint) or type(callback).__module__.startswith("lightning.")
    ]

    def reset_callbacks() -> None:
        for callback, state in states:
            vars(callback).update({name: copy.copy(value) for name, value in state.items()})

    return reset_callbacks
