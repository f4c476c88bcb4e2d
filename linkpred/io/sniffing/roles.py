"""Parsing of the ``columns`` option."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from linkpred.runtime.errors import InputError

ROLES = ("source", "target", "time", "weight", "type", "rating")
ColumnSelection = str | Sequence[str | int | None] | Mapping[str, str | int | None] | None


def parse_columns(columns: ColumnSelection) -> dict[str, str | int | None]:
    """Return the column selected for each role: a name, a 1-based position, or None to disable the role.

    Example:
        >>> parse_columns("from,to,weight=4,time=none")
        {'source': 'from', 'target': 'to', 'weight': '4', 'time': None}
    """
    assignments: list[tuple[str, Any]] = []
    if isinstance(columns, Mapping):
        assignments = [(str(role), column) for role, column in columns.items()]
    elif isinstance(columns, Iterable):
        for index, item in enumerate(columns.split(",") if isinstance(columns, str) else columns):
            if isinstance(item, str) and "=" in item:
                role, _, column = item.partition("=")
                assignments.append((role.strip().lower(), column))
            elif index >= len(ROLES):
                raise InputError(f"The columns option takes at most {', '.join(ROLES)}, got {columns!r}.")
            elif item != "":
                assignments.append((ROLES[index], item))
    elif columns is not None:
        raise InputError(f"The columns option takes names or positions, such as '1,2,time=4', got {columns!r}.")

    selection: dict[str, str | int | None] = {}
    for role, column in assignments:
        if role not in ROLES:
            raise InputError(f"The columns option has no role {role!r}. The roles are {', '.join(ROLES)}.")
        if role in selection:
            raise InputError(f"The columns option sets the {role} twice in {columns!r}.")
        column = column.strip() if isinstance(column, str) else column
        selection[role] = None if str(column).lower() == "none" else column
        if selection[role] is None and role in ROLES[:2]:
            raise InputError(f"The columns option cannot set the {role} to none.")
    return selection
