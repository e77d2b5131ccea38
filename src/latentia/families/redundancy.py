"""Columns that carry no news: constant, duplicate or collinear.

A Gaussian has no density on such data, so they are left out of the likelihood and the count of
parameters, and their means and covariances follow from the columns that are kept.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy

from latentia.data.batch import Batch
from latentia.data.devices import on_device_of, take, to_host
from latentia.data.messages import quoted
from latentia.data.types import Array
from latentia.engine.executor import Executor
from latentia.families.profile import SAMPLE_ROWS, Profile

_EXPLAINED = 1e-9  # of a column's variance: with less left over, a fit would sit on the floor
_MOST_COLUMNS = 1000  # the test costs columns cubed; wider tables are checked for constants only
_SLACK = 1e-3, 0.05  # of a column's spread: the least and most that rounding may excuse
_SINGLE = 2e-7  # of its size: the rounding of float32
_STEEPNESS = 10  # a breach of one spread costs 140 nats, as a row 17 deviations out does
_OVERLAP = 10  # rows that two columns must share before one is taken for a copy of the other


class Redundancy(NamedTuple):
    """X[:, dropped] = intercepts + X[:, kept] @ slopes.T."""

    kept: Array
    dropped: Array
    intercepts: Array
    slopes: Array

    @classmethod
    def none(cls, d: int) -> "Redundancy":
        return cls(np.arange(d), np.arange(0), np.zeros(0), np.zeros((0, d)))

    @classmethod
    def constants(cls, profile: Profile) -> "Redundancy":
        kept = np.flatnonzero(profile.deviation > 0)
        dropped = np.flatnonzero(profile.deviation == 0)
        return cls(kept, dropped, profile.mean[dropped], np.zeros((len(dropped), len(kept))))

    def widen(self, values: Array, *, shift: bool = True) -> Array:
        """All the columns from the kept ones, along the last axis."""
        if not self.dropped.size:
            return values
        whole = np.empty((*values.shape[:-1], self.kept.size + self.dropped.size))
        whole[..., self.kept] = values
        whole[..., self.dropped] = values @ self.slopes.T + (self.intercepts if shift else 0.0)
        return whole

    def matrices(self, covariances: Array) -> Array:
        """(k, d, d) covariances of all the columns, from those of the kept ones or their diagonals."""
        if covariances.ndim == 2:
            covariances = covariances[:, :, None] * np.eye(self.kept.size)
        half = self.widen(covariances, shift=False).transpose(0, 2, 1)
        return np.ascontiguousarray(self.widen(half, shift=False))

    def narrow(self, X: Array) -> Array:
        """The kept columns, with each missing cell filled that a dropped column determines."""
        if not self.dropped.size:
            return X
        kept = X.take(self.kept, axis=1)
        for a, intercept, slopes in zip(self.dropped, self.intercepts, self.slopes, strict=True):
            used = np.flatnonzero(slopes)
            missing = np.isnan(kept[:, used])
            if (rows := np.flatnonzero(missing.sum(axis=1) == 1)).size:
                absent = used[missing[rows].argmax(axis=1)]
                rest = np.nan_to_num(kept[np.ix_(rows, used)]) @ slopes[used]
                kept[rows, absent] = (X[rows, a] - intercept - rest) / slopes[absent]
        return kept

    def dropped_column_penalty(self, X: Any, profile: Profile) -> Array | float:
        """0 for a row whose dropped columns are what they should be; soon very large, but finite."""
        if not self.dropped.size:
            return 0.0
        used = np.flatnonzero(self.slopes.any(axis=0))
        cells, sources = (to_host(take(X, own, axis=1)) for own in (self.dropped, self.kept[used]))
        slopes = self.slopes[:, used]
        own = profile.of(self.dropped)
        errors = np.abs(cells - self.intercepts - np.nan_to_num(sources) @ slopes.T)
        errors[np.isnan(sources) @ (slopes != 0).T] = 0.0  # such a row cannot be told
        sizes = np.abs(own.mean) + np.abs(slopes) @ np.abs(profile.mean[self.kept[used]])
        rounding = (own.resolution + np.abs(slopes) @ profile.resolution[self.kept[used]]) / 2
        slack = np.clip(rounding, *np.outer(_SLACK, own.spread)) + _SINGLE * sizes + 1e-100
        return np.asarray(2 * _STEEPNESS * np.log(np.fmax(errors / slack, 1.0)).sum(axis=1))

    def describe(self, names: Sequence[str]) -> list[str]:
        notes = []
        for column, slopes in zip(self.dropped, self.slopes, strict=True):
            sources = quoted(names[a] for a in self.kept[slopes != 0])
            notes.append(
                f'"{names[column]}" ' + (f"follows from {sources}" if sources else "is constant")
            )
        return notes


def find_redundancy(executor: Executor, columns: Array, profile: Profile) -> Redundancy:
    """Relations are found on a sample and confirmed on every row. `profile` is of `columns`."""
    last_digit = np.spacing(np.maximum(np.abs(profile.low), np.abs(profile.high)))
    constant = (profile.spread == 0) | (profile.high - profile.low <= 2 * last_digit)
    slopes = {int(a): np.zeros(len(columns)) for a in np.flatnonzero(constant)}
    intercepts = profile.mean.copy()
    varying = np.flatnonzero(~constant)
    # Later columns are the ones dropped, so the fullest go first.
    varying = varying[np.argsort(profile.missing[varying].round(12), kind="stable")]
    if 1 < len(varying) <= _MOST_COLUMNS:
        sample = executor.sample(max(SAMPLE_ROWS, 2 * len(varying)), np.random.default_rng(0))
        rows = sample.X[:, columns[varying]].astype(np.float64)
        complete = rows[~np.isnan(rows).any(axis=1)]
        enough = len(complete) > len(varying)  # fewer rows make any columns look collinear
        for a, found in _relations(complete) if enough else _copies(rows):
            own = varying[a]
            candidate = np.zeros(len(columns))
            centre = np.zeros(len(columns))
            involved = [a, *np.flatnonzero(found)]
            cells = rows[:, involved]
            centre[varying[involved]] = cells[~np.isnan(cells).any(axis=1)].mean(axis=0)
            candidate[varying] = found
            if _holds(executor, columns, own, candidate, centre, profile.spread[own]):
                slopes[int(own)] = candidate
                intercepts[own] = centre[own] - candidate @ centre
    dropped = np.array(sorted(slopes), np.intp)
    kept = np.setdiff1d(np.arange(len(columns)), dropped)
    matrix = np.array([slopes[a][kept] for a in dropped]).reshape(len(dropped), len(kept))
    return Redundancy(kept, dropped, intercepts[dropped], matrix)


def _relations(rows: Array) -> list[tuple[int, Array]]:
    """Each column that earlier ones determine, with its slopes on all of them."""
    d = rows.shape[1]
    centred = rows - rows.mean(axis=0)
    norms = np.sqrt(np.einsum("ia,ia->a", centred, centred))
    unit = centred / np.where(norms > 0, norms, 1.0)
    left = np.diag(scipy.linalg.cholesky(unit.T @ unit + 1e-12 * np.eye(d))) ** 2
    determined = np.flatnonzero((left < _EXPLAINED) & (norms > 0))
    free = left >= _EXPLAINED
    if not determined.size or len(np.unique(rows, axis=0)) <= free.sum() + 1 < d:
        return []
    found = np.linalg.lstsq(unit[:, free], unit[:, determined])[0]
    found[np.abs(found) < 1e-6] = 0.0
    slopes = np.zeros((len(determined), d))
    slopes[:, free] = found.T * norms[determined, None] / norms[free]
    return list(zip(determined.tolist(), slopes, strict=True))


def _copies(rows: Array) -> list[tuple[int, Array]]:
    """The same for columns that one earlier column determines. No row needs to be complete."""
    seen = (~np.isnan(rows)).astype(np.float64)
    centred = np.nan_to_num(rows - np.nansum(rows, axis=0) / np.maximum(seen.sum(axis=0), 1))
    sizes = np.maximum(np.abs(centred).max(axis=0), 1e-300)
    unit = centred / sizes
    shared = seen.T @ seen
    means = unit.T @ seen / np.maximum(shared, 1)  # [a, b] is of column a, in the rows that have b
    squares = (unit**2).T @ seen - shared * means**2
    products = unit.T @ unit - shared * means * means.T
    alike = (products**2 > (1 - _EXPLAINED) * squares * squares.T) & (shared >= _OVERLAP)
    found: dict[int, Array] = {}
    for a, b in np.argwhere(np.tril(alike, -1)).tolist():
        if a in found or b in found:
            continue
        if len(np.unique(rows[seen[:, a] * seen[:, b] > 0, b])) > 2:  # a line fits any two points
            found[a] = np.zeros(len(sizes))
            found[a][b] = products[a, b] / squares[b, a] * sizes[a] / sizes[b]
    return list(found.items())


def _holds(
    executor: Executor, columns: Array, a: int, slopes: Array, centre: Array, spread: float
) -> bool:
    used = np.append(np.flatnonzero(slopes), a)
    factors = np.append(slopes[used[:-1]], -1.0) / spread

    def squares(batch: Batch) -> tuple[float, int]:
        cells = take(batch.X, columns[used], axis=1) - on_device_of(centre[used], batch.X)
        errors = to_host(cells @ on_device_of(factors, batch.X))
        return float(np.nansum(errors**2)), int((~np.isnan(errors)).sum())

    total, count = executor.total(squares)
    return total <= _EXPLAINED * count
