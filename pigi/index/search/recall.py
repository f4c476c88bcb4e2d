"""Measurement of recall@10: calibration of the default pool, and the checks that inserts preserve recall.

A search for a stored vector reaches that vector's links, and overestimates recall. So a query is either held out of the
graph, or its node is masked, which underestimates recall slightly.
"""

import math

import numpy as np

from pigi.index.graph.graph import NONE
from pigi.index.graph.groups import select_singletons
from pigi.index.quantization.calibration import FOCUS_QUERY_COUNT, sample_rows
from pigi.index.quantization.ground_truth import find_exact_neighbors
from pigi.index.search.context import SearchContext
from pigi.index.search.queries import (
    CODE_SCAN_RATIO,
    EXACT_SCAN_RATIO,
    SearchPlan,
    SlotFilter,
    create_search_beam,
    search_block,
)
from pigi.index.state import MAX_SCREENING_RECALL, IndexState
from pigi.settings import IndexSettings

K, TARGET_RECALL = 10, 0.95
# The lower confidence bounds that a pool must reach. The margin is for the changes until the next calibration.
MIN_RECALL_UNWIDENED, MIN_RECALL_WIDENED = 0.96, 0.975
DEFAULT_POOL, MIN_POOL_GROWTH = IndexSettings().pool, 1.25
MAX_QUERY_COUNT, PILOT_QUERY_COUNT, MIN_PILOT_RECALL = 512, 192, 0.965  # a pilot sample usually suffices
MAX_MASKED_FRACTION = 1 / 128  # of the vectors, in one batch of queries
SCREENING_QUERY_COUNT = 16
MIN_MIXING_RATIO, MAX_MIXING_RATIO = 0.45, 1.2  # the ratio in has_drifted is about 0.7 without drift
MIN_EXPECTED_LINK_COUNT = 16
REFERENCE_FACTOR = 3  # for the k and the pool of the code scan against which searches are checked after inserts


def get_default_plan(state: IndexState, k: int) -> SearchPlan:
    """A ``settings.pool`` below the default selects speed over recall, and is never widened."""
    pool = max(state.settings.pool, k + k // 4)
    if state.settings.pool < DEFAULT_POOL:
        return SearchPlan(k, pool)
    return SearchPlan(k, math.ceil(pool * state.pool_factor), state.scans_codes)


def get_query_count(vector_count: int) -> int:
    """Return how many vectors to hold out for ``calibrate_pool``: none if the default search is an exact scan."""
    return min(vector_count // 12, MAX_QUERY_COUNT) if vector_count > EXACT_SCAN_RATIO * DEFAULT_POOL else 0


def get_check_interval(vector_count: int) -> int:
    """Return the number of inserts between calls of ``has_drifted``."""
    return max(32, min(vector_count // 16, 256), vector_count // 32)


def has_drifted(state: IndexState, inserted_slots: np.ndarray) -> bool:
    """Run a nearest-neighbor two-sample test on the graph's links, which needs no search.

    If the inserted vectors have the distribution of the others, the fraction of their links that end among them is
    proportional to their fraction of the index. With too few links to test, return True.
    """
    links = state.graph.links[inserted_slots]
    links = links[links != inserted_slots[:, None]]
    expected_count, count = len(links) * len(inserted_slots) / state.size, np.isin(links, inserted_slots).sum()
    return expected_count < MIN_EXPECTED_LINK_COUNT or not MIN_MIXING_RATIO < count / expected_count < MAX_MIXING_RATIO


def _get_measured_plan(state: IndexState) -> SearchPlan:
    pool = max(state.settings.pool, DEFAULT_POOL)
    return SearchPlan(K + 1, math.ceil(pool * state.pool_factor), state.scans_codes)  # the query itself may be a result


def has_target_recall(state: IndexState, inserted_slots: np.ndarray) -> bool:
    """Test the default search near ``inserted_slots``, and in the rest of the index, whose links they have changed.

    Most calls end after a small screening sample.
    """
    plan, slot_filter, rng = _get_measured_plan(state), SlotFilter(state), state.create_rng()
    if EXACT_SCAN_RATIO * plan.pool >= state.size:
        return True
    context, reference_plan = SearchContext(), SearchPlan(REFERENCE_FACTOR * K, REFERENCE_FACTOR * plan.pool, True)

    def measure_recalls(slots: np.ndarray) -> np.ndarray:
        kth_distances = _search_masked(context, slots, reference_plan, slot_filter)[:, -1]
        return _compute_recalls(_search_masked(context, slots, plan, slot_filter), kth_distances)

    def is_degraded(slots: np.ndarray) -> bool:
        slots = sample_rows(slots, SCREENING_QUERY_COUNT + FOCUS_QUERY_COUNT, rng)
        recalls = measure_recalls(slots[:SCREENING_QUERY_COUNT])
        if recalls.mean() >= max(TARGET_RECALL, state.screening_recall):
            return False
        if len(slots) > SCREENING_QUERY_COUNT:
            recalls = np.concatenate([recalls, measure_recalls(slots[SCREENING_QUERY_COUNT:])])
        # Allow for sampling error only where the calibration also found a high variance.
        tolerance = _compute_standard_error(recalls) if state.screening_recall < TARGET_RECALL else 0
        return recalls.mean() < TARGET_RECALL - tolerance

    random_slots = rng.integers(state.slot_count, size=4 * FOCUS_QUERY_COUNT, dtype=np.int32)
    random_slots = random_slots[state.graph.slots["id"][random_slots] != NONE]
    return not any(map(is_degraded, filter(len, (inserted_slots, random_slots))))


def calibrate_pool(state: IndexState, query_slots: np.ndarray, focus_slots: np.ndarray) -> None:
    """Widen the default pool until it reaches the target recall, on ``query_slots`` and on ``focus_slots``.

    Once a scan of the codes would be faster than the beam search, the pool of that scan is calibrated instead.
    """
    state.pool_factor, state.scans_codes = 1.0, False
    if not len(query_slots):
        return
    graph, context, slot_filter = state.graph, SearchContext(), SlotFilter(state)
    records = graph.slots[: state.slot_count]
    linked_slots, rng = np.flatnonzero((records["id"] != NONE) & (records["head"] != NONE)), state.create_rng()

    def find_kth_distances(slots: np.ndarray) -> np.ndarray:
        extent = 256 / float(graph.codebook.scale)
        neighbor_slots, distances = find_exact_neighbors(graph.vectors, linked_slots, slots, K + 1, extent)
        return _exclude_queries(distances, neighbor_slots == slots[:, None])[:, -1]

    def measure_lower_bound(slots: np.ndarray, kth_distances: np.ndarray) -> float:
        distances = _search_masked(context, slots, _get_measured_plan(state), slot_filter)
        recalls = _compute_recalls(distances, kth_distances)
        # Sampling error rarely makes the mean of a screening sample this low.
        state.screening_recall = float(np.clip(recalls.mean() - 1.5 * recalls.std(), 0.85, MAX_SCREENING_RECALL))
        return recalls.mean() - 2 * _compute_standard_error(recalls)

    strata, min_recall = [sample_rows(focus_slots, FOCUS_QUERY_COUNT, rng)], MIN_RECALL_UNWIDENED
    pilot_slots = sample_rows(query_slots, PILOT_QUERY_COUNT, rng)
    if measure_lower_bound(pilot_slots, find_kth_distances(pilot_slots)) < MIN_PILOT_RECALL:
        strata.insert(0, query_slots)
    for slots in filter(len, strata):
        kth_distances = find_kth_distances(slots)
        while (lower_bound := measure_lower_bound(slots, kth_distances)) < min_recall:
            if EXACT_SCAN_RATIO * _get_measured_plan(state).pool >= state.size:
                return
            # The miss rate falls about as the inverse square of the pool, or more slowly.
            state.pool_factor *= max(MIN_POOL_GROWTH, math.sqrt((1 - lower_bound) / (1 - MIN_RECALL_WIDENED)))
            min_recall, pool = MIN_RECALL_WIDENED, _get_measured_plan(state).pool
            # Insertion into a pool takes time linear in its size, which dominates from about 1,000.
            if not state.scans_codes and CODE_SCAN_RATIO * pool * (1 + pool / 1024) >= state.size:
                state.pool_factor, state.scans_codes = 1.0, True


def _search_masked(context: SearchContext, slots: np.ndarray, plan: SearchPlan, slot_filter: SlotFilter) -> np.ndarray:
    """Return the distances to the ``K`` nearest other vectors that a search for each of ``slots`` finds."""
    state, graph = slot_filter.state, slot_filter.state.graph
    batch_size = min(math.ceil(MAX_MASKED_FRACTION * state.size), MAX_QUERY_COUNT)
    beam_size, blocks = create_search_beam(state, plan.pool, plan.k).size, []
    for start in range(0, len(slots), batch_size):
        batch = slots[start : start + batch_size]
        visited_mask = context.get_workspace(graph, beam_size, len(batch)).visited_mask
        visited_mask[select_singletons(graph, batch)] = 0xFF
        ids, distances = search_block(context, graph.vectors[batch], plan, slot_filter)
        visited_mask[batch] = 0
        blocks.append(_exclude_queries(distances, ids == graph.slots["id"][batch, None]))
    return np.concatenate(blocks)


def _exclude_queries(distances: np.ndarray, is_query: np.ndarray) -> np.ndarray:
    return np.sort(np.where(is_query, np.inf, distances))[:, :K]


def _compute_recalls(distances: np.ndarray, kth_distances: np.ndarray) -> np.ndarray:
    """A result that ties with the true k-th neighbor is a hit."""
    return (distances <= kth_distances[:, None] * (1 + 2e-6)).mean(axis=1)


def _compute_standard_error(recalls: np.ndarray) -> float:
    return float(recalls.std()) / math.sqrt(len(recalls))
