"""A search candidate as one int64 key that sorts by distance, and sorted pools of such keys.

From the most significant bit, a key holds a float32 distance, a node, and a flag that is set while the node is *open*
(not yet expanded).
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from linkpred.runtime.intrinsics import I64, bitcast, emit_load, get_pointer
from linkpred.runtime.jit import intrinsic
from pigi.index.simd.decorators import inlined
from pigi.index.simd.intrinsics import (
    REGISTER_BYTES,
    Pointer,
    Vector,
    broadcast_scalar,
    emit_store,
    emit_unroll_barrier,
    shuffle_vectors,
)

OPEN = 1
KEYS_PER_REGISTER, KEYS_PER_SCAN = REGISTER_BYTES // 8, 16
POOL_PADDING = KEYS_PER_SCAN  # full registers are read and written past the end of a pool
_EXPONENT_BIAS = 1 << 20  # keeps keys normal as doubles: some libraries make the processor flush denormals to zero
EMPTY = (0x7F800000 + _EXPONENT_BIAS) << 32 | 0xFFFFFFFF  # an infinite distance, and greater than every other key


@inlined
def pack_key(distance: np.float32, node: int) -> np.int64:
    return (np.int64(np.uint32(bitcast(np.float32(distance)))) + _EXPONENT_BIAS) << 32 | node << 1 | OPEN


@inlined
def unpack_node(key: int) -> int:
    return (key & 0xFFFFFFFF) >> 1


@inlined
def unpack_distance(key: int) -> np.float32:
    return bitcast(np.int32((key >> 32) - _EXPONENT_BIAS))


def unpack_keys(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the nodes and distances of an array of keys."""
    return unpack_node.py_func(keys), ((keys >> 32) - _EXPONENT_BIAS).astype(np.int32).view(np.float32)


@inlined
def clear_pool(pool: Pointer, size: int) -> None:
    for i in range(size + POOL_PADDING):
        pool[i] = EMPTY


@intrinsic
def insert_sorted(_: Any, keys: Any, size: Any, key: Any) -> Any:
    """Insert ``key`` into ``size`` sorted keys and drop the last. ``size`` is rounded up to ``KEYS_PER_REGISTER``.

    Branchless: ``keys[i] = max(keys[i - 1], min(keys[i], key))``. The keys are compared as doubles, which sort like
    their bits, since AVX2 has no minimum of 64-bit integers.
    """

    def generate(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> None:
        count = KEYS_PER_REGISTER
        block_type = Vector(ir.DoubleType(), count)
        new_keys = broadcast_scalar(builder, builder.bitcast(args[2], ir.DoubleType()), count)
        previous_block = cgutils.alloca_once_value(builder, block_type([0.0] * count))
        with cgutils.for_range(builder, builder.udiv(builder.add(args[1], I64(count - 1)), I64(count))) as loop:
            emit_unroll_barrier(builder)
            block = emit_load(builder, args[0], block_type, loop.index)
            shifted = shuffle_vectors(builder, builder.load(previous_block), block, range(count - 1, 2 * count - 1))
            minimum = builder.select(builder.fcmp_ordered("<", block, new_keys), block, new_keys)
            merged = builder.select(builder.fcmp_ordered(">", shifted, minimum), shifted, minimum)
            emit_store(builder, merged, args[0], loop.index)
            builder.store(block, previous_block)

    return types.void(keys, types.int64, types.int64), generate


@intrinsic
def _find_first_odd(_: Any, keys: Any) -> Any:
    """Return the position of the first odd key among ``KEYS_PER_SCAN``, or ``KEYS_PER_SCAN`` if all are even."""

    def generate(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        count, flags = KEYS_PER_REGISTER, I64(1 << KEYS_PER_SCAN)
        for step in range(KEYS_PER_SCAN // count):  # one register at a time, or LLVM would merge them with shuffles
            block = emit_load(builder, args[0], Vector(I64, count), I64(step))
            odd_mask = builder.bitcast(builder.trunc(block, Vector(ir.IntType(1), count)), ir.IntType(count))
            flags = builder.or_(flags, builder.shl(builder.zext(odd_mask, I64), I64(step * count)))
        return builder.cttz(flags, cgutils.true_bit)

    return types.int64(keys), generate


@inlined
def find_first_open(pool: Pointer, size: int) -> int:
    """Return the position of the nearest open candidate, or −1."""
    position, step = 0, KEYS_PER_SCAN
    while step == KEYS_PER_SCAN and position < size:
        step = _find_first_odd(get_pointer(pool, position))
        position += step
    return position if position < size and pool[position] != EMPTY else -1
