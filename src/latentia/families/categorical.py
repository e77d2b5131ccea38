"""Independent categories: latent class analysis."""

from typing import Any, NamedTuple

import numpy as np

from latentia.data.schema import Level
from latentia.data.types import Array
from latentia.families.attributes import Attribute, Axis, Range
from latentia.families.base import (
    TINY,
    Block,
    BlockFamily,
    log_chances,
    ratio,
    root_score,
    with_pseudo_counts,
)
from latentia.families.features import Features

_BROKEN_RELATION_NATS = 15.0  # lost by a row whose dropped column does not follow from its source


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
    is_discrete = has_score = True
    prior_part = "items"
    smoothing = 0.1  # EM can never leave a probability of zero

    def __init__(self, block: Block) -> None:
        super().__init__(block)
        self.levels = {column.name: column.levels or () for column in block.columns}
        self.kept, self._dropped = block.redundancy[:2]
        self.d = len(self.kept)
        self.profile = block.profile.of(self.kept)
        self._names = [block.columns[a].name for a in self.kept]
        self.sizes = np.array([len(self.levels[name]) for name in self._names])
        # For each dropped column: its place, its source among the kept, and the level that each implies.
        sources = block.redundancy.slopes.nonzero()[1]
        self._relations = [
            (a, source, levels[: self.sizes[source]])
            for a, source, levels in zip(
                self._dropped, sources, block.redundancy.level_maps, strict=True
            )
        ]
        self.firsts = np.cumsum(self.sizes) - self.sizes
        self.row_cycles = 0.6 * self.d
        # The prior gives each component one more row, spread evenly over each column's levels.
        self._pseudo_counts = (
            block.prior.items * block.prior.row_weight / self.sizes.repeat(self.sizes)
        )

    def _narrow(self, X: Array) -> Array:
        return X[:, self.kept] if self._relations else X

    def _widen(self, kept: Array) -> Array:
        """Add the dropped columns to codes of the kept ones. They are missing where their source is."""
        if not self._relations:
            return kept
        whole = np.empty((len(kept), len(self.levels)))
        whole[:, self.kept] = kept
        for a, source, levels in self._relations:
            codes = np.nan_to_num(kept[:, source], nan=-1).astype(np.intp)
            whole[:, a] = np.append(levels, np.nan)[codes]
        return whole

    def prepare(self, X: Array) -> Features:
        return Features.indicators(self._narrow(X) + self.firsts, int(self.sizes.sum()))

    def _normalized(self, counts: Array, otherwise: Array) -> Params:
        totals = np.add.reduceat(counts, self.firsts, axis=1).repeat(self.sizes, axis=1)
        return Params(ratio(counts, totals, otherwise))

    def by_column(self, values: Array) -> list[Array]:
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

    def score(self, params: Params, stats: Array) -> Array:
        counts = with_pseudo_counts(stats, self._pseudo_counts, params.probabilities)
        totals = np.add.reduceat(counts, self.firsts, axis=1).repeat(self.sizes, axis=1)
        return root_score(counts, totals, params.probabilities).ravel()

    def n_parameters(self, k: int) -> int:
        return k * int((self.sizes - 1).sum())

    def to_coordinates(self, params: Params) -> Array:
        """Return square roots. In logarithms, a probability on its way to zero would diverge."""
        return np.sqrt(params.probabilities).ravel()

    def from_coordinates(self, vector: Array, like: Params) -> Params:
        return self._normalized(vector.reshape(like.probabilities.shape) ** 2, like.probabilities)

    def means(self, params: Params) -> Array:
        """Return the likeliest level of each column in each component."""
        return np.column_stack(
            [p.argmax(axis=1) for p in self.export(params).probabilities.values()]
        )

    def sample(self, params: Params, z: Array, rng: np.random.Generator) -> Array:
        X = np.empty((len(z), self.d))
        for j in range(len(params.probabilities)):
            rows = np.flatnonzero(z == j)
            for a, chances in enumerate(self.by_column(params.probabilities)):
                X[rows, a] = rng.choice(self.sizes[a], len(rows), p=chances[j])
        return self._widen(X)

    def impute(self, params: Params, X: Array, posterior: Array) -> Array:
        filled = self._narrow(X).copy()
        for a, chances in enumerate(self.by_column(params.probabilities)):
            rows = np.isnan(filled[:, a])
            likelihoods = posterior[:, rows].T @ chances
            for dropped, source, levels in self._relations:
                if source == a:
                    likelihoods[np.abs(X[rows, dropped, None] - levels) > 0] = -1.0
            filled[rows, a] = likelihoods.argmax(axis=1)
        return self._widen(filled)

    def draw_missing(self, params: Params, X: Array, z: Array, rng: np.random.Generator) -> Array:
        """Draw the missing cells. A draw that contradicts a dropped column gives way to the likeliest."""
        drawn = np.where(np.isnan(X), self.sample(params, z, rng), X)
        drawn = self._widen(self._narrow(drawn))
        rows = (np.abs(drawn - X) > 0).any(axis=1)
        drawn[rows] = self.impute(params, X[rows], np.eye(len(params.probabilities))[:, z[rows]])
        return drawn

    def dropped_column_penalty(self, X: Array) -> Array:
        is_broken = np.abs(self._widen(self._narrow(X)) - X) > 0
        return np.asarray(_BROKEN_RELATION_NATS * is_broken.sum(axis=1))

    def background(self, X: Array) -> Array:
        return super().background(self._narrow(X))

    def sample_background(self, n: int, rng: np.random.Generator) -> Array:
        return self._widen(super().sample_background(n, rng))

    def embed(self, X: Array) -> Any:
        return self.prepare(X).matrix()

    def export(self, params: Params) -> CategoricalDistribution:
        kept = [part.copy() for part in self.by_column(params.probabilities)]
        columns = dict(zip(self._names, kept, strict=True))
        for a, source, levels in self._relations:
            name = self.block.columns[a].name
            columns[name] = kept[source] @ (levels[:, None] == np.arange(len(self.levels[name])))
        return CategoricalDistribution({name: columns[name] for name in self.levels}, self.levels)

    def restore(self, distribution: Any) -> Params:
        columns = [np.asarray(distribution.probabilities[name], np.float64) for name in self._names]
        for name, size, chances in zip(self._names, self.sizes, columns, strict=True):
            if (
                chances.shape[1:] != (size,)
                or chances.min() < 0
                or not np.allclose(chances.sum(1), 1)
            ):
                raise ValueError(f'column "{name}" needs {size} probabilities that add up to 1')
        return Params(np.hstack(columns))
