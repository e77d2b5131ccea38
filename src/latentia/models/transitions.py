"""How a chain begins and moves, where that is the same at every row.

The parameters are (k + 1, k): the transitions from each state, and then the chances of the first.
"""

from typing import Any

import numpy as np

from latentia import kernels
from latentia.data.batch import Batch, sequence_ends
from latentia.data.sequences import PREVIOUS
from latentia.data.types import Array
from latentia.families.base import TINY, ratio
from latentia.families.prior import Prior

_UNLIKELY = 1e-100  # the least chance of an allowed move when labels may call for it
_SEEN = 0.25  # times: more suits chains that go anywhere, and less those that keep to a few paths
_LEAK = 1e-13  # into every state, so that any chain has one stationary distribution


class Transitions:
    """`allowed` marks the parameters that are not zero, and `free` the lines that are fitted.

    A stationary chain's first state follows from its transitions, and pulls on them. The E-step
    puts that pull among the counts, as moves that have the same slope.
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
        is_open = free & (allowed.sum(axis=1) > 1)
        self.strengths = {
            "first_state": prior.first_state * bool(is_open[-1]),
            "transitions": prior.transitions * bool(is_open[:-1].any()),
        }
        # The prior begins one more sequence in each state, and sees each transition a little more.
        extra = np.append(
            np.full(self.k, self.strengths["transitions"] * _SEEN), self.strengths["first_state"]
        )
        self._extra = extra[:, None] * prior.row_weight * allowed

    def typical(self, params: Any) -> Array:
        """The (k + 1, k) chances, at an average row."""
        return np.asarray(params)

    def moves(self, params: Any, batch: Batch) -> Array:
        """(from, into, n): at each row."""
        return np.broadcast_to(params[:-1, :, None], (self.k, self.k, len(batch)))

    def _chain(self, params: Array, batch: Batch, table: Array) -> tuple[Array, Array]:
        """The starting probabilities and the transitions. A known state outranks a fitted zero."""
        if batch.labels is not None:
            params = np.maximum(params, _UNLIKELY * self.allowed)
        if PREVIOUS not in batch.per_row:
            return params[-1], params[:-1]
        firsts = sequence_ends(batch)[:-1]
        with np.errstate(divide="ignore"):
            table[:, firsts] += np.log(self.k * batch.per_row[PREVIOUS][firsts] @ params[:-1]).T
        return np.full(self.k, 1 / self.k), params[:-1]

    def _pass(
        self, params: Array, batch: Batch, table: Array, weights: Array, filtered: bool
    ) -> tuple[Array, Array]:
        chain = self._chain(params, batch, table)
        return kernels.forward_backward.forward_backward(
            table, sequence_ends(batch), weights, *chain, filtered
        )

    def beliefs(self, params: Any, batch: Batch, table: Array, *, filtered: bool) -> Array:
        """Turn (k, n) log emissions into the states' chances. Returns each row's log-likelihood."""
        return self._pass(params, batch, table, np.ones(len(batch)), filtered)[0]

    def expect(self, params: Any, batch: Batch, table: Array) -> tuple[Array, Any]:
        """The same with the rows' weights; and the statistics."""
        scores, moves = self._pass(params, batch, table, batch.weights, False)
        firsts = table[:, sequence_ends(batch)[:-1]].sum(axis=1)
        if self.is_stationary:
            moves += pull_of_first(params[None, :-1], firsts[None])[0]
        return scores, np.vstack([moves, firsts])

    def likeliest(self, params: Any, batch: Batch, table: Array) -> Array:
        return kernels.hmm_log_space.viterbi(
            table, sequence_ends(batch), *self._chain(params, batch, table)
        )

    def ahead(self, params: Any, last: Array, steps: int) -> Array:
        """(sequences * steps, k): the chances of the states that follow each last belief."""
        chances = [last]
        for _ in range(steps):
            chances.append(chances[-1] @ params[:-1])
        return np.stack(chances[1:], axis=1).reshape(-1, self.k)

    def draw(self, params: Any, like: Batch, rng: np.random.Generator) -> Array:
        return kernels.hmm_log_space.walk(
            np.array(like.heads), rng.random(len(like)), params.cumsum(axis=1)
        )

    def _normalized(self, counts: Array, otherwise: Array) -> Array:
        """A state that is never left keeps the transitions that it had."""
        return self.completed(
            ratio(counts, counts.sum(axis=1, keepdims=True) * self.free, otherwise)
        )

    def completed(self, chances: Array) -> Array:
        return (
            np.vstack([chances[:-1], stationary(chances[:-1])[0]])
            if self.is_stationary
            else chances
        )

    def pooled(self) -> Any:
        return self.completed(self.allowed / self.allowed.sum(axis=1, keepdims=True))

    def from_counts(self, counts: Array, origin: Any) -> Any:
        """For a start."""
        return self._normalized(counts * self.allowed, origin)

    def m_step(self, params: Any, stats: Any) -> Any:
        return self._normalized(stats + self._extra, params)

    def shorten(self, params: Any, proposal: Any, fraction: float) -> Any:
        return self.completed(params + fraction * (proposal - params))

    def recentre(self, stats: Any, about: Any, params: Any) -> Any:
        return stats

    def log_prior(self, params: Any) -> float:
        return float(np.vdot(self._extra, np.log(self.typical(params) + TINY)))

    def bound(self, params: Any, about: Any, stats: Any) -> float:
        return float(np.sum((stats * np.log(params + TINY))[: self.k + (not self.is_stationary)]))

    def to_coordinates(self, params: Any) -> Array:
        """Square roots, in which zeros stay zero."""
        return np.asarray(np.sqrt(params).ravel())

    def from_coordinates(self, vector: Array, like: Any) -> Any:
        return self._normalized(vector.reshape(like.shape) ** 2 * self.allowed, like)

    def reordered(self, params: Any, order: Array) -> Any:
        return np.ascontiguousarray(params[np.append(order, self.k)][:, order])


def stationary(moves: Array) -> tuple[Array, Array]:
    """For (..., k, k) transitions: the stationary chances, and the matrix by which a change in the
    transitions changes those (Schweitzer, 1968)."""
    k = moves.shape[-1]
    inverse = np.linalg.inv(np.eye(k) - (1 - _LEAK) * moves + (1 - _LEAK) / k)
    chances = np.maximum(inverse.mean(axis=-2), _LEAK / k)
    return chances / chances.sum(axis=-1, keepdims=True), inverse


def pull_of_first(moves: Array, firsts: Array) -> Array:
    """(s, k, k) counts whose slope is that of the (s, k) `firsts` times the log stationary chances."""
    chances, inverse = stationary(moves)
    gains = (inverse @ (firsts / chances)[..., None]).mT
    return np.asarray(moves * chances[..., None] * (gains - gains.min(axis=-1, keepdims=True)))


def long_run_shares(start: Array, transitions: Array) -> Array:
    """The limit of the time spent in each state. The lazy chain has the same one, and no period."""
    lazy = (transitions + np.eye(len(start))) / 2
    for _ in range(60):
        lazy = lazy @ lazy
        lazy /= lazy.sum(axis=1, keepdims=True)
    return np.asarray(start @ lazy)
