"""A mixture of two Gaussians, seen through errors of measurement whose sizes are known."""

import numpy as np
from scipy.stats import norm

import latentia as lt


class KnownErrors(lt.JointModel):
    """The columns are a measurement and its standard error."""

    hidden = lt.Classes(2)
    parameters = {"means": "real", "spreads": "positive"}

    def start(self, X, rng):
        return {"means": rng.choice(X[:, 0], 2), "spreads": np.full(2, X[:, 0].std())}

    def log_density(self, X, z, p):
        return norm.logpdf(X[:, 0], p.means[z], np.hypot(p.spreads[z], X[:, 1]))


def simulate(rng, n=800):
    true = np.where(rng.random(n) < 0.3, rng.normal(4, 0.5, n), rng.normal(0, 1, n))
    errors = rng.uniform(0.2, 1.5, n)
    return np.column_stack([rng.normal(true, errors), errors]), None


if __name__ == "__main__":
    X, groups = simulate(np.random.default_rng(0))
    result = lt.em(KnownErrors(), X, groups=groups, random_state=0)
    print(lt.summary(result, errors=lt.standard_errors(result, X, groups=groups)))
