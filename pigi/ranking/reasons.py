"""Short reasons for recommendations that are safe to show: with no id, and no contact of a third party."""

import numpy as np
from scipy import sparse

from pigi.data.stream import EventStream
from pigi.data.stream_state import MAX_LISTED_EDGES

POPULAR_REASON, DEFAULT_REASON = "Popular", "Suggested for you"


def find_reasons(
    stream: EventStream, users: np.ndarray, lists: np.ndarray, blocked_users: sparse.csr_array | None
) -> np.ndarray:
    """Return a reason for each entry of ``lists``, which has a row for each of ``users``; -1 is an unknown user.

    The number of mutual contacts omits ``blocked_users``. It is omitted if it equals the user's number of contacts,
    since it would then identify them.
    """
    reasons = np.where(np.isin(lists, stream.find_popular_users()), POPULAR_REASON, DEFAULT_REASON).astype(object)
    reasons[users < 0] = POPULAR_REASON
    for row in np.flatnonzero(users >= 0).tolist():
        user, columns = users[row], np.flatnonzero(lists[row] >= 0)
        candidates, contacts = lists[row, columns], stream.contacts.get_neighbors(user)
        if blocked_users is not None:
            contacts = np.setdiff1d(contacts, blocked_users.indices[slice(*blocked_users.indptr[row : row + 2])])
        pairs = stream.find_pairs(candidates.repeat(len(contacts)), np.tile(contacts, len(candidates)))
        counts = np.count_nonzero(pairs.reshape(len(candidates), len(contacts)), axis=1)
        prefix = "At least " if stream.degree[user] > MAX_LISTED_EDGES else ""
        for column, count in zip(columns.tolist(), counts.tolist(), strict=True):
            if 0 < count < len(contacts):
                reasons[row, column] = f"{prefix}{count} mutual contact{'s' * (count > 1)}"
        own_users = np.full(len(candidates), user)
        reasons[row, columns[stream.find_contacts(candidates, own_users, is_directed=True)]] = "Contacted you"
        reasons[row, columns[stream.find_contacts(own_users, candidates, is_directed=True)]] = (
            "You have been in contact"
        )
    return reasons
