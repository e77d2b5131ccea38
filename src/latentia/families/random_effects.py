"""The linear mixed model: a regression in which each unit, such as a person, has random effects.

A unit's effects are `root @ v`, with v standard normal and hidden. The roots take an EM step with
the covariance of v set free (Liu, Rubin and Wu, 1998), which stays quick as a variance nears zero.
The coefficients take the step of generalized least squares, with v integrated out.
"""

from typing import Any, NamedTuple

import numpy as np

from latentia.data.types import Array
from latentia.families import regression
from latentia.families.base import Block
from latentia.families.design import Design, Matrix, newton_direction
from latentia.families.information import Information
from latentia.families.profile import Profile
from latentia.families.regression import Observed, Regression, RegressionSpec
from latentia.families.small_matrices import covariance_root, inverses_and_log_dets, triangular

_NEGLIGIBLE_VARIANCE = 1e-4  # share of the errors' variance; effects with less are singular


class MixedDistribution(NamedTuple):
    coef: Array
    intercept: Array
    scale: Array
    random_covariance: Array  # (k, q, q)


class Params(NamedTuple):
    coefficients: Array
    variances: Array
    roots: Array  # (k, q, q), lower triangular


class Rows(NamedTuple):
    design: Matrix
    y: Array
    trials: Array
    offset: Array | None
    constants: Array
    terms: Array  # (q, n): Z, on which the effects act
    firsts: Array  # each unit's first row
    sizes: Array  # each unit's number of rows
    gram: Array  # (q * q, units): Z'Z
    cross: Array  # (q, p, units): Z'X


class Stats(NamedTuple):
    mass: Array
    gradient: Array
    information: Array
    squares: Array
    unit_mass: Array  # (k,): the total weight of the units
    moments: Array  # (k, q, q): the second moments of v
    root_gradient: Array  # (k, q * q)
    root_information: Array


class Effects(NamedTuple):
    """The terms that have random effects. They are centred and scaled as `transform @ [1, values]`.

    The leading 1 is there only if the intercept is random.
    """

    design: Design  # from `Design.plain`
    transform: Array
    has_intercept: bool

    @classmethod
    def of(cls, design: Design, has_intercept: bool, profile: Profile) -> "Effects":
        term_profile = profile.of(design.columns)
        is_number = design.levels < 0
        scale = np.where(
            is_number,
            term_profile.spread
            if has_intercept
            else np.hypot(term_profile.spread, term_profile.mean),
            1.0,
        )
        transform = np.diag(np.append(1 / np.where(scale > 0, scale, 1.0), 1.0))
        transform[:-1, -1] = -term_profile.mean * is_number * np.diag(transform)[:-1]
        order = (
            np.roll(np.arange(len(transform)), 1)
            if has_intercept
            else np.arange(len(transform) - 1)
        )
        return cls(design, transform[np.ix_(order, order)], has_intercept)

    @property
    def names(self) -> list[str]:
        return ["intercept", *self.design.names] if self.has_intercept else [*self.design.names]

    def terms(self, X: Array) -> Array:
        """Return the (q, n) centred and scaled terms of the rows of X."""
        return np.asarray(
            self.transform
            @ np.vstack([np.ones((int(self.has_intercept), len(X))), self.design.centred(X).T])
        )


class MixedRegression(Regression):
    """A Gaussian regression with random effects for each unit."""

    distribution = MixedDistribution
    has_score = False

    def __init__(
        self, block: Block, design: Design, form: RegressionSpec, effects: Effects
    ) -> None:
        super().__init__(block, design, form)
        self.effects = effects
        self.information = Information()
        self.q = len(effects.transform)
        self.key = self.key, *effects.names
        self._lower = np.tri(self.q, dtype=bool)
        self.row_cycles += 30 * self.q**2
        self.step_cycles += 3e5

    def prepare(self, X: Observed) -> Any:
        """Add each unit's cross products to the rows. Without units, each row is its own unit."""
        terms = self.effects.terms(X.predictors)
        firsts = X.units.firsts
        gram, cross = (
            np.array([np.add.reduceat(term * others, firsts, axis=1) for term in terms])
            for others in (terms, self.design.matrix(X.predictors).T)
        )
        return Rows(
            *super().prepare(X),
            terms,
            firsts,
            X.units.sizes,
            gram.reshape(self.q**2, -1),
            cross,
        )

    def pooled(self, k: int) -> Params:
        coefficients, variances = super().pooled(k)
        return Params(coefficients, variances, np.tile(np.eye(self.q), (k, 1, 1)))

    def _posterior(self, params: Params, data: Any) -> tuple[Array, Array, Array, Array]:
        """Return the posterior of v, and the rows' errors once its mean is taken out.

        The posterior is given by its (k, q, units) means, its covariances, and the log determinants
        of its precisions.
        """
        errors = data.y - data.design.times(params.coefficients)
        roots = params.roots
        q = self.q
        scaled = roots.mT / params.variances[:, None, None]
        kronecker = np.einsum("jab,jdc->jacbd", scaled, roots).reshape(-1, q * q, q * q)
        covariances, log_dets = inverses_and_log_dets(
            (kronecker @ data.gram).reshape(len(roots), q, q, -1) + np.eye(q)[..., None]
        )
        information_vectors = scaled @ np.add.reduceat(
            errors[:, None] * data.terms, data.firsts, axis=2
        )
        means = np.einsum("jabg,jbg->jag", covariances, information_vectors)
        errors -= np.einsum("jai,ai->ji", (roots @ means).repeat(data.sizes, axis=2), data.terms)
        return means, covariances, log_dets, errors

    def add_log_density(self, params: Any, data: Any, joint: Array) -> None:
        """Give each row its own error's part of its unit's log density, and an even share of the rest."""
        means, _, log_dets, errors = self._posterior(params, data)
        joint += self._error_log_densities(errors, params.variances) + data.constants
        joint -= (((means**2).sum(axis=1) + log_dets) / (2 * data.sizes)).repeat(data.sizes, axis=1)

    def predicted_effects(self, params: Params, data: Rows) -> Array:
        """Return the (k, q, n) posterior mean effects of each row's unit, in the table's units."""
        means = self._posterior(params, data)[0]
        return np.asarray(
            (self.target_scale * self.effects.transform.T @ params.roots @ means).repeat(
                data.sizes, axis=2
            )
        )

    def statistics(self, params: Any, data: Any, posterior: Array) -> Stats:
        means, covariances, _, errors = self._posterior(params, data)
        k, q, _ = params.roots.shape
        plain = self._sums(data, posterior, errors, 1.0)
        weights = posterior[:, None, data.firsts]
        covariances *= weights[:, None]
        moments = (covariances + (means * weights)[:, None] * means[:, :, None]).reshape(
            k, q * q, -1
        )
        by_covariance, by_moment = (
            (data.gram @ values.reshape(k, q * q, -1).mT).reshape(k, q, q, q, q)
            for values in (covariances, moments)
        )
        correction = np.einsum("jabcd,jbc->jad", by_covariance, params.roots)
        error_sums = np.add.reduceat(errors[:, None] * data.terms, data.firsts, axis=2)
        root_cross = np.einsum("jab,apg->jbpg", params.roots, data.cross)
        lost_information = (
            np.einsum("jabg,jbpg->japg", covariances, root_cross) @ root_cross.mT
        ).sum(axis=1)
        return Stats(
            plain.mass,
            plain.gradient,
            plain.information - lost_information / params.variances[:, None, None],
            plain.squares + (correction * params.roots).sum(axis=(1, 2)),
            weights.sum(axis=(1, 2)),
            moments.sum(axis=2).reshape(k, q, q),
            ((error_sums * weights) @ means.mT - correction).reshape(k, -1),
            by_moment.transpose(0, 1, 3, 2, 4).reshape(k, q * q, q * q),
        )

    def m_step(self, params: Params, stats: Stats) -> Params:
        effect_stats: Any = stats[4:]
        unit_mass, moments, gradient, information = (
            [part.sum(axis=0, keepdims=True) for part in effect_stats]
            if self.shares_variance
            else effect_stats
        )
        step = newton_direction(information, gradient, np.inf)
        covariance = (moments + 1e-200 * np.eye(self.q)) / (unit_mass + 1e-200)[:, None, None]
        roots = triangular(
            (params.roots + step.reshape(-1, self.q, self.q)) @ np.linalg.cholesky(covariance)
        )
        squares = stats.squares - 2 * self._root_gains(step, stats)
        variances = self._fit_variances(squares, stats.mass, params.variances, False)
        return Params(
            params.coefficients + self._newton_step(regression.Stats(*stats[:4]), np.inf),
            variances,
            roots,
        )

    def _root_gains(self, step: Array, stats: Stats) -> Array:
        """Return what a step in the roots adds to each component's bound, for errors of variance 1."""
        information_step = (stats.root_information @ step[..., None])[..., 0]
        return np.asarray((step * (stats.root_gradient - information_step / 2)).sum(axis=1))

    def first_step(self, params: Any, stats: regression.Stats) -> Params:
        """Fit by least squares, and give the effects half of the residual variance."""
        coefficients, variances = super().first_step(params, stats)
        return Params(
            coefficients,
            variances / 2,
            np.sqrt(variances / (2 * self.q))[:, None, None] * np.eye(self.q),
        )

    def recentre(self, stats: Stats, about: Any, params: Any) -> Stats:
        gradient_change = self.information.times(
            stats.information, params.coefficients - about.coefficients
        )
        step = (params.roots - about.roots).reshape(len(gradient_change), -1)
        return stats._replace(
            gradient=stats.gradient - gradient_change,
            squares=stats.squares - 2 * self._root_gains(step, stats),
            root_gradient=stats.root_gradient - (stats.root_information @ step[..., None])[..., 0],
        )

    def bound(self, params: Params, about: Params, stats: Stats) -> float:
        step = (params.roots - about.roots).reshape(len(params.roots), -1)
        return super().bound(params, about, stats) + float(
            self._root_gains(step, stats) @ (1 / params.variances)
        )

    def n_parameters(self, k: int) -> int:
        return super().n_parameters(k) + (1 if self.shares_variance else k) * int(self._lower.sum())

    def to_coordinates(self, params: Params) -> Array:
        return np.concatenate(
            [params.roots[:, self._lower].ravel(), super().to_coordinates(params)]
        )

    def from_coordinates(self, vector: Array, like: Params) -> Params:
        roots = np.zeros(like.roots.shape)
        size = len(roots) * int(self._lower.sum())
        roots[:, self._lower] = vector[:size].reshape(len(roots), -1)
        coefficients, variances = super().from_coordinates(vector[size:], like)
        return self.conform(Params(coefficients, variances, roots))

    def conform(self, params: Any) -> Params:
        roots = (
            params.roots.mean(axis=0) + 0 * params.roots if self.shares_variance else params.roots
        )
        return Params(*self._share_parameters(params), roots)

    def is_singular(self, params: Params) -> bool:
        """Whether the effects' variance in some direction is negligible beside that of the errors."""
        least = np.linalg.svd(params.roots, compute_uv=False)[:, -1]
        return bool((least**2 < _NEGLIGIBLE_VARIANCE * params.variances).any())

    def sample_per_row(
        self, params: Any, X: Observed, z: Array, rng: np.random.Generator
    ) -> dict[str, Array]:
        data = self.prepare(X)
        effects = params.roots[z[data.firsts]] @ rng.standard_normal((len(data.firsts), self.q, 1))
        shifts = (effects[..., 0].repeat(data.sizes, axis=0) * data.terms.T).sum(axis=1)
        return {"y": super().sample_per_row(params, X, z, rng)["y"] + self.target_scale * shifts}

    def export(self, params: Params) -> MixedDistribution:
        roots = self.target_scale * self.effects.transform.T @ params.roots
        return MixedDistribution(*super().export(params), roots @ roots.mT)  # type: ignore[call-arg]

    def restore(self, distribution: Any) -> Params:
        roots = covariance_root(
            "random_covariance_", np.asarray(distribution.random_covariance, np.float64)
        )
        roots = triangular(np.linalg.solve(self.target_scale * self.effects.transform.T, roots))
        return Params(*super().restore(distribution), roots)  # type: ignore[call-arg]
