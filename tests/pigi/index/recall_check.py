"""Default recall@10 on generated vector sets, against brute force in float64.

    python -m tests.pigi.index.recall_check [--first-seed 0] [--set-count 200] [--vector-count 10000]

Each seed determines a dimension, a distribution, a scale, an offset, and a drift that is applied by later changes.
"""

import argparse
import sys
import time
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from pigi.index import GraphIndex

K, MIN_RECALL, QUERY_COUNT = 10, 0.95, 200
TAILS = ["normal", "uniform", "student", "log-normal norms", "outliers", "sparse", "integers", "unit norms"]
DRIFTS = ["none", "none", "shift", "scale", "gradual", "tight cluster", "other distribution", "removal"]


class VectorSet(NamedTuple):
    """``built`` and ``drifted`` each start with ``QUERY_COUNT`` held-out queries; ``drifted`` may be empty."""

    description: str
    built: np.ndarray
    drifted: np.ndarray
    drift: str


def sample_log_uniform(rng, low, high, size=None):
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def generate_distribution(rng, count, dimension):
    """Return ``count`` independent samples of a random distribution, and its description."""
    rank = dimension if rng.random() < 0.5 else int(sample_log_uniform(rng, 1, dimension + 1))
    tail, vectors = rng.choice(TAILS), rng.standard_normal((count, rank))
    match tail:
        case "uniform":
            vectors = rng.random((count, rank))
        case "student":
            vectors = rng.standard_t(rng.choice([1, 2, 4]), (count, rank))
        case "log-normal norms":
            vectors *= rng.lognormal(0, rng.uniform(0.5, 4), (count, 1))
        case "outliers":
            vectors[rng.random(count) < sample_log_uniform(rng, 1e-3, 0.1)] *= sample_log_uniform(rng, 10, 1e8)
        case "sparse":
            vectors = rng.exponential(1, (count, rank)) * (rng.random((count, rank)) < max(0.05, 2 / rank))
        case "integers":
            vectors = rng.integers(rng.choice([2, 5, 256]), size=(count, rank)).astype(float)
        case "unit norms":
            vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    description = f"rank {rank}, {tail}"
    if rank < dimension:
        vectors = vectors @ rng.standard_normal((rank, dimension)) / rank**0.5
    if rng.random() < 0.25:
        vectors *= rng.lognormal(0, 2, dimension)
        description += ", anisotropic"
    if rng.random() < 0.5:
        cluster_count, spread = int(sample_log_uniform(rng, 2, count / 5)), sample_log_uniform(rng, 1e-5, 1)
        labels = rng.choice(cluster_count, count, p=rng.dirichlet(np.full(cluster_count, rng.choice([0.3, 10]))))
        spreads = spread * rng.lognormal(0, rng.choice([0, 2]), (cluster_count, 1))
        vectors = rng.standard_normal((cluster_count, dimension))[labels] + spreads[labels] * vectors
        description += f", {cluster_count} clusters of spread {spread:.0e}"
    if rng.random() < 0.3:
        is_copy, noise = rng.random(count) < rng.uniform(0.05, 0.8), rng.choice([0, 1e-6, 1e-3])
        originals = vectors[rng.integers(int(sample_log_uniform(rng, 1, count / 4)), size=is_copy.sum())]
        vectors[is_copy] = originals * (1 + noise * rng.standard_normal(originals.shape))
        description += f", {is_copy.mean():.0%} duplicates with noise {noise:g}"
    return rng.permutation(vectors), description


def generate_vector_set(seed, vector_count):
    rng = np.random.default_rng(seed)
    dimension = int(rng.choice([1, 2, 512]) if rng.random() < 0.1 else sample_log_uniform(rng, 2, 513))
    drift = rng.choice(DRIFTS)
    drifted_count = 0 if drift in ("none", "removal") else QUERY_COUNT + int(vector_count * rng.uniform(0.03, 0.6))
    vectors, description = generate_distribution(rng, QUERY_COUNT + vector_count + drifted_count, dimension)
    drifted, built = np.split(vectors, [drifted_count])
    extent = np.median(np.abs(built - np.median(built, axis=0)).max(axis=1)) or 1
    shift = extent * sample_log_uniform(rng, 1, 1e4) * rng.standard_normal(dimension)
    match drift:
        case "shift":
            drifted += shift
        case "scale":
            drifted *= sample_log_uniform(rng, 1e-4, 1e4)
        case "gradual":
            drifted += shift * np.r_[rng.random(QUERY_COUNT), np.linspace(0, 1, drifted_count - QUERY_COUNT)][:, None]
        case "tight cluster":
            drifted = built[-1] + extent * sample_log_uniform(rng, 1e-4, 0.3) * rng.standard_normal(drifted.shape)
        case "other distribution":
            drifted = extent * generate_distribution(rng, drifted_count, dimension)[0]
    scale = sample_log_uniform(rng, 1e-20, 1e20) if rng.random() < 0.5 else 1
    offset = sample_log_uniform(rng, 1, 1e5) if rng.random() < 0.3 else 0
    translation = offset * extent * rng.standard_normal(dimension)
    built, drifted = (np.clip(scale * (part + translation), -1e35, 1e35).astype("f4") for part in (built, drifted))
    description = f"dimension {dimension}, {description}, scale {scale:.0e}, offset {offset:.0e}, drift {drift}"
    return VectorSet(description, built, drifted, drift)


def compute_recall(index, vector_by_id, is_live, queries):
    """A result that ties with the true k-th neighbor, within the precision of a float32, is a hit."""
    ids, hit_count = index.search(queries, K)[0], 0
    vector_by_id = vector_by_id.astype(np.float64)
    for start in range(0, len(queries), 50):
        distances = cdist(queries[start : start + 50], vector_by_id)
        distances[:, ~is_live] = np.inf
        for row, row_ids in zip(distances, ids[start : start + 50], strict=True):
            hit_count += np.sum(row[np.unique(row_ids[row_ids >= 0])] <= np.partition(row, K - 1)[K - 1] * (1 + 1e-5))
    return hit_count / ids.size


def measure_recalls(vector_set, seed):
    """Build the index and apply the drift. Return it, with the recall after the build and then in each region."""
    rng, (queries, vectors) = np.random.default_rng(seed), np.split(vector_set.built.copy(), [QUERY_COUNT])
    index, is_live = GraphIndex.build(vectors, device="cpu"), np.ones(len(vectors), bool)
    recalls, query_sets = [compute_recall(index, vectors, is_live, queries)], [queries]
    batch_size = rng.choice([1, 10, 300, len(vectors)])
    if vector_set.drift == "none":
        return index, recalls
    if vector_set.drift == "removal":
        ids = rng.permutation(len(vectors))[: int(rng.uniform(0.2, 0.9) * len(vectors))]
        is_live[ids] = False
        for start in range(0, len(ids), batch_size):
            index.remove(ids[start : start + batch_size])
    else:
        drifted_queries, drifted = np.split(vector_set.drifted, [QUERY_COUNT])
        ids, is_replacement = rng.permutation(len(vectors))[: len(drifted)], rng.random() < 0.3
        for start in range(0, len(drifted), batch_size):
            batch = slice(start, start + batch_size)
            index.replace(ids[batch], drifted[batch]) if is_replacement else index.add(drifted[batch])
        if is_replacement:
            vectors[ids] = drifted
        else:
            vectors, is_live = np.vstack([vectors, drifted]), np.ones(len(vectors) + len(drifted), bool)
        query_sets.append(drifted_queries)
    return index, recalls + [compute_recall(index, vectors, is_live, queries) for queries in query_sets]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for option, default in (("--first-seed", 0), ("--set-count", 200), ("--vector-count", 10_000)):
        parser.add_argument(option, type=int, default=default)
    options, min_recalls = parser.parse_args(), []
    for seed in range(options.first_seed, options.first_seed + options.set_count):
        vector_set, start_time = generate_vector_set(seed, options.vector_count), time.process_time()
        index, recalls = measure_recalls(vector_set, seed)
        min_recalls.append(min(recalls))
        state = index._state
        method = f"{state.graph.codebook.bits} bits, pool x{state.pool_factor:.1f}" + ", code scan" * state.scans_codes
        summary = f"{seed}: recall {' '.join(f'{recall:.3f}' for recall in recalls)}"
        print(f"{summary} in {time.process_time() - start_time:.1f} s; {method}; {vector_set.description}", flush=True)
    failure_count = sum(recall < MIN_RECALL for recall in min_recalls)
    print(f"{failure_count} of {len(min_recalls)} sets below {MIN_RECALL}; minimum {min(min_recalls):.3f}")
    sys.exit(1 if failure_count else 0)


if __name__ == "__main__":
    main()
