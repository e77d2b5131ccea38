"""A Markov chain's initial and transition probabilities, where they are the same at every row.

The parameters are (k + 1, k): the transition matrix, and then the initial probabilities.
"""

from typing import Any

import numpy as np

from latentia import kernels
from latentia.data.batch import Batch
from latentia.data.row_arguments import PREVIOUS
from latentia.data.types import Array
from latentia.families.base import TINY, ratio, root_score
from latentia.families.prior import Prior

_MIN_PROBABILITY = 1e-100  # the floor of an allowed transition, when labels may call for it
_PSEUDOCOUNT = 0.25  # more suits chains that go anywhere; less, those that keep to a few paths
_LEAK = 1e-13  # probability leaks into every state, so any chain has one stationary distribution
_SQUARINGS = 60  # 2**60 steps of the chain stand for the long run


class Transitions:
    """A Markov chain whose transition matrix is constant.

    `allowed` marks the parameters that are not zero, and `free` the rows of them that are fitted.

    A stationary chain's initial probabilities follow from its transitions, so first states bear on
    those too. The E-step adds counts of transitions that have the same gradient.
    """

    def __init__(self, allowed: Array, free: Array, prior: Prior, *, is_stationary: bool) -> None:
        self.k = allowed.shape[1]
        self.allowed = allowed
        self.is_stationary = is_stationary
        free = np.append(free[:-1], free[-1] and not is_stationary)
        self.free = free[:, None]
        self.n_parameters = int((allowed.sum(axis=1) - 1) @ free)
        self.overshoots = is_stationary
        self.row_cycles = 100 + self.k * (10 + self.k / 2)
        is_estimated = free & (allowed.sum(axis=1) > 1)
        self.strengths = {
            "first_state": prior.first_state * bool(is_estimated[-1]),
            "transitions": prior.transitions * bool(is_estimated[:-1].any()),
        }
        # The prior begins one more sequence in each state, and adds a little to each transition's count.
        pseudocounts = np.append(
            np.full(self.k, self.strengths["transitions"] * _PSEUDOCOUNT),
            self.strengths["first_state"],
        )
        self._pseudocounts = pseudocounts[:, None] * prior.row_weight * allowed

    def typical(self, params: Any) -> Array:
        """The (k + 1, k) transition and initial probabilities, at an average row."""
        return np.asarray(params)

    def matrices(self, params: Any, batch: Batch) -> Array:
        """The transition matrix at each row, shaped (from, into, n)."""
        return np.broadcast_to(params[:-1, :, None], (self.k, self.k, len(batch)))

    def _initial_and_transitions(
        self, params: Array, batch: Batch, table: Array
    ) -> tuple[Array, Array]:
        """The initial probabilities and the transition matrix. A known state outranks a fitted zero.

        If the sequences continue earlier ones, `table` takes their first states' log probabilities.
        """
        if batch.labels is not None:
            params = np.maximum(params, _MIN_PROBABILITY * self.allowed)
        if PREVIOUS.name not in batch.per_row:
            return params[-1], params[:-1]
        firsts = batch.units.firsts
        with np.errstate(divide="ignore"):
            table[:, firsts] += np.log(
                self.k * batch.per_row[PREVIOUS.name][firsts] @ params[:-1]
            ).T
        return np.full(self.k, 1 / self.k), params[:-1]

    def _forward_backward(
        self, params: Array, batch: Batch, table: Array, weights: Array, filtered: bool
    ) -> tuple[Array, Array]:
        chain = self._initial_and_transitions(params, batch, table)
        return kernels.forward_backward.forward_backward(
            table, batch.units.ends, weights, *chain, filtered
        )

    def infer_states(self, params: Any, batch: Batch, table: Array, *, filtered: bool) -> Array:
        """Turn (k, n) log emissions into state probabilities in place; return the rows' log-likelihoods."""
        return self._forward_backward(params, batch, table, np.ones(len(batch)), filtered)[0]

    def e_step(self, params: Any, batch: Batch, table: Array) -> tuple[Array, Any]:
        """Turn log emissions into the weighted posterior in place; return row scores and statistics."""
        scores, counts = self._forward_backward(params, batch, table, batch.weights, False)
        first_counts = table[:, batch.units.firsts].sum(axis=1)
        if self.is_stationary:
            counts += stationary_start_counts(params[None, :-1], first_counts[None])[0]
        return scores, np.vstack([counts, first_counts])

    def viterbi(self, params: Any, batch: Batch, table: Array) -> Array:
        return kernels.hmm_log_space.viterbi(
            table, batch.units.ends, *self._initial_and_transitions(params, batch, table)
        )

    def draw(self, params: Any, batch: Batch, rng: np.random.Generator) -> Array:
        return kernels.hmm_log_space.walk(
            np.array(batch.heads), rng.random(len(batch)), params.cumsum(axis=1)
        )

    def _normalized(self, counts: Array, fallback: Array) -> Array:
        """Turn counts into probabilities. A state that is never left keeps its row of `fallback`."""
        return self.completed(
            ratio(counts, counts.sum(axis=1, keepdims=True) * self.free, fallback)
        )

    def completed(self, probabilities: Array) -> Array:
        """The parameters, with the initial probabilities made stationary if the chain is."""
        return (
            np.vstack([probabilities[:-1], stationary(probabilities[:-1])[0]])
            if self.is_stationary
            else probabilities
        )

    def pooled(self) -> Any:
        return self.completed(self.allowed / self.allowed.sum(axis=1, keepdims=True))

    def from_counts(self, counts: Array, origin: Any) -> Any:
        """The parameters of a start, from (k + 1, k) counts of transitions and first states."""
        return self._normalized(counts * self.allowed, origin)

    def m_step(self, params: Any, stats: Any) -> Any:
        return self._normalized(stats + self._pseudocounts, params)

    def shorten(self, params: Any, proposal: Any, fraction: float) -> Any:
        return self.completed(params + fraction * (proposal - params))

    def recentre(self, stats: Any, about: Any, params: Any) -> Any:
        return stats

    def log_prior(self, params: Any) -> float:
        return float(np.vdot(self._pseudocounts, np.log(self.typical(params) + TINY)))

    def bound(self, params: Any, about: Any, stats: Any) -> float:
        return float(np.sum((stats * np.log(params + TINY))[: self.k + (not self.is_stationary)]))

    def score(self, params: Any, stats: Any) -> Array:
        """The gradient of the bound plus the log prior, in the coordinates."""
        counts = (stats + self._pseudocounts) * self.free
        return root_score(counts, counts.sum(axis=1, keepdims=True), params).ravel()

    def to_coordinates(self, params: Any) -> Array:
        """The square roots of the probabilities, in which zeros stay zero."""
        return np.asarray(np.sqrt(params).ravel())

    def from_coordinates(self, vector: Array, like: Any) -> Any:
        return self._normalized(vector.reshape(like.shape) ** 2 * self.allowed, like)

    def reordered(self, params: Any, order: Array) -> Any:
        return np.ascontiguousarray(params[np.append(order, self.k)][:, order])


def stationary(transitions: Array) -> tuple[Array, Array]:
    """The stationary probabilities of (..., k, k) transitions, and the fundamental matrix.

    That matrix gives the change in the probabilities for a change in the transitions (Schweitzer,
    1968).
    """
    k = transitions.shape[-1]
    fundamental = np.linalg.inv(np.eye(k) - (1 - _LEAK) * transitions + (1 - _LEAK) / k)
    probabilities = np.maximum(fundamental.mean(axis=-2), _LEAK / k)
    return probabilities / probabilities.sum(axis=-1, keepdims=True), fundamental


def stationary_start_counts(transitions: Array, first_counts: Array) -> Array:
    """The (s, k, k) transition counts that stand for a stationary chain's first states.

    They have the same gradient as the (s, k) `first_counts` times the log stationary probabilities.
    """
    probabilities, fundamental = stationary(transitions)
    gradient = (fundamental @ (first_counts / probabilities)[..., None]).mT
    return np.asarray(
        transitions * probabilities[..., None] * (gradient - gradient.min(axis=-1, keepdims=True))
    )


def long_run_shares(start: Array, transitions: Array) -> Array:
    """The long-run share of time in each state, by the lazy chain: it has that limit and no period."""
    lazy = (transitions + np.eye(len(start))) / 2
    for _ in range(_SQUARINGS):
        lazy = lazy @ lazy
        lazy /= lazy.sum(axis=1, keepdims=True)
    return np.asarray(start @ lazy)
