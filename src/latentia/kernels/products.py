"""Moments of all components at once, as one matrix product: posteriors times products of columns.

The components share the products, so these moments are about the common origin. That is about
twice as fast as `moments`, where most posteriors are above zero and the origin is near every mean.
"""

import functools

import numpy as np

from latentia.data.types import Array
from latentia.kernels.arrays import zeros
from latentia.kernels.blocks import ROWS, STRIDE, padded
from latentia.kernels.compiler import part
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
from latentia.kernels.transpose import transpose_square

Products = tuple[Array, Array, Array]  # sums by pair and component, lines of products, posteriors

_PAIR = 2 * LANES
# The most standard deviations from the origin to a mean. The moments lose its square, 3 digits.
_MAX_MEAN_DISTANCE = 32.0
_MIN_PAIRS, _MIN_WORK = 20, 4e6  # column pairs and multiply-adds; fewer gain little
_MIN_NONZERO_SHARE = 0.3  # with fewer of a block's posteriors above zero, skipping zeros is quicker


def column_pairs(n: int, origin: Array, means: Array, whiten: Array) -> Array | None:
    """The columns (a, b) of each product, where column d is the ones; None if this method does not suit."""
    k, d = means.shape
    count = 2 * d + 1 if whiten.ndim == 2 else (d + 1) * (d + 2) // 2
    if count < _MIN_PAIRS or n * k * count < _MIN_WORK or k < 0.6 * (k + -k % LANES):
        return None
    inverse_deviations = whiten if whiten.ndim == 2 else np.diagonal(whiten, axis1=1, axis2=2)
    if not np.abs((means - origin) * inverse_deviations).max() < _MAX_MEAN_DISTANCE:
        return None
    return _pairs(d, whiten.ndim == 2)


@functools.lru_cache(4)
def _pairs(d: int, is_diagonal: bool) -> Array:
    """The column pairs of the second moments, then the d + 1 of the first moments and the mass."""
    second = np.tile(np.arange(d), (2, 1)) if is_diagonal else np.tril_indices(d)
    first = np.full(d + 1, d), np.arange(d + 1)
    return np.hstack([second, first]).T.astype(np.intp, order="C")


@part
def new_products(k: int, pairs: Array) -> Products:
    sums = zeros(padded(len(pairs), HEIGHT) * padded(k, LANES))
    by_row = zeros(ROWS * padded(k, _PAIR))
    return sums, zeros(HEIGHT * STRIDE), by_row


@part
def add_products(block: Array, posterior: Array, k: int, pairs: Array, products: Products) -> bool:
    """Add a block to the sums, unless most of its posteriors are zero. Return whether it was added.

    The lines of `posterior` must be padded to a multiple of `LANES`.
    """
    sums, lines, by_row = products
    width = padded(k, LANES)
    n_nonzero = 0
    for j in range(k):
        for i in range(0, ROWS, WIDE):
            n_nonzero += count_bits(lanes_less(0.0, load_wide(posterior, j * STRIDE + i)))
    if n_nonzero < _MIN_NONZERO_SHARE * ROWS * width:
        return False
    for j in range(0, width, LANES):  # into panels of rows by two vectors of components
        for i in range(0, ROWS, LANES):
            to = (j & -_PAIR) * ROWS + i * _PAIR + (j & LANES)
            transpose_square(posterior, j * STRIDE + i, STRIDE, by_row, to, _PAIR)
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
    """Recentre the sums on the components' means, and add them to the moments."""
    k, d = means.shape
    width = padded(k, LANES)
    n_second = len(pairs) - d - 1
    for j in range(k):
        weight = sums[(n_second + d) * width + j]
        mass[j] += weight
        for a in range(d):
            first[j, a] += sums[(n_second + a) * width + j] - weight * (means[j, a] - origin[a])
        for pair in range(n_second):
            a, b = pairs[pair, 0], pairs[pair, 1]
            u, v = means[j, a] - origin[a], means[j, b] - origin[b]
            cross = v * sums[(n_second + a) * width + j] + u * sums[(n_second + b) * width + j]
            moved = sums[pair * width + j] - cross + weight * u * v
            if second.ndim == 2:
                second[j, a] += moved
            else:
                second[j, a, b] = second[j, b, a] = second[j, a, b] + moved
