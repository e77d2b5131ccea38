"""The EM loop. A climb is the run of EM from one start."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from latentia.engine import checkpoint, trees
from latentia.engine.abilities import Abilities
from latentia.engine.executor import Executor
from latentia.engine.model import Point
from latentia.engine.newton_finish import MAX_COORDINATES, NewtonFinish
from latentia.engine.replay import ClimbState, Replay, RunArguments
from latentia.engine.result import (
    History,
    ObjectiveDecreased,
    Result,
    SearchReport,
    Settings,
    Stage,
    Status,
    Step,
)
from latentia.engine.solvers import make_solver
from latentia.engine.stopping import GainLeft, recent_gain

AUTO_TOL = 1e-3  # nats of total log-likelihood that tol="auto" leaves
RACE_TOL = 0.02  # nats: the tolerance to which a start is climbed during a race
_CHEAP_PASS = 1e5  # cycles: about what Python itself spends on a step
_COSTLY_PASS = 1e6  # cycles: far more than Python spends on a step
_MAX_TOL_FACTOR = 250  # limits how far a tolerance widens, so estimates stay within their errors
# A race on a sample has at least this many times the tolerance: its optima differ from the table's anyway.
_SAMPLE_FACTOR = 10
_ROWS_PER_NAT = 20  # the scale of a race's tolerances grows to at most a nat for this many rows
_RACE_WINDOW = 2  # steps whose gain is enough to judge a start in a race
_STOP_WINDOW = 8  # steps whose gain is enough to judge that a fit has finished
_MAX_FALL = 1e-9  # share of the objective's size: a larger fall is not rounding
# The fractions of an M-step that are tried in turn when it has overshot.
_FRACTIONS = [*0.5 ** np.array([1, 2, 3, 4, 6, 8, 12, 16, 24, 32]), 0.0]
_HARD_TAIL = 10  # hard EM has no rate; in a race, this many more gains like the last are assumed
_EPOCH_GAIN = 1e-5  # nats per row, or share of a hard objective: smaller online gains are noise
_GIVE_UP_SHARE = 0.02  # a start gives up when its gain left is this share of its gap to the leader
# EM hands over to Newton steps after so many of its own, if the model says that it crawls; and
# otherwise after so many plus one for each coordinate, by when it has cost more than they do.
_FEW_STEPS, _MANY_STEPS = 4, 100
_HOPELESS = 10  # nats: a start that rests this far behind gets no Newton steps
_SMALL_TABLE = 1000  # rows; up to this many, single rows matter to hard EM
_HARD_NAT, _SMALL_HARD_NAT = 1e-3, 1e-6  # shares of a hard objective that stand in for a nat


class Climb:
    """The run of EM from one start. It can be paused, and continued to a finer tolerance."""

    def __init__(
        self,
        abilities: Abilities,
        executor: Executor,
        settings: Settings,
        params: Any,
        earlier: Sequence[Stage] = (),
        *,
        is_move: bool = False,
        n_rows: int = 0,
    ) -> None:
        """`earlier` are the stages that led to these parameters. `n_rows` are the whole table's."""
        self.earlier, self._is_move = earlier, is_move
        self.abilities = abilities
        self.settings = settings
        self.executor = executor.for_one_start()
        cycles = executor.n_rows * abilities.cost.row
        # Tolerances widen by this factor where passes are costly.
        self.tol_factor = min(cycles / _CHEAP_PASS, _MAX_TOL_FACTOR) * abilities.effort.leeway
        self.tol_factor = min(max(1.0, self.tol_factor), executor.n_rows)
        is_rough = n_rows > executor.n_rows and abilities.effort.leeway and not abilities.hard
        factor = max(self.tol_factor, _SAMPLE_FACTOR if is_rough else 1.0)
        most = (n_rows if is_rough else executor.n_rows) / _ROWS_PER_NAT
        self._race_factor = max(1.0, min(factor, most))
        self._negligible = abilities.effort.negligible * min(1.0, cycles / (10 * _COSTLY_PASS))
        has_tol = settings.tol != "auto"
        is_costly = cycles >= _COSTLY_PASS and self.tol_factor > 1 and not has_tol
        self.solver = make_solver(settings.solver, abilities, is_costly=is_costly, has_tol=has_tol)
        # Newton steps must confirm a rest. Ridges come with few rows, where the passes cost little.
        self._needs_confirming = abilities.constraint is not None or (
            abilities.has_ridges
            and cycles < _COSTLY_PASS
            and settings.solver == "auto"
            and not has_tol
        )
        self.gain_left = GainLeft()
        self.tolerance = 0.0
        self.trace: list[float] = []
        self.n_passes = 0
        self.converged = self.finished = self._collapsed = False
        self._finish: NewtonFinish | None = None
        try:
            self.point = self.evaluate(params)
        except BrokenConstraint as error:
            raise NotFinite(str(error)) from None
        if not math.isfinite(self.point.objective):
            raise NotFinite(
                f"the objective is {self.point.objective} at the starting parameters; start every "
                "probability and variance above 0, and check that missing cells (NaN) are handled"
            )
        self.start = self.point
        self._replay = None
        if record := checkpoint.active():
            self._replay = Replay(record, self._description(), cycles + abilities.cost.batch)

    def _description(self) -> bytes:
        """Bytes that identify this climb in a checkpoint.

        They include the first M-step, which tells apart models that agree at the start.
        """
        model = self.abilities.model
        job = (replace(self.settings, callback=None), self.abilities.effort)
        numbers = trees.flatten([self.point, model.m_step(*self.point[:2])])
        return f"{type(model).__name__} {self.executor.n_rows} {job}".encode() + numbers.tobytes()

    @property
    def objective(self) -> float:
        return self.point.objective

    @property
    def nat(self) -> float:
        """The size of one nat in the objective.

        Weights that average under 1 are shares, not counts. The objective of hard EM has no
        scale of its own, so a share of it stands in; on a small table, single rows matter.
        """
        if self.abilities.hard:
            share = _HARD_NAT if self.executor.n_rows > _SMALL_TABLE else _SMALL_HARD_NAT
            return abs(self.point.objective) * share
        return self.abilities.nat or min(1.0, self.executor.weight / self.executor.n_rows)

    @property
    def race_scale(self) -> float:
        """The scale of a race's tolerances: a nat, or more where the last digits would cost too much."""
        return self.nat * self._race_factor

    @property
    def has_run_out(self) -> bool:
        return not self.converged and len(self.trace) >= self.settings.max_iter

    def stages(self, n_rows: int) -> list[Stage]:
        """The whole way to the present point, in a table of `n_rows` rows."""
        objectives = np.array([self.start.objective, *self.trace]) / self.executor.weight
        has_prior = self.abilities.without_prior is not None
        return [
            *self.earlier,
            Stage(objectives, self.executor.n_rows < n_rows, has_prior, self._is_move),
        ]

    def evaluate(self, params: Any) -> Point:
        """Run the E-step, which is one pass over the data."""
        if self.abilities.constraint:
            params = self.abilities.constraint.project(params)
        log_prior = self.abilities.log_prior
        stats, objective = checkpoint.total_e_step(self.abilities.model, params, self.executor)
        self.n_passes += 1
        return Point(params, stats, float(objective + (log_prior(params) if log_prior else 0.0)))

    def maximize(self, point: Point) -> Any:
        """Run the M-step, after the model has refilled any empty components."""
        refill = self.abilities.refill
        stats = refill(point, self.executor) if refill else point.stats
        return self.abilities.model.m_step(point.params, stats)

    def plain_step(self, proposal: Any) -> Point:
        """Evaluate the M-step's proposal, shorten it if it overshot, and check that nothing fell."""
        before = self.point
        if self.abilities.constraint:
            return self._constrained_step(proposal)
        is_still = (
            self.abilities.hard
            and isinstance(proposal, np.ndarray)
            and np.array_equal(proposal, before.params)
        )
        after = before if is_still and not self.abilities.is_custom else self.evaluate(proposal)
        noise = self.abilities.rounding * self.executor.weight
        lowest = before.objective - _MAX_FALL * (abs(before.objective) + self.nat) - noise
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
        self.gain_left.after_plain_step(
            gain if self.abilities.rises else abs(gain), after.objective
        )
        return after

    def _constrained_step(self, proposal: Any) -> Point:
        """Take the M-step with the held entries put back, if that rises.

        It is EM's own step where the free entries do not depend on the held ones. Otherwise it stops
        short, and Newton steps finish the climb.
        """
        after = self.point
        with contextlib.suppress(BrokenConstraint):
            trial = self.evaluate(proposal)
            after = trial if trial.objective >= after.objective else after
        self.gain_left.after_plain_step(after.objective - self.objective, after.objective)
        return after

    def evaluate_epoch(self, params: Any) -> Point:
        """Evaluate the end of an online epoch, which counts as a pass too and may lower the objective."""
        after = self.evaluate(params)
        self.n_passes += 1
        if not math.isfinite(after.objective):
            self._fail(after)
            return self.point
        self.gain_left.gain = after.objective - self.objective
        return after

    def _fail(self, after: Point) -> None:
        """Handle a fallen or non-finite objective: end the climb if it is degenerate, or else raise.

        A collapsed component can use up all the digits, and then neither is the model's fault.
        """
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
    def _state(self) -> ClimbState:
        return ClimbState(
            self.point,
            [*self.trace],
            self.n_passes,
            (self.converged, self.finished, self._collapsed),
        )

    def _restore(self, state: ClimbState) -> None:
        self.point = state.point
        self.trace = [*state.trace]
        self.n_passes = state.n_passes
        self.converged, self.finished, self._collapsed = state.flags

    def _run_from(self, state: ClimbState, arguments: RunArguments) -> ClimbState:
        self._restore(state)
        self._run(*arguments)
        return self._state

    def _run(self, slack: float, rival: float, steps: int | None) -> None:
        limit = min(self.settings.max_iter, steps or math.inf)
        callback = self.settings.callback
        while not self.finished and len(self.trace) < limit:
            race_tol = max(slack * self.race_scale, _GIVE_UP_SHARE * (rival - self.point.objective))
            if (
                slack
                and self._is_within(race_tol)
                and (self._is_hopeless(rival) or not self._hands_over(is_at_rest=True))
            ):
                return
            self.tolerance = max(
                race_tol, AUTO_TOL * self.nat if self.settings.tol == "auto" else 0.0
            )
            if self._finish:
                self.tolerance = max(race_tol, self._final_tolerance)
            before = self.point
            self.point = (self._finish or self.solver).step(self)
            self.trace.append(self.point.objective)
            if callback:
                callback(Step(self.point.params, self.point.objective, len(self.trace)))
            has_converged = self._has_converged(before)
            if has_converged and slack and self._is_hopeless(rival):
                return
            if not self._hands_over(is_at_rest=has_converged) and has_converged:
                self.converged = self.finished = True

    def _is_hopeless(self, rival: float) -> bool:
        return self._needs_confirming and rival - self.objective > _HOPELESS * self.race_scale

    @property
    def _final_tolerance(self) -> float:
        tol = self.settings.tol
        if tol == "auto":
            return AUTO_TOL * self.nat * self.tol_factor
        return max(tol * self.executor.weight, _MAX_FALL * self.nat) if tol else 0.0

    def _hands_over(self, *, is_at_rest: bool) -> bool:
        """Begin the Newton finish if EM crawls, or its rest needs confirming. Return whether it did."""
        abilities = self.abilities
        n_steps = len(self.trace)
        if self._finish or not (abilities.score and abilities.coordinates and abilities.rises):
            return False
        is_auto = self.settings.solver == "auto"
        is_due = (is_at_rest and self._needs_confirming) or (
            is_auto
            and (is_at_rest or n_steps >= _FEW_STEPS)
            and abilities.crawls(self.point.params)
        )
        if not (is_due or (is_auto and self.settings.tol == "auto" and n_steps >= _MANY_STEPS)):
            return False
        size = len(abilities.coordinates.to_coordinates(self.point.params))
        if size > MAX_COORDINATES or not (is_due or n_steps >= _MANY_STEPS + size):
            return False
        if abilities.has_collapsed(self.point.params):
            return False
        self._finish = NewtonFinish(abilities.coordinates, abilities.score)
        return True

    def _recent_gain(self, min_steps: int) -> float:
        return recent_gain(self.trace, min_steps) if self.tol_factor > 1 else math.inf

    def _is_within(self, tolerance: float) -> bool:
        """Whether a race can pause this climb: less than `tolerance` is left, or it has collapsed."""
        if self.abilities.hard:
            return _HARD_TAIL * self.gain_left.gain < tolerance
        collapsed = len(self.trace) > 1 and self.abilities.has_collapsed(self.point.params)
        if self._finish:
            return collapsed or self._finish.gain_left < tolerance
        return collapsed or min(self.gain_left.latest, self._recent_gain(_RACE_WINDOW)) < tolerance

    def _has_converged(self, before: Point) -> bool:
        tol = self.settings.tol
        if self._finish:
            return self._finish.gain_left < self._final_tolerance
        if self.settings.solver == "online" and tol == "auto":
            scale = abs(self.objective) if self.abilities.hard else self.executor.weight
            return self.gain_left.gain <= _EPOCH_GAIN * scale
        if tol == "auto" and self.tol_factor > 1:
            gain = self.gain_left.gain if self.abilities.hard else self._recent_gain(_STOP_WINDOW)
            window_gain = (
                self.trace[-1] - self.trace[-1 - _STOP_WINDOW]
                if len(self.trace) > _STOP_WINDOW
                else math.inf
            )
            if (
                gain < AUTO_TOL * self.nat * self.tol_factor
                or abs(window_gain) < self._negligible * self.nat
            ):
                return True
        if self.abilities.has_converged:
            return self.abilities.has_converged(before, self.point)
        if tol != "auto":
            return abs(self.gain_left.gain) < tol * self.executor.weight
        return self.gain_left.estimate <= (0.0 if self.abilities.hard else AUTO_TOL * self.nat)

    def is_degenerate(self) -> bool:
        return self._collapsed or bool(self.abilities.is_degenerate(*self.point[:2]))

    def result(self, search: SearchReport) -> Result[Any]:
        status = Status.CONVERGED if self.converged else Status.MAX_ITER
        status = Status.DEGENERATE if self.is_degenerate() else status
        params, stats, objective = self.point
        trace = np.array(self.trace)
        log_likelihood = objective - (
            self.abilities.log_prior(params) if self.abilities.log_prior else 0.0
        )
        return Result(
            params,
            objective,
            trace,
            status,
            len(trace),
            self.n_passes,
            search,
            log_likelihood,
            stats,
            history=History(self.stages(self.executor.n_rows)),
        )


class NotFinite(ValueError):
    """Raised when a start's objective is NaN or infinite. A search drops it and tries another."""


class BrokenConstraint(ValueError):
    """Raised when parameters cannot be made to keep the entries that the user holds fixed."""
