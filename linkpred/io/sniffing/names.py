"""Standard names of columns and of event types. Matching ignores case, underscores and spaces."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any


def _split_list(text: str) -> tuple[str, ...]:
    return tuple(text.split())


SOURCE = _split_list("source src from sender follower head origin rater caller citing")
TARGET = _split_list(
    "target tgt trg dst dest destination to receiver recipient followee followed tail ratee callee cited"
)
TIME = _split_list("timestamp datetime unixtime time date ts createdat sentat")  # finest resolution first
START_TIME = _split_list("start begin created first since onset")  # selects one of several time columns
WEIGHT = _split_list("weight weights count counts")
TYPE = _split_list(
    "eventtype interactiontype edgetype actiontype activitytype behaviortype relationtype linktype type action "
    "interaction relation relationship predicate verb kind"
)
AMBIGUOUS_TYPE = _split_list("event activity behavior behaviour status")  # an event type, or one side of a network
RATING = _split_list("rating sign trust polarity vote sentiment linksentiment combinedscore")
FREE_TEXT = _split_list("text message body content subject title comment note name")

# Words that name a column of ids, grouped by the kind of entity. Two different kinds imply a bipartite network.
_ENTITY_KINDS = [
    _split_list(
        "user userid uid person member author actor customer client buyer reviewer reader listener viewer visitor "
        "student patient employee player developer editor donor director owner creator poster commenter seller"
    ),
    _split_list(
        "item itemid iid product productid sku asin movie movieid film book isbn song track artist album video game "
        "app anime recipe restaurant business venue hotel location poi page post tweet article paper thread question "
        "event course job project repo repository company ad stock"
    ),
    _split_list("topic tag forum group club community channel subreddit playlist session order basket invoice"),
    _split_list("gene protein"),
    _split_list("drug chemical compound"),
    _split_list("disease phenotype"),
]
_NODE_WORDS = _split_list(
    "id node vertex name friend contact account interactor partner bait prey parent child start end left right "
    "first second symbol email address code number label username nodeid manager"
)
_KEY_WORDS = frozenset(_split_list("id no nr num number row index idx key uuid"))
_RECORD_WORDS = frozenset(_split_list("edge link interaction record event message transaction pair"))
_STANDARD_WORDS = _RECORD_WORDS.union(SOURCE, TARGET, TIME, WEIGHT, TYPE, RATING, _NODE_WORDS, *_ENTITY_KINDS)
_NODE_ATTRIBUTE_WORDS = frozenset(_split_list("name label parent manager email address code number"))
_SERIES = [("1", "2", "3"), ("a", "b", "c"), ("0", "1", "2"), ("i", "j", None), ("u", "v", None)]

_NEGATIVE_TYPE = re.compile(
    r"block(?:s|ed|ing)?|muted?|ban(?:ned)?|(?:black|block)list(?:ed)?|report(?:ed)?(?:spam|abuse)?|spam"
    r"|(?:unfollow|unfriend|reject|downvot|dislik|declin|ignor|distrust|unmatch)(?:e|ed)?|hide|foe|enemy|negative"
)
_REVOCATION_TYPE = re.compile("un(?:block(?:s|ed)?|muted?|ban(?:ned)?)")
_TYPE_QUALIFIERS = frozenset(_split_list("user member account profile contact friend request event action"))
_POSITIVE_TYPES = frozenset(
    _split_list("like reply view click follow purchase buy share comment message retweet mention call email rate")
)


@lru_cache(maxsize=1024)
def split_words(name: Any) -> tuple[str, ...]:
    """Return the lowercase words of a name such as FromNodeId, from_node_id, "From node ID" or GENEA."""
    if not isinstance(name, str):
        return ()
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    if len(name) > 4 and name[-1] in "ab" and name[:-1] in _STANDARD_WORDS:
        return name[:-1], name[-1]
    return tuple(re.findall(r"[^\W\d_]+|\d+", name))


def find_columns(column_names: Sequence[Any], standard_names: Sequence[str]) -> list[int]:
    """Return the indices of the ``column_names`` that are in ``standard_names``, in the order of the latter."""
    keys = _index_keys(tuple(column_names))
    matches = sorted((standard_names.index(key), index) for index, key in keys if key in standard_names)
    return [index for _, index in matches]


@lru_cache(maxsize=64)
def _index_keys(column_names: tuple[Any, ...]) -> list[tuple[int, str]]:
    return [(index, "".join(words)) for index, words in enumerate(map(split_words, column_names)) if words]


def find_endpoint_columns(column_names: Sequence[Any], standard_names: Sequence[str]) -> list[int]:
    """Like ``find_columns``, but falls back to the names that start with a standard name, as sender_id does."""
    return find_columns(column_names, standard_names) or [
        index
        for index, words in enumerate(map(split_words, column_names))
        if words and words[0] in standard_names and not any(word in TIME or word.isdigit() for word in words)
    ]


def find_column_series(column_names: Sequence[Any]) -> list[int]:
    """Return the indices of the first two or three names that differ only in a counter, as geneA and geneB do."""
    indices = {words: index for index, words in enumerate(map(split_words, column_names))}
    for words in indices:
        for counters in (counters for counters in _SERIES if counters[0] in words):
            series = [tuple(counter if word == counters[0] else word for word in words) for counter in counters]
            if series[1] in indices:
                return [indices[member] for member in series if member in indices]  # type: ignore[index]
    return []


def has_endpoint_names(column_names: Sequence[Any]) -> bool:
    return bool(find_endpoint_columns(column_names, SOURCE) and find_endpoint_columns(column_names, TARGET))


def is_standard_name(name: Any) -> bool:
    """Return whether all words of ``name`` are standard, as in user_id, Gene A or node2 but not in Ann Page."""
    words = set(split_words(name)) - {"a", "b", "1", "2"}
    return bool(words) and words <= _STANDARD_WORDS


def is_endpoint_name(name: Any) -> bool:
    """Like ``is_standard_name``, but False for the columns of a node table that describe the row's own node."""
    return is_standard_name(name) and _NODE_ATTRIBUTE_WORDS.isdisjoint(split_words(name))


def is_record_key(name: Any) -> bool:
    """Return whether ``name`` is that of a row's own key, such as id or edge_no."""
    words = set(split_words(name))
    return name == "#" or (bool(words & _KEY_WORDS) and words <= _KEY_WORDS | _RECORD_WORDS)


def are_different_entities(first_name: Any, second_name: Any) -> bool:
    """Return whether two columns name different kinds of entity, as user_id and item_id do."""
    first_kinds, second_kinds = _get_entity_kinds(first_name), _get_entity_kinds(second_name)
    return bool(first_kinds and second_kinds) and first_kinds.isdisjoint(second_kinds)


@lru_cache(maxsize=1024)
def _get_entity_kinds(name: Any) -> frozenset[int]:
    stems = {word.removesuffix(suffix) for word in split_words(name) for suffix in ("", "s", "id")}
    return frozenset(kind for kind, words in enumerate(_ENTITY_KINDS) if not stems.isdisjoint(words))


def is_event_type(value: str) -> bool:
    return value.lower() in _POSITIVE_TYPES or is_negative_type(value)


def is_negative_type(event_type: str) -> bool:
    """Return whether ``event_type`` rejects a contact, as block, USER_MUTED and friendRequestDeclined do."""
    return bool(_NEGATIVE_TYPE.fullmatch(_strip_qualifiers(event_type)))


def is_revocation_type(event_type: str) -> bool:
    """Return whether ``event_type`` undoes a negative event, as unblock does. Such an event is no contact either."""
    return bool(_REVOCATION_TYPE.fullmatch(_strip_qualifiers(event_type)))


def _strip_qualifiers(event_type: str) -> str:
    return "".join(word for word in split_words(event_type) if word not in _TYPE_QUALIFIERS)
