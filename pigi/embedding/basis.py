"""A positional encoding of every user: random vectors smoothed over the graph, with no trained weights."""

from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import normalize

from pigi.data.contacts import Contacts
from pigi.embedding.inputs import (
    HOP_WIDTH,
    MAX_EMBEDDING_NEIGHBORS,
    SMOOTHING_ROUNDS,
    SMOOTHING_STRENGTH,
    Inputs,
    assign_bands,
    build_uniform_mean,
    compute_inputs,
)
from pigi.embedding.means import MeanOperator

FIRST_BAND_SMOOTHING_ROUNDS = 12


class GraphInputs(NamedTuple):
    """The inputs of all users, and the two tables from which a new user's inputs are computed."""

    inputs: Inputs
    basis: Tensor
    first_hop: Tensor


def compute_graph_inputs(contacts: Contacts, is_known: np.ndarray, dim: int, seed: int, device: str) -> GraphInputs:
    """Compute the basis and the inputs on ``device``. Users who are not known get a zero basis vector."""

    def to_device(array: Any) -> Tensor:
        if isinstance(array, MeanOperator):
            return _to_csr_tensor(array).to(device)
        return torch.as_tensor(array, device=device)

    neighbor_mean = to_device(build_uniform_mean(contacts))
    degree = contacts.degree.clip(max=MAX_EMBEDDING_NEIGHBORS)
    strength = to_device((SMOOTHING_STRENGTH * is_known * degree / np.sqrt(degree + 1)).astype(np.float32)[:, None])

    generator = torch.Generator(device).manual_seed(seed)
    basis = torch.randn(len(is_known), dim, generator=generator, device=device).mul_(to_device(is_known[:, None]))
    basis = _smooth_basis(_normalize_inplace(basis), neighbor_mean, strength, SMOOTHING_ROUNDS)
    # A few low-frequency directions describe small, dense logs better. The network weights the bands.
    width = int((assign_bands(dim) == 0).sum())
    first_band = _smooth_basis(normalize(basis[:, :width]), neighbor_mean, strength, FIRST_BAND_SMOOTHING_ROUNDS)
    basis[:, :width] = first_band * (width / dim) ** 0.5
    first_hop = basis.new_empty(len(is_known), HOP_WIDTH)
    inputs = compute_inputs(contacts, contacts.activity, basis, first_hop, slice(None), torch, to_device)
    return GraphInputs(inputs, basis, first_hop)


def _smooth_basis(basis: Tensor, neighbor_mean: Tensor, strength: Tensor, round_count: int) -> Tensor:
    """Move each vector toward its neighbors' mean, then whiten, which prevents a collapse to a few dimensions."""
    for _ in range(round_count):
        basis = _normalize_inplace(basis.addcmul_(neighbor_mean @ basis, strength))
        # On the host: the matrix is small, and cuSOLVER's initialization is not thread-safe.
        variance, axes = torch.linalg.eigh((basis.T @ basis).cpu().double())
        scales = (variance + 1e-4 * variance[-1] + 1e-9).rsqrt()  # with few users, the matrix is singular
        basis = _normalize_inplace(basis @ ((axes * scales) @ axes.T).to(basis))
    return basis


def _normalize_inplace(rows: Tensor) -> Tensor:
    return normalize(rows, out=rows)


def _to_csr_tensor(operator: MeanOperator) -> Tensor:
    shape = (len(operator.offsets) - 1,) * 2
    matrix = sparse.csr_array(tuple(operator), shape).sorted_indices()
    offsets, columns, values = map(torch.as_tensor, (matrix.indptr, matrix.indices, matrix.data))
    return torch.sparse_csr_tensor(offsets, columns, values, shape, check_invariants=False)
