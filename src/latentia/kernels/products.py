"""Moments of all components at once, as one matrix product: posteriors times products of columns.

The components share the products, so these moments are about the common origin. That is about
twice as fast as `moments`, where most posteriors are above zero and the origin is near every mean.
"""

import functools

import numpy as np

from latentia.data.types import Array
from latentia.kernels.blocks import ROWS, STRIDE, aligned, padded
from latentia.kernels.compiler import part, signed
from latentia.kernels.simd import (
    LANES,
    WIDE,
    count_bits,
    lanes_less,
    load,
    load_pair,
    load_wide,
    store,
)
from latentia.kernels.tiles import HEIGHT, narrow_tile, tile
from latentia.kernels.transpose import turn_square

Products = tuple[Array, Array, Array]  # sums by pair and component, lines of products, posteriors

_PAIR = 2 * LANES
_NEAR = 32.0  # deviations from the origin to a mean; the moments lose the square of it, 3 digits
_LEAST_PAIRS, _LEAST_WORK = 20, 4e6  # of columns, and of multiply-adds; under these it gains little
_HELD = 0.3  # of a block's posteriors: with fewer above zero, it is quicker to skip the zeros


def column_pairs(n: int, origin: Array, means: Array, whiten: Array) -> Array | None:
    """The (a, b) of each product, where column d is the ones; None if the product would not pay."""
    k, d = means.shape
    count = 2 * d + 1 if whiten.ndim == 2 else (d + 1) * (d + 2) // 2
    if count < _LEAST_PAIRS or n * k * count < _LEAST_WORK or k < 0.6 * (k + -k % LANES):
        return None
    inverse_deviations = whiten if whiten.ndim == 2 else np.diagonal(whiten, axis1=1, axis2=2)
    if not np.abs((means - origin) * inverse_deviations).max() < _NEAR:
        return None
    return _pairs(d, whiten.ndim == 2)


@functools.lru_cache(4)
def _pairs(d: int, is_diagonal: bool) -> Array:
    """The last d + 1 are the first moments and the mass."""
    second = np.tile(np.arange(d), (2, 1)) if is_diagonal else np.tril_indices(d)
    first = np.full(d + 1, d), np.arange(d + 1)
    return np.hstack([second, first]).T.astype(np.intp, order="C")


@part
def new_products(k: int, pairs: Array) -> Products:
    sums = aligned(padded(len(pairs), signed(HEIGHT)) * padded(k, signed(LANES)), np.float64)
    by_row = aligned(ROWS * padded(k, signed(_PAIR)), np.float64)
    return sums, aligned(HEIGHT * STRIDE, np.float64), by_row


@part
def add_products(block: Array, posterior: Array, k: int, pairs: Array, products: Products) -> bool:
    """Add a block, unless most of its posteriors are zero. They need whole vectors of lines."""
    sums, lines, by_row = products
    width = padded(k, signed(LANES))
    held = 0
    for j in range(k):
        for i in range(0, ROWS, WIDE):
            held += count_bits(lanes_less(0.0, load_wide(posterior, j * STRIDE + i)))
    if held < _HELD * ROWS * width:
        return False
    for j in range(0, width, LANES):  # into panels of rows by two vectors of components
        for i in range(0, ROWS, LANES):
            to = (j & -_PAIR) * ROWS + i * _PAIR + (j & LANES)
            turn_square(posterior, j * STRIDE + i, STRIDE, by_row, to, _PAIR)
    for first in range(0, len(pairs), HEIGHT):
        for t in range(min(HEIGHT, len(pairs) - first)):
            a, b = pairs[first + t, 0] * STRIDE, pairs[first + t, 1] * STRIDE
            for i in range(0, ROWS, WIDE):
                store(lines, t * STRIDE + i, load_wide(block, a + i) * load_wide(block, b + i))
        for j in range(0, width, _PAIR):
            at = first * width + j
            panel = (j * ROWS, _PAIR)
            if j + _PAIR <= width:
                for two in tile(by_row, panel, lines, (0, 1, STRIDE), ROWS):
                    store(sums, at, load_pair(sums, at) + two)
                    at += width
            else:
                for one in narrow_tile(by_row, panel, lines, (0, 1, STRIDE), ROWS):
                    store(sums, at, load(sums, at) + one)
                    at += width
    return True


@part
def merge(
    sums: Array, pairs: Array, origin: Array, means: Array, mass: Array, first: Array, second: Array
) -> None:
    """Move the sums to the components' means, and add them to the moments."""
    k, d = means.shape
    width = padded(k, signed(LANES))
    seconds = len(pairs) - d - 1
    for j in range(k):
        weight = sums[(seconds + d) * width + j]
        mass[j] += weight
        for a in range(d):
            first[j, a] += sums[(seconds + a) * width + j] - weight * (means[j, a] - origin[a])
        for pair in range(seconds):
            a, b = pairs[pair, 0], pairs[pair, 1]
            u, v = means[j, a] - origin[a], means[j, b] - origin[b]
            cross = v * sums[(seconds + a) * width + j] + u * sums[(seconds + b) * width + j]
            moved = sums[pair * width + j] - cross + weight * u * v
            if second.ndim == 2:
                second[j, a] += moved
            else:
                second[j, a, b] = second[j, b, a] = second[j, a, b] + moved
