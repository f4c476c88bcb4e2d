"""The terms of given entries of a sparse product."""

import numpy as np

from linkpred.graph.sparse import Csr
from linkpred.runtime.jit import kernel
from linkpred.runtime.packed_keys import pack_key
from linkpred.scoring.cpu.csr import get_value
from linkpred.scoring.cpu.pairs import scatter_row


@kernel(_nrt=False)
def list_terms(
    scattered: Csr,
    scanned: Csr,
    weights: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    starts: np.ndarray,
    dense_row: np.ndarray,
    contributions: np.ndarray,
    keys: np.ndarray,
) -> None:
    """From ``keys[starts[i]]`` on, write a key for each node that adds to ``scattered[x[i]] · scanned[y[i]]``.

    Consecutive pairs with the same x share one scatter. ``dense_row`` and ``contributions`` are all zero.
    """
    for i in range(len(x)):
        if i == 0 or x[i] != x[i - 1]:
            scatter_row(scattered, x[i], weights, 1.0, dense_row)
        stop = starts[i]
        for p in range(scanned.indptr[y[i]], scanned.indptr[y[i] + 1]):
            term = dense_row[scanned.indices[p]] * get_value(scanned, p)
            if term:
                node = scanned.indices[p] % len(contributions)  # stacked factors have a column per node each
                if not contributions[node]:
                    keys[stop] = node
                    stop += 1
                contributions[node] += term
        for position in range(starts[i], stop):
            node = keys[position]
            keys[position], contributions[node] = pack_key(contributions[node], node), 0
        if i == len(x) - 1 or x[i] != x[i + 1]:
            scatter_row(scattered, x[i], weights, 0.0, dense_row)
