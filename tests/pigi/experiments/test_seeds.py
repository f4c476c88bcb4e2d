from dataclasses import replace
from statistics import mean, stdev

import numpy as np
import pandas as pd
import pytest

from linkpred.runtime.errors import InputError
from pigi.data.datasets import Dataset
from pigi.experiments import Context
from pigi.experiments.labels import get_variant_label
from pigi.experiments.seeds import average_over_seeds, repeat_over_seeds
from pigi.settings import IndexSettings, ModelSettings, QNBNSettings, Settings


@pytest.fixture
def context(tmp_path):
    return Context(Dataset("unused", None), Settings(seed=7), "cpu", tmp_path)


def measure_square(context):
    """The method "nan" has no value for seed 8, and "absent" has no row for it."""
    seed = context.settings.seed
    values = {"square": seed**2, "nan": np.nan if seed == 8 else 1} | ({} if seed == 8 else {"absent": 1})
    return [pd.DataFrame(values.items(), columns=["method", "value"])]


def test_mean_and_standard_error_cover_consecutive_seeds(context):
    (table,) = repeat_over_seeds(context, 5, measure_square)
    means, squares = average_over_seeds(table, ["method"]).set_index("method"), [seed**2 for seed in range(7, 12)]
    assert means.loc["square"].to_dict() == pytest.approx({"value": mean(squares), "value_se": stdev(squares) / 5**0.5})
    assert means.loc[["nan", "absent"]].isna().all(axis=None)


@pytest.mark.parametrize("seeds", [0, 2.5, [0, 1]])
def test_invalid_seed_count_raises(context, seeds):
    with pytest.raises(InputError, match=r"experiment\.seeds"):
        repeat_over_seeds(context, seeds, measure_square)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"model": ModelSettings(dim=256), "seed": 3}, "our default model"),
        ({"model": ModelSettings(kind="paper"), "qnbn": QNBNSettings(literal=True)}, "the paper's literal model"),
        ({"model": ModelSettings(kind="paper")}, "the paper's literal embedding, our QNBN"),
        ({"qnbn": QNBNSettings(literal=True)}, "our embedding, the paper's literal QNBN"),
        ({"index": IndexSettings(degree=50)}, "our model, modified settings"),
    ],
)
def test_label_names_the_variant(changes, expected):
    assert get_variant_label(replace(Settings(), **changes)) == f"PI-IGI ({expected})"
