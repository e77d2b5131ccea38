"""Solvers decide the next parameters. The loop does everything else."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from latentia.data.batch import Batch
from latentia.engine import trees
from latentia.engine.abilities import Abilities
from latentia.engine.discrete import DiscreteModel
from latentia.engine.extrapolation import CoordinatePath, Path, RawPath
from latentia.engine.model import Point
from latentia.engine.online import OnlineState, online_step
from latentia.engine.quasi_newton import QuasiNewton
from latentia.engine.solver_protocol import LoopState, Solver


class Plain:
    """Plain EM: each step is an M-step, then an E-step."""

    def step(self, loop: LoopState) -> Point:
        return loop.plain_step(loop.maximize(loop.point))


class Overrelaxed:
    """Over-relaxed EM: after the first step, the model's `overrelax` lengthens each M-step."""

    def __init__(self, overrelax: Callable[[Point, Point, Any], Any]) -> None:
        self._overrelax = overrelax
        self._before: Point | None = None

    def step(self, loop: LoopState) -> Point:
        proposal = loop.maximize(loop.point)
        before = self._before
        self._before = loop.point
        return loop.plain_step(
            proposal if before is None else self._overrelax(before, loop.point, proposal)
        )


class Squarem:
    """Squared extrapolation (Varadhan and Roland, 2008; their step length S3).

    Three successive EM iterates give a direction and a length. The extrapolated point takes one
    EM step back into the model, and is accepted only if the objective has then not fallen.
    On raw parameters it may still be outside, so the next step must rise from it too.
    """

    _GROWTH = 4.0  # factor by which the limit on the step length changes, as in the authors' code
    _MIN_LENGTH = 1.1  # only longer steps are tried; a length of 1 is just two plain steps
    _MIN_LIMIT = 2.0  # the lowest that rejections take the limit on the step length
    _WARM_UP = 2  # plain steps first: the earliest are too far from linear to extrapolate

    def __init__(self, abilities: Abilities, *, is_wary: bool = False) -> None:
        """If `is_wary`, extrapolate only if the M-step proves to depend on the statistics alone."""
        coordinates = abilities.coordinates
        self._make_path: Callable[..., Path] = (
            RawPath if coordinates is None else partial(CoordinatePath, coordinates)
        )
        self._is_raw = coordinates is None
        self._must_check_m_step = is_wary
        self._has_collapsed = abilities.has_collapsed
        self._before: Any = None  # the parameters one plain step before the loop's
        self._max_length = self._GROWTH
        self._plain_steps_left = float(self._WARM_UP)

    def step(self, loop: LoopState) -> Point:
        proposal = loop.maximize(loop.point)
        self._plain_steps_left = self._plain_steps_left - 1
        nearly_done = loop.gain_left.latest < loop.tolerance  # one more plain step can confirm it
        if self._plain_steps_left < 0 and not nearly_done:
            with np.errstate(all="ignore"):
                accepted = self._extrapolate(loop, proposal)
            if accepted is not None:
                return accepted
        self._before = loop.point.params
        return loop.plain_step(proposal)

    def _extrapolate(self, loop: LoopState, proposal: Any) -> Point | None:
        """The point after an accepted extrapolation, or None if a plain step must be taken."""
        # A user's model may raise anything at a point that its author never meant it to see.
        domain_errors = Exception if self._is_raw else (ValueError, ArithmeticError)
        length = self._max_length
        points = []
        try:
            if self._must_check_m_step and self._m_step_reads_params(loop, proposal):
                return None
            path = self._make_path(self._before, loop.point.params, proposal)
            length = min(path.length, self._max_length)
            if not length > self._MIN_LENGTH:
                return None
            points = self._try_extrapolation(loop, path, length)
        except domain_errors:
            pass
        if not points:
            self._max_length = max(self._MIN_LIMIT, length / self._GROWTH)
            return None
        extrapolated, stabilized, *confirmed = points
        if length == self._max_length:
            self._max_length *= self._GROWTH
        loop.gain_left.after_extrapolation(length, stabilized.objective - extrapolated.objective)
        self._before = stabilized.params
        self._plain_steps_left = 1 - len(confirmed)
        for point in confirmed:
            loop.gain_left.after_plain_step(point.objective - stabilized.objective, point.objective)
        return points[-1]

    def _m_step_reads_params(self, loop: LoopState, proposal: Any) -> bool:
        """Whether the M-step depends on the old parameters, and not only on the statistics.

        Such an M-step could keep an invalid extrapolated value, and never come back into the model.
        """
        self._must_check_m_step = False
        self._plain_steps_left = math.inf
        other_proposal = loop.maximize(loop.point._replace(params=self._before))
        if not all(map(np.array_equal, trees.leaves(other_proposal), trees.leaves(proposal))):
            return True
        self._plain_steps_left = -1
        return False

    def _try_extrapolation(self, loop: LoopState, path: Path, length: float) -> list[Point]:
        """The extrapolated point and the EM steps from it, or an empty list if they are rejected."""
        points = [loop.evaluate(path.at(length))]
        to_beat = loop.point.objective
        for _ in range(2 if self._is_raw else 1):
            if not math.isfinite(points[-1].objective):
                return []
            params = loop.maximize(points[-1])
            if not path.holds(params):
                return []
            points.append(loop.evaluate(params))
            if not to_beat <= points[-1].objective < math.inf or self._has_collapsed(params):
                return []
            to_beat = points[-1].objective
        return points


class Online:
    """Online EM. One step is an epoch: an M-step after each portion of the rows, then a full E-step."""

    _MAX_PORTIONS = 61  # a prime, so that no period in the rows lines up with the portions

    def __init__(self) -> None:
        self._state: OnlineState | None = None

    def step(self, loop: LoopState) -> Point:
        abilities = loop.abilities
        executor = loop.executor
        params, stats, objective = loop.point
        # A portion is at least a quarter of the search's sample, unless the table is smaller.
        n_portions = max(
            1, min(self._MAX_PORTIONS, 4 * executor.n_rows // abilities.effort.sample_rows)
        )
        state = self._state or OnlineState.of(
            (stats, objective), executor.weight, executor.weight / n_portions
        )
        for portion in range(n_portions):
            e_step = partial(_counted_e_step, abilities.model, params)
            if totals := executor.total(e_step, portion, n_portions):
                stats, objective, weight, n_rows = totals
                portion_state = OnlineState.of((stats, objective), weight, weight)
                params, state = online_step(
                    abilities, params, state, portion_state, n_rows, executor.weight
                )
        self._state = state
        return loop.evaluate_epoch(params)


def _counted_e_step(model: Any, params: Any, batch: Batch) -> tuple[Any, float, float, int]:
    """The results of the E-step, followed by the batch's total weight and number of rows."""
    stats, objective = model.e_step(params, batch)
    return stats, objective, float(batch.weights.sum()), len(batch)


def make_solver(name: str, abilities: Abilities, *, is_costly: bool, has_tol: bool) -> Solver:
    """The solver of this name. "auto" extrapolates where the next EM step is sure to be valid."""
    if name == "online":
        return Online()
    if (
        name == "auto"
        and is_costly
        and abilities.prefers_quasi_newton
        and abilities.score
        and abilities.coordinates
    ):
        return QuasiNewton(abilities.coordinates, abilities.score)
    if name == "auto" and is_costly and abilities.overrelax:
        return Overrelaxed(abilities.overrelax)
    is_known = abilities.coordinates is not None or isinstance(abilities.model, DiscreteModel)
    is_wary = name == "auto" and not is_known
    if abilities.hard or name == "plain" or (is_wary and has_tol):
        return Plain()
    return Squarem(abilities, is_wary=is_wary)
