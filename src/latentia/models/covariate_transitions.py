"""Transitions that covariates drive: a multinomial logit from each state, against staying in it."""

from typing import Any, NamedTuple

import numpy as np
import scipy

from latentia import kernels
from latentia.data.batch import Batch, cached, sequence_ends
from latentia.data.sequences import PREVIOUS
from latentia.data.types import Array
from latentia.families.base import TINY
from latentia.families.design import LONGEST_STEP, MAX_TERMS, Design, Matrix, newton_direction
from latentia.families.prior import Prior
from latentia.models.components import drawn
from latentia.models.transitions import Transitions, pull_of_first, stationary

_LEAST = 4e-18  # chance of a move; the softmax rounds less to zero


class Logits(NamedTuple):
    first: Array  # (k,) chances; not used if the chain is stationary
    odds: Array  # (from, into, terms), zero for staying


class Stats(NamedTuple):
    firsts: Array
    gradient: Array  # (k, (k - 1) * terms)
    information: Array


class CovariateTransitions(Transitions):
    """A row's covariates drive the move into it."""

    def __init__(
        self, allowed: Array, free: Array, prior: Prior, design: Design, *, is_stationary: bool
    ) -> None:
        super().__init__(allowed, free, prior, is_stationary=is_stationary)
        k = self.k
        self.design = design
        self.overshoots = True
        if (size := k * (k - 1) * design.width) > MAX_TERMS:
            raise ValueError(
                f"the covariates need {size:,} coefficients, and the limit is {MAX_TERMS:,}; "
                "use fewer states, covariates or levels"
            )
        self.n_parameters += k * (k - 1) * (design.width - 1) * bool(free[0])
        self.row_cycles += k * k * (25 + k * design.width**2 / 8)
        self._leaves = ~np.eye(k, dtype=bool)
        self._key = "design", design.names, design.centre.tobytes(), design.basis.tobytes()

    def _matrix(self, batch: Batch) -> Array:
        return cached(batch, self._key, lambda batch: self.design.matrix(batch.X))

    def typical(self, params: Logits) -> Array:
        return self.completed(
            np.vstack([scipy.special.softmax(params.odds[..., -1], axis=1), params.first])
        )

    def moves(self, params: Logits, batch: Batch) -> Array:
        k = self.k
        ones = np.ones(len(batch))
        moves = (params.odds.reshape(k * k, -1) @ self._matrix(batch).T).reshape(k, k, -1)
        for own in moves:
            kernels.posterior.normalize(own, ones)
        return np.asarray(np.maximum(moves, _LEAST, out=moves))

    def _first(self, params: Logits, batch: Batch, moves: Array) -> Array:
        """(k, sequences) chances, or one column for all."""
        firsts = sequence_ends(batch)[:-1]
        if PREVIOUS in batch.per_row:
            return np.asarray(
                np.einsum("si,ijs->js", batch.per_row[PREVIOUS][firsts], moves[..., firsts])
            )
        if self.is_stationary:
            return stationary(moves[..., firsts].transpose(2, 0, 1))[0].T
        return params.first[:, None]

    def _begun(self, params: Logits, batch: Batch, table: Array) -> tuple[Array, Array]:
        """The moves and the heads. The table takes the first state's chances."""
        moves = self.moves(params, batch)
        table[:, sequence_ends(batch)[:-1]] += np.log(self._first(params, batch, moves) + TINY)
        return moves, np.array(batch.heads)

    def beliefs(self, params: Logits, batch: Batch, table: Array, *, filtered: bool) -> Array:
        moves, heads = self._begun(params, batch, table)
        scores, ahead = kernels.varying_transitions.forward(table, moves, heads)
        if not filtered:
            kernels.varying_transitions.backward(table, ahead, moves, heads, np.ones(len(batch)))
        return scores

    def expect(self, params: Logits, batch: Batch, table: Array) -> tuple[Array, Stats]:
        moves, heads = self._begun(params, batch, table)
        firsts = sequence_ends(batch)[:-1]
        scores, ahead = kernels.varying_transitions.forward(table, moves, heads)
        pairs = kernels.varying_transitions.backward(table, ahead, moves, heads, batch.weights)
        if self.is_stationary:
            pulls = pull_of_first(moves[..., firsts].transpose(2, 0, 1), table[:, firsts].T)
            pairs[..., firsts] = pulls.transpose(1, 2, 0)
        return scores, Stats(
            table[:, firsts].sum(axis=1), *self._slopes(pairs, moves, self._matrix(batch))
        )

    def _slopes(self, pairs: Array, moves: Array, matrix: Array) -> tuple[Array, Array]:
        """The gradient of the bound in the free coefficients, and minus its Hessian."""
        k = self.k
        m = self.k - 1
        width = self.design.width
        gradient = np.zeros((k, m, width))
        information = np.zeros((k, m, width, m, width))
        for i in range(k):
            leaving = pairs[i].sum(axis=0)
            others = np.flatnonzero(self._leaves[i])
            for a, j in enumerate(others):
                expected = leaving * moves[i, j]
                gradient[i, a] = (pairs[i, j] - expected) @ matrix
                lines = -moves[i, others[: a + 1]]
                lines[a] += 1
                blocks = Matrix(matrix).each_products(lines * expected)
                information[i, a, :, : a + 1] = blocks.transpose(1, 0, 2)
                information[i, : a + 1, :, a] = blocks
        return gradient.reshape(k, m * width), information.reshape(k, m * width, m * width)

    def likeliest(self, params: Logits, batch: Batch, table: Array) -> Array:
        moves, heads = self._begun(params, batch, table)
        return kernels.varying_transitions.viterbi(table, np.log(moves), heads)

    def ahead(self, params: Logits, last: Array, steps: int) -> Array:
        raise ValueError(
            "the future depends on its covariates; add rows that have only those, and call impute"
        )

    def draw(self, params: Logits, like: Batch, rng: np.random.Generator) -> Array:
        moves = self.moves(params, like)
        first = np.ones((self.k, len(like)))
        first[:, sequence_ends(like)[:-1]] = self._first(params, like, moves)
        nexts = drawn(moves.transpose(1, 0, 2), rng)
        return kernels.varying_transitions.walk(np.array(like.heads), drawn(first, rng), nexts)

    def pooled(self) -> Logits:
        return Logits(super().pooled()[-1], np.zeros((self.k, self.k, self.design.width)))

    def _first_from(self, counts: Array, before: Array) -> Array:
        return counts / counts.sum() if self.free[-1] else before

    def from_counts(self, counts: Array, origin: Logits) -> Logits:
        odds = np.zeros(origin.odds.shape)
        logs = np.log(counts[:-1] + 1e-6 * counts.sum())
        odds[..., -1] = logs - np.diag(logs)[:, None]
        return Logits(self._first_from(counts[-1] * self.allowed[-1], origin.first), odds)

    def m_step(self, params: Logits, stats: Stats) -> Logits:
        firsts, gradient, information = stats
        odds = params.odds.copy()
        if self.strengths["transitions"]:
            average = np.eye(self.design.width)[-1:]
            more = self._slopes(
                self._extra[:-1, :, None], self.typical(params)[:-1, :, None], average
            )
            gradient, information = gradient + more[0], information + more[1]
        if self.free[0] and self.k > 1:
            odds[self._leaves] += newton_direction(information, gradient, LONGEST_STEP).reshape(
                -1, odds.shape[2]
            )
        return Logits(self._first_from(firsts + self._extra[-1], params.first), odds)

    def shorten(self, params: Logits, proposal: Logits, fraction: float) -> Logits:
        return proposal._replace(odds=params.odds + fraction * (proposal.odds - params.odds))

    def _step(self, params: Logits, about: Logits, stats: Stats) -> tuple[Array, Array]:
        step = (params.odds - about.odds)[self._leaves].reshape(stats.gradient.shape)
        return step, (stats.information @ step[..., None])[..., 0]

    def recentre(self, stats: Stats, about: Logits, params: Logits) -> Stats:
        return stats._replace(gradient=stats.gradient - self._step(params, about, stats)[1])

    def bound(self, params: Logits, about: Logits, stats: Stats) -> float:
        step, curved = self._step(params, about, stats)
        first = 0.0 if self.is_stationary else stats.firsts @ np.log(params.first + TINY)
        return float(first + np.sum(step * (stats.gradient - curved / 2)))

    def to_coordinates(self, params: Logits) -> Array:
        return np.concatenate([np.sqrt(params.first), params.odds.ravel()])

    def from_coordinates(self, vector: Array, like: Logits) -> Logits:
        odds = vector[self.k :].reshape(like.odds.shape) * self._leaves[..., None]
        first = self._first_from(vector[: self.k] ** 2 * self.allowed[-1], like.first)
        return Logits(first, odds if self.free[0] else like.odds)

    def reordered(self, params: Logits, order: Array) -> Any:
        return Logits(params.first[order], np.ascontiguousarray(params.odds[order][:, order]))
