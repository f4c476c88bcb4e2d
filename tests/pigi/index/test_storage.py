import copy
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from linkpred.runtime.errors import InputError
from pigi.index import GraphIndex, IndexSettings
from pigi.index.storage import FORMAT
from tests.pigi.index.oracles import find_reachable_ids, generate_low_rank, measure_recall

FORMAT_1_DIRECTORY = Path(__file__).parents[2] / "fixtures" / "format_1"
SETTINGS = IndexSettings(degree=12, angle=55, pool=17)
VECTORS = np.vstack([generate_low_rank(700), generate_low_rank(700)[:100], generate_low_rank(3) * 100])


@pytest.fixture(scope="module")
def index():
    index = GraphIndex.build(VECTORS, SETTINGS, seed=3)
    index.remove(range(50, 70))
    index.replace([1, 2], -VECTORS[1:3])
    return index


@pytest.mark.parametrize("name", ["index_8_dimensions", "index_96_dimensions"])
def test_format_1_index_returns_stored_results_and_accepts_changes(name, tmp_path):
    index, expected = (
        GraphIndex.load(FORMAT_1_DIRECTORY / name / "vectors.index"),
        np.load(FORMAT_1_DIRECTORY / name / "expected.npz"),
    )
    index.save(tmp_path / "index")
    for variant in (index, GraphIndex.load(tmp_path / "index")):
        assert variant.settings == IndexSettings()
        np.testing.assert_array_equal(variant.ids, expected["ids"])
        np.testing.assert_array_equal(variant.vectors(variant.ids)[:, 0], expected["first_coordinates"])
        ids, distances = variant.search(expected["queries"], k=5)
        np.testing.assert_array_equal(ids, expected["neighbor_ids"])
        np.testing.assert_allclose(distances, expected["distances"], rtol=1e-5)
        # The default search of so few vectors is an exact scan. This one uses the stored codes and links.
        assert np.mean(variant.search(expected["queries"], k=5, pool=30)[1][:, -1] == distances[:, -1]) >= 0.9
    assert index.add(expected["queries"])[0] > expected["ids"].max()
    assert measure_recall(index, dict(zip(index.ids, index.vectors(index.ids), strict=True)), expected["queries"]) == 1


def test_loaded_index_behaves_like_saved_index(index, tmp_path):
    index = copy.deepcopy(index)
    index.save(tmp_path / "index")
    loaded_index = GraphIndex.load(tmp_path / "index")
    assert loaded_index.settings == SETTINGS
    for variant in (index, loaded_index):
        assert variant.add(-VECTORS[:60])[0] == len(VECTORS)
        variant.remove(range(200, 260))
    np.testing.assert_equal(loaded_index.search(VECTORS), index.search(VECTORS))
    np.testing.assert_equal(loaded_index.to_arrays(), index.to_arrays())
    assert [path.name for path in tmp_path.iterdir()] == ["index"]


def test_file_shrinks_after_removals_and_ids_stay_valid(tmp_path):
    vectors, ids = generate_low_rank(4000), np.random.default_rng(0).permutation(4000)
    index = GraphIndex.build(vectors)
    for batch in np.split(ids[400:], 120):
        index.remove(batch)
    index.save(tmp_path / "reduced")
    GraphIndex.build(vectors[ids[:400]]).save(tmp_path / "rebuilt")
    assert (tmp_path / "reduced").stat().st_size < 1.2 * (tmp_path / "rebuilt").stat().st_size
    index = GraphIndex.load(tmp_path / "reduced")
    assert find_reachable_ids(index) == set(ids[:400])
    assert measure_recall(index, {int(id_): vectors[id_] for id_ in ids[:400]}, vectors[:100]) >= 0.99
    assert index.add(vectors[0]).tolist() == [4000]


def test_empty_index_round_trip(tmp_path):
    GraphIndex.build(VECTORS[:0]).save(tmp_path / "index")
    assert GraphIndex.load(tmp_path / "index").add(VECTORS[0]).tolist() == [0]


def test_missing_truncated_or_corrupt_file_raises(index, tmp_path):
    path = tmp_path / "index"
    with pytest.raises(InputError, match="Cannot read"):
        GraphIndex.load(path)
    index.save(path)
    contents = path.read_bytes()
    for invalid_contents in (contents[:-100], contents[:-1000] + bytes([contents[-1000] ^ 1]) + contents[-999:]):
        path.write_bytes(invalid_contents)
        with pytest.raises(InputError, match="damaged"):
            GraphIndex.load(path)


def test_save_does_not_overwrite_directory(index, tmp_path):
    (tmp_path / "directory").mkdir()
    with pytest.raises(InputError, match="Cannot save"):
        index.save(tmp_path / "directory")
    assert [path.name for path in tmp_path.iterdir()] == ["directory"]


def test_save_of_inconsistent_state_keeps_old_file(index, tmp_path):
    index = copy.deepcopy(index)
    index.save(tmp_path / "index")
    index._state.graph.links[index._state.graph.entries[0], 0] = 10**6
    with pytest.raises(InputError, match="link is out of range"):
        index.save(tmp_path / "index")
    assert len(GraphIndex.load(tmp_path / "index")) == len(index)


def test_newer_format_raises(index):
    with pytest.raises(InputError, match=f"format {FORMAT + 1}"):
        GraphIndex.from_arrays(index.to_arrays() | {"format": np.array([FORMAT + 1])})


def test_missing_or_empty_array_raises(index):
    arrays = index.to_arrays()
    for key in arrays:
        with pytest.raises(InputError, match=f"{key} is missing"):
            GraphIndex.from_arrays({other_key: array for other_key, array in arrays.items() if other_key != key})
        if key not in ("outlier_slots", "unverified_ids"):
            with pytest.raises(InputError, match="damaged"):
                GraphIndex.from_arrays(arrays | {key: arrays[key][:0]})


@settings(max_examples=200)
@given(st.data())
def test_altered_arrays_raise_or_are_memory_safe(index, data):
    arrays = index.to_arrays()
    array = arrays[data.draw(st.sampled_from(sorted(key for key in arrays if arrays[key].size)))].reshape(-1)
    value = data.draw(st.sampled_from([-2, -1, 0, 1, 5, 64, 802, 803, 10**7]))
    array[data.draw(st.integers(0, len(array) - 1))] = np.array(value).astype(array.dtype)
    with suppress(InputError):
        altered_index = GraphIndex.from_arrays(arrays)
        altered_index.add(-VECTORS[:5])
        altered_index.remove(range(20))
        assert set(altered_index.search(VECTORS[:50])[0].ravel()) <= set(altered_index.ids)
