"""Helpers that the GPU's kernels share.

X is (n, d), contiguous and complete. `weights` is (n,), or None for ones. Arithmetic is float64,
about an origin inside the data. Each program keeps sums of its own, which are added in a fixed order
afterwards, so a pass repeats bit for bit. BN, BK, BD and BF are a tile's numbers of rows,
components or centres, columns and features.
"""

from typing import TypeAlias

import triton
import triton.language as tl

Tile: TypeAlias = tl.tensor  # a pointer, a number or a block of them, inside a kernel

PROGRAMS = 528  # four for each multiprocessor of an H100; a constant, so that any card adds alike
INFINITY = tl.constexpr(float("inf"))


def side(size: int, most: int = 64) -> int:
    """The side of a tile for `tl.dot`, which takes powers of two from 16."""
    return min(most, max(16, 1 << (size - 1).bit_length()))


@triton.jit
def cells_at(X: Tile, origin: Tile, rows: Tile, columns: Tile, n: Tile, D: tl.constexpr) -> Tile:
    """Load cells less the origin. Past the last row they are finite, and past the last column 0."""
    cells = tl.load(X + rows.to(tl.int64) * D + columns, (rows < n) & (columns < D), 0.0)
    return cells.to(tl.float64) - tl.load(origin + columns, columns < D, 0.0)


@triton.jit
def weights_at(weights: Tile, rows: Tile, n: Tile) -> Tile:
    """Load the rows' weights. They are 0 past the last row, which keeps the padding out of every sum."""
    return (rows < n).to(tl.float64) if weights is None else tl.load(weights + rows, rows < n, 0.0)


@triton.jit
def add_product(total: Tile, first: Tile, second: Tile) -> Tile:
    return tl.dot(first, second, total, input_precision="ieee", out_dtype=tl.float64)


@triton.jit
def least_of(values: Tile, numbers: Tile, axis: tl.constexpr) -> Tile:
    """The least value, and the first of the numbers that have it."""
    least = tl.min(values, axis)
    return least, tl.min(tl.where(values == tl.expand_dims(least, axis), numbers, 2**31 - 1), axis)
