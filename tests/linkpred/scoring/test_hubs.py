"""The pruning of hubs: exact results, and a cost that is linear in their degrees."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array

from linkpred import KSimilarity, Local, WeightedVotes, read_graph
from linkpred.graph.sparse import SparseMatrix
from linkpred.runtime.packed_keys import ZERO_SCORE_KEY, unpack_nodes
from linkpred.scoring import explanations
from linkpred.scoring.cpu import backend, hubs, rows
from linkpred.scoring.cpu.backend import CpuBackend
from linkpred.scoring.product import Product


@given(st.integers(0, 1000), st.integers(1, 700), st.sampled_from([2, 1000]), st.sampled_from([0.02, 0.5, 1]))
def test_hubs_with_and_without_values_match_dense_product(seed, size, level_count, allowed_fraction):
    rng, top = np.random.default_rng(seed), 4
    left, columns = (rng.integers(1, level_count + 1, (size, 8)) * (rng.random((size, 8)) < 0.2) for _ in range(2))
    columns[:, :3] = columns[:, :3] > 0
    product = Product.from_factors(
        *(SparseMatrix.from_scipy(csr_array(matrix.astype(float))) for matrix in (left, columns))
    )
    allowed, all_rows = rng.random(size) < allowed_fraction, np.arange(size, dtype=np.uint32)
    offsets, keys = CpuBackend(product).select_top_keys(
        all_rows, top, np.full(size, ZERO_SCORE_KEY), SparseMatrix.create_empty(size), allowed
    )

    scores = left @ columns.T * allowed * (1 - np.eye(size))
    for x, order in enumerate(np.argsort(-scores, kind="stable")[:, :top]):
        actual = unpack_nodes(np.sort(keys[offsets[x] : offsets[x + 1]])[::-1])
        assert actual.tolist() == order[scores[x, order] > 0].tolist()


def make_hub_graph(leaf_count, hub_count):
    leaves = np.arange(hub_count, hub_count + leaf_count)
    random_edges = np.random.default_rng(1).choice(leaves, (leaf_count, 2))
    return read_graph(np.vstack([np.column_stack([leaves % hub_count, leaves]), random_edges]))


@pytest.mark.parametrize("hub_count", [1, 3])
@pytest.mark.parametrize("model", [WeightedVotes(10), KSimilarity("resource_allocation", 10), Local("hub_promoted")])
def test_terms_outside_hubs_are_linear_in_hub_degree(model, hub_count):
    def estimate_cost(leaf_count):
        ranking = model.fit(make_hub_graph(leaf_count, hub_count)).ranking
        return ranking.estimate_costs(ranking.get_all_rows(), 10).sum()

    assert estimate_cost(20_000) < 12 * estimate_cost(2000)


@pytest.mark.filterwarnings("ignore:overflow")  # in the interpreted kernel, at bit 63
@pytest.mark.parametrize("candidates", [None, range(50, 55)])
@pytest.mark.parametrize("model", [WeightedVotes(10), KSimilarity("resource_allocation", 10), Local("hub_promoted")])
def test_scan_visits_few_runs_of_hub_lists(model, candidates, monkeypatch):
    model, run_lengths, filter_candidates = model.fit(make_hub_graph(30_000, 3)), [], rows._filter_candidates

    def record_run(run, *arguments):
        run_lengths.append(len(run))
        return filter_candidates(run, *arguments)

    scan_hubs = rows._scan_hubs.py_func
    model.recommend(3, nodes=9)  # compiles the kernels before their callees are replaced
    monkeypatch.setattr(backend, "MIN_ROWS_TO_FILTER_HUBS", 2)
    monkeypatch.setattr(backend, "find_top_in_rows", rows.find_top_in_rows.py_func)
    monkeypatch.setattr(rows, "_scan_hubs", lambda x, pending, *rest: scan_hubs(x, np.int64(pending), *rest))
    monkeypatch.setattr(rows, "find_lowest_bit", lambda mask: (int(mask) & -int(mask)).bit_length() - 1)
    monkeypatch.setattr(rows, "_filter_candidates", record_run)
    assert len(model.recommend(3, nodes=range(20_000, 20_010), candidates=candidates)) >= 10
    assert sum(run_lengths) < 10 * 30 * hubs.RUN_LENGTH  # each hub lists 10,000 nodes


def test_why_scatters_a_hub_once_and_never_scans_it(monkeypatch):
    model, entry_counts, list_terms = WeightedVotes(10).fit(make_hub_graph(5000, 2)), [], explanations.list_terms

    def record_entries(scattered, scanned, weights, x, y, *arguments):
        scattered_rows = x[np.diff(x, prepend=-1) != 0]
        entry_counts.append(np.diff(scattered.indptr)[scattered_rows].sum() + np.diff(scanned.indptr)[y].sum())
        list_terms(scattered, scanned, weights, x, y, *arguments)

    monkeypatch.setattr(explanations, "list_terms", record_entries)
    pairs = np.array([(leaf, leaf % 2) for leaf in range(2, 1002)])
    assert model.why(pairs) == model.why(pairs[:, ::-1])
    assert sum(entry_counts) < 2 * 1000 * 40
