from types import SimpleNamespace

import numpy as np
import pytest

from linkpred.runtime.transaction import run_transaction


@pytest.mark.parametrize("is_committed", [False, True])
def test_exception_reverts_uncommitted_change(is_committed):
    state = SimpleNamespace(values=np.zeros(3), size=0)

    def change(undo_log):
        undo_log.record_attributes(state)
        for state.size in (1, 2):
            undo_log.record_rows([state.values], np.array([1]))
            state.values[1] = state.size
        undo_log.is_committed = lambda: is_committed
        raise MemoryError

    with pytest.raises(MemoryError):
        run_transaction(change)
    assert (state.size, state.values.tolist()) == ((2, [0, 2, 0]) if is_committed else (0, [0, 0, 0]))


def test_interrupted_rollback_step_is_repeated():
    calls = []

    def revert_step(name):
        calls.append(name)
        if len(calls) == 1:
            raise KeyboardInterrupt

    def change(undo_log):
        undo_log.record_call(revert_step, "first")
        undo_log.record_call(revert_step, "second")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_transaction(change)
    assert calls == ["second", "second", "first"]
