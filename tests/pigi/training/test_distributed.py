"""Lightning's DDP, with two processes on the CPU."""

import os
import sys
from dataclasses import replace

import numpy as np
import psutil
import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback, LearningRateMonitor

from linkpred.runtime.errors import InputError
from pigi import Recommender
from pigi.engine.training_record import MODEL
from pigi.training import embedding
from pigi.training.datamodule import BatchDataModule
from pigi.training.module import TrainingModule
from pigi.training.run import Rank, Run
from tests.pigi.helpers import SMALL_SETTINGS

DDP = replace(SMALL_SETTINGS, trainer=replace(SMALL_SETTINGS.trainer, devices=-1))


def list_workers():
    return [child for child in psutil.Process().children() if "run_worker()" in " ".join(child.cmdline())]


def fit_on_batches_of_both_ranks(messages):
    """The oracle of DDP: one process whose loss is the mean over the batches of two ranks."""
    sample_epoch, run_step = BatchDataModule._sample_epoch, TrainingModule.training_step

    def sample_both_epochs(datamodule):
        epochs = []
        for rank in range(2):
            datamodule.rank = Rank(rank, 2)
            epochs.append(list(sample_epoch(datamodule)))
        return zip(*epochs, strict=True)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(BatchDataModule, "_sample_epoch", sample_both_epochs)
        patch.setattr(TrainingModule, "training_step", lambda self, pair: sum(run_step(self, x) for x in pair) / 2)
        return Recommender.fit(messages, settings=SMALL_SETTINGS)


def test_two_ranks_average_gradients_and_resume_after_a_worker_is_killed(messages, tmp_path, monkeypatch):
    compute_loss, steps = embedding.compute_sampled_softmax_loss, []

    def kill_worker_at_step_7(network, batch):
        assert torch.get_num_threads() == 1
        steps.extend([1] * torch.is_grad_enabled())
        if len(steps) == 7 and torch.is_grad_enabled():
            list_workers()[0].kill()
        return compute_loss(network, batch)

    expected, environment = fit_on_batches_of_both_ranks(messages), dict(os.environ)
    monkeypatch.setattr(embedding, "compute_sampled_softmax_loss", kill_worker_at_step_7)
    with pytest.raises(ChildProcessError, match="rank 1"):
        Recommender.fit(messages, settings=DDP, checkpoint_dir=tmp_path)
    steps_before_resume = len(steps)
    actual = Recommender.fit(
        messages, settings=DDP, checkpoint_dir=tmp_path, log_dir=tmp_path / "logs", callbacks=[LearningRateMonitor()]
    )
    assert len(steps) - steps_before_resume == 5
    assert not list_workers()
    assert not torch.distributed.is_initialized()
    assert dict(os.environ) == environment
    np.testing.assert_allclose(actual.embeddings, expected.embeddings, atol=1e-3)
    assert actual.training.recall[MODEL] == pytest.approx(expected.training.recall[MODEL], abs=0.01)


def test_batch_seeds_differ_between_ranks_and_steps():
    def list_seeds(rank):
        run = Run(SMALL_SETTINGS, "cpu", rank=Rank(rank, 3))
        datamodule = BatchDataModule(lambda _, generator: generator.initial_seed(), [], run)
        datamodule.trainer = type("Trainer", (), {"global_step": 0})
        return list(datamodule.train_dataloader())

    assert len({*list_seeds(0), *list_seeds(1), *list_seeds(2)}) == 3 * SMALL_SETTINGS.trainer.check_every


def test_worker_that_fails_to_start_raises(messages, monkeypatch):
    monkeypatch.setattr(sys, "executable", "false")
    with pytest.raises(ChildProcessError, match="status 1"):
        Recommender.fit(messages, settings=DDP)


def test_unpicklable_callback_raises(messages):
    with pytest.raises(InputError, match="callbacks must be picklable"):
        Recommender.fit(messages, settings=DDP, callbacks=[LambdaCallback(on_fit_end=lambda *_: None)])


def test_zero_devices_raises(messages):
    with pytest.raises(InputError, match="devices"):
        Recommender.fit(messages, settings=replace(SMALL_SETTINGS, trainer=replace(SMALL_SETTINGS.trainer, devices=0)))


@pytest.mark.gpu
def test_ddp_recall_on_cuda_matches_one_process(messages):
    expected, actual = (
        Recommender.fit(messages, settings=settings, device="cuda") for settings in (SMALL_SETTINGS, DDP)
    )
    assert actual.training.recall[MODEL] == pytest.approx(expected.training.recall[MODEL], abs=0.03)
