"""The two id columns of pairs that a caller passes for scoring."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from linkpred.io.sniffing import names
from linkpred.runtime.errors import InputError

_EXPECTED = "pairs must be a list of id pairs, an (m, 2) array, or a DataFrame with a source and a target column"


def get_pair_columns(pairs: Any) -> tuple[Any, Any]:
    """Return the sources and the targets of ``pairs``, as two sliceable sequences."""
    if isinstance(pairs, pd.DataFrame):
        sources, targets = (
            names.find_endpoint_columns(list(pairs), aliases) for aliases in (names.SOURCE, names.TARGET)
        )
        if {"source", "target"} <= set(pairs.columns):
            pairs = pairs[["source", "target"]]
        elif len(sources) == len(targets) == 1:  # the column names that the reader recognizes
            pairs = pairs.iloc[:, sources + targets]
        if pairs.shape[1] != 2:
            raise InputError(f"{_EXPECTED}, got the columns {', '.join(map(str, pairs.columns))}.")
        return pairs.iloc[:, 0].array, pairs.iloc[:, 1].array
    if hasattr(pairs, "__array__") and np.ndim(pairs) == 2:
        pairs = np.asarray(pairs)
        if pairs.shape[1] != 2:
            raise InputError(f"{_EXPECTED}, got an array of shape {pairs.shape}.")
        return pairs[:, 0], pairs[:, 1]
    pairs = list(pairs) if isinstance(pairs, Iterable) and not isinstance(pairs, str) else [pairs]
    if not (set(map(type, pairs)) <= {tuple, list} and set(map(len, pairs)) <= {2}):
        for pair in pairs:
            if isinstance(pair, str) or not hasattr(pair, "__getitem__") or np.shape(pair) != (2,):
                raise InputError(f"{_EXPECTED}; {pair!r} is not a pair.")
    return [pair[0] for pair in pairs], [pair[1] for pair in pairs]
