"""The training pipeline: snapshots, embedding, ranker and index."""

import logging
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch.callbacks import Callback
from lightning.pytorch.loggers import CSVLogger, Logger

from linkpred.runtime.errors import InputError
from linkpred.runtime.threads import get_thread_count
from pigi.data.history import History
from pigi.data.log import NO_TIME, Log
from pigi.data.stream import EventStream
from pigi.embedding.basis import compute_graph_inputs
from pigi.embedding.custom_network import CustomNetwork
from pigi.embedding.network import AttentionGCN
from pigi.embedding.registry import AnyEncoder
from pigi.engine.engine import Engine
from pigi.index import GraphIndex
from pigi.ranking.features import FEATURES
from pigi.ranking.ranker import INITIAL_WEIGHTS, Ranker
from pigi.settings import Settings
from pigi.training.cache import compute_fingerprint, get_active_cache_directory
from pigi.training.callbacks import capture_callback_state
from pigi.training.distributed import enter_process_group
from pigi.training.embedding import EmbeddingNetwork, compute_snapshot_vectors, export_embedding
from pigi.training.examples import RankerExamples, collect_examples
from pigi.training.ranker import RankingNetwork, score_examples, train_ranker
from pigi.training.run import Run
from pigi.training.stages import CachedStages
from pigi.training.trainer import SeededInitialization, isolate_process_state

_logger = logging.getLogger(__name__)

MIN_CONCURRENT_USERS = 50_000
MIN_GPU_USERS = 10_000  # the threshold of device=auto
# From torch's allocator, the CUDA runtime, and cuBLAS or cuSPARSE. Only the first has its own exception type.
OUT_OF_MEMORY_PATTERN = "CUDA out of memory|CUDA error: out of memory|_STATUS_ALLOC_FAILED"


def train_engine(
    log: Log,
    is_recommendable: np.ndarray,
    settings: Settings,
    device: str,
    log_dir: Path | None = None,
    checkpoint_dir: Path | None = None,
    *,
    encoder: Callable[..., Any] | None = None,
    callbacks: Any = (),
    logger: Any = None,
) -> Engine:
    """Train on the ordered ``log`` and index its users. ``Recommender.fit`` documents the other arguments.

    Raises:
        InputError: ``encoder``, ``callbacks`` or ``logger`` is invalid, or ``device`` is not available.
    """
    settings = _resolve_model_kind(settings, encoder)
    callbacks = _validate_list("callbacks", callbacks, lambda item: isinstance(item, Callback))
    loggers = _validate_list("logger", logger, lambda item: isinstance(item, Logger) or callable(item))
    loggers += [partial(CSVLogger, log_dir, version="")] if log_dir else []
    history = History.from_log(log, log.is_timed)
    if not log.is_timed and log.time[-1] != NO_TIME:
        _logger.warning("The log's times are not used: too few rows have one, or nearly all are the same.")
    if checkpoint_dir:  # a different log, settings or code must not resume from these checkpoints
        checkpoint_dir /= compute_fingerprint(settings, is_recommendable, *vars(log).values())
    run = Run(settings, device, checkpoint_dir, get_active_cache_directory(), encoder, callbacks, loggers)

    def build_index(vectors: np.ndarray) -> GraphIndex:
        with run.measure_stage("index"):
            return GraphIndex.build(vectors, settings.index, seed=settings.seed, device=run.device)

    reset_callbacks = capture_callback_state(callbacks)
    try:
        outputs = train_components(history, is_recommendable, run, postprocess=build_index)
    except RuntimeError as error:
        if device == "cpu" or settings.trainer.devices != 1 or not re.search(OUT_OF_MEMORY_PATTERN, str(error)):
            raise
        reset_callbacks()
        outputs = None  # the retry is outside this handler, whose traceback keeps the device's tensors alive
    if outputs is None:
        _logger.warning("The GPU has too little free memory. Training continues on the CPU.")
        run = replace(run, device="cpu")
        outputs = train_components(history, is_recommendable, run, postprocess=build_index)
    (serving_encoder, index, ranker, stream), index_ids = outputs, np.arange(len(is_recommendable))
    _logger.info("%s users indexed in %.1f s.", f"{len(index_ids):,}", run.record.stage_seconds["index"])
    stream = (
        EventStream(stream.to_arrays(), stream.state.clock_times) if stream else history.build_stream(is_recommendable)
    )
    return Engine(history, stream, serving_encoder, index, ranker, settings, index_ids, training=run.record)


def train_components(
    history: History,
    is_recommendable: np.ndarray,
    run: Run,
    with_ranker: bool = True,
    postprocess: Callable[[np.ndarray], Any] = np.asarray,
) -> tuple[AnyEncoder, Any, Ranker, EventStream | None]:
    """Return the encoder, ``postprocess`` of all users' vectors, the ranker, and the stream if it was replayed.

    Under DDP, only rank 0 returns. On CUDA, ``postprocess`` runs concurrently with the ranker's training.
    """
    entry_point = partial(train_components, history, is_recommendable, with_ranker=with_ranker)
    with isolate_process_state():
        with enter_process_group(run, entry_point, prefer_gpu=len(is_recommendable) >= MIN_GPU_USERS) as run:
            train_networks = _train_paper_networks if run.settings.model.kind == "paper" else _train_networks
            get_embedding, ranker, stream = train_networks(history, is_recommendable, run, with_ranker, postprocess)
        return *get_embedding(), ranker, stream


def _train_networks(
    history: History, is_recommendable: np.ndarray, run: Run, with_ranker: bool, postprocess: Callable[..., Any]
) -> tuple[Callable[[], tuple[AnyEncoder, Any]], Ranker, EventStream | None]:
    settings, contacts, seconds = run.settings, history.build_contacts(len(is_recommendable)), run.record.stage_seconds
    ranker, reset_callbacks = Ranker.from_linear_weights(INITIAL_WEIGHTS), capture_callback_state(run.callbacks)
    with ExitStack() as stack:
        with SeededInitialization(settings.seed):
            network: EmbeddingNetwork = AttentionGCN(settings.model)
            ranking_network = RankingNetwork()
        if run.encoder:  # its initialization and dropout use torch's global generators
            stack.enter_context(torch.random.fork_rng([torch.cuda.current_device()] if run.device == "cuda" else []))
            torch.default_generator.manual_seed(settings.seed)
            if run.device == "cuda":
                torch.cuda.manual_seed(settings.seed)
            network = CustomNetwork(run.encoder, settings.model)
            if run.checkpoint_dir:  # an edit to the encoder must not resume from these checkpoints
                run = replace(run, checkpoint_dir=run.checkpoint_dir / compute_fingerprint(*network.signature))
        stages = CachedStages(history, is_recommendable, run)
        get_graph_inputs = _start_task(
            partial(compute_graph_inputs, contacts, contacts.degree > 0, settings.model.dim, settings.seed, run.device),
            run,
        )
        with run.measure_stage("snapshots"):
            snapshots = stages.build_snapshots()
        with run.measure_stage("embedding"):
            network.to(run.device).eval()
            if snapshots:
                stages.train_embedding(network, snapshots)
            else:
                _logger.warning("The log has too few new contacts to learn from: the model keeps its initial weights.")
    _logger.info("Embedding trained in %.1f s.", seconds["snapshots"] + seconds["embedding"])

    def finish_embedding() -> tuple[AnyEncoder, Any]:
        with run.measure_stage("vectors"):
            encoder, vectors = stages.export_embedding(network, lambda: export_embedding(network, get_graph_inputs()))
        return encoder, postprocess(vectors)

    is_large = len(is_recommendable) >= MIN_CONCURRENT_USERS  # the replay and the ranker use one thread
    get_embedding, stream = _start_task(finish_embedding, run, is_large and get_thread_count() > 1), None
    if snapshots and with_ranker:
        with run.measure_stage("candidates"):
            embed_snapshot = partial(compute_snapshot_vectors, network)
            examples, stream = collect_examples(history, is_recommendable, snapshots, embed_snapshot, settings)
        del snapshots
        with run.measure_stage("ranker"):
            reset_callbacks()
            ranker = train_ranker(ranking_network, examples, run)
        _logger.info("Ranker trained in %.1f s.", seconds["candidates"] + seconds["ranker"])
        _record_recall(examples, score_examples(ranking_network, examples.full_lists, run.device), run)
    return get_embedding, ranker, stream


def _train_paper_networks(
    history: History, is_recommendable: np.ndarray, run: Run, with_ranker: bool, postprocess: Callable[..., Any]
) -> tuple[Callable[[], tuple[AnyEncoder, Any]], Ranker, EventStream | None]:
    """This model trains on the full log. Validation needs a second training, so only runs with a cache have it."""
    stages, ranker = CachedStages(history, is_recommendable, run), Ranker.from_linear_weights({"similarity": 1})
    with run.measure_stage("embedding"):
        encoder, vectors = stages.train_paper_model()
    _logger.info("Embedding trained in %.1f s.", run.record.stage_seconds["embedding"])
    if with_ranker and run.cache_dir and (snapshots := stages.build_snapshots()):
        _logger.info("Training the embedding again, without the validation data.")
        past_vectors = stages.train_paper_validation_model(snapshots[-1])
        examples, _ = collect_examples(history, is_recommendable, snapshots[-1:], lambda _: past_vectors, run.settings)
        _record_recall(examples, examples.full_lists.features[..., FEATURES.index("similarity")], run)
    return lambda: (encoder, postprocess(vectors)), ranker, None


def _start_task[Result](function: Callable[[], Result], run: Run, is_concurrent: bool = False) -> Callable[[], Result]:
    """Return a getter of ``function()``.

    On CUDA the host's cores are idle, so rank 0 starts it now in a thread, as it does if ``is_concurrent``.
    Otherwise the getter calls it, which keeps the peak memory lower.
    """
    if not (run.device == "cuda" or is_concurrent) or run.rank.global_rank:
        return function
    executor = ThreadPoolExecutor(1)
    future = executor.submit(copy_context().run, function)
    executor.shutdown(wait=False)
    return future.result


def _record_recall(examples: RankerExamples, scores: np.ndarray, run: Run) -> None:
    run.record.recall, run.record.query_count = examples.compute_recalls(scores), len(scores)
    _logger.info("%s", run.record)


def _resolve_model_kind(settings: Settings, encoder: Any) -> Settings:
    if encoder is None:
        if settings.model.kind == "custom":
            raise InputError(
                "model.kind is 'custom', but encoder is None. A stored model holds no code, so pass the encoder "
                "again: refit(encoder=...) or fit(encoder=...) in Python, +encoder._target_=... to pigi train."
            )
        return settings
    if settings.model.kind == "paper":
        raise InputError(f"encoder replaces the network of model.kind='paper'. Choose one of them; got {encoder!r}.")
    return replace(settings, model=replace(settings.model, kind="custom"))


def _validate_list(name: str, value: Any, is_valid: Callable[[Any], bool]) -> list[Any]:
    """Accept one item, a list or tuple of items, None or False, as Lightning's Trainer does."""
    items = list(value) if isinstance(value, list | tuple) else [] if value is None or value is False else [value]
    for item in items:
        if not is_valid(item):
            kind = name.removesuffix("s")
            raise InputError(f"{name} must be a {kind} instance of lightning.pytorch or a list of them, got {item!r}.")
    return items
