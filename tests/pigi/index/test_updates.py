import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array

from pigi.index import GraphIndex, IndexSettings
from tests.pigi.index.oracles import find_reachable_ids, generate_low_rank, measure_recall

STEPS = st.tuples(
    st.sampled_from(["add", "remove", "replace", "perturb", "reload"]), st.sampled_from([0, 1, 5, 30, 200, 900])
)


@settings(max_examples=60)
@given(st.sampled_from([0, 3, 700]), st.sampled_from([2, 32]), st.lists(STEPS, max_size=12), st.integers(0, 99))
def test_random_changes_match_brute_force(initial_count, degree, steps, seed):
    rng, base_vectors = np.random.default_rng(seed), generate_low_rank(1500, 16, 6)

    def sample_vectors(count):  # includes duplicates, near duplicates and outliers
        shifts = rng.choice([0, 1e-3, 0.05, 30], (count, 1), p=[0.33, 0.33, 0.33, 0.01]).astype(np.float32)
        return base_vectors[rng.integers(1500, size=count)] + shifts

    expected = dict(enumerate(vectors := sample_vectors(initial_count)))
    index, next_id = GraphIndex.build(vectors, IndexSettings(degree=degree)), initial_count
    for action, count in steps:
        ids = rng.permutation(np.array(list(expected), int))[:count].tolist()
        if action == "add":
            ids = index.add(vectors := sample_vectors(count)).tolist()
            assert ids == list(range(next_id, next_id := next_id + count))
            expected |= zip(ids, vectors, strict=True)
        elif action in ("replace", "perturb"):
            vectors = sample_vectors(len(ids))
            index.replace(ids, vectors := vectors if action == "replace" else index.vectors(ids) + 0.1 * vectors)
            expected |= zip(ids, vectors, strict=True)
        elif action == "remove":
            index.remove(ids)
            expected = {id_: expected[id_] for id_ in expected.keys() - ids}
        else:
            index = GraphIndex.from_arrays(index.to_arrays())
        assert len(index) == len(expected)
        assert index.ids.tolist() == sorted(expected)
        assert find_reachable_ids(index) == set(expected)
        np.testing.assert_array_equal(index.vectors(expected), np.reshape(list(expected.values()), (-1, 16)))
        assert measure_recall(index, expected, base_vectors[:20], k=5, pool=20) >= (0.95 if degree > 2 else 0)


def test_single_inserts_into_empty_index():
    queries, vectors = np.split(generate_low_rank(3100), [100])
    index = GraphIndex.build(vectors[:0])
    for vector in vectors:
        index.add(vector)
    assert find_reachable_ids(index) == set(range(3000))
    assert measure_recall(index, vectors, queries) >= 0.99


@pytest.mark.parametrize("batch_size", [1, 500])
def test_recall_after_replacing_50_percent_matches_rebuild(batch_size):
    queries, vectors, replacements = np.split(generate_low_rank(6500, rank=20), [500, 4500])
    index, replaced_ids = GraphIndex.build(vectors), np.random.default_rng(0).permutation(4000)[:2000]
    vectors[replaced_ids] = replacements
    for ids in np.split(replaced_ids, 2000 // batch_size):
        index.replace(ids, vectors[ids])
    rebuilt_recall = measure_recall(GraphIndex.build(vectors), vectors, queries, pool=20)
    assert measure_recall(index, vectors, queries, pool=20) >= rebuilt_recall - 0.01


def test_recall_after_gradual_drift_matches_rebuild():
    queries, vectors, final_vectors = np.split(generate_low_rank(5500, rank=20), [500, 3000])
    index, step = GraphIndex.build(vectors), (final_vectors - vectors) / 5
    for _ in range(5):
        vectors += step
        for ids in np.split(np.arange(2500), 10):
            index.replace(ids, vectors[ids])
    assert find_reachable_ids(index) == set(range(2500))
    rebuilt_recall = measure_recall(GraphIndex.build(vectors), vectors, queries, pool=20)
    assert (
        measure_recall(index, vectors, queries, pool=20) >= rebuilt_recall - 0.015
    )  # the loss is 0.007 to 0.013, by seed


def test_recall_after_vectors_converge_to_one_point():
    queries, vectors = np.split(generate_low_rank(3100), [100])
    index, moving_ids = GraphIndex.build(vectors), np.arange(600)
    for _ in range(20):
        vectors[moving_ids] += 0.36 * (vectors[-1] - vectors[moving_ids])
        index.replace(moving_ids, vectors[moving_ids])
    assert measure_recall(index, vectors, np.vstack([queries, vectors[-1] + 0.2 * queries])) >= 0.98


def test_slots_of_removed_vectors_are_reused():
    vectors = generate_low_rank(6000)
    index = GraphIndex.build(vectors[:1000])
    for start in range(1000, 6000, 50):
        index.remove(range(start - 1000, start - 950))
        index.add(vectors[start : start + 50])
        assert index._state.slot_count <= 1100
    assert measure_recall(index, dict(enumerate(vectors[5000:], 5000)), vectors[:100]) >= 0.99


@pytest.mark.parametrize("removed_id", [0, 1, 2, 500])
def test_removed_vector_is_not_serialized(removed_id):
    vectors = generate_low_rank(1000)
    vectors[:3] = vectors[0] + np.float32([[0], [1e-4], [2e-4]])  # one group, so that one case removes its head
    index = GraphIndex.build(vectors)
    index.remove(removed_id)
    arrays = index.to_arrays()
    assert removed_id not in arrays["id"]
    assert not (arrays["vectors"] == vectors[removed_id]).all(axis=1).any()
    assert (
        measure_recall(index, {i: vector for i, vector in enumerate(vectors) if i != removed_id}, vectors[:3], k=3) == 1
    )


def test_affinity_reorders_link_candidates():
    line = np.float32([[step, 0] for step in range(1, 301)])
    affinity = csr_array(([0.95], ([0], [9])), shape=(1, 300))  # ranks the tenth nearest first, at 10 × 0.05

    def get_new_links(affinity):
        index = GraphIndex.build(line, IndexSettings(degree=2))
        return index.neighbours(index.add([[0, 0]], affinity)).tolist()

    assert get_new_links(None) == [0, 1]
    assert get_new_links(affinity) == [0, 9]


def test_full_node_evicts_link_for_nearer_vector():
    vectors = generate_low_rank(1000)
    index = GraphIndex.build(vectors, IndexSettings(degree=8))
    full_ids = [id_ for id_ in range(20) if len(index.neighbours(id_)) == 8]
    assert len(full_ids) > 15
    for id_ in full_ids:
        (new_id,) = index.add(0.7 * vectors[id_] + 0.3 * index.vectors(index.neighbours(id_)[0]))
        assert new_id in index.neighbours(id_) and len(index.neighbours(id_)) == 8
    assert find_reachable_ids(index) == set(range(1000 + len(full_ids)))


def test_concurrent_searches_see_complete_changes():
    vectors, is_finished = generate_low_rank(4000), threading.Event()
    index = GraphIndex.build(vectors[:1000])

    def search_repeatedly():
        while True:
            ids, distances = index.search(vectors[:300], k=3)
            assert (ids[:, 0] == np.arange(300)).all()
            np.testing.assert_allclose(distances, np.linalg.norm(vectors[ids] - vectors[:300, None], axis=2), 1e-4)
            assert [index.search(query, k=3)[0][0] for query in vectors[:20]] == list(range(20))
            if is_finished.is_set():
                return

    with ThreadPoolExecutor(3) as executor:
        readers = [executor.submit(search_repeatedly) for _ in range(3)]
        try:
            for start in range(1000, 4000, 100):  # causes reallocations, consolidations and a recalibration
                index.remove(index.add(vectors[start : start + 100])[::3])
        finally:
            is_finished.set()
        for reader in readers:
            reader.result()
    assert len(index) == 1000 + 30 * 66
