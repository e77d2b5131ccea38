"""The inner loop of a matrix product, with its sums held in registers.

A tile is `HEIGHT` by 2 registers: 24 of the 32 that AVX-512 and NEON have, and 12 of AVX2's 16.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from latentia.kernels.simd import (
    BYTES,
    PAIRWISE,
    REGISTERS,
    Vector,
    address,
    emit_fma,
    instruction,
    repeat_first_lane,
)

HEIGHT = 3 * REGISTERS // 8
SHORT = HEIGHT // 3  # height of the smaller tile that takes the remainder
PAIR_BYTES = 2 * BYTES


def _emit_pairwise(builder: Any, a: Any, b: Any, sums: Any) -> Any:
    """Add to `sums` the products of the 16-bit halves of each int32 lane, over two registers."""
    lanes = BYTES // 4
    integer = ir.IntType(32)
    register = ir.VectorType(integer, lanes)
    halves = ir.VectorType(ir.IntType(16), 2 * lanes)
    signature = ir.FunctionType(register, [halves, halves])
    results = []
    multiply = cgutils.get_or_insert_function(builder.module, signature, f"llvm.x86.{PAIRWISE}")
    for first in (0, lanes):
        picks = register(list(range(first, first + lanes)))
        x, y, total = (builder.shuffle_vector(value, value, picks) for value in (a, b, sums))
        product = builder.call(multiply, [builder.bitcast(x, halves), builder.bitcast(y, halves)])
        results.append(builder.add(total, product))
    return builder.shuffle_vector(*results, sums.type(list(range(2 * lanes))))


def _product(height: int, size: int) -> Callable[..., Any]:
    """Define the instruction that computes a tile of `height` vectors, each of `size` bytes."""

    def product(_: Any, vectors: Any, along: Any, scalars: Any, across: Any, count: Any) -> Any:
        """A tuple of `height` vectors. The t-th is the sum over s < count of a vector times a scalar.

        `along` is (first, step), for the vector at `vectors[first + s * step]`. `across` is
        (first, step, spacing), for `scalars[first + s * step + t * spacing]`. An int32 is a
        pair of 16-bit numbers, and the product of two is their dot product.
        """
        multiply_add = _emit_pairwise if vectors.dtype == types.int32 else emit_fma
        vector = Vector(vectors.dtype, size * 8 // vectors.dtype.bitwidth)
        tile = types.UniTuple(vector, height)

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            def flat_index(which: int, s: Any) -> Any:
                first, step, *_ = cgutils.unpack_tuple(builder, values[which])
                return builder.add(first, builder.mul(s, step))

            def read(which: int, index: Any, lanes: int) -> Any:
                kind = signature.args[which]
                pointer = address(context, builder, kind, values[which], index, lanes)
                return builder.load(pointer, align=4)

            zero = context.get_value_type(vector)(None)
            spacing = builder.extract_value(values[3], 2)
            sums = [cgutils.alloca_once_value(builder, zero) for _ in range(height)]
            with cgutils.for_range(builder, values[4]) as loop:
                x = read(0, flat_index(1, loop.index), vector.lanes)
                start = flat_index(3, loop.index)
                for t, total in enumerate(sums):
                    scalar = read(2, builder.add(start, builder.mul(spacing.type(t), spacing)), 1)
                    factor = repeat_first_lane(builder, scalar, vector.lanes)
                    builder.store(multiply_add(builder, factor, x, builder.load(total)), total)
            return context.make_tuple(builder, tile, [builder.load(total) for total in sums])

        along, across = types.UniTuple(types.intp, 2), types.UniTuple(types.intp, 3)
        fits = vectors.is_c_contig and scalars.is_c_contig and vectors.dtype == scalars.dtype
        return (tile(vectors, along, scalars, across, types.intp), emit) if fits else None

    return instruction(product)


tile = _product(HEIGHT, PAIR_BYTES)
short_tile = _product(SHORT, PAIR_BYTES)
narrow_tile = _product(HEIGHT, BYTES)
