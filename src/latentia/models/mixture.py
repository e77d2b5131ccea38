"""A mixture: each row comes from one component, drawn independently of the other rows."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from latentia.data.batch import Batch
from latentia.data.types import Array
from latentia.engine import trees
from latentia.engine.model import Cost
from latentia.families.base import TINY
from latentia.families.emissions import Components, Emissions
from latentia.families.gaussian import Gaussian
from latentia.kernels.posterior import normalize
from latentia.models import partitions
from latentia.models.components import ComponentModel, confine
from latentia.models.partitions import Space

_TRIMMED = 0.01, 0.3  # the range of the share of rows that a start gives to the background


class Params(NamedTuple):
    weights: Array  # (k,), or (k + 1,) with the background last
    components: Components


class Stats(NamedTuple):
    mass: Array
    components: tuple[Any, ...]


class MixtureModel(ComponentModel[Params]):
    def __init__(
        self,
        k: int,
        emissions: Emissions,
        *,
        outliers: bool = False,
        fixed_weights: bool = False,
        init_params: str = "auto",
        row_weight: float = 1.0,
    ) -> None:
        """`row_weight` is the weight that counts as one row when judging degeneracy."""
        self.emissions, self.outliers, self.size = emissions, outliers, k + outliers
        self.fixed_weights, self.row_weight = fixed_weights, row_weight
        self.n_parameters = emissions.n_parameters(k) + (0 if fixed_weights else self.size - 1)
        super().__init__(k, self.n_parameters, init_params)
        first, *others = emissions.families
        self._alone = first if isinstance(first, Gaussian) and not (others or outliers) else None
        self._rises = not first.block.reg_covar
        self._rounding = emissions.rounding
        self._cost = Cost(10 + k * (4 + emissions.row_cycles), 1e5 + 64 * k * emissions.row_cycles)
        if emissions.takes_newton_steps:
            self.shorten = self._shorten
        if outliers and k == 1:
            self._effort = self._effort._replace(min_starts=4, max_starts=4)

    def _fused_rows(self, batch: Batch) -> Array | None:
        """The rows, if one kernel can do a whole pass over them."""
        if self._alone is None or batch.labels is not None:
            return None
        rows = self.emissions.prepare(batch)[0]
        return None if rows.has_holes else rows.X

    def log_joint(self, params: Params, batch: Batch) -> Array:
        joint = np.empty((self.size, len(batch)))
        joint[:] = np.log(params.weights + TINY)[:, None]
        self.emissions.add_log_density(params.components, batch, joint[: self.k])
        if self.outliers:
            joint[-1] += self.emissions.background(batch)
        confine(joint, batch.labels)
        return joint

    def e_step(self, params: Params, batch: Batch) -> tuple[Stats, float]:
        if (X := self._fused_rows(batch)) is not None and self._alone:
            log_prior = np.log(params.weights + TINY)
            moments, objective = self._alone.mixture_pass(
                params.components[0], X, batch.weights, log_prior
            )
            return Stats(moments[0], (moments,)), objective
        joint = self.log_joint(params, batch)
        objective = float(normalize(joint, batch.weights) @ batch.weights)
        stats = self.emissions.statistics(params.components, batch, joint[: self.k])
        return Stats(joint.sum(axis=1), stats), objective

    def posterior(self, params: Params, batch: Batch) -> tuple[Array, Array]:
        if (X := self._fused_rows(batch)) is not None and self._alone:
            log_prior = np.log(params.weights + TINY)
            return self._alone.mixture_posterior(params.components[0], X, log_prior)
        joint = self.log_joint(params, batch)
        return joint, normalize(joint, np.ones(len(batch)))

    def m_step(self, params: Params, stats: Stats) -> Params:
        weights = params.weights if self.fixed_weights else stats.mass / sum(stats.mass.tolist())
        return Params(weights, self.emissions.m_step(params.components, stats.components))

    def _shorten(self, params: Params, proposal: Params, fraction: float) -> Params:
        components = self.emissions.shorten(params.components, proposal.components, fraction)
        return proposal._replace(components=components)

    def to_coordinates(self, params: Params) -> Array:
        """Weights go by their square roots, in which one that tends to zero does not run off."""
        return np.concatenate(
            [np.sqrt(params.weights), *self.emissions.to_coordinates(params.components)]
        )

    def from_coordinates(self, vector: Array, like: Params) -> Params:
        squares = vector[: self.size] ** 2
        weights = like.weights if self.fixed_weights else squares / sum(squares.tolist())
        return Params(
            weights, self.emissions.from_coordinates(vector[self.size :], like.components)
        )

    def _has_collapsed(self, params: Params) -> bool:
        return self.emissions.has_collapsed(params.components)

    def is_degenerate(self, params: Params, stats: Stats) -> bool:
        return self.emissions.is_degenerate(
            params.components, stats.mass[: self.k] / self.row_weight
        )

    def pooled(self) -> Params:
        return Params(np.full(self.size, 1 / self.size), self.emissions.pooled(self.k))

    def start_statistics(self, origin: Params, batch: Batch, q: Array, *, smooth: bool) -> Stats:
        """Whatever part of a row the k components leave goes to the background."""
        q = q[: self.k] * batch.weights
        stats = self.emissions.start_statistics(origin.components, batch, q, smooth=smooth)
        mass, total = q.sum(axis=1), batch.weights.sum()
        if self.outliers:
            mass = np.append(mass, max(total - mass.sum(), _TRIMMED[0] * total))
        return Stats(mass, stats)

    def first_step(self, origin: Params, stats: Stats) -> Params:
        components = self.emissions.first_step(origin.components, stats.components)
        return Params(stats.mass / stats.mass.sum(), components)

    def embedding(self) -> tuple[Hashable, Callable[[Batch], Any]]:
        return self.emissions.embedding_key, lambda batch: self.emissions.embed(batch.X)

    def partition(
        self, method: partitions.Partition, space: Space, rng: np.random.Generator
    ) -> Array:
        """With outliers, the most isolated rows are left to the background."""
        if not self.outliers:
            return super().partition(method, space, rng)
        n, trimmed = len(space.points), np.exp(rng.uniform(*np.log(_TRIMMED)))
        rows = np.argsort(space.isolation)[: max(self.k, int(n * (1 - trimmed)))]
        q = np.zeros((self.k, n))
        q[:, rows] = super().partition(method, Space(space.points[rows], space.weights[rows]), rng)
        return q

    def sample(self, params: Params, z: Array, rng: np.random.Generator) -> Array:
        """A row from each of the components `z`, where -1 is the background."""
        X = self.emissions.sample(params.components, np.maximum(z, 0), rng)
        if (stray := z < 0).any():
            X[stray] = self.emissions.sample_background(int(stray.sum()), rng)
        return X

    def by_falling_weight(self, params: Params) -> Params:
        order = np.argsort(-params.weights[: self.k], kind="stable")
        weights = np.concatenate([params.weights[order], params.weights[self.k :]])
        return Params(weights, trees.map_leaves(lambda leaf: leaf[order], params.components))
