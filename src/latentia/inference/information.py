"""The observed information of any model that has coordinates and a bound.

By Fisher's identity, the score at some parameters is the slope of the bound that their own E-step
gives. So one pass gives a whole score, and differences of scores give the information.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

from latentia.data.types import Array
from latentia.engine.climb import Climb

NUDGE = 1e-4  # in a unit-free coordinate
_STEP = 4e-4  # of a row's own standard error; it balances rounding against curvature
_LONGEST = 3e-3  # in a coordinate, however little the data says of it
_INNER = 8  # times shorter: the step for the bound's slope, which must not reach a zero probability
_FLAT = 1e-5  # of the complete data's information: less is within the error of the differences


class Chart:
    """The parameters near an optimum, by as few of their coordinates as reach all of them.

    Attributes:
        free: Coordinates that move the parameters in independent directions.
        held: Coordinates at a boundary, where they can move one way only.
    """

    def __init__(self, model: Any, params: Any) -> None:
        self.model, self.params, self.centre = model, params, model.to_coordinates(params)
        every = range(len(self.centre))
        ahead, behind = (
            np.array([self._slope({i: step}) / step for i in every]) for step in (NUDGE, -NUDGE)
        )
        is_held = np.abs(ahead - behind).max(axis=1) > 0.1
        self.held, smooth = np.flatnonzero(is_held), np.flatnonzero(~is_held)
        self.free = smooth[:0]
        if smooth.size:
            triangle, order = scipy.linalg.qr(
                (ahead + behind)[smooth].T / 2, mode="r", pivoting=True
            )
            self.free = np.sort(smooth[order[: (np.abs(np.diag(triangle)) > 1e-3).sum()]])

    def at(self, *moves: dict[int, float]) -> Any:
        vector = self.centre.copy()
        for move in moves:
            for i, step in move.items():
                vector[i] += step
        return self.model.from_coordinates(vector, self.params)

    def _slope(self, move: dict[int, float]) -> Array:
        return np.asarray(self.model.to_coordinates(self.at(move)) - self.centre)


class Spread(NamedTuple):
    """In units of `steps`, one for each free coordinate."""

    steps: Array
    root: Array  # its product with its transpose is the covariance, where there is one
    flat: Array  # unit directions in which the likelihood does not fall


def spread_of(chart: Chart, climb: Climb) -> Spread:
    model, (about, stats, _), free = chart.model, climb.point, chart.free.tolist()
    top = model.bound(about, about, stats)
    falls = [
        2 * top - sum(model.bound(chart.at({i: s}), about, stats) for s in (NUDGE, -NUDGE))
        for i in free
    ]
    scales = 1 / np.sqrt(np.maximum(np.array(falls) / NUDGE**2, climb.nat))
    steps = np.minimum(_STEP * np.sqrt(climb.executor.weight) * scales, _LONGEST)
    information = np.zeros((len(free), len(free)))
    for a, i in enumerate(free):
        for sign in (1, -1):
            move = {i: sign * steps[a]}
            near, sums, _ = climb.evaluate(chart.at(move))
            for b, j in enumerate(free[: a + 1]):
                up, down = (
                    model.bound(chart.at(move, {j: s * steps[b] / _INNER}), near, sums)
                    for s in (1, -1)
                )
                information[a, b] -= sign * (up - down) * _INNER / 4
    units = scales / steps
    values, vectors = np.linalg.eigh(information * np.outer(units, units))
    firm, vectors = values > _FLAT, vectors * units[:, None]
    return Spread(steps, vectors[:, firm] / np.sqrt(values[firm]), vectors[:, ~firm])
