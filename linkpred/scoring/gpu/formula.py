"""Translation of an index's formula to the source of a CuPy device function.

The formula is traced, not parsed: CuPy's compiler cannot read a lambda that was typed at a prompt or that shares a
line with another, rejects ``np.where``, and treats float literals as single precision.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

# Maps a NumPy ufunc to the CuPy ufunc that computes it on float64 operands. Booleans are traced as 0.0 and 1.0.
CUPY_UFUNC_NAMES = {
    getattr(np, name): name
    for name in """
        add subtract multiply true_divide floor_divide remainder power negative absolute square reciprocal sqrt cbrt
        hypot exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan arctan2 sinh cosh tanh arcsinh
        floor ceil rint trunc minimum maximum fmin fmax less less_equal greater greater_equal equal not_equal
        logical_and logical_or logical_not
    """.split()  # noqa: SIM905
} | {np.bitwise_and: "logical_and", np.bitwise_or: "logical_or", np.invert: "logical_not"}


class _TracedValue(NDArrayOperatorsMixin):
    """A float64 operand that records the operations applied to it as Python source."""

    def __init__(self, source: str) -> None:
        self.source = source

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, out: Any = None) -> _TracedValue:
        """``out`` comes from augmented assignment, which rebinds a scalar and so needs no mutation."""
        arguments = ", ".join(map(_format_operand, operands))
        return _TracedValue(f"cupy.float64(cupy.{CUPY_UFUNC_NAMES[ufunc]}({arguments}))")

    def __array_function__(self, function: Any, types: Any, operands: Any, keywords: Any) -> Any:
        if function is not np.where:
            return NotImplemented
        condition, if_true, if_false = map(_format_operand, operands)
        return _TracedValue(f"({if_true} if {condition} else {if_false})")

    def __bool__(self) -> bool:
        raise TypeError("A traced value cannot be the condition of a branch.")


def _format_operand(operand: Any) -> str:
    return operand.source if isinstance(operand, _TracedValue) else f"cupy.float64('{float(operand)}')"


@cache
def trace_formula(formula: Callable[..., Any] | None) -> str | None:
    """Return ``formula`` as an expression in ``shared``, ``dx`` and ``dy``, or None if it cannot run on a GPU."""
    try:
        return _format_operand(formula(*map(_TracedValue, ("shared", "dx", "dy")))) if formula else "shared"
    except Exception:  # user code, which has compiled for the CPU: any failure means an unsupported operation
        return None
