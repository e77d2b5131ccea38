"""Finding and leaving out redundant columns: those that are constant, duplicate or collinear.

A Gaussian has no density on such data, so they are left out of the likelihood and the count of
parameters, and their means and covariances follow from the columns that are kept.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy

from latentia.data.batch import Batch
from latentia.data.checks import checked_array
from latentia.data.devices import on_device_of, take, to_host
from latentia.data.messages import quoted
from latentia.data.types import Array
from latentia.engine.executor import Executor
from latentia.families.profile import SAMPLE_ROWS, Profile

_COLLINEAR = 1e-9  # share of a column's variance left unexplained; less would sit on the floor
_MOST_COLUMNS = 1000  # the test costs columns cubed; wider tables are checked for constants only
_TOLERANCE_RANGE = 1e-3, 0.05  # the least and most error that rounding excuses, in spreads
_FLOAT32_ERROR = 2e-7  # relative to the size of a value
_PENALTY_SLOPE = 10  # an error of one spread costs 140 nats, as a row 17 deviations out does
_NEGLIGIBLE_SLOPE = 1e-6  # between standardized columns; a smaller slope is taken for 0
_MIN_SHARED_ROWS = 10  # that two columns need before one is taken for a copy of the other


class Redundancy(NamedTuple):
    """The columns that are left out, and how they follow from the kept ones.

    X[:, dropped] = intercepts + X[:, kept] @ slopes.T. A category follows from the one column that its
    slopes mark, through its line of `level_maps`.
    """

    kept: Array
    dropped: Array
    intercepts: Array
    slopes: Array
    level_maps: Array = np.zeros(
        (0, 0), np.int64
    )  # the level that each level of the source implies

    @classmethod
    def none(cls, d: int) -> "Redundancy":
        return cls(np.arange(d), np.arange(0), np.zeros(0), np.zeros((0, d)))

    @classmethod
    def constants(cls, profile: Profile) -> "Redundancy":
        kept = np.flatnonzero(profile.deviation > 0)
        dropped = np.flatnonzero(profile.deviation == 0)
        return cls(kept, dropped, profile.mean[dropped], np.zeros((len(dropped), len(kept))))

    def check(self, d: int) -> None:
        """Raise unless the redundancy of a loaded model is valid for d columns."""
        checked_array("the slopes", self.slopes, (len(self.intercepts), len(self.kept)))
        checked_array("the intercepts", self.intercepts, self.dropped.shape)
        listed = np.concatenate([self.kept, self.dropped])
        if listed.dtype.kind != "i" or np.sort(listed).tolist() != list(range(d)):
            raise ValueError("the redundant columns are not among the family's")

    def widen(self, values: Array, *, shift: bool = True) -> Array:
        """Extend values of the kept columns, on the last axis, to all. `shift` adds the intercepts."""
        if not self.dropped.size:
            return values
        whole = np.empty((*values.shape[:-1], self.kept.size + self.dropped.size))
        whole[..., self.kept] = values
        whole[..., self.dropped] = values @ self.slopes.T + (self.intercepts if shift else 0.0)
        return whole

    def matrices(self, covariances: Array) -> Array:
        """Return (k, d, d) covariances of all columns, from the kept ones' matrices or diagonals."""
        if covariances.ndim == 2:
            covariances = covariances[:, :, None] * np.eye(self.kept.size)
        half = self.widen(covariances, shift=False).transpose(0, 2, 1)
        return np.ascontiguousarray(self.widen(half, shift=False))

    def narrow(self, X: Array) -> Array:
        """Return the kept columns, filling each missing cell that a dropped column determines."""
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
        """Return each row's penalty for dropped columns that differ from their predicted values.

        It is 0 within rounding, and soon becomes very large, but stays finite.
        """
        if not self.dropped.size:
            return 0.0
        used = np.flatnonzero(self.slopes.any(axis=0))
        cells, sources = (
            to_host(take(X, part, axis=1)) for part in (self.dropped, self.kept[used])
        )
        slopes = self.slopes[:, used]
        dropped = profile.of(self.dropped)
        errors = np.abs(cells - self.intercepts - np.nan_to_num(sources) @ slopes.T)
        errors[np.isnan(sources) @ (slopes != 0).T] = 0.0  # such a row cannot be checked
        sizes = np.abs(dropped.mean) + np.abs(slopes) @ np.abs(profile.mean[self.kept[used]])
        rounding = (dropped.resolution + np.abs(slopes) @ profile.resolution[self.kept[used]]) / 2
        tolerance = (
            np.clip(rounding, *np.outer(_TOLERANCE_RANGE, dropped.spread))
            + _FLOAT32_ERROR * sizes
            + 1e-100
        )
        return np.asarray(2 * _PENALTY_SLOPE * np.log(np.fmax(errors / tolerance, 1.0)).sum(axis=1))

    def describe(self, names: Sequence[str]) -> list[str]:
        notes = []
        for column, slopes in zip(self.dropped, self.slopes, strict=True):
            sources = quoted(names[a] for a in self.kept[slopes != 0])
            notes.append(
                f'"{names[column]}" ' + (f"follows from {sources}" if sources else "is constant")
            )
        return notes


def find_redundancy(
    executor: Executor, columns: Array, profile: Profile, ranks: Array | None = None
) -> Redundancy:
    """Find the redundant columns among `columns`, whose profile is `profile`.

    Relations are found on a sample and confirmed on every row. Of the columns in one, that with the
    highest of `ranks` is dropped: by default the emptiest, or else the last.
    """
    last_digit = np.spacing(np.maximum(np.abs(profile.low), np.abs(profile.high)))
    constant = (profile.spread == 0) | (profile.high - profile.low <= 2 * last_digit)
    slopes = {int(a): np.zeros(len(columns)) for a in np.flatnonzero(constant)}
    intercepts = profile.mean.copy()
    varying = np.flatnonzero(~constant)
    ranks = profile.missing.round(12) if ranks is None else ranks
    varying = varying[np.argsort(ranks[varying], kind="stable")]
    if 1 < len(varying) <= _MOST_COLUMNS:
        sample = executor.sample(max(SAMPLE_ROWS, 2 * len(varying)))
        rows = sample.X.take(columns[varying], axis=1).astype(np.float64, copy=False)
        complete = rows[~np.isnan(rows).any(axis=1)] if profile.missing.any() else rows
        enough = len(complete) > len(varying)  # fewer rows make any columns look collinear
        for a, sample_slopes in _relations(complete) if enough else _copies(rows):
            column = varying[a]
            candidate = np.zeros(len(columns))
            centre = np.zeros(len(columns))
            involved = [a, *np.flatnonzero(sample_slopes)]
            cells = rows[:, involved]
            centre[varying[involved]] = cells[~np.isnan(cells).any(axis=1)].mean(axis=0)
            candidate[varying] = sample_slopes
            if _holds(executor, columns, column, candidate, centre, profile.spread[column]):
                slopes[int(column)] = candidate
                intercepts[column] = centre[column] - candidate @ centre
    if not slopes:
        return Redundancy.none(len(columns))
    dropped = np.array(sorted(slopes), np.intp)
    kept = np.delete(np.arange(len(columns)), dropped)
    matrix = np.array([slopes[a][kept] for a in dropped]).reshape(len(dropped), len(kept))
    return Redundancy(kept, dropped, intercepts[dropped], matrix)


def _relations(rows: Array) -> list[tuple[int, Array]]:
    """Return each column that earlier ones determine, with its slopes on all the columns."""
    d = rows.shape[1]
    centred = rows - rows.mean(axis=0)
    products = centred.T @ centred
    norms = np.sqrt(products.diagonal())
    divisors = np.where(norms > 0, norms, 1.0)
    products /= divisors
    products /= divisors[:, None]
    products.flat[:: d + 1] += 1e-12
    unexplained = (
        scipy.linalg.cholesky(products.T, overwrite_a=True, check_finite=False).diagonal() ** 2
    )
    determined = np.flatnonzero((unexplained < _COLLINEAR) & (norms > 0))
    free = unexplained >= _COLLINEAR
    if not determined.size or len(np.unique(rows, axis=0)) <= free.sum() + 1 < d:
        return []
    normalized = centred / divisors
    coefficients = np.linalg.lstsq(normalized[:, free], normalized[:, determined])[0]
    coefficients[np.abs(coefficients) < _NEGLIGIBLE_SLOPE] = 0.0
    slopes = np.zeros((len(determined), d))
    slopes[:, free] = coefficients.T * norms[determined, None] / norms[free]
    return list(zip(determined.tolist(), slopes, strict=True))


def _may_have_copies(rows: Array) -> bool:
    """Whether two complete columns are perfectly correlated. It costs far less than `_copies`."""
    unit = rows - rows.mean(axis=0)
    unit /= np.sqrt(np.einsum("ia,ia->a", unit, unit)) + 1e-300
    correlations = unit.T @ unit
    np.fill_diagonal(correlations, 0.0)
    return bool(max(correlations.max(), -correlations.min()) > 1 - _COLLINEAR)


def _copies(rows: Array) -> list[tuple[int, Array]]:
    """Return each column that one earlier column determines, with its slopes on all the columns.

    No row needs to be complete.
    """
    if not np.isnan(rows.max()) and not _may_have_copies(rows):
        return []
    seen = (~np.isnan(rows)).astype(np.float64)
    centred = np.nan_to_num(rows - np.nansum(rows, axis=0) / np.maximum(seen.sum(axis=0), 1))
    scale = np.maximum(np.abs(centred).max(axis=0), 1e-300)
    normalized = centred / scale
    shared = seen.T @ seen
    means = (
        normalized.T @ seen / np.maximum(shared, 1)
    )  # [a, b] is of column a, in the rows that have b
    squares = (normalized**2).T @ seen - shared * means**2
    products = normalized.T @ normalized - shared * means * means.T
    is_collinear = (products**2 > (1 - _COLLINEAR) * squares * squares.T) & (
        shared >= _MIN_SHARED_ROWS
    )
    slopes: dict[int, Array] = {}
    for a, b in np.argwhere(np.tril(is_collinear, -1)).tolist():
        if a in slopes or b in slopes:
            continue
        if len(np.unique(rows[seen[:, a] * seen[:, b] > 0, b])) > 2:  # a line fits any two points
            slopes[a] = np.zeros(len(scale))
            slopes[a][b] = products[a, b] / squares[b, a] * scale[a] / scale[b]
    return list(slopes.items())


def _holds(
    executor: Executor, columns: Array, a: int, slopes: Array, centre: Array, spread: float
) -> bool:
    """Whether column `a` follows from the others by these slopes, over all the rows of the table."""
    used = np.append(np.flatnonzero(slopes), a)
    factors = np.append(slopes[used[:-1]], -1.0) / spread

    def squares(batch: Batch) -> tuple[float, int]:
        cells = take(batch.X, columns[used], axis=1) - on_device_of(centre[used], batch.X)
        errors = to_host(cells @ on_device_of(factors, batch.X))
        return float(np.nansum(errors**2)), int((~np.isnan(errors)).sum())

    total, count = executor.total(squares)
    return total <= _COLLINEAR * count
