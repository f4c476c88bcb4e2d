import numpy as np
import pytest
from scipy.sparse import csr_array

from linkpred.runtime.errors import InputError
from pigi.index import GraphIndex, IndexSettings
from tests.pigi.index.oracles import generate_low_rank

VECTORS = generate_low_rank(500, 8)


def corrupt_batch(value):
    batch = VECTORS[:5].astype(np.float64)
    batch[2, 3] = value
    return batch


INVALID_CALLS = {
    "NaN": (lambda index: index.add(corrupt_batch(np.nan)), "row 2 contains nan"),
    "infinity": (lambda index: index.replace(range(5), corrupt_batch(-np.inf)), "row 2 contains -inf"),
    "too large for a float32": (lambda index: index.add(corrupt_batch(1e200)), "row 2"),
    "NaN query": (lambda index: index.search(corrupt_batch(np.nan)), "query in row 2"),
    "NaN in a single query": (lambda index: index.search(np.float32(corrupt_batch(np.nan)[2:3])), "query in row 0"),
    "NaN under a filter": (lambda index: index.search(np.float32(corrupt_batch(np.nan)), allow=[1]), "query in row 2"),
    "NaN in a build": (lambda index: GraphIndex.build(corrupt_batch(np.nan)), "row 2"),
    "wrong dimension": (lambda index: index.add(np.ones((2, 7))), "row 0 has 7 values.*dimension 8"),
    "wrong query dimension": (lambda index: index.search(np.ones((1, 9), np.float32)), "has 9 values"),
    "ragged rows": (lambda index: index.add([[0] * 8, [0] * 7]), "row 1 has 7 values"),
    "text": (lambda index: index.add([["a"] * 8]), "real numbers"),
    "three axes": (lambda index: index.search(np.ones((2, 2, 8), np.float32)), "shape"),
    "no dimension": (lambda index: GraphIndex.build(np.ones((3, 0))), "1 to 4,096"),
    "too many dimensions": (lambda index: GraphIndex.build(np.ones((3, 5000))), "1 to 4,096"),
    "k of 0": (lambda index: index.search(VECTORS, k=0), "k must be"),
    "frcallal k": (lambda index: index.search(VECTORS, k=1.5), "k must be"),
    "negative pool": (lambda index: index.search(VECTORS, pool=-1), "pool must be"),
    "mask for ids": (lambda index: index.search(VECTORS, allow=np.ones(500, bool)), "allow must be"),
    "unknown id": (lambda index: index.remove([3, 500]), "id 500"),
    "padding as an id": (lambda index: index.vectors([-1]), "id -1"),
    "replacing an unknown id": (lambda index: index.replace([1, 777], VECTORS[:2]), "id 777"),
    "repeated id": (lambda index: index.replace([4, 4], VECTORS[:2]), "id 4"),
    "too few vectors": (lambda index: index.replace([1, 2], VECTORS[:1]), "got 2 and 1"),
    "affinity with a wrong row count": (lambda index: index.add(VECTORS[:2], csr_array((3, 500))), "2 rows"),
    "affinity above 1": (lambda index: index.add(VECTORS[:2], csr_array([[0, 0.5], [2, 0]])), "row 1 contains 2"),
    "degree": (lambda index: IndexSettings(degree=1000), "index.degree should be"),
    "angle": (lambda index: IndexSettings(angle=float("nan")), "index.angle should be"),
    "settings": (lambda index: GraphIndex.build(VECTORS, {"degree": 8}), "settings must be"),
    "device": (lambda index: GraphIndex.build(VECTORS, device="tpu"), "Unknown device"),
}


@pytest.mark.parametrize("case", INVALID_CALLS)
def test_invalid_input_raises_and_changes_nothing(case):
    index, (call, message) = GraphIndex.build(VECTORS), INVALID_CALLS[case]
    expected_arrays = index.to_arrays()
    with pytest.raises(InputError, match=message):
        call(index)
    np.testing.assert_equal(index.to_arrays(), expected_arrays)


def test_removed_id_is_not_reused():
    index = GraphIndex.build(VECTORS)
    index.remove([7, 7])
    assert index.add(VECTORS[7]).tolist() == [500]
    with pytest.raises(InputError, match="id 7"):
        index.remove(7)


def test_affinity_for_unknown_ids_is_ignored():
    index, expected = GraphIndex.build(VECTORS), GraphIndex.build(VECTORS)
    index.add(-VECTORS[:1], csr_array(([0.9, 0.9], ([0, 0], [500, 10**6]))))
    expected.add(-VECTORS[:1])
    np.testing.assert_equal(index.to_arrays(), expected.to_arrays())
