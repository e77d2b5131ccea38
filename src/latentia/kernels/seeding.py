"""Greedy k-means++ seeding (Arthur and Vassilvitskii, 2007): each seed is the best of a few draws."""

import numpy as np

from latentia.data.types import Array
from latentia.kernels.arrays import empty, zeros
from latentia.kernels.blocks import ROWS, STRIDE, gather_run, padded, read_run
from latentia.kernels.compiler import kernel, part, unsigned
from latentia.kernels.simd import WIDE, fma, load_wide, smaller, splat_wide, store, total


@part
def _draw(weights: Array, closest: Array, block_sums: Array, fraction: float) -> int:
    """The row at `fraction` of the total of weight times distance; `block_sums` sums it by block."""
    remaining = 0.0
    for block_sum in block_sums:
        remaining += block_sum * fraction
    block = 0
    while block < block_sums.size - 1 and remaining >= block_sums[block]:
        remaining = remaining - block_sums[block]
        block = block + 1
    row = block * ROWS
    last = min(block * ROWS + ROWS, weights.size) - 1
    while row < last and remaining >= weights[row] * closest[row]:
        remaining = remaining - weights[row] * closest[row]
        row = row + 1
    return row


@kernel
def add_seeds(X: Array, weights: Array, draws: Array, closest: Array) -> Array:
    """Choose one row of complete data for each row of `draws`, which are uniform in [0, 1).

    `closest` holds each row's squared distance to the seeds so far, and is kept up to date.
    """
    (n, d), (seeds, trials) = X.shape, draws.shape
    size = padded(n, ROWS)
    blocks = size // ROWS
    starts = zeros(ROWS, np.intp)
    block = zeros(d * STRIDE)
    origin, row_weights = zeros(d), zeros(ROWS)
    current, candidates = zeros(ROWS), zeros(trials, np.intp)
    distances, block_sums = zeros(trials * size), zeros(trials * blocks)
    chosen = empty(seeds, np.intp)
    best = 0
    for i in range(n):
        block_sums[i // ROWS] += weights[i] * closest[i]
    for seed in range(seeds):
        best_sums = block_sums[best * blocks : (best + 1) * blocks]
        for t in range(trials):
            candidates[t] = _draw(weights, closest, best_sums, draws[seed, t])
        for first in range(0, n, ROWS):
            count = gather_run(X, first, origin, starts, block)
            read_run(weights, first, count, row_weights, 0)
            read_run(closest, first, count, current, 0)
            for t in range(trials):
                block_sum = splat_wide(0.0)
                row = unsigned(candidates[t])
                for i in range(0, ROWS, WIDE):
                    squares = splat_wide(0.0)
                    for a in range(d):
                        difference = load_wide(block, a * STRIDE + i) - X[row, a]
                        squares = fma(difference, difference, squares)
                    squares = smaller(squares, load_wide(current, i))
                    store(distances, t * size + first + i, squares)
                    block_sum = fma(squares, load_wide(row_weights, i), block_sum)
                block_sums[t * blocks + first // ROWS] = total(block_sum)
        least = np.inf
        for t in range(trials):
            potential = 0.0
            for b in range(blocks):
                potential += block_sums[t * blocks + b]
            if potential < least:
                best, least = t, potential
        chosen[seed] = candidates[best]
        for i in range(n):
            closest[i] = distances[unsigned(best * size + i)]
    return chosen
