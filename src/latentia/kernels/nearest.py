"""The nearest centre of each row in a block, exactly.

The fast path ranks centres by the expanded distance |c|^2 - 2 x.c in the data's own precision.
That form cancels, so each row gets an error bound; a row whose two best centres are within it, or
that has a missing cell, is measured again in float64 by differences. Ties go to the first centre.
A large job first tries the faster ranking of `kmeans_int16`, which has bounds of its own.
"""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils

from latentia.data.types import Array
from latentia.kernels.arrays import zeros
from latentia.kernels.blocks import ROWS, STRIDE, gather, padded
from latentia.kernels.compiler import part, summing_part, unsigned
from latentia.kernels.kmeans_int16 import Rounded, rank_roughly
from latentia.kernels.simd import (
    WIDE,
    broadcast,
    emit_if_less,
    fma,
    instruction,
    load_pair,
    load_wide,
    splat_pair,
    splat_wide,
    sqrt,
    store,
)
from latentia.kernels.tiles import HEIGHT, PAIR_BYTES, SHORT, short_tile, tile

# The origin; panels of `HEIGHT` centred centres, by column, times -2 and then their squared norms;
# float64 centres by column; a block; one row's distances; a count of failures to rank in integers.
Ranking = tuple[Array, Array, Array, Array, Array, Array]

# The integer ranking fails on a block if it leaves more rows than this in doubt, as where one
# column's spread dwarfs the others'. After `_PATIENCE` failures in a row, a pass stops trying it.
_MAX_DOUBTFUL = ROWS // 16
_PATIENCE = 4


@part
def new_ranking(X: Array, centres: Array) -> Ranking:
    """The centres laid out for `rank_rows`, with its buffers."""
    k, d = centres.shape
    tiled, wide = padded(k, HEIGHT), padded(k, WIDE)
    origin = zeros(d, X.dtype)
    panels = zeros(tiled * (d + 1), X.dtype)
    columns = zeros(d * wide)
    block = zeros((d + 4) * STRIDE, X.dtype)
    for j in range(k):
        for a in range(d):
            origin[a] += centres[j, a] / k
    for j in range(tiled):
        norm = 0.0 if j < k else np.inf
        at = j + j // HEIGHT * HEIGHT * d
        for a in range(d if j < k else 0):
            centred = centres[j, a] - origin[a]
            panels[at + a * HEIGHT] = -2 * centred
            columns[a * wide + j] = centres[j, a]
            norm += centred * centred
        panels[at + d * HEIGHT] = norm
    for i in range(ROWS):
        block[d * STRIDE + i] = 1
    return origin, panels, columns, block, zeros(wide), zeros(1, np.intp)


@instruction
def _two_least(_: Any, values: Any, first: Any, least: Any) -> Any:
    """Update `least`, which is (minimum, its index, second least), with values numbered from `first`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        best, index, second = cgutils.unpack_tuple(builder, arguments[2])
        for t, value in enumerate(cgutils.unpack_tuple(builder, arguments[0])):
            worse = emit_if_less(builder, best, value, value, best)
            second = emit_if_less(builder, worse, second, worse, second)
            number = builder.add(arguments[1], arguments[1].type(t))
            candidate = broadcast(context, builder, number, types.intp, values.dtype)
            index = emit_if_less(builder, value, best, candidate, index)
            best = emit_if_less(builder, value, best, value, best)
        return context.make_tuple(builder, least, [best, index, second])

    return least(values, types.intp, least), emit


@part
def _rank_block(d: int, k: int, panels: Array, block: Array) -> None:
    """Write three lines after the block's ones: the best centre, and bounds on two distances."""
    real = block.dtype.type
    precision = np.finfo(block.dtype)
    error = real(precision.eps * (d + 6))
    tiny = real(precision.tiny / precision.eps)
    n_tiled = (k + SHORT - 1) // HEIGHT * HEIGHT
    for i in range(0, ROWS, PAIR_BYTES // block.itemsize):
        infinity = splat_pair(real(np.inf))
        square = splat_pair(real(0))
        leaders = infinity, square, infinity
        for j in range(0, n_tiled, HEIGHT):
            ranks = tile(block, (i, STRIDE), panels, (j * (d + 1), HEIGHT, 1), d + 1)
            leaders = _two_least(ranks, j, leaders)
        for j in range(n_tiled, k, SHORT):
            last_ranks = short_tile(block, (i, STRIDE), panels, (n_tiled * d + j, HEIGHT, 1), d + 1)
            leaders = _two_least(last_ranks, j, leaders)
        best, index, second = leaders
        for a in range(d):
            x = load_pair(block, a * STRIDE + i)
            square = fma(x, x, square)
        # Rounding is under error/2 (|x| + |c|)^2, and |c| <= |x| + distance.
        slack = fma(4 * error, square, tiny)
        store(block, (d + 1) * STRIDE + i, index)
        store(block, (d + 2) * STRIDE + i, sqrt(fma(best + square, 1 + 2 * error, slack)))
        store(block, (d + 3) * STRIDE + i, sqrt((second + square) * (1 - 2 * error) - slack))


@part
def measure_row(X: Array, row: int, ranking: Ranking) -> None:
    """Write one row's squared distances to all centres, over its observed cells, to the ranking."""
    columns, distances = ranking[2], ranking[4]
    for j in range(0, distances.size, WIDE):
        squares = splat_wide(0.0)
        for a in range(X.shape[1]):
            if not np.isnan(X[row, a]):
                difference = load_wide(columns, a * distances.size + j) - X[row, a]
                squares = fma(difference, difference, squares)
        store(distances, j, squares)


@part
def _rank_exactly(X: Array, row: int, k: int, ranking: Ranking) -> tuple[int, float, float]:
    """A row's nearest centre, an upper bound on its distance, and a lower bound on any other's."""
    measure_row(X, row, ranking)
    distances = ranking[4]
    index = 0
    best = np.inf
    second = np.inf
    for j in range(k):
        second = min(second, max(best, distances[j]))
        if distances[j] < best:
            index = j
            best = distances[j]
    return index, np.sqrt(best) * (1 + 1e-12), np.sqrt(second) * (1 - 1e-12)


@summing_part
def squared_distance(X: Array, i: int, centres: Array, j: int) -> float:
    square = 0.0
    for a in range(X.shape[1]):
        difference = X[i, a] - centres[j, a]
        square += difference * difference if difference == difference else 0.0
    return square


@part
def _rank_rounded(
    X: Array,
    starts: Array,
    count: int,
    block: Array,
    rounded: Rounded,
    labels: Array,
    bounds: Array,
) -> bool:
    """Rank in integers, and measure the two best where they are close. Return whether that sufficed."""
    centres = rounded[1]
    doubtful = 0
    rank_roughly(X, starts, block, rounded, labels, bounds)
    for i in range(count):
        if not bounds[i] < bounds[ROWS + i]:
            row = unsigned(starts[i] // X.shape[1])
            third = bounds[2 * ROWS + i]
            first = np.sqrt(squared_distance(X, row, centres, unsigned(labels[i])))
            second = np.sqrt(squared_distance(X, row, centres, unsigned(labels[ROWS + i])))
            if second < first:
                labels[i], first, second = labels[ROWS + i], second, first
            bounds[i] = first * (1 + 1e-12)
            bounds[ROWS + i] = second * (1 - 1e-12) if second < third else third
            doubtful += not bounds[i] < bounds[ROWS + i]
    return doubtful <= _MAX_DOUBTFUL


@part
def new_buffers() -> tuple[Array, Array, Array]:
    """New buffers for the `starts`, `labels` and `bounds` of `rank_rows`."""
    return zeros(2 * ROWS, np.intp), zeros(2 * ROWS, np.intp), zeros(3 * ROWS)


@part
def rank_rows(
    X: Array,
    starts: Array,
    count: int,
    k: int,
    ranking: Ranking,
    rounded: Rounded | None,
    labels: Array,
    bounds: Array,
) -> None:
    """Rank the first `count` rows of `starts`, which are offsets into X.

    A second line of `starts` is a hint of the rows that will come next.

    bounds[i] is at least row i's distance to its centre, and bounds[ROWS + i] at most its
    distance to any other.
    """
    d = X.shape[1]
    block = ranking[3]
    failures = ranking[5]
    is_ranked = False
    for i in range(count, ROWS):
        starts[i] = starts[0]
    if rounded is not None:  # noqa: SIM102
        if failures[0] < _PATIENCE:
            is_ranked = _rank_rounded(X, starts, count, block, rounded, labels, bounds)
            failures[0] = 0 if is_ranked else failures[0] + 1
    if not is_ranked:
        gather(X, starts, ranking[0], block)
        _rank_block(d, k, ranking[1], block)
        for i in range(ROWS):
            labels[i] = block[unsigned((d + 1) * STRIDE + i)]
            bounds[i] = block[unsigned((d + 2) * STRIDE + i)]
            bounds[ROWS + i] = block[unsigned((d + 3) * STRIDE + i)]
    for i in range(count):
        if not bounds[i] < bounds[ROWS + i] < np.inf:
            labels[i], bounds[i], bounds[ROWS + i] = _rank_exactly(X, starts[i] // d, k, ranking)
