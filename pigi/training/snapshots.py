"""Temporal snapshots of the log, each with the contacts made after it: the training examples."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse

from linkpred.runtime.array_file import Arrays, add_prefix, pop_prefix
from linkpred.runtime.threads import map_items
from pigi.data.contacts import Contacts
from pigi.data.log import Log
from pigi.embedding.basis import compute_graph_inputs
from pigi.embedding.inputs import Inputs
from pigi.evaluation.split import build_split, cut_log
from pigi.settings import Settings

VALIDATION_FRACTION = 0.12  # of the log, at its end; it yields no gradient
HORIZON_FRACTION = 0.25  # the length of the target period, relative to the past
HELD_OUT_USER_FRACTION = 0.1
MAX_REVEALED_INTERACTIONS = 8
SNAPSHOT_BUDGET = 400_000  # users in all training snapshots; 20 rows of the log cost as much as one user


@dataclass(frozen=True)
class Snapshot:
    """The graph at one cut of the log.

    Attributes:
        is_known: Whether a user appears before the cut. The others are embedded as new users.
        is_eligible: Whether a user is known and may be recommended.
        targets: The new contacts after the cut, users by users, in eligible columns only.
        row_count: The number of rows of the log before the cut.
    """

    contacts: Contacts
    inputs: Inputs
    is_known: np.ndarray
    is_eligible: np.ndarray
    targets: sparse.csr_array
    row_count: int

    def to_arrays(self) -> Arrays:
        """Return the arrays for ``from_arrays``, on the host."""
        inputs = {name: column.numpy(force=True) for name, column in self.inputs._asdict().items()}
        return (
            add_prefix("contacts", self.contacts._asdict())
            | add_prefix("inputs", inputs)
            | {"is_known": self.is_known, "is_eligible": self.is_eligible, "row_count": np.array([self.row_count])}
            | {"target_indices": self.targets.indices, "target_offsets": self.targets.indptr}
        )

    @classmethod
    def from_arrays(cls, arrays: Arrays, device: str) -> Snapshot:
        """Invert ``to_arrays``, with the inputs on ``device``."""
        inputs = {name: torch.as_tensor(array, device=device) for name, array in pop_prefix("inputs", arrays).items()}
        indices, offsets = arrays["target_indices"], arrays["target_offsets"]
        targets = sparse.csr_array((np.ones(len(indices), np.float32), indices, offsets), (len(offsets) - 1,) * 2)
        contacts = Contacts(**pop_prefix("contacts", arrays))
        return cls(
            contacts, Inputs(**inputs), arrays["is_known"], arrays["is_eligible"], targets, int(arrays["row_count"][0])
        )


def build_snapshots(log: Log, is_recommendable: np.ndarray, settings: Settings, device: str) -> list[Snapshot]:
    """Return the training snapshots followed by the validation snapshot, or none if ``log`` is too small for both."""
    user_count = len(is_recommendable)
    cut_count = min(settings.trainer.cuts, max(2, SNAPSHOT_BUDGET // (user_count + len(log) // 20)))
    seeds = np.random.SeedSequence(settings.seed).generate_state(cut_count + 1).tolist()
    training_log, validation_log = cut_log(log, 1 - VALIDATION_FRACTION, seeds[cut_count])
    # Without times, the densest past is closest to the full log, and each seed gives a different cut.
    fractions = np.linspace(0.88, max(0.4, 0.98 - 0.1 * cut_count) if training_log.is_timed else 0.88, cut_count)

    def build_snapshot(index: int) -> Snapshot:
        seed, is_validation = seeds[index], index == cut_count
        past, future = (
            (training_log, validation_log) if is_validation else cut_log(training_log, fractions[index], seed)
        )
        future = future[: int(HORIZON_FRACTION * len(past)) + 1]
        revealed_counts = np.random.default_rng([seed, 1]).integers(1, MAX_REVEALED_INTERACTIONS + 1, user_count)
        task = build_split(
            past,
            future,
            user_count,
            held_out_fraction=HELD_OUT_USER_FRACTION,
            revealed_counts=revealed_counts,
            seed=seed,
        )
        contacts, is_eligible = task.build_contacts(), task.is_known & is_recommendable
        inputs = compute_graph_inputs(contacts, task.is_known, settings.model.dim, settings.seed, device).inputs
        inputs = inputs._replace(  # the sketches dominate training's memory, and are too noisy to need float32
            structure_sketch=inputs.structure_sketch.half(), interaction_sketch=inputs.interaction_sketch.half()
        )
        return Snapshot(contacts, inputs, task.is_known, is_eligible, task.filter_targets(is_eligible), len(past))

    *training, validation = map_items(build_snapshot, range(cut_count + 1))
    training = [snapshot for snapshot in training if snapshot.targets.nnz]
    return [*training, validation] if training and validation.targets.nnz else []
