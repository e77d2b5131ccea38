"""The transition matrices of a chain in continuous time, for many gaps at once, and their gradient.

They come by uniformization: exp(Q t) is a Poisson mixture of the powers of one stochastic matrix. That
takes no difference of numbers, so it is accurate for any rates, and for the smallest probabilities.
The whole part of a long gap is covered by repeated squaring.
"""

import numpy as np

from latentia.data.types import Array

_TERMS = 19  # of a Poisson mixture whose mean is at most 1; the next is under 1e-17
_FACTORIALS = np.cumprod(np.arange(float(_TERMS)).clip(1))


class Exponentials:
    """exp(Q t) for each gap t, where Q has these (k, k) `rates` off its diagonal and rows that add to 0.

    Attributes:
        matrices: The (gaps, k, k) transition matrices.
    """

    def __init__(self, rates: Array, gaps: Array) -> None:
        k = len(rates)
        leaving = rates.sum(axis=1)
        self._speed = max(leaving.max(), 1e-12)
        self._jump = (rates + np.diag(self._speed - leaving)) / self._speed
        self._powers = np.empty((_TERMS, k, k))
        self._powers[0] = np.eye(k)
        for n in range(1, _TERMS):
            self._powers[n] = self._powers[n - 1] @ self._jump
        whole, fraction = np.divmod(gaps * self._speed, 1)
        self._weights = _poisson(fraction)
        self.matrices = np.tensordot(self._weights, self._powers, (0, 0))
        # For each binary digit: its matrix, the gaps that have it, and their product so far.
        self._levels: list[tuple[Array, Array, Array]] = []
        square = np.tensordot(_poisson(np.ones(1))[:, 0], self._powers, 1)
        while whole.any():
            whole, digit = np.divmod(whole, 2)
            chosen = np.flatnonzero(digit)
            before = self.matrices[chosen].reshape(-1, k)
            self.matrices[chosen] = (before @ square).reshape(-1, k, k)
            self._levels.append((square, chosen, before))
            square = square @ square
            square /= square.sum(axis=1, keepdims=True)

    def gradient(self, slopes: Array) -> Array:
        """The gradient in Q of the sum of `slopes * matrices`, by reverse differentiation."""
        k = len(self._jump)
        slopes = slopes.copy()
        of_square = np.zeros((k, k))
        for square, chosen, before in reversed(self._levels):
            after = slopes[chosen].reshape(-1, k)
            of_square = of_square @ square.T + square.T @ of_square + before.T @ after
            slopes[chosen] = (after @ square.T).reshape(-1, k, k)
        of_powers = (
            np.tensordot(self._weights, slopes, 1) + _poisson(np.ones(1))[:, None] * of_square
        )
        of_jump = np.zeros((k, k))
        for n in range(_TERMS - 1, 0, -1):
            of_jump += self._powers[n - 1].T @ of_powers[n]
            of_powers[n - 1] += of_powers[n] @ self._jump.T
        return np.asarray(of_jump / self._speed)


def _poisson(means: Array) -> Array:
    """The (terms, means) probabilities of the first counts."""
    weights = np.empty((_TERMS, len(means)))
    weights[0] = np.exp(-means)
    for n in range(1, _TERMS):
        np.multiply(weights[n - 1], means, out=weights[n])
    return np.asarray(weights / _FACTORIALS[:, None])
