"""Injection of an exception at a chosen line of the project's code."""

import sys
from contextlib import suppress


def run_with_interrupt(function, line_number=0, exception_type=KeyboardInterrupt):
    """Call ``function()`` and raise at its ``line_number``-th executed project line (0: never).

    Returns the number of lines executed. The exception stays referenced, as in an interactive session, so that no
    cleanup happens by garbage collection.
    """
    line_count = 0

    def trace_lines(frame, event, _):
        nonlocal line_count
        if not frame.f_globals.get("__name__", "").startswith(("pigi.", "linkpred.")):
            return None
        if event == "line" and (line_count := line_count + 1) == line_number:
            run_with_interrupt.last_exception = exception_type()
            raise run_with_interrupt.last_exception
        return trace_lines

    previous_trace = sys.gettrace()
    sys.settrace(trace_lines)
    try:
        with suppress(*([exception_type] if line_number else [])):
            function()
    finally:
        sys.settrace(previous_trace)
    return line_count
