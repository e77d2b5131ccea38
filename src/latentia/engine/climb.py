"""The one EM loop."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from latentia.engine import checkpoint, trees
from latentia.engine.abilities import Abilities
from latentia.engine.executor import Executor
from latentia.engine.model import Point
from latentia.engine.replay import Leg, Replay, State
from latentia.engine.result import ObjectiveDecreased, Result, SearchReport, Settings, Status, Step
from latentia.engine.solvers import make_solver
from latentia.engine.stopping import GainLeft, recent_gain

LEFT = 1e-3  # nats of total log-likelihood that tol="auto" leaves
SLACK = 0.02  # nats: how closely a racer's optimum is found
_CHEAP, _COSTLY = 1e5, 1e6  # cycles in a pass: about those of Python in a step, and far more
_COARSEST = 250  # times the finest tolerance, so that estimates stay within their errors
_GLANCE, _PLATEAU = 2, 8  # steps whose gain is enough to judge a racer by, and a finished fit
_FALL = 1e-9  # of the objective's size: a larger fall is not rounding
_FRACTIONS = [*0.5 ** np.array([1, 2, 3, 4, 6, 8, 12, 16, 24, 32]), 0.0]  # of a step that overshot
_HARD_TAIL = 10  # hard EM has no rate; in a race, this many more gains like the last are assumed
_EPOCH_GAIN = 1e-5  # nats a row, or share of a hard objective: online EM is all noise below it
_RACE = 0.02  # a start gives up when the gain left is this share of its distance to the leader


class Climb:
    """One start on its way up. It can be paused, and continued to a finer tolerance."""

    def __init__(
        self, abilities: Abilities, executor: Executor, settings: Settings, params: Any
    ) -> None:
        self.abilities, self.settings = abilities, settings
        self.executor = executor.private()
        cycles = executor.n_rows * abilities.cost.row
        self.grain = min(cycles / _CHEAP, _COARSEST) * abilities.effort.leeway
        self.grain = min(max(1.0, self.grain), executor.n_rows)
        self._negligible = abilities.effort.negligible * min(1.0, cycles / (10 * _COSTLY))
        has_tol = settings.tol != "auto"
        is_costly = cycles >= _COSTLY and self.grain > 1 and not has_tol
        self.solver = make_solver(settings.solver, abilities, is_costly=is_costly, has_tol=has_tol)
        self.left = GainLeft()
        self.tolerance = 0.0
        self.trace: list[float] = []
        self.n_passes = 0
        self.converged = self.finished = self._collapsed = False
        self.point = self.evaluate(params)
        if not math.isfinite(self.point.objective):
            raise NotFinite(
                f"the objective is {self.point.objective} at the starting parameters; start every "
                "probability and variance above 0, and check that missing cells (NaN) are handled"
            )
        self._replay = None
        if record := checkpoint.active():
            self._replay = Replay(record, self._description(), cycles + abilities.cost.batch)

    def _description(self) -> bytes:
        """Models that agree at the start differ in their first step."""
        model = self.abilities.model
        job = (replace(self.settings, callback=None), self.abilities.effort)
        numbers = trees.flatten([self.point, model.m_step(*self.point[:2])])
        return f"{type(model).__name__} {self.executor.n_rows} {job}".encode() + numbers.tobytes()

    @property
    def objective(self) -> float:
        return self.point.objective

    @property
    def nat(self) -> float:
        """One nat in the objective's units.

        Weights that average under 1 are shares, not counts. The objective of hard EM has no
        scale of its own, so a share of it stands in; on a small table, single rows matter.
        """
        if self.abilities.hard:
            return abs(self.point.objective) * (1e-3 if self.executor.n_rows > 1000 else 1e-6)
        return self.abilities.nat or min(1.0, self.executor.weight / self.executor.n_rows)

    @property
    def unit(self) -> float:
        """What a race counts in: a nat, or more where the last digits would cost too much."""
        return self.nat * max(1.0, min(self.grain, self.executor.n_rows / 20))

    @property
    def has_run_out(self) -> bool:
        return not self.converged and len(self.trace) >= self.settings.max_iter

    def evaluate(self, params: Any) -> Point:
        """The E-step: one pass over the data."""
        log_prior = self.abilities.log_prior
        stats, objective = checkpoint.total_e_step(self.abilities.model, params, self.executor)
        self.n_passes += 1
        return Point(params, stats, float(objective + (log_prior(params) if log_prior else 0.0)))

    def maximize(self, point: Point) -> Any:
        """The M-step."""
        refill = self.abilities.refill
        stats = refill(point, self.executor) if refill else point.stats
        return self.abilities.model.m_step(point.params, stats)

    def plain_step(self, proposal: Any) -> Point:
        """Evaluate the M-step's proposal, and hold it to EM's promise."""
        before = self.point
        after = self.evaluate(proposal)
        noise = self.abilities.rounding * self.executor.weight
        lowest = before.objective - _FALL * (abs(before.objective) + self.nat) - noise
        if shorten := self.abilities.shorten:
            for fraction in _FRACTIONS:
                if after.objective >= lowest:
                    break
                after = self.evaluate(shorten(before.params, proposal, fraction))
        fell = self.abilities.rises and after.objective < lowest
        if fell or not math.isfinite(after.objective):
            self._fail(after)
            return before
        gain = after.objective - before.objective
        self.left.after_plain_step(gain if self.abilities.rises else abs(gain), after.objective)
        return after

    def free_step(self, params: Any) -> Point:
        """Evaluate the end of an online epoch, which was a pass too and has no promise to keep."""
        after = self.evaluate(params)
        self.n_passes += 1
        if not math.isfinite(after.objective):
            self._fail(after)
            return self.point
        self.left.gain = after.objective - self.objective
        return after

    def _fail(self, after: Point) -> None:
        """End the climb if a collapsed component has used up the digits; otherwise raise."""
        if self.is_degenerate() or self.abilities.is_degenerate(after.params, after.stats):
            self.finished = self._collapsed = True
            return
        where = (
            f"from {self.objective:.12g} to {after.objective:.12g} at step {len(self.trace) + 1}"
        )
        if not math.isfinite(after.objective):
            raise NotFinite(
                f"the objective went {where}; a component may be empty or collapsed. Where a count "
                "is 0, keep the old parameter, or add pseudo-counts and their log_prior"
            )
        raise ObjectiveDecreased(
            f"the objective fell {where}. EM cannot do that: check that the M-step raises the "
            "bound for the statistics that the E-step returns. If it adds pseudo-counts or a "
            "penalty, give the model the matching log_prior; if it can overshoot, give it shorten"
        )

    def run(self, slack: float = 0.0, rival: float = -math.inf, steps: int | None = None) -> None:
        """Step until the stop that the settings ask for, or for at most `steps` in all.

        A race needs less precision: it also ends when under `slack` nats are left to gain, when
        what is left is a small part of the way to `rival`, or when a component collapses.
        """
        if self._replay is None or self.finished:
            self._run(slack, rival, steps)
        else:
            self._restore(
                self._replay.run(self._state, (float(slack), float(rival), steps), self._run_from)
            )

    @property
    def _state(self) -> State:
        return State(
            self.point,
            [*self.trace],
            self.n_passes,
            (self.converged, self.finished, self._collapsed),
        )

    def _restore(self, state: State) -> None:
        self.point = state.point
        self.trace = [*state.trace]
        self.n_passes = state.n_passes
        self.converged, self.finished, self._collapsed = state.flags

    def _run_from(self, state: State, leg: Leg) -> State:
        self._restore(state)
        self._run(*leg)
        return self._state

    def _run(self, slack: float, rival: float, steps: int | None) -> None:
        limit = min(self.settings.max_iter, steps or math.inf)
        callback = self.settings.callback
        while not self.finished and len(self.trace) < limit:
            rough = max(slack * self.unit, _RACE * (rival - self.point.objective))
            if slack and self._is_within(rough):
                return
            self.tolerance = max(rough, LEFT * self.nat if self.settings.tol == "auto" else 0.0)
            before = self.point
            self.point = self.solver.step(self)
            self.trace.append(self.point.objective)
            if callback:
                callback(Step(self.point.params, self.point.objective, len(self.trace)))
            if self._has_converged(before):
                self.converged = self.finished = True

    def _recent_gain(self, least: int) -> float:
        return recent_gain(self.trace, least) if self.grain > 1 else math.inf

    def _is_within(self, rough: float) -> bool:
        if self.abilities.hard:
            return _HARD_TAIL * self.left.gain < rough
        collapsed = len(self.trace) > 1 and self.abilities.has_collapsed(self.point.params)
        return collapsed or min(self.left.latest, self._recent_gain(_GLANCE)) < rough

    def _has_converged(self, before: Point) -> bool:
        tol = self.settings.tol
        if self.settings.solver == "online" and tol == "auto":
            unit = abs(self.objective) if self.abilities.hard else self.executor.weight
            return self.left.gain <= _EPOCH_GAIN * unit
        if tol == "auto" and self.grain > 1:
            gain = self.left.gain if self.abilities.hard else self._recent_gain(_PLATEAU)
            latest = (
                self.trace[-1] - self.trace[-1 - _PLATEAU]
                if len(self.trace) > _PLATEAU
                else math.inf
            )
            if gain < LEFT * self.nat * self.grain or abs(latest) < self._negligible * self.nat:
                return True
        if self.abilities.has_converged:
            return self.abilities.has_converged(before, self.point)
        if tol != "auto":
            return abs(self.left.gain) < tol * self.executor.weight
        return self.left.estimate <= (0.0 if self.abilities.hard else LEFT * self.nat)

    def is_degenerate(self) -> bool:
        return self._collapsed or bool(self.abilities.is_degenerate(*self.point[:2]))

    def result(self, search: SearchReport) -> Result[Any]:
        status = Status.CONVERGED if self.converged else Status.MAX_ITER
        status = Status.DEGENERATE if self.is_degenerate() else status
        params, stats, objective = self.point
        trace = np.array(self.trace)
        plain = objective - (self.abilities.log_prior(params) if self.abilities.log_prior else 0.0)
        return Result(
            params, objective, trace, status, len(trace), self.n_passes, search, plain, stats
        )


class NotFinite(ValueError):
    """A start whose objective is NaN or infinite. A search drops it and tries another."""
