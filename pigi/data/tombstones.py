"""Records of removed users and lifted blocks, so that an overlapping export does not restore them."""

import hashlib
import secrets
import time
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

SALT_BYTES = 16
MAX_LIVE_LOG_LAG_SECONDS = 90 * 86400

type Key = tuple[str, ...]


class Tombstones(NamedTuple):
    """An immutable map from keys to cutoff times that stores only a salted 64-bit BLAKE2b digest of each key.

    The keys cannot be listed, but whoever has the salt can test a guessed key, as ``find_cutoffs`` must.

    Attributes:
        salt: Empty until the first key is added, so that other models stay reproducible.
        digests: Sorted, so that their order is unrelated to the keys.
        cutoffs: The rows of a key up to and including this time are stale.
    """

    salt: bytes = b""
    digests: np.ndarray = np.zeros(0, np.uint64)
    cutoffs: np.ndarray = np.zeros(0)

    def find_cutoffs(self, keys: Iterable[Key]) -> np.ndarray:
        """Return the cutoff of each key, or NaN. There must be at least one tombstone."""
        digests = _hash_keys(keys, self.salt)
        indices = np.searchsorted(self.digests, digests).clip(max=len(self.digests) - 1)
        return np.where(self.digests[indices] == digests, self.cutoffs[indices], np.nan)

    def add_keys(self, keys: Iterable[Key], latest_time: float | None) -> Tombstones:
        """Return a copy in which ``keys`` end now. ``latest_time`` is the latest time that the model has read."""
        salt = self.salt or secrets.token_bytes(SALT_BYTES)
        digests = np.concatenate([self.digests, _hash_keys(keys, salt)])
        cutoffs = np.append(self.cutoffs, np.full(len(digests) - len(self.digests), _get_current_time(latest_time)))
        order = np.argsort(digests, kind="stable")
        distinct_digests, starts = np.unique(digests[order], return_index=True)
        return Tombstones(salt, distinct_digests, np.maximum.reduceat(cutoffs[order], starts))


def create_user_keys(users: Iterable[object], sides: Iterable[int]) -> list[Key]:
    return [("user", str(side), str(user)) for user, side in zip(users, sides, strict=False)]


def create_block_keys(pairs: Iterable[tuple[str, str]]) -> list[Key]:
    return [("block", *pair) for pair in pairs]


def _get_current_time(latest_time: float | None) -> float:
    """Return "now" on the log's time scale.

    A live log lags the system clock, and its next export may still hold earlier rows. A log that ends long before
    the system clock is a replay or counts from another origin, so its own latest time is used.
    """
    system_time = time.time()
    if latest_time is None:
        return system_time
    return max(latest_time, system_time) if latest_time > system_time - MAX_LIVE_LOG_LAG_SECONDS else latest_time


def _hash_keys(keys: Iterable[Key], salt: bytes) -> np.ndarray:
    messages = ("\0".join(key).encode(errors="surrogatepass") for key in keys)
    digests = b"".join(hashlib.blake2b(message, digest_size=8, salt=salt).digest() for message in messages)
    return np.frombuffer(digests, "<u8")
