"""The link prediction experiments, run from their configuration files on a generated graph."""

from importlib.util import find_spec
from pathlib import Path

import pandas as pd
import pytest
from hydra.utils import get_method
from omegaconf import OmegaConf

from linkpred import INDICES, InputError, KSimilarity, Local, leave_one_out, read_graph, split_edges
from linkpred.model_selection.splits import draw_non_edges
from pigi.data.datasets import Dataset
from pigi.experiments import Context
from pigi.experiments.links.paper import permute_nodes
from pigi.settings import Settings
from tests.linkpred import oracle

CONF = Path(__file__).parents[3] / "conf" / "experiment"
GRAPH = oracle.generate_graph(size=120)
EDGES = GRAPH.list_edges()


@pytest.fixture
def run_experiment(tmp_path, quick_stacking):
    def run_with_overrides(name, edges=EDGES, reading=None, **overrides):
        arguments = OmegaConf.to_container(OmegaConf.load(CONF / f"{name}.yaml"))
        arguments |= ({"seeds": 1} if "seeds" in arguments else {}) | overrides
        context = Context(Dataset("generated", edges, reading or {}), Settings(), "cpu", tmp_path)
        get_method(arguments.pop("_target_"))(context, **arguments)
        return {path.stem: pd.read_csv(path) for path in tmp_path.glob("*.csv")}

    return run_with_overrides


def write_edges(edges, path):
    pd.DataFrame(edges, columns=["source", "target"]).to_csv(path, sep="\t", index=False)
    return str(path)


def test_link_auc_reports_both_protocols_and_published_values(run_experiment, tmp_path):
    tables = run_experiment("link_auc", seeds=2)
    jaccard = tables["link_auc"].set_index(["index", "protocol"]).loc["jaccard"]
    expected = []
    for graph in (permute_nodes(read_graph(EDGES), seed) for seed in (0, 1)):
        assert sorted(graph.degrees) == sorted(read_graph(EDGES).degrees)
        reference = oracle.ReferenceGraph(graph.num_nodes, zip(graph.source, graph.target, strict=True))
        score = oracle.make_k_similarity_scorer(reference, oracle.INDICES["jaccard"], 10)
        expected.append(
            oracle.compute_auc(
                [score(*pair) for pair in reference.list_edges()], [score(*pair) for pair in reference.list_non_edges()]
            )
        )
    assert jaccard.loc["edges in the graph", "at_10"] == pytest.approx(sum(expected) / 2)
    assert jaccard.loc["edges in the graph", "at_10_se"] == pytest.approx(abs(expected[0] - expected[1]) / 2)
    assert jaccard.loc["edges in the graph", "at_10_se"] > 0
    assert jaccard.loc["held out", "at_10"] < min(expected)
    assert jaccard.loc["published", "at_10"] == 0.911
    assert len(tables["curves"]) == 2 * len(INDICES) * 10
    assert (tmp_path / "link_auc.png").stat().st_size > 10_000


def test_link_auc_averages_over_files(run_experiment, tmp_path):
    other_edges = oracle.generate_graph(size=120, seed=1).list_edges()
    separate = [run_experiment("link_auc", edges)["link_auc"]["native"] for edges in (EDGES, other_edges)]
    combined = run_experiment("link_auc", also=[write_edges(other_edges, tmp_path / "other.tsv")])["link_auc"]["native"]
    assert combined.tolist() == pytest.approx((sum(separate) / 2).tolist())


def test_link_accuracy_follows_seal_protocol(run_experiment, tmp_path):
    paths = [write_edges(EDGES, tmp_path / "first.tsv"), write_edges(EDGES[20:], tmp_path / "second.tsv")]
    tables = run_experiment("link_accuracy", graphs=paths, splits=2, rivals=["adamic_adar"])
    splits, summary = tables["splits"].set_index(["graph", "method", "seed"]).sort_index(), tables["link_accuracy_auc"]
    assert summary["graph"].tolist() == ["first", "second"]
    assert summary["stacked"][1] == pytest.approx(splits["auc"]["second", "stacked"].mean())
    assert summary["baseline"][0] == pytest.approx(
        splits["auc"]["first"].drop("stacked").groupby("method").mean().max()
    )

    graph = read_graph(EDGES)
    split = split_edges(graph, 0.1, seed=1)
    model, non_edges = Local("adamic_adar").fit(split.train), draw_non_edges(graph, split.test.num_edges, seed=1)
    scores = [model.ranking.score_pairs(pairs.source, pairs.target) for pairs in (split.test, non_edges)]
    assert splits["auc"]["first", "adamic_adar", 1] == pytest.approx(oracle.compute_auc(*scores))


def test_link_accuracy_with_small_graph_raises(run_experiment, tmp_path):
    with pytest.raises(InputError, match="tiny has too few edges"):
        run_experiment("link_accuracy", graphs=write_edges(EDGES[:3], tmp_path / "tiny.tsv"))


def test_link_loocv_matches_leave_one_out(run_experiment):
    row = run_experiment("link_loocv")["link_loocv"].set_index("index").loc["cosine"]
    model = KSimilarity("cosine", 31).fit(permute_nodes(read_graph(EDGES), 0))
    assert row["k_similarity"] == pytest.approx((leave_one_out(model).score > 0).mean())
    assert row["native"] == pytest.approx(sum(bool(GRAPH[x] & GRAPH[y]) for x, y in EDGES) / len(EDGES))
    assert row["native_published"] == pytest.approx(0.958, abs=5e-4)


def test_link_releases_counts_confirmed_predictions(run_experiment, tmp_path):
    top_pairs = [row[:2] for row in oracle.get_rows(Local("adamic_adar").fit(EDGES).predict(7))]
    newer_path = write_edges(EDGES + top_pairs, tmp_path / "newer.tsv")
    table = run_experiment("link_releases", newer=newer_path)["link_releases"].set_index("method")
    assert table.loc["adamic_adar", ["found", "published_found"]].tolist() == [7, "14 of 157"]
    assert table.loc["adamic_adar", "chance"] < 1e-10
    assert len(run_experiment("link_releases")["link_releases"]) == 24


def test_link_speed_times_every_task_and_installed_peer(run_experiment):
    tables = run_experiment("link_speed", pairs=2000, rounds=1)
    assert len(tables["link_speed"]) == 6
    assert (tables["table_5"][["optimized", "unoptimized"]] > 0).all(axis=None)
    assert tables["table_5"]["unoptimized_auc"].tolist() == tables["table_5"]["optimized_auc"].tolist()
    installed = {name for name in ("networkit", "sparse_dot_topn") if find_spec(name)}
    assert set(tables.get("peers", {"peer": []})["peer"]) == installed


@pytest.mark.parametrize("name", ["link_auc", "link_loocv", "link_releases", "link_speed"])
def test_experiments_support_bipartite_graphs(run_experiment, name):
    tables = run_experiment(name, reading={"bipartite": True})
    assert len(tables.get(name, tables.get("table_5"))) >= 9
