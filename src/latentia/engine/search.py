"""The search for the best optimum: how many starts race, on which rows, and how the winner ends."""

import functools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from latentia.data.batch import Batch, cached
from latentia.data.devices import is_on_device
from latentia.data.partitioned import row_sets
from latentia.data.partitioned.row_sets import PartitionedRows
from latentia.engine.abilities import Abilities, Start
from latentia.engine.climb import Climb
from latentia.engine.drop_prior import finish_winner, objection_to_dropping
from latentia.engine.executor import Executor
from latentia.engine.race import FINALISTS, Race
from latentia.engine.result import Result, SearchReport, Settings, Status

_FINAL_ROWS, _FINAL_CELLS = 2**18, 2**23  # size of the sample that stands in for a very large table
_MIN_FINAL_FACTOR = 8  # that sample is at least this many times the one that the starts ran on
_UNCONFIRMED_FACTOR = 8  # multiplies the budget until a second start has reached the best optimum
_MAX_AGREEING_FACTOR = 5  # this many times `Effort.agreeing` ends the starts, however many disagree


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

        Return the sample's own race if its winner has no rival or move, and will drop its prior. A climb
        under the prior would then be wasted.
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
        n_failures = min(self.abilities.effort.min_moves, FINALISTS)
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
