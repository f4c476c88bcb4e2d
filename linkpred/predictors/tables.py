"""Conversion of id pairs to row indices, and of row indices to a table of ids."""

from typing import Any

import numpy as np
import pandas as pd

from linkpred.graph.graph import Graph
from linkpred.runtime.errors import InputError
from linkpred.runtime.threads import get_thread_count, limit_threads, map_items
from linkpred.scoring.top_k import Pairs

MIN_PARALLEL_ROWS = 2**17


def find_pair_rows(graph: Graph, source: Any, target: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the row indices of both endpoints. Raise InputError for an unknown id or a self-loop."""
    x, y = graph.ids.get_rows(source), graph.ids.get_rows(target, side=1)
    if (is_loop := x == y).any():
        node = graph.ids.values[x[is_loop][:1]].item()
        raise InputError(f"The pair ({node!r}, {node!r}) joins a node to itself; a self-loop has no score.")
    return x, y


def find_source_rows(graph: Graph, nodes: Any) -> np.ndarray:
    """Return the distinct rows of ``nodes``, in order, or of all possible sources if ``nodes`` is None."""
    rows = np.flatnonzero(graph.sides == 0) if nodes is None else graph.ids.get_rows(nodes)
    return (rows if nodes is None or len(rows) == 1 else pd.unique(rows)).astype(np.uint32)


def build_pair_table(graph: Graph, blocks: list[Pairs]) -> pd.DataFrame:
    """Concatenate ``blocks`` into a table of source id, target id and score."""
    ids, offsets = graph.ids.column, np.cumsum([0, *(len(block.score) for block in blocks)])
    is_numpy, row_count = isinstance(ids, np.ndarray), offsets[-1]
    endpoints = [np.empty(row_count, ids.dtype if is_numpy else np.int32) for _ in range(2)]
    scores = np.empty(row_count, np.float32)

    def copy_block(index: int) -> None:
        *block_endpoints, block_scores = blocks[index]
        rows = slice(offsets[index], offsets[index + 1])
        scores[rows] = block_scores
        for column, nodes in zip(endpoints, block_endpoints, strict=True):
            column[rows] = ids.take(nodes) if is_numpy else nodes

    with limit_threads(get_thread_count() if row_count > MIN_PARALLEL_ROWS else 1):
        map_items(copy_block, range(len(blocks)))
        source, target = endpoints if is_numpy else map_items(ids.take, endpoints)
    return pd.DataFrame({"source": source, "target": target, "score": scores}, copy=False)
