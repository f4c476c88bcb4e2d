import io
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from pigi import GraphIndex, Recommender
from pigi.cli import main as cli

SMALL_TRAINING = ["model.dim=16", "trainer.max_steps=5", "trainer.cuts=2"]


@pytest.fixture
def run_pigi(monkeypatch, capsys, tmp_path, model_dir):
    """Run the command in a directory with a copy of a model, and return its status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(model_dir, "model")

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["pigi", *arguments])
        with pytest.raises(SystemExit) as exit_info:
            cli.main()
        return exit_info.value.code or 0, *capsys.readouterr()

    return run_command


def parse_table(result):
    status, stdout, stderr = result
    assert status == 0, stderr
    return pd.read_csv(io.StringIO(stdout))


def test_train_from_file_requires_overwrite_to_replace_model(run_pigi, messages, tmp_path):
    messages.assign(type=["shun"] + ["message"] * (len(messages) - 1)).to_csv("log.csv", index=False)
    arguments = ["train", "dataset=file", "dataset.path=log.csv", *SMALL_TRAINING, "model_dir=model"]
    contents = (tmp_path / "model/model.safetensors").read_bytes()
    status, _, stderr = run_pigi(*arguments)
    assert status == 1
    assert "overwrite=true" in stderr
    assert (tmp_path / "model/model.safetensors").read_bytes() == contents

    status, _, stderr = run_pigi(*arguments, "overwrite=true", "qnbn.confidence=0.1", "++dataset.negative_types=[shun]")
    assert status == 0
    assert "Validation recall@15" in stderr
    assert Recommender.load("model").settings.qnbn.confidence == 0.1
    assert Recommender.load("model").unblock(messages[:1]) == 1
    assert len(list(tmp_path.glob("outputs/*/*/*/metrics.csv"))) == 2
    assert not list(tmp_path.rglob("*.ckpt"))


def test_sweep_saves_every_model(run_pigi):
    assert run_pigi("train", "-m", "model.dim=8,16", *SMALL_TRAINING[1:], "model_dir=sweep")[0] == 0
    assert [Recommender.load(f"sweep/{job}").embeddings.shape for job in (0, 1)] == [(1899, 8), (1899, 16)]


def test_commands_on_stored_model(run_pigi, people, tmp_path):
    assert parse_table(run_pigi("recommend", "model", "1", "2")).candidate.equals(people.recommend([1, 2]).candidate)
    assert len(parse_table(run_pigi("similar", "model", "--all", "--top", "2"))) == 800
    (tmp_path / "new.csv").write_text("from,to,type\nann,1,like\nann,2,like\nann,8,shun\n")
    assert "New users: 1. New interactions: 2." in run_pigi("add", "model", "new.csv", "--negative-types", "a,shun")[2]
    assert set(parse_table(run_pigi("recommend", "model", "ann", "--allow", "1", "8", "--allow", "9")).candidate) == {9}
    assert "ann" in run_pigi("explain", "model", "1", "2")[1]
    for arguments in ["remove model 1 unknown", "refit model", "export model y.parquet"]:
        assert run_pigi(*arguments.split())[0] == 0
    exported = pd.read_parquet("y.parquet").set_index("user")
    assert set(exported.index) == {*map(str, range(400)), "ann"} - {"1"}
    np.testing.assert_array_equal(exported, Recommender.load("model").embeddings)


@pytest.mark.parametrize("command", ["recommend", "similar"])
def test_block_option_takes_several_ids(run_pigi, people, command):
    people.add([("Doe, J", 300), ("Doe", 300), (399, 300)])
    people.save("model", overwrite=True)

    def list_candidates(*blocked):
        table = parse_table(run_pigi(command, "model", "399", "--allow", "Doe, J", "Doe", "7,8", "--block", *blocked))
        return set(table.candidate.astype(str))

    for blocked in [["7", "8"], ["7,8"], ["7, 8"], ["7 8"], ["7", "--block=8"]]:
        assert list_candidates(*blocked) == {"Doe, J", "Doe"}
    assert list_candidates("Doe, J") == {"Doe", "7", "8"}


def test_block_and_unblock_commands_store_pairs(run_pigi, tmp_path):
    (tmp_path / "pairs.csv").write_text("user,blocked\n7,399\n")
    for command, expected in [("block", {8}), ("unblock", {7, 8})]:
        assert run_pigi(command, "model", "pairs.csv")[2].endswith(": 1.\n")
        assert set(parse_table(run_pigi("similar", "model", "399", "--allow", "7,8")).candidate) == expected


def test_empty_input_is_reported_and_model_is_not_rewritten(run_pigi, tmp_path):
    (tmp_path / "empty.csv").write_text("source,target\n")
    inode = (tmp_path / "model/model.safetensors").stat().st_ino
    status, _, stderr = run_pigi("add", "model", "empty.csv")
    assert status == 0 and "The model is unchanged" in stderr
    assert (tmp_path / "model/model.safetensors").stat().st_ino == inode


def test_remove_deletes_checkpoints_only_after_training_has_ended(run_pigi, monkeypatch, tmp_path):
    def save_and_fail(*_, **__):
        Recommender.load("model").save("model")
        raise OSError("Interrupted.")

    with monkeypatch.context() as patch:
        patch.setattr(GraphIndex, "build", save_and_fail)
        run_pigi("train", *SMALL_TRAINING, "model_dir=model", "overwrite=true")
    assert list(tmp_path.rglob("*.ckpt"))
    assert run_pigi("remove", "model", "1")[0] == 0
    assert {path.name for path in (tmp_path / "model").iterdir()} <= {"model.safetensors", ".lock"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("recommend model zed", "Unknown user: 'zed'"),
        ("recommend model", "--all"),
        ("recommend model --block 2 1", "before any --allow or --block"),
        ("recommend nowhere 1", "no model in nowhere"),
        ("recommend model 1 -o model/model.safetensors", "overwrite"),
        ("similar model 1 -o model/../model/model.safetensors", "overwrite"),
        ("export model model/model.safetensors", "overwrite"),
        ("add nowhere empty.csv", "no model in nowhere"),
        ("add model missing.csv", "missing.csv"),
        ("block model missing.csv", "missing.csv"),
        ("remove model zed", "Unknown user: 'zed'"),
        ("train dataset=file", "dataset.path"),
        ("train dataset=file dataset.path=missing.csv", "missing.csv"),
        ("train model.depth=3", "model.depth"),
        ("train +model.depth=3", "model.depth"),
        ("train +depth=3", "depth"),
        ("train +dataset.depth=3", "depth"),
        ("train model.dim=many", "got 'many'"),
        ("train dataset=file dataset.path=empty.csv dataset.bipartite=no", "true or false"),
        ("train model_dir=null", "model_dir"),
        ("train device=tpu", "tpu"),
        ("evaluate experiment=nothing", "nothing"),
    ],
)
def test_invalid_arguments_print_one_error(run_pigi, tmp_path, arguments, message):
    (tmp_path / "empty.csv").touch()
    status, stdout, stderr = run_pigi(*arguments.split())
    assert (status, stdout) == (1, "")
    assert message in stderr
    assert "Traceback" not in stderr


def test_stored_model_imports_no_training_library_and_warns_nothing(model_dir):
    script = (
        f"import sys, pigi; people = pigi.Recommender.load({str(model_dir)!r}); people.add([(1000, 1)]);"
        "people.recommend(1000); people.recommend_for([1]); explanation = people.explain(1, 2);"
        "print({'torch', 'lightning', 'hydra', 'pgmpy', 'matplotlib'} & set(sys.modules)); explanation.to_pgmpy()"
    )
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (process.stdout, process.stderr) == ("set()\n", "")
