"""NetworKit and sparse-dot-topn on linkpred's three tasks, on one thread. Input conversion is not timed."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_matrix

from linkpred import INDICES, Graph, Local
from linkpred.model_selection.metrics import sample_rows
from pigi.experiments.timing import measure_min_seconds

PER_NODE, OVERALL, PAIRS = "top 10 per node", "top 100 overall", "given pairs"
NETWORKIT_NAMES = {
    "adamic_adar": "AdamicAdarIndex",
    "common_neighbors": "CommonNeighborsIndex",
    "jaccard": "JaccardIndex",
    "resource_allocation": "ResourceAllocationIndex",
}


class Timing(NamedTuple):
    task: str
    seconds: float
    method: str


def time_networkit(graph: Graph, index: str, pairs: np.ndarray, sample: int, rounds: int) -> list[Timing]:
    """NetworKit finds and scores only the pairs at distance 2, since no other pair has a positive score."""
    import networkit as nk

    if index not in NETWORKIT_NAMES:
        return []
    nk.setNumberOfThreads(1)
    peer_graph, tools = nk.Graph(graph.num_nodes), nk.linkprediction
    peer_graph.addEdges((graph.source.astype(np.uint64), graph.target.astype(np.uint64)))
    peer_graph.sortEdges()
    scorer, finder = getattr(tools, NETWORKIT_NAMES[index])(peer_graph), tools.MissingLinksFinder(peer_graph)
    ranking = Local(index, device="cpu").fit(graph).ranking
    term_counts = ranking.backends[0].product.count_terms(ranking.get_all_rows())
    nodes = sample_rows(term_counts, graph.num_nodes / sample).tolist()

    def rank_sampled_nodes() -> None:
        for node in nodes:
            if candidates := finder.findFromNode(node, 2):
                tools.LinkThresholder.byCount(scorer.runOn(candidates), min(10, len(candidates)))

    pair_list = list(map(tuple, pairs.tolist()))
    checked_pairs, scores = zip(*scorer.runOn(pair_list[:10_000]), strict=True)
    if not np.allclose(ranking.score_pairs(*np.array(checked_pairs).T), scores, rtol=1e-6, atol=0):
        raise RuntimeError(
            f"NetworKit's scores for index={index!r} differ from linkpred's, so times are not comparable."
        )
    per_node = measure_min_seconds(rank_sampled_nodes, rounds) * graph.num_nodes / len(nodes)
    method = "in full" if len(nodes) == graph.num_nodes else f"extrapolated from {len(nodes)} nodes"
    return [
        Timing(PER_NODE, per_node, method),
        Timing(OVERALL, per_node / 2, "half its time per node: each pair once"),
        Timing(PAIRS, measure_min_seconds(lambda: scorer.runOn(pair_list), rounds), "in full"),
    ]


def time_sparse_dot_topn(graph: Graph, index: str, pairs: np.ndarray, sample: int, rounds: int) -> list[Timing]:
    """sparse-dot-topn supports only indices without a formula, and does not exclude a node or its neighbors."""
    from sparse_dot_topn import sp_matmul_topn

    if INDICES[index].formula:
        return []
    right = csr_matrix(graph.adjacency.to_scipy(), dtype=np.float32)
    left = right.copy()
    left.data = INDICES[index].compute_weights(graph.adjacency.lengths)[left.indices].astype(np.float32)
    seconds = measure_min_seconds(lambda: sp_matmul_topn(left, right, top_n=10, sort=True), rounds)
    return [Timing(PER_NODE, seconds, "in full")]


PEERS = {"networkit": time_networkit, "sparse_dot_topn": time_sparse_dot_topn}
