"""Finishes a climb by quasi-Newton steps on the score, where EM's own steps have all but stopped.

EM's rate is the share of the information that is hidden, and that nears 1 as a variance nears 0.
The score, which one pass gives by Fisher's identity, has no such trouble.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from latentia.data.types import Array
from latentia.engine.abilities import HasCoordinates
from latentia.engine.coordinates import LocalCoordinates
from latentia.engine.model import Point
from latentia.engine.solver_protocol import LoopState

MAX_COORDINATES = 3000  # the inverse of the curvature is a dense matrix
_MAX_MEASURED = 80  # with more free parameters, the curvature is only learned from the steps
# The curvature is the score's change over a short step. That step aims to cost this many nats, so that
# the change is clear of rounding, and is within these lengths in a coordinate.
_PROBE_NATS, _PROBES = 1e-6, (1e-8, 1e-2)
_MAX_CHANGE = 2.0  # the largest change of any coordinate that a step aims at
_MAX_STRETCH = 8  # a step whose gain keeps growing is doubled until a coordinate changes by this
_TRIALS = 12  # ever shorter steps, before a direction is given up
_FLAT = 1e-5  # nats: the least curvature, which keeps rounding from moving a flat direction
_WINDOW = 12  # steps whose gain stands for what is left, if the curvature is not measured


class NewtonFinish:
    """BFGS in the model's free directions. It measures the curvature at first, and again to confirm the end.

    Attributes:
        gain_left: An estimate of what is left to gain, or infinity if that is not known.
    """

    def __init__(self, coordinates: HasCoordinates, score: Callable[[Any, Any], Array]) -> None:
        self.gain_left = math.inf
        self._coordinates = coordinates
        self._score = score
        self._basis = self._inverse = np.zeros((0, 0))
        self._point: Point | None = None  # the point that `_gradient` belongs to
        self._gradient = self._probes = np.zeros(0)
        self._gains: list[float] = []

    def step(self, loop: LoopState) -> Point:
        with np.errstate(all="ignore"):
            return self._step(loop)

    def _step(self, loop: LoopState) -> Point:
        point = loop.point
        is_stale = self._point is not point
        is_fresh = is_stale or (self._is_measured and 2 * self._predicted_gain() < loop.tolerance)
        if is_fresh:
            self._begin(loop)
        predicted = self._predicted_gain()
        trial = self._line_search(loop, self._inverse @ self._gradient)
        if trial is None:
            self.gain_left = 0.0 if is_fresh else math.inf
            self._point = None
            return point
        self._gains.append(trial.objective - point.objective)
        self.gain_left = math.inf
        if is_fresh if self._is_measured else len(self._gains) >= _WINDOW:
            self.gain_left = 2 * max(predicted, sum(self._gains[-1 if is_fresh else -_WINDOW :]))
        self._update(point, trial)
        return trial

    @property
    def _is_measured(self) -> bool:
        return len(self._basis) <= _MAX_MEASURED

    def _predicted_gain(self) -> float:
        return float(self._gradient @ self._inverse @ self._gradient / 2)

    def _begin(self, loop: LoopState) -> None:
        """Find the free directions, and the inverse of the curvature along them at the loop's point."""
        point = self._point = loop.point
        if not self._basis.size:
            self._basis = np.linalg.qr(
                LocalCoordinates(self._coordinates, point.params).tangents.T
            )[0].T
            self._probes = np.full(len(self._basis), 1e-5)
        self._gradient = gradient = self._basis @ self._score(*point[:2])
        axes = np.eye(len(gradient))
        if not self._is_measured:
            self._inverse = axes / loop.executor.weight
            return
        changes = np.array([self._curvature(loop, a) for a in range(len(axes))]).reshape(axes.shape)
        # Of an entry's two estimates, that from the longer step has less rounding.
        weights = self._probes[:, None] ** 2
        changes = np.nan_to_num(changes * weights, posinf=0, neginf=0)
        curvatures, axes = np.linalg.eigh((changes + changes.T) / (weights + weights.T))
        least = np.maximum(np.abs(gradient @ axes) / _MAX_CHANGE, _FLAT * loop.nat)
        self._inverse = axes / np.maximum(np.abs(curvatures), least) @ axes.T

    def _curvature(self, loop: LoopState, a: int) -> Array:
        """Minus the change of the gradient along one direction of the basis. Its probe is adapted to that."""
        direction = np.arange(len(self._basis)) == a
        change = direction * loop.executor.weight
        for _ in range(2):
            for step in (self._probes[a], -self._probes[a]):  # one side may be outside the model
                if near := self._evaluate(loop, step * direction):
                    change = (self._gradient - self._basis @ self._score(*near[:2])) / step
                    break
            self._probes[a] = np.clip(
                np.sqrt(_PROBE_NATS * loop.nat / (abs(change[a]) + 1e-300)), *_PROBES
            )
            if 1 / 30 < self._probes[a] / abs(step) < 30:
                break
        return np.asarray(change)

    def _evaluate(self, loop: LoopState, move: Array) -> Point | None:
        """The point after a move along the basis, or None if that is outside the model."""
        params = loop.point.params
        vector = self._coordinates.to_coordinates(params) + move @ self._basis
        try:
            trial = loop.evaluate(self._coordinates.from_coordinates(vector, params))
        except (ValueError, ArithmeticError):
            return None
        return trial if math.isfinite(trial.objective) else None

    def _line_search(self, loop: LoopState, direction: Array) -> Point | None:
        """A point along the direction that raises the objective, or None if there is none."""
        slope = direction @ self._gradient
        reach = np.abs(direction @ self._basis).max(initial=0.0)
        if not 0 < slope < math.inf:
            return None
        length = min(1.0, _MAX_CHANGE / reach)
        for _ in range(_TRIALS):
            trial = self._evaluate(loop, length * direction)
            gain = trial.objective - loop.point.objective if trial else -math.inf
            if trial and gain > 0:
                break
            # Move to the top of the parabola that fits the slope and the gain.
            length *= max(0.1, length * slope / (2 * (length * slope - gain)))
        else:
            return None
        while gain > 0.8 * length * slope and 2 * length * reach <= _MAX_STRETCH:  # it hardly bends
            length *= 2
            further = self._evaluate(loop, length * direction)
            if further is None or further.objective <= trial.objective:
                break
            trial, gain = further, further.objective - loop.point.objective
        return trial

    def _update(self, before: Point, after: Point) -> None:
        """Update the inverse of the curvature from one step, by the BFGS formula."""
        old, new = (self._coordinates.to_coordinates(point.params) for point in (before, after))
        move = self._basis @ (new - old)
        gradient = self._basis @ self._score(*after[:2])
        change = self._gradient - gradient
        self._point, self._gradient = after, gradient
        if (curvature := move @ change) > 0:
            implied = self._inverse @ change
            other = ((1 + change @ implied / curvature) / 2 * move - implied) / curvature
            self._inverse = self._inverse + np.outer(move, other) + np.outer(other, move)
