"""The results of a training run, for its report and for sweeps. It does not import torch."""

from dataclasses import dataclass, field
from typing import NamedTuple

from pigi.ranking.ranker import TOP

MODEL = "this model"


class LossRecord(NamedTuple):
    """The losses of a network after ``step`` steps."""

    step: int
    train_loss: float
    validation_loss: float


@dataclass
class TrainingRecord:
    """The losses and validation results. All are empty if the log was too small to train on.

    Attributes:
        losses: The loss records of each network, by network name.
        recall: The validation recall@15 of ``MODEL`` and of two baselines, by name.
        query_count: The number of users on whom the recall was measured.
        stage_seconds: The wall time of each training stage.
    """

    losses: dict[str, list[LossRecord]] = field(default_factory=dict)
    recall: dict[str, float] = field(default_factory=dict)
    query_count: int = 0
    stage_seconds: dict[str, float] = field(default_factory=dict, compare=False)

    def __str__(self) -> str:
        metrics = ", ".join(f"{recall:.3f} for {name}" for name, recall in self.recall.items())
        return f"Validation recall@{TOP} over {self.query_count:,} users: {metrics}."
