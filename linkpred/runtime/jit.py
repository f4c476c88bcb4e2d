"""Numba decorators with this project's options, and every use of Numba's private API."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numba.core.event
import numba.extending

from linkpred.runtime.installation import hash_module_sources

# Numba's annotations describe the code generator, not the function that kernels call.
intrinsic: Any = numba.extending.intrinsic


class _CompilationListener(numba.core.event.Listener):
    """Logs once why a first run is slow. Loading a kernel from the cache raises no event."""

    has_logged = False

    def on_start(self, event: Any) -> None:
        module_name = event.data["dispatcher"].py_func.__module__ or ""
        if not self.has_logged and module_name.startswith(("linkpred.", "pigi.")):
            self.has_logged = True
            logging.getLogger(__name__).info("Compiling kernels for this machine. Later runs use the cache.")

    def on_end(self, event: Any) -> None:
        """Abstract in Numba's base class."""


_compilation_listener = _CompilationListener()
numba.core.event.register("numba:compile", _compilation_listener)


def kernel(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Compile a cached function that releases the GIL; ``options`` are passed to ``numba.njit``."""
    if function is None:
        return lambda function: kernel(function, **options)
    options = {"nogil": True, "error_model": "numpy", "cache": True, "no_cfunc_wrapper": True, **options}
    try:
        dispatcher: Any = numba.njit(function, **options)
    except RuntimeError:  # no cache directory is writable
        return kernel(function, **options | {"cache": False})
    # Numba invalidates its cache when the kernel's own file changes, but not when a callee's file does. It
    # compares the version before it unpickles the index, whose argument types may have been renamed since.
    if options["cache"] and dispatcher is not function:  # they are identical under NUMBA_DISABLE_JIT
        cache_file = dispatcher._cache._cache_file
        cache_file._version += hash_module_sources(function.__code__.co_filename)
        cache_file._source_stamp = None  # a modification time, which the hash supersedes
    return dispatcher


def subroutine(function: Any, **options: Any) -> Any:
    """Compile a function that allocates nothing and that only kernels call. Integer arguments become int64.

    This shortens compilation: there is no Python wrapper, and no specialization per literal or integer width.
    """
    dispatcher = kernel(function, cache=False, _nrt=False, no_cpython_wrapper=True, **options)
    get_call_template = dispatcher.get_call_template

    def get_widened_template(argument_types: tuple[Any, ...], keywords: Any) -> Any:
        widened_types = (numba.int64 if isinstance(type_, numba.types.Integer) else type_ for type_ in argument_types)
        return get_call_template(tuple(widened_types), keywords)

    dispatcher.get_call_template = get_widened_template
    return dispatcher


@contextmanager
def expose_to_profiler(dispatchers: list[Any]) -> Iterator[None]:
    """Report calls of ``dispatchers`` to cProfile. Numba's own switch, an environment variable, is read at import."""
    for dispatcher in dispatchers:
        dispatcher._enable_sysmon = True
    try:
        yield
    finally:
        for dispatcher in dispatchers:
            dispatcher._enable_sysmon = False
