import subprocess
import sys

import numpy as np
import pytest

from linkpred.runtime.errors import InputError
from linkpred.runtime.threads import limit_threads
from pigi.index import GraphIndex, IndexSettings
from tests.pigi.index.oracles import find_reachable_ids, generate_clusters, generate_low_rank, measure_recall


@pytest.fixture(scope="module")
def vectors():
    return generate_low_rank(3000)


@pytest.fixture(scope="module")
def index(vectors):
    return GraphIndex.build(vectors)


@pytest.mark.parametrize("degree", [2, 3, 8])
def test_every_vector_is_reachable_in_sparse_graph(degree):
    index = GraphIndex.build(generate_clusters(2000), IndexSettings(degree=degree, build_pool=4))
    assert find_reachable_ids(index) == set(range(2000))


def test_queries_outside_grid(index, vectors):
    assert measure_recall(index, vectors, vectors[:50] * 40, pool=100) >= 0.99


@pytest.mark.parametrize("count", [0, 1, 3])
def test_results_are_padded_to_k(count, vectors):
    assert measure_recall(GraphIndex.build(vectors[:count]), vectors[:count], vectors[:4], k=5) == 1


@pytest.mark.parametrize("other_count", [0, 3000])
def test_all_duplicates_are_returned(other_count, vectors):
    distinct_vectors = generate_low_rank(6, seed=1)
    index = GraphIndex.build(np.vstack([np.tile(distinct_vectors, (80, 1)), vectors[:other_count]]))
    ids, distances = index.search(distinct_vectors, k=80)
    assert (ids == np.arange(480).reshape(80, 6).T).all()
    assert not distances.any()


def test_duplicates_within_group_form_runs_that_search_skips(vectors):
    index, copies = GraphIndex.build(vectors), np.tile(vectors[0] + np.float32([[1e-4], [2e-4]]), (300, 1))
    index.add(copies)
    all_vectors, queries = np.vstack([vectors, copies]), vectors[0] + np.float32([[0], [1e-4], [3e-4], [0.01]])
    for variant in (index, GraphIndex.from_arrays(index.to_arrays())):
        slots = variant._state.graph.slots[variant._state.find_slots(np.arange(3000, 3600))]
        assert len(set(slots["head"])) == 1 and len(set(slots["parent"])) == 2
        assert (
            measure_recall(variant, all_vectors, queries) == measure_recall(variant, all_vectors, queries, k=320) == 1
        )


def test_all_vectors_equal():
    ids, distances = GraphIndex.build(np.ones((1000, 4))).search([[1, 1, 1, 3]], k=3)
    assert ids.tolist() == [[0, 1, 2]]
    np.testing.assert_allclose(distances, 2, rtol=1e-6)


@pytest.mark.parametrize("count", [0, 2, 100, 2000, 3000])
def test_allow_and_block(count, index, vectors):
    allowed_ids = np.random.default_rng(0).permutation(3000)[:count]
    vector_by_id = {int(id_): vectors[id_] for id_ in allowed_ids}
    assert measure_recall(index, vector_by_id, vectors[:50], allow=allowed_ids) >= 0.99
    assert measure_recall(index, vector_by_id, vectors[:50], block=set(range(3000)) - set(vector_by_id)) >= 0.99


def test_filter_applies_to_beam_search(index, vectors):
    """With this small pool, a beam search is faster than a scan."""
    vector_by_id = {id_: vectors[id_] for id_ in range(0, 3000, 2)}
    assert measure_recall(index, vector_by_id, vectors[:50], k=3, pool=6, allow=list(vector_by_id)) >= 0.9


def test_blocking_nearest_neighbors(index, vectors):
    order = np.argsort(np.linalg.norm(vectors - vectors[0], axis=1))
    assert measure_recall(index, {int(id_): vectors[id_] for id_ in order[200:]}, vectors[:1], block=order[:200]) >= 0.9


def test_block_overrides_allow_and_unknown_ids_are_ignored(index, vectors):
    ids, _ = index.search(vectors[5], k=3, allow=[5, 6, 7, -1, 10**12], block=[6, 7, -2, 3000])
    assert ids.tolist() == [5, -1, -1]


def test_pool_below_k_fills_rows_and_recall_grows_with_pool(index, vectors):
    queries = generate_low_rank(3300)[3000:]
    recalls = [measure_recall(index, vectors, queries, k=30, pool=pool) for pool in (1, 8, 30)]
    assert 0.3 < recalls[0] < recalls[1] < recalls[2]


def test_k_and_pool_may_exceed_size(index, vectors):
    assert measure_recall(index, vectors, vectors[:2], k=3001) == 1
    assert measure_recall(index, vectors, vectors[:2], pool=10**8) == 1


def test_single_query_matches_batch(index):
    queries = generate_low_rank(3600)[3000:]
    ids, _ = index.search(queries, pool=15)
    assert (ids == [index.search(query, pool=15)[0] for query in queries]).all()
    assert index.search(queries[:0])[0].shape == (0, 15)


def test_fast_path_is_invalidated_by_arguments_and_changes(vectors):
    index, query = GraphIndex.build(vectors), -vectors[0]

    def search_twice(**options):
        """The second call takes the fast path."""
        results = [index.search(query, **options) for _ in range(2)]
        index.search(vectors[1], **options)
        ids, distances = index.search(np.stack([query, query]), **options)
        np.testing.assert_equal(results, [(ids[0], distances[0])] * 2)
        return ids[0]

    nearest_id = search_twice()[0]
    assert index.search(query[None])[0].shape == (1, 15)
    assert nearest_id not in search_twice(block=[nearest_id])
    assert len(search_twice(k=3)) == 3
    assert not np.array_equal(search_twice(k=40, pool=1), search_twice(k=40, pool=100))
    search_twice()
    new_ids = index.add(np.vstack([query, generate_low_rank(2000, seed=1)]))  # reallocates the arrays
    assert search_twice()[0] == new_ids[0]


@pytest.mark.parametrize("value", [np.nan, np.inf, 1.001e36])
@pytest.mark.parametrize("dimension", [4, 64])
def test_fast_path_rejects_invalid_value(value, dimension):
    vectors = generate_low_rank(1000, dimension) * np.float32(5e34) + np.float32(9.3e35)
    index, query = GraphIndex.build(vectors), vectors[vectors[:, 3].argmax()].copy()
    index.search(query)
    query[3] = value
    with pytest.raises(InputError, match="row 0 contains"):
        index.search(query)


def test_results_do_not_depend_on_thread_count():
    vectors, results = generate_low_rank(9000), []
    for thread_count in (1, 3):
        with limit_threads(thread_count):
            index = GraphIndex.build(vectors, seed=4)
            results.append((index.to_arrays(), index.search(vectors[:4000], pool=15)))
    np.testing.assert_equal(*results)


def test_any_array_layout_and_dtype_is_accepted(index, vectors):
    read_only = vectors[:20].copy()
    read_only.flags.writeable = False
    expected = index.search(vectors[:20])
    for queries in (read_only, np.asfortranarray(read_only), read_only.astype(np.float64), read_only.tolist()):
        np.testing.assert_equal(index.search(queries), expected)
        np.testing.assert_equal(index.search(queries[3])[0], expected[0][3])


def test_second_process_compiles_nothing_and_imports_no_large_library(index, vectors):
    index.search(vectors[:1])
    script = """
import sys, numpy as np
from numba.core import event
from pigi.index import GraphIndex
with event.install_recorder("numba:compile") as recorder:
    vectors = np.random.default_rng(0).random((1000, 8))
    GraphIndex.build(vectors).search(vectors)
print(len(recorder.buffer), *{"torch", "pandas", "hydra"} & set(sys.modules))
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "0\n"
