"""A Markov chain in continuous time, by EM on the expected jumps and stays (Hobolth and Jensen, 2011).

The parameters are (k + 1, k): the rates of going from state to state, with a diagonal of zeros, and then
the initial probabilities. The rates are for one `step` of time, which is the table's median gap.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy

from latentia.data.batch import Batch, cached
from latentia.data.types import Array
from latentia.families.base import TINY, ratio, root_score
from latentia.families.prior import Prior
from latentia.models.matrix_exponential import Exponentials
from latentia.models.transitions import stationary
from latentia.models.varying_transitions import VaryingTransitions

_MIN_PROBABILITY = 1e-100  # the floor of a transition, which the passes need
_MAX_RATE = 1e12  # for each step; a rate that runs off stays far from overflow


class Stats(NamedTuple):
    counts: Array  # (k + 1, k): the expected jumps, and then the expected first states
    stays: Array  # the expected time in each state, in steps


class RateTransitions(VaryingTransitions):
    """A chain that may jump at any moment, and is seen only at its rows' times."""

    def __init__(
        self, allowed: Array, free: Array, prior: Prior, step: float, *, is_stationary: bool
    ) -> None:
        super().__init__(allowed, free, prior, is_stationary=is_stationary)
        self.step = step
        self.row_cycles += 400 + self.k**2 * (40 + self.k)
        self._can_jump = allowed[:-1] & ~np.eye(self.k, dtype=bool)
        # The prior's count of staying becomes time, as does each of its jumps.
        self._prior = Stats(
            self._pseudocounts * ~np.eye(self.k + 1, self.k, dtype=bool),
            self._pseudocounts[:-1].sum(axis=1),
        )

    def _gaps(self, batch: Batch) -> tuple[Array, Array, Any]:
        """The distinct gaps in steps, each row's index among them, and a matrix that adds rows by it.

        A sequence's first row has a gap of one step, from any earlier belief.
        """

        def find(batch: Batch) -> tuple[Array, Array, Any]:
            n = len(batch)
            ahead = batch.units.gaps
            gaps = (
                np.ones(n)
                if ahead is None
                else np.nan_to_num(np.roll(ahead, 1) / self.step, nan=1.0)
            )
            distinct, index = np.unique(gaps, return_inverse=True)
            return distinct, index, scipy.sparse.csr_array((np.ones(n), (index, np.arange(n))))

        return cached(batch, ("gaps", self.step), find)

    def typical(self, params: Array) -> Array:
        return np.vstack([Exponentials(params[:-1], np.ones(1)).matrices[0], params[-1]])

    def _by_row(self, exponentials: Exponentials, batch: Batch) -> Array:
        matrices = np.maximum(exponentials.matrices, _MIN_PROBABILITY).transpose(1, 2, 0)
        return np.asarray(matrices.take(self._gaps(batch)[1], axis=2))

    def matrices(self, params: Array, batch: Batch) -> Array:
        return self._by_row(Exponentials(params[:-1], self._gaps(batch)[0]), batch)

    def initial(self, params: Array) -> Array:
        return np.asarray(params[-1])

    def e_step(self, params: Array, batch: Batch, table: Array) -> tuple[Array, Stats]:
        gaps, _, by_gap = self._gaps(batch)
        exponentials = Exponentials(params[:-1], gaps)
        transitions = self._by_row(exponentials, batch)
        scores, pairs = self._expected_transitions(params, batch, table, transitions)
        slopes = by_gap @ np.divide(pairs, transitions, out=pairs).reshape(-1, len(batch)).T
        gradient = exponentials.gradient(slopes.reshape(-1, self.k, self.k))
        first_counts = table[:, batch.units.firsts].sum(axis=1)
        return scores, Stats(np.vstack([params[:-1] * gradient, first_counts]), np.diag(gradient))

    def completed(self, probabilities: Array) -> Array:
        if not self.is_stationary:
            return probabilities
        return np.vstack([probabilities[:-1], stationary(self.typical(probabilities)[:-1])[0]])

    def _estimate(self, counts: Array, totals: Array, fallback: Array) -> Array:
        """Divide jumps by the time in their state, and first states by their sum."""
        totals = np.append(totals, counts[-1].sum())[:, None]
        counts = counts * np.vstack([self._can_jump, self.allowed[-1]])
        return self.completed(np.minimum(ratio(counts, totals * self.free, fallback), _MAX_RATE))

    def pooled(self) -> Array:
        shares = self.allowed / self.allowed.sum(axis=1, keepdims=True)
        return self.completed(shares * ~np.eye(self.k + 1, self.k, dtype=bool))

    def from_counts(self, counts: Array, origin: Array) -> Array:
        counts = counts * self.allowed
        return self._estimate(counts, counts[:-1].sum(axis=1), origin)

    def m_step(self, params: Array, stats: Stats) -> Array:
        return self._estimate(
            stats.counts + self._prior.counts, stats.stays + self._prior.stays, params
        )

    def log_prior(self, params: Array) -> float:
        return self._log_density(params, self._prior, self.k + 1)

    def bound(self, params: Array, about: Array, stats: Stats) -> float:
        return self._log_density(params, stats, self.k + (not self.is_stationary))

    def score(self, params: Array, stats: Stats) -> Array:
        counts = stats.counts + self._prior.counts
        totals = np.append(stats.stays + self._prior.stays, counts[-1].sum())
        return np.ravel(root_score(counts, totals[:, None], params) * self.free)

    def _log_density(self, params: Array, stats: Stats, n_lines: int) -> float:
        jumps = (stats.counts * np.log(params + TINY))[:n_lines].sum()
        return float(jumps - stats.stays @ params[:-1].sum(axis=1))

    def from_coordinates(self, vector: Array, like: Array) -> Array:
        return self._estimate(vector.reshape(like.shape) ** 2 * self.allowed, np.ones(self.k), like)
