"""A hash table that dictionary-encodes Arrow strings in their own buffers, several times as fast as Arrow does."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from linkpred.runtime.intrinsics import PREFETCH_DISTANCE, load_uint64, prefetch
from linkpred.runtime.jit import kernel

BATCH_SIZE = 2**15
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_CODE_MASK = 0xFFFFFFFF


class StringBuffers(NamedTuple):
    """String ``i`` is ``data[offsets[i]:offsets[i + 1]]``."""

    offsets: np.ndarray
    data: np.ndarray


class StringTable:
    """Assigns codes from 0 to distinct strings, in insertion order. Lookups are thread-safe while nothing is inserted.

    Example:
        >>> table = StringTable()
        >>> table.insert_strings(pa.array(["bob", "ann", "bob"])).tolist()
        [0, 1, 0]
        >>> table.find_codes(pa.array(["ann", "cy"])).tolist()
        [1, -1]
    """

    def __init__(self) -> None:
        self._count, self._slots = 0, np.full(1, -1)
        self._stored = StringBuffers(np.zeros(1, np.int64), np.empty(0, np.uint8))

    @property
    def strings(self) -> pa.Array:
        """The distinct strings, indexed by code."""
        return pa.LargeStringArray.from_buffers(self._count, *map(pa.py_buffer, self._stored))

    def insert_strings(self, strings: pa.Array) -> np.ndarray:
        """Return the code of each of ``strings``, inserting the new ones. Nulls are not allowed."""
        codes = np.empty(len(strings), np.int32)
        for batch, batch_codes in _iterate_batches(strings, codes):
            self._ensure_capacity(batch)
            self._count = self._encode_batch(batch, True, batch_codes)
        return codes

    def find_codes(self, strings: pa.Array) -> np.ndarray:
        """Return the code of each of ``strings``, or -1 if it is null or not in the table."""
        codes = np.empty(len(strings), np.int32)
        for batch, batch_codes in _iterate_batches(strings, codes):
            self._encode_batch(batch, False, batch_codes)
        return np.where(strings.is_null(), -1, codes) if strings.null_count else codes

    def _encode_batch(self, batch: StringBuffers, insert: bool, codes: np.ndarray) -> int:
        hashes = np.empty(len(codes), np.int64)
        hash_strings(batch, hashes)
        return _probe_slots(batch, hashes, self._slots, self._stored, self._count, insert, codes)

    def _ensure_capacity(self, batch: StringBuffers) -> None:
        offsets, data = self._stored
        count = self._count + len(batch.offsets)
        byte_count = offsets[self._count] + batch.offsets[-1] - batch.offsets[0]
        if count > len(offsets) or byte_count > len(data):
            old_strings, capacity = self.strings, 1 << count.bit_length()
            self._count, self._slots = 0, np.full(2 * capacity, -1)
            data = np.empty(2 * byte_count * capacity // count, np.uint8)
            self._stored = StringBuffers(np.zeros(capacity, np.int64), data)
            self.insert_strings(old_strings)


def _iterate_batches(strings: pa.Array, codes: np.ndarray) -> Iterator[tuple[StringBuffers, np.ndarray]]:
    """Yield consecutive batches of ``strings``, each with its slice of ``codes``."""
    for chunk in filter(len, pa.chunked_array(strings).cast(pa.large_string()).chunks):
        # Always read-only, or Numba would compile once for each combination of flags.
        _, offset_buffer, data_buffer = (memoryview(buffer or b"").toreadonly() for buffer in chunk.buffers())
        offsets = np.frombuffer(offset_buffer, np.int64, len(chunk) + 1, 8 * chunk.offset)
        data = np.frombuffer(data_buffer, np.uint8)
        for start in range(0, len(chunk), BATCH_SIZE):
            stop = min(start + BATCH_SIZE, len(chunk))
            yield StringBuffers(offsets[start : stop + 1], data), codes[start:stop]
        codes = codes[len(chunk) :]


@kernel(_nrt=False, forceinline=True)
def _load_word(data: np.ndarray, start: int, stop: int) -> np.uint64:
    """Return the first eight bytes of ``data[start:stop]``, padded with zeros."""
    if start + 8 <= len(data):
        return load_uint64(data, start) << np.uint64(8 * max(start + 8 - stop, 0))
    word = np.uint64(0)
    for offset in range(start, stop):
        word = word >> np.uint64(8) | np.uint64(data[offset]) << np.uint64(56)
    return word


@kernel(_nrt=False)
def hash_strings(strings: StringBuffers, hashes: np.ndarray) -> None:
    """Write a 31-bit hash of each string to ``hashes``."""
    for i in range(len(hashes)):
        start, stop = strings.offsets[i], strings.offsets[i + 1]
        state = np.uint64(stop - start)
        for offset in range(start, stop, 8):
            state = (state ^ _load_word(strings.data, offset, stop)) * _HASH_MULTIPLIER
            state ^= state >> np.uint64(32)
        hashes[i] = state * _HASH_MULTIPLIER >> np.uint64(33)


@kernel(_nrt=False, forceinline=True)
def _are_equal(left: StringBuffers, i: int, right: StringBuffers, j: int) -> bool:
    left_start, left_stop = left.offsets[i], left.offsets[i + 1]
    right_start, right_stop = right.offsets[j], right.offsets[j + 1]
    if left_stop - left_start != right_stop - right_start:
        return False
    differing_bits = np.uint64(0)
    for offset in range(0, left_stop - left_start, 8):
        left_word = _load_word(left.data, left_start + offset, left_stop)
        differing_bits |= left_word ^ _load_word(right.data, right_start + offset, right_stop)
    return not differing_bits


@kernel(_nrt=False)
def _probe_slots(
    strings: StringBuffers,
    hashes: np.ndarray,
    slots: np.ndarray,
    stored: StringBuffers,
    count: int,
    insert: bool,
    codes: np.ndarray,
) -> int:
    """Write each string's code to ``codes``, and return the new number of ``stored`` strings.

    An unknown string gets -1, or the next code if ``insert`` is set. A slot is ``hash << 32 | code``, or -1 if empty.
    ``len(slots)`` is a power of two, and ``slots`` and ``stored`` have capacity for every insertion.
    """
    mask, last = len(slots) - 1, len(hashes) - 1
    # A lookup takes three dependent cache misses. The first pass matches by hash only, so the second can prefetch.
    for i, string_hash in enumerate(hashes):
        prefetch(slots, hashes[min(i + 4 * PREFETCH_DISTANCE, last)] & mask)
        slot = string_hash & mask
        while slots[slot] >= 0 and slots[slot] >> 32 != string_hash:
            slot = (slot + 1) & mask
        codes[i] = np.int32(slots[slot])
    for i, string_hash in enumerate(hashes):
        prefetch(stored.offsets, codes[min(i + 4 * PREFETCH_DISTANCE, last)])
        prefetch(stored.data, stored.offsets[max(codes[min(i + 2 * PREFETCH_DISTANCE, last)], 0)])
        if codes[i] >= 0 and _are_equal(strings, i, stored, codes[i]):
            continue
        slot = string_hash & mask
        while slots[slot] >= 0 and not (
            slots[slot] >> 32 == string_hash and _are_equal(strings, i, stored, slots[slot] & _CODE_MASK)
        ):
            slot = (slot + 1) & mask
        if insert and slots[slot] < 0:
            end = stored.offsets[count]
            for offset in range(strings.offsets[i], strings.offsets[i + 1]):
                stored.data[end] = strings.data[offset]
                end += 1
            slots[slot], stored.offsets[count + 1] = string_hash << 32 | count, end
            count += 1
        codes[i] = np.int32(slots[slot])
    return count
