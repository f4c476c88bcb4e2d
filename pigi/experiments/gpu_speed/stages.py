"""The suites of measurements: linkpred's queries, pigi's index, and pigi's training."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import pandas as pd
import xxhash

import linkpred
from linkpred.runtime.pair_keys import pack_pairs
from linkpred.runtime.threads import split_by_cost
from linkpred.scoring.similarity import build_similarity_product
from pigi.data.datasets import Dataset
from pigi.experiments.gpu_speed.runner import Measure, Timing
from pigi.index import GraphIndex, exact, exact_search
from pigi.settings import Settings

TOP = 10
CUSPARSE_BLOCK_TERMS = 2**26
CUSPARSE_MAX_BLOCKS = 16  # of a larger product, a sample of blocks is timed and scaled by its share of the terms

type Stages = Iterator[tuple[str, str, Measure]]


def generate_edges(node_count: int) -> Dataset:
    """Return a graph with heavy-tailed degrees. For a million nodes it is ``big.csv`` of docs/benchmarks-links.md."""
    rng, edge_count = np.random.default_rng(0), node_count * 1005 // 100
    edges = rng.permutation(node_count)[(node_count * rng.random((edge_count, 2)) ** 2.5).astype(int)]
    return Dataset(f"{edge_count:,} generated edges", edges)


def list_link_stages(dataset: Dataset, k: int, rounds: int, has_gpu: bool) -> Stages:
    """Each time includes the fit and, on the GPU, the upload of the graph."""
    graph = linkpred.read_graph(dataset.source, **dataset.reading)

    def run_query(create_predictor: Callable[..., Any], query: str, top: int, device: str) -> pd.DataFrame:
        if device == "cuda":
            from linkpred.scoring.gpu.matrix import uploaded_matrices

            uploaded_matrices.clear()
        return getattr(create_predictor(device=device).fit(graph), query)(top)

    jaccard = partial(linkpred.Local, "jaccard")
    queries: dict[str, tuple[Callable[..., Any], str, int]] = {
        f"top {TOP} per node, resource allocation": (partial(linkpred.Local, "resource_allocation"), "recommend", TOP),
        f"top {TOP} per node, Jaccard": (jaccard, "recommend", TOP),
        "top 100 overall, Jaccard": (jaccard, "predict", 100),
        f"top {TOP} per node, Jaccard with k={k}": (partial(linkpred.KSimilarity, "jaccard", k), "recommend", TOP),
    }
    stage_queries = {f"{dataset.name}: {name}": query for name, query in queries.items()}
    allocation_stage, _, overall_stage, _ = stage_queries
    for stage, query in list(stage_queries.items())[3 if graph.bipartite else 0 :]:
        for device in _list_devices(has_gpu):
            yield stage, device, partial(_measure_function, partial(run_query, *query), rounds)
    if has_gpu and not graph.bipartite:
        yield allocation_stage, "cuSPARSE", partial(_measure_cusparse, graph)
        if find_spec("cugraph"):
            yield overall_stage, "cuGraph", partial(_measure_function, lambda _: _rank_with_cugraph(graph), rounds)


def list_index_stages(vector_count: int, query_count: int, rounds: int, has_gpu: bool) -> Stages:
    rng = np.random.default_rng(0)
    vectors = rng.standard_normal((vector_count, 20), np.float32) @ rng.standard_normal((20, 128), np.float32)
    prefix, queries, k = f"{vector_count:,} generated vectors", vectors[:query_count], min(17, vector_count)
    functions: dict[str, Callable[[str], Any]] = {
        f"{prefix}: index build": lambda device: GraphIndex.build(vectors, device=device),
        f"{prefix}: exact search, {len(queries):,} queries": lambda device: exact_search(vectors, queries, 15, device),
    }
    for stage, function in functions.items():
        for device in _list_devices(has_gpu):
            yield stage, device, partial(_measure_function, function, rounds)
    if has_gpu:
        stage = f"{prefix}: exact kNN graph"
        search = partial(
            exact.search_with_torch, vectors, vectors, k, block_size=exact.BLOCK_SIZES["cuda"], verify=False
        )
        yield stage, "cuda", partial(_measure_function, search, rounds)
        if exact.has_faiss_gpu():
            yield stage, "faiss-gpu", partial(_measure_function, lambda _: exact.search_with_faiss(vectors, k), rounds)


def list_training_stages(dataset: Dataset, settings: Settings, has_gpu: bool) -> Stages:
    """One training per device, after a small one that loads the libraries and kernels."""
    from pigi import Recommender
    from pigi.data.synthetic import generate_log

    def measure_training(stage: str, device: str) -> list[Timing]:
        Recommender.fit(generate_log(300, 1500, 6000, 0), device=device, settings=settings)
        start = time.perf_counter()
        model = Recommender.fit(
            dataset.source, friends=dataset.friends, device=device, settings=settings, **dataset.reading
        )
        total, record = Timing(stage, device, time.perf_counter() - start, note=str(model.training)), model.training
        stage_seconds = record.stage_seconds.items() if record else ()
        return [*(Timing(f"{stage}, {name}", device, seconds) for name, seconds in stage_seconds), total]

    for device in _list_devices(has_gpu):
        yield f"{dataset.name}: training", device, measure_training


def _list_devices(has_gpu: bool) -> list[str]:
    return ["cuda", "cpu"] if has_gpu else ["cpu"]


def _measure_function(function: Callable[[str], Any], rounds: int, stage: str, implementation: str) -> list[Timing]:
    """Return the shortest time of ``rounds`` calls. A first call, which may compile, is always followed by a second."""
    times: list[float] = []
    while len(times) < min(rounds, 2) or (len(times) < rounds and times[-1] < 1):
        result, start = None, time.perf_counter()  # releases the previous result outside the timed interval
        result = function(implementation)
        times.append(time.perf_counter() - start)
    is_table = isinstance(result, pd.DataFrame)
    digest = xxhash.xxh3_128_hexdigest(pd.util.hash_pandas_object(result).to_numpy().tobytes()) if is_table else ""
    return [Timing(stage, implementation, min(times), digest)]


def _measure_cusparse(graph: linkpred.Graph, stage: str, implementation: str) -> list[Timing]:
    """Time the product and a sort, in single precision, without the upload, the filters or the conversion to ids."""
    import cupy
    from cupyx.scipy.sparse import csr_matrix

    product = build_similarity_product(graph, linkpred.INDICES["resource_allocation"])
    term_counts = product.count_terms(np.arange(graph.num_nodes, dtype=np.uint32))
    blocks = split_by_cost(term_counts, CUSPARSE_BLOCK_TERMS)
    blocks = blocks[:: -(-len(blocks) // CUSPARSE_MAX_BLOCKS)]
    left = product.left.scale_columns(product.weights).to_scipy().astype(np.float32)
    left_blocks = [csr_matrix(left[block]) for block in blocks]
    right = csr_matrix(product.right.to_scipy().astype(np.float32))

    def select_top_columns(left_block: Any) -> np.ndarray:
        sums = left_block @ right
        positions = cupy.arange(sums.nnz, dtype=np.int32)
        rows = cupy.searchsorted(sums.indptr[1:], positions, side="right")
        order = cupy.argsort(pack_pairs(rows, np.iinfo(np.int32).max - sums.data.view(np.int32)))
        return cupy.asnumpy(sums.indices[order[positions - sums.indptr[rows] < TOP]])

    select_top_columns(left_blocks[0])
    start = time.perf_counter()
    for left_block in left_blocks:
        select_top_columns(left_block)
    term_fraction = sum(term_counts[block].sum() for block in blocks) / term_counts.sum()
    note = f"scaled from {term_fraction:.0%} of the terms." if term_fraction < 1 else ""
    return [Timing(stage, implementation, (time.perf_counter() - start) / term_fraction, note=note)]


def _rank_with_cugraph(graph: linkpred.Graph) -> np.ndarray:
    """cuGraph also ranks linked pairs, and each pair in both directions."""
    import cudf
    import cugraph

    device_graph = cugraph.Graph()
    device_graph.from_cudf_edgelist(cudf.DataFrame({"source": graph.source, "destination": graph.target}))
    return cugraph.all_pairs_jaccard(device_graph, topk=100).to_numpy()
