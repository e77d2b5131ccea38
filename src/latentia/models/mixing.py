"""How likely each component is before a row's own cells are seen."""

from typing import Any

import numpy as np
import scipy

from latentia.data.batch import Batch, cached
from latentia.data.types import Array
from latentia.families.base import TINY
from latentia.families.design import LONGEST_STEP, MAX_TERMS, Design, newton_direction


class Proportions:
    """The same for every row. The parameters are the (k,) weights."""

    def __init__(self, size: int, *, fixed: bool = False) -> None:
        self.size, self.fixed = size, fixed
        self.n_parameters = 0 if fixed else size - 1
        self.row_cycles = 0.0

    def log_shares(self, params: Array, batch: Batch) -> Array:
        """(k, n), or something that broadcasts to it."""
        return np.log(params + TINY)[:, None]

    def statistics(self, params: Array, batch: Batch, posterior: Array) -> Any:
        """What the M-step needs besides the components' masses."""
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

    def to_coordinates(self, params: Array) -> Array:
        """Square roots, in which a weight that tends to zero does not run off."""
        return np.sqrt(params)

    def from_coordinates(self, vector: Array, like: Array) -> Array:
        return like if self.fixed else self.from_mass(vector**2)

    def reordered(self, params: Array, order: Array) -> Array:
        return params[order]

    def usual_shares(self, params: Array) -> Array:
        return params


class Logit(Proportions):
    """A multinomial logit in covariates. The parameters are (k, terms), with the first line zero."""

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

    def _matrix(self, batch: Batch) -> Array:
        return cached(batch, self._key, lambda batch: self.design.matrix(batch.X))

    def log_shares(self, params: Array, batch: Batch) -> Array:
        odds = params @ self._matrix(batch).T
        odds -= odds.max(axis=0)
        return np.asarray(odds - np.log(np.exp(odds).sum(axis=0)))

    def statistics(self, params: Array, batch: Batch, posterior: Array) -> tuple[Array, Array]:
        """The gradient of the bound in the free coefficients, and minus its Hessian."""
        matrix = self._matrix(batch)
        width = self.design.width
        chances = np.exp(self.log_shares(params, batch))[1:]
        expected = chances * batch.weights
        spread = (chances[:, None] * matrix.T).reshape(-1, len(batch))
        information = -(spread * batch.weights) @ spread.T
        for j, share in enumerate(expected * (1 - chances)):
            own = slice(j * width, (j + 1) * width)
            information[own, own] = (matrix.T * share) @ matrix
        return ((posterior[1:] - expected) @ matrix).ravel(), information

    def m_step(self, params: Array, mass: Array, stats: Any) -> Array:
        if self.fixed or self.size == 1:
            return params
        gradient, information = stats
        step = newton_direction(information, gradient, LONGEST_STEP)
        return params + np.concatenate([np.zeros(self.design.width), step]).reshape(params.shape)

    def from_mass(self, mass: Array) -> Array:
        params = np.zeros((self.size, self.design.width))
        lifted = mass + 1e-6 * mass.sum()  # an empty component must have finite odds
        params[:, -1] = np.log(lifted / lifted[0])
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

    def to_coordinates(self, params: Array) -> Array:
        return params.ravel()

    def from_coordinates(self, vector: Array, like: Array) -> Array:
        params = vector.reshape(like.shape)
        return like if self.fixed else params - params[0]

    def reordered(self, params: Array, order: Array) -> Array:
        return np.asarray(params[order] - params[order[0]])

    def usual_shares(self, params: Array) -> Array:
        """At the covariates' centre."""
        return np.asarray(scipy.special.softmax(params[:, -1]))
