"""Both commands with --ray, on clusters that these tests start on the loopback address."""

import inspect
import os
import pickle
import signal
import socket
import subprocess
import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_limits

import linkpred.cli.main
import pigi.cli.main
from linkpred.runtime import cluster, installation
from pigi import Recommender
from pigi.data.synthetic import generate_log
from tests.linkpred.runtime.fault_injection import compute_or_kill
from tests.pigi.helpers import SMALL_SETTINGS

ROOT = Path(__file__).parents[3]
PREDICT, RECOMMEND = "linkpred predict edges.csv --per-node 5", "pigi recommend model --all"
FAST_HEALTH_CHECKS = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 300}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory, messages = tmp_path_factory.mktemp("cluster"), generate_log(users=1999, edges=6000, interactions=9000)
    Recommender.fit(messages, settings=SMALL_SETTINGS).save(directory / "model")
    ("u" + messages[["source", "target"]].astype(str)).to_csv(directory / "edges.csv", index=False)
    (directory / "sparse.csv").write_text("source,target\na,b\nb,c\nd,e\n")
    return directory


@pytest.fixture(scope="module")
def nodes():
    """A head and a second node, with a CPU each."""
    with pytest.MonkeyPatch.context() as patch, TemporaryDirectory() as short_path:
        patch.setenv("RAY_TMPDIR", short_path)  # isolates the tests from a developer's running cluster
        long_timeouts = dict.fromkeys(cluster.CONNECT_TIMEOUT_ENV, "60")  # tests may run on a busy machine
        for name, value in (cluster.LOCAL_CLUSTER_ENV | long_timeouts | {"PYTHONPATH": str(ROOT)}).items():
            patch.setenv(name, value)
        nodes = pytest.importorskip("ray.cluster_utils").Cluster(enable_token_auth=False)
        sigterm_handler = signal.getsignal(signal.SIGTERM)
        try:
            with cluster.without_api_server():
                nodes.add_node(include_dashboard=False, _system_config=FAST_HEALTH_CHECKS)
            nodes.add_node()
            signal.signal(signal.SIGTERM, sigterm_handler)  # add_node replaces it, which would affect later tests
            assert nodes.address.startswith("127.0.0.1:")
            yield nodes
        finally:
            nodes.shutdown()


@pytest.fixture
def run_command(directory, monkeypatch, capsys):
    monkeypatch.chdir(directory)

    def run_line(line):
        monkeypatch.setattr(sys, "argv", line.split())
        with pytest.raises(SystemExit) as exit_info:
            (pigi.cli.main if line.startswith("pigi") else linkpred.cli.main).main()
        return exit_info.value.code or 0, capsys.readouterr().err

    return run_line


def assert_equals_single_process(run_command, line, parts):
    assert run_command(f"{line} -o expected.parquet")[0] == 0
    pd.testing.assert_frame_equal(pd.read_parquet(parts), pd.read_parquet("expected.parquet"), check_exact=True)


@pytest.mark.parametrize(
    ("line", "kills_node"),
    [(f"{RECOMMEND} --top 20 --block 7", False), (f"{PREDICT} --method jaccard --k 5 --why", True)],
)
def test_two_nodes_match_single_process_despite_killed_workers(
    nodes, run_command, monkeypatch, tmp_path, line, kills_node
):
    killed_node = next(iter(nodes.worker_nodes)).node_id if kills_node else None
    write_parts = cluster.write_parts
    monkeypatch.setattr(
        cluster,
        "write_parts",
        lambda address, compute_rows, *rest: write_parts(
            address, partial(compute_or_kill, compute_rows, tmp_path, killed_node), *rest
        ),
    )
    status, stderr = run_command(f"{line} --ray {nodes.address} -o parts")
    assert status == 0, stderr
    calls = [len(node.read_text()) for node in tmp_path.iterdir()]
    assert (len(calls), min(calls) >= 2) == (2, True)
    assert len(list(Path("parts").iterdir())) == 16
    assert_equals_single_process(run_command, line, "parts")


def test_source_mismatch_raises_and_keeps_existing_parts(nodes, run_command, monkeypatch):
    Path("existing").mkdir()
    Path("existing/part-00000.parquet").write_text("earlier")
    monkeypatch.setattr(cluster, "hash_package_sources", lambda: "mismatched hash")
    status, stderr = run_command(f"{PREDICT} --method jaccard --ray {nodes.address} -o existing")
    assert (status, "another version" in stderr, "Traceback" in stderr) == (1, True, False)
    assert Path("existing/part-00000.parquet").read_text() == "earlier"
    assert not list(Path().glob(".existing*"))


def test_sigterm_handler_is_restored(nodes, run_command):
    previous_handler = signal.getsignal(signal.SIGTERM)
    line = f"linkpred predict sparse.csv --per-node 5 --method jaccard --ray {nodes.address} -o sparse_parts"
    assert run_command(line)[0] == 0
    assert signal.getsignal(signal.SIGTERM) is previous_handler


@pytest.mark.skipif(not find_spec("ray"), reason="needs the ray extra")
def test_local_cluster_replaces_existing_parts_and_omits_empty_ones(run_command, tmp_path):
    line = "linkpred predict sparse.csv --per-node 5 --method jaccard"
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/part-00099.parquet").write_text("earlier")
    command = [sys.executable, "-c", "import linkpred.cli.main; linkpred.cli.main.main()", *line.split()[1:]]
    variables = os.environ | {"HOME": str(tmp_path), "PYTHONPATH": str(ROOT), "NUMBA_NUM_THREADS": "1"}
    result = subprocess.run([*command, "--ray", "local", "-o", tmp_path / "parts"], env=variables, capture_output=True)
    assert (result.returncode, result.stdout) == (0, b""), result.stderr
    assert len(list(tmp_path.glob("parts/*"))) == 2
    assert_equals_single_process(run_command, line, tmp_path / "parts")


def test_pickled_model_results_do_not_depend_on_blocks(directory):
    recommender = Recommender.load(directory / "model")
    with threadpool_limits(1):  # as on a node with one CPU
        copy = pickle.loads(pickle.dumps(recommender))
    blocks = [copy.recommend(users) for users in np.split(recommender.users, [1, 3, 10, 143])]
    pd.testing.assert_frame_equal(
        pd.concat(blocks, ignore_index=True), recommender.recommend(recommender.users), check_exact=True
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{PREDICT} --ray CLOSED -o new", "No Ray cluster is listening"),
        (f"{RECOMMEND} --ray ray://CLOSED -o new", "ray start --head"),
        (f"{PREDICT} --ray 127.0.0.1 -o new", "HOST:PORT"),
        (f"{PREDICT} --ray local", "-o DIRECTORY"),
        (f"{RECOMMEND} --ray local -o all.csv", "-o DIRECTORY"),
        (f"{RECOMMEND} --ray local -o model", "other than Parquet parts"),
        (f"{PREDICT} --ray local -o no/where", "no directory"),
        (f"{RECOMMEND} --top 0 --ray local -o new", "top must be"),
        ("linkpred predict edges.csv --ray local -o new", "--per-node"),
        ("pigi recommend model 1 --ray local -o new", "--all"),
    ],
)
def test_invalid_arguments_fail_before_cluster_starts(run_command, monkeypatch, line, message):
    monkeypatch.setattr(cluster, "require_extra", lambda *_: None)
    monkeypatch.delattr(cluster, "_connect_to_cluster")
    with socket.socket() as closed:  # bound, which reserves the port, but not listening
        closed.bind(("127.0.0.1", 0))
        status, stderr = run_command(line.replace("CLOSED", f"127.0.0.1:{closed.getsockname()[1]}"))
    assert (status, message in stderr) == (1, True), stderr
    assert not Path("new").exists()


@pytest.mark.parametrize(
    ("line", "extra"),
    [
        (f"{PREDICT} --ray local -o new", "ray"),
        (f"{RECOMMEND} --ray local -o new", "ray"),
        ("pigi train search=optuna", "sweep"),
        ("pigi evaluate -m hydra/launcher=joblib", "sweep"),
    ],
)
def test_missing_extra_is_named(run_command, monkeypatch, line, extra):
    monkeypatch.setattr(installation, "find_spec", lambda _: None)
    status, stderr = run_command(line)
    assert (status, f"pip install '.[{extra}]'" in stderr) == (1, True)


def test_ray_still_starts_its_api_server_through_the_patched_method():
    node_class = pytest.importorskip("ray._private.node").Node
    assert "self.start_api_server(" in inspect.getsource(node_class.start_head_processes)
