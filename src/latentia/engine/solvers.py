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
from latentia.engine.extrapolation import InCoordinates, Path, Raw
from latentia.engine.model import Point
from latentia.engine.online import OnlineState, online_step
from latentia.engine.quasi_newton import QuasiNewton
from latentia.engine.solver_protocol import Solver, Steps


class Plain:
    """An M-step, then an E-step."""

    def step(self, loop: Steps) -> Point:
        return loop.plain_step(loop.maximize(loop.point))


class Overrelaxed:
    """After the first step, the model's own longer ones."""

    def __init__(self, stretch: Callable[[Point, Point, Any], Any]) -> None:
        self._stretch = stretch
        self._before: Point | None = None

    def step(self, loop: Steps) -> Point:
        proposal = loop.maximize(loop.point)
        before = self._before
        self._before = loop.point
        return loop.plain_step(
            proposal if before is None else self._stretch(before, loop.point, proposal)
        )


class Squarem:
    """Squared extrapolation (Varadhan and Roland, 2008; their step length S3).

    Three successive EM iterates give a direction and a length. The extrapolated point takes one
    EM step back into the model, and is accepted only if the objective has then not fallen.
    On raw parameters it may still be outside, so the next step must rise from it too.
    """

    _GROWTH = 4.0  # of the cap on the step length, as in the paper's own code
    _WARM_UP = 2  # plain steps first: the earliest are too far from linear to extrapolate

    def __init__(self, abilities: Abilities, *, is_wary: bool = False) -> None:
        """A wary solver takes plain steps unless the M-step reads the statistics alone."""
        own = abilities.coordinates
        self._path: Callable[..., Path] = Raw if own is None else partial(InCoordinates, own)
        self._is_raw = own is None
        self._is_wary = is_wary
        self._has_collapsed = abilities.has_collapsed
        self._before: Any = None  # the parameters one plain step before the loop's
        self._cap, self._waiting = self._GROWTH, float(self._WARM_UP)

    def step(self, loop: Steps) -> Point:
        proposal = loop.maximize(loop.point)
        self._waiting = self._waiting - 1
        nearly_done = loop.left.latest < loop.tolerance  # one more plain step can confirm it
        if self._waiting < 0 and not nearly_done:
            with np.errstate(all="ignore"):
                landed = self._extrapolate(loop, proposal)
            if landed is not None:
                return landed
        self._before = loop.point.params
        return loop.plain_step(proposal)

    def _extrapolate(self, loop: Steps, proposal: Any) -> Point | None:
        # A user's model may raise anything at a point that its author never meant it to see.
        outside = Exception if self._is_raw else (ValueError, ArithmeticError)
        length = self._cap
        points = []
        try:
            if self._is_wary and self._remembers(loop, proposal):
                return None
            path = self._path(self._before, loop.point.params, proposal)
            if not (length := min(path.length, self._cap)) > 1.1:
                return None
            points = self._land(loop, path, length)
        except outside:
            pass
        if not points:
            self._cap = max(2.0, length / self._GROWTH)
            return None
        far, landed, *confirmed = points
        self._cap *= self._GROWTH if length == self._cap else 1
        loop.left.after_extrapolation(length, landed.objective - far.objective)
        self._before = landed.params
        self._waiting = 1 - len(confirmed)
        for point in confirmed:
            loop.left.after_plain_step(point.objective - landed.objective, point.objective)
        return points[-1]

    def _remembers(self, loop: Steps, proposal: Any) -> bool:
        """Such an M-step could carry a leap's fault along, and never come back into the model."""
        self._is_wary = False
        self._waiting = math.inf
        other = loop.maximize(loop.point._replace(params=self._before))
        if not all(map(np.array_equal, trees.leaves(other), trees.leaves(proposal))):
            return True
        self._waiting = -1
        return False

    def _land(self, loop: Steps, path: Path, length: float) -> list[Point]:
        """The far point and the steps from it, if they are to be kept."""
        points = [loop.evaluate(path.at(length))]
        least = loop.point.objective
        for _ in range(1 + self._is_raw):
            if not math.isfinite(points[-1].objective):
                return []
            if not path.holds(params := loop.maximize(points[-1])):
                return []
            points.append(loop.evaluate(params))
            if not least <= points[-1].objective < math.inf or self._has_collapsed(params):
                return []
            least = points[-1].objective
        return points


class Online:
    """One step is an epoch: an M-step after each portion of the rows, and then an E-step of all."""

    _MOST_TURNS = 61  # a prime, so that no period in the rows lines up with the portions

    def __init__(self) -> None:
        self._memory: OnlineState | None = None

    def step(self, loop: Steps) -> Point:
        abilities, executor, (params, stats, objective) = loop.abilities, loop.executor, loop.point
        turns = max(1, min(self._MOST_TURNS, 4 * executor.n_rows // abilities.effort.sample_rows))
        memory = self._memory or OnlineState.of(
            (stats, objective), executor.weight, executor.weight / turns
        )
        for turn in range(turns):
            expect = partial(_counted_e_step, abilities.model, params)
            if found := executor.total(expect, turn, turns):
                stats, objective, weight, n_rows = found
                batch = OnlineState.of((stats, objective), weight, weight)
                params, memory = online_step(
                    abilities, params, memory, batch, n_rows, executor.weight
                )
        self._memory = memory
        return loop.free_step(params)


def _counted_e_step(model: Any, params: Any, batch: Batch) -> tuple[Any, float, float, int]:
    stats, objective = model.e_step(params, batch)
    return stats, objective, float(batch.weights.sum()), len(batch)


def make_solver(name: str, abilities: Abilities, *, is_costly: bool, has_tol: bool) -> Solver:
    """By default, extrapolate where the EM step that follows is sure to end inside the model."""
    if name == "online":
        return Online()
    if name == "auto" and is_costly and abilities.score and abilities.coordinates:
        return QuasiNewton(abilities.coordinates, abilities.score)
    if name == "auto" and is_costly and abilities.overrelax:
        return Overrelaxed(abilities.overrelax)
    is_known = abilities.coordinates is not None or isinstance(abilities.model, DiscreteModel)
    is_wary = name == "auto" and not is_known
    if abilities.hard or name == "plain" or (is_wary and has_tol):
        return Plain()
    return Squarem(abilities, is_wary=is_wary)
