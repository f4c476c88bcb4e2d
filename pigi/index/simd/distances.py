"""Squared distances between codes, for four instruction sets: AVX-512, VNNI, AVX2 and generic LLVM IR.

Distances are computed from a *query code*. For codes of 8, 16 and 32 bits it has the layout of a stored code. For 4
bits it has one byte per coordinate: those of the low nibbles, those of the high nibbles, then their sum of squares as
an int32.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from linkpred.runtime.intrinsics import I8, I32, I64, emit_call, emit_load, get_pointer, prefetch
from linkpred.runtime.jit import intrinsic
from pigi.index.simd.decorators import inlined, subroutine
from pigi.index.simd.intrinsics import (
    CACHE_LINE,
    F32,
    HAS_AVX512,
    I16,
    INSTRUCTION_SET,
    REGISTER_BYTES,
    Pointer,
    Vector,
    broadcast_scalar,
    disable_unrolling,
    emit_store,
    emit_unroll_barrier,
    shuffle_vectors,
)
from pigi.settings import MAX_DIMENSION

CHUNK_BYTES = 32  # the width of a code is a multiple of this
CODES_PER_BATCH = 4  # they share the loads of the query code and the horizontal sums
MAX_CODE_BYTES = 4 * MAX_DIMENSION
PREFETCH_BYTES = (112 if HAS_AVX512 else 32) * CACHE_LINE  # a processor drops prefetches beyond this many in flight
MAX_PREFETCH_ROWS = 32
BYTES, WORDS, SUMS, LONGS = (Vector(type_, 8 * REGISTER_BYTES // type_.width) for type_ in (I8, I16, I32, I64))
FLOATS = Vector(F32, SUMS.count)


@contextmanager
def _iterate_registers(builder: ir.IRBuilder, width: ir.Value) -> Iterator[ir.Value]:
    """Emit a loop over the byte offsets of the registers in ``width`` bytes."""
    with cgutils.for_range_slice(builder, I64(0), width, I64(REGISTER_BYTES)) as (offset, _):
        emit_unroll_barrier(builder)
        yield offset


def _create_mask(builder: ir.IRBuilder, offset: ir.Value, width: ir.Value) -> ir.Value:
    """Return the mask of a register of two chunks, which may extend past ``width``."""
    remaining_bytes = broadcast_scalar(builder, builder.sub(width, offset), LONGS.count)
    return builder.icmp_signed("<", LONGS(list(range(0, REGISTER_BYTES, 8))), remaining_bytes)


def _load_register(builder: ir.IRBuilder, pointer: ir.Value, offset: ir.Value, width: ir.Value) -> ir.Value:
    """Load a register of bytes, with zeros past ``width``."""
    address = builder.gep(pointer, [offset])
    if REGISTER_BYTES == CHUNK_BYTES:
        return emit_load(builder, address, BYTES)
    mask = _create_mask(builder, offset, width)
    return builder.bitcast(emit_call(builder, "masked.load.v8i64.p0", LONGS, address, I32(1), mask, LONGS(None)), BYTES)


def _store_register(builder: ir.IRBuilder, values: ir.Value, out: ir.Value, offset: ir.Value, width: ir.Value) -> None:
    address = builder.gep(out, [offset])
    if REGISTER_BYTES == CHUNK_BYTES:
        emit_store(builder, values, address)
    else:
        longs, mask = builder.bitcast(values, LONGS), _create_mask(builder, offset, width)
        emit_call(builder, "masked.store.v8i64.p0", ir.VoidType(), longs, address, I32(1), mask)


def _add_products(builder: ir.IRBuilder, sums: ir.Value, pairs: list[tuple[ir.Value, ir.Value]]) -> ir.Value:
    """Add the elementwise products of ``pairs`` of registers to ``sums``.

    A pair is int16 × int16, or non-negative int8 × int8. In the second case, the sum over ``pairs`` of two adjacent
    products must fit an int16.
    """
    operand_type = pairs[0][0].type
    if INSTRUCTION_SET == "generic":
        for pair in pairs:
            products = builder.mul(*(builder.sext(operand, Vector(I32, operand_type.count)) for operand in pair))
            for start in range(0, operand_type.count, SUMS.count):
                sums = builder.add(sums, shuffle_vectors(builder, products, products, range(start, start + SUMS.count)))
        return sums
    if operand_type == WORDS:
        name = "x86.avx512.pmaddw.d.512" if HAS_AVX512 else "x86.avx2.pmadd.wd"
        return builder.add(sums, emit_call(builder, name, SUMS, *pairs[0]))
    if INSTRUCTION_SET == "avx2":
        products = reduce(builder.add, (emit_call(builder, "x86.avx2.pmadd.ub.sw", WORDS, *pair) for pair in pairs))
        return _add_products(builder, sums, [(products, WORDS([1] * WORDS.count))])
    for pair in pairs:
        sums = emit_call(builder, f"x86.avx512.vpdpbusd.{8 * REGISTER_BYTES}", SUMS, sums, *pair)
    return sums


def _add_squares(builder: ir.IRBuilder, sums: ir.Value, values: ir.Value) -> ir.Value:
    """Add the squares of a register of int16, or of int8 above −128."""
    if values.type == BYTES:
        values = emit_call(builder, f"abs.v{REGISTER_BYTES}i8", BYTES, values, cgutils.false_bit)
    return _add_products(builder, sums, [(values, values)])


def _unpack_nibbles(builder: ir.IRBuilder, code: ir.Value) -> list[ir.Value]:
    """Return level / 2 for the low nibbles of a 4-bit code, and for the high nibbles."""
    high_nibbles = builder.lshr(builder.bitcast(code, WORDS), WORDS([3] * WORDS.count))  # x86 cannot shift bytes
    parts = builder.add(code, code), builder.bitcast(high_nibbles, BYTES)
    return [builder.and_(part, BYTES([15 << 1] * REGISTER_BYTES)) for part in parts]


def _add_register(builder: ir.IRBuilder, bits: int, sums: ir.Value, code: ir.Value, query: list[ir.Value]) -> ir.Value:
    """Add the terms of one register of ``code`` to ``sums``. ``quantization/codes.py`` describes the layouts."""
    if bits == 4:  # (2h − q)² = 4h(h − q) + q²; the caller applies the factor and adds the sum of q²
        parts = zip(_unpack_nibbles(builder, code), query, strict=True)
        return _add_products(builder, sums, [(levels, builder.sub(levels, part)) for levels, part in parts])
    if bits == 8:
        return _add_squares(builder, sums, builder.sub(code, *query))
    if bits == 16:  # summed as floats, since an int32 would overflow
        deltas = builder.sub(*(builder.bitcast(operand, WORDS) for operand in (code, *query)))
        return builder.fadd(sums, builder.sitofp(_add_squares(builder, SUMS(None), deltas), FLOATS))
    deltas = builder.fsub(*(builder.bitcast(operand, FLOATS) for operand in (code, *query)))
    return emit_call(builder, f"fmuladd.v{FLOATS.count}f32", FLOATS, deltas, deltas, sums)


def _emit_squared_norm(builder: ir.IRBuilder, query_code: ir.Value, count: ir.Value) -> None:
    sums = cgutils.alloca_once_value(builder, SUMS(None))
    with _iterate_registers(builder, count) as offset:
        values = _load_register(builder, query_code, offset, count)
        builder.store(_add_squares(builder, builder.load(sums), values), sums)
    total = emit_call(builder, f"vector.reduce.add.v{SUMS.count}i32", I32, builder.load(sums))
    emit_store(builder, total, builder.gep(query_code, [count]))


@intrinsic
def append_squared_norm(_: Any, query_code: Any, count: Any) -> Any:
    """Complete a 4-bit query code whose ``count`` coordinates are written."""
    return types.void(query_code, types.int64), lambda context, builder, _, args: _emit_squared_norm(builder, *args)


@intrinsic
def expand_code(_: Any, bits: Any, code: Any, width: Any, query_code: Any) -> Any:
    """Write the query code that is at distance 0 from the stored ``code``."""

    def generate(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> None:
        bits, code, width, query_code = args
        with builder.if_else(builder.icmp_signed("==", bits, I64(4))) as (if_packed, otherwise):
            with if_packed:
                with _iterate_registers(builder, width) as offset:
                    nibbles = _unpack_nibbles(builder, _load_register(builder, code, offset, width))
                    for levels, part in zip(nibbles, (query_code, builder.gep(query_code, [width])), strict=True):
                        _store_register(builder, builder.add(levels, levels), part, offset, width)
                _emit_squared_norm(builder, query_code, builder.add(width, width))
            with otherwise, _iterate_registers(builder, width) as offset:
                _store_register(builder, _load_register(builder, code, offset, width), query_code, offset, width)

    return types.void(types.int64, code, types.int64, query_code), generate


def _sum_horizontally(builder: ir.IRBuilder, registers: list[ir.Value]) -> ir.Value:
    """Return the sums of four registers as one vector."""
    add, count = builder.add if registers[0].type == SUMS else builder.fadd, SUMS.count

    def add_shuffled(first: ir.Value, second: ir.Value, positions: Any, shift: int) -> ir.Value:
        shifted_positions = [position + shift for position in positions]
        return add(*(shuffle_vectors(builder, first, second, mask) for mask in (positions, shifted_positions)))

    interleave_elements, interleave_pairs = (
        [start + position for start in range(0, count, 4) for position in pattern]
        for pattern in ([0, count, 1, count + 1], [0, 1, count, count + 1])
    )
    pair_sums = (add_shuffled(registers[i], registers[i + 1], interleave_elements, 2) for i in (0, 2))
    sums = add_shuffled(next(pair_sums), next(pair_sums), interleave_pairs, 2)
    while (count := sums.type.count // 2) >= CODES_PER_BATCH:
        sums = add_shuffled(sums, sums, range(count), count)
    return sums


@intrinsic(prefer_literal=True)
def _compute_batch(_: Any, bits: Any, codes: Any, query_code: Any, width: Any, out: Any) -> Any:
    """Write the squared distances from ``query_code`` to a tuple of four codes."""
    code_bits = bits.literal_value

    def generate(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> None:
        _, codes, query_code, width, out = args
        codes, sum_type = cgutils.unpack_tuple(builder, codes), FLOATS if code_bits >= 16 else SUMS
        totals = [cgutils.alloca_once_value(builder, sum_type(None)) for _ in codes]
        parts = [query_code, builder.gep(query_code, [width])] if code_bits == 4 else [query_code]
        with _iterate_registers(builder, width) as offset:
            query = [_load_register(builder, part, offset, width) for part in parts]
            for code, total in zip(codes, totals, strict=True):
                register = _load_register(builder, code, offset, width)
                builder.store(_add_register(builder, code_bits, builder.load(total), register, query), total)
        sums = _sum_horizontally(builder, [builder.load(total) for total in totals])
        if code_bits == 4:
            squared_norm = emit_load(builder, builder.gep(parts[1], [width]), I32)
            sums = builder.mul(sums, sums.type([4] * CODES_PER_BATCH))
            sums = builder.add(sums, broadcast_scalar(builder, squared_norm, CODES_PER_BATCH))
        emit_store(builder, sums if code_bits >= 16 else builder.sitofp(sums, Vector(F32, CODES_PER_BATCH)), out)

    return types.void(bits, codes, query_code, types.int64, out), generate


@inlined
def get_prefetch_distance(width: int) -> int:
    """Return how many rows of ``width`` bytes to prefetch ahead."""
    return min(PREFETCH_BYTES // width + (width > PREFETCH_BYTES), MAX_PREFETCH_ROWS)


@inlined
def _get_batch(codes: Pointer, width: int, nodes: Pointer, start: int, count: int) -> tuple[Pointer, ...]:
    """Return the codes of four nodes from ``start``, repeating the last of the ``count`` nodes if necessary."""
    return (
        get_pointer(codes, width * nodes[start]),
        get_pointer(codes, width * nodes[min(start + 1, count - 1)]),
        get_pointer(codes, width * nodes[min(start + 2, count - 1)]),
        get_pointer(codes, width * nodes[min(start + 3, count - 1)]),
    )


@subroutine
def compute_code_distances(
    bits: int, codes: Pointer, width: int, query_code: Pointer, nodes: Pointer, count: int, queued: int, out: Pointer
) -> None:
    """Write the squared distances to the first ``count`` of ``nodes``, and prefetch codes among the first ``queued``.

    ``out`` must have capacity for ``count + CODES_PER_BATCH - 1`` values.
    """
    lookahead = max(get_prefetch_distance(width), CODES_PER_BATCH)
    for i in range(0, count, CODES_PER_BATCH):
        if i + lookahead < queued:
            a, b, c, d = _get_batch(codes, width, nodes, i + lookahead, queued)
            for offset in range(0, width, CACHE_LINE):
                disable_unrolling()
                prefetch(a, offset), prefetch(b, offset), prefetch(c, offset), prefetch(d, offset)
        batch = _get_batch(codes, width, nodes, i, count)
        if bits == 4:
            _compute_batch(4, batch, query_code, width, get_pointer(out, i))
        elif bits == 8:
            _compute_batch(8, batch, query_code, width, get_pointer(out, i))
        elif bits == 16:
            _compute_batch(16, batch, query_code, width, get_pointer(out, i))
        else:
            _compute_batch(32, batch, query_code, width, get_pointer(out, i))
