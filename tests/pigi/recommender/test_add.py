import copy
import io

import numpy as np
import pandas as pd
import pytest

from pigi import InputError, Recommender
from tests.linkpred.io.helpers import format_biogrid
from tests.pigi.helpers import SMALL_SETTINGS, build_adjacency


def save_and_load(recommender, directory):
    recommender.save(directory)
    return Recommender.load(directory)


def test_new_user_is_searchable_immediately(people, messages):
    contacts = build_adjacency(zip(messages.source, messages.target, strict=True))
    template_user = min(user for user in contacts if len(contacts[user]) == 4)
    people.add([(1000, contact) for contact in contacts[template_user]])
    assert 1000 in people.similar(template_user, 5).candidate.tolist()
    assert 1000 in people.recommend(template_user, 30, horizon="long").candidate.tolist()


def test_disconnected_new_users_find_each_other(people):
    people.add([("x", "y"), ("y", "z")])
    assert people.users[[0, -1]].tolist() == ["0", "z"]
    assert people.similar("x", 1).candidate.tolist()[0] in ("y", "z")
    assert "z" in people.recommend("x").candidate.tolist()


def test_overlapping_rows_count_once_but_replies_count(people, messages):
    new_rows = pd.DataFrame({"source": [1, 1000], "target": [1000, 2], "time": messages.time.max() + 1})
    assert people.add(pd.concat([messages[-50:], new_rows])) == (1, 2, 50)
    expected = people.recommend(people.users)
    assert people.add(new_rows) == (0, 0, 2)
    pd.testing.assert_frame_equal(people.recommend(people.users), expected)
    replies = new_rows.assign(source=new_rows.target, target=new_rows.source)
    assert (people.add(replies), people.add(replies)) == ((0, 2, 0), (0, 0, 2))


def test_save_after_small_adds_preserves_results(people, tmp_path):
    for user in range(1000, 1010):
        people.add([(user, 399), (user, user - 700)])
    loaded = save_and_load(people, tmp_path)
    pd.testing.assert_frame_equal(loaded.recommend_for([], 500), people.recommend_for([], 500))
    pd.testing.assert_frame_equal(loaded.recommend(people.users), people.recommend(people.users))


def test_copy_is_independent_of_original(people):
    duplicate = copy.copy(people)
    people.add([(1000, 1), (1000, 2)])
    expected = people.recommend_for([1000, 2]), people.recommend(2)
    duplicate.add([(2000, 30), (2, 31)])
    duplicate.block(expected[1][["user", "candidate"]])
    pd.testing.assert_frame_equal(people.recommend_for([1000, 2]), expected[0], check_exact=True)
    pd.testing.assert_frame_equal(people.recommend(2), expected[1], check_exact=True)


def test_invalid_input_raises_and_changes_nothing(people):
    with pytest.raises(InputError, match=r"weight of 'b' and '2' is 1e\+13"):
        people.add(pd.DataFrame({"source": ["a", "b"], "target": [1, 2], "weight": [1, 1e13]}))
    with pytest.raises(InputError, match="bipartite is fixed at training"):
        people.add([(1, 2)], bipartite=True)
    assert not people.is_modified and people.users.tolist() == list(range(400))


@pytest.mark.parametrize("text", ["", "source,target,time\n"])
def test_empty_input_adds_nothing(people, text):
    assert people.add(io.StringIO(text)) == people.add([]) == people.add(pd.DataFrame()) == (0, 0, 0)


@pytest.mark.parametrize(
    ("start", "step", "last"), [(0, 400, 40_000.5), (45_000, 0.25, 45_026)], ids=["seconds", "days"]
)
def test_added_times_use_stored_unit(start, step, last):
    """In isolation, 40000.5 would be read as a spreadsheet day, and 45026 as seconds."""
    rows = pd.DataFrame({"source": range(101), "target": 200, "time": [*(start + step * np.arange(100)), last]})
    assert Recommender.fit(rows, settings=SMALL_SETTINGS).add(rows[-1:]) == (0, 0, 1)


@pytest.mark.parametrize("inferred_by", ["fit", "add"])
def test_inferred_date_order_is_stored(tmp_path, inferred_by):
    def create_row(date):
        return io.StringIO(f"source,target,time\n1,2,{date}\n")

    recommender = Recommender.fit(
        create_row("12/25/2023" if inferred_by == "fit" else "2023-12-25"), settings=SMALL_SETTINGS
    )
    if inferred_by == "add":
        recommender.add(create_row("12/26/2023"))
    recommender = save_and_load(recommender, tmp_path)
    assert recommender.add(create_row("01/02/2024")) == (0, 1, 0)
    assert recommender.add(create_row("2024-01-02")) == (0, 0, 1)


def test_add_defaults_to_training_columns(messages, tmp_path):
    log = messages[:20].rename(columns={"source": "a", "target": "b"}).assign(message=range(5000, 5020))
    log = log[["message", "a", "b", "time"]]
    recommender = save_and_load(Recommender.fit(log, columns="a,b,time", settings=SMALL_SETTINGS), tmp_path)
    contact = log.b[0]
    log[:1].assign(a=1000).to_csv(tmp_path / "same.csv", index=False)
    (tmp_path / "plain.csv").write_text(f"source,target\n1001,{contact}\n")
    for source in (tmp_path / "same.csv", tmp_path / "plain.csv", [(1002, contact)]):
        assert recommender.add(source) == (1, 1, 0)
    assert recommender.users[-3:].tolist() == [1000, 1001, 1002]


def test_add_defaults_to_training_id_separator(tmp_path):
    recommender = Recommender.fit(io.StringIO("source,target\na,b;c\n"), id_separator=";", settings=SMALL_SETTINGS)
    assert save_and_load(recommender, tmp_path).add(io.StringIO("source,target\nd,a;b\n")) == (1, 2, 0)


def test_decimal_id_is_kept_only_if_stored_as_such(people):
    people.add([("250.0", "401.9"), ("428.0", "401.9")])
    assert people.add([("250.0", "428.0")]) == people.add([("250.0", "7")]) == people.add([("1.0", "2.0")]) == (0, 1, 0)
    assert "428.0" not in set(people.recommend("250.0", 500).candidate)


def test_gene_symbols_follow_their_users(tmp_path):
    def create_release(*pairs):
        return io.StringIO(format_biogrid("tab2", [(*pair, "physical", 9606, 9606) for pair in pairs]))

    recommender = Recommender.fit([(1, 2), (2, 3)], dim=8)
    recommender.save(tmp_path)
    assert recommender.add(create_release((1, 1), (2, 2), (3, 3))) == (0, 0, 0) and recommender.is_modified
    recommender.add(create_release((3, 44)))
    recommender = save_and_load(recommender, tmp_path)
    assert set(recommender.recommend("Abc44").candidate_symbol) == {"Abc1", "Abc2"}
    recommender.block([("Abc1", "Abc44")])
    assert recommender.recommend(44).candidate.tolist() == recommender.recommend("Abc44").candidate.tolist() == [2]
    recommender.remove("Abc44")
    recommender.add(create_release((3, 44), (1, 3)))
    assert recommender.recommend("Abc44", unknown="skip").empty
    recommender.save(tmp_path)
    assert b"Abc44" not in (tmp_path / "model.safetensors").read_bytes()


@pytest.mark.parametrize("use_fit", [True, False], ids=["fit", "add"])
@pytest.mark.parametrize(
    ("column", "positive", "negative", "options"),
    [
        ("type", "message", "Block", {}),
        ("type", "message", "shun", {"negative_types": "Shun"}),
        ("rating", 4, -10, {}),
        ("weight", 2, -1, {}),
    ],
)
def test_negative_rows_become_blocks(tmp_path, use_fit, column, positive, negative, options):
    def create_rows(*rows):
        return pd.DataFrame(rows, columns=["source", "target", column])

    rows = create_rows(("a", "b", positive), ("b", "c", positive), ("c", "d", positive), ("a", "c", negative))
    recommender = Recommender.fit(
        rows if use_fit else [("a", "b")], settings=SMALL_SETTINGS, **options if use_fit else {}
    )
    if not use_fit:
        assert recommender.add(rows, **options) == (2, 3, 0)
    recommender = save_and_load(recommender, tmp_path)
    assert recommender.recommend("a").candidate.tolist() == ["d"]
    assert "a" not in recommender.similar("c").candidate.tolist()
    assert recommender.add(create_rows(("d", "b", negative))) == (0, 0, 0)
    assert recommender.unblock([("c", "a"), ("b", "d")]) == 2
    assert recommender.explain("a", "d").mutual_contacts == []
    assert sorted(recommender.recommend(["a", "b"]).candidate) == ["c", "d", "d"]


def test_overlapping_export_does_not_revert_unblock(people, messages):
    event = pd.DataFrame({"source": [1000], "target": [1], "time": [messages.time.max() + 9], "type": ["block"]})
    people.add(event)
    assert people.unblock([(1, 1000)]) == 1
    people.add(pd.concat([event, event.assign(type="unblock", time=event.time + 1)]))
    assert 1 in people.recommend(1000, 500).candidate.tolist()
    people.add(event.assign(time=event.time + 2))
    assert 1 not in people.recommend(1000, 500).candidate.tolist()
