"""Generated vectors, and reference implementations to compare the index with."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order
from scipy.spatial.distance import cdist


def generate_low_rank(count, dimension=64, rank=8, seed=0):
    """Return unit vectors in a subspace, like trained embeddings."""
    rng = np.random.default_rng(seed)
    vectors = rng.standard_normal((count, rank)) @ rng.standard_normal((rank, dimension))
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)


def generate_clusters(count, dimension=32, cluster_count=40, noise=0.01, seed=0):
    rng = np.random.default_rng(seed)
    centroids = rng.standard_normal((cluster_count, dimension))[rng.integers(cluster_count, size=count)]
    return (centroids + noise * rng.standard_normal((count, dimension))).astype(np.float32)


def generate_gaussian(count, dimension, seed=0):
    return np.random.default_rng(seed).standard_normal((count, dimension)).astype(np.float32)


def measure_recall(index, vectors, queries, k=15, **options):
    """Return recall@k, with ties as hits. ``vectors`` is a matrix, or maps the eligible ids to their vectors.

    Also asserts that the results are eligible, distinct and sorted, and have their true distances.
    """
    vector_by_id = vectors if isinstance(vectors, dict) else dict(enumerate(vectors))
    ids, distances = index.search(queries, k, **options)
    count = min(k, len(vector_by_id))
    assert ids.shape == distances.shape == (len(queries), k)
    assert (ids[:, count:] == -1).all() and np.isposinf(distances[:, count:]).all()
    if not count:
        return 1.0
    column_by_id = {id_: column for column, id_ in enumerate(vector_by_id)}
    all_distances = cdist(queries, np.array(list(vector_by_id.values())))
    expected = np.take_along_axis(all_distances, np.vectorize(column_by_id.__getitem__)(ids[:, :count]), axis=1)
    assert all(len(set(row)) == count for row in ids[:, :count].tolist())
    assert (np.diff(distances[:, :count]) >= 0).all()
    np.testing.assert_allclose(distances[:, :count], expected, rtol=1e-4)
    return (expected <= np.sort(all_distances)[:, count - 1 : count] * (1 + 1e-5)).mean()


def find_reachable_ids(index):
    """Return the ids in the groups that are reachable from the navigating node."""
    graph, count = index._state.graph, index._state.slot_count
    if not count:
        return set()
    links, slots, ids = graph.links[:count], graph.slots[:count], set()
    offsets = np.arange(count + 1) * links.shape[1]
    matrix = csr_array((np.ones(links.size), links.ravel().copy(), offsets), (count, count))
    for slot in breadth_first_order(matrix, graph.entries[0], return_predecessors=False):
        while slot >= 0:
            ids.add(int(slots["id"][slot]))
            slot = slots["next"][slot]
    return ids - {-1}
