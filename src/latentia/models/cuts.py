"""Cuts of components in two, and how much more each gains than the cut of a normal would.

Arrays have one line for each component. A row outside a component has weight zero in its line.
"""

from typing import NamedTuple

import numpy as np

from latentia.data.types import Array
from latentia.models.initial_assignments import Space

PROMISING_GAIN = 10.0  # rows times the log of how much better a component splits than a normal
# The variance left in a normal variable once it is cut in half.
_NORMAL_VARIANCE_LEFT = 1 - 2 / np.pi
# A column has two peaks if a cut leaves less of its variance. An even spread leaves a quarter.
_TWO_PEAKS, _MIN_COLUMN_ROWS = 0.18, 40
_MANY_COLUMNS = 4  # with fewer, the principal axis finds such a column
_MIN_SQUARED = 12  # columns, from which squaring a matrix finds its axis sooner than LAPACK
_MIN_POSTERIOR = 1e-3  # a row with a smaller posterior plays no part in a cut


class Cuts(NamedTuple):
    sides: Array  # true for the rows on one side
    gains: Array


def best_cuts(space: Space, shares: Array, rng: np.random.Generator | None = None) -> Cuts:
    """Cut each component across its principal axis, or across a random direction if `rng` is given."""
    is_member = shares > _MIN_POSTERIOR
    rows = np.flatnonzero(is_member.any(axis=0))
    sides = np.zeros(shares.shape, bool)
    if len(rows) < 2:
        return Cuts(sides, np.full(len(shares), -np.inf))
    is_member = is_member[:, rows]
    counts = is_member.sum(axis=1)
    weights = shares[:, rows] * is_member * space.weights[rows]
    mass = weights.sum(axis=1)
    weights /= mass[:, None] + 1e-300
    points = space.points[rows]
    centred = points - (weights @ points)[:, None]
    if rng is None:
        axes = _principal_axes((centred.mT * weights[:, None]) @ centred)
    else:
        axes = rng.standard_normal((points.shape[1], 1))
    projections = centred @ axes
    best = _at_the_mean(projections, weights, 1.0)
    if rng is None:
        at_gap = _at_widest_gap(projections[..., 0], weights)
        best = _better(best, at_gap, mass * at_gap.gains > PROMISING_GAIN * space.weights.mean())
    if rng is None and counts.max() >= _MIN_COLUMN_ROWS and points.shape[1] >= _MANY_COLUMNS:
        # Among many columns of noise, the principal axis misses one column with two peaks.
        columns = space.continuous_columns[rows]
        if columns.size:
            along_column = _at_the_mean(columns - (weights @ columns)[:, None], weights, _TWO_PEAKS)
            best = _better(best, along_column, counts >= _MIN_COLUMN_ROWS)
    sides[:, rows] = best.sides & is_member
    return Cuts(sides, np.where(counts < 2, -np.inf, mass * best.gains))


def _principal_axes(scatter: Array) -> Array:
    """Each matrix's leading eigenvector as a column, or a blend of several that are nearly equal."""
    if scatter.shape[1] < _MIN_SQUARED:
        return np.asarray(np.linalg.eigh(scatter)[1][..., -1:])
    power = scatter / (np.einsum("jaa->j", scatter)[:, None, None] + 1e-300)
    for _ in range(6):
        power = power @ power
    axes = power[np.arange(len(power)), np.einsum("jaa->ja", power).argmax(axis=1)]
    return np.asarray(axes / (np.abs(axes).max(axis=1, keepdims=True) + 1e-300))[..., None]


def _better(cuts: Cuts, others: Cuts, is_allowed: Array) -> Cuts:
    wins = is_allowed & (others.gains > cuts.gains)
    return Cuts(
        np.where(wins[:, None], others.sides, cuts.sides), np.where(wins, others.gains, cuts.gains)
    )


def _at_the_mean(centred: Array, weights: Array, most_left: float) -> Cuts:
    """Of the cuts at each column's mean, the one that leaves the least share of its variance.

    Its gain is for each unit of weight, and is minus infinity if that share is over `most_left`.
    """
    is_above = centred > 0
    lines = weights[:, None]
    above = (lines @ is_above.astype(np.float64))[:, 0]
    cells = np.abs(centred)
    distance = (lines @ cells)[:, 0]
    variance = (lines @ np.square(cells, out=cells))[:, 0]
    left = 1 - (distance / 2) ** 2 / (above * (1 - above) + 1e-12) / (variance + 1e-300)
    least = np.maximum(left.min(axis=1), 1e-6)
    gains = np.where(least <= most_left, np.log(_NORMAL_VARIANCE_LEFT / least) + 0.05, -np.inf)
    return Cuts(is_above[np.arange(len(left)), :, left.argmin(axis=1)], gains)


def _at_widest_gap(centred: Array, weights: Array) -> Cuts:
    """The best cut into two sides of any sizes and one variance, with twice the nats that a row gains."""
    lines = np.arange(len(centred))
    order = lines[:, None], centred.argsort(axis=1)
    ordered, weights = centred[order], weights[order]
    moments = weights * ordered
    variance = (moments * ordered).sum(axis=1, keepdims=True) + 1e-300
    shares = weights[:, :-1].cumsum(axis=1).clip(1e-12, 1 - 1e-12)
    rest = 1 - shares
    between = moments[:, :-1].cumsum(axis=1) ** 2 / (shares * rest)
    entropy = -shares * np.log(shares) - rest * np.log(rest)
    gains = -np.log(np.maximum(1 - between / variance, 1e-6)) - 2 * entropy
    best = lines, gains.argmax(axis=1)
    return Cuts(centred > ordered[best][:, None], gains[best])
