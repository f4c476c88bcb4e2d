from collections import Counter
from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from pigi.data.history import History
from pigi.data.log import Log
from tests.pigi.helpers import USER_COUNT, create_log, get_edge_values, rows


def count_interactions(log):
    """Count by (initiator, recipient, time); an unknown direction counts as ascending."""
    endpoints = np.where(log.direction < 0, [log.target, log.source], [log.source, log.target])
    return Counter(map(tuple, np.column_stack([*endpoints, log.time]).repeat(log.count.astype(int), axis=0).tolist()))


def erase_direction(log):
    return replace(log, direction=np.zeros(len(log), np.int8))


@given(rows, st.lists(rows, max_size=3), st.booleans())
def test_ticks_follow_times_for_any_arrival_order(base_rows, batches, merges_late_log):
    history = History.from_log(create_log(base_rows), True)
    for batch in batches:
        events = history.add_rows(log := create_log(batch), int(history.ticks[-1]))
        next_rows = history.base_log.time.searchsorted(log.time)
        assert events.tick.tolist() == history.ticks[next_rows].tolist()
    if merges_late_log:
        history.merge_late_log()
    else:
        np.testing.assert_equal(np.sign(np.diff(history.ticks)), np.sign(np.diff(history.base_log.time)))
    all_rows = base_rows + [row for batch in batches for row in batch]
    np.testing.assert_equal(vars(history.get_full_log()), vars(create_log(all_rows)))


@given(rows, rows, st.sets(st.integers(0, USER_COUNT - 1), min_size=1))
def test_compaction_equals_build_without_users(base_rows, new_rows, removed_users):
    history = History.from_log(create_log(base_rows), True)
    history.add_rows(create_log(new_rows), int(history.ticks[-1]))
    live_users = [user for user in range(USER_COUNT) if user not in removed_users]
    live_rows = [row for row in base_rows + new_rows if removed_users.isdisjoint(row[:2])]
    expected_log = create_log([(*map(live_users.index, row[:2]), *row[2:]) for row in live_rows])
    history = history.compact_users(np.isin(range(USER_COUNT), live_users))
    np.testing.assert_equal(vars(history.get_full_log()), vars(expected_log))


@given(rows, rows, rows)
def test_drop_stored_rows_is_directed_multiset_difference(base_rows, delta_rows, new_rows):
    def count_rows(rows):
        return Counter(row[:3] for row in rows for _ in range(row[3]))

    history = History.from_log(create_log(base_rows), True)
    history.add_rows(create_log(delta_rows), int(history.ticks[-1]))
    replies = [(target, source, time, count) for source, target, time, count in base_rows[::3]]
    new_rows = new_rows + base_rows[::2] + delta_rows[::3] + delta_rows[:1] + replies
    expected = count_rows(new_rows) - count_rows(base_rows + delta_rows)
    assert count_interactions(history.drop_stored_rows(create_log(new_rows))) == expected


@given(rows, rows, st.booleans())
def test_unknown_direction_matches_both_directions(stored_rows, new_rows, is_stored_unknown):
    stored, new = (
        create_log(stored_rows),
        create_log(new_rows + [(b, a, time, count) for a, b, time, count in stored_rows[::2]]),
    )
    history = History.from_log(erase_direction(stored) if is_stored_unknown else stored, True)
    remaining = history.drop_stored_rows(new if is_stored_unknown else erase_direction(new))
    expected = count_interactions(erase_direction(new)) - count_interactions(erase_direction(stored))
    assert count_interactions(erase_direction(remaining)) == expected


@given(rows, st.permutations(range(USER_COUNT)))
def test_renumbering_preserves_direction(rows, new_rows):
    expected = Counter((new_rows[a], new_rows[b], time) for a, b, time, count in rows for _ in range(count))
    assert count_interactions(create_log(rows).renumber_users(np.array(new_rows))) == expected


def test_untimed_rows_are_never_dropped():
    log = Log.from_columns([0], [1])
    assert len(History.from_log(log, False).drop_stored_rows(log)) == 1


def test_late_row_is_aged_by_its_time():
    history = History.from_log(Log.from_columns([0] * 100, [1] * 100, np.arange(100)), True)
    stream = history.build_stream(np.ones(3, bool))
    stream.add_events(history.add_rows(Log.from_columns([0], [2], 23.5), stream.now))
    assert get_edge_values(stream.contacts, 2, "last_age") == {0: 0.75}
