"""Selection of the shortest code that preserves the order of a vector's nearest neighbors."""

import math
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from pigi.index.quantization.codes import (
    CODE_BITS,
    Codebook,
    create_float_codebook,
    get_level_limits,
    pad_coordinate_count,
)
from pigi.index.quantization.ground_truth import find_exact_neighbors
from pigi.index.simd.floats import PROJECTION_BLOCK

SAMPLE_SIZE = 4096  # vectors from which the mean, the principal components and the grid are estimated
QUERY_COUNT, FOCUS_QUERY_COUNT = 128, 64  # vectors on whose neighborhoods a code is evaluated
NEIGHBOR_COUNT = 60
TRUE_RANK, CODE_RANK, MIN_FIDELITY = 15, 18, 0.97  # the 18 nearest by code must contain 97% of the true 15 nearest
MERGE_FRACTION = 0.1  # of the median distance to the 15th neighbor
MAX_MEAN_GROUP_SIZE = 512  # the vectors within the merge radius of a typical vector, which a query scans linearly
GAUSSIAN_STEP = 0.335  # the optimal spacing of 16 levels, in standard deviations

_get_blas_controller = cache(ThreadpoolController)


class _Sample(NamedTuple):
    """The data on which codes are evaluated, centered and divided by its extent."""

    vectors: np.ndarray
    inliers: np.ndarray  # a mask over vectors
    neighborhoods: np.ndarray  # (query, rank, dimension); rank 0 is the query
    distances: np.ndarray  # (query, rank − 1)


def get_max_outlier_count(vector_count: int) -> int:
    """Only an outlier query scans the outliers, so this limit bounds the mean cost at 256 distances per query."""
    return min(vector_count // 20, 16 * math.isqrt(vector_count))


def sample_rows(rows: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return up to ``count`` distinct elements of ``rows``."""
    return rng.choice(rows, min(count, len(rows)), replace=False)


def fit_codebook(vectors: np.ndarray, rows: np.ndarray, focus_rows: np.ndarray, rng: np.random.Generator) -> Codebook:
    """Return the codebook for the distinct ``vectors[rows]``.

    It meets ``MIN_FIDELITY`` on ``rows``, and separately on ``focus_rows``, a subset that may be distributed otherwise.
    """
    with _get_blas_controller().limit(limits=1):  # LAPACK's rounding depends on its thread count
        sampled_vectors = vectors[sample_rows(rows, SAMPLE_SIZE, rng)]
        norms = _compute_norms(sampled_vectors - np.median(sampled_vectors[:255], axis=0).astype(np.float64))
        inliers = norms <= 4 * np.quantile(norms, 0.95, method="higher")  # outliers must not determine the grid
        mean = sampled_vectors[inliers].mean(axis=0, dtype=np.float64).astype(np.float32)
        extent = float(np.abs(sampled_vectors[inliers] - mean).max()) or float(np.abs(mean).max()) or 1.0
        extent = max(extent, 1e-33)  # the scale must fit a float32

        def normalize_vectors(values: np.ndarray) -> np.ndarray:
            values -= mean
            np.clip(values, -min(1e6 * extent, 1e37), min(1e6 * extent, 1e37), out=values)
            values *= np.float32(1 / extent)
            return values

        strata = sample_rows(rows, QUERY_COUNT, rng), sample_rows(focus_rows, FOCUS_QUERY_COUNT, rng)
        rank_count = min(NEIGHBOR_COUNT + 1, len(rows))
        neighbor_rows, distances = find_exact_neighbors(vectors, rows, np.concatenate(strata), rank_count, extent)
        distances = np.minimum(distances[:, 1:] / extent, 1e12)
        sample = _Sample(
            normalize_vectors(sampled_vectors), inliers, normalize_vectors(vectors[neighbor_rows]), distances
        )
        merge_radius = _choose_merge_radius(vectors, strata[0], distances[: len(strata[0])], len(rows), extent)
        codebook = create_float_codebook(len(mean), extent)
        for bits, basis in _generate_candidates(sample.vectors[inliers], rng):
            candidate, fidelities, outlier_fraction = _evaluate_code(bits, basis, sample, merge_radius)
            is_accurate = all(
                part.mean() >= MIN_FIDELITY for part in np.split(fidelities, [len(strata[0])]) if len(part)
            )
            if is_accurate and outlier_fraction * len(rows) <= 0.6 * get_max_outlier_count(len(rows)):
                codebook = candidate._replace(mean=mean, scale=np.float32(float(candidate.scale) / extent))
                break
    return codebook._replace(
        merge_radius=np.float32(merge_radius * extent * float(codebook.scale)),
        growth_exponent=_estimate_growth_exponent(distances[: len(strata[0])]),
    )


def _choose_merge_radius(
    vectors: np.ndarray, query_rows: np.ndarray, distances: np.ndarray, vector_count: int, extent: float
) -> float:
    """Return the radius in units of ``extent``. It is reduced if a dense region would become one very large group."""
    if distances.shape[1] <= CODE_RANK:
        return 0.0
    radius = MERGE_FRACTION * float(np.median(distances[:, TRUE_RANK - 1]))
    if vector_count > MAX_MEAN_GROUP_SIZE:
        pair_distances = find_exact_neighbors(vectors, query_rows, query_rows, len(query_rows), extent)[1][:, 1:]
        pair_fraction = max(MAX_MEAN_GROUP_SIZE / vector_count, 1e-3)  # the sample cannot resolve smaller fractions
        radius = min(radius, float(np.quantile(pair_distances, pair_fraction, method="lower")) / extent)
    return radius


def _estimate_growth_exponent(distances: np.ndarray) -> np.float32:
    """Return the inverse of the intrinsic dimension, from the distances to the 15th and the last neighbor."""
    if distances.shape[1] < NEIGHBOR_COUNT:
        return np.float32(1)
    log_ratios = np.log((distances[:, -1] + 1e-30) / (distances[:, TRUE_RANK - 1] + 1e-30))
    return np.float32(np.clip(np.median(log_ratios) / np.log(NEIGHBOR_COUNT / TRUE_RANK), 0.02, 1))


def _generate_candidates(vectors: np.ndarray, rng: np.random.Generator) -> Iterator[tuple[int, np.ndarray | None]]:
    """Yield the bits and the projection (or None) of each code that is shorter than the float code, shortest first."""
    dimension = vectors.shape[1]
    # A projection adds to the time of every query, so it must at least halve the code.
    counts = [count for count in (32, 64, 96, 128, 192, 256, 384, 512) if 2 * count <= dimension]
    components = np.linalg.eigh((vectors.T @ vectors).astype(np.float64))[1][:, ::-1] if counts else np.empty(0)
    options = [(bits, count) for count in [*counts, dimension] for bits in CODE_BITS[:-1] if bits > 4 or count >= 128]
    options.append((32, dimension))
    for bits, count in sorted(options, key=lambda option: (pad_coordinate_count(*option) * option[0], -option[0])):
        if bits == 32:
            return
        if count == dimension:
            yield bits, None
        else:  # a random rotation equalizes the variances, since all coordinates share one grid
            yield bits, (components[:, :count] @ np.linalg.qr(rng.standard_normal((count, count)))[0]).astype("f4")


def _compute_norms(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("...i,...i->...", vectors, vectors))


def _evaluate_code(
    bits: int, basis: np.ndarray | None, sample: _Sample, merge_radius: float
) -> tuple[Codebook, np.ndarray, float]:
    """Return a codebook for the normalized vectors, the fidelity of each query, and the fraction of outliers."""
    points, neighborhoods = sample.vectors, sample.neighborhoods
    if basis is not None:
        points, neighborhoods = points @ basis, np.tensordot(neighborhoods, basis, 1)
    max_level, step = float(get_level_limits.py_func(bits)[0]), 4 if bits == 4 else 1
    if bits == 4:
        grid_extent = GAUSSIAN_STEP * float(points[sample.inliers].std()) * max_level / step
    else:  # 16 bits leave a margin for later inserts
        peaks = np.abs(points).max(axis=1)[sample.inliers]
        grid_extent = float(np.quantile(peaks, 0.999)) if bits == 8 else 2 * float(peaks.max())
    scale = max_level / max(grid_extent, 1e-2)

    def compute_losses(vectors: np.ndarray, points: np.ndarray) -> np.ndarray:
        clipped_points = np.clip(points * scale, -max_level, max_level)
        return (_compute_norms(vectors) * scale) ** 2 - _compute_norms(clipped_points) ** 2

    losses = compute_losses(sample.vectors, points)
    max_loss = 4 * max(float(np.quantile(losses[sample.inliers], 0.99)), 0) + 1e-3 * max_level**2
    is_inlier = compute_losses(sample.neighborhoods[:, 0], neighborhoods[:, 0]) <= max_loss
    levels = np.rint((np.clip(neighborhoods[:, 1:] * scale, -max_level, max_level) + max_level) / step) * step
    code_distances = _compute_norms(levels - (np.rint(neighborhoods[:, :1] * scale) + max_level))
    errors, fidelities = (code_distances - sample.distances * scale)[is_inlier], np.ones(len(neighborhoods))
    if code_distances.shape[1] > CODE_RANK:  # the neighbors of an outlier, or within a group, are ranked exactly
        uses_code = is_inlier & (sample.distances[:, TRUE_RANK - 1] >= merge_radius)
        cutoffs = np.sort(code_distances, axis=1)[:, CODE_RANK : CODE_RANK + 1]
        fidelities[uses_code] = (code_distances[:, :TRUE_RANK] < cutoffs)[uses_code].mean(axis=1)
    count = pad_coordinate_count(bits, points.shape[1])
    codebook = Codebook(np.empty(0), _split_basis(basis, count), bits, count, np.float32(scale))
    error_bound = max(float(np.quantile(errors, 0.995)), 0) if errors.size else 0
    codebook = codebook._replace(error_bound=np.float32(error_bound), max_loss=np.float32(max_loss))
    return codebook, fidelities, float(np.mean(losses > max_loss))


def _split_basis(basis: np.ndarray | None, coordinate_count: int) -> np.ndarray:
    """Convert a (dimension, coordinates) matrix to the layout of ``Codebook.basis``."""
    if basis is None:
        return np.empty((0, 0), np.float32)
    padded = np.pad(basis, ((0, len(basis) % 2), (0, coordinate_count - basis.shape[1])))
    return np.stack([block.ravel() for block in np.hsplit(padded, coordinate_count // PROJECTION_BLOCK)])
