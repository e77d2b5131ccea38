"""A target given predictors: a generalized linear model with its canonical link.

The cells are the predictors. The target, a binomial's trials and the offset of the link are the
per-row "y", "trials" and "offset".
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import scipy

from latentia.data.types import Array
from latentia.engine.trees import part_way
from latentia.families.base import FEW_ROWS, THIN, Block, BlockFamily, ratio
from latentia.families.design import LONGEST_STEP, Design, Matrix
from latentia.families.information import Ties, information_for
from latentia.families.prior import PULL, ROWS_NEEDED, TOO_FEW_ROWS, TOO_ROUNDED
from latentia.kernels.constants import FLOOR

KINDS = ("gaussian", "poisson", "binomial", "zero_inflated_poisson")
LARGEST_LOG = 300.0  # of a rate; beyond, its square overflows


class RegressionDistribution(NamedTuple):
    coef: Array  # (k, terms)
    intercept: Array
    scale: Array  # the deviation of a Gaussian's errors; otherwise 1


class Params(NamedTuple):
    """On the design's matrix, and for a Gaussian the standardized target."""

    coefficients: Array
    variances: Array


class Observed(NamedTuple):
    predictors: Array
    y: Array
    trials: Array
    offset: Array
    heads: Array | None


class Form(NamedTuple):
    kind: str
    shared: Array = np.arange(
        0
    )  # the columns whose slopes all components share; -1 is the intercept
    shares_variance: bool = False


class Rows(NamedTuple):
    design: Matrix
    y: Array  # a Gaussian's is less its offset
    trials: Array
    offset: Array | None  # None if it is all zeros
    constants: Array  # the term of the log density with no parameter in it


class Stats(NamedTuple):
    mass: Array
    gradient: Array  # (k, p)
    information: Array  # see `Information`
    squares: Array  # of the residuals


class Regression(BlockFamily[Any]):
    """The block's profile is that of the target and the trials."""

    name = "regression"
    distribution: Any = RegressionDistribution
    takes_newton_steps = True

    def __init__(self, block: Block, design: Design, form: Form) -> None:
        super().__init__(block)
        self.design = design
        self.kind = form.kind
        self.shares_variance = form.shares_variance
        self.width = design.width
        functionals = design.functionals(form.shared)
        self.ties = Ties(functionals) if len(functionals) and block.k > 1 else None
        self.information = information_for(design)
        self.key = (form.kind, design.names)
        self.is_gaussian = form.kind == "gaussian"
        self.prior_part = "spreads" if self.is_gaussian else ""
        self.centre = float(self.profile.mean[0]) if self.is_gaussian else 0.0
        self.unit = float(self.profile.spread[0] or 1.0) if self.is_gaussian else 1.0
        width = 10 * len(set(design.columns.tolist())) if design.is_sparse else design.width
        self.row_cycles = 60 + width * (4 + width / 4)
        self.step_cycles = 2e5 + (1e6 + 8.0 * design.width**2) * design.is_sparse
        self.rounding = 0.0 if self.is_gaussian else 1e-14 * float(self.profile.high.max())
        self._has_own_variances = self.is_gaussian and block.k > 1 and not self.shares_variance
        # The prior on the errors' variances is that of a Gaussian column; see `Covariances`.
        strength = block.prior.spreads * self.is_gaussian
        self._step_variance = float(self.profile.resolution[0] / self.unit) ** 2 / 12
        self._blur = min(1.0, strength) * self._step_variance
        self._pull = (
            strength * block.prior.row_weight * PULL * (design.width + 2) * self._has_own_variances
        )

    def read(self, cells: Array, per_row: Mapping[str, Array]) -> Observed:
        """Rows that are only to be predicted have no target."""
        zeros = np.zeros(len(cells))
        y, offset = per_row.get("y", zeros), per_row.get("offset", zeros)
        return Observed(cells, y, per_row.get("trials", zeros + 1), offset, per_row.get("heads"))

    def prepare(self, X: Observed) -> Rows:
        y = (X.y - X.offset * self.is_gaussian - self.centre) / self.unit
        trials = X.trials
        if self.is_gaussian:
            constants = np.full(len(y), -0.5 * np.log(2 * np.pi) - np.log(self.unit))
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

    def _linear(self, params: Params, data: Rows) -> Array:
        linear = data.design.times(params.coefficients[:, : self.design.width])
        return linear if data.offset is None or self.is_gaussian else linear + data.offset

    def target_means(self, params: Params, data: Rows) -> Array:
        """(k, n), in the table's units."""
        means = self.centre + self.unit * self.expected(params, data)
        return means + data.offset if self.is_gaussian and data.offset is not None else means

    def plain_target(self, X: Observed) -> Array:
        """For one trial and no offset. A binomial's offset stays in."""
        if self.kind == "binomial":
            return np.asarray(X.y / np.maximum(X.trials, 1))
        return np.asarray(X.y - X.offset if self.is_gaussian else X.y / np.exp(X.offset))

    def expected(self, params: Params, data: Rows) -> Array:
        """The (k, n) means of the target, in the units of `data`."""
        linear = self._linear(params, data)
        if self.kind == "binomial":
            return np.asarray(data.trials * scipy.special.expit(linear))
        return np.asarray(linear if self.is_gaussian else np.exp(np.minimum(linear, LARGEST_LOG)))

    def add_log_density(self, params: Params, data: Rows, joint: Array) -> None:
        linear = self._linear(params, data)
        if self.is_gaussian:
            joint += self._of_errors(np.subtract(data.y, linear, out=linear), params.variances)
        elif self.kind == "poisson":
            joint += data.y * linear - np.exp(np.minimum(linear, LARGEST_LOG))
        else:
            joint += data.y * linear - data.trials * np.logaddexp(0, linear)
        joint += data.constants

    def _of_errors(self, errors: Array, variances: Array) -> Array:
        """Their log densities, in place, but for the rows' constants."""
        errors *= errors
        errors *= -0.5 / variances[:, None]
        errors -= 0.5 * (self._blur / variances + np.log(variances))[:, None]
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
        if self.kind == "binomial":
            return means * (1 - means / np.maximum(data.trials, 1))
        return 1.0 if self.is_gaussian else means

    def statistics(self, params: Any, data: Rows, posterior: Array) -> Any:
        means = self.expected(params, data)
        return self._sums(data, posterior, data.y - means, self._curvature(means, data))

    def _link(self, data: Rows) -> tuple[Array, Array]:
        """The target on its link's scale, drawn in from its bounds; and the precision of that."""
        if self.is_gaussian:
            return data.y, np.ones(len(data.y))
        hits = data.y + 0.5
        offset = 0.0 if data.offset is None else data.offset
        if self.kind != "binomial":
            return np.log(hits) - offset, hits
        misses = data.trials - data.y + 0.5
        return np.log(hits / misses) - offset, hits * misses / (hits + misses)

    def start_statistics(self, params: Params, data: Rows, posterior: Array) -> Stats:
        """Weighted least squares on the link of the target."""
        link, precision = self._link(data)
        residuals = link - data.design.times(params.coefficients[:, : self.design.width])
        return self._sums(data, posterior, precision * residuals, precision)

    def _step(
        self, params: Params, stats: Stats, longest: float, *, is_first: bool = False
    ) -> Params:
        step = self._newton(stats, longest)
        if not self.is_gaussian:
            return Params(params.coefficients + step, params.variances)
        left = stats.squares - 2 * self._gains(step, stats)
        return Params(
            params.coefficients + step,
            self._variances(left, stats.mass, params.variances, is_first),
        )

    def _newton(self, stats: Stats, longest: float) -> Array:
        if self.ties is None:
            return self.information.newton(stats.information, stats.gradient, longest)
        return self.ties.newton(
            self.information.matrices(stats.information), stats.gradient, longest
        )

    def _variances(self, squares: Array, mass: Array, before: Array, is_first: bool) -> Array:
        left = squares + self._blur * mass
        if self.shares_variance:
            return np.full(len(mass), max(left.sum() / mass.sum(), FLOOR))
        target = left.sum() / mass.sum() if is_first else 1 / np.mean(1 / before)
        return np.maximum(ratio(left + self._pull * target, mass + self._pull, before), FLOOR)

    def _gains(self, step: Array, stats: Stats) -> Array:
        """What a step adds to each component's bound, to second order and for errors of variance 1."""
        curved = self.information.times(stats.information, step)
        return np.asarray((step * (stats.gradient - curved / 2)).sum(axis=1))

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
        return part_way(params, proposal, fraction)

    def bound(self, params: Any, about: Any, stats: Any) -> float:
        gains = self._gains(params.coefficients - about.coefficients, stats)
        if not self.is_gaussian:
            return float(gains.sum())
        misfit = (stats.squares - 2 * gains + self._blur * stats.mass) / params.variances
        return float(np.sum(misfit + stats.mass * np.log(params.variances / about.variances)) / -2)

    def n_parameters(self, k: int) -> int:
        slopes = k * self.width - (k - 1) * (self.ties.count if self.ties else 0)
        return slopes + (k if self._has_own_variances else self.is_gaussian)

    def to_coordinates(self, params: Any) -> Array:
        return np.concatenate([np.log(params.variances), params.coefficients.ravel()])

    def from_coordinates(self, vector: Array, like: Any) -> Any:
        k = len(like.variances)
        variances = np.maximum(np.exp(vector[:k]), FLOOR) if self.is_gaussian else like.variances
        return self._tied(Params(vector[k:].reshape(k, -1), variances))

    def _tied(self, params: Params) -> Params:
        coefficients, variances = params[:2]
        variances = np.full(len(variances), variances.mean()) if self.shares_variance else variances
        return Params(self.ties.nearest(coefficients) if self.ties else coefficients, variances)

    def conform(self, params: Any) -> Any:
        return self._tied(params)

    def log_prior(self, params: Params) -> float:
        variances = params.variances
        return (
            self._pull and -self._pull * float(np.log(variances * np.mean(1 / variances)).sum()) / 2
        )

    def objection(self, params: Params, rows: Array) -> str:
        if self._has_own_variances and rows.min() < ROWS_NEEDED * (self.design.width + 1):
            return TOO_FEW_ROWS
        is_fine = params.variances.min() <= self._step_variance + self._blur
        return TOO_ROUNDED if self.is_gaussian and is_fine and len(rows) > 1 else ""

    def has_collapsed(self, params: Params) -> bool:
        return bool(params.variances.min() <= FLOOR)

    def is_degenerate(self, params: Params, rows: Array) -> bool:
        p = self.design.width
        chance = (rows < p + 0.5) | ((rows < FEW_ROWS * (p + 1)) & (params.variances < THIN))
        is_judged = self.is_gaussian and (self._has_own_variances or len(rows) == 1)
        return self.has_collapsed(params) or (is_judged and bool(chance.any()))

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
            y = self.centre + X.offset + self.unit * rng.normal(means, np.sqrt(params.variances[z]))
        elif self.kind == "poisson":
            y = rng.poisson(np.minimum(means, 1e18))
        else:
            y = rng.binomial(X.trials.astype(np.int64), means / np.maximum(X.trials, 1))
        return {"y": np.asarray(y, np.float64)}

    def embed(self, X: Observed) -> Array:
        """The predictors, which together count as one column, and last the target's link."""
        data = self.prepare(X)
        link = self._link(data)[0]
        points = data.design.cells
        if self.design.is_sparse:  # levels tell little of a row's place, so take out their effects
            own = information_for(self.design)
            effects = own.newton(
                own.of(data.design, np.ones((1, len(link)))), data.design.sums(link)[None], np.inf
            )
            link = link - data.design.times(effects)[0]
            points = points[
                :, [*np.flatnonzero(self.design.levels[self.design.kept] < 0), -1]
            ].toarray()
            points /= np.sqrt(points.shape[1]) * np.where(
                (spread := points.std(axis=0)) > 0, spread, 1.0
            )
        return np.column_stack([points[:, :-1], (link - link.mean()) / (link.std() or 1.0)])

    def export(self, params: Any) -> Any:
        slopes, intercepts = self.design.export(
            params.coefficients[:, : self.design.width] * self.unit
        )
        scale = np.sqrt(params.variances) * self.unit
        return RegressionDistribution(slopes, intercepts + self.centre, scale)

    def restore(self, distribution: Any) -> Any:
        slopes, intercepts, scale = (np.array(part, np.float64) for part in distribution[:3])
        is_finite = all(np.isfinite(part).all() for part in (slopes, intercepts, scale))
        if not is_finite or scale.min() <= 0:
            raise ValueError("coefficients must be finite, and scales positive")
        variances = (scale / self.unit) ** 2 if self.is_gaussian else np.ones(len(scale))
        return Params(self.design.restore(slopes, intercepts - self.centre) / self.unit, variances)
