"""The features of a pair, against sets and dense matrices."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given

from linkpred import read_graph
from linkpred.features import products
from linkpred.features.pairs import PairFeatures
from tests.linkpred import oracle


def compute_table(graph, pairs, k=5):
    return pd.DataFrame(PairFeatures(graph, k, "cpu", seed=0).compute_features(*np.array(pairs).T))


@given(oracle.draw_small_graphs(["undirected"]))
def test_index_and_vote_features_match_oracle(reference):
    pairs = [tuple(sorted(pair, key=lambda node: (len(reference[node]), node))) for pair in reference.list_pairs()]
    table = compute_table(reference.to_graph(), pairs)
    assert table.equals(compute_table(reference.to_graph(), [pair[::-1] for pair in pairs]))
    assert np.isfinite(table).all(axis=None)
    assert (table.dtypes == np.float32).all()
    for name in set(oracle.INDICES) & set(table):
        assert table[name].tolist() == pytest.approx([oracle.INDICES[name](reference, *pair) for pair in pairs])

    voter_lists = oracle.VoterLists(reference, oracle.INDICES["jaccard"], 5)
    score_weighted_votes = oracle.make_weighted_votes_scorer(reference, 5)
    assert table["jaccard_votes"].tolist() == [sum(y in reference[v] for v in voter_lists[x]) for x, y in pairs]
    assert table["jaccard_votes_back"].tolist() == [sum(x in reference[v] for v in voter_lists[y]) for x, y in pairs]
    total = table["weighted_allocation_votes_both"] + table["resource_allocation"]
    assert total.tolist() == pytest.approx([score_weighted_votes(*pair) for pair in pairs])

    network = nx.Graph(dict(reference))
    assert table["same_component"].tolist() == [nx.has_path(network, *pair) for pair in pairs]
    assert table["clustering_y"].tolist() == pytest.approx([nx.clustering(network, y) for _, y in pairs])


def test_untruncated_walks_and_spectrum_are_exact():
    network = nx.gnm_random_graph(30, 70, seed=0)
    adjacency, pairs = nx.to_numpy_array(network), np.triu_indices(30, 1)
    degrees, table = adjacency.sum(axis=1), compute_table(read_graph(network), np.transpose(pairs), k=30)
    step = (adjacency + np.eye(30)) / np.sqrt(np.outer(degrees + 1, degrees + 1))
    for length in products.WALK_LENGTHS:
        expected = np.linalg.matrix_power(step, length)[pairs]
        assert table[f"walks_of_{length}"].to_numpy() == pytest.approx(expected, rel=1e-5)
    scaled = adjacency / np.outer(*[np.maximum(degrees, 1)] * 2) ** 0.25
    assert table["spectral_48"].to_numpy() == pytest.approx(scaled[pairs], abs=1e-4)


def test_diffusion_separates_distances_beyond_walk_length():
    pairs = [(x, (x + distance) % 1000) for distance in (20, 40, 400) for x in range(0, 1000, 10)]
    table = compute_table(read_graph(nx.cycle_graph(1000)), pairs)
    assert not table["walks_of_16"].any()
    near, middle, far = table["diffusion_cosine_64"].to_numpy().reshape(3, -1).mean(axis=1)
    assert near > middle + 0.2 > far + 0.4


def test_walk_products_exclude_frequent_midpoints(monkeypatch):
    monkeypatch.setattr(products, "MAX_WALKS_PER_MIDPOINT", 50)
    for walk in products.make_walk_products(read_graph(nx.star_graph(500)), 5, "cpu").values():
        assert walk.count_terms(np.arange(501, dtype=np.uint32)).max() <= 6 * 50


def test_directed_features():
    table = compute_table(read_graph([(0, 1), (1, 2), (3, 0)], directed=True), [(0, 2), (2, 0), (0, 3)])
    assert table["two_steps_on"].tolist() == [0.5, 0, 0]
    assert table["two_steps_back"].tolist() == [0, 0.5, 0]
    assert table["reciprocal"].tolist() == [0, 0, 1]
    assert table["common_neighbors"].tolist() == [1, 1, 0]


def test_edge_age_is_fraction_of_later_edges():
    edges = pd.DataFrame({"source": [0, 1, 1, 2], "target": [1, 2, 3, 3], "time": [10, 20, 30, 4000]})
    row = compute_table(read_graph(edges), [(0, 1)]).iloc[0]
    assert row[["latest_edge_age_x", "latest_edge_age_y", "first_edge_age_y"]].tolist() == [0.75, 0.25, 0.75]
