"""Independent positive amounts, such as durations and costs: mean = shape * scale."""

from typing import Any, NamedTuple

import numpy as np
import scipy

from latentia.data.types import Array
from latentia.families.attributes import BY_COLUMN, Attribute, Range
from latentia.families.base import FEW_ROWS, THIN_VARIANCE, Block, BlockFamily, log_ratio, ratio
from latentia.families.features import standardized
from latentia.families.redundancy import Redundancy

_LARGEST_SHAPE = 1e7  # a deviation of 0.03% of the mean; beyond, the density's terms cancel


class GammaDistribution(NamedTuple):
    shapes: Array  # (k, d)
    scales: Array  # (k, d)


Params = GammaDistribution


class Gamma(BlockFamily[Params]):
    name = "gamma"
    distribution = GammaDistribution
    attributes = {
        "shapes": Attribute("shape", Range.POSITIVE, BY_COLUMN),
        "scales": Attribute("scale", Range.POSITIVE, BY_COLUMN),
    }
    support = "above 0"

    def __init__(self, block: Block) -> None:
        super().__init__(block)
        self.column_scale = self.profile.mean
        self.rounding = 1e-14 * _LARGEST_SHAPE * self.d
        self.varies = self.profile.spread > 0  # a constant has no density, and is left out
        self.has_dropped_columns = not self.varies.all()

    @staticmethod
    def outside(cells: Array) -> Array:
        return cells <= 0

    def prepare(self, X: Array) -> tuple[Array, Array]:
        """Return the features (observed, log x, x) of x over its mean, and each row's constant term."""
        seen = ~np.isnan(X) & self.varies
        x = np.where(seen, X / self.column_scale, 1.0)
        logs = np.log(x)
        return np.hstack([seen, logs, x * seen]), -logs.sum(axis=1) - seen @ np.log(
            self.column_scale
        )

    def pooled(self, k: int) -> Params:
        return Params(np.ones((k, self.d)), np.tile(self.column_scale, (k, 1)))

    def _coefficients(self, params: Params) -> Array:
        """Return the coefficients of the features in the log density."""
        shapes = params.shapes
        rates = self.column_scale / params.scales
        return np.hstack([shapes * np.log(rates) - scipy.special.gammaln(shapes), shapes, -rates])

    def add_log_density(self, params: Params, data: Any, joint: Array) -> None:
        joint += self._coefficients(params) @ data[0].T + data[1]

    def statistics(self, params: Params, data: Any, posterior: Array) -> Any:
        return posterior @ data[0]

    def m_step(self, params: Params, stats: Array) -> Params:
        """Solve log shape - digamma(shape) = log mean - mean log, by Minka's (2002) iteration."""
        weight, logs, sums = np.hsplit(stats, 3)
        means = ratio(sums, weight, self.means(params) / self.column_scale)
        gap = np.log(means) - ratio(logs, weight, np.log(means) - 0.5)
        gap = np.maximum(gap * self.varies, 0.5 / _LARGEST_SHAPE)
        shapes = (3 - gap + np.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap)
        for _ in range(3):  # the guess is within 1.5%, and each round squares the error
            excess = np.log(shapes) - scipy.special.digamma(shapes) - gap
            shapes = 1 / (
                1 / shapes + excess / (shapes - shapes**2 * scipy.special.zeta(2, shapes))
            )
        return Params(shapes, means * self.column_scale / shapes)

    def bound(self, params: Params, about: Params, stats: Array) -> float:
        """Return the bound to second order in the shape at a fixed mean: exact terms would cancel."""
        weight, logs, sums = np.hsplit(stats, 3)
        shapes = about.shapes
        step = params.shapes - about.shapes
        mean, new_mean = (
            self.means(about) / self.column_scale,
            self.means(params) / self.column_scale,
        )
        gap = weight * (np.log(mean) - 1) + sums / mean - logs
        first = weight * (np.log(shapes) - scipy.special.digamma(shapes)) - gap
        second = weight * (1 / shapes - scipy.special.zeta(2, shapes))
        misfit = weight * log_ratio(new_mean, mean) - sums * (new_mean - mean) / (new_mean * mean)
        return float(np.sum(step * (first + step * second / 2) - params.shapes * misfit))

    def n_parameters(self, k: int) -> int:
        return k * 2 * int(self.varies.sum())

    def dropped_column_penalty(self, X: Array) -> Array | float:
        return Redundancy.constants(self.profile).dropped_column_penalty(X, self.profile)

    def has_collapsed(self, params: Params) -> bool:
        return bool(((params.shapes > 0.99 * _LARGEST_SHAPE) & self.varies).any())

    def is_degenerate(self, params: Params, rows: Array) -> bool:
        thin = (params.shapes > 1 / THIN_VARIANCE) & self.varies
        fits_chance = bool(thin[rows < 2 * FEW_ROWS].any())
        return (
            self.has_collapsed(params) or fits_chance or self.rests_on_rounded_value(params, rows)
        )

    def means(self, params: Params) -> Array:
        return np.asarray(params.shapes * params.scales)

    def deviations(self, params: Params) -> Array:
        return np.asarray(np.sqrt(params.shapes) * params.scales)

    def sample(self, params: Params, z: Array, rng: np.random.Generator) -> Array:
        return np.maximum(rng.gamma(params.shapes[z], params.scales[z]), np.finfo(float).tiny)

    def restore(self, distribution: Any) -> Params:
        params = super().restore(distribution)
        if not (params.shapes.all() and params.scales.all()):
            raise ValueError("the shapes and scales of the gamma family must be positive")
        return params

    def embed(self, X: Array) -> Array:
        return standardized(np.log(X))
