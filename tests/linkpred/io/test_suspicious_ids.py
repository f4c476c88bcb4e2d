import numpy as np
import pytest

from linkpred.ids.id_map import Ids
from linkpred.runtime.errors import InputError
from tests.linkpred.io.helpers import list_edges, read_text

RING = "".join(f"{node},{(node + 1) % 20}\n" for node in range(20))


def read_rows(text, **options):
    return read_text(f"from,to\n{text}", **options)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1,2.0\n2,-3.0\n4,\n", [(1, 2), (2, -3)]),
        ("1.0,2.0\n2.0,3.0\n", [(1, 2), (2, 3)]),
        ("1.0,2\n2.0,bot\n", [("1", "2"), ("2", "bot")]),
        ("1.0,2.0\n2.0,2.5\n", [("1.0", "2.0"), ("2.0", "2.5")]),
        ("1.0,1\n1,2\n", [("1.0", "1"), ("1", "2")]),
        ("numpy,2.0\npandas,3.0\n", [("numpy", "2.0"), ("pandas", "3.0")]),
    ],
)
def test_integer_column_saved_as_floats_is_read_as_integers(text, expected):
    assert list_edges(read_rows(text)) == expected


def test_inexact_float_id_raises():
    with pytest.raises(InputError, match=r"line 3: .* rounded id"):
        read_rows("1,2.0\n2,9007199254740992.0\n")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (RING + "NA,3\n", "'NA'"),
        ("Chloé,Bob\nChloe\u0301,Ann\n", r"'Chloe\u0301' and 'Chlo\xe9'"),
        ("O'Neil,Bob\nO’Neil,Ann\n", r"'O\u2019Neil'"),
        ("Ann Lee,Bob\nAnn\xa0Lee,Cy\n", r"'Ann\xa0Lee'"),
    ],
)
def test_suspicious_id_is_named_in_warning(text, expected, caplog):
    read_rows(text)
    assert [expected in record.message for record in caplog.records if record.levelname == "WARNING"] == [True]


@pytest.mark.parametrize("text", [RING + "007,3\n", RING + "a,b\nc,d\n", "Chloé,Chloe\n"])
def test_ordinary_ids_log_no_warning(text, caplog):
    read_rows(text)
    assert "WARNING" not in caplog.text


@pytest.mark.parametrize("placeholder", ["-", ".", "?", r"\N", "NULL", "N/A"])
def test_placeholder_is_missing_id(placeholder):
    text = f"1,2\n2,{placeholder}\n{placeholder},3\n"
    table = read_rows(text)
    assert (list_edges(table), table.report.dropped) == ([(1, 2)], {"missing id": 2})
    assert len(read_rows(text, bipartite=True)) == 1
    assert len(read_rows(text, literal_ids=True)) == 3


@pytest.mark.parametrize(
    "date", ["2-Sep", "01-Mar", "2-SEP", "02. Sep", "02.09.2024", "Sep-02", "9/2/2024", "2024-09-02 00:00:00"]
)
def test_id_converted_to_date_raises(date):
    text = f"TP53,MDM2\nMDM2,{date}\nEGFR,TP53\n"
    with pytest.raises(InputError, match=rf"line 3: '{date}' is a date.*literal_ids"):
        read_rows(text)
    assert date in read_rows(text, literal_ids=True).ids.values
    assert date in read_rows(text, known_ids=Ids(np.array([date], object))).ids.values


@pytest.mark.parametrize("separator", [";", "|", ", ", " ", " /// "])
def test_cell_with_several_ids_requires_id_separator(separator):
    text = f'ann,"bob{separator}cy",5\nbob,cy,6\n'
    with pytest.raises(InputError, match=r"line 2: .* list of ids.*id_separator"):
        read_text(f"from,to,time\n{text}")
    table = read_text(f"from,to,time\n{text}", id_separator=separator)
    assert (list_edges(table), table.time.tolist()) == ([("ann", "bob"), ("ann", "cy"), ("bob", "cy")], [5, 5, 6])


@pytest.mark.parametrize("cells", [["b;c"], ["b;"], ["b|c", "c|d"], ["b@x.org, c@x.org"], ["['b', 'c']"], ["1/b;1/c"]])
def test_list_of_ids_that_occur_nowhere_else_raises(cells):
    with pytest.raises(InputError, match="list of ids"):
        read_rows("".join(f'a,"{cell}"\n' for cell in cells))


@pytest.mark.parametrize("cell", ["b;c", "b@x.org, c@x.org", "['b', 'c']"])
def test_list_of_ids_in_both_columns_raises(cell):
    with pytest.raises(InputError, match="list of ids"):
        read_rows(f'a,"{cell}"\n"{cell}",d\n')


@pytest.mark.parametrize(
    "text",
    [
        "auth0|1,auth0|2\nauth0|2,auth0|3\n",
        '"Lee, Ann","Lee, Bob"\nLee,"Ray, Cy"\n',
        "Ann Lee,Ann\nBob Ray,Ann\n",
        "ice cream,cream\nice,ice cream\n",
        '"Paris, Texas",Paris\nTexas,"Paris, Texas"\n',
        "http://a.org/x;session=1,http://b.org\n10.1002/(SICI)1.0.CO;2-9,http://b.org\n",
        "k__Bacteria;p__Bacillota,k__Archaea\nk__Archaea,k__Bacteria; p__Chlamydiota\n",
        "ann,2024-01-01\nbob,2024-01-02\n",
        "Oct-4,SEPT2\nSEPT2,MARCH1\n",
    ],
)
def test_ids_that_resemble_lists_or_dates_are_accepted(text):
    assert len(read_rows(text)) == 2
