from itertools import combinations, product

import numpy as np
import pytest
from scipy import sparse

from pigi.index import GraphIndex
from pigi.qnbn import literal
from pigi.qnbn.rules import Rules
from tests.pigi.helpers import build_contacts, create_log


def generate_vectors(count):
    return np.random.default_rng(0).standard_normal((count, 8), np.float32)


@pytest.mark.parametrize("seed", range(5))
def test_clauses_are_frequent_and_confident_rules(seed):
    table = np.random.default_rng(seed).random((30, 7)) < 0.4
    priors, implications, pairs = literal.learn_network(sparse.csc_array(table.astype(float)), Rules(3, 0.5, 100))

    def is_rule(body, head):
        support = table[:, [*body, head]].all(axis=1).sum()
        return support >= 3 and support / table[:, body].all(axis=1).sum() >= 0.5

    assert np.argwhere(implications).tolist() == [[i, j] for i, j in combinations(range(7), 2) if is_rule([i], j)]
    assert pairs.tolist() == [[i, j] for i, j in combinations(range(6), 2) if is_rule([i, j], 6)]
    np.testing.assert_allclose(priors, table.sum(axis=0) / table.sum())


def test_sampled_posteriors_match_enumeration():
    priors, implications = np.array([0.3, 0.2, 0.4, 0.5, 0.1, 0.6]), np.zeros((6, 6), bool)
    implications[[0, 1, 1], [3, 3, 5]] = True  # 3 = 0 or 1; the new user = 1 or (2 and 3)
    joint, marginal = np.zeros(5), np.zeros(5)
    for a, b, c, e in product([0, 1], repeat=4):
        probability = np.where([a, b, c, e], priors[[0, 1, 2, 4]], 1 - priors[[0, 1, 2, 4]]).prod()
        values = np.array([a, b, c, a | b, e])
        marginal += probability * values
        joint += probability * values * (b | c & (a | b))
    network = literal.HornNetwork(priors, implications, np.array([[2, 3]]))
    posteriors = literal.sample_posteriors(network, np.random.default_rng(0), 1 << 17)
    np.testing.assert_allclose(posteriors, joint / marginal, atol=0.01)


def test_candidates_are_two_hop_neighbors_by_descending_distance():
    vectors = generate_vectors(1001)
    index = GraphIndex.build(vectors[:1000])
    candidates = literal.select_candidates(index, vectors[1000], np.random.default_rng(0))
    distances = np.linalg.norm(vectors[:1000] - vectors[1000], axis=1)
    one_hop = index.neighbours(distances.argmin())
    two_hops = {distances.argmin(), *one_hop, *index.neighbours(one_hop)}
    assert literal.MIN_CANDIDATES <= len(candidates) < len(two_hops) and set(candidates) <= two_hops
    assert (np.diff(distances[candidates]) <= 0).all()


def test_affinity_is_divided_by_interaction_count():
    contacts = build_contacts(create_log([(11, 3, 0, 4), (1, 2, 0, 1), (2, 4, 0, 1)]))
    vectors = generate_vectors(13)
    index = GraphIndex.build(vectors[:12])
    index.remove(0)  # so that ids differ from rows
    row = literal.compute_affinity(
        contacts, Rules(2, 0.3, 100), index, index.ids, np.array([11]), vectors[12:]
    ).toarray()[0]
    assert row[4] == 1 / 4  # row 3 has the id 4
