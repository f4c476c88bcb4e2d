import pickle
import re
import time

import pandas as pd
import pytest

from pigi import InputError, Recommender
from tests.pigi.helpers import SMALL_SETTINGS, build_adjacency


def create_rows(*rows):
    return pd.DataFrame(rows, columns=["source", "target", "time"])


def test_saved_files_hold_no_id_or_vector_of_removed_user(people, messages, tmp_path):
    rows = create_rows(("secret-name", 3, messages.time.max()), (8, "secret-name", messages.time.max()))
    people.add(rows)
    people.block([("secret-name", 9), ("secret-name", 10)])
    people.unblock([("secret-name", 10)])
    people.save(tmp_path)
    traces = b"secret-name", people.embeddings[-1].tobytes()

    def is_stored(trace):
        return any(trace in path.read_bytes() for path in tmp_path.iterdir())

    assert all(map(is_stored, traces))
    people.remove("secret-name")
    people.add(rows.assign(type=["block", "message"]))
    people.save(tmp_path)
    assert not any(map(is_stored, traces))


def test_removed_users_are_excluded_before_compaction(people, messages):
    contacts = build_adjacency(zip(messages.source, messages.target, strict=True))
    hub = max(contacts, key=lambda user: len(contacts[user]))
    user, candidate = sorted(contacts[hub] - {7})[:2]
    people.remove(hub)
    people.remove([7])
    people.add([(user, new_user) for new_user in range(1000, 1040)])  # merges the delta log
    live_users = {*contacts, *range(1000, 1040)} - {hub, 7}
    assert set(people.users) == live_users and len(people.embeddings) == len(live_users)
    assert set(people.similar(user, 500).candidate) == live_users - {user}
    assert set(people.recommend(1000, 500, allow=[hub, 7, candidate]).candidate) == {candidate}
    popular = people.recommend_for([hub], 500)
    assert set(popular.candidate) == live_users and popular.score.sum() == pytest.approx(1)
    assert not re.search(rf"\b(body|head)={hub},", repr(explanation := people.explain(user, candidate)))
    assert hub not in explanation.mutual_contacts
    assert set(people.recommend(list(contacts), 1, unknown="skip").user) == set(contacts) - {hub, 7}
    for method in (people.recommend, people.similar, people.remove):
        with pytest.raises(InputError, match="Unknown user"):
            method(hub)


def test_compaction_preserves_results(people):
    for user in (3, 150, 399):
        people.remove(user)
    users = people.users
    expected = people.recommend(users), people.similar(users), people.recommend_for([], 500)
    compacted = pickle.loads(pickle.dumps(people))
    actual = compacted.recommend(users), compacted.similar(users), compacted.recommend_for([], 500)
    pd.testing.assert_frame_equal(actual[0], expected[0])
    assert len(expected[1].merge(actual[1])) > 0.99 * len(expected[1])  # the index has repaired its links
    pd.testing.assert_frame_equal(actual[2], expected[2])


def test_unknown_id_is_logged_and_does_not_stop_removal(people, messages, caplog):
    people.remove([3, 5000, 40])
    assert "5000" in caplog.text and set(people.users) == set(range(400)) - {3, 40}
    assert people.add(create_rows((5000, 6000, messages.time.max()))) == (0, 0, 1)


def test_invalid_removal_raises(people):
    with pytest.raises(InputError, match=r"side must be .* got 1"):
        people.remove(3, side=1)
    with pytest.raises(InputError, match="all 400 users"):
        people.remove(people.users)
    people.remove([])
    assert not people.is_modified


@pytest.mark.parametrize("time_offset", [1, None], ids=["later time", "no time"])
def test_later_row_starts_new_user_without_earlier_rows(people, messages, time_offset):
    old_rows = messages.query("source == 7 or target == 7")
    people.remove(7)
    assert people.add(old_rows) == (0, 0, len(old_rows)) and 7 not in people.users
    assert people.add(create_rows((7, 399, messages.time.max() + 1)) if time_offset else [(7, 399)]) == (1, 1, 0)
    assert people.add(old_rows) == (0, 0, len(old_rows))
    assert set(people.recommend(7, 500).candidate) == set(range(400)) - {7, 399}


def test_live_log_skips_unexported_rows_from_before_removal():
    now = int(time.time())
    recommender = Recommender.fit(
        create_rows(("a", "b", now - 90_000), ("b", "c", now - 86_400)), settings=SMALL_SETTINGS
    )
    recommender.remove("c")
    assert recommender.add(create_rows(("c", "a", now - 60))) == (0, 0, 1)
    assert recommender.add(create_rows(("c", "a", now + 86_400))) == (1, 1, 0)


def test_untimed_model_skips_untimed_rows_of_removed_user():
    edges = [("a", "b"), ("b", "c"), ("c", "d"), ("c", "c")]
    recommender = Recommender.fit(edges, settings=SMALL_SETTINGS)
    recommender.remove("c")
    recommender.refit()
    assert recommender.add(edges) == (0, 1, 2) and recommender.add(edges[-1:]) == (0, 0, 0)
    assert recommender.add(create_rows(("c", "a", int(time.time()) + 86_400))) == (1, 1, 0)
    assert recommender.add([("c", "b")]) == (0, 1, 0)


def test_tombstone_digests_are_salted_per_model(model_dir):
    first, second = Recommender.load(model_dir), Recommender.load(model_dir)
    first.remove(7)
    second.remove(7)
    assert first._model.tombstones.digests.item() != second._model.tombstones.digests.item()
