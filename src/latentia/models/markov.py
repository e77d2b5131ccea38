"""A hidden Markov model: each row's state depends on the state of the row before."""

from typing import Any, NamedTuple

import numpy as np
import scipy

from latentia import kernels
from latentia.data.arranging import in_unit_order
from latentia.data.batch import Batch, cached
from latentia.data.checks import checked_shares
from latentia.data.messages import CellError
from latentia.data.types import Array
from latentia.engine.model import Cost
from latentia.families.emissions import Components, Emissions
from latentia.models import initial_assignments
from latentia.models.abilities import Filters, Forecasts, HasGroups
from latentia.models.components import ComponentModel, draw_categorical, one_hot, restrict_to_labels
from latentia.models.initial_assignments import Space
from latentia.models.transitions import Transitions, long_run_shares

# A start spreads this share of its transitions evenly, as EM never leaves a zero.
_START_SMOOTHING = 0.1
_WINDOW_ROWS = 9  # rows that are averaged for the starts that look at neighbours in time
_MIN_STARTS = 3  # the fewest starts for effort="auto", of which one goes by neighbours in time
# A forecast's interval comes from draws of each state: the fewest and the most, and their cells in all.
_DRAWS, _DRAWN_CELLS = (2000, 100_000), 4_000_000
_ALL_ROWS = 2**62  # a sample size that no table reaches


class Params(NamedTuple):
    mixing: Any  # see `Transitions`
    components: Components


class Stats(NamedTuple):
    mass: Array
    components: tuple[Any, ...]
    mixing: Any


class MarkovModel(ComponentModel[Params], HasGroups, Filters, Forecasts):
    has_single_rows = False
    takes_empty_rows = True  # whether the families can be given rows that are not seen

    def __init__(self, k: int, emissions: Emissions, chain: Transitions) -> None:
        cost = Cost(chain.row_cycles + k * emissions.row_cycles, 2e5 + k * emissions.batch_cycles)
        super().__init__(k, emissions, chain.n_parameters, cost)
        self.chain = chain
        self.allows_all_transitions = bool(chain.allowed.all())
        self.prior = self.prior._replace(**chain.strengths)
        hints = self.engine_hints
        max_starts = hints.auto.max_starts + (1 if k > 1 else 0)
        hints = hints.with_auto(min_starts=min(k, _MIN_STARTS), max_starts=max_starts)
        self.engine_hints = hints._replace(overshoots=hints.overshoots or chain.overshoots)
        if not self.allows_all_transitions:  # no sample: it could begin mid-sequence
            self.engine_hints = self.engine_hints.with_effort(sample_rows=_ALL_ROWS)

    def is_seen(self, batch: Batch) -> Array:
        """Which rows have anything for the states to emit. The others are only steps of the chain."""
        if isinstance(batch.X, np.ndarray):
            return np.asarray(~np.isnan(batch.X).all(axis=1))
        return np.ones(len(batch), bool) if batch.is_absent is None else ~batch.is_absent

    def _seen(self, batch: Batch) -> tuple[Array | slice, Batch]:
        """The positions of the rows that are seen, and those rows."""

        def find(batch: Batch) -> tuple[Array, Batch] | None:
            is_seen = self.is_seen(batch)
            is_whole = is_seen.all() or (self.takes_empty_rows and not is_seen.any())
            return None if is_whole else (np.flatnonzero(is_seen), batch[is_seen])

        return cached(batch, "seen", find) or (slice(None), batch)

    def _log_shares_within(self, params: Params) -> Array:
        """Each component's log share of its state, which is all that it emits in a row that is not seen."""
        return np.zeros(self.k)

    def _log_emissions(self, params: Params, batch: Batch) -> Array:
        at, seen = self._seen(batch)
        log_emissions = np.zeros((self.k, len(seen)))
        self.emissions.add_log_density(params.components, seen, log_emissions)
        if seen is not batch:
            of_seen = log_emissions
            log_emissions = self._log_shares_within(params)[:, None].repeat(len(batch), axis=1)
            log_emissions[:, at] = of_seen
        restrict_to_labels(log_emissions, batch.labels)
        return log_emissions

    def _statistics(self, params: Params, batch: Batch, q: Array, chain_stats: Any) -> Stats:
        at, seen = self._seen(batch)
        q = np.ascontiguousarray(q[:, at])
        return Stats(
            q.sum(axis=1), self.emissions.statistics(params.components, seen, q), chain_stats
        )

    def e_step(self, params: Params, batch: Batch) -> tuple[Stats, float]:
        q = self._log_emissions(params, batch)  # the chain turns this into the posterior
        scores, chain_stats = self.chain.e_step(params.mixing, batch, q)
        return self._statistics(params, batch, q, chain_stats), float(scores @ batch.weights)

    def posterior(self, params: Params, batch: Batch) -> tuple[Array, Array]:
        table = self._log_emissions(params, batch)
        return table, self.chain.infer_states(params.mixing, batch, table, filtered=False)

    def filter(self, params: Params, batch: Batch) -> Array:
        """The (n, k) probabilities of the states, given no later row."""
        table = self._log_emissions(params, batch)
        self.chain.infer_states(params.mixing, batch, table, filtered=True)
        return table.T

    def check_beliefs(self, beliefs: Array) -> None:
        checked_shares("each belief in previous", beliefs, (len(beliefs), self.chain.k))

    def assign(self, params: Params, batch: Batch) -> Array:
        """The states on the likeliest (Viterbi) path."""
        return self.chain.viterbi(params.mixing, batch, self._log_emissions(params, batch))

    def forecast(
        self, params: Params, batch: Batch, future: Array, levels: Array
    ) -> tuple[Array, Array]:
        q = self.filter(params, batch)[future]
        unseen = Batch(np.full((len(q), batch.X.shape[1]), np.nan))
        values = self.emissions.impute(
            params.components, unseen, self.component_probabilities(params, q.T)
        )
        k, d = self.chain.k, batch.X.shape[1]
        n_draws = int(np.clip(_DRAWN_CELLS // (k * d), *_DRAWS))
        states = np.arange(k).repeat(n_draws)
        draws = self.emit(
            params, Batch(np.zeros((len(states), d))), states, np.random.default_rng(0)
        ).X
        bounds = [mixture_quantiles(cells.reshape(k, -1), q, levels) for cells in draws.T]
        return q, np.concatenate([values[None], np.stack(bounds, axis=2)])

    def usual_shares(self, params: Params) -> Array:
        probabilities = self.chain.typical(params.mixing)
        return long_run_shares(probabilities[-1], probabilities[:-1])

    def m_step(self, params: Params, stats: Stats) -> Params:
        components = self.emissions.m_step(params.components, stats.components)
        return Params(self.chain.m_step(params.mixing, stats.mixing), components)

    def shorten(self, params: Params, proposal: Params, fraction: float) -> Params:
        mixing = self.chain.shorten(params.mixing, proposal.mixing, fraction)
        return Params(mixing, super().shorten(params, proposal, fraction).components)

    def recentre(self, stats: Stats, about: Params, params: Params) -> Stats:
        recentred: Stats = super().recentre(stats, about, params)
        return recentred._replace(
            mixing=self.chain.recentre(stats.mixing, about.mixing, params.mixing)
        )

    def log_prior(self, params: Params) -> float:
        return super().log_prior(params) + self.chain.log_prior(params.mixing)

    def mixing_bound(self, mixing: Any, about: Any, stats: Stats) -> float:
        return self.chain.bound(mixing, about, stats.mixing)

    def mixing_score(self, mixing: Any, stats: Stats) -> Array:
        return self.chain.score(mixing, stats.mixing)

    def mixing_to_coordinates(self, mixing: Any) -> Array:
        return self.chain.to_coordinates(mixing)

    def mixing_from_coordinates(self, vector: Array, like: Any) -> Any:
        return self.chain.from_coordinates(vector, like)

    def pooled(self) -> Params:
        return Params(self.chain.pooled(), self.emissions.pooled(self.k))

    def start_statistics(self, origin: Params, batch: Batch, q: Array, *, smooth: bool) -> Stats:
        heads = np.asarray(batch.heads)
        weighted = q * batch.weights
        k = self.chain.k
        states = q.reshape(k, -1, len(batch)).sum(axis=1)
        counts = np.vstack([transition_counts(states, batch), states @ (batch.weights * heads)])
        if smooth:
            shares = np.append(np.full(k, _START_SMOOTHING), 1.0)  # few rows begin a sequence
            counts += (shares * counts.mean(axis=1))[:, None]
        at, seen = self._seen(batch)
        weighted = np.ascontiguousarray(weighted[:, at])
        stats = self.emissions.start_statistics(origin.components, seen, weighted, smooth=smooth)
        return Stats(weighted.sum(axis=1), stats, counts)

    def first_step(self, origin: Params, stats: Stats) -> Params:
        components = self.emissions.first_step(origin.components, stats.components)
        return Params(self.chain.from_counts(stats.mixing, origin.mixing), components)

    def from_posterior(self, sample: Batch, q: Array) -> Params:
        """Make a start from `q`. If some transitions are ruled out, number the states in time order."""
        if not self.allows_all_transitions:
            q = q[np.argsort(q @ _progress(sample) / (q.sum(axis=1) + 1e-300))]
        return super().from_posterior(sample, q)

    def varied_start(self, sample: Batch, rng: np.random.Generator, index: int) -> Params:
        """Make start number `index`. Every third assigns rows by local level and spread, or by time."""
        if index % 3 != 1:
            return super().varied_start(sample, rng, index - (index + 1) // 3)
        if index == 1 and not self.allows_all_transitions:
            stages = (_progress(sample) * self.k).astype(int)
            return self.from_posterior(sample, one_hot(stages, self.k))
        space = cached(sample, ("in time", self.emissions.embedding_key), self._neighbourhoods)
        q = self.initial_assignment(initial_assignments.method_for_start(index // 3), space, rng)
        if not self.allows_all_transitions and index % 2:
            # The states may not come in the order of their numbers.
            return super().from_posterior(sample, rng.permutation(q))
        return self.from_posterior(sample, q)

    def space(self, sample: Batch) -> Space:
        """The sample as points. A row that is not seen lies with the last one that is."""

        def carried_forward(sample: Batch) -> Space:
            sources = np.maximum(self.is_seen(sample).cumsum() - 1, 0)
            return Space(self.emissions.embed(seen)[sources], sample.weights)

        seen = self._seen(sample)[1]
        if seen is sample:
            return super().space(sample)
        return cached(sample, ("space", self.emissions.embedding_key), carried_forward)

    def _neighbourhoods(self, sample: Batch) -> Space:
        """A space in which each row is the moving mean and spread of the rows around it in time."""
        points = self.space(sample).points
        levels = scipy.ndimage.uniform_filter1d(points, _WINDOW_ROWS, axis=0)
        spreads = scipy.ndimage.uniform_filter1d(np.abs(points - levels), _WINDOW_ROWS, axis=0)
        return Space(np.hstack([levels, 2 * spreads]), sample.weights)

    def draw_components(self, params: Params, like: Batch, rng: np.random.Generator) -> Array:
        return self.chain.draw(params.mixing, like, rng)

    def draw_from_posterior(self, params: Params, batch: Batch, rng: np.random.Generator) -> Array:
        """Draw a whole path from the posterior: filter forwards, then draw each state given the next."""
        filtered = self.filter(params, batch).T[:, ::-1]
        transitions = self.chain.matrices(params.mixing, batch)
        given_next = draw_categorical(
            filtered[:, None] * np.roll(transitions[..., ::-1], 1, axis=2), rng
        )
        is_last = np.roll(np.asarray(batch.heads)[::-1], 1)
        return kernels.varying_transitions.walk(
            is_last, draw_categorical(filtered, rng), given_next
        )[::-1]

    def reordered(self, params: Params, order: Array) -> Params:
        return Params(
            self.chain.reordered(params.mixing, order),
            self.emissions.reordered(params.components, order),
        )


def mixture_quantiles(draws: Array, shares: Array, levels: Array) -> Array:
    """The (levels, n) quantiles of n mixtures, from (k, m) draws of the components and (n, k) shares."""
    draws = np.sort(draws, axis=1)
    pooled = np.sort(draws, axis=None)
    low = np.zeros((len(levels), len(shares)), np.intp)
    high = low + len(pooled) - 1
    while (low < high).any():
        middle = (low + high) // 2
        counts = sum(
            share * np.searchsorted(of_state, pooled[middle], "right")
            for of_state, share in zip(draws, shares.T, strict=True)
        )
        is_below = counts < levels[:, None] * draws.shape[1]
        low = np.where(is_below, np.minimum(middle + 1, high), low)
        high = np.where(is_below, high, middle)
    return np.asarray(pooled[low])


def transition_counts(q: Array, batch: Batch) -> Array:
    """The (k, k) weighted counts of transitions, as if the rows' posteriors were independent."""
    return np.asarray(q[:, :-1] @ (q * (batch.weights * ~np.asarray(batch.heads)))[:, 1:].T)


def _progress(batch: Batch) -> Array:
    """How far through its sequence each row is, in [0, 1)."""
    ends = batch.units.ends
    lengths = np.diff(ends)
    return np.asarray((np.arange(len(batch)) - ends[:-1].repeat(lengths)) / lengths.repeat(lengths))


def check_reachable(allowed: Array, rows: Batch, *, is_continuous: bool) -> None:
    """Raise at the first known state that no allowed path leads to."""
    if rows.labels is None or allowed.all():
        return
    rows = in_unit_order(rows)
    labels = np.asarray(rows.labels)
    known = np.flatnonzero((labels >= 0) & (rows.weights > 0))
    states = labels[known]
    ends = rows.units.ends
    k = allowed.shape[1]
    heads = ends[np.searchsorted(ends, known, "right") - 1]
    before = np.append(-1, known)[:-1]
    # One step before a sequence, the chain is in a state k, whose row is the last of `allowed`.
    sources = np.where(before < heads, k, np.roll(states, 1))
    gaps = known - np.maximum(before, heads - 1)
    can_step = np.pad(allowed, [(0, 0), (0, 1)])
    if is_continuous:  # any number of jumps fit between two rows
        can_step[:k] = np.linalg.matrix_power(can_step, k)[:k]
    is_possible = np.empty(len(known), bool)
    for gap in np.unique(gaps):
        has_gap = gaps == gap
        is_possible[has_gap] = np.linalg.matrix_power(can_step, gap)[
            sources[has_gap], states[has_gap]
        ]
    if not is_possible.all():
        first = is_possible.argmin()
        problem = f"the zeros in the start leave no way to reach state {states[first]}"
        raise CellError("labels", int(rows.rows[known[first]]), problem)
