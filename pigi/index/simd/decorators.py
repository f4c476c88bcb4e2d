"""The decorators of ``linkpred.runtime.jit``, with the options of the index's kernels."""

from collections.abc import Callable
from functools import partial
from typing import Any

from numba import typeof

from linkpred.runtime import jit

_FASTMATH = {"reassoc", "contract", "nsz"}

entry_point = partial(jit.kernel, fastmath=_FASTMATH, _nrt=False)  # cannot allocate, so it counts no references
subroutine = partial(jit.subroutine, fastmath=_FASTMATH)
inlined = partial(subroutine, forceinline=True)


def monomorphic_entry_point(function: Callable[..., Any]) -> Any:
    """Compile an entry point for the argument types of its first call, and never check them again.

    Numba's type dispatch on a ``ProximityGraph`` takes as long as a search. After the first call, the attribute
    ``compiled`` calls the kernel without this wrapper.
    """
    dispatcher = entry_point(function)

    def compile_and_call(*args: Any) -> Any:
        wrapper.compiled = dispatcher.compile(tuple(map(typeof, args)))
        return wrapper.compiled(*args)

    wrapper: Any = lambda *args: wrapper.compiled(*args)  # noqa: E731
    wrapper.compiled = compile_and_call
    return wrapper
