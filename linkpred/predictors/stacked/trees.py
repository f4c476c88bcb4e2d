"""Training of the boosted trees, and their conversion from LightGBM's dump to a `Forest`."""

import pickle
import subprocess
import sys
from typing import Any

import numpy as np

from linkpred.predictors.stacked import boosting
from linkpred.predictors.stacked.forest import Forest
from linkpred.runtime.console import show_progress

TREE_COUNT = 200
PARAMETERS = {
    "objective": "binary",
    "learning_rate": 0.1,
    "num_leaves": 31,
    "lambda_l2": 30,  # a small graph has few positives per leaf, and overfitting degrades the top ranks first
    "extra_trees": True,
    "feature_fraction": 0.5,
    "max_bin": 63,
    "bin_construct_sample_cnt": 20_000,
    "force_col_wise": True,
    "num_threads": 1,  # OpenMP's threads stall on a loaded machine, and deadlock after a fork
    "verbosity": -1,
}
# On macOS, LightGBM and torch each load an OpenMP runtime, and a process with both can crash.
USE_SUBPROCESS = sys.platform == "darwin"
PADDING_LEAF = 255  # holds no pair, so its splits pad a smaller tree without effect


def train_forest(features: np.ndarray, is_edge: np.ndarray, seed: int) -> tuple[Forest, np.ndarray]:
    """Return trees whose sum is the log odds that an example is an edge, and each feature's total gain."""
    arguments = PARAMETERS | {"num_iterations": TREE_COUNT, "seed": seed}, features, is_edge
    with show_progress("Training trees", TREE_COUNT) as advance:
        if USE_SUBPROCESS:
            child = subprocess.run(
                [sys.executable, "-P", boosting.__file__], input=pickle.dumps(arguments), capture_output=True
            )
            if child.returncode:
                raise RuntimeError(f"LightGBM exited with status {child.returncode}:\n{child.stderr.decode()}")
            trees, gains = pickle.loads(child.stdout)
        else:
            trees, gains = boosting.run_lightgbm(*arguments, lambda: advance(1))
    return convert_trees(trees, len(features)), gains


def convert_trees(trees: list[dict[str, Any]], feature_count: int) -> Forest:
    """Convert LightGBM's dump of trees with no missing values, no categories, and at most 255 bins and leaves."""
    shape = len(trees), max(tree["num_leaves"] for tree in trees) - 1
    leaves, features = np.full(shape, PADDING_LEAF, np.uint8), np.zeros(shape, np.uint8)
    thresholds, values = np.full(shape, np.inf), np.zeros((shape[0], shape[1] + 1), np.float32)

    def visit_node(tree_index: int, node: dict[str, Any]) -> int:
        """Return the leaf index that ``node`` had before it was split, which its left child inherits."""
        if "leaf_value" in node:
            values[tree_index, node.get("leaf_index", 0)] = node["leaf_value"]
            return node.get("leaf_index", 0)
        split = tree_index, node["split_index"]
        visit_node(tree_index, node["right_child"])
        leaves[split] = visit_node(tree_index, node["left_child"])
        features[split], thresholds[split] = node["split_feature"], node["threshold"]
        return leaves[split]

    for tree_index, tree in enumerate(trees):
        visit_node(tree_index, tree["tree_structure"])

    rounded = thresholds.astype(np.float32)
    rounded = np.where(rounded > thresholds, np.nextafter(rounded, -np.inf), rounded)  # rounding down keeps each split
    bin_edges, bins = np.full((feature_count, 256), np.inf, np.float32), np.zeros_like(leaves)
    for feature, row in enumerate(bin_edges):
        distinct, bins[features == feature] = np.unique(rounded[features == feature], return_inverse=True)
        row[: len(distinct)] = distinct
    return Forest(bin_edges, leaves, features, bins, values)
