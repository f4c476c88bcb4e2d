"""Graph documents that list nodes and edges with attributes: GraphML, GEXF, GML and JSON.

GraphML and GEXF are parsed with ElementTree. NetworkX's readers drop nested edges and default values, and reject
mixed directions and undeclared attributes.
"""

import json
import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from xml.etree import ElementTree

from linkpred.io.formats.objects import Edge, from_graph, read_dict_of_lists, read_rows
from linkpred.io.options import ReadOptions
from linkpred.io.raw_table import RawTable
from linkpred.runtime.errors import InputError

logger = logging.getLogger(__name__)

Nodes = dict[Any, Mapping[str, Any]]

# A string, which is skipped; a number with an exponent but no point; or a non-finite number.
_GML_TOKEN = re.compile(r'(?i)"[^"]*"|(?<=\s)(?:([-+]?\d+)(e[-+]?\d+)|([-+]?inf|nan)(?:inity)?)(?=[\s\]])')
_is_generated_id = re.compile(r"n\d+(?:::n\d+)*").fullmatch  # as igraph and yEd write them


def read_graphml(name: str, data: bytes, options: ReadOptions) -> RawTable:
    with _wrap_parser_errors(name, "GraphML"):
        root = _parse_xml(data)
        if len(root.findall("graph")) != 1 or root.find(".//hyperedge") is not None:
            raise ValueError("expected one graph, without hyperedges")
        keys = {key.get("id"): key.get("attr.name", key.get("id", "")) for key in root.iter("key")}
        defaults: dict[Any, Any] = {
            keys[key.get("id")]: key.findtext("default")
            for key in root.iterfind("key[default]")
            if key.get("for", "all") in ("edge", "all")
        }

        def get_attributes(element: ElementTree.Element) -> dict[Any, Any]:
            return {keys.get(item.get("key")) or item.get("key", ""): item.text for item in element.findall("data")}

        edges: dict[bool, list[Edge]] = {False: [], True: []}
        for graph in root.iter("graph"):
            default_direction = "true" if graph.get("edgedefault") == "directed" else "false"
            for edge in graph.findall("edge"):
                is_directed = edge.get("directed", default_direction) in ("true", "1")
                edges[is_directed].append(
                    (edge.attrib["source"], edge.attrib["target"], defaults | get_attributes(edge))
                )
        nodes: Nodes = {}
        endpoints = {node for edge in edges[False] + edges[True] for node in edge[:2]}
        for node in root.iter("node"):
            if node.find("graph") is None or node.get("id") in endpoints:  # a group is a node only if linked
                yed_label = node.findtext("data//NodeLabel")
                nodes[node.attrib["id"]] = get_attributes(node) | ({"label": yed_label} if yed_label else {})
    return _build_table(name, nodes, edges, all(map(_is_generated_id, nodes)), options)


def read_gexf(name: str, data: bytes, options: ReadOptions) -> RawTable:
    with _wrap_parser_errors(name, "GEXF"):
        (graph,) = _parse_xml(data).findall("graph")
        declarations = {kind: graph.findall(f"attributes[@class='{kind}']/attribute") for kind in ("node", "edge")}
        titles = {(kind, item.get("id")): item.get("title") for kind, items in declarations.items() for item in items}
        defaults = {item.get("title"): item.findtext("default") for item in declarations["edge"] if len(item)}

        def get_attributes(element: ElementTree.Element) -> dict[Any, Any]:
            values = {
                item.get("for", item.get("id")): item.get("value") for item in element.findall("attvalues/attvalue")
            }
            return element.attrib | {titles.get((element.tag, key), key): value for key, value in values.items()}

        edges: dict[bool, list[Edge]] = {False: [], True: []}
        for edge in graph.iter("edge"):
            is_directed = edge.attrib.pop("type", graph.get("defaultedgetype")) == "directed"
            edges[is_directed].append((edge.attrib["source"], edge.attrib["target"], defaults | get_attributes(edge)))
        nodes: Nodes = {node.attrib["id"]: get_attributes(node) for node in graph.iter("node")}
    return _build_table(name, nodes, edges, all(re.fullmatch(r"n?\d+(\.0)?", node) for node in nodes), options)


def read_gml(name: str, data: bytes, options: ReadOptions) -> RawTable:
    import networkx as nx

    def normalize_token(match: re.Match[str]) -> str:
        return f"{match[1]}.0{match[2]}" if match[1] else match[3].upper() if match[3] else match[0]

    # NetworkX accepts only ASCII, accepts parallel edges only in a declared multigraph, and splits 1e-05 in two.
    text = _GML_TOKEN.sub(normalize_token, data.decode().encode("ascii", "xmlcharrefreplace").decode())
    text = re.sub(r"(?m)^\s*multigraph\s+\d", "", text)
    text = re.sub(r"(?m)^\s*graph\s*\[", r"graph [ multigraph 1 ", text, count=1)
    with _wrap_parser_errors(name, "GML"):
        graph = nx.parse_gml(text, label=None)
    edges = {not graph.is_directed(): [], graph.is_directed(): list(graph.edges(data=True))}
    return _build_table(name, dict(graph.nodes(data=True)), edges, True, options)


def read_json(name: str, data: bytes, options: ReadOptions) -> RawTable:
    """Read JSON Lines, a list of records or pairs, a dict of lists, or a node-link graph (NetworkX, D3, Cytoscape)."""
    with _wrap_parser_errors(name, "JSON"):
        is_json_lines = re.search(rb"[}\]][ \t]*\n\s*[{\[]", data)
        document = json.loads(b"[%s]" % b",".join(re.findall(rb"\S.*", data)) if is_json_lines else data)
        if isinstance(document, list):
            return read_rows(name, document, options)
        graph = next((document[key] for key in ("elements", "graph") if "edges" in (document.get(key) or ())), document)
        links = graph.get("links", graph.get("edges"))
        if links is None and all(map(_is_flat_list, graph.values())):
            return read_dict_of_lists(name, graph, options)
        if links is None and any(isinstance(value, list | dict) for value in graph.values()):
            raise ValueError(
                f"expected a list of edges, or an object with 'links' or 'edges', got the keys {list(graph)[:9]}"
            )
        if links is None or not graph.get("nodes"):
            return read_rows(name, [graph] if links is None else list(map(_flatten_record, links)), options)

        records = list(map(_flatten_record, graph["nodes"]))
        node_ids = [_get_first(record, "id", "key", "name", "label") for record in records]
        nodes: Nodes = dict(zip(node_ids, records, strict=True))
        edges = [
            (_get_first(link, "source", "from"), _get_first(link, "target", "to"), link)
            for link in map(_flatten_record, links)
        ]
        endpoints = {node for edge in edges for node in edge[:2]}
        if not endpoints <= nodes.keys() and endpoints <= set(range(len(records))):  # D3 refers to nodes by index
            edges = [(node_ids[source], node_ids[target], attributes) for source, target, attributes in edges]
        is_directed = bool(graph.get("directed", document.get("directed", True)))
    return _build_table(name, nodes, {not is_directed: [], is_directed: edges}, "elements" in document, options)


def select_node_ids(name: str, labels: Mapping[Any, str]) -> list[Any]:
    """Return the nodes' labels if they are distinct and non-empty, and otherwise the file's own ids."""
    if len({label.strip() for label in labels.values()} - {""}) == len(labels):
        return list(labels.values())
    logger.warning("Some nodes of %s share a label or have none, so the file's own ids are used.", name)
    return list(labels)


@contextmanager
def _wrap_parser_errors(name: str, format_name: str) -> Iterator[None]:
    try:
        yield
    except InputError, MemoryError:
        raise
    except Exception as error:  # a malformed document can raise any type
        problem = f"an element lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"Cannot read {name} as {format_name}: {problem}") from None


def _parse_xml(data: bytes) -> ElementTree.Element:
    """Return the root, with namespaces removed from all tags: each version of a format has its own."""
    root = ElementTree.fromstring(data.lstrip())
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    return root


def _is_flat_list(value: Any) -> bool:
    return isinstance(value, list) and {dict, list}.isdisjoint(map(type, value))


def _flatten_record(record: Any) -> Any:
    """Merge the nested attributes of Cytoscape and Graphology. A bare pair or node id becomes a record."""
    if isinstance(record, dict):
        return record | record.get("attributes", {}) | record.get("data", {})
    if isinstance(record, list):
        return dict(zip(("source", "target", "weight"), record, strict=False))
    return {"id": record}


def _get_first(record: Any, *keys: str) -> Any:
    """Return the value of the first of ``keys`` that ``record`` has. JSON stores a tuple id as a list."""
    value = record[next(filter(record.__contains__, keys), keys[0])]
    return tuple(value) if isinstance(value, list) else value


def _build_table(
    name: str, nodes: Nodes, edges_by_direction: Mapping[bool, list[Edge]], use_labels: bool, options: ReadOptions
) -> RawTable:
    """``edges_by_direction`` maps True to the directed edges. Among those, an undirected edge is one each way."""
    edges = edges_by_direction[False] + edges_by_direction[True]
    if edges_by_direction[True] and not options.bipartite:
        edges += [(target, source, attributes) for source, target, attributes in edges_by_direction[False]]
    nodes = nodes | {node: {} for edge in edges for node in edge[:2] if node not in nodes}
    label_key = next((key for key in ("label", "name") if any(key in node for node in nodes.values())), None)
    if use_labels and label_key:
        labels = {
            node: "" if (label := record.get(label_key)) is None else str(label) for node, record in nodes.items()
        }
        new_ids = dict(zip(nodes, select_node_ids(name, labels), strict=True))
        nodes = {new_ids[node]: attributes for node, attributes in nodes.items()}
        edges = [(new_ids[source], new_ids[target], attributes) for source, target, attributes in edges]
    return from_graph(name, nodes, edges, not edges_by_direction[True], options)
