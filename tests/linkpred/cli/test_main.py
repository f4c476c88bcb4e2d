import io
import json
import subprocess
import sys
from pathlib import Path

import networkx as nx
import pandas as pd
import pytest

import linkpred
from linkpred.cli import main as cli
from linkpred.predictors.registry import METHODS
from tests.linkpred import oracle

ROOT = Path(linkpred.__file__).parent.parent
SMALL = "source,target,weight\nann,bob,5\nbob,cy,5\nbob,dee,5\ncy,eve,1\nbob,ann,5\neve,eve,5\n"


@pytest.fixture
def run_command(monkeypatch, capsys, tmp_path):
    """Runs a command line in a directory with small.csv and large.csv; returns its status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    Path("small.csv").write_text(SMALL)
    pd.DataFrame(oracle.generate_graph().list_edges(), columns=["source", "target"]).to_csv("large.csv", index=False)

    def run_command(line):
        monkeypatch.setattr(sys, "argv", ["linkpred", *line.split()])
        with pytest.raises(SystemExit) as exit_info:
            cli.main()
        return exit_info.value.code, *capsys.readouterr()

    return run_command


def parse_csv(text):
    return pd.read_csv(io.StringIO(text))


def test_info_reports_counts(run_command):
    summary = json.loads(run_command("info small.csv --json")[1])
    assert (summary["nodes"], summary["edges"], summary["rows"]) == (5, 4, 6)
    assert summary["dropped"] == {"loops": 1, "repeats": 1}
    assert "edges    3\n" in run_command("info small.csv --min-weight 2")[1]
    assert "edges    5\n" in run_command("info small.csv --directed")[1]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--method jaccard --k 4", lambda graph: linkpred.KSimilarity("jaccard", 4).fit(graph).predict(100)),
        ("--method cosine --k auto --top 7", lambda graph: linkpred.KSimilarity("cosine").fit(graph).predict(7)),
        ("--method weighted_votes --per-node 2", lambda graph: linkpred.WeightedVotes().fit(graph).recommend(2)),
        ("--top 5", lambda graph: linkpred.best_predictor(graph).predict(5)),
        ("--nodes 9 4", lambda graph: linkpred.best_predictor(graph, per_node=10).recommend(10, nodes=[9, 4])),
    ],
)
def test_predict_matches_library(run_command, options, expected):
    status, output, stderr = run_command(f"predict large.csv {options}")
    assert status == 0
    pd.testing.assert_frame_equal(parse_csv(output), expected("large.csv"), check_dtype=False)
    assert ("Using" in stderr) == ("--method" not in options or "auto" in options)


def test_stacked_method_logs_feature_importances(run_command, quick_stacking):
    status, output, stderr = run_command("predict large.csv --method stacked --nodes 9 4 --why")
    model = linkpred.Stacked().fit("large.csv")
    assert status == 0
    pd.testing.assert_frame_equal(
        parse_csv(output).drop(columns="why"), model.recommend(nodes=[9, 4]), check_dtype=False
    )
    assert f"The most important features: {model.importances.index[0]} (" in stderr


def test_nodes_option_with_reasons(run_command):
    _, output, stderr = run_command("predict small.csv --nodes ann --candidates dee eve --why")
    assert output == "source,target,score,why\nann,dee,0.33333334,bob\n"
    assert "too small to compare methods on. Using resource_allocation" in stderr
    assert "No other unlinked pair" in stderr


def test_ties_at_cutoff_are_counted(run_command):
    assert "3 pairs tie at the cutoff; the lists hold the 1 with" in run_command("predict small.csv --top 2")[2]
    assert "2 pairs tie at the cutoff;" in run_command("predict small.csv --nodes ann --top 1")[2]
    assert "tie" not in run_command("predict small.csv --top 4")[2]
    assert "No unlinked pair has a positive score" in run_command("predict small.csv --min-weight 9 --why")[2]


def test_id_list_ends_at_next_option(run_command):
    Path("signed.csv").write_text("source,target\n-1,5\n5,-2\n")
    assert run_command("predict signed.csv --nodes=-1 -2 -o out.csv")[:2] == (0, "")
    assert Path("out.csv").read_text() == "source,target,score\n-1,-2,0.5\n-2,-1,0.5\n"


def test_score_preserves_pair_order(run_command):
    Path("pairs.txt").write_text("dee cy\nann eve\nann bob\ndee cy\n")
    _, output, stderr = run_command("score small.csv pairs.txt --method jaccard")
    assert oracle.get_rows(parse_csv(output)) == [
        ("dee", "cy", 0.5),
        ("ann", "eve", 0),
        ("ann", "bob", 0),
        ("dee", "cy", 0.5),
    ]
    assert "already edges, and are scored with that edge in the graph: 1" in stderr


def test_pairs_keep_float_suffix_of_known_ids(run_command, tmp_path):
    (tmp_path / "codes.csv").write_text("from,to\n250.0,401.9\n428.0,401.9\n250,428\n")
    (tmp_path / "pairs.csv").write_text("from,to\n250.0,428.0\n")
    assert run_command("score codes.csv pairs.csv --method jaccard")[1].splitlines()[1].startswith("250.0,428.0,1")


def test_piped_pairs_need_no_header_option(run_command, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"dee,cy\nann,eve\n")))
    _, output, _ = run_command("score small.csv - --method jaccard")
    assert oracle.get_rows(parse_csv(output)) == [("dee", "cy", 0.5), ("ann", "eve", 0)]


def test_compare_matches_library(run_command):
    _, output, stderr = run_command("compare large.csv --method jaccard weighted_votes --held-out 0.2 --seed 3")
    expected = linkpred.compare("large.csv", ["jaccard", "weighted_votes"], held_out=0.2, seed=3)
    pd.testing.assert_frame_equal(parse_csv(output).drop(columns="seconds"), expected.drop(columns="seconds"))
    assert "at random" in stderr


def test_bipartite_file_needs_no_method(run_command):
    edges = [(woman, event) for woman, event in nx.davis_southern_women_graph().edges]
    pd.DataFrame(edges, columns=["source", "target"]).to_csv("events.csv", index=False)
    result = parse_csv(run_command("predict events.csv --bipartite")[1])
    assert result["target"].str.fullmatch(r"E\d+").all()
    assert not result["source"].str.fullmatch(r"E\d+").any()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("predict missing.csv", "missing.csv"),
        ("predict small.csv --method jacard", "Unknown method 'jacard'"),
        ("predict small.csv --k 0", "--k must be an integer of at least 1, got 0"),
        ("predict small.csv --method stacked", "Use the method resource_allocation"),
        ("predict large.csv --method stacked --k 5", "takes no k"),
        ("predict small.csv --k many", "got 'many'"),
        ("predict small.csv --per-node 0", "--per-node must be"),
        ("predict small.csv --top 1 --per-node 1", "not both"),
        ("predict small.csv --nodes ann zed", "Unknown node: 'zed'"),
        ("predict small.csv --bipartite --method jaccard", "--k auto"),
        ("predict small.csv -o nowhere/out.csv", "no directory"),
        ("predict small.csv -o ./small.csv", "overwrite the input small.csv"),
        ("predict small.csv --per-node 1 --ray local -o .", "overwrite the input small.csv"),
        ("score small.csv large.csv -o large.csv", "overwrite the input large.csv"),
        ("compare large.csv -o large.csv", "overwrite the input large.csv"),
        ("score small.csv small.csv", "('eve', 'eve') joins a node to itself"),
        ("score small.csv large.csv", "Unknown nodes"),
        ("compare small.csv", "leaves none to test on"),
    ],
)
def test_user_error_prints_one_message(run_command, line, message):
    status, output, stderr = run_command(line)
    assert (status, output) == (1, "")
    assert message in stderr.splitlines()[-1]


def test_help_names_every_method(run_command):
    assert all(method in run_command("predict --help")[1] for method in METHODS)


def test_help_imports_no_heavy_library():
    code = "import sys, linkpred.cli.main; print({'numpy', 'numba', 'pandas', 'pyarrow', 'scipy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "set()\n"


def test_every_public_name_resolves():
    assert all(getattr(linkpred, name) for name in linkpred.__all__)
