"""Components that the config names reach the training."""

import sys
from pathlib import Path

import pandas as pd
import pytest

from pigi import Recommender
from pigi.cli import hydra_jobs

SMALL_RUN = "dataset=file dataset.path=réseau.csv model.dim=8 trainer.max_steps=5 trainer.cuts=2 hydra.run.dir=run"
CALLBACK_SOURCE = """
import pathlib, lightning

class Marker(lightning.Callback):
    def __init__(self, path):
        self.path = path

    def on_fit_end(self, *_):
        pathlib.Path(self.path).touch()
"""


@pytest.fixture
def run_training(monkeypatch, tmp_path, messages):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    messages.to_csv("réseau.csv", index=False)

    def run_with_overrides(overrides):
        monkeypatch.setattr(sys, "argv", ["train.py", *f"{SMALL_RUN} {overrides}".split()])
        hydra_jobs.run_training()

    return run_with_overrides


def test_loggers_callbacks_and_encoder_come_from_config(run_training):
    pytest.importorskip("tensorboard")
    Path("custom_callbacks.py").write_text(CALLBACK_SOURCE)
    callback = "+callbacks.marker._target_=custom_callbacks.Marker +callbacks.marker.path=marker"
    run_training(f"logger=[csv,tensorboard] encoder=gatv2 encoder.hidden_channels=8 {callback}")
    assert Path("marker").exists()
    for network in ("embedding", "ranker"):
        assert list(Path("run", network).glob("events.out.tfevents.*"))
        assert pd.read_csv(f"run/{network}/metrics.csv").validation_loss.notna().any()
    assert Recommender.load("run/model").settings.model.kind == "custom"
    assert not Path("run/examples.csv").exists()


@pytest.mark.parametrize(
    "override, message",
    [
        ("dataset._target_=no_such.module", "no_such"),
        ("+logger.csv.color=a", "color"),
        ("+encoder.heads=2", "_target_"),
        ("+dataset.colums=a", "no read option 'colums'"),
    ],
)
def test_invalid_component_prints_one_message(run_training, capsys, override, message):
    with pytest.raises(SystemExit) as exit_info:
        run_training(override)
    stderr = capsys.readouterr().err
    assert (exit_info.value.code, message in stderr, "Traceback" in stderr) == (1, True, False), stderr
