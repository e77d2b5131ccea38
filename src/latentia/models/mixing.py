"""Mixing weights: the probability of each component before a row's cells are seen."""

from typing import Any

import numpy as np
import scipy

from latentia.data.batch import Batch, cached
from latentia.data.types import Array
from latentia.families.base import TINY, root_score
from latentia.families.design import LONGEST_STEP, MAX_TERMS, Design, newton_direction


class Proportions:
    """Mixing weights that are the same for every row. The parameters are the (k,) weights."""

    def __init__(self, size: int, *, fixed: bool = False) -> None:
        self.size = size
        self.fixed = fixed
        self.n_parameters = 0 if fixed else size - 1
        self.row_cycles = 0.0

    def log_shares(self, params: Array, batch: Batch) -> Array:
        """The log mixing weights, in a shape that broadcasts to (k, n)."""
        return np.log(params + TINY)[:, None]

    def statistics(self, params: Array, batch: Batch, posterior: Array) -> Any:
        """The statistics that the M-step needs besides the components' masses."""
        return None

    def m_step(self, params: Array, mass: Array, stats: Any) -> Array:
        return params if self.fixed else self.from_mass(mass)

    def from_mass(self, mass: Array) -> Array:
        return mass / sum(mass.tolist())

    def recentre(self, stats: Any, about: Array, params: Array) -> Any:
        return stats

    def shorten(self, params: Array, proposal: Array, fraction: float) -> Array:
        return proposal

    def bound(self, params: Array, about: Array, mass: Array, stats: Any) -> float:
        return float(mass @ np.log(params + TINY))

    def score(self, params: Array, mass: Array, stats: Any) -> Array:
        return root_score(mass, mass.sum(), params)

    def to_coordinates(self, params: Array) -> Array:
        """The square roots of the weights, which stay finite as a weight tends to zero."""
        return np.sqrt(params)

    def from_coordinates(self, vector: Array, like: Array) -> Array:
        return like if self.fixed else self.from_mass(vector**2)

    def reordered(self, params: Array, order: Array) -> Array:
        return params[order]

    def usual_shares(self, params: Array) -> Array:
        return params


class Logit(Proportions):
    """Mixing weights from a multinomial logit in covariates.

    The parameters are (k, terms) coefficients, and those of the first component are zero.
    """

    def __init__(self, size: int, design: Design, *, fixed: bool = False) -> None:
        super().__init__(size, fixed=fixed)
        self.design = design
        self.n_parameters *= design.width
        self._key = "design", design.names, design.centre.tobytes(), design.basis.tobytes()
        self.row_cycles = 40.0 * size + (size * design.width) ** 2 / 4
        if self.n_parameters > MAX_TERMS:
            raise ValueError(
                f"the covariates need {self.n_parameters:,} coefficients, and the limit is "
                f"{MAX_TERMS:,}; use fewer groups, covariates or levels"
            )

    def _design_matrix(self, batch: Batch) -> Array:
        return cached(batch, self._key, lambda batch: self.design.matrix(batch.X))

    def log_shares(self, params: Array, batch: Batch) -> Array:
        log_odds = params @ self._design_matrix(batch).T
        log_odds -= log_odds.max(axis=0)
        return np.asarray(log_odds - np.log(np.exp(log_odds).sum(axis=0)))

    def statistics(self, params: Array, batch: Batch, posterior: Array) -> tuple[Array, Array]:
        """The gradient of the bound in the free coefficients, and minus its Hessian."""
        matrix = self._design_matrix(batch)
        width = self.design.width
        probabilities = np.exp(self.log_shares(params, batch))[1:]
        expected = probabilities * batch.weights
        scaled_terms = (probabilities[:, None] * matrix.T).reshape(-1, len(batch))
        information = -(scaled_terms * batch.weights) @ scaled_terms.T
        for j, variance in enumerate(expected * (1 - probabilities)):
            block = slice(j * width, (j + 1) * width)
            information[block, block] = (matrix.T * variance) @ matrix
        return ((posterior[1:] - expected) @ matrix).ravel(), information

    def m_step(self, params: Array, mass: Array, stats: Any) -> Array:
        if self.fixed or self.size == 1:
            return params
        gradient, information = stats
        step = newton_direction(information, gradient, LONGEST_STEP)
        return params + np.concatenate([np.zeros(self.design.width), step]).reshape(params.shape)

    def from_mass(self, mass: Array) -> Array:
        params = np.zeros((self.size, self.design.width))
        padded = mass + 1e-6 * mass.sum()  # an empty component must have finite log odds
        params[:, -1] = np.log(padded / padded[0])
        return params

    def recentre(self, stats: Any, about: Array, params: Array) -> Any:
        gradient, information = stats
        return gradient - information @ (params - about)[1:].ravel(), information

    def shorten(self, params: Array, proposal: Array, fraction: float) -> Array:
        return np.asarray(params + fraction * (proposal - params))

    def bound(self, params: Array, about: Array, mass: Array, stats: Any) -> float:
        gradient, information = stats
        step = (params - about)[1:].ravel()
        return float(step @ (gradient - information @ step / 2))

    def score(self, params: Array, mass: Array, stats: Any) -> Array:
        return np.append(np.zeros(self.design.width), stats[0])

    def to_coordinates(self, params: Array) -> Array:
        return params.ravel()

    def from_coordinates(self, vector: Array, like: Array) -> Array:
        params = vector.reshape(like.shape)
        return like if self.fixed else params - params[0]

    def reordered(self, params: Array, order: Array) -> Array:
        return np.asarray(params[order] - params[order[0]])

    def usual_shares(self, params: Array) -> Array:
        """The mixing weights at the covariates' centre."""
        return np.asarray(scipy.special.softmax(params[:, -1]))
