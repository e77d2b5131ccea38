"""Passes of Gaussian components over rows with missing cells.

Given its other cells, a row's m missing cells M are Gaussian with precision P[M, M], where P is the
component's. So a row costs one m by m inverse, with a component in each lane, and nothing is kept
for each pattern. With the conditional means filled in, the kernels for complete rows do the rest:
p(observed) = p(observed, means) / p(means | observed).
"""

import math

import numpy as np

from latentia.data.types import Array
from latentia.kernels.arrays import empty, zeros
from latentia.kernels.blocks import ROWS, STRIDE, gather_run, padded, read_table
from latentia.kernels.compiler import kernel, part, unsigned
from latentia.kernels.constants import Moments
from latentia.kernels.mahalanobis import distance_block, whitened_origin
from latentia.kernels.moments import add_block, new_block, new_workspace, unpack
from latentia.kernels.simd import LANES, fma, lanes_less, load, log, lowest_bit, splat, store

_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)

# Precisions and centred means with the component last; then the block's missing cells: each row's count
# and columns, and each missing cell's place in the block and conditional means; then working space.
Missing = tuple[Array, Array, Array, Array, Array, Array, Array, Array]


@part
def _new_missing(origin: Array, means: Array, whiten: Array) -> Missing:
    """The components' precisions and centred means, with the buffers that `_condition` fills."""
    k, d = means.shape
    width = padded(k, LANES)
    entries = d if whiten.ndim == 2 else d * d
    precisions, centres = zeros(entries * width), zeros(d * width)
    for lane in range(width):
        j = min(lane, k - 1)
        for a in range(d):
            centres[a * width + lane] = means[j, a] - origin[a]
            if whiten.ndim == 2:
                precisions[a * width + lane] = whiten[j, a] * whiten[j, a]
            else:
                for b in range(a + 1):
                    value = 0.0
                    for c in range(a, d):
                        value += whiten[j, c, a] * whiten[j, c, b]
                    precisions[(a * d + b) * width + lane] = value
                    precisions[(b * d + a) * width + lane] = value
    counts = empty(ROWS, np.intp)
    columns = empty(ROWS * d, np.intp)
    positions = empty(ROWS * d, np.intp)
    fills = empty(ROWS * d * width)
    inverse = zeros(entries * LANES)
    vectors = zeros(2 * d * LANES)
    return precisions, centres, counts, columns, positions, fills, inverse, vectors


@part
def _invert(inverse: Array, m: int) -> object:
    """Invert m by m positive definite matrices in place, one in each lane; return log determinants."""
    log_determinant = splat(0.0)
    for p in range(m):
        pivot = load(inverse, (p * m + p) * LANES)
        log_determinant = log_determinant + log(pivot)
        reciprocal = 1.0 / pivot
        store(inverse, (p * m + p) * LANES, splat(1.0))
        for c in range(p * m, p * m + m):
            store(inverse, c * LANES, load(inverse, c * LANES) * reciprocal)
        for r in range(m):
            if r != p:
                factor = 0.0 - load(inverse, (r * m + p) * LANES)
                store(inverse, (r * m + p) * LANES, splat(0.0))
                for c in range(m):
                    at = (r * m + c) * LANES
                    store(
                        inverse,
                        at,
                        fma(factor, load(inverse, (p * m + c) * LANES), load(inverse, at)),
                    )
    return log_determinant


@part
def _condition(
    block: Array, whiten: Array, missing: Missing, by_row: Array, covariances: Array
) -> int:
    """Find the block's missing cells and their conditional means; return how many there are.

    `by_row` has a line of components for each row. If `covariances` is empty, the lines receive
    -log p(means | observed). Otherwise they weigh the conditional covariances, which are added to it.
    """
    precisions, centres, counts, columns, positions, fills, inverse, vectors = missing
    d = whiten.shape[1]
    width = padded(whiten.shape[0], LANES)
    n_missing = 0
    for i in range(ROWS):
        counts[i] = 0
    for a in range(d):
        for first in range(0, ROWS, LANES):
            bits = lanes_less(load(block, a * STRIDE + first), np.inf) ^ (2**LANES - 1)
            while bits:
                row = unsigned(first + lowest_bit(bits))
                columns[unsigned(row * d + counts[row])] = a
                counts[row] = counts[row] + 1
                bits = bits & (bits - 1)
    for i in range(ROWS):
        m = counts[i]
        base = i * d
        for h in range(m):
            positions[unsigned(n_missing + h)] = columns[unsigned(base + h)] * STRIDE + i
        for lane in range(0, width, LANES):
            log_determinant = splat(0.0)
            weight = load(by_row, i * width + lane)
            if whiten.ndim == 2:
                for h in range(m):
                    at = columns[unsigned(base + h)] * width + lane
                    store(fills, (n_missing + h) * width + lane, load(centres, at))
                    if covariances.size:
                        store(
                            covariances, at, load(covariances, at) + weight / load(precisions, at)
                        )
                    else:
                        log_determinant = log_determinant + log(load(precisions, at))
            elif m:
                for b in range(d):
                    store(
                        vectors,
                        b * LANES,
                        load(centres, b * width + lane) - block[unsigned(b * STRIDE + i)],
                    )
                for h in range(m):
                    store(vectors, columns[unsigned(base + h)] * LANES, splat(0.0))
                for h in range(m):
                    line = columns[unsigned(base + h)] * d * width + lane
                    information = splat(0.0)
                    for b in range(d):
                        information = fma(
                            load(precisions, line + b * width),
                            load(vectors, b * LANES),
                            information,
                        )
                    store(vectors, (d + h) * LANES, information)
                    for g in range(m):
                        at = line + columns[unsigned(base + g)] * width
                        store(inverse, (h * m + g) * LANES, load(precisions, at))
                log_determinant = _invert(inverse, m)
                for h in range(m):
                    a = columns[unsigned(base + h)]
                    mean = load(centres, a * width + lane)
                    for g in range(m):
                        covariance = load(inverse, (h * m + g) * LANES)
                        mean = fma(covariance, load(vectors, (d + g) * LANES), mean)
                        if covariances.size:
                            at = (a * d + columns[unsigned(base + g)]) * width + lane
                            store(covariances, at, fma(weight, covariance, load(covariances, at)))
                    store(fills, (n_missing + h) * width + lane, mean)
            store(by_row, i * width + lane, fma(log_determinant, -0.5, m * _HALF_LOG_TWO_PI))
        n_missing += m
    return n_missing


@part
def _fill(block: Array, missing: Missing, n_missing: int, j: int, width: int) -> None:
    """Write component j's conditional means into the block's missing cells."""
    positions, fills = missing[4], missing[5]
    for h in range(n_missing):
        block[unsigned(positions[h])] = fills[unsigned(h * width + j)]


@kernel
def add_distances(
    X: Array,
    origin: Array,
    means: Array,
    whiten: Array,
    factor: float,
    constants: Array,
    table: Array,
    corrections: Array,
) -> None:
    """Do as `gaussian.add_distances` does, over each row's observed cells.

    What turns a complete row's log density into the marginal one is added to `corrections`.
    """
    n, d = X.shape
    k = means.shape[0]
    starts = zeros(ROWS, np.intp)
    block = new_block(d)
    out = zeros(k * STRIDE)
    offsets, missing = whitened_origin(origin, means, whiten), _new_missing(origin, means, whiten)
    width = padded(k, LANES)
    by_row = zeros(ROWS * width)
    for first in range(0, n, ROWS):
        count = gather_run(X, first, origin, starts, block)
        n_missing = _condition(block, whiten, missing, by_row, by_row[:0])
        for j in range(k):
            _fill(block, missing, n_missing, j, width)
            distance_block(block, offsets, whiten, (j, j + 1), factor, constants, out)
            for i in range(count):
                table[j, unsigned(first + i)] += out[unsigned(j * STRIDE + i)]
                corrections[j, unsigned(first + i)] += by_row[unsigned(i * width + j)]


@kernel
def weighted_moments(
    X: Array, table: Array, posterior: Array, origin: Array, means: Array, whiten: Array
) -> Moments:
    """The expected moments: `table` weights the conditional means, and `posterior` their covariances."""
    n, d = X.shape
    k = means.shape[0]
    starts = zeros(ROWS, np.intp)
    block = new_block(d)
    weight_block = zeros(k * STRIDE)
    workspace, missing = new_workspace(origin, means, whiten), _new_missing(origin, means, whiten)
    width = padded(k, LANES)
    by_row = zeros(ROWS * width)
    covariances = zeros(missing[0].size)
    for first in range(0, n, ROWS):
        count = gather_run(X, first, origin, starts, block)
        read_table(table, first, count, weight_block)
        for j in range(k):
            for i in range(ROWS):
                weight = posterior[j, unsigned(first + i)] if i < count else 0.0
                by_row[unsigned(i * width + j)] = weight
        n_missing = _condition(block, whiten, missing, by_row, covariances)
        for j in range(k):
            _fill(block, missing, n_missing, j, width)
            add_block(block, weight_block, j * STRIDE, j, whiten, workspace)
    moments = unpack(workspace, whiten)
    second = moments[2].reshape(moments[2].size)
    for j in range(k):
        for entry in range(second.size // k):
            second[j * (second.size // k) + entry] += covariances[entry * width + j]
    return moments


@kernel
def impute(X: Array, posterior: Array, origin: Array, means: Array, whiten: Array) -> Array:
    """Each missing cell's expected value under the posterior; other cells are left at `origin`."""
    n, d = X.shape
    k = means.shape[0]
    starts = zeros(ROWS, np.intp)
    block = new_block(d)
    missing = _new_missing(origin, means, whiten)
    width = padded(k, LANES)
    filled = empty((n, d))
    by_row = zeros(ROWS * width)
    for first in range(0, n, ROWS):
        count = gather_run(X, first, origin, starts, block)
        for i in range(count):
            for a in range(d):
                filled[first + i, a] = origin[a]
        for h in range(_condition(block, whiten, missing, by_row, by_row[:0])):
            a, i = divmod(missing[4][h], STRIDE)
            for j in range(k if i < count else 0):
                filled[first + i, a] += posterior[j, first + i] * missing[5][h * width + j]
    return filled
