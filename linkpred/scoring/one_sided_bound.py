"""Global top-k for a score that is the sum of two one-sided scores, searched from the larger side."""

from dataclasses import dataclass

import numpy as np

from linkpred.runtime.packed_keys import ZERO_SCORE_KEY, pack_keys, unpack_scores
from linkpred.scoring.top_k import Pairs, Ranking

MAX_CANDIDATES = 512  # per row; with more, computing the full row is faster than scoring each pair
THRESHOLD_FRACTION = 0.4999  # less than half, since the two scores are rounded separately


@dataclass(frozen=True, eq=False)
class OneSidedBoundRanking(Ranking):
    """A `Ranking` of unordered pairs whose score is at most s(x, y) + s(y, x), for a cheap one-sided score s.

    One of the two terms is at least half the score, so the global search scores only the pairs with such a term.
    """

    one_sided_ranking: Ranking

    def collect_candidate_pairs(self, rows: np.ndarray, top: int, threshold_keys: np.ndarray) -> Pairs:
        # If targets are restricted, the row with the larger term may not be allowed to list the pair.
        if (threshold_keys == ZERO_SCORE_KEY).any() or not self.allowed.all():
            return super().collect_candidate_pairs(rows, top, threshold_keys)
        half_keys = pack_keys(unpack_scores(threshold_keys) * THRESHOLD_FRACTION, np.array(0))
        lists = self.one_sided_ranking.find_top_keys(rows, MAX_CANDIDATES, half_keys)
        is_truncated = lists.lengths == MAX_CANDIDATES
        source, target, _ = (column[np.repeat(~is_truncated, lists.lengths)] for column in Pairs.from_keys(rows, lists))
        pairs = Pairs(source, target, self.score_pairs(source, target))
        if not is_truncated.any():
            return pairs
        remaining_pairs = super().collect_candidate_pairs(rows[is_truncated], top, threshold_keys[is_truncated])
        return Pairs.concatenate([pairs, remaining_pairs])
