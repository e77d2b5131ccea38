"""Counts that share out each row's total, such as the words of a document.

The total is taken as given. So in a row with missing cells, the cells that are there share out their own
total, and EM treats the draws that fell in the missing cells as hidden.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy

from latentia.data.types import Array
from latentia.families.attributes import BY_COLUMN, Attribute, Range
from latentia.families.base import TINY, Block, BlockFamily, log_chances, ratio, with_pseudo_counts
from latentia.families.features import Features, not_counts

_PRIOR_COUNT = 0.1  # counts that the prior adds to each column of each component


class MultinomialDistribution(NamedTuple):
    probabilities: Array  # (k, d)


Params = MultinomialDistribution


class Rows(NamedTuple):
    counts: Features
    totals: Array
    log_coefficients: Array  # of the multinomial, for each row
    missing: Features | None


class Multinomial(BlockFamily[Params]):
    name = "multinomial"
    distribution = MultinomialDistribution
    attributes = {"probabilities": Attribute("chance", Range.PROBABILITY, BY_COLUMN)}
    support = "a count: a whole number from 0"
    takes_sparse = True
    prior_part = "counts"
    is_discrete = True
    smoothing = 0.1  # EM can never leave a probability of zero
    outside = staticmethod(not_counts)

    def __init__(self, block: Block) -> None:
        super().__init__(block)
        self.total = float(self.profile.mean.sum())
        self.row_cycles = 0.6 * min(self.d, self.total)
        self.rounding = 1e-14 * self.total
        self._pseudo_count = _PRIOR_COUNT * block.prior.counts * block.prior.row_weight

    def prepare(self, X: Any) -> Rows:
        missing = None
        if not scipy.sparse.issparse(X) and np.isnan(X).any():
            missing = Features.of(np.isnan(X))
            X = np.nan_to_num(X)
        counts = Features.of(X)
        totals = counts.matrix().sum(axis=1)
        log_factorials = (
            counts._replace(values=scipy.special.gammaln(counts.matrix().data + 1))
            .matrix()
            .sum(axis=1)
        )
        return Rows(counts, totals, scipy.special.gammaln(totals + 1) - log_factorials, missing)

    def pooled(self, k: int) -> Params:
        return Params(np.full((k, self.d), 1 / self.d))

    def _observed_share(self, params: Params, missing: Features) -> Array:
        """Return the (k, n) total probability of the columns that each row has observed."""
        unseen = np.zeros((len(params.probabilities), len(missing.starts) - 1))
        missing.add_products(params.probabilities, unseen)
        return np.maximum(1 - unseen, 1e-12)

    def add_log_density(self, params: Params, data: Rows, joint: Array) -> None:
        data.counts.add_products(np.log(params.probabilities + TINY), joint)
        joint += data.log_coefficients
        if data.missing is not None:
            joint -= data.totals * np.log(self._observed_share(params, data.missing))

    def statistics(self, params: Params, data: Rows, posterior: Array) -> Array:
        counts = data.counts.weighted_sums(posterior)
        if data.missing is not None:
            draws = posterior * data.totals / self._observed_share(params, data.missing)
            counts += params.probabilities * data.missing.weighted_sums(draws)
        return counts

    def m_step(self, params: Params, stats: Array) -> Params:
        return _normalized(
            with_pseudo_counts(stats, self._pseudo_count, params.probabilities), params
        )

    def log_prior(self, params: Params) -> float:
        return self._pseudo_count and self._pseudo_count * float(
            log_chances(self.d * params.probabilities).sum()
        )

    def bound(self, params: Params, about: Params, stats: Array) -> float:
        return float(np.sum(stats * np.log(params.probabilities + TINY)))

    def n_parameters(self, k: int) -> int:
        return k * max(int((self.profile.high > 0).sum()) - 1, 0)

    def to_coordinates(self, params: Params) -> Array:
        return np.sqrt(params.probabilities).ravel()

    def from_coordinates(self, vector: Array, like: Params) -> Params:
        return _normalized(vector.reshape(like.probabilities.shape) ** 2, like)

    def means(self, params: Params) -> Array:
        """Return the expected counts in a row of the average total."""
        return params.probabilities * self.total

    def deviations(self, params: Params) -> Array:
        return np.asarray(np.sqrt(self.means(params) * (1 - params.probabilities)))

    def sample(self, params: Params, z: Array, rng: np.random.Generator) -> Array:
        return rng.multinomial(max(1, round(self.total)), params.probabilities[z]).astype(
            np.float64
        )

    def sample_like(self, params: Params, X: Array, z: Array, rng: np.random.Generator) -> Array:
        totals = np.nansum(X, axis=1).astype(np.int64)
        if not totals.any():
            return self.sample(params, z, rng)
        chances = np.where(np.isnan(X), 0.0, params.probabilities[z]) + TINY
        return rng.multinomial(totals, chances / chances.sum(axis=1, keepdims=True)).astype(
            np.float64
        )

    def impute(self, params: Params, X: Array, posterior: Array) -> Array:
        rows = self.prepare(X)
        if rows.missing is None:
            return X
        draws = np.where(
            rows.totals > 0, rows.totals / self._observed_share(params, rows.missing), self.total
        )
        return np.asarray((posterior * draws).T @ params.probabilities)

    def draw_missing(self, params: Params, X: Array, z: Array, rng: np.random.Generator) -> Array:
        """Draw missing counts from the negative multinomial, given the row's observed counts."""
        expected = self.impute(params, X, np.eye(len(params.probabilities))[:, z])
        seen = np.maximum(np.nansum(X, axis=1, keepdims=True), 1)
        return np.asarray(rng.poisson(expected * rng.gamma(seen) / seen), np.float64)

    def embed(self, X: Any) -> Any:
        """Embed rows as the square roots of their shares, whose distances are Hellinger's."""
        rows = self.prepare(X)
        return (rows.counts.matrix() / np.maximum(rows.totals, 1)[:, None]).tocsr().sqrt() * 3

    def background(self, X: Any) -> Array:
        """Return log densities under which every way to share out a row's total is equally likely."""
        rows = self.prepare(X)
        cells = np.maximum(
            self.d - (0 if rows.missing is None else np.diff(rows.missing.starts)), 1
        )
        return np.asarray(
            scipy.special.gammaln(rows.totals + 1)
            + scipy.special.gammaln(cells)
            - scipy.special.gammaln(rows.totals + cells)
        )

    def sample_background(self, n: int, rng: np.random.Generator) -> Array:
        return self.sample(Params(rng.dirichlet(np.ones(self.d), n)), np.arange(n), rng)

    def restore(self, distribution: Any) -> Params:
        params = super().restore(distribution)
        if not np.allclose(params.probabilities.sum(axis=1), 1):
            raise ValueError("each component's multinomial probabilities must add up to 1")
        return params


def _normalized(counts: Array, otherwise: Params) -> Params:
    return Params(ratio(counts, counts.sum(axis=1, keepdims=True), otherwise.probabilities))
