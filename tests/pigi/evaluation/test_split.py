import numpy as np
from hypothesis import given

from pigi.data.log import Log
from pigi.evaluation.split import build_split, cut_log
from tests.pigi.helpers import USER_COUNT, build_adjacency, create_log, rows


def list_pairs(log):
    return list(zip(log.source.tolist(), log.target.tolist(), strict=True))


@given(rows)
def test_log_is_ordered_by_time_and_then_by_content(rows):
    log = create_log(rows)
    expected = sorted((time, min(source, target), max(source, target), count) for source, target, time, count in rows)
    assert list(zip(log.time, log.source, log.target, log.count, strict=True)) == expected


@given(rows)
def test_cut_separates_past_and_future(rows):
    log = create_log(rows)
    past, future = cut_log(log, 0.7, seed=0)
    assert sorted(list_pairs(past) + list_pairs(future)) == sorted(list_pairs(log))
    if log.is_timed:
        assert past.time.max() < future.time.min(initial=np.inf)
    else:
        assert not set(list_pairs(past)) & set(list_pairs(future))


@given(rows, rows)
def test_targets_are_the_new_contacts_with_known_users(past_rows, future_rows):
    task = build_split(
        create_log(past_rows), create_log(future_rows), USER_COUNT, held_out_fraction=0.3, revealed_counts=2, seed=1
    )
    adjacency, future_pairs = build_adjacency(list_pairs(task.past)), list_pairs(create_log(future_rows))
    assert set(adjacency) == set(np.flatnonzero(task.is_known))
    for user in range(USER_COUNT):
        future_neighbors = [a + b - user for a, b in future_pairs if user in (a, b) and a + b - user in adjacency]
        revealed_neighbors = [] if user in adjacency else future_neighbors[:2]
        input_neighbors = adjacency.get(user) or set(revealed_neighbors)
        assert set(task.targets[[user]].indices) == set(future_neighbors) - input_neighbors
        assert task.revealed_edges.neighbor[task.revealed_edges.user == user].tolist() == revealed_neighbors


def test_cut_without_times_depends_on_the_seed_and_not_on_row_order():
    log = Log.from_columns(np.arange(2000), np.arange(2000) + 1)
    first, second = (cut_log(log, 0.8, seed)[1] for seed in (0, 1))
    assert 340 < len(first) < 460
    assert 900 < first.source.mean() < 1100
    assert 40 < len(set(list_pairs(first)) & set(list_pairs(second))) < 120
