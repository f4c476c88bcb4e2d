"""Detection of adjacency and incidence matrices, which would otherwise be misread as edge lists."""

import re
from collections.abc import Sequence

import numpy as np

from linkpred.io.sniffing import names
from linkpred.io.sniffing.cells import MISSING_VALUES, NUMBER

SAMPLE_SIZE = 64  # rows and columns
_INDICATORS = {"x": "1", "true": "1", "yes": "1", "false": "0", "no": "0"} | dict.fromkeys(MISSING_VALUES, "0")
_is_plain_number = re.compile(NUMBER).fullmatch


def is_matrix(rows: Sequence[Sequence[str]]) -> bool:
    """Return whether a table's first ``rows``, including the header if there is one, are those of a matrix."""
    if len(rows) < 3 or len(rows[-1]) < 3 or names.has_endpoint_names(rows[0]):
        return False
    body = [row[:SAMPLE_SIZE] for row in rows[1:SAMPLE_SIZE] if len(row) == len(rows[-1])]
    labels = {row[0] for row in body}
    if len(labels) == len(body) > 2 and labels <= set(rows[0]):
        return True
    has_standard_names = sum(map(names.is_standard_name, rows[0][1:4])) > (len(rows[0]) > 4)
    if len(body) < 2 or (has_standard_names and len(names.find_column_series(rows[0])) < 3):
        return False
    has_header = not all(map(_is_plain_number, rows[0]))
    has_labels = has_header and len(labels) == len(body)
    if not has_header and len(rows[0]) == len(rows[-1]):
        body.insert(0, rows[0][:SAMPLE_SIZE])
    try:
        cells = np.array([[_parse_cell(cell) for cell in row[has_labels:]] for row in body], float)
    except ValueError:
        return False

    is_zero = cells == 0
    if np.abs(cells).max() <= 1 and np.ptp(cells[:, 0]) > 0:  # indicators or correlations
        return True
    zero_loop_count = is_zero[:, :2].all(axis=1).sum()  # the rows that, as edges, would be loops on node 0
    if is_zero.mean() >= 0.4 and zero_loop_count >= max(2, len(cells) / 8):
        return True
    if has_labels and not any(map(_is_plain_number, labels)):
        return bool(cells.shape[1] >= 8 or (is_zero.mean() >= 0.25 and is_zero[:, :2].any(axis=0).all()))
    is_square = len(cells) == cells.shape[1] > 2
    return is_square and (not cells.diagonal().any() or np.array_equal(cells, cells.T))


def _parse_cell(cell: str) -> float:
    return float(_INDICATORS.get(cell.lower(), cell).replace(",", "."))
