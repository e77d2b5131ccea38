"""Adapts a `Family`, which sees one component, to the `BlockFamily` that the models need.

The adapter adds the loop over components, missing and censored cells, and a prior.
"""

import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from latentia.data.batch import Batch
from latentia.data.types import Array
from latentia.families.base import FEW_ROWS, Block, BlockFamily
from latentia.families.custom_family import Family, Values, overrides
from latentia.families.custom_parameters import Ranges, attributes_of
from latentia.families.design import shortened
from latentia.families.features import WILD, embed_counts, per_count, standardized
from latentia.families.numerical_steps import MAX_NEWTON_STEP, absolute, curvature, differences
from latentia.families.prior import ROWS_NEEDED, TOO_FEW_ROWS
from latentia.families.quadrature import Grid

_DIFFERENCE_STEP = 1e-4  # of finite differences, in a coordinate
_START_STEPS, _START_TOLERANCE = 40, 0.02  # a start stops after this many steps, or one so short
_IMPOSSIBLE = -1e100  # stands in for a log density of minus infinity or NaN
_PRIOR_SHARE = 0.05  # the prior adds this share of an average row to every component


class Cells(NamedTuple):
    values: Array
    weights: Array


class Rows(NamedTuple):
    x: Array  # prepared, with a stand-in for each missing cell
    seen: Array | None  # (n, n_densities): which cells are observed, or None if all are
    censored: Array | None
    prior_shares: Array  # of each row, that the prior gives to every component
    prior_weights: Array  # those times the rows' weights


class Stats(NamedTuple):
    """The statistics of each component and density (see `Ranges`). Those not needed are None."""

    weight: Array
    sums: dict[str, Array] | None = None
    gradient: Array | None = None
    curvature: Array | None = None


class Adapter:
    """Stands in the catalogue for a `Family` subclass, and looks like a `BlockFamily` class."""

    is_correlated = takes_sparse = False

    def __init__(self, kind: type[Family]) -> None:
        if not kind.parameters or not overrides(kind, "log_density"):
            raise ValueError(f"the family {kind.__name__} needs parameters and a log_density")
        if overrides(kind, "statistics") != overrides(kind, "m_step"):
            raise ValueError(
                f"the family {kind.__name__} needs both statistics and m_step, or neither"
            )
        self.kind = kind
        self.name = kind.name
        self.distribution = kind.Parameters
        self.attributes = attributes_of(kind)
        self.support = kind.support
        self.is_discrete = kind.is_discrete
        self.takes_censored = overrides(kind, "log_survival")
        self.is_relative = "direction" in kind.parameters.values()

    def outside(self, cells: Array) -> Array | None:
        if not overrides(self.kind, "outside"):
            return None
        return (
            np.asarray(self.kind().outside(cells) & ~np.isnan(cells)) if cells.size else cells > 0
        )

    def __call__(self, block: Block) -> "Adapted":
        return Adapted(block, self.kind)


class Adapted(BlockFamily[Any]):
    """A `Family` as a `BlockFamily`.

    The prior gives each component a little weight on every row, so that none can shrink onto a few.
    It leaves out wild rows, which would widen them all.
    """

    def __init__(self, block: Block, kind: type[Family]) -> None:
        super().__init__(block)
        self.family = kind()
        self.ranges = Ranges(kind, self.profile)
        self.name = kind.name
        self.distribution = kind.Parameters
        self.is_discrete = kind.is_discrete
        self.is_relative = "direction" in kind.parameters.values()
        self.takes_newton_steps = True
        self._needs_derivatives = False
        self.takes_censored = overrides(kind, "log_survival")
        self.smoothing = 0.01 if kind.is_discrete else 0.0
        self.prior_part = "" if kind.is_discrete else "spreads"
        self.row_cycles = self.d * (
            3.0 if kind.takes_rows else 40.0 if overrides(kind, "m_step") else 200.0
        )
        self.step_cycles = 3e5
        self.rounding = 1e-9 * self.d
        has_prior = bool(self.prior_part and block.k > 1 and block.prior.spreads)
        self._prior_weight = (
            _PRIOR_SHARE * block.prior.spreads / block.prior.n_rows if has_prior else 0.0
        )

    def read(self, cells: Array, batch: Batch) -> Cells:
        return Cells(np.asarray(cells, np.float64), batch.weights)

    def smoothing_shares(self, X: Cells) -> Array | float:
        return per_count(self.smoothing, X.values)

    def prepare(self, X: Cells) -> Rows:
        missing = np.isnan(X.values)
        missing = (
            np.asarray(missing.any(axis=1, keepdims=True)) if self.family.takes_rows else missing
        )
        is_wild = (np.abs(X.values - self.profile.mean) > WILD * self.profile.deviation).any(axis=1)
        shares = self._prior_weight * ~is_wild
        if not missing.any():
            return Rows(self.family.prepare(X.values), None, None, shares, shares * X.weights)
        return Rows(
            self.family.prepare(np.where(missing, self.profile.high, X.values)),
            ~missing,
            None,
            shares,
            shares * X.weights,
        )

    def prepare_censored(self, X: Cells, censored: Array) -> Rows:
        return self.prepare(X)._replace(censored=censored)

    def enable_gradient(self) -> None:
        self._needs_derivatives = not overrides(type(self.family), "bound")

    def _unstack(self, params: Any) -> Iterator[Any]:
        """Yield the parameters of each component in turn."""
        return itertools.starmap(self.distribution, zip(*params, strict=True))

    def _stack(self, components: list[Any]) -> Any:
        return self.distribution(*map(np.array, zip(*components, strict=True)))

    def pooled(self, k: int) -> Any:
        with np.errstate(all="ignore"):
            suggested = self.family.start(self.profile.mean, self.ranges.spread)
        return self._stack([self.ranges.replaced(self.ranges.default_start(), suggested)] * k)

    def _log_densities(self, p: Any, data: Rows) -> Array:
        """Return one component's (n, n_densities) log densities, with 0 for a missing cell."""
        with np.errstate(all="ignore"):
            logs = np.asarray(self.family.log_density(data.x, p))
            shape = data.x.shape[: 1 if self.family.takes_rows else 2]
            if logs.shape != shape:
                raise ValueError(
                    f"the log_density of {self.name} has shape {logs.shape}, and not {shape}"
                )
            if data.censored is not None:
                logs = np.where(data.censored, self.family.log_survival(data.x, p), logs)
        logs = np.fmax(logs, _IMPOSSIBLE).reshape(len(logs), -1)
        return np.asarray(logs if data.seen is None else logs * data.seen)

    def add_log_density(self, params: Any, data: Rows, joint: Array) -> None:
        ones = np.ones(self.ranges.n_densities)
        table = np.array([self._log_densities(p, data) @ ones for p in self._unstack(params)])
        joint += table + data.prior_shares * table.sum(axis=0) if self._prior_weight else table

    def _has_m_step(self, data: Rows) -> bool:
        return overrides(
            type(self.family), "m_step" if data.censored is None else "censored_statistics"
        )

    def _sums(self, p: Any, data: Rows, weights: Array) -> dict[str, Array]:
        """Return one component's weighted sums of the family's statistics, over the observed cells."""
        with np.errstate(all="ignore"):
            statistics = dict(self.family.statistics(data.x, p))
            if data.censored is not None:
                censored = self.family.censored_statistics(data.x, p)
                statistics = {
                    name: np.where(data.censored, censored[name], values)
                    for name, values in statistics.items()
                }
        if data.seen is None:
            return {name: weights @ values for name, values in statistics.items()}
        if self.family.takes_rows:
            return {
                name: (weights * data.seen[:, 0]) @ values for name, values in statistics.items()
            }
        return {
            name: weights @ np.where(data.seen, values, 0.0) for name, values in statistics.items()
        }

    def _derivatives(
        self, p: Any, data: Rows, weights: Array, *, full_hessian: bool
    ) -> tuple[Array, Array]:
        """Return the gradient and minus the Hessian, or only its diagonal, by central differences."""
        centre = self.ranges.coordinates(p)
        at_centre = self._log_densities(p, data)

        def gain(move: Array) -> Array:
            moved = self.ranges.parameters(centre + _DIFFERENCE_STEP * move)
            return np.asarray(weights @ (self._log_densities(moved, data) - at_centre))

        first, second = differences(gain, self.ranges.size)
        return first / _DIFFERENCE_STEP, curvature(
            gain, second, None if full_hessian else ()
        ) / _DIFFERENCE_STEP**2

    def statistics(self, params: Any, data: Rows, posterior: Array) -> Any:
        q = posterior + data.prior_weights if self._prior_weight else posterior
        weight = q @ (
            np.ones((len(data.x), self.ranges.n_densities)) if data.seen is None else data.seen
        )
        pairs = [*zip(self._unstack(params), q, strict=True)]
        stats = Stats(weight)
        if has_m_step := self._has_m_step(data):
            component_sums = [self._sums(p, data, weights) for p, weights in pairs]
            stats = stats._replace(
                sums={
                    name: np.array([sums[name] for sums in component_sums])
                    for name in component_sums[0]
                }
            )
        if self._needs_derivatives or not has_m_step:
            derivatives = [
                self._derivatives(p, data, weights, full_hessian=not has_m_step)
                for p, weights in pairs
            ]
            stats = Stats(*stats[:2], *map(np.array, zip(*derivatives, strict=True)))
        return stats

    def _means(self, stats: Stats, j: int) -> Values:
        weight = stats.weight[j, 0] if self.family.takes_rows else stats.weight[j]
        return {name: sums[j] / weight for name, sums in (stats.sums or {}).items()}

    def m_step(self, params: Any, stats: Stats) -> Any:
        if stats.sums is None:
            assert stats.gradient is not None
            assert stats.curvature is not None
            size = np.abs(stats.curvature).max(axis=(-2, -1))
            ridge = 1e-7 * stats.weight + 1e-12 * size + 1e-200
            metric = absolute(stats.curvature) + ridge[..., None, None] * np.eye(self.ranges.size)
            step = np.linalg.solve(metric, stats.gradient[..., None])[..., 0]
            return self.ranges.parameters(
                self.ranges.coordinates(params) + shortened(step, MAX_NEWTON_STEP)
            )
        components = []
        for j, p in enumerate(self._unstack(params)):
            with np.errstate(all="ignore"):  # a component may have seen nothing of a column
                new = self.ranges.replaced(p, self.family.m_step(self._means(stats, j), p))
            components.append(
                [
                    np.where(np.isfinite(value), value, old)
                    for value, old in zip(new, p, strict=True)
                ]
            )
        return self._stack(components)

    def shorten(self, params: Any, proposal: Any, fraction: float) -> Any:
        old, new = map(self.ranges.coordinates, (params, proposal))
        return self.ranges.parameters(old + fraction * (new - old))

    def start_statistics(self, params: Any, data: Rows, posterior: Array) -> tuple[Array, Array]:
        """Fit the components to the batch, since one step may not go far enough for a start.

        The result is their mass and their weighted coordinates, so that the fits of batches
        average.
        """
        q = posterior + data.prior_weights

        def objectives(params: Any) -> Array:
            return np.array(
                [
                    weights @ self._log_densities(p, data)
                    for p, weights in zip(self._unstack(params), q, strict=True)
                ]
            )

        position = self.ranges.coordinates(params)
        objective = objectives(params)
        step_size = np.ones(objective.shape)
        for _ in range(_START_STEPS):
            params = self.ranges.parameters(position)
            step = (
                self.ranges.coordinates(
                    self.m_step(params, self.statistics(params, data, posterior))
                )
                - position
            )
            step *= step_size[..., None]
            new = objectives(self.ranges.parameters(position + step))
            is_better = new >= objective
            position = position + step * is_better[..., None]
            objective = np.maximum(new, objective)
            step_size = np.where(is_better, 1.0, step_size / 3)
            if np.abs(step).max() < _START_TOLERANCE:
                break
        mass = posterior.sum(axis=1)[:, None, None] + 1e-200
        return mass, mass * position

    def first_step(self, params: Any, stats: tuple[Array, Array]) -> Any:
        return self.ranges.parameters(stats[1] / stats[0])

    def recentre(self, stats: Stats, about: Any, params: Any) -> Stats:
        if stats.gradient is None or stats.curvature is None:
            return stats
        step = self.ranges.coordinates(params) - self.ranges.coordinates(about)
        return stats._replace(gradient=stats.gradient - (stats.curvature @ step[..., None])[..., 0])

    def bound(self, params: Any, about: Any, stats: Stats) -> float:
        if stats.gradient is None or stats.curvature is None:
            pairs = enumerate(zip(self._unstack(params), self._unstack(about), strict=True))
            gains = []
            for j, (p, old) in pairs:
                means = self._means(stats, j)
                gains.append(self.family.bound(means, p) - self.family.bound(means, old))
            return float(np.sum(stats.weight * np.reshape(gains, stats.weight.shape)))
        step = self.ranges.coordinates(params) - self.ranges.coordinates(about)
        return float(
            np.sum(step * (stats.gradient - (stats.curvature @ step[..., None])[..., 0] / 2))
        )

    def n_parameters(self, k: int) -> int:
        return k * self.ranges.n_free

    def to_coordinates(self, params: Any) -> Array:
        return self.ranges.coordinates(params).ravel()

    def from_coordinates(self, vector: Array, like: Any) -> Any:
        return self.ranges.parameters(vector.reshape(-1, self.ranges.n_densities, self.ranges.size))

    def why_prior_is_needed(self, params: Any, rows: Array) -> str:
        is_few = rows.min() < ROWS_NEEDED * len(params)
        return TOO_FEW_ROWS if self.prior_part and len(rows) > 1 and is_few else ""

    def has_collapsed(self, params: Any) -> bool:
        return any(map(self.family.has_collapsed, self._unstack(params)))

    def is_degenerate(self, params: Any, rows: Array) -> bool:
        if self.has_collapsed(params):
            return True
        if self.is_discrete or len(rows) == 1:
            return False
        min_rows = 1.5 if self._prior_weight else FEW_ROWS - 0.5
        return rows.min() < min_rows or self.rests_on_rounded_value(params, rows)

    @functools.cached_property
    def _grid(self) -> Grid:
        return Grid(self.family, self.profile)

    def _moments(self, params: Any) -> Array:
        """Return the means and the standard deviations, stacked as (2, k, d)."""
        if self.family.takes_rows and not overrides(type(self.family), "moments"):
            return np.full((2, len(params[0]), self.d), np.nan)
        source = self.family if overrides(type(self.family), "moments") else self._grid
        with np.errstate(over="ignore", invalid="ignore"):
            return np.stack([source.moments(p) for p in self._unstack(params)], axis=1)

    def means(self, params: Any) -> Array:
        return np.asarray(self._moments(params)[0])

    def deviations(self, params: Any) -> Array:
        return np.asarray(self._moments(params)[1])

    def sample(self, params: Any, z: Array, rng: np.random.Generator) -> Array:
        source = self.family if overrides(type(self.family), "sample") else self._grid
        X = np.empty((len(z), self.d))
        for j, p in enumerate(self._unstack(params)):
            if n := int(np.count_nonzero(z == j)):
                X[z == j] = source.sample(p, n, rng)
        return X

    def embed(self, X: Cells) -> Array:
        if self.is_discrete and self.profile.low.min() >= 0:
            return embed_counts(X.values)
        data = self.prepare(X)
        if self.family.takes_rows:
            return np.asarray(data.x if data.seen is None else data.x * data.seen)
        return standardized(np.where(np.isnan(X.values), np.nan, data.x))

    def background(self, X: Cells) -> Array:
        if self.family.takes_rows:
            raise ValueError(
                f"outliers are uniform over each column, which does not suit the {self.name} family"
            )
        return super().background(X.values)

    def restore(self, distribution: Any) -> Any:
        params = self.distribution(*(np.array(part, np.float64) for part in distribution))
        clipped = self._stack([self.ranges.replaced(p, {}) for p in self._unstack(params)])
        for name, range_name, value, clipped_value in zip(
            params._fields, self.ranges.range_names, params, clipped, strict=True
        ):
            if not np.allclose(value, clipped_value):
                raise ValueError(
                    f'"{name}" of the {self.name} family is outside its range, "{range_name}"'
                )
        return clipped
