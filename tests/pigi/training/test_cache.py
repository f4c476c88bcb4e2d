import shutil
from dataclasses import fields, replace

import numpy as np
import pandas as pd
import pytest
from lightning.pytorch.callbacks import Callback

from pigi import Recommender
from pigi.engine.training_record import MODEL
from pigi.settings import QNBNSettings
from pigi.training import cache, pipeline, stages
from tests.pigi.helpers import SMALL_SETTINGS


@pytest.fixture
def computed_stages(monkeypatch):
    """The names of the stages that missed the cache."""
    names = []
    targets = [(stages, name) for name in ("build_snapshots", "train_embedding", "train_paper_model")]
    for module, name in [*targets, (pipeline, "export_embedding")]:
        stage = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *args, stage=stage: names.append(stage.__name__) or stage(*args))
    return names


@pytest.fixture(scope="module")
def warm_cache(messages, tmp_path_factory):
    directory = tmp_path_factory.mktemp("cache")
    with cache.use_cache_directory(directory):
        Recommender.fit(messages, settings=SMALL_SETTINGS)
    return directory


def override_settings(**groups):
    return replace(
        SMALL_SETTINGS, **{name: replace(getattr(SMALL_SETTINGS, name), **values) for name, values in groups.items()}
    )


def assert_same_model(actual, expected):
    np.testing.assert_array_equal(actual.embeddings, expected.embeddings)
    pd.testing.assert_frame_equal(actual.recommend(actual.users), expected.recommend(actual.users), check_exact=True)
    assert actual.training == expected.training


def test_cached_embedding_gives_the_same_model_and_logs(messages, warm_cache, computed_stages, tmp_path):
    settings = replace(override_settings(index={"degree": 12}), qnbn=QNBNSettings(2, 0.1, 7, literal=True))
    with cache.use_cache_directory(warm_cache):
        cached_model = Recommender.fit(messages, settings=settings, log_dir=tmp_path)
    assert computed_stages == []
    assert_same_model(cached_model, Recommender.fit(messages, settings=settings))
    assert pd.read_csv(tmp_path / "embedding/metrics.csv").validation_loss.count() == 2


def test_snapshots_are_shared_across_settings_that_do_not_affect_them(messages, warm_cache, computed_stages):
    model = {"hidden": 8, "heads": 2, "attention": False, "interactions": False, "similarity": False, "directed": True}
    trainer = {"max_steps": 6, "check_every": 3, "patience": 2, "learning_rate": 0.1, "batch_size": 32}
    covered_names = {*model, *trainer, "kind", "dim", "cuts", "precision", "devices"}
    all_names = {setting.name for setting in fields(SMALL_SETTINGS.model) + fields(SMALL_SETTINGS.trainer)}
    assert all_names == covered_names, "Vary the new setting in this test."
    settings = override_settings(model=model, trainer=trainer)
    with cache.use_cache_directory(warm_cache):
        cached_model = Recommender.fit(messages, settings=settings)
    assert computed_stages == ["train_embedding", "export_embedding"]
    assert_same_model(cached_model, Recommender.fit(messages, settings=settings))


def test_embedding_is_trained_again_with_callbacks(messages, warm_cache, computed_stages):
    with cache.use_cache_directory(warm_cache):
        Recommender.fit(messages, settings=SMALL_SETTINGS, callbacks=[Callback()])
    assert computed_stages == ["train_embedding"]


@pytest.mark.parametrize("change", ["row", "time", "seed", "dim", "cuts", "code"])
def test_changed_dependency_misses_the_cache(change, messages, warm_cache, monkeypatch):
    logs = {"row": messages[1:], "time": messages.assign(time=messages.time[::-1].to_numpy())}
    settings = {
        "seed": replace(SMALL_SETTINGS, seed=1),
        "dim": override_settings(model={"dim": 8}),
        "cuts": override_settings(trainer={"cuts": 3}),
    }
    if change == "code":
        monkeypatch.setattr(cache, "hash_package_sources", lambda: "edited")
    monkeypatch.setattr(stages, "build_snapshots", lambda *_: 1 / 0)
    with cache.use_cache_directory(warm_cache), pytest.raises(ZeroDivisionError):
        Recommender.fit(logs.get(change, messages), settings=settings.get(change, SMALL_SETTINGS))


def test_paper_model_is_cached_and_validated_on_the_same_snapshot(messages, warm_cache, computed_stages, tmp_path):
    paper = override_settings(model={"kind": "paper"})
    with cache.use_cache_directory(shutil.copytree(warm_cache, tmp_path / "cache")):
        first, second, default = (
            Recommender.fit(messages, settings=settings) for settings in (paper, paper, SMALL_SETTINGS)
        )
    assert_same_model(second, first)
    assert computed_stages == ["train_paper_model"] * 2
    assert 0 < first.training.recall[MODEL] < 1
    expected_recall = default.training.recall["resource allocation"]
    assert first.training.recall["resource allocation"] == pytest.approx(expected_recall, abs=0.01)
    np.testing.assert_array_equal(first.embeddings, Recommender.fit(messages, settings=paper).embeddings)


@pytest.mark.parametrize("corrupt", [lambda content: content[:-9], lambda content: content[:-1] + b"?"])
def test_corrupted_entry_is_recomputed(tmp_path, corrupt):
    def load_values(default):
        return cache.load_or_compute(tmp_path, "values", (), lambda: {"x": np.full(9, default)}, dict, dict)["x"]

    load_values(0)
    (path,) = tmp_path.glob("*.safetensors")
    path.write_bytes(corrupt(path.read_bytes()))
    assert load_values(1).all()
    assert load_values(0).all()
