"""Machine instructions and pointer operations that Numba does not expose. None checks bounds."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from linkpred.runtime.jit import intrinsic, kernel

PREFETCH_DISTANCE = 6  # in loop iterations
I8, I32, I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)


def emit_call(builder: ir.IRBuilder, name: str, return_type: ir.Type, *args: ir.Value, **options: Any) -> ir.Value:
    """Call the LLVM intrinsic ``llvm.<name>``."""
    signature = ir.FunctionType(return_type, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}"), args, **options)


def emit_load(builder: ir.IRBuilder, pointer: ir.Value, value_type: ir.Type, index: ir.Value | None = None) -> ir.Value:
    """Load ``pointer[index]``, unaligned, with ``pointer`` cast to ``value_type``."""
    return builder.load(builder.gep(builder.bitcast(pointer, value_type.as_pointer()), [index or I64(0)]), align=1)


def emit_prefetch(builder: ir.IRBuilder, pointer: ir.Value) -> None:
    options = I32(0), I32(3), I32(1)  # for reading, into all cache levels, as data
    emit_call(builder, "prefetch.p0", ir.VoidType(), builder.bitcast(pointer, I8.as_pointer()), *options)


def _emit_address(context: Any, builder: ir.IRBuilder, base_type: Any, base: ir.Value, offset: ir.Value) -> ir.Value:
    """Return the address ``offset`` elements after ``base``, which is a pointer or a contiguous array."""
    if isinstance(base_type, types.Array):
        base = context.make_array(base_type)(context, builder, base).data
    return builder.gep(base, [offset])


@intrinsic
def get_pointer(_: Any, base: Any, index: Any) -> Any:
    """Return a pointer to ``base[index]``: an element of a vector or a pointer, or a row of a C-ordered matrix."""

    def generate(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        offset = args[1]
        if isinstance(base, types.Array) and base.ndim == 2:
            shape = context.make_array(base)(context, builder, args[0]).shape
            offset = builder.mul(offset, builder.extract_value(shape, 1))
        return _emit_address(context, builder, base, args[0], offset)

    return types.CPointer(base.dtype)(base, types.int64), generate


@intrinsic
def prefetch(_: Any, base: Any, offset: Any) -> Any:
    """Start loading the cache line of the element at the flat ``offset`` of an array or a pointer."""

    def generate(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> None:
        emit_prefetch(builder, _emit_address(context, builder, base, *args))

    return types.void(base, types.int64), generate


@intrinsic
def load_uint64(_: Any, array: Any, offset: Any) -> Any:
    """Return the eight bytes that start at ``array[offset]`` as a little-endian integer."""

    def generate(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        return emit_load(builder, _emit_address(context, builder, array, *args), I64)

    return types.uint64(array, types.int64), generate


@intrinsic
def count_bits(_: Any, mask: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, _, args: builder.ctpop(*args)


@kernel
def find_lowest_bit(mask: int) -> int:
    return count_bits(~mask & (mask - 1))


@intrinsic
def bitcast(_: Any, value: Any) -> Any:
    """Reinterpret a float32 as an int32, or the reverse. Numba's ``view`` stalls on a store and a load."""
    return_type = types.int32 if value == types.float32 else types.float32

    def generate(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        return builder.bitcast(args[0], context.get_value_type(return_type))

    return return_type(value), generate


@intrinsic
def call_function_pointer(_: Any, address: Any, a: Any, b: Any, c: Any) -> Any:
    """Call the C function ``double(double, double, double)`` at ``address``."""

    def generate(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        function_type = ir.FunctionType(ir.DoubleType(), [ir.DoubleType()] * 3)
        return builder.call(builder.inttoptr(args[0], function_type.as_pointer()), args[1:])

    return types.float64(types.int64, types.float64, types.float64, types.float64), generate
