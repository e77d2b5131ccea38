"""Directions: the von Mises-Fisher distribution, as a density on the sphere's surface."""

import math
from typing import Any

import numpy as np
import scipy

from latentia.data.types import Array
from latentia.families.custom_family import Family, Values

_MIN_CONCENTRATION, _MAX_CONCENTRATION = 1e-3, 1e8
_HIGH_ORDER = 50  # from here a Bessel function may underflow, and Debye's series is good to 1e-11
_DEBYE = (  # the polynomials u(t) / t**j in t squared, and their divisors (DLMF 10.41.10)
    ((3, -5), 24),
    ((81, -462, 385), 1152),
    ((30375, -369603, 765765, -425425), 414720),
    ((4465125, -94121676, 349922430, -446185740, 185910725), 39813120),
)
_ROUNDS = 8  # of correcting the concentration in an M-step


def log_bessel(order: float, x: float) -> float:
    """Return log I(order, x) - x, where I is the modified Bessel function of the first kind."""
    if order < _HIGH_ORDER:
        return math.log(scipy.special.ive(order, x))
    root = math.hypot(order, x)
    square = (order / root) ** 2
    series = sum(
        sum(c * square**i for i, c in enumerate(terms)) / (divisor * root**j)
        for j, (terms, divisor) in enumerate(_DEBYE, 1)
    )
    exponent = order**2 / (root + x) - order * math.asinh(order / x)
    return exponent - math.log(2 * math.pi * root) / 2 + math.log1p(series)


def _bounded(concentration: float) -> float:
    return min(max(float(concentration), _MIN_CONCENTRATION), _MAX_CONCENTRATION)


def _mean_length(d: int, concentration: float) -> float:
    """Return the length of the distribution's mean vector in d dimensions."""
    return math.exp(log_bessel(d / 2, concentration) - log_bessel(d / 2 - 1, concentration))


def _approximate_concentration(d: int, length: float) -> float:
    """Approximate the concentration whose mean has this length (Banerjee and others, 2005)."""
    return _bounded(length * (d - length**2) / max(1 - length**2, 1e-300))


class VonMisesFisher(Family):
    parameters = {"directions": "direction", "concentrations": "positive"}
    support = "part of a direction (its whole row is zero)"
    takes_rows = True

    def outside(self, x: Array) -> Array:
        if x.shape[1] < 2:
            raise ValueError("a direction needs two columns or more")
        return np.broadcast_to(~x.any(axis=1, keepdims=True), x.shape)

    def prepare(self, x: Array) -> Array:
        return np.asarray(x / (np.linalg.norm(x, axis=1, keepdims=True) + 1e-300))

    def log_density(self, x: Array, p: Any) -> Array:
        half = len(p.directions) / 2
        kappa = _bounded(p.concentrations)
        peak = (
            (half - 1) * math.log(kappa)
            - half * math.log(2 * math.pi)
            - log_bessel(half - 1, kappa)
        )
        return np.asarray(peak + kappa * (x @ p.directions - 1))

    def statistics(self, x: Array, p: Any) -> Values:
        return {"row": x}

    def m_step(self, means: Values, p: Any) -> Values:
        d = len(means["row"])
        length = float(np.linalg.norm(means["row"]))
        if math.isnan(length):
            return {}
        kappa = approximate = _approximate_concentration(d, length)
        for _ in range(
            _ROUNDS
        ):  # the approximation's error changes slowly, so it can be divided out
            kappa = _bounded(
                kappa * approximate / _approximate_concentration(d, _mean_length(d, kappa))
            )
        return {"directions": means["row"], "concentrations": kappa}

    def bound(self, means: Values, p: Any) -> Any:
        return self.log_density(means["row"], p)

    def moments(self, p: Any) -> tuple[Array, Array]:
        d = len(p.directions)
        kappa = _bounded(p.concentrations)
        length = _mean_length(d, kappa)
        across = length / kappa
        along = max(0.0, 1 - length**2 - (d - 1) * across)
        return length * p.directions, np.sqrt(across + (along - across) * p.directions**2)

    def sample(self, p: Any, n: int, rng: np.random.Generator) -> Array:
        return np.asarray(
            scipy.stats.vonmises_fisher(p.directions, float(p.concentrations)).rvs(n, rng)
        )

    def has_collapsed(self, p: Any) -> bool:
        return bool(p.concentrations > 0.9 * _MAX_CONCENTRATION)
