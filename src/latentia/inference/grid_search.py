"""Fit a grid of related models together: all of them roughly, and the best ones in full."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from numbers import Integral

import numpy as np

from latentia.data.batch import Batch
from latentia.engine.abilities import Start, has, hints_of
from latentia.engine.search import Search, solve
from latentia.engine.seeds import generator
from latentia.engine.thread_pool import Pool
from latentia.fitting import solving
from latentia.fitting.reading import Readings
from latentia.inference.candidates import Candidate
from latentia.inference.group_count import GROUPS, GroupCount, is_wide
from latentia.inference.selection_advice import simpler_row
from latentia.models.abilities import AcceptsWarmStarts, require

# A candidate within this of the best criterion gets the full search. By BIC it is odds of 150 to 1.
_CLOSE = 10.0
_MAX_CONTENDERS = 8  # the most candidates that get the full search for being close to the best
_MIN_EXPLORED = 3  # the fewest that get it under effort="thorough"
_WARM_START_SOURCES = 2  # this many of the best candidates of a size warm-start the others
_LEADER_STARTS = 2  # further starts for the best of each size, when groups are counted
_SMALL_GRID = 12  # in a grid of up to this many candidates, each is simply fitted alone
_FUTILE_SIZES = 3  # the count of groups ends once this many sizes in a row have gained nothing
_TOP_ROWS = 4  # rows at the top of the table that are always fitted alone


class GridSearch:
    """Fits the candidates of one selection. Work goes in waves, so that threads change no result."""

    def __init__(
        self, candidates: list[Candidate], criterion: str, pool: Pool, show: Callable[..., None]
    ) -> None:
        self.candidates = candidates
        self.group_count = GroupCount(pool) if criterion == GROUPS else None
        self.criterion = "bic" if self.group_count else criterion
        self.pool = pool
        self.show = show

    def run(
        self, readings: Readings, rng: np.random.Generator, *, counts_persons: bool = False
    ) -> list[Candidate]:
        """Fit and measure every candidate; return them best first."""
        self._prepare(readings, rng, counts_persons)
        searched = [c for c in self.candidates if c.search is not None and c.error is None]
        is_thorough = any(c.definition.effort == "thorough" for c in searched)
        if is_thorough:
            sizes = sorted({c.k for c in searched})
            for done, k in enumerate(sizes):
                self.show(f"{k} components", 60 * done / len(sizes))
                self._grow([c for c in searched if c.k == k], searched)
            self._explore(searched)
            self._finish(searched)
        elif searched:
            self._screen(searched)
        if self.group_count or not is_thorough:
            self._confirm()
        return self.group_count.ranked(self._ranked()) if self.group_count else self._ranked()

    def _ranked(self) -> list[Candidate]:
        return sorted(self.candidates, key=lambda candidate: candidate.rank(self.criterion))

    def _prepare(self, readings: Readings, rng: np.random.Generator, counts_persons: bool) -> None:
        """Build each candidate's problem and search. Those that take no warm starts are fitted now."""

        def build(c: Candidate) -> None:
            c.definition = c.definition.with_options(c.choice)
            c.data = readings.of(c.definition)
            c.n_units = c.data.n_units(self.pool) if counts_persons else None
            c.problem = solving.build_problem(
                c.definition, c.data, self.pool, readings.arguments.get("start")
            )

        for candidate in self.candidates:
            candidate.attempt(build)
        built = [c for c in self.candidates if c.error is None]
        sample_rows = max((hints_of(c.model).thorough.sample_rows for c in built), default=0)
        samples: dict[int, Batch] = {}
        for c, child_rng in zip(built, rng.spawn(len(built)), strict=True):
            c.rng = child_rng
            is_searched = c.definition.n_init == "auto" and c.problem.start is None
            is_worth_it = (
                len(built) > _SMALL_GRID or self.group_count or c.definition.effort == "thorough"
            )
            if has(c.model, AcceptsWarmStarts) and is_searched and is_worth_it:
                abilities, executor = solving.make_executor(
                    c.definition, c.data, c.problem, self.pool
                )
                if id(c.data) not in samples:
                    samples[id(c.data)] = executor.sample(sample_rows, rng)
                c.search = Search(
                    abilities, executor, c.definition.settings(), child_rng, samples[id(c.data)]
                )
        self._fit_alone([c for c in built if not c.search])

    def _fit_alone(self, candidates: list[Candidate]) -> None:
        """Fit each candidate just as outside a selection: to the bit, if the seed is a number."""
        jobs = {
            c: solving.make_executor(c.definition, c.data, c.problem, self.pool) for c in candidates
        }

        def fit(c: Candidate) -> None:
            seed = c.definition.random_state
            rng = generator(seed) if isinstance(seed, Integral) else c.rng
            before = (c.rank(self.criterion), c.outcome, c.figures) if "bic" in c.figures else None
            c.measure(solve(*jobs[c], c.definition.settings(), rng, c.problem.start), jobs[c][1])
            # A poor optimum at one size would mislead the count of groups, so the better one stays.
            if self.group_count and before and before[0] < c.rank(self.criterion, -_CLOSE):
                c.outcome, c.figures = before[1:]

        for c in candidates:
            c.is_alone = True
            c.error = None
        self.pool.map(lambda c: c.attempt(fit), candidates)

    def _screen(self, searched: list[Candidate]) -> None:
        """Give each candidate one start, from the smallest size up. Those far behind stay rough."""
        sizes = sorted({c.k for c in searched})
        for done, k in enumerate(sizes):
            self.show(f"{k} components", 60 * done / len(sizes))
            self._warm_start([(c, c) for c in searched if c.k == k], n_fresh=1)
            if self.group_count and done:
                self._pass_on(searched, sizes[done - 1], k)
                # The first starts of one size share a partition, so its leader also tries the next ones.
                leaders = self._best([c for c in searched if c.k == k], 1)
                self._warm_start([(c, c) for c in leaders], n_fresh=_LEADER_STARTS)
            if self.group_count:
                self._drop_futile(k)
                searched = [c for c in searched if c in self.candidates]
        if self.group_count:
            for source, k in itertools.pairwise(sorted({c.k for c in searched})[:0:-1]):
                self._pass_on(searched, source, k)
        for contest in set(map(self._contest, searched)):
            for candidate in self._best([c for c in searched if self._contest(c) == contest], 1):
                candidate.is_explored = True
        self._finish(searched)

    def _pass_on(self, searched: list[Candidate], source: int, k: int) -> None:
        """Split or merge the best of another size, to start the best of size k and its own kind."""
        recipients = [c for c in searched if c.k == k]
        for origin in self._best([c for c in searched if c.k == source], 1):
            chosen = [*self._best(recipients, 1), *(c for c in recipients if c.kind == origin.kind)]
            self._warm_start([(recipient, origin) for recipient in dict.fromkeys(chosen)])

    def _drop_futile(self, k: int) -> None:
        """Drop the candidates above size k that the sizes so far show to have no chance.

        Those are all of them once a few sizes have gained nothing. Otherwise they are the kinds that
        have just lost twice to one with fewer parameters, since their price only grows.
        """
        fitted = [c for c in self.candidates if c.k <= k and c.has_optimum]
        if not (best := self._best(fitted, 1)):
            return
        losses = Counter(
            c.kind
            for size in range(max(2, k - 1), k + 1)
            for leader in self._best([c for c in fitted if c.k == size], 1)
            for c in fitted
            if c.k == size and c.model.n_parameters > leader.model.n_parameters
        )
        is_over = best[0].k + _FUTILE_SIZES <= k and not is_wide(self.candidates)
        self.candidates = [
            c for c in self.candidates if c.k <= k or not (is_over or losses[c.kind] == 2)
        ]

    def _confirm(self) -> None:
        """Refit alone the candidates that a reader will act on, until the leaders are all refitted."""
        while to_refit := self._unconfirmed([c for c in self._ranked() if c.error is None]):
            self.show("searching the best", 95)
            self._fit_alone(to_refit)

    def _unconfirmed(self, ranked: list[Candidate]) -> list[Candidate]:
        if not ranked:
            return []
        if self.group_count:
            return [c for c in dict.fromkeys(self.group_count.contenders(ranked)) if not c.is_alone]
        limit = ranked[0].figures[self.criterion] + _CLOSE
        close = [c for c in ranked[:_MAX_CONTENDERS] if c.figures[self.criterion] < limit]
        if leaders := [c for c in dict.fromkeys([*ranked[:_TOP_ROWS], *close]) if not c.is_alone]:
            return leaders
        table = [c.row for c in ranked]
        advised = simpler_row(table, ranked[0].definition, self.criterion)
        pairs = zip(ranked, table, strict=True)
        return [c for c, row in pairs if advised and row is advised.row and not c.is_alone]

    def _contest(self, candidate: Candidate) -> int:
        """A candidate matters only if it is the best in its contest: of its size for "groups", or of all."""
        return candidate.k if self.group_count else 0

    def _lowest(self, values: Iterable[tuple[Candidate, float]]) -> dict[int, float]:
        """The lowest of these candidates' values in each contest."""
        lowest = dict.fromkeys(map(self._contest, self.candidates), math.inf)
        for candidate, value in values:
            lowest[self._contest(candidate)] = min(lowest[self._contest(candidate)], value)
        return lowest

    def _run_wave(
        self, candidates: Sequence[Candidate], work: Callable[[Candidate], object]
    ) -> None:
        """Run `work` on each candidate: in parallel if any race is worth threads, or else in turn."""
        is_parallel = any(c.search and c.search.race.is_worth_threads for c in candidates)
        for together in [candidates] if is_parallel else [[c] for c in candidates]:
            self.pool.map(lambda candidate: candidate.attempt(work), together)

    def _best(self, among: Iterable[Candidate], count: int) -> list[Candidate]:
        """The best `count` candidates by estimated criterion, among those with a sound optimum."""
        scored = [(c.estimate(self.criterion), i, c) for i, c in enumerate(among)]
        return [c for value, _, c in sorted(scored)[:count] if value < math.inf]

    def _warm_start(self, pairs: Sequence[tuple[Candidate, Candidate]], n_fresh: int = 0) -> None:
        """For each (recipient, source) pair, warm-start the recipient from the source's posterior.

        Each recipient also gets `n_fresh` starts of its own, and one that is paired with itself gets
        only those. Posteriors are taken before any search moves on.
        """
        starts: dict[Candidate, list[Start]] = {}
        for recipient, source in pairs:
            assert recipient.search
            starts.setdefault(recipient, [])
            if source is not recipient and source.has_optimum and source.data is recipient.data:
                posterior = source.posterior()[: source.k]
                starts[recipient] += require(recipient.model, AcceptsWarmStarts).warm_starts(
                    recipient.search.sample, posterior, 1
                )
        best = self._lowest((c, c.estimate(self.criterion)) for c in self.candidates)

        def race(candidate: Candidate) -> None:
            search = candidate.search
            assert search
            search.race.target = (
                -math.inf
                if search.is_sampled
                else candidate.log_likelihood_needed(
                    self.criterion, best[self._contest(candidate)] + _CLOSE
                )
            )
            search.offer([*starts[candidate], *search.next_starts(n_fresh)])

        self._run_wave(list(starts), race)

    def _grow(self, wave: list[Candidate], searched: list[Candidate]) -> None:
        """Start the candidates of one size.

        Each splits the smaller fit of its own kind, and then the best fits are tried in all kinds.
        """
        smaller = {c.kind: c for c in sorted(searched, key=lambda c: c.k) if c.k < wave[0].k}
        self._warm_start([(c, smaller.get(c.kind, c)) for c in wave], n_fresh=1)
        if wave[0].k > 1:
            self._warm_start(list(itertools.product(wave, self._best(wave, _WARM_START_SOURCES))))
        for candidate in smaller.values():
            candidate.cached_posterior = None

    def _explore(self, searched: list[Candidate]) -> None:
        """Give the leaders the full search, and pass on whatever it finds, until they stay ahead."""
        for done in range(_MAX_CONTENDERS):
            leaders = self._best(searched, _MAX_CONTENDERS) or searched[:1]
            limit = leaders[0].estimate(self.criterion) + _CLOSE if leaders else 0.0
            close = [
                c
                for i, c in enumerate(leaders)
                if i < _MIN_EXPLORED or c.estimate(self.criterion) < limit
            ]
            candidate = next((c for c in close if not c.is_explored), None)
            if candidate is None or candidate.search is None:
                return
            self.show("searching the best", 60 + 20 * done / _MAX_CONTENDERS)
            before = candidate.estimate(self.criterion)
            candidate.is_explored = True
            candidate.attempt(Candidate.explore)
            if candidate.estimate(self.criterion) < before - 1:
                neighbours = [
                    c for c in searched if c.k == candidate.k > 1 or c.kind == candidate.kind
                ]
                self._warm_start(
                    [(c, candidate) for c in neighbours if abs(c.k - candidate.k) <= 1]
                )

    def _finish(self, searched: list[Candidate]) -> None:
        """Run each search to its end, and measure its result.

        Explored candidates go first, so that the rest know how far behind they are.
        """
        best = self._lowest([])

        def finish(candidate: Candidate) -> None:
            assert candidate.search
            result = candidate.search.finish(
                candidate.log_likelihood_needed(
                    self.criterion, best[self._contest(candidate)] + _CLOSE
                )
            )
            candidate.measure(result, candidate.search.executor)
            candidate.search = None

        for explored in (True, False):
            self.show("finishing", 80 if explored else 90)
            wave = [c for c in searched if c.is_explored == explored]
            self._run_wave(wave, finish)
            sound = (c for c in wave if not any(c.rank(self.criterion)[:2]))
            best = self._lowest((c, c.figures[self.criterion]) for c in sound)
