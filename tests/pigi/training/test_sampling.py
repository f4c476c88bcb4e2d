import numpy as np
import pytest

from pigi.data.history import History
from pigi.data.log import Log
from pigi.qnbn.rules import Rules
from pigi.ranking.candidates import Eligibility
from pigi.ranking.features import FEATURES
from pigi.ranking.ranker import Ranker
from pigi.ranking.scoring import Queries, Scorer, score_candidates
from pigi.training.examples import _plan_live_queries, _take_events
from pigi.training.sampling import FIXED_POINT_SCALE, QueryPlan, sample_examples

RULES, VECTORS, IS_ELIGIBLE = Rules(0.0, 0.0, 100), np.ones((400, 4), np.float32), np.ones(400, bool)


@pytest.fixture(scope="module")
def log(messages):
    return Log.from_columns(messages.source.to_numpy(), messages.target.to_numpy(), np.arange(len(messages)) // 4)


def sample_lists(history, plan):
    stream = history.create_empty_stream(IS_ELIGIBLE)
    stream.reserve_pairs(len(history.ticks))
    options = {
        "vectors": VECTORS,
        "query_vectors": VECTORS,
        "is_eligible": IS_ELIGIBLE,
        "rng": np.random.default_rng(0),
    }
    return stream, sample_examples(
        stream.state,
        history.events,
        0,
        plan,
        anonymous_users=None,
        rules=RULES,
        is_directed=False,
        nearest_users=np.tile(np.arange(20), (len(plan.rows), 1)),
        nearest_fraction=1,
        list_length=32,
        **options,
    )


def plan_queries(position, user, target, count=1):
    return QueryPlan(
        *(np.full(count, value) for value in (position, user, user, 3, 0, 1)), np.array([target], np.int64)
    )


def test_weighted_negatives_estimate_full_sum_with_serving_features(log):
    user, weights = int(log.source[-1]), np.random.default_rng(0).normal(0, 0.03, len(FEATURES)).astype(np.float32)
    stream, examples = sample_lists(
        History.from_log(log, True), plan_queries(len(log), user, log.target[-1], count=2000)
    )
    ranker, users = Ranker.from_linear_weights(dict(zip(FEATURES, weights, strict=True))), np.array([user])
    scorer = Scorer(stream.state, RULES, VECTORS, ranker, 3, Eligibility(True, False))
    served = score_candidates(scorer, Queries(stream.state.adjacency, users, users, VECTORS[:1], np.arange(400)[None]))
    served_logits = np.zeros(401)
    served_logits[served.users[0]] = served.logits[0]
    logits, is_present = examples.features @ weights / FIXED_POINT_SCALE, examples.users >= 0
    np.testing.assert_allclose(logits[is_present], served_logits[examples.users[is_present]], atol=5e-3)
    estimates = (np.exp(logits + examples.log_weights) * is_present).sum(1)
    assert estimates.mean() == pytest.approx(np.exp(served.logits[served.users >= 0]).sum(), rel=0.03)


def test_shuffled_future_changes_no_feature(log):
    history, cut = History.from_log(log, True), 4000
    stream = history.create_empty_stream(IS_ELIGIBLE)
    stream.add_events(_take_events(history.events, slice(cut)))
    window, rng = _take_events(history.events, slice(cut, None)), np.random.default_rng(0)
    plan = _plan_live_queries(stream, history.events, cut, window, [0, 0, 0, 12], False, rng)[1]
    for position, user, row in zip(plan.position, plan.users, plan.target_starts, strict=True):
        first_hidden = log.time.searchsorted(log.time[cut + row])  # includes the rows of the event's own time
        order = np.append(np.arange(first_hidden), rng.permutation(np.arange(first_hidden, len(log))))
        shuffled = Log.from_columns(log.source[order], log.target[order], log.time, direction=log.direction[order])
        query = plan_queries(position, user, plan.targets[row])
        expected, actual = (sample_lists(History.from_log(rows, True), query)[1] for rows in (log, shuffled))
        np.testing.assert_equal(actual, expected)
