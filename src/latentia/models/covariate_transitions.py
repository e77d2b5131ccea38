"""Transitions that depend on covariates: a multinomial logit from each state, against staying in it."""

from typing import Any, NamedTuple

import numpy as np
import scipy

from latentia import kernels
from latentia.data.batch import Batch, cached
from latentia.data.types import Array
from latentia.families.base import TINY, root_score
from latentia.families.design import LONGEST_STEP, MAX_TERMS, Design, Matrix, newton_direction
from latentia.families.prior import Prior
from latentia.models.varying_transitions import VaryingTransitions

_MIN_PROBABILITY = 4e-18  # the floor of a transition; the softmax rounds anything less to zero


class Logits(NamedTuple):
    first: Array  # (k,) initial probabilities; not used if the chain is stationary
    coefficients: Array  # (from, into, terms) coefficients of the log odds, zero for staying


class Stats(NamedTuple):
    first_counts: Array
    gradient: Array  # (k, (k - 1) * terms)
    information: Array


class CovariateTransitions(VaryingTransitions):
    """A Markov chain in which a row's covariates drive the transition into that row."""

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
        self._off_diagonal = ~np.eye(k, dtype=bool)
        self._key = "design", design.names, design.centre.tobytes(), design.basis.tobytes()

    def _design_matrix(self, batch: Batch) -> Array:
        return cached(batch, self._key, lambda batch: self.design.matrix(batch.X))

    def typical(self, params: Logits) -> Array:
        return self.completed(
            np.vstack([scipy.special.softmax(params.coefficients[..., -1], axis=1), params.first])
        )

    def initial(self, params: Logits) -> Array:
        return params.first

    def matrices(self, params: Logits, batch: Batch) -> Array:
        k = self.k
        ones = np.ones(len(batch))
        transitions = (
            params.coefficients.reshape(k * k, -1) @ self._design_matrix(batch).T
        ).reshape(k, k, -1)
        for from_state in transitions:
            kernels.posterior.normalize(from_state, ones)
        return np.asarray(np.maximum(transitions, _MIN_PROBABILITY, out=transitions))

    def e_step(self, params: Logits, batch: Batch, table: Array) -> tuple[Array, Stats]:
        transitions = self.matrices(params, batch)
        scores, pairs = self._expected_transitions(params, batch, table, transitions)
        derivatives = self._derivatives(pairs, transitions, self._design_matrix(batch))
        return scores, Stats(table[:, batch.units.firsts].sum(axis=1), *derivatives)

    def _derivatives(self, pairs: Array, transitions: Array, matrix: Array) -> tuple[Array, Array]:
        """The gradient of the bound in the free coefficients, and minus its Hessian."""
        k = self.k
        m = self.k - 1
        width = self.design.width
        gradient = np.zeros((k, m, width))
        information = np.zeros((k, m, width, m, width))
        for i in range(k):
            leaving = pairs[i].sum(axis=0)
            others = np.flatnonzero(self._off_diagonal[i])
            for a, j in enumerate(others):
                expected = leaving * transitions[i, j]
                gradient[i, a] = (pairs[i, j] - expected) @ matrix
                contrasts = -transitions[i, others[: a + 1]]
                contrasts[a] += 1
                blocks = Matrix(matrix).products_by_component(contrasts * expected)
                information[i, a, :, : a + 1] = blocks.transpose(1, 0, 2)
                information[i, : a + 1, :, a] = blocks
        return gradient.reshape(k, m * width), information.reshape(k, m * width, m * width)

    def pooled(self) -> Logits:
        return Logits(super().pooled()[-1], np.zeros((self.k, self.k, self.design.width)))

    def _initial_from(self, counts: Array, before: Array) -> Array:
        return counts / counts.sum() if self.free[-1] else before

    def from_counts(self, counts: Array, origin: Logits) -> Logits:
        odds = np.zeros(origin.coefficients.shape)
        logs = np.log(counts[:-1] + 1e-6 * counts.sum())
        odds[..., -1] = logs - np.diag(logs)[:, None]
        return Logits(self._initial_from(counts[-1] * self.allowed[-1], origin.first), odds)

    def _with_prior(self, params: Logits, stats: Stats) -> Stats:
        stats = stats._replace(first_counts=stats.first_counts + self._pseudocounts[-1])
        if not self.strengths["transitions"]:
            return stats
        average = np.eye(self.design.width)[-1:]
        gradient, information = self._derivatives(
            self._pseudocounts[:-1, :, None], self.typical(params)[:-1, :, None], average
        )
        return Stats(stats.first_counts, stats.gradient + gradient, stats.information + information)

    def m_step(self, params: Logits, stats: Stats) -> Logits:
        first_counts, gradient, information = self._with_prior(params, stats)
        odds = params.coefficients.copy()
        if self.free[0] and self.k > 1:
            step = newton_direction(information, gradient, LONGEST_STEP)
            odds[self._off_diagonal] += step.reshape(-1, odds.shape[2])
        return Logits(self._initial_from(first_counts, params.first), odds)

    def score(self, params: Logits, stats: Stats) -> Array:
        first_counts, gradient, _ = self._with_prior(params, stats)
        of_odds = np.zeros_like(params.coefficients)
        of_odds[self._off_diagonal] = gradient.reshape(-1, of_odds.shape[2])
        return np.append(
            root_score(first_counts, first_counts.sum(), params.first) * self.free[-1], of_odds
        )

    def shorten(self, params: Logits, proposal: Logits, fraction: float) -> Logits:
        return proposal._replace(
            coefficients=params.coefficients
            + fraction * (proposal.coefficients - params.coefficients)
        )

    def _step(self, params: Logits, about: Logits, stats: Stats) -> tuple[Array, Array]:
        """The step in the free coefficients from `about` to `params`, and the information times it."""
        step = (params.coefficients - about.coefficients)[self._off_diagonal].reshape(
            stats.gradient.shape
        )
        return step, (stats.information @ step[..., None])[..., 0]

    def recentre(self, stats: Stats, about: Logits, params: Logits) -> Stats:
        return stats._replace(gradient=stats.gradient - self._step(params, about, stats)[1])

    def bound(self, params: Logits, about: Logits, stats: Stats) -> float:
        step, hessian_step = self._step(params, about, stats)
        initial_term = (
            0.0 if self.is_stationary else stats.first_counts @ np.log(params.first + TINY)
        )
        return float(initial_term + np.sum(step * (stats.gradient - hessian_step / 2)))

    def to_coordinates(self, params: Logits) -> Array:
        return np.concatenate([np.sqrt(params.first), params.coefficients.ravel()])

    def from_coordinates(self, vector: Array, like: Logits) -> Logits:
        odds = vector[self.k :].reshape(like.coefficients.shape) * self._off_diagonal[..., None]
        first = self._initial_from(vector[: self.k] ** 2 * self.allowed[-1], like.first)
        return Logits(first, odds if self.free[0] else like.coefficients)

    def reordered(self, params: Logits, order: Array) -> Any:
        return Logits(
            params.first[order], np.ascontiguousarray(params.coefficients[order][:, order])
        )
