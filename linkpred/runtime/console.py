"""Log messages, errors and progress bars of both commands, on standard error.

Only the standard library is imported at module level, so that ``--help`` is fast.
"""

import io
import logging
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from linkpred.runtime.errors import InputError

_CONTROL_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_PROGRESS_DELAY_SECONDS = 0.5


def escape_control_characters(text: str) -> str:
    """Escape the control characters in ``text``, so that an id cannot inject terminal sequences."""
    return _CONTROL_CHARACTERS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.capitalize()}: " if record.levelno >= logging.WARNING else ""
        lines = (prefix + record.getMessage()).split("\n")
        # sys.stderr is resolved per call, because a progress bar redirects it.
        print(*map(escape_control_characters, lines), sep="\n", file=sys.stderr)


_HANDLER = _StderrHandler()
_LOGGERS = [logging.getLogger("linkpred"), logging.getLogger("pigi")]


@contextmanager
def handle_cli_errors() -> Iterator[None]:
    """Log to standard error, and convert InputError and OSError to a message and exit status 1."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # pipes get UTF-8 in any locale, like files
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")
    previous_states = [(logger.level, logger.propagate, logger.handlers) for logger in _LOGGERS]
    for logger in _LOGGERS:
        logger.setLevel(logging.INFO)
        logger.propagate, logger.handlers = False, [_HANDLER]
    try:
        yield
    except BrokenPipeError:  # as in `| head`; the flush at exit would raise again
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise SystemExit(141) from None
    except (InputError, OSError) as error:
        _LOGGERS[0].error("%s", error)
        raise SystemExit(1) from None
    finally:
        for logger, (level, propagate, handlers) in zip(_LOGGERS, previous_states, strict=True):
            logger.setLevel(level)
            logger.propagate, logger.handlers = propagate, handlers


_progress_lock = threading.Lock()


@contextmanager
def show_progress(description: str, total: float | None) -> Iterator[Callable[[float], None]]:
    """Yield ``advance(amount)``, which any thread may call.

    The bar appears only inside ``handle_cli_errors``, on a terminal, after a short delay. Of nested bars,
    only the outermost appears.
    """
    if _HANDLER not in _LOGGERS[0].handlers or not sys.stderr.isatty() or not _progress_lock.acquire(blocking=False):
        yield lambda amount: None
        return

    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    progress_bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
    task = progress_bar.add_task(escape(escape_control_characters(description)), total=total)
    delay = threading.Timer(_PROGRESS_DELAY_SECONDS, progress_bar.start)
    delay.start()
    try:
        yield lambda amount: progress_bar.advance(task, amount)
    finally:
        delay.cancel()
        delay.join()
        progress_bar.live.stop()
        _progress_lock.release()
