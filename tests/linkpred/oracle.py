"""Set-based reference implementations of every method."""

import math

import networkx as nx
import numpy as np
from hypothesis import strategies as st
from scipy.sparse import coo_array

import linkpred


def _make_ratio_index(denominator):
    return lambda reference, x, y: (
        len(reference[x] & reference[y]) / denominator(reference[x], reference[y])
        if reference[x] & reference[y]
        else 0.0
    )


def _make_weighted_index(weight):
    return lambda reference, x, y: math.fsum(weight(reference.in_degree[z]) for z in reference[x] & reference[y])


INDICES = {
    "adamic_adar": _make_weighted_index(lambda degree: 1 / math.log(degree)),
    "common_neighbors": _make_ratio_index(lambda a, b: 1),
    "cosine": _make_ratio_index(lambda a, b: math.sqrt(len(a) * len(b))),
    "hub_depressed": _make_ratio_index(lambda a, b: max(len(a), len(b))),
    "hub_promoted": _make_ratio_index(lambda a, b: min(len(a), len(b))),
    "jaccard": _make_ratio_index(lambda a, b: len(a | b)),
    "leicht_holme_newman": _make_ratio_index(lambda a, b: len(a) * len(b)),
    "preferential_attachment": lambda reference, x, y: len(reference[x]) * len(reference[y]),
    "resource_allocation": _make_weighted_index(lambda degree: 1 / degree),
    "sorensen": _make_ratio_index(lambda a, b: (len(a) + len(b)) / 2),
    "asymmetric": _make_ratio_index(lambda a, b: len(a)),
}
KINDS = ["undirected", "directed", "bipartite"]


class ReferenceGraph(dict):
    """Maps each node to its set of out-neighbors. If bipartite, the nodes from ``first_target`` on are targets."""

    def __init__(self, size, edges, kind="undirected", first_target=None):
        super().__init__({x: set() for x in range(size)})
        self.kind, self.first_target = kind, first_target
        for x, y in edges:
            if x != y and (kind != "bipartite" or self.is_target(x) != self.is_target(y)):
                self[x].add(y)
                if kind != "directed":
                    self[y].add(x)
        self.in_degree = np.bincount([y for x in self for y in self[x]], minlength=size).tolist()

    def is_target(self, x):
        return self.kind == "bipartite" and x >= self.first_target

    def get_id(self, x):
        return x - self.first_target if self.is_target(x) else x

    def list_candidates(self, x):
        return [y for y in self if y != x and (self.kind != "bipartite" or self.is_target(x) != self.is_target(y))]

    def list_pairs(self):
        return [(x, y) for x in self for y in self.list_candidates(x) if x < y or self.kind == "directed"]

    def list_edges(self):
        return [(x, y) for x, y in self.list_pairs() if y in self[x]]

    def list_non_edges(self):
        return [(x, y) for x, y in self.list_pairs() if y not in self[x]]

    def with_edges(self, edges):
        return ReferenceGraph(len(self), edges, self.kind, self.first_target)

    def to_graph(self):
        """Return the same graph as a `linkpred.Graph`."""
        is_bipartite = self.kind == "bipartite"
        shape = (self.first_target, len(self) - self.first_target) if is_bipartite else (len(self), len(self))
        endpoints = np.array([(x, self.get_id(y)) for x, y in self.list_edges()], int).reshape(-1, 2).T
        matrix = coo_array((np.ones(endpoints.shape[1]), tuple(endpoints)), shape)
        return linkpred.read_graph(matrix, directed=self.kind == "directed", bipartite=is_bipartite)


def round_to_float32(value):
    return float(np.float32(value))


def _symmetrize_scorer(reference, score, combine=max):
    if reference.kind == "directed":
        return lambda x, y: round_to_float32(score(x, y))
    return lambda x, y: round_to_float32(combine([score(x, y), score(y, x)]))


def make_local_scorer(reference, index):
    return _symmetrize_scorer(reference, lambda x, y: index(reference, x, y))


class VoterLists(dict):
    """Maps x to K(x), computed lazily."""

    def __init__(self, reference, index, k):
        self.reference, self.index, self.k = reference, index, k

    def __missing__(self, x):
        reference = self.reference
        similarity = {
            v: round_to_float32(self.index(reference, x, v))
            for v in reference
            if v != x and reference.is_target(v) == reference.is_target(x)
        }
        self[x] = sorted((v for v in similarity if similarity[v] > 0), key=lambda v: (-similarity[v], v))[: self.k]
        return self[x]


def make_k_similarity_scorer(reference, index, k):
    voter_lists = VoterLists(reference, index, k)
    return _symmetrize_scorer(reference, lambda x, y: sum(y in reference[v] for v in voter_lists[x]))


def make_weighted_votes_scorer(reference, k):
    allocation = INDICES["resource_allocation"]
    voter_lists = VoterLists(reference, allocation, k)

    def sum_votes(x, y):
        return sum(
            round_to_float32(allocation(reference, x, v)) / math.sqrt(len(reference[v]))
            for v in voter_lists[x]
            if y in reference[v]
        )

    return lambda x, y: round_to_float32(
        sum_votes(x, y) + (sum_votes(y, x) if reference.kind != "directed" else 0) + allocation(reference, x, y)
    )


def rank_pairs(reference, score, pairs, top):
    """Return the ``top`` of ``pairs`` as rows of a result table."""
    ranked = sorted((-score(x, y), x, y) for x, y in pairs)
    return [(reference.get_id(x), reference.get_id(y), -negated) for negated, x, y in ranked if negated < 0][:top]


def rank_per_node(reference, score, top):
    non_edges = {
        x: [(x, y) for y in reference.list_candidates(x) if y not in reference[x]]
        for x in reference
        if not reference.is_target(x)
    }
    return [row for pairs in non_edges.values() for row in rank_pairs(reference, score, pairs, top)]


def compute_auc(positives, negatives):
    positives, negatives = np.array(positives)[:, None], np.array(negatives)
    return ((positives > negatives) + (positives == negatives) / 2).mean()


def get_rows(frame):
    return list(frame.itertuples(index=False, name=None))


def generate_graph(kind="undirected", size=150, seed=0):
    """Return a graph with heavy-tailed degrees, triangles, leaves and isolated nodes, and more nodes than MAX_HUBS."""
    rng = np.random.default_rng(seed)
    core_size = size * 2 // 3
    edges = [*nx.powerlaw_cluster_graph(core_size, 3, 0.5, seed=seed).edges]
    edges += [(leaf, hub) for leaf in range(core_size, size - 3) for hub in rng.choice(3, rng.integers(1, 3))]
    edges = rng.permutation(size)[np.array(edges)]
    return ReferenceGraph(size, rng.permuted(edges, axis=1).tolist(), kind, size // 2)


@st.composite
def draw_small_graphs(draw, kinds=KINDS):
    size = draw(st.integers(2, 12))
    nodes = st.integers(0, size - 1)
    edges = draw(st.lists(st.tuples(nodes, nodes), max_size=40))
    return ReferenceGraph(size, edges, draw(st.sampled_from(kinds)), draw(st.integers(1, size - 1)))
