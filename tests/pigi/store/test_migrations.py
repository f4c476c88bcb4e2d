import pandas as pd
import pytest

from pigi import Recommender
from pigi.store import directory as store
from tests.pigi.helpers import FORMAT_1_FIXTURES


def assert_stored_answers(recommender, fixture):
    """The converted ranker approximates five features, so close candidates may change order."""
    expected = pd.read_csv(fixture / "recommended.csv")
    ranks = expected.merge(recommender.recommend(expected.user.unique(), top=500), on=["user", "candidate"]).rank_y
    assert len(ranks) == len(expected)
    assert (ranks <= 3).mean() >= 0.75
    assert ranks.max() <= 15
    if (fixture / "similar.csv").exists():
        expected = pd.read_csv(fixture / "similar.csv")
        actual = recommender.similar(expected.user.unique(), top=3)
        pd.testing.assert_frame_equal(actual, expected, check_dtype=False, atol=1e-3)
    if (fixture / "users.csv").exists():
        expected = pd.read_csv(fixture / "users.csv")
        actual = {
            "user": recommender.users,
            "side": recommender.sides,
            "first_coordinate": recommender.embeddings[:, 0],
        }
        pd.testing.assert_frame_equal(pd.DataFrame(actual)[expected.columns], expected, check_dtype=False)


@pytest.mark.parametrize("name", ["text_ids", "integer_ids", "two_sided", "gene_symbols", "paper_model"])
def test_format_1_model_reproduces_stored_answers_and_accepts_changes(name, tmp_path):
    recommender = Recommender.load(fixture := FORMAT_1_FIXTURES / name)
    assert_stored_answers(recommender, fixture)
    recommender.save(tmp_path)
    assert_stored_answers(recommender := Recommender.load(tmp_path), fixture)

    first, second, last = recommender.users[[0, 1, -2]].tolist()
    assert recommender.add([(77_000, last)]) == (1, 1, 0)
    recommender.remove(second)
    blocked_user = recommender.recommend(first).candidate[0]
    recommender.block([(first, blocked_user)])
    expected = recommender.recommend([first, 77_000], 500)
    recommender.save(tmp_path)
    pd.testing.assert_frame_equal(Recommender.load(tmp_path).recommend([first, 77_000], 500), expected)
    assert blocked_user not in expected.candidate[expected.user == first].tolist()


def test_format_1_read_options_are_kept():
    rows = pd.DataFrame({"id": [9000], "whom": [1], "who": [77_000], "time": ["01/02/2030"]})
    recommender = Recommender.load(FORMAT_1_FIXTURES / "integer_ids")
    assert recommender.add(rows) == (1, 1, 0)
    assert recommender.add(rows.assign(time="2030-02-01")) == (0, 0, 1)


def test_format_1_rows_deduplicate_in_either_direction():
    model = store.load_model(FORMAT_1_FIXTURES / "paper_model")
    log, ids = model.engine.history.base_log[-20:], model.ids.values
    rows = pd.DataFrame({"source": ids[log.source], "target": ids[log.target], "time": log.time})
    recommender = Recommender(model)
    assert recommender.add(rows) == recommender.add(rows.assign(source=rows.target, target=rows.source)) == (0, 0, 20)
