"""The examples of each page run in order and as written, on small generated files, with shortened training."""

import re
import runpy
import shlex
import shutil
import subprocess
import sys
from inspect import signature
from pathlib import Path

import hydra
import numpy as np
import pandas as pd
import pytest
import typer

import linkpred.cli.main
import pigi.cli.main
from pigi import Recommender
from pigi.cli import hydra_jobs as runs
from pigi.data.synthetic import generate_log
from pigi.settings import Settings, TrainerSettings
from tests.manual.pages import PAGES, ROOT, get_prose, list_blocks, list_commands
from tests.pigi.helpers import SMALL_SETTINGS

PROGRAMS = {"pigi": pigi.cli.main, "linkpred": linkpred.cli.main}
SCRIPTS = ("train.py", "evaluate.py")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    directory, log = (
        tmp_path_factory.mktemp("files"),
        pd.DataFrame(generate_log(users=200, edges=900, interactions=2000)),
    )

    def rename_users(*first):
        names = np.array([*first, *(f"n{number}" for number in range(1000))])
        return log.assign(source=names[log.source], target=names[log.target])

    messages, edges = rename_users("ann", "bob", "cy", "carl"), rename_users("YOR110W")[["source", "target"]]
    messages.to_csv(directory / "messages.csv", index=False)
    messages[:20].assign(source="new_user").to_csv(directory / "tonight.csv", index=False)
    messages[["source", "target"]][:50].to_csv(directory / "friends.csv", index=False)
    edges.to_csv(directory / "edges.csv", index=False)
    edges[:20].to_csv(directory / "pairs.csv", index=False)
    np.save(directory / "vectors.npy", np.random.default_rng(0).standard_normal((500, 16), np.float32))
    Recommender.fit(messages, settings=SMALL_SETTINGS).save(directory / "model")
    return directory


@pytest.fixture
def working_directory(files, tmp_path, monkeypatch):
    shutil.copytree(files, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    initialize = TrainerSettings.__init__

    def initialize_shortened(trainer, *args, **kwargs):
        initialize(trainer, *args, **kwargs)
        vars(trainer).update(vars(SMALL_SETTINGS.trainer))

    monkeypatch.setattr(TrainerSettings, "__init__", initialize_shortened)
    return tmp_path


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(block.language == "python" for block in list_blocks(page))]
)
def test_python_examples(page, working_directory):
    names = {}
    for is_executed, language, text in list_blocks(page):
        code = compile(text, page, "exec") if language == "python" else None
        if code and is_executed:
            exec(code, names)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(command.is_executed for command in list_commands(page))]
)
def test_shell_examples(page, working_directory, monkeypatch, capfd):
    examples = [command for command in list_commands(page) if command.is_executed]
    if any("model_dir=model" in command.line.split() for command in examples):
        shutil.rmtree("model")  # the page trains its own
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    for _, line, output in examples:
        status, captured_output = run_command(line, monkeypatch), "\n".join(capfd.readouterr())
        assert not status, f"{line}\n{captured_output}"
        assert set(map(mask_numbers, output)) <= set(map(mask_numbers, captured_output.splitlines())), captured_output


@pytest.mark.parametrize("page", PAGES)
def test_documented_options_and_settings_exist(page):
    """Includes the blocks that are not executed, and Hydra commands in inline code."""
    inline_commands = re.findall(r"`(python (?:train|evaluate)\.py[^`]*)`", get_prose(page))
    for line in [command.line for command in list_commands(page)] + [
        line for line in inline_commands if not re.search(r"\.\.\.|=$", line)
    ]:
        words = shlex.split(line, comments=True)
        match [word for word in words if not re.match("[A-Z_]+=", word)]:
            case ["python", script, *arguments] if script in SCRIPTS:
                check_settings(script.removesuffix(".py"), arguments)
            case ["pigi", "train" | "evaluate" as name, *arguments]:
                check_settings(name, arguments)
            case [program, name, *arguments] if program in PROGRAMS:
                options = typer.main.get_command(PROGRAMS[program].app).commands[name].params
                known = {flag for option in options for flag in option.opts + option.secondary_opts}
                assert {word for word in arguments if re.match("--?[a-z]", word)} <= known, line
            case ["make", *targets]:
                subprocess.run(["make", "--dry-run", *targets], cwd=ROOT, check=True, capture_output=True)


def run_command(line, monkeypatch):
    """Return the exit status. The project's programs run in this process, which saves seconds of imports on each."""
    program, *arguments = shlex.split(line, comments=True) or [":"]
    is_script = program == "python" and arguments[0] in SCRIPTS
    if {"|", ">", "<", "&&"} & set(arguments) or not (is_script or program in PROGRAMS):
        return subprocess.run(["bash", "-eo", "pipefail", "-c", line]).returncode
    monkeypatch.setattr(sys, "argv", arguments if is_script else [program, *arguments])
    try:
        runpy.run_path(str(ROOT / arguments[0]), run_name="__main__") if is_script else PROGRAMS[program].main()
    except SystemExit as exit_info:
        return exit_info.code
    return 0


def check_settings(name, arguments):
    """For a sweep, the first value of each setting is checked."""
    overrides = [word for word in arguments if "=" in word and not word.startswith(("hydra", "-"))]
    if {"-m", "--multirun"} & set(arguments):
        overrides = [re.sub(r"=([\w.]+),.*", r"=\1", override) for override in overrides]
    with hydra.initialize_config_dir(str(runs.CONFIG_DIRECTORY)):
        config = hydra.compose(name, overrides)
    Settings.from_dict(config)
    for group, first in {"dataset": [], "experiment": ["context"]}.items():
        if group in config:
            values = dict(config[group])
            signature(hydra.utils.get_method(values.pop("_target_"))).bind(*first, **values)


def mask_numbers(line):
    return " ".join(re.sub(r"-?\d[\d.,]*", "0", line).split())
