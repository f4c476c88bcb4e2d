"""The stored blocks between users."""

from collections.abc import Iterable, Set

from linkpred.runtime.transaction import UndoLog

type Pair = tuple[str, str]


class Blocks:
    """Mutual blocks, keyed by id as text, so that they need no renumbering and may name users who join later.

    In a two-sided model a pair is (side 0, side 1). Otherwise its order is irrelevant.
    """

    def __init__(self, is_two_sided: bool, pairs: Iterable[Pair] = ()) -> None:
        by_user: dict[str, set[str]] = {}
        self._is_two_sided, self._by_side = is_two_sided, (by_user, {} if is_two_sided else by_user)
        self._set_pairs(self.normalize_pairs(pairs), True)

    def __bool__(self) -> bool:
        return bool(self._by_side[0])

    def normalize_pairs(self, pairs: Iterable[Pair]) -> list[Pair]:
        """Return ``pairs`` in canonical order, one for one."""
        return [(a, b) if self._is_two_sided or a < b else (b, a) for a, b in pairs]

    def get_blocked_users(self, user: str, side: int = 0) -> Set[str]:
        return self._by_side[side].get(user, frozenset())

    def get_pairs(self, users: Iterable[str] | None = None, side: int = 0) -> list[Pair]:
        """Return the sorted pairs that contain one of ``users``, by default all pairs."""
        users = self._by_side[side] if users is None else users
        pairs = ((b, a) if side else (a, b) for a in users for b in self.get_blocked_users(a, side))
        return sorted(set(self.normalize_pairs(pairs)))

    def find_changes(self, pairs: Iterable[Pair], is_blocked: bool) -> list[Pair]:
        """Return the distinct ``pairs`` whose state differs from ``is_blocked``."""
        return [(a, b) for a, b in set(self.normalize_pairs(pairs)) if (b in self.get_blocked_users(a)) != is_blocked]

    def apply_changes(self, changes: list[Pair], is_blocked: bool, undo_log: UndoLog) -> None:
        """Set the state of ``changes``, each of which has the opposite state now."""
        undo_log.record_call(self._set_pairs, changes, not is_blocked)
        self._set_pairs(changes, is_blocked)

    def _set_pairs(self, pairs: list[Pair], is_blocked: bool) -> None:
        for pair in pairs:
            for by_user, user, blocked_user in zip(self._by_side, pair, pair[::-1], strict=True):
                blocked_users = by_user.setdefault(user, set())
                (blocked_users.add if is_blocked else blocked_users.discard)(blocked_user)
                if not blocked_users:
                    del by_user[user]
