"""A Gaussian mixture whose parameters are hidden too, by mean-field variational EM (Bishop, 2006, 10.2).

The posterior over the parameters is conjugate. Its counts of rows, its means and its expected
precisions settle it, and the E-step is a plain mixture's with other constants.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
import scipy

from latentia.data.batch import Batch
from latentia.data.types import Array
from latentia.engine.abilities import MoveContext
from latentia.engine.model import Point
from latentia.families import gaussian
from latentia.families.emissions import Emissions
from latentia.models.mixing import Proportions
from latentia.models.mixture import MixtureModel, Params, Stats
from latentia.models.subspace import principal_axes

_IN_USE = 0.5  # rows


class Beliefs(NamedTuple):
    """The prior, for the columns that are not redundant."""

    is_process: bool
    concentration: float
    mean: Array
    mean_precision: float
    degrees: float
    scatter: Array  # (d, d), or (d,) if diagonal
    covariance_type: str


class Counts(Proportions):
    """The parameters are the components' expected rows. Sticks are broken largest first, which is
    the order with the highest bound.

    Each covariance type is a set of Wisharts of some dimension. One that k components or d columns
    share has that many times the degrees of freedom, so its updates are scikit-learn's.
    """

    def __init__(self, size: int, prior: Beliefs) -> None:
        super().__init__(size)
        self.prior = prior
        self.d = len(prior.mean)
        kind = prior.covariance_type
        self._dimension = self.d if kind in ("full", "tied") else 1
        self._times = {"tied": size, "spherical": self.d}.get(kind, 1)
        self._each = self.d / max(1, self._dimension * self._times)  # Wisharts for one component

    def degrees(self, counts: Array) -> Array:
        return self.prior.degrees + (
            np.full(self.size, counts.mean()) if self.prior.covariance_type == "tied" else counts
        )

    def _halves(self, degrees: Any) -> Array:
        return np.asarray(
            (self._times * np.asarray(degrees)[..., None] - np.arange(self._dimension)) / 2
        )

    def concentrations(self, counts: Array) -> Array:
        """Those of the Dirichlet, as (1, k); or of each stick's beta, as (k, 2)."""
        if not self.prior.is_process:
            return self.prior.concentration + counts[None]
        order = np.argsort(-counts, kind="stable")
        later = np.empty(self.size)
        later[order] = np.append(counts[order][:0:-1].cumsum()[::-1], 0.0)
        return np.column_stack([1 + counts, self.prior.concentration + later])

    def _of_weights(self, counts: Array, logs: Callable[[Array], Array]) -> Array:
        """With digammas, the expected log weights; with logarithms, the logs of the expected ones."""
        own = self.concentrations(counts)
        terms = logs(own) - logs(own.sum(axis=1, keepdims=True))
        if not self.prior.is_process:
            return np.asarray(terms[0])
        order = np.argsort(-counts, kind="stable")
        terms[order[1:], 0] += terms[order[:-1], 1].cumsum()
        return np.asarray(terms[:, 0])

    def usual_shares(self, params: Array) -> Array:
        return np.asarray(scipy.special.softmax(self._of_weights(params, np.log)))

    def log_shares(self, params: Array, batch: Batch) -> Array:
        halves = self._halves(self.degrees(params))
        volumes = (
            (scipy.special.digamma(halves) - np.log(halves[:, :1])).sum(axis=1)
            * self._each
            * self._times
        )
        unsure = self.d / (self.prior.mean_precision + params)
        return np.asarray(self._of_weights(params, scipy.special.digamma) + (volumes - unsure) / 2)[
            :, None
        ]

    def from_mass(self, mass: Array) -> Array:
        return mass

    def divergence(self, counts: Array, components: gaussian.Params) -> float:
        """Of the posterior over the parameters from their prior."""
        prior = self.prior
        whiten = components.shapes.whiten
        special = scipy.special
        own = self.concentrations(counts)
        usual = self.concentrations(0 * counts)
        degrees = self.degrees(counts)
        logs = special.digamma(own) - special.digamma(own.sum(axis=1, keepdims=True))
        of_weights = _log_beta(usual) - _log_beta(own) + np.sum((own - usual) * logs)
        shifts = components.means - prior.mean
        ratios = prior.mean_precision / (prior.mean_precision + counts)
        white = whiten * shifts if whiten.ndim == 2 else (whiten @ shifts[..., None])[..., 0]
        of_means = self.d * np.sum(ratios - 1 - np.log(ratios)) + prior.mean_precision * np.sum(
            white**2
        )
        traces = np.sum(
            (whiten * prior.scatter if whiten.ndim == 2 else whiten @ prior.scatter) * whiten
        )
        volumes = (
            self.d * np.log(degrees / (2 * np.pi))
            - 2 * components.shapes.constants
            - self._log_volume()
        )
        halves = self._halves(degrees)
        first = self._halves(prior.degrees)
        gammas = (
            special.gammaln(first)
            - special.gammaln(halves)
            + (halves - first) * special.digamma(halves)
        )
        of_precisions = (
            prior.degrees * volumes.sum()
            + traces
            - self.d * degrees.sum()
            + 2 * self._each * gammas.sum()
        )
        return float(of_weights + (of_means + of_precisions) / 2)

    def _log_volume(self) -> float:
        scatter = self.prior.scatter
        return float(np.log(scatter).sum() if scatter.ndim == 1 else np.linalg.slogdet(scatter)[1])

    def constants_left_out(self, counts: Array) -> float:
        """scikit-learn's `lower_bound_`, less the whole bound."""
        prior = self.prior
        d = self.d
        degrees = self.degrees(counts)
        gammaln = scipy.special.gammaln
        theirs = gammaln((degrees[:, None] - np.arange(d)) / 2).sum()
        ours = (
            self._each
            * (gammaln(self._halves(degrees)) - gammaln(self._halves(prior.degrees))).sum()
        )
        each = prior.degrees * (d * np.log(2) - self._log_volume()) - d * np.log(
            prior.mean_precision
        )
        rows = counts.sum() * d * np.log(2 * np.pi * self._times)
        return float(
            theirs
            - ours
            + (rows + self.size * each) / 2
            + _log_beta(self.concentrations(0 * counts))
        )


def _log_beta(concentrations: Array) -> float:
    return float(
        scipy.special.gammaln(concentrations).sum()
        - scipy.special.gammaln(concentrations.sum(axis=1)).sum()
    )


class VariationalModel(MixtureModel):
    """The divergence stands where another model has its prior, so the objective is the whole bound."""

    def __init__(self, k: int, emissions: Emissions, prior: Beliefs, **options: Any) -> None:
        super().__init__(k, emissions, counts := Counts(k, prior), **options)
        self.counts = counts
        self.family = cast(gaussian.Gaussian, emissions.families[0])
        self.has_score = False
        self.engine_hints = self.engine_hints.with_usual(
            min_starts=1, max_starts=1, min_moves=3, most_moves=3 * k, leeway=1.0, negligible=0.0
        )

    def log_prior(self, params: Params) -> float:
        return -self.counts.divergence(params.mixing, params.components[0])

    def m_step(self, params: Params, stats: Stats) -> Params:
        prior = self.counts.prior
        mass, first, second = stats.components[0]
        before = params.components[0].means
        precision = (prior.mean_precision + mass)[:, None]
        shift = prior.mean - before
        step = (first + prior.mean_precision * shift) / precision
        square = np.square if second.ndim == 2 else lambda own: own[:, :, None] * own[:, None]
        ridge = self.family.block.reg_covar * (
            np.ones(step.shape[1]) if second.ndim == 2 else np.eye(step.shape[1])
        )
        sums = (
            second
            + prior.mean_precision * square(shift)
            - square(step * np.sqrt(precision))
            + np.multiply.outer(mass, ridge)
        )
        axis = {"tied": 0, "spherical": 1}.get(prior.covariance_type)
        sums = sums if axis is None else sums.mean(axis=axis, keepdims=True) + 0 * sums
        covariances = ((prior.scatter + sums).T / self.counts.degrees(mass)).T
        shapes = self.family.covariances.of(np.ascontiguousarray(covariances))
        return Params(mass.copy(), (gaussian.Params(before + step, shapes),))

    def first_step(self, origin: Params, stats: Stats) -> Params:
        return self.m_step(origin, stats)

    def draw_components(self, params: Params, like: Batch, rng: np.random.Generator) -> Array:
        return rng.choice(self.k, len(like), p=self.usual_shares(params))

    def is_degenerate(self, params: Any, stats: Any) -> bool:
        return bool(self.lost_classes(params))

    def propose_moves(self, point: Point, context: MoveContext) -> Iterator[Callable[[], Params]]:
        """Drop a component, the least needed first; or split one, if another is spare. A sample
        needs fewer components than all the rows do, so there the splits come first."""
        if self.is_anchored:
            return
        sample = context.sample
        counts = point.params.mixing
        used = np.flatnonzero(counts > _IN_USE * self.row_weight)
        joint = self.log_joint(point.params, sample)
        q = self.posterior(point.params, sample)[0]
        needs = -np.log(np.maximum(1 - q[used], 1e-16)) @ sample.weights

        def start(q: Array) -> Params:
            stats = self.start_statistics(
                point.params, sample, q * (counts.sum() / sample.weights.sum()), smooth=False
            )
            return self.pin(self.m_step(point.params, stats))

        def without(j: int) -> Params:
            return start(
                scipy.special.softmax(
                    np.where(np.arange(self.k)[:, None] == j, -1e300, joint), axis=0
                )
            )

        def split(j: int) -> Params:
            points = self.space(sample).points
            new = q.copy()
            centred = points - q[j] @ points / (q[j].sum() + 1e-300)
            along = (
                centred
                @ principal_axes(centred * np.sqrt(q[j])[:, None], 1, np.random.default_rng(0))[1][
                    :, 0
                ]
            )
            new[counts.argmin()] += q[j] * (along > 0)
            new[j] *= along <= 0
            return start(new)

        drops = [partial(without, j) for j in used[needs.argsort()] if len(used) > 1]
        splits = [partial(split, j) for j in used[np.argsort(-counts[used])] if len(used) < self.k]
        first, second = (
            (splits, drops) if len(sample) < context.executor.n_rows else (drops, splits)
        )
        yield from (*first[:2], *second[:1], *first[2:], *second[1:])
