"""The E-step of k-means. NaN is a missing cell and adds nothing to a distance.

A pass measures only the rows whose label may have changed (Hamerly, 2010), and updates the sums
only for those whose label did.
"""

import numpy as np

from latentia.data.types import Array
from latentia.kernels.arrays import empty, zeros
from latentia.kernels.blocks import ROWS
from latentia.kernels.compiler import kernel, part, summing_part, unsigned
from latentia.kernels.constants import COUNT, DRIFT, INERTIA, MASS, PEAK
from latentia.kernels.kmeans_int16 import Rounded, rounded_centres
from latentia.kernels.nearest import (
    measure_row,
    new_buffers,
    new_ranking,
    rank_rows,
    squared_distance,
)

_MIN_SHIFT = 1e-14  # a move below this share of a cluster's radius is rounding, and is not made
_REBUILD_BELOW = 1e-4  # sums are rebuilt once a cluster's inertia has cancelled four digits


@summing_part
def _add_row(X: Array, i: int, weight: float, centres: Array, j: int, sums: Array) -> None:
    """Add row i to the sums of cluster j. A negative weight takes it out."""
    d = X.shape[1]
    square = 0.0
    for a in range(d):
        difference = X[i, a] - centres[j, a]
        difference = difference if difference == difference else 0.0
        sums[j, a] += weight * difference
        square += difference * difference
    sums[j, 2 * d + MASS] += weight
    sums[j, 2 * d + INERTIA] += weight * square
    sums[j, 2 * d + COUNT] += np.sign(weight)


@part
def _add_missing(X: Array, i: int, weight: float, j: int, sums: Array) -> None:
    """Add row i's weight to cluster j's missing weight, in each column that the row lacks."""
    d = X.shape[1]
    for a in range(d):
        sums[j, d + a] += weight if np.isnan(X[i, a]) else 0.0


@part
def _follow_centres(centres: Array, previous: Array, sums: Array) -> None:
    """Re-express the sums about the new centres, and add each cluster's loss of margin to its drift.

    A row's margin, the distance to its second centre less that to its first, shrinks by at most
    the move of its own centre plus the largest move of another.
    """
    k, d = centres.shape
    moves = empty(k)
    largest = 0.0
    second = 0.0
    for j in range(k):
        square = 0.0
        for a in range(d):
            move = centres[j, a] - previous[j, a]
            mass = sums[j, 2 * d + MASS] - sums[j, d + a]
            sums[j, 2 * d + INERTIA] += move * (mass * move - 2 * sums[j, a])
            sums[j, a] -= mass * move
            previous[j, a] = centres[j, a]
            square += move * move
        moves[j] = np.sqrt(square)
        sums[j, 2 * d + PEAK] = max(sums[j, 2 * d + PEAK], sums[j, 2 * d + INERTIA])
        largest, second = max(largest, moves[j]), max(second, min(largest, moves[j]))
    for j in range(k):
        loss = moves[j] + (second if moves[j] == largest else largest)
        sums[j, 2 * d + DRIFT] = (sums[j, 2 * d + DRIFT] + loss) * (1 + 1e-14)


@part
def _has_cancelled(sums: Array, d: int) -> bool:
    """Whether some cluster's running sums have lost too many digits. If so, all are cleared."""
    cancelled = False
    for j in range(sums.shape[0]):
        inertia, peak = sums[j, 2 * d + INERTIA], sums[j, 2 * d + PEAK]
        emptied = sums[j, 2 * d + COUNT] == 0 and sums[j, 2 * d + MASS] != 0
        cancelled |= emptied or inertia < _REBUILD_BELOW * peak
        sums[j, 2 * d + PEAK] = max(peak, inertia)
    for j in range(sums.shape[0] if cancelled else 0):
        for a in range(2 * d + DRIFT):
            sums[j, a] = 0.0
    return cancelled


@kernel
def lloyd_pass(
    X: Array,
    weights: Array,
    has_missing: bool,
    centres: Array,
    rounded: Rounded | None,
    previous: Array,
    sums: Array,
    labels: Array,
    margins: Array,
) -> int:
    """Bring the last four arrays up to date with `centres`; return how many labels changed.

    They start as a copy of the centres, zeros of shape (k, 2 d + EXTRA), labels of -1 and margins
    of -inf. margins[i] is the drift of row i's cluster at which its label comes into doubt.
    """
    n, d = X.shape
    k = centres.shape[0]
    _follow_centres(centres, previous, sums)
    ranking = new_ranking(X, centres)
    drift = zeros(k + 1)
    for j in range(k):
        drift[j + 1] = sums[j, 2 * d + DRIFT]
    rows = zeros(3 * ROWS, np.intp)
    starts, new_labels, bounds = new_buffers()
    changed = waiting = 0
    for first in range(0, n, ROWS):
        for i in range(first, min(first + ROWS, n)):
            rows[unsigned(waiting)] = i
            waiting += margins[unsigned(i)] <= drift[unsigned(labels[unsigned(i)] + 1)]
        while waiting >= 2 * ROWS or (waiting > 0 and first + ROWS >= n):
            count = min(waiting, ROWS)
            for at in range(2 * ROWS):
                starts[at] = rows[at] * d
            rank_rows(X, starts, count, k, ranking, rounded, new_labels, bounds)
            for at in range(count):
                i = unsigned(rows[at])
                new = new_labels[at]
                margins[i] = bounds[ROWS + at] - bounds[at] + drift[unsigned(new + 1)]
                if new != labels[i]:
                    if labels[i] >= 0:
                        _add_row(X, i, -weights[i], centres, unsigned(labels[i]), sums)
                        if has_missing:
                            _add_missing(X, i, -weights[i], unsigned(labels[i]), sums)
                    _add_row(X, i, weights[i], centres, unsigned(new), sums)
                    if has_missing:
                        _add_missing(X, i, weights[i], unsigned(new), sums)
                    labels[i] = new
                    changed = changed + 1
            waiting -= count
            for at in range(2 * ROWS):
                rows[at] = rows[ROWS + at]
    if _has_cancelled(sums, d):
        for row in range(n):
            _add_row(X, unsigned(row), weights[row], centres, unsigned(labels[row]), sums)
            if has_missing:
                _add_missing(X, unsigned(row), weights[row], unsigned(labels[row]), sums)
        _has_cancelled(sums, d)
    return changed


@kernel
def renew_margins(
    X: Array,
    centres: Array,
    moved: Array,
    moved_centres: Array,
    rounded: Rounded | None,
    previous: Array,
    sums: Array,
    labels: Array,
    margins: Array,
) -> None:
    """Spare the coming `lloyd_pass` most of its rows, by ranking only the centres that have moved.

    `moved` has their indices, and `moved_centres` their positions. Any other centre is still at least
    as far from a row as the row's own centre was, plus its margin.
    """
    n, d = X.shape
    drift_column = 2 * X.shape[1] + DRIFT
    before = previous.copy()
    old_drift = sums[:, drift_column].copy()
    _follow_centres(centres, previous, sums)
    ranking = new_ranking(X, moved_centres)
    starts, best_moved, bounds = new_buffers()
    rows = zeros(ROWS, np.intp)
    count = 0
    for row in range(n):
        rows[count] = row
        starts[count] = row * d
        count += old_drift[labels[row]] < margins[row] <= sums[labels[row], drift_column]
        if count == ROWS or (count > 0 and row == n - 1):
            rank_rows(X, starts, count, len(moved), ranking, rounded, best_moved, bounds)
            for at in range(count):
                i = unsigned(rows[at])
                label = unsigned(labels[i])
                nearest = unsigned(moved[best_moved[at]])
                rival = bounds[ROWS + at]
                if nearest != label:
                    rival = np.sqrt(squared_distance(X, i, centres, nearest))
                unmoved = (
                    np.sqrt(squared_distance(X, i, before, label)) + margins[i] - old_drift[label]
                )
                margin = min(rival, unmoved) * (1 - 1e-12) - np.sqrt(
                    squared_distance(X, i, centres, label)
                )
                margins[i] = (margin + sums[label, drift_column]) * (1 - 1e-14)
            count = 0


def assign(X: Array, centres: Array) -> tuple[Array, Array, Array]:
    """Each row's nearest centre, its squared distance, and a close lower bound on the second nearest's."""
    return _assign(X, centres, rounded_centres(X, centres), len(X))


def labels_of(X: Array, centres: Array) -> Array:
    """Each row's nearest centre. It saves the second reading of each row that `assign` needs."""
    return _assign(X, centres, rounded_centres(X, centres), 0)[0]


@kernel
def _assign(
    X: Array, centres: Array, rounded: Rounded | None, n_measured: int
) -> tuple[Array, Array, Array]:
    n, d = X.shape
    k = centres.shape[0]
    ranking = new_ranking(X, centres)
    starts, block_labels, bounds = new_buffers()
    labels = empty(n, np.int32)
    nearest, second = empty(n_measured), empty(n_measured)
    for first in range(0, n, ROWS):
        count = min(ROWS, n - first)
        for at in range(2 * ROWS):
            starts[at] = min(first + at, n - 1) * d
        rank_rows(X, starts, count, k, ranking, rounded, block_labels, bounds)
        for at in range(count):
            labels[unsigned(first + at)] = block_labels[at]
        for at in range(min(count, n_measured)):
            i = unsigned(first + at)
            second[i] = bounds[ROWS + at] * bounds[ROWS + at]
            nearest[i] = squared_distance(X, i, centres, unsigned(block_labels[at]))
    return labels, nearest, second


@kernel
def distances(X: Array, centres: Array) -> Array:
    """The (n, k) squared distances, by differences in float64."""
    ranking = new_ranking(X, centres)
    table = empty((X.shape[0], centres.shape[0]))
    for i in range(X.shape[0]):
        measure_row(X, i, ranking)
        for j in range(centres.shape[0]):
            table[i, j] = ranking[4][j]
    return table


@kernel
def move_centres(centres: Array, sums: Array) -> Array:
    """The means of the clusters, from sums about `centres`. A centre stays in a column with no cell."""
    k, d = centres.shape
    means = empty((k, d))
    for j in range(k):
        mass = sums[j, 2 * d + MASS]
        square = 0.0
        for a in range(d):
            observed = mass - sums[j, d + a]
            means[j, a] = sums[j, a] / observed if observed > 1e-9 * mass else 0.0
        for a in range(d):
            square += means[j, a] * means[j, a]
        is_still = square * mass < _MIN_SHIFT * _MIN_SHIFT * sums[j, 2 * d + INERTIA]
        for a in range(d):
            means[j, a] = centres[j, a] + (0.0 if is_still else means[j, a])
    return means
