"""Kernel arguments that are unboxed once for many calls.

Numba unboxes every array of every argument on each call, which is 5% of the time of a single query.
"""

from functools import cache
from typing import Any, Self

import numpy as np
from llvmlite import ir
from numba import typeof, types
from numba.extending import NativeValue, models, register_model, typeof_impl, unbox

from linkpred.runtime.intrinsics import I64, emit_load, get_pointer
from linkpred.runtime.jit import intrinsic
from pigi.index.simd.decorators import monomorphic_entry_point
from pigi.index.simd.intrinsics import emit_store

BUFFER_BYTES = 2048


class Pinned(int):
    """The address of an unboxed value, which it keeps alive. Values of one class must have one Numba type."""

    value: Any
    _buffer: np.ndarray

    def __new__(cls, value: Any) -> Self:
        buffer = np.empty(BUFFER_BYTES, np.uint8)
        pinned = super().__new__(cls, _get_unboxer(type(value).__name__).compiled(value, buffer))
        pinned.value, pinned._buffer = value, buffer
        return pinned


class _AddressType(types.Type):
    def __init__(self, value_type: types.Type) -> None:
        self.value_type = value_type
        super().__init__(f"address of {value_type}")


register_model(_AddressType)(models.OpaqueModel)
typeof_impl.register(Pinned)(lambda pinned, _: _AddressType(typeof(pinned.value)))
unbox(_AddressType)(lambda _, pinned, converter: NativeValue(converter.pyapi.long_as_voidptr(pinned)))


@intrinsic
def load_pinned(_: Any, pinned: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        return emit_load(builder, args[0], context.get_value_type(pinned.value_type))

    return pinned.value_type(pinned), generate


@intrinsic
def _store_value(_: Any, value: Any, buffer: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        assert context.get_abi_sizeof(args[0].type) <= BUFFER_BYTES
        emit_store(builder, args[0], args[1])
        return builder.ptrtoint(args[1], I64)

    return types.uintp(value, buffer), generate


def _unbox_value(value: Any, buffer: np.ndarray) -> int:
    return _store_value(value, get_pointer(buffer, 0))


@cache
def _get_unboxer(class_name: str) -> Any:
    return monomorphic_entry_point(_unbox_value)
