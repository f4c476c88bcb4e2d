from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from linkpred.runtime.errors import InputError
from linkpred.runtime.threads import limit_threads
from pigi import Recommender
from pigi.data.datasets import college
from pigi.data.reading import get_recommendable_mask, read_log
from pigi.embedding.network import AttentionGCN
from pigi.engine.training_record import MODEL
from pigi.evaluation.baselines import fit_recent_contacts
from pigi.experiments.people.protocol import EvaluationTask
from pigi.settings import Settings, TrainerSettings
from pigi.training import embedding, pipeline, stages
from pigi.training.snapshots import build_snapshots
from tests.pigi.helpers import SMALL_SETTINGS


@pytest.fixture(scope="module")
def snapshots(messages):
    ids, log = read_log(messages)[:2]
    return build_snapshots(log, get_recommendable_mask(ids), SMALL_SETTINGS, "cpu")


def test_recall_on_a_real_log_exceeds_recent_popularity():
    ids, log = read_log(college().source)[:2]
    task = EvaluationTask(log, get_recommendable_mask(ids), 5000, seed=0)
    engine = task.train_engine(Settings(trainer=TrainerSettings(max_steps=75, cuts=5)), "cpu")
    baseline_recall = max(
        task.evaluate_scorer(fit_recent_contacts(task.matrices, window))[0].mean() for window in (0.05, 0.2)
    )
    assert task.evaluate_engine(engine)[0].mean() > 1.1 * baseline_recall


def test_neither_row_order_nor_thread_count_changes_the_model(messages, people):
    shuffled = messages.sample(frac=1, random_state=0)
    with limit_threads(1):
        actual = Recommender.fit(shuffled, settings=SMALL_SETTINGS)
    np.testing.assert_array_equal(actual.embeddings, people.embeddings)
    pd.testing.assert_frame_equal(actual.recommend(people.users), people.recommend(people.users), check_exact=True)


def test_training_snapshots_exclude_the_validation_period(messages, snapshots):
    log = read_log(messages)[1]
    first_row = {pair: row for row, pair in reversed(list(enumerate(zip(log.source, log.target, strict=True))))}

    def find_last_row(snapshot):
        edges = snapshot.contacts.to_edges()
        pairs = [*zip(*snapshot.targets.nonzero(), strict=True), *zip(edges.user, edges.neighbor, strict=True)]
        return max(first_row[min(pair), max(pair)] for pair in pairs)

    assert max(map(find_last_row, snapshots[:-1])) < 0.88 * len(log) < find_last_row(snapshots[-1])


def test_mixed_precision_approximates_float32(messages, people):
    mixed = Recommender.fit(
        messages, settings=replace(SMALL_SETTINGS, trainer=replace(SMALL_SETTINGS.trainer, precision="bf16-mixed"))
    )
    assert (mixed.embeddings * people.embeddings).sum(1).mean() > 0.99
    assert not np.array_equal(mixed.embeddings, people.embeddings)


def test_training_step_does_not_access_the_host(snapshots, monkeypatch):
    """Tensors on the meta device have no values: reading one, or combining it with a host tensor, raises."""
    inputs = snapshots[0].inputs
    snapshot = replace(snapshots[0], inputs=inputs._make(column.to("meta") for column in inputs))
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # it does not support the meta device
    network, batch = (
        AttentionGCN(SMALL_SETTINGS.model).to("meta"),
        embedding.PairSampler(snapshot, 8, "meta").sample_batch(None),
    )
    embedding.compute_sampled_softmax_loss(network, batch).backward()
    assert all(parameter.grad.is_meta for parameter in network.parameters())


def test_block_size_is_reduced_when_out_of_memory():
    def square_rows(rows):
        if len(rows) * int(rows[-1]) > 60:
            raise torch.OutOfMemoryError
        return (rows**2,)

    assert embedding.map_row_blocks(square_rows, torch.arange(50), 16)[0].tolist() == [row**2 for row in range(50)]
    with pytest.raises(torch.OutOfMemoryError):
        embedding.map_row_blocks(square_rows, torch.arange(100), 16)


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError("CUDA out of memory."), RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED")]
)
def test_out_of_device_memory_falls_back_to_the_cpu(messages, people, monkeypatch, caplog, error):
    def fail_once(*_):
        monkeypatch.undo()
        raise error

    monkeypatch.setattr(stages, "train_embedding", fail_once)
    np.testing.assert_array_equal(Recommender.fit(messages, settings=SMALL_SETTINGS).embeddings, people.embeddings)
    assert "continues on the CPU" in caplog.text


def test_overlapped_stages_give_the_same_model(messages, people, monkeypatch):
    start_task = pipeline._start_task
    monkeypatch.setattr(
        pipeline, "_start_task", lambda function, run, *_: start_task(function, replace(run, device="cuda"))
    )
    actual = Recommender.fit(messages, settings=SMALL_SETTINGS)
    pd.testing.assert_frame_equal(actual.recommend(people.users), people.recommend(people.users), check_exact=True)


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_cuda_without_a_gpu_raises(messages):
    with pytest.raises(InputError, match=r"no usable GPU.*Install"):
        Recommender.fit(messages, device="cuda")


@pytest.mark.gpu
def test_recall_on_cuda_matches_the_cpu():
    def compute_mean_recall(device):
        settings = Settings(trainer=TrainerSettings(max_steps=75, cuts=5))
        models = (Recommender.fit(college().source, settings=settings, seed=seed, device=device) for seed in range(3))
        return np.mean([model.training.recall[MODEL] for model in models])

    assert compute_mean_recall("cuda") == pytest.approx(compute_mean_recall("cpu"), abs=0.02)


@pytest.mark.gpu
def test_model_trained_on_cuda_survives_a_save(messages, tmp_path):
    trained = Recommender.fit(messages, settings=SMALL_SETTINGS, device="cuda")
    trained.save(tmp_path)
    loaded = Recommender.load(tmp_path)
    for recommender in (trained, loaded):
        recommender.add([(1000, 1), (1000, 2)])
    pd.testing.assert_frame_equal(loaded.recommend([1, 1000]), trained.recommend([1, 1000]))


@pytest.mark.gpu
def test_training_succeeds_without_free_device_memory(messages, people):
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(1e-6)
    try:
        actual = Recommender.fit(messages, settings=SMALL_SETTINGS, device="cuda")
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    np.testing.assert_array_equal(actual.embeddings, people.embeddings)
