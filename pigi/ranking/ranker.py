"""Inference of the ranker: a linear term plus two hidden layers over each candidate's features.

The network has one head per task: new contacts or all partners, over a long horizon or for the next event.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from linkpred.runtime.jit import kernel
from pigi.ranking.features import CONTEXT_WIDTH, FEATURES
from pigi.ranking.tile_product import TILE_HEIGHT, TILE_WIDTH, multiply_tile

TOP = 15
HEAD_COUNT = 4
# The initial linear weights; also the final ones for a log that is too small to train on.
INITIAL_WEIGHTS = {
    "one_hop_probability": 0.1,
    "two_hop_probability": 0.1,
    "resource_allocation": 0.2,
    "similarity": 2,
    "degree": 0.15,
    "active_contacts_0.05": 0.25,
    "pair_sent": 1,
    "pair_received": 1,
    "pair_last_sent": 0.3,
    "pair_last_received": 0.3,
}


def get_head(repeats: bool, is_live: bool) -> int:
    """Return the head that ranks all partners if ``repeats``, and that predicts the next event if ``is_live``."""
    return repeats + 2 * is_live


def get_max_live_delay(time_scale: int) -> int:
    """Return the largest number of events between two updates for which the live heads are trained and used."""
    return min(max(time_scale // 100, 1), 1000)


class Ranker(NamedTuple):
    """``logit = linear·x + out·relu(second·relu(hidden·x + context·a + offset) + second_offset)``.

    x is a candidate's features, and a the query's context. ``linear``, ``offset`` and ``out`` have a row per head.

    Attributes:
        retrieval_rate: For each head, the fraction of the validation targets that were among the candidates.
    """

    linear: np.ndarray
    hidden: np.ndarray
    context: np.ndarray
    offset: np.ndarray
    second: np.ndarray
    second_offset: np.ndarray
    out: np.ndarray
    retrieval_rate: np.ndarray

    @classmethod
    def from_linear_weights(cls, weights: Mapping[str, float]) -> Ranker:
        """Return a ranker with ``weights`` on the named features and no hidden layer."""
        linear = np.tile(np.array([weights.get(name, 0) for name in FEATURES], np.float32), (HEAD_COUNT, 1))
        layers = (np.zeros(shape, np.float32) for shape in get_ranker_shapes(0, 0)[1:-1])
        return cls(linear, *layers, np.ones(HEAD_COUNT, np.float32))  # type: ignore[call-arg]

    def allocate_activations(self, slot_count: int) -> np.ndarray:
        """Return the workspace of ``compute_logits``."""
        return np.zeros((len(self.hidden) + len(self.second) + 1, slot_count), np.float32)


def get_ranker_shapes(first_width: int, second_width: int) -> tuple[tuple[int, ...], ...]:
    """Return the shape of each field of a ``Ranker`` with these hidden layers."""
    first_layer = (first_width, len(FEATURES)), (first_width, CONTEXT_WIDTH), (HEAD_COUNT, first_width)
    second_layer = (second_width, first_width), (second_width,), (HEAD_COUNT, second_width)
    return (HEAD_COUNT, len(FEATURES)), *first_layer, *second_layer, (HEAD_COUNT,)


def select_top_candidates(users: np.ndarray, scores: np.ndarray, top: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's ``top`` users and scores, by descending score. Ties go to the smaller user; -1 is last."""
    bits = np.where(users < 0, np.float32(np.inf), -scores).view(np.int32)
    sortable_bits = bits ^ (bits >> 31 & 0x7FFFFFFF)  # ordered like the floats, including negative ones
    order = np.argsort(sortable_bits.astype(np.int64) << 32 | users.view(np.uint32), axis=1)[:, :top]
    rows = np.arange(len(users))[:, None]
    return users[rows, order], scores[rows, order]


@kernel(_nrt=False, fastmath={"contract"})
def compute_logits(
    ranker: Ranker,
    head: int,
    features: np.ndarray,
    context: np.ndarray,
    activations: np.ndarray,
    used_rows: np.ndarray,
    logits: np.ndarray,
) -> None:
    """Write the ``logits`` of the leading columns of ``features``. ``used_rows`` is a workspace.

    BLAS is avoided because its threads would oversubscribe the CPUs. The inner loops vectorize over candidates.
    """
    count, first_width, second_width = len(logits), len(ranker.hidden), len(ranker.second)
    first, second, output = activations[:first_width], activations[first_width:-1], activations[-1:]
    for unit in range(first_width):
        offset = ranker.offset[head, unit]
        for column in range(len(context)):
            offset += ranker.context[unit, column] * context[column]
        first[unit, :count] = offset
    for unit in range(second_width):
        second[unit, :count] = ranker.second_offset[unit]
    output[0, :count] = 0
    _add_product(ranker.linear[head : head + 1], features, used_rows, output, count)
    _add_product(ranker.hidden, features, used_rows, first, count)
    _apply_relu(first, count)
    _add_product(ranker.second, first, used_rows, second, count)
    _apply_relu(second, count)
    _add_product(ranker.out[head : head + 1], second, used_rows, output, count)
    for slot in range(count):
        logits[slot] = output[0, slot]


@kernel(inline="always")
def _apply_relu(values: np.ndarray, count: int) -> None:
    for row in range(len(values)):
        row_values = values[row]
        for slot in range(np.uint64(count)):
            row_values[slot] = row_values[slot] if row_values[slot] > 0 else np.float32(0)


@kernel(_nrt=False)
def _add_product(
    weights: np.ndarray, inputs: np.ndarray, used_rows: np.ndarray, totals: np.ndarray, count: int
) -> None:
    """Add ``weights @ inputs`` to ``totals``, in the first ``count`` columns. Rows of zeros are skipped."""
    used_count = 0
    for row in range(len(inputs)):
        values, slot = inputs[row], 0
        while slot < count and values[slot] == 0:
            slot += 1
        used_rows[used_count] = row
        used_count += slot < count
    for start in range(0, count, TILE_WIDTH):
        for unit in range(0, len(weights), TILE_HEIGHT):
            multiply_tile(weights, inputs, used_rows[:used_count], totals, unit, start)
