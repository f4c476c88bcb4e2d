"""The GPU backend against the CPU backend: under a simulator everywhere, and on a GPU where there is one."""

import math
import pickle
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from linkpred import INDICES, InputError, KSimilarity, Local, LocalIndex, Stacked, WeightedVotes
from linkpred.runtime.packed_keys import pack_keys
from linkpred.scoring import backend as backend_selection
from linkpred.scoring.cpu.backend import CpuBackend
from linkpred.scoring.gpu.formula import CUPY_UFUNC_NAMES, trace_formula
from tests.linkpred import oracle

cupy = pytest.importorskip("cupy")

from cupyx.jit import _compile, _cuda_typerules, _cuda_types  # noqa: E402

from linkpred.scoring.gpu import backend, kernels, matrix  # noqa: E402
from tests.linkpred.scoring.cuda_simulator import SimulatedDevice, translate_function  # noqa: E402


def compute_damped_score(shared, dx, dy):
    shared *= 0.1
    return shared / (dx + dy) ** 0.3 + shared


CUSTOM_INDICES = {
    "two lambdas": LocalIndex(lambda shared, dx, dy: shared / (dx + 0.7), lambda degree: degree**-0.5),
    "no source": LocalIndex(eval("lambda shared, dx, dy: shared * np.where((dx > dy) & (dy > 1), 0.1, dy)")),
    "augmented assignment": LocalIndex(compute_damped_score),
    "nan, infinite and negative": LocalIndex(lambda shared, dx, dy: np.log(dx - dy) / (shared - 1)),
    "subnormal": LocalIndex(lambda shared, dx, dy: shared * 1e-44 / dy),
}
ALL_INDICES = INDICES | CUSTOM_INDICES
METHODS = (
    {f"local {name}": lambda device, i=index: Local(i, device=device) for name, index in ALL_INDICES.items()}
    | {f"k-similarity {name}": lambda device, i=name: KSimilarity(i, 3, device=device) for name in INDICES}
    | {"weighted votes": lambda device: WeightedVotes(3, device=device)}
)


@pytest.fixture
def simulator(monkeypatch):
    """Sizes so small that a graph of 12 nodes takes every branch of the kernel."""
    monkeypatch.setattr(backend, "SHARED_LAYOUT", kernels.BlockLayout(thread_count=3, slot_capacity=4, key_capacity=4))
    monkeypatch.setattr(backend, "GLOBAL_LAYOUT", kernels.BlockLayout(thread_count=2))
    for name in "MIN_KEY_CAPACITY", "MAX_GLOBAL_BLOCKS", "THREADS_PER_PAIR":
        monkeypatch.setattr(backend, name, 2)
    return SimulatedDevice(monkeypatch)


def get_graph_kinds(method):
    return ["undirected", "directed"] if method.startswith("local") else oracle.KINDS


def assert_same_results(method, reference_graph, top, candidate_step=2, pair_step=1):
    graph = reference_graph.to_graph()
    actual, expected = (METHODS[method](device).fit(graph) for device in ("cuda", "cpu"))
    targets = [
        reference_graph.get_id(y) for y in reference_graph if reference_graph.is_target(y) or not graph.bipartite
    ]
    pairs = [(x, reference_graph.get_id(y)) for x, y in reference_graph.list_pairs()[::pair_step]]
    for candidates in None, targets[::candidate_step]:
        for query in "recommend", "predict":
            tables = (getattr(model, query)(top, candidates=candidates) for model in (actual, expected))
            assert_frame_equal(*tables, check_exact=True)
    predictions = expected.predict(top)
    assert actual.count_ties(predictions) == expected.count_ties(predictions)
    np.testing.assert_array_equal(actual.score(pairs), expected.score(pairs))
    if hasattr(expected, "voters"):
        np.testing.assert_array_equal(actual.voters.indices, expected.voters.indices)


@pytest.mark.parametrize("method", METHODS)
@settings(max_examples=5, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data())
def test_simulated_kernels_match_cpu_on_random_graphs(method, simulator, data):
    reference_graph = data.draw(oracle.draw_small_graphs(get_graph_kinds(method)))
    hub_neighbors = data.draw(st.sets(st.integers(0, len(reference_graph) - 1)))
    hub_edges = [(node, data.draw(st.integers(0, 1))) for node in sorted(hub_neighbors)]
    reference_graph = reference_graph.with_edges(reference_graph.list_edges() + hub_edges)
    assert_same_results(method, reference_graph, top=data.draw(st.sampled_from([1, 2, 3, 100])))


@pytest.mark.parametrize(
    ("method", "kind"),
    [(method, "undirected") for method in METHODS if method.startswith("local")]
    + [("local asymmetric", "directed")]
    + [(method, kind) for method in ("k-similarity jaccard", "weighted votes") for kind in oracle.KINDS],
)
def test_simulated_kernels_match_cpu_on_heavy_tailed_graph(method, kind, simulator):
    assert_same_results(method, oracle.generate_graph(kind, size=21), top=2, pair_step=3)


@pytest.mark.parametrize("top", [1, 2, 5, 1000])
def test_simulated_hash_tables_match_cpu_on_sparse_graph(top, simulator, monkeypatch):
    """Rows have far fewer terms than columns, so both kinds of table hash and probe."""
    monkeypatch.setattr(backend, "SHARED_LAYOUT", kernels.BlockLayout(thread_count=3, slot_capacity=8, key_capacity=4))
    edges = np.random.default_rng(top).choice(np.r_[:20, 100:300:5], (110, 2))
    graph = oracle.ReferenceGraph(300, edges.tolist()).to_graph()
    actual, expected = (Local(device=device).fit(graph).recommend(top) for device in ("cuda", "cpu"))
    assert_frame_equal(actual, expected, check_exact=True)


@given(
    st.floats(min_value=0, exclude_min=True) | st.floats(min_value=0, exclude_min=True, width=32), st.integers(-2, 2)
)
@settings(max_examples=300)
def test_arithmetic_key_packing_matches_bit_cast(score, ulp_offset):
    with np.errstate(over="ignore"):
        score = np.float64(score) * (1 + ulp_offset * 2.0**-24)
        expected = pack_keys(np.array([score]), np.array([7]))[0]
        assert translate_function(kernels.pack_key)(score, 7) == expected
        cutoff = translate_function(kernels.get_score_cutoff)(expected)
        assert cutoff == np.nextafter(np.float32(score), np.float32(0))


@pytest.mark.parametrize(("max_allocation_size", "uses_cpu"), [(30, False), (1, True)])
def test_out_of_memory_splits_call_then_falls_back_to_cpu(max_allocation_size, uses_cpu, simulator, caplog):
    reference_graph = oracle.generate_graph(size=21)
    actual, expected = (Local(device=device).fit(reference_graph.to_graph()) for device in ("cuda", "cpu"))
    simulator.max_allocation_size = max_allocation_size
    assert_frame_equal(actual.recommend(3), expected.recommend(3), check_exact=True)
    np.testing.assert_array_equal(
        actual.score(reference_graph.list_pairs()), expected.score(reference_graph.list_pairs())
    )
    assert ("too little free memory" in caplog.text) == uses_cpu


def test_graph_larger_than_device_memory_uses_cpu(simulator, caplog):
    simulator.max_allocation_size = 10
    assert isinstance(Local(device="cuda").fit(oracle.generate_graph().to_graph()).ranking.backends[0], CpuBackend)
    assert "too little free memory" in caplog.text


def test_adjacency_is_uploaded_once(simulator, monkeypatch):
    graph, uploaded_arrays = oracle.generate_graph(size=21).to_graph(), []
    monkeypatch.setattr(matrix.cupy, "asarray", lambda array, *dtype: uploaded_arrays.append(array) or array)
    model = KSimilarity("jaccard", 2, device="cuda").fit(graph)
    model.recommend(2), model.predict(2), model.score([(0, 1)])
    assert sum(array is graph.adjacency.indices for array in uploaded_arrays) == 1


def test_unpickled_predictor_uses_gpu(simulator):
    model = Local(device="cuda").fit(oracle.generate_graph(size=21).to_graph())
    unpickled_model = pickle.loads(pickle.dumps(model))
    assert isinstance(unpickled_model.ranking.backends[0], backend.GpuBackend)
    assert_frame_equal(unpickled_model.recommend(2), model.recommend(2))


def apply_every_ufunc(shared, dx, dy):
    terms = (ufunc(*(dx, dy)[: ufunc.nin]) for ufunc in CUPY_UFUNC_NAMES)
    return sum(terms, np.where(shared > 1, np.inf, np.nan))


@pytest.fixture
def cuda_sources(monkeypatch):
    """The CUDA source of the three kernels, for the argument types that the backend passes."""
    simulator = SimulatedDevice(monkeypatch)
    monkeypatch.setattr(backend, "trace_formula", lambda _: trace_formula(apply_every_ufunc))
    monkeypatch.setattr(simulator, "run_block", lambda threads: None)
    model = Local(device="cuda").fit([(0, leaf) for leaf in range(1, backend.SHARED_LAYOUT.thread_count + 2)])
    model.recommend(nodes=[0, 1]), model.score([(1, 2)])

    def get_cuda_type(argument):
        if isinstance(argument, np.ndarray):
            return _cuda_types.CArray(argument.dtype, argument.ndim, is_c_contiguous=True, index_32_bits=True)
        return _cuda_typerules.get_ctype_from_scalar("cuda", argument)

    return [
        _compile.transpile(
            kernel.__wrapped__, ['extern "C"', "__global__"], "cuda", map(get_cuda_type, arguments), _cuda_types.void
        ).code
        for kernel, arguments in simulator.launches.items()
    ]


def test_kernels_transpile_to_cuda(cuda_sources):
    assert ["__shared__ double" in source for source in cuda_sources] == [True, True, False]


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_kernels_compile_with_nvcc(cuda_sources, tmp_path):
    """One translation unit for all kernels, because parsing the headers takes most of the time."""
    includes = "".join(f"#include <cupy/{header}.cuh>\n" for header in ("complex", "carray", "atomics", "float16"))
    namespaces = (
        f"namespace kernel_{index} {{\n{source.replace('extern "C"', '')}\n}}\n"
        for index, source in enumerate(cuda_sources)
    )
    (tmp_path / "kernels.cu").write_text(includes + "#include <cupy/math_constants.h>\n" + "".join(namespaces))
    include_directory = Path(cupy.__file__).parent / "_core" / "include"
    command = ["nvcc", "--ptx", "-arch=sm_90", "-std=c++17", "-DCUPY_JIT_MODE", "-DCUPY_JIT_NVCC", "kernels.cu"]
    result = subprocess.run([*command, f"-I{include_directory}"], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_cuda_without_gpu_raises_with_install_hint(monkeypatch):
    monkeypatch.setattr(backend_selection, "has_gpu", lambda: False)
    with pytest.raises(InputError, match=r"no usable GPU.*\[gpu\]"):
        Local(device="cuda")
    with pytest.raises(InputError, match="'tpu'"):
        KSimilarity(device="tpu")


@pytest.mark.parametrize(
    "formula",
    [lambda shared, dx, dy: shared / math.sqrt(dx * dy), lambda shared, dx, dy: shared / min(dx, dy)],
    ids=["math module", "branch"],
)
def test_auto_selects_gpu_only_for_large_job_with_supported_formula(formula, simulator, monkeypatch):
    graph = oracle.generate_graph().to_graph()

    def get_selected_type(index):
        ranking = Local(index).fit(graph).ranking
        return type(backend_selection.choose_backends_for_job(ranking.backends, "auto", ranking.get_all_rows(), 10)[0])

    assert get_selected_type("cosine") is CpuBackend
    monkeypatch.setattr(backend_selection, "CPU_COST_PER_SECOND", 1)
    assert get_selected_type("cosine") is backend.GpuBackend
    assert get_selected_type(LocalIndex(formula)) is CpuBackend
    with pytest.raises(InputError, match="requires a formula of arithmetic"):
        Local(LocalIndex(formula), device="cuda").fit(graph)


requires_gpu = pytest.mark.skipif(not backend_selection.has_gpu(), reason="needs CuPy and a GPU")


@pytest.mark.gpu
@requires_gpu
@pytest.mark.parametrize("method", METHODS)
def test_gpu_matches_cpu(method):
    for kind in get_graph_kinds(method):
        assert_same_results(method, oracle.generate_graph(kind, size=450), top=4, pair_step=7)


@pytest.mark.gpu
@requires_gpu
@pytest.mark.parametrize("method", ["local resource_allocation", "k-similarity jaccard", "weighted votes"])
def test_gpu_matches_cpu_on_large_graph(method):
    graph = oracle.ReferenceGraph(
        30_000, (30_000 * np.random.default_rng(0).random((150_000, 2)) ** 3).astype(int).tolist()
    )
    edges = [(x, y) for x in graph for y in graph[x]]
    actual, expected = (METHODS[method](device).fit(edges) for device in ("cuda", "cpu"))
    nodes = expected.graph.ids.values
    for top, node_step in (10, 1), (100, 1), (1000, 20), (10**6, 500):
        tables = (model.recommend(top, nodes=nodes[::node_step]) for model in (actual, expected))
        assert_frame_equal(*tables, check_exact=True)


@pytest.mark.gpu
@requires_gpu
def test_gpu_matches_cpu_under_memory_limit(caplog):
    edges = (20_000 * np.random.default_rng(0).random((100_000, 2)) ** 2).astype(int)
    actual, expected = (Local(device=device).fit(edges) for device in ("cuda", "cpu"))
    memory_pool = cupy.get_default_memory_pool()
    memory_pool.free_all_blocks()
    memory_pool.set_limit(memory_pool.total_bytes() + 2**22)
    try:
        assert_frame_equal(actual.recommend(100), expected.recommend(100), check_exact=True)
    finally:
        memory_pool.set_limit(0)
    assert "too little free memory" not in caplog.text


@pytest.mark.gpu
@requires_gpu
def test_stacked_on_gpu_matches_cpu(quick_stacking):
    actual, expected = (
        Stacked(device=device).fit(oracle.generate_graph("directed").to_graph()) for device in ("cuda", "cpu")
    )
    assert isinstance(actual.ranking.backends[0], backend.GpuBackend)
    assert_frame_equal(actual.predict(50), expected.predict(50), check_exact=True)
    assert_frame_equal(actual.recommend(4), expected.recommend(4), check_exact=True)
