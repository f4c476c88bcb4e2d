"""The public class of the index: argument validation, locking and transactions."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from linkpred.runtime.array_file import FileFormat
from linkpred.runtime.errors import InputError
from linkpred.runtime.locks import ReadWriteLock
from linkpred.runtime.transaction import UndoLog, run_transaction
from linkpred.runtime.validation import validate_integer
from pigi.device import select_torch_device
from pigi.index import storage
from pigi.index.graph.graph import NONE, allocate_graph
from pigi.index.quantization.codes import create_float_codebook
from pigi.index.search.context import ContextPool
from pigi.index.search.queries import SearchPlan, SlotFilter, prepare_fast_path, search_batch, try_fast_path
from pigi.index.search.recall import get_default_plan
from pigi.index.state import IndexState
from pigi.index.updates import IndexUpdate
from pigi.index.validation import validate_affinity, validate_ids, validate_vectors
from pigi.settings import MAX_VECTORS, IndexSettings

DEFAULT_SETTINGS = IndexSettings()
GPU_VECTOR_COUNTS = range(100_000, 1_000_001)  # below, the GPU's startup dominates; above, its quadratic kNN search
INDEX_FILE = FileFormat("vector index", allow_headerless=True)  # the arrays carry their own version


class GraphIndex:
    """Approximate Euclidean nearest-neighbor search, with inserts, replacements and removals.

    The index measures its own recall@10, and targets at least 0.95 with the default pool. Returned distances are
    exact. Ids count up from 0 and are never reused. Any number of threads may search concurrently; a change excludes
    them. A change applies completely or not at all, even on KeyboardInterrupt.

    Attributes:
        settings: The ``IndexSettings`` of the build.
        dimension: The length of each vector.

    Example:
        >>> index = GraphIndex.build([[0, 0], [3, 4]])
        >>> index.add([[1, 0]]).tolist()
        [2]
        >>> ids, distances = index.search([0, 0], k=4)  # only three vectors exist
        >>> ids.tolist(), distances.round(3).tolist()
        ([0, 2, 1, -1], [0.0, 1.0, 5.0, inf])
    """

    def __init__(self, state: IndexState) -> None:
        """Use ``build``, ``load`` or ``from_arrays``."""
        self._state, self._lock, self._contexts = state, ReadWriteLock(), ContextPool()
        self.settings, self.dimension = state.settings, state.graph.vectors.shape[1]

    @classmethod
    def build(
        cls, vectors: Any, settings: IndexSettings = DEFAULT_SETTINGS, *, seed: int = 0, device: str = "auto"
    ) -> GraphIndex:
        """Index the rows of a matrix.

        Args:
            vectors: A matrix, which may have no rows. The row numbers become the ids.
            settings: The graph's degree, pruning angle and beam widths.
            seed: The same seed and the same changes give the same index, on any number of threads.
            device: Where the initial kNN graph is computed: ``auto``, ``cpu`` or ``cuda``. Searches run on the CPU.

        Returns:
            The index.

        Raises:
            InputError: A value is not finite, or an argument has the wrong type, shape or range.
        """
        vectors, seed = validate_vectors(vectors, None, "vector"), validate_integer("seed", seed, 0, 2**63 - 1)
        if not isinstance(settings, IndexSettings):
            raise InputError(f"settings must be an IndexSettings, got {settings!r}.")
        uses_gpu = select_torch_device(device, prefer_gpu=len(vectors) in GPU_VECTOR_COUNTS) == "cuda"
        graph = allocate_graph(0, settings.degree, create_float_codebook(vectors.shape[1]))
        state, knn_device = IndexState(settings, seed, graph, next_id=len(vectors)), "cuda" if uses_gpu else None
        IndexUpdate(state, UndoLog()).build_index(vectors, np.arange(len(vectors)), knn_device=knn_device)
        return cls(state)

    def search(
        self, queries: Any, k: int = 15, pool: int | None = None, allow: Any = None, block: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Find the ``k`` nearest vectors of each query.

        Args:
            queries: A matrix with one query per row, or one vector.
            k: The number of results per query.
            pool: The number of nodes that a typical query expands. By default, as many as the target recall needs.
            allow: If given, only these ids are returned.
            block: These ids are never returned.

        Returns:
            The ids and the distances, nearest first: two matrices, or two vectors for a 1-D query. If fewer than ``k``
            vectors are eligible, a row is padded with the id −1 at an infinite distance.

        Raises:
            InputError: A query is not finite, or an argument has the wrong type, shape or range.
        """
        is_unfiltered = allow is None and block is None
        if is_unfiltered and (results := self._lock.try_read(try_fast_path, self._contexts, queries, k, pool)):
            return results
        rows = validate_vectors(queries, self.dimension, "query")
        result_count = validate_integer("k", k, 1, MAX_VECTORS)
        plan = None if pool is None else SearchPlan(result_count, validate_integer("pool", pool, 1, MAX_VECTORS))
        allow = None if allow is None else validate_ids(allow, "allow")
        block = None if block is None else validate_ids(block, "block")
        with self._lock.reading():
            context, plan = self._contexts.take_context(), plan or get_default_plan(self._state, result_count)
            ids, distances = search_batch(context, rows, plan, SlotFilter(self._state, allow, block))
            if is_unfiltered and len(rows) == 1 and getattr(queries, "dtype", None) is rows.dtype:
                prepare_fast_path(context, self._state, plan, k, pool)
            self._contexts.append(context)
        return (ids[0], distances[0]) if len(rows) == 1 == np.ndim(queries) else (ids, distances)

    def add(self, vectors: Any, affinity: Any = None) -> np.ndarray:
        """Insert vectors.

        Args:
            vectors: A matrix with one vector per row, or one vector.
            affinity: A sparse matrix of probabilities P, with a row per vector and a column per id. The link
                candidates of a new vector are then ordered by distance × (1 − P).

        Returns:
            The new ids.

        Raises:
            InputError: A vector or ``affinity`` is invalid, or the index is full.
        """
        vectors = validate_vectors(vectors, self.dimension, "vector")
        affinity = validate_affinity(affinity, len(vectors))
        with self._lock.writing():
            if (size := self._state.size + len(vectors)) > MAX_VECTORS:
                raise InputError(f"An index holds up to {MAX_VECTORS:,} vectors, and this one would hold {size:,}.")
            return self._apply_change(IndexUpdate.add_vectors, vectors, affinity)

    def replace(self, ids: Any, vectors: Any, affinity: Any = None) -> None:
        """Replace the vectors of existing ids.

        Args:
            ids: Distinct ids.
            vectors: One vector per id.
            affinity: As for ``add``.

        Raises:
            InputError: An id is unknown or repeated, the lengths differ, or a vector or ``affinity`` is invalid.
        """
        ids, vectors = validate_ids(ids), validate_vectors(vectors, self.dimension, "vector")
        affinity = validate_affinity(affinity, len(vectors))
        if len(ids) != len(vectors):
            raise InputError(f"ids and vectors must have the same length, got {len(ids)} and {len(vectors)}.")
        distinct_ids, counts = np.unique(ids, return_counts=True)
        if len(distinct_ids) < len(ids):
            raise InputError(f"ids must be distinct, but the id {distinct_ids[counts > 1][0]} is repeated.")
        with self._lock.writing():
            self._get_slots(ids)
            self._apply_change(IndexUpdate.replace_vectors, ids, vectors, affinity)

    def remove(self, ids: Any) -> None:
        """Remove vectors.

        Args:
            ids: One id or a collection of ids, which may repeat.

        Raises:
            InputError: An id is not in the index.
        """
        ids = np.unique(validate_ids(ids))
        with self._lock.writing():
            self._get_slots(ids)
            self._apply_change(IndexUpdate.remove_vectors, ids)

    def _apply_change[Result](self, change: Callable[..., Result], *arguments: Any) -> Result:
        """Run the ``IndexUpdate`` method ``change`` as a transaction. The caller holds the write lock."""
        for context in self._contexts:
            context.fast_path = None
        return run_transaction(lambda undo_log: change(IndexUpdate(self._state, undo_log), *arguments))

    def __len__(self) -> int:
        with self._lock.reading():
            return self._state.size

    def __repr__(self) -> str:
        return f"<GraphIndex of {len(self):,} vectors of dimension {self.dimension}>"

    @property
    def ids(self) -> np.ndarray:
        """The ids in the index, in ascending order."""
        with self._lock.reading():
            return np.flatnonzero(self._state.slot_numbers != 0)

    def vectors(self, ids: Any) -> np.ndarray:
        """Look up stored vectors.

        Args:
            ids: One id or a collection of ids.

        Returns:
            A float32 matrix with one row per id.

        Raises:
            InputError: An id is not in the index.
        """
        ids = validate_ids(ids)
        with self._lock.reading():
            return self._state.graph.vectors[self._get_slots(ids)]

    def neighbours(self, ids: Any) -> np.ndarray:
        """Look up out-neighbors in the graph.

        Args:
            ids: One id or a collection of ids.

        Returns:
            The ids to which any of ``ids`` links, in ascending order.

        Raises:
            InputError: An id is not in the index.
        """
        ids = validate_ids(ids)
        with self._lock.reading():
            graph = self._state.graph
            nodes = graph.slots["head"][self._get_slots(ids)]
            links = graph.links[nodes]
            neighbor_ids = np.unique(graph.slots["id"][links[links != nodes[:, None]]])
        return neighbor_ids[neighbor_ids != NONE]

    def _get_slots(self, ids: np.ndarray) -> np.ndarray:
        slots = self._state.find_slots(ids)
        if (slots == NONE).any():
            unknown_ids = ids[slots == NONE].tolist()
            suffix = f" and {len(unknown_ids) - 5:,} more" if len(unknown_ids) > 5 else ""
            raise InputError(f"ids must be in the index, got the unknown id {str(unknown_ids[:5])[1:-1]}{suffix}.")
        return slots

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Serialize the index.

        Returns:
            Copies of all its arrays and settings, for ``from_arrays``. They contain no removed vector.
        """
        with self._lock.writing():
            self._apply_change(IndexUpdate.release_slots)
            return storage.to_arrays(self._state)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> GraphIndex:
        """Deserialize an index.

        Args:
            arrays: The result of ``to_arrays``, of this or an earlier version.

        Returns:
            The index. It shares no memory with ``arrays``.

        Raises:
            InputError: The arrays are invalid, or have a newer format.
        """
        return cls(storage.from_arrays(arrays))

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_arrays, (self.to_arrays(),)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the index as one safetensors file.

        Args:
            path: The file. An existing one is replaced atomically.

        Raises:
            InputError: ``path`` cannot be written.
        """
        try:
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            INDEX_FILE.write_file(Path(path), {}, self.to_arrays())
        except OSError as error:
            raise InputError(f"Cannot save the index: {error}") from error

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> GraphIndex:
        """Read an index that ``save`` wrote, in this or an earlier version.

        Args:
            path: The file.

        Returns:
            The index.

        Raises:
            InputError: ``path`` cannot be read, is damaged, or has a newer format.
        """
        try:
            return INDEX_FILE.read_file(Path(path), lambda _, arrays: cls.from_arrays(arrays))
        except OSError as error:
            raise InputError(f"Cannot read an index from {path}: {error}") from error
