"""The subnetwork of the QNBN that leads to one candidate."""

import math
import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from linkpred.runtime.console import escape_control_characters
from pigi.data.stream import EventStream
from pigi.qnbn.inference import LEAK_WEIGHT, ONE_HOP_EXPONENT, compute_posterior, find_intermediate_users
from pigi.qnbn.rules import Rules, get_confidence

if TYPE_CHECKING:
    from pgmpy.models import DiscreteBayesianNetwork

MAX_PRINTED_ITEMS = 5


class Rule(NamedTuple):
    """A user who contacts ``body`` goes on to contact ``head``. The support, a third party's count, is omitted."""

    body: Any
    head: Any
    confidence: float


@dataclass(frozen=True)
class Explanation:
    """The evidence that ``user`` will contact ``candidate``.

    Attributes:
        probability: The QNBN's posterior: approximately the probability that the candidate is the next partner.
        mutual_contacts: The contacts of both.
        evidence: For each contact in a rule, their fraction of the user's total weight.
        direct: The rules from a contact to the candidate.
        to_intermediate: The rules from a contact to an intermediate user.
        indirect: The rules from an intermediate user to the candidate.
        popularity: The candidate's fraction of all recent activity.
    """

    user: Any
    candidate: Any
    probability: float
    mutual_contacts: list[Any]
    evidence: dict[Any, float]
    direct: list[Rule]
    to_intermediate: list[Rule]
    indirect: list[Rule]
    popularity: float

    def __str__(self) -> str:
        mutual_contacts = [*map(str, self.mutual_contacts[:MAX_PRINTED_ITEMS])]
        mutual_contacts += ["..."] * (len(self.mutual_contacts) > MAX_PRINTED_ITEMS)
        lines = [
            f"{self.user} meets {self.candidate} next with probability {self.probability:.3g}.",
            f"Share of recent activity: {self.popularity:.2%}",
            f"Mutual contacts ({len(self.mutual_contacts)}): {', '.join(mutual_contacts)}",
        ]
        for title, rules in (("contacts", self.direct), ("contacts of contacts", self.indirect)):
            lines.append(f"Rules from {title} ({len(rules)}):")
            lines += [f"  {body} -> {head}  confidence {value:.3f}" for body, head, value in rules[:MAX_PRINTED_ITEMS]]
        return "\n".join(map(escape_control_characters, lines))

    def to_pgmpy(self) -> DiscreteBayesianNetwork:
        """Export the network to pgmpy.

        Returns:
            A network in which ``P(candidate = 1)`` is ``probability``. Its binary variables are ``candidate``,
            ``popularity``, ``contact:ID`` (observed, so always 1) and ``via:ID``. A noisy-OR of n causes would need
            a table of 2ⁿ columns, so it is a chain of n variables, named ``VARIABLE/1``, ``VARIABLE/2`` and so on.
        """
        with warnings.catch_warnings(action="ignore", category=FutureWarning):  # pgmpy imports its deprecated modules
            from pgmpy.factors.discrete import TabularCPD
            from pgmpy.models import DiscreteBayesianNetwork

        causes = {"candidate": [("popularity", -np.expm1(-LEAK_WEIGHT * self.popularity))]}
        for body, _, confidence in self.direct:
            strength = 1 - (1 - self.evidence[body] * confidence) ** ONE_HOP_EXPONENT
            causes["candidate"].append((f"contact:{body}", strength))
        for body, head, confidence in self.to_intermediate:
            causes.setdefault(f"via:{head}", []).append((f"contact:{body}", self.evidence[body] * confidence))
        causes["candidate"] += [(f"via:{rule.body}", rule.confidence) for rule in self.indirect]

        roots = ["popularity", *(f"contact:{contact}" for contact in self.evidence)]
        tables = [TabularCPD(root, 2, [[0], [1]]) for root in roots]
        for variable, variable_causes in causes.items():
            previous: list[str] = []
            for number, (cause, strength) in enumerate(variable_causes, 1):
                name = variable if number == len(variable_causes) else f"{variable}/{number}"
                success, parents = np.array([0, strength, 1, 1][: 2 + 2 * len(previous)]), [*previous, cause]
                tables.append(TabularCPD(name, 2, [1 - success, success], parents, [2] * len(parents)))
                previous = [name]
        edges = [(parent, table.variable) for table in tables for parent in table.variables[1:]]
        network = DiscreteBayesianNetwork(edges)
        network.add_cpds(*tables)
        return network


def explain_pair(
    stream: EventStream, rules: Rules, user: int, candidate: int, ids: np.ndarray, blocked_users: Any
) -> Explanation:
    """Explain ``candidate`` to ``user``, without the paths through ``blocked_users``. ``ids`` maps rows to ids."""
    if candidate in blocked_users:
        return Explanation(ids.item(user), ids.item(candidate), 0.0, [], {}, [], [], [], 0.0)
    contacts, popularities = stream.contacts, stream.compute_popularity()

    def find_rules(bodies: np.ndarray, heads: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the bodies, heads and confidences of the rules from ``bodies`` to ``heads``."""
        bodies = bodies[~np.isin(bodies, blocked_users)] if len(blocked_users) else bodies
        rows, edges = contacts.select_users(bodies).find_top_edges(rules.limit)
        is_match = np.isin(contacts.neighbor[edges], heads)
        rows, edges = rows[is_match], edges[is_match]
        confidences = np.array([get_confidence(contacts, rules, edge) for edge in edges])
        is_rule = confidences > 0
        return bodies[rows[is_rule]], contacts.neighbor[edges[is_rule]], confidences[is_rule]

    def create_rules(bodies: np.ndarray, heads: np.ndarray, confidences: np.ndarray) -> list[Rule]:
        return list(map(Rule, ids[bodies].tolist(), ids[heads].tolist(), confidences.tolist(), strict=True))

    neighbors, target = contacts.get_neighbors(user), np.array([candidate])
    observed = neighbors[: rules.limit]
    direct, indirect = find_rules(observed, target), find_rules(find_intermediate_users(contacts, rules, user), target)
    to_intermediate = find_rules(observed, indirect[0])
    if len(blocked_users):  # an intermediate user may have been reachable only through a blocked contact
        indirect = find_rules(indirect[0][np.isin(indirect[0], to_intermediate[1])], target)
    positions = np.flatnonzero(np.isin(observed, np.r_[direct[0], to_intermediate[0]]))
    shares = contacts.share[contacts.start[user] + positions].tolist()
    mutual_contacts = stream.find_mutual_contacts(user, candidate)
    mutual_contacts = ids[mutual_contacts[~np.isin(mutual_contacts, blocked_users)]].tolist()
    evidence = dict(zip(ids[observed[positions]].tolist(), shares, strict=True))
    network = evidence, create_rules(*direct), create_rules(*to_intermediate), create_rules(*indirect)
    popularity = float(popularities[candidate] / (popularities.sum() or 1))
    probability = _compute_probability(*network, popularity)
    return Explanation(ids.item(user), ids.item(candidate), probability, mutual_contacts, *network, popularity)


def _compute_probability(
    evidence: dict[Any, float], direct: list[Rule], to_intermediate: list[Rule], indirect: list[Rule], prior: float
) -> float:
    failure_by_user: dict[Any, float] = {}
    for body, head, confidence in to_intermediate:
        failure_by_user[head] = failure_by_user.get(head, 1) * (1 - evidence[body] * confidence)
    one_hop_failure = math.prod(1 - evidence[body] * confidence for body, _, confidence in direct)
    two_hop_failure = math.prod(1 - (1 - failure_by_user.get(body, 1)) * confidence for body, _, confidence in indirect)
    return float(compute_posterior(1 - one_hop_failure, 1 - two_hop_failure, prior))
