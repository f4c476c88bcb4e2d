"""A read-write lock that no interrupt can leave held."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from sys import _getframe
from types import FrameType
from typing import Any

MIN_POLL_SECONDS, MAX_POLL_SECONDS = 2e-5, 2e-3


class ReadWriteLock:
    """Admits any number of readers or one writer, in order of arrival. It is not reentrant.

    KeyboardInterrupt can skip any cleanup code, ``__exit__`` included. So the lock is held by a stack frame, and a
    waiter discards the entry of a frame that has ended. Use ``reading`` and ``writing`` directly in a ``with``
    statement: under an ``ExitStack``, the acquiring frame ends at once.

    Example:
        >>> lock = ReadWriteLock()
        >>> with lock.writing():
        ...     print(lock.try_read(abs, -1))
        None
        >>> lock.try_read(abs, -1)
        1
    """

    def __init__(self) -> None:
        self._queue: dict[FrameType, None] = {}  # the holders and waiters, as an ordered set
        self._writers: set[FrameType] = set()
        self._read_guard, self._write_guard = _Guard(self, is_writer=False), _Guard(self, is_writer=True)

    def reading(self) -> AbstractContextManager[None]:
        """Return a context manager that holds the lock in shared mode."""
        return self._read_guard

    def writing(self) -> AbstractContextManager[None]:
        """Return a context manager that holds the lock exclusively."""
        return self._write_guard

    def try_read[Result](self, function: Callable[..., Result], *arguments: Any) -> Result | None:
        """Return ``function(*arguments)`` in shared mode, or None if a writer is queued. Faster than ``reading``."""
        try:
            self._queue[_getframe()] = None  # before the test: a writer that arrives later waits for this entry
            return None if self._writers else function(*arguments)
        finally:
            self._queue.pop(_getframe(), None)

    def _acquire_access(self, frame: FrameType, is_writer: bool) -> None:
        try:
            if is_writer:
                self._queue.pop(frame, None)  # in case this frame caught an interrupt that skipped its last release
                self._writers.add(frame)
            self._queue[frame] = None
            delay = MIN_POLL_SECONDS
            while (len(self._queue) > 1 if is_writer else self._writers) and self._is_blocked(frame, is_writer):
                time.sleep(delay)
                delay = min(1.25 * delay, MAX_POLL_SECONDS)
        except BaseException:
            self._release_access(frame)
            raise

    def _is_blocked(self, frame: FrameType, is_writer: bool) -> bool:
        """Return whether an earlier entry conflicts with that of ``frame``."""
        queue = list(self._queue)
        writers = set(filter(self._is_running, self._writers.copy()))
        return any(self._is_running(entry) if is_writer else entry in writers for entry in queue[: queue.index(frame)])

    def _is_running(self, frame: FrameType) -> bool:
        """Return whether ``frame`` is executing or suspended, and release its entry if not."""
        try:
            frame.clear()
        except RuntimeError:
            return True
        self._release_access(frame)
        return False

    def _release_access(self, frame: FrameType) -> None:
        self._writers.discard(frame)
        self._queue.pop(frame, None)


class _Guard:
    """Acquires and releases a lock for the frame that contains the ``with`` statement."""

    def __init__(self, lock: ReadWriteLock, is_writer: bool) -> None:
        self._lock, self._is_writer = lock, is_writer

    def __enter__(self) -> None:
        self._lock._acquire_access(_getframe(1), self._is_writer)

    def __exit__(self, *_: object) -> None:
        self._lock._release_access(_getframe(1))
