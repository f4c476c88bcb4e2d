"""Exact posteriors of the layered noisy-OR network: contacts → intermediate users → candidates.

The contacts are observed, so the intermediate users are conditionally independent, and one pass per layer equals
variable elimination.
"""

from typing import Any

import numpy as np
from scipy import sparse

from linkpred.runtime.jit import kernel, subroutine
from linkpred.runtime.packed_keys import pack_key, unpack_nodes
from pigi.data.accumulator import (
    EVIDENCE,
    EXCLUDED,
    ONE_HOP,
    TWO_HOP,
    SparseAccumulator,
    clear_accumulator,
    get_or_insert_slot,
    select_top_users,
)
from pigi.data.contacts import Contacts
from pigi.qnbn.rules import Rules, get_confidence, get_top_edges, prefetch_edges

ONE_HOP_EXPONENT = 0.22  # applied to the failure probability of the rules from contacts
LEAK_WEIGHT = 0.22  # of the popularity prior


@subroutine
def accumulate_probabilities(
    contacts: Contacts, rules: Rules, queries: Contacts, row: int, user: int, accumulator: SparseAccumulator
) -> int:
    """Accumulate the probability that each user is reached by one rule (``ONE_HOP``) and by two (``TWO_HOP``).

    The evidence is ``row`` of ``queries``: the contacts of ``user``, who is -1 if anonymous.
    Returns the number of intermediate users, which are left in ``accumulator.top_keys``.
    """
    sums, slot_by_user = accumulator.sums, accumulator.slot_by_user
    for edge in get_top_edges(queries, row, rules.limit):
        sums[get_or_insert_slot(accumulator, queries.neighbor[edge]), EVIDENCE] = queries.share[edge]
        _apply_rules(contacts, rules, np.int64(queries.neighbor[edge]), queries.share[edge], accumulator, ONE_HOP)
    if user >= 0:
        sums[slot_by_user[user], ONE_HOP] = 0
    intermediate_users = accumulator.top_keys[: select_top_users(accumulator, ONE_HOP, rules.limit)]
    for body in intermediate_users:
        prefetch_edges(contacts, body)
    for body in intermediate_users:
        _apply_rules(contacts, rules, body, sums[slot_by_user[body], ONE_HOP], accumulator, TWO_HOP)
    return len(intermediate_users)


@subroutine
def _apply_rules(
    contacts: Contacts, rules: Rules, body: int, probability: np.float32, accumulator: SparseAccumulator, column: int
) -> None:
    for edge in get_top_edges(contacts, body, rules.limit):
        slot = get_or_insert_slot(accumulator, contacts.neighbor[edge])
        strength = probability * get_confidence(contacts, rules, edge)
        accumulator.sums[slot, column] += strength * (np.float32(1) - accumulator.sums[slot, column])


def compute_posterior(one_hop_probability: Any, two_hop_probability: Any, prior: Any) -> Any:
    """Return the noisy-OR of the rules from contacts, the rules from intermediate users, and the leak."""
    log_failure = ONE_HOP_EXPONENT * np.log1p(-one_hop_probability) + np.log1p(-two_hop_probability)
    return -np.expm1(log_failure - LEAK_WEIGHT * prior)


def find_intermediate_users(contacts: Contacts, rules: Rules, user: int) -> np.ndarray:
    """Return the middle layer of the network of ``user``, by descending probability."""
    accumulator = SparseAccumulator.get_thread_local(len(contacts.start))
    keys = accumulator.top_keys[: _pack_intermediate_users(contacts, rules, user, accumulator)]
    return unpack_nodes(np.sort(keys)[::-1])


@kernel(_nrt=False)
def _pack_intermediate_users(contacts: Contacts, rules: Rules, user: int, accumulator: SparseAccumulator) -> int:
    keys = accumulator.top_keys[: accumulate_probabilities(contacts, rules, contacts, user, user, accumulator)]
    for i, body in enumerate(keys):
        keys[i] = pack_key(accumulator.sums[accumulator.slot_by_user[body], ONE_HOP], body)
    clear_accumulator(accumulator)
    return len(keys)


def compute_affinity(contacts: Contacts, rules: Rules, index_ids: np.ndarray, users: np.ndarray) -> sparse.csr_array:
    """Return a row of the largest posteriors for each of ``users``, with a column per id of the index.

    ``index_ids`` are the ascending ids of the leading rows of ``contacts``, the users who are in the index.
    The leak is omitted, since normalizing the prior takes time in proportion to the user count.
    """
    partners = np.full((len(users), 2 * rules.limit), len(index_ids))
    probabilities = np.zeros((2, *partners.shape), np.float32)
    accumulator = SparseAccumulator.get_thread_local(len(contacts.start))
    _find_top_partners(contacts, rules, users, accumulator, partners, probabilities)
    is_indexed = partners < len(index_ids)
    partners, offsets = partners[is_indexed], np.append(0, is_indexed.sum(1).cumsum())
    posteriors = compute_posterior(probabilities[0][is_indexed], probabilities[1][is_indexed], prior=0)
    return sparse.csr_array((posteriors, index_ids[partners], offsets), (len(users), index_ids[-1] + 1))


@kernel(_nrt=False)
def _find_top_partners(
    contacts: Contacts,
    rules: Rules,
    users: np.ndarray,
    accumulator: SparseAccumulator,
    partners: np.ndarray,
    probabilities: np.ndarray,
) -> None:
    for i, user in enumerate(users):
        accumulate_probabilities(contacts, rules, contacts, user, user, accumulator)
        accumulator.sums[get_or_insert_slot(accumulator, user), EXCLUDED], j = 1, 0
        for column in (ONE_HOP, TWO_HOP):
            for partner in accumulator.top_keys[: select_top_users(accumulator, column, rules.limit)]:
                sums = accumulator.sums[accumulator.slot_by_user[partner]]
                partners[i, j], probabilities[0, i, j], probabilities[1, i, j] = partner, sums[ONE_HOP], sums[TWO_HOP]
                sums[EXCLUDED], j = 1, j + 1
        clear_accumulator(accumulator)
