"""`LogScale` converts a block of amounts, with any Gaussian columns beside them, to logarithms."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from latentia.data.batch import Batch, with_cells
from latentia.data.checks import checked_array
from latentia.data.partitioned import row_sets
from latentia.data.types import Array
from latentia.engine.executor import Executor
from latentia.families import skew
from latentia.families.profile import Profile, profile_columns
from latentia.families.redundancy import Redundancy, find_redundancy

# A zero has no logarithm, so it is a missing cell to a covariance, which slows each step and adds steps.
# Columns that heap are correlated until a row has this many zeros on average, or one has this share.
_MOST_CORRELATED_ZEROS, _MOST_ZERO_SHARE = 2.0, 0.75


class Logs(NamedTuple):
    """Rows on the model's scale."""

    values: Array  # (n, modelled columns), with NaN for a zero of a heap
    are_zero: Array  # (n, heaped columns): 1, 0 or NaN
    log_jacobian: Array  # (n,), to be added to a density of `values`


class LogScale(NamedTuple):
    """How each column of the block is modelled. An amount x becomes log(x + shift).

    Columns that follow from others are not modelled. A total follows from its parts in the table's
    units, and a product from its factors in logarithms.
    """

    sums: Redundancy
    products: Redundancy  # among the columns that `sums` keeps
    is_amount: Array  # of all the block's columns
    # The rest are of the columns that `sums` keeps.
    shifts: Array  # above 0 only for a column with zeros that do not heap
    smallest: Array  # the smallest positive value
    zero_shares: Array  # above 0 only for a heap
    profile: Profile  # of the logarithms

    @classmethod
    def plain(cls, is_log: Array, shifts: Array, is_heaped: Array) -> "LogScale":
        """The scale of a model with no table. All its columns are modelled, and may be correlated."""
        d = len(is_log)
        whole, profile = Redundancy.none(d), Profile.implied(np.zeros(d), np.ones(d))
        return cls(whole, whole, is_log, shifts, np.ones(d), is_heaped * 1e-9, profile)

    @classmethod
    def learn(
        cls,
        executor: Executor,
        positions: Array,
        is_amount: Array,
        profile: Profile,
        names: Sequence[str],
        row_weight: float,
    ) -> "LogScale":
        """Learn the scale of the columns at `positions`, which have this profile and these names."""
        # A total is dropped, and not one of its parts, which would be negative at times.
        sums = find_redundancy(executor, positions, profile, np.abs(profile.mean))
        positions, is_log, profile = (
            positions[sums.kept],
            is_amount[sums.kept],
            profile.of(sums.kept),
        )
        d = len(positions)
        sample = executor.sample(skew.SAMPLE_ROWS)
        cells, weights = sample.X[:, positions], sample.weights / row_weight
        shifts, smallest, zero_shares = np.zeros(d), np.ones(d), np.zeros(d)
        for a in np.flatnonzero(is_log):
            values, counts = skew.positive_values(cells[:, a], weights)
            n_zeros = weights[cells[:, a] == 0].sum()
            smallest[a] = values[0] if len(values) else profile.high[a]
            if skew.has_heap(n_zeros, counts):
                zero_shares[a] = n_zeros / (n_zeros + counts.sum())
            elif (
                n_zeros or profile.low[a] == 0
            ):  # the shift keeps a few zeros from being far outliers
                rank = min(np.searchsorted(counts.cumsum(), n_zeros), len(values) - 1)
                shifts[a] = values[rank] if len(values) else smallest[a]
            elif profile.low[a] > 0:
                smallest[a] = profile.low[a]
        scale = cls(sums, Redundancy.none(d), is_amount, shifts, smallest, zero_shares, profile)

        def to_logs(batch: Batch) -> Batch:
            return with_cells(batch, scale._logs(batch.X[:, positions])[0])

        logs = executor.over(row_sets.mapped(executor.rows, to_logs))
        log_profile = profile_columns(logs, [names[a] for a in sums.kept])
        # Rounding is coarsest in the logarithms of small values, so its mean square is what counts.
        sample_logs = scale._logs(cells)[0][:, is_log]
        slopes = np.nan_to_num(np.exp(-2 * (sample_logs - np.log(smallest[is_log]))))
        mean_squares = weights @ slopes / np.maximum(weights @ ~np.isnan(sample_logs), 1e-300)
        steps = np.minimum(profile.resolution / smallest, 1.0)[is_log] * np.sqrt(mean_squares)
        log_profile.resolution[is_log] = np.minimum(steps, log_profile.spread[is_log])
        products = find_redundancy(logs, np.arange(d), log_profile)
        return scale._replace(products=products, profile=log_profile)

    def check(self, d: int) -> None:
        """Raise unless the scale of a loaded model is valid for a block of d columns."""
        self.sums.check(d)
        if self.is_amount.shape != (d,) or self.is_amount.dtype != bool:
            raise ValueError("the log scale is not of the block's columns")
        d = len(self.sums.kept)
        self.products.check(d)
        self.profile.check(d)
        numbers = checked_array(
            "the log scale", [self.shifts, self.zero_shares, self.smallest], (3, d)
        )
        if (numbers < 0).any():
            raise ValueError("the log scale has a negative value")

    @property
    def is_log(self) -> Array:
        """Which of the columns that `sums` keeps are amounts."""
        return np.asarray(self.is_amount[self.sums.kept])

    @property
    def modelled(self) -> Array:
        """The places in the block of the columns that are modelled."""
        return np.asarray(self.sums.kept[self.products.kept])

    @property
    def is_heaped(self) -> Array:
        """Which of the modelled columns have a chance of exactly zero."""
        return np.asarray(self.zero_shares[self.products.kept] > 0)

    @property
    def is_correlated(self) -> Array:
        """Which of the modelled columns share a covariance matrix: those with the fewest zeros."""
        shares = self.zero_shares[self.products.kept]
        order = np.argsort(shares.round(6), kind="stable")
        is_full = (shares[order].cumsum() <= _MOST_CORRELATED_ZEROS) & (
            shares[order] <= _MOST_ZERO_SHARE
        )
        is_full[:1] = True
        return np.asarray(is_full[order.argsort()])

    def labels(self, names: Sequence[str]) -> list[str]:
        """What is modelled of each modelled column, such as "log(spend)". `names` are the block's."""

        def label(a: int) -> str:
            name = names[self.sums.kept[a]]
            shift = f" + {self.shifts[a]:g}" if self.shifts[a] else ""
            return f"log({name}{shift})" if self.is_log[a] else name

        return [label(a) for a in self.products.kept]

    def given_fields(self, names: Sequence[str]) -> dict[str, Any]:
        """The fields of the amounts' distribution that are not fitted. `names` are the block's."""
        shifts = self.shifts[self.products.kept].tolist()
        return {"columns": tuple(self.labels(names)), "shifts": tuple(shifts)}

    def describe(self, names: Sequence[str]) -> list[str]:
        """A phrase for each column that is not modelled."""
        kept = [names[a] for a in self.sums.kept]
        return [*self.sums.describe(names), *self.products.describe(kept)]

    def is_outside(self, cells: Array) -> Array:
        """Which cells of the columns that `sums` keeps are negative amounts, or unforeseen zeros."""
        has_zeros = (self.shifts > 0) | (self.zero_shares > 0)
        return np.asarray(self.is_log & np.where(has_zeros, cells < 0, cells <= 0))

    def _logs(self, cells: Array) -> tuple[Array, Array]:
        """The logarithms of the columns that `sums` keeps, and which cells are zeros of a heap.

        A negative cell is missing, and an unforeseen zero is the smallest value that the column had.
        """
        values = cells.astype(np.float64, order="C")
        is_zero = self.is_log & (values == 0)
        is_heaped = self.zero_shares > 0
        lowest = np.where(is_heaped, np.nan, np.where(self.shifts > 0, 0.0, self.smallest))
        np.copyto(values, np.nan, where=self.is_log & (values < 0))
        np.copyto(values, lowest, where=is_zero)
        values += self.shifts
        return np.log(values, out=values, where=self.is_log), is_zero & is_heaped

    def encode(self, cells: Array) -> Logs:
        """Convert the block's cells to the model's scale."""
        kept = self.sums.narrow(cells)
        if self.sums.dropped.size:  # a part that was found by subtraction may be a rounding error
            was_missing = np.isnan(cells[:, self.sums.kept])
            kept[was_missing & self.is_log & (kept < self.smallest / 2)] = 0.0
        values, are_zero = self._logs(kept)
        values, are_zero = self.products.narrow(values), are_zero[:, self.products.kept]
        is_log = self.is_log[self.products.kept]
        log_jacobian = -np.where(np.isnan(values), 0.0, values) @ is_log.astype(np.float64)
        log_jacobian -= skew.OUTSIDE_NATS * self.is_outside(kept).sum(axis=1)
        is_heaped = self.is_heaped
        is_missing = np.isnan(values[:, is_heaped]) & ~are_zero[:, is_heaped]
        return Logs(values, np.where(is_missing, np.nan, are_zero[:, is_heaped]), log_jacobian)

    def decode(self, values: Array, are_zero: Array) -> Array:
        """Convert rows on the model's scale to all the block's columns, in the table's units."""
        cells = np.array(self.products.widen(values))
        cells[:, self.is_log] = np.maximum(
            np.exp(cells[:, self.is_log]) - self.shifts[self.is_log], 0
        )
        is_zero = np.zeros(values.shape, bool)
        is_zero[:, self.is_heaped] = are_zero == 1
        signs = self.products._replace(slopes=self.products.slopes > 0)
        cells[(signs.widen(is_zero, shift=False) > 0) & self.is_log] = 0.0
        cells = self.sums.widen(cells)
        return np.where(self.is_amount, np.maximum(cells, 0), cells)

    def dropped_column_penalty(self, cells: Array, profile: Profile) -> Array | float:
        """Each row's penalty for breaking the relation of a column that is not modelled."""
        logs = self._logs(cells[:, self.sums.kept])[0]
        of_sums = self.sums.dropped_column_penalty(cells, profile)
        return of_sums + self.products.dropped_column_penalty(logs, self.profile)
