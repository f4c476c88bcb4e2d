import logging

import networkx as nx
import pytest

from linkpred import (
    INDICES,
    InputError,
    KSimilarity,
    Local,
    LocalIndex,
    best_predictor,
    compare,
    read_graph,
    split_edges,
)
from linkpred.predictors.k_similarity import VotingPredictor
from tests.linkpred import oracle

pytestmark = pytest.mark.usefixtures("quick_stacking")


def test_compare_includes_every_method_sorted_by_precision():
    graph = oracle.generate_graph().to_graph()
    table = compare(graph)
    assert list(table.columns) == ["method", "auc", "average_precision", "precision_at_top", "seconds"]
    assert sorted(table["method"].str.split().str[0]) == sorted([*INDICES, *INDICES, "weighted_votes", "stacked"])
    assert table["precision_at_top"].is_monotonic_decreasing

    split = split_edges(graph)
    predictions = Local("jaccard").fit(split.train).predict(split.test.num_edges)
    held_out = set(zip(split.test.source, split.test.target, strict=True))
    hits = sum((x, y) in held_out for x, y, _ in oracle.get_rows(predictions))
    assert table.set_index("method")["precision_at_top"]["jaccard"] == hits / len(held_out)


def test_auc_on_random_graph_is_chance_level():
    table = compare(nx.gnm_random_graph(600, 9000, seed=0), ["resource_allocation", "jaccard", "weighted_votes"])
    assert table["auc"].between(0.47, 0.53).all()


def test_compare_does_not_mutate_custom_predictors():
    custom = Local(LocalIndex(weight=lambda degree: 1 / degree))
    table = compare(oracle.generate_graph().to_graph(), {"custom": custom, "built-in": Local("resource_allocation")})
    assert table["auc"].nunique() == 1
    with pytest.raises(InputError, match="fit"):
        custom.predict()


@pytest.mark.parametrize("kind", ["directed", "bipartite"])
def test_directed_and_bipartite_graphs(kind):
    graph = oracle.generate_graph(kind, 300).to_graph()
    assert len(compare(graph)) == (13 if kind == "bipartite" else 24)
    assert best_predictor(graph, per_node=3).graph is graph


def test_compare_skips_stacked_on_small_graph(caplog):
    caplog.set_level(logging.INFO)
    assert compare(nx.karate_club_graph(), ["stacked", "weighted_votes"])["method"].tolist() == ["weighted_votes"]
    assert "Skipping the method 'stacked'" in caplog.text


def test_complete_graph_raises():
    with pytest.raises(InputError, match="Every pair"):
        compare(nx.complete_graph(30))


def test_best_predictor_depends_on_graph(caplog):
    caplog.set_level(logging.INFO)
    # With no triangles, only pairs that are never edges have common neighbors.
    blocks = nx.disjoint_union_all(nx.bipartite.random_graph(12, 12, 0.8, seed=seed) for seed in range(8))
    model = best_predictor(read_graph(list(blocks.edges)))
    assert isinstance(model, VotingPredictor)
    assert "the best of 7 methods" in caplog.text
    assert best_predictor(nx.caveman_graph(12, 8)).index is INDICES["resource_allocation"]


def test_small_graph_defaults_to_resource_allocation(caplog):
    caplog.set_level(logging.INFO)
    assert isinstance(best_predictor(nx.path_graph(5)), Local)
    assert "too small to compare methods on. Using resource_allocation." in caplog.text
    assert isinstance(best_predictor(nx.path_graph(5), k=2), KSimilarity)
