"""Small models, written as a user would write them."""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln
from support import groups

import latentia as lt


class Linkage:
    """Four cells with chances 1/2 + t/4, (1 - t)/4, (1 - t)/4 and t/4; the first hides two."""

    def initialize(self, sample, rng):
        return rng.uniform(0.1, 0.9)

    def e_step(self, t, batch):
        counts = np.bincount(batch.X[:, 0].astype(int), batch.weights, 4)
        stats = counts[0] * t / (2 + t) + counts[3], counts[1] + counts[2]
        return stats, counts @ np.log(np.array([2 + t, 1 - t, 1 - t, t]) / 4)

    def m_step(self, t, stats):
        return stats[0] / (stats[0] + stats[1])


# Dempster, Laird and Rubin (1977).
ANIMALS = lt.Batch(np.arange(4)[:, None], np.array([125, 18, 20, 34]))


class Rates(NamedTuple):
    shares: np.ndarray
    rates: np.ndarray


class Poissons(lt.DiscreteModel):
    def initialize(self, sample, rng):
        return Rates(np.full(2, 0.5), rng.uniform(0.5, 4, 2))

    def log_joint(self, params, X):
        return np.log(params.shares) + X * np.log(params.rates) - params.rates - gammaln(X + 1)

    def statistics(self, X, q):
        return q.sum(axis=0), X[:, 0] @ q

    def m_step(self, params, stats):
        return Rates(stats[0] / stats[0].sum(), stats[1] / stats[0])


# Days with 0 to 9 death notices (Hasselblad, 1969). Plain EM needs over a thousand steps.
NOTICES = lt.Batch(np.arange(10)[:, None], np.array([162, 267, 271, 185, 111, 61, 27, 8, 3, 1]))
NOTICES_START = Rates(np.array([0.3, 0.7]), np.array([1.0, 2.5]))
NOTICES_BEST = -1989.94586


class Means(lt.DiscreteModel):
    """k equally likely normal groups of variance 1."""

    def __init__(self, k=2):
        self.k = k

    def initialize(self, sample, rng):
        return sample.X[rng.choice(len(sample), self.k, replace=False)]

    def log_joint(self, means, X):
        squares = ((X[:, None] - means) ** 2).sum(axis=2)
        return -(squares + X.shape[1] * np.log(2 * np.pi)) / 2 - np.log(self.k)

    def statistics(self, X, q):
        return q.sum(axis=0), q.T @ X

    def m_step(self, means, stats):
        return stats[1] / stats[0][:, None]


class HardMeans(Means):
    hard = True

    def m_step(self, means, stats):
        mass = stats[0][:, None]
        return np.divide(stats[1], mass, out=means.copy(), where=mass > 0)


def two_groups(size=100):
    return groups([[0, 0], [3, 1]], size)[0]


def offering(model, **methods):
    """The model with methods added or replaced. They take no `self`."""
    vars(model).update(methods)
    return model
