"""Factor analysis: each row is mean + loadings @ z + noise, with z a hidden standard normal."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.extmath import randomized_svd

from latentia.data.batch import Batch, cached, frozen, with_cells
from latentia.data.types import Array
from latentia.engine.executor import Executor
from latentia.engine.model import Cost, Effort
from latentia.families.profile import Profile

_FLOOR = {False: 1e-6, True: 1e-10}  # of the noise variance, by whether it is isotropic
_FARTHEST = 8.0  # the factor by which a noise variance may change in one step
_HEYWOOD = 1e-3, 0.02  # a noise variance, and the share of it that the factors leave open
_SCATTER_UP_TO = 1000  # columns


class Params(NamedTuple):
    """Of the columns that vary, standardized."""

    mean: Array
    loadings: Array  # (d, k)
    noise: Array
    cautious: Array  # the noise of a plain EM step, where `noise` went farther


class Stats(NamedTuple):
    """With u = (z, 1) and r the residual, under the posterior."""

    factors: Array  # the sum of u u' over all rows
    unseen: (
        Array  # (d, k + 1, k + 1): the same over the rows that lack each column; (1, ..) for none
    )
    cross: Array  # (d, k + 1): r u'
    squares: Array


class Posterior(NamedTuple):
    means: Array  # (n, k)
    covariances: Array  # (n, k, k), or (1, k, k) for complete rows
    residuals: Array  # at the means; 0 in a hole
    scores: Array


class FactorModel:
    """No matrix here is columns by columns: Woodbury's identity needs only k by k ones."""

    def __init__(
        self,
        k: int,
        profile: Profile,
        *,
        isotropic: bool,
        standardize: bool,
        fixed: frozenset[str] = frozenset(),
    ) -> None:
        self.k, self.isotropic, self.fixed = k, isotropic, fixed
        self.kept = np.flatnonzero(profile.deviation > 0)
        self.d, deviations = len(self.kept), profile.deviation[self.kept]
        if self.d < k:
            raise ValueError(
                f"n_components={k} is more than the {self.d} feature(s) that vary; with 1 sample none does"
            )
        self.origin = profile.mean[self.kept]
        self.scale = (
            np.full(self.d, np.sqrt(np.mean(deviations**2)))
            if isotropic and not standardize
            else deviations
        )
        self.has_holes = bool(profile.missing.any())
        sizes = {
            "mean_": self.d,
            "components_": self.d * k - k * (k - 1) // 2,
            "noise_variance_": 1 if isotropic else self.d,
        }
        self.n_parameters = sum(size for name, size in sizes.items() if name not in fixed)
        self.pin: Callable[[Any], Params] = lambda params: params
        row = self.d * (10 + k) + (3000 + self.d * k * k / 2 if self.has_holes else 0)
        self._cost, self._rounding = Cost(row, 3e5 + 10 * self.d * k * k), 1e-9
        self._effort = Effort(
            4096, min_starts=1 if isotropic else 4, max_starts=30, agreeing=1 if isotropic else 4
        )

    def _standardized(self, batch: Batch) -> tuple[Array, Array | None]:
        """The cells with 0 in the holes, and where the holes are."""
        cells = batch.X.take(self.kept, axis=1).astype(np.float64, copy=False)
        cells -= self.origin
        cells /= self.scale
        holes = np.isnan(cells) if np.isnan(cells.max()) else None
        return (cells, None) if holes is None else (np.nan_to_num(cells, copy=False), holes)

    def infer(self, params: Params, batch: Batch) -> Posterior:
        (cells, holes), loadings, k = self._standardized(batch), params.loadings, self.k
        pulls, constants = (
            loadings / params.noise[:, None],
            np.log(2 * np.pi * params.noise * self.scale**2),
        )
        cells -= params.mean
        if holes is None:
            precisions, constant = (np.eye(k) + loadings.T @ pulls)[None], constants.sum()
        else:
            cells[holes], seen = 0.0, (~holes).astype(np.float64)
            terms = (loadings[:, :, None] * pulls[:, None, :]).reshape(self.d, -1)
            precisions, constant = np.eye(k) + (seen @ terms).reshape(-1, k, k), seen @ constants
        covariances = np.linalg.inv(precisions)
        means = (
            cells @ (pulls @ covariances[0])
            if holes is None
            else np.einsum("iab,ib->ia", covariances, cells @ pulls)
        )
        cells -= means @ loadings.T
        if holes is not None:
            cells[holes] = 0.0
        distances = cells**2 @ (1 / params.noise) + (means**2).sum(
            axis=1
        )  # a form that cannot cancel
        return Posterior(
            means,
            covariances,
            cells,
            -0.5 * (constant + np.linalg.slogdet(precisions)[1] + distances),
        )

    def e_step(self, params: Params, batch: Batch) -> tuple[Stats, float]:
        (means, covariances, residuals, scores), k, weights = (
            self.infer(params, batch),
            self.k,
            batch.weights,
        )
        u = np.column_stack([means, np.ones(len(batch))])
        factors, unseen = (
            (u.T * weights) @ u,
            np.zeros((self.d if self.has_holes else 1, k + 1, k + 1)),
        )
        doubt = (
            covariances[0] * weights.sum()
            if len(covariances) == 1
            else np.tensordot(weights, covariances, 1)
        )
        factors[:k, :k] += doubt
        lost = np.zeros((1, k, k))  # the doubt of the rows that lack each column
        if self.has_holes and (holes := np.isnan(batch.X.take(self.kept, axis=1))).any():
            shares = holes.T * weights
            lost = np.tensordot(shares, covariances, 1)
            unseen = np.tensordot(shares, u[:, :, None] * u[:, None, :], 1)
            unseen[:, :k, :k] += lost
        spill = ((doubt - lost) @ params.loadings[:, :, None])[:, :, 0]
        cross = residuals.T @ (u * weights[:, None])
        cross[:, :k] -= spill
        squares = weights @ residuals**2 + (spill * params.loadings).sum(axis=1)
        return Stats(factors, unseen, cross, squares), float(scores @ weights)

    def m_step(self, params: Params, stats: Stats) -> Params:
        """A regression of each column on the factors, then two accelerations that keep the maximum.

        The factors' own mean and covariance are folded into the parameters (Liu, Rubin and Wu,
        1998). And EM all but stops moving a small noise variance, so each is sent to where the
        likelihood in it alone is highest; `shorten` takes that back if the objective falls.
        """
        k, seen = self.k, stats.factors - stats.unseen
        free = np.array([*["components_" not in self.fixed] * k, "mean_" not in self.fixed])
        change, counts = np.zeros((self.d, k + 1)), np.broadcast_to(seen[:, k, k], self.d)
        inverse = np.linalg.inv(
            seen[:, free][:, :, free] + 1e-14 * stats.factors[k, k] * np.eye(free.sum())
        )
        change[:, free] = (inverse @ stats.cross[:, free, None])[:, :, 0]
        left = stats.squares - (change * stats.cross).sum(axis=1)
        mean, loadings, floor = (
            params.mean + change[:, k],
            params.loadings + change[:, :k],
            _FLOOR[self.isotropic],
        )
        if free.all():
            moments = stats.factors / stats.factors[k, k]
            mean = mean + loadings @ moments[k, :k]
            loadings = loadings @ np.linalg.cholesky(
                moments[:k, :k] - np.outer(moments[k, :k], moments[k, :k])
            )
        if "noise_variance_" in self.fixed:
            return Params(mean, loadings, params.noise, params.noise)
        cautious = np.maximum(
            np.full(self.d, left.sum() / counts.sum()) if self.isotropic else left / counts, floor
        )
        if self.isotropic:
            return Params(mean, loadings, cautious, cautious)
        gain = stats.squares / counts - params.noise
        bold = cautious + gain * (1 / np.maximum(self._openness(params), 1e-4) ** 2 - 1) / 2
        return Params(
            mean,
            loadings,
            np.clip(bold, np.maximum(cautious / _FARTHEST, floor), cautious * _FARTHEST),
            cautious,
        )

    def _openness(self, params: Params) -> Array:
        """One minus each column's leverage on the factors."""
        scaled = params.loadings / np.sqrt(params.noise)[:, None]
        return np.asarray(
            1 - ((scaled @ np.linalg.inv(np.eye(self.k) + scaled.T @ scaled)) * scaled).sum(axis=1)
        )

    def shorten(self, params: Params, proposal: Params, fraction: float) -> Params:
        return proposal._replace(
            noise=proposal.cautious * (proposal.noise / proposal.cautious) ** fraction**2
        )

    def heywood(self, params: Params) -> Array:
        """The columns that a factor has taken over, leaving them no noise."""
        if self.isotropic or "noise_variance_" in self.fixed:
            return self.kept[:0]
        at_floor = params.noise <= 2 * _FLOOR[False]
        return self.kept[
            at_floor | ((params.noise < _HEYWOOD[0]) & (self._openness(params) < _HEYWOOD[1]))
        ]

    def bound(self, params: Params, about: Params, stats: Stats) -> float:
        """A quadratic with the score as its slope, and about the curvature of the likelihood.

        EM's own bound bends without limit as a noise variance tends to zero, and the likelihood
        does not. Beside it, the loadings of a Heywood case would seem to have no information.
        """
        change = np.column_stack([params.loadings - about.loadings, params.mean - about.mean])
        growth, noise = params.noise / about.noise - 1, about.noise[:, None]
        counts = (stats.factors - stats.unseen)[:, -1, -1]
        rise = np.sum(change * stats.cross / noise)
        rise += growth @ (stats.squares / about.noise - counts) / 2
        pulls = about.loadings / noise
        factors = np.linalg.solve(np.eye(self.k) + about.loadings.T @ pulls, pulls.T @ change)
        bend = np.sum((change - about.loadings @ factors) ** 2 / noise) + np.sum(factors**2)
        bend += np.sum((growth * self._openness(about)) ** 2) / 2
        return float(rise - stats.factors[-1, -1] * bend / 2)

    def to_coordinates(self, params: Params) -> Array:
        return np.concatenate([params.mean, np.sqrt(params.noise), params.loadings.ravel()])

    def from_coordinates(self, vector: Array, like: Params) -> Params:
        mean, roots, loadings = np.split(vector, [self.d, 2 * self.d])
        noise = np.maximum(
            np.full(self.d, np.mean(roots**2)) if self.isotropic else roots**2,
            _FLOOR[self.isotropic],
        )
        noise = like.noise if "noise_variance_" in self.fixed else noise
        loadings = (
            like.loadings if "components_" in self.fixed else loadings.reshape(self.d, self.k)
        )
        return Params(like.mean if "mean_" in self.fixed else mean, loadings, noise, noise)

    def blank(self) -> Params:
        return Params(
            np.zeros(self.d), np.zeros((self.d, self.k)), np.ones(self.d), np.ones(self.d)
        )

    def initialize(self, sample: Batch, rng: np.random.Generator) -> Params:
        return self._varied_start(sample, rng, 1)

    def _varied_start(self, sample: Batch, rng: np.random.Generator, index: int) -> Params:
        """Principal components of the columns, scaled by a guess at their noise."""
        cells = (
            self._standardized(sample)[0] * np.sqrt(sample.weights / sample.weights.sum())[:, None]
        )
        noise = (
            np.full(self.d, 0.5) if index == 0 or self.isotropic else rng.uniform(0.02, 1, self.d)
        )
        _, values, axes = randomized_svd(
            cells / np.sqrt(noise), self.k, random_state=int(rng.integers(2**31))
        )
        loadings = 0.01 * rng.standard_normal((self.d, self.k))
        loadings[:, : len(values)] += (
            np.sqrt(noise)[:, None] * axes.T * np.sqrt(np.maximum(values**2 - 1, 0.1 * values**2))
        )
        return self.pin(Params(np.zeros(self.d), loadings, noise, noise))

    def expected_rows(self, params: Params, factors: Array, constants: Array) -> Array:
        """All the columns in the user's units; `constants` has the values of those that do not vary."""
        rows = np.tile(constants, (len(factors), 1))
        rows[:, self.kept] = self.origin + (params.mean + factors @ params.loadings.T) * self.scale
        return rows

    def emit(self, params: Params, like: Batch, z: Array, rng: np.random.Generator) -> Batch:
        """New rows from these factors, with the holes of `like`."""
        rows = self.expected_rows(
            params, z, np.nan_to_num(np.fmax.reduce(like.X).astype(np.float64))
        )
        rows[:, self.kept] += (
            rng.standard_normal((len(z), self.d)) * np.sqrt(params.noise) * self.scale
        )
        return with_cells(like, np.where(np.isnan(like.X), np.nan, rows))

    def draw_components(self, params: Params, like: Batch, rng: np.random.Generator) -> Array:
        return rng.standard_normal((len(like), self.k))


def condensed(rows: Batch, executor: Executor, profile: Profile) -> Batch:
    """2 d rows with the same mean, scatter and weight as many complete ones, and so the same fit."""
    d = len(profile.mean)
    if profile.missing.any() or d > _SCATTER_UP_TO or len(rows) <= 2 * d:
        return rows
    scale = np.where(profile.deviation > 0, profile.deviation, 1.0)

    def scatter(batch: Batch) -> Array:
        total = np.zeros((d, d))
        for first in range(0, len(batch), step := max(256, math.ceil(2**15 / d))):  # in cache
            centred = batch.X[first : first + step] - profile.mean
            centred *= np.sqrt(batch.weights[first : first + step])[:, None]
            total += centred.T @ centred
        return total

    def build(_: Batch) -> Batch:
        values, axes = np.linalg.eigh(
            executor.total(scatter) / executor.weight / np.outer(scale, scale)
        )
        offsets = (axes * np.sqrt(np.maximum(values, 0) * d)).T * scale
        return Batch(
            frozen(profile.mean + np.vstack([offsets, -offsets])),
            np.full(2 * d, executor.weight / (2 * d)),
        )

    return cached(rows, "condensed", build)
