"""The inner loop of the ranker's matrix products, with all sums in vector registers."""

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils

from linkpred.runtime.jit import intrinsic

TILE_HEIGHT, TILE_WIDTH = 4, 16  # eight AVX2 registers


@intrinsic
def multiply_tile(_: Any, weights: Any, inputs: Any, rows: Any, totals: Any, unit: Any, start: Any) -> Any:
    """Add ``weights[:, rows] @ inputs[rows]`` to the tile of ``totals`` whose first entry is ``[unit, start]``.

    The matrices are contiguous float32, and the widths of ``inputs`` and ``totals`` are multiples of ``TILE_WIDTH``.
    A tile that extends below the last row computes and stores that row repeatedly.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        weights, inputs, rows, totals = (
            context.make_array(array_type)(context, builder, array)
            for array_type, array in zip(signature.args[:4], arguments, strict=False)
        )
        first_unit, start = arguments[4:]
        vector, index = ir.VectorType(ir.FloatType(), TILE_WIDTH), ir.IntType(64)
        multiply_add = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{TILE_WIDTH}f32"
        )

        def get_address(matrix: Any, row: Any, column: Any, value_type: Any) -> Any:
            offset = builder.add(builder.mul(row, builder.extract_value(matrix.shape, 1)), column)
            return builder.bitcast(builder.gep(matrix.data, [offset]), value_type.as_pointer())

        last_unit = builder.sub(builder.extract_value(weights.shape, 0), index(1))
        units = [builder.add(first_unit, index(offset)) for offset in range(TILE_HEIGHT)]
        units = [builder.select(builder.icmp_signed("<", unit, last_unit), unit, last_unit) for unit in units]
        addresses = [get_address(totals, unit, start, vector) for unit in units]
        sums = [cgutils.alloca_once_value(builder, builder.load(address, align=4)) for address in addresses]
        lane_zero = ir.Constant(ir.VectorType(ir.IntType(32), TILE_WIDTH), None)
        with cgutils.for_range(builder, rows.nitems) as loop:
            row = builder.load(builder.gep(rows.data, [loop.index]))
            values = builder.load(get_address(inputs, row, start, vector), align=4)
            for unit, total in zip(units, sums, strict=True):
                weight = builder.load(get_address(weights, unit, row, ir.FloatType()))
                weight = builder.insert_element(ir.Constant(vector, None), weight, index(0))
                factors = builder.shuffle_vector(weight, weight, lane_zero), values
                builder.store(builder.call(multiply_add, [*factors, builder.load(total)]), total)
        for address, total in zip(addresses, sums, strict=True):
            builder.store(builder.load(total), address, align=4)

    return numba.void(weights, inputs, rows, totals, numba.int64, numba.int64), generate
