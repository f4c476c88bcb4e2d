"""The public calls. Each entry takes the fixture, prepares what it needs, and returns the workload to time."""

from collections.abc import Callable
from functools import partial
from typing import Any

import linkpred
from linkpred.io import read_edges, write_table
from linkpred.predictors.base import Predictor
from pigi.experiments.bench.fixture import BenchmarkFixture
from pigi.index import GraphIndex
from pigi.recommender import Recommender

Workload = Callable[[], Any]
Calls = dict[str, Callable[[BenchmarkFixture], Workload]]

LOCAL = partial(linkpred.Local, "resource_allocation")
K_SIMILARITY = partial(linkpred.KSimilarity, "jaccard", k=30)


def _ignore_setup(_: object, workload: Workload) -> Workload:
    """Evaluating the first argument creates an input that ``workload`` reads from the fixture."""
    return workload


def _list_predictor_calls(name: str, create_predictor: Callable[..., Predictor]) -> Calls:
    return {
        f"{name}.fit": lambda fixture: _ignore_setup(fixture.graph, partial(fixture.fit_predictor, create_predictor)),
        f"{name}.predict": lambda fixture: fixture.get_predictor(create_predictor).predict,
        f"{name}.recommend, one node": lambda fixture: partial(
            fixture.get_predictor(create_predictor).recommend, nodes=fixture.sample_users(1)
        ),
        f"{name}.recommend, a tenth": lambda fixture: partial(
            fixture.get_predictor(create_predictor).recommend, nodes=fixture.sample_users(fixture.size // 10)
        ),
        f"{name}.score": lambda fixture: partial(fixture.get_predictor(create_predictor).score, fixture.pairs),
    }


def _prepare_explanation(fixture: BenchmarkFixture, method: str, **options: Any) -> Workload:
    model = fixture.get_predictor(LOCAL)
    return partial(getattr(model, method), model.recommend(nodes=fixture.sample_users(fixture.size // 10)), **options)


def _prepare_removal(fixture: BenchmarkFixture) -> Workload:
    """Removes a new user, so that all users of the log remain."""
    fixture.recommender.add(rows := fixture.generate_new_users(1))
    return partial(fixture.recommender.remove, rows.source[:1])


def _prepare_index_load(fixture: BenchmarkFixture) -> Workload:
    fixture.index.save(fixture.directory / "index")
    return partial(GraphIndex.load, fixture.directory / "index")


LINKPRED_CALLS: Calls = {
    "read_edges, a file": lambda fixture: partial(read_edges, fixture.log_file),
    "read_graph, a file": lambda fixture: partial(linkpred.read_graph, fixture.log_file),
    "read_graph, a DataFrame": lambda fixture: partial(linkpred.read_graph, fixture.log),
    "write_table": lambda fixture: partial(
        write_table, fixture.pairs.assign(score=fixture.rng.random(len(fixture.pairs))), fixture.directory / "w.csv"
    ),
    **_list_predictor_calls("Local", LOCAL),
    "Local.recommend, all": lambda fixture: fixture.get_predictor(LOCAL).recommend,
    "Local.why": lambda fixture: _prepare_explanation(fixture, "why"),
    "Local.count_ties": lambda fixture: _prepare_explanation(fixture, "count_ties", per_node=True),
    **_list_predictor_calls("KSimilarity", K_SIMILARITY),
    **_list_predictor_calls("WeightedVotes", linkpred.WeightedVotes),
    **_list_predictor_calls("Stacked", linkpred.Stacked),
    "split_edges": lambda fixture: partial(linkpred.split_edges, fixture.graph),
    "auc_by_k": lambda fixture: partial(linkpred.auc_by_k, linkpred.split_edges(fixture.graph), "jaccard", max_k=100),
    "leave_one_out": lambda fixture: partial(linkpred.leave_one_out, fixture.get_predictor(K_SIMILARITY)),
    "check_release": lambda fixture: partial(linkpred.check_release, LOCAL().fit(fixture.older_graph), fixture.graph),
    "best_predictor": lambda fixture: partial(linkpred.best_predictor, fixture.graph, device=fixture.device),
    "compare": lambda fixture: partial(linkpred.compare, fixture.graph, device=fixture.device),
}
RECOMMENDER_CALLS: Calls = {
    "Recommender.fit": lambda fixture: _ignore_setup(fixture.log, fixture.fit_recommender),
    "Recommender.save": lambda fixture: partial(fixture.recommender.save, fixture.directory / "saved"),
    "Recommender.load": lambda fixture: partial(Recommender.load, fixture.model_directory),
    "Recommender.recommend, one user": lambda fixture: partial(fixture.recommender.recommend, fixture.sample_users(1)),
    "Recommender.recommend, a tenth": lambda fixture: partial(
        fixture.recommender.recommend, fixture.sample_users(fixture.size // 10)
    ),
    "Recommender.recommend, a tenth, filtered": lambda fixture: partial(
        fixture.recommender.recommend,
        fixture.sample_users(fixture.size // 10),
        allow=fixture.sample_users(fixture.size // 2),
        block=fixture.pairs,
    ),
    "Recommender.recommend, a tenth, max_exposure": lambda fixture: partial(
        fixture.recommender.recommend, fixture.sample_users(fixture.size // 10), max_exposure=fixture.size // 1000 + 2
    ),
    "Recommender.recommend, a tenth, reasons": lambda fixture: partial(
        fixture.recommender.recommend, fixture.sample_users(fixture.size // 10), reasons=True
    ),
    "Recommender.score": lambda fixture: partial(fixture.recommender.score, fixture.pairs[: fixture.size // 10]),
    "Recommender.backtest": lambda fixture: partial(fixture.recommender.backtest, fixture.later_rows),
    "Recommender.recommend_for": lambda fixture: partial(
        fixture.recommender.recommend_for, fixture.generate_new_users(1).target
    ),
    "Recommender.similar, one user": lambda fixture: partial(fixture.recommender.similar, fixture.sample_users(1)),
    "Recommender.similar, all": lambda fixture: partial(fixture.recommender.similar, fixture.ids),
    "Recommender.explain": lambda fixture: partial(fixture.recommender.explain, *fixture.sample_users(2)),
    "Recommender.embeddings": lambda fixture: partial(getattr, fixture.recommender, "embeddings"),
    "Recommender.add, one event": lambda fixture: partial(fixture.recommender.add, [tuple(fixture.sample_users(2))]),
    "Recommender.add, one user": lambda fixture: partial(fixture.recommender.add, fixture.generate_new_users(1)),
    "Recommender.add, a hundredth": lambda fixture: partial(
        fixture.recommender.add, fixture.generate_new_users(fixture.size // 100)
    ),
    "Recommender.block": lambda fixture: partial(fixture.recommender.block, fixture.pairs[:1]),
    "Recommender.unblock": lambda fixture: partial(fixture.recommender.unblock, fixture.pairs[:1]),
    "Recommender.remove": _prepare_removal,
    "Recommender.refit": lambda fixture: partial(fixture.recommender.refit, fixture.device),
}
INDEX_CALLS: Calls = {
    "GraphIndex.build": lambda fixture: _ignore_setup(fixture.vectors, fixture.build_index),
    "GraphIndex.search, one query": lambda fixture: partial(fixture.index.search, fixture.sample_nearby_vectors(1)),
    "GraphIndex.search, a tenth": lambda fixture: partial(
        fixture.index.search, fixture.sample_nearby_vectors(fixture.size // 10)
    ),
    "GraphIndex.search, a tenth, filtered": lambda fixture: partial(
        fixture.index.search,
        fixture.sample_nearby_vectors(fixture.size // 10),
        allow=fixture.sample_index_ids(fixture.size // 10),
    ),
    "GraphIndex.vectors": lambda fixture: partial(fixture.index.vectors, fixture.sample_index_ids(fixture.size // 10)),
    "GraphIndex.neighbours": lambda fixture: partial(
        fixture.index.neighbours, fixture.sample_index_ids(fixture.size // 100)
    ),
    "GraphIndex.save": lambda fixture: partial(fixture.index.save, fixture.directory / "index"),
    "GraphIndex.load": _prepare_index_load,
    "GraphIndex.add, one vector": lambda fixture: partial(fixture.index.add, fixture.sample_nearby_vectors(1)),
    "GraphIndex.add, a hundredth": lambda fixture: partial(
        fixture.index.add, fixture.sample_nearby_vectors(fixture.size // 100)
    ),
    "GraphIndex.replace, a hundredth": lambda fixture: partial(
        fixture.index.replace,
        fixture.sample_index_ids(fixture.size // 100),
        fixture.sample_nearby_vectors(fixture.size // 100),
    ),
    "GraphIndex.remove, a hundredth": lambda fixture: partial(
        fixture.index.remove, fixture.sample_index_ids(fixture.size // 100)
    ),
}
CALLS = LINKPRED_CALLS | RECOMMENDER_CALLS | INDEX_CALLS
