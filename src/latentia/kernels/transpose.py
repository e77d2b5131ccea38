"""Transposing in registers, which is several times faster than moving cells one by one."""

from typing import Any

from llvmlite import ir
from numba import types

from latentia.kernels.simd import LANES, address, instruction


def transposed(builder: Any, rows: list[Any]) -> list[Any]:
    """Emit the transpose of a square of vectors, which takes log2(lanes) perfect shuffles."""
    lanes = len(rows)

    def zipped(a: Any, b: Any, half: int) -> Any:
        order = [half * lanes // 2 + i // 2 + i % 2 * lanes for i in range(lanes)]
        return builder.shuffle_vector(a, b, ir.VectorType(ir.IntType(32), lanes)(order))

    for _ in range(lanes.bit_length() - 1):
        rows = [zipped(rows[i // 2], rows[(i + lanes) // 2], i % 2) for i in range(lanes)]
    return rows


@instruction
def transpose_square(
    _: Any, source: Any, at: Any, step: Any, target: Any, to: Any, stride: Any
) -> Any:
    """Transpose a square of side `LANES`: target[to + b * stride + a] = source[at + a * step + b]."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def line(which: int, i: int) -> Any:
            array, first, apart = values[which : which + 3]
            index = builder.add(first, builder.mul(apart, apart.type(i)))
            return address(context, builder, signature.args[which], array, index, LANES)

        rows = [builder.load(line(0, i), align=8) for i in range(LANES)]
        for i, row in enumerate(transposed(builder, rows)):
            builder.store(row, line(3, i), align=8)

    fits = all(array.is_c_contig and array.dtype == types.float64 for array in (source, target))
    signature = types.void(source, types.intp, types.intp, target, types.intp, types.intp)
    return (signature, emit) if fits else None
