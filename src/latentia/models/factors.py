"""Factor analysis: each row is mean + loadings @ z + noise, with z a hidden standard normal."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from latentia.data.batch import Batch, with_cells
from latentia.data.messages import quoted
from latentia.data.types import Array
from latentia.engine.abilities import (
    HasHints,
    HasPrior,
    HasScore,
    MayDegenerate,
    MayNeedPrior,
    Shortens,
    VariesStarts,
)
from latentia.engine.model import Cost, Effort, Hints
from latentia.families.prior import NO_PRIOR, Prior
from latentia.families.profile import Profile
from latentia.families.redundancy import Redundancy
from latentia.models.abilities import (
    DrawsMissing,
    HasBound,
    HasPriorParts,
    Imputes,
    Reflects,
    Simulates,
    Transforms,
)
from latentia.models.subspace import principal_axes

# The least noise variance of a column; a Heywood case crawls towards 0 and must end.
_NOISE_FLOOR = 1e-6
_ISOTROPIC_FLOOR = 1e-10  # a noise that all columns share is small only if the rows lie in a plane
_MAX_NOISE_RATIO = 8.0  # the factor by which a noise variance may change in one step
_MIN_RESIDUAL_SHARE = 1e-4  # caps how far a noise variance's step is lengthened
# With a column's noise and residual share below these, a factor has become a copy of the column.
_HEYWOOD_NOISE, _HEYWOOD_RESIDUAL_SHARE = 1e-3, 0.02
_PRIOR_ROWS, _PRIOR_NOISE = 1.0, 0.5  # the prior's rows, and their noise's share of the variance
_RIDGE = 1e-14  # times the rows' weight; lets a column with fewer cells than factors be regressed
_ROUNDING = 1e-9  # nats a row by which the objective may be off
# The search's budgets for diagonal noise, which can have several maxima.
_THOROUGH_EFFORT = Effort(sample_rows=4096, min_starts=4, max_starts=30, agreeing=4)
_AUTO_EFFORT = _THOROUGH_EFFORT._replace(min_starts=2, max_starts=12, agreeing=2)
NO_NOISE = "maximum likelihood leaves no noise in"


class Params(NamedTuple):
    """The parameters of the columns that vary, on the standardized scale."""

    mean: Array
    loadings: Array  # (d, k)
    noise: Array
    plain_noise: Array  # the noise after a plain EM step; `noise` may have gone farther
    root: Array  # (k, k): turns the model's uncorrelated factors into those that users see


class Stats(NamedTuple):
    """Expected sums under the posterior, with u = (z, 1) and r the residual."""

    factors: Array  # the sum of u u' over all rows
    missing_factors: (
        Array  # (d, k + 1, k + 1): u u' over the rows that lack each column; or one matrix of 0
    )
    cross: Array  # (d, k + 1): r u'
    squares: Array  # (d,): r squared


class Posterior(NamedTuple):
    """The posterior of each row's factors, with the row's residuals and log-likelihood."""

    means: Array  # (n, k)
    covariances: Array  # (n, k, k), or (1, k, k) for complete rows
    residuals: Array  # at the means; 0 in a missing cell
    scores: Array
    missing: Array | None


class FactorModel(
    HasPrior,
    Shortens,
    MayDegenerate,
    HasHints,
    MayNeedPrior,
    VariesStarts,
    HasPriorParts,
    Transforms,
    Imputes,
    DrawsMissing,
    Simulates,
    HasBound,
    HasScore,
    Reflects,
):
    """Factor analysis, or probabilistic PCA if the noise is `isotropic`.

    No matrix here is columns by columns: Woodbury's identity needs only k by k ones.
    """

    has_score = True

    def __init__(
        self,
        k: int,
        profile: Profile,
        *,
        isotropic: bool,
        standardize: bool,
        fixed: frozenset[str] = frozenset(),
        prior: Prior = NO_PRIOR,
        names: Sequence[str] = (),
    ) -> None:
        self.names = names or [f"x{a}" for a in range(len(profile.mean))]
        self.prior = prior.only() if "noise_variance_" in fixed else prior.only("spreads")
        self._prior_weight = _PRIOR_ROWS * self.prior.spreads * prior.row_weight
        self._profile = profile
        self.k = k
        self.isotropic = isotropic
        self.fixed = fixed
        self.kept = np.flatnonzero(profile.deviation > 0)
        self.d = d = len(self.kept)
        if not d:
            raise ValueError("no column varies: the table has one sample, or only copies of one")
        if d < k:
            raise ValueError(f"n_components={k} is more than the {d} column(s) that vary")
        self.constants = profile.mean  # the values of the columns that do not vary

        self.origin, self.scale = profile.mean[self.kept], profile.deviation[self.kept]
        if isotropic and not standardize:
            self.scale = np.full(d, np.sqrt(np.mean(self.scale**2)))
        self._prior_noise = _PRIOR_NOISE * (profile.deviation[self.kept] / self.scale) ** 2
        self._prior_noise = np.full(d, self._prior_noise.min()) if isotropic else self._prior_noise
        self.floor = _ISOTROPIC_FLOOR if isotropic else _NOISE_FLOOR
        self.has_missing = bool(profile.missing[self.kept].any())
        sizes = {
            "mean_": d,
            "components_": d * k - k * (k - 1) // 2,
            "noise_variance_": 1 if isotropic else d,
        }
        self.n_parameters = sum(size for name, size in sizes.items() if name not in fixed)
        self.pin: Callable[[Any], Params] = lambda params: params
        row_cycles = d * (10 + k) + (3000 + d * k * k / 2 if self.has_missing else 0)
        cost = Cost(row_cycles, 3e5 + 10 * d * k * k)
        self.engine_hints = Hints(cost, _THOROUGH_EFFORT, _AUTO_EFFORT, rounding=_ROUNDING)
        if isotropic:  # probabilistic PCA of complete rows has one maximum
            self.engine_hints = self.engine_hints.with_effort(min_starts=1, agreeing=1)

    def _centred(self, batch: Batch) -> Array:
        X = batch.X if self.d == batch.X.shape[1] else batch.X.take(self.kept, axis=1)
        return np.asarray(X - self.origin)

    def _standardized(self, batch: Batch) -> tuple[Array, Array | None]:
        """The standardized cells with 0 where missing, and the mask of missing cells or None."""
        cells = self._centred(batch)
        cells *= 1 / self.scale
        if not np.isnan(cells.max()):
            return cells, None
        missing = np.isnan(cells)
        cells[missing] = 0.0
        return cells, missing

    def infer(self, params: Params, batch: Batch) -> Posterior:
        cells, missing = self._standardized(batch)
        cells -= params.mean
        loadings = params.loadings
        k = self.k
        scaled_loadings = loadings / params.noise[:, None]
        constants = np.log(2 * np.pi * params.noise) + 2 * np.log(self.scale)
        if missing is None:
            constant = constants.sum()
            precisions = (np.eye(k) + loadings.T @ scaled_loadings)[None]
            covariances = np.linalg.inv(precisions)
            means = cells @ (scaled_loadings @ covariances[0])
            cells -= means @ loadings.T
        else:
            observed = (~missing).astype(np.float64)
            terms = (loadings[:, :, None] * scaled_loadings[:, None, :]).reshape(self.d, -1)
            constant = observed @ constants
            precisions = np.eye(k) + (observed @ terms).reshape(-1, k, k)
            covariances = np.linalg.inv(precisions)
            cells *= observed
            means = np.einsum("iab,ib->ia", covariances, cells @ scaled_loadings)
            cells -= means @ loadings.T
            cells *= observed
        # As a sum of squares, the Mahalanobis distance cannot cancel.
        distances = cells**2 @ (1 / params.noise) + np.einsum("ia,ia->i", means, means)
        scores = -0.5 * (constant + np.linalg.slogdet(precisions)[1] + distances)
        return Posterior(means, covariances, cells, scores, missing)

    def row_scores(self, params: Params, batch: Batch) -> Array:
        penalty = Redundancy.constants(self._profile).dropped_column_penalty(batch.X, self._profile)
        return self.infer(params, batch).scores - penalty

    def impute(self, params: Params, batch: Batch) -> Array:
        return self.expected_rows(params, self.infer(params, batch).means)

    def draw_missing(self, params: Params, batch: Batch, rng: np.random.Generator) -> Array:
        posterior = self.infer(params, batch)
        noise = np.linalg.cholesky(posterior.covariances) @ rng.standard_normal(
            (len(batch), self.k, 1)
        )
        complete = Batch(np.zeros(batch.X.shape))
        return np.asarray(self.emit(params, complete, posterior.means + noise[..., 0], rng).X)

    def transform(self, params: Params, batch: Batch) -> Array:
        """The factors' posterior means, which for complete rows are one matrix product."""
        scaled_loadings = params.loadings / params.noise[:, None]
        gains = np.linalg.solve(
            np.eye(self.k) + params.loadings.T @ scaled_loadings, scaled_loadings.T
        )
        means = self._centred(batch) @ (gains / self.scale).T - gains @ params.mean
        means = self.infer(params, batch).means if np.isnan(means.max()) else means
        return np.asarray(means @ params.root.T)

    def e_step(self, params: Params, batch: Batch) -> tuple[Stats, float]:
        means, covariances, residuals, scores, missing = self.infer(params, batch)
        k = self.k
        weights = batch.weights
        u = np.column_stack([means, np.ones(len(batch))])
        if missing is None:
            covariance_sum = observed_sum = covariances[0] * weights.sum()
            missing_factors = np.zeros((self.d if self.has_missing else 1, k + 1, k + 1))
        else:
            missing_weights = missing.T * weights
            covariance_sum = np.tensordot(weights, covariances, 1)
            missing_sum = np.tensordot(missing_weights, covariances, 1)
            missing_factors = np.tensordot(missing_weights, u[:, :, None] * u[:, None, :], 1)
            missing_factors[:, :k, :k] += missing_sum
            observed_sum = covariance_sum - missing_sum
        factors = (u.T * weights) @ u
        factors[:k, :k] += covariance_sum
        # The uncertainty in z is also in the residuals.
        correction = np.einsum("...ab,...b->...a", observed_sum, params.loadings)
        cross = residuals.T @ (u * weights[:, None])
        cross[:, :k] -= correction
        squares = weights @ np.square(residuals, out=residuals)
        squares += (correction * params.loadings).sum(axis=1)
        return Stats(factors, missing_factors, cross, squares), float(scores @ weights)

    def m_step(self, params: Params, stats: Stats) -> Params:
        """Regress each column on the factors, then apply two accelerations that keep the maximum.

        The factors' own mean and covariance are folded into the parameters (Liu, Rubin and Wu,
        1998). And EM all but stops moving a small noise variance, so each is sent to where the
        likelihood in it alone is highest; `shorten` takes that back if the objective falls.
        """
        k = self.k
        change = self._regression(params, stats)
        mean = params.mean + change[:, k]
        loadings = params.loadings + change[:, :k]
        root = params.root
        if "components_" not in self.fixed:
            moments = stats.factors / stats.factors[k, k]
            centre = moments[k, :k] * ("mean_" not in self.fixed)
            mean = mean + loadings @ centre
            basis = np.linalg.cholesky(moments[:k, :k] - np.outer(centre, centre))
            loadings = loadings @ basis
            root = self._root_after(root, basis)
        if "noise_variance_" in self.fixed:
            return Params(mean, loadings, params.noise, params.noise, root)
        counts = (
            np.broadcast_to((stats.factors - stats.missing_factors)[:, k, k], self.d)
            + self._prior_weight
        )
        squares = stats.squares + self._prior_weight * self._prior_noise
        residual_squares = squares - (change * stats.cross).sum(axis=1)
        if self.isotropic:
            noise = np.full(self.d, max(residual_squares.sum() / counts.sum(), self.floor))
            return Params(mean, loadings, noise, noise, root)
        plain_noise = np.maximum(residual_squares / counts, self.floor)
        lengthening = 1 / np.maximum(self._residual_share(params), _MIN_RESIDUAL_SHARE) ** 2
        extrapolated = plain_noise + (squares / counts - params.noise) * (lengthening - 1) / 2
        noise = np.clip(
            extrapolated,
            np.maximum(plain_noise / _MAX_NOISE_RATIO, self.floor),
            plain_noise * _MAX_NOISE_RATIO,
        )
        return Params(mean, loadings, noise, plain_noise, root)

    def _root_after(self, root: Array, basis: Array) -> Array:
        """The new `root`, if `basis` is a root of the uncorrelated factors' fitted covariance."""
        return root

    def _regression(self, params: Params, stats: Stats) -> Array:
        """The (d, k + 1) changes in the loadings and the mean, by regressing the residuals on u."""
        free = np.array([*["components_" not in self.fixed] * self.k, "mean_" not in self.fixed])
        moments = (stats.factors - stats.missing_factors)[:, free][:, :, free]
        inverse = np.linalg.inv(moments + _RIDGE * stats.factors[-1, -1] * np.eye(free.sum()))
        change = np.zeros((self.d, self.k + 1))
        change[:, free] = (inverse @ stats.cross[:, free, None])[:, :, 0]
        return change

    def _residual_share(self, params: Params) -> Array:
        """Each column's residual share, which is one minus its leverage on the factors."""
        scaled = params.loadings / np.sqrt(params.noise)[:, None]
        covariance = np.linalg.inv(np.eye(self.k) + scaled.T @ scaled)
        return np.asarray(1 - ((scaled @ covariance) * scaled).sum(axis=1))

    def shorten(self, params: Params, proposal: Params, fraction: float) -> Params:
        excess = proposal.noise / proposal.plain_noise
        return proposal._replace(noise=proposal.plain_noise * excess ** (fraction**2))

    def is_degenerate(self, params: Params, stats: Stats) -> bool:
        """Whether isotropic noise is at its floor, which alone keeps the likelihood finite."""
        is_free = self.isotropic and "noise_variance_" not in self.fixed
        return is_free and bool(params.noise[0] <= 2 * self.floor)

    def log_prior(self, params: Params) -> float:
        ratios = self._prior_noise / params.noise
        return (
            self._prior_weight
            and self._prior_weight * float(np.sum(np.log(ratios) - ratios + 1)) / 2
        )

    def why_prior_is_needed(self, params: Params, stats: Stats, scale: float) -> str:
        columns = quoted(self.names[a] for a in self.heywood_columns(params))
        return columns and f"{NO_NOISE} {columns}"

    def adopt_parameters(self, params: Params) -> Params:
        return params

    def heywood_columns(self, params: Params) -> Array:
        """The Heywood cases: columns that a factor has taken over, leaving them no noise."""
        if self.isotropic or "noise_variance_" in self.fixed:
            return self.kept[:0]
        copied = (params.noise < _HEYWOOD_NOISE) & (
            self._residual_share(params) < _HEYWOOD_RESIDUAL_SHARE
        )
        return self.kept[copied | (params.noise <= 2 * self.floor)]

    def bound(self, params: Params, about: Params, stats: Stats) -> float:
        """A quadratic with the score as its gradient, and roughly the curvature of the likelihood.

        The curvature of EM's own bound grows without limit as a noise variance tends to zero, and
        that of the likelihood does not. Beside it, the loadings of a Heywood case would seem to
        have no information.
        """
        change = np.column_stack([params.loadings - about.loadings, params.mean - about.mean])
        growth = params.noise / about.noise - 1
        noise = about.noise[:, None]
        counts = (stats.factors - stats.missing_factors)[:, -1, -1]
        linear = np.sum(change * stats.cross / noise)
        linear += growth @ (stats.squares / about.noise - counts) / 2
        scaled_loadings = about.loadings / noise
        factors = np.linalg.solve(
            np.eye(self.k) + about.loadings.T @ scaled_loadings, scaled_loadings.T @ change
        )
        quadratic = np.sum((change - about.loadings @ factors) ** 2 / noise) + np.sum(factors**2)
        quadratic += np.sum((growth * self._residual_share(about)) ** 2) / 2
        return float(linear - stats.factors[-1, -1] * quadratic / 2)

    def score(self, params: Params, stats: Stats) -> Array:
        counts = (stats.factors - stats.missing_factors)[:, -1, -1] + self._prior_weight
        squares = stats.squares + self._prior_weight * self._prior_noise
        of_roots = (squares / params.noise - counts) / np.sqrt(params.noise)
        of_terms = stats.cross / params.noise[:, None]
        return np.concatenate([of_terms[:, -1], of_roots, of_terms[:, :-1].ravel()])

    def to_coordinates(self, params: Params) -> Array:
        return np.concatenate([params.mean, np.sqrt(params.noise), params.loadings.ravel()])

    def from_coordinates(self, vector: Array, like: Params) -> Params:
        mean, roots, loadings = np.split(vector, [self.d, 2 * self.d])
        noise = np.full(self.d, np.mean(roots**2)) if self.isotropic else roots**2
        noise = like.noise if "noise_variance_" in self.fixed else np.maximum(noise, self.floor)
        mean = like.mean if "mean_" in self.fixed else mean
        loadings = like.loadings if "components_" in self.fixed else loadings
        return Params(mean, loadings.reshape(self.d, self.k), noise, noise, like.root)

    def reflected(self, params: Params, j: int) -> Params:
        signs = np.where(np.arange(self.k) == j, -1.0, 1.0)
        return params._replace(
            loadings=params.loadings * signs, root=params.root * np.outer(signs, signs)
        )

    def blank(self) -> Params:
        """Placeholder parameters of the right shapes: zero means and loadings, and noise of 1."""
        noise = np.ones(self.d)
        return Params(np.zeros(self.d), np.zeros((self.d, self.k)), noise, noise, np.eye(self.k))

    def initialize(self, sample: Batch, rng: np.random.Generator) -> Params:
        return self.varied_start(sample, rng, 1)

    def varied_start(self, sample: Batch, rng: np.random.Generator, index: int) -> Params:
        """A start from the principal components of the columns, scaled by a guess at their noise."""
        is_even = index == 0 or self.isotropic
        noise = np.full(self.d, 0.5) if is_even else rng.uniform(0.02, 1, self.d)
        cells = self._standardized(sample)[0]
        cells *= np.sqrt(sample.weights / sample.weights.sum())[:, None]
        cells /= np.sqrt(noise)
        variances, axes = principal_axes(cells, self.k, rng)
        lengths = np.sqrt(np.maximum(variances - 1, 0.1 * variances))
        loadings = 0.01 * rng.standard_normal((self.d, self.k))  # EM never moves a factor of zeros
        loadings[:, : len(lengths)] += np.sqrt(noise)[:, None] * axes * lengths
        return self.pin(Params(np.zeros(self.d), loadings, noise, noise, np.eye(self.k)))

    def expected_rows(self, params: Params, factors: Array) -> Array:
        """The rows that the factors predict, with all the columns and on the table's scale."""
        rows = np.tile(self.constants, (len(factors), 1))
        rows[:, self.kept] = self.origin + (params.mean + factors @ params.loadings.T) * self.scale
        return rows

    def emit(self, params: Params, like: Batch, z: Array, rng: np.random.Generator) -> Batch:
        """Draw rows from the factors `z`, with the missing cells of `like`."""
        rows = self.expected_rows(params, z)
        deviations = np.sqrt(params.noise)
        rows[:, self.kept] += rng.standard_normal((len(z), self.d)) * deviations * self.scale
        return with_cells(like, np.where(np.isnan(like.X), np.nan, rows))

    def draw_components(self, params: Params, like: Batch, rng: np.random.Generator) -> Array:
        return rng.standard_normal((len(like), self.k))


def most_factors(d: int, *, isotropic: bool) -> int:
    """How many factors `d` columns can identify: Ledermann's bound, for diagonal noise."""
    return d - 1 if isotropic else max(k for k in range(d + 1) if k == 0 or (d - k) ** 2 >= d + k)
