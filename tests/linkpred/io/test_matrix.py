import numpy as np
import pandas as pd
import pytest

from linkpred.io import read_edges
from linkpred.runtime.errors import InputError
from tests.linkpred.io.helpers import read_text


def make_matrix(size, is_weighted, is_square):
    rng = np.random.default_rng(size)
    values = (rng.random((size, size if is_square else size // 2 + 1)) < 0.4) * 1
    values = values * rng.integers(1, 9, values.shape) if is_weighted else values
    labels = [f"p{index}" for index in range(size)]
    if is_square:
        return pd.DataFrame(np.triu(values, 1) + np.triu(values, 1).T, labels, labels)
    return pd.DataFrame(values, labels).add_prefix("c")


@pytest.mark.parametrize("size", [6, 30, 300])
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("is_square", [False, True])
def test_matrix_raises_in_every_container(size, is_weighted, is_square):
    matrix = make_matrix(size, is_weighted, is_square)
    texts = [matrix.to_csv(), matrix.iloc[:, ::-1].to_csv(index_label="name"), matrix.replace(0, None).to_csv()]
    objects = [matrix, matrix.reset_index()]
    if is_square:
        texts += [matrix.to_csv(index=False), matrix.to_csv(sep=" ", index=False, header=False)]
        objects += [matrix.to_numpy(), matrix.to_numpy().tolist(), pd.DataFrame(matrix.to_numpy())]
    for read_source, source in [(read_text, text) for text in texts] + [(read_edges, item) for item in objects]:
        with pytest.raises(InputError, match="incidence matrix"):
            read_source(source)


@pytest.mark.parametrize(
    "text",
    [
        "0 1 0\n0 2 0\n0 3 1\n0 4 0\n",
        "5 0 1\n6 0 1\n7 1 1\n8 0 1\n",
        "who,whom,weight\nann,0,1\nbob,1,1\ncy,0,1\ndee,0,1\n",
        "user_id,item_id,timestamp,state_label\n0,0,0,0\n0,0,1,0\n0,0,2,0\n1,1,3,0\n",
        ",u,v\n0,0,1\n1,0,2\n2,0,3\n3,1,2\n",
    ],
)
def test_edge_list_with_many_zeros_is_not_a_matrix(text):
    assert read_text(text, bipartite=True).report.rows == 4


def test_columns_option_overrides_matrix_detection():
    assert len(read_text("0,1,1\n1,0,0\n1,0,0\n", columns="1,2")) == 3
