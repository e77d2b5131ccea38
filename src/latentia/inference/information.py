"""Compute the observed information of any model that has coordinates and a bound.

The bound is the function that the M-step maximizes. By Fisher's identity, the score at some parameters
is the gradient of the bound that their own E-step gives. So one pass gives a whole score, and
differences of scores give the information.

Each basis vector is scaled to one standard error of the complete data, which the bound's curvature
gives. So the information along it is the share of the complete data's information that is observed.
"""

from typing import NamedTuple

import numpy as np

from latentia.data.types import Array
from latentia.engine.climb import Climb
from latentia.engine.coordinates import LocalCoordinates
from latentia.engine.model import Point
from latentia.models.abilities import HasBound, require

_STEP = 4e-4  # the usual step, in one row's standard errors; it balances rounding and curvature
_MAX_STEP = 3e-3  # the longest step in a coordinate, however little the data says of it
_MAX_SCORE_STEP = (
    0.03  # in standard errors; an exact score bears steps this short, as rare events need
)
_STRETCHES = 0.1, 10.0, 100.0  # multiples of a step to try, if the bound is bent or noisy
_INNER = 8  # the step for the bound's slope is this many times shorter, so as not to reach a probability of 0
_FLAT = 1e-5  # a smaller share of the complete data's information is within the differences' error
# A smaller share of the complete data's information may only show nearly collinear coordinates.
_WEAK = 1e-3
_RUNAWAY = (
    20.0  # a standard error in a coordinate, such as a logarithm, that is as good as infinite
)
_FAR, _STAYS = (
    (6.0, 24.0),
    0.02,
)  # long moves in a coordinate, and the nats that still count as flat
_ROUNDS = 3  # rounds of measuring; each removes the collinearity that the one before could see
_MAX_GROWTH = 3  # a weak axis that rescaling lengthens by more than this calls for another round


class PrincipalAxes(NamedTuple):
    """The principal axes of the information, along which the errors are independent."""

    moves: Array  # a short step along each axis
    deviations: Array  # standard errors in multiples of `moves`; the complete data's on a flat axis
    is_flat: Array  # whether the likelihood fails to fall along it
    gain: float  # what a Newton step would add to the log-likelihood


def principal_axes(coordinates: LocalCoordinates, climb: Climb) -> PrincipalAxes:
    """Measure the information at the maximum that `climb` has reached, and find its principal axes."""
    differences = _FiniteDifferences(coordinates, climb)
    basis = differences.scaled_basis(
        coordinates.tangents if climb.abilities.has_quick_score else coordinates.free
    )
    for _ in range(_ROUNDS):
        steps, step_errors = differences.steps(basis)
        shares, vectors = np.linalg.eigh(differences.information(basis, steps))
        is_flat = shares < np.maximum(_FLAT, 10 * step_errors @ vectors**2)
        axes = vectors.T @ basis
        basis = differences.scaled_basis(axes)
        growth = _max_norms(basis) / _max_norms(axes)
        if not (growth[shares < _WEAK] > _MAX_GROWTH).any():
            break
    steps = differences.steps(basis)[0] * growth
    moves = axes * steps[:, None]
    deviations = 1 / (steps * np.sqrt(np.where(is_flat, 1.0, shares)))
    slopes = differences.score_along(moves)
    gain = float(np.sum((slopes * deviations)[~is_flat] ** 2) / 2)
    return PrincipalAxes(moves, deviations, is_flat, gain)


def runaway_coordinates(coordinates: LocalCoordinates, climb: Climb, axes: PrincipalAxes) -> Array:
    """Unit vectors of the coordinates that run off to an end of their range, as a log variance may.

    The likelihood is nearly flat in one. Far to one side it stays so, and far to the other it falls.
    """
    lengths = _max_norms(axes.moves)
    is_weak = axes.is_flat | (axes.deviations * lengths > _RUNAWAY)
    weak = np.linalg.qr((axes.moves[is_weak] / lengths[is_weak, None]).T)[0]

    def falls(move: Array) -> bool:
        try:
            with np.errstate(all="ignore"):
                return (
                    not climb.evaluate(coordinates.at(move)).objective
                    > climb.objective - _STAYS * climb.nat
                )
        except (ValueError, ArithmeticError):
            return True

    candidates = np.eye(len(weak))[(weak**2).sum(axis=1) > 0.5]
    runs_off = [any(falls(far * axis) != falls(-far * axis) for far in _FAR) for axis in candidates]
    return np.asarray(candidates[np.array(runs_off, bool)])


def _max_norms(moves: Array) -> Array:
    """The largest absolute entry of each move."""
    return np.asarray(np.abs(moves).max(axis=1, initial=0.0))


class _FiniteDifferences:
    """Finite differences of the bound, around the maximum that a climb has reached."""

    def __init__(self, coordinates: LocalCoordinates, climb: Climb) -> None:
        self.coordinates = coordinates
        self.climb = climb
        self._score = climb.abilities.score if climb.abilities.has_quick_score else None
        self.peak = self._bound(np.zeros(len(coordinates.centre)), climb.point)

    def _bound(self, move: Array, point: Point) -> float:
        """The bound from the E-step at `point`, evaluated at `move`, in nats and with any prior.

        Weights that are not whole count as scaled to a mean of 1.
        """
        params = self.coordinates.at(move)
        log_prior = self.climb.abilities.log_prior
        bound = require(self.climb.abilities.model, HasBound).bound(
            params, point.params, point.stats
        )
        return float(bound + (log_prior(params) if log_prior else 0.0)) / self.climb.nat

    def score_along(self, moves: Array) -> Array:
        """The score along each move."""
        point = self.climb.point
        if score := self._score:
            return np.asarray(moves @ score(*point[:2]) / self.climb.nat)
        rises = [self._bound(move, point) - self._bound(-move, point) for move in moves / _INNER]
        return np.asarray(np.array(rises) * _INNER / 2)

    def _curvature(self, direction: Array, step: float) -> float:
        ends = [self._bound(side * direction, self.climb.point) for side in (step, -step)]
        return (2 * self.peak - sum(ends)) / step**2

    def scaled_basis(self, directions: Array) -> Array:
        """The directions, each scaled to one standard error of the complete data.

        Where the data says little, the length is capped at one unit of a coordinate.
        """
        unit_vectors = directions / _max_norms(directions)[:, None]
        curvatures = np.array([self._curvature(vector, _MAX_STEP / 3) for vector in unit_vectors])
        return np.asarray(unit_vectors / np.sqrt(np.maximum(curvatures, 1.0))[:, None])

    def steps(self, basis: Array) -> tuple[Array, Array]:
        """The best step along each basis vector, and the error that it leaves in the information."""
        usual = _STEP * np.sqrt(self.climb.executor.weight / self.climb.nat)
        usual = min(usual, _MAX_SCORE_STEP) if self._score else usual
        steps = np.minimum(usual, _MAX_STEP / _max_norms(basis))
        step_errors = np.zeros(len(basis))
        for a, vector in enumerate(() if self._score else basis):  # a score is exact
            errors = {1.0: self._error(vector, steps[a], 1.0)}
            if errors[1.0] > _FLAT / 10:
                errors |= {
                    stretch: self._error(vector, steps[a], stretch) for stretch in _STRETCHES
                }
            best = min(errors, key=errors.__getitem__)
            steps[a] *= best
            step_errors[a] = errors[best]
        return steps, step_errors

    def _error(self, vector: Array, step: float, stretch: float) -> float:
        """The estimated error of the information, for a step that is multiplied by `stretch`.

        It is how far the curvatures from similar steps disagree, plus the truncation error of a
        long step.
        """
        inner = stretch * step / _INNER
        curvatures = [self._curvature(vector, fraction * inner) for fraction in (1.0, 0.83, 0.67)]
        return (max(curvatures) - min(curvatures)) / _INNER + (stretch * _STEP) ** 2

    def information(self, basis: Array, steps: Array) -> Array:
        """The lower triangle of the information matrix, at two passes for each basis vector."""
        moves = basis * steps[:, None]
        second_differences = np.zeros((len(basis), len(basis)))
        score = self._score
        for a, move in enumerate(moves):
            for side in (1, -1):
                offset = side * move
                point = self.climb.evaluate(self.coordinates.at(offset))
                if score:
                    second_differences[a] -= (
                        side * (moves @ score(*point[:2])) / (2 * self.climb.nat)
                    )
                    continue
                for b, inner in enumerate(moves[: a + 1] / _INNER):
                    rise = self._bound(offset + inner, point) - self._bound(offset - inner, point)
                    second_differences[a, b] -= side * rise * _INNER / 4
        return np.asarray(second_differences / np.outer(steps, steps))
