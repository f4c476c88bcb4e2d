"""A graph index for approximate nearest-neighbor search."""

from pigi.index.exact import exact_search
from pigi.index.graph_index import GraphIndex
from pigi.settings import IndexSettings

__all__ = ["GraphIndex", "IndexSettings", "exact_search"]
