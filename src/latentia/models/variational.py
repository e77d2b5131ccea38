"""A Gaussian mixture whose parameters are hidden too, by mean-field variational EM (Bishop, 2006, 10.2).

The posterior over the parameters is conjugate, and is determined by the components' counts of rows,
means and expected precisions. The E-step is that of a plain mixture, with other constants.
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

_MIN_ROWS_IN_USE = 0.5  # a component with no more expected rows than this is unused
# With effort="auto" there is one start, and moves drop or split its components.
_MIN_MOVES = 3  # moves go on until at least this many have failed in a row
_MOVES_PER_COMPONENT = 3  # bounds the moves in all; each component may have to be dropped


class ConjugatePrior(NamedTuple):
    """The conjugate prior on the weights, means and precisions of the columns that are not redundant."""

    is_process: bool  # whether the weights have a Dirichlet process prior, or a finite Dirichlet
    concentration: float
    mean: Array
    mean_precision: float
    degrees: float  # of freedom
    scatter: Array  # (d, d), or (d,) if diagonal
    covariance_type: str


class Counts(Proportions):
    """Variational mixing weights, whose parameters are the components' expected counts of rows.

    Sticks are broken largest first, which is the order with the highest bound.

    Each covariance type is a set of Wisharts of some dimension. One that k components or d columns
    share has that many times the degrees of freedom, so its updates are scikit-learn's.
    """

    def __init__(self, size: int, prior: ConjugatePrior) -> None:
        super().__init__(size)
        self.prior = prior
        self.d = len(prior.mean)
        kind = prior.covariance_type
        self._dimension = self.d if kind in ("full", "tied") else 1
        self._n_sharing = {"tied": size, "spherical": self.d}.get(kind, 1)
        self._n_wisharts = self.d / max(1, self._dimension * self._n_sharing)  # for one component

    def degrees(self, counts: Array) -> Array:
        return self.prior.degrees + (
            np.full(self.size, counts.mean()) if self.prior.covariance_type == "tied" else counts
        )

    def _half_degrees(self, degrees: Any) -> Array:
        """The arguments of the gamma functions in a Wishart's normalizer: (degrees - i) / 2."""
        return np.asarray(
            (self._n_sharing * np.asarray(degrees)[..., None] - np.arange(self._dimension)) / 2
        )

    def concentrations(self, counts: Array) -> Array:
        """The posterior's concentrations: (1, k) for a Dirichlet, or (k, 2) for the sticks' betas."""
        if not self.prior.is_process:
            return self.prior.concentration + counts[None]
        order = np.argsort(-counts, kind="stable")
        later = np.empty(self.size)
        later[order] = np.append(counts[order][:0:-1].cumsum()[::-1], 0.0)
        return np.column_stack([1 + counts, self.prior.concentration + later])

    def _log_weights(self, counts: Array, log: Callable[[Array], Array]) -> Array:
        """The expected log weights if `log` is digamma, or the log expected weights if it is np.log."""
        concentrations = self.concentrations(counts)
        terms = log(concentrations) - log(concentrations.sum(axis=1, keepdims=True))
        if not self.prior.is_process:
            return np.asarray(terms[0])
        order = np.argsort(-counts, kind="stable")
        terms[order[1:], 0] += terms[order[:-1], 1].cumsum()
        return np.asarray(terms[:, 0])

    def usual_shares(self, params: Array) -> Array:
        return np.asarray(scipy.special.softmax(self._log_weights(params, np.log)))

    def log_shares(self, params: Array, batch: Batch) -> Array:
        """The expected log weights, plus the terms by which uncertain parameters lower a log density."""
        halves = self._half_degrees(self.degrees(params))
        log_determinants = (
            (scipy.special.digamma(halves) - np.log(halves[:, :1])).sum(axis=1)
            * self._n_wisharts
            * self._n_sharing
        )
        mean_uncertainty = self.d / (self.prior.mean_precision + params)
        return np.asarray(
            self._log_weights(params, scipy.special.digamma)
            + (log_determinants - mean_uncertainty) / 2
        )[:, None]

    def from_mass(self, mass: Array) -> Array:
        return mass

    def divergence(self, counts: Array, components: gaussian.Params) -> float:
        """The Kullback-Leibler divergence of the parameters' posterior from their prior."""
        prior = self.prior
        whiten = components.shapes.whiten
        special = scipy.special
        posterior = self.concentrations(counts)
        at_prior = self.concentrations(0 * counts)
        degrees = self.degrees(counts)
        expected_logs = special.digamma(posterior) - special.digamma(
            posterior.sum(axis=1, keepdims=True)
        )
        weights_term = (
            _log_beta(at_prior)
            - _log_beta(posterior)
            + np.sum((posterior - at_prior) * expected_logs)
        )
        shifts = components.means - prior.mean
        ratios = prior.mean_precision / (prior.mean_precision + counts)
        whitened = whiten * shifts if whiten.ndim == 2 else (whiten @ shifts[..., None])[..., 0]
        means_term = self.d * np.sum(ratios - 1 - np.log(ratios)) + prior.mean_precision * np.sum(
            whitened**2
        )
        traces = np.sum(
            (whiten * prior.scatter if whiten.ndim == 2 else whiten @ prior.scatter) * whiten
        )
        log_ratios = (
            self.d * np.log(degrees / (2 * np.pi))
            - 2 * components.shapes.constants
            - self._log_det_scatter()
        )
        halves = self._half_degrees(degrees)
        prior_halves = self._half_degrees(prior.degrees)
        gammas = (
            special.gammaln(prior_halves)
            - special.gammaln(halves)
            + (halves - prior_halves) * special.digamma(halves)
        )
        precisions_term = (
            prior.degrees * log_ratios.sum()
            + traces
            - self.d * degrees.sum()
            + 2 * self._n_wisharts * gammas.sum()
        )
        return float(weights_term + (means_term + precisions_term) / 2)

    def _log_det_scatter(self) -> float:
        scatter = self.prior.scatter
        return float(np.log(scatter).sum() if scatter.ndim == 1 else np.linalg.slogdet(scatter)[1])

    def constants_left_out(self, counts: Array) -> float:
        """The amount by which scikit-learn's `lower_bound_` exceeds the full ELBO."""
        prior = self.prior
        d = self.d
        degrees = self.degrees(counts)
        gammaln = scipy.special.gammaln
        sklearn_gammas = gammaln((degrees[:, None] - np.arange(d)) / 2).sum()
        gammas = (
            self._n_wisharts
            * (
                gammaln(self._half_degrees(degrees)) - gammaln(self._half_degrees(prior.degrees))
            ).sum()
        )
        component_term = prior.degrees * (d * np.log(2) - self._log_det_scatter()) - d * np.log(
            prior.mean_precision
        )
        rows_term = counts.sum() * d * np.log(2 * np.pi * self._n_sharing)
        return float(
            sklearn_gammas
            - gammas
            + (rows_term + self.size * component_term) / 2
            + _log_beta(self.concentrations(0 * counts))
        )


def _log_beta(concentrations: Array) -> float:
    return float(
        scipy.special.gammaln(concentrations).sum()
        - scipy.special.gammaln(concentrations.sum(axis=1)).sum()
    )


class VariationalModel(MixtureModel):
    """A variational Gaussian mixture. Its `log_prior` is minus the divergence, so it climbs the ELBO."""

    def __init__(self, k: int, emissions: Emissions, prior: ConjugatePrior, **options: Any) -> None:
        counts = Counts(k, prior)
        super().__init__(k, emissions, counts, **options)
        self.counts = counts
        self.family = cast(gaussian.Gaussian, emissions.families[0])
        self.has_score = False
        self.engine_hints = self.engine_hints.with_auto(
            min_starts=1,
            max_starts=1,
            min_moves=_MIN_MOVES,
            most_moves=_MOVES_PER_COMPONENT * k,
            leeway=1.0,
            negligible=0.0,
        )

    def log_prior(self, params: Params) -> float:
        return -self.counts.divergence(params.mixing, params.components[0])

    def m_step(self, params: Params, stats: Stats) -> Params:
        prior = self.counts.prior
        mass, first, second = stats.components[0]
        old_means = params.components[0].means
        precision = (prior.mean_precision + mass)[:, None]
        shift = prior.mean - old_means
        step = (first + prior.mean_precision * shift) / precision
        outer = np.square if second.ndim == 2 else lambda rows: rows[:, :, None] * rows[:, None]
        ridge = self.family.block.reg_covar * (
            np.ones(step.shape[1]) if second.ndim == 2 else np.eye(step.shape[1])
        )
        scatters = (
            second
            + prior.mean_precision * outer(shift)
            - outer(step * np.sqrt(precision))
            + np.multiply.outer(mass, ridge)
        )
        axis = {"tied": 0, "spherical": 1}.get(prior.covariance_type)
        scatters = (
            scatters if axis is None else scatters.mean(axis=axis, keepdims=True) + 0 * scatters
        )
        covariances = ((prior.scatter + scatters).T / self.counts.degrees(mass)).T
        shapes = self.family.covariances.of(np.ascontiguousarray(covariances))
        return Params(mass.copy(), (gaussian.Params(old_means + step, shapes),))

    def first_step(self, origin: Params, stats: Stats) -> Params:
        return self.m_step(origin, stats)

    def draw_components(self, params: Params, like: Batch, rng: np.random.Generator) -> Array:
        return rng.choice(self.k, len(like), p=self.usual_shares(params))

    def is_degenerate(self, params: Any, stats: Any) -> bool:
        return bool(self.lost_classes(params))

    def propose_moves(self, point: Point, context: MoveContext) -> Iterator[Callable[[], Params]]:
        """Yield moves that drop a component, least needed first, or split one if another is unused.

        A sample needs fewer components than all the rows do, so on a sample the splits come first.
        """
        if self.is_anchored:
            return
        sample = context.sample
        counts = point.params.mixing
        used = np.flatnonzero(counts > _MIN_ROWS_IN_USE * self.row_weight)
        joint = self.log_joint(point.params, sample)
        q = self.posterior(point.params, sample)[0]
        drop_costs = -np.log(np.maximum(1 - q[used], 1e-16)) @ sample.weights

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
            new_q = q.copy()
            centred = points - q[j] @ points / (q[j].sum() + 1e-300)
            projections = (
                centred
                @ principal_axes(centred * np.sqrt(q[j])[:, None], 1, np.random.default_rng(0))[1][
                    :, 0
                ]
            )
            new_q[counts.argmin()] += q[j] * (projections > 0)
            new_q[j] *= projections <= 0
            return start(new_q)

        drops = [partial(without, j) for j in used[drop_costs.argsort()] if len(used) > 1]
        splits = [partial(split, j) for j in used[np.argsort(-counts[used])] if len(used) < self.k]
        first, second = (
            (splits, drops) if len(sample) < context.executor.n_rows else (drops, splits)
        )
        yield from (*first[:2], *second[:1], *first[2:], *second[1:])
