"""The public interface of pigi: it takes ids and returns tables."""

import copy
import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import compress, repeat
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from linkpred.ids.id_map import Ids
from linkpred.ids.normalization import normalize_ids
from linkpred.io import EdgeTable, read_edges
from linkpred.io.sniffing.roles import parse_columns
from linkpred.runtime.array_file import Arrays, Metadata
from linkpred.runtime.errors import EmptyInputError, InputError
from linkpred.runtime.locks import ReadWriteLock
from linkpred.runtime.transaction import UndoLog, run_transaction
from linkpred.runtime.validation import validate_boolean_options, validate_positive_integer
from pigi.data.blocks import Blocks, Pair
from pigi.data.log import Log
from pigi.data.reading import Batch, get_recommendable_mask, read_training_data, sort_by_id
from pigi.data.tombstones import Tombstones, create_block_keys, create_user_keys
from pigi.engine.engine import Engine
from pigi.engine.training_record import TrainingRecord
from pigi.ranking.ranker import TOP
from pigi.recommender.filter import is_single_id, list_pairs, resolve_ids
from pigi.recommender.queries import RecommenderQueries
from pigi.settings import Settings
from pigi.store import directory as store
from pigi.store.directory import Directory
from pigi.store.schema import Model, deserialize_model, serialize_model

logger = logging.getLogger(__name__)

type EncoderFactory = Callable[..., Any]


MAX_DELETED_FRACTION = 0.05  # of the rows; compaction is deferred until then, to amortize its cost


class Added(NamedTuple):
    """The result of ``add``. ``skipped`` counts the rows that are stored already or precede a user's removal."""

    users: int
    interactions: int
    skipped: int


class Recommender(RecommenderQueries):
    """Recommends new contacts and finds similar users, including for users who are added after training.

    Create one with ``fit`` or ``load``. Queries are safe from any number of threads, also during a change. Each
    change applies completely or not at all, even on KeyboardInterrupt, and is in memory only until ``save``.

    Example:
        >>> people = Recommender.fit([("ann", "bob"), ("bob", "cy"), ("cy", "dee")])
        >>> people.add([("eve", "ann")])
        Added(users=1, interactions=1, skipped=0)
        >>> people.recommend("eve", top=1).candidate.tolist()
        ['bob']
    """

    def __init__(self, model: Model) -> None:
        self._model, self._is_modified = model, True
        self._headers: dict[Path, bytes | None] = {}  # of each directory's model, when last loaded or saved
        self._encoder: EncoderFactory | None = None  # for `refit`; a model file never names code
        # The lock order is store.lock, _change_lock, _query_lock.
        self._change_lock = ReadWriteLock()  # held exclusively while a change is prepared, which queries do not await
        self._query_lock = ReadWriteLock()

    @classmethod
    def fit(
        cls,
        interactions: Any,
        *,
        friends: Any = None,
        negative_types: Any = None,
        directed: bool | None = None,
        dim: int | None = None,
        seed: int | None = None,
        device: str = "auto",
        settings: Settings | None = None,
        log_dir: Directory | None = None,
        checkpoint_dir: Directory | None = None,
        encoder: EncoderFactory | None = None,
        callbacks: Any = (),
        logger: Any = None,
        **reading: Any,
    ) -> Recommender:
        """Train on a log. Rows with a negative type, rating or weight become blocks.

        Args:
            interactions: A file or DataFrame with two id columns, and optionally a time, a count and a type.
            friends: Pairs who are contacts from the start.
            negative_types: Values of the type column that are blocks, in addition to the standard ones.
            directed: Only those whom a user has contacted are their contacts, so a follower can be recommended;
                overrides ``settings.model.directed``.
            dim: The dimension of the vectors; overrides ``settings.model.dim``.
            seed: Overrides ``settings.seed``.
            device: ``auto``, ``cpu`` or ``cuda``.
            settings: By default, ``Settings()``.
            log_dir: The directory for the losses, as CSV.
            checkpoint_dir: The directory for checkpoints, from which a repeated call resumes.
            encoder: Called as ``encoder(in_channels=, out_channels=)`` to build a torch module that replaces the
                attention GCN; see docs/training.md.
            callbacks: Lightning callbacks, used for the embedding and then the ranker.
            logger: A Lightning logger, or a list of them.
            reading: Options of ``linkpred.io.read_edges``, such as ``columns`` and ``bipartite``.

        Returns:
            The trained model.

        Raises:
            InputError: An argument is invalid, or the log is unreadable or has no interaction.
        """
        if not isinstance(settings := settings or Settings(), Settings):
            raise InputError(f"settings must be a pigi.settings.Settings, got {settings!r}.")
        settings = settings if seed is None else replace(settings, seed=seed)
        if directed is not None:
            validate_boolean_options(directed=directed)
        overrides: dict[str, Any] = {
            name: value for name, value in [("dim", dim), ("directed", directed)] if value is not None
        }
        settings = replace(settings, model=replace(settings.model, **overrides))
        ids, log, blocked_pairs, profile = read_training_data(interactions, friends, negative_types, **reading)
        options = {"encoder": encoder, "callbacks": callbacks, "logger": logger}
        engine, settings = _train_engine(ids, log, settings, device, log_dir, checkpoint_dir, **options)
        blocks = Blocks(ids.sides is not None, blocked_pairs)
        recommender = cls(Model(ids, engine, settings, profile, blocks, Tombstones()))
        recommender._encoder = encoder
        return recommender

    @classmethod
    def load(cls, folder: Directory) -> Recommender:
        """Load a model of any released format.

        Args:
            folder: The model directory.

        Returns:
            The stored model.

        Raises:
            InputError: There is no model, it is damaged, or its format is newer.
        """
        header = store.read_model_header(folder)  # first: after a concurrent save, a stale header makes `save` raise
        recommender = cls(store.load_model(folder))
        recommender._headers[store.resolve_directory(folder)], recommender._is_modified = header, False
        return recommender

    def save(self, folder: Directory, *, overwrite: bool = False) -> None:
        """Store the model atomically.

        Args:
            folder: The model directory; it is created if necessary.
            overwrite: Also replace a model other than the one that this instance last loaded or saved there.

        Raises:
            InputError: ``folder`` holds another model and ``overwrite`` is false.
            OSError: The model cannot be written; the stored one is unchanged.
        """
        validate_boolean_options(overwrite=overwrite)
        directory = store.resolve_directory(folder)
        with store.lock(directory), self._change_lock.writing():
            if not overwrite and store.read_model_header(directory) not in (None, self._headers.get(directory)):
                cause = "has changed since this one was loaded" if directory in self._headers else "is another one"
                raise InputError(
                    f"The model in {directory} {cause}, and saving would lose its data. Load it and repeat your "
                    "changes, save to another directory, or pass overwrite=True."
                )
            try:
                store.save_model(self._compact_model(), directory)
                self._headers[directory], self._is_modified = store.read_model_header(directory), False
            except BaseException:  # the file may have been replaced already
                self._headers[directory] = store.read_model_header(directory)
                raise

    def __getstate__(self) -> tuple[Metadata, Arrays]:
        with self._change_lock.writing():
            return serialize_model(self._compact_model())

    def __setstate__(self, state: tuple[Metadata, Arrays]) -> None:
        Recommender.__init__(self, deserialize_model(*state))

    @property
    def settings(self) -> Settings:
        """The settings of the training."""
        return self._model.settings

    @property
    def training(self) -> TrainingRecord | None:
        """The losses and the validation recall of the last ``fit`` or ``refit``; None for a loaded model."""
        return self._model.engine.training

    @property
    def is_modified(self) -> bool:
        """Whether the model has changed since it was last loaded or saved."""
        return self._is_modified

    @property
    def users(self) -> np.ndarray:
        """The ids: sorted at training, followed by those added since."""
        ids = self._model.ids
        return _select_live_rows(ids, ids.values)

    @property
    def sides(self) -> np.ndarray | None:
        """For a two-sided log, the side of each of ``users``: 0 for the first column, 1 for the second."""
        ids = self._model.ids
        return None if ids.sides is None else _select_live_rows(ids, ids.sides)

    @property
    def embeddings(self) -> np.ndarray:
        """A copy of the unit vectors, one row for each of ``users``."""
        with self._query_lock.reading():
            return self._model.engine.vectors.compress(self._model.ids.is_live, axis=0)

    def backtest(
        self, interactions: Any, top: int = TOP, *, repeats: bool = False, max_events: int = 1500, **reading: Any
    ) -> pd.DataFrame:
        """Replay later rows into a copy of the model, and check each next contact against the list from just before.

        Args:
            interactions: As for ``add``: rows that are later than those of the model. Stored ones are skipped.
            top: The length of each list.
            repeats: Test all interactions, and not only the first of each pair.
            max_events: The size of the random sample of rows that are tested; all rows are replayed.
            reading: As for ``add``.

        Returns:
            A table with the columns method, hit_rate, mrr and coverage, for the model and for simple heuristics.

        Raises:
            InputError: An argument is invalid, a row is older than the model's latest, or none can be tested.
        """
        from pigi.evaluation.backtest import replay_log

        top, max_events = validate_positive_integer("top", top), validate_positive_integer("max_events", max_events)
        validate_boolean_options(repeats=repeats)
        table, (ids, engine, _, profile, _, tombstones) = (
            self._read_interactions(interactions, reading),
            copy.deepcopy(self)._model,
        )
        log, history = engine.history.base_log[:0], engine.history
        if table is not None:
            batch = Batch.from_table(table, profile).drop_removed_users(tombstones, ids, history.has_untimed_rows)
            ids, log, _ = batch.append_to_ids(ids)
            log = history.fill_missing_times(history.drop_stored_rows(log))
        if history.is_timed and (
            early_count := np.count_nonzero(log.time < history.base_log.time.max(initial=-np.inf))
        ):
            raise InputError(
                f"interactions has {early_count:,} new rows that are older than the model's latest, so the model has "
                "seen their future. Fit on the earlier part of a log, and pass the later part."
            )
        replay = replay_log(engine, log, get_recommendable_mask(ids), top, max_events, repeats)
        if replay.ranks.empty:
            kind = "row" if repeats else "contact"
            raise InputError(f"interactions has no new {kind} between two known users, so there is nothing to test.")
        return replay.summarize_methods()

    def add(self, interactions: Any, *, negative_types: Any = None, **reading: Any) -> Added:
        """Add interactions of new and known users, without training. Negative rows become blocks.

        A timed row is skipped if it is stored already or precedes the removal of one of its users.

        Args:
            interactions: As for ``fit``; it may be empty.
            negative_types: More types that are blocks, for this call and later ones.
            reading: As for ``fit``. The columns, id options, date order and time unit of training are the defaults.

        Returns:
            The numbers of new users, new interactions and skipped rows.

        Raises:
            InputError: The input is unreadable; the model is unchanged.
        """
        if (table := self._read_interactions(interactions, reading)) is None:
            return Added(0, 0, 0)
        with self._change_lock.writing():
            old_ids, engine, _, old_profile, blocks, tombstones = self._model
            profile, history = old_profile.update_from_table(table, negative_types), engine.history
            batch = Batch.from_table(table, profile)
            live_batch = batch.drop_removed_users(tombstones, old_ids, drop_untimed=history.has_untimed_rows)
            ids, log, blocked_pairs = live_batch.append_to_ids(old_ids)
            if blocked_pairs and len(tombstones.digests):  # a row from before an `unblock` must not revert it
                cutoffs = tombstones.find_cutoffs(create_block_keys(blocks.normalize_pairs(blocked_pairs)))
                is_stale = np.isfinite(times := live_batch.block_log.time) & (times <= cutoffs)
                blocked_pairs = list(compress(blocked_pairs, ~is_stale))
            new_blocks, log = blocks.find_changes(blocked_pairs, True), history.drop_stored_rows(log)
            log = history.fill_missing_times(log)

            def add_rows(undo_log: UndoLog) -> None:
                blocks.apply_changes(new_blocks, True, undo_log)
                engine.add_interactions(log, get_recommendable_mask(ids, len(old_ids)), undo_log)

            has_new_ids = len(ids) > len(old_ids) or (ids is not old_ids and ids.symbols != old_ids.symbols)
            if len(log) or new_blocks or has_new_ids or profile != old_profile:
                self._commit_change(add_rows, ids=ids, input_profile=profile)
        if ids.values.dtype != old_ids.values.dtype:
            logger.warning("A new id is not a plain integer, so all ids are text from now on.")
        return Added(len(ids) - len(old_ids), len(log), len(batch.log) - len(log))

    def remove(self, users: Any, side: int = 0) -> None:
        """Delete users with their vectors, interactions and blocks, and make ``add`` skip their earlier rows.

        Args:
            users: One id or many. Unknown ones are logged, and their earlier rows are skipped too.
            side: 1 for the second column of a two-sided log.

        Raises:
            InputError: ``side`` is invalid, none of ``users`` is known, or no user would remain.
        """
        if side not in ((0,) if self._model.ids.sides is None else (0, 1)):
            raise InputError(f"side must be 0, or 1 in a two-sided model, got {side!r}.")
        if not len(users := normalize_ids(users)):
            return
        with self._change_lock.writing():
            old_ids, engine, _, profile, blocks, tombstones = self._model
            rows, user_ids = old_ids.find_rows(users, side), resolve_ids(old_ids, users, side)
            try:
                old_ids.get_rows(users[rows < 0], "user", side)
            except InputError as error:
                if rows.max() < 0:
                    raise
                logger.warning("%s The other users are removed.", error)
            rows = np.unique(rows[rows >= 0])
            ids = old_ids.mark_deleted(rows)
            if len(ids.deleted_rows) == len(ids):
                raise InputError(f"users contains all {len(rows):,} users of the model. Delete the model instead.")

            def remove_rows(undo_log: UndoLog) -> None:
                blocks.apply_changes(blocks.get_pairs(user_ids, side), False, undo_log)
                engine.remove_users(rows, undo_log)

            tombstones = tombstones.add_keys(create_user_keys(user_ids, repeat(int(side))), profile.latest_time)
            self._commit_change(remove_rows, ids=ids, tombstones=tombstones)
            if len(ids.deleted_rows) > MAX_DELETED_FRACTION * len(ids):
                self._compact_model()

    def block(self, pairs: Any, **reading: Any) -> int:
        """Store blocks. The two users of a pair never appear in each other's results.

        Args:
            pairs: A file, DataFrame or list of pairs, one pair, or a dict from users to ids. A pair with an unknown
                id applies once that user is added.
            reading: Options of ``linkpred.io.read_edges``.

        Returns:
            The number of pairs that were not blocked before.

        Raises:
            InputError: ``pairs`` is unreadable.
        """
        return self._set_blocks(pairs, reading, is_blocked=True)

    def unblock(self, pairs: Any, **reading: Any) -> int:
        """Delete stored blocks, in both directions.

        Args:
            pairs: As for ``block``.
            reading: Options of ``linkpred.io.read_edges``.

        Returns:
            The number of pairs that were blocked before.

        Raises:
            InputError: ``pairs`` is unreadable.
        """
        return self._set_blocks(pairs, reading, is_blocked=False)

    def refit(
        self, device: str = "auto", *, encoder: EncoderFactory | None = None, callbacks: Any = (), logger: Any = None
    ) -> None:
        """Train again on the stored log, including added and excluding removed data. Blocks and tombstones stay.

        Args:
            device: ``auto``, ``cpu`` or ``cuda``.
            encoder: As for ``fit``; by default the last one used. A loaded model with a custom encoder requires it.
            callbacks: As for ``fit``.
            logger: As for ``fit``.

        Raises:
            InputError: An argument is invalid, or no interaction is left.
        """
        with self._change_lock.writing():
            ids, engine, settings, *_ = self._compact_model()
            ids, log = sort_by_id(ids, engine.history.get_full_log())
            encoder = self._encoder if encoder is None else encoder
            options = {"encoder": encoder, "callbacks": callbacks, "logger": logger}
            engine, settings = _train_engine(ids, log, settings, device, None, None, **options)
            self._commit_change(ids=ids, engine=engine, settings=settings)
            self._encoder = encoder

    def _read_interactions(self, interactions: Any, reading: dict[str, Any]) -> EdgeTable | None:
        """Read ``interactions`` with the options of the earlier input as defaults."""
        profile = self._model.input_profile
        defaults = {
            "default_columns": profile.columns,
            "date_order": profile.date_order,
            "default_time_unit": profile.time_unit,
            "reference_time": self._model.engine.history.base_log.median_time,
        }
        return self._read_table(interactions, defaults, reading)

    def _read_table(self, source: Any, defaults: dict[str, Any], reading: dict[str, Any]) -> EdgeTable | None:
        """Read ``source`` consistently with the stored ids. Returns None if it is empty."""
        ids, options = self._model.ids, {name: value for name, value in reading.items() if value is not None}
        if options.setdefault("bipartite", ids.sides is not None) != (ids.sides is not None):
            raise InputError(
                f"bipartite is fixed at training as {ids.sides is not None}, got {reading['bipartite']!r}."
            )
        try:
            return read_edges(source, **self._model.input_profile.id_options | defaults | options, known_ids=ids)
        except EmptyInputError as error:
            logger.info("%s The model is unchanged.", error)
            return None

    def _set_blocks(self, source: Any, reading: dict[str, Any], is_blocked: bool) -> int:
        if isinstance(source, Mapping):
            source = list_pairs(source)
        elif isinstance(source, tuple) and len(source) == 2 and all(map(is_single_id, source)):
            source = [source]
        columns = {"time": None, "weight": None} | parse_columns(reading.get("columns"))
        if (table := self._read_table(source, {}, reading | {"columns": columns})) is None:
            return 0
        with self._change_lock.writing():
            ids, _, _, profile, blocks, tombstones = self._model
            sources = resolve_ids(ids, table.ids.values[table.source], side=0)
            pairs: list[Pair] = list(
                zip(sources, resolve_ids(ids, table.ids.values[table.target], side=1), strict=True)
            )
            if changes := blocks.find_changes(pairs, is_blocked):
                if not is_blocked:
                    tombstones = tombstones.add_keys(create_block_keys(changes), profile.latest_time)
                self._commit_change(lambda log: blocks.apply_changes(changes, is_blocked, log), tombstones=tombstones)
        return len(changes)

    def _commit_change(self, change: Callable[[UndoLog], None] = lambda _: None, **fields: Any) -> None:
        """Atomically replace ``fields`` of the model and run ``change``. Requires ``_change_lock``."""

        def apply_change(undo_log: UndoLog) -> None:
            undo_log.record_attributes(self)
            self._model, self._is_modified = self._model._replace(**fields), True
            change(undo_log)

        with self._query_lock.writing():
            run_transaction(apply_change)

    def _compact_model(self) -> Model:
        """Drop the rows of removed users, and return the model. Requires ``_change_lock``."""
        ids, engine, *_ = self._model
        if ids.deleted_rows:
            self._commit_change(ids=ids.take_rows(ids.is_live), engine=engine.compact_users(ids.is_live))
        return self._model


def _select_live_rows(ids: Ids, column: np.ndarray) -> np.ndarray:
    return column[ids.is_live] if ids.deleted_rows else column


def _train_engine(
    ids: Ids,
    log: Log,
    settings: Settings,
    device: str,
    log_dir: Directory | None,
    checkpoint_dir: Directory | None,
    **options: Any,
) -> tuple[Engine, Settings]:
    if not len(log):
        raise InputError("There is no interaction between two different users to train on.")
    from pigi.training.pipeline import train_engine

    if options["encoder"] is not None and settings.model.kind == "pigi":
        settings = replace(settings, model=replace(settings.model, kind="custom"))
    log_path, checkpoint_path = (store.resolve_directory(path) if path else None for path in (log_dir, checkpoint_dir))
    with store.reserve_checkpoints(checkpoint_path, log, settings) as run_directory:
        return train_engine(
            log, get_recommendable_mask(ids), settings, device, log_path, run_directory, **options
        ), settings
