"""Models whose components are regressions, with starts that suit them, and mixtures of regressions."""

from typing import Any, cast

import numpy as np

from latentia import kernels
from latentia.data.batch import Batch, cached, with_new_scratch
from latentia.data.types import Array
from latentia.families.random_effects import MixedRegression
from latentia.families.regression import Regression
from latentia.models import initial_assignments
from latentia.models.abilities import PredictsTarget, Transforms
from latentia.models.components import ComponentModel, apply_labels
from latentia.models.initial_assignments import Space
from latentia.models.mixture import MixtureModel, Params, Stats

_SHARE_BY_POINTS = 0.3  # the share of starts that assign rows by position, and not by residuals


class Regressions(ComponentModel[Any]):
    """What mixtures and chains of regressions share: the target's means, and starts by residuals."""

    @property
    def family(self) -> Regression:
        return cast(Regression, self.emissions.families[0])

    def target_means(self, params: Any, batch: Batch) -> Array:
        return self.family.target_means(params.components[0], self.emissions.prepare(batch)[0]).T

    def plain_target(self, batch: Batch) -> Array:
        return self.family.plain_target(self.emissions.split(batch)[0])

    def initial_assignment(
        self, method: initial_assignments.AssignmentMethod, space: Space, rng: np.random.Generator
    ) -> Array:
        """The one-hot posterior of an assignment, usually by residuals, since regression lines can cross."""
        is_by_points = isinstance(space, _UnitSpace) or rng.random() < _SHARE_BY_POINTS
        return super().initial_assignment(method if is_by_points else _by_residuals, space, rng)


class _UnitSpace(Space):
    """A space in which each row lies at the point that describes its unit."""


class RegressionModel(Regressions, MixtureModel, PredictsTarget):
    """A mixture of regressions.

    If rows come in units, all of a unit's rows share one component, and the mixing weights are
    shares of the units.
    """

    def predict_target(self, params: Params, batch: Batch) -> Array:
        return np.asarray(self.target_means(params, batch) @ params.mixing)

    def _unit_posterior(
        self, params: Params, batch: Batch, weights: Array
    ) -> tuple[Array, Array, Array]:
        """The (k, units) weighted posterior, the units' log-likelihoods, and the rows' log densities."""
        joint = self.log_joint(params, batch)
        firsts = batch.units.firsts
        log_shares = self.mixing.log_shares(params.mixing, batch)
        joint -= log_shares
        q = np.add.reduceat(joint, firsts, axis=1) + log_shares
        return q, kernels.posterior.normalize(q, weights[firsts]), joint

    def e_step(self, params: Params, batch: Batch) -> tuple[Stats, float]:
        if batch.units.are_rows:
            stats, objective = super().e_step(params, batch)
            return stats._replace(mixing=stats.mass), objective
        q, scores, _ = self._unit_posterior(params, batch, batch.weights)
        ends = batch.units.ends
        sizes = np.diff(ends)
        sums = self.emissions.statistics(params.components, batch, q.repeat(sizes, axis=1))
        return Stats(q @ sizes, sums, q.sum(axis=1)), float(scores @ batch.weights[ends[:-1]])

    def posterior(self, params: Params, batch: Batch) -> tuple[Array, Array]:
        """The (k, n) posterior, and each row's part of its unit's log-likelihood.

        That part is the row's expected log density, plus an even share of the unit's remainder.
        """
        if batch.units.are_rows:
            return super().posterior(params, batch)
        q, scores, log_densities = self._unit_posterior(params, batch, np.ones(len(batch)))
        ends = batch.units.ends
        sizes = np.diff(ends)
        q = q.repeat(sizes, axis=1)
        expected = (q * np.where(q > 0, log_densities, 0.0)).sum(axis=0)
        return q, expected + ((scores - np.add.reduceat(expected, ends[:-1])) / sizes).repeat(sizes)

    def assign(self, params: Params, batch: Batch) -> Array:
        return kernels.posterior.likeliest(self.posterior(params, batch)[0])

    def masses(self, stats: Stats) -> Array:
        """The weight of the persons in each component, or of the rows if there are no persons."""
        return np.asarray(stats.mixing)

    def m_step(self, params: Params, stats: Stats) -> Params:
        return super().m_step(params, stats._replace(mass=stats.mixing))

    def mixing_bound(self, mixing: Array, about: Array, stats: Stats) -> float:
        return super().mixing_bound(mixing, about, stats._replace(mass=stats.mixing))

    def mixing_score(self, mixing: Array, stats: Stats) -> Array:
        return super().mixing_score(mixing, stats._replace(mass=stats.mixing))

    def start_statistics(self, origin: Params, batch: Batch, q: Array, *, smooth: bool) -> Stats:
        if not batch.units.are_rows:
            q = _unit_means(q.T, batch).T
        return super().start_statistics(origin, batch, q, smooth=smooth)

    def draw_components(self, params: Params, like: Batch, rng: np.random.Generator) -> Array:
        z = super().draw_components(params, like, rng)
        return like.units.repeat(like.units.first(z))

    def space(self, sample: Batch) -> Space:
        """The sample as points. A unit's point is the mean, slopes and spread of its residuals.

        The residuals are those of one regression on all the rows.
        """

        def unit_space(sample: Batch) -> Space:
            terms, link = np.hsplit(super(RegressionModel, self).space(sample).cells, [-1])
            terms = np.column_stack([terms / (terms.std(axis=0) + 1e-300), np.ones(len(link))])
            residuals = link - terms @ np.linalg.lstsq(terms, link)[0]
            residuals /= residuals.std() + 1e-300
            levels = _unit_means(residuals, sample)
            within = terms - _unit_means(terms, sample)
            slopes = _unit_means(within[:, :-1] * residuals, sample)
            spreads = np.log(_unit_means((residuals - levels) ** 2, sample) + 0.05) / 4
            return _UnitSpace(np.hstack([levels, slopes, spreads]), sample.weights)

        if sample.units.are_rows:
            return super().space(sample)
        return cached(sample, ("persons", self.emissions.embedding_key), unit_space)


class GrowthModel(RegressionModel, Transforms):
    """A mixture of regressions with random effects for each unit."""

    # A start only guesses how the variance divides between persons and errors. A person with many rows
    # would go to whichever component guessed best, so the variances are fitted before persons may move.
    steps_on_assignment = 3

    def from_posterior(self, sample: Batch, q: Array) -> Params:
        params = super().from_posterior(sample, q)
        if self.k == 1:
            return params
        assigned = with_new_scratch(sample)
        q = q if sample.labels is None else apply_labels(q, sample.labels, self.k)
        assigned.labels = _unit_means(q.T, sample).argmax(axis=1)
        for _ in range(self.steps_on_assignment):
            fitted = self.m_step(params, self.e_step(params, assigned)[0])
            params = self.pin(Params(params.mixing, fitted.components))
        return params

    def transform(self, params: Params, batch: Batch) -> Array:
        """The (n, q) expected random effects of each row's unit, beyond those of its component."""
        family = cast(MixedRegression, self.family)
        effects = family.predicted_effects(params.components[0], self.emissions.prepare(batch)[0])
        return np.asarray(np.einsum("ji,jai->ia", self.posterior(params, batch)[0], effects))


def _unit_means(values: Array, batch: Batch) -> Array:
    """Replace each row of the (n, m) values by the mean over its unit."""
    return batch.units.repeat(batch.units.sum(values) / batch.units.sizes[:, None])


def _by_residuals(space: Space, k: int, rng: np.random.Generator) -> Array:
    """Assign rows to k planes, each fitted to a few random rows and given a random width.

    A narrow plane wins only the rows that lie on it.
    """
    n, p = space.points.shape
    design = np.column_stack([space.points[:, :-1], np.ones(n)])
    y = space.points[:, -1]
    picks = [rng.integers(n, size=p + int(rng.integers(p + 1))) for _ in range(k)]
    planes = np.array([np.linalg.lstsq(design[rows], y[rows])[0] for rows in picks])
    widths = np.exp(rng.normal(size=(k, 1)) * rng.random() * 2)
    return np.asarray((np.abs(y - planes @ design.T) / widths).argmin(axis=0))
