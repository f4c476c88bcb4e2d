from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pgmpy.factors.discrete import TabularCPD
from pgmpy.inference import VariableElimination
from pgmpy.models import DiscreteBayesianNetwork

from pigi.data.history import History
from pigi.qnbn.explanation import explain_pair
from pigi.qnbn.inference import LEAK_WEIGHT, ONE_HOP_EXPONENT, compute_affinity
from pigi.qnbn.rules import Rules
from tests.pigi.helpers import USER_COUNT, create_log, get_edge_values, rows

thresholds = st.builds(Rules, st.sampled_from([0.0, 3.0]), st.sampled_from([0.0, 0.2]), st.just(100))


def build_stream(rows):
    return History.from_log(create_log(rows), True).build_stream(np.ones(USER_COUNT, bool))


def compute_reference_posterior(contacts, rules, user, candidate, prior):
    """Run pgmpy on the layered network with full noisy-OR tables and the contacts observed."""

    def get_confidence(body, head):
        share, support = (get_edge_values(contacts, body, field).get(head, 0) for field in ("share", "interactions"))
        return min(share, 0.99) if share >= rules.confidence and support >= rules.support else 0

    def create_noisy_or(name, strengths, leak=0):
        strengths = {parent: strength for parent, strength in strengths.items() if strength}
        failures = 1 - np.array(list(strengths.values()))
        false = np.array([(1 - leak) * np.prod(failures**states) for states in product([0, 1], repeat=len(failures))])
        return TabularCPD(name, 2, [false, 1 - false], list(strengths), [2] * len(strengths))

    def get_strengths(head):
        return {f"contact {body}": share * get_confidence(body, head) for body, share in evidence.items()}

    evidence = get_edge_values(contacts, user)
    intermediate_users = [body for body in range(USER_COUNT) if body != user and get_confidence(body, candidate)]
    tables = [TabularCPD(f"contact {contact}", 2, [[0.5], [0.5]]) for contact in evidence]
    tables += [create_noisy_or(f"via {head}", get_strengths(head)) for head in intermediate_users]
    direct = {name: 1 - (1 - strength) ** ONE_HOP_EXPONENT for name, strength in get_strengths(candidate).items()}
    indirect = {f"via {body}": get_confidence(body, candidate) for body in intermediate_users}
    tables.append(create_noisy_or("candidate", direct | indirect, 1 - np.exp(-LEAK_WEIGHT * prior)))
    network = DiscreteBayesianNetwork([(parent, table.variable) for table in tables for parent in table.variables[1:]])
    network.add_nodes_from(table.variable for table in tables)
    network.add_cpds(*tables)
    observed = {f"contact {contact}": 1 for contact in evidence}
    return VariableElimination(network).query(["candidate"], observed, show_progress=False).values[1]


@settings(max_examples=20)
@given(rows, thresholds)
def test_posteriors_match_pgmpy(rows, rules):
    stream, user = build_stream(rows), rows[0][0]
    contacts, priors = stream.contacts, stream.compute_popularity() / stream.compute_popularity().sum()
    posteriors = compute_affinity(contacts, rules, np.arange(USER_COUNT), np.array([user])).toarray()[0]
    for candidate in set(range(USER_COUNT)) - {user}:
        expected = compute_reference_posterior(contacts, rules, user, candidate, float(priors[candidate]))
        explanation = explain_pair(stream, rules, user, candidate, np.arange(USER_COUNT), ())
        assert explanation.probability == pytest.approx(expected, rel=1e-4)
        expected = compute_reference_posterior(contacts, rules, user, candidate, prior=0)
        assert posteriors[candidate] == pytest.approx(expected, rel=1e-4)


@settings(max_examples=30)
@given(rows, thresholds, st.sampled_from([2, 100]), st.sets(st.integers(0, USER_COUNT - 1), max_size=2))
def test_exported_network_matches_probability_and_omits_blocked_users(rows, rules, limit, blocked_users):
    user = rows[0][0]
    contacts, candidate = (stream := build_stream(rows)).contacts, (user + 1) % USER_COUNT
    rules, blocked_users = rules._replace(limit=limit), blocked_users - {user, candidate}
    explanation = explain_pair(stream, rules, user, candidate, np.arange(USER_COUNT), list(blocked_users))
    network = explanation.to_pgmpy()
    assert network.check_model()
    probability = VariableElimination(network).query(["candidate"], show_progress=False).values[1]
    assert probability == pytest.approx(explanation.probability, rel=1e-4)
    mutual_contacts = get_edge_values(contacts, user).keys() & get_edge_values(contacts, candidate)
    assert set(explanation.mutual_contacts) == mutual_contacts - blocked_users
    assert not {f"{layer}:{blocked}" for layer in ("contact", "via") for blocked in blocked_users} & set(network)
