"""Features of single nodes."""

import numpy as np

from linkpred.graph.graph import Graph
from linkpred.scoring.cpu.backend import CpuBackend

DECAY_SCALES = {"latest_activity": 0.02, "recent_activity": 0.1}  # the age at which an edge's weight is 1 / e


def compute_neighborhood_features(graph: Graph, common_neighbors: CpuBackend) -> dict[str, np.ndarray]:
    """``graph`` must be undirected."""
    adjacency, degrees = graph.adjacency.to_scipy(), np.maximum(graph.degrees, 1)
    triangles = common_neighbors.score_pairs(graph.source.view(np.uint32), graph.target.view(np.uint32))
    return {
        "degree": graph.degrees,
        "neighbor_degree": adjacency @ np.log(degrees) / degrees,
        "walks_of_2_return": adjacency @ (1 / degrees) / degrees,
        "clustering": _sum_incident_edges(graph, triangles) / np.maximum(degrees * (degrees - 1), 1),
    }


def compute_direction_features(graph: Graph) -> dict[str, np.ndarray]:
    adjacency = graph.adjacency.to_scipy()
    reciprocated_counts = adjacency.multiply(adjacency.T).sum(axis=1)
    out_degrees, in_degrees = graph.degrees, graph.adjacency.T.lengths
    return {
        "out_degree": out_degrees,
        "in_degree": in_degrees,
        "out_reciprocity": reciprocated_counts / np.maximum(out_degrees, 1),
        "in_reciprocity": reciprocated_counts / np.maximum(in_degrees, 1),
    }


def compute_activity_features(graph: Graph, times: np.ndarray) -> dict[str, np.ndarray]:
    """Return the recency of each node's edges. An edge's age is unitless: the fraction of edges that are later."""
    ages = 1 - np.searchsorted(np.sort(times), times, side="right") / len(times)
    min_ages, max_ages = np.ones(graph.num_nodes), np.zeros(graph.num_nodes)
    for endpoints in graph.source, graph.target:
        np.minimum.at(min_ages, endpoints, ages)
        np.maximum.at(max_ages, endpoints, ages)
    decayed = {name: _sum_incident_edges(graph, np.exp(-ages / scale)) for name, scale in DECAY_SCALES.items()}
    return {"latest_edge_age": min_ages, "first_edge_age": max_ages} | decayed


def _sum_incident_edges(graph: Graph, values: np.ndarray) -> np.ndarray:
    return np.bincount(graph.source, values, graph.num_nodes) + np.bincount(graph.target, values, graph.num_nodes)
