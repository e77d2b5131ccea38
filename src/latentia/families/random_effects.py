"""A linear regression in which each group of rows has effects of its own: the linear mixed model.

A group's effects are `root @ v`, with v standard normal and hidden. The roots take an EM step with
the covariance of v set free (Liu, Rubin and Wu, 1998), which stays quick as a variance nears zero.
The coefficients take that of generalized least squares, with v summed out.
"""

from typing import Any, NamedTuple

import numpy as np

from latentia.data.types import Array
from latentia.families import regression
from latentia.families.base import Block
from latentia.families.design import Design, Matrix, newton_direction
from latentia.families.information import Information
from latentia.families.profile import Profile
from latentia.families.regression import Form, Observed, Regression
from latentia.families.small_matrices import inverted, root_of, triangular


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
    firsts: Array  # the groups' first rows
    sizes: Array
    own: Array  # (q * q, groups): Z'Z
    across: Array  # (q, p, groups): Z'X


class Stats(NamedTuple):
    mass: Array
    gradient: Array
    information: Array
    squares: Array
    groups: Array  # their weight
    moments: Array  # (k, q, q), of v
    root_gradient: Array  # (k, q * q)
    root_information: Array


class Effects(NamedTuple):
    """The random terms. They are centred and scaled as `turn @ [values, 1]`."""

    design: Design  # plain
    turn: Array
    has_intercept: bool

    @classmethod
    def of(cls, design: Design, has_intercept: bool, profile: Profile) -> "Effects":
        own = profile.of(design.columns)
        is_number = design.levels < 0
        units = np.where(
            is_number, own.spread if has_intercept else np.hypot(own.spread, own.mean), 1.0
        )
        turn = np.diag(np.append(1 / np.where(units > 0, units, 1.0), 1.0))
        turn[:-1, -1] = -own.mean * is_number * np.diag(turn)[:-1]
        order = np.roll(np.arange(len(turn)), 1) if has_intercept else np.arange(len(turn) - 1)
        return cls(design, turn[np.ix_(order, order)], has_intercept)

    @property
    def names(self) -> list[str]:
        return [*["intercept"] * self.has_intercept, *self.design.names]

    def terms(self, X: Array) -> Array:
        return np.asarray(
            self.turn
            @ np.vstack([np.ones((int(self.has_intercept), len(X))), self.design.centred(X).T])
        )


class MixedRegression(Regression):
    distribution = MixedDistribution

    def __init__(self, block: Block, design: Design, form: Form, effects: Effects) -> None:
        super().__init__(block, design, form)
        self.effects = effects
        self.information = Information()
        self.q = len(effects.turn)
        self.key = self.key, *effects.names
        self._lower = np.tri(self.q, dtype=bool)
        self.row_cycles += 30 * self.q**2
        self.step_cycles += 3e5

    def prepare(self, X: Observed) -> Any:
        """A row of no group is a group of its own."""
        terms = self.effects.terms(X.predictors)
        n = len(X.y)
        firsts = np.arange(n) if X.heads is None else np.flatnonzero(X.heads)
        own, across = (
            np.array([np.add.reduceat(line * others, firsts, axis=1) for line in terms])
            for others in (terms, self.design.matrix(X.predictors).T)
        )
        return Rows(
            *super().prepare(X),
            terms,
            firsts,
            np.diff(firsts, append=n),
            own.reshape(self.q**2, -1),
            across,
        )

    def pooled(self, k: int) -> Params:
        coefficients, variances = super().pooled(k)
        return Params(coefficients, variances, np.tile(np.eye(self.q), (k, 1, 1)))

    def _posterior(self, params: Params, data: Any) -> tuple[Array, Array, Array, Array]:
        """The (k, q, groups) means of v, their covariances and log precisions; and the rows' errors."""
        errors = data.y - data.design.times(params.coefficients)
        roots = params.roots
        q = self.q
        scaled = roots.mT / params.variances[:, None, None]
        pairs = np.einsum("jab,jdc->jacbd", scaled, roots).reshape(-1, q * q, q * q)
        doubts, logs = inverted(
            (pairs @ data.own).reshape(len(roots), q, q, -1) + np.eye(q)[..., None]
        )
        pulls = scaled @ np.add.reduceat(errors[:, None] * data.terms, data.firsts, axis=2)
        means = np.einsum("jabg,jbg->jag", doubts, pulls)
        errors -= np.einsum("jai,ai->ji", (roots @ means).repeat(data.sizes, axis=2), data.terms)
        return means, doubts, logs, errors

    def add_log_density(self, params: Any, data: Any, joint: Array) -> None:
        """A row has its own error's part of its group's density, and an even share of the rest."""
        means, _, logs, errors = self._posterior(params, data)
        joint += self._of_errors(errors, params.variances) + data.constants
        joint -= (((means**2).sum(axis=1) + logs) / (2 * data.sizes)).repeat(data.sizes, axis=1)

    def predicted_effects(self, params: Params, data: Rows) -> Array:
        """(k, q, n), in the table's units."""
        means = self._posterior(params, data)[0]
        return np.asarray(
            (self.unit * self.effects.turn.T @ params.roots @ means).repeat(data.sizes, axis=2)
        )

    def statistics(self, params: Any, data: Any, posterior: Array) -> Stats:
        means, doubts, _, errors = self._posterior(params, data)
        k, q, _ = params.roots.shape
        plain = self._sums(data, posterior, errors, 1.0)
        weights = posterior[:, None, data.firsts]
        doubts *= weights[:, None]
        seconds = (doubts + (means * weights)[:, None] * means[:, :, None]).reshape(k, q * q, -1)
        by_doubt, by_second = (
            (data.own @ own.reshape(k, q * q, -1).mT).reshape(k, q, q, q, q)
            for own in (doubts, seconds)
        )
        unsure = np.einsum("jabcd,jbc->jad", by_doubt, params.roots)
        pulls = np.add.reduceat(errors[:, None] * data.terms, data.firsts, axis=2)
        turned = np.einsum("jab,apg->jbpg", params.roots, data.across)
        taken = (np.einsum("jabg,jbpg->japg", doubts, turned) @ turned.mT).sum(axis=1)
        return Stats(
            plain.mass,
            plain.gradient,
            plain.information - taken / params.variances[:, None, None],
            plain.squares + (unsure * params.roots).sum(axis=(1, 2)),
            weights.sum(axis=(1, 2)),
            seconds.sum(axis=2).reshape(k, q, q),
            ((pulls * weights) @ means.mT - unsure).reshape(k, -1),
            by_second.transpose(0, 1, 3, 2, 4).reshape(k, q * q, q * q),
        )

    def m_step(self, params: Params, stats: Stats) -> Params:
        own: Any = stats[4:]
        groups, moments, gradient, information = (
            [part.sum(axis=0, keepdims=True) for part in own] if self.shares_variance else own
        )
        step = newton_direction(information, gradient, np.inf)
        spread = (moments + 1e-200 * np.eye(self.q)) / (groups + 1e-200)[:, None, None]
        roots = triangular(
            (params.roots + step.reshape(-1, self.q, self.q)) @ np.linalg.cholesky(spread)
        )
        left = stats.squares - 2 * self._root_gains(step, stats)
        variances = self._variances(left, stats.mass, params.variances, False)
        return Params(
            params.coefficients + self._newton(regression.Stats(*stats[:4]), np.inf),
            variances,
            roots,
        )

    def _root_gains(self, step: Array, stats: Stats) -> Array:
        curved = (stats.root_information @ step[..., None])[..., 0]
        return np.asarray((step * (stats.root_gradient - curved / 2)).sum(axis=1))

    def first_step(self, params: Any, stats: regression.Stats) -> Params:
        """The effects begin with half of the variance that least squares leaves."""
        coefficients, variances = super().first_step(params, stats)
        return Params(
            coefficients,
            variances / 2,
            np.sqrt(variances / (2 * self.q))[:, None, None] * np.eye(self.q),
        )

    def recentre(self, stats: Stats, about: Any, params: Any) -> Stats:
        moved = self.information.times(stats.information, params.coefficients - about.coefficients)
        step = (params.roots - about.roots).reshape(len(moved), -1)
        return stats._replace(
            gradient=stats.gradient - moved,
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
        return Params(*self._tied(params), roots)

    def is_singular(self, params: Params) -> bool:
        """Whether the effects vary in some direction by next to nothing, beside the errors."""
        least = np.linalg.svd(params.roots, compute_uv=False)[:, -1]
        return bool((least**2 < 1e-4 * params.variances).any())

    def sample_per_row(
        self, params: Any, X: Observed, z: Array, rng: np.random.Generator
    ) -> dict[str, Array]:
        data = self.prepare(X)
        effects = params.roots[z[data.firsts]] @ rng.standard_normal((len(data.firsts), self.q, 1))
        shifts = (effects[..., 0].repeat(data.sizes, axis=0) * data.terms.T).sum(axis=1)
        return {"y": super().sample_per_row(params, X, z, rng)["y"] + self.unit * shifts}

    def export(self, params: Params) -> MixedDistribution:
        roots = self.unit * self.effects.turn.T @ params.roots
        return MixedDistribution(*super().export(params), roots @ roots.mT)  # type: ignore[call-arg]

    def restore(self, distribution: Any) -> Params:
        roots = root_of(
            "random_covariance_", np.asarray(distribution.random_covariance, np.float64)
        )
        roots = triangular(np.linalg.solve(self.unit * self.effects.turn.T, roots))
        return Params(*super().restore(distribution), roots)  # type: ignore[call-arg]
