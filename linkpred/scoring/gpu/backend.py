"""The GPU backend: uploads a product, schedules its rows and launches the kernels."""

import logging
from typing import Any

import cupy
import numpy as np
from cupyx import empty_pinned

from linkpred.graph.sparse import SparseMatrix
from linkpred.scoring.cpu.backend import CpuBackend
from linkpred.scoring.gpu.formula import trace_formula
from linkpred.scoring.gpu.kernels import BlockLayout, build_pair_kernel, build_top_k_kernel
from linkpred.scoring.gpu.matrix import upload_matrix
from linkpred.scoring.product import Product, RaggedKeys

logger = logging.getLogger(__name__)

SHARED_LAYOUT = BlockLayout(thread_count=128, slot_capacity=2048, key_capacity=256)
GLOBAL_LAYOUT = BlockLayout(thread_count=512)
MIN_KEY_CAPACITY = 128  # limits how often the key buffer is sorted; at most SHARED_LAYOUT.key_capacity
MAX_GLOBAL_BLOCKS = 512
MAX_WORKSPACE_BYTES = 3 * 2**30  # keeps each global-memory array within 32-bit offsets
THREADS_PER_PAIR = 32


def create_gpu_backend(product: Product) -> GpuBackend | CpuBackend:
    """Upload ``product``. If it does not fit in device memory, log a warning and return the CPU backend."""
    try:
        return GpuBackend(product)
    except MemoryError:
        return _fall_back_to_cpu(product)


def _fall_back_to_cpu(product: Product) -> CpuBackend:
    logger.warning("The GPU has too little free memory for a graph of %s nodes; using the CPU.", f"{product.size:,}")
    return CpuBackend(product)


class GpuBackend:
    """Implements ``Backend`` with CuPy. A call that runs out of device memory is split in two and retried."""

    budget = 2.0**25  # output keys per call
    is_threaded = False

    def __init__(self, product: Product) -> None:
        self.product = product
        self._expression = trace_formula(product.index.formula)
        self._left, self._columns = upload_matrix(product.left), upload_matrix(product.columns)
        self._right = self._columns if product.columns.symmetric else self._columns.transposed
        weights, row_degree = (cupy.asarray(vector, np.float64) for vector in (product.weights, product.row_degree))
        is_same_degree = product.column_degree is product.row_degree
        column_degree = row_degree if is_same_degree else cupy.asarray(product.column_degree, np.float64)
        self._formula_arguments = weights, row_degree, column_degree, np.bool_(product.both_ways)

        term_offsets = _accumulate_offsets(cupy.diff(self._right.indptr)[self._left.indices])
        self._term_counts = cupy.diff(term_offsets[self._left.indptr])
        self._host_term_counts = _download_array(self._term_counts)

    def __reduce__(self) -> Any:
        return create_gpu_backend, (self.product,)

    def estimate_costs(self, rows: np.ndarray, top: int) -> np.ndarray:
        return np.minimum(self._host_term_counts.take(rows), top) + 4.0  # a row's own arrays take as much as 4 keys

    def select_top_keys(
        self, rows: np.ndarray, top: int, threshold_keys: np.ndarray, excluded: SparseMatrix, allowed: np.ndarray
    ) -> RaggedKeys:
        try:
            if not len(rows):
                return RaggedKeys.create_empty(0)
            return self._run_top_k_kernel(rows, top, threshold_keys, excluded, allowed)
        except MemoryError:
            if len(rows) == 1:
                return _fall_back_to_cpu(self.product).select_top_keys(rows, top, threshold_keys, excluded, allowed)
        # Retried outside the handler, whose traceback keeps the failed call's arrays allocated.
        first, second = (
            self.select_top_keys(rows[part], top, threshold_keys[part], excluded, allowed)
            for part in _split_range(len(rows))
        )
        return RaggedKeys(
            np.append(first.offsets, second.offsets[1:] + first.offsets[-1]), np.append(first.keys, second.keys)
        )

    def score_pairs(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        try:
            return self._run_pair_kernel(x, y) if len(x) else np.empty(0, np.float32)
        except MemoryError:
            if len(x) == 1:
                return _fall_back_to_cpu(self.product).score_pairs(x, y)
        return np.concatenate([self.score_pairs(x[part], y[part]) for part in _split_range(len(x))])

    def _run_pair_kernel(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        sources, targets, scores = cupy.asarray(x.view(np.int32)), cupy.asarray(y.view(np.int32)), cupy.zeros(len(x))
        build_pair_kernel(self._expression)[len(x), THREADS_PER_PAIR](
            *self._left.arrays, *self._columns.arrays, *self._formula_arguments, sources, targets, scores
        )
        with np.errstate(over="ignore"):  # rounded on the host, which keeps subnormal values
            return _download_array(scores).astype(np.float32)

    def _run_top_k_kernel(
        self, rows: np.ndarray, top: int, threshold_keys: np.ndarray, excluded: SparseMatrix, allowed: np.ndarray
    ) -> RaggedKeys:
        device_rows = cupy.asarray(rows.view(np.int32))
        term_counts = self._term_counts[device_rows]
        capacities = cupy.minimum(term_counts, min(top, self.product.size))
        offsets = _accumulate_offsets(capacities)
        keys, lengths = cupy.zeros(int(offsets[-1]), np.int64), cupy.zeros(len(rows), np.int32)
        arguments = (
            *self._left.arrays, *self._right.arrays, *self._formula_arguments, self._term_counts,
            *upload_matrix(excluded).arrays[:2], cupy.asarray(allowed),
            device_rows, cupy.asarray(threshold_keys, np.int64), offsets, keys, lengths,
        )  # fmt: skip

        fits_shared = cupy.diff(self._left.indptr)[device_rows] <= SHARED_LAYOUT.thread_count
        fits_shared &= capacities <= SHARED_LAYOUT.key_capacity // 2
        # Global-memory rows first, then by descending term count, which balances the load of a launch.
        schedule = cupy.argsort((fits_shared.astype(np.int64) << 62) - term_counts)
        global_count = len(rows) - int(fits_shared.sum())
        launches = [
            (layout, part, int(term_counts[part[0]]))
            for layout, part in ((GLOBAL_LAYOUT, schedule[:global_count]), (SHARED_LAYOUT, schedule[global_count:]))
            if len(part)
        ]
        for layout, part, max_term_count in launches:
            self._launch_rows(layout, part, max_term_count, top, arguments)
        return RaggedKeys(_download_array(_accumulate_offsets(lengths)), _download_array(keys[keys > 0]))

    def _launch_rows(self, layout: BlockLayout, schedule: Any, max_term_count: int, top: int, arguments: Any) -> None:
        top = min(top, max_term_count, self.product.size)
        key_capacity = max(2 * top, MIN_KEY_CAPACITY)
        if layout.slot_capacity:
            block_count, workspace_shapes = len(schedule), [(1, 1)] * 3
        else:
            slot_count = min(3 * max_term_count + 2, self.product.size)
            max_block_count = max(MAX_WORKSPACE_BYTES // (12 * slot_count + 8 * key_capacity), 1)
            block_count = min(len(schedule), MAX_GLOBAL_BLOCKS, max_block_count)
            workspace_shapes = [(block_count, slot_count)] * 2 + [(block_count, key_capacity)]
        workspace = map(cupy.empty, workspace_shapes, (np.int32, np.float64, np.int64), strict=True)
        build_top_k_kernel(self._expression, layout)[block_count, layout.thread_count](
            *arguments, schedule, np.int32(top), np.int32(key_capacity), *workspace
        )


def _split_range(length: int) -> tuple[slice, slice]:
    return slice(length // 2), slice(length // 2, None)


def _accumulate_offsets(lengths: Any) -> Any:
    """Return the int64 cumulative sums of ``lengths``, starting with 0."""
    offsets = cupy.zeros(len(lengths) + 1, np.int64)
    offsets[1:] = lengths
    return cupy.cumsum(offsets)


def _download_array(array: Any) -> np.ndarray:
    """Copy to pinned host memory, which avoids the driver's staging copy."""
    return cupy.asnumpy(array, out=empty_pinned(array.shape, array.dtype)) if len(array) else np.empty(0, array.dtype)
