import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser

from pigi.cli.overrides import prepare_arguments


def parse_first(*arguments):
    return OverridesParser.create().parse_override(prepare_arguments(list(arguments))[0])


@pytest.mark.parametrize(
    "path", ["réseau.csv", "微博/a,b.csv", "day=1/log (1).csv", "o'neil.csv", "#1.csv", "2024_01", "1e3", "a/b c.csv"]
)
def test_unquoted_path_is_parsed_verbatim(path):
    assert parse_first(f"dataset.path={path}").value() == path


def test_sweep_over_non_ascii_paths_keeps_its_choices():
    assert list(parse_first("dataset.path=é.csv,ü.csv", "-m").sweep_iterator())[1].text == "ü.csv"


@pytest.mark.parametrize(
    "argument", ["model.dim=8", "model_dir=null", "a=[1,2]", "seed=1,2", "~a", "a='é'", "--cfg=job"]
)
def test_valid_argument_is_unchanged(argument):
    assert prepare_arguments([argument]) == [argument]


def test_explicit_direction_is_respected():
    pytest.importorskip("hydra_plugins.hydra_optuna_sweeper")
    arguments = ["search=optuna", "hydra.sweeper.direction=minimize"]
    assert prepare_arguments(arguments) == [*arguments, "--multirun"]
