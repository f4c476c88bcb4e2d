from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from linkpred.runtime.transaction import UndoLog
from pigi.data import stream_state as layout
from pigi.data.history import History
from pigi.data.log import Log
from pigi.data.stream import EventStream, create_events
from pigi.store.integrity import validate_stream
from tests.pigi.helpers import USER_COUNT, build_contacts, create_log, get_edge_values, rows

TIME_SCALE = 500


def create_empty_stream(user_count=USER_COUNT):
    return EventStream.create_empty(np.ones(user_count, bool), TIME_SCALE, np.zeros(0))


def add_rows(stream, rows, undo_log=None):
    """The tick of a row is its time plus 2."""
    log = Log.from_columns(*np.array(rows).reshape(-1, 4).T)
    stream.add_events(create_events(log, (log.time + 2).astype(np.int32)), None, undo_log)


def assert_counts_match_definitions(stream, rows):
    counts, ticks = stream.state.adjacency.user_counts, stream.state.adjacency.user_ticks
    for user in range(USER_COUNT):
        times_by_neighbor, first_received = defaultdict(list), {}
        for source, target, time, _ in sorted(rows, key=lambda row: row[2]):
            if user in (source, target):
                times_by_neighbor[source + target - user].append(time)
                if target == user and time == times_by_neighbor[source][0]:
                    first_received[source] = time
        terms = {
            layout.SENT: [(time, count) for source, _, time, count in rows if source == user],
            layout.RECEIVED: [(time, count) for _, target, time, count in rows if target == user],
            layout.NEW_RECEIVED: [(time, 1) for time in first_received.values()],
            layout.NEW_CONTACTS: [(times[0], 1) for times in times_by_neighbor.values()],
            layout.ACTIVE_CONTACTS: [(times[-1], 1) for times in times_by_neighbor.values()],
        }
        last_time, half_lives = ticks[user, layout.LAST_TICK] - 2, TIME_SCALE * np.array(layout.HALF_LIVES)
        for block, values in terms.items():
            expected = sum(count * 0.5 ** ((last_time - time) / half_lives) for time, count in values)
            np.testing.assert_allclose(counts[user, block : block + len(half_lives)], expected, rtol=1e-4, atol=1e-4)
        assert stream.degree[user] == len(times_by_neighbor)
        assert set(stream.contacts.get_neighbors(user).tolist()) == set(times_by_neighbor)
        for column, block in [(layout.LAST_SENT, layout.SENT), (layout.LAST_RECEIVED, layout.RECEIVED)]:
            assert ticks[user, column] == max((time + 2 for time, _ in terms[block]), default=0)


@given(rows, st.integers(1, 50))
def test_counts_match_definitions_for_any_arrival_order(rows, batch_size):
    stream = create_empty_stream()
    for start in range(0, len(rows), batch_size):
        add_rows(stream, rows[start : start + batch_size])
    assert_counts_match_definitions(stream, rows)


@given(rows, st.sets(st.integers(0, USER_COUNT - 1), min_size=1, max_size=5))
def test_removal_leaves_counts_of_remaining_rows(rows, removed_users):
    add_rows(stream := create_empty_stream(), rows)
    stream.remove_users(users := np.array(sorted(removed_users)), stream.find_neighbors(users), UndoLog())
    assert_counts_match_definitions(stream, [row for row in rows if removed_users.isdisjoint(row[:2])])
    assert removed_users.isdisjoint(stream.state.ranked_users.ravel().tolist())
    validate_stream(stream.to_arrays(stream.is_recommendable), USER_COUNT - len(users))


@given(rows, rows, st.booleans())
def test_rollback_restores_every_array(base_rows, new_rows, is_removal):
    add_rows(stream := create_empty_stream(), base_rows)
    expected, undo_log = stream.to_arrays(), UndoLog()
    if is_removal:
        stream.remove_users(users := np.array(base_rows[0][:1]), stream.find_neighbors(users), undo_log)
    else:
        add_rows(stream, new_rows, undo_log)
    undo_log.roll_back()
    np.testing.assert_equal(stream.to_arrays(), expected)
    add_rows(stream, new_rows)
    assert_counts_match_definitions(stream, base_rows + new_rows)


@given(rows)
def test_lists_and_activity_equal_those_of_embedding_training(rows):
    log = create_log([(source, target, time, count) for time, (source, target, _, count) in enumerate(rows)])
    actual = History.from_log(log, log.is_timed).build_stream(np.ones(USER_COUNT, bool)).contacts
    expected = build_contacts(log)
    np.testing.assert_allclose(actual.activity, expected.activity, atol=1e-3)
    for user in range(USER_COUNT):
        assert get_edge_values(actual, user) == pytest.approx(get_edge_values(expected, user), rel=1e-3)


def test_hub_lists_strongest_edges_and_keeps_all_pairs():
    stream, neighbors = create_empty_stream(1001), np.arange(1, 1001)
    for batch in np.split(neighbors, 10):
        add_rows(stream, [(0, neighbor, neighbor, 1) for neighbor in batch])
    assert stream.contacts.get_neighbors(0).tolist() == neighbors[::-1][: layout.MAX_LISTED_EDGES].tolist()
    assert stream.find_neighbors(np.array([0])).tolist() == neighbors.tolist()
    assert stream.find_contacts(np.zeros(1000, int), neighbors, is_directed=True).all()
    assert not stream.find_contacts(neighbors, np.zeros(1000, int), is_directed=True).any()
    assert stream.state.ranked_users[0].tolist() == neighbors[::-1][: layout.RANKING_LENGTH].tolist()
