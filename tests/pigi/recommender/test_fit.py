from dataclasses import replace
from itertools import combinations

import networkx as nx
import numpy as np
import pandas as pd
import pytest

from pigi import InputError, Recommender
from pigi.settings import ModelSettings, QNBNSettings
from tests.pigi.helpers import SMALL_SETTINGS


def test_refit_equals_fit_on_remaining_rows(people, messages):
    new_rows = pd.DataFrame({"source": [-5, -5], "target": [1, 2], "time": messages.time.max() + 1})
    people.add(new_rows)
    people.remove([7])
    people.refit()
    remaining_rows = pd.concat([messages, new_rows]).query("source != 7 and target != 7")
    self_loops = pd.DataFrame({"source": people.users, "target": people.users, "time": messages.time[0]})
    expected = Recommender.fit(pd.concat([remaining_rows, self_loops]), settings=SMALL_SETTINGS)
    np.testing.assert_array_equal(people.embeddings, expected.embeddings)


def test_two_sided_model_separates_sides(messages):
    posts = messages.assign(target=messages.target % 60)
    recommender = Recommender.fit(posts, bipartite=True, settings=SMALL_SETTINGS)
    recommender.add([(1000, 7), (1000, 61), (7, 7)])
    forums = set(posts.target) | {61}
    assert set(recommender.recommend(1000, 500).candidate) == forums - {7, 61}
    assert set(recommender.recommend_for([7], 500).candidate) == forums - {7}
    assert sorted(recommender.similar(1000, 500).candidate) == sorted(set(posts.source) | {7})
    assert set(recommender.similar(1000, allow=[7, 8, 9], block=[(9, 1000)]).candidate) == {7, 8}

    recommender.block([(1000, 8), (9, 1000), (1000, 10)])
    assert set(recommender.recommend(1000, 500, block=[(11, 1000)]).candidate) == forums - {7, 61, 8, 10}
    assert 8 in recommender.similar(1000, 500).candidate.tolist()
    recommender.remove([61, 8], side=1)
    assert recommender.unblock([(1000, 8), (1000, 10)]) == 1
    assert set(recommender.recommend(1000, 500).candidate) == forums - {7, 61, 8}
    old_rows = pd.DataFrame({"source": [8, 1000], "target": [7, 8], "time": posts.time.min() - 1})
    assert recommender.add(old_rows) == (0, 1, 1)


def test_friends_are_contacts(messages):
    recommender = Recommender.fit(messages, friends=[("ann", 1), ("ann", "bob")], settings=SMALL_SETTINGS)
    assert recommender.users.tolist() == sorted([*map(str, range(400)), "ann", "bob"])
    assert not {"1", "bob"} & set(recommender.recommend("ann", 500).candidate)
    assert recommender.explain("bob", 1).mutual_contacts == ["ann"]
    recommender.add([("cy", "dee")])
    recommender.remove("bob")
    assert recommender.add([("ann", "bob")]) == (0, 0, 1)


@pytest.mark.parametrize(
    "change",
    [
        {"model": ModelSettings(kind="paper", dim=16)},
        {"qnbn": QNBNSettings(rules=0)},
        {"qnbn": QNBNSettings(literal=True, support=2, confidence=0.1)},
    ],
)
def test_model_variants_support_all_calls_without_times(messages, tmp_path, change):
    Recommender.fit(messages[["source", "target"]], settings=replace(SMALL_SETTINGS, **change)).save(tmp_path)
    recommender = Recommender.load(tmp_path)
    recommender.add([(1000, 1), (1001, 1002)])
    recommender.remove(1)
    for table in (recommender.recommend([1000, 1001]), recommender.recommend_for([2, 3], 30)):
        assert len(table) == 30
        assert np.isfinite(table.score).all()


@pytest.mark.parametrize("row_count", [1, 2, 3, 8, 30])
def test_fit_on_tiny_log(row_count):
    path_graph = pd.DataFrame({"from": range(row_count), "to": range(1, row_count + 1), "time": range(row_count)})
    recommender = Recommender.fit(path_graph, settings=SMALL_SETTINGS)
    assert sorted(recommender.recommend(0, 50).candidate) == list(range(2, row_count + 1))


def test_fit_with_fewer_users_than_candidate_slots():
    settings = replace(SMALL_SETTINGS, trainer=replace(SMALL_SETTINGS.trainer, cuts=6))
    recommender = Recommender.fit(list(nx.karate_club_graph().edges), seed=np.int64(1), settings=settings)
    assert len(recommender.recommend(11)) == 15


def test_times_are_ignored_only_if_constant(messages, caplog):
    Recommender.fit(messages[:100], friends=list(combinations(range(120), 2)), settings=SMALL_SETTINGS)
    assert "times are not used" not in caplog.text
    Recommender.fit(messages[:100].assign(time=1.6e9), settings=SMALL_SETTINGS)
    assert "times are not used" in caplog.text


@pytest.mark.parametrize(
    ("interactions", "arguments", "message"),
    [
        ([(1, 1)], {}, "no interaction"),
        (pd.DataFrame([(1, 2, 0), (2, 3, 17)]), {}, r"no time was found.*columns"),
        ([(1, 2)], {"dim": 0}, "dim.*got 0"),
        ([(1, 2)], {"settings": {"dim": 8}}, r"settings must be .*got \{"),
        ([(1, 2)], {"negative_types": ["flag"]}, "negative_types.*no type column"),
        ([(1, 2)], {"negative_types": [None]}, "negative_types must be"),
    ],
)
def test_invalid_fit_input_raises(interactions, arguments, message):
    with pytest.raises(InputError, match=message):
        Recommender.fit(interactions, **arguments)
