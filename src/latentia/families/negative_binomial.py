"""Independent counts that vary more than Poisson ones: variance = mean + mean^2 / size."""

from typing import Any, NamedTuple

import numpy as np
import scipy

from latentia.data.types import Array
from latentia.families.attributes import BY_COLUMN, Attribute, Range
from latentia.families.base import TINY, Block, BlockFamily, newton_step, ratio
from latentia.families.features import Features, count_means, embed_counts, not_counts, per_count

_SIZE_RANGE = 1e-4, 1e6  # above, it is a Poisson and the gradient has no digits left


class NegativeBinomialDistribution(NamedTuple):
    means: Array  # (k, d)
    sizes: Array  # (k, d)


Params = NegativeBinomialDistribution


class Counts(NamedTuple):
    """A batch as its distinct counts, so that special functions are computed once for each."""

    rows: Features  # which distinct counts each row has
    counts: Array
    columns: Array  # the column of each distinct count


class NegativeBinomial(BlockFamily[Params]):
    name = "negative_binomial"
    distribution = NegativeBinomialDistribution
    attributes = {
        "means": Attribute("mean", Range.RATE, BY_COLUMN),
        "sizes": Attribute("size", Range.POSITIVE, BY_COLUMN),
    }
    support = "a count: a whole number from 0"
    is_discrete = True
    smoothing = 0.01  # EM can never leave a mean of zero
    takes_newton_steps = True
    outside = staticmethod(not_counts)

    def __init__(self, block: Block) -> None:
        super().__init__(block)
        self.rounding = 1e-14 * float((self.profile.high + _SIZE_RANGE[1]).sum())

    def prepare(self, X: Array) -> Counts:
        distinct = [np.unique(column[~np.isnan(column)]) for column in X.T]
        sizes = np.array([len(counts) for counts in distinct])
        positions = np.column_stack(
            [np.searchsorted(*pair) for pair in zip(distinct, X.T, strict=True)]
        )
        codes = np.where(np.isnan(X), np.nan, positions + np.cumsum(sizes) - sizes)
        counts = np.concatenate(distinct, dtype=np.float64)
        columns = np.arange(self.d).repeat(sizes)
        return Counts(Features.indicators(codes, len(counts)), counts, columns)

    def pooled(self, k: int) -> Params:
        return Params(np.tile(self.profile.mean, (k, 1)), np.full((k, self.d), 5.0))

    def smoothing_shares(self, X: Array) -> Array | float:
        return per_count(self.smoothing, X)

    def add_log_density(self, params: Params, data: Counts, joint: Array) -> None:
        x = data.counts
        means = params.means[:, data.columns]
        sizes = params.sizes[:, data.columns]
        log_coefficients = -scipy.special.betaln(sizes, x + 1) - np.log(sizes + x)
        log_powers = x * np.log(means / (means + sizes) + TINY) - sizes * np.log1p(means / sizes)
        data.rows.add_products(log_coefficients + log_powers, joint)

    def statistics(self, params: Params, data: Counts, posterior: Array) -> Array:
        """Return (4, k, d) sums: the weight, the counts, and two derivatives in the size.

        The derivatives are the first and second of log(gamma(count + size) / gamma(size)).
        """
        x = data.counts
        sizes = params.sizes[:, data.columns]
        first = scipy.special.digamma(x + sizes) - scipy.special.digamma(sizes)
        second = scipy.special.zeta(2, x + sizes) - scipy.special.zeta(2, sizes)
        terms = np.stack(np.broadcast_arrays(1.0, x, first, second)) * data.rows.weighted_sums(
            posterior
        )
        totals = np.zeros((4, len(posterior), self.d))
        present, firsts = np.unique(data.columns, return_index=True)
        totals[:, :, present] = np.add.reduceat(terms, firsts, axis=2)
        return totals

    def m_step(self, params: Params, stats: Array) -> Params:
        """Set the mean to the average, which is best at any size; take a Newton step in log size."""
        weight, counts, first, second = stats
        sizes = params.sizes
        means = ratio(counts, weight, params.means)
        gradient = sizes * (first - weight * np.log1p(means / sizes))
        curvature = gradient + sizes**2 * second + weight * sizes * means / (sizes + means)
        return Params(
            means, np.clip(sizes * np.exp(newton_step(gradient, curvature)), *_SIZE_RANGE)
        )

    def recentre(self, stats: Array, about: Params, params: Params) -> Array:
        """Move the derivatives to the new size, treating the first as a power of it to keep its sign."""
        shrink = about.sizes / params.sizes
        power = np.clip(ratio(-about.sizes * stats[3], stats[2], np.ones(shrink.shape)), 0, 1)
        return np.stack([*stats[:2], stats[2] * shrink**power, stats[3] * shrink ** (1 + power)])

    def shorten(self, params: Params, proposal: Params, fraction: float) -> Params:
        return proposal._replace(sizes=params.sizes * (proposal.sizes / params.sizes) ** fraction)

    def bound(self, params: Params, about: Params, stats: Array) -> float:
        weight, counts, first, second = stats

        def log_powers(means: Array, sizes: Array) -> Array:
            log_share = -np.log1p(sizes / (means + 1e-100))
            return np.asarray(counts * log_share - weight * sizes * np.log1p(means / sizes))

        step = params.sizes - about.sizes
        coefficient_gain = step * (first + step * second / 2)
        return float(np.sum(log_powers(*params) - log_powers(*about) + coefficient_gain))

    def from_coordinates(self, vector: Array, like: Params) -> Params:
        return self.conform(super().from_coordinates(vector, like))

    def restore(self, distribution: Any) -> Params:
        params = super().restore(distribution)
        if not params.sizes.all():
            raise ValueError("the sizes of the negative_binomial family must be positive")
        return params

    def conform(self, params: Params) -> Params:
        return params._replace(sizes=np.clip(params.sizes, *_SIZE_RANGE))

    def n_parameters(self, k: int) -> int:
        return 2 * count_means(self.profile, k)

    def means(self, params: Params) -> Array:
        return params.means

    def deviations(self, params: Params) -> Array:
        return np.asarray(np.sqrt(params.means + params.means**2 / params.sizes))

    def sample(self, params: Params, z: Array, rng: np.random.Generator) -> Array:
        rates = rng.gamma(params.sizes[z], (params.means / params.sizes)[z])
        return rng.poisson(rates).astype(np.float64)

    def embed(self, X: Any) -> Array:
        return embed_counts(X)
