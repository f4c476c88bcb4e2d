"""AUC, average precision and the AUC for every k, against a list of every pair's score."""

import numpy as np
import pytest
from scipy.sparse import csr_array

from linkpred import INDICES, InputError, KSimilarity, Local, Split, auc_by_k, split_edges
from linkpred.model_selection import metrics
from linkpred.model_selection.choice_of_k import AucByK
from linkpred.model_selection.metrics import count_scores
from tests.linkpred import oracle


def split_held_out(reference):
    """Return the training graph as sets, the split, the positives and the negatives."""
    held_out = reference.list_edges()[::5]
    train = reference.with_edges(set(reference.list_edges()) - set(held_out))
    split = Split(train.to_graph(), reference.with_edges(held_out).to_graph())
    return train, split, held_out, reference.list_non_edges()


def split_in_graph(reference):
    split = Split(reference.to_graph(), reference.to_graph())
    return reference, split, reference.list_edges(), reference.list_non_edges()


@pytest.mark.parametrize("protocol", [split_held_out, split_in_graph])
@pytest.mark.parametrize("kind", oracle.KINDS)
@pytest.mark.parametrize("name", INDICES)
def test_auc_by_k_matches_oracle(name, kind, protocol):
    train, split, positives, negatives = protocol(oracle.generate_graph(kind, size=36))
    scorers = [oracle.make_k_similarity_scorer(train, oracle.INDICES[name], k) for k in range(1, 7)]
    expected = [oracle.compute_auc([score(*p) for p in positives], [score(*p) for p in negatives]) for score in scorers]
    assert auc_by_k(split, name).auc == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("protocol", [split_held_out, split_in_graph])
@pytest.mark.parametrize(
    ("name", "k", "kind"),
    [
        ("adamic_adar", None, "undirected"),
        ("asymmetric", None, "directed"),
        ("preferential_attachment", None, "undirected"),
        *(("jaccard", 5, kind) for kind in oracle.KINDS),
    ],
)
def test_auc_and_average_precision_match_oracle(name, k, kind, protocol):
    train, split, positives, negatives = protocol(oracle.generate_graph(kind, size=90))
    index = oracle.INDICES[name]
    model = KSimilarity(name, k) if k else Local(name)
    score = oracle.make_k_similarity_scorer(train, index, k) if k else oracle.make_local_scorer(train, index)
    positive_scores, negative_scores = (np.array([score(*pair) for pair in pairs]) for pairs in (positives, negatives))

    counts = count_scores(model.fit(split.train).ranking, split)
    assert counts.exact
    assert counts.auc == pytest.approx(oracle.compute_auc(positive_scores, negative_scores), rel=1e-12)
    precisions = [
        (positive_scores >= level).sum() / ((positive_scores >= level).sum() + (negative_scores >= level).sum())
        for level in positive_scores
    ]
    assert counts.average_precision == pytest.approx(np.mean(precisions), rel=1e-12)


def test_sampled_estimates_are_close_to_exact(monkeypatch):
    monkeypatch.setattr(metrics, "EXACT_NEGATIVE_COUNT", 5000)
    split = split_edges(oracle.generate_graph(size=3000).to_graph())
    ranking = Local().fit(split.train).ranking
    exact, estimate = count_scores(ranking, split), count_scores(ranking, split, budget=3e6)
    assert not estimate.exact
    assert estimate.auc == pytest.approx(exact.auc, abs=0.005)
    assert estimate.average_precision == pytest.approx(exact.average_precision, rel=0.02)

    exact, estimate = (auc_by_k(split, "cosine", 20, budget=budget).auc for budget in (np.inf, 1e5))
    assert 0 < np.abs(exact - estimate).max() < 0.05  # two standard errors at its 200 positives


def test_best_k_and_one_percent_k():
    curve = AucByK(1 - np.array([0.4, 0.2, 0.1, 0.0995, 0.05, 0.06]))
    assert (curve.best_k, curve.one_percent_k) == (5, 4)
    assert AucByK(np.array([0.6, 0.8])).one_percent_k == 2


def test_auto_k_is_selected_on_held_out_edges():
    graph = oracle.generate_graph(size=300).to_graph()
    best = {name: auc_by_k(split_edges(graph), name).best_k for name in INDICES}
    assert {name: KSimilarity(name).fit(graph).fitted_k for name in INDICES} == best
    assert {name: auc_by_k(Split(graph, graph), name).best_k for name in INDICES} != best


def test_auc_without_negatives_raises():
    triangle = oracle.ReferenceGraph(3, [(0, 1), (1, 2), (0, 2)]).to_graph()
    with pytest.raises(InputError, match="one non-edge"):
        auc_by_k(Split(triangle, triangle), "jaccard")


def test_recall_and_ndcg_ignore_padding():
    targets = csr_array(np.array([[0, 1, 0, 1], [1, 0, 0, 1]]))
    recall, ndcg = metrics.compute_recall_and_ndcg(np.array([[1, 2, 3], [2, 0, -1]]), targets)
    assert recall.tolist() == [1, 0.5]
    assert ndcg == pytest.approx(np.array([1 + 1 / 2, 1 / np.log2(3)]) / (1 + 1 / np.log2(3)))
