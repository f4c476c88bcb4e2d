"""Association rules v → c: a user who contacts v goes on to contact c."""

from typing import NamedTuple

import numpy as np

from linkpred.runtime.intrinsics import prefetch
from linkpred.runtime.jit import kernel
from pigi.data.contacts import Contacts
from pigi.settings import QNBNSettings

MAX_CONFIDENCE = np.float32(0.99)  # caps the rule of a user with a single contact


class Rules(NamedTuple):
    """Thresholds on the edges. Every edge that passes is a rule, so a change needs no rule mining."""

    support: float
    confidence: float
    limit: int

    @classmethod
    def from_settings(cls, settings: QNBNSettings) -> Rules:
        return cls(float(settings.support), float(settings.confidence), int(settings.rules))


@kernel(inline="always")
def get_top_edges(contacts: Contacts, user: int, limit: int) -> range:
    start = contacts.start[user]
    return range(np.uint64(start), np.uint64(min(contacts.stop[user], start + limit)))


@kernel(inline="always")
def prefetch_edges(contacts: Contacts, user: int) -> None:
    """Prefetch the first edges of ``user``, so that the cache misses of many users overlap."""
    start = contacts.start[user]
    prefetch(contacts.neighbor, start)
    prefetch(contacts.share, start)
    prefetch(contacts.interactions, start)


@kernel(inline="always")
def get_confidence(contacts: Contacts, rules: Rules, edge: int) -> np.float32:
    """Return the paper's Equation 5 for one of a user's top ``rules.limit`` edges, or 0 if it is no rule."""
    is_rule = (contacts.share[edge] >= rules.confidence) & (contacts.interactions[edge] >= rules.support)
    return min(contacts.share[edge], MAX_CONFIDENCE) * np.float32(is_rule)
