"""The compact codes on which the graph is built and searched.

A vector is centered, optionally projected on its principal components, scaled and rounded. There are four layouts:

- 4 bits: the levels 0, 4, …, 60. Byte i of a 32-byte chunk holds coordinates i (low nibble) and 32 + i (high nibble).
- 8 bits: the levels −63 to 63, as int8. Their differences also fit a byte, which doubles the throughput.
- 16 bits: the levels −8,191 to 8,191, as int16.
- 32 bits: the float32 values, multiplied by a power of two. This code is lossless.
"""

import math
from typing import NamedTuple

import numpy as np

from linkpred.runtime.intrinsics import bitcast, get_pointer
from linkpred.runtime.threads import map_blocks
from pigi.index.simd.decorators import entry_point, inlined, subroutine
from pigi.index.simd.distances import CHUNK_BYTES, append_squared_norm
from pigi.index.simd.floats import PROJECTION_BLOCK, multiply_block
from pigi.index.simd.intrinsics import Pointer, allocate_on_stack, cast_pointer, disable_unrolling
from pigi.settings import MAX_DIMENSION

CODE_BITS = (4, 8, 16, 32)
MAX_FLOAT_LEVEL = 1e37  # differences must be finite


class Codebook(NamedTuple):
    """How vectors are encoded. Lengths are in grid units: true lengths multiplied by ``scale``.

    Attributes:
        basis: One flattened (dimension rounded up to even, 32) matrix per 32 coordinates; empty for no projection.
        coordinate_count: The length of a code, including the padding of its last chunk.
        error_bound: By how much the distance to a code may exceed the distance to its vector.
        merge_radius: Vectors within this distance share a node.
        growth_exponent: The distance to the n-th neighbor typically grows as n to this power.
        max_loss: A vector is an *outlier* if projection and clipping remove more than this from its squared norm.
    """

    mean: np.ndarray
    basis: np.ndarray
    bits: int
    coordinate_count: int
    scale: np.float32
    error_bound: np.float32 = np.float32(0)
    merge_radius: np.float32 = np.float32(0)
    growth_exponent: np.float32 = np.float32(1)
    max_loss: np.float32 = np.float32(0)

    @property
    def code_bytes(self) -> int:
        return self.coordinate_count * self.bits // 8

    @property
    def query_code_bytes(self) -> int:
        return self.coordinate_count + CHUNK_BYTES if self.bits == 4 else self.code_bytes


def pad_coordinate_count(bits: int, coordinate_count: int) -> int:
    coordinates_per_chunk = CHUNK_BYTES * 8 // bits
    return -(-coordinate_count // coordinates_per_chunk) * coordinates_per_chunk


def create_float_codebook(dimension: int, extent: float = 1.0) -> Codebook:
    """Return the lossless codebook for vectors whose coordinates spread over about ``extent``.

    Squared distances then fit a float32 for distances from 10⁻²¹ to 10¹⁶ times ``extent``.
    """
    mean, basis = np.zeros(dimension, np.float32), np.empty((0, 0), np.float32)
    scale = np.float32(2.0 ** min(8 - math.frexp(extent)[1], 120))
    return Codebook(mean, basis, 32, pad_coordinate_count(32, dimension), scale)


@inlined
def get_level_limits(bits: int) -> tuple[np.float32, np.float32]:
    """Return the largest distance from the grid's center: of a level, and of a query coordinate without overflow."""
    if bits == 4:
        return np.float32(30), np.float32(127 - 30)
    if bits == 8:
        return np.float32(63), np.float32(127 - 63)
    if bits == 16:
        return np.float32(8191), np.float32(32191 - 8191)
    return np.float32(MAX_FLOAT_LEVEL), np.float32(np.inf)


@subroutine
def project_vector(codebook: Codebook, vector: Pointer, point: Pointer) -> bool:
    """Write the unrounded grid coordinates of ``vector`` to ``point``, and return whether it is an outlier."""
    dimension, mean, loss = len(codebook.mean), get_pointer(codebook.mean, 0), np.float32(0)
    max_level = get_level_limits(codebook.bits)[0]
    centered = allocate_on_stack(np.float32, MAX_DIMENSION) if len(codebook.basis) else point
    for i in range(dimension):
        centered[i] = (vector[i] - mean[i]) * codebook.scale
        loss += centered[i] * centered[i]
    padded_dimension = dimension + dimension % 2 if len(codebook.basis) else codebook.coordinate_count
    for i in range(dimension, padded_dimension):
        centered[i] = 0
    for block in range(len(codebook.basis)):
        out = get_pointer(point, block * PROJECTION_BLOCK)
        multiply_block(centered, padded_dimension, get_pointer(codebook.basis, block), out)
    if codebook.bits == 32:
        for i in range(dimension):
            point[i] = _clip_value(point[i], max_level)
        return False
    for i in range(codebook.coordinate_count):
        loss -= _clip_value(point[i], max_level) * _clip_value(point[i], max_level)
    return not loss <= codebook.max_loss


@inlined
def _clip_value(value: np.float32, limit: np.float32) -> np.float32:
    """NaN becomes ``-limit``."""
    return (value if value < limit else limit) if value > -limit else -limit


@inlined
def _write_coordinates(codebook: Codebook, point: Pointer, factor: np.float32, code: Pointer) -> None:
    """Write ``factor * point`` as a code of 8, 16 or 32 bits."""
    if codebook.bits == 8:
        for i in range(codebook.coordinate_count):
            code[i] = np.int32(np.rint(point[i] * factor))
    elif codebook.bits == 16:
        for i in range(codebook.coordinate_count):
            cast_pointer(code, np.int16)[i] = np.int32(np.rint(point[i] * factor))
    else:
        for i in range(codebook.coordinate_count):
            cast_pointer(code, np.float32)[i] = point[i] * factor


@subroutine
def encode_query(codebook: Codebook, vector: Pointer, query_code: Pointer) -> tuple[np.float32, bool]:
    """Write a query code. Return the factor (≤ 1) that shrank it to fit the grid, and whether it is an outlier."""
    point, (max_level, limit) = allocate_on_stack(np.float32, MAX_DIMENSION), get_level_limits(codebook.bits)
    is_outlier, peak_bits = project_vector(codebook, vector, point), np.int32(0)
    for i in range(codebook.coordinate_count):  # positive floats sort like their bits; an integer maximum vectorizes
        peak_bits = max(peak_bits, bitcast(abs(point[i])))
    peak = bitcast(np.int32(peak_bits))
    shrink_factor = limit / peak if peak > limit else np.float32(1)
    if not peak < np.inf:
        shrink_factor = np.float32(0)
        for i in range(codebook.coordinate_count):
            point[i] = 0
    if codebook.bits == 4:  # the chunks of the low nibbles, then those of the high nibbles
        for start in range(0, codebook.coordinate_count, CHUNK_BYTES):
            disable_unrolling()
            values, offset = get_pointer(point, start), start // (2 * CHUNK_BYTES) * CHUNK_BYTES
            out = get_pointer(query_code, offset + codebook.coordinate_count // 2 if start & CHUNK_BYTES else offset)
            for i in range(CHUNK_BYTES):
                out[i] = np.int32(np.rint(values[i] * shrink_factor + max_level))
        append_squared_norm(query_code, codebook.coordinate_count)
    else:
        _write_coordinates(codebook, point, shrink_factor, query_code)
    return shrink_factor, is_outlier


@inlined
def _round_to_nibble(coordinate: np.float32) -> np.int32:
    return np.int32(np.rint(coordinate * np.float32(0.25) + np.float32(7.5)))


@subroutine
def encode_vector(codebook: Codebook, vector: Pointer, code: Pointer) -> bool:
    """Write the code of ``vector``, and return whether it is an outlier."""
    point, max_level = allocate_on_stack(np.float32, MAX_DIMENSION), get_level_limits(codebook.bits)[0]
    is_outlier = project_vector(codebook, vector, point)
    for i in range(codebook.coordinate_count):
        point[i] = _clip_value(point[i], max_level)
    if codebook.bits == 4:
        for start in range(0, codebook.coordinate_count // 2, CHUNK_BYTES):
            low, high = get_pointer(point, 2 * start), get_pointer(point, 2 * start + CHUNK_BYTES)
            for i in range(CHUNK_BYTES):
                code[start + i] = _round_to_nibble(low[i]) | _round_to_nibble(high[i]) << 4
    else:
        _write_coordinates(codebook, point, np.float32(1), code)
    return is_outlier


def encode_rows(codebook: Codebook, vectors: np.ndarray, codes: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Write ``codes[rows]`` from ``vectors[rows]``, and return those of ``rows`` that are outliers."""
    rows, is_outlier = np.ascontiguousarray(rows, np.int32), np.empty(len(rows), np.bool_)
    map_blocks(
        lambda start, stop: _encode_rows(codebook, vectors, codes, rows[start:stop], is_outlier[start:stop]),
        len(rows),
        4096,
    )
    return rows[is_outlier]


@entry_point
def _encode_rows(
    codebook: Codebook, vectors: np.ndarray, codes: np.ndarray, rows: np.ndarray, is_outlier: np.ndarray
) -> None:
    for i in range(len(rows)):
        is_outlier[i] = encode_vector(codebook, get_pointer(vectors, rows[i]), get_pointer(codes, rows[i]))
