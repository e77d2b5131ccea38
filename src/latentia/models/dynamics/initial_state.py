"""A state space's parameters, and the three ways in which its sequences begin."""

from typing import NamedTuple

import numpy as np
import scipy

from latentia.data.types import Array

_VAGUE = (
    1e8  # the variance that stands for a flat start; the likelihood is off by about its inverse
)
_EDGE = 1 - 1e-9  # of a stationary model's spectral radius


class Params(NamedTuple):
    """For standardized columns, and states in units of their own."""

    moves: Array  # A
    shocks: Array  # Q
    lines: Array  # C, and then d as a last column
    noise: Array  # R


class Slopes(NamedTuple):
    """Of the part of the bound that the first states make."""

    moves: Array | float = 0.0
    shocks: Array | float = 0.0
    loadings: Array | float = 0.0


class Known:
    """The state at the first row, before that is seen, has a given mean and covariance."""

    counts = False  # whether a sequence's first state is one more sight of the shocks

    def __init__(self, mean: Array, covariance: Array) -> None:
        self.mean, self.covariance = mean, covariance

    def allows(self, moves: Array) -> bool:
        return True

    def first(self, params: Params) -> tuple[Array, Array]:
        return self.mean, self.covariance

    def bonus(self, params: Params) -> float:
        """What is added to each sequence's log-likelihood."""
        return 0.0

    def slopes(self, params: Params, n_sequences: float, moments: Array) -> Slopes:
        """`moments` are the summed second moments of the first states."""
        return Slopes()


class Stationary(Known):
    counts = True

    def allows(self, moves: Array) -> bool:
        return bool(np.isfinite(moves).all() and np.abs(np.linalg.eigvals(moves)).max() < _EDGE)

    def first(self, params: Params) -> tuple[Array, Array]:
        return np.zeros(len(params.moves)), _settled(params.moves, params.shocks)

    def slopes(self, params: Params, n_sequences: float, moments: Array) -> Slopes:
        precision = np.linalg.pinv(covariance := self.first(params)[1], hermitian=True)
        adjoint = _settled(
            params.moves.T, (precision @ moments @ precision - n_sequences * precision) / 2
        )
        return Slopes(2 * adjoint @ params.moves @ covariance, adjoint)


def _settled(moves: Array, shocks: Array) -> Array:
    """P = A P A' + Q."""
    if (k := len(moves)) >= 10:
        found = scipy.linalg.solve_discrete_lyapunov(moves, shocks)
    else:
        pairs = (moves[:, None, :, None] * moves[:, None]).reshape(k * k, -1)
        found = np.linalg.solve(np.eye(k * k) - pairs, shocks.ravel()).reshape(k, k)
    return np.asarray((found + found.T) / 2)


class Diffuse(Known):
    """A flat start. The likelihood is the marginal one (Francke and others, 2010) over the first k rows.

    It does not depend on the states' units, and with one column it is that of the later rows given those.
    """

    def __init__(self, k: int, log_unit: float) -> None:
        super().__init__(np.zeros(k), _VAGUE * np.eye(k))
        self._constant = k * (np.log(2 * np.pi * _VAGUE) / 2 + log_unit)

    def first(self, params: Params) -> tuple[Array, Array]:
        return np.linalg.lstsq(params.lines[:, :-1], -params.lines[:, -1])[0], self.covariance

    def _gramian(self, views: Array) -> Array:
        return np.asarray((views.mT @ views).sum(axis=0) + np.eye(len(views)) / _VAGUE)

    def bonus(self, params: Params) -> float:
        views = views_of(params.moves, params.lines[:, :-1])
        return float(self._constant + np.linalg.slogdet(self._gramian(views))[1] / 2)

    def slopes(self, params: Params, n_sequences: float, moments: Array) -> Slopes:
        views = views_of(params.moves, params.lines[:, :-1])
        moves = np.zeros(params.moves.shape)
        each = n_sequences * views @ np.linalg.inv(self._gramian(views))
        for i in range(len(views) - 1, 0, -1):
            moves += views[i - 1].T @ each[i]
            each[i - 1] += each[i] @ params.moves.T
        return Slopes(moves, 0.0, each[0])


def views_of(moves: Array, loadings: Array) -> Array:
    """(k, d, k): how the first state shows in each of the first k rows."""
    views = [loadings]
    for _ in moves[1:]:
        views.append(views[-1] @ moves)
    return np.array(views)
