"""What a first pass learns about the columns."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy

from latentia import kernels
from latentia.data.batch import Batch
from latentia.data.checks import checked_array
from latentia.data.devices import is_on_device
from latentia.data.messages import quoted
from latentia.data.types import Array
from latentia.engine.executor import Executor

SAMPLE_ROWS = 1024  # enough for a median and quartiles
_SORTED_CELLS, _LEAST_SORTED = 2**15, 100  # a wide, complete sample is thinned to these rows
_NOT_WORTH_COMPILING = 4096  # cells
_WIDEST = 1000  # quartile ranges: a deviation beyond this is one wild cell, not the column's scale
_NOISE = 4  # last digits, by which arithmetic may part two values that are the same
_IMPLIED_RANGE = 4.0  # deviations on each side of the mean


class Profile(NamedTuple):
    """One value for each column, over the cells that are there."""

    mean: Array
    deviation: Array
    spread: Array  # the deviation, unless wild cells inflate it: the unit of floors and starts
    low: Array
    high: Array
    missing: Array  # the share of weight with no cell
    resolution: Array  # the least gap between two values in a sample: the step of their rounding

    def of(self, columns: Array) -> "Profile":
        return Profile(*(values[columns] for values in self))

    @classmethod
    def implied(cls, mean: Array, deviation: Array) -> "Profile":
        """For a model that has no table, from its own moments."""
        reach = _IMPLIED_RANGE * deviation
        return cls(
            mean, deviation, deviation, mean - reach, mean + reach, *np.zeros((2, len(mean)))
        )

    def check(self, d: int) -> None:
        """That of a loaded model."""
        checked_array("the profile", self, (len(self), d))
        if any(part.dtype != np.float64 for part in self) or self.spread.min() < 0:
            raise ValueError("the profile must hold float64, and no negative spread")


def survey(executor: Executor, names: Sequence[str]) -> Profile:
    sample = executor.sample(SAMPLE_ROWS, np.random.default_rng(0)).X
    if scipy.sparse.issparse(sample):
        origin = quartile_range = gaps = np.zeros(sample.shape[1])
        found = executor.total(_describe_sparse)
    else:
        (lower, origin, upper), gaps = _quartiles_and_gaps(sample)
        quartile_range = upper - lower
        found = executor.total(partial(_describe_dense, origin))
    (seen, absent, sums, squares), low, high = found.sums, found.low, found.high
    if empty := [name for name, weight in zip(names, seen, strict=True) if weight == 0]:
        raise ValueError(f"column {quoted(empty)} is empty; leave it out")
    deviation = np.sqrt(np.maximum(squares / seen - (sums / seen) ** 2, 0.0))
    if tiny := [name for name, gap in zip(names, high - low, strict=True) if 0 < gap < 1e-140]:
        raise ValueError(f"column {quoted(tiny)} varies too little to square; change its unit")
    deviation[high == low] = 0.0
    spread = np.minimum(deviation, np.where(quartile_range > 0, _WIDEST * quartile_range, np.inf))
    missing = absent / (seen + absent)
    resolution = np.minimum(gaps, np.sqrt(12) * spread)  # a rare value says little of the step
    ends = origin + low, origin + high
    return Profile(origin + sums / seen, deviation, spread, *ends, missing, resolution)


class _Tally:
    """Those of two batches add. It is no dataclass, as the engine would add such a one's fields."""

    def __init__(self, sums: Array, low: Array, high: Array) -> None:
        """`sums` are the weight seen, that of the missing cells, and the first two moments."""
        self.sums, self.low, self.high = sums, low, high

    def __add__(self, other: "_Tally") -> "_Tally":
        return _Tally(
            self.sums + other.sums,
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
        )


def _quartiles_and_gaps(X: Array) -> tuple[Array, Array]:
    """Cells at each column's quartiles, or zeros if it has none here; and its least gap, or infinity."""
    step = min(X.size // _SORTED_CELLS, len(X) // _LEAST_SORTED)
    ordered = (X[::step] if step > 1 and not np.isnan(X.max()) else X).T.copy()
    ordered.sort()  # NaN goes last
    positions = np.arange(1, 4) * (~np.isnan(ordered)).sum(axis=1, keepdims=True) // 4
    quartiles = np.nan_to_num(
        np.take_along_axis(ordered, positions, axis=1).T.astype(np.float64, "C")
    )
    gaps = np.diff(ordered)
    noise = _NOISE * np.finfo(X.dtype).eps * np.abs(ordered[:, 1:])
    return quartiles, np.where(gaps > noise, gaps, np.inf).min(axis=1, initial=np.inf)


def _describe_dense(origin: Array, batch: Batch) -> _Tally:
    if isinstance(batch.X, np.ndarray) and batch.X.size <= _NOT_WORTH_COMPILING:
        cells = batch.X - origin
        is_missing = np.isnan(cells)
        ends = (np.fmin.reduce(cells, initial=np.inf), np.fmax.reduce(cells, initial=-np.inf))
        cells[is_missing] = 0.0
        return _Tally(batch.weights @ np.array([~is_missing, is_missing, cells, cells**2]), *ends)
    method = (
        kernels.array_api.describe if is_on_device(batch.X) else kernels.column_statistics.describe
    )
    lanes = method(batch.X, batch.weights, origin)
    return _Tally(lanes[:4].sum(axis=-1), lanes[4].min(axis=-1), lanes[5].max(axis=-1))


def _describe_sparse(batch: Batch) -> _Tally:
    X, weights = batch.X, batch.weights
    seen = np.full(X.shape[1], weights.sum())
    absent = np.zeros(X.shape[1])
    low, high = (np.ravel(end.toarray()) for end in (X.min(axis=0), X.max(axis=0)))
    return _Tally(
        np.stack([seen, absent, weights @ X, weights @ X.power(2)]),
        low.astype(float),
        high.astype(float),
    )
