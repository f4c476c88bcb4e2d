"""A change applies completely or not at all, wherever an exception is raised."""

import numpy as np
import pytest
from scipy.sparse import csr_array

from pigi.index import GraphIndex, IndexSettings
from tests.interrupts import run_with_interrupt
from tests.pigi.index.oracles import generate_low_rank

VECTORS = generate_low_rank(1000, 16, 6)
VECTORS[1:600:10] = VECTORS[:600:10] + np.float32(1e-4)  # groups, whose heads a removal replaces
MAX_INTERRUPT_COUNT = 50


def add_with_full_affinity(index, vectors):
    index.add(vectors, csr_array(np.full((len(vectors), 500), 0.5)))


CHANGES = {
    "add": lambda index: index.add(np.vstack([VECTORS[500:512], VECTORS[100:103]])),
    "add with reallocation": lambda index: add_with_full_affinity(index, VECTORS[500:800]),
    "add with recalibration": lambda index: index.add(VECTORS[500:540] + 50),
    "add with rebuild": lambda index: index.add(VECTORS[480:]),
    "replace": lambda index: index.replace([20, 21, 30], VECTORS[700:703]),
    "replace with consolidation": lambda index: index.replace(range(20, 200, 4), VECTORS[700:745]),
    "remove": lambda index: index.remove([20, 31]),
    "remove with compaction": lambda index: index.remove(range(20, 260, 3)),
    "serialization": lambda index: index.to_arrays(),
}


def capture_state(index):

    return index.to_arrays() | {"results": index.search(VECTORS[:20], pool=10)}


@pytest.mark.parametrize("name", CHANGES)
def test_exception_at_any_line_leaves_old_or_new_index(name):
    built_index = GraphIndex.build(VECTORS[:500], IndexSettings(degree=6, build_pool=16, pool=60))
    built_index.remove(range(5))
    arrays, change = built_index.to_arrays(), CHANGES[name]

    def create_index():
        """It has free slots, deleted slots and a prepared fast path."""
        index = GraphIndex.from_arrays(arrays)
        index.remove([7, 10])
        index.search(VECTORS[0], pool=10)
        return index

    old_arrays, new_index = capture_state(create_index()), create_index()
    change(new_index)  # compiles the kernels outside the trace
    new_arrays, index = capture_state(new_index), create_index()
    line_count, outcomes = run_with_interrupt(lambda: change(index)), set()
    for line_number in np.unique(np.linspace(1, line_count, MAX_INTERRUPT_COUNT).astype(int)):
        index, exception_type = create_index(), (KeyboardInterrupt, MemoryError)[line_number % 2]
        run_with_interrupt(lambda index=index: change(index), line_number, exception_type)
        actual_arrays = capture_state(index)
        is_applied = not np.array_equal(actual_arrays["vectors"], old_arrays["vectors"])
        np.testing.assert_equal(actual_arrays, new_arrays if is_applied else old_arrays, f"line {line_number}")
        outcomes.add(is_applied)
    assert outcomes == ({False} if name == "serialization" else {False, True})
