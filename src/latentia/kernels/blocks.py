"""Blocks: `ROWS` rows of the data, transposed into L1 so that a vector holds one column.

A block is a flat array of lines, `STRIDE` apart. A line holds one value for each of the block's
rows: a column of the data, or a component's log joint or posterior.

Overruns are ruled out here. Kernels read the user's array only through `gather`, with row numbers
that exist, and run their vectors over blocks, which are always whole: a short last block repeats
its last row, with weight zero.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from latentia.data.types import Array
from latentia.kernels.compiler import part, unsigned
from latentia.kernels.simd import BYTES, address, cell, instruction
from latentia.kernels.transpose import transposed

ROWS = 128  # a multiple of every wide vector; 16 columns and 16 components fill a 32 KiB L1
STRIDE = ROWS + 16  # from one column to the next; not a power of two, or they share cache sets
_AHEAD_BYTES = 2**14  # about what memory delivers while one fetch is on its way


@part
def padded(size: int, multiple: int) -> int:
    """`size` rounded up to a multiple."""
    return (size + multiple - 1) // multiple * multiple


@instruction
def _transpose(_: Any, X: Any, starts: Any, origin: Any, column: Any, block: Any, at: Any) -> Any:
    """Move a square of X, one register a side, into the block. `starts` are its rows' offsets."""
    lanes = BYTES * 8 // block.dtype.bitwidth

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def read(which: int, index: Any, count: int) -> Any:
            kind = signature.args[which]
            pointer = address(context, builder, kind, values[which], index, count)
            return builder.load(pointer, align=4)

        column = values[3]
        at = values[5]
        integer = values[3].type
        centre = read(2, column, lanes)
        rows = []
        for i in range(lanes):
            start = builder.extract_element(read(1, builder.add(at, integer(i)), 1), integer(0))
            row = read(0, builder.add(start, column), lanes)
            row = row if X.dtype == block.dtype else builder.fpext(row, centre.type)
            rows.append(builder.fsub(row, centre))
        for a, row in enumerate(transposed(builder, rows)):
            index = builder.add(builder.mul(builder.add(column, integer(a)), integer(STRIDE)), at)
            builder.store(row, address(context, builder, block, values[4], index, lanes), align=4)

    signature = types.void(X, starts, origin, types.intp, block, types.intp)
    return (signature, emit) if X.is_c_contig and origin.dtype == block.dtype else None


@instruction
def prefetch(_: Any, X: Any, index: Any) -> Any:
    """Fetch the cache line of a flat index without waiting for it. The index may be past the end."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        data = context.make_array(X)(context, builder, values[0]).data
        integer = ir.IntType(32)
        pointer = ir.IntType(8).as_pointer()
        kind = ir.FunctionType(ir.VoidType(), [pointer, integer, integer, integer])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        line = builder.bitcast(builder.gep(data, [values[1]]), pointer)
        # The three flags ask for a read, into L2, of data.
        builder.call(function, [line, integer(0), integer(2), integer(1)])

    return types.void(X, types.intp), emit


@part
def gather(X: Array, starts: Array, origin: Array, block: Array) -> None:
    """Set block[a, i] = X.flat[starts[i] + a] - origin[a], for the `ROWS` row offsets in `starts`."""
    d = X.shape[1]
    lanes = BYTES // block.itemsize
    if d >= lanes:
        for i in range(0, ROWS, lanes):
            # The processor does not foresee reads down the columns, so fetch adjacent rows ahead.
            are_adjacent = starts[i + lanes - 1] - starts[i] == (lanes - 1) * d
            ahead = starts[i] + max(lanes * d, _AHEAD_BYTES // X.itemsize)
            for a in range(0, d, lanes):  # the last square overlaps the one before it
                for at in range(0, lanes * lanes if are_adjacent else 0, 64 // X.itemsize):
                    prefetch(X, ahead + a * lanes + at)
                _transpose(X, starts, origin, min(a, d - lanes), block, i)
    else:
        for a in range(d):
            centre = origin[a]
            for i in range(ROWS):
                block[unsigned(a * STRIDE + i)] = cell(X, starts[i] + a) - centre


@part
def gather_run(X: Array, first: int, origin: Array, starts: Array, block: Array) -> int:
    """Gather the rows from `first` on, and return how many of the block's rows are real."""
    n, d = X.shape
    for i in range(ROWS):
        starts[i] = min(first + i, n - 1) * d
    gather(X, starts, origin, block)
    return int(min(ROWS, n - first))


@part
def read_run(values: Array, first: int, count: int, block: Array, at: int) -> None:
    """Copy `count` values into one line of a block, and zero the rest of the line."""
    for i in range(count):
        block[unsigned(at + i)] = values[unsigned(first + i)]
    for i in range(count, ROWS):
        block[unsigned(at + i)] = 0.0


@part
def read_table(table: Array, first: int, count: int, block: Array) -> None:
    """Copy part of a (k, n) table into a block."""
    for j in range(table.shape[0]):
        read_run(table[j], first, count, block, j * STRIDE)


@part
def write_table(block: Array, first: int, count: int, table: Array) -> None:
    """Copy a block back into a (k, n) table."""
    for j in range(table.shape[0]):
        for i in range(count):
            table[j, unsigned(first + i)] = block[unsigned(j * STRIDE + i)]
