"""Summary statistics of the columns, from a first pass over the table."""

from collections.abc import Sequence
from functools import partial
from itertools import compress
from typing import NamedTuple

import numpy as np
import scipy

from latentia import kernels
from latentia.data.batch import Batch
from latentia.data.checks import checked_array
from latentia.data.devices import is_on_device
from latentia.data.messages import quoted
from latentia.data.partitioned.row_sets import head
from latentia.data.types import Array
from latentia.engine.executor import Executor
from latentia.families.features import Features

SAMPLE_ROWS = 1024  # enough for a median and quartiles
_SORTED_CELLS, _LEAST_SORTED = (
    2**15,
    100,
)  # the cells and least rows kept of a wide, complete sample
_NOT_WORTH_COMPILING = 4096  # a batch of up to this many cells is summarized in plain NumPy
_MAX_SPREAD = 1000  # in interquartile ranges; a larger deviation comes from an outlier
_ROUNDING_ERROR = 4  # arithmetic may part equal values by this many times the machine epsilon
_MIN_RANGE = 1e-140  # a column that varies less cannot safely be squared
_QUARTERS = np.arange(1, 4)[:, None]
_IMPLIED_RANGE = 4.0  # standard deviations on each side of the mean


class Profile(NamedTuple):
    """Summary statistics of each column, over its observed cells."""

    mean: Array
    deviation: Array
    spread: Array  # the deviation, capped if outliers inflate it: the scale of floors and starts
    low: Array
    high: Array
    missing: Array  # the share of weight with no cell
    resolution: Array  # the least gap between two values in a sample: the step of their rounding

    @property
    def typical_log_density(self) -> Array:
        """The mean log density of a cell, if each column were normal with its spread."""
        return np.asarray(
            -np.log(np.where(self.spread > 0, self.spread, 1.0)) - np.log(2 * np.pi * np.e) / 2
        )

    def of(self, columns: Array) -> "Profile":
        return Profile(*(values[columns] for values in self))

    @classmethod
    def implied(cls, mean: Array, deviation: Array) -> "Profile":
        """Make up a profile for a model that has no table, from the model's own moments."""
        reach = _IMPLIED_RANGE * deviation
        return cls(
            mean, deviation, deviation, mean - reach, mean + reach, *np.zeros((2, len(mean)))
        )

    def check(self, d: int) -> None:
        """Raise unless the profile of a loaded model is valid for d columns."""
        checked_array("the profile", self, (len(self), d))
        if any(part.dtype != np.float64 for part in self) or (self.spread < 0).any():
            raise ValueError("the profile must hold float64, and no negative spread")


def profile_columns(executor: Executor, names: Sequence[str]) -> Profile:
    """Compute the profile of a table in one pass. Raises for a column that cannot be modelled."""
    if scipy.sparse.issparse(head(executor.rows).X):
        origin = quartile_range = gaps = np.zeros(len(names))
        tally = executor.total(_describe_sparse)
    else:
        (lower, origin, upper), gaps = _quartiles_and_gaps(executor.sample(SAMPLE_ROWS).X)
        quartile_range = upper - lower
        tally = executor.total(partial(_describe_dense, origin))
    seen, absent, sums, squares = tally.sums
    low, high = tally.low, tally.high
    if not seen.all():
        raise ValueError(f"column {quoted(compress(names, seen == 0))} is empty; leave it out")
    deviation = np.sqrt(np.maximum(squares / seen - (sums / seen) ** 2, 0.0))
    is_constant = high == low
    if (is_tiny := (high - low < _MIN_RANGE) & ~is_constant).any():
        raise ValueError(
            f"column {quoted(compress(names, is_tiny))} varies too little to square; change its unit"
        )
    deviation[is_constant] = 0.0
    spread = np.minimum(
        deviation, np.where(quartile_range > 0, _MAX_SPREAD * quartile_range, np.inf)
    )
    missing = absent / (seen + absent)
    resolution = np.minimum(gaps, np.sqrt(12) * spread)  # a rare value says little of the step
    ends = origin + low, origin + high
    return Profile(origin + sums / seen, deviation, spread, *ends, missing, resolution)


class _Tally:
    """The column sums and extremes of a batch. The tallies of two batches add.

    It is not a dataclass, because the engine would add a dataclass's fields, extremes included.
    """

    def __init__(self, sums: Array, low: Array, high: Array) -> None:
        """`sums` holds the observed weight, the missing weight, and the first two moments."""
        self.sums, self.low, self.high = sums, low, high

    def __add__(self, other: "_Tally") -> "_Tally":
        return _Tally(
            self.sums + other.sums,
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
        )


def _quartiles_and_gaps(X: Array) -> tuple[Array, Array]:
    """Return each column's quartiles, and the least gap between two of its values.

    A column with no cell in X has quartiles of zero, and one with no gap has a gap of infinity.
    """
    step = min(X.size // _SORTED_CELLS, len(X) // _LEAST_SORTED)
    ordered = (X[::step] if step > 1 and not np.isnan(X.max()) else X).T.copy()
    ordered.sort()  # NaN goes last
    counts = (~np.isnan(ordered)).sum(axis=1)
    quartiles = ordered[np.arange(len(ordered)), _QUARTERS * counts // 4].astype(np.float64)
    quartiles[:, counts == 0] = 0.0
    gaps = ordered[:, 1:] - ordered[:, :-1]
    noise = _ROUNDING_ERROR * np.finfo(X.dtype).eps * np.abs(ordered[:, 1:])
    return quartiles, np.where(gaps > noise, gaps, np.inf).min(axis=1, initial=np.inf)


def _describe_dense(origin: Array, batch: Batch) -> _Tally:
    if isinstance(batch.X, np.ndarray) and batch.X.size <= _NOT_WORTH_COMPILING:
        cells = batch.X - origin
        is_missing = np.isnan(cells)
        extremes = (np.fmin.reduce(cells, initial=np.inf), np.fmax.reduce(cells, initial=-np.inf))
        cells[is_missing] = 0.0
        return _Tally(
            batch.weights @ np.array([~is_missing, is_missing, cells, cells**2]), *extremes
        )
    method = (
        kernels.array_api.describe if is_on_device(batch.X) else kernels.column_statistics.describe
    )
    lanes = method(batch.X, batch.weights, origin)
    return _Tally(lanes[:4].sum(axis=-1), lanes[4].min(axis=-1), lanes[5].max(axis=-1))


def _describe_sparse(batch: Batch) -> _Tally:
    starts, indices, values, d = Features.of(batch.X)
    sums, squares, low, high, _ = kernels.sparse.describe(
        starts, indices, values, batch.weights, d
    ).T
    return _Tally(
        np.stack([np.full(d, batch.weights.sum()), np.zeros(d), sums, squares]), low, high
    )
