"""Generated interaction logs with heavy-tailed degrees, communities, triangles, repeats and arrivals over time."""

import numpy as np
import pandas as pd

from linkpred.runtime.errors import InputError
from linkpred.runtime.jit import kernel

COMMUNITY_SIZE = 200
MAX_RECENT_CONTACTS = 16  # triadic closure samples from these only
TRIANGLE_PROBABILITY, COMMUNITY_PROBABILITY = 0.45, 0.3  # of a new edge; the remainder follows global popularity
START_TIME, SECONDS_PER_ROW = 1_600_000_000, 10


def generate_log(users: int, edges: int, interactions: int, seed: int = 0) -> pd.DataFrame:
    """Return a table of source, target and time with exactly these numbers of users, distinct pairs and rows."""
    if not (2 <= users <= edges <= interactions and 10 * edges <= users**2):
        raise InputError(
            "A generated log requires 2 <= users <= edges <= interactions and edges <= users² / 10, "
            f"got users={users}, edges={edges}, interactions={interactions}."
        )
    rng = np.random.default_rng(seed)
    pairs = _generate_edges(users, edges, rng)
    # Each edge has a first row. The remaining rows repeat an earlier edge, with a bias toward recent ones.
    newest_edge = np.arange(interactions) * edges // interactions
    is_first_row = np.diff(newest_edge, prepend=-1) > 0
    lag = np.where(is_first_row, 0, (newest_edge + 2) ** rng.random(interactions) ** 0.5 - 1).astype(np.int64)
    endpoints = rng.permutation(users)[pairs[newest_edge - lag]]  # ids are independent of arrival time and degree
    times = START_TIME + SECONDS_PER_ROW * np.arange(interactions)
    return pd.DataFrame({"source": endpoints[:, 0], "target": endpoints[:, 1], "time": times})


@kernel
def _generate_edges(max_users: int, max_edges: int, rng: np.random.Generator) -> np.ndarray:
    pairs, existing_pairs = np.zeros((max_edges, 2), np.int64), {(0, 1)}
    recent_contacts, degree = np.zeros((max_users, MAX_RECENT_CONTACTS), np.int64), np.zeros(max_users, np.int64)
    community_count, user_count, edge_count = max_users // COMMUNITY_SIZE + 1, 2, 1
    pairs[0, 1] = recent_contacts[0, 0] = degree[0] = degree[1] = 1
    while edge_count < max_edges:
        is_arrival_due = user_count * max_edges <= (edge_count + 1) * max_users or 10 * edge_count > user_count**2
        is_new_user = user_count < max_users and is_arrival_due
        if is_new_user:
            source = user_count
        else:
            source = pairs[edge_count - 1 - _sample_heavy_tailed(edge_count, 0.3, rng), 0 if rng.random() < 0.7 else 1]
        mechanism = rng.random()
        if mechanism < TRIANGLE_PROBABILITY and not is_new_user:
            contact = recent_contacts[source, int(rng.random() * min(degree[source], MAX_RECENT_CONTACTS))]
            target = recent_contacts[contact, int(rng.random() * min(degree[contact], MAX_RECENT_CONTACTS))]
        elif mechanism < TRIANGLE_PROBABILITY + COMMUNITY_PROBABILITY:
            member = _sample_heavy_tailed(user_count // community_count + 1, 0.5, rng)
            target = source % community_count + community_count * member
        else:
            target = _sample_heavy_tailed(user_count, 1.0, rng)
        pair = min(source, target), max(source, target)
        if target == source or target >= user_count or pair in existing_pairs:
            continue
        existing_pairs.add(pair)
        for user, neighbor in ((source, target), (target, source)):
            recent_contacts[user, degree[user] % MAX_RECENT_CONTACTS] = neighbor
            degree[user] += 1
        pairs[edge_count, 0], pairs[edge_count, 1] = source, target
        edge_count, user_count = edge_count + 1, user_count + is_new_user
    return pairs


@kernel
def _sample_heavy_tailed(size: int, skew: float, rng: np.random.Generator) -> int:
    """Return an integer in [0, size). P(n) is proportional to about 1/n at ``skew`` 1, and flatter at a lower one."""
    return min(int((size + 1) ** (rng.random() ** skew)) - 1, size - 1)
