"""Summary statistics of each column, in one pass."""

import numpy as np

from latentia.data.types import Array
from latentia.kernels.arrays import zeros
from latentia.kernels.blocks import ROWS, STRIDE, gather_run, read_run
from latentia.kernels.compiler import kernel
from latentia.kernels.simd import LANES, fma, if_less, larger, load, smaller, store


@kernel
def describe(X: Array, weights: Array, origin: Array) -> Array:
    """Six statistics of each column less `origin`, as (6, d, lanes), to be reduced over the lanes.

    They are the observed weight, missing weight, sum, sum of squares, minimum and maximum.
    """
    n, d = X.shape
    starts = zeros(ROWS, np.intp)
    block = zeros(d * STRIDE)
    line = d * LANES
    row_weights = zeros(ROWS)
    stats = zeros(6 * line)
    for at in range(line):
        stats[4 * line + at] = np.inf
        stats[5 * line + at] = -np.inf
    for first in range(0, n, ROWS):
        count = gather_run(X, first, origin, starts, block)
        read_run(weights, first, count, row_weights, 0)
        for a in range(d):
            at = a * LANES
            observed = load(stats, at)
            missing = load(stats, line + at)
            sums, squares = load(stats, 2 * line + at), load(stats, 3 * line + at)
            minimum, maximum = load(stats, 4 * line + at), load(stats, 5 * line + at)
            for i in range(0, ROWS, LANES):
                x = load(block, a * STRIDE + i)
                weight = load(row_weights, i)
                minimum, maximum = smaller(x, minimum), larger(x, maximum)
                observed = observed + if_less(x, np.inf, weight, 0.0)
                missing = missing + if_less(x, np.inf, 0.0, weight)
                x = if_less(x, np.inf, x, 0.0)
                sums = fma(weight, x, sums)
                squares = fma(weight * x, x, squares)
            store(stats, at, observed)
            store(stats, line + at, missing)
            store(stats, 2 * line + at, sums)
            store(stats, 3 * line + at, squares)
            store(stats, 4 * line + at, minimum)
            store(stats, 5 * line + at, maximum)
    return stats.reshape(6, d, LANES)
