"""Columns that carry no news: constant, duplicate or collinear.

A Gaussian has no density on such data, so they are left out of the likelihood and the count of
parameters, and their means and covariances follow from the columns that are kept.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.linalg

from latentia.data.batch import Batch
from latentia.data.names import quoted
from latentia.data.types import Array
from latentia.engine.executor import Executor
from latentia.families.profile import SAMPLE_ROWS, Profile

_EXPLAINED = 1e-9  # of a column's variance: with less left over, a fit would sit on the floor
_MOST_COLUMNS = 1000  # the test costs columns cubed; wider tables are checked for constants only


class Redundancy(NamedTuple):
    """X[:, dropped] = intercepts + X[:, kept] @ slopes.T."""

    kept: Array
    dropped: Array
    intercepts: Array
    slopes: Array

    @classmethod
    def none(cls, d: int) -> "Redundancy":
        return cls(np.arange(d), np.arange(0), np.zeros(0), np.zeros((0, d)))

    def widen(self, values: Array, *, shift: bool = True) -> Array:
        """All the columns from the kept ones, along the last axis."""
        if not self.dropped.size:
            return values
        whole = np.empty((*values.shape[:-1], self.kept.size + self.dropped.size))
        whole[..., self.kept] = values
        whole[..., self.dropped] = values @ self.slopes.T + (self.intercepts if shift else 0.0)
        return whole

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
    varying = np.flatnonzero(profile.spread > 0)
    slopes = {int(a): np.zeros(len(columns)) for a in np.flatnonzero(profile.spread == 0)}
    centre = profile.mean
    if 1 < len(varying) <= _MOST_COLUMNS:
        sample = executor.sample(max(SAMPLE_ROWS, 2 * len(varying)), np.random.default_rng(0))
        rows = sample.X[:, columns[varying]].astype(np.float64)
        rows = rows[~np.isnan(rows).any(axis=1)]
        for a, found in _relations(rows):
            candidate = np.zeros(len(columns))
            candidate[varying] = found
            centre = centre.copy()
            centre[varying] = rows.mean(axis=0)
            if _holds(executor, columns, varying[a], candidate, centre, profile.spread[varying[a]]):
                slopes[int(varying[a])] = candidate
    dropped = np.array(sorted(slopes), np.intp)
    kept = np.setdiff1d(np.arange(len(columns)), dropped)
    matrix = np.array([slopes[a][kept] for a in dropped]).reshape(len(dropped), len(kept))
    return Redundancy(kept, dropped, centre[dropped] - matrix @ centre[kept], matrix)


def _relations(rows: Array) -> list[tuple[int, Array]]:
    """Each column that earlier ones determine, with its slopes on all of them."""
    n, d = rows.shape
    if n <= d:  # so few rows make any columns look collinear
        return []
    centred = rows - rows.mean(axis=0)
    norms = np.sqrt(np.einsum("ia,ia->a", centred, centred))
    unit = centred / np.where(norms > 0, norms, 1.0)
    left = np.diag(scipy.linalg.cholesky(unit.T @ unit + 1e-12 * np.eye(d))) ** 2
    determined, free = np.flatnonzero((left < _EXPLAINED) & (norms > 0)), left >= _EXPLAINED
    if not determined.size or len(np.unique(rows, axis=0)) <= free.sum() + 1 < d:
        return []
    found = np.linalg.lstsq(unit[:, free], unit[:, determined])[0]
    found[np.abs(found) < 1e-6] = 0.0
    slopes = np.zeros((len(determined), d))
    slopes[:, free] = found.T * norms[determined, None] / norms[free]
    return list(zip(determined.tolist(), slopes, strict=True))


def _holds(
    executor: Executor, columns: Array, a: int, slopes: Array, centre: Array, spread: float
) -> bool:
    used = np.flatnonzero(slopes)

    def squares(batch: Batch) -> tuple[float, int]:
        predicted = (batch.X[:, columns[used]] - centre[used]) @ slopes[used]
        errors = (batch.X[:, columns[a]] - centre[a] - predicted) / spread
        return float(np.nansum(errors**2)), int((~np.isnan(errors)).sum())

    total, count = executor.total(squares)
    return total <= _EXPLAINED * count
