"""The value that every dataset function returns."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Dataset:
    """An edge source and the options to read it with.

    Args:
        name: The name shown in logs and reports.
        source: The first argument of ``read_edges``, ``read_graph`` and ``Recommender.fit``.
        reading: Their keyword arguments, such as ``columns``.
        friends: The ``friends`` argument of ``Recommender.fit``.
    """

    name: str
    source: Any
    reading: dict[str, Any] = field(default_factory=dict)
    friends: Any = None
