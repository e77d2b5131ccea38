"""A logistic regression in which each person has an intercept of their own."""

import numpy as np
from scipy.special import expit

import latentia as lt


class MixedLogistic(lt.JointModel):
    """The columns are an outcome of 0 or 1, and then the predictors."""

    hidden = lt.Normal(1)
    parameters = {"intercept": "real", "slopes": "real", "sigma": "positive"}

    def start(self, X, rng):
        return {"intercept": 0.0, "slopes": np.zeros(X.shape[1] - 1), "sigma": 1.0}

    def log_density(self, X, z, p):
        log_odds = p.intercept + X[:, 1:] @ p.slopes + p.sigma * z[:, 0]
        return np.log(expit((2 * X[:, 0] - 1) * log_odds))


def simulate(rng, n_persons=200):
    person = np.arange(n_persons).repeat(10)
    x = rng.normal(size=(len(person), 3))
    log_odds = -0.5 + x @ [1, -0.5, 0.25] + rng.normal(0, 1.2, n_persons)[person]
    return np.column_stack([rng.random(len(person)) < expit(log_odds), x]), person


if __name__ == "__main__":
    X, groups = simulate(np.random.default_rng(0))
    result = lt.em(MixedLogistic(), X, groups=groups, random_state=0)
    print(lt.summary(result, errors=lt.standard_errors(result, X, groups=groups)))
