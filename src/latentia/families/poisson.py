"""Independent counts, one rate for each component and column."""

from typing import Any, NamedTuple

import numpy as np
import scipy

from latentia.data.types import Array
from latentia.families.attributes import BY_COLUMN, Attribute, Range
from latentia.families.base import TINY, Block, BlockFamily, log_ratio, ratio
from latentia.families.features import count_means, embed_counts, not_counts, per_count


class PoissonDistribution(NamedTuple):
    rates: Array  # (k, d)


Params = PoissonDistribution


class Poisson(BlockFamily[Params]):
    name = "poisson"
    distribution = PoissonDistribution
    attributes = {"rates": Attribute("rate", Range.RATE, BY_COLUMN)}
    support = "a count: a whole number from 0"
    is_discrete = has_score = True
    smoothing = 0.01  # EM can never leave a rate of zero
    outside = staticmethod(not_counts)

    def __init__(self, block: Block) -> None:
        super().__init__(block)
        self.rounding = 1e-14 * float(self.profile.high.sum())

    def prepare(self, X: Array) -> tuple[Array, Array]:
        """Return the features (counts, then whether each is observed), and each row's constant term."""
        counts = np.nan_to_num(X.astype(np.float64))
        return np.hstack([counts, ~np.isnan(X)]), -scipy.special.gammaln(counts + 1).sum(axis=1)

    def pooled(self, k: int) -> Params:
        return Params(np.tile(self.profile.mean, (k, 1)))

    def smoothing_shares(self, X: Array) -> Array | float:
        return per_count(self.smoothing, X)

    def _coefficients(self, params: Params) -> Array:
        """Return the coefficients of the features in the log density."""
        return np.hstack([np.log(params.rates + TINY), -params.rates])

    def add_log_density(self, params: Params, data: Any, joint: Array) -> None:
        joint += self._coefficients(params) @ data[0].T + data[1]

    def statistics(self, params: Params, data: Any, posterior: Array) -> Any:
        return posterior @ data[0]

    def m_step(self, params: Params, stats: Array) -> Params:
        return Params(ratio(stats[:, : self.d], stats[:, self.d :], params.rates))

    def bound(self, params: Params, about: Params, stats: Array) -> float:
        counts, weight = np.hsplit(stats, 2)
        gains = counts * log_ratio(params.rates, about.rates)
        return float(np.sum(gains - weight * (params.rates - about.rates)))

    def score(self, params: Params, stats: Array) -> Array:
        counts, weight = np.hsplit(stats, 2)
        return np.ravel(counts - weight * params.rates)

    def n_parameters(self, k: int) -> int:
        return count_means(self.profile, k)

    def means(self, params: Params) -> Array:
        return params.rates

    def deviations(self, params: Params) -> Array:
        return np.sqrt(params.rates)

    def sample(self, params: Params, z: Array, rng: np.random.Generator) -> Array:
        return rng.poisson(params.rates[z]).astype(np.float64)

    def embed(self, X: Array) -> Array:
        return embed_counts(X)
