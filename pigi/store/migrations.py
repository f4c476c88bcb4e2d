"""Conversions of each released format to the next. They use only literals, and never change once released."""

import numpy as np

from linkpred.runtime.array_file import Arrays, Metadata


def migrate_format_1(metadata: Metadata, arrays: Arrays) -> None:
    """Convert the ranker and the logs, and add the input profile, blocks and tombstones (none)."""
    _convert_format_1_ranker(metadata, arrays)
    read_options = metadata.pop("layout")
    latest_time = max(float(arrays[key].max(initial=-np.inf)) for key in ("settled/time", "recent/time"))
    metadata["input"] = {
        "columns": read_options["usual_columns"],
        "id_options": {},
        "date_order": read_options["date_order"],
        "time_unit": None,
        "negative_types": [],
        "type_names": [],
        "latest_time": None if latest_time == -np.inf else latest_time,
    }
    _convert_format_1_logs(metadata, arrays)
    arrays["blocks/pairs"] = np.frombuffer(b"[]", np.uint8)
    arrays["tombstones/salt"] = np.zeros(0, np.uint8)
    arrays["tombstones/digests"], arrays["tombstones/cutoffs"] = np.zeros(0, np.uint64), np.zeros(0)


def _convert_format_1_logs(metadata: Metadata, arrays: Arrays) -> None:
    """Merge the two logs, with unknown directions and types. The stream that replaces the contacts is replayed."""
    order = np.argsort(np.append(arrays["settled/time"], arrays["recent/time"]), kind="stable")
    columns = {
        key: np.append(arrays[f"settled/{key}"], arrays[f"recent/{key}"])[order]
        for key in ("source", "target", "time", "count")
    }
    for key, column in (columns | {key: np.zeros(len(order), np.int8) for key in ("direction", "type")}).items():
        arrays[f"settled/{key}"], arrays[f"recent/{key}"] = column, column[:0]
    times = columns["time"] if metadata["timed"] else np.full(len(order), -np.inf)
    ticks = 2 + times.searchsorted(times) - times.searchsorted(-np.inf, "right")
    arrays["settled/tick"] = np.where(times == -np.inf, 1, ticks).astype(np.int32)
    metadata["duration"] = float(np.ptp(times[times > -np.inf])) or 1 if (times > -np.inf).any() else 1
    metadata["replays_log"], metadata["live"] = True, False


def _convert_format_1_ranker(metadata: Metadata, arrays: Arrays) -> None:
    """Express the old network in the new features, as every head of a network whose second layer is the identity.

    The five features that no longer exist are replaced by their least-squares fit to the candidate's activity.
    """
    sums = [
        "one_hop_probability",
        "two_hop_probability",
        "resource_allocation",
        "common_neighbors",
        "votes",
        "weighted_votes",
    ]
    sums += [f"contacts_{name}" for name in ("evidence", *sums)]
    decayed_counts = [f"{kind}_contacts_{half_life}" for kind in ("active", "new") for half_life in (0.01, 0.05, 0.25)]
    activity_names = ["degree", "interactions", "weight", *decayed_counts, "last_seen", "first_seen"]
    pair_weights = {"pair_sent": 1, "pair_received": 1, "pair_last_sent": 0.3, "pair_last_received": 0.3}
    metadata["ranker_features"] = [*sums, "similarity", "contacts_similarity", *activity_names, *pair_weights]
    contact_activity = "degree", "active_contacts_medium_term", "last_seen", "first_seen"
    metadata["ranker_context"] = activity_names + [f"contacts_{name}" for name in contact_activity]

    # old features = conversion @ (new features, 1). A sum was log(x + offset), and an activity half its new value.
    conversion = np.zeros((31, 31))
    conversion[:15, :15], conversion[20:, 15:26] = np.eye(15), np.eye(11) / 2
    conversion[:13, 30] = np.log([1e-4, 1e-5, 1e-3, 0.3, 0.3, 1e-3, 1e-4, 1e-5, 1e-5, 1e-4, 1e-2, 1e-2, 1e-4])
    if "senders/first_hop" in arrays:
        sample = slice(None, None, len(arrays["contacts/activity"]) // 20_000 + 1)
        activity = arrays["contacts/activity"][sample].astype(np.float64)
        units = np.tanh(activity @ arrays["network/bias_hidden.weight"].T + arrays["network/bias_hidden.bias"])
        bias = units @ arrays["network/bias_out.weight"].T + arrays["network/bias_out.bias"]
        dropped_features = np.column_stack([bias, arrays["senders/first_hop"][sample][:, [1, 5, 10, 11]]])
        inputs, row_weights = np.column_stack([2 * activity, np.ones(len(activity))]), np.exp(activity[:, :1])
        solution = np.linalg.lstsq(row_weights * inputs, row_weights * dropped_features, rcond=1e-4)[0]
        conversion[15:20, [*range(15, 26), 30]] = solution.T
    linear, hidden = arrays["ranker/linear"] @ conversion, arrays["ranker/hidden"] @ conversion
    linear[26:30], width = list(pair_weights.values()), len(hidden)
    weights = {
        "linear": np.tile(linear[:30], (4, 1)),
        "hidden": hidden[:, :30],
        "context": arrays["ranker/context"] * np.repeat([0.5, 1], [11, 4]),
        "offset": np.tile(arrays["ranker/offset"] + hidden[:, 30], (4, 1)),
        "second": np.eye(width),
        "second_offset": np.zeros(width),
        "out": np.tile(arrays["ranker/out"], (4, 1)),
        "retrieval_rate": np.ones(4),
    }
    arrays.update({f"ranker/{key}": values.astype(np.float32) for key, values in weights.items()})


MIGRATIONS = (migrate_format_1,)
