"""The search for the best optimum: race many starts, then improve the winner by moves.

A move is a new start that is made by altering the best fit, such as by splitting a component.
"""

import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from latentia.data.batch import Batch, cached
from latentia.data.devices import is_on_device
from latentia.data.partitioned import row_sets
from latentia.data.partitioned.row_sets import PartitionedRows
from latentia.engine import trees
from latentia.engine.abilities import Abilities, MoveContext, Start
from latentia.engine.climb import RACE_TOL, Climb, NotFinite
from latentia.engine.drop_prior import finish_winner, objection_to_dropping
from latentia.engine.executor import Executor
from latentia.engine.model import Point
from latentia.engine.result import History, Result, SearchReport, Settings, Stage, Status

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
_OUT_OF_REACH = 10  # on the scale of a race: more rows cannot make up such a gap on the sample
_FINALISTS = 3  # optima of the sample that are tried on more rows
_FINAL_ROWS, _FINAL_CELLS = 2**18, 2**23  # size of the sample that stands in for a very large table
_MIN_FINAL_FACTOR = 8  # that sample is at least this many times the one that the starts ran on
_UNCONFIRMED_FACTOR = 8  # multiplies the budget until a second start has reached the best optimum
_MAX_AGREEING_FACTOR = 5  # this many times `Effort.agreeing` ends the starts, however many disagree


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
            if is_new and len(kept) < _FINALISTS:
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
        return ours.shape == theirs.shape and bool(
            (np.abs(ours - theirs) <= _ROUNDING * np.abs(ours)).all()
        )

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


class Search:
    """The search for one model on one table. A built-in model searches a sample of a large one.

    Starts go on until `effort.agreeing` more of them agree on the best optimum than disagree, or
    until `effort.cycles` are spent, within `effort.min_starts` and `effort.max_starts`. Moves go
    on until as many have failed in a row as there were starts.
    """

    def __init__(
        self,
        abilities: Abilities,
        executor: Executor,
        settings: Settings,
        rng: np.random.Generator,
        sample: Batch | None = None,
    ) -> None:
        self.abilities = abilities
        self.executor = executor
        self.settings = settings
        self.rng = rng
        self.sample = sample or starting_rows(abilities, executor, rng)
        self.is_sampled = len(self.sample) < executor.n_rows and not abilities.is_custom
        race_settings = Settings() if settings.solver == "online" else settings
        self.race = Race(
            abilities,
            executor if abilities.is_custom else executor.over(self.sample),
            race_settings,
            executor.n_rows,
        )
        self.n_starts = self._n_generated = 0
        self._has_explored = False

    def offer(self, starts: Iterable[Start]) -> None:
        """Race starts that the caller supplies."""
        starts = list(starts)
        self.n_starts += len(starts)
        for start in starts:
            self.race.enter([start])

    def next_starts(self, count: int) -> list[Start]:
        """The model's next `count` starts, each with a random stream of its own."""
        varied = self.abilities.varied_start
        first = self._n_generated
        self._n_generated += count
        numbered = enumerate(self.rng.spawn(count), first)
        return [lambda i=i, rng=rng: varied(self.sample, rng, i) for i, rng in numbered]  # type: ignore[misc]

    def explore(self, max_failures: int | None = None) -> None:
        """Race the model's starts until there are enough, then improve the leader by moves."""
        race = self.race
        effort = self.abilities.effort
        while not self._has_enough_starts():
            bound = (
                effort.min_starts if self._n_generated < effort.min_starts else effort.max_starts
            )
            starts = self.next_starts(min(race.width, bound - self._n_generated))
            self.n_starts += len(starts)
            race.enter(starts)
        race.improve(
            self.sample,
            self.rng,
            effort.min_moves,
            max_failures or max(effort.min_moves, self._n_generated),
        )
        self._has_explored = True

    def _has_enough_starts(self) -> bool:
        effort = self.abilities.effort
        agreeing = self.race.n_agreeing
        if self._n_generated and self.race.leader and 2 * self.race.cycles >= effort.most_cycles:
            return True  # the other half is for moves
        if not effort.min_starts <= self._n_generated < effort.max_starts:
            return self._n_generated >= effort.max_starts
        lead = 2 * agreeing - self.n_starts
        unconfirmed = agreeing < 2 and not self.abilities.hard
        spent = self.race.cycles >= effort.cycles * (_UNCONFIRMED_FACTOR if unconfirmed else 1)
        return (
            spent or lead >= effort.agreeing or agreeing >= _MAX_AGREEING_FACTOR * effort.agreeing
        )

    def finish(self, target: float = -math.inf) -> Result[Any]:
        """Take the best optimum to convergence on all the rows.

        A fit that is far below `target` is taken only as far as a race would take it.
        """
        report = SearchReport(self.n_starts, self.race.n_agreeing)
        final = (
            self._final_race(target)
            if self.is_sampled and self._has_explored and self.race.leader
            else self.race
        )
        result = finish_winner(final.winner, self.executor, self.settings, report, target)
        if result.status is not Status.DEGENERATE or target != -math.inf:
            return self.race.with_other_starts(result)
        for entry in final.optima()[1:]:
            climb = Climb(self.abilities, self.executor, self.settings, entry.params, entry.stages)
            other = finish_winner(
                climb, self.executor, self.settings, SearchReport(self.n_starts, 1)
            )
            if other.status is not Status.DEGENERATE:
                return self.race.with_other_starts(other)
        return result

    def _final_race(self, target: float) -> Race:
        """Race the sample's best optima and a few moves, on all the rows or on a far larger sample.

        If nothing would compete, and the winner is to be climbed without the prior anyway, it is the
        sample's race.
        """
        rows = self.executor.rows
        width = self.sample.X.shape[1]
        size = max(_MIN_FINAL_FACTOR * len(self.sample), min(_FINAL_ROWS, _FINAL_CELLS // width))
        if isinstance(rows, PartitionedRows) or (len(rows) > 2 * size and not is_on_device(rows.X)):
            rows = cached(rows, ("final", size), lambda rows: row_sets.sample(rows, size))
        is_whole = len(rows) == self.executor.n_rows
        final = Race(
            self.abilities, self.executor.over(rows), self.race.settings, self.executor.n_rows
        )
        final.target = target if is_whole else -math.inf
        finalists = self.race.finalists()[: 1 if final.is_costly else None]
        leader = self.race.winner
        if (
            is_whole
            and len(finalists) == 1
            and self.abilities.without_prior
            and not objection_to_dropping(leader, self.executor)
            and not final.has_moves(leader.point, self.sample)
        ):
            return self.race
        for entry in finalists:
            final.enter(
                [functools.partial(self.abilities.soften, entry.params, self.sample)],
                earlier=entry.stages,
            )
        n_failures = min(self.abilities.effort.min_moves, _FINALISTS)
        final.improve(self.sample, self.rng, n_failures, n_failures)
        return final


def starting_rows(abilities: Abilities, executor: Executor, rng: np.random.Generator) -> Batch:
    """The rows that starts are made from: a sample, or a whole table in memory for a user's model."""
    if abilities.is_custom and isinstance(executor.rows, Batch):
        return executor.rows
    return executor.sample(abilities.effort.sample_rows, rng)


def solve(
    abilities: Abilities,
    executor: Executor,
    settings: Settings,
    rng: np.random.Generator,
    start: Any = None,
) -> Result[Any]:
    """Fit from the user's start, from exactly `n_init` starts, or by the search."""
    if start is not None:
        return finish_winner(
            Climb(abilities, executor, settings, start), executor, settings, SearchReport(1, 1)
        )
    if settings.n_init == "auto":
        search = Search(abilities, executor, settings, rng)
        search.explore()
        return search.finish()
    sample = starting_rows(abilities, executor, rng)
    race = Race(abilities, executor, settings)
    initialize = abilities.model.initialize
    starts = [
        lambda stream=stream: initialize(sample, stream) for stream in rng.spawn(settings.n_init)
    ]
    for first in range(0, len(starts), race.width):
        race.enter(starts[first : first + race.width], to_the_end=True)
    report = SearchReport(settings.n_init, race.n_agreeing)
    return race.with_other_starts(finish_winner(race.winner, executor, settings, report))


def _without_idle_moves(stages: Sequence[Stage]) -> list[Stage]:
    """The stages, less any move that only came back to the optimum that it had left."""
    kept = list(stages[:1])
    for stage in stages[1:]:
        before = kept[-1].objectives[-1]
        if not stage.is_move or stage.objectives[-1] - before > _IDLE_GAIN * abs(before):
            kept.append(stage)
    return kept
