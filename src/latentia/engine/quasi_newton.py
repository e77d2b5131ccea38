"""A quasi-Newton solver, for long climbs whose passes are costly."""

import math
from typing import Any, NamedTuple

import numpy as np

from latentia.data.types import Array
from latentia.engine.abilities import HasCoordinates
from latentia.engine.model import Point
from latentia.engine.solver_protocol import Steps

_WARM_UP = 3  # plain steps first: an easy climb ends within them
_MOST_PAIRS, _MOST_NUMBERS = 100, 2**18  # that are kept; then the correction starts afresh
_LONGEST = 0.5  # move of any one coordinate in a step
_TRIALS = 3  # lengths of a step, before a plain one is taken


class _Slope(NamedTuple):
    place: Array
    score: Array
    plain: Array  # the move that EM would make
    proposal: Any


class QuasiNewton:
    """EM's step, plus a correction that BFGS updates learn (Jamshidian and Jennrich, 1997; QN2).

    EM's step is about the score times the inverse of the complete-data information. The correction
    supplies what the missing information adds to that inverse. A step is kept only if it rises.
    """

    def __init__(self, coordinates: HasCoordinates, score: Any) -> None:
        self._coordinates, self._score, self._waiting = coordinates, score, _WARM_UP
        self._before: _Slope | None = None
        self._pairs = np.empty((2, 0, 0))  # the correction is the sum of u v' + v u' over these
        self._count = 0

    def step(self, loop: Steps) -> Point:
        proposal = loop.maximize(loop.point)
        self._waiting = self._waiting - 1
        if self._waiting > 0 or loop.left.latest < loop.tolerance:
            return loop.plain_step(proposal)
        place = self._coordinates.to_coordinates(loop.point.params)
        plain = self._coordinates.to_coordinates(proposal) - place
        with np.errstate(all="ignore"):
            self._learn(slope := _Slope(place, self._score(*loop.point[:2]), plain, proposal))
            landed = self._search(loop, slope) if self._count else None
        if landed is None:
            self._count = 0
            return loop.plain_step(proposal)
        loop.left.after_leap(landed.objective - loop.point.objective)
        return landed

    def _corrected(self, vector: Array) -> Array:
        moves, others = self._pairs[:, : self._count]
        return np.asarray(others @ vector @ moves + moves @ vector @ others)

    def _learn(self, slope: _Slope) -> None:
        before = self._before
        self._before = slope
        if before is None:
            room = np.clip(_MOST_NUMBERS // len(slope.place), 4, _MOST_PAIRS)
            self._pairs = np.empty((2, room, len(slope.place)))
            return
        move, change, plain = (new - old for new, old in zip(slope[:3], before[:3], strict=True))
        if (bend := change @ move) < 0:
            self._count %= self._pairs.shape[1]
            implied = self._corrected(change) - plain
            other = ((1 + change @ implied / bend) / 2 * move - implied) / bend
            self._pairs[:, self._count] = move, other
            self._count += 1

    def _search(self, loop: Steps, slope: _Slope) -> Point | None:
        direction = slope.plain - self._corrected(slope.score)
        rise = direction @ slope.score
        length = min(1.0, _LONGEST / np.abs(direction).max())
        for _ in range(_TRIALS if 0 < rise < math.inf else 0):
            try:
                vector = slope.place + length * direction
                landed = loop.evaluate(self._coordinates.from_coordinates(vector, slope.proposal))
            except (ValueError, ArithmeticError):  # the point is outside the model
                return None
            gain = landed.objective - loop.point.objective
            if not math.isfinite(gain) or loop.abilities.has_collapsed(landed.params):
                return None
            if gain > 0:
                return landed
            length *= max(0.1, length * rise / (2 * (length * rise - gain)))  # a parabola's top
        return None
