"""The validated options of ``read_edges``."""

from collections.abc import Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from linkpred.ids.id_map import Ids
from linkpred.runtime.errors import InputError
from linkpred.runtime.validation import validate_boolean_options

DATE_ORDERS = ("dmy", "mdy", "ymd")
TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_CHOICES = {
    "date_order": DATE_ORDERS,
    "evidence": ("physical", "genetic", "all"),
    "default_time_unit": TICKS_PER_SECOND,
}


@dataclass(slots=True)
class ReadOptions:
    """The keyword arguments of ``read_edges``, which documents them. ``columns`` is the result of ``parse_columns``."""

    columns: Mapping[str, Any]
    bipartite: bool | None = None
    header: bool | None = None
    delimiter: str | None = None
    id_separator: str | None = None
    literal_ids: bool | None = None
    encoding: str | None = None
    date_order: str | None = None
    comments: bool | None = None
    sheet: str | None = None
    organism: str | int | None = None
    evidence: str | None = None
    keep_loops: bool = False
    default_time_unit: str | None = None
    reference_time: float | None = None
    known_ids: Ids | None = None

    @classmethod
    def from_keywords(cls, columns: Mapping[str, Any], options: Mapping[str, Any]) -> ReadOptions:
        if unknown_names := options.keys() - cls.__dataclass_fields__:
            name = min(unknown_names)
            suggestions = get_close_matches(name, cls.__dataclass_fields__, 1)
            hint = f"Did you mean {suggestions[0]!r}?" if suggestions else "help(linkpred.io.read_edges) lists them."
            raise InputError(f"There is no read option {name!r}. {hint}")
        return cls(columns, **options)

    def __post_init__(self) -> None:
        validate_boolean_options(
            bipartite=self.bipartite, header=self.header, comments=self.comments, literal_ids=self.literal_ids
        )
        for option, choices in _CHOICES.items():
            if (value := getattr(self, option)) not in (None, *choices):
                raise InputError(f"The {option} option takes {', '.join(choices)}, got {value!r}.")
        for option in ("delimiter", "id_separator", "encoding"):
            if not isinstance(value := getattr(self, option), str | None) or value == "":
                raise InputError(f"The {option} option takes a non-empty string, got {value!r}.")

    def validate_format(self, name: str, format_name: str | None) -> None:
        """Reject a row filter that does not apply to ``format_name``: ignoring it would give a wrong result."""
        for option, required_format in [("sheet", "Excel"), ("organism", "BioGRID"), ("evidence", "BioGRID")]:
            if getattr(self, option) not in (None, "all") and format_name != required_format:
                raise InputError(f"The {option} option is for {required_format} files, and {name} is not one.")
