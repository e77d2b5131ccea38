"""A mixture of two negative binomial regressions."""

import numpy as np
from scipy.stats import nbinom

import latentia as lt


class CountRegressions(lt.JointModel):
    """The columns are a count and its predictor."""

    hidden = lt.Classes(2)
    parameters = {"intercepts": "real", "slopes": "real", "sizes": "positive"}

    def start(self, X, rng):
        intercepts = np.log(X[:, 0].mean()) + rng.normal(size=2)
        return {"intercepts": intercepts, "slopes": np.zeros(2), "sizes": np.ones(2)}

    def log_density(self, X, z, p):
        mean, size = np.exp(p.intercepts[z] + p.slopes[z] * X[:, 1]), p.sizes[z]
        return nbinom.logpmf(X[:, 0], size, size / (size + mean))


def simulate(rng, n=600):
    x, is_heavy = rng.normal(size=n), rng.random(n) < 0.4
    mean = np.exp(np.where(is_heavy, 3 - 0.4 * x, 0.8 + 0.6 * x))
    return np.column_stack([rng.negative_binomial(5, 5 / (5 + mean)), x]), None


if __name__ == "__main__":
    X, groups = simulate(np.random.default_rng(0))
    result = lt.em(CountRegressions(), X, groups=groups, random_state=0)
    print(lt.summary(result, errors=lt.standard_errors(result, X, groups=groups)))
