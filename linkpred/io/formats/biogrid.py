"""BioGRID's TAB2, TAB3 and MITAB formats. A row is one piece of evidence, and a node is a BioGRID id."""

import logging
import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from linkpred.io.formats import organisms
from linkpred.io.options import ReadOptions
from linkpred.io.raw_table import RawTable
from linkpred.io.sniffing.lines import open_arrow_reader
from linkpred.runtime.errors import InputError

logger = logging.getLogger(__name__)

_TAB_ROW = rb"\d+\t(?:[-\d]+\t){4}(?:[^\t\n]*\t){7}(?:physical|genetic)\t"
_MITAB_ROW = rb"[^\t\n]*(?:locuslink|grid):\d+[^\t\n]*(?:\t[^\t\n]*){14}"
_HEADER = rb'"?#?ID(?:\(s\))? Interactor A|(?!# ).*BioGRID Interaction ID'
_find_first_row = re.compile(rb"(?im)^(?:(?P<tab>%s)|%s)" % (_TAB_ROW, _MITAB_ROW)).search
# A data row suffices: grep drops the header, and the first two columns would then be misread as an edge.
SIGNATURE = rb"(?:.*\n){,8}?(?:%s|%s|%s)" % (_HEADER, _TAB_ROW, _MITAB_ROW)


class _Interactions(NamedTuple):
    """Each list holds the columns of interactors A and B."""

    ids: list[pa.Array]
    symbols: list[pa.Array]
    taxon_ids: list[pa.Array]
    is_genetic: pa.Array


def read_biogrid(name: str, member_name: str, data: bytes, options: ReadOptions) -> RawTable:
    if not (first_row := _find_first_row(data)):
        raise InputError(
            f"{name} has no row in the layout of BioGRID's TAB2, TAB3 or MITAB, with tabs between the cells. "
            "To read it as an ordinary table, select its two id columns with the columns option."
        )
    rows = (_parse_tab if first_row["tab"] else _parse_mitab)(name, pa.py_buffer(data)[first_row.start() :])
    if (row := pc.index(pc.and_(*map(pc.ascii_is_decimal, rows.ids)), False).as_py()) >= 0:
        raise InputError(
            f"{name}, row {row + 1:,}: an interactor has no BioGRID id. Only BioGRID's own files are read."
        )
    organism, evidence = options.organism, options.evidence
    keep_mask, dropped = np.ones(len(rows.is_genetic), bool), {}

    def filter_rows(mask: pa.Array, drop_reason: str) -> None:
        dropped[drop_reason] = int(np.sum(keep_mask & ~np.asarray(mask)))
        keep_mask[~np.asarray(mask)] = False

    all_taxon_ids = pa.chunked_array(rows.taxon_ids[0].chunks + rows.taxon_ids[1].chunks, pa.string())
    taxa_by_frequency = pc.value_counts(all_taxon_ids).sort(by="counts").field("values").to_pylist()[::-1]
    listing = ", ".join(map(organisms.format_taxon, taxa_by_frequency[:10])) + ", ..." * (len(taxa_by_frequency) > 10)
    if organism is not None:
        taxon_ids = (
            organisms.get_taxon_ids(organism) or taxa_by_frequency[: organisms.matches_organism(member_name, organism)]
        )
        is_member = (pc.is_in(column, pa.array(taxon_ids, pa.string())) for column in rows.taxon_ids)
        filter_rows(pc.and_(*is_member), "other organisms")
        if not keep_mask.any():
            raise InputError(f"{name} has no rows within {organism!r}. Set the organism option to one of: {listing}.")
    elif len(taxa_by_frequency) > 1:
        logger.info("%s mixes the organisms %s. The organism option keeps one.", name, listing)
    if evidence not in (None, "all"):
        filter_rows(pc.equal(rows.is_genetic, evidence == "genetic"), f"not {evidence} evidence")
        if not keep_mask.any():
            raise InputError(f"{name} has no {evidence} evidence{f' for {organism!r}' * (organism is not None)}.")

    symbols: dict[str, str] = {}
    for id_column, symbol_column in zip(rows.ids, rows.symbols, strict=True):
        nodes = pa.table({"id": id_column, "symbol": symbol_column}).filter(keep_mask)
        nodes = nodes.group_by("id").aggregate([("symbol", "max")])
        symbols |= dict(zip(nodes["id"].to_pylist(), nodes["symbol_max"].to_pylist(), strict=True))
    symbols = {node: symbol for node, symbol in symbols.items() if symbol not in ("", "-")}
    endpoints = [column.filter(keep_mask) for column in rows.ids]
    return RawTable(name, ["BioGRID id A", "BioGRID id B"], endpoints.__getitem__, dropped=dropped, symbols=symbols)


def _parse_tab(name: str, data: pa.Buffer) -> _Interactions:
    *ids, symbol_a, symbol_b, system_type, taxon_a, taxon_b = _read_columns(name, data, 4, 5, 8, 9, 13, 16, 17)
    return _Interactions(ids, [symbol_a, symbol_b], [taxon_a, taxon_b], pc.equal(system_type, "genetic"))


def _parse_mitab(name: str, data: pa.Buffer) -> _Interactions:
    id_a, id_b, alt_a, alt_b, method, *taxa, interaction_type = _read_columns(name, data, 1, 2, 3, 4, 7, 10, 11, 12)
    # Old releases list the BioGRID id among the primary ids, and later ones among the alternative ids.
    ids = [_extract_value(r"\b(?:bio)?grid:(?P<value>\d+)", *columns) for columns in [(id_a, alt_a), (id_b, alt_b)]]
    symbols = [_extract_value(r"locuslink:(?P<value>[^|]+)", column) for column in (alt_a, alt_b)]
    taxon_ids = [_extract_value(r"taxid:(?P<value>-?\d+)", column) for column in taxa]
    is_genetic = pc.not_equal(_extract_value(r"(?P<value>genetic|sensu biogrid)", method, interaction_type), "")
    return _Interactions(ids, symbols, taxon_ids, is_genetic)


def _read_columns(name: str, data: pa.Buffer, *positions: int) -> list[pa.Array]:
    """Return the columns at the 1-based ``positions``. Quotes are literal in these formats."""
    column_names = [f"f{position - 1}" for position in positions]
    try:
        table = pyarrow.csv.read_csv(
            open_arrow_reader(data, 0),
            pyarrow.csv.ReadOptions(autogenerate_column_names=True, block_size=2**22),
            pyarrow.csv.ParseOptions(delimiter="\t", quote_char=False),
            pyarrow.csv.ConvertOptions(
                include_columns=column_names, column_types=dict.fromkeys(column_names, pa.string())
            ),
        )
    except pa.ArrowException as error:
        raise InputError(f"{name} is a damaged or incomplete BioGRID file: {error}") from None
    is_header = pc.match_substring(table[0], "Interactor A")  # concatenated files repeat it
    return table.filter(pc.invert(is_header)).columns


def _extract_value(pattern: str, *columns: pa.Array) -> pa.Array:
    matches = pc.extract_regex(pc.binary_join_element_wise(*columns, "|"), f"(?i){pattern}")
    return pc.struct_field(matches, "value").fill_null("")
