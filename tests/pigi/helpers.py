from collections import defaultdict
from pathlib import Path

import numpy as np
from hypothesis import strategies as st

from pigi.data.contacts import ContactEdges, Contacts
from pigi.data.log import Log
from pigi.settings import ModelSettings, Settings, TrainerSettings

SMALL_SETTINGS = Settings(ModelSettings(dim=16), TrainerSettings(max_steps=10, check_every=5, batch_size=64, cuts=2))
USER_COUNT = 12
FORMAT_1_FIXTURES = Path(__file__).parents[1] / "fixtures/format_1"  # written by the release; never regenerate them

user_rows = st.integers(0, USER_COUNT - 1)
rows = st.lists(
    st.tuples(user_rows, user_rows, st.integers(0, 30), st.integers(1, 5)).filter(lambda row: row[0] != row[1]),
    min_size=1,
    max_size=50,
)


def create_log(rows):
    """Return the sorted log of (source, target, time, count) tuples."""
    return Log.from_columns(*np.array(rows).reshape(-1, 4).T).sort_rows()


def build_contacts(log, user_count=USER_COUNT):
    return Contacts.from_edges(ContactEdges.from_log(log, log), user_count)


def get_edge_values(contacts, user, field="share"):
    """Return ``field`` of each edge of ``user``, by neighbor."""
    values = getattr(contacts, field)[contacts.start[user] : contacts.stop[user]]
    return dict(zip(contacts.get_neighbors(user).tolist(), values.tolist(), strict=True))


def build_adjacency(pairs):
    adjacency = defaultdict(set)
    for first, second in pairs:
        adjacency[first].add(second)
        adjacency[second].add(first)
    return adjacency


def group_candidates(table):
    """Return the list of candidates of each user of a result table."""
    candidates_by_user = defaultdict(list)
    for user, candidate in zip(table.user.tolist(), table.candidate.tolist(), strict=True):
        candidates_by_user[user].append(candidate)
    return candidates_by_user
