"""The only module that loads LightGBM. It imports nothing of this package, so that it can run as a script."""

import pickle
import sys
from collections.abc import Callable
from typing import Any


def run_lightgbm(
    parameters: dict[str, Any], features: Any, labels: Any, on_tree: Callable[[], object] = lambda: None
) -> tuple[list[dict[str, Any]], Any]:
    """Return LightGBM's dump of the trees, and each feature's total gain. ``features`` has one row per feature."""
    import lightgbm

    booster = lightgbm.train(parameters, lightgbm.Dataset(features.T, labels), callbacks=[lambda _: on_tree()])
    return booster.dump_model()["tree_info"], booster.feature_importance("gain")


if __name__ == "__main__":
    sys.modules["sklearn"] = None  # type: ignore[assignment]  # optional for LightGBM, and bundles another OpenMP runtime
    result_stream, sys.stdout = sys.stdout.buffer, sys.stderr
    pickle.dump(run_lightgbm(*pickle.load(sys.stdin.buffer)), result_stream)
    result_stream.flush()
