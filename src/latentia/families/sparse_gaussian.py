"""Independent normal columns in which most cells are absent, as the logarithms of rare amounts are.

A component may have few cells in a column, so all components share that column's variance. The M-step
uses the cells that are there, where filling in the others would make EM crawl.
"""

from typing import Any, NamedTuple

import numpy as np

from latentia.data.types import Array
from latentia.families.base import Block, BlockFamily, ratio
from latentia.families.features import Features

_MIN_VARIANCE = 1e-4  # as a share of the column's


class Params(NamedTuple):
    means: Array  # (k, d)
    variances: Array  # (k, d), the same in every line


class SparseGaussian(BlockFamily[Params]):
    name = "sparse amount"
    distribution = Params

    def __init__(self, block: Block) -> None:
        super().__init__(block)
        self._origin = self.profile.mean
        self._scale = np.where(self.profile.spread > 0, self.profile.spread, 1.0)
        self._floor = np.maximum(_MIN_VARIANCE * self._scale**2, self.profile.resolution**2 / 12)
        self.row_cycles = 2.0 * float((1 - self.profile.missing).sum())

    def prepare(self, X: Array) -> Features:
        """Return three features for each cell that is there: 1, its centred value, and that squared."""
        rows, columns = np.nonzero(~np.isnan(X))
        powers = (X[rows, columns] - self._origin[columns])[:, None] ** np.arange(3)
        indices = (columns[:, None] + self.d * np.arange(3)).ravel().astype(np.int32)
        starts = 3 * np.searchsorted(rows, np.arange(len(X) + 1))
        return Features(starts, indices, powers.ravel(), 3 * self.d)

    def pooled(self, k: int) -> Params:
        return Params(np.tile(self._origin, (k, 1)), np.tile(self._scale**2, (k, 1)))

    def _coefficients(self, params: Params) -> Array:
        means, precisions = params.means - self._origin, 1 / params.variances
        constants = np.log(precisions / (2 * np.pi)) - means**2 * precisions
        return np.hstack([constants / 2, means * precisions, -precisions / 2])

    def add_log_density(self, params: Params, data: Features, joint: Array) -> None:
        data.add_products(self._coefficients(params), joint)

    def statistics(self, params: Params, data: Features, posterior: Array) -> Array:
        return data.weighted_sums(posterior)

    def m_step(self, params: Params, stats: Array) -> Params:
        counts, sums, squares = np.split(stats, 3, axis=1)
        means = ratio(sums, counts, params.means - self._origin)
        variances = ratio(
            (squares - means * sums).sum(axis=0), counts.sum(axis=0), params.variances[0]
        )
        return Params(
            self._origin + means, np.tile(np.maximum(variances, self._floor), (len(means), 1))
        )

    def bound(self, params: Params, about: Params, stats: Array) -> float:
        return float(np.sum(stats * (self._coefficients(params) - self._coefficients(about))))

    def n_parameters(self, k: int) -> int:
        return (k + 1) * self.d

    def to_coordinates(self, params: Params) -> Array:
        return np.append((params.means - self._origin) / self._scale, np.log(params.variances[0]))

    def from_coordinates(self, vector: Array, like: Params) -> Params:
        lines = vector.reshape(-1, self.d)
        variances = np.maximum(np.exp(lines[-1]), self._floor)
        return Params(
            self._origin + lines[:-1] * self._scale, np.tile(variances, (len(lines) - 1, 1))
        )

    def means(self, params: Params) -> Array:
        return params.means

    def deviations(self, params: Params) -> Array:
        return np.sqrt(params.variances)

    def sample(self, params: Params, z: Array, rng: np.random.Generator) -> Array:
        return np.asarray(rng.normal(params.means[z], np.sqrt(params.variances[z])))

    def impute(self, params: Params, X: Array, posterior: Array) -> Array:
        return np.where(np.isnan(X), posterior.T @ params.means, X)

    def draw_missing(self, params: Params, X: Array, z: Array, rng: np.random.Generator) -> Array:
        return np.where(np.isnan(X), self.sample(params, z, rng), X)

    def restore(self, distribution: Any) -> Params:
        params = Params(*(np.array(part, np.float64) for part in distribution))
        if params.variances.min() <= 0:
            raise ValueError("the variance of an amount must be positive")
        return params

    def conform(self, params: Params) -> Params:
        return Params(params.means, np.tile(params.variances.mean(axis=0), (len(params.means), 1)))
