"""Calibration of the trees' scores on held-out edges.

The graph's missing edges are unknown, but the held-out edges are a sample from the same distribution. If a fraction q
of them falls in some range of ranks among the non-edges, q of the missing edges are expected there too. The curve is
fitted to ranks because raw scores shift between the subgraph that lacks the held-out edges and the full graph.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

BIN_COUNT = 200  # geometrically growing ranges of ranks
MIN_SATURATED_SCORE = 0.4  # a bin with a lower raw score receives no excess from the bins above it
TIE_BREAKER_WEIGHT = 0.02  # of a term that keeps scores distinct where the sigmoid is flat
MIN_SCORE = np.finfo(np.float32).tiny  # rankings hold only positive scores
# For each parameter of the curve: the mean and deviation of its Gaussian prior, and its bounds.
PARAMETER_PRIORS = np.array([
    (0.86, 0.04, 0.5, 1 - TIE_BREAKER_WEIGHT),  # the sigmoid's maximum
    (0, 0.5, -np.inf, np.inf),  # the intercept
    (1, 0.2, 0.1, np.inf),  # log r
    (1, 1, 0, np.inf),  # r
    (2, 1.5, 0, np.inf),  # r²
    (2, 4, 0, np.inf),  # r³
])  # fmt: skip


class CalibrationCurve(NamedTuple):
    """A strictly increasing map from a raw score r > 0 to a probability: a sigmoid of log r and powers of r."""

    parameters: np.ndarray

    def compute_probabilities(self, r: np.ndarray) -> np.ndarray:
        maximum, intercept, slope, linear, quadratic, cubic = self.parameters
        logits = intercept + slope * np.log(r) + r * (linear + r * (quadratic + r * cubic))
        return np.maximum(maximum * expit(logits) + TIE_BREAKER_WEIGHT * r / (1 + r), MIN_SCORE)


def fit_calibration_curve(
    positive_scores: np.ndarray,
    negative_scores: np.ndarray,
    final_negative_scores: np.ndarray,
    negative_weights: np.ndarray,
    missing_per_positive: float,
) -> CalibrationCurve:
    """Fit the curve by Poisson regression of the held-out edges' counts in ranges of ranks.

    Args:
        positive_scores: The raw scores of the held-out edges, in a subgraph that lacks them.
        negative_scores: The raw scores of sampled non-edges, in the same subgraph.
        final_negative_scores: The raw scores of the same non-edges, in the full graph.
        negative_weights: The number of non-edges that each sampled one represents.
        missing_per_positive: The number of missing edges that each held-out edge represents.
    """
    means, deviations = PARAMETER_PRIORS.T[:2]
    if not len(negative_scores):
        return CalibrationCurve(means)
    bin_edges = np.geomspace(1, negative_weights.sum() + 1, BIN_COUNT + 1) - 1
    positive_ranks = np.interp(-np.log(positive_scores), *_rank_scores(negative_scores, negative_weights), left=0)
    keys, ranks = _rank_scores(final_negative_scores, negative_weights)
    bin_scores = np.exp(-np.interp((bin_edges[1:] + bin_edges[:-1]) / 2, ranks, keys))
    capacities = np.diff(bin_edges) / missing_per_positive  # the expected counts at probability 1
    last_saturated_bin = max(int((bin_scores >= MIN_SATURATED_SCORE).sum()) - 1, 0)
    counts = _redistribute_excess(np.histogram(positive_ranks, bin_edges)[0], capacities, last_saturated_bin)

    def compute_loss(z_scores: np.ndarray) -> float:
        probabilities = CalibrationCurve(means + deviations * z_scores).compute_probabilities(bin_scores)
        return (capacities * probabilities - counts * np.log(probabilities)).sum() + (z_scores**2).sum() / 2

    bounds = (PARAMETER_PRIORS[:, 2:] - means[:, None]) / deviations[:, None]
    return CalibrationCurve(means + deviations * minimize(compute_loss, np.zeros(len(means)), bounds=bounds).x)


def _rank_scores(scores: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct values of -log(score), ascending, and the weighted mid-rank of each."""
    keys, inverse = np.unique(-np.log(scores), return_inverse=True)
    key_weights = np.bincount(inverse, weights)
    return keys, key_weights.cumsum() - key_weights / 2


def _redistribute_excess(counts: np.ndarray, capacities: np.ndarray, last_saturated_bin: int) -> np.ndarray:
    """Move the counts that would imply a probability above 1 to the following bins.

    Among near-certain pairs, a held-out edge outranks a missing edge, since the trees saw the latter as a negative.
    An excess that remains after ``last_saturated_bin`` is dropped: that part of the graph has fewer missing edges.
    """
    cumulative_counts, cumulative_capacities = counts.cumsum(dtype=np.float64), capacities.cumsum()
    cumulative_counts[last_saturated_bin:] -= max((cumulative_counts - cumulative_capacities)[last_saturated_bin], 0)
    return np.diff(np.minimum(cumulative_counts, cumulative_capacities), prepend=0)
