"""The QNBN exactly as the paper's sections 3.2 and 3.3 define it, learned again for each new user.

It is much slower than the default network and no more accurate; it exists for comparison. Where the paper is
unspecific, a transaction is a user with their contacts, and rules point from distant candidates to close ones.
"""

import warnings
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import sparse
from scipy.cluster.vq import kmeans2

from pigi.data.contacts import Contacts
from pigi.qnbn.rules import MAX_CONFIDENCE, Rules

CLUSTER_COUNT = 4
MIN_CANDIDATES = 50  # the nearest clusters are kept until they hold this many
SAMPLE_COUNT = 4096


class VectorIndex(Protocol):
    """The methods of ``GraphIndex`` that candidate selection uses."""

    def search(self, queries: Any, k: int) -> tuple[np.ndarray, np.ndarray]: ...

    def neighbours(self, ids: Any) -> np.ndarray: ...

    def vectors(self, ids: Any) -> np.ndarray: ...


class HornNetwork(NamedTuple):
    """Horn clauses over variables in topological order, of which the last is the new user.

    A variable with clauses is the OR of their bodies (Equation 7); any other is true with its prior.
    """

    priors: np.ndarray
    implications: np.ndarray  # [i, j]: the clause i → j
    pairs: np.ndarray  # rows (i, j): the clause i ∧ j → new user


def compute_affinity(
    contacts: Contacts, rules: Rules, index: VectorIndex, index_ids: np.ndarray, users: np.ndarray, vectors: np.ndarray
) -> sparse.csr_array:
    """Return P / n of Equation 10 for ``GraphIndex.add``, with a row per user and a column per id of the index.

    Args:
        index_ids: The ascending ids of the leading rows of ``contacts``, the users who are in the index.
        users: The rows of the new users, whose ``vectors`` are given.
    """
    columns, values = [], []
    for user, vector in zip(users, vectors, strict=True):
        rng, neighbors = np.random.default_rng(user), contacts.get_neighbors(user)
        indexed_neighbors = neighbors[neighbors < len(index_ids)][: rules.limit]
        candidates = np.searchsorted(index_ids, select_candidates(index, vector, rng))
        candidates = candidates[~np.isin(candidates, indexed_neighbors)]
        variables = np.concatenate([candidates, indexed_neighbors[::-1], [user]])
        network = learn_network(_build_transactions(contacts, variables), rules)
        interactions = contacts.interactions[contacts.start[user] : contacts.stop[user]]
        count_by_neighbor = dict(zip(neighbors.tolist(), interactions.tolist(), strict=True))
        counts = [max(count_by_neighbor.get(variable, 0), 1) for variable in variables[:-1].tolist()]
        columns.append(index_ids[variables[:-1]])
        values.append(np.minimum(sample_posteriors(network, rng) / counts, MAX_CONFIDENCE))
    offsets, shape = np.cumsum([0, *map(len, columns)]), (len(users), index_ids[-1] + 1)
    return sparse.csr_array((np.concatenate(values), np.concatenate(columns), offsets), shape)


def select_candidates(index: VectorIndex, vector: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Equation 4: the nearest id and its two-hop neighborhood, pruned by k-means++, by descending distance."""
    ids = index.search(vector, k=1)[0]
    for _ in range(2):
        ids = np.union1d(ids, index.neighbours(ids))
    differences = (index.vectors(ids) - vector).astype(np.float64)
    if len(ids) > MIN_CANDIDATES:
        with warnings.catch_warnings(action="ignore"):  # an empty cluster is harmless
            centers, labels = kmeans2(differences, CLUSTER_COUNT, iter=3, minit="++", rng=rng)
        order = np.argsort(np.linalg.norm(centers, axis=1))
        cumulative_sizes = np.bincount(labels, minlength=CLUSTER_COUNT)[order].cumsum()
        keep_mask = np.isin(labels, order[: np.searchsorted(cumulative_sizes, MIN_CANDIDATES) + 1])
        ids, differences = ids[keep_mask], differences[keep_mask]
    return ids[np.argsort(-np.linalg.norm(differences, axis=1), kind="stable")]


def _build_transactions(contacts: Contacts, variables: np.ndarray) -> sparse.csc_array:
    """Return a row per transaction that contains one of ``variables``, and a column per variable."""
    columns, edges = contacts.select_users(variables).find_top_edges()
    rows = np.unique(np.concatenate([contacts.neighbor[edges], variables]), return_inverse=True)[1]
    return sparse.csc_array((np.ones(len(rows)), (rows, np.concatenate([columns, np.arange(len(variables))]))))


def learn_network(transactions: sparse.csc_array, rules: Rules) -> HornNetwork:
    """Mine the frequent itemsets of up to three items (Equation 3) and their confident rules (Equation 5)."""
    pair_support = (transactions.T @ transactions).toarray()
    with_new_user = transactions[transactions[:, [-1]].nonzero()[0]].toarray()[:, :-1]
    support = pair_support.diagonal()

    def find_rules(itemset_support: np.ndarray, body_support: np.ndarray) -> np.ndarray:
        is_frequent = itemset_support >= max(rules.support, 1)
        return np.triu(is_frequent & (itemset_support >= rules.confidence * body_support), k=1)

    pairs = np.argwhere(find_rules(with_new_user.T @ with_new_user, pair_support[:-1, :-1]))
    return HornNetwork(support / support.sum(), find_rules(pair_support, support[:, None]), pairs)


def sample_posteriors(network: HornNetwork, rng: np.random.Generator, sample_count: int = SAMPLE_COUNT) -> np.ndarray:
    """Equation 8: P(new user | variable) for each other variable, by bit-parallel forward sampling."""
    priors, implications, pairs = network
    samples = np.packbits(rng.random((len(priors), sample_count), np.float32) < priors[:, None], axis=1).view(np.uint64)
    for head in np.flatnonzero(implications[:, :-1].any(axis=0)):
        samples[head] = np.bitwise_or.reduce(samples[implications[:, head]])
    bodies = np.concatenate([samples[implications[:, -1]], samples[pairs[:, 0]] & samples[pairs[:, 1]]])
    new_user = np.bitwise_or.reduce(bodies) if len(bodies) else samples[-1]
    joint, marginal = (np.bitwise_count(bits).sum(axis=1) for bits in (samples[:-1] & new_user, samples[:-1]))
    return joint / np.maximum(marginal, 1)
