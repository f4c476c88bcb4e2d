import io
import sys
from pathlib import Path

import pandas as pd
import pytest
import yaml

from pigi import Recommender
from pigi.cli import main as cli

SMALL_RUN = "dataset=file dataset.path=log.csv model.hidden=8 trainer.max_steps=5 trainer.cuts=2"


@pytest.fixture
def run_sweep(monkeypatch, capsys, tmp_path, messages):
    """Runs a command with the sweep directory ``multirun``, and returns its exit status, table and stderr."""
    monkeypatch.chdir(tmp_path)
    messages.to_csv("log.csv", index=False)

    def run_command(line):
        monkeypatch.setattr(sys, "argv", ["pigi", *line.split(), "hydra.sweep.dir=multirun"])
        with pytest.raises(SystemExit) as exit_info:
            cli.main()
        output, stderr = capsys.readouterr()
        return exit_info.value.code or 0, pd.read_csv(io.StringIO(output)) if output else None, stderr

    return run_command


@pytest.fixture
def seed_experiment(monkeypatch):
    """A command for an experiment that scores its seed, and whose seed 2 crashes."""

    def score_seed(context, **_):
        return {"score": context.settings.seed, "other": 1 / (context.settings.seed - 2)}

    monkeypatch.setattr("pigi.experiments.people.embedding_time.run", score_seed)
    return "evaluate -m experiment=embedding_time"


def test_grid_shares_stages_saves_every_model_and_continues_after_failure(run_sweep):
    status, table, stderr = run_sweep(
        f"train -m model.dim=2,16 qnbn.rules=0,50 {SMALL_RUN} model_dir=models/${{model.dim}}"
    )
    assert status == 1
    assert list(table) == ["run", "model.dim", "qnbn.rules", "validation_recall", "seconds", "status"]
    assert table.status.str.contains("failed: model.dim should").tolist() == [True, True, False, False]
    assert [Recommender.load(f"models/16/{run}").settings.qnbn.rules for run in (2, 3)] == [0, 50]
    for run in (2, 3):
        recall = pd.read_csv(f"multirun/{run}/recall.csv").recall[0]
        assert table.validation_recall[run] == pytest.approx(recall, abs=1e-4)
    assert f"Best: run {table.validation_recall.idxmax()}," in stderr
    assert stderr.count("Loaded the embedding") == 1
    assert "Traceback" not in stderr
    assert len(pd.read_csv("multirun/runs.csv")) == 4
    assert {path.name for path in Path().rglob("*.safetensors")} == {"model.safetensors"}

    (cache_file := Path("multirun/.cache/stage")).parent.mkdir()  # as if the first sweep were still running
    cache_file.touch()
    status, _, stderr = run_sweep(f"train -m model.dim=8,32  {SMALL_RUN}")
    assert (status, "holds a sweep" in stderr, len(pd.read_csv("multirun/runs.csv"))) == (1, True, 4)
    assert cache_file.exists()


def test_predefined_search_maximizes_recall(run_sweep):
    pytest.importorskip("hydra_plugins.hydra_optuna_sweeper")
    status, table, _ = run_sweep(f"train search=optuna hydra.sweeper.n_trials=2 model.dim=16 {SMALL_RUN}")
    assert (status, table.status.tolist()) == (0, ["done", "done"])
    results = yaml.safe_load(Path("multirun/optimization_results.yaml").read_text())
    assert results["best_value"] == pytest.approx(table.validation_recall.max(), abs=1e-4)


def test_optuna_maximizes_and_continues_after_crash(run_sweep, seed_experiment):
    pytest.importorskip("hydra_plugins.hydra_optuna_sweeper")
    grid = "hydra/sweeper=optuna hydra/sweeper/sampler=grid hydra.sweeper.n_jobs=1"
    status, table, stderr = run_sweep(f"{seed_experiment} {grid} seed=1,2,3")
    assert status == 1
    assert table.sort_values("seed").status.str[:12].tolist() == ["done", "failed: Zero", "done"]
    assert yaml.safe_load(Path("multirun/optimization_results.yaml").read_text())["best_value"] == 3
    assert "with score 3: seed=3 experiment=embedding_time" in stderr


def test_reused_directory_lists_only_new_runs(run_sweep, seed_experiment):
    run_sweep(f"{seed_experiment} seed=3,4,5")
    status, table, _ = run_sweep(f"{seed_experiment} seed=0,1")
    assert (status, table.score.tolist(), table.other.tolist()) == (0, [0, 1], [-0.5, -1])


def test_joblib_runs_are_summarized_in_one_table(run_sweep):
    pytest.importorskip("hydra_plugins.hydra_joblib_launcher")
    from joblib.externals.loky import get_reusable_executor

    status, table, _ = run_sweep("train -m hydra/launcher=joblib hydra.launcher.n_jobs=2 model.dim=1,2")
    get_reusable_executor().shutdown()
    assert (status, table.status.str[-6:].tolist()) == (1, ["got 1.", "got 2."])


def test_unwritable_run_directory_prints_one_message(run_sweep):
    status, _, stderr = run_sweep("train hydra.run.dir=log.csv/run")
    assert (status, "hydra.run.dir=DIRECTORY" in stderr, "Traceback" in stderr) == (1, True, False)


def test_torchrun_accepts_only_single_training(run_sweep, monkeypatch):
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "none")
    monkeypatch.setenv("RANK", "0")
    for line in ("train", "train -m trainer=ddp", "evaluate trainer=ddp"):
        status, _, stderr = run_sweep(line)
        assert (status, "torchrun is for" in stderr) == (1, True)


def test_cache_inside_model_directory_is_rejected(run_sweep):
    status, _, stderr = run_sweep("train model_dir=model cache_dir=model/cache")
    assert (status, "outside model_dir" in stderr) == (1, True)


@pytest.mark.parametrize("overrides", ["model.dim=1,2", "model.dim=8,16 dataset=missing", "seed=1,2 no_such_key=1"])
def test_sweep_without_successful_run_exits_with_error(run_sweep, overrides):
    status, _, stderr = run_sweep(f"train -m {overrides}")
    assert status == 1
    assert any(word in stderr for word in ("2 of 2 runs did not finish", "dataset/missing", "no_such_key"))


def test_interrupted_sweep_prints_table_and_deletes_cache(run_sweep, monkeypatch, capsys):
    def interrupt(context, **_):
        Path("multirun/.cache").mkdir(exist_ok=True)
        raise KeyboardInterrupt

    monkeypatch.setattr("pigi.experiments.people.embedding_time.run", interrupt)
    status, table, _ = run_sweep("evaluate -m experiment=embedding_time seed=0,1")
    assert (status != 0, table.status.tolist(), Path("multirun/.cache").exists()) == (True, ["unfinished"], False)
