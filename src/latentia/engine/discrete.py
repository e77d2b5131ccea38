"""Models whose hidden variable has finitely many values, and their evidence lower bound."""

from abc import ABC, abstractmethod
from typing import Any, Generic, NamedTuple

import numpy as np
import scipy

from latentia.data.batch import Batch
from latentia.data.custom_model import as_batch
from latentia.data.types import Array
from latentia.engine.model import Params, Stats


class DiscreteModel(ABC, Generic[Params, Stats]):
    """A base class that derives the E-step from the joint density and the statistics.

    Set the class attribute `hard = True` to give each row wholly to its likeliest value.
    """

    hard = False

    @abstractmethod
    def initialize(self, sample: Batch, rng: np.random.Generator) -> Params:
        """Starting parameters, computed from the table, or from a sample if it is not in memory."""

    @abstractmethod
    def log_joint(self, params: Params, X: Array) -> Array:
        """log p(x, z) for each row and each value of z: shape (n, k)."""

    @abstractmethod
    def statistics(self, X: Array, q: Array) -> Stats:
        """Sums over rows under the (n, k) posterior `q`, which carries the row weights."""

    @abstractmethod
    def m_step(self, params: Params, stats: Stats) -> Params:
        """Parameters that raise the evidence lower bound, given the statistics of all the rows."""

    def e_step(self, params: Params, batch: Batch) -> tuple[Stats, float]:
        """The batch's statistics under the posterior, and its weighted objective."""
        # Transposed, because NumPy is slow along a short axis.
        joint = np.array(_log_joint(self, params, batch).T, order="C")
        top = joint.max(axis=0)
        if self.hard:
            q = (np.arange(len(joint))[:, None] == joint.argmax(axis=0)) * batch.weights
            scores = top
        else:
            with np.errstate(invalid="ignore"):  # an impossible row shows in the objective
                q = np.exp(np.subtract(joint, top, out=joint), out=joint)
            mass = q.sum(axis=0)
            q *= batch.weights / mass
            scores = top + np.log(mass)
        return self.statistics(batch.X, q.T), float(batch.weights @ scores)


def _log_joint(model: DiscreteModel[Any, Any], params: Any, batch: Batch) -> Array:
    joint = np.asarray(model.log_joint(params, batch.X), np.float64)
    if joint.ndim != 2 or len(joint) != len(batch):
        raise ValueError(f"log_joint returned shape {joint.shape}; it must be ({len(batch)}, k)")
    return joint


def posterior(model: DiscreteModel[Any, Any], params: Any, batch: Batch) -> Array:
    """The (n, k) posterior probabilities, in the order of the user's table."""
    return np.asarray(
        scipy.special.softmax(_log_joint(model, params, batch), axis=1)[batch.rows.argsort()]
    )


class Bound(NamedTuple):
    """The terms of `elbo` + `kl` = `log_likelihood`, each a weighted total over the rows.

    Attributes:
        elbo: The evidence lower bound.
        kl: The divergence from q to the posterior.
        log_likelihood: The log-likelihood of the parameters, which does not depend on q.
    """

    elbo: float
    kl: float
    log_likelihood: float


def elbo(model: DiscreteModel[Params, Any], params: Params, X: Any, q: Any) -> Bound:
    """The evidence lower bound at `params` for any distributions over the hidden variable.

    Args:
        model: A `DiscreteModel`.
        params: Its parameters.
        X: A table, or a `Batch` with weights.
        q: (n, k) probabilities, which add up to 1 in each row.

    Returns:
        The bound, the divergence from q to the posterior, and the log-likelihood.

    Examples:
        >>> class Coins(lt.DiscreteModel):
        ...     initialize = statistics = m_step = None  # the bound needs none of them
        ...     def log_joint(self, heads, X):
        ...         return np.log(0.5 * np.where(X == 1, heads, 1 - heads))
        >>> bound = lt.elbo(Coins(), np.array([0.2, 0.8]), [[1]], q=[[0.5, 0.5]])
        >>> round(bound.elbo, 3), round(bound.kl, 3), round(bound.log_likelihood, 3)
        (-0.916, 0.223, -0.693)
    """
    batch = as_batch(X)
    q = np.asarray(q, np.float64)
    joint = _log_joint(model, params, batch)
    if q.shape != joint.shape:
        raise ValueError(f"q has shape {q.shape}, but the model's log joint has {joint.shape}")
    if not (q >= 0).all() or not np.allclose(q.sum(axis=1), 1):
        raise ValueError("each row of q must hold probabilities that add up to 1")
    counted = batch.weights > 0
    q = q[counted]
    joint = joint[counted]
    weights = batch.weights[counted]
    scores = scipy.special.logsumexp(joint, axis=1)
    masked_joint = np.where(q > 0, joint, 0.0)  # 0 log 0 is 0
    bound = (q * masked_joint - scipy.special.xlogy(q, q)).sum(axis=1)
    divergence = (scipy.special.xlogy(q, q) - q * (masked_joint - scores[:, None])).sum(axis=1)
    return Bound(float(weights @ bound), float(weights @ divergence), float(weights @ scores))
