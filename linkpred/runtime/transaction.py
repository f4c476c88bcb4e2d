"""All-or-nothing changes to objects in memory, by an undo log."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import numpy as np


class UndoLog:
    """The steps that revert a change. Record each before the write that it reverts.

    A step must be idempotent, and correct also if that write never happened.

    Attributes:
        is_committed: Set this before a final write that is atomic and cannot be reverted, to a test of whether that
            write has happened. If it has, an exception reverts nothing.
    """

    def __init__(self) -> None:
        self._steps: list[tuple[Callable[..., object], tuple[Any, ...]]] = []
        self.is_committed: Callable[[], bool] = lambda: False

    def record_call(self, function: Callable[..., object], *arguments: Any) -> None:
        """Call ``function(*arguments)`` on rollback."""
        self._steps.append((function, arguments))

    def record_attributes(self, *instances: object) -> None:
        """Rebind the attributes of ``instances`` to their current values on rollback."""
        for instance in instances:
            self.record_call(vars(instance).update, vars(instance).copy())

    def record_rows(self, arrays: Iterable[np.ndarray], rows: np.ndarray) -> None:
        """Restore ``array[rows]`` of each of ``arrays`` on rollback."""
        for array in arrays:
            self.record_call(array.__setitem__, rows, array[rows])

    def roll_back(self) -> None:
        """Run the steps, last first. A further Ctrl-C repeats the current step."""
        while self._steps:
            with suppress(KeyboardInterrupt):
                function, arguments = self._steps[-1]
                function(*arguments)
                self._steps.pop()


def run_transaction[Result](change: Callable[[UndoLog], Result]) -> Result:
    """Return ``change(undo_log)``. On any exception, including KeyboardInterrupt, roll back and raise it again.

    This is no context manager, since an interrupt can skip a Python ``__exit__``.

    Example:
        >>> values = np.zeros(3)
        >>> def change(undo_log):
        ...     undo_log.record_rows([values], np.array([1]))
        ...     values[1] = 7
        ...     raise KeyboardInterrupt
        >>> with suppress(KeyboardInterrupt):
        ...     run_transaction(change)
        >>> values.tolist()
        [0.0, 0.0, 0.0]
    """
    undo_log = UndoLog()
    try:
        return change(undo_log)
    except BaseException:
        if not undo_log.is_committed():
            undo_log.roll_back()
        raise
