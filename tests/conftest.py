import signal

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job inherits SIG_IGN


def pytest_collection_modifyitems(items):
    """Once a process has connected to Ray, its forked children crash in Ray's library, so those tests run last."""
    items.sort(key=lambda item: item.path.name == "test_cluster.py")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a GPU")


@pytest.fixture
def quick_stacking(monkeypatch):
    """The stacked model with a third of its folds, examples and trees."""
    monkeypatch.setattr("linkpred.predictors.stacked.folds.FOLD_COUNT", 6)
    monkeypatch.setattr("linkpred.predictors.stacked.examples.MIN_DRAWS", 10_000)
    monkeypatch.setattr("linkpred.predictors.stacked.trees.TREE_COUNT", 60)
