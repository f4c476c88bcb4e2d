"""A growing log, and the clock that maps its times to ticks."""

from dataclasses import replace

import numpy as np

from linkpred.runtime.growable_array import ensure_capacity, resize_arrays
from pigi.data.contacts import ContactEdges, Contacts
from pigi.data.log import NO_TIME, UNKNOWN_DIRECTION, Log
from pigi.data.stream import EventStream, create_events
from pigi.data.stream_state import UNTIMED_TICK, Events

MAX_LATE_ROWS, MAX_LATE_FRACTION = 4096, 0.005  # the late log is merged when it exceeds both


class History:
    """All rows that a model has received. A change only appends to the existing arrays.

    Attributes:
        base_log: The rows that arrived in time order, sorted by time.
        ticks: The tick of each row of ``base_log``. Simultaneous rows share one.
        late_log: The rows that were older than the latest row when they arrived. They do not advance the clock.
        is_timed: Whether the model was trained with times. If not, every tick is ``UNTIMED_TICK``.
        duration: The time from the first to the last row of the training log.
    """

    def __init__(self, base_log: Log, ticks: np.ndarray, late_log: Log, is_timed: bool, duration: float) -> None:
        self.ticks, *columns = ensure_capacity([ticks, *vars(base_log).values()])
        self.base_log, self.late_log, self.is_timed, self.duration = Log(*columns), late_log, is_timed, duration

    @classmethod
    def from_log(cls, log: Log, is_timed: bool) -> History:
        """Build from a sorted ``log``."""
        ticks, timed_count = np.full(len(log), UNTIMED_TICK, np.int32), len(log.known_times) * is_timed
        ticks[len(log) - timed_count :] = UNTIMED_TICK + 1 + _count_earlier_rows(log.time[len(log) - timed_count :])
        return cls(
            log, ticks, log[:0], is_timed, float(log.time[-1] - log.time[-timed_count]) or 1 if timed_count else 1
        )

    @property
    def has_untimed_rows(self) -> bool:
        return not self.is_timed or NO_TIME in self.base_log.time[:1]

    @property
    def events(self) -> Events:
        """The rows of ``base_log``."""
        return create_events(self.base_log, self.ticks)

    def build_contacts(self, user_count: int) -> Contacts:
        """Return the complete adjacency lists of ``base_log``, on which the embedding is trained."""
        log = self.base_log
        return Contacts.from_edges(ContactEdges.from_log(log, log if self.is_timed else log[:0]), user_count)

    def create_empty_stream(self, is_recommendable: np.ndarray) -> EventStream:
        """Return a stream whose half-lives are fractions of this log."""
        return EventStream.create_empty(is_recommendable, len(self.base_log.known_times), self.compute_clock_times(0))

    def compute_clock_times(self, now: int) -> np.ndarray:
        """Return ``StreamState.clock_times`` up to at least ``now``. A tick without a row gets the next row's time."""
        clock_times = np.zeros(max(now, self.ticks.max(initial=UNTIMED_TICK)) + 1)
        if len(times := self.base_log.known_times) and self.is_timed:
            clock_times[:], clock_times[self.ticks[-len(times) :]] = times[-1], times
        return np.minimum.accumulate(clock_times[::-1])[::-1] / self.duration

    def build_stream(self, is_recommendable: np.ndarray) -> EventStream:
        """Return the stream of ``base_log``."""
        stream = self.create_empty_stream(is_recommendable)
        stream.add_events(self.events)
        return stream

    def get_full_log(self) -> Log:
        """Return all rows, sorted."""
        return (self.base_log + self.late_log).sort_rows()

    def compact_users(self, is_live: np.ndarray) -> History:
        """Return a copy without the rows of removed users; the mask ``is_live`` marks all others."""
        new_rows, log = np.where(is_live, is_live.cumsum(dtype=np.int32) - 1, -1), self.base_log
        ticks = self.ticks[is_live[log.source] & is_live[log.target]]
        return History(
            log.renumber_users(new_rows), ticks, self.late_log.renumber_users(new_rows), self.is_timed, self.duration
        )

    def fill_missing_times(self, log: Log) -> Log:
        """In a timed history, give the untimed rows of ``log`` the latest time."""
        if not self.is_timed or NO_TIME not in log.time:
            return log
        latest = max(times.max(initial=NO_TIME) for times in (self.base_log.time[-1:], log.time))
        # The next float, so that no timed row is deduplicated against these.
        return replace(log, time=np.where(log.time == NO_TIME, np.nextafter(latest, np.inf), log.time))

    def drop_stored_rows(self, log: Log) -> Log:
        """Return the interactions of ``log`` beyond the stored count of each pair, time and direction.

        An unknown direction, on either side, matches both directions. Untimed rows are never dropped.
        """
        times, base_log, late_log = log.time[log.time != NO_TIME], self.base_log, self.late_log
        if not len(times) or (first := times.min()) > base_log.time[-1:].max(initial=NO_TIME):
            return log
        overlap = slice(np.searchsorted(base_log.time, first), np.searchsorted(base_log.time, times.max(), "right"))
        stored = base_log[overlap] + late_log[(late_log.time >= first) & (late_log.time <= times.max())]
        if not len(stored):
            return log
        is_directed = (stored.direction != UNKNOWN_DIRECTION) & (UNKNOWN_DIRECTION not in log.direction)
        log = _subtract_counts(log, stored[is_directed], match_direction=True)
        return _subtract_counts(log, stored[~is_directed], match_direction=False)

    def add_rows(self, log: Log, now: int) -> Events:
        """Store the sorted ``log``, and return its rows as events. Only attributes are rebound.

        Args:
            now: The latest tick so far, which may be that of a removed row.
        """
        base_log = self.base_log
        latest_time = base_log.time[-1] if len(base_log) else NO_TIME
        late_count, ticks = int(log.time.searchsorted(latest_time)), np.full(len(log), UNTIMED_TICK, np.int32)
        if self.is_timed:
            past_count = log.time.searchsorted(latest_time, "right")
            tie_count = len(base_log) - base_log.time.searchsorted(latest_time) + past_count - late_count
            ticks[past_count:] = now + max(tie_count, 1) + _count_earlier_rows(log.time[past_count:])
            if past_count:
                ticks[:past_count] = self._find_ticks(log.time[:past_count])
        events = create_events(log, ticks)
        self.ticks, *columns = resize_arrays(
            [self.ticks, *vars(base_log).values()], len(base_log) + len(log) - late_count
        )
        for column, values in zip([self.ticks, *columns], [ticks, *vars(log).values()], strict=True):
            column[len(base_log) :] = values[late_count:]
        self.base_log = Log(*columns)
        if late_count:
            self.late_log += log[:late_count]
            if len(self.late_log) > max(MAX_LATE_ROWS, MAX_LATE_FRACTION * len(base_log)):
                self.merge_late_log()
        return events

    def merge_late_log(self) -> None:
        """Move the late rows into ``base_log``, in time proportional to the full log."""
        log, ticks = self.base_log + self.late_log, np.append(self.ticks, self._find_ticks(self.late_log.time))
        order = np.argsort(log.time, kind="stable")
        History.__init__(self, log[order], ticks[order], log[:0], self.is_timed, self.duration)

    def _find_ticks(self, times: np.ndarray) -> np.ndarray:
        """Return the tick of the first stored row at or after each of ``times``."""
        if not len(self.ticks):
            return np.full(len(times), UNTIMED_TICK, np.int32)
        return self.ticks.take(self.base_log.time.searchsorted(times), mode="clip")


def _count_earlier_rows(times: np.ndarray) -> np.ndarray:
    """Return the number of smaller values for each of the sorted ``times``."""
    counts = np.arange(len(times))
    counts[1:] *= times[1:] > times[:-1]
    return np.maximum.accumulate(counts)


def _subtract_counts(log: Log, stored: Log, match_direction: bool) -> Log:
    """Subtract the counts of ``stored`` from the rows of ``log`` with equal keys, and drop the exhausted rows."""
    if not len(stored):
        return log
    combined = stored + log
    pairs = combined.pairs * 2 + (match_direction & (combined.direction > 0))
    order = np.lexsort((pairs, combined.time))  # stable: within a group, the stored rows come first
    pairs, times = pairs[order], combined.time[order]
    groups = np.r_[0, (pairs[1:] != pairs[:-1]) | (times[1:] != times[:-1])].cumsum()
    counts, is_stored = combined.count[order].astype(np.float64), order < len(stored)
    signed_counts = np.where(is_stored, -counts, counts)
    cumulative_counts = signed_counts.cumsum()
    surplus = cumulative_counts - (cumulative_counts - signed_counts)[np.searchsorted(groups, groups)]
    is_new = ~is_stored & (surplus > 1e-6 * counts)
    return replace(combined[order[is_new]], count=np.minimum(surplus, counts)[is_new].astype(np.float32))
