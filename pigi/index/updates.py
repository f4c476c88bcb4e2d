"""Changes to an index, and the maintenance that keeps it accurate and compact."""

import math

import numpy as np

from linkpred.runtime.growable_array import resize_arrays
from linkpred.runtime.transaction import UndoLog
from pigi.index.construction.build import build_graph
from pigi.index.construction.connectivity import connect_nodes, select_entries
from pigi.index.construction.insertion import (
    NO_AFFINITY,
    Affinity,
    allocate_journal,
    create_insert_task,
    link_vectors,
    undo_links,
    write_vectors,
)
from pigi.index.construction.pruning import compute_cosine
from pigi.index.construction.removal import compact_graph, consolidate_deletions, record_topology
from pigi.index.graph.graph import (
    MAX_ENTRIES,
    NO_SLOTS,
    NONE,
    ProximityGraph,
    allocate_aligned,
    allocate_graph,
    clear_slots,
    list_nodes,
)
from pigi.index.quantization.calibration import fit_codebook, get_max_outlier_count, sample_rows
from pigi.index.quantization.codes import create_float_codebook, encode_rows
from pigi.index.search.recall import calibrate_pool, get_check_interval, get_query_count, has_drifted, has_target_recall
from pigi.index.simd.pinning import Pinned
from pigi.index.state import IndexState
from pigi.index.validation import CsrArrays

NO_IDS = np.empty(0, np.int64)
MIN_INCREMENTAL_SIZE = 256  # a smaller index is rebuilt rather than recalibrated
MAX_SMALL_BATCH = 4096  # a larger batch that doubles the index is never inserted one vector at a time
MAX_FREE_FRACTION = 1 / 8  # of the slots, after a removal and in a file
MAX_MISGROUPED_FRACTION = 1 / 64  # of the vectors, farther than twice a new merge radius from their heads
MAX_UNVERIFIED_FRACTION = 1 / 3  # of the vectors, if the inserts show no drift
LIST_STEPS_PER_CHANGE = 1024  # steps in groups' lists that count as one change, so that a growing group is split


class IndexUpdate:
    """One transaction on ``state``. ``GraphIndex`` validates the arguments and holds the write lock."""

    def __init__(self, state: IndexState, undo_log: UndoLog) -> None:
        self.state, self.undo_log = state, undo_log
        undo_log.record_attributes(state)  # so the methods record only their inplace writes to arrays

    def add_vectors(self, vectors: np.ndarray, affinity: CsrArrays | None) -> np.ndarray:
        state = self.state
        ids, state.next_id = np.arange(state.next_id, state.next_id + len(vectors)), state.next_id + len(vectors)
        if state.next_id > len(state.slot_numbers):
            (state.slot_numbers,) = resize_arrays([state.slot_numbers], state.next_id + state.size // 2)
        self._insert_vectors(ids, vectors, affinity)
        return ids

    def replace_vectors(self, ids: np.ndarray, vectors: np.ndarray, affinity: CsrArrays | None) -> None:
        self._mark_deleted(ids)
        self._insert_vectors(ids, vectors, affinity)

    def remove_vectors(self, ids: np.ndarray) -> None:
        state = self.state
        self._mark_deleted(ids)
        state.changes_until_recalibration -= 2 * len(ids)  # recalibrates when the size has doubled or fallen by 50%
        self._consolidate_if_needed()
        if state.changes_until_recalibration < 0:
            self._recalibrate_index(NO_SLOTS)
        if len(state.free_slots) > MAX_FREE_FRACTION * state.slot_count:
            self.release_slots()

    def release_slots(self) -> None:
        """Consolidate all deletions, and compact the arrays if they have too many free slots."""
        state = self.state
        self._consolidate_if_needed(force=True)
        if len(state.free_slots) > MAX_FREE_FRACTION * state.slot_count:
            state.graph, new_slots = compact_graph(state.graph, state.list_live_slots())
            state.slot_count, state.free_slots, state.insert_task = state.size, NO_SLOTS, None
            state.outlier_slots = new_slots[state.outlier_slots]
            state.rebuild_slot_numbers()

    def build_index(
        self, vectors: np.ndarray, ids: np.ndarray, focus_ids: np.ndarray = NO_IDS, knn_device: str | None = None
    ) -> None:
        """Replace the graph. The arguments are those of ``build_graph``."""
        state = self.state
        if len(ids):
            state.graph, state.outlier_slots, query_slots = build_graph(
                vectors, ids, focus_ids, get_query_count(len(ids)), state.settings, state.create_rng(), knn_device
            )
        else:
            state.graph = allocate_graph(0, state.settings.degree, create_float_codebook(vectors.shape[1]))
            state.outlier_slots = query_slots = NO_SLOTS
        state.size = state.slot_count = len(ids)
        state.deleted_slots, state.free_slots, state.insert_task = NO_SLOTS, NO_SLOTS, None
        state.rebuild_slot_numbers()
        self._finish_calibration(query_slots, focus_ids)

    def _rebuild_index(
        self, new_ids: np.ndarray = NO_IDS, new_vectors: np.ndarray | None = None, focus_ids: np.ndarray = NO_IDS
    ) -> None:
        graph, live_slots = self.state.graph, self.state.list_live_slots()
        ids, vectors = graph.slots["id"][live_slots], graph.vectors[live_slots]
        if new_vectors is not None:
            ids, vectors = np.concatenate([ids, new_ids]), np.concatenate([vectors, new_vectors])
        self.build_index(vectors, ids, focus_ids)

    def _recalibrate_index(
        self, focus_slots: np.ndarray, new_slots: np.ndarray = NO_SLOTS, affinity: CsrArrays | None = None
    ) -> None:
        """Select the code, the entries and the default pool again.

        Args:
            focus_slots: Vectors with a low recall, or outliers. They are evaluated separately, and relinked.
            new_slots: Vectors that are written but not yet linked, with their ``affinity``.
        """
        state, rng = self.state, self.state.create_rng()
        ids, vectors = state.graph.slots["id"], state.graph.vectors
        focus_slots = focus_slots[ids[focus_slots] != NONE]
        # The queries of the calibration are held out: unlinked here, and linked again by _finish_calibration.
        query_slots = sample_rows(state.list_live_slots(), get_query_count(state.size), rng)
        stale_slots = np.setdiff1d(focus_slots, np.concatenate([new_slots, query_slots]))
        reinserted_slots = np.concatenate([stale_slots, np.setdiff1d(query_slots, new_slots)])
        focus_ids, query_ids = ids[focus_slots], ids[query_slots]
        reinserted_ids, reinserted_vectors = ids[reinserted_slots], vectors[reinserted_slots]
        is_mostly_stale = 3 * (len(reinserted_slots) + len(state.deleted_slots)) >= state.size - len(new_slots)
        record_topology(state.graph, state.slot_count, self.undo_log)
        if state.size < MIN_INCREMENTAL_SIZE or is_mostly_stale or not self._try_refit_codebook(focus_slots):
            self._rebuild_index(focus_ids=focus_ids)
            return
        self._mark_deleted(reinserted_ids)
        self._consolidate_if_needed(force=True)
        is_held_out = np.isin(new_slots, query_slots) & (affinity is None)  # a row of affinity must not be lost
        self._link_vectors(new_slots[~is_held_out], affinity)
        self._link_vectors(self._write_vectors(reinserted_ids, reinserted_vectors)[: len(stale_slots)])
        nodes = list_nodes(state.graph.slots[: state.slot_count])
        state.graph, state.insert_task = state.graph._replace(entries=select_entries(state.graph, nodes, rng)), None
        record_topology(state.graph, state.slot_count, self.undo_log)
        connect_nodes(state.graph, nodes, nodes)
        was_scanning = state.scans_codes
        self._finish_calibration(state.find_slots(query_ids), focus_ids)
        if state.scans_codes and not was_scanning:  # inserts may have split a cluster, which only a rebuild repairs
            self._rebuild_index(focus_ids=focus_ids)

    def _finish_calibration(self, query_slots: np.ndarray, focus_ids: np.ndarray) -> None:
        """Calibrate the default pool on ``query_slots``, then link those of them that were held out of the graph."""
        state = self.state
        calibrate_pool(state, query_slots, state.find_slots(focus_ids))
        self._link_vectors(query_slots[state.graph.slots["head"][query_slots] == NONE])
        state.max_outlier_count = max(get_max_outlier_count(state.size), 2 * len(state.outlier_slots))
        # Where the default pool had to be widened, recall is more sensitive to changes.
        state.changes_until_recalibration = state.size // 4 if state.pool_factor > 1 else state.size
        state.unverified_ids = []

    def _try_refit_codebook(self, focus_slots: np.ndarray) -> bool:
        """Fit a new code and encode all vectors. Return False if the groups are too wide for it."""
        state, graph, slots = self.state, self.state.graph, self.state.graph.slots[: self.state.slot_count]
        is_stored = (slots["id"] != NONE) | (slots["head"] != NONE)
        is_member = (slots["head"] != NONE) & (slots["head"] != np.arange(len(slots)))
        distinct_slots = np.flatnonzero(is_stored & ~(is_member & (slots["offset"] == 0)))
        codebook = fit_codebook(graph.vectors, distinct_slots, focus_slots, state.create_rng())
        offsets = slots["offset"].astype(np.float64) * is_member * (float(codebook.scale) / float(graph.codebook.scale))
        if np.mean(offsets > 2 * codebook.merge_radius) > MAX_MISGROUPED_FRACTION or offsets.max() > 1e18:
            return False
        slots["offset"], codes = offsets, allocate_aligned((len(graph.slots), codebook.code_bytes), np.int8)
        state.graph, state.insert_task = graph._replace(codebook=codebook, codes=codes), None
        state.outlier_slots = encode_rows(codebook, graph.vectors, codes, np.flatnonzero(is_stored))
        return True

    def _mark_deleted(self, ids: np.ndarray) -> None:
        """Erase the distinct, live ``ids``."""
        state = self.state
        slot_ids, slots = state.graph.slots["id"], state.slot_numbers[ids] - 1
        self.undo_log.record_call(_restore_ids, slot_ids, state.slot_numbers, slots, ids)
        slot_ids[slots], state.slot_numbers[ids] = NONE, 0
        state.size, state.deleted_slots = state.size - len(ids), np.concatenate([state.deleted_slots, slots])

    def _consolidate_if_needed(self, force: bool = False) -> None:
        """A consolidation has a fixed cost, and a pause that grows with the deletions. About √(2n) balances the two."""
        state = self.state
        if 2 * len(state.deleted_slots) > state.size:
            self._rebuild_index()
        elif len(state.deleted_slots) > (0 if force else 8 + math.isqrt(2 * state.size)):
            cosine = compute_cosine(state.settings.angle)
            state.graph, freed_slots, moved_slots, outlier_slots = consolidate_deletions(
                state.graph, state.slot_count, state.deleted_slots, cosine, state.create_rng(), self.undo_log
            )
            ids, outlier_slots = state.graph.slots["id"], np.union1d(state.outlier_slots, outlier_slots)
            self.undo_log.record_rows([state.slot_numbers], ids[moved_slots])
            state.slot_numbers[ids[moved_slots]] = moved_slots + 1
            state.deleted_slots, state.free_slots = NO_SLOTS, np.sort(np.concatenate([state.free_slots, freed_slots]))
            state.outlier_slots, state.insert_task = outlier_slots[ids[outlier_slots] != NONE], None

    def _insert_vectors(self, ids: np.ndarray, vectors: np.ndarray, affinity: CsrArrays | None) -> None:
        """Insert ``vectors`` under ``ids`` that are not in use. The columns of ``affinity`` are ids."""
        state = self.state
        is_rebuild_faster = 2 * len(state.deleted_slots) > state.size or len(ids) > state.size
        needs_affinity = affinity is not None and len(ids) <= max(state.size, MAX_SMALL_BATCH)  # a rebuild ignores it
        if not state.size or (is_rebuild_faster and not needs_affinity):
            self._rebuild_index(ids, vectors)
            return
        self._consolidate_if_needed()
        slots = self._write_vectors(ids, vectors)
        if len(state.outlier_slots) > state.max_outlier_count:
            self._recalibrate_index(state.outlier_slots, slots, affinity)
        elif state.changes_until_recalibration < len(ids):
            self._recalibrate_index(NO_SLOTS, slots, affinity)
        else:
            self._link_vectors(slots, affinity)
            self._verify_inserts(ids)

    def _verify_inserts(self, ids: np.ndarray) -> None:
        """Measure recall if the recent inserts, which end with ``ids``, have drifted, or after many inserts."""
        state, unverified_ids = self.state, self.state.unverified_ids
        old_count, interval = len(unverified_ids), get_check_interval(state.size)
        self.undo_log.record_call(unverified_ids.__delitem__, slice(old_count, None))
        unverified_ids += ids.tolist()
        if old_count % interval + len(ids) < interval:
            return
        slots = state.find_slots(np.unique(unverified_ids[old_count - old_count % interval :]))
        slots = slots[slots != NONE]
        if len(unverified_ids) > MAX_UNVERIFIED_FRACTION * state.size or has_drifted(state, slots):
            state.unverified_ids = []
            if not has_target_recall(state, slots):
                self._recalibrate_index(slots)

    def _write_vectors(self, ids: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        state, slots = self.state, self._allocate_slots(len(ids))
        self.undo_log.record_call(_erase_vectors, state.graph, state.slot_numbers, slots, ids)
        outlier_slots = slots.copy()
        if count := write_vectors.compiled(
            self._get_insert_task(), state.slot_numbers, slots, ids, vectors, outlier_slots
        ):
            state.outlier_slots = np.concatenate([state.outlier_slots, outlier_slots[:count]])
        state.size += len(ids)
        return slots

    def _allocate_slots(self, count: int) -> np.ndarray:
        state, start, free_slots = self.state, self.state.slot_count, self.state.free_slots
        state.slot_count += max(count - len(free_slots), 0)
        if state.slot_count > len(state.graph.slots):
            graph = allocate_graph(state.slot_count, state.settings.degree, state.graph.codebook, state.graph.entries)
            for name in ("vectors", "codes", "links", "slots"):
                getattr(graph, name)[:start] = getattr(state.graph, name)[:start]
            state.graph, state.insert_task = graph, None
        slots = np.arange(start, state.slot_count, dtype=np.int32)
        if len(free_slots):
            slots, state.free_slots = np.concatenate([free_slots[:count], slots]), free_slots[count:]
        return slots

    def _get_insert_task(self) -> Pinned:
        if self.state.insert_task is None:
            self.state.insert_task = create_insert_task(self.state.graph, self.state.settings)
        return self.state.insert_task

    def _link_vectors(self, slots: np.ndarray, affinity: CsrArrays | None = None) -> None:
        """About every 4√n-th vector becomes an entry. Otherwise, searches cross a growing curve in linear time."""
        state, slot_affinity, entry_interval = self.state, NO_AFFINITY, 4 << self.state.size.bit_length() // 2
        if affinity is not None:
            offsets, columns, probabilities = affinity[0], state.find_slots(affinity[1]), affinity[2]
            slot_affinity = Affinity(offsets, np.maximum(columns, 0), probabilities * (columns != NONE))
        while len(slots):
            count = state.changes_until_recalibration % entry_interval + 1
            graph, block = state.graph, slots[:count]
            self.undo_log.record_call(undo_links, graph, journal := allocate_journal(graph, len(block)))
            step_count = link_vectors.compiled(self._get_insert_task(), block, slot_affinity, journal)
            state.changes_until_recalibration -= len(block) + step_count // LIST_STEPS_PER_CHANGE
            if len(block) < count:
                break
            if (node := graph.slots["head"][block[-1]]) not in graph.entries and len(graph.entries) < MAX_ENTRIES:
                state.graph, state.insert_task = graph._replace(entries=np.append(graph.entries, node)), None
            slots, slot_affinity = slots[count:], slot_affinity._replace(offsets=slot_affinity.offsets[count:])


def _restore_ids(slot_ids: np.ndarray, slot_numbers: np.ndarray, slots: np.ndarray, ids: np.ndarray) -> None:
    slot_ids[slots], slot_numbers[ids] = ids, slots + 1


def _erase_vectors(graph: ProximityGraph, slot_numbers: np.ndarray, slots: np.ndarray, ids: np.ndarray) -> None:
    clear_slots(graph, slots)
    slot_numbers[ids] = 0
