"""Times until an event, which may be censored. Both families work on the times' logarithms."""

from typing import Any

import numpy as np
import scipy

from latentia.data.types import Array
from latentia.families.custom_family import Family, Values

_MIN_SIGMA = 1e-5  # the least standard deviation of the log times
_ROOT_TWO_PI = np.sqrt(2 * np.pi)


def hazard(z: Array) -> Array:
    """Return the standard normal's hazard at z, which is also its mean given that it is above z."""
    return np.asarray(np.sqrt(2 / np.pi) / scipy.special.erfcx(z / np.sqrt(2)))


class _Lifetime(Family):
    support = "a time above 0"

    def outside(self, x: Array) -> Array:
        return x <= 0

    def prepare(self, x: Array) -> Array:
        return np.log(x)


class Weibull(_Lifetime):
    parameters = {"shapes": "positive", "scales": "scale"}

    def start(self, mean: Array, deviation: Array) -> Values:
        return {"scales": mean, "shapes": np.minimum(mean / deviation, 100.0)}

    def log_survival(self, x: Array, p: Any) -> Array:
        return np.asarray(-np.exp(p.shapes * (x - np.log(p.scales))))

    def log_density(self, x: Array, p: Any) -> Array:
        z = p.shapes * (x - np.log(p.scales))
        return np.asarray(z - np.exp(z) - x + np.log(p.shapes))

    def moments(self, p: Any) -> tuple[Array, Array]:
        first, second = (scipy.special.gammaln(1 + power / p.shapes) for power in (1, 2))
        mean = p.scales * np.exp(first)
        return mean, mean * np.sqrt(np.abs(np.expm1(second - 2 * first)))

    def sample(self, p: Any, n: int, rng: np.random.Generator) -> Array:
        return np.asarray(np.maximum(p.scales * rng.weibull(p.shapes, (n, len(p.shapes))), 1e-300))

    def has_collapsed(self, p: Any) -> bool:
        return bool(p.shapes.max() > 0.01 / _MIN_SIGMA)


class Lognormal(_Lifetime):
    parameters = {"medians": "scale", "sigmas": "positive"}

    def start(self, mean: Array, deviation: Array) -> Values:
        return {"medians": mean}

    def log_survival(self, x: Array, p: Any) -> Array:
        return np.asarray(scipy.special.log_ndtr((np.log(p.medians) - x) / p.sigmas))

    def log_density(self, x: Array, p: Any) -> Array:
        z = (x - np.log(p.medians)) / p.sigmas
        return np.asarray(-z * z / 2 - x - np.log(_ROOT_TWO_PI * p.sigmas))

    def statistics(self, x: Array, p: Any) -> Values:
        return {"log": x, "square": x * x}

    def censored_statistics(self, x: Array, p: Any) -> Values:
        centre = np.log(p.medians)
        shift = p.sigmas * hazard((x - centre) / p.sigmas)
        return {"log": centre + shift, "square": centre**2 + p.sigmas**2 + shift * (x + centre)}

    def m_step(self, means: Values, p: Any) -> Values:
        variances = np.maximum(means["square"] - means["log"] ** 2, _MIN_SIGMA**2)
        return {"medians": np.exp(means["log"]), "sigmas": np.sqrt(variances)}

    def moments(self, p: Any) -> tuple[Array, Array]:
        mean = p.medians * np.exp(p.sigmas**2 / 2)
        return mean, mean * np.sqrt(np.expm1(p.sigmas**2))

    def sample(self, p: Any, n: int, rng: np.random.Generator) -> Array:
        return rng.lognormal(np.log(p.medians), p.sigmas, (n, len(p.sigmas)))

    def has_collapsed(self, p: Any) -> bool:
        return bool(p.sigmas.min() < 1.5 * _MIN_SIGMA)
