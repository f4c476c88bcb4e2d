"""The interaction log, by row index."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from linkpred.runtime.pair_keys import pack_pairs

NO_TIME = -np.inf  # sorts first: the time of a friendship, or of a row of a log without times
UNKNOWN_DIRECTION = 0
TYPE_COUNT = 3  # the most frequent interaction types are distinguished


@dataclass(frozen=True)
class Log:
    """One row per interaction, with ``source <= target``.

    ``direction`` is 1 if ``source`` initiated the interaction, -1 if ``target`` did, or ``UNKNOWN_DIRECTION``.
    ``type`` is from 1 to ``TYPE_COUNT``, or 0 for a rare or missing type.
    """

    source: np.ndarray
    target: np.ndarray
    time: np.ndarray
    count: np.ndarray
    direction: np.ndarray
    type: np.ndarray

    @classmethod
    def from_columns(
        cls, source: Any, target: Any, time: Any = NO_TIME, count: Any = 1, direction: Any = 1, type: Any = 0
    ) -> Log:
        """Create a log from endpoints in any order. The other arguments are columns or scalars."""
        row_count = len(source)
        return cls(
            np.minimum(source, target).astype(np.int32, copy=False),
            np.maximum(source, target).astype(np.int32, copy=False),
            np.full(row_count, time, np.float64),
            np.full(row_count, count, np.float32),
            (1 - 2 * np.greater(source, target).view(np.int8)) * np.asarray(direction, np.int8),
            np.full(row_count, type, np.int8),
        )

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, rows: Any) -> Log:
        return Log(*(column[rows] for column in vars(self).values()))

    def __add__(self, other: Log) -> Log:
        return Log(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))

    @property
    def pairs(self) -> np.ndarray:
        return pack_pairs(self.source, self.target)

    @property
    def known_times(self) -> np.ndarray:
        """The times of this sorted log, without the leading ``NO_TIME`` values."""
        return self.time[np.searchsorted(self.time, NO_TIME, "right") :]

    @property
    def is_timed(self) -> bool:
        """Whether this sorted log has sufficient timed rows and distinct times to measure recency."""
        times = self.known_times
        sample = times[:: len(times) // 200 + 1]
        return bool(len(times) >= min(100, len(self) / 2) and np.count_nonzero(sample[1:] > sample[:-1]) >= 4)

    @property
    def median_time(self) -> float | None:
        """The median time of this sorted log, or None if no row has a time."""
        times = self.known_times
        return float(times[len(times) // 2]) if len(times) else None

    def sort_rows(self) -> Log:
        """Sort by time, then by the other columns, so that the result is independent of the input's row order."""
        if (self.time[1:] > self.time[:-1]).all():
            return self
        order = np.argsort(self.time, kind="stable")  # fast on nearly sorted input, the common case
        times, is_tied = self.time[order], np.zeros(len(self), bool)
        is_tied[1:] = times[1:] == times[:-1]
        is_tied[:-1] |= is_tied[1:]
        tied_rows = self[order[is_tied]]
        sort_keys = tied_rows.type, tied_rows.direction, tied_rows.count, tied_rows.pairs, tied_rows.time
        order[is_tied] = order[is_tied][np.lexsort(sort_keys)]
        return self[order]

    def renumber_users(self, new_rows: np.ndarray) -> Log:
        """Map each user ``u`` to ``new_rows[u]``, and drop the interactions of users mapped to -1."""
        log = Log.from_columns(
            new_rows[self.source], new_rows[self.target], self.time, self.count, self.direction, self.type
        )
        return log if log.source.min(initial=0) >= 0 else log[log.source >= 0]

    def compute_time_quantiles(self, times: np.ndarray) -> np.ndarray:
        """Return the fraction of this sorted log's timed rows up to each of ``times``.

        The model measures time only in this way, so it is independent of the time unit and the event rate.
        """
        if not self.is_timed:
            return np.full(len(times), NO_TIME, np.float32)
        timed_count = len(self.known_times)
        if times is self.time:  # a row's rank is the end of its run of equal times, which needs no search
            run_stops = np.flatnonzero(np.append(times[1:] != times[:-1], True)) + 1
            ranks = run_stops.repeat(np.diff(run_stops, prepend=0))
        else:
            ranks = np.searchsorted(self.time, times, "right")
        quantiles = (ranks - (len(self) - timed_count)) / timed_count
        return np.where(times == NO_TIME, NO_TIME, quantiles).astype(np.float32)


def rank_within_groups(groups: np.ndarray) -> np.ndarray:
    """Return 0, 1, 2, ... within each run of equal values of the sorted array ``groups``."""
    return np.arange(len(groups)) - np.searchsorted(groups, groups)
