"""Predictors by method name, for the command line and the comparisons."""

from collections.abc import Iterable
from typing import Literal

from linkpred.graph.graph import Graph
from linkpred.indices import INDICES
from linkpred.predictors.base import Predictor
from linkpred.predictors.k_similarity import KSimilarity
from linkpred.predictors.local import Local
from linkpred.predictors.stacked.predictor import Stacked
from linkpred.predictors.weighted_votes import WeightedVotes
from linkpred.runtime.device import Device
from linkpred.runtime.errors import InputError

METHODS = (*INDICES, "weighted_votes", "stacked")
K = int | Literal["auto"] | None


def make_predictor(method: str, k: K = None, device: Device = "auto") -> Predictor:
    """Return the predictor named ``method``. With ``k``, an index is used as k-similarity."""
    if method not in METHODS:
        raise InputError(f"Unknown method {method!r}. Choose from: {', '.join(METHODS)}.")
    if method == "stacked":
        if k is not None:
            raise InputError(f"The method 'stacked' takes no k, got k={k!r}.")
        return Stacked(device=device)
    if method == "weighted_votes":
        return WeightedVotes("auto" if k is None else k, device=device)
    return Local(method, device=device) if k is None else KSimilarity(method, k, device=device)


def list_variants(methods: Iterable[str], graph: Graph) -> list[tuple[str, K]]:
    """Return (method, k) pairs: each index runs directly, unless ``graph`` is bipartite, and as k-similarity."""
    names = list(dict.fromkeys(methods))
    variants: list[tuple[str, K]] = [(name, None) for name in names if name not in INDICES or not graph.bipartite]
    return variants + [(name, "auto") for name in names if name in INDICES]


def format_label(name: str, model: Predictor) -> str:
    """Return ``name``, with the fitted k if ``model`` is k-similarity."""
    return f"{name} k={model.fitted_k}" if isinstance(model, KSimilarity) else name
