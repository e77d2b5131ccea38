"""A race: starts that compete on one table, and the moves that improve its leader.

A move is a new start that is made by altering the best fit, such as by splitting a component.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from latentia.data.batch import Batch
from latentia.engine import trees
from latentia.engine.abilities import Abilities, MoveContext, Start
from latentia.engine.climb import RACE_TOL, Climb, NotFinite
from latentia.engine.executor import Executor
from latentia.engine.model import Point
from latentia.engine.result import History, Result, Settings, Stage

_INTERMEDIATE_SLACK = 10.0  # nats: the tolerance of an intermediate climb inside a move
_SAME_OPTIMUM = 0.1  # nats: starts that end closer than this have reached the same optimum
_RACE_STEPS = 100  # a start that is still rising after this many steps is judged where it stands
_MIN_RACE_STEPS = 6  # the lowest that this limit on steps goes, where passes are costly
_PASSES_PER_STEP = 3  # about what to allow for a step, if the budget is to serve two starts
_PARALLEL_STARTS = 4  # starts that run side by side; fixed, so that threads change no decision
_MIN_THREADED_CYCLES = 3e5  # cycles in a pass; below this, threads only queue for the GIL
_LONG_PASS = 30 * _MIN_THREADED_CYCLES  # from this many cycles, starts run one at a time again
_KEPT_STARTS = 10  # other starts whose climbs a result keeps, to be drawn
_IDLE_GAIN = 1e-5  # a move that raises the objective by a smaller share is left out of the history
_ROUNDING = 1e-11  # relative; two starts that differ by less are one
_OUT_OF_REACH = 10  # times `race_scale`: more rows cannot make up such a gap on a sample
FINALISTS = 3  # optima of the sample that are tried on more rows


class Entry(NamedTuple):
    """Where one start ended. Entries compare by merit: a sound fit beats any degenerate one."""

    sound: bool
    objective: float
    params: Any
    is_move: bool = False
    stages: Sequence[Stage] = ()


class Race:
    """Starts that compete on one table. Only the leader's state is kept."""

    def __init__(
        self, abilities: Abilities, executor: Executor, settings: Settings, n_rows: int = 0
    ) -> None:
        """`n_rows` are those of the whole table, if the race is on a sample."""
        self.n_rows = n_rows
        self.abilities = abilities
        self.executor = executor
        self.settings = settings
        self.leader: Climb | None = None
        self.entries: list[Entry] = []
        self.target = -math.inf  # an objective from outside the race that it has to beat
        self._passes: list[int] = []
        self._best = Entry(False, -math.inf, None)
        self._failure: Exception | None = None
        pass_cycles = executor.n_rows * abilities.cost.row
        affordable = abilities.effort.most_cycles / (_PASSES_PER_STEP * pass_cycles + 1)
        self._max_steps = int(min(max(affordable, _MIN_RACE_STEPS), _RACE_STEPS))
        self.is_costly = self._max_steps < _RACE_STEPS
        self.is_worth_threads = pass_cycles >= _MIN_THREADED_CYCLES
        is_long = pass_cycles >= _LONG_PASS or self.is_costly
        self.width = _PARALLEL_STARTS if self.is_worth_threads and not is_long else 1

    @property
    def winner(self) -> Climb:
        if self.leader is None:
            raise self._failure or NotFinite("no start could be made")
        return self.leader

    @property
    def cycles(self) -> float:
        """The estimated processor cycles that the race has spent so far."""
        return sum(self._passes) * self.executor.n_rows * self.abilities.cost.row

    @property
    def is_spent(self) -> bool:
        return self.leader is not None and self.cycles >= self.abilities.effort.most_cycles

    @property
    def n_agreeing(self) -> int:
        """How many starts reached the best optimum. If only a move did, its start counts as one."""
        starts = [entry for entry in self.entries if not entry.is_move]
        return max(sum(self._ties(entry, self._best) for entry in starts), min(len(starts), 1))

    def _ties(self, first: Entry, second: Entry) -> bool:
        near = abs(first.objective - second.objective) <= _SAME_OPTIMUM * self.winner.race_scale
        return near and first.sound == second.sound

    def optima(self) -> list[Entry]:
        """The best few distinct optima."""
        kept: list[Entry] = []
        for entry in sorted(self.entries, key=lambda entry: entry[:2], reverse=True):
            is_new = entry.params is not None and not (kept and self._ties(entry, kept[-1]))
            if is_new and len(kept) < FINALISTS:
                kept.append(entry)
        return kept

    def finalists(self) -> list[Entry]:
        """Those of the best optima that may still win on more rows."""
        optima = self.optima()
        if self.abilities.hard or not (self.abilities.effort.leeway and self._best.sound):
            return optima
        least = self._best.objective - _OUT_OF_REACH * self.winner.race_scale
        return [entry for entry in optima if entry.objective > least]

    def with_other_starts(self, result: Result[Any]) -> Result[Any]:
        """The result, with the climbs of some sound starts that did not lead to it."""
        stages = _without_idle_moves(result.history.stages)
        starts = (
            entry.stages[0].objectives
            for entry in self.entries
            if entry.sound and not entry.is_move
        )
        others = [objectives for objectives in starts if objectives[0] != stages[0].objectives[0]]
        return replace(result, history=History(stages, others[:_KEPT_STARTS]))

    def enter(
        self,
        starts: Sequence[Start],
        *,
        to_the_end: bool = False,
        are_moves: bool = False,
        earlier: Sequence[Stage] = (),
    ) -> bool:
        """Run starts that follow the `earlier` stages; return whether one found a better optimum."""
        if are_moves and self.leader:
            earlier = self.leader.stages(self.n_rows)
        rival = max(self.target, self._best.objective if self._best.sound else -math.inf)
        # A prior that may be dropped is not worth the last digits.
        is_rough = self.abilities.without_prior is not None and self.settings.tol == "auto"

        def run(start: Start) -> Climb | None:
            try:
                climb = Climb(
                    self.abilities,
                    self.executor,
                    self.settings,
                    self._aligned(start()),
                    earlier,
                    is_move=are_moves,
                    n_rows=self.n_rows,
                )
                if not (are_moves or to_the_end) and self._repeats_leader(climb):
                    return self.leader
                if to_the_end:
                    climb.run(RACE_TOL if is_rough else 0.0)
                else:
                    climb.run(RACE_TOL, rival, self._max_steps)
                is_ahead = climb.objective > rival + _SAME_OPTIMUM * climb.race_scale
                if is_ahead and not (self.is_costly or self.abilities.hard):
                    # A slow rise often ends in a collapse, so see where it leads.
                    climb.run(RACE_TOL)
            except (NotFinite, np.linalg.LinAlgError) as failure:
                self._failure = failure
                return None
            return climb

        before, leader = self._best, self.leader
        for climb in self.executor.pool.map(run, starts):
            if climb is not None and climb is leader:
                self.entries.append(before._replace(params=None, is_move=False))
            elif climb is not None:
                self._record(climb, are_moves)
        return self._best is not before and not self._ties(self._best, before)

    def _repeats_leader(self, climb: Climb) -> bool:
        """Whether a start is the leader's own, perhaps renumbered, and so would end where that did."""
        if (
            self.abilities.is_custom
            or self.leader is None
            or not math.isclose(climb.objective, self.leader.start.objective, rel_tol=_ROUNDING)
        ):
            return False
        ours, theirs = (np.sort(trees.flatten(one.start.params)) for one in (climb, self.leader))
        return ours.shape == theirs.shape and np.allclose(ours, theirs, rtol=_ROUNDING, atol=0)

    def _aligned(self, params: Any) -> Any:
        """The start, with its components renumbered to suit any held entries."""

        def objective(params: Any) -> float:
            try:
                return Climb(self.abilities, self.executor, self.settings, params).objective
            except NotFinite:
                return -math.inf

        constraint = self.abilities.constraint
        return constraint.aligned(params, objective) if constraint else params

    def _record(self, climb: Climb, is_move: bool) -> None:
        entry = Entry(
            not climb.is_degenerate(),
            climb.objective,
            climb.point.params,
            is_move,
            climb.stages(self.n_rows),
        )
        self._passes.append(climb.n_passes)
        self.entries.append(entry)
        if entry[:2] > self._best[:2]:
            self._best = entry
            self.leader = climb
        kept = {id(entry) for entry in self.optima()}
        self.entries = [e if id(e) in kept else e._replace(params=None) for e in self.entries]

    def improve(
        self, sample: Batch, rng: np.random.Generator, min_failures: int, max_failures: int
    ) -> None:
        """Try the model's moves on the leader until enough in a row have failed.

        Enough is `max_failures`, or `min_failures` once this call has spent the model's budget of cycles.
        """
        if self.abilities.moves is None or self.leader is None:
            return
        moves_left = self.abilities.effort.most_moves
        is_limited = moves_left < math.inf
        cycle_limit = self.cycles + self.abilities.effort.cycles
        should_propose = True
        while should_propose and moves_left:
            is_frugal = is_limited or self.is_spent or self._max_steps == _MIN_RACE_STEPS
            context = MoveContext(sample, self.executor, rng, self._intermediate_climb, is_frugal)
            moves = iter(self.abilities.moves(self.leader.point, context))
            failures = 0
            should_propose = False
            while not should_propose and failures < (
                max_failures if self.cycles < cycle_limit else min_failures
            ):
                starts = list(itertools.islice(moves, int(min(self.width, moves_left))))
                if not starts:
                    return
                should_propose = self.enter(starts, are_moves=True)
                failures = failures + len(starts)
                moves_left -= len(starts)
                if self.is_spent and not is_frugal:
                    should_propose = (
                        True  # the budget is spent, so ask for the promising moves only
                    )

    def has_moves(self, point: Point, sample: Batch) -> bool:
        """Whether `improve` might have a move to try near these parameters."""
        most_moves = self.abilities.effort.most_moves
        if self.abilities.moves is None or most_moves in (0, math.inf):
            return bool(self.abilities.moves and most_moves)
        rng = np.random.default_rng(0)
        context = MoveContext(sample, self.executor, rng, self._intermediate_climb, is_frugal=True)
        return any(self.abilities.moves(point, context))

    def _intermediate_climb(self, params: Any) -> Point:
        """Climb to a coarse tolerance outside the race, for a move that passes through another size."""
        abilities = Abilities(self.abilities.model) if self.abilities.constraint else self.abilities
        climb = Climb(abilities, self.executor, self.settings, params)
        climb.run(_INTERMEDIATE_SLACK, steps=self._max_steps)
        self._passes.append(climb.n_passes)
        return climb.point


def _without_idle_moves(stages: Sequence[Stage]) -> list[Stage]:
    """The stages, less any move that only came back to the optimum that it had left."""
    kept = list(stages[:1])
    for stage in stages[1:]:
        before = kept[-1].objectives[-1]
        if not stage.is_move or stage.objectives[-1] - before > _IDLE_GAIN * abs(before):
            kept.append(stage)
    return kept
