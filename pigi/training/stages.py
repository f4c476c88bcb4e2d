"""The cached stages of a training, each with the dependencies of its result."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from linkpred.runtime.array_file import Arrays, add_prefix, pop_prefix
from pigi.data.history import History
from pigi.embedding.registry import ENCODER_TYPES, AnyEncoder
from pigi.engine.training_record import LossRecord, TrainingRecord
from pigi.settings import Settings
from pigi.training.cache import compute_fingerprint, load_or_compute
from pigi.training.embedding import EmbeddingNetwork, train_embedding
from pigi.training.loggers import LossWriter
from pigi.training.paper import train_paper_model
from pigi.training.run import Run
from pigi.training.snapshots import Snapshot, build_snapshots

type Embedding = tuple[AnyEncoder, np.ndarray]  # the NumPy encoder, and the vectors of all users


class CachedStages:
    """Without ``run.cache_dir``, each method only calls the function of its name."""

    def __init__(self, history: History, is_recommendable: np.ndarray, run: Run) -> None:
        self.history, self.is_recommendable, self.run = history, is_recommendable, run
        self.data_fingerprint = run.cache_dir and compute_fingerprint(
            run.device, history.is_timed, is_recommendable, *vars(history.base_log).values()
        )
        # Irrelevant settings are excluded rather than relevant ones listed, so a new setting invalidates entries.
        settings = replace(run.settings, qnbn=Settings().qnbn, index=Settings().index)
        self.dependencies = self.data_fingerprint, settings
        # DDP ranks must not wait for each other's entry, and the fingerprint does not cover a caller's code.
        is_cacheable = run.rank.world_size == 1 and not run.encoder and not run.callbacks
        self.model_cache_dir = run.cache_dir if is_cacheable else None

    def build_snapshots(self) -> list[Snapshot]:
        settings, device = self.run.settings, self.run.device

        def from_arrays(arrays: Arrays) -> list[Snapshot]:
            snapshot_count = len({key.partition("/")[0] for key in arrays})
            return [Snapshot.from_arrays(pop_prefix(str(index), arrays), device) for index in range(snapshot_count)]

        def to_arrays(snapshots: list[Snapshot]) -> Arrays:
            groups = (add_prefix(str(index), snapshot.to_arrays()) for index, snapshot in enumerate(snapshots))
            return {key: array for group in groups for key, array in group.items()}

        return load_or_compute(
            self.run.cache_dir,
            "snapshots",
            (self.data_fingerprint, settings.model.dim, settings.trainer.cuts, settings.seed),
            lambda: build_snapshots(self.history.base_log, self.is_recommendable, settings, device),
            to_arrays,
            from_arrays,
        )

    def train_embedding(self, network: EmbeddingNetwork, snapshots: list[Snapshot]) -> None:
        def load_weights(arrays: Arrays) -> None:
            network.load_state_dict({name: torch.as_tensor(array) for name, array in arrays.items()})

        self._load_or_train(
            lambda: train_embedding(network, snapshots, self.run), lambda _: _get_weights(network), load_weights
        )

    def export_embedding(self, network: EmbeddingNetwork, compute: Callable[[], Embedding]) -> Embedding:
        directory = None if self.run.encoder else self.run.cache_dir
        dependencies = (*self.dependencies, *_get_weights(network).values()) if directory else ()
        return load_or_compute(
            directory, "vectors", dependencies, compute, _serialize_embedding, self._restore_embedding
        )

    def train_paper_model(self) -> Embedding:
        return self._load_or_train(
            lambda: train_paper_model(self.history.build_contacts(len(self.is_recommendable)), self.run),
            _serialize_embedding,
            self._restore_embedding,
        )

    def train_paper_validation_model(self, snapshot: Snapshot) -> np.ndarray:
        """Return the vectors of the paper's model, trained on ``snapshot`` only. Nothing is logged or recorded."""
        run = replace(self.run, checkpoint_dir=None, callbacks=(), loggers=(), record=TrainingRecord())
        return load_or_compute(
            self.model_cache_dir,
            "validation vectors",
            self.dependencies,
            lambda: train_paper_model(snapshot.contacts, run)[1],
            lambda vectors: {"vectors": vectors},
            lambda arrays: arrays["vectors"],
        )

    def _load_or_train[Value](
        self, train: Callable[[], Value], to_arrays: Callable[[Value], Arrays], from_arrays: Callable[[Arrays], Value]
    ) -> Value:
        """Cache the losses too, so that a cache hit leaves the same record and logs as a training."""
        losses = self.run.record.losses

        def serialize_entry(value: Value) -> Arrays:
            return to_arrays(value) | {"losses": np.array(losses.get("embedding", []))}

        def restore_entry(arrays: Arrays) -> Value:
            if records := [LossRecord(int(step), *values) for step, *values in arrays.pop("losses").tolist()]:
                losses["embedding"], loss_writer = records, LossWriter("embedding", self.run.loggers)
                loss_writer.write_records(records)
                for logger in loss_writer.loggers:
                    logger.finalize("success")
            return from_arrays(arrays)

        return load_or_compute(
            self.model_cache_dir, "embedding", self.dependencies, train, serialize_entry, restore_entry
        )

    def _restore_embedding(self, arrays: Arrays) -> Embedding:
        encoder_type = ENCODER_TYPES[self.run.settings.model.kind]
        return encoder_type(pop_prefix("weights", arrays), pop_prefix("messages", arrays)), arrays["vectors"]


def _serialize_embedding(embedding: Embedding) -> Arrays:
    encoder, vectors = embedding
    arrays = add_prefix("weights", encoder.weights) | add_prefix("messages", encoder.message_cache._asdict())
    return arrays | {"vectors": vectors}


def _get_weights(network: EmbeddingNetwork) -> Arrays:
    return {name: value.numpy(force=True) for name, value in network.state_dict().items()}
