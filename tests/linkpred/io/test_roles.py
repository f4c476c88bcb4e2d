import pytest

from linkpred.io.sniffing.roles import parse_columns
from linkpred.runtime.errors import InputError


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        (None, {}),
        ("1, 3", {"source": "1", "target": "3"}),
        (",,4", {"time": "4"}),
        ("a,b,Weight=n,time=none", {"source": "a", "target": "b", "weight": "n", "time": None}),
        ([2, 1, None, "n"], {"source": 2, "target": 1, "time": None, "weight": "n"}),
        ({"time": 3}, {"time": 3}),
    ],
)
def test_columns_are_parsed(columns, expected):
    assert parse_columns(columns) == expected


@pytest.mark.parametrize("columns", ["1,2,3,4,5,6,7", "color=1", "1,source=2", "none,2", 3])
def test_invalid_columns_raise(columns):
    with pytest.raises(InputError, match="columns option"):
        parse_columns(columns)
