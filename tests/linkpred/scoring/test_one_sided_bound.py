import networkx as nx
import numpy as np
import pytest

from linkpred import WeightedVotes
from linkpred.scoring import one_sided_bound

GRAPHS = {
    "hubs": nx.powerlaw_cluster_graph(400, 3, 0.3, seed=0),
    "equal one-sided scores": nx.convert_node_labels_to_integers(nx.grid_2d_graph(20, 20, periodic=True)),
    "star": nx.star_graph(399),
}


@pytest.mark.parametrize("name", GRAPHS)
@pytest.mark.parametrize("max_candidates", [2, 512])
@pytest.mark.parametrize("step", [1, 3])
def test_predict_matches_exhaustive_ranking(name, max_candidates, step, monkeypatch):
    monkeypatch.setattr(one_sided_bound, "MAX_CANDIDATES", max_candidates)
    model = WeightedVotes(5).fit(GRAPHS[name])
    pairs = np.argwhere(np.triu(nx.to_numpy_array(GRAPHS[name], range(400)) == 0, 1))
    pairs = pairs[(pairs % step == 0).any(axis=1)]
    expected = pairs[np.argsort(-model.score(pairs), kind="stable")[:150]]
    actual = model.predict(150, candidates=range(0, 400, step))
    assert np.sort(actual[["source", "target"]]).tolist() == expected.tolist()
