"""Conversion of ``allow``, ``block`` and the stored blocks to row indices."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from linkpred.ids.id_map import Ids
from linkpred.ids.normalization import normalize_ids
from linkpred.runtime.errors import InputError
from pigi.data.blocks import Blocks

RESULT_COLUMNS = {"rank", "score", "distance"}  # with `candidate`, one of these marks an earlier result


class CandidateFilter(NamedTuple):
    """``is_allowed`` is a mask over the stored users; ``blocked_users`` has a row per query. None excludes no user."""

    is_allowed: np.ndarray | None
    blocked_users: sparse.csr_array | None

    def get_blocked_users(self, queries: np.ndarray) -> sparse.csr_array | None:
        return None if self.blocked_users is None else self.blocked_users[queries]


def create_filter(
    ids: Ids, blocks: Blocks, query_ids: np.ndarray | None, allow: Any, block: Any, side: int = 1
) -> CandidateFilter:
    """Combine the arguments of a query with the stored ``blocks``. Unknown candidates are ignored.

    Args:
        query_ids: The id of each query, stored or not; None for an anonymous user.
        side: The side of the candidates in a two-sided model.
    """
    blocked_ids, (users, candidates), is_one_way = parse_block(block)
    is_allowed = None
    if allow is not None or len(blocked_ids):
        is_allowed = np.full(len(ids) + 1, allow is None)  # the extra entry takes the unknown ids, which are -1
        is_allowed[ids.find_rows(() if allow is None else allow, side=side)] = True
        is_allowed[ids.find_rows(blocked_ids, side=side)] = False
        is_allowed = is_allowed[:-1]
    if query_ids is None:
        if len(users):
            raise InputError(f"block must be a list of ids for an anonymous user, got {len(users):,} pairs.")
        return CandidateFilter(is_allowed, None)
    matrices = [_find_stored_blocks(ids, blocks, query_ids)] if blocks and (side or ids.sides is None) else []
    if len(users):
        is_mutual = not is_one_way and (side == 0 or ids.sides is None)
        matrices += [_find_blocked_pairs(ids, query_ids, users, candidates, side, is_mutual)]
    nonempty_matrices = [matrix for matrix in matrices if matrix is not None]
    return CandidateFilter(is_allowed, sum(nonempty_matrices[1:], nonempty_matrices[0]) if nonempty_matrices else None)


def _find_stored_blocks(ids: Ids, blocks: Blocks, query_ids: np.ndarray) -> sparse.csr_array | None:
    blocked_sets = [blocks.get_blocked_users(user) for user in resolve_ids(ids, query_ids)]
    if not any(blocked_sets):
        return None
    queries = np.arange(len(query_ids)).repeat(list(map(len, blocked_sets)))
    rows = ids.find_rows([user for blocked_set in blocked_sets for user in blocked_set], side=1)
    return _create_matrix(queries, rows, (len(query_ids), len(ids)))


def _find_blocked_pairs(
    ids: Ids, query_ids: np.ndarray, users: Any, candidates: Any, side: int, is_mutual: bool
) -> sparse.csr_array:
    query_rows, user_rows, candidate_rows = (
        ids.find_rows(query_ids),
        ids.find_rows(users),
        ids.find_rows(candidates, side=side),
    )
    if (query_rows < 0).any():  # unknown query users get the rows after the stored ones, so that their pairs hold too
        unknown_ids = Ids(pd.unique(normalize_ids(query_ids[query_rows < 0])))
        for rows, values in [(query_rows, query_ids), (user_rows, users), (candidate_rows, candidates)]:
            positions = unknown_ids.find_rows(np.asarray(values)[rows < 0])
            rows[rows < 0] = np.where(positions < 0, -1, len(ids) + positions)
    if is_mutual:
        user_rows, candidate_rows = np.append(user_rows, candidate_rows), np.append(candidate_rows, user_rows)
    distinct_rows, inverse = np.unique(query_rows, return_inverse=True)
    is_relevant = np.isin(user_rows, distinct_rows) & (candidate_rows < len(ids))
    queries = np.searchsorted(distinct_rows, user_rows[is_relevant])
    return _create_matrix(queries, candidate_rows[is_relevant], (len(distinct_rows), len(ids)))[inverse]


def _create_matrix(queries: np.ndarray, rows: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    is_known = rows >= 0
    return sparse.csr_array((is_known[is_known], (queries[is_known], rows[is_known])), shape)


def resolve_ids(ids: Ids, values: np.ndarray, side: int = 0) -> list[str]:
    """Return the normalized ids ``values`` as text, with each gene symbol replaced by its id."""
    if ids.symbols:
        rows = ids.find_rows(values, side)
        values = np.where(rows < 0, values.astype(object), ids.values[rows].astype(object))
    return list(map(str, values.tolist()))


def parse_block(block: Any) -> tuple[Any, Any, bool]:
    """Return the ids of ``block``, its pairs as two columns, and whether it is an earlier result."""
    if block is None:
        return (), ((), ()), False
    if isinstance(block, pd.DataFrame):
        is_result = "candidate" in block and not RESULT_COLUMNS.isdisjoint(block.columns)
        block = block[[name for name in ("user", "candidate") if name in block]] if "candidate" in block else block
        if block.shape[1] == 2:
            return (), (block.iloc[:, 0], block.iloc[:, 1]), is_result
        block = block.iloc[:, 0] if block.shape[1] == 1 else block.to_numpy(object)
    if isinstance(block, np.ndarray) and block.shape[1:] == (2,):
        return (), block.T, False
    if getattr(block, "ndim", 0) == 1 and block.dtype != object:
        return block, ((), ()), False
    items = [block] if is_single_id(block) else list_pairs(block) if isinstance(block, Mapping) else list(block)
    pairs = [tuple(item) for item in items if not is_single_id(item)]
    for pair in pairs:
        if len(pair) != 2 or not all(map(is_single_id, pair)):
            raise InputError(f"block must contain ids and (user, candidate) pairs, got {pair!r}.")
    return list(filter(is_single_id, items)), np.array(pairs, object).reshape(-1, 2).T, False


def list_pairs(blocked_by_user: Mapping[Any, Any]) -> list[tuple[Any, Any]]:
    return [(user, blocked) for user, values in blocked_by_user.items() for blocked in normalize_ids(values).tolist()]


def is_single_id(value: Any) -> bool:
    return isinstance(value, str | bytes | int) or not np.iterable(value)
