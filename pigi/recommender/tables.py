"""Conversion of ranked lists of row indices to a DataFrame of ids."""

from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from linkpred.ids.id_map import Ids


def create_result_table(
    ids: Ids,
    lists: np.ndarray,
    value_name: str,
    values: np.ndarray,
    user: Any = None,
    basis: Any = None,
    reason: Any = None,
) -> pd.DataFrame:
    """Return a row per entry of ``lists`` that is not -1. ``user`` and ``basis`` have one value per list."""
    is_present, id_values = lists >= 0, ids.values
    list_indices = is_present.nonzero()[0]
    if id_values.dtype == object and len(list_indices) > len(ids) // 2:  # converting each id once is then faster
        id_values, user = ids.column, None if user is None else pd.Series(user).array
    columns = {
        "user": None if user is None else user[list_indices],
        "rank": is_present.cumsum(1)[is_present],
        "candidate": id_values[lists[is_present]],
        value_name: values[is_present],
        "basis": None if basis is None else basis[list_indices],
        "reason": None if reason is None else reason[is_present],
    }
    columns = {name: column for name, column in columns.items() if column is not None}
    table = pd.DataFrame(dict(enumerate(columns.values())), copy=False)
    table.columns = _get_column_index(*columns).view()
    return ids.with_symbols(table, "candidate")


@cache
def _get_column_index(*names: str) -> pd.Index:
    """Creating this index takes pandas as long as the rest of a short table."""
    return pd.Index(names)
