"""Adapters for other libraries' indexes, each limited to one thread."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from pigi.experiments.index.search_benchmark import ALL_POOL_SIZES, POOL_SIZES, K, Search, SearchFactory

logging.getLogger("faiss").setLevel(logging.WARNING)  # faiss logs each step of its import

SaveIndex = Callable[[Path], object]
BUILD_POOL = 100
PROBE_COUNTS = sorted({round(1.4**step) for step in range(20)})


class Library(Protocol):
    """The interface of a peer. Its ``repr`` is part of the cache key, so it must show every setting."""

    @property
    def module(self) -> str:
        """The module that must be importable."""

    @property
    def efforts(self) -> list[int]:
        """The values of the search parameter to sweep, from the fastest to the most precise."""

    def build(self, vectors: np.ndarray) -> SaveIndex:
        """Build an index of ``vectors``, and return a function that saves it, so that saving is not timed."""

    def open(self, vectors: np.ndarray, path: Path) -> SearchFactory:
        """Load the index at ``path``, and return a function from an effort to a search function."""


@dataclass(frozen=True)
class Faiss:
    """``description`` is for ``index_factory``; ``{lists}`` is 2√n and ``{half}`` is half the dimension."""

    description: str
    module = "faiss"

    @property
    def efforts(self) -> list[int]:
        if self.description.startswith("HNSW"):
            return ALL_POOL_SIZES
        return POOL_SIZES if self.description.startswith("NSG") else PROBE_COUNTS

    def build(self, vectors: np.ndarray) -> SaveIndex:
        import faiss

        faiss.omp_set_num_threads(1)
        count, dimension = vectors.shape
        list_count = max(1, min(int(2 * count**0.5), count // 39))
        index: Any = faiss.index_factory(dimension, self.description.format(lists=list_count, half=dimension // 2))
        if self.description.startswith("HNSW"):
            index.hnsw.efConstruction = BUILD_POOL
        index.train(vectors[:: max(1, count // 40_000)])
        index.add(vectors)
        return lambda path: faiss.write_index(index, str(path))

    def open(self, vectors: np.ndarray, path: Path) -> SearchFactory:
        import faiss

        faiss.omp_set_num_threads(1)
        index: Any = faiss.read_index(str(path))

        def make_search(effort: int) -> Search:
            if self.description.startswith("HNSW"):
                index.hnsw.efSearch = effort
            elif self.description.startswith("NSG"):
                index.nsg.search_L = effort
            elif self.description.startswith("IVF"):
                faiss.extract_index_ivf(index).nprobe, index.k_factor = effort, 2 + effort // 2
            else:
                index.k_factor = effort
            return lambda queries: index.search(queries, K)[1]

        return make_search


@dataclass(frozen=True)
class Hnswlib:
    degree: int
    module = "hnswlib"
    efforts = POOL_SIZES

    def build_index(self, vectors: np.ndarray, extra_capacity: int = 0) -> Any:
        import hnswlib

        index = hnswlib.Index("l2", vectors.shape[1])
        index.init_index(len(vectors) + extra_capacity, M=self.degree, ef_construction=BUILD_POOL)
        index.set_num_threads(1)
        index.add_items(vectors)
        return index

    def build(self, vectors: np.ndarray) -> SaveIndex:
        index = self.build_index(vectors)
        return lambda path: index.save_index(str(path))

    def open(self, vectors: np.ndarray, path: Path) -> SearchFactory:
        import hnswlib

        index = hnswlib.Index("l2", vectors.shape[1])
        index.load_index(str(path))

        def make_search(effort: int) -> Search:
            index.set_ef(effort)
            return lambda queries: index.knn_query(queries, K, 1)[0]

        return make_search


@dataclass(frozen=True)
class SymphonyQG:
    """``bits`` is the size of a stored coordinate; 32 stores the floats."""

    degree: int
    bits: int
    module = "rabitqlib"
    efforts = POOL_SIZES

    def build(self, vectors: np.ndarray) -> SaveIndex:
        from rabitqlib import SymqgIndex

        index = SymqgIndex(vectors.shape[1], nbits=self.bits, max_degree=self.degree, seed=0)
        index.add(vectors, num_threads=1)
        return index.save

    def open(self, vectors: np.ndarray, path: Path) -> SearchFactory:
        from rabitqlib import SymqgIndex

        index = SymqgIndex.load(path)
        return lambda effort: lambda queries: index.search(queries, K, effort)[0]


@dataclass(frozen=True)
class SVS:
    """Vamana over float16. Its LVQ and LeanVec codes run only on Intel processors."""

    degree: int
    module = "svs"
    efforts = ALL_POOL_SIZES

    def build(self, vectors: np.ndarray) -> SaveIndex:
        import svs

        parameters = svs.VamanaBuildParameters(graph_max_degree=self.degree, window_size=BUILD_POOL)
        index = svs.Vamana.build(parameters, vectors.astype(np.float16), svs.DistanceType.L2, num_threads=1)

        def save_index(path: Path) -> None:
            path.mkdir(exist_ok=True)
            index.save(*(str(path / part) for part in ("config", "graph", "data")))

        return save_index

    def open(self, vectors: np.ndarray, path: Path) -> SearchFactory:
        import svs

        graph, data = svs.GraphLoader(str(path / "graph")), svs.VectorDataLoader(str(path / "data"), svs.float16)
        index = svs.Vamana(str(path / "config"), graph, data, svs.DistanceType.L2, num_threads=1)

        def make_search(effort: int) -> Search:
            parameters = index.search_parameters
            parameters.buffer_config = svs.SearchBufferConfig(effort, max(effort, K))
            index.search_parameters = parameters
            return lambda queries: index.search(queries, K)[0]

        return make_search


@dataclass(frozen=True)
class Deglib:
    """Sorted rows, a pruned graph, int8 codes and an exact re-rank, as deglib's README recommends."""

    degree: int
    module = "deglib"
    efforts = POOL_SIZES

    def build(self, vectors: np.ndarray) -> SaveIndex:
        import deglib

        order = deglib.optimization.presort(vectors, metric=deglib.Metric.FP32_L2, threads=1)
        graph = deglib.build_from_data(vectors[order], edges_per_vertex=self.degree, seed=0, thread_count=1)
        deglib.optimization.prune_non_rng_edges(graph, num_threads=1)

        def save_index(path: Path) -> None:
            np.save(path.with_suffix(".npy"), order)
            graph.save_graph(str(path))

        return save_index

    def open(self, vectors: np.ndarray, path: Path) -> SearchFactory:
        import deglib

        order = np.load(path.with_suffix(".npy")).astype(np.int64)
        rows, quantizer = vectors[order], deglib.optimization.ScalarQuantizerInt8()
        quantizer.fit(rows)
        int8_space, float_space = (
            deglib.FloatSpace.create(rows.shape[1], deglib.Metric[name]) for name in ("Int8_L2", "FP32_L2")
        )
        graph = deglib.load_mutable_graph(str(path))
        graph = graph.to_readonly(feature_space=int8_space, custom_features=quantizer.quantize(rows))
        searcher = deglib.create_searcher(graph, quantizer, float_space, rows)
        searcher.optimize()

        def make_search(effort: int) -> Search:
            rerank_factor = max(min(1.2, effort / K), effort / K / 2)
            return lambda queries: order.take(searcher.search(queries, K, effort, rerank_factor), mode="clip")

        return make_search


@dataclass(frozen=True)
class Annoy:
    tree_count: int
    module = "annoy"
    efforts = PROBE_COUNTS

    def build(self, vectors: np.ndarray) -> SaveIndex:
        from annoy import AnnoyIndex

        index = AnnoyIndex(vectors.shape[1], "euclidean")
        for row, vector in enumerate(vectors):
            index.add_item(row, vector.tolist())
        index.build(self.tree_count, n_jobs=1)
        return lambda path: index.save(str(path))

    def open(self, vectors: np.ndarray, path: Path) -> SearchFactory:
        from annoy import AnnoyIndex

        index = AnnoyIndex(vectors.shape[1], "euclidean")
        index.load(str(path), prefault=True)

        def search_each(queries: np.ndarray, effort: int) -> np.ndarray:  # Annoy has no batch call
            rows = [index.get_nns_by_vector(query, K, 200 * effort) for query in queries.tolist()]
            return np.array([row + [-1] * (K - len(row)) for row in rows])

        return lambda effort: lambda queries: search_each(queries, effort)
