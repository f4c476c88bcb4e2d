"""Callbacks, loggers, checkpoints, signals, and the isolation from the process's state."""

import os
import re
import signal
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, LambdaCallback, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger

from linkpred.runtime.errors import InputError
from pigi import Recommender
from tests.pigi.helpers import SMALL_SETTINGS

FROZEN = replace(
    SMALL_SETTINGS, trainer=replace(SMALL_SETTINGS.trainer, learning_rate=0, max_steps=1000, check_every=1, patience=2)
)


def call_after_each_step(function):
    return LambdaCallback(on_train_batch_end=lambda trainer, module, *_: function(module.name, trainer.global_step))


@contextmanager
def set_default_dtype(dtype):
    torch.set_default_dtype(dtype)
    try:
        yield
        assert torch.get_default_dtype() == dtype
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("network_name", ["embedding", "ranker"])
def test_keyboard_interrupt_propagates_and_training_resumes(messages, people, tmp_path, network_name):
    handler, steps = signal.getsignal(signal.SIGINT), []
    interrupt = call_after_each_step(lambda *step: step == (network_name, 8) and signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        Recommender.fit(messages, settings=SMALL_SETTINGS, checkpoint_dir=tmp_path, callbacks=interrupt)
    assert signal.getsignal(signal.SIGINT) is handler

    options = {"checkpoint_dir": tmp_path, "callbacks": call_after_each_step(lambda *step: steps.append(step))}
    resumed = Recommender.fit(messages, settings=SMALL_SETTINGS, log_dir=tmp_path / "logs", **options)
    assert steps[0] == (network_name, 6)
    pd.testing.assert_frame_equal(resumed.recommend(people.users), people.recommend(people.users))
    assert pd.read_csv(tmp_path / "logs" / network_name / "metrics.csv").step.tolist() == [4, 9]

    steps.clear()
    Recommender.fit(messages[1:], settings=SMALL_SETTINGS, **options)
    assert len(steps) == 2 * SMALL_SETTINGS.trainer.max_steps


def test_sigterm_exits_with_status_143(messages):
    terminate = call_after_each_step(lambda *_: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(SystemExit) as exit_info:
        Recommender.fit(messages, settings=SMALL_SETTINGS, callbacks=[terminate])
    assert exit_info.value.code == 143


def test_early_stop_is_not_resumed(messages, tmp_path):
    for _ in range(2):
        Recommender.fit(messages, settings=FROZEN, log_dir=tmp_path, checkpoint_dir=tmp_path / "checkpoints")
        assert pd.read_csv(tmp_path / "embedding" / "metrics.csv").validation_loss.count() == 3


def test_best_weights_are_restored(messages):
    def corrupt_weights(trainer, module):
        if module.name == "embedding" and trainer.current_epoch == 1:
            module.network.bias_out.weight.data += 100

    actual = Recommender.fit(
        messages, settings=SMALL_SETTINGS, callbacks=LambdaCallback(on_train_epoch_start=corrupt_weights)
    )
    first_record, last_record = actual.training.losses["embedding"]
    assert last_record.validation_loss > first_record.validation_loss
    assert actual._model.engine.encoder.weights["bias_out.weight"].max() < 10


def test_stateful_callbacks_are_reset_for_the_ranker(messages, tmp_path):
    callbacks = [EarlyStopping("validation_loss", patience=4), ModelCheckpoint(monitor="validation_loss")]
    training = Recommender.fit(messages, settings=FROZEN, callbacks=callbacks, log_dir=tmp_path).training
    assert [len(records) for records in training.losses.values()] == [5, 5]
    assert sorted(path.parts[-3] for path in tmp_path.rglob("*.ckpt")) == ["embedding", "ranker"]


def test_logger_instance_receives_both_networks_with_prefixes(messages, tmp_path):
    training = Recommender.fit(messages, settings=SMALL_SETTINGS, logger=CSVLogger(tmp_path, "", "")).training
    metrics = pd.read_csv(tmp_path / "metrics.csv")
    for name, records in training.losses.items():
        expected = [record.validation_loss for record in records]
        assert metrics[f"{name}/validation_loss"].dropna().tolist() == pytest.approx(expected)


@pytest.mark.parametrize("options", [{"callbacks": [EarlyStopping]}, {"logger": "csv"}, {"logger": lambda name: 3}])
def test_invalid_callback_or_logger_raises(messages, options):
    with pytest.raises(InputError, match=next(iter(options))):
        Recommender.fit(messages, settings=SMALL_SETTINGS, **options)


@pytest.mark.parametrize(
    "enter_state",
    [
        lambda: set_default_dtype(torch.float64),
        lambda: set_default_dtype(torch.bfloat16),
        lambda: torch.device("meta"),
        torch.inference_mode,
        lambda: torch.autocast("cpu"),
    ],
    ids=["float64", "bfloat16", "meta", "inference_mode", "autocast"],
)
def test_model_does_not_depend_on_torch_defaults(messages, people, enter_state):
    with enter_state():
        actual = Recommender.fit(messages, settings=SMALL_SETTINGS)
    np.testing.assert_array_equal(actual.embeddings, people.embeddings)


def test_concurrent_fits_are_reproducible_and_restore_process_state(messages, people):
    rng_state, thread_count, environment = torch.get_rng_state(), torch.get_num_threads(), dict(os.environ)
    with ThreadPoolExecutor(3) as executor:
        models = list(
            executor.map(lambda seed: Recommender.fit(messages, settings=SMALL_SETTINGS, seed=seed), [0, 1, 0])
        )
    assert [np.array_equal(model.embeddings, people.embeddings) for model in models] == [True, False, True]
    assert torch.equal(torch.get_rng_state(), rng_state)
    assert (torch.get_num_threads(), dict(os.environ)) == (thread_count, environment)


def test_model_does_not_depend_on_another_threads_use_of_the_global_generator(messages, people):
    is_finished = threading.Event()

    def consume_random_numbers():
        while not is_finished.wait(1e-4):
            torch.rand(1)

    threading.Thread(target=consume_random_numbers).start()
    try:
        actual = Recommender.fit(messages, settings=SMALL_SETTINGS)
    finally:
        is_finished.set()
    np.testing.assert_array_equal(actual.embeddings, people.embeddings)


def test_train_command_writes_every_logger_and_prints_no_library_warning(tmp_path):
    for module_name in ("tensorboard", "mlflow", "sqlalchemy"):
        if not find_spec(module_name):
            pytest.skip("needs the loggers extra")
    overrides = ["dataset=synthetic", "dataset.users=300", "dataset.edges=1500", "dataset.interactions=4000"]
    overrides += ["trainer.max_steps=4", "trainer.check_every=2", "trainer.cuts=2", "hydra.run.dir=run"]
    overrides += ["encoder=gatv2", "logger=[csv,tensorboard,mlflow]"]
    overrides += ["callbacks=[early_stopping,model_checkpoint,learning_rate_monitor]"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "MLFLOW_TRACKING_URI": "unused"}
    command = [sys.executable, "-W", "default", "-c", "from pigi.cli.main import main; main()", "train", *overrides]
    process = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert not re.search("Warning|leaked|INFO", process.stderr), process.stderr
    for name in ("embedding", "ranker"):
        assert pd.read_csv(tmp_path / "run" / name / "metrics.csv").validation_loss.count() == 2
        assert b"validation_loss" in next((tmp_path / "run" / name).glob("events.out.tfevents.*")).read_bytes()
    with closing(sqlite3.connect(tmp_path / "outputs/mlflow.db")) as database:
        assert database.execute("SELECT COUNT(*) FROM metrics WHERE key = 'validation_loss'").fetchone() == (4,)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["outputs", "run"]
