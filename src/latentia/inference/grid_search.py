"""Many related models fitted together: all of them roughly, and the leaders in full."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from numbers import Integral

import numpy as np

from latentia.data.batch import Batch
from latentia.engine.abilities import Start, has, hints_of
from latentia.engine.search import Search, solve
from latentia.engine.seeds import generator
from latentia.engine.thread_pool import Pool
from latentia.fitting import solving
from latentia.fitting.abilities import AcceptsWarmStarts, require
from latentia.fitting.reading import Readings
from latentia.inference.candidates import Candidate
from latentia.inference.selection_advice import simpler_row

_CLOSE = 10.0  # of the criterion: odds of 150 to 1 by BIC; a nearer candidate gets the full search
_CONTENDERS = 3, 8  # the fewest and the most candidates that get it
_LENDERS = 2  # the best candidates of each size lend their optimum to the others of that size
_FEW = 12  # candidates, up to which each is simply fitted alone
_QUOTED = 4  # rows at the top of the table that are always fitted alone


class GridSearch:
    """The candidates of one selection. Work goes in waves, so that threads change no result."""

    def __init__(
        self, candidates: list[Candidate], criterion: str, pool: Pool, show: Callable[..., None]
    ) -> None:
        self.candidates, self.criterion, self.pool, self.show = candidates, criterion, pool, show

    def run(
        self, readings: Readings, rng: np.random.Generator, *, counts_persons: bool = False
    ) -> list[Candidate]:
        """Fit and measure every candidate; return them best first."""
        self._prepare(readings, rng, counts_persons)
        searched = [c for c in self.candidates if c.search is not None and c.error is None]
        if any(c.definition.effort == "thorough" for c in searched):
            sizes = sorted({c.k for c in searched})
            for done, k in enumerate(sizes):
                self.show(f"{k} components", 60 * done / len(sizes))
                self._grow([c for c in searched if c.k == k], searched)
            self._explore(searched)
            self._finish(searched)
        elif searched:
            self._screen(searched)
            self._confirm()
        return self._ranked()

    def _ranked(self) -> list[Candidate]:
        return sorted(self.candidates, key=lambda candidate: candidate.rank(self.criterion))

    def _prepare(self, readings: Readings, rng: np.random.Generator, counts_persons: bool) -> None:
        """Pose each candidate. Those that cannot borrow a start are fitted at once."""

        def pose(c: Candidate) -> None:
            c.definition = c.definition.with_options(c.choice)
            c.data = readings.of(c.definition)
            c.persons = c.data.n_persons(self.pool) if counts_persons else None
            c.problem = solving.build_problem(
                c.definition, c.data, self.pool, readings.arguments.get("start")
            )

        for candidate in self.candidates:
            candidate.attempt(pose)
        posed = [c for c in self.candidates if c.error is None]
        rows = max((hints_of(c.model).effort.sample_rows for c in posed), default=0)
        samples: dict[int, Batch] = {}
        for c, own in zip(posed, rng.spawn(len(posed)), strict=True):
            c.rng = own
            is_searched = c.definition.n_init == "auto" and c.problem.start is None
            is_worth_it = len(posed) > _FEW or c.definition.effort == "thorough"
            if has(c.model, AcceptsWarmStarts) and is_searched and is_worth_it:
                abilities, executor = solving.make_executor(
                    c.definition, c.data, c.problem, self.pool
                )
                if id(c.data) not in samples:
                    samples[id(c.data)] = executor.sample(rows, rng)
                c.search = Search(
                    abilities, executor, c.definition.settings(), own, samples[id(c.data)]
                )
        self._fit_alone([c for c in posed if not c.search])

    def _fit_alone(self, candidates: list[Candidate]) -> None:
        """Just as outside a selection, to the bit if the seed is a number."""
        jobs = {
            c: solving.make_executor(c.definition, c.data, c.problem, self.pool) for c in candidates
        }

        def fit(c: Candidate) -> None:
            seed = c.definition.random_state
            rng = generator(seed) if isinstance(seed, Integral) else c.rng
            c.measure(solve(*jobs[c], c.definition.settings(), rng, c.problem.start), jobs[c][1])

        for c in candidates:
            c.is_alone, c.error = True, None
        self.pool.map(lambda c: c.attempt(fit), candidates)

    def _screen(self, everyone: list[Candidate]) -> None:
        """One start each, from the smallest size up. Those far behind are left rough."""
        sizes = sorted({c.k for c in everyone})
        for done, k in enumerate(sizes):
            self.show(f"{k} components", 60 * done / len(sizes))
            self._lend([(c, c) for c in everyone if c.k == k], own=1)
        for candidate in self._best(everyone, 1):
            candidate.is_explored = True
        self._finish(everyone)

    def _confirm(self) -> None:
        """Fit alone the rows that a reader will act on, until they are the ones that lead."""
        while True:
            ranked = [c for c in self._ranked() if c.error is None]
            if not ranked:
                return
            limit = ranked[0].figures[self.criterion] + _CLOSE
            close = [c for c in ranked[: _CONTENDERS[1]] if c.figures[self.criterion] < limit]
            table = [c.row for c in ranked]
            base = ranked[0].definition
            due = [c for c in dict.fromkeys([*ranked[:_QUOTED], *close]) if not c.is_alone]
            if not due and (advised := simpler_row(table, base, self.criterion)):
                due = [c for c, row in zip(ranked, table, strict=True) if row is advised.row]
                due = [c for c in due if not c.is_alone]
            if not due:
                return
            self.show("searching the best", 95)
            self._fit_alone(due)

    def _wave(self, candidates: Sequence[Candidate], work: Callable[[Candidate], object]) -> None:
        shared = any(c.search and c.search.race.is_shared for c in candidates)
        for group in [candidates] if shared else [[c] for c in candidates]:
            self.pool.map(lambda candidate: candidate.attempt(work), group)

    def _best(self, among: Iterable[Candidate], count: int) -> list[Candidate]:
        scored = [(c.estimate(self.criterion), i, c) for i, c in enumerate(among)]
        return [c for value, _, c in sorted(scored)[:count] if value < math.inf]

    def _lend(self, loans: Sequence[tuple[Candidate, Candidate]], own: int = 0) -> None:
        """Each pair is a borrower and a lender. Posteriors are taken before any search moves on."""
        starts: dict[Candidate, list[Start]] = {}
        for borrower, lender in loans:
            assert borrower.search
            starts.setdefault(borrower, [])
            if lender is not borrower and lender.has_optimum and lender.data is borrower.data:
                q = lender.posterior()[: lender.k]
                starts[borrower] += require(borrower.model, AcceptsWarmStarts).warm_starts(
                    borrower.search.sample, q, 1
                )
        best = min((c.estimate(self.criterion) for c in self.candidates), default=math.inf)

        def race(candidate: Candidate) -> None:
            search = candidate.search
            assert search
            search.race.target = (
                -math.inf if search.is_sampled else candidate.needed(self.criterion, best + _CLOSE)
            )
            search.offer([*starts[candidate], *search.own_starts(own)])

        self._wave(list(starts), race)

    def _grow(self, wave: list[Candidate], everyone: list[Candidate]) -> None:
        """One size: each kind splits its own smaller fit, then the best are tried in all kinds."""
        smaller = {c.kind: c for c in sorted(everyone, key=lambda c: c.k) if c.k < wave[0].k}
        self._lend([(c, smaller.get(c.kind, c)) for c in wave], own=1)
        if wave[0].k > 1:
            self._lend(list(itertools.product(wave, self._best(wave, _LENDERS))))
        for candidate in smaller.values():
            candidate.lent = None

    def _explore(self, everyone: list[Candidate]) -> None:
        """Give the leaders the full search, and pass on whatever it finds, until they stay ahead."""
        for done in range(_CONTENDERS[1]):
            leaders = self._best(everyone, _CONTENDERS[1]) or everyone[:1]
            limit = leaders[0].estimate(self.criterion) + _CLOSE if leaders else 0.0
            close = [
                c
                for i, c in enumerate(leaders)
                if i < _CONTENDERS[0] or c.estimate(self.criterion) < limit
            ]
            candidate = next((c for c in close if not c.is_explored), None)
            if candidate is None or candidate.search is None:
                return
            self.show("searching the best", 60 + 20 * done / _CONTENDERS[1])
            before = candidate.estimate(self.criterion)
            candidate.is_explored = True
            candidate.attempt(Candidate.explore)
            if candidate.estimate(self.criterion) < before - 1:
                near = [c for c in everyone if c.k == candidate.k > 1 or c.kind == candidate.kind]
                self._lend([(c, candidate) for c in near if abs(c.k - candidate.k) <= 1])

    def _finish(self, everyone: list[Candidate]) -> None:
        """The explored first, so that the rest know how far behind they are."""
        best = math.inf

        def finish(candidate: Candidate) -> None:
            assert candidate.search
            result = candidate.search.finish(candidate.needed(self.criterion, best + _CLOSE))
            candidate.measure(result, candidate.search.executor)
            candidate.search = None

        for explored in (True, False):
            self.show("finishing", 80 if explored else 90)
            wave = [c for c in everyone if c.is_explored == explored]
            self._wave(wave, finish)
            best = min(
                [
                    best,
                    *(
                        c.figures[self.criterion]
                        for c in wave
                        if not any(c.rank(self.criterion)[:2])
                    ),
                ]
            )
