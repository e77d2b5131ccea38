"""Regressions as components. They have starts of their own, and predict a target."""

from typing import Any, cast

import numpy as np

from latentia import kernels
from latentia.data.batch import Batch, cached, sequence_ends
from latentia.data.types import Array
from latentia.families.random_effects import MixedRegression
from latentia.families.regression import Regression
from latentia.models import initial_assignments
from latentia.models.components import ComponentModel
from latentia.models.initial_assignments import Space
from latentia.models.markov import MarkovModel
from latentia.models.mixture import MixtureModel, Params, Stats

_BY_POINTS = 0.3  # the share of starts that cluster the rows as points


class Regressions(ComponentModel[Any]):
    @property
    def family(self) -> Regression:
        return cast(Regression, self.emissions.families[0])

    def target_means(self, params: Any, batch: Batch) -> Array:
        return self.family.target_means(params.components[0], self.emissions.prepare(batch)[0]).T

    def plain_target(self, batch: Batch) -> Array:
        return self.family.plain_target(self.emissions.split(batch)[0])

    def partition(
        self, method: initial_assignments.Partition, space: Space, rng: np.random.Generator
    ) -> Array:
        """Lines can cross, and clusters of points cannot, so most starts go by residuals."""
        is_by_points = isinstance(space, _Persons) or rng.random() < _BY_POINTS
        return super().partition(method if is_by_points else _by_lines, space, rng)


class SwitchingModel(Regressions, MarkovModel):
    def predict_target(self, params: Any, batch: Batch) -> Array:
        """By the states' chances before any of these rows' targets is seen."""
        self.chain.beliefs(
            params.mixing, batch, chances := np.zeros((self.k, len(batch))), filtered=True
        )
        return np.asarray((self.target_means(params, batch) * chances.T).sum(axis=1))


class _Persons(Space):
    """Each row stands where its group does."""


class RegressionModel(Regressions, MixtureModel):
    """If rows come in groups, a group has one component, and the weights are shares of the groups."""

    def predict_target(self, params: Params, batch: Batch) -> Array:
        return np.asarray(self.target_means(params, batch) @ params.mixing)

    def _of_groups(
        self, params: Params, batch: Batch, weights: Array
    ) -> tuple[Array, Array, Array]:
        """The (k, groups) weighted posterior and the groups' log-likelihoods; and the rows' log joints."""
        joint = self.log_joint(params, batch)
        firsts = sequence_ends(batch)[:-1]
        joint -= (shares := self.mixing.log_shares(params.mixing, batch))
        q = np.add.reduceat(joint, firsts, axis=1) + shares
        return q, kernels.posterior.normalize(q, weights[firsts]), joint

    def e_step(self, params: Params, batch: Batch) -> tuple[Stats, float]:
        if batch.heads is None:
            stats, objective = super().e_step(params, batch)
            return stats._replace(mixing=stats.mass), objective
        q, scores, _ = self._of_groups(params, batch, batch.weights)
        ends = sequence_ends(batch)
        sums = self.emissions.statistics(
            params.components, batch, q.repeat(sizes := np.diff(ends), axis=1)
        )
        return Stats(q @ sizes, sums, q.sum(axis=1)), float(scores @ batch.weights[ends[:-1]])

    def posterior(self, params: Params, batch: Batch) -> tuple[Array, Array]:
        """A row's score is its expected log density, and an even share of what its group has besides."""
        if batch.heads is None:
            return super().posterior(params, batch)
        q, scores, joint = self._of_groups(params, batch, np.ones(len(batch)))
        ends = sequence_ends(batch)
        q = q.repeat(sizes := np.diff(ends), axis=1)
        own = (q * np.where(q > 0, joint, 0.0)).sum(axis=0)
        return q, own + ((scores - np.add.reduceat(own, ends[:-1])) / sizes).repeat(sizes)

    def assign(self, params: Params, batch: Batch) -> Array:
        return kernels.posterior.likeliest(self.posterior(params, batch)[0])

    def m_step(self, params: Params, stats: Stats) -> Params:
        return super().m_step(params, stats._replace(mass=stats.mixing))

    def mixing_bound(self, mixing: Array, about: Array, stats: Stats) -> float:
        return super().mixing_bound(mixing, about, stats._replace(mass=stats.mixing))

    def start_statistics(self, origin: Params, batch: Batch, q: Array, *, smooth: bool) -> Stats:
        if batch.heads is not None:
            q = _averaged(q.T, batch).T
        return super().start_statistics(origin, batch, q, smooth=smooth)

    def draw_components(self, params: Params, like: Batch, rng: np.random.Generator) -> Array:
        z = super().draw_components(params, like, rng)
        return z if like.heads is None else z[like.heads][like.heads.cumsum() - 1]

    def space(self, sample: Batch) -> Space:
        """A group is where its errors from one line for all pull that line, and how widely they spread."""

        def persons(sample: Batch) -> Space:
            terms, link = np.hsplit(super(RegressionModel, self).space(sample).cells, [-1])
            terms = np.column_stack([terms / (terms.std(axis=0) + 1e-300), np.ones(len(link))])
            errors = link - terms @ np.linalg.lstsq(terms, link)[0]
            errors /= errors.std() + 1e-300
            levels = _averaged(errors, sample)
            within = terms - _averaged(terms, sample)
            pulls = _averaged(within[:, :-1] * errors, sample)
            spreads = np.log(_averaged((errors - levels) ** 2, sample) + 0.05) / 4
            return _Persons(np.hstack([levels, pulls, spreads]), sample.weights)

        if sample.heads is None:
            return super().space(sample)
        return cached(sample, ("persons", self.emissions.embedding_key), persons)


class GrowthModel(RegressionModel):
    def transform(self, params: Params, batch: Batch) -> Array:
        """(n, q): the expected effects of each row's group, beyond those of its component."""
        family = cast(MixedRegression, self.family)
        effects = family.predicted_effects(params.components[0], self.emissions.prepare(batch)[0])
        return np.asarray(np.einsum("ji,jai->ia", self.posterior(params, batch)[0], effects))


def _averaged(values: Array, batch: Batch) -> Array:
    """(n, m) values, each replaced by its group's mean."""
    sizes = np.diff(ends := sequence_ends(batch))
    return np.asarray((np.add.reduceat(values, ends[:-1]) / sizes[:, None]).repeat(sizes, axis=0))


def _by_lines(space: Space, k: int, rng: np.random.Generator) -> Array:
    """Planes through a few random rows each; a narrow one wins only the rows that lie on it."""
    n, p = space.points.shape
    design = np.column_stack([space.points[:, :-1], np.ones(n)])
    y = space.points[:, -1]
    picks = [rng.integers(n, size=p + int(rng.integers(p + 1))) for _ in range(k)]
    planes = np.array([np.linalg.lstsq(design[rows], y[rows])[0] for rows in picks])
    widths = np.exp(rng.normal(size=(k, 1)) * rng.random() * 2)
    return np.asarray((np.abs(y - planes @ design.T) / widths).argmin(axis=0))
