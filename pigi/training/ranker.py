"""Trains the ranker with a sampled softmax loss over all eligible users."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from pigi.embedding.inputs import MASKED_LOGIT
from pigi.ranking.features import CONTEXT_WIDTH, FEATURES
from pigi.ranking.ranker import HEAD_COUNT, INITIAL_WEIGHTS, Ranker
from pigi.training.datamodule import BatchDataModule
from pigi.training.examples import RankerExamples
from pigi.training.module import TrainingModule
from pigi.training.run import Run
from pigi.training.sampling import FIXED_POINT_SCALE, Examples
from pigi.training.trainer import fit_module

FIRST_WIDTH, SECOND_WIDTH = 64, 32
SLOTS_PER_BATCH = 5120  # divided equally between the list lengths
# The ranker takes a multiple of trainer.max_steps steps, unless the training is short or the examples are few.
MAX_STEP_FACTOR, STEPS_PER_FACTOR, EPOCH_COUNT = 5, 40, 4
LEARNING_RATE_FACTOR, WEIGHT_DECAY = 0.4, 0.4
# By head. The long-horizon lists share few distinct targets, so they overfit first. Noise is sampled per list.
FEATURE_NOISE, DROPOUT = (0.25, 0.25, 0.07, 0.07), (0.35, 0.35, 0.1, 0.1)
MIN_HEAD_EXAMPLES = 20  # a head with fewer is replaced by another


class RankingLists(NamedTuple):
    """One row per query. ``log_weights`` is ``MASKED_LOGIT`` for padding, and ``label_weights`` 0 for a negative."""

    features: Tensor
    context: Tensor
    heads: Tensor
    log_weights: Tensor
    label_weights: Tensor

    @classmethod
    def from_examples(cls, examples: Examples, device: str) -> RankingLists:
        positive_counts = examples.positive_counts[:, None]
        label_weights = (np.arange(examples.users.shape[1]) < positive_counts) / positive_counts.clip(1) ** 0.5
        log_weights = np.where(examples.users < 0, np.float32(MASKED_LOGIT), examples.log_weights)
        columns = examples.features, examples.context, examples.heads, log_weights, label_weights.astype(np.float32)
        return cls(*(torch.as_tensor(column, device=device) for column in columns))


class RankingNetwork(nn.Module):
    """The trainable form of ``pigi.ranking.ranker.Ranker``, on standardized inputs. The heads learn differences."""

    initial_weights: Tensor
    feature_mean: Tensor
    feature_scale: Tensor
    context_mean: Tensor
    context_scale: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.hidden = nn.Linear(len(FEATURES), FIRST_WIDTH, bias=False)
        self.context = nn.Linear(CONTEXT_WIDTH, FIRST_WIDTH)
        self.second = nn.Linear(FIRST_WIDTH, SECOND_WIDTH)
        self.head_widths = len(FEATURES), FIRST_WIDTH, SECOND_WIDTH
        self.shared_head = nn.Parameter(torch.zeros(sum(self.head_widths)))
        self.heads = nn.Parameter(torch.zeros(HEAD_COUNT, sum(self.head_widths)))
        self.register_buffer("initial_weights", torch.tensor(Ranker.from_linear_weights(INITIAL_WEIGHTS).linear[0]))
        for name, width in [("feature", len(FEATURES)), ("context", CONTEXT_WIDTH)]:
            self.register_buffer(f"{name}_mean", torch.zeros(width))
            self.register_buffer(f"{name}_scale", torch.zeros(width))

    def fit_standardization(self, lists: RankingLists) -> None:
        """An input that is constant in ``lists`` gets the scale 0, and so keeps only its initial linear weight."""
        sample = slice(None, None, len(lists.heads) // 2000 + 1)
        features = lists.features[sample][lists.log_weights[sample] > MASKED_LOGIT] / FIXED_POINT_SCALE
        for name, values in [("feature", features), ("context", lists.context)]:
            deviation, mean = torch.std_mean(values, 0, correction=0)
            setattr(self, f"{name}_mean", mean)
            setattr(self, f"{name}_scale", (deviation > 1e-6) / (deviation + 0.5))

    def compute_weights(self) -> tuple[Tensor, ...]:
        """Return the fields of the equivalent ``Ranker``, except its retrieval rate."""
        linear, offset, out = (self.shared_head + self.heads).split(self.head_widths, 1)
        hidden, context = self.hidden.weight * self.feature_scale, self.context.weight * self.context_scale
        offset = offset + self.context.bias - hidden @ self.feature_mean - context @ self.context_mean
        linear = self.initial_weights + linear * self.feature_scale
        return linear, hidden, context, offset, self.second.weight, self.second.bias, out

    def forward(self, lists: RankingLists, noise: tuple[Tensor, Tensor] | None = None) -> Tensor:
        """Return the logits (queries, slots). ``noise`` multiplies the features and the first hidden layer."""
        linear, hidden, context, offset, second, second_offset, out = self.compute_weights()
        feature_factor, unit_factor = noise or (1, None)
        heads = nn.functional.one_hot(lists.heads, HEAD_COUNT).float()  # an index's gradient is not deterministic
        features = lists.features * (feature_factor / FIXED_POINT_SCALE)
        units = (features @ hidden.T).add_((heads @ offset + lists.context @ context.T)[:, None]).relu_()
        units = nn.functional.linear(
            units if unit_factor is None else units * unit_factor, second, second_offset
        ).relu_()
        return ((heads @ linear)[:, None] @ features.mT + (heads @ out)[:, None] @ units.mT).squeeze(1)

    @torch.no_grad()
    def export_ranker(self, examples: RankerExamples) -> Ranker:
        """Return the equivalent NumPy ranker. An untrained head is that of the long horizon, or of new contacts."""
        linear, hidden, context, offset, second, second_offset, out = (
            tensor.numpy(force=True).copy() for tensor in self.compute_weights()
        )
        trained_heads = np.concatenate([lists.heads for lists in examples.training])
        is_trained = np.bincount(trained_heads, minlength=HEAD_COUNT) >= MIN_HEAD_EXAMPLES
        heads = [head if is_trained[head] else head % 2 * is_trained[head % 2] for head in range(HEAD_COUNT)]
        hit_counts, list_counts = np.ones((2, HEAD_COUNT))
        for lists in examples.validation:
            is_hit = lists.is_retrieved & (np.arange(lists.users.shape[1]) < lists.positive_counts[:, None])
            hit_counts += np.bincount(lists.heads, is_hit.sum(1) / lists.positive_counts, HEAD_COUNT)
            list_counts += np.bincount(lists.heads, minlength=HEAD_COUNT)
        rates = (hit_counts / list_counts).astype(np.float32)
        return Ranker(linear[heads], hidden, context, offset[heads], second, second_offset, out[heads], rates[heads])


type Batch = list[tuple[RankingLists, tuple[Tensor, Tensor] | None]]  # the lists of each length, and their noise


def compute_sampled_softmax_loss(network: RankingNetwork, batch: Batch) -> Tensor:
    """Each negative is weighted by 1 / its inclusion probability, so the sum estimates that over all users."""
    with torch.autocast(network.heads.device.type, enabled=False):  # too small to gain from 16 bits
        sums = [
            ((network(lists, noise) + lists.log_weights).log_softmax(1) * lists.label_weights).sum()
            for lists, noise in batch
        ]
        return -torch.stack(sums).sum() / sum(lists.label_weights.sum() for lists, _ in batch)


def train_ranker(network: RankingNetwork, examples: RankerExamples, run: Run) -> Ranker:
    """Train ``network`` inplace, and return it as a NumPy ranker."""
    groups, validation = ([RankingLists.from_examples(part, run.device) for part in parts] for parts in examples[:2])
    network, settings = network.to(run.device), run.settings.trainer
    if not groups or not validation:
        return Ranker.from_linear_weights(INITIAL_WEIGHTS)
    network.fit_standardization(groups[-1])
    slot_count = sum(lists.log_weights.numel() for lists in groups)
    max_factor = min(settings.max_steps // STEPS_PER_FACTOR, MAX_STEP_FACTOR)
    factor = max(min(EPOCH_COUNT * slot_count // (SLOTS_PER_BATCH * settings.max_steps), max_factor), 1)
    changes: dict[str, Any] = {
        name: min(factor * getattr(settings, name), 1_000_000) for name in ("max_steps", "check_every")
    }
    changes["learning_rate"] = LEARNING_RATE_FACTOR * settings.learning_rate
    regularization = torch.tensor([FEATURE_NOISE, DROPOUT], device=run.device)[..., None, None]
    run = replace(run, settings=replace(run.settings, trainer=replace(settings, **changes)))

    def sample_lists(lists: RankingLists, generator: torch.Generator) -> tuple[RankingLists, tuple[Tensor, Tensor]]:
        size = SLOTS_PER_BATCH // len(groups) // lists.features.shape[1]
        rows = torch.randint(len(lists.heads), [size], generator=generator, device=run.device)
        noise = torch.randn(size, 1, len(FEATURES), generator=generator, device=run.device)
        uniform = torch.rand(size, 1, FIRST_WIDTH, generator=generator, device=run.device)
        sample = RankingLists(*(column.index_select(0, rows) for column in lists))
        deviation, dropout = regularization[:, sample.heads]
        return sample, (1 + deviation * noise, (uniform > dropout) / (1 - dropout))

    def sample_batch(_: int, generator: torch.Generator) -> Batch:
        return [sample_lists(lists, generator) for lists in groups]

    module = TrainingModule("ranker", network, compute_sampled_softmax_loss, run.settings.trainer, WEIGHT_DECAY)
    fit_module(module, BatchDataModule(sample_batch, [[(lists, None) for lists in validation]], run), run)
    return network.export_ranker(examples)


@torch.no_grad()
def score_examples(network: RankingNetwork, examples: Examples, device: str) -> np.ndarray:
    """Return the logits of ``examples``."""
    blocks = np.array_split(np.arange(len(examples.heads)), len(examples.heads) // 64 + 1)
    lists = (RankingLists.from_examples(examples.take_rows(rows), device) for rows in blocks)
    return torch.cat([network(block) for block in lists]).numpy(force=True)
