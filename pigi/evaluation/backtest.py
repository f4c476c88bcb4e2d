"""The live test: replay later rows into a model, and check each user's next contact against their list."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from linkpred.runtime.jit import kernel
from linkpred.runtime.pair_keys import pack_pairs, sort_with_order
from pigi.data.log import Log
from pigi.engine.engine import Engine, Task

MODEL_METHOD = "pigi"
POPULARITY_HALF_LIVES = (0.001, 0.01, 0.1)  # fractions of all rows
NEIGHBOR_LIMIT = 32  # the latest contacts of a user that the two-hop heuristic follows
MAX_SCANNED_ROWS = 100_000  # per user, to find those contacts


class Replay(NamedTuple):
    """The results of a live test.

    Attributes:
        ranks: A row per test event and a column per method: the target's rank, or infinity if it is not listed.
        coverage: For each method, the fraction of the recommendable users who are in some list.
        prior_row_counts: For each test event, the number of earlier rows of its user.
    """

    ranks: pd.DataFrame
    coverage: pd.Series
    prior_row_counts: np.ndarray

    def summarize_methods(self) -> pd.DataFrame:
        """Return the columns method, hit_rate, mrr and coverage."""
        metrics = {
            "hit_rate": np.isfinite(self.ranks).mean(),
            "mrr": (1 / self.ranks).mean(),
            "coverage": self.coverage,
        }
        return pd.DataFrame(metrics).rename_axis("method").reset_index()


class Heuristics:
    """Recency, decayed popularity and a two-hop score, after any prefix of the rows ``senders`` → ``receivers``."""

    def __init__(self, senders: np.ndarray, receivers: np.ndarray, is_new: np.ndarray, user_count: int) -> None:
        self._endpoints, self._is_new, self._position = (
            np.column_stack([senders, receivers]).astype(np.int64),
            is_new,
            0,
        )
        self._last_rows = np.full((2, user_count), -1.0)  # as a receiver, and in either role
        self._popularity = np.zeros((len(POPULARITY_HALF_LIVES), user_count))
        users, self._entries = sort_with_order(self._endpoints.ravel())
        self._starts = users.searchsorted(np.arange(user_count))
        self.row_counts = np.zeros(user_count, np.int64)

    def apply_rows(self, stop: int) -> None:
        """Apply the rows up to ``stop``."""
        rows, row_count = np.arange(self._position, stop), len(self._endpoints)
        np.maximum.at(self._last_rows[0], self._endpoints[rows, 1], rows)
        np.maximum.at(self._last_rows[1], self._endpoints[rows].ravel(), rows.repeat(2))
        np.add.at(self.row_counts, self._endpoints[rows].ravel(), 1)
        rows, self._position = rows[self._is_new[rows]], stop
        for half_life, popularity in zip(POPULARITY_HALF_LIVES, self._popularity, strict=True):
            np.add.at(popularity, self._endpoints[rows, 1], np.exp2((rows / row_count - 1) / half_life))

    def compute_scores(self, user: int, repeats: bool) -> dict[str, np.ndarray]:
        """Return each heuristic's scores of all users."""
        scores = {"latest targets": self._last_rows[0], "latest active": self._last_rows[1]}
        names = (f"new-contact popularity {half_life}" for half_life in POPULARITY_HALF_LIVES)
        scores |= dict(zip(names, self._popularity, strict=True))
        one_hop, two_hop = np.tile(self._last_rows[1] * 1e-12, (2, 1))
        _add_recent_walks(self._endpoints.ravel(), self._entries, self._starts, self.row_counts, user, one_hop, two_hop)
        return scores | {"recent two-hop": two_hop} | ({"latest contacts": one_hop} if repeats else {})


@kernel
def _add_recent_walks(
    endpoints: np.ndarray,
    entries: np.ndarray,
    starts: np.ndarray,
    row_counts: np.ndarray,
    user: int,
    one_hop: np.ndarray,
    two_hop: np.ndarray,
) -> None:
    def find_latest_contacts(node: int) -> list[int]:
        contacts = [np.int64(0) for _ in range(0)]
        for entry in entries[starts[node] : starts[node] + row_counts[node]][::-1][:MAX_SCANNED_ROWS]:
            if endpoints[entry ^ 1] not in contacts:
                contacts.append(endpoints[entry ^ 1])
                if len(contacts) == NEIGHBOR_LIMIT:
                    break
        return contacts  # type: ignore[return-value]

    for first_rank, contact in enumerate(find_latest_contacts(user), 1):
        one_hop[contact] += 1 / first_rank
        for second_rank, candidate in enumerate(find_latest_contacts(contact), 1):
            two_hop[candidate] += 1 / (first_rank * second_rank)


def replay_log(
    engine: Engine, log: Log, is_recommendable: np.ndarray, top: int, max_events: int, repeats: bool
) -> Replay:
    """Add ``log`` to ``engine`` in time order, and rank the targets of up to ``max_events`` of its rows.

    A test event is a row between two users who have earlier rows, and the first of its pair unless ``repeats``. Every
    method sees exactly the rows of a strictly earlier time. A heuristic's ties count against it.

    Args:
        is_recommendable: A mask over the engine's users, followed by the new users of ``log``.
    """
    # New users are numbered in order of arrival, so that each add appends to the engine's users.
    known_count, past, log = len(engine.index_ids), engine.history.get_full_log(), log.sort_rows()
    arrivals = pd.unique(np.concatenate([np.arange(known_count), np.column_stack([log.source, log.target]).ravel()]))
    new_rows = np.full(len(is_recommendable), -1)
    new_rows[arrivals], is_recommendable = np.arange(len(arrivals)), is_recommendable[arrivals]
    log = log.renumber_users(new_rows)
    full_log, is_directed = past + log, engine.settings.model.directed
    is_reversed = (full_log.direction < 0) | ~is_recommendable[full_log.target]
    senders, receivers = np.where(is_reversed, [full_log.target, full_log.source], [full_log.source, full_log.target])
    is_new = ~pd.Series(pack_pairs(senders, receivers) if is_directed else full_log.pairs).duplicated().to_numpy()
    first_rows = np.full(len(arrivals), len(full_log))
    np.minimum.at(first_rows, np.append(senders, receivers), np.tile(np.arange(len(full_log)), 2))
    visible_counts, later = len(past) + log.time.searchsorted(log.time), slice(len(past), None)
    is_test = (is_new[later] | repeats) & (
        np.maximum(first_rows[senders[later]], first_rows[receivers[later]]) < visible_counts
    )
    events = np.sort(np.random.default_rng(0).permutation(np.flatnonzero(is_test))[:max_events])

    heuristics, task = Heuristics(senders, receivers, is_new, len(arrivals)), Task(repeats, engine.history.is_timed)
    added_count, ranks, prior_row_counts = 0, [], []
    listed_users: dict[str, set[int]] = {}
    for event in events.tolist():
        user, target, visible_count = senders[later][event], receivers[later][event], visible_counts[event] - len(past)
        if visible_count > added_count:
            rows, added_count = log[added_count:visible_count], visible_count
            engine.add_interactions(rows, is_recommendable[len(engine.index_ids) : rows.target.max() + 1])
        heuristics.apply_rows(visible_counts[event])
        is_eligible, contacts = (
            is_recommendable & (heuristics.row_counts > 0),
            engine.stream.find_neighbors(users := np.array([user])),
        )
        is_eligible[contacts[engine.stream.find_contacts(users, contacts, is_directed) & (not repeats)]] = is_eligible[
            user
        ] = False
        candidates, lists = (
            np.flatnonzero(is_eligible),
            {MODEL_METHOD: engine.recommend_for_users(users, top, task=task)[0][0]},
        )
        ranks.append({MODEL_METHOD: min(np.flatnonzero(lists[MODEL_METHOD] == target) + 1, default=np.inf)})
        for name, all_scores in heuristics.compute_scores(int(user), repeats).items():
            scores = all_scores[candidates]
            rank = np.count_nonzero(scores >= all_scores[target])
            ranks[-1][name] = rank if 0 < rank <= top else np.inf
            lists[name] = candidates[np.argpartition(-scores, top)[:top]] if top < len(scores) else candidates
        for name, top_users in lists.items():
            listed_users.setdefault(name, set()).update(top_users[top_users >= 0].tolist())
        prior_row_counts.append(heuristics.row_counts[user])
    coverage = pd.Series({name: len(users) for name, users in listed_users.items()}) / is_recommendable.sum()
    return Replay(pd.DataFrame(ranks, dtype=float), coverage, np.array(prior_row_counts))
