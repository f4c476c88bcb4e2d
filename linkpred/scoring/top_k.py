"""Top-k selection on a backend's two primitives: per row, over all pairs, and the count of ties at a threshold."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import chain
from typing import NamedTuple

import numpy as np

from linkpred.graph.sparse import SparseMatrix
from linkpred.runtime.console import show_progress
from linkpred.runtime.packed_keys import MAX_NODE, ZERO_SCORE_KEY, pack_keys, unpack_nodes, unpack_scores
from linkpred.runtime.pair_keys import pack_pairs
from linkpred.runtime.threads import get_thread_count, limit_threads, map_blocks, map_items, split_by_cost
from linkpred.scoring.backend import Backend, choose_backends, choose_backends_for_job
from linkpred.scoring.cpu.lists import merge_rows, sort_rows
from linkpred.scoring.explanations import list_contributors
from linkpred.scoring.product import Product, RaggedKeys

MAX_TIES = 10_000_000  # counting stops here
TIE_CAPACITY = 64  # the initial capacity of each row's list of ties, and its growth factor
BOUND_MARGIN = 1 + 1e-9  # an upper bound and a score may add the same terms in different orders


class Pairs(NamedTuple):
    source: np.ndarray
    target: np.ndarray
    score: np.ndarray

    @classmethod
    def from_keys(cls, rows: np.ndarray, lists: RaggedKeys) -> Pairs:
        return cls(np.repeat(rows.view(np.int32), lists.lengths), unpack_nodes(lists.keys), unpack_scores(lists.keys))

    @classmethod
    def concatenate(cls, blocks: list[Pairs]) -> Pairs:
        empty = cls(np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0, np.float32))
        return cls(*map(np.concatenate, zip(empty, *blocks, strict=True)))


@dataclass(frozen=True, eq=False)
class Ranking:
    """Ranks pairs of rows by score, then by row index. Only positive scores are listed.

    Attributes:
        backends: One product, or a product and its transpose, of which a pair takes the larger score.
        device: The requested device. Under ``auto``, a large job may move to the GPU.
        ordered: Whether (x, y) and (y, x) are distinct pairs. If not, they have the same score.
        excluded: Pairs that are never listed, in addition to self-loops.
        allowed: A mask of the nodes that may be a target.
    """

    backends: list[Backend]
    device: str
    ordered: bool
    excluded: SparseMatrix
    allowed: np.ndarray

    @classmethod
    def from_products(cls, products: list[Product], device: str, *, ordered: bool, excluded: SparseMatrix) -> Ranking:
        return cls(choose_backends(products, device), device, ordered, excluded, np.ones(products[0].size, bool))

    @property
    def node_count(self) -> int:
        return len(self.allowed)

    @property
    def target_count(self) -> int:
        """The number of allowed targets, but at least 1."""
        return max(int(np.count_nonzero(self.allowed)), 1)

    @property
    def thread_count(self) -> int:
        return get_thread_count() if self.backends[0].is_threaded else 1

    @property
    def block_budget(self) -> float:
        """The maximum cost of one block of rows."""
        return self.backends[0].budget

    def get_all_rows(self) -> np.ndarray:
        return np.arange(self.node_count, dtype=np.uint32)

    def score_pairs(self, source: np.ndarray, target: np.ndarray) -> np.ndarray:
        source, target = source.astype(np.uint32), target.astype(np.uint32)
        return reduce(np.maximum, (backend.score_pairs(source, target) for backend in self.backends))

    def list_contributors(self, x: np.ndarray, y: np.ndarray) -> RaggedKeys:
        """Return the nodes that add to each pair's score, largest contribution first."""
        argmax: np.ndarray = np.zeros(len(x))
        if len(self.backends) > 1:
            argmax = np.argmax([backend.score_pairs(x, y) for backend in self.backends], axis=0)
        return list_contributors(((backend.product, argmax == i) for i, backend in enumerate(self.backends)), x, y)

    def estimate_costs(self, rows: np.ndarray, top: int) -> np.ndarray:
        return _map_row_blocks(
            lambda block: reduce(np.add, (b.estimate_costs(block, top) for b in self.backends)), rows
        )

    def map_rows[Result](
        self, process_block: Callable[[slice], Result], rows: np.ndarray, top: int, min_blocks_per_thread: int = 8
    ) -> list[Result]:
        """Call ``process_block`` on slices of ``rows``, each within `block_budget` for lists of length ``top``."""
        if len(rows) == 1:  # saves the cost estimate, which would be much of a single query's latency
            return [process_block(slice(0, 1))]
        costs, budget = self.estimate_costs(rows, top), self.block_budget
        if self.thread_count > 1:  # smaller blocks balance the load of a short job
            budget = np.clip(costs.sum() / self.thread_count / min_blocks_per_thread, budget / 8, budget)
        blocks = split_by_cost(costs, budget)
        with show_progress("Scoring", len(blocks)) as advance, limit_threads(self.thread_count):

            def process_and_advance(block: slice) -> Result:
                result = process_block(block)
                advance(1)
                return result

            return map_items(process_and_advance, blocks)

    def find_top_keys(self, rows: np.ndarray, top: int, threshold_keys: np.ndarray | None = None) -> RaggedKeys:
        """Return, for one block of rows, unsorted lists that include each row's ``top`` keys above its threshold."""
        threshold_keys = np.full(len(rows), ZERO_SCORE_KEY) if threshold_keys is None else threshold_keys
        lists = self.backends[0].select_top_keys(rows, top, threshold_keys, self.excluded, self.allowed)
        for transpose in self.backends[1:]:
            # The smallest key of a full list is the threshold for the transpose.
            offsets, keys = lists
            min_keys = np.minimum.reduceat(np.append(keys, np.iinfo(np.int64).max), offsets[:-1])
            threshold_keys = np.where(lists.lengths == top, min_keys, threshold_keys)
            extra_lists = transpose.select_top_keys(rows, top, threshold_keys, self.excluded, self.allowed)
            lists = RaggedKeys(*merge_rows(*lists, *extra_lists, np.zeros(self.node_count, np.int64)))
        return lists

    def find_top_per_row[Result](
        self, rows: np.ndarray, top: int, convert: Callable[[np.ndarray, RaggedKeys], Result]
    ) -> list[Result]:
        """Return ``convert(rows, lists)`` for consecutive blocks of rows, each row with its ``top`` keys, sorted."""
        top, thread_count = min(top, self.target_count), get_thread_count()
        ranking = replace(self, backends=choose_backends_for_job(self.backends, self.device, rows, top))

        def process_block(block: slice) -> list[Result]:
            block_rows = rows[block]
            all_offsets, all_keys = ranking.find_top_keys(block_rows, top)

            def sort_and_convert(start: int, stop: int) -> Result:
                offsets = all_offsets[start : stop + 1] - all_offsets[start]
                keys = all_keys[all_offsets[start] : all_offsets[stop]]
                return convert(block_rows[start:stop], RaggedKeys(offsets, keys[: sort_rows(offsets, keys, top)]))

            if ranking.backends[0].is_threaded:
                return [sort_and_convert(0, len(block_rows))]
            with limit_threads(thread_count):  # a GPU returns few large blocks, and this step would dominate its time
                return map_blocks(sort_and_convert, len(block_rows), 2**14)

        return list(chain.from_iterable(ranking.map_rows(process_block, rows, top)))

    def find_top_pairs(self, top: int) -> Pairs:
        """Return the ``top`` pairs overall. Rows are searched by descending upper bound, and most are pruned."""
        # A pair's score comes from one of its two rows, so the transpose adds nothing if both may be targets.
        ranking = replace(self, backends=self.backends[:1]) if self.allowed.all() else self
        upper_bounds = ranking._compute_upper_bounds(self.get_all_rows())
        is_positive = upper_bounds > ZERO_SCORE_KEY
        sorted_rows = unpack_nodes(np.sort(upper_bounds[is_positive] - self.get_all_rows()[is_positive])[::-1])
        buffer, per_row = TopPairsBuffer(top, self.ordered), min(top, self.target_count)

        def search_rows(rows: np.ndarray, block: slice) -> None:
            rows = rows[block]
            threshold_keys = buffer.get_threshold_keys(rows)
            can_exceed = upper_bounds[rows] > threshold_keys
            if can_exceed.any():
                buffer.add_pairs(ranking.collect_candidate_pairs(rows[can_exceed], per_row, threshold_keys[can_exceed]))

        # The first few rows set a threshold that prunes most others before their cost is even estimated.
        for rows in np.split(sorted_rows.view(np.uint32), [16, 256]):
            rows = rows[upper_bounds[rows] > buffer.get_threshold_keys(rows)]
            ranking.map_rows(partial(search_rows, rows), rows, per_row, 2)
            buffer.merge_pending()
        return self._orient_pairs(buffer.top_pairs)

    def collect_candidate_pairs(self, rows: np.ndarray, top: int, threshold_keys: np.ndarray) -> Pairs:
        """Return what one block of rows contributes to `find_top_pairs`."""
        return Pairs.from_keys(rows, self.find_top_keys(rows, top, threshold_keys))

    def select_top_pairs(self, pairs: Pairs, top: int) -> Pairs:
        """Return the ``top`` of the distinct ``pairs``, in the order and orientation of `find_top_pairs`."""
        buffer = TopPairsBuffer(top, self.ordered)
        buffer.add_pairs(pairs)
        buffer.merge_pending()
        return self._orient_pairs(buffer.top_pairs)

    def count_equal_scores(self, rows: np.ndarray, scores: np.ndarray, *, deduplicate: bool) -> int:
        """Count the pairs whose score equals their row's entry of ``scores``, up to `MAX_TIES`.

        With ``deduplicate``, a pair that is in the rows of both its endpoints counts once.
        """
        threshold_keys = pack_keys(scores, np.array(MAX_NODE))
        can_exceed = self._compute_upper_bounds(rows) > threshold_keys
        rows, threshold_keys, counts = rows[can_exceed], threshold_keys[can_exceed], list[int]()

        def count_block(rows: np.ndarray, threshold_keys: np.ndarray, top: int) -> None:
            if sum(counts) >= MAX_TIES:
                return
            lists = self.find_top_keys(rows, top, threshold_keys)
            is_truncated = (lists.lengths >= top) & (top < self.node_count)
            source, target, score = Pairs.from_keys(rows, lists)
            is_equal = score == np.repeat(np.where(is_truncated, np.nan, unpack_scores(threshold_keys)), lists.lengths)
            if deduplicate and not self.ordered:
                is_equal &= (source < target) | ~self.allowed[source]
            counts.append(int(is_equal.sum()))
            # Full capacity for every row would be quadratic, so only the truncated rows are repeated with more.
            rows, threshold_keys = rows[is_truncated], threshold_keys[is_truncated]
            top = min(top * TIE_CAPACITY, self.node_count)
            for block in split_by_cost(self.estimate_costs(rows, top), self.block_budget):
                count_block(rows[block], threshold_keys[block], top)

        self.map_rows(lambda block: count_block(rows[block], threshold_keys[block], TIE_CAPACITY), rows, TIE_CAPACITY)
        return min(sum(counts), MAX_TIES)

    def _orient_pairs(self, pairs: Pairs) -> Pairs:
        """Swap the endpoints of each pair whose target is not allowed."""
        source, target, score = pairs
        swap = ~self.allowed[target]
        return Pairs(np.where(swap, target, source), np.where(swap, source, target), score)

    def _compute_upper_bounds(self, rows: np.ndarray) -> np.ndarray:
        """Return, for each row, a key that none of its candidates exceeds."""

        def process_block(block: np.ndarray) -> np.ndarray:
            bounds = reduce(np.maximum, (backend.product.compute_upper_bounds(block) for backend in self.backends))
            return pack_keys(np.fmax(bounds * BOUND_MARGIN, 0), np.array(0))

        return _map_row_blocks(process_block, rows)


def _map_row_blocks(function: Callable[[np.ndarray], np.ndarray], rows: np.ndarray) -> np.ndarray:
    return np.concatenate(map_blocks(lambda start, stop: function(rows[start:stop]), max(len(rows), 1), 2**15))


class TopPairsBuffer:
    """The ``top`` highest-scoring pairs added so far. Thread-safe."""

    def __init__(self, top: int, ordered: bool) -> None:
        self.top, self.ordered = top, ordered
        self.top_pairs = Pairs.concatenate([])
        self._pending: list[Pairs] = []
        self._pending_count = 0
        self._lock = threading.RLock()

    def get_threshold_keys(self, rows: np.ndarray) -> np.ndarray:
        """Return the key that a candidate in each row must exceed to displace the last pair."""
        source, target, score = self.top_pairs
        if len(score) < self.top:
            return np.full(len(rows), ZERO_SCORE_KEY)
        # At an equal score, a pair must sort before the last one. In a later row, only an unordered pair can.
        later_limit = 0 if self.ordered else source[-1] + 1
        limits = np.where(rows == source[-1], target[-1], np.where(rows < source[-1], np.int64(MAX_NODE), later_limit))
        return pack_keys(score[-1:], limits)

    def add_pairs(self, pairs: Pairs) -> None:
        with self._lock:
            self._pending.append(pairs)
            self._pending_count += len(pairs.score)
            if self._pending_count >= self.top:
                self.merge_pending()

    def merge_pending(self) -> None:
        with self._lock:
            source, target, score = Pairs.concatenate([self.top_pairs, *self._pending])
            if len(score) > 2 * self.top:  # no pair occurs more than twice
                keep_mask = score >= np.partition(score, -2 * self.top)[-2 * self.top]
                source, target, score = source[keep_mask], target[keep_mask], score[keep_mask]
            if not self.ordered:
                source, target = np.minimum(source, target), np.maximum(source, target)
            pair_keys = pack_pairs(source, target)
            order = np.argsort(pair_keys)
            group_starts = np.flatnonzero(np.diff(pair_keys[order], prepend=-1))
            score = np.maximum.reduceat(score[order], group_starts)
            top_groups = unpack_nodes(np.sort(pack_keys(score, np.arange(len(score))))[::-1][: self.top])
            selected = order[group_starts[top_groups]]
            self.top_pairs = Pairs(source[selected], target[selected], score[top_groups])
            self._pending, self._pending_count = [], 0
