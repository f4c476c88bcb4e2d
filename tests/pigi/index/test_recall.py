"""The default search reaches the target recall on any distribution, after a build and after changes."""

import numpy as np
import pytest

from pigi.index import GraphIndex, IndexSettings
from pigi.index.search.recall import has_drifted
from tests.pigi.index.oracles import (
    find_reachable_ids,
    generate_clusters,
    generate_gaussian,
    generate_low_rank,
    measure_recall,
)
from tests.pigi.index.recall_check import MIN_RECALL, generate_vector_set, measure_recalls


def generate_near_duplicates():
    """A third of the vectors are copies of five, some exact and some with noise."""
    rng, vectors = np.random.default_rng(0), generate_low_rank(3100)
    vectors[:1000] = vectors[rng.integers(5, size=1000)]
    vectors[:600] += 1e-4 * rng.standard_normal((600, 64))
    return rng.permutation(vectors)


def scale_rows(vectors, stride, factor):
    vectors[::stride] *= np.float32(factor)
    return vectors


DISTRIBUTIONS = {
    "low rank": lambda: generate_low_rank(3100, 128),
    "odd dimension": lambda: generate_low_rank(2100, 101),
    "two dimensions": lambda: generate_gaussian(2100, 2),
    "one dimension": lambda: generate_gaussian(2100, 1),
    "1,024 dimensions": lambda: generate_low_rank(1600, 1024),
    "full rank": lambda: generate_gaussian(2100, 128),
    "tight clusters": lambda: generate_clusters(3100),
    "very tight clusters": lambda: generate_clusters(3100, noise=1e-5),
    "clustered coordinates": lambda: generate_clusters(3100, 3, 7, 1e-4),
    "near duplicates": generate_near_duplicates,
    "huge values": lambda: generate_low_rank(2100) * np.float32(1e30),
    "tiny values": lambda: generate_low_rank(2100) * np.float32(1e-30),
    "large offset": lambda: generate_low_rank(2100) + np.float32(1e4),
    "log-normal norms": lambda: generate_low_rank(2100) * np.exp(3 * generate_gaussian(2100, 1)),
    "few outliers": lambda: scale_rows(generate_low_rank(2100), 60, 1e6),
    "many outliers": lambda: scale_rows(generate_low_rank(2100), 10, 1e3),
    "outliers whose squares overflow": lambda: scale_rows(generate_low_rank(2100), 30, 1e30),
    "overflow in float codes": lambda: scale_rows(generate_gaussian(2100, 4), 30, 1e30),
    "binary": lambda: np.sign(generate_gaussian(2100, 12)),
}


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_recall_after_build(distribution):
    queries, vectors = np.split(DISTRIBUTIONS[distribution](), [100])
    index = GraphIndex.from_arrays(GraphIndex.build(vectors).to_arrays())
    assert find_reachable_ids(index) == set(range(len(vectors)))
    assert measure_recall(index, vectors, queries, k=10) >= MIN_RECALL
    assert measure_recall(index, vectors, queries, pool=180) >= (0.99 if distribution == "full rank" else 0.997)


@pytest.mark.parametrize("seed", range(1000, 1007))
def test_recall_on_generated_set(seed):
    vector_set = generate_vector_set(seed, 2000)
    assert min(measure_recalls(vector_set, seed)[1]) >= MIN_RECALL, vector_set.description


@pytest.mark.parametrize("distribution", ["full rank", "very tight clusters", "near duplicates", "few outliers"])
def test_recall_with_filter_far_from_queries(distribution):
    queries, vectors = np.split(DISTRIBUTIONS[distribution](), [100])
    index, allowed_ids = GraphIndex.build(vectors), np.argsort(vectors[:, 0])[:700]
    index.remove(allowed_ids[:10])
    assert (
        measure_recall(index, {int(id_): vectors[id_] for id_ in allowed_ids[10:]}, queries, allow=allowed_ids) >= 0.995
    )


@pytest.mark.parametrize(
    "vectors, bits, coordinate_count",
    [
        (generate_low_rank(2000, 256, rank=20), 8, 32),
        (scale_rows(generate_low_rank(2000, 256, rank=20), 50, 1000), 8, 32),
        (generate_clusters(1500, 128, 150, noise=0.5), 4, 128),
        (generate_clusters(4000, 64, 20), 16, 64),
        (generate_clusters(2000, 64, 10, noise=1e-5), 32, 64),
    ],
    ids=["low rank", "outliers", "loose clusters", "tight clusters", "very tight clusters"],
)
def test_shortest_accurate_code_is_selected(vectors, bits, coordinate_count):
    state = GraphIndex.build(vectors)._state
    assert (state.graph.codebook.bits, state.graph.codebook.coordinate_count) == (bits, coordinate_count)
    assert (state.pool_factor, state.scans_codes) == (1, False)


def test_default_pool_is_widened_unless_settings_reduce_it():
    queries, vectors = np.split(generate_gaussian(8200, 28), [200])
    index = GraphIndex.build(vectors, IndexSettings(degree=12))
    assert (
        measure_recall(index, vectors, queries, k=10, pool=40)
        < MIN_RECALL
        <= measure_recall(index, vectors, queries, k=10)
    )
    np.testing.assert_equal([index.search(query)[0] for query in queries], index.search(queries)[0])
    index = GraphIndex.build(vectors[:2000], IndexSettings(degree=8, pool=20))
    np.testing.assert_equal(index.search(queries), index.search(queries, pool=20))


INSERTED_DISTRIBUTIONS = {
    "other subspace": generate_low_rank(1100, seed=1),
    "larger": generate_low_rank(1100) * 1000,
    "smaller": generate_low_rank(1100) / 1000,
    "clusters": generate_clusters(1100, 64, 10),
    "few and far": generate_gaussian(150, 64) + 1e5,
    "finer than the code": generate_low_rank(1)[0] + 0.015 * generate_gaussian(700, 64),
}


@pytest.mark.parametrize("distribution", INSERTED_DISTRIBUTIONS)
def test_recall_in_both_regions_after_distribution_shift(distribution):
    built_queries, built_vectors = np.split(generate_low_rank(2100), [100])
    inserted_queries, inserted_vectors = np.split(INSERTED_DISTRIBUTIONS[distribution], [100])
    index, vectors = GraphIndex.build(built_vectors), np.vstack([built_vectors, inserted_vectors])
    for batch in np.array_split(inserted_vectors, 50):
        index.add(batch)
    assert (
        min(measure_recall(index, vectors, queries, k=10) for queries in (built_queries, inserted_queries))
        >= MIN_RECALL
    )


def test_recall_after_few_rescaled_vectors_become_hubs():
    assert min(measure_recalls(generate_vector_set(52, 10_000), 52)[1]) >= MIN_RECALL


@pytest.mark.parametrize("scale, shift, expected", [(1, 0, False), (0.5, 0, True), (2, 0, True), (1, 1, True)])
def test_drift_is_detected_from_links(scale, shift, expected):
    vectors, inserted_vectors = np.split(generate_gaussian(3150, 16), [3000])
    index = GraphIndex.build(vectors)
    index._state.max_outlier_count = len(vectors)  # a recalibration would relink them
    ids = index.add(inserted_vectors * scale + shift)
    assert has_drifted(index._state, index._state.find_slots(ids)) == expected


@pytest.mark.parametrize("is_inserted", [False, True])
def test_dense_curve_has_entries_along_its_length(is_inserted):
    vectors, times = generate_gaussian(1000, 8), np.linspace(0, 1, 2400)[:, None]
    curve = 0.03 * np.sin(times * np.arange(1, 9))
    if is_inserted:  # the first half of the curve determines the code
        index = GraphIndex.build(np.vstack([vectors, curve[:1200]]))
        index.add(curve[1200:])
    else:
        index = GraphIndex.build(np.vstack([vectors, curve]))
    graph = index._state.graph
    positions = np.sort(graph.slots["id"][graph.entries]) - 1000
    assert np.diff([0, *positions[positions >= 0], len(curve)]).max() < 16 * len(index) ** 0.5
