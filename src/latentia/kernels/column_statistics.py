"""One pass that describes each column."""

import numpy as np

from latentia.data.types import Array
from latentia.kernels.blocks import ROWS, STRIDE, aligned, gather_run, read_run
from latentia.kernels.compiler import kernel, signed
from latentia.kernels.simd import LANES, fma, if_less, larger, load, smaller, store


@kernel
def describe(X: Array, weights: Array, origin: Array) -> Array:
    """(6, d, lanes), about `origin`: weight seen, missing cells, sum, sum of squares, least, greatest."""
    n, d = X.shape
    starts = aligned(ROWS, np.intp)
    block = aligned(d * STRIDE, np.float64)
    line = d * LANES
    row_weights = aligned(ROWS, np.float64)
    found = aligned(6 * line, np.float64)
    for at in range(line):
        found[4 * line + at] = np.inf
        found[5 * line + at] = -np.inf
    for first in range(0, n, ROWS):
        count = gather_run(X, first, origin, starts, block)
        read_run(weights, first, count, row_weights, signed(0))
        for a in range(d):
            at = a * LANES
            seen = load(found, at)
            missing = load(found, line + at)
            sums, squares = load(found, 2 * line + at), load(found, 3 * line + at)
            least, greatest = load(found, 4 * line + at), load(found, 5 * line + at)
            for i in range(0, ROWS, LANES):
                x = load(block, a * STRIDE + i)
                weight = load(row_weights, i)
                least, greatest = smaller(x, least), larger(x, greatest)
                seen = seen + if_less(x, np.inf, weight, 0.0)
                missing = missing + if_less(x, np.inf, 0.0, weight)
                x = if_less(x, np.inf, x, 0.0)
                sums = fma(weight, x, sums)
                squares = fma(weight * x, x, squares)
            store(found, at, seen)
            store(found, line + at, missing)
            store(found, 2 * line + at, sums)
            store(found, 3 * line + at, squares)
            store(found, 4 * line + at, least)
            store(found, 5 * line + at, greatest)
    return found.reshape(6, d, LANES)
