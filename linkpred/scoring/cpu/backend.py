"""The CPU backend: Numba kernels that hold one row of the product at a time."""

from functools import cached_property
from typing import Any

import numpy as np

from linkpred.graph.sparse import SparseMatrix
from linkpred.runtime.packed_keys import ZERO_SCORE_KEY
from linkpred.scoring.cpu.csr import multiply_rows
from linkpred.scoring.cpu.hubs import MAX_HUBS, Hubs, find_hubs
from linkpred.scoring.cpu.pairs import (
    SIGNATURE_WORDS,
    compute_signatures,
    find_overlaps,
    group_pairs,
    score_grouped_pairs,
)
from linkpred.scoring.cpu.rows import RowWorkspace, allocate_workspace, find_top_in_rows
from linkpred.scoring.product import Product, RaggedKeys

ROW_OVERHEAD = 200  # in terms of the product
MIN_ROWS_TO_FILTER_HUBS = 128  # fewer rows scan the hubs' unfiltered lists in less time than filtering takes


class CpuBackend:
    """Implements `Backend`."""

    budget = 4e6
    is_threaded = True

    def __init__(self, product: Product) -> None:
        self.product = product
        self._free_workspaces: list[RowWorkspace] = []  # reused, so that a small query clears no large array
        self._filtered_hubs: tuple[np.ndarray, Hubs] | None = None  # for the latest `allowed` mask

    def __reduce__(self) -> Any:
        """Exclude workspaces and caches from pickles."""
        return CpuBackend, (self.product,)

    def estimate_costs(self, rows: np.ndarray, top: int) -> np.ndarray:
        return self._count_non_hub_terms(rows) + 4 * self._get_capacities(rows, top) + ROW_OVERHEAD

    def select_top_keys(
        self, rows: np.ndarray, top: int, threshold_keys: np.ndarray, excluded: SparseMatrix, allowed: np.ndarray
    ) -> RaggedKeys:
        product = self.product
        offsets = np.zeros(len(rows) + 1, np.int64)
        keys = np.empty(int(self._get_capacities(rows, top).sum()), np.int64)
        if top >= product.size and threshold_keys.max(initial=0) <= ZERO_SCORE_KEY and allowed.all():  # no pruning
            hubs, term_counts = self._no_hubs, product.count_terms(rows)
        else:
            hubs, term_counts = self._get_hubs(len(rows), allowed), self._count_non_hub_terms(rows)
        try:
            workspace = self._free_workspaces.pop()
        except IndexError:
            workspace = allocate_workspace(product.size)
        find_top_in_rows(
            product.left.csr, product.weights, product.right.csr, hubs, product.formula,
            excluded.pattern, allowed, self._all_nodes, rows, term_counts, threshold_keys, top,
            workspace._replace(shortlist=np.empty(2 * top, np.int64)), offsets, keys,
        )  # fmt: skip
        self._free_workspaces.append(workspace)
        return RaggedKeys(offsets, keys[: offsets[-1]])

    def score_pairs(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        product, left, columns = self.product, self.product.left, self.product.columns
        offset = 0 if left is columns else product.size
        indices, scores = np.empty_like(x), np.zeros(len(x), np.float32)
        indices = indices[: find_overlaps(*self._signatures, x, y, indices)]
        grouped, offsets = np.empty((len(indices), 4), np.uint32), np.zeros(offset + product.size, np.uint32)
        group_pairs(left.lengths, columns.lengths, offset, x, y, indices, np.empty_like(indices), offsets, grouped)
        score_grouped_pairs(
            left.csr, product.weights, columns.csr, product.formula, grouped, np.zeros(left.shape[1]), scores
        )
        return scores

    def _get_hubs(self, row_count: int, allowed: np.ndarray) -> Hubs:
        """Without filtering, each row would scan the hubs' entire lists if ``allowed`` has few nodes."""
        cached = self._filtered_hubs
        if cached is None or cached[0] is not allowed:
            if row_count < MIN_ROWS_TO_FILTER_HUBS or not self.product.formula.is_bounded or allowed.all():
                return self._hubs
            cached = self._filtered_hubs = allowed, find_hubs(self.product, MAX_HUBS, allowed)
        return cached[1]

    def _get_capacities(self, rows: np.ndarray, top: int) -> np.ndarray:
        return np.minimum(self.product.count_terms(rows), top)

    def _count_non_hub_terms(self, rows: np.ndarray) -> np.ndarray:
        return multiply_rows(self.product.left.pattern, self._non_hub_lengths, rows)

    @cached_property
    def _signatures(self) -> tuple[np.ndarray, np.ndarray]:
        left, columns = self.product.left, self.product.columns
        signatures = {matrix: np.zeros((self.product.size, SIGNATURE_WORDS), np.int64) for matrix in (left, columns)}
        for matrix, bits in signatures.items():
            compute_signatures(matrix.pattern, bits)
        return signatures[left], signatures[columns]

    @cached_property
    def _all_nodes(self) -> np.ndarray:
        return np.arange(self.product.size, dtype=np.uint32)

    @cached_property
    def _non_hub_lengths(self) -> np.ndarray:
        return np.where(self._hubs.bits < 0, self.product.right.lengths, 0.0)

    @cached_property
    def _hubs(self) -> Hubs:
        return find_hubs(self.product, MAX_HUBS if self.product.formula.is_bounded else 0)

    @cached_property
    def _no_hubs(self) -> Hubs:
        return find_hubs(self.product, 0)
