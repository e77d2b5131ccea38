"""A target given predictors: a generalized linear model with its canonical link.

The cells are the predictors. The target, a binomial's trials and the offset of the link are the
per-row arrays "y", "trials" and "offset".
"""

from typing import Any, NamedTuple

import numpy as np
import scipy

from latentia.data.batch import Batch
from latentia.data.types import Array
from latentia.data.units import Units
from latentia.engine.trees import interpolate
from latentia.families.base import FEW_ROWS, THIN_VARIANCE, Block, BlockFamily, ratio
from latentia.families.design import LONGEST_STEP, Design, Matrix
from latentia.families.information import SharedCoefficients, information_for
from latentia.families.prior import (
    ROWS_NEEDED,
    SHRINKAGE_ROWS_PER_DIMENSION,
    TOO_FEW_ROWS,
    TOO_ROUNDED,
)
from latentia.kernels.constants import FLOOR

KINDS = ("gaussian", "poisson", "binomial", "zero_inflated_poisson")
LARGEST_LOG = 300.0  # the largest log rate; beyond it, the rate's square overflows

_SINGLE_VALUE_RATIO = (
    1.1  # a variance under this many times that of rounding is of one repeated value
)


class RegressionDistribution(NamedTuple):
    coef: Array  # (k, terms)
    intercept: Array
    scale: Array  # the standard deviation of a Gaussian's errors; otherwise 1


class Params(NamedTuple):
    """Coefficients on the design's matrix. For a Gaussian, the target is standardized."""

    coefficients: Array
    variances: Array


class Observed(NamedTuple):
    """A batch's predictors, with the per-row arrays that a regression reads."""

    predictors: Array
    y: Array
    trials: Array
    offset: Array
    units: Units


class RegressionSpec(NamedTuple):
    """The kind of a regression, and the parameters that its components share."""

    kind: str
    # The columns whose slopes all components share; -1 is the intercept.
    shared: Array = np.arange(0)
    shares_variance: bool = False


class Rows(NamedTuple):
    design: Matrix
    y: Array  # for a Gaussian, standardized and with the offset subtracted
    trials: Array
    offset: Array | None  # None if it is all zeros
    constants: Array  # the term of the log density with no parameter in it


class Stats(NamedTuple):
    mass: Array
    gradient: Array  # (k, p)
    information: Array  # see `Information`
    squares: Array  # of the residuals


class Regression(BlockFamily[Any]):
    """A regression in each component. The block's profile is that of the target and the trials."""

    name = "regression"
    distribution: Any = RegressionDistribution
    takes_newton_steps = has_score = True

    def __init__(self, block: Block, design: Design, form: RegressionSpec) -> None:
        super().__init__(block)
        self.design = design
        self.kind = form.kind
        self.shares_variance = form.shares_variance
        self.width = design.width
        shared_combinations = design.coefficient_maps(form.shared)
        self.ties = (
            SharedCoefficients(shared_combinations)
            if len(shared_combinations) and block.k > 1
            else None
        )
        self.information = information_for(design)
        self.key = (form.kind, design.names)
        self.is_gaussian = form.kind == "gaussian"
        self.prior_part = "spreads" if self.is_gaussian else ""
        self.centre = float(self.profile.mean[0]) if self.is_gaussian else 0.0
        self.target_scale = float(self.profile.spread[0] or 1.0) if self.is_gaussian else 1.0
        width = 10 * len(set(design.columns.tolist())) if design.is_sparse else design.width
        self.row_cycles = 60 + width * (4 + width / 4)
        self.step_cycles = 2e5 + (1e6 + 8.0 * design.width**2) * design.is_sparse
        self.rounding = 0.0 if self.is_gaussian else 1e-14 * float(self.profile.high.max())
        self._has_separate_variances = self.is_gaussian and block.k > 1 and not self.shares_variance
        # The prior on the errors' variances is that of a Gaussian column; see `Covariances`.
        strength = block.prior.spreads if self.is_gaussian else 0.0
        self._rounding_variance = float(self.profile.resolution[0] / self.target_scale) ** 2 / 12
        self._added_variance = min(1.0, strength) * self._rounding_variance
        prior_rows = (
            strength * block.prior.row_weight * SHRINKAGE_ROWS_PER_DIMENSION * (design.width + 2)
        )
        self._prior_rows = prior_rows if self._has_separate_variances else 0.0

    def read(self, cells: Array, batch: Batch) -> Observed:
        """Gather the predictors and the per-row arrays. Rows to be predicted have no target."""
        zeros = np.zeros(len(cells))
        per_row = batch.per_row
        y, offset = per_row.get("y", zeros), per_row.get("offset", zeros)
        return Observed(cells, y, per_row.get("trials", zeros + 1), offset, batch.units)

    def prepare(self, X: Observed) -> Rows:
        y = (X.y - X.offset * self.is_gaussian - self.centre) / self.target_scale
        trials = X.trials
        if self.is_gaussian:
            constants = np.full(len(y), -0.5 * np.log(2 * np.pi) - np.log(self.target_scale))
        elif self.kind != "binomial":
            constants = -scipy.special.gammaln(y + 1)
        else:
            constants = (
                scipy.special.gammaln(trials + 1)
                - scipy.special.gammaln(y + 1)
                - scipy.special.gammaln(trials - y + 1)
            )
        return Rows(
            self.design.rows(X.predictors),
            y,
            trials,
            X.offset if X.offset.any() else None,
            constants,
        )

    def pooled(self, k: int) -> Any:
        return Params(np.zeros((k, self.width)), np.ones(k))

    def _linear_predictor(self, params: Params, data: Rows) -> Array:
        linear = data.design.times(params.coefficients[:, : self.design.width])
        return linear if data.offset is None or self.is_gaussian else linear + data.offset

    def target_means(self, params: Params, data: Rows) -> Array:
        """Return the (k, n) means of the target, in the table's units."""
        means = self.centre + self.target_scale * self.expected(params, data)
        return means + data.offset if self.is_gaussian and data.offset is not None else means

    def plain_target(self, X: Observed) -> Array:
        """Return the target for one trial and no offset. A binomial's offset is not removed."""
        if self.kind == "binomial":
            return np.asarray(X.y / np.maximum(X.trials, 1))
        return np.asarray(X.y - X.offset if self.is_gaussian else X.y / np.exp(X.offset))

    def expected(self, params: Params, data: Rows) -> Array:
        """Return the (k, n) means of the target, on the scale of `data.y`."""
        linear = self._linear_predictor(params, data)
        if self.kind == "binomial":
            return np.asarray(data.trials * scipy.special.expit(linear))
        return np.asarray(linear if self.is_gaussian else np.exp(np.minimum(linear, LARGEST_LOG)))

    def add_log_density(self, params: Params, data: Rows, joint: Array) -> None:
        linear = self._linear_predictor(params, data)
        if self.is_gaussian:
            joint += self._error_log_densities(
                np.subtract(data.y, linear, out=linear), params.variances
            )
        elif self.kind == "poisson":
            joint += data.y * linear - np.exp(np.minimum(linear, LARGEST_LOG))
        else:
            joint += data.y * linear - data.trials * np.logaddexp(0, linear)
        joint += data.constants

    def _error_log_densities(self, errors: Array, variances: Array) -> Array:
        """Turn normal errors into their log densities, in place, without the rows' constants."""
        errors *= errors
        errors *= -0.5 / variances[:, None]
        errors -= 0.5 * (self._added_variance / variances + np.log(variances))[:, None]
        return errors

    def _sums(self, data: Rows, posterior: Array, residuals: Array, curvature: Any) -> Stats:
        design = data.design
        weighted = posterior * residuals
        information = self.information.of(
            design, posterior if self.is_gaussian else posterior * curvature
        )
        squares = np.einsum("ji,ji->j", weighted, residuals)
        return Stats(posterior.sum(axis=1), design.sums(weighted), information, squares)

    def _curvature(self, means: Array, data: Rows) -> Any:
        """Return the variance function at `means`: each row's weight in the information matrix."""
        if self.kind == "binomial":
            return means * (1 - means / np.maximum(data.trials, 1))
        return 1.0 if self.is_gaussian else means

    def statistics(self, params: Any, data: Rows, posterior: Array) -> Any:
        means = self.expected(params, data)
        return self._sums(data, posterior, data.y - means, self._curvature(means, data))

    def _working_response(self, data: Rows) -> tuple[Array, Array]:
        """Return the link of the target, moved in from its bounds, and that value's precision."""
        if self.is_gaussian:
            return data.y, np.ones(len(data.y))
        successes = data.y + 0.5
        offset = 0.0 if data.offset is None else data.offset
        if self.kind != "binomial":
            return np.log(successes) - offset, successes
        failures = data.trials - data.y + 0.5
        return np.log(successes / failures) - offset, successes * failures / (successes + failures)

    def start_statistics(self, params: Params, data: Rows, posterior: Array) -> Stats:
        """Return the statistics of weighted least squares on the link of the target."""
        link, precision = self._working_response(data)
        residuals = link - data.design.times(params.coefficients[:, : self.design.width])
        return self._sums(data, posterior, precision * residuals, precision)

    def _step(
        self, params: Params, stats: Stats, max_step: float, *, is_first: bool = False
    ) -> Params:
        step = self._newton_step(stats, max_step)
        if not self.is_gaussian:
            return Params(params.coefficients + step, params.variances)
        squares = stats.squares - 2 * self._gains(step, stats)
        return Params(
            params.coefficients + step,
            self._fit_variances(squares, stats.mass, params.variances, is_first),
        )

    def _newton_step(self, stats: Stats, max_step: float) -> Array:
        if self.ties is None:
            return self.information.newton(stats.information, stats.gradient, max_step)
        return self.ties.newton(
            self.information.matrices(stats.information), stats.gradient, max_step
        )

    def _fit_variances(self, squares: Array, mass: Array, previous: Array, is_first: bool) -> Array:
        """Take the M-step of the error variances, from the sums of squared residuals."""
        total = squares + self._added_variance * mass
        if self.shares_variance:
            return np.full(len(mass), max(total.sum() / mass.sum(), FLOOR))
        target = total.sum() / mass.sum() if is_first else 1 / np.mean(1 / previous)
        return np.maximum(
            ratio(total + self._prior_rows * target, mass + self._prior_rows, previous), FLOOR
        )

    def _gains(self, step: Array, stats: Stats) -> Array:
        """What a step adds to each component's bound, to second order and for errors of variance 1."""
        information_step = self.information.times(stats.information, step)
        return np.asarray((step * (stats.gradient - information_step / 2)).sum(axis=1))

    def first_step(self, params: Any, stats: Stats) -> Any:
        return self._step(
            params, stats, np.inf if self.is_gaussian else 4 * LONGEST_STEP, is_first=True
        )

    def recentre(self, stats: Any, about: Params, params: Params) -> Any:
        step = params.coefficients - about.coefficients
        gradient = stats.gradient - self.information.times(stats.information, step)
        squares = stats.squares - (step * (stats.gradient + gradient)).sum(axis=1)
        return stats._replace(gradient=gradient, squares=squares)

    def m_step(self, params: Any, stats: Any) -> Any:
        return self._step(params, stats, np.inf if self.is_gaussian else LONGEST_STEP)

    def shorten(self, params: Any, proposal: Any, fraction: float) -> Any:
        return interpolate(params, proposal, fraction)

    def bound(self, params: Any, about: Any, stats: Any) -> float:
        gains = self._gains(params.coefficients - about.coefficients, stats)
        if not self.is_gaussian:
            return float(gains.sum())
        misfit = (stats.squares - 2 * gains + self._added_variance * stats.mass) / params.variances
        return float(np.sum(misfit + stats.mass * np.log(params.variances / about.variances)) / -2)

    def score(self, params: Any, stats: Any) -> Array:
        variances = params.variances
        of_variances = (
            (stats.squares + self._added_variance * stats.mass) / variances - stats.mass
        ) / 2
        of_variances += self._prior_rows * (1 / (variances * np.mean(1 / variances)) - 1) / 2
        return np.append(of_variances * self.is_gaussian, stats.gradient / variances[:, None])

    def n_parameters(self, k: int) -> int:
        slopes = k * self.width - (k - 1) * (self.ties.count if self.ties else 0)
        return slopes + (k if self._has_separate_variances else self.is_gaussian)

    def to_coordinates(self, params: Any) -> Array:
        return np.concatenate([np.log(params.variances), params.coefficients.ravel()])

    def from_coordinates(self, vector: Array, like: Any) -> Any:
        k = len(like.variances)
        variances = np.maximum(np.exp(vector[:k]), FLOOR) if self.is_gaussian else like.variances
        return self._share_parameters(Params(vector[k:].reshape(k, -1), variances))

    def _share_parameters(self, params: Params) -> Params:
        """Return the nearest parameters in which the shared ones are equal in all components."""
        coefficients, variances = params[:2]
        variances = np.full(len(variances), variances.mean()) if self.shares_variance else variances
        return Params(self.ties.nearest(coefficients) if self.ties else coefficients, variances)

    def conform(self, params: Any) -> Any:
        return self._share_parameters(params)

    def log_prior(self, params: Params) -> float:
        variances = params.variances
        if not self._prior_rows:
            return 0.0
        return -self._prior_rows * float(np.log(variances * np.mean(1 / variances)).sum()) / 2

    def why_prior_is_needed(self, params: Params, rows: Array) -> str:
        if self._has_separate_variances and rows.min() < ROWS_NEEDED * (self.design.width + 1):
            return TOO_FEW_ROWS
        is_within_rounding = (
            params.variances.min() <= self._rounding_variance + self._added_variance
        )
        return TOO_ROUNDED if self.is_gaussian and is_within_rounding and len(rows) > 1 else ""

    def has_collapsed(self, params: Params) -> bool:
        return bool(params.variances.min() <= FLOOR)

    def is_degenerate(self, params: Params, rows: Array) -> bool:
        p = self.design.width
        fits_by_chance = (rows < p + 0.5) | (
            (rows < FEW_ROWS * (p + 1)) & (params.variances < THIN_VARIANCE)
        )
        if self.is_gaussian and len(rows) > 1:
            fits_by_chance |= params.variances < _SINGLE_VALUE_RATIO * self._added_variance
        has_free_variance = self.is_gaussian and (self._has_separate_variances or len(rows) == 1)
        return self.has_collapsed(params) or (has_free_variance and bool(fits_by_chance.any()))

    def means(self, params: Params) -> Array:
        raise TypeError("a regression has no means without its predictors")

    def sample(self, params: Params, z: Array, rng: np.random.Generator) -> Array:
        raise TypeError("a regression cannot make up rows without their predictors")

    def sample_like(self, params: Params, X: Observed, z: Array, rng: np.random.Generator) -> Array:
        return X.predictors

    def sample_per_row(
        self, params: Any, X: Observed, z: Array, rng: np.random.Generator
    ) -> dict[str, Array]:
        means = self.expected(params, self.prepare(X))[z, np.arange(len(z))]
        y: Array
        if self.is_gaussian:
            y = (
                self.centre
                + X.offset
                + self.target_scale * rng.normal(means, np.sqrt(params.variances[z]))
            )
        elif self.kind == "poisson":
            y = rng.poisson(np.minimum(means, 1e18))
        else:
            y = rng.binomial(X.trials.astype(np.int64), means / np.maximum(X.trials, 1))
        return {"y": np.asarray(y, np.float64)}

    def embed(self, X: Observed) -> Array:
        """Embed rows as their predictors, which together count as one column, and the target's link."""
        data = self.prepare(X)
        link = self._working_response(data)[0]
        points = data.design.cells
        if self.design.is_sparse:  # levels tell little of a row's place, so take out their effects
            information = information_for(self.design)
            effects = information.newton(
                information.of(data.design, np.ones((1, len(link)))),
                data.design.sums(link)[None],
                np.inf,
            )
            link = link - data.design.times(effects)[0]
            points = points[
                :, [*np.flatnonzero(self.design.levels[self.design.kept] < 0), -1]
            ].toarray()
            spread = points.std(axis=0)
            points /= np.sqrt(points.shape[1]) * np.where(spread > 0, spread, 1.0)
        return np.column_stack([points[:, :-1], (link - link.mean()) / (link.std() or 1.0)])

    def export(self, params: Any) -> Any:
        slopes, intercepts = self.design.export(
            params.coefficients[:, : self.design.width] * self.target_scale
        )
        scale = np.sqrt(params.variances) * self.target_scale
        return RegressionDistribution(slopes, intercepts + self.centre, scale)

    def restore(self, distribution: Any) -> Any:
        slopes, intercepts, scale = (np.array(part, np.float64) for part in distribution[:3])
        is_finite = all(np.isfinite(part).all() for part in (slopes, intercepts, scale))
        if not is_finite or scale.min() <= 0:
            raise ValueError("coefficients must be finite, and scales positive")
        variances = (scale / self.target_scale) ** 2 if self.is_gaussian else np.ones(len(scale))
        return Params(
            self.design.restore(slopes, intercepts - self.centre) / self.target_scale, variances
        )
