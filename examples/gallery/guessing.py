"""Test items that can be answered correctly by guessing: the three-parameter logistic model."""

import numpy as np
from scipy.special import expit

import latentia as lt


class Guessing(lt.JointModel):
    """A row is a person, with 1 for each item that they got right. The items share the chance of a guess."""

    hidden = lt.Normal(1)
    parameters = {"slopes": "real", "intercepts": "real", "guess": "probability"}

    def start(self, X, rng):
        return {"slopes": np.ones(X.shape[1]), "intercepts": np.zeros(X.shape[1]), "guess": 0.1}

    def log_density(self, X, z, p):
        wrong = (1 - p.guess) * expit(-p.slopes * z - p.intercepts)
        return np.log(np.abs(X - wrong)).sum(axis=1)


def simulate(rng, n_persons=1000):
    knows = expit(
        rng.normal(size=(n_persons, 1)) * [1.5, 2, 1, 2.5, 1.5, 2] + np.linspace(-2, 1.5, 6)
    )
    return (rng.random(knows.shape) < 0.2 + 0.8 * knows).astype(float), None


if __name__ == "__main__":
    X, groups = simulate(np.random.default_rng(0))
    result = lt.em(Guessing(), X, groups=groups, random_state=0)
    print(lt.summary(result, errors=lt.standard_errors(result, X, groups=groups)))
