import pickle
from dataclasses import FrozenInstanceError, asdict, replace

import numpy as np
import pytest

from pigi import InputError
from pigi.settings import IndexSettings, ModelSettings, QNBNSettings, Settings, TrainerSettings


@pytest.mark.parametrize(
    "settings_class, name, value, qualified_name",
    [
        (ModelSettings, "dim", 3, "model.dim"),
        (ModelSettings, "hidden", True, "model.hidden"),
        (ModelSettings, "dim", 8.5, "model.dim"),
        (ModelSettings, "dim", "8", "model.dim"),
        (ModelSettings, "kind", "other", "model.kind"),
        (ModelSettings, "attention", "maybe", "model.attention"),
        (TrainerSettings, "learning_rate", float("nan"), "trainer.learning_rate"),
        (QNBNSettings, "confidence", True, "qnbn.confidence"),
        (IndexSettings, "angle", 91, "index.angle"),
        (Settings, "seed", -1, "seed"),
        (Settings, "model", 5, "model"),
    ],
)
def test_invalid_value_raises_with_name_and_value(settings_class, name, value, qualified_name):
    for construct in (settings_class, lambda **changes: replace(settings_class(), **changes)):
        with pytest.raises(InputError, match=f"^{qualified_name} .*got {value!r}"):
            construct(**{name: value})


def test_unknown_setting_raises_with_valid_names():
    with pytest.raises(InputError, match=r"'model\.dimension'.*kind, dim"):
        ModelSettings(dimension=8)


def test_numpy_scalars_and_positional_arguments_become_python_values():
    settings = IndexSettings(np.int64(8), np.float32(45))
    assert (settings.degree, settings.angle) == (8, 45)
    assert (type(settings.degree), type(settings.angle)) == (int, float)


def test_settings_are_frozen_and_round_trip():
    settings = Settings(ModelSettings(dim=8), qnbn=QNBNSettings(support=2), seed=3)
    assert Settings.from_dict(asdict(settings)) == pickle.loads(pickle.dumps(settings)) == settings
    with pytest.raises(FrozenInstanceError):
        settings.seed = 4
