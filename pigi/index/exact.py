"""Brute-force nearest neighbor search, with torch on the CPU or a GPU, or with faiss on a GPU."""

import logging
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from linkpred.runtime.validation import validate_integer
from pigi.device import select_torch_device
from pigi.index.validation import validate_vectors
from pigi.settings import MAX_VECTORS

if TYPE_CHECKING:
    from torch import Tensor

logger = logging.getLogger(__name__)

MIN_GPU_MULTIPLICATIONS = 1e11  # device="auto" uses the CPU for smaller searches
BLOCK_SIZES = {"cpu": 1 << 22, "cuda": 1 << 28}  # elements in the largest temporary matrix
MIN_BLOCK_SIZE = 1 << 20  # if a GPU cannot hold even this, the search runs on the CPU
PRODUCT_TOLERANCE = 4e-6  # rounding error of a float32 product, relative to the squared norms
EXTRA_CANDIDATES = 16  # beyond k, because a matrix product misorders nearly equal distances
FAISS_MAX_K = 2048


def exact_search(vectors: Any, queries: Any, k: int = 15, device: str = "auto") -> tuple[np.ndarray, np.ndarray]:
    """Find each query's ``k`` nearest vectors by Euclidean distance.

    Args:
        vectors: A matrix with one vector per row.
        queries: A matrix with one query per row, or a single query.
        k: The number of results per query.
        device: ``auto``, ``cpu`` or ``cuda``.

    Returns:
        Two matrices of shape (queries, k), nearest first: row indices of ``vectors``, and distances. With fewer than
        ``k`` vectors, rows are padded with index −1 and an infinite distance.

    Raises:
        InputError: A value is not finite, the dimensions differ, ``k`` is not positive, or ``device`` is unavailable.
    """
    vectors = validate_vectors(vectors, None, "vector")
    queries, k = validate_vectors(queries, vectors.shape[1], "query"), validate_integer("k", k, 1, MAX_VECTORS)
    device = select_torch_device(device, prefer_gpu=vectors.size * len(queries) > MIN_GPU_MULTIPLICATIONS)
    ids, distances = np.full((len(queries), k), -1), np.full((len(queries), k), np.inf, np.float32)
    if len(vectors) and len(queries):
        results = search_with_torch(vectors, queries, k, device, BLOCK_SIZES[device], verify=True)
        ids[:, : len(vectors)], distances[:, : len(vectors)] = results
    return ids, distances


def compute_knn_graph(vectors: np.ndarray, k: int, device: str) -> np.ndarray:
    """Return each row's ``k`` nearest rows, including itself, by faiss-gpu where possible and otherwise by torch."""
    rows = search_with_faiss(vectors, k) if device == "cuda" and k <= FAISS_MAX_K and has_faiss_gpu() else None
    if rows is None:
        rows, _ = search_with_torch(vectors, vectors, k, device, BLOCK_SIZES[device], verify=False)
    return rows


def has_faiss_gpu() -> bool:
    try:
        import faiss
    except ImportError:
        return False
    return hasattr(faiss, "StandardGpuResources") and faiss.get_num_gpus() > 0


def search_with_faiss(vectors: np.ndarray, k: int) -> np.ndarray | None:
    """Return each row's ``k`` nearest rows, or None if faiss fails at every block size."""
    import faiss

    centered = vectors - vectors.mean(axis=0, dtype=np.float64).astype(np.float32)
    centered /= np.abs(centered).max() or 1
    block_size = BLOCK_SIZES["cuda"]
    while block_size >= MIN_BLOCK_SIZE:
        byte_limit = block_size * centered.itemsize
        try:
            resources: Any = faiss.StandardGpuResources()
            resources.setTempMemory(byte_limit)
            limits = {"vectorsMemoryLimit": byte_limit, "queriesMemoryLimit": byte_limit}
            rows = faiss.knn_gpu(resources, centered, centered, k, **limits)[1]
            return np.where(rows < 0, np.arange(len(vectors))[:, None], rows)
        except RuntimeError as error:  # faiss has no exception type for a failed allocation
            logger.debug("faiss-gpu failed with blocks of %d bytes: %s", byte_limit, error)
        resources, block_size = None, block_size // 4  # releases the temporary memory before the retry
    return None


def search_with_torch(
    vectors: np.ndarray, queries: np.ndarray, k: int, device: str, block_size: int, *, verify: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices and distances of up to ``k`` results. Out of device memory, retry with smaller blocks.

    With ``verify``, queries whose results the product's rounding may have changed are searched again without it.
    """
    import torch

    try:
        return _search_blocks(vectors, queries, min(k, len(vectors)), device, block_size, verify)
    except torch.OutOfMemoryError:
        if device == "cpu":
            raise
    # Retried outside the handler, whose traceback keeps the failed call's tensors allocated.
    if (block_size := block_size // 4) < MIN_BLOCK_SIZE:
        logger.warning("The GPU has too little free memory to search %s vectors; using the CPU.", f"{len(vectors):,}")
        return search_with_torch(vectors, queries, k, "cpu", BLOCK_SIZES["cpu"], verify=verify)
    shard_length = max(block_size // vectors.shape[1], 1)
    ids, distances = np.empty((len(queries), 0), np.int64), np.empty((len(queries), 0), np.float32)
    for start in range(0, len(vectors), shard_length):
        shard = vectors[start : start + shard_length]
        shard_ids, shard_distances = search_with_torch(shard, queries, k, device, block_size, verify=verify)
        ids, distances = np.hstack([ids, shard_ids + start]), np.hstack([distances, shard_distances])
        order = distances.argsort(axis=1, kind="stable")[:, :k]
        ids, distances = np.take_along_axis(ids, order, 1), np.take_along_axis(distances, order, 1)
    return ids, distances


def _search_blocks(
    vectors: np.ndarray, queries: np.ndarray, k: int, device: str, block_size: int, verify: bool
) -> tuple[np.ndarray, np.ndarray]:
    import torch

    base = torch.from_numpy(vectors).to(device)
    # Centered and scaled, the product neither overflows nor loses the differences to a large common offset.
    center = base[:: max(1, len(base) // 1024)].median(dim=0).values
    normalized = base - center
    scale = max(float(normalized.max()), -float(normalized.min()), 1e-33)
    normalized /= scale
    matmul_options = torch.backends.cuda.matmul if device == "cuda" else torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    if verify and matmul_options.fp32_precision in ("tf32", "bf16"):  # would exceed PRODUCT_TOLERANCE
        normalized = normalized.double()
    squared_norms = torch.linalg.vector_norm(normalized, dim=1).square()

    candidate_count = min(k + EXTRA_CANDIDATES, len(base))
    column_count = min(len(base), max(candidate_count, block_size >> 8))
    row_count = max(1, block_size // max(column_count, candidate_count * base.shape[1]))
    ids, distances = np.empty((len(queries), k), np.int64), np.empty((len(queries), k), np.float32)
    for start in range(0, len(queries), row_count):
        rows = slice(start, start + row_count)
        block = base[rows] if queries is vectors else torch.from_numpy(queries[rows]).to(device)
        normalized_block = ((block - center) / scale).to(normalized.dtype)
        scores, candidates = _find_candidates(
            normalized, squared_norms, normalized_block, candidate_count, column_count
        )
        candidate_distances = torch.linalg.vector_norm((base[candidates] - block[:, None]) / scale, dim=2)
        block_distances, positions = candidate_distances.topk(k, largest=False)
        block_ids = candidates.gather(1, positions)
        if verify and candidate_count < len(base):
            query_norms, kth_distances = normalized_block.square().sum(dim=1), block_distances[:, -1]
            min_excluded_squares = scores.amax(dim=1) + query_norms - PRODUCT_TOLERANCE * query_norms
            is_uncertain = (min_excluded_squares < kth_distances.square()) & (kth_distances > 0)
            for row in is_uncertain.nonzero()[:, 0].tolist():
                parts = base.split(max(1, block_size // base.shape[1]))
                all_distances = [torch.linalg.vector_norm((part - block[row]) / scale, dim=1) for part in parts]
                block_distances[row], block_ids[row] = torch.cat(all_distances).topk(k, largest=False)
        ids[rows], distances[rows] = block_ids.cpu().numpy(), (block_distances * scale).cpu().numpy()
    return ids, distances


def _find_candidates(
    base: Tensor, squared_norms: Tensor, queries: Tensor, count: int, column_count: int
) -> tuple[Tensor, Tensor]:
    """Return the ``count`` smallest values of |x|² − 2 q·x and their rows, from ``column_count`` rows at a time."""
    import torch

    scores, rows = [], []
    for start in range(0, len(base), column_count):
        part = slice(start, start + column_count)
        values, indices = _select_smallest(torch.addmm(squared_norms[part], queries, base[part].T, alpha=-2), count)
        scores.append(values)
        rows.append(indices + start)
    values, positions = torch.cat(scores, dim=1).topk(count, largest=False, sorted=False)
    return values, torch.cat(rows, dim=1).gather(1, positions)


def _select_smallest(matrix: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """An unsorted ``topk`` that reads most of ``matrix`` once, in a reduction over groups of columns.

    A row's ``count`` smallest values lie in the ``count`` groups with the smallest minima.
    """
    import torch

    width = matrix.shape[1]
    if (group_size := math.isqrt(width // count)) < 4:
        return matrix.topk(min(count, width), largest=False, sorted=False)
    group_count = width // group_size
    grouped_width = group_size * group_count
    minima = matrix[:, :grouped_width].unflatten(1, (group_size, group_count)).amin(dim=1)
    groups = minima.topk(count, largest=False, sorted=False).indices
    columns = (groups[:, :, None] + torch.arange(0, grouped_width, group_count, device=matrix.device)).flatten(1)
    remainder = torch.arange(grouped_width, width, device=matrix.device).expand(len(matrix), -1)
    columns = torch.cat([columns, remainder], dim=1)
    values, positions = matrix.gather(1, columns).topk(count, largest=False, sorted=False)
    return values, columns.gather(1, positions)
