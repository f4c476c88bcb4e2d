import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pigi import InputError, Recommender
from tests.pigi.helpers import build_adjacency, group_candidates

user_sets = st.sets(st.integers(0, 420))


@pytest.fixture(scope="module")
def contacts(messages):
    return build_adjacency(zip(messages.source, messages.target, strict=True))


@pytest.mark.parametrize("top", [1, 15, 10**9])
def test_lists_are_complete_sorted_and_exclude_contacts(people, contacts, top):
    table = people.recommend(people.users, top)
    assert list(table) == ["user", "rank", "candidate", "score"]
    for user, group in table.groupby("user"):
        non_contacts = set(people.users) - contacts[user] - {user}
        assert set(group.candidate) <= non_contacts
        assert group["rank"].tolist() == list(range(1, min(top, len(non_contacts)) + 1))
        assert group.candidate.is_unique
        assert group.score.is_monotonic_decreasing


def test_single_query_equals_batch(people):
    batch = group_candidates(people.recommend(people.users))
    assert all(people.recommend(str(user)).candidate.tolist() == batch[user] for user in range(0, 400, 7))
    assert people.recommend([]).empty and people.similar([]).empty


def test_similar_matches_exact_search(people):
    table, vectors = people.similar(people.users, 5), people.embeddings
    distances = np.linalg.norm(vectors[:, None] - vectors, axis=2)
    assert (table.user != table.candidate).all()
    np.testing.assert_allclose(table.distance, distances[table.user, table.candidate], atol=1e-5)
    assert (table.distance.to_numpy().reshape(-1, 5) <= np.sort(distances)[:, 5:6] + 1e-5).mean() > 0.98


@settings(max_examples=25)
@given(st.none() | user_sets, user_sets, user_sets, user_sets, user_sets)
def test_filters_leave_exactly_permitted_users(model_dir, contacts, allow, block, outgoing, incoming, stored):
    recommender = Recommender.load(model_dir)
    recommender.block([(user, 5) for user in stored])
    block_argument = [*block, *(("5", user) for user in outgoing), *((user, 5) for user in incoming)]
    permitted = set(recommender.users) & (set(recommender.users) if allow is None else allow) - block
    blocked_with_five = outgoing | incoming | stored
    expected = {5: permitted - blocked_with_five - {5}, 6: permitted - {6} - ({5} if 6 in blocked_with_five else set())}
    recommended = group_candidates(recommender.recommend([5, 6], 400, allow=allow, block=block_argument))
    similar = group_candidates(recommender.similar([5, 6], 400, allow=allow, block=block_argument))
    for user in (5, 6):
        assert set(recommended[user]) == expected[user] - contacts[user]
        assert set(similar[user]) == expected[user]


def test_similar_list_stays_full_when_nearest_users_are_blocked(people):
    nearest = group_candidates(people.similar([1, 2, 300], 60))
    people.block({1: nearest[1][:40], 2: nearest[2][:1]})
    actual = group_candidates(people.similar([1, 2, 300], 5, block=[(nearest[2][2], 2)]))
    assert actual == {1: nearest[1][40:45], 2: nearest[2][1:2] + nearest[2][3:7], 300: nearest[300][:5]}


@pytest.mark.parametrize("query", [Recommender.recommend, Recommender.similar])
def test_earlier_result_blocks_one_way_and_pairs_both_ways(people, query):
    first_page = query(people, 1, 3)
    candidate, pairs = first_page.candidate[0], first_page[["user", "candidate"]]
    for block in [first_page, pairs, pairs.to_numpy(), pairs.set_axis(["a", "b"], axis=1), {1: pairs.candidate}]:
        lists = group_candidates(query(people, [1, candidate], 400, block=block))
        assert set(lists[1]).isdisjoint(pairs.candidate)
        assert (1 in lists[candidate]) == (block is first_page)


def test_anonymous_user_can_block_earlier_result_but_no_pairs(people):
    first_page = people.recommend_for([1])
    assert set(people.recommend_for([1], block=first_page).candidate).isdisjoint(first_page.candidate)
    with pytest.raises(InputError, match="block must be a list of ids"):
        people.recommend_for([1], block=[(1, 2)])


def test_uuid_objects_are_ids_in_every_argument(people):
    user, contact, candidate = (uuid.uuid5(uuid.NAMESPACE_DNS, name) for name in "abc")
    people.add([(user, contact), (contact, candidate)])
    assert people.recommend(user, allow=candidate).candidate.tolist() == [str(candidate)]
    for block in [candidate, [candidate], [(candidate, user)], {user: candidate}, pd.Series([candidate])]:
        assert people.recommend(user, allow=[candidate], block=block).empty
    assert people.block((user, candidate)) == 1
    assert people.similar(user, allow=[candidate]).empty


def test_unknown_user_policies(people):
    with pytest.raises(InputError, match="Unknown user: 'zed'"):
        people.recommend([1, "zed"])
    assert set(people.recommend([1, "zed"], unknown="skip").user) == {1}
    popular = people.recommend_for(["unknown"], 6)
    assert set(popular.basis) == {"popular"}
    people.block([("zed", popular.candidate[2])])
    block = [("zed", popular.candidate[0]), (popular.candidate[1], "zed")]
    table = people.recommend([1, "zed"], 3, unknown="popular", block=block)
    assert table.user.tolist() == [1] * 3 + ["zed"] * 3
    assert table.basis.tolist() == ["contacts"] * 3 + ["popular"] * 3
    assert table.candidate.tolist()[3:] == popular.candidate.tolist()[3:]


@pytest.mark.parametrize(
    "arguments", [{"top": 0}, {"top": 2.5}, {"unknown": "guess"}, {"block": [(1, 2, 3)]}, {"block": [(1, [2, 3])]}]
)
def test_invalid_argument_raises(people, arguments):
    with pytest.raises(InputError, match=next(iter(arguments))):
        people.recommend(1, **arguments)


def test_anonymous_user_is_ranked_like_new_user_and_not_stored(people):
    table = people.recommend_for([3, 8, 21, "unknown"])
    assert set(table.basis) == {"contacts"}
    assert len(people.users) == 400
    assert people.add([(1000, 3), (1000, 8), (1000, 21)]) == (1, 3, 0)
    assert len(set(table.candidate) & set(people.recommend(1000).candidate)) >= 10
    assert not {3, 8, 21} & set(table.candidate)


def test_explanation_omits_third_party_counts_and_blocked_users(people):
    rows = [("ann", "bob", 1), ("bob", "cy", 98765), ("ann", "dee", 1), ("dee", "cy", 1)]
    people.add(pd.DataFrame(rows, columns=["source", "target", "count"]))
    explanation = people.explain("ann", "cy")
    assert sorted(explanation.mutual_contacts) == ["bob", "dee"]
    assert "98765" not in f"{explanation} {explanation!r}".replace(",", "")
    people.block([("dee", "ann")])
    assert "bob" in repr(people.explain("ann", "cy")) and "dee" not in repr(people.explain("ann", "cy"))
    people.block([("cy", "ann")])
    assert people.explain("ann", "cy").probability == 0 and "bob" not in repr(people.explain("ann", "cy"))


def test_queries_are_safe_during_changes(people):
    def change_model():
        for user in range(1000, 1060):
            people.add([(user, user - 1000), (user, 5)])
            people.block([(user, 7)])
        people.remove(range(1000, 1010))

    with ThreadPoolExecutor(4) as pool:
        writer = pool.submit(change_model)
        row_counts = list(pool.map(lambda user: len(people.recommend(user)) + len(people.similar(user)), range(400)))
        writer.result()
    assert set(row_counts) == {30}
    assert len(people.users) == 450
