"""A `Family` as the models need it: over all components, with missing and censored cells, and a prior."""

import functools
import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from latentia.data.types import Array
from latentia.families.base import FEW_ROWS, Block, BlockFamily
from latentia.families.custom_family import Family, Values, writes
from latentia.families.custom_parameters import Ranges, attributes_of
from latentia.families.design import shortened
from latentia.families.features import embed_counts
from latentia.families.prior import ROWS_NEEDED, TOO_FEW_ROWS
from latentia.families.quadrature import Grid

_NUDGE = 1e-4  # in a coordinate, for differences
_LONGEST = 1.5  # Newton step, in a coordinate
_START_STEPS, _SETTLED = 40, 0.02  # a start is fitted until its coordinates move less than this
_IMPOSSIBLE = -1e100
_SEEN = 0.05  # of an average row, which the prior shows to every component


class Cells(NamedTuple):
    values: Array
    weights: Array


class Rows(NamedTuple):
    x: Array  # prepared, with a stand-in for each missing cell
    seen: Array | None  # (n, units), unless all are
    censored: Array | None
    weights: Array


class Stats(NamedTuple):
    """By component and unit; see `Ranges`. What the family's step does not need is None."""

    weight: Array
    sums: dict[str, Array] | None = None
    gradient: Array | None = None
    curvature: Array | None = None


class Adapter:
    """Stands in the catalogue for the class of a family."""

    is_correlated = takes_sparse = False

    def __init__(self, kind: type[Family]) -> None:
        if not kind.parameters or not writes(kind, "log_density"):
            raise ValueError(f"the family {kind.__name__} needs parameters and a log_density")
        if writes(kind, "statistics") != writes(kind, "m_step"):
            raise ValueError(
                f"the family {kind.__name__} needs both statistics and m_step, or neither"
            )
        self.kind = kind
        self.name = kind.name
        self.distribution = kind.Parameters
        self.attributes = attributes_of(kind)
        self.support = kind.support
        self.is_discrete = kind.is_discrete
        self.takes_censored = writes(kind, "log_survival")
        self.is_relative = "direction" in kind.parameters.values()

    def outside(self, cells: Array) -> Array | None:
        if not writes(self.kind, "outside"):
            return None
        return (
            np.asarray(self.kind().outside(cells) & ~np.isnan(cells)) if cells.size else cells > 0
        )

    def __call__(self, block: Block) -> "Adapted":
        return Adapted(block, self.kind)


class Adapted(BlockFamily[Any]):
    """The prior shows each component a little of every row, so none can shrink onto a few."""

    def __init__(self, block: Block, kind: type[Family]) -> None:
        super().__init__(block)
        self.own, self.ranges = kind(), Ranges(kind, self.profile)
        self.name = kind.name
        self.distribution = kind.Parameters
        self.is_discrete = kind.is_discrete
        self.takes_newton_steps, self._measures = True, False
        self.takes_censored = writes(kind, "log_survival")
        self.smoothing = 0.01 * kind.is_discrete
        self.prior_part = "" if kind.is_discrete else "spreads"
        self.row_cycles = self.d * (
            3.0 if kind.takes_rows else 40.0 if writes(kind, "m_step") else 200.0
        )
        self.step_cycles = 3e5
        self.rounding = 1e-9 * self.d
        has_prior = bool(self.prior_part and block.k > 1 and block.prior.spreads)
        self._seen = _SEEN * block.prior.spreads / block.prior.n_rows if has_prior else 0.0

    def read(self, cells: Array, per_row: Mapping[str, Array]) -> Cells:
        return Cells(np.asarray(cells, np.float64), per_row["weights"])

    def prepare(self, X: Cells) -> Rows:
        lacks = np.isnan(X.values)
        lacks = np.asarray(lacks.any(axis=1, keepdims=True)) if self.own.takes_rows else lacks
        if not lacks.any():
            return Rows(self.own.prepare(X.values), None, None, X.weights)
        return Rows(
            self.own.prepare(np.where(lacks, self.profile.high, X.values)), ~lacks, None, X.weights
        )

    def prepare_censored(self, X: Cells, censored: Array) -> Rows:
        return self.prepare(X)._replace(censored=censored)

    def enable_gradient(self) -> None:
        self._measures = not writes(type(self.own), "bound")

    def _each(self, params: Any) -> Iterator[Any]:
        return itertools.starmap(self.distribution, zip(*params, strict=True))

    def _joined(self, each: list[Any]) -> Any:
        return self.distribution(*map(np.array, zip(*each, strict=True)))

    def pooled(self, k: int) -> Any:
        with np.errstate(all="ignore"):
            given = self.own.start(self.profile.mean, self.ranges.spread)
        return self._joined([self.ranges.replaced(self.ranges.middle(), given)] * k)

    def _logs(self, p: Any, data: Rows) -> Array:
        """(n, units)."""
        with np.errstate(all="ignore"):
            logs = np.asarray(self.own.log_density(data.x, p))
            if logs.shape != (shape := data.x.shape[: 2 - self.own.takes_rows]):
                raise ValueError(
                    f"the log_density of {self.name} has shape {logs.shape}, and not {shape}"
                )
            if data.censored is not None:
                logs = np.where(data.censored, self.own.log_survival(data.x, p), logs)
        logs = np.fmax(logs, _IMPOSSIBLE).reshape(len(logs), -1)
        return np.asarray(logs if data.seen is None else logs * data.seen)

    def add_log_density(self, params: Any, data: Rows, joint: Array) -> None:
        ones = np.ones(self.ranges.n_units)
        table = np.array([self._logs(p, data) @ ones for p in self._each(params)])
        joint += table + self._seen * table.sum(axis=0) if self._seen else table

    def _has_own_step(self, data: Rows) -> bool:
        return writes(type(self.own), "m_step" if data.censored is None else "censored_statistics")

    def _sums(self, p: Any, data: Rows, weights: Array) -> dict[str, Array]:
        with np.errstate(all="ignore"):
            found = dict(self.own.statistics(data.x, p))
            if data.censored is not None:
                beyond = self.own.censored_statistics(data.x, p)
                found = {
                    name: np.where(data.censored, beyond[name], own) for name, own in found.items()
                }
        if data.seen is None:
            return {name: weights @ own for name, own in found.items()}
        if self.own.takes_rows:
            return {name: (weights * data.seen[:, 0]) @ own for name, own in found.items()}
        return {name: weights @ np.where(data.seen, own, 0.0) for name, own in found.items()}

    def _slopes(self, p: Any, data: Rows, weights: Array, *, is_whole: bool) -> tuple[Array, Array]:
        """The gradient and minus the Hessian, or only its diagonal, by central differences."""
        centre = self.ranges.coordinates(p)
        here = self._logs(p, data)
        moves = _NUDGE * np.eye(size := self.ranges.size)

        def gain(move: Array) -> Array:
            return np.asarray(
                weights @ (self._logs(self.ranges.parameters(centre + move), data) - here)
            )

        ahead, behind = (np.array([gain(side * move) for move in moves]).T for side in (1, -1))
        bends = ahead + behind
        hessian = bends[:, :, None] * np.eye(size)
        for a, b in itertools.combinations(range(size if is_whole else 0), 2):
            both = gain(moves[a] + moves[b]) + gain(-moves[a] - moves[b])
            hessian[:, a, b] = hessian[:, b, a] = (both - bends[:, a] - bends[:, b]) / 2
        return (ahead - behind) / (2 * _NUDGE), -hessian / _NUDGE**2

    def statistics(self, params: Any, data: Rows, posterior: Array) -> Any:
        q = posterior + self._seen * data.weights if self._seen else posterior
        weight = q @ (
            np.ones((len(data.x), self.ranges.n_units)) if data.seen is None else data.seen
        )
        pairs = [*zip(self._each(params), q, strict=True)]
        stats = Stats(weight)
        if is_own := self._has_own_step(data):
            each = [self._sums(p, data, weights) for p, weights in pairs]
            stats = stats._replace(
                sums={name: np.array([own[name] for own in each]) for name in each[0]}
            )
        if self._measures or not is_own:
            slopes = [self._slopes(p, data, weights, is_whole=not is_own) for p, weights in pairs]
            stats = Stats(*stats[:2], *map(np.array, zip(*slopes, strict=True)))
        return stats

    def _means(self, stats: Stats, j: int) -> Values:
        weight = stats.weight[j, 0] if self.own.takes_rows else stats.weight[j]
        return {name: own[j] / weight for name, own in (stats.sums or {}).items()}

    def m_step(self, params: Any, stats: Stats) -> Any:
        if stats.sums is None:
            assert stats.gradient is not None
            assert stats.curvature is not None
            sizes, axes = np.linalg.eigh(stats.curvature)
            sizes = np.abs(sizes) + 1e-7 * stats.weight[..., None] + 1e-200
            step = (axes @ ((axes.mT @ stats.gradient[..., None]) / sizes[..., None]))[..., 0]
            return self.ranges.parameters(
                self.ranges.coordinates(params) + shortened(step, _LONGEST)
            )
        each = []
        for j, p in enumerate(self._each(params)):
            with np.errstate(all="ignore"):  # a component may have seen nothing of a column
                new = self.ranges.replaced(p, self.own.m_step(self._means(stats, j), p))
            each.append(
                [np.where(np.isfinite(own), own, old) for own, old in zip(new, p, strict=True)]
            )
        return self._joined(each)

    def shorten(self, params: Any, proposal: Any, fraction: float) -> Any:
        old, new = map(self.ranges.coordinates, (params, proposal))
        return self.ranges.parameters(old + fraction * (new - old))

    def start_statistics(self, params: Any, data: Rows, posterior: Array) -> tuple[Array, Array]:
        """One step may not go far, so the components are fitted to the batch. Batches average."""
        q = posterior + self._seen * data.weights

        def merits(params: Any) -> Array:
            return np.array(
                [own @ self._logs(p, data) for p, own in zip(self._each(params), q, strict=True)]
            )

        here = self.ranges.coordinates(params)
        merit = merits(params)
        reach = np.ones(merit.shape)
        for _ in range(_START_STEPS):
            params = self.ranges.parameters(here)
            step = (
                self.ranges.coordinates(
                    self.m_step(params, self.statistics(params, data, posterior))
                )
                - here
            )
            step *= reach[..., None]
            is_better = (new := merits(self.ranges.parameters(here + step))) >= merit
            here = here + step * is_better[..., None]
            merit = np.maximum(new, merit)
            reach = np.where(is_better, 1.0, reach / 3)
            if np.abs(step).max() < _SETTLED:
                break
        mass = posterior.sum(axis=1)[:, None, None] + 1e-200
        return mass, mass * here

    def first_step(self, params: Any, stats: tuple[Array, Array]) -> Any:
        return self.ranges.parameters(stats[1] / stats[0])

    def recentre(self, stats: Stats, about: Any, params: Any) -> Stats:
        if stats.gradient is None or stats.curvature is None:
            return stats
        step = self.ranges.coordinates(params) - self.ranges.coordinates(about)
        return stats._replace(gradient=stats.gradient - (stats.curvature @ step[..., None])[..., 0])

    def bound(self, params: Any, about: Any, stats: Stats) -> float:
        if stats.gradient is None or stats.curvature is None:
            each = enumerate(zip(self._each(params), self._each(about), strict=True))
            gains = [
                self.own.bound(means := self._means(stats, j), p) - self.own.bound(means, old)
                for j, (p, old) in each
            ]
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
        return self.ranges.parameters(vector.reshape(-1, self.ranges.n_units, self.ranges.size))

    def objection(self, params: Any, rows: Array) -> str:
        is_few = rows.min() < ROWS_NEEDED * len(params)
        return TOO_FEW_ROWS if self.prior_part and len(rows) > 1 and is_few else ""

    def has_collapsed(self, params: Any) -> bool:
        return any(map(self.own.has_collapsed, self._each(params)))

    def is_degenerate(self, params: Any, rows: Array) -> bool:
        least = 1.5 if self._seen else FEW_ROWS - 0.5
        return self.has_collapsed(params) or bool(
            self.prior_part and len(rows) > 1 and rows.min() < least
        )

    @functools.cached_property
    def _grid(self) -> Grid:
        return Grid(self.own, self.profile)

    def _moments(self, params: Any) -> Array:
        """(2, k, d)."""
        if self.own.takes_rows and not writes(type(self.own), "moments"):
            return np.full((2, len(params[0]), self.d), np.nan)
        source = self.own if writes(type(self.own), "moments") else self._grid
        with np.errstate(over="ignore", invalid="ignore"):
            return np.stack([source.moments(p) for p in self._each(params)], axis=1)

    def means(self, params: Any) -> Array:
        return np.asarray(self._moments(params)[0])

    def deviations(self, params: Any) -> Array:
        return np.asarray(self._moments(params)[1])

    def sample(self, params: Any, z: Array, rng: np.random.Generator) -> Array:
        source = self.own if writes(type(self.own), "sample") else self._grid
        X = np.empty((len(z), self.d))
        for j, p in enumerate(self._each(params)):
            if n := int(np.count_nonzero(z == j)):
                X[z == j] = source.sample(p, n, rng)
        return X

    def embed(self, X: Cells) -> Array:
        if self.is_discrete and self.profile.low.min() >= 0:
            return embed_counts(X.values)
        data = self.prepare(X)
        if self.own.takes_rows:
            return np.asarray(data.x if data.seen is None else data.x * data.seen)
        cells = np.ma.array(data.x, mask=np.isnan(X.values))
        return np.asarray(((cells - cells.mean(axis=0)) / cells.std(axis=0)).filled(0.0))

    def background(self, X: Cells) -> Array:
        if self.own.takes_rows:
            raise ValueError(
                f"outliers are uniform over each column, which does not suit the {self.name} family"
            )
        return super().background(X.values)

    def restore(self, distribution: Any) -> Any:
        params = self.distribution(*(np.array(part, np.float64) for part in distribution))
        kept = self._joined([self.ranges.replaced(p, {}) for p in self._each(params)])
        for name, within, given, own in zip(
            params._fields, self.ranges.within, params, kept, strict=True
        ):
            if not np.allclose(given, own):
                raise ValueError(
                    f'"{name}" of the {self.name} family is outside its range, "{within}"'
                )
        return kept
