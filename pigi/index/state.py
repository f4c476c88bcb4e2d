"""The contents of an index: its graph, its ids, and its calibration."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pigi.index.graph.graph import NO_SLOTS, NONE, ProximityGraph
from pigi.settings import IndexSettings

MAX_SCREENING_RECALL = 0.97


@dataclass
class IndexState:
    """The contents of a ``GraphIndex``.

    Attributes:
        slot_numbers: Slot + 1 by id, or 0 if the id is not in use, so that ranges of removed ids use no memory.
        size: The number of live vectors.
        slot_count: The length of the prefix of slots that are live, deleted or free.
        outlier_slots: Includes every slot whose code does not represent its vector.
        max_outlier_count: More outliers than this start a recalibration.
        pool_factor: The factor by which the default pool must be widened to reach the target recall.
        scans_codes: Whether a search with the default pool scans all codes instead of the graph.
        screening_recall: The recall that a small sample rarely falls below, according to the calibration.
        unverified_ids: The ids inserted since the last check of recall.
        insert_task: The pinned ``InsertTask`` of the graph, if one has been created.
    """

    settings: IndexSettings
    seed: int
    graph: ProximityGraph
    slot_numbers: np.ndarray = field(default_factory=NO_SLOTS.copy)
    next_id: int = 0
    size: int = 0
    slot_count: int = 0
    deleted_slots: np.ndarray = field(default_factory=NO_SLOTS.copy)
    free_slots: np.ndarray = field(default_factory=NO_SLOTS.copy)
    outlier_slots: np.ndarray = field(default_factory=NO_SLOTS.copy)
    max_outlier_count: int = 0
    changes_until_recalibration: int = 0
    pool_factor: float = 1.0
    scans_codes: bool = False
    screening_recall: float = MAX_SCREENING_RECALL
    unverified_ids: list[int] = field(default_factory=list)
    insert_task: Any = None

    def find_slots(self, ids: np.ndarray) -> np.ndarray:
        """Return the slots of ``ids``, with NONE for those that are not in the index."""
        slots, is_issued = np.full(len(ids), NONE, np.int32), (ids >= 0) & (ids < self.next_id)
        slots[is_issued] = self.slot_numbers[ids[is_issued]] - 1
        return slots

    def list_live_slots(self) -> np.ndarray:
        return np.flatnonzero(self.graph.slots["id"][: self.slot_count] != NONE).astype(np.int32)

    def rebuild_slot_numbers(self) -> None:
        live_slots, self.slot_numbers = self.list_live_slots(), np.zeros(self.next_id + self.size // 2, np.int32)
        self.slot_numbers[self.graph.slots["id"][live_slots]] = live_slots + 1

    def create_rng(self) -> np.random.Generator:
        return np.random.default_rng([self.seed, self.next_id, self.size])
