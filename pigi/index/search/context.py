"""The buffers that a reader reuses across searches."""

from collections import deque
from typing import Any

from pigi.index.graph.beam_search import Workspace, allocate_workspace
from pigi.index.graph.graph import ProximityGraph


class SearchContext:
    """One reader's workspace, and the prepared task of its last single query."""

    def __init__(self) -> None:
        self._workspace: Workspace | None = None
        self._graph_shape, self._beam_size, self._query_count = (0, 0), 0, 0
        self.fast_path: tuple[Any, ...] | None = None  # valid until the next change

    def get_workspace(self, graph: ProximityGraph, beam_size: int, query_count: int = 1) -> Workspace:
        graph_shape = len(graph.slots), graph.codebook.query_code_bytes
        is_too_small = beam_size > self._beam_size or query_count > self._query_count
        if self._workspace is None or graph_shape != self._graph_shape or is_too_small:
            self._graph_shape, self._beam_size = graph_shape, beam_size
            self._query_count = max(query_count, self._query_count)
            self._workspace = allocate_workspace(graph, beam_size, self._query_count)
        return self._workspace


class ContextPool(deque[SearchContext]):
    """The idle contexts. ``append`` returns one after use; after an exception it is dropped, as it may be invalid."""

    def take_context(self) -> SearchContext:
        try:
            return self.pop()
        except IndexError:
            return SearchContext()
