import json
import os
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pigi import Recommender
from pigi.data.datasets import Dataset
from pigi.engine.training_record import MODEL
from pigi.experiments import Context
from pigi.experiments.report import charts
from pigi.experiments.report.sections import Table
from pigi.experiments.report.training import write_training_report
from tests.pigi.helpers import SMALL_SETTINGS

ROOT = Path(__file__).parents[3]
MARKUP = "<script>`$x$`&amp;\"'"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.elements = []
        self.feed(path.read_text(encoding="utf-8"))
        self.text = "".join(element["text"] for element in self.elements)

    def handle_starttag(self, tag, attributes):
        self.elements.append({"tag": tag, "text": "", **dict(attributes)})

    def handle_data(self, data):
        if self.elements:
            self.elements[-1]["text"] += data

    def find_all(self, tag, attribute="text"):
        return [element[attribute].strip() for element in self.elements if element["tag"] == tag]


def test_report_is_self_contained_and_escaped(tmp_path):
    context = Context(Dataset(MARKUP, None), SMALL_SETTINGS, "cpu", tmp_path)
    table = pd.DataFrame({"name": [MARKUP, "published"], "ours": [0.123456, None], "as_published": [1000, 2]})
    context.table("scores", "Of <i> `x`", table)
    context.table("raw", "Too long to show", pd.DataFrame({"secret": [1]}), show=False)
    context.figure("scores", MARKUP, charts.bars(table.set_index("name"), "Score"))
    config = {"experiment": {"_target_": "pigi.experiments.links.link_loocv.run", "k": MARKUP}}
    page = Page(context.write_report(MARKUP, config))

    assert page.find_all("h1") == [f"Experiment: {MARKUP}"] and not page.find_all("script") + page.find_all("i")
    assert page.find_all("td") == [MARKUP, "0.123", "1,000", "published", "", "2"]
    assert ["published" in name for name in page.find_all("td", "class")] == [False] * 2 + [True] * 4
    assert page.find_all("code")[0].startswith("x") and "Table 3" in page.text and "secret" not in page.text
    assert [source[:22] for source in page.find_all("img", "src")] == ["data:image/png;base64,"]
    assert page.find_all("a", "href") == ["scores.csv", "raw.csv"]
    assert pd.read_csv(tmp_path / "scores.csv").ours[0] == 0.123456
    run = json.loads((tmp_path / "run.json").read_text())
    assert run["settings"] == config and run["versions"]["numpy"] == np.__version__
    assert run["hardware"]["processor"] in page.text


@given(st.lists(st.floats(-1e9, 1e9), min_size=1, max_size=5))
def test_displayed_number_has_three_digits_or_four_decimals(numbers):
    displayed = [float(row[0].text.replace(",", "")) for row in Table("", "", pd.DataFrame({"x": numbers})).rows]
    np.testing.assert_allclose(displayed, numbers, rtol=0.005, atol=0.00005)


def test_user_named_published_is_not_shaded():
    assert not Table("", "", pd.DataFrame({"user": ["published"]})).rows[0][0].is_published


def test_training_report_has_ids_only_on_request_and_outside_model_directory(messages, tmp_path):
    markup_log = messages.assign(**{column: MARKUP + messages[column].astype(str) for column in ("source", "target")})
    recommender = Recommender.fit(markup_log, settings=SMALL_SETTINGS)
    page = Page(
        write_training_report(recommender, "a log", tmp_path, {"model_dir": tmp_path.name, "report_examples": True}, 0)
    )
    user, _, candidate = page.find_all("td")[:3]
    assert recommender.recommend(user, 5).candidate[0] == candidate and not page.find_all("script")
    assert f"{recommender.training.recall[MODEL]:.3f} for {MODEL}" in page.text
    assert pd.read_csv(tmp_path / "ranker_loss.csv").step.tolist() == [5, 10]
    assert len(page.find_all("img")) == 4

    for directory, report_examples in (tmp_path / "model/run", True), (tmp_path / "default", False):
        directory.mkdir(parents=True)
        config = {"model_dir": str(tmp_path / "model"), "report_examples": report_examples}
        page = Page(write_training_report(recommender, "a log", directory, config, 0))
        assert len(page.find_all("img")) == (3 if report_examples else 4)
        assert not any(b"script" in path.read_bytes() for path in directory.iterdir())


@pytest.mark.parametrize("pairs, bipartite", [([(1, 2)], False), ([(1, 1), (1, 2), (2, 2), (3, 1)], True)])
def test_log_without_validation_data_has_report(pairs, bipartite, tmp_path):
    recommender = Recommender.fit(pairs, settings=SMALL_SETTINGS, bipartite=bipartite)
    page = Page(
        write_training_report(recommender, "a log", tmp_path, {"model_dir": "elsewhere", "report_examples": True}, 0)
    )
    assert "No recall was measured" in page.text and len(page.find_all("img")) == 1


EXPERIMENT_SOURCE = '''"""A trial."""
import os
import pandas as pd
from linkpred.runtime.errors import InputError

def run(context, outcome):
    context.table("seed", "The seed.", pd.DataFrame({"seed": [context.settings.seed]}))
    if outcome == "crash":
        os._exit(9)
    if outcome:
        raise {"reject": InputError, "fault": OSError}[outcome]("<no>")
'''


def test_all_discovers_experiments_and_continues_after_failures(tmp_path):
    (tmp_path / "trials.py").write_text(EXPERIMENT_SOURCE)
    (tmp_path / "experiment").mkdir()
    outcomes = {"crash": "crash", "fault": "fault", "reject": "reject", "success": "fault"}
    for name, outcome in outcomes.items():
        (tmp_path / "experiment" / f"{name}.yaml").write_text(f"_target_: trials.run\noutcome: {outcome}")
    settings = f"experiment=all experiment.only=[{','.join(outcomes)}] +experiment.changes.success.outcome=null seed=7"
    result = subprocess.run(
        [sys.executable, ROOT / "evaluate.py", "--config-dir=.", "hydra.run.dir=run", *settings.split()],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1 and "Failed: crash, fault." in result.stderr
    assert pd.read_csv(tmp_path / "run/experiments.csv").status.tolist() == ["failed"] * 2 + ["could not run", "done"]
    page = Page(tmp_path / "run/report.html")
    assert "could not run: <no>" in page.text
    assert [Page(tmp_path / "run" / link).find_all("td") for link in page.find_all("a", "href")] == [["7"]] * 3
