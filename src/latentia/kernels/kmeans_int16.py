"""A first ranking of centres in 16-bit integers, which x86 multiplies twice as fast as float32.

Rows and centres are scaled to a length of at most `_REACH` and rounded, two columns to an int32.
A key is then |c|^2 - 2 x.c as an integer, with the centre's index in its lowest bits, so minima
alone find the three nearest centres. Rounding moves a key by at most about sqrt(d) * `_REACH`.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from latentia.data.types import Array
from latentia.kernels.blocks import ROWS, STRIDE, gather, prefetch
from latentia.kernels.compiler import part, unsigned
from latentia.kernels.simd import (
    PAIRWISE,
    Vector,
    address,
    broadcast,
    emit_fma,
    fma,
    instruction,
    load_pair,
    repeat_first_lane,
    splat_pair,
    store,
)
from latentia.kernels.tiles import HEIGHT, PAIR_BYTES, SHORT, short_tile, tile

# The origin; the centres; their squared lengths about the origin, then the greatest length; panels
# of `HEIGHT` rounded centres, by pair of columns; each centre's part of a key; lines of integers.
Rounded = tuple[Array, Array, Array, Array, Array, Array]

_REACH = 32000.0  # a key is within 1.5 times its square, which an int32 holds
_STRIP = PAIR_BYTES // 4  # rows in a tile
_MAX_KEY = np.iinfo(np.int32).max
_LEAST_COLUMNS, _LEAST_CENTRES, _LEAST_WORK = 10, 24, 2e7  # under these, rounding gains nothing


def rounded_centres(X: Array, centres: Array) -> Rounded | None:
    """The centres rounded and laid out for `rank_roughly`, or None where rounding would not pay."""
    k, d = centres.shape
    if not PAIRWISE or d < _LEAST_COLUMNS or k < _LEAST_CENTRES or k * X.size < _LEAST_WORK:
        return None
    if not np.abs(centres).max() < 1e15:
        return None
    origin = centres.mean(axis=0).astype(X.dtype)
    centred = centres - origin
    squares = np.einsum("ja,ja->j", centred, centred)
    if (longest := np.sqrt(squares.max())) < 1e-15:
        return None
    integers = np.zeros((k + -k % HEIGHT, d + d % 2), np.int16)
    integers[:k, :d] = np.rint(centred * (-_REACH / longest))
    panels = integers.view(np.int32).reshape(-1, HEIGHT, (d + 1) // 2).transpose(0, 2, 1).ravel()
    buffer = np.zeros((d // 2 + 5) * STRIDE, np.int32)
    lines = buffer[-buffer.ctypes.data % 64 // 4 :]
    bases = np.full(len(integers), _MAX_KEY, np.int32)
    return origin, centres, np.append(squares, longest), panels, bases, lines


@instruction
def _packed(_: Any, low: Any, high: Any, scale: Any) -> Any:
    """Scale and round two vectors, and pack them as the low and high halves of int32 lanes."""
    bits = low.dtype.bitwidth
    packed = Vector(types.int32, low.lanes)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        factor = broadcast(context, builder, values[2], scale, low)
        lanes = low.lanes
        integer = ir.VectorType(ir.IntType(bits), lanes)
        pairs = context.get_value_type(packed)
        rounder = factor.type([1.5 * 2.0 ** (23 if bits == 32 else 52)] * lanes)
        sums = (builder.bitcast(emit_fma(builder, x, factor, rounder), integer) for x in values[:2])
        first, second = (builder.trunc(value, pairs) for value in sums)
        first = builder.and_(first, pairs([0xFFFF] * lanes))
        return builder.or_(first, builder.shl(second, pairs([16] * lanes)))

    return packed(low, high, scale), emit


@instruction
def _three_least(_: Any, products: Any, bases: Any, first: Any, span: Any, least: Any) -> Any:
    """Bring the three least keys up to date with the products of the centres from `first` on."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = products.dtype
        keys = list(cgutils.unpack_tuple(builder, values[4]))
        mask = broadcast(context, builder, builder.neg(values[3]), types.intp, vector)
        for t, product in enumerate(cgutils.unpack_tuple(builder, values[0])):
            number = builder.add(values[2], values[2].type(t))
            base = builder.load(address(context, builder, bases, values[1], number, 1), align=4)
            key = builder.add(
                builder.and_(product, mask), repeat_first_lane(builder, base, vector.lanes)
            )
            for place, current in enumerate(keys):
                is_less = builder.icmp_signed("<", key, current)
                keys[place] = builder.select(is_less, key, current)
                key = builder.select(is_less, current, key)
        return context.make_tuple(builder, least, keys)

    return least(products, bases, types.intp, types.intp, least), emit


@part
def _round_block(d: int, block: Array, longest: float, lines: Array) -> float:
    """Round a block into `lines`, and return the scale. Squared lengths follow the block's ones."""
    real = block.dtype.type
    step = PAIR_BYTES // block.itemsize
    precision = np.finfo(block.dtype)
    for i in range(0, ROWS, step):
        square = splat_pair(real(precision.tiny / precision.eps))
        for a in range(d):
            x = load_pair(block, a * STRIDE + i)
            square = fma(x, x, square)
        store(block, (d + 1) * STRIDE + i, square)
    top = real(longest * longest)
    for i in range(ROWS):
        top = block[(d + 1) * STRIDE + i] if block[(d + 1) * STRIDE + i] > top else top
    scale = real(_REACH / np.sqrt(top))
    for a in range(0, d, 2):
        for i in range(0, ROWS, step):
            low = load_pair(block, a * STRIDE + i)
            high = load_pair(block, (a + 1) * STRIDE + i)
            store(lines, a // 2 * STRIDE + i, _packed(low, high, scale))
    return float(scale)


@part
def _least_keys(X: Array, starts: Array, span: int, rounded: Rounded) -> None:
    """Write each row's three least keys after the lines of its columns.

    Rows in doubt are scattered in memory, so the next block's are prefetched between the tiles.
    """
    _, centres, _, panels, bases, lines = rounded
    k = len(centres)
    half = (X.shape[1] + 1) // 2
    n_tiled = (k + SHORT - 1) // HEIGHT * HEIGHT
    prefetched = ROWS
    per_tile = _STRIP * HEIGHT // n_tiled + 1
    for i in range(0, ROWS, _STRIP):
        far = splat_pair(np.int32(_MAX_KEY))
        least = far, far, far
        for j in range(0, n_tiled, HEIGHT):
            for at in range(prefetched, min(prefetched + per_tile, ROWS + i + _STRIP)):
                prefetch(X, starts[unsigned(at)])
                prefetch(X, starts[unsigned(at)] + X.shape[1] - 1)
            prefetched = min(prefetched + per_tile, ROWS + i + _STRIP)
            products = tile(lines, (i, STRIDE), panels, (j * half, HEIGHT, 1), half)
            least = _three_least(products, bases, j, span, least)
        for j in range(n_tiled, k, SHORT):
            last_products = short_tile(
                lines, (i, STRIDE), panels, (n_tiled * (half - 1) + j, HEIGHT, 1), half
            )
            least = _three_least(last_products, bases, j, span, least)
        store(lines, half * STRIDE + i, least[0])
        store(lines, (half + 1) * STRIDE + i, least[1])
        store(lines, (half + 2) * STRIDE + i, least[2])


@part
def rank_roughly(
    X: Array, starts: Array, block: Array, rounded: Rounded, labels: Array, bounds: Array
) -> None:
    """Write each row's two best centres to two lines of `labels`, and three lines of `bounds`.

    These are an upper bound on the distance to the first centre, a lower bound on the distance to
    the second, and a lower bound on the distance to any other.
    """
    origin, centres, squares, _, bases, lines = rounded
    gather(X, starts, origin, block)
    k, d = centres.shape
    half = (d + 1) // 2
    longest = squares[k]
    span = 2
    while span <= k:
        span *= 2
    key_scale = 2 * longest / (_REACH * _round_block(d, block, longest, lines))
    for j in range(k):
        bases[j] = np.intp(squares[j] * (1 / key_scale)) & -span | j
    _least_keys(X, starts, span, rounded)
    precision = np.finfo(block.dtype)
    error = precision.eps * (d + 6)
    slack = (
        key_scale * (np.sqrt(d) * _REACH + d + 2 * span + 256) + 2 * precision.tiny / precision.eps
    )
    for rank in range(3):
        keys = (half + rank) * STRIDE
        sign = 1.0 if rank == 0 else -1.0
        for i in range(ROWS):
            key = lines[unsigned(keys + i)]
            square = block[unsigned((d + 1) * STRIDE + i)]
            square = square * (1 + sign * error) + (key_scale * key + sign * slack)
            bounds[unsigned(rank * ROWS + i)] = np.sqrt(square)
    for i in range(ROWS):
        labels[i] = lines[unsigned(half * STRIDE + i)] & (span - 1)
        labels[ROWS + i] = lines[unsigned((half + 1) * STRIDE + i)] & (span - 1)
