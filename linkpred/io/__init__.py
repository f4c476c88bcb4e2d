"""Reading of edge tables from files and objects, and writing of result tables."""

from linkpred.io.edges import EdgeTable, ReadReport
from linkpred.io.read import read_edges
from linkpred.io.write import check_output, write_table

__all__ = ["EdgeTable", "ReadReport", "check_output", "read_edges", "write_table"]
