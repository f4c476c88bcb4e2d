"""Node embeddings whose dot products capture structure beyond a node's neighborhood."""

from typing import NamedTuple

import numpy as np
import scipy.linalg
from scipy.sparse import csr_array, diags_array, eye_array

from linkpred.features.dense import dot_rows
from linkpred.graph.graph import Graph

SIGNAL_COUNT = 32
DIFFUSION_STEPS = 2, 4, 8, 16, 32, 64
MOMENTUM_DAMPING = 6  # a smaller value spreads a signal further per step, with more oscillation
SPECTRAL_RANKS = 8, 24, 48
SUBSPACE_ITERATIONS = 3
DEGREE_EXPONENT = -0.25  # scales the adjacency matrix, so that hubs do not dominate its spectrum
MIN_NORM = 1e-6  # a smaller norm is rounding error


class DiffusionEmbedding(NamedTuple):
    """Random signals after diffusion over the graph. Nodes that many paths connect have similar values."""

    unit_vectors: np.ndarray
    norms: np.ndarray

    def compare_pairs(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the cosine and the squared distance of each pair."""
        cosine, a, b = dot_rows(self.unit_vectors, self.unit_vectors, x, y), self.norms[x], self.norms[y]
        return cosine, (a - b) ** 2 + 2 * a * b * (1 - cosine)


def diffuse_signals(graph: Graph, rng: np.random.Generator) -> dict[int, DiffusionEmbedding]:
    """Return an embedding for each of `DIFFUSION_STEPS`. k steps reach as far as a walk of k² / MOMENTUM_DAMPING."""
    mass = (graph.degrees + 1).astype(np.float32)
    operator = csr_array(diags_array(1 / mass) @ (graph.adjacency.to_scipy() + eye_array(len(mass))), dtype=np.float32)
    signals = rng.standard_normal((len(mass), SIGNAL_COUNT), np.float32) / np.sqrt(mass)[:, None]
    signals -= mass @ signals / mass.sum()  # otherwise all nodes converge to the same mean
    previous_signals, embeddings = signals, {}
    for step in range(DIFFUSION_STEPS[-1]):
        momentum = step / (step + MOMENTUM_DAMPING)
        next_signals = (operator * (1 + momentum)) @ signals
        next_signals -= momentum * previous_signals
        previous_signals, signals = signals, next_signals
        if step + 1 in DIFFUSION_STEPS:
            norms = _compute_norms(signals)
            embeddings[step + 1] = DiffusionEmbedding(signals / norms[:, None], norms)
    return embeddings


class SpectralEmbedding:
    """The leading eigenvectors of the degree-scaled adjacency matrix, each multiplied by √|eigenvalue|."""

    def __init__(self, graph: Graph, rng: np.random.Generator) -> None:
        scale = diags_array(np.maximum(graph.degrees, 1) ** DEGREE_EXPONENT)
        matrix = csr_array(scale @ graph.adjacency.to_scipy() @ scale, dtype=np.float32)
        basis = rng.standard_normal((graph.num_nodes, SPECTRAL_RANKS[-1]), np.float32)
        for _ in range(SUBSPACE_ITERATIONS):
            basis = scipy.linalg.qr(matrix @ (matrix @ basis), mode="economic", check_finite=False)[0]
        eigenvalues, rotation = np.linalg.eigh(basis.T @ (matrix @ basis))
        order = np.argsort(-abs(eigenvalues))
        vectors = basis @ (rotation * np.sqrt(abs(eigenvalues)))[:, order]
        self.norms = _compute_norms(vectors)
        self._bands, self._signed_bands = (
            [band.copy() for band in np.split(factor, SPECTRAL_RANKS[:-1], axis=1)]
            for factor in (vectors, vectors * np.sign(eigenvalues[order]))
        )

    def compare_pairs(self, x: np.ndarray, y: np.ndarray) -> dict[str, np.ndarray]:
        """Return each pair's entry in the approximation of each rank, and the cosines of its two vectors."""
        entries = np.cumsum([dot_rows(*bands, x, y) for bands in zip(self._bands, self._signed_bands, strict=True)], 0)
        dots, norms = sum(dot_rows(band, band, x, y) for band in self._bands), self.norms[x] * self.norms[y]
        features = {f"spectral_{rank}": entry for rank, entry in zip(SPECTRAL_RANKS, entries, strict=True)}
        return features | {"spectral_cosine": dots / norms, "spectral_signed_cosine": entries[-1] / norms}


def _compute_norms(vectors: np.ndarray) -> np.ndarray:
    return np.maximum(np.linalg.norm(vectors, axis=1), MIN_NORM)
