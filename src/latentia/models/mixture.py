"""A mixture: each row comes from one component, drawn independently of the other rows."""

from typing import Any, NamedTuple

import numpy as np

from latentia import kernels
from latentia.data.batch import Batch
from latentia.data.types import Array
from latentia.engine.model import Cost
from latentia.families.base import TINY
from latentia.families.emissions import Components, Emissions
from latentia.families.gaussian import Gaussian, Rows
from latentia.models import initial_assignments
from latentia.models.abilities import HasGroups
from latentia.models.components import ComponentModel, restrict_to_labels
from latentia.models.initial_assignments import Space
from latentia.models.mixing import Logit, Proportions

_SHARPENING_STEPS = 3  # EM steps that narrow a smoothed start before it meets the background
_COPY_NATS = 0.05  # two classes are copies if merging them costs less log-likelihood than this
# The range of the share of rows that a start gives to the background.
_BACKGROUND_SHARES = 0.01, 0.3
_BACKGROUND_STARTS = 4  # with a background, even one component has several optima


class Params(NamedTuple):
    mixing: Array  # an entry for each component, and then one for the background if there is one
    components: Components


class Stats(NamedTuple):
    mass: Array
    components: tuple[Any, ...]
    mixing: Any = None


class MixtureModel(ComponentModel[Params], HasGroups):
    def __init__(self, k: int, emissions: Emissions, mixing: Proportions, **options: Any) -> None:
        """If `mixing` has k + 1 entries, the last is a uniform background for outliers."""
        first, *others = emissions.families
        has_covariates = isinstance(mixing, Logit)
        row_cycles = 10 + mixing.row_cycles + k * (4 + emissions.row_cycles)
        cost = Cost(row_cycles, 1e5 + k * emissions.batch_cycles, k)
        super().__init__(k, emissions, mixing.n_parameters, cost, **options)
        self.mixing = mixing
        self.size = mixing.size
        self.outliers = mixing.size > k
        is_plain = not (others or self.outliers or has_covariates)
        self._only_gaussian = first if is_plain and isinstance(first, Gaussian) else None
        if self._only_gaussian and self.has_score and emissions.is_free[0] and not mixing.fixed:
            self.engine_hints = self.engine_hints._replace(prefers_quasi_newton=True)
        if has_covariates:
            self.engine_hints = self.engine_hints._replace(overshoots=True)
        if self.outliers and k == 1:
            self.engine_hints = self.engine_hints.with_effort(
                min_starts=_BACKGROUND_STARTS, max_starts=_BACKGROUND_STARTS
            )

    def _fused(self, batch: Batch) -> tuple[Gaussian, Rows] | None:
        """The family and its rows, if one kernel can do a whole pass over them."""
        if self._only_gaussian is None or batch.labels is not None:
            return None
        rows = self.emissions.prepare(batch)[0]
        needs_separate_steps = (
            rows.is_row_by_row
            or rows.limits is not None
            or (rows.has_missing and not rows.resident)
        )
        return None if needs_separate_steps else (self._only_gaussian, rows)

    def _log_weights(self, params: Params, batch: Batch) -> Array:
        return self.mixing.log_shares(params.mixing, batch)[:, 0]

    def log_joint(self, params: Params, batch: Batch) -> Array:
        joint = np.empty((self.size, len(batch)))
        joint[:] = self.mixing.log_shares(params.mixing, batch)
        self.emissions.add_log_density(params.components, batch, joint[: self.k])
        if self.outliers:
            joint[-1] += self.emissions.background(batch)
        restrict_to_labels(joint, batch.labels)
        return joint

    def e_step(self, params: Params, batch: Batch) -> tuple[Stats, float]:
        if fused := self._fused(batch):
            family, rows = fused
            log_shares = self._log_weights(params, batch)
            moments, objective = family.mixture_pass(
                params.components[0], rows, batch.weights, log_shares
            )
            if (log_jacobian := self.emissions.log_jacobian(batch)) is not None:
                objective += float(log_jacobian @ batch.weights)
            return Stats(moments[0], (moments,)), objective
        joint = self.log_joint(params, batch)
        objective = float(kernels.posterior.normalize(joint, batch.weights) @ batch.weights)
        stats = self.emissions.statistics(params.components, batch, joint[: self.k])
        mixing = self.mixing.statistics(params.mixing, batch, joint)
        return Stats(joint.sum(axis=1), stats, mixing), objective

    def posterior(self, params: Params, batch: Batch) -> tuple[Array, Array]:
        if fused := self._fused(batch):
            q, scores = fused[0].mixture_posterior(
                params.components[0], fused[1], self._log_weights(params, batch)
            )
            return q, self._in_table_units(scores, batch)
        joint = self.log_joint(params, batch)
        return joint, kernels.posterior.normalize(joint, np.ones(len(batch)))

    def row_scores(self, params: Params, batch: Batch) -> Array:
        if (fused := self._fused(batch)) is None:
            return super().row_scores(params, batch)
        scores = fused[0].mixture_scores(
            params.components[0], fused[1], self._log_weights(params, batch)
        )
        return np.asarray(self._in_table_units(scores, batch) - self.dropped_column_penalty(batch))

    def _in_table_units(self, scores: Array, batch: Batch) -> Array:
        log_jacobian = self.emissions.log_jacobian(batch)
        return scores if log_jacobian is None else scores + log_jacobian

    def assign(self, params: Params, batch: Batch) -> Array:
        """Each row's likeliest component, and -1 for the background."""
        if fused := self._fused(batch):
            return fused[0].likeliest(
                params.components[0], fused[1], self._log_weights(params, batch)
            )
        labels = kernels.posterior.likeliest(self.log_joint(params, batch))
        labels[labels == self.k] = -1
        return labels

    def m_step(self, params: Params, stats: Stats) -> Params:
        mixing = self.mixing.m_step(params.mixing, stats.mass, stats.mixing)
        return Params(mixing, self.emissions.m_step(params.components, stats.components))

    def mixing_score(self, mixing: Array, stats: Stats) -> Array:
        return self.mixing.score(mixing, stats.mass, stats.mixing)

    def recentre(self, stats: Stats, about: Params, params: Params) -> Stats:
        recentred: Stats = super().recentre(stats, about, params)
        return recentred._replace(
            mixing=self.mixing.recentre(stats.mixing, about.mixing, params.mixing)
        )

    def mixing_to_coordinates(self, mixing: Array) -> Array:
        return self.mixing.to_coordinates(mixing)

    def mixing_from_coordinates(self, vector: Array, like: Array) -> Array:
        return self.mixing.from_coordinates(vector, like)

    def mixing_bound(self, mixing: Array, about: Array, stats: Stats) -> float:
        return self.mixing.bound(mixing, about, stats.mass, stats.mixing)

    def shorten(self, params: Params, proposal: Params, fraction: float) -> Params:
        shorter: Params = super().shorten(params, proposal, fraction)
        return shorter._replace(
            mixing=self.mixing.shorten(params.mixing, proposal.mixing, fraction)
        )

    def pooled(self) -> Params:
        return Params(self.mixing.from_mass(np.ones(self.size)), self.emissions.pooled(self.k))

    def start_statistics(self, origin: Params, batch: Batch, q: Array, *, smooth: bool) -> Stats:
        """The statistics under `q`. The share of a row that `q` leaves over goes to the background."""
        q = q[: self.k] * batch.weights
        stats = self.emissions.start_statistics(origin.components, batch, q, smooth=smooth)
        mass = q.sum(axis=1)
        total = batch.weights.sum()
        if self.outliers:
            mass = np.append(mass, max(total - mass.sum(), _BACKGROUND_SHARES[0] * total))
        return Stats(mass, stats)

    def first_step(self, origin: Params, stats: Stats) -> Params:
        components = self.emissions.first_step(origin.components, stats.components)
        return Params(self.mixing.from_mass(stats.mass), components)

    def from_posterior(self, sample: Batch, q: Array) -> Params:
        """Make a start from `q`. With a background, also take a few EM steps on the assigned rows.

        A start is smoothed, so without those steps the background would win every row from it.
        """
        params = super().from_posterior(sample, q)
        if not self.outliers or not any(family.smoothing for family in self.emissions.families):
            return params
        weights = sample.weights * q[: self.k].sum(axis=0)
        for _ in range(_SHARPENING_STEPS):
            joint = np.ascontiguousarray(self.log_joint(params, sample)[: self.k])
            kernels.posterior.normalize(joint, weights)
            stats = self.emissions.statistics(params.components, sample, joint)
            params = self.pin(
                Params(params.mixing, self.emissions.m_step(params.components, stats))
            )
        return params

    def has_duplicate_classes(self, params: Params, stats: Stats) -> bool:
        if [family.name for family in self.emissions.families] != [
            "categorical"
        ] or not self.emissions.is_free[0]:
            return False
        roots = np.sqrt(params.components[0].probabilities)
        rows = stats.mass[: self.k] / self.row_weight
        overlaps = roots @ roots.T
        harmonic = np.outer(rows, rows) / (np.add.outer(rows, rows) + TINY)
        # To second order, this is the log-likelihood that joining two classes would cost.
        losses = 4 * harmonic * (self.emissions.d - overlaps)
        return bool(np.triu(losses < _COPY_NATS, 1).any())

    def initial_assignment(
        self, method: initial_assignments.AssignmentMethod, space: Space, rng: np.random.Generator
    ) -> Array:
        """The one-hot posterior of an assignment. Any background gets the most isolated rows."""
        if not self.outliers:
            return super().initial_assignment(method, space, rng)
        n = len(space.points)
        trimmed = np.exp(rng.uniform(*np.log(_BACKGROUND_SHARES)))
        rows = np.argsort(space.isolation)[: max(self.k, int(n * (1 - trimmed)))]
        q = np.zeros((self.k, n))
        q[:, rows] = super().initial_assignment(
            method, Space(space.points[rows], space.weights[rows]), rng
        )
        return q

    def draw_components(self, params: Params, like: Batch, rng: np.random.Generator) -> Array:
        cumulative = np.exp(self.mixing.log_shares(params.mixing, like)).cumsum(axis=0)
        z = (rng.random(len(like)) > cumulative[:-1]).sum(axis=0)
        return np.where(z == self.k, -1, z)

    def usual_shares(self, params: Params) -> Array:
        return self.mixing.usual_shares(params.mixing)

    def ranking(self, params: Params, shares: Array) -> Array:
        return shares if isinstance(self.mixing, Logit) else params.mixing

    def reordered(self, params: Params, order: Array) -> Params:
        mixing = self.mixing.reordered(
            params.mixing, np.append(order, np.arange(self.k, self.size))
        )
        return Params(mixing, self.emissions.reordered(params.components, order))
