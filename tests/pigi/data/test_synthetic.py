import networkx as nx
import pytest

from linkpred.runtime.errors import InputError
from pigi.data.synthetic import generate_log


@pytest.mark.parametrize("sizes", [(10, 10, 10), (20, 40, 50), (3000, 15000, 50000)])
def test_generated_log_has_the_requested_sizes(sizes):
    table = generate_log(*sizes, seed=3)
    graph = nx.from_pandas_edgelist(table)
    assert (graph.number_of_nodes(), graph.number_of_edges(), len(table)) == sizes
    assert table.equals(generate_log(*sizes, seed=3))


def test_generated_log_has_hubs_and_triangles():
    graph = nx.from_pandas_edgelist(generate_log(3000, 15000, 15000))
    assert max(degree for _, degree in graph.degree) > 30 * 10
    assert nx.average_clustering(graph) > 20 * nx.density(graph)


def test_infeasible_sizes_raise():
    with pytest.raises(InputError, match="got users=10, edges=45"):
        generate_log(10, 45, 100)
