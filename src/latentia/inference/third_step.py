"""Models for the third step: how the true classes relate to other variables, given the assigned ones.

`table` is the joint distribution of the true class (rows) and the assigned one (columns). Each
relation is fitted by EM, and gives each row's estimating equations, from which its errors follow.
"""

from abc import abstractmethod

import numpy as np
import scipy

from latentia.data.batch import Batch
from latentia.data.types import Array
from latentia.engine.abilities import HasHints, Shortens
from latentia.engine.model import Cost, Hints
from latentia.families.base import TINY
from latentia.families.design import LONGEST_STEP, newton_direction

ASSIGNED = "assigned"  # the key in `Batch.per_row` of the (n, k) assignments to the classes


class Relation(Shortens, HasHints):
    """A model of how the true classes relate to the columns of X. The BCH method weights rows by
    the inverse of the classification errors.

    Maximum likelihood models those errors.
    """

    engine_hints = Hints(Cost(row=300.0), rounding=1e-12)

    def __init__(self, table: Array, *, is_bch: bool) -> None:
        self.shares = table.sum(axis=1)
        self.is_bch = is_bch
        self.misclassification = table / self.shares[:, None]  # P(assigned class | true class)

    @abstractmethod
    def initialize(self, sample: Batch, rng: np.random.Generator | None = None) -> Array: ...

    @abstractmethod
    def log_joint(self, params: Array, X: Array) -> Array:
        """The (k, n) log-likelihood of each row, if its true class were known to be each of the k."""

    @abstractmethod
    def statistics(self, params: Array, batch: Batch, posterior: Array) -> tuple[Array, Array]: ...

    @abstractmethod
    def m_step(self, params: Array, stats: tuple[Array, Array]) -> Array: ...

    @abstractmethod
    def equations(self, params: Array, batch: Batch) -> Array:
        """Each row's estimating equations, as (parameters, n).

        Their weighted sum is zero at the estimate.
        """

    def posterior(self, params: Array, batch: Batch) -> tuple[Array, Array]:
        """The (k, n) posterior of the true classes, or the BCH weights; and each row's objective."""
        joint = self.log_joint(params, batch.X)
        assigned = batch.per_row[ASSIGNED].T
        if self.is_bch:
            weights = np.linalg.inv(self.misclassification).T @ assigned
            return weights, (weights * joint).sum(axis=0)
        largest = joint.max(axis=0)
        likelihoods = np.exp(joint - largest)
        totals = self.misclassification.T @ likelihoods + TINY
        return likelihoods * (self.misclassification @ (assigned / totals)), largest + (
            assigned * np.log(totals)
        ).sum(axis=0)

    def e_step(self, params: Array, batch: Batch) -> tuple[tuple[Array, Array], float]:
        posterior, scores = self.posterior(params, batch)
        return self.statistics(params, batch, posterior * batch.weights), float(
            scores @ batch.weights
        )

    def shorten(self, params: Array, proposal: Array, fraction: float) -> Array:
        return np.asarray(params + fraction * (proposal - params))


class Means(Relation):
    """The (k, m) means of the columns of X in each class. BCH needs no more of an outcome."""

    def initialize(self, sample: Batch, rng: np.random.Generator | None = None) -> Array:
        assigned = sample.per_row[ASSIGNED].T * sample.weights
        smoothed = 0.9 * assigned + 0.1 * assigned.mean(axis=0)
        return np.asarray(smoothed @ sample.X / smoothed.sum(axis=1, keepdims=True))

    def log_joint(self, params: Array, X: Array) -> Array:
        return np.asarray(params @ X.T - (params**2).sum(axis=1, keepdims=True) / 2)

    def statistics(self, params: Array, batch: Batch, posterior: Array) -> tuple[Array, Array]:
        return posterior @ batch.X, posterior.sum(axis=1, keepdims=True)

    def m_step(self, params: Array, stats: tuple[Array, Array]) -> Array:
        if stats[1].min() <= 0:
            raise ValueError("a class has too few rows with the outcome")
        return np.asarray(stats[0] / stats[1])

    def equations(self, params: Array, batch: Batch) -> Array:
        posterior = self.posterior(params, batch)[0]
        return np.asarray(
            (posterior[:, None] * (batch.X.T - params[:, :, None])).reshape(params.size, -1)
        )


class Categories(Means):
    """The shares of a categorical outcome in each class. X has an indicator for each level."""

    def log_joint(self, params: Array, X: Array) -> Array:
        return np.asarray(np.log(np.maximum(params, TINY) * self.shares[:, None]) @ X.T)


class Normal(Means):
    """A normal outcome in each class. X holds the standardized outcome and its square."""

    MIN_VARIANCE = 1e-6  # the least variance; a class that reaches it has collapsed onto one value

    @staticmethod
    def variances(params: Array) -> Array:
        return np.asarray(params[:, 1] - params[:, 0] ** 2)

    def log_joint(self, params: Array, X: Array) -> Array:
        variances = np.maximum(self.variances(params), self.MIN_VARIANCE)[:, None]
        squares = (X[:, 0] - params[:, :1]) ** 2 / variances
        return np.asarray(np.log(self.shares)[:, None] - (squares + np.log(variances)) / 2)


class MultinomialLogit(Relation):
    """A multinomial logistic regression of the class on X.

    The first class is the reference, and has no parameters.
    """

    def initialize(self, sample: Batch, rng: np.random.Generator | None = None) -> Array:
        params = np.zeros((len(self.shares) - 1, sample.X.shape[1]))
        params[:, -1] = np.log(self.shares[1:] / self.shares[0])
        return params

    def log_joint(self, params: Array, X: Array) -> Array:
        logits = np.vstack([np.zeros(len(X)), params @ X.T])
        logits -= logits.max(axis=0)
        return np.asarray(logits - np.log(np.exp(logits).sum(axis=0)))

    def statistics(self, params: Array, batch: Batch, posterior: Array) -> tuple[Array, Array]:
        """The gradient and the information matrix, for a Newton step."""
        X = batch.X
        probabilities = np.exp(self.log_joint(params, batch.X))[1:]
        scaled_rows = (probabilities[:, None] * X.T).reshape(params.size, -1)
        diagonal_blocks = scipy.linalg.block_diag(
            *((X.T * (p * batch.weights)) @ X for p in probabilities)
        )
        gradient = (posterior[1:] - probabilities * batch.weights) @ X
        return gradient.ravel(), diagonal_blocks - (scaled_rows * batch.weights) @ scaled_rows.T

    def m_step(self, params: Array, stats: tuple[Array, Array]) -> Array:
        return params + newton_direction(stats[1], stats[0], LONGEST_STEP).reshape(params.shape)

    def equations(self, params: Array, batch: Batch) -> Array:
        residuals = self.posterior(params, batch)[0] - np.exp(self.log_joint(params, batch.X))
        return np.asarray((residuals[1:, None] * batch.X.T).reshape(params.size, -1))
