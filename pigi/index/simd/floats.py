"""SIMD arithmetic on the float32 vectors."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from linkpred.runtime.intrinsics import I32, I64, emit_call, emit_load, emit_prefetch
from linkpred.runtime.jit import intrinsic
from pigi.index.simd.intrinsics import CACHE_LINE, F32, Vector, broadcast_scalar, emit_store, emit_unroll_barrier

FLOATS_PER_LINE = CACHE_LINE // 4
PROJECTION_BLOCK = 32  # output coordinates per call of multiply_block


@intrinsic
def multiply_block(_: Any, weights: Any, row_count: Any, matrix: Any, out: Any) -> Any:
    """Compute ``out = weights @ matrix``. ``matrix`` has an even ``row_count`` and ``PROJECTION_BLOCK`` columns."""

    def generate(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> None:
        weights, row_count, matrix, out = args
        row_type, name = Vector(F32, PROJECTION_BLOCK), f"fmuladd.v{PROJECTION_BLOCK}f32"
        totals = [cgutils.alloca_once_value(builder, row_type(None)) for _ in range(2)]  # two hide the FMA's latency
        with cgutils.for_range(builder, builder.udiv(row_count, I64(2))) as loop:
            for parity, total in enumerate(totals):
                row = builder.add(builder.add(loop.index, loop.index), I64(parity))
                weight = broadcast_scalar(builder, emit_load(builder, weights, F32, row), PROJECTION_BLOCK)
                values = emit_load(builder, matrix, row_type, row)
                builder.store(emit_call(builder, name, row_type, weight, values, builder.load(total)), total)
        emit_store(builder, builder.fadd(*map(builder.load, totals)), out)

    return types.void(weights, types.int64, matrix, out), generate


@intrinsic
def compute_squared_distance(_: Any, first: Any, second: Any, dimension: Any, scale: Any, next_vector: Any) -> Any:
    """Return ``|scale * (first - second)|²``, and prefetch one cache line of ``next_vector`` per line that is read.

    ``scale`` keeps the squares of very large and very small values within the range of a float32.
    """

    def generate(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        *vectors, dimension, scale, next_vector = args
        count, suffix = FLOATS_PER_LINE, f"v{FLOATS_PER_LINE}f32"
        line_type, scales = Vector(F32, count), broadcast_scalar(builder, scale, count)
        total, remainder = cgutils.alloca_once_value(builder, line_type(None)), builder.urem(dimension, I64(count))

        def accumulate_line(start: ir.Value, load_line: Callable[[ir.Value], ir.Value]) -> None:
            emit_prefetch(builder, builder.gep(next_vector, [start]))
            lines = (load_line(builder.gep(vector, [start])) for vector in vectors)
            deltas = builder.fmul(builder.fsub(*lines), scales)
            builder.store(
                emit_call(builder, f"fmuladd.{suffix}", line_type, deltas, deltas, builder.load(total)), total
            )

        def load_masked(line: ir.Value) -> ir.Value:
            limits = broadcast_scalar(builder, builder.trunc(remainder, I32), count)
            mask = builder.icmp_signed("<", Vector(I32, count)(list(range(count))), limits)
            return emit_call(builder, f"masked.load.{suffix}.p0", line_type, line, I32(4), mask, line_type(None))

        aligned_length = builder.sub(dimension, remainder)
        with cgutils.for_range_slice(builder, I64(0), aligned_length, I64(count)) as (start, _):
            emit_unroll_barrier(builder)
            accumulate_line(start, lambda line: emit_load(builder, line, line_type))
        with builder.if_then(builder.icmp_unsigned("!=", remainder, I64(0))):
            accumulate_line(aligned_length, load_masked)
        return emit_call(
            builder, f"vector.reduce.fadd.{suffix}", F32, F32(0), builder.load(total), fastmath=["reassoc"]
        )

    return types.float32(first, second, types.int64, types.float32, next_vector), generate
