"""A whole k-means search in one call, for a table that stays in cache.

Distances are measured on strips: `WIDE` rows, transposed so that a vector holds one column.
"""

from typing import Any

import numpy as np

from latentia.data.batch import read_only
from latentia.data.types import Array
from latentia.kernels.arrays import empty, zeros
from latentia.kernels.compiler import kernel, part, summing_part, unsigned
from latentia.kernels.hartigan import transfer_rows
from latentia.kernels.simd import (
    WIDE,
    cell,
    fma,
    if_less,
    larger,
    load_wide,
    smaller,
    splat_wide,
    store,
    total,
)

_TOLERANCE = 1e-4  # share of the inertia: a smaller gain ends the steps, or rejects a swap
_STEPS, _SWAP_STEPS = 30, 4  # limits on Lloyd's steps: to converge, and to judge a swap
_SWAPS_PER_CENTRE = 2  # bounds the swaps
# A swap is tried if its split lowers the inertia by this share of the rise from removing the spare
# centre. That rise shrinks to about a quarter once the remaining centres have moved.
_MIN_PROMISE = 0.1
_ROUNDING = 1e-14  # a coordinate that changes by a smaller share of itself has not moved
_EMPTY = 1e-12  # a cluster with a smaller share of the weight has only rounding errors left

# Each row's centre, and its squared distances to that one and to the next; then its squared distances
# to all the centres, and where the centres were when those were measured.
Ranks = tuple[Array, Array, Array, Array, Array]


@part
def _squares(strips: Array, first: int, centres: Array, j: int) -> Any:
    """The squared distances from the strip that begins at row `first` to one of `centres`."""
    d = centres.shape[1]
    squares = splat_wide(0.0)
    for a in range(d):
        difference = load_wide(strips, first * d + a * WIDE) - cell(centres, j * d + a)
        squares = fma(difference, difference, squares)
    return squares


@part
def _rank(strips: Array, weights: Array, centres: Array, ranks: Ranks) -> float:
    """Bring the ranks up to date, and return the inertia. Only centres that have moved are measured."""
    k, d = centres.shape
    table, measured_at = ranks[3], ranks[4]
    has_moved = empty(k, np.bool_)
    for j in range(k):
        has_moved[j] = False
        for a in range(d):
            has_moved[j] |= abs(centres[j, a] - measured_at[j, a]) > _ROUNDING * abs(centres[j, a])
        for a in range(d if has_moved[j] else 0):
            measured_at[j, a] = centres[j, a]
    inertia = splat_wide(0.0)
    for i in range(0, weights.size, WIDE):
        label, nearest, second = splat_wide(0.0), splat_wide(np.inf), splat_wide(np.inf)
        for j in range(k):
            if has_moved[j]:
                store(table, i * k + j * WIDE, _squares(strips, i, centres, j))
            squares = load_wide(table, i * k + j * WIDE)
            label = if_less(squares, nearest, j, label)
            second = smaller(larger(squares, nearest), second)
            nearest = smaller(squares, nearest)
        store(ranks[0], i, label)
        store(ranks[1], i, nearest)
        store(ranks[2], i, second)
        inertia = fma(load_wide(weights, i), nearest, inertia)
    return float(total(inertia))


@part
def _seed(X: Array, strips: Array, weights: Array, draws: Array, centres: Array) -> None:
    """Choose centres by greedy k-means++: each is the best of a row of `draws`."""
    n, d = X.shape
    cumulative, nearest = empty(n), empty(weights.size)
    for i in range(0, weights.size, WIDE):
        store(nearest, i, splat_wide(np.inf))
    for j in range(len(centres)):
        whole = 0.0
        for i in range(n):
            whole += weights[i] * (nearest[i] if j else 1.0)
            cumulative[i] = whole
        best, least = 0, np.inf
        for t in range(draws.shape[1] if j else 1):
            row, last = 0, n - 1
            while row < last:
                middle = (row + last) >> 1
                is_beyond = cumulative[middle] <= draws[j, t] * whole
                row, last = (middle + 1, last) if is_beyond else (row, middle)
            inertia = splat_wide(0.0)
            for i in range(0, weights.size, WIDE):
                squares = smaller(_squares(strips, i, X, row), load_wide(nearest, i))
                inertia = fma(load_wide(weights, i), squares, inertia)
            if total(inertia) < least:
                best, least = row, total(inertia)
        for a in range(d):
            centres[j, a] = X[best, a]
        for i in range(0, weights.size, WIDE):
            store(nearest, i, smaller(_squares(strips, i, X, best), load_wide(nearest, i)))


@part
def _add_row(X: Array, i: int, weight: float, origins: Array, sums: Array, j: int) -> None:
    """Add a row less its cluster's origin, so that a large column loses no digits, and its weight."""
    d = X.shape[1]
    for a in range(d):
        sums[j, a] += weight * (X[i, a] - origins[j, a])
    sums[j, d] += weight


@part
def _lloyd_steps(
    X: Array, strips: Array, weights: Array, centres: Array, ranks: Ranks, to_beat: float
) -> float:
    """Take Lloyd's steps, and return the inertia. They end early if that stays above `to_beat`."""
    k, d = centres.shape
    labels = ranks[0]
    sums = zeros((k, d + 1))
    origins = empty((k, d))
    for j in range(k):
        for a in range(d):
            origins[j, a] = centres[j, a]
    counted = zeros(len(X))  # the cluster in whose sums each row is
    inertia = np.inf
    for step in range(_STEPS + 1):
        before, inertia = inertia, _rank(strips, weights, centres, ranks)
        if step >= (_STEPS if inertia < to_beat else _SWAP_STEPS) or inertia >= before * (
            1 - _TOLERANCE
        ):
            break
        for i in range(len(X)):
            if not step or labels[i] != counted[i]:
                if step:
                    _add_row(X, i, -weights[i], origins, sums, unsigned(counted[i]))
                _add_row(X, i, weights[i], origins, sums, unsigned(labels[i]))
                counted[i] = labels[i]
        for j in range(k):
            for a in range(d if sums[j, d] > _EMPTY else 0):
                centres[j, a] = origins[j, a] + sums[j, a] / sums[j, d]
    return inertia


@summing_part
def _weigh_swaps(
    X: Array, weights: Array, centres: Array, ranks: Ranks, shifts: Array, worth: Array
) -> None:
    """Split every cluster in two by a few of Lloyd's steps, which begin towards its farthest row.

    `shifts` receives the way from each centre to the mean of one half. The lines of `worth` receive
    the fall in inertia from the split, the ratio of the halves' weights, and the rise in inertia from
    removing the centre.
    """
    k, d = centres.shape
    labels, nearest, second = ranks[0], ranks[1], ranks[2]
    mass, radii, borders = zeros(k), zeros(k), zeros(k)
    for j in range(k):
        worth[2, j] = 0.0
    for i in range(len(X)):
        j = unsigned(labels[i])
        mass[j] += weights[i]
        worth[2, j] += weights[i] * (second[i] - nearest[i])
        if nearest[i] >= radii[j]:
            radii[j] = nearest[i]
            for a in range(d):
                shifts[j, a] = X[i, a] - centres[j, a]
    for _ in range(_SWAP_STEPS):
        sums = zeros((k, d + 1))
        for i in range(len(X)):
            j = unsigned(labels[i])
            along = 0.0
            for a in range(d):
                along += (X[i, a] - centres[j, a]) * shifts[j, a]
            _add_row(X, i, weights[i] * (along > borders[j]), centres, sums, j)
        for c in range(k):
            half, rest = sums[c, d], mass[c] - sums[c, d]
            is_split = half > _EMPTY and rest > _EMPTY
            square = 0.0
            for a in range(d):
                shifts[c, a] = sums[c, a] / half if is_split else 0.0
                square += shifts[c, a] * shifts[c, a]
            ratio = half / rest if is_split else 0.0
            borders[c] = square * (1 - ratio) / 2
            worth[0, c], worth[1, c] = square * half * (1 + ratio), ratio


@kernel
def _search(
    X: Array, row_weights: Array, k: int, draws: Array, patience: int
) -> tuple[Array, Array, float]:
    n, d = X.shape
    size = n + -n % WIDE
    strips, weights = zeros(size * d), zeros(size)
    for i in range(n):
        weights[i] = row_weights[i]
        for a in range(d):
            strips[unsigned((i & -WIDE) * d + a * WIDE + (i & (WIDE - 1)))] = X[i, a]
    centres, best, shifts, worth = empty((k, d)), empty((k, d)), zeros((k, d)), empty((3, k))
    ranks = empty(size), empty(size), empty(size), empty(size * k), zeros((k, d))
    for j in range(k):
        ranks[4][j, 0] = np.inf
    labels = empty(n, np.intp)
    _seed(X, strips, weights, draws, centres)
    least = np.inf
    failures = 0
    for turn in range(_SWAPS_PER_CENTRE * k + patience + 1):
        inertia = _lloyd_steps(X, strips, weights, centres, ranks, least * (1 - _TOLERANCE))
        failures += 1
        if not turn or inertia < least * (1 - _TOLERANCE):
            least, failures = inertia, 0
            centres, best = best, centres
            for i in range(n):
                labels[i] = ranks[0][i]
            if patience:
                _weigh_swaps(X, weights, best, ranks, shifts, worth)
        if failures >= patience:
            break
        split, spare = 0, -1
        for j in range(k):
            split = j if worth[0, j] > worth[0, split] else split
        for j in range(k):
            spare = j if j != split and (spare < 0 or worth[2, j] < worth[2, spare]) else spare
        if worth[0, split] <= _MIN_PROMISE * worth[2, spare]:
            break
        worth[0, split] = 0.0
        for j in range(k):
            source, way = (split, 1.0) if j == spare else (j, -worth[1, j] * (j == split))
            for a in range(d):
                centres[j, a] = best[source, a] + way * shifts[source, a]
    return best, labels, least


def cluster(
    X: Array, weights: Array, k: int, draws: Array, patience: int, *, transfers: bool = False
) -> tuple[Array, Array, float]:
    """Search once for each table of `draws`, and return the best centres, labels and inertia.

    A search is greedy k-means++, Lloyd's steps, and swaps until `patience` fail in a row. A swap spends
    the least useful centre on the split that gains most. Draws are uniform in [0, 1), with a row for
    each centre. With `transfers`, each search ends by moving single rows between clusters.
    """
    X, weight = read_only(np.ascontiguousarray(X, np.float64)), weights.sum()
    shares = weights / weight
    patience = min(patience, k) if k > 1 else 0
    runs = []
    for table in draws:
        centres, labels, inertia = _search(X, shares, k, table, patience)
        if transfers:
            inertia = transfer_rows(X, shares, centres, labels)
        runs.append((centres, labels, inertia * weight))
    return min(runs, key=lambda run: run[2])
