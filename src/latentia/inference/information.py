"""The observed information of any model that has coordinates and a bound.

By Fisher's identity, the score at some parameters is the slope of the bound that their own E-step
gives. So one pass gives a whole score, and differences of scores give the information.

Moves are measured in rulers. A ruler is one standard error of the complete data, which the bound's
curvature gives, so the information along it is the share that hiding the variables has left.
"""

from typing import NamedTuple

import numpy as np
import scipy

from latentia.data.types import Array, Params
from latentia.engine.climb import Climb
from latentia.engine.model import Point
from latentia.fitting.abilities import HasBound

NUDGE = 1e-4  # in a unit-free coordinate
_KINK = 0.1  # a coordinate whose slopes ahead and behind differ by this much is at a boundary
_INDEPENDENT = 1e-3  # of a coordinate's move, which those chosen before it cannot make
_STEP = 4e-4  # of a row's own standard error; it balances rounding against curvature
_LONGEST = 3e-3  # in a coordinate, however little the data says of it
_STRETCHES = 0.1, 10.0, 100.0  # of a step, for a bound that is bent or noisy
_INNER = 8  # times shorter: the step for the bound's slope, which must not reach a zero probability
_FLAT = 1e-5  # of the complete data's information: less is within the error of the differences
_WEAK = 1e-3  # of the same: less may only show that the coordinates are nearly collinear
_ROUNDS = 3  # of measuring; each takes out the collinearity that the one before could see


class Chart:
    """The parameters near an optimum, by as few of their coordinates as reach all of them.

    Attributes:
        free: Unit moves, one a line, that change the parameters in independent directions.
        held: Unit moves of the coordinates at a boundary, where they can go one way only.
    """

    def __init__(self, model: HasBound, params: Params) -> None:
        self.model, self.params = model, params
        self.centre: Array = model.to_coordinates(params)
        axes = np.eye(len(self.centre))
        here = self._reached(0 * self.centre)
        ahead = np.array([self._reached(NUDGE * axis) - here for axis in axes]) / NUDGE
        behind = np.array([here - self._reached(-NUDGE * axis) for axis in axes]) / NUDGE
        is_held = np.abs(ahead - behind).max(axis=1) > _KINK
        slopes = (ahead + behind)[~is_held][:, ~is_held] / 2
        self.held = axes[is_held]
        self.free = axes[~is_held][_independent(slopes)]

    def at(self, move: Array) -> Params:
        return self.model.from_coordinates(self.centre + move, self.params)

    def _reached(self, move: Array) -> Array:
        """Where a move ends, once the model's constraints have had their say."""
        return np.asarray(self.model.to_coordinates(self.at(move)))


def _independent(lines: Array) -> Array:
    if not lines.size:
        return np.arange(0)
    triangle, order = scipy.linalg.qr(lines.T, mode="r", pivoting=True)
    rank = (np.abs(np.diag(triangle)) > _INDEPENDENT).sum()
    return np.sort(order[:rank])


class Axes(NamedTuple):
    """The principal axes of the information, along which the errors are independent."""

    moves: Array  # a short one along each axis
    deviations: Array  # the standard error in moves; on a flat axis, that of the complete data
    is_flat: Array  # whether the likelihood fails to fall along it
    gain: float  # what a Newton step would add to the log-likelihood


def principal_axes(chart: Chart, climb: Climb) -> Axes:
    probe = _Probe(chart, climb)
    rulers = probe.rulers(chart.free)
    for _ in range(_ROUNDS):
        steps, doubts = probe.steps(rulers)
        shares, vectors = np.linalg.eigh(probe.information(rulers, steps))
        is_flat = shares < np.maximum(_FLAT, 10 * doubts @ vectors**2)
        axes = vectors.T @ rulers
        rulers = probe.rulers(axes)
        growth = _lengths(rulers) / _lengths(axes)
        if not (growth[shares < _WEAK] > 3).any():
            break
    steps = probe.steps(rulers)[0] * growth
    moves = axes * steps[:, None]
    deviations = 1 / (steps * np.sqrt(np.where(is_flat, 1.0, shares)))
    slopes = np.array([probe.rise(move / _INNER) * _INNER for move in moves])
    gain = float(np.sum((slopes * deviations)[~is_flat] ** 2) / 2)
    return Axes(moves, deviations, is_flat, gain)


def _lengths(moves: Array) -> Array:
    return np.asarray(np.abs(moves).max(axis=1, initial=0.0))


class _Probe:
    """Differences of the bound about the top of a climb."""

    def __init__(self, chart: Chart, climb: Climb) -> None:
        self.chart, self.climb = chart, climb
        self.top = self._bound(np.zeros(len(chart.centre)), climb.point)

    def _bound(self, move: Array, point: Point) -> float:
        """With any prior, and in nats: weights that are not whole count as scaled to a mean of 1."""
        params = self.chart.at(move)
        log_prior = self.climb.abilities.log_prior
        bound = self.chart.model.bound(params, point.params, point.stats)
        return float(bound + (log_prior(params) if log_prior else 0.0)) / self.climb.nat

    def rise(self, move: Array) -> float:
        """The score along a move."""
        point = self.climb.point
        return (self._bound(move, point) - self._bound(-move, point)) / 2

    def _curvature(self, direction: Array, step: float) -> float:
        ends = [self._bound(side * direction, self.climb.point) for side in (step, -step)]
        return (2 * self.top - sum(ends)) / step**2

    def rulers(self, directions: Array) -> Array:
        """Along these directions. Where the data says little, a ruler is one unit of a coordinate."""
        units = directions / _lengths(directions)[:, None]
        curvatures = np.array([self._curvature(unit, _LONGEST / 3) for unit in units])
        return np.asarray(units / np.sqrt(np.maximum(curvatures, 1.0))[:, None])

    def steps(self, rulers: Array) -> tuple[Array, Array]:
        """The best step along each ruler, and the error that it leaves in the information."""
        usual = _STEP * np.sqrt(self.climb.executor.weight / self.climb.nat)
        steps = np.minimum(usual, _LONGEST / _lengths(rulers))
        doubts = np.zeros(len(rulers))
        for a, ruler in enumerate(rulers):
            errors = {1.0: self._error(ruler, steps[a], 1.0)}
            if errors[1.0] > _FLAT / 10:
                errors |= {stretch: self._error(ruler, steps[a], stretch) for stretch in _STRETCHES}
            best = min(errors, key=errors.__getitem__)
            steps[a] *= best
            doubts[a] = errors[best]
        return steps, doubts

    def _error(self, ruler: Array, step: float, stretch: float) -> float:
        """How far curvatures from like steps disagree, plus the bend that a long step may meet."""
        inner = stretch * step / _INNER
        found = [self._curvature(ruler, part * inner) for part in (1.0, 0.83, 0.67)]
        return (max(found) - min(found)) / _INNER + (stretch * _STEP) ** 2

    def information(self, rulers: Array, steps: Array) -> Array:
        """The lower triangle, at two passes for each ruler."""
        moves = rulers * steps[:, None]
        falls = np.zeros((len(rulers), len(rulers)))
        for a, move in enumerate(moves):
            for side in (1, -1):
                there = side * move
                point = self.climb.evaluate(self.chart.at(there))
                for b, inner in enumerate(moves[: a + 1] / _INNER):
                    rise = self._bound(there + inner, point) - self._bound(there - inner, point)
                    falls[a, b] -= side * rise * _INNER / 4
        return np.asarray(falls / np.outer(steps, steps))
