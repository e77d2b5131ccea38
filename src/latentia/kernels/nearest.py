"""The nearest centre of each row in a block, exactly.

The fast path ranks centres by the expanded distance |c|^2 - 2 x.c in the data's own precision.
That form cancels, so each row gets an error bound; a row whose two best centres are within it, or
that has a missing cell, is measured again in float64 by differences. Ties go to the first centre.
"""

import numpy as np

from latentia.data.types import Array
from latentia.kernels.blocks import ROWS, STRIDE, aligned, gather, padded
from latentia.kernels.compiler import part, signed, unsigned
from latentia.kernels.simd import (
    WIDE,
    WIDE_BYTES,
    fma,
    if_less,
    larger,
    load_wide,
    smaller,
    splat_wide,
    sqrt,
    store,
)

# origin, -2 * centred centres, their squared norms, float64 centres by column, a block, distances
Ranking = tuple[Array, Array, Array, Array, Array, Array]


@part
def new_ranking(X: Array, centres: Array) -> Ranking:
    k, d = centres.shape
    tiled, wide = padded(k, signed(4)), padded(k, signed(WIDE))
    origin, doubled = aligned(d, X.dtype), aligned(tiled * d, X.dtype)
    norms, columns = aligned(tiled, X.dtype), aligned(d * wide, np.float64)
    for j in range(k):
        for a in range(d):
            origin[a] += centres[j, a] / k
    for j in range(tiled):
        norm = 0.0 if j < k else np.inf
        for a in range(d if j < k else 0):
            centred = centres[j, a] - origin[a]
            doubled[j * d + a], columns[a * wide + j] = -2 * centred, centres[j, a]
            norm += centred * centred
        norms[j] = norm
    block = aligned((d + 3) * STRIDE, X.dtype)
    return origin, doubled, norms, columns, block, aligned(wide, np.float64)


@part
def _rank_block(d: int, ranking: Ranking) -> None:
    """Write three lines after the block's columns: the best centre, and bounds on two distances.

    The tile is 4 centres by one wide vector of rows.
    """
    _, doubled, norms, _, block, _ = ranking
    real = block.dtype.type
    precision = np.finfo(block.dtype)
    error, least = real(precision.eps * (d + 6)), real(precision.tiny / precision.eps)
    for i in range(0, ROWS, WIDE_BYTES // block.itemsize):
        best = second = splat_wide(real(np.inf))
        index = square = splat_wide(real(0))
        for j in range(0, norms.size, 4):
            p, q = splat_wide(norms[unsigned(j)]), splat_wide(norms[unsigned(j + 1)])
            r, s = splat_wide(norms[unsigned(j + 2)]), splat_wide(norms[unsigned(j + 3)])
            for a in range(d):
                x, at = load_wide(block, a * STRIDE + i), j * d + a
                p, q = fma(doubled[unsigned(at)], x, p), fma(doubled[unsigned(at + d)], x, q)
                r = fma(doubled[unsigned(at + 2 * d)], x, r)
                s = fma(doubled[unsigned(at + 3 * d)], x, s)
            second, index = smaller(larger(p, best), second), if_less(p, best, j, index)
            best = smaller(p, best)
            second, index = smaller(larger(q, best), second), if_less(q, best, j + 1, index)
            best = smaller(q, best)
            second, index = smaller(larger(r, best), second), if_less(r, best, j + 2, index)
            best = smaller(r, best)
            second, index = smaller(larger(s, best), second), if_less(s, best, j + 3, index)
            best = smaller(s, best)
        for a in range(d):
            x = load_wide(block, a * STRIDE + i)
            square = fma(x, x, square)
        # Rounding is under error/2 (|x| + |c|)^2, and |c| <= |x| + distance.
        slack = fma(4 * error, square, least)
        store(block, d * STRIDE + i, index)
        store(block, (d + 1) * STRIDE + i, sqrt(fma(best + square, 1 + 2 * error, slack)))
        store(block, (d + 2) * STRIDE + i, sqrt((second + square) * (1 - 2 * error) - slack))


@part
def measure_row(X: Array, row: int, ranking: Ranking) -> Array:
    """One row's squared distances to all centres, one in each lane, over the cells that it has."""
    columns, distances = ranking[3], ranking[5]
    for j in range(0, distances.size, WIDE):
        squares = splat_wide(0.0)
        for a in range(X.shape[1]):
            if not np.isnan(X[row, a]):
                difference = load_wide(columns, a * distances.size + j) - X[row, a]
                squares = fma(difference, difference, squares)
        store(distances, j, squares)
    return distances


@part
def _rank_exactly(X: Array, row: int, k: int, ranking: Ranking) -> tuple[int, float, float]:
    distances, index, best, second = measure_row(X, row, ranking), 0, np.inf, np.inf
    for j in range(k):
        second = min(second, max(best, distances[j]))
        if distances[j] < best:
            index, best = j, distances[j]
    return index, np.sqrt(best) * (1 + 1e-12), np.sqrt(second) * (1 - 1e-12)


@part
def rank_rows(
    X: Array, starts: Array, count: int, k: int, ranking: Ranking, labels: Array, bounds: Array
) -> None:
    """Rank the first `count` rows of `starts`, which are offsets into X.

    bounds[i] is at least row i's distance to its centre, and bounds[ROWS + i] at most its
    distance to any other.
    """
    d, block = X.shape[1], ranking[4]
    for i in range(count, ROWS):
        starts[i] = starts[0]
    gather(X, starts, ranking[0], block)
    _rank_block(d, ranking)
    for i in range(ROWS):
        labels[i] = block[unsigned(d * STRIDE + i)]
        bounds[i] = block[unsigned((d + 1) * STRIDE + i)]
        bounds[ROWS + i] = block[unsigned((d + 2) * STRIDE + i)]
    for i in range(count):
        if not bounds[i] < bounds[ROWS + i] < np.inf:
            labels[i], bounds[i], bounds[ROWS + i] = _rank_exactly(X, starts[i] // d, k, ranking)
