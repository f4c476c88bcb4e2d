import pytest

from linkpred.io import read_edges
from linkpred.runtime.errors import InputError
from pigi.data.reading import read_log
from tests.linkpred.io.helpers import format_biogrid
from tests.pigi.data.datasets.helpers import FORUM_EDGES, make_hyperlinks, make_zip, read_rows


def test_facebook_is_bipartite(server, load_dataset):
    server.files["/facebook"] = make_zip({"fb-forum.edges": FORUM_EDGES})
    dataset = load_dataset("facebook")
    table = read_edges(dataset.source, **dataset.reading)
    assert (table.ids.sides.tolist(), table.time.tolist()) == ([0, 0, 1], [1084600000, 1084600412])


def test_soc_concatenates_the_selected_parts(server, load_dataset, data_dir):
    server.files["/soc/soc-redditHyperlinks-body.tsv"] = make_hyperlinks("chess", "007")
    server.files["/soc/soc-redditHyperlinks-title.tsv"] = make_hyperlinks("nan", "chess")
    body, title = ("chess", "007", 60), ("nan", "chess", 60)
    assert read_rows(load_dataset("soc")) == [body, title]
    assert read_rows(load_dataset("soc", parts=["title"])) == [title]
    assert read_rows(load_dataset("soc", path=str(data_dir / "soc-redditHyperlinks-body.tsv"))) == [body]


def test_biogrid_reads_the_archive_or_an_extracted_file(server, load_dataset, data_dir):
    def read_pairs(**overrides):
        return [row[:2] for row in read_rows(load_dataset("biogrid", **overrides))]

    yeast = format_biogrid("tab2", [(1, 2), (2, 3, "genetic", 559292, 559292), (3, 4, "physical", 559292, 9606)])
    human = format_biogrid("tab2", [(4, 5, "physical", 9606, 9606)])
    members = {"Saccharomyces_cerevisiae": yeast, "Homo_sapiens": human}
    server.files["/biogrid/BIOGRID-3.1.73/BIOGRID-ORGANISM-3.1.73.tab2.zip"] = make_zip(
        {f"BIOGRID-ORGANISM-{organism}-3.1.73.tab2.txt": text for organism, text in members.items()}
    )
    assert read_pairs(release="3.1.73") == [(1, 2), (2, 3)]
    assert read_pairs(release="3.1.73", organism="human") == [(4, 5)]
    (data_dir / "BIOGRID-ORGANISM-Saccharomyces_cerevisiae-3.1.84.tab2.txt").write_text(yeast)
    assert read_pairs(evidence="genetic") == [(2, 3)]
    assert len(server.requests) == 1


def test_twitter_without_files_explains_the_manual_download(server, load_dataset, data_dir):
    with pytest.raises(InputError, match=f"from {server.url}/twitter, unpack it, and put graph_cb.txt .* {data_dir}"):
        load_dataset("twitter")
    assert not server.requests


@pytest.mark.parametrize("name", ["graph_cb.txt", "interaction_list_all.txt"])
@pytest.mark.parametrize(("text", "times"), [("0 25 1\n4 902 17\n", [1, 17]), ("0 25\n4 902\n", [None, None])])
def test_twitter_reads_a_single_file_as_the_log(load_dataset, data_dir, name, text, times):
    (data_dir / name).write_text(text)
    assert read_rows(load_dataset("twitter")) == [(0, 25, times[0]), (4, 902, times[1])]


@pytest.mark.parametrize("path", [None, "net", "net/graph_cb.txt", "net/interaction_list_all.txt"])
def test_twitter_combines_interactions_and_follows(load_dataset, data_dir, path):
    (data_dir / "net").mkdir()
    (data_dir / "net/graph_cb.txt").write_text("0 25 1\n4 902 17\n")
    (data_dir / "net/interaction_list_all.txt").write_text("0 25 3\n0 25 5\n4 7 9\n")
    dataset = load_dataset("twitter", path=path and str(data_dir / path))
    assert read_rows(dataset) == [(0, 25, 3), (0, 25, 5), (4, 7, 9)]
    ids, log = read_log(dataset.source, dataset.friends, **dataset.reading)[:2]
    assert (ids.values.tolist(), len(log)) == ([0, 4, 7, 25, 902], 5)
