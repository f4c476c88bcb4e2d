"""Two-stage ranking for a score that is too expensive for all pairs: fast methods retrieve, and the score reranks."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from linkpred.runtime.errors import InputError
from linkpred.runtime.packed_keys import ZERO_SCORE_KEY, pack_keys
from linkpred.runtime.pair_keys import pack_pairs, unpack_pairs
from linkpred.runtime.threads import map_blocks
from linkpred.scoring.cpu.lists import merge_rows
from linkpred.scoring.explanations import list_contributors
from linkpred.scoring.product import Product, RaggedKeys
from linkpred.scoring.top_k import Pairs, Ranking

# Each fast method shortlists 2 * top pairs, plus this margin.
MARGIN_PER_NODE = 20
GLOBAL_MARGIN = 50_000
PAIR_COST = 1000  # of one score, in terms of a product
BLOCK_SIZE = 2**16  # the number of pairs whose features are in memory at once


@dataclass(frozen=True, eq=False)
class ShortlistRanking(Ranking):
    """A `Ranking` whose ``backends`` only retrieve candidates. The last backend's score is positive for every pair.

    Attributes:
        score_function: Returns a positive score for each pair of rows.
        explained_products: The products whose terms `list_contributors` reports.
    """

    score_function: Callable[[np.ndarray, np.ndarray], np.ndarray]
    explained_products: list[Product]

    @property
    def block_budget(self) -> float:
        return BLOCK_SIZE * PAIR_COST

    def score_pairs(self, source: np.ndarray, target: np.ndarray) -> np.ndarray:
        blocks = (slice(start, start + BLOCK_SIZE) for start in range(0, len(source), BLOCK_SIZE))
        scores = (self.score_function(source[block], target[block]) for block in blocks)
        return np.concatenate([np.empty(0, np.float32), *scores])

    def list_contributors(self, x: np.ndarray, y: np.ndarray) -> RaggedKeys:
        return list_contributors(((product, np.ones(len(x), bool)) for product in self.explained_products), x, y)

    def estimate_costs(self, rows: np.ndarray, top: int) -> np.ndarray:
        depth = 2 * top + MARGIN_PER_NODE
        return super().estimate_costs(rows, depth) + PAIR_COST * min(depth * len(self.backends), self.target_count)

    def find_top_keys(self, rows: np.ndarray, top: int, threshold_keys: np.ndarray | None = None) -> RaggedKeys:
        """Return each row's full shortlist, scored."""
        depth, zero_keys = 2 * top + MARGIN_PER_NODE, np.full(len(rows), ZERO_SCORE_KEY)
        if depth * len(self.backends) >= self.target_count:
            shortlists = self.backends[-1].select_top_keys(
                rows, self.target_count, zero_keys, self.excluded, self.allowed
            )
        else:
            shortlists = RaggedKeys.create_empty(len(rows))
            for backend in self.backends:
                extra_lists = backend.select_top_keys(rows, depth, zero_keys, self.excluded, self.allowed)
                shortlists = RaggedKeys(*merge_rows(*shortlists, *extra_lists, np.zeros(self.node_count, np.int64)))
        source, target, _ = Pairs.from_keys(rows, shortlists)
        return shortlists._replace(keys=pack_keys(self.score_pairs(source, target), target))

    def find_top_pairs(self, top: int) -> Pairs:
        depth, backends = 2 * top + GLOBAL_MARGIN, self.backends
        if not self.ordered and self.allowed.all():  # a product's transpose would retrieve the same pairs
            backends = backends[:1] + [b for a, b in pairwise(backends) if not b.product.is_transpose_of(a.product)]
        rankings = (Ranking([backend], self.device, self.ordered, self.excluded, self.allowed) for backend in backends)
        source, target, _ = Pairs.concatenate([ranking.find_top_pairs(depth) for ranking in rankings])
        source, target = (nodes.astype(np.int32) for nodes in unpack_pairs(np.unique(pack_pairs(source, target))))
        scores = map_blocks(lambda i, j: self.score_function(source[i:j], target[i:j]), len(source), BLOCK_SIZE)
        return self.select_top_pairs(Pairs(source, target, np.concatenate([np.empty(0, np.float32), *scores])), top)

    def count_equal_scores(self, rows: np.ndarray, scores: np.ndarray, *, deduplicate: bool) -> int:
        raise InputError("count_ties needs the score of every pair, but the method 'stacked' scores only a shortlist.")
