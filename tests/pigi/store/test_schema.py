import contextlib
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pigi import InputError, Recommender
from pigi.ranking.features import FEATURES
from pigi.store import directory as store
from pigi.store.schema import MODEL_FORMAT, deserialize_model, serialize_model
from tests.pigi.helpers import FORMAT_1_FIXTURES

LAYOUT_CHANGES = {
    "missing row": lambda array: array[:-1],
    "missing column": lambda array: array[..., :-1].copy(),
    "other dtype": lambda array: array.astype(bool),
    "extra axis": lambda array: array[:, None],
}


@pytest.fixture(scope="module")
def stored_form(tmp_path_factory):
    recommender, directory = Recommender.load(FORMAT_1_FIXTURES / "text_ids"), tmp_path_factory.mktemp("model")
    recommender.remove(["user 8", "user 9"])
    recommender.add([("user 1", "user 50"), ("user 2", "user 50")])
    recommender.block([("user 1", "user 60")])
    recommender.save(directory)
    return MODEL_FORMAT.read_file(directory / store.MODEL_FILE, lambda *contents: contents)


def load_contents(directory, metadata, arrays):
    """Load a file with a valid checksum over arbitrary contents."""
    MODEL_FORMAT.write_file(directory / store.MODEL_FILE, metadata, arrays)
    return Recommender.load(directory)


def replace_last_value(array, value):
    array = array.copy()
    array.reshape(-1)[-1:] = np.array(value).astype(array.dtype)
    return array


def test_stored_keys_match_format_2(stored_form):
    log_keys = "source target time count direction type"
    expected = {
        "users": "ids handles",
        "settled": f"{log_keys} tick",
        "recent": log_keys,
        "stream": "start stop activity edge_table user_counts user_ticks pair_keys pair_counts pair_ticks "
        "ranked_users ranking_keys counters",
        "senders": "basis first_hop value key",
        "ranker": "linear hidden context offset second second_offset out retrieval_rate",
        "blocks": "pairs",
        "tombstones": "salt digests cutoffs",
    }
    metadata, arrays = stored_form
    assert MODEL_FORMAT.version == 2
    assert set(metadata) == {"timed", "duration", "live", "settings", "input", "ranker_features", "ranker_context"}
    actual = {key for key in arrays if not key.startswith(("network/", "index/"))}
    assert actual == {f"{prefix}/{key}" for prefix, keys in expected.items() for key in keys.split()}


def test_ranker_features_are_matched_by_name_and_default_to_zero(stored_form, tmp_path):
    metadata, arrays = stored_form
    zeroed = {
        key: arrays[key] * (np.arange(len(FEATURES)) > 0).astype(np.float32)
        for key in ("ranker/linear", "ranker/hidden")
    }
    expected = load_contents(tmp_path, metadata, arrays | zeroed).recommend("user 1")
    reordered = {key: arrays[key][..., :0:-1] for key in zeroed}
    metadata = metadata | {"ranker_features": metadata["ranker_features"][:0:-1]}
    pd.testing.assert_frame_equal(load_contents(tmp_path, metadata, arrays | reordered).recommend("user 1"), expected)


def test_inconsistent_contents_with_valid_checksum_raise(stored_form, tmp_path):
    metadata, arrays = stored_form
    load_contents(tmp_path, metadata, arrays)
    keys = [
        f"stream/{key}"
        for key in ("start", "stop", "user_ticks", "pair_keys", "pair_ticks", "ranked_users", "counters")
    ]
    keys += ["settled/source", "settled/tick", "users/handles"]
    changes = [(key, replace_last_value(arrays[key], value)) for key in keys for value in (-2, 10**6)]
    prefixes = "users/handles", "stream", "settled", "recent", "ranker", "senders", "tombstones/d", "tombstones/c"
    changes += [
        (key, change_layout(array))
        for key, array in arrays.items()
        for change_layout in LAYOUT_CHANGES.values()
        if array.size > 1 and key.startswith(prefixes)
    ]
    for key, array in changes:
        with pytest.raises(InputError, match="damaged"):
            load_contents(tmp_path, metadata, arrays | {key: array})
    for invalid_metadata in [
        [],
        {},
        metadata | {"settings": {"seed": 0}},
        metadata | {"ranker_features": ["x"] * len(FEATURES)},
    ]:
        with pytest.raises(InputError, match="damaged"):
            load_contents(tmp_path, invalid_metadata, arrays)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@settings(max_examples=120)
@given(st.data())
def test_any_altered_model_raises_or_works(stored_form, tmp_path_factory, data):
    metadata, arrays = stored_form[0], dict(stored_form[1])
    key = data.draw(st.sampled_from(sorted(key for key in arrays if arrays[key].ndim)))
    change = data.draw(st.sampled_from([*LAYOUT_CHANGES, "missing", -1, 0, 117, 118, 2**31 - 1, np.nan, np.inf]))
    array = arrays.pop(key)
    if change != "missing":
        arrays[key] = LAYOUT_CHANGES[change](array) if change in LAYOUT_CHANGES else replace_last_value(array, change)
    with contextlib.suppress(InputError):
        recommender = load_contents(tmp_path_factory.getbasetemp(), metadata, arrays)
        recommender.add([("new", recommender.users[0]), recommender.users[1:3]])
        recommender.remove(recommender.users[3])
        assert set(recommender.recommend(recommender.users[-3:]).candidate) <= set(recommender.users)


def test_serialization_round_trip_is_exact(stored_form):
    metadata, arrays = stored_form
    new_metadata, new_arrays = serialize_model(
        deserialize_model(metadata, {key: x.copy() for key, x in arrays.items()})
    )
    np.testing.assert_equal((json.loads(json.dumps(new_metadata)), new_arrays), stored_form)


def test_save_of_inconsistent_model_keeps_stored_one(stored_form, tmp_path):
    load_contents(tmp_path, *stored_form)
    model = store.load_model(tmp_path)
    model.engine.index.remove(model.engine.index_ids[:1])
    with pytest.raises(InputError, match=r"not saved.*index ids"):
        Recommender(model).save(tmp_path, overwrite=True)
    assert len(Recommender.load(tmp_path).users) == len(model.ids)
