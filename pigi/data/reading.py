"""Conversion of the shared reader's edge table to users, interactions and blocks."""

import logging
from collections import Counter
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from linkpred.ids.id_map import Ids
from linkpred.io import EdgeTable, read_edges
from linkpred.io.sniffing.roles import parse_columns
from linkpred.runtime.errors import InputError
from pigi.data.blocks import Pair
from pigi.data.log import NO_TIME, TYPE_COUNT, UNKNOWN_DIRECTION, Log
from pigi.data.tombstones import Tombstones, create_user_keys

logger = logging.getLogger(__name__)

MAX_COUNT = 1e12
ID_OPTIONS = "id_separator", "literal_ids"  # the options of read_edges that define the ids


class InputProfile(NamedTuple):
    """What a model has learned about its input: the defaults for reading later rows, and the latest time read."""

    columns: dict[str, Any]
    id_options: dict[str, Any]
    date_order: str | None = None
    time_unit: str | None = None
    negative_types: tuple[str, ...] = ()
    latest_time: float | None = None
    type_names: tuple[str, ...] = ()  # of the codes from 1 on in ``Log.type``

    def update_from_table(self, table: EdgeTable, negative_types: Any) -> InputProfile:
        """Return a copy that includes what was inferred from ``table``, and the user's ``negative_types``."""
        new_types = _validate_negative_types(negative_types, table)
        times = [] if self.latest_time is None else [self.latest_time]
        times += [] if table.time is None or not len(table) else [float(table.time.max())]
        return InputProfile(
            self.columns,
            self.id_options,
            self.date_order or table.date_order,
            self.time_unit or table.time_unit,
            tuple(sorted({*self.negative_types, *new_types})),
            max(times, default=None),
            self.type_names,
        )

    def infer_types(self, table: EdgeTable) -> InputProfile:
        """Return a copy with codes for the most frequent interaction types of ``table``."""
        if table.type is None:
            return self
        counts: Counter[str] = Counter()
        for code, count in enumerate(np.bincount(table.type[~table.find_negative_rows(self.negative_types)])):
            counts[table.type_names[code].casefold()] += int(count)
        return self._replace(type_names=tuple(sorted(+counts, key=lambda name: (-counts[name], name))[:TYPE_COUNT]))


class Batch(NamedTuple):
    """The contents of one input. ``log`` and ``block_log``, its negative rows, hold row indices into ``ids``."""

    ids: Ids
    log: Log
    block_log: Log

    @classmethod
    def from_table(cls, table: EdgeTable, profile: InputProfile) -> Batch:
        _validate_table(table)
        time, count = NO_TIME if table.time is None else table.time, 1 if table.weight is None else table.weight
        code_by_name = {name: code for code, name in enumerate(profile.type_names, 1)}
        codes = [code_by_name.get(name.casefold(), 0) for name in table.type_names]
        types = 0 if table.type is None else np.array(codes, np.int8)[table.type]
        log = Log.from_columns(
            table.source, table.target, time, count, UNKNOWN_DIRECTION if table.undirected else 1, types
        )
        is_negative = table.find_negative_rows(profile.negative_types)
        is_interaction = ~is_negative & ~table.find_revocations() & (log.count > 0)
        if is_interaction.all():
            return cls(table.ids, log, log[:0])
        if negative_count := np.count_nonzero(is_negative):
            logger.info("Rows read as blocks: %s (a negative type, rating or weight).", f"{negative_count:,}")
        if dropped_count := np.count_nonzero(~is_interaction & ~is_negative):
            logger.info("Rows dropped: %s (a count of 0, or a type such as unblock).", f"{dropped_count:,}")
        return cls(table.ids, log[is_interaction], log[is_negative])

    def drop_removed_users(self, tombstones: Tombstones, known_ids: Ids, drop_untimed: bool) -> Batch:
        """Drop the rows from before the removal of one of their users, and the ids that only those rows contain.

        Args:
            drop_untimed: Also drop the untimed rows of removed users who are not in ``known_ids`` again.
        """
        if not len(tombstones.digests):
            return self
        sides = repeat(0) if self.ids.sides is None else self.ids.sides.tolist()
        cutoffs = tombstones.find_cutoffs(create_user_keys(self.ids.values.tolist(), sides))
        if (keep_ids := np.isnan(cutoffs)).all():
            return self
        rejects_untimed = ~keep_ids & (_find_rows(known_ids, self.ids) < 0) & drop_untimed
        logs = []
        for log in self.log, self.block_log:
            endpoints = np.stack([log.source, log.target])
            is_stale = np.where(log.time == NO_TIME, rejects_untimed[endpoints], log.time <= cutoffs[endpoints]).any(0)
            keep_ids[endpoints[:, is_stale]] = False
            logs.append(log[~is_stale])
        for log in logs:
            keep_ids[log.source] = keep_ids[log.target] = True
        if dropped_count := len(self.log) + len(self.block_log) - sum(map(len, logs)):
            logger.info("Rows dropped: %s (of a removed user, without a time after the removal).", f"{dropped_count:,}")
        return Batch(self.ids.take_rows(keep_ids), *(log.renumber_users(keep_ids.cumsum() - 1) for log in logs))

    def append_to_ids(self, ids: Ids) -> tuple[Ids, Log, list[Pair]]:
        """Return ``ids`` with the new users appended, the log over those rows, and the pairs of ``block_log``."""
        for side, values in enumerate(_split_sides(self.ids)):
            ids = ids.append_ids(values, side, self.ids.symbols)
        rows = _find_rows(ids, self.ids)
        return ids, self.log.renumber_users(rows), _format_pairs(ids.values[rows], self.block_log)


def read_training_data(
    source: Any, friends: Any = None, negative_types: Any = None, **options: Any
) -> tuple[Ids, Log, list[Pair], InputProfile]:
    """Return the sorted users, the sorted log, the blocked pairs and the profile. ``options`` go to ``read_edges``."""
    table = read_edges(source, **options)
    id_options = {name: options[name] for name in ID_OPTIONS if options.get(name)}
    profile = InputProfile(parse_columns(options.get("columns")), id_options).update_from_table(table, negative_types)
    profile = profile.infer_types(table)
    ids, log, block_log = Batch.from_table(table, profile)
    blocked_pairs = _format_pairs(ids.values, block_log)
    if friends is None:
        return ids, log.sort_rows(), blocked_pairs, profile
    table = read_edges(friends, columns="time=none,weight=none", encoding=options.get("encoding"), **id_options)
    ids, friend_log, blocked_friends = Batch.from_table(table, profile).append_to_ids(ids)
    return *sort_by_id(ids, log + friend_log), blocked_pairs + blocked_friends, profile


def read_log(source: Any, friends: Any = None, **options: Any) -> tuple[Ids, Log]:
    """Return the users and the log of ``read_training_data``."""
    return read_training_data(source, friends, **options)[:2]


def sort_by_id(ids: Ids, log: Log) -> tuple[Ids, Log]:
    """Renumber the users and sort ``log`` as if all rows had been read from one file."""
    order = np.argsort(ids.values)
    if ids.sides is not None:
        order = order[np.argsort(ids.sides[order], kind="stable")]
    return ids.take_rows(order), log.renumber_users(np.argsort(order)).sort_rows()


def get_recommendable_mask(ids: Ids, start: int = 0) -> np.ndarray:
    """Return a mask of the rows from ``start`` that may be recommended: all, or side 1 of a two-sided log."""
    return np.ones(len(ids) - start, bool) if ids.sides is None else ids.sides[start:] == 1


def _split_sides(ids: Ids) -> list[np.ndarray]:
    return [ids.values] if ids.sides is None else [ids.values[ids.sides == 0], ids.values[ids.sides == 1]]


def _find_rows(ids: Ids, table_ids: Ids) -> np.ndarray:
    """Return the row in ``ids`` of each of ``table_ids``, in which side 0 precedes side 1; -1 if unknown."""
    return np.concatenate([ids.find_rows(values, side) for side, values in enumerate(_split_sides(table_ids))])


def _format_pairs(id_values: np.ndarray, log: Log) -> list[Pair]:
    sources, targets = (map(str, id_values[rows].tolist()) for rows in (log.source, log.target))
    return list(zip(sources, targets, strict=True))


def _validate_negative_types(negative_types: Any, table: EdgeTable) -> list[str]:
    if negative_types is None:
        return []
    names = (
        list(negative_types) if np.iterable(negative_types) and not np.isscalar(negative_types) else [negative_types]
    )
    if not all(isinstance(name, str | int | np.integer) for name in names):
        raise InputError(f"negative_types must be a list of type names, got {negative_types!r}.")
    if names and table.type is None:
        raise InputError(
            f"negative_types is {negative_types!r}, but {table.report.name} has no type column. "
            "Name it with the columns option, such as 'type=3'."
        )
    return [str(name).strip().casefold() for name in names]


def _validate_table(table: EdgeTable) -> None:
    report = table.report
    if table.time is None and report.unused_numeric:
        raise InputError(
            f"{report.name} has numbers in {', '.join(report.unused_numeric)}, and no time was found. Give their role "
            "with the columns option, such as 'time=3' or 'weight=3', or set it to 'time=none' to ignore them. "
            "For train.py, that is: \"dataset.columns='time=3'\"."
        )
    if table.weight is not None and table.weight.max(initial=0) > MAX_COUNT:
        row = table.weight.argmax()
        source, target = table.ids.values[[table.source[row], table.target[row]]].tolist()
        raise InputError(
            f"{report.name}: the weight of {source!r} and {target!r} is {table.weight[row]:g}, but a weight is a count "
            "of interactions, at most 10^12. To ignore the weights, set the columns option to 'weight=none'."
        )
