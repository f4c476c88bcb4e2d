"""Ranking metrics: AUC and average precision over all negatives, in bounded memory, and recall and NDCG per row."""

import math
import threading
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from linkpred.graph.graph import Graph
from linkpred.graph.sparse import SparseMatrix
from linkpred.model_selection.score_histogram import BUCKET_SHIFT, accumulate_score_histogram
from linkpred.model_selection.splits import Split
from linkpred.runtime.errors import InputError
from linkpred.runtime.packed_keys import pack_keys
from linkpred.scoring.top_k import Ranking

SAMPLE_BUDGET_FRACTION = 1 / 4  # with the top negatives counted exactly, a larger sample adds little
EXACT_NEGATIVE_COUNT = 200_000  # the top negatives, which are counted exactly when the others are estimated
MIN_SAMPLED_ROWS = 100


def find_hits(ranked: np.ndarray, targets: csr_array) -> np.ndarray:
    """Return a mask of the entries of ``ranked`` that are in their row of ``targets``. -1 is padding."""
    rows = np.arange(len(ranked)).repeat(ranked.shape[1])
    return (targets[rows, ranked.ravel()].reshape(ranked.shape) > 0) & (ranked >= 0)


def compute_recall_and_ndcg(ranked: np.ndarray, targets: csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Return the recall and the NDCG of each row of ``ranked``. Each row of ``targets`` must be non-empty."""
    is_hit, target_counts = find_hits(ranked, targets), np.diff(targets.indptr)
    discounts = 1 / np.log2(np.arange(ranked.shape[1]) + 2)
    ideal_gains = discounts.cumsum()[target_counts.clip(max=len(discounts)) - 1]
    return is_hit.sum(1) / target_counts, is_hit @ discounts / ideal_gains


def compute_auc_from_counts(positives: np.ndarray, negatives: np.ndarray) -> np.ndarray:
    """Return the probability that a positive outscores a negative; a tie counts half. The last axis is the score."""
    if not (positives.any() and negatives.any()):
        raise InputError("An AUC needs at least one test edge and one non-edge.")
    lower_negatives = np.cumsum(negatives, axis=-1) - negatives / 2
    return (positives * lower_negatives).sum(axis=-1) / positives.sum(axis=-1) / negatives.sum(axis=-1)


def compute_sampled_auc(ranking: Ranking, edges: Graph, non_edges: Graph) -> float:
    """Return the AUC of ``edges`` against ``non_edges`` only."""
    scores = [ranking.score_pairs(pairs.source, pairs.target) for pairs in (edges, non_edges)]
    levels = np.unique(np.concatenate(scores))
    counts = (np.bincount(np.searchsorted(levels, class_scores), minlength=len(levels)) for class_scores in scores)
    return float(compute_auc_from_counts(*counts))


def sample_rows(sizes: np.ndarray, step: float) -> np.ndarray:
    """Return one row in ``step``, and at least `MIN_SAMPLED_ROWS`, evenly spaced in the order of ``sizes``."""
    count = min(max(math.ceil(len(sizes) / step), MIN_SAMPLED_ROWS), len(sizes))
    positions = ((np.arange(count) + 0.5) * len(sizes) / count).astype(np.int64)
    return np.sort(np.argsort(sizes, kind="stable")[positions]).astype(np.uint32)


@dataclass(frozen=True)
class ScoreCounts:
    """The numbers of positives and negatives in ascending score bins. A bin with positives holds a single score."""

    positives: np.ndarray
    negatives: np.ndarray
    exact: bool

    @property
    def auc(self) -> float:
        return float(compute_auc_from_counts(self.positives, self.negatives))

    @property
    def average_precision(self) -> float:
        """The mean, over the positives, of the precision among all pairs with at least their score."""
        positives, pairs = self.positives[::-1], (self.positives + self.negatives)[::-1]
        precision = positives.cumsum() / np.maximum(pairs.cumsum(), 1)
        return float(positives @ precision / positives.sum())


def count_scores(ranking: Ranking, split: Split, budget: float = math.inf) -> ScoreCounts:
    """Bin all negatives by the scores of the positives. ``ranking`` must be fitted on ``split.train``.

    If that costs more than ``budget`` terms, the top negatives are counted exactly, and the others are estimated
    from a sample of the rows.
    """
    scores = np.fmax(ranking.score_pairs(split.test.source, split.test.target), 0)
    bins, node_count = _ScoreBins(scores), ranking.node_count
    ranking, rows = replace(ranking, excluded=split.all_edges), ranking.get_all_rows()
    costs = ranking.estimate_costs(rows, node_count)
    exact = costs.sum() <= budget
    if not exact:
        rows = sample_rows(costs, costs.sum() / (SAMPLE_BUDGET_FRACTION * budget))
        top_pairs = ranking.find_top_pairs(EXACT_NEGATIVE_COUNT)
        counted = Graph(split.train.ids, top_pairs.source, top_pairs.target, directed=ranking.ordered).adjacency
        ranking = replace(ranking, excluded=SparseMatrix.from_scipy(split.all_edges.to_scipy() + counted.to_scipy()))
    negatives, lock = np.zeros(bins.bin_count), threading.Lock()

    def count_block(block: slice) -> None:
        counts = bins.count_keys(ranking.find_top_keys(rows[block], node_count).keys)
        with lock:
            np.add(negatives, counts, out=negatives)

    ranking.map_rows(count_block, rows, node_count)
    rows_per_pair = 1 if ranking.ordered else 2
    negatives *= node_count / len(rows) / rows_per_pair
    if not exact:
        negatives += bins.count_keys(pack_keys(top_pairs.score, np.array(0)))
    zero_count = max(split.count_negatives_per_row().sum() / rows_per_pair - negatives.sum(), 0)
    positives = bins.count_keys(pack_keys(scores[scores > 0], np.array(0)))
    return ScoreCounts(np.append(np.sum(scores == 0), positives), np.append(zero_count, negatives), bool(exact))


class _ScoreBins:
    """One bin for each distinct positive value of ``scores``, and one for each interval around them."""

    def __init__(self, scores: np.ndarray) -> None:
        self._levels = np.append(np.unique(scores[scores > 0]).view(np.uint32), np.uint32(2**31))
        bucket_sizes = np.bincount(self._levels >> BUCKET_SHIFT)
        self._buckets = (np.cumsum(bucket_sizes) - bucket_sizes).astype(np.uint32)
        self.bin_count = 2 * len(self._levels) - 1

    def count_keys(self, keys: np.ndarray) -> np.ndarray:
        counts = np.zeros(self.bin_count, np.int64)
        accumulate_score_histogram(keys, self._levels, self._buckets, counts)
        return counts
