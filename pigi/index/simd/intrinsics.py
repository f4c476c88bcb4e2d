"""The target instruction set, LLVM IR helpers for vector code, and stack allocation. Nothing here checks bounds."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target

from linkpred.runtime.intrinsics import I32, I64, emit_call
from linkpred.runtime.jit import intrinsic


def _detect_instruction_set() -> str:
    """Numba keeps a separate cache for each target processor, so kernels may depend on the result."""
    features = set(cpu_target.target_context.codegen().magic_tuple()[2].split(","))
    if {"+avx512vnni", "+avx512bw", "+avx512vl"} <= features:
        return "avx512"
    return "vnni" if "+avxvnni" in features else "avx2" if "+avx2" in features else "generic"


INSTRUCTION_SET = _detect_instruction_set()
HAS_AVX512 = INSTRUCTION_SET == "avx512"  # these processors also sustain more outstanding cache misses
REGISTER_BYTES = 64 if HAS_AVX512 else 32
CACHE_LINE = 64
I16, F32, Vector = ir.IntType(16), ir.FloatType(), ir.VectorType
Pointer = Any


def emit_store(builder: ir.IRBuilder, value: ir.Value, pointer: ir.Value, index: ir.Value | None = None) -> None:
    """Store ``pointer[index]``, unaligned, with ``pointer`` cast to the type of ``value``."""
    builder.store(value, builder.gep(builder.bitcast(pointer, value.type.as_pointer()), [index or I64(0)]), align=1)


def shuffle_vectors(builder: ir.IRBuilder, first: ir.Value, second: ir.Value, positions: Any) -> ir.Value:
    """Return the elements at ``positions`` of the concatenation of two vectors."""
    return builder.shuffle_vector(first, second, Vector(I32, len(positions))(list(positions)))


def broadcast_scalar(builder: ir.IRBuilder, value: ir.Value, count: int) -> ir.Value:
    vector = builder.insert_element(Vector(value.type, count)(None), value, I32(0))
    return shuffle_vectors(builder, vector, vector, [0] * count)


def emit_unroll_barrier(builder: ir.IRBuilder) -> None:
    """LLVM does not unroll a loop of unknown length that contains a convergent call. This one generates no code."""
    emit_call(builder, "sideeffect", ir.VoidType()).attributes.add("convergent")


@intrinsic
def disable_unrolling(_: Any) -> Any:
    """Mark the enclosing loop as short: unrolled, it would lose more to branch mispredictions than it gains."""
    return types.void(), lambda context, builder, *_: emit_unroll_barrier(builder)


@intrinsic(prefer_literal=True)
def allocate_on_stack(_: Any, dtype: Any, count: Any) -> Any:
    """Return a pointer to ``count`` (a constant) uninitialized elements, valid until the caller returns."""

    def generate(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        buffer = cgutils.alloca_once(builder, context.get_data_type(dtype.dtype), size=count.literal_value)
        buffer.align = CACHE_LINE
        return buffer

    return types.CPointer(dtype.dtype)(dtype, count), generate


@intrinsic
def cast_pointer(_: Any, pointer: Any, dtype: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        return builder.bitcast(args[0], context.get_value_type(signature.return_type))

    return types.CPointer(dtype.dtype)(pointer, dtype), generate


@intrinsic
def get_item_size(_: Any, array: Any) -> Any:
    """Return ``array.itemsize`` as a compile-time constant."""
    return types.int64(array), lambda *_: I64(array.dtype.bitwidth // 8)
