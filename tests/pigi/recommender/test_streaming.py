import copy
import pickle
from collections import Counter

import numpy as np
import pandas as pd
import pytest

from pigi import InputError, Recommender
from pigi.settings import ModelSettings, Settings, TrainerSettings
from tests.pigi.helpers import SMALL_SETTINGS, build_adjacency, group_candidates

SETTINGS = Settings(ModelSettings(dim=8), TrainerSettings(max_steps=80, check_every=40, batch_size=32, cuts=2))


@pytest.fixture(scope="module")
def questions():
    """Each round has an ``ask``, an unrelated ``view``, and usually an ``answer`` to the target of the ``ask``."""
    rng, rows = np.random.default_rng(0), []
    for _ in range(1500):
        sender, receiver, viewer, viewed, answerer, other = rng.permutation(300)[:6].tolist()
        events = [(sender, receiver, "ask"), (viewer, viewed, "view")]
        rows += [
            *(events[i] for i in rng.permutation(2)),
            (answerer, receiver if rng.random() < 0.7 else other, "answer"),
        ]
    return pd.DataFrame(rows, columns=["source", "target", "type"]).assign(time=np.arange(len(rows)))


@pytest.fixture(scope="module")
def question_model(questions):
    return Recommender.fit(questions[:3900], settings=SETTINGS, directed=True)


def test_live_model_learns_types_and_calibrated_scores(question_model, questions):
    people, results, added_count = copy.deepcopy(question_model), [], 3900
    for row in range(3901, 4201):
        people.add(questions[added_count:row])
        added_count, (_, _, candidate, score) = row, people.recommend(questions.source[row], top=1).iloc[0]
        results.append((candidate == questions.target[row], score))
    hits, scores = np.transpose(results)
    assert hits[1::3].mean() > 0.55  # of the answers; without the types, the best rate is 0.35
    assert scores.mean() == pytest.approx(hits.mean(), abs=0.08)


def test_backtest_equals_public_replay_and_leaves_model_unchanged(question_model, questions):
    later_rows, state = questions[3900:3990], pickle.dumps(question_model)
    table = question_model.backtest(pd.concat([later_rows[::-1], questions[3800:3900]]), top=5).set_index("method")
    assert pickle.dumps(question_model) == state
    people, ranks, latest_target_ranks = copy.deepcopy(question_model), [], []
    for row, source, target in later_rows[["source", "target"]].itertuples():
        contacts = set(questions.target[:row][questions.source[:row] == source])
        if target not in contacts:
            latest_targets = [user for user in questions.target[:row][::-1].unique() if user not in contacts | {source}]
            lists = people.recommend(source, 5, horizon="next").candidate.tolist(), latest_targets[:5]
            for users, results in zip(lists, (ranks, latest_target_ranks), strict=True):
                results.append(1 / (users.index(target) + 1) if target in users else 0)
        people.add(questions[row : row + 1])
    for method, values in [("pigi", ranks), ("latest targets", latest_target_ranks)]:
        assert table.loc[method, ["hit_rate", "mrr"]].tolist() == pytest.approx(
            [np.mean(np.array(values) > 0), np.mean(values)], abs=0.012
        )
    assert table.columns.tolist() == ["hit_rate", "mrr", "coverage"]
    assert table.coverage.between(0, 1, inclusive="right").all()


def test_backtest_handles_new_users_and_rejects_untestable_rows(people, messages):
    time, (first, second) = messages.time.max(), people.users[:2].tolist()
    rows = pd.DataFrame([(9001, first, 1), (9000, second, 2), (9000, 9001, 3)], columns=["source", "target", "time"])
    assert people.backtest(rows.assign(time=time + rows.time), top=500).hit_rate.eq(1).all()
    for invalid_rows, message in [
        (messages, "nothing to test"),
        (rows.assign(time=time - 5), "3 new rows that are older"),
    ]:
        with pytest.raises(InputError, match=message):
            people.backtest(invalid_rows)


def test_directed_model_offers_follow_backs(question_model, questions):
    sent, received = (
        set(questions[:3900].query(f"{own} == 0")[other]) for own, other in [("source", "target"), ("target", "source")]
    )
    table = question_model.recommend(0, top=300, reasons=True)
    assert set(table.candidate) == set(range(1, 300)) - sent
    assert set(table.candidate[table.reason == "Contacted you"]) == received - sent


def test_horizon_follows_batch_size_and_survives_save(people, messages, tmp_path):
    def get_horizons(model):
        table = model.recommend(messages.source[:20])
        return [name for name in ("next", "long") if table.equals(model.recommend(messages.source[:20], horizon=name))]

    rows = messages[-200:].assign(time=messages.time[-200:] + 10**6)
    assert get_horizons(people) == ["long"]
    people.add(rows[:3])
    people.add(messages[:300].assign(time=messages.time[:300] + 1))  # late rows
    people.save(tmp_path)
    assert get_horizons(people) == get_horizons(Recommender.load(tmp_path)) == ["next"]
    people.add(rows[3:])
    assert get_horizons(people) == ["long"]


@pytest.mark.parametrize("repeats", [False, True])
def test_score_equals_recommend_and_is_zero_for_ineligible_pairs(people, messages, repeats):
    user, contacts = (
        (user := int(messages.source[0])),
        build_adjacency(messages[["source", "target"]].to_numpy().tolist())[user],
    )
    people.block([(user, blocked := int(people.recommend(user).candidate[0]))])
    table = people.recommend([user, messages.target[9]], top=400, repeats=repeats)
    np.testing.assert_allclose(people.score(table[::-1], repeats), table.score[::-1], rtol=1e-5)
    scores = people.score([(user, candidate) for candidate in people.users], repeats)
    assert set(people.users[scores == 0].tolist()) == {user, blocked} | (set() if repeats else contacts)
    assert 0.5 < scores.sum() < 1.5
    filtered = people.recommend(user, allow=people.users[::7], repeats=repeats)
    np.testing.assert_allclose(people.score(filtered, repeats), filtered.score, rtol=1e-5)
    assert np.isnan(people.score([(user, 10**6), (user, user)], unknown="nan")).tolist() == [True, False]
    new_user_scores = people.score([(10**6, other) for other in (*people.users, 10**6 + 1)], unknown="new")
    assert (new_user_scores > 0).tolist() == [True] * 400 + [False]
    assert people.score([]).shape == (0,)


@pytest.mark.parametrize("max_exposure", [1, 6, 30])
def test_max_exposure_caps_candidates_and_fills_lists(people, max_exposure):
    users = [*people.users[:200].tolist(), 10**6]
    table = people.recommend(users, top=5, max_exposure=max_exposure, unknown="popular")
    assert Counter(table.candidate).most_common(1)[0][1] == max_exposure
    assert len(table) == min(5 * len(users), 400 * max_exposure)
    assert not table.duplicated(["user", "candidate"]).any()
    assert table.groupby("user").score.is_monotonic_decreasing.all()
    known_rows = table[table.basis == "contacts"]
    np.testing.assert_allclose(people.score(known_rows), known_rows.score, rtol=1e-5)


def test_reasons_count_mutual_contacts_without_identifying_them(people, messages):
    adjacency, user = build_adjacency(messages[["source", "target"]].to_numpy().tolist()), int(messages.source[0])
    people.block([(user, blocked := min(adjacency[user]))])
    for candidate, reason in people.recommend(user, top=100, reasons=True)[["candidate", "reason"]].to_numpy().tolist():
        count = len(adjacency[user] & adjacency[candidate] - {blocked})
        assert reason.startswith(f"{count} mutual contact") if count else reason in ("Popular", "Suggested for you")
    people.add([(9000, user)])
    assert set(people.recommend(9000, reasons=True).reason) <= {"Popular", "Suggested for you"}


def test_hub_is_never_recommended_an_unlisted_contact(people):
    people.add([(9000, user) for user in people.users[:390]])
    assert (
        set(people.recommend(9000).candidate)
        == set(people.recommend_for(people.users[:390]).candidate) - {9000}
        == set(people.users[390:400])
    )


def test_untimed_model_ranks_contacts_with_repeats(messages):
    people = Recommender.fit(messages[["source", "target"]], settings=SMALL_SETTINGS)
    adjacency = build_adjacency(messages[["source", "target"]].to_numpy().tolist())
    lists = group_candidates(people.recommend(people.users[:50], top=1, repeats=True))
    assert np.mean([candidates[0] in adjacency[user] for user, candidates in lists.items()]) > 0.7


@pytest.mark.parametrize("options", [{"max_exposure": 0}, {"repeats": "yes"}, {"reasons": "no"}, {"horizon": "soon"}])
def test_invalid_query_option_raises(people, options):
    with pytest.raises(InputError, match=next(iter(options))):
        people.recommend(people.users[0], **options)
