"""Student's t, for correlated columns with heavy tails.

It is a Gaussian whose precision is scaled by a hidden gamma variable.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy

from latentia.data.types import Array
from latentia.families import gaussian
from latentia.families.attributes import COVARIANCES, MEANS, Attribute, Axis, Range
from latentia.families.base import Block, BlockFamily, newton_step, ratio

_DF_RANGE = 0.5, 1e4  # below, tied values have unbounded density; above, it is a Gaussian
_INITIAL_DF = 8.0


class StudentDistribution(NamedTuple):
    means: Array  # (k, d) centres
    scales: Array  # (k, d, d); the covariances are df / (df - 2) times these
    df: Array  # (k,) degrees of freedom


class Params(NamedTuple):
    core: gaussian.Params
    df: Array


class Student(BlockFamily[Params]):
    name = "student"
    distribution = StudentDistribution
    attributes = {
        "means": MEANS,
        "scales": COVARIANCES._replace(noun="scale"),
        "df": Attribute("degrees of freedom", Range.POSITIVE, (Axis.COMPONENT,)),
    }
    prior_part = "spreads"
    is_correlated = takes_newton_steps = True

    def __init__(self, block: Block) -> None:
        super().__init__(block)
        self.core = gaussian.Gaussian(block)
        self.row_cycles = 2 * self.core.row_cycles + 60
        self.rounding = 1e-10

    def prepare(self, X: Array) -> tuple[gaussian.Rows, Array]:
        """Return the Gaussian's rows, and the number of observed cells in each."""
        rows = self.core.prepare(X)
        return rows, (~np.isnan(rows.X)).sum(axis=1)

    def pooled(self, k: int) -> Params:
        return Params(self.core.pooled(k), np.full(k, _INITIAL_DF))

    def _distances(self, params: Params, rows: gaussian.Rows, joint: Array) -> Array:
        """Return squared Mahalanobis distances, and add the missing cells' correction to `joint`."""
        distances = np.zeros(joint.shape)
        self.core.add_distances(params.core, rows, 1.0, np.zeros(len(joint)), distances, joint)
        return np.fmin(distances, 1e300, out=distances)

    def add_log_density(self, params: Params, data: Any, joint: Array) -> None:
        rows, n_observed = data
        half_df = params.df[:, None] / 2
        half_counts = np.arange(self.core.d + 1) / 2
        constants = (
            scipy.special.gammaln(half_df + half_counts)
            - scipy.special.gammaln(half_df)
            - half_counts * np.log(half_df)
        )
        distances = self._distances(params, rows, joint)
        joint += (constants + params.core.shapes.constants[:, None])[:, n_observed]
        joint -= (half_df + n_observed / 2) * np.log1p(distances / (2 * half_df))

    def statistics(self, params: Params, data: Any, posterior: Array) -> Any:
        """Return moments weighted by the hidden scales, the mass, and two derivatives in df."""
        rows, n_observed = data
        df = params.df[:, None]
        counts = np.arange(self.core.d + 1)
        distances = self._distances(params, rows, np.zeros(posterior.shape))
        inverse = 1 / (df + distances)
        scales = (df + n_observed) * inverse
        first = (scipy.special.digamma((df + counts) / 2) - scipy.special.digamma(df / 2) + 1)[
            :, n_observed
        ]
        first -= np.log1p(distances / df) + scales
        second = (
            (scipy.special.zeta(2, (df + counts) / 2) - scipy.special.zeta(2, df / 2)) / 2 + 1 / df
        )[:, n_observed]
        second += (scales - 2) * inverse
        moments = self.core.moments(params.core, rows, posterior * scales, posterior)
        derivatives = (np.einsum("ji,ji->j", posterior, terms) / 2 for terms in (first, second))
        return moments, posterior.sum(axis=1), *derivatives

    def _fit_core(self, params: Params, stats: Any, previous: Any) -> gaussian.Params:
        """Take the M-step of the centres and the scale matrices."""
        moments, mass = stats[:2]
        means, scatter = self.core.estimate(params.core, moments)
        scatter *= ratio(moments[0], mass, np.ones(len(mass))).reshape(
            -1, *[1] * (scatter.ndim - 1)
        )
        return gaussian.Params(means, self.core.covariances.improve(scatter, mass, previous))

    def m_step(self, params: Params, stats: Any) -> Params:
        df = params.df
        gradient = params.df * stats[2]
        df = np.clip(df * np.exp(newton_step(gradient, df**2 * stats[3] + gradient)), *_DF_RANGE)
        return Params(self._fit_core(params, stats, params.core.shapes), df)

    def first_step(self, params: Params, stats: Any) -> Params:
        return Params(self._fit_core(params, stats, None), params.df)

    def recentre(self, stats: Any, about: Params, params: Params) -> Any:
        moments, mass, slope, curvature = stats
        moments = self.core.recentre(moments, about.core, params.core)
        return moments, mass, slope + curvature * (params.df - about.df), curvature

    def shorten(self, params: Params, proposal: Params, fraction: float) -> Params:
        return proposal._replace(df=params.df * (proposal.df / params.df) ** fraction)

    def bound(self, params: Params, about: Params, stats: Any) -> float:
        moments, mass, first, second = stats
        step = params.df - about.df
        core = self.core.bound(params.core, about.core, moments, mass)
        return core + float(step @ (first + step * second / 2))

    def n_parameters(self, k: int) -> int:
        return self.core.n_parameters(k) + k * bool(self.core.d)

    def to_coordinates(self, params: Params) -> Array:
        return np.concatenate([np.log(params.df), self.core.to_coordinates(params.core)])

    def from_coordinates(self, vector: Array, like: Params) -> Params:
        k = len(like.df)
        df = np.clip(np.exp(vector[:k]), *_DF_RANGE)
        return Params(self.core.from_coordinates(vector[k:], like.core), df)

    def log_prior(self, params: Params) -> float:
        return self.core.log_prior(params.core)

    def why_prior_is_needed(self, params: Params, rows: Array) -> str:
        return self.core.why_prior_is_needed(params.core, rows)

    def adopt_parameters(self, params: Params) -> Params:
        return Params(self.core.adopt_parameters(params.core), params.df)

    def dropped_column_penalty(self, X: Array) -> Array | float:
        return self.core.dropped_column_penalty(X)

    def has_collapsed(self, params: Params) -> bool:
        return self.core.has_collapsed(params.core)

    def is_degenerate(self, params: Params, rows: Array) -> bool:
        return self.core.is_degenerate(params.core, rows)

    def means(self, params: Params) -> Array:
        return self.core.means(params.core)

    def deviations(self, params: Params) -> Array:
        """Return the scales, since the standard deviations of heavy tails can be infinite."""
        return self.core.deviations(params.core)

    def sample(self, params: Params, z: Array, rng: np.random.Generator) -> Array:
        stretch = np.sqrt(params.df[z] / rng.chisquare(params.df[z]))[:, None]
        noise = stretch * self.core.noise(params.core, z, rng)
        return self.core.redundancy.widen(params.core.means[z] + noise)

    def impute(self, params: Params, X: Array, posterior: Array) -> Array:
        return self.core.impute(params.core, X, posterior)

    def draw_missing(self, params: Params, X: Array, z: Array, rng: np.random.Generator) -> Array:
        rows, n_observed = self.prepare(X)
        df = params.df[z]
        distances = self._distances(params, rows, np.zeros((len(params.df), len(z))))
        stretch = np.sqrt((df + distances[z, np.arange(len(z))]) / rng.chisquare(df + n_observed))
        return self.core.draw_missing(params.core, X, z, rng, stretch[:, None])

    def embed(self, X: Array) -> Array:
        """Embed rows with far ones drawn in, so that a start does not give each its own component."""
        return np.asarray(2 * np.arcsinh(self.core.embed(X) / 2))

    def background(self, X: Array) -> Array:
        return self.core.background(X)

    def sample_background(self, n: int, rng: np.random.Generator) -> Array:
        return self.core.sample_background(n, rng)

    def export(self, params: Params) -> StudentDistribution:
        means, scales = self.core.export(params.core)
        return StudentDistribution(means, scales, params.df)

    def restore(self, distribution: Any) -> Params:
        df = np.array(distribution.df, np.float64)
        if not ((df > 0) & np.isfinite(df)).all():
            raise ValueError("degrees of freedom must be finite and positive")
        return Params(self.core.restore(gaussian.GaussianDistribution(*distribution[:2])), df)

    def conform(self, params: Params) -> Params:
        return Params(self.core.conform(params.core), np.clip(params.df, *_DF_RANGE))
