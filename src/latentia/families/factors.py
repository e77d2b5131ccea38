"""The factor analyser: within each component, a few hidden factors correlate the columns.

No matrix of columns by columns is ever formed.
"""

from typing import Any, NamedTuple

import numpy as np

from latentia.data.types import Array
from latentia.families.base import Block, BlockFamily, ratio
from latentia.families.design import newton_direction
from latentia.families.prior import (
    ROWS_NEEDED,
    SHRINKAGE_ROWS_PER_DIMENSION,
    TOO_FEW_ROWS,
    TOO_ROUNDED,
)
from latentia.families.redundancy import Redundancy
from latentia.families.small_matrices import inverses_and_log_dets

_NOISE_FLOOR = 1e-8  # share of a column's variance; the expanded distances lose that many digits
_NEGLIGIBLE_NOISE = 0.005  # share of a column's variance in a component; less is next to none
_PRIOR_NOISE = 0.05  # share of a column's variance, in the one row that the prior adds
_SHRINKAGE_ROWS = (
    3 * SHRINKAGE_ROWS_PER_DIMENSION
)  # pseudo-rows that shrink a component's noise towards the others'
_START_STEPS = 3  # of subspace iteration, for a start
_START_VARIANCE = 0.2  # the posterior variance that a start gives each factor
NO_NOISE = "the factors would leave a column no noise"


class FactorDistribution(NamedTuple):
    means: Array  # (k, d)
    components: Array  # (k, q, d)
    noise_variance: Array  # (k, d)


class Params(NamedTuple):
    """The parameters of the columns that vary, after they are standardized."""

    coefficients: Array  # (k, d, q + 1): the loadings, and last the means
    noise: Array  # (k, d) variances


class Rows(NamedTuple):
    cells: Array  # 0 where missing
    squares: Array
    missing: Array | None  # 1 for a missing cell, if there is any


class Stats(NamedTuple):
    moments: Array  # (k, q + 1, q + 1), of the factors and a 1
    missing_moments: Any  # (k, d, q + 1, q + 1), from the rows that lack each column; or 0
    products: Array  # (k, d, q + 1), of the cells with the factors and a 1
    squares: Array


class Factors(BlockFamily[Params]):
    name = "factors"
    distribution = FactorDistribution
    prior_part = "spreads"
    is_correlated = True

    def __init__(self, block: Block, q: int, *, shares_noise: bool) -> None:
        super().__init__(block)
        self.redundancy = Redundancy.constants(block.profile)
        self.profile = block.profile.of(self.redundancy.kept)
        self.has_dropped_columns = bool(self.redundancy.dropped.size)
        self.q = q
        self.d = len(self.redundancy.kept)
        self.shares_noise = shares_noise
        self.row_cycles = 40 + self.d * (q + 2) * (1 + q if self.profile.missing.any() else 1) / 2
        self.step_cycles = 1e5
        self.rounding = 1e-14 * self.d / _NOISE_FLOOR
        self._rounding_variance = (self.profile.resolution / self.profile.spread) ** 2 / 12
        self._added_variance = min(1.0, block.prior.spreads) * self._rounding_variance
        self._prior_weight = block.prior.spreads * block.prior.row_weight

    def prepare(self, X: Array) -> Rows:
        cells = (self.redundancy.narrow(X) - self.profile.mean) / self.profile.spread
        missing = np.isnan(cells)
        cells[missing] = 0.0
        return Rows(cells, cells**2, 1.0 * missing if missing.any() else None)

    def pooled(self, k: int) -> Params:
        return Params(np.zeros((k, self.d, self.q + 1)), np.ones((k, self.d)))

    def _sum_observed(self, values: Array, data: Rows) -> Array:
        """Sum (..., d) values over each row's observed cells. The last axis is 1 if none is missing."""
        total = values.sum(axis=-1, keepdims=True)
        return np.asarray(total if data.missing is None else total - _times(values, data.missing))

    def _factor_posterior(self, params: Params, data: Rows) -> tuple[Array, Array, Array]:
        """Return the factors' (k, q, n) posterior means and covariances, and -2 * log densities."""
        q = self.q
        coefficients = params.coefficients.mT
        scaled = coefficients / params.noise[:, None]
        projections = _times(scaled, data.cells)
        gram = self._sum_observed(scaled[:, :, None] * coefficients[:, None], data)
        covariances, log_dets = inverses_and_log_dets(gram[:, :q, :q] + np.eye(q)[..., None])
        information_vectors = projections[:, :q] - gram[:, :q, q]
        means = (
            covariances[..., 0] @ information_vectors
            if data.missing is None
            else np.einsum("jabi,jbi->jai", covariances, information_vectors)
        )
        distances = (
            1 / params.noise[: 1 if self.shares_noise else None]
        ) @ data.squares.T - 2 * projections[:, q]
        distances -= np.einsum("jai,jai->ji", means, information_vectors)
        log_variances = np.log(2 * np.pi * params.noise * self.profile.spread**2)
        log_dets += self._sum_observed(log_variances + self._added_variance / params.noise, data)
        return means, covariances, distances + (log_dets + gram[:, q, q])

    def add_log_density(self, params: Params, data: Rows, joint: Array) -> None:
        joint -= self._factor_posterior(params, data)[2] / 2

    def _sums(self, means: Array, covariances: Array, data: Rows, posterior: Array) -> Stats:
        """Return the statistics of a batch, given the posterior means and covariances of its factors."""
        q = self.q
        terms = np.concatenate([means, np.ones((len(means), 1, means.shape[2]))], axis=1)
        weighted = terms * posterior[:, None]
        missing_moments: Any = 0.0
        if data.missing is None:
            moments = weighted @ terms.mT
            moments[:, :q, :q] += covariances[..., 0] * moments[:, q:, q:]
        else:
            row_moments = weighted[:, :, None] * terms[:, None]
            row_moments[:, :q, :q] += covariances * posterior[:, None, None]
            moments = row_moments.sum(axis=-1)
            missing_moments = np.moveaxis(_times(row_moments, data.missing.T), -1, 1)
        return Stats(
            moments, missing_moments, _times(weighted, data.cells.T).mT, posterior @ data.squares
        )

    def statistics(self, params: Params, data: Rows, posterior: Array) -> Stats:
        return self._sums(*self._factor_posterior(params, data)[:2], data, posterior)

    def start_statistics(self, params: Params, data: Rows, posterior: Array) -> Stats:
        """Use each component's principal components as its factors, with some posterior variance."""
        shares = posterior / (posterior.sum(axis=1, keepdims=True) + 1e-300)
        axes = np.random.default_rng(0).standard_normal((len(shares), self.q, self.d))
        for _ in range(_START_STEPS):
            scores = _times(axes, data.cells)
            scores -= scores @ shares[..., None]
            covariance = (scores * shares[:, None]) @ scores.mT
            ridge = 1e-9 * np.einsum("jaa->j", covariance)[:, None, None] + 1e-200
            scores = np.linalg.inv(np.linalg.cholesky(covariance + ridge * np.eye(self.q))) @ scores
            axes = _times(scores * shares[:, None], data.cells.T)
        covariances = _START_VARIANCE * np.eye(self.q)[None, ..., None]
        return self._sums(scores, covariances, data, posterior)

    def _squared_errors(self, coefficients: Array, stats: Stats) -> tuple[Array, Array]:
        """Return the sum of squared errors, and its weight, for each component and column."""
        moments = stats.moments[:, None] - stats.missing_moments
        fitted = 2 * stats.products - (moments @ coefficients[..., None])[..., 0]
        counts = moments[..., -1, -1] + 0 * stats.squares
        squares = stats.squares - (coefficients * fitted).sum(axis=2)
        return squares + self._added_variance * counts, counts

    def _harmonic_mean(self, noise: Array) -> Array:
        return np.asarray(1 / np.mean(1 / noise, axis=0))

    def m_step(self, params: Params, stats: Stats) -> Params:
        """Take a parameter-expanded M-step.

        The factors' mean and covariance are set free for the step, and then absorbed into the
        loadings and means.
        """
        q = self.q
        moments = stats.moments[:, None] - stats.missing_moments
        gradient = stats.products - (moments @ params.coefficients[..., None])[..., 0]
        if np.ndim(stats.missing_moments):
            coefficients = params.coefficients + newton_direction(
                moments + 1e-12 * stats.moments[:, None], gradient, np.inf
            )
        else:
            coefficients = params.coefficients + gradient @ np.linalg.inv(
                stats.moments + 1e-100 * np.eye(q + 1)
            )
        squares, counts = self._squared_errors(coefficients, stats)
        if self.shares_noise:
            squares, counts = (values.sum(axis=0) + 0 * values for values in (squares, counts))
        else:
            squares = squares + self._prior_weight * _SHRINKAGE_ROWS * self._harmonic_mean(
                params.noise
            )
            counts = counts + self._prior_weight * _SHRINKAGE_ROWS
        noise = np.maximum(
            ratio(
                squares + self._prior_weight * _PRIOR_NOISE,
                counts + self._prior_weight,
                params.noise,
            ),
            _NOISE_FLOOR,
        )
        mean_moments = (stats.moments + 1e-100 * np.eye(q + 1)) / (
            stats.moments[:, q:, q:] + 1e-100
        )
        basis = np.linalg.cholesky(mean_moments[:, ::-1, ::-1] + 1e-14 * np.eye(q + 1))[
            :, ::-1, ::-1
        ]
        return Params(coefficients @ basis, noise)

    def log_prior(self, params: Params) -> float:
        noise = params.noise[: 1 if self.shares_noise else None]
        shrinkage = _SHRINKAGE_ROWS * np.log(noise / self._harmonic_mean(noise)).sum()
        return (
            self._prior_weight
            * float(shrinkage + np.sum(np.log(noise) + _PRIOR_NOISE / noise))
            / -2
        )

    def bound(self, params: Params, about: Params, stats: Stats) -> float:
        squares, counts = self._squared_errors(params.coefficients, stats)
        return (
            float(np.sum(squares / params.noise + counts * np.log(params.noise / about.noise))) / -2
        )

    def n_parameters(self, k: int) -> int:
        per_component = self.d * (self.q + 1) - self.q * (self.q - 1) // 2
        return k * per_component + self.d * (1 if self.shares_noise else k)

    def to_coordinates(self, params: Params) -> Array:
        return np.concatenate(
            [
                params.coefficients.ravel(),
                np.log(params.noise[: 1 if self.shares_noise else None]).ravel(),
            ]
        )

    def from_coordinates(self, vector: Array, like: Params) -> Params:
        coefficients, logs = np.split(vector, [like.coefficients.size])
        return Params(
            coefficients.reshape(like.coefficients.shape),
            np.maximum(np.exp(logs), _NOISE_FLOOR).reshape(-1, self.d) + 0 * like.noise,
        )

    def conform(self, params: Params) -> Params:
        return (
            params._replace(noise=params.noise.mean(axis=0) + 0 * params.noise)
            if self.shares_noise
            else params
        )

    def why_prior_is_needed(self, params: Params, rows: Array) -> str:
        if len(rows) > 1 and rows.min() < ROWS_NEEDED * (self.q + 1):
            return TOO_FEW_ROWS
        if (params.noise <= self._rounding_variance + self._added_variance).any():
            return TOO_ROUNDED
        communalities = (params.coefficients[..., :-1] ** 2).sum(axis=2)
        if self.shares_noise:
            communalities = communalities.min(axis=0)
        return NO_NOISE if (params.noise < _NEGLIGIBLE_NOISE * communalities).any() else ""

    def has_collapsed(self, params: Params) -> bool:
        return bool(params.noise.min() < 1.5 * _NOISE_FLOOR)

    def is_degenerate(self, params: Params, rows: Array) -> bool:
        return self.has_collapsed(params) or bool(len(rows) > 1 and rows.min() < self.q + 1.5)

    def dropped_column_penalty(self, X: Array) -> Array | float:
        return self.redundancy.dropped_column_penalty(X, self.block.profile)

    def _to_table_scale(self, cells: Array) -> Array:
        return self.redundancy.widen(self.profile.mean + self.profile.spread * cells)

    def means(self, params: Params) -> Array:
        return self._to_table_scale(params.coefficients[..., -1])

    def deviations(self, params: Params) -> Array:
        distribution = self.export(params)
        return np.asarray(
            np.sqrt((distribution.components**2).sum(axis=1) + distribution.noise_variance)
        )

    def scores(self, params: Params, data: Rows) -> Array:
        """Return the (k, q, n) posterior means of the factors."""
        return self._factor_posterior(params, data)[0]

    def impute(self, params: Params, X: Array, posterior: Array) -> Array:
        weighted = self.scores(params, self.prepare(X)) * posterior[:, None]
        cells = np.tensordot(weighted, params.coefficients[..., :-1], ((0, 1), (0, 2)))
        return self._to_table_scale(cells + posterior.T @ params.coefficients[..., -1])

    def sample(self, params: Params, z: Array, rng: np.random.Generator) -> Array:
        cells = params.coefficients[z, :, -1] + np.sqrt(params.noise)[z] * rng.standard_normal(
            (len(z), self.d)
        )
        for j, coefficients in enumerate(params.coefficients):
            cells[z == j] += (
                rng.standard_normal((np.count_nonzero(z == j), self.q)) @ coefficients[:, :-1].T
            )
        return self._to_table_scale(cells)

    def draw_missing(self, params: Params, X: Array, z: Array, rng: np.random.Generator) -> Array:
        """Draw missing cells as their conditional means plus the residuals of a simulated row."""
        posterior = np.eye(len(params.noise))[:, z]
        simulated = self.sample(params, z, rng)
        residuals = simulated - self.impute(
            params, np.where(np.isnan(X), np.nan, simulated), posterior
        )
        return np.asarray(self.impute(params, X, posterior) + residuals)

    def embed(self, X: Array) -> Array:
        return self.prepare(X).cells

    def export(self, params: Params) -> FactorDistribution:
        """Return the distribution, with the factors rotated to principal axes relative to the noise."""
        loadings = params.coefficients[..., :-1]
        spread = self.profile.spread
        loadings = (
            loadings
            @ np.linalg.eigh((loadings.mT / params.noise[:, None]) @ loadings)[1][..., ::-1]
        )
        loadings = loadings * np.where((loadings**3).sum(axis=1, keepdims=True) < 0, -1, 1)
        components = self.redundancy.widen((loadings.mT * spread).reshape(-1, self.d), shift=False)
        noise = self.redundancy.widen(params.noise * spread**2, shift=False)
        return FactorDistribution(
            self.means(params), components.reshape(len(noise), self.q, -1), noise
        )

    def restore(self, distribution: Any) -> Params:
        means, components, noise = (
            np.asarray(part, np.float64)[..., self.redundancy.kept] for part in distribution
        )
        if not (noise > 0).all() or (self.shares_noise and (noise != noise[0]).any()):
            raise ValueError("noise_variance_ must be positive")
        coefficients = (
            np.concatenate([components, (means - self.profile.mean)[:, None]], axis=1)
            / self.profile.spread
        )
        return Params(np.ascontiguousarray(coefficients.mT), noise / self.profile.spread**2)


def _times(values: Array, rows: Array) -> Array:
    """Compute `values @ rows.T` as one matrix product, whatever the leading axes."""
    return np.asarray((values.reshape(-1, rows.shape[1]) @ rows.T).reshape(*values.shape[:-1], -1))
