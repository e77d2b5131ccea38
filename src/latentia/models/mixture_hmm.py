"""A chain with a mixture in each state. The components are the parts, state by state."""

import numpy as np
import scipy

from latentia import kernels
from latentia.data.batch import Batch
from latentia.data.types import Array
from latentia.families.emissions import Emissions
from latentia.models.components import drawn
from latentia.models.markov import MarkovModel, Params, Stats, moves_in
from latentia.models.transitions import Transitions

_ROUNDS = 5


class MixtureMarkovModel(MarkovModel):
    """The last of the emissions' families is `Parts`."""

    def __init__(self, emissions: Emissions, chain: Transitions, n_parts: int) -> None:
        super().__init__(chain.k * n_parts, emissions, chain)
        self.n_parts = n_parts
        hints = self.engine_hints
        self.engine_hints = hints.with_usual(most_moves=max(hints.usual.most_moves, self.k))

    def _split(self, params: Params, batch: Batch) -> tuple[Array, Array]:
        """The (k, n) log emissions of the states, and each part's chance within its own."""
        parts = super()._log_emissions(params, batch).reshape(self.chain.k, self.n_parts, -1)
        ones = np.ones(len(batch))
        return np.array([kernels.posterior.normalize(own, ones) for own in parts]), parts

    def _log_emissions(self, params: Params, batch: Batch) -> Array:
        return self._split(params, batch)[0]

    def e_step(self, params: Params, batch: Batch) -> tuple[Stats, float]:
        table, parts = self._split(params, batch)
        scores, moves = self.chain.expect(params.mixing, batch, table)
        q = (parts * table[:, None]).reshape(self.k, -1)
        stats = self.emissions.statistics(params.components, batch, q)
        return Stats(q.sum(axis=1), stats, moves), float(scores @ batch.weights)

    def component_posterior(self, params: Params, batch: Batch) -> tuple[Array, Array]:
        table, parts = self._split(params, batch)
        scores = self.chain.beliefs(params.mixing, batch, table, filtered=False)
        return (parts * table[:, None]).reshape(self.k, -1), scores

    def of_components(self, params: Params, chances: Array) -> Array:
        return np.asarray(
            chances.repeat(self.n_parts, axis=0) * params.components[-1].weights[:, None]
        )

    def masses(self, stats: Stats) -> Array:
        return np.asarray(stats.mass.reshape(-1, self.n_parts).sum(axis=1))

    def from_posterior(self, sample: Batch, q: Array) -> Params:
        """Parts of one state come before and after the same others, wherever their rows lie."""
        if not self.is_free_to_move or self.is_anchored:
            return super().from_posterior(sample, q)
        counts = moves_in(q, sample)
        counts = counts + counts.T + 1e-9
        return super().from_posterior(
            sample, q[_evenly(np.sqrt(counts / counts.sum(axis=1, keepdims=True)), self.n_parts)]
        )

    def emit(self, params: Params, like: Batch, z: Array, rng: np.random.Generator) -> Batch:
        weights = params.components[-1].weights.reshape(-1, self.n_parts)
        return super().emit(params, like, z * self.n_parts + drawn(weights[z].T, rng), rng)

    def draw_given(self, params: Params, batch: Batch, rng: np.random.Generator) -> Array:
        path = super().draw_given(params, batch, rng)
        parts = self._split(params, batch)[1]
        return np.asarray(path * self.n_parts + drawn(parts[path, :, np.arange(len(path))].T, rng))

    def reordered(self, params: Params, order: Array) -> Params:
        weights = params.components[-1].weights.reshape(-1, self.n_parts)[order]
        parts = (order[:, None] * self.n_parts + np.argsort(-weights, kind="stable")).ravel()
        return Params(
            self.chain.reordered(params.mixing, order),
            self.emissions.reordered(params.components, parts),
        )


def _evenly(points: Array, size: int) -> Array:
    """An order of the points in which each run of `size` is a tight cluster."""
    distances = scipy.spatial.distance.cdist(points, points)
    seeds = [0]
    while len(seeds) * size < len(points):
        seeds.append(int(distances[seeds].min(axis=0).argmax()))
    centres = points[seeds]
    for _ in range(_ROUNDS):
        costs = scipy.spatial.distance.cdist(centres.repeat(size, axis=0), points, "sqeuclidean")
        order = scipy.optimize.linear_sum_assignment(costs)[1]
        centres = points[order].reshape(len(seeds), size, -1).mean(axis=1)
    return np.asarray(order)
