"""A hidden Markov model with a mixture in each state. Components are ordered state by state."""

import numpy as np
import scipy

from latentia import kernels
from latentia.data.batch import Batch
from latentia.data.types import Array
from latentia.families.base import TINY
from latentia.families.emissions import Emissions
from latentia.models.components import draw_categorical
from latentia.models.markov import MarkovModel, Params, Stats, transition_counts
from latentia.models.transitions import Transitions

# Bounds the equal-sized k-means that shares a start's components out among the states.
_BALANCING_ROUNDS = 5


class MixtureMarkovModel(MarkovModel):
    """A chain in which each state emits from a mixture of `n_parts` components.

    The last of the emissions' families is `StateMixtureWeights`, which holds the mixing weights within each
    state.
    """

    def __init__(self, emissions: Emissions, chain: Transitions, n_parts: int) -> None:
        super().__init__(chain.k * n_parts, emissions, chain)
        self.n_parts = n_parts
        hints = self.engine_hints
        self.engine_hints = hints.with_auto(most_moves=max(hints.auto.most_moves, self.k))

    def _log_shares_within(self, params: Params) -> Array:
        return np.asarray(np.log(params.components[-1].weights + TINY))

    def _state_emissions(self, params: Params, batch: Batch) -> tuple[Array, Array]:
        """The states' (k, n) log emissions, and each component's posterior within its state."""
        within_state = super()._log_emissions(params, batch).reshape(self.chain.k, self.n_parts, -1)
        ones = np.ones(len(batch))
        return np.array(
            [kernels.posterior.normalize(state, ones) for state in within_state]
        ), within_state

    def _log_emissions(self, params: Params, batch: Batch) -> Array:
        return self._state_emissions(params, batch)[0]

    def e_step(self, params: Params, batch: Batch) -> tuple[Stats, float]:
        table, within_state = self._state_emissions(params, batch)
        scores, chain_stats = self.chain.e_step(params.mixing, batch, table)
        q = (within_state * table[:, None]).reshape(self.k, -1)
        return self._statistics(params, batch, q, chain_stats), float(scores @ batch.weights)

    def component_posterior(self, params: Params, batch: Batch) -> tuple[Array, Array]:
        table, within_state = self._state_emissions(params, batch)
        scores = self.chain.infer_states(params.mixing, batch, table, filtered=False)
        return (within_state * table[:, None]).reshape(self.k, -1), scores

    def component_probabilities(self, params: Params, probabilities: Array) -> Array:
        return np.asarray(
            probabilities.repeat(self.n_parts, axis=0) * params.components[-1].weights[:, None]
        )

    def masses(self, stats: Stats) -> Array:
        return np.asarray(stats.mass.reshape(-1, self.n_parts).sum(axis=1))

    def from_posterior(self, sample: Batch, q: Array) -> Params:
        """Make a start from `q`, putting components with similar transitions into one state.

        The components of one state come before and after the same others, wherever their rows lie.
        """
        if not self.allows_all_transitions or self.is_anchored:
            return super().from_posterior(sample, q)
        counts = transition_counts(q, sample)
        counts = counts + counts.T + 1e-9
        return super().from_posterior(
            sample,
            q[_balanced_order(np.sqrt(counts / counts.sum(axis=1, keepdims=True)), self.n_parts)],
        )

    def emit(self, params: Params, like: Batch, z: Array, rng: np.random.Generator) -> Batch:
        weights = params.components[-1].weights.reshape(-1, self.n_parts)
        return super().emit(
            params, like, z * self.n_parts + draw_categorical(weights[z].T, rng), rng
        )

    def draw_from_posterior(self, params: Params, batch: Batch, rng: np.random.Generator) -> Array:
        path = super().draw_from_posterior(params, batch, rng)
        within_state = self._state_emissions(params, batch)[1]
        return np.asarray(
            path * self.n_parts
            + draw_categorical(within_state[path, :, np.arange(len(path))].T, rng)
        )

    def reordered(self, params: Params, order: Array) -> Params:
        weights = params.components[-1].weights.reshape(-1, self.n_parts)[order]
        component_order = (
            order[:, None] * self.n_parts + np.argsort(-weights, kind="stable")
        ).ravel()
        return Params(
            self.chain.reordered(params.mixing, order),
            self.emissions.reordered(params.components, component_order),
        )


def _balanced_order(points: Array, size: int) -> Array:
    """An order of the points in which each run of `size` lies close together."""
    distances = scipy.spatial.distance.cdist(points, points)
    seeds = [0]
    while len(seeds) * size < len(points):
        seeds.append(int(distances[seeds].min(axis=0).argmax()))
    centres = points[seeds]
    for _ in range(_BALANCING_ROUNDS):
        costs = scipy.spatial.distance.cdist(centres.repeat(size, axis=0), points, "sqeuclidean")
        order = scipy.optimize.linear_sum_assignment(costs)[1]
        centres = points[order].reshape(len(seeds), size, -1).mean(axis=1)
    return np.asarray(order)
