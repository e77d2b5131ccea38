"""The free directions of a model's parameters, and the score along them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy

from latentia.data.types import Array, Params
from latentia.engine.abilities import HasCoordinates

COORDINATE_STEP = 1e-4  # the step of a finite difference, in a unit-free coordinate
_SLOPE_STEP = 1e-6  # the same for the slope of a bound, which may bend sharply near a boundary
_KINK = 0.1  # a coordinate whose slopes ahead and behind differ by this much is at a boundary
_INDEPENDENT = 1e-3  # a coordinate is free if earlier ones cannot make this much of its move


class LocalCoordinates:
    """Local coordinates for the parameters near an optimum, with the redundant ones left out.

    Attributes:
        free: Unit vectors, one in each row, that change the parameters in independent directions.
        tangents: The direction in which each of those moves the coordinates, under the constraints.
        at_boundary: Unit vectors of the coordinates that are at a boundary, where they can go one way only.
    """

    def __init__(self, model: HasCoordinates, params: Params) -> None:
        self.model = model
        self.params = params
        self.centre: Array = model.to_coordinates(params)
        axes = np.eye(len(self.centre))
        here = self._constrained(0 * self.centre)
        ahead = (
            np.array([self._constrained(COORDINATE_STEP * axis) - here for axis in axes])
            / COORDINATE_STEP
        )
        behind = (
            np.array([here - self._constrained(-COORDINATE_STEP * axis) for axis in axes])
            / COORDINATE_STEP
        )
        is_kinked = np.abs(ahead - behind).max(axis=1) > _KINK
        slopes = (ahead + behind)[~is_kinked][:, ~is_kinked] / 2
        self.at_boundary = axes[is_kinked]
        independent = _independent_rows(slopes)
        self.free = axes[~is_kinked][independent]
        self.tangents = slopes[independent] @ axes[~is_kinked]

    def at(self, move: Array) -> Params:
        """The parameters at this offset from the optimum."""
        return self.model.from_coordinates(self.centre + move, self.params)

    def _constrained(self, move: Array) -> Array:
        """The coordinates at which a move ends, once the model's constraints are applied."""
        return np.asarray(self.model.to_coordinates(self.at(move)))


def _independent_rows(rows: Array) -> Array:
    """The indices of a largest set of linearly independent rows, by pivoted QR."""
    if not rows.size:
        return np.arange(0)
    triangle, order = scipy.linalg.qr(rows.T, mode="r", pivoting=True)
    rank = (np.abs(np.diag(triangle)) > _INDEPENDENT).sum()
    return np.sort(order[:rank])


def slopes_along(
    coordinates: HasCoordinates, params: Params, function: Callable[[Any], float], positions: Array
) -> Array:
    """The slopes of a function of the parameters in some of their coordinates, by central differences."""
    centre = coordinates.to_coordinates(params)
    slopes = np.empty(len(positions))
    for i, position in enumerate(positions):
        move = _SLOPE_STEP * (np.arange(len(centre)) == position)
        ahead, behind = (
            function(coordinates.from_coordinates(centre + side, params)) for side in (move, -move)
        )
        slopes[i] = (ahead - behind) / (2 * _SLOPE_STEP)
    return slopes
