"""Counts with more zeros than a Poisson has: with some probability, a cell is a structural zero."""

from typing import Any

import numpy as np
import scipy

from latentia.data.types import Array
from latentia.families.custom_family import Family, Values
from latentia.families.features import not_counts

_NEWTON_STEPS = 6


class ZeroInflatedPoisson(Family):
    parameters = {"rates": "positive", "zeros": "probability"}
    support = "a count: a whole number from 0"
    is_discrete = True

    def outside(self, x: Array) -> Array:
        return not_counts(x)

    def start(self, mean: Array, deviation: Array) -> Values:
        return {"rates": mean + 0.1, "zeros": 0.1}

    def log_density(self, x: Array, p: Any) -> Array:
        log_poisson_zero = np.log1p(-p.zeros) - p.rates
        logs = x * np.log(p.rates) + log_poisson_zero - scipy.special.gammaln(x + 1)
        return np.asarray(np.where(x > 0, logs, np.logaddexp(np.log(p.zeros), log_poisson_zero)))

    def statistics(self, x: Array, p: Any) -> Values:
        return {"count": x, "positive": x > 0}

    def m_step(self, means: Values, p: Any) -> Values:
        """Take the exact M-step: rate / (1 - exp(-rate)) equals the mean of the counts above zero."""
        mean, share = means["count"], means["positive"]
        rates = positive_mean = np.maximum(mean / np.maximum(share, 1e-300), 1 + 1e-9)
        for _ in range(_NEWTON_STEPS):
            rates = np.minimum(rates, 2 * (positive_mean - 1))
            rates = rates - (rates + positive_mean * np.expm1(-rates)) / (
                1 - positive_mean * np.exp(-rates)
            )
        has_excess = rates > mean
        return {
            "rates": np.where(has_excess & (share > 0), rates, mean),
            "zeros": np.where(has_excess, 1 - mean / rates, 0.0),
        }

    def moments(self, p: Any) -> tuple[Array, Array]:
        mean = (1 - p.zeros) * p.rates
        return mean, np.sqrt(mean * (1 + p.zeros * p.rates))

    def sample(self, p: Any, n: int, rng: np.random.Generator) -> Array:
        shape = n, len(p.rates)
        return np.asarray(rng.poisson(p.rates, shape) * (rng.random(shape) >= p.zeros))
