"""The current model format. Every stored key is a literal here; changing one requires a migration.

The encoder names the keys under ``network/``, and the index those under ``index/``.
"""

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np

from linkpred.ids.id_map import Ids
from linkpred.runtime.array_file import Arrays, FileFormat, Metadata, add_prefix, pop_prefix
from pigi.data.blocks import Blocks
from pigi.data.history import History
from pigi.data.log import Log
from pigi.data.reading import InputProfile, get_recommendable_mask
from pigi.data.stream import EventStream
from pigi.data.stream_state import NOW
from pigi.data.tombstones import Tombstones
from pigi.embedding.registry import ENCODER_TYPES
from pigi.engine.engine import Engine
from pigi.index import GraphIndex
from pigi.ranking.features import CONTEXT_FEATURES, FEATURES
from pigi.ranking.ranker import Ranker
from pigi.settings import Settings
from pigi.store.integrity import validate_components, validate_logs, validate_stream
from pigi.store.migrations import MIGRATIONS

MODEL_FORMAT = FileFormat("pigi model", MIGRATIONS)

# The keys of each record, in the order of its fields.
LOG_KEYS = "source", "target", "time", "count", "direction", "type"
STREAM_KEYS = (
    *("start", "stop", "activity", "edge_table", "user_counts", "user_ticks"),
    *("pair_keys", "pair_counts", "pair_ticks", "ranked_users", "ranking_keys", "counters"),
)
RANKER_KEYS = "linear", "hidden", "context", "offset", "second", "second_offset", "out", "retrieval_rate"
INPUT_KEYS = "columns", "id_options", "date_order", "time_unit", "negative_types", "latest_time", "type_names"
MESSAGE_KEYS = {
    "pigi": ("basis", "first_hop", "value", "key"),
    "paper": ("value", "key", "query"),
    "custom": ("value", "first_hop"),
}


class Model(NamedTuple):
    """The complete state of a ``Recommender``."""

    ids: Ids
    engine: Engine
    settings: Settings
    input_profile: InputProfile
    blocks: Blocks
    tombstones: Tombstones


def serialize_model(model: Model) -> tuple[Metadata, Arrays]:
    """Return the stored form of a compacted ``model``. Raises ValueError if ``deserialize_model`` would reject it."""
    ids, engine, settings, input_profile, blocks, tombstones = model
    history = engine.history
    logs, stream_arrays = (history.base_log, history.late_log), engine.stream.to_arrays()
    validate_logs(logs, history.ticks, len(ids))
    validate_stream(stream_arrays, len(ids), history.ticks.max(initial=1))
    validate_components(ids, engine.encoder, engine.index, engine.ranker, engine.index_ids, tombstones)
    arrays = {
        "users/ids": _encode_json(ids.values.tolist()) if ids.values.dtype == object else ids.values,
        "users/handles": engine.index_ids,
        **({} if ids.sides is None else {"users/sides": ids.sides}),
        **({"users/symbols": _encode_json(list(ids.symbols.items()))} if ids.symbols else {}),
        **_name_fields("settled", LOG_KEYS, vars(logs[0]).values()),
        **_name_fields("recent", LOG_KEYS, vars(logs[1]).values()),
        "settled/tick": history.ticks,
        **{f"stream/{key}": stream_arrays[key] for key in STREAM_KEYS},
        **_name_fields("senders", MESSAGE_KEYS[settings.model.kind], engine.encoder.message_cache),
        **_name_fields("ranker", RANKER_KEYS, engine.ranker),
        **add_prefix("network", engine.encoder.weights),
        **add_prefix("index", engine.index.to_arrays()),
        "blocks/pairs": _encode_json(blocks.get_pairs()),
        "tombstones/salt": np.frombuffer(tombstones.salt, np.uint8),
        "tombstones/digests": tombstones.digests,
        "tombstones/cutoffs": tombstones.cutoffs,
    }
    metadata = {
        "timed": history.is_timed,
        "duration": history.duration,
        "live": engine.is_live,
        "settings": asdict(settings),
        "input": dict(zip(INPUT_KEYS, input_profile, strict=True)),
        "ranker_features": FEATURES,
        "ranker_context": CONTEXT_FEATURES,
    }
    # Views have no extra capacity, so a model built from them cannot grow into the memory of this one.
    return metadata, {key: np.asarray(array, order="C").view() for key, array in arrays.items()}


def deserialize_model(metadata: Metadata, arrays: Arrays) -> Model:
    """Validate and build a model. ``arrays`` is emptied, so that the arrays which a component copies are freed."""

    def pop_fields(prefix: str, keys: Sequence[str]) -> list[np.ndarray]:
        return [arrays.pop(f"{prefix}/{key}") for key in keys]

    settings, (id_values, index_ids) = Settings.from_dict(metadata["settings"]), pop_fields("users", ["ids", "handles"])
    symbols = dict(_decode_pairs(arrays["users/symbols"])) if "users/symbols" in arrays else {}
    id_values = id_values if id_values.dtype == np.int64 else np.array(json.loads(id_values.tobytes()), object)
    ids = Ids(id_values, arrays.get("users/sides"), symbols)
    logs = Log(*pop_fields("settled", LOG_KEYS)), Log(*pop_fields("recent", LOG_KEYS))
    validate_logs(logs, ticks := arrays.pop("settled/tick"), len(ids))
    history = History(logs[0], ticks, logs[1], bool(metadata["timed"]), float(metadata["duration"]))
    encoder = ENCODER_TYPES[settings.model.kind](pop_prefix("network", arrays), pop_prefix("senders", arrays))
    index = GraphIndex.from_arrays(pop_prefix("index", arrays))
    linear, hidden, context, *other_weights = pop_fields("ranker", RANKER_KEYS)
    linear, hidden = (_align_columns(weights, metadata["ranker_features"], FEATURES) for weights in (linear, hidden))
    ranker = Ranker(
        linear, hidden, _align_columns(context, metadata["ranker_context"], CONTEXT_FEATURES), *other_weights
    )
    salt, digests, cutoffs = pop_fields("tombstones", ["salt", "digests", "cutoffs"])
    tombstones = Tombstones(salt.tobytes(), digests, cutoffs)
    validate_components(ids, encoder, index, ranker, index_ids, tombstones)
    if metadata.get("replays_log"):  # set by a migration
        stream = history.build_stream(get_recommendable_mask(ids))
    else:
        stream_arrays = dict(zip(STREAM_KEYS, pop_fields("stream", STREAM_KEYS), strict=True))
        stream_arrays["is_recommendable"] = get_recommendable_mask(ids)
        validate_stream(stream_arrays, len(ids), ticks.max(initial=1))
        stream = EventStream(stream_arrays, history.compute_clock_times(stream_arrays["counters"][NOW]))
    engine = Engine(history, stream, encoder, index, ranker, settings, index_ids, bool(metadata["live"]))
    profile = InputProfile(*(metadata["input"][key] for key in INPUT_KEYS))
    profile = profile._replace(negative_types=tuple(profile.negative_types), type_names=tuple(profile.type_names))
    blocks = Blocks(ids.sides is not None, _decode_pairs(arrays["blocks/pairs"]))
    return Model(ids, engine, settings, profile, blocks, tombstones)


def _name_fields(prefix: str, keys: Sequence[str], fields: Any) -> Arrays:
    return add_prefix(prefix, dict(zip(keys, fields, strict=True)))


def _align_columns(weights: np.ndarray, stored_names: Sequence[str], names: Sequence[str]) -> np.ndarray:
    """Reorder the last axis of ``weights`` from ``stored_names`` to ``names``. A name not stored gets weight 0."""
    if weights.shape[-1] != len(stored_names):
        raise ValueError(f"the ranker has {weights.shape[-1]} weights for {len(stored_names)} features")
    aligned_weights = np.zeros((*weights.shape[:-1], len(names)), weights.dtype)
    aligned_weights[..., list(map(names.index, stored_names))] = weights
    return aligned_weights


def _encode_json(value: object) -> np.ndarray:
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def _decode_pairs(encoded: np.ndarray) -> list[tuple[str, str]]:
    return [(str(first), str(second)) for first, second in json.loads(encoded.tobytes())]
