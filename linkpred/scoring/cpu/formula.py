"""An index's formula inside a kernel.

The formula is compiled separately and called through a function pointer, so one set of kernels serves every index,
and a user-defined formula compiles in a fraction of a second.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numba
import numpy as np

from linkpred import indices
from linkpred.runtime.errors import InputError
from linkpred.runtime.intrinsics import call_function_pointer
from linkpred.runtime.jit import kernel

SIGNATURE = "float64(float64, float64, float64)"


class Formula(NamedTuple):
    address: int  # of the compiled function; 0 if the score is the sum itself
    both_ways: bool  # take the larger of the two directions
    is_bounded: bool  # whether the formula has a finite upper bound for a given sum
    is_monotone: bool  # whether it is a monotone formula of the unweighted count of common neighbors
    best_degree: float  # the candidate degree that maximizes the formula
    row_degree: np.ndarray
    column_degree: np.ndarray


@cache  # also keeps the machine code alive
def compile_formula(formula: Callable[..., Any]) -> Any:
    # A user-defined formula may read globals, whose values Numba's disk cache would freeze.
    is_built_in = getattr(formula, "__module__", None) == indices.__name__
    try:
        try:
            return numba.cfunc(SIGNATURE, error_model="numpy", cache=is_built_in)(formula)
        except RuntimeError:  # no cache directory is writable
            return numba.cfunc(SIGNATURE, error_model="numpy")(formula)
    except (numba.core.errors.NumbaError, TypeError) as error:
        raise InputError(
            "The index's formula must take (shared, dx, dy) and return a number, using only arithmetic "
            f"and the functions of math or NumPy, got {formula!r}. Numba reports: {error}"
        ) from error


@kernel(_nrt=False, forceinline=True)
def evaluate_formula(formula: Formula, shared: float, dx: float, dy: float) -> float:
    if not formula.address:
        return shared
    score = call_function_pointer(formula.address, shared, dx, dy)
    return np.fmax(score, call_function_pointer(formula.address, shared, dy, dx)) if formula.both_ways else score


@kernel(_nrt=False, forceinline=True)
def compute_upper_bound(formula: Formula, shared: float, dx: float, best_degree: float) -> float:
    """Bound the score of any candidate whose sum is at most ``shared`` and whose degree is no better."""
    return evaluate_formula(formula, shared, dx, max(shared, best_degree)) if formula.is_bounded else np.inf


@kernel
def compute_row_upper_bounds(formula: Formula, sums: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return an upper bound on the scores of each row, given one on its sums."""
    upper_bounds = np.empty(len(rows))
    for i, x in enumerate(rows):
        upper_bounds[i] = (
            compute_upper_bound(formula, sums[i], formula.row_degree[x], formula.best_degree) if sums[i] > 0 else 0.0
        )
    return upper_bounds
