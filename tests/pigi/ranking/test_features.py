import networkx as nx
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pigi.data.history import History
from pigi.qnbn.rules import Rules
from pigi.ranking.candidates import Eligibility
from pigi.ranking.features import CONTEXT_WIDTH, FEATURES, WALK_FEATURES, WALK_SCALES
from pigi.ranking.ranker import Ranker, compute_logits, select_top_candidates
from pigi.ranking.scoring import Queries, Scorer, score_candidates
from pigi.training.ranker import RankingLists, RankingNetwork
from pigi.training.sampling import FIXED_POINT_SCALE
from tests.pigi.helpers import USER_COUNT, create_log, get_edge_values, rows

VECTORS = np.random.default_rng(0).standard_normal((USER_COUNT, 8), np.float32)


def compute_feature(stream, name, eligibility):
    """Return a feature by (user, candidate), as the logit of a ranker that has only this feature."""
    users, ranker = np.arange(USER_COUNT), Ranker.from_linear_weights({name: 1})
    scorer = Scorer(stream.state, Rules(0.0, 0.0, 100), VECTORS, ranker, 0, eligibility)
    lists, values, _ = score_candidates(
        scorer, Queries(stream.state.adjacency, users, users, VECTORS, np.tile(users, (USER_COUNT, 1)))
    )
    if name != "similarity":
        values = np.expm1(values) / dict(zip(WALK_FEATURES, WALK_SCALES, strict=True)).get(name, 1)
    return {(user, int(lists[user, slot])): values[user, slot] for user, slot in np.argwhere(lists >= 0).tolist()}


def build_stream(rows):
    return History.from_log(create_log(rows), True).build_stream(np.ones(USER_COUNT, bool))


@given(rows)
def test_graph_features_match_definitions(rows):
    stream, graph = build_stream(rows), nx.Graph(row[:2] for row in rows)
    graph.add_nodes_from(range(USER_COUNT))
    expected = {}
    for user in graph:
        pairs = [(user, node) for node in graph if node != user]
        allocation = {node: score for _, node, score in nx.resource_allocation_index(graph, pairs) if score}
        for candidate in nx.non_neighbors(graph, user):
            voters = [voter for voter in graph[candidate] if voter in allocation]  # k exceeds the number of users
            shares = get_edge_values(stream.contacts, candidate)
            for name, value in {
                "common_neighbors": len(nx.common_neighbors(graph, user, candidate)),
                "resource_allocation": allocation.get(candidate, 0),
                "votes": len(voters),
                "weighted_votes": sum(allocation[voter] / graph.degree[voter] ** 0.5 for voter in voters),
                "contacts_resource_allocation": sum(shares[voter] * allocation[voter] for voter in voters),
                "similarity": VECTORS[user] @ VECTORS[candidate],
                "degree": graph.degree[candidate],
            }.items():
                expected.setdefault(name, {})[user, candidate] = value
    for name, values in expected.items():
        assert compute_feature(stream, name, Eligibility(False, False)) == pytest.approx(values, rel=1e-3, abs=1e-4)


@given(rows, st.booleans())
def test_pair_features_and_eligibility_follow_direction(rows, repeats):
    counts = np.zeros((USER_COUNT, USER_COUNT))
    np.add.at(counts, tuple(np.array(rows).T[:2]), np.array(rows)[:, 3])
    pairs = [pair for pair in np.ndindex(counts.shape) if pair[0] != pair[1] and (repeats or not counts[pair])]
    for name, matrix in [("pair_sent", counts), ("pair_received", counts.T)]:
        actual = compute_feature(build_stream(rows), name, Eligibility(repeats, is_directed=True))
        assert actual == pytest.approx({pair: 4 * matrix[pair] for pair in pairs}, rel=1e-3)


@pytest.mark.parametrize("head", range(4))
def test_ranker_matches_torch_network(head):
    torch.manual_seed(0)
    network = RankingNetwork()
    for values in network.state_dict().values():
        values.normal_(std=0.3)
    features, context, logits = torch.randn(len(FEATURES), 48), torch.randn(CONTEXT_WIDTH), np.empty(37, np.float32)
    features[3:9] = 0
    ranker = Ranker(
        *(weights.detach().contiguous().numpy() for weights in network.compute_weights()), np.ones(4, np.float32)
    )
    compute_logits(
        ranker,
        head,
        features.numpy(),
        context.numpy(),
        ranker.allocate_activations(48),
        np.empty(999, np.int64),
        logits,
    )
    lists = RankingLists(FIXED_POINT_SCALE * features.T[None], context[None], torch.tensor([head]), None, None)
    np.testing.assert_allclose(logits, network(lists).detach()[0, :37], rtol=1e-4, atol=1e-3)


@given(
    st.lists(st.sampled_from([-7.5, -1.0, 0.25, 3.0]), min_size=6, max_size=6), st.permutations([-1, -1, 0, 1, 2, 3])
)
def test_top_users_are_ordered_by_score_then_row(scores, users):
    keys = sorted((-score, user) for score, user in zip(scores, users, strict=True) if user >= 0)
    top_users = select_top_candidates(np.array([users], np.int32), np.array([scores], np.float32), 5)[0]
    assert top_users.tolist() == [[*(user for _, user in keys), -1]]
