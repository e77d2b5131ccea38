"""Independent categories: latent class analysis."""

from typing import Any, NamedTuple

import numpy as np

from latentia.data.schema import Level
from latentia.data.types import Array
from latentia.families.attributes import Attribute, Axis, Range
from latentia.families.base import TINY, Block, BlockFamily, log_chances, ratio, with_pseudo_counts
from latentia.families.features import Features


class CategoricalDistribution(NamedTuple):
    probabilities: dict[str, Array]  # for each column, (k, its levels)
    levels: dict[str, tuple[Level, ...]]


class Params(NamedTuple):
    probabilities: Array  # (k, all the columns' levels, side by side)


class Categorical(BlockFamily[Params]):
    name = "categorical"
    distribution = CategoricalDistribution
    attributes = {
        "probabilities": Attribute("chance", Range.PROBABILITY, (Axis.COMPONENT, Axis.LEVEL))
    }
    is_discrete = True
    prior_part = "items"
    smoothing = 0.1  # EM can never leave a probability of zero

    def __init__(self, block: Block) -> None:
        super().__init__(block)
        self.levels = {column.name: column.levels or () for column in block.columns}
        self.sizes = np.array([len(levels) for levels in self.levels.values()])
        self.firsts = np.cumsum(self.sizes) - self.sizes
        self.row_cycles = 0.6 * self.d
        # The prior gives each component one more row, spread evenly over each column's levels.
        self._pseudo_counts = (
            block.prior.items * block.prior.row_weight / self.sizes.repeat(self.sizes)
        )

    def prepare(self, X: Array) -> Features:
        return Features.indicators(X + self.firsts, int(self.sizes.sum()))

    def _normalized(self, counts: Array, otherwise: Array) -> Params:
        totals = np.add.reduceat(counts, self.firsts, axis=1).repeat(self.sizes, axis=1)
        return Params(ratio(counts, totals, otherwise))

    def _by_column(self, values: Array) -> list[Array]:
        return np.split(values, self.firsts[1:], axis=1)

    def pooled(self, k: int) -> Params:
        return Params(np.tile((1 / self.sizes).repeat(self.sizes), (k, 1)))

    def add_log_density(self, params: Params, data: Features, joint: Array) -> None:
        data.add_products(np.log(params.probabilities + TINY), joint)

    def statistics(self, params: Params, data: Features, posterior: Array) -> Array:
        return data.weighted_sums(posterior)

    def m_step(self, params: Params, stats: Array) -> Params:
        return self._normalized(
            with_pseudo_counts(stats, self._pseudo_counts, params.probabilities),
            params.probabilities,
        )

    def log_prior(self, params: Params) -> float:
        return float(np.sum(log_chances(params.probabilities) @ self._pseudo_counts))

    def bound(self, params: Params, about: Params, stats: Array) -> float:
        return float(np.sum(stats * np.log(params.probabilities + TINY)))

    def n_parameters(self, k: int) -> int:
        return k * int((self.sizes - 1).sum())

    def to_coordinates(self, params: Params) -> Array:
        """Return square roots. In logarithms, a probability on its way to zero would diverge."""
        return np.sqrt(params.probabilities).ravel()

    def from_coordinates(self, vector: Array, like: Params) -> Params:
        return self._normalized(vector.reshape(like.probabilities.shape) ** 2, like.probabilities)

    def means(self, params: Params) -> Array:
        """Return the likeliest level of each column in each component."""
        return np.column_stack([p.argmax(axis=1) for p in self._by_column(params.probabilities)])

    def sample(self, params: Params, z: Array, rng: np.random.Generator) -> Array:
        X = np.empty((len(z), self.d))
        for j in range(len(params.probabilities)):
            rows = np.flatnonzero(z == j)
            for a, chances in enumerate(self._by_column(params.probabilities)):
                X[rows, a] = rng.choice(self.sizes[a], len(rows), p=chances[j])
        return X

    def impute(self, params: Params, X: Array, posterior: Array) -> Array:
        filled = X.copy()
        for a, chances in enumerate(self._by_column(params.probabilities)):
            rows = np.isnan(X[:, a])
            filled[rows, a] = (posterior[:, rows].T @ chances).argmax(axis=1)
        return filled

    def embed(self, X: Array) -> Any:
        return self.prepare(X).matrix()

    def export(self, params: Params) -> CategoricalDistribution:
        columns = [part.copy() for part in self._by_column(params.probabilities)]
        return CategoricalDistribution(dict(zip(self.levels, columns, strict=True)), self.levels)

    def restore(self, distribution: Any) -> Params:
        columns = [np.asarray(distribution.probabilities[name], np.float64) for name in self.levels]
        for name, size, chances in zip(self.levels, self.sizes, columns, strict=True):
            if (
                chances.shape[1:] != (size,)
                or chances.min() < 0
                or not np.allclose(chances.sum(1), 1)
            ):
                raise ValueError(f'column "{name}" needs {size} probabilities that add up to 1')
        return Params(np.hstack(columns))
