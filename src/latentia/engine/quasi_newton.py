"""A quasi-Newton solver, for long climbs whose passes are costly."""

import math
from typing import Any, NamedTuple

import numpy as np

from latentia.data.types import Array
from latentia.engine.abilities import HasCoordinates
from latentia.engine.model import Point
from latentia.engine.solver_protocol import LoopState

_WARM_UP = 3  # plain steps first: an easy climb ends within them
_MAX_PAIRS = 100  # updates that are kept; after that many, the correction starts afresh
_MAX_NUMBERS = 2**18  # limit on those updates times the coordinates
_MAX_CHANGE = 0.5  # the largest change of any one coordinate in a step
_TRIALS = 3  # step lengths that the line search tries, before a plain step is taken


class _Iterate(NamedTuple):
    """A point in the model's coordinates, with the gradient and the EM step there."""

    position: Array
    gradient: Array
    em_step: Array
    proposal: Any  # the M-step's parameters


class QuasiNewton:
    """EM's step, plus a correction that BFGS updates learn (Jamshidian and Jennrich, 1997; QN2).

    EM's step is about the score times the inverse of the complete-data information. The correction
    supplies what the missing information adds to that inverse. A step is kept only if it rises.
    """

    def __init__(self, coordinates: HasCoordinates, score: Any) -> None:
        self._coordinates = coordinates
        self._score = score
        self._plain_steps_left = _WARM_UP
        self._before: _Iterate | None = None
        self._pairs = np.empty((2, 0, 0))  # the correction is the sum of u v' + v u' over these
        self._n_pairs = 0

    def step(self, loop: LoopState) -> Point:
        proposal = loop.maximize(loop.point)
        self._plain_steps_left = self._plain_steps_left - 1
        if self._plain_steps_left > 0 or loop.gain_left.latest < loop.tolerance:
            return loop.plain_step(proposal)
        position = self._coordinates.to_coordinates(loop.point.params)
        em_step = self._coordinates.to_coordinates(proposal) - position
        with np.errstate(all="ignore"):
            iterate = _Iterate(position, self._score(*loop.point[:2]), em_step, proposal)
            self._update(iterate)
            accepted = self._line_search(loop, iterate) if self._n_pairs else None
        if accepted is None:
            self._n_pairs = 0
            return loop.plain_step(proposal)
        loop.gain_left.after_leap(accepted.objective - loop.point.objective)
        return accepted

    def _correction_times(self, vector: Array) -> Array:
        """The product of the correction matrix and a vector."""
        moves, others = self._pairs[:, : self._n_pairs]
        return np.asarray(others @ vector @ moves + moves @ vector @ others)

    def _update(self, iterate: _Iterate) -> None:
        """Update the correction from the change since the previous iterate."""
        before = self._before
        self._before = iterate
        if before is None:
            capacity = np.clip(_MAX_NUMBERS // len(iterate.position), 4, _MAX_PAIRS)
            self._pairs = np.empty((2, capacity, len(iterate.position)))
            return
        move, gradient_change, em_step = (
            new - old for new, old in zip(iterate[:3], before[:3], strict=True)
        )
        if (curvature := gradient_change @ move) < 0:
            self._n_pairs %= self._pairs.shape[1]
            implied = self._correction_times(gradient_change) - em_step
            other = ((1 + gradient_change @ implied / curvature) / 2 * move - implied) / curvature
            self._pairs[:, self._n_pairs] = move, other
            self._n_pairs += 1

    def _line_search(self, loop: LoopState, iterate: _Iterate) -> Point | None:
        """Run a line search along the corrected step. Return None if no trial raises the objective."""
        direction = iterate.em_step - self._correction_times(iterate.gradient)
        derivative = direction @ iterate.gradient
        length = min(1.0, _MAX_CHANGE / np.abs(direction).max())
        for _ in range(_TRIALS if 0 < derivative < math.inf else 0):
            try:
                vector = iterate.position + length * direction
                trial = loop.evaluate(self._coordinates.from_coordinates(vector, iterate.proposal))
            except (ValueError, ArithmeticError):  # the point is outside the model
                return None
            gain = trial.objective - loop.point.objective
            if not math.isfinite(gain) or loop.abilities.has_collapsed(trial.params):
                return None
            if gain > 0:
                return trial
            # Move to the top of the parabola that fits the derivative and the gain.
            length *= max(0.1, length * derivative / (2 * (length * derivative - gain)))
        return None
