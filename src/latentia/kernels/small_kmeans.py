"""A whole k-means search in one call, for a table that stays in cache.

Distances are measured on strips: `WIDE` rows, transposed so that a vector holds one column.
"""

from typing import Any

import numpy as np

from latentia.data.batch import read_only
from latentia.data.types import Array
from latentia.kernels.arrays import empty, zeros
from latentia.kernels.compiler import kernel, part, unsigned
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
_EMPTY = 1e-12  # a cluster with a smaller share of the weight has only rounding errors left

Ranks = tuple[Array, Array, Array]  # each row's centre, and squared distances to it and the next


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
    """Fill in the ranks, and return the inertia."""
    inertia = splat_wide(0.0)
    for i in range(0, weights.size, WIDE):
        label, nearest, second = splat_wide(0.0), splat_wide(np.inf), splat_wide(np.inf)
        for j in range(len(centres)):
            squares = _squares(strips, i, centres, j)
            label = if_less(squares, nearest, j, label)
            second = smaller(larger(squares, nearest), second)
            nearest = smaller(squares, nearest)
        store(ranks[0], i, label)
        store(ranks[1], i, nearest)
        store(ranks[2], i, second)
        inertia = fma(load_wide(weights, i), nearest, inertia)
    return float(total(inertia))


@part
def _best_draw(
    X: Array, strips: Array, weights: Array, nearest: Array, odds: Array, draws: Array
) -> int:
    """Draw rows in proportion to `odds`, and return the one that as a centre leaves least inertia."""
    cumulative = empty(len(X))
    whole = 0.0
    for i in range(len(X)):
        whole += odds[i]
        cumulative[i] = whole
    best, least = 0, np.inf
    for draw in draws:
        row, last = 0, len(X) - 1
        while row < last:
            middle = (row + last) >> 1
            row, last = (middle + 1, last) if cumulative[middle] <= draw * whole else (row, middle)
        inertia = splat_wide(0.0)
        for i in range(0, weights.size, WIDE):
            squares = smaller(_squares(strips, i, X, row), load_wide(nearest, i))
            inertia = fma(load_wide(weights, i), squares, inertia)
        if total(inertia) < least:
            best, least = row, total(inertia)
    return best


@part
def _add_row(X: Array, i: int, weight: float, sums: Array, j: int) -> None:
    d = X.shape[1]
    for a in range(d):
        sums[j, a] += weight * X[i, a]
    sums[j, d] += weight


@part
def _lloyd_steps(
    X: Array, strips: Array, weights: Array, centres: Array, ranks: Ranks, to_beat: float
) -> float:
    """Take Lloyd's steps, and return the inertia. They end early if that stays above `to_beat`."""
    k, d = centres.shape
    labels = ranks[0]
    sums = zeros((k, d + 1))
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
                    _add_row(X, i, -weights[i], sums, unsigned(counted[i]))
                _add_row(X, i, weights[i], sums, unsigned(labels[i]))
                counted[i] = labels[i]
        for j in range(k):
            for a in range(d if sums[j, d] > _EMPTY else 0):
                centres[j, a] = sums[j, a] / sums[j, d]
    return inertia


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
    centres, best = empty((k, d)), empty((k, d))
    ranks = empty(size), empty(size), empty(size)
    labels, nearest, odds = zeros(size), empty(size), empty(size)
    errors, utilities = empty(k), empty(k)  # each cluster's inertia, and what its centre saves
    for i in range(0, size, WIDE):
        store(nearest, i, splat_wide(np.inf))
    least = np.inf
    failures = worst = 0
    for turn in range(len(draws)):
        slot = turn
        if turn >= k:
            for j in range(k):
                worst = j if errors[j] > errors[worst] else worst
            errors[worst] = -1.0
            slot = 0 if worst else 1
            for j in range(k):
                slot = j if j != worst and utilities[j] < utilities[slot] else slot
        for i in range(size):
            odds[i] = weights[i] * (nearest[i] if turn else 1.0) * (labels[i] == worst)
        row = _best_draw(
            X, strips, weights, nearest, odds, draws[turn, : draws.shape[1] if turn else 1]
        )
        for j in range(k):
            for a in range(d):
                centres[j, a] = (
                    X[row, a] if j == slot else best[j, a] if turn >= k else centres[j, a]
                )
        if turn < k - 1:
            for i in range(0, size, WIDE):
                store(nearest, i, smaller(_squares(strips, i, X, row), load_wide(nearest, i)))
            continue
        inertia = _lloyd_steps(X, strips, weights, centres, ranks, least * (1 - _TOLERANCE))
        failures += 1
        if turn < k or inertia < least * (1 - _TOLERANCE):
            least, failures = inertia, 0
            centres, best = best, centres
            for j in range(k):
                errors[j] = utilities[j] = 0.0
            for i in range(size):
                labels[i], nearest[i] = ranks[0][i], ranks[1][i]
                errors[unsigned(labels[i])] += weights[i] * nearest[i]
                utilities[unsigned(labels[i])] += weights[i] * (ranks[2][i] - nearest[i])
        if failures >= patience:
            break
    return best, labels, least


def cluster(
    X: Array, weights: Array, k: int, draws: Array, patience: int, *, transfers: bool = False
) -> tuple[Array, Array, float]:
    """Search once for each table of `draws`, and return the best centres, labels and inertia.

    A search is greedy k-means++, Lloyd's steps, and swaps until `patience` fail in a row. A swap moves
    the least useful centre into one of the clusters with the most error. Draws are uniform in
    [0, 1): a row for each centre, and then one for each swap that may be tried. With `transfers`, each
    search ends with those of `hartigan`.
    """
    X, weight = read_only(np.ascontiguousarray(X, np.float64)), weights.sum()
    shares = weights / weight
    patience = min(patience, k) if k > 1 else 0
    runs = []
    for table in draws:
        centres, labels, inertia = _search(X, shares, k, table, patience)
        labels = labels[: len(X)].astype(np.intp)
        if transfers:
            inertia = transfer_rows(X, shares, centres, labels)
        runs.append((centres, labels, inertia * weight))
    return min(runs, key=lambda run: run[2])
