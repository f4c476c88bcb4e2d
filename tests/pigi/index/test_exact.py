from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

from linkpred.runtime.errors import InputError
from pigi.index import GraphIndex, exact, exact_search
from tests.pigi.index.oracles import find_reachable_ids, generate_clusters, generate_low_rank, measure_recall

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("scale, shift", [(1, 0), (1e30, 0), (1e-30, 0), (1, 1000)])
def test_blocked_exact_search_matches_scipy(device, scale, shift, monkeypatch):
    monkeypatch.setitem(exact.BLOCK_SIZES, device, 1 << 15)
    queries, vectors = np.split(np.float32(generate_low_rank(1100) * scale + shift), [100])
    ids, distances = exact_search(vectors, queries, 7, device)
    expected = cdist(queries, vectors)
    np.testing.assert_array_equal(ids, np.argsort(expected)[:, :7])
    np.testing.assert_allclose(distances, np.sort(expected)[:, :7], rtol=1e-5)


@pytest.mark.parametrize("device", DEVICES)
def test_exact_search_resolves_distances_below_product_rounding(device):
    queries, vectors = np.split(generate_clusters(2100, cluster_count=10, noise=1e-5), [100])
    distances = exact_search(vectors, queries, 5, device)[1]
    np.testing.assert_allclose(distances, np.sort(cdist(queries, vectors))[:, :5], rtol=1e-5)


def test_exact_search_pads_results_and_rejects_nan():
    ids, distances = exact_search([[0, 0], [3, 4]], [[3, 4]], 3)
    assert (ids.tolist(), distances.tolist()) == ([[1, 0, -1]], [[0, 5, np.inf]])
    assert exact_search(np.empty((0, 2)), [[3, 4]], 1)[0].tolist() == [[-1]]
    with pytest.raises(InputError, match="query in row 0 contains nan"):
        exact_search([[0, 0]], [[np.nan, 0]])


def assert_cuda_build_matches_cpu_precision(vectors):
    queries, vectors = np.split(vectors, [1000])
    vectors[:300] = vectors[300:600]
    index = GraphIndex.build(vectors, device="cuda")
    assert find_reachable_ids(index) == set(range(len(vectors)))
    for pool in (15, 40):
        cpu_precision = measure_recall(GraphIndex.build(vectors, device="cpu"), vectors, queries, pool=pool)
        assert measure_recall(index, vectors, queries, pool=pool) >= cpu_precision - 0.005


@pytest.mark.parametrize(
    "vectors", [generate_low_rank(6000, rank=20), generate_clusters(6000)], ids=["low rank", "clusters"]
)
def test_index_from_exact_knn_graph_matches_default_precision(vectors, monkeypatch):
    emulate_gpu(monkeypatch)
    assert_cuda_build_matches_cpu_precision(vectors)


@pytest.mark.parametrize("count", [1, 2, 20])
def test_exact_knn_graph_with_few_vectors_is_connected(count, monkeypatch):
    emulate_gpu(monkeypatch)
    assert find_reachable_ids(GraphIndex.build(generate_low_rank(count), device="cuda")) == set(range(count))


@pytest.mark.parametrize("device", DEVICES)
def test_exact_search_is_unaffected_by_reduced_matmul_precision(device):
    queries, vectors = np.split(generate_clusters(4100, cluster_count=10, noise=3e-3), [100])
    torch.set_float32_matmul_precision("medium")
    try:
        distances = exact_search(vectors, queries, 5, device)[1]
    finally:
        torch.set_float32_matmul_precision("highest")
    np.testing.assert_allclose(distances, np.sort(cdist(queries, vectors))[:, :5], rtol=1e-5)


def emulate_gpu(monkeypatch, max_size=np.inf):
    """Run ``device="cuda"`` on the CPU, and fail if the vectors and a block exceed ``max_size`` elements."""
    search_blocks = exact._search_blocks

    def search_within_limit(vectors, queries, k, device, block_size, verify):
        if device == "cuda" and vectors.size + block_size > max_size:
            raise torch.OutOfMemoryError
        return search_blocks(vectors, queries, k, "cpu", block_size, verify)

    monkeypatch.setattr(exact, "_search_blocks", search_within_limit)
    monkeypatch.setattr(exact, "MIN_BLOCK_SIZE", 1 << 10)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)


@pytest.mark.parametrize(("max_size", "uses_cpu"), [(1 << 20, False), (1 << 11, False), (0, True)])
def test_out_of_memory_shrinks_blocks_then_shards_vectors_then_uses_cpu(max_size, uses_cpu, monkeypatch, caplog):
    emulate_gpu(monkeypatch, max_size)
    queries, vectors = np.split(generate_low_rank(310), [10])
    ids = exact_search(vectors, queries, 40, "cuda")[0]
    np.testing.assert_array_equal(ids, np.argsort(cdist(queries, vectors))[:, :40])
    assert ("too little free memory" in caplog.text) == uses_cpu


@pytest.mark.parametrize(
    ("k", "max_bytes", "uses_faiss"), [(5, 1 << 30, True), (5, 1 << 24, True), (5, 0, False), (101, 1 << 30, False)]
)
def test_faiss_is_used_within_its_limits_on_k_and_memory(k, max_bytes, uses_faiss, monkeypatch):
    """faiss's CPU search replaces its GPU search."""
    faiss, successful_calls = pytest.importorskip("faiss"), []

    def knn_gpu(resources, xq, xb, k, vectorsMemoryLimit, queriesMemoryLimit):
        if max(vectorsMemoryLimit, queriesMemoryLimit) > max_bytes:
            raise RuntimeError("cudaMalloc error out of memory")
        successful_calls.append(k)
        return faiss.knn(xq, xb, k)

    emulate_gpu(monkeypatch)
    monkeypatch.setattr(exact, "FAISS_MAX_K", 100)
    monkeypatch.setattr(faiss, "StandardGpuResources", lambda: SimpleNamespace(setTempMemory=int), raising=False)
    monkeypatch.setattr(faiss, "get_num_gpus", lambda: 1)
    monkeypatch.setattr(faiss, "knn_gpu", knn_gpu)
    vectors = generate_low_rank(500) * np.float32(1e25)
    assert (exact.compute_knn_graph(vectors, k, "cuda") == np.argsort(cdist(vectors, vectors))[:, :k]).mean() > 0.995
    assert bool(successful_calls) == uses_faiss


@pytest.mark.gpu
def test_exact_search_under_device_memory_limit_matches_cpu(caplog):
    queries, vectors = np.split(np.random.default_rng(0).standard_normal((301_000, 128), np.float32), [1000])
    torch.cuda.empty_cache()
    limit_bytes = torch.cuda.memory_reserved() + 2**28  # less than two copies of the vectors
    torch.cuda.set_per_process_memory_fraction(limit_bytes / torch.cuda.mem_get_info()[1])
    try:
        distances = exact_search(vectors, queries, 5, "cuda")[1]
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    np.testing.assert_allclose(distances, exact_search(vectors, queries, 5, "cpu")[1], rtol=1e-5)
    assert "too little free memory" not in caplog.text


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["faiss", "torch"])
def test_gpu_build_matches_cpu_precision(library, monkeypatch):
    if library == "torch":
        monkeypatch.setattr(exact, "has_faiss_gpu", lambda: False)
    elif not exact.has_faiss_gpu():
        pytest.skip("needs faiss-gpu")
    assert_cuda_build_matches_cpu_precision(generate_low_rank(30_000, rank=20))


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_cuda_without_gpu_raises():
    with pytest.raises(InputError, match="no usable GPU"):
        GraphIndex.build(generate_low_rank(10), device="cuda")
    with pytest.raises(InputError, match="no usable GPU"):
        exact_search(generate_low_rank(10), generate_low_rank(1), device="cuda")
