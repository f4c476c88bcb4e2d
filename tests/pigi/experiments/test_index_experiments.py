from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from linkpred.runtime.errors import InputError
from pigi.data.datasets import Dataset
from pigi.experiments import Context
from pigi.experiments.index import ablation, index_changes, peers, qps_precision, update_time, workload
from pigi.experiments.index.peers.libraries import Hnswlib
from pigi.experiments.index.search_benchmark import BenchmarkedIndex, SearchTask, benchmark_indexes
from pigi.experiments.index.workload import embed_with_holdout
from pigi.experiments.labels import DEFAULT_LABEL
from pigi.experiments.timing import limit_to_one_thread
from tests.pigi.helpers import SMALL_SETTINGS
from tests.pigi.index.oracles import generate_low_rank

QNBN_VARIANTS = {"default": {}, "literal": {"literal": True, "support": 2, "confidence": 0.3}}
QPS_ARGUMENTS = {"kinds": ["held_out"], "queries": 20, "rounds": 1, "vectors": None, "cache": None, "seeds": 2}
VECTORS = generate_low_rank(640)


@pytest.fixture(scope="module")
def embedding_cache():
    return {}


@pytest.fixture
def context(messages, tmp_path, embedding_cache, monkeypatch):
    def embed_once(context, holdout_count):
        if context.settings not in embedding_cache:
            embedding_cache[context.settings] = embed_with_holdout(context, holdout_count)
        return embedding_cache[context.settings]

    monkeypatch.setattr(workload, "embed_with_holdout", embed_once)
    return Context(Dataset("a generated log", messages), SMALL_SETTINGS, "cpu", tmp_path)


def test_ties_are_hits_and_repeats_and_padding_are_misses():
    task = SearchTask(np.float32(np.r_[np.arange(15), 14, 99][:, None]), np.zeros((4, 1), np.float32))
    ids = [np.arange(15), np.r_[np.arange(14), 15], np.r_[np.arange(12), 0, -1, 16], np.zeros(15)]
    np.testing.assert_allclose(task.compute_precision(np.array(ids)), [1, 1, 12 / 15, 1 / 15])


def test_throughput_is_interpolated_and_nan_at_an_unreached_precision(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr("time.process_time", lambda: clock[0])

    def make_search(effort):
        def search_queries(queries):
            """Find ``effort`` of the 15 neighbors, in ``effort`` microseconds per query."""
            clock[0] += 1e-6 * effort * len(queries)
            return np.tile(np.where(np.arange(15) < effort, np.arange(15), -1), (len(queries), 1))

        return search_queries

    task = SearchTask(np.arange(20, dtype=np.float32)[:, None], np.zeros((5, 1), np.float32))
    curves, throughputs = benchmark_indexes(task, [BenchmarkedIndex("fake", make_search, [3, 12, 14], 0)], 2)
    row = throughputs.iloc[0]
    np.testing.assert_allclose(curves[["precision", "qps"]], [[effort / 15, 1e6 / effort] for effort in (3, 12, 14)])
    assert row["qps@0.90"] == pytest.approx(1e6 / 12 * (12 / 14) ** (np.log(2) / np.log(3)), rel=1e-3)
    assert np.isnan(row["qps@0.95"]) and np.isnan(row["single_query@0.95"])


@pytest.mark.parametrize("label", peers.select_peers("all"))
def test_each_peer_reaches_high_precision(label, tmp_path):
    library, (queries, vectors) = peers.select_peers("all")[label], np.split(VECTORS, [40])
    if not peers.is_installed(library):
        pytest.skip(f"requires {library.module}")
    with limit_to_one_thread():
        search = peers.prepare_peer(label, library, vectors, tmp_path).make_search(library.efforts[8])
        assert SearchTask(vectors, queries).compute_precision(search(queries)).mean() >= 0.95


def test_peer_cache_is_keyed_by_vectors_and_settings(tmp_path):
    pytest.importorskip("hnswlib")
    built, cached = (peers.prepare_peer("", Hnswlib(8), VECTORS, tmp_path) for _ in range(2))
    assert built.build_seconds == cached.build_seconds
    peers.prepare_peer("", Hnswlib(8), -VECTORS, tmp_path)
    peers.prepare_peer("", Hnswlib(9), VECTORS, tmp_path)
    assert len(list(tmp_path.iterdir())) == 3


def test_qps_precision_averages_seeds_and_lists_a_missing_peer(context, tmp_path, monkeypatch):
    monkeypatch.setattr(Hnswlib, "module", "no_such_library")
    arguments = QPS_ARGUMENTS | {"kinds": list(qps_precision.QUERY_KINDS)}
    metrics = qps_precision.run(context, ["hnswlib", "fanng"], **arguments)
    table, by_seed = (pd.read_csv(tmp_path / f"qps_precision{suffix}.csv") for suffix in ("", "_by_seed"))
    assert table["index"].tolist() == [DEFAULT_LABEL, qps_precision.BY_DISTANCE, "FANNG (our kernel)"] * 3
    assert (table.max_precision >= 0.999).all() and (table["qps@0.95"] > 0).all()
    first, second = by_seed["qps@0.95"].to_numpy().reshape(2, -1)
    np.testing.assert_allclose(table["qps@0.95"], (first + second) / 2, atol=1)
    np.testing.assert_allclose(table["qps@0.95_se"], abs(first - second) / 2, atol=1)
    assert next(iter(metrics.items())) == ("qps@0.95", pytest.approx(table["qps@0.95"][6], abs=1))
    assert pd.read_csv(tmp_path / "skipped.csv")["index"].tolist() == ["hnswlib"]
    assert (tmp_path / "qps_precision_held_out.png").read_bytes().startswith(b"\x89PNG")


def test_qps_precision_reports_the_speedup_over_the_fastest_library(context, tmp_path):
    pytest.importorskip("faiss")
    np.save(path := tmp_path / "vectors.npy", VECTORS)
    qps_precision.run(context, "faiss_hnsw", **QPS_ARGUMENTS | {"vectors": str(path)})
    qps = pd.read_csv(tmp_path / "qps_precision_by_seed.csv")["qps@0.95"].to_numpy().reshape(2, -1)
    expected = np.mean(qps[:, 0] / qps[:, 1:].max(axis=1))
    assert pd.read_csv(tmp_path / "speedup.csv")["qps@0.95"][0] == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(("name", "value"), [("peers", ["flann"]), ("kinds", ["new"]), ("vectors", "missing.npy")])
def test_invalid_qps_precision_setting_raises(context, name, value):
    with pytest.raises(InputError, match=f"experiment.{name}.*(flann|new|missing)"):
        qps_precision.run(context, **{"peers": []} | QPS_ARGUMENTS | {name: value})


def test_each_qnbn_variant_gives_its_own_affinity_for_the_inserted_users(context):
    users = workload.Workload.from_context(context, None, 20)
    index = users.build_index()
    default, literal = (
        users.compute_affinity(index, replace(SMALL_SETTINGS.qnbn, **values)) for values in QNBN_VARIANTS.values()
    )
    assert default.shape == literal.shape == (20, 360)
    assert default.sum() > 0 and literal.sum() > 0 and (default != literal).nnz
    assert users.compute_affinity(index, replace(SMALL_SETTINGS.qnbn, rules=0)) is None


def test_ablation_compares_each_qnbn_variant_with_distance_only(context, tmp_path):
    ablation.run(context, QNBN_VARIANTS, [15], queries=20, rounds=1, seeds=2)
    table = pd.read_csv(tmp_path / "ablation_precision.csv").set_index("insertion")
    assert list(table.index) == ["distance only", "default QNBN", "literal QNBN"]
    np.testing.assert_allclose(table.gain, table.precision - table.precision.iloc[0], atol=1e-6)
    assert table.precision.min() > 0.9 and table.gain_se.notna().all()


def test_update_time_varies_one_parameter_at_a_time(context, tmp_path):
    update_time.run(context, QNBN_VARIANTS, [0.1, 0.9], [8], queries=20, rounds=1, seeds=1)
    table = pd.read_csv(tmp_path / "update_time.csv")
    assert table[["confidence", "dimension"]].to_numpy().tolist() == [[0.1, 16], [0.9, 16]] * 2 + [[0, 8], [0.3, 8]]
    assert (table.total_us > 0).all() and (tmp_path / "update_time_by_dimension.png").exists()


def test_index_changes_reports_inserts_and_precision_after_replacements(context, tmp_path):
    index_changes.run(context, [40], batch_size=10, queries=50, vectors=2000)
    assert pd.read_csv(tmp_path / "replacements.csv").after_replacing[0] > 0.98
    assert pd.read_csv(tmp_path / "inserts.csv").one_per_call[0] > 0
