"""Split and merge moves between optima (Ueda and others, 2000), made on the (k, n) posterior."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np

from latentia.data.types import Array
from latentia.engine.thread_pool import Pool, open_pool
from latentia.models.cuts import PROMISING_GAIN, Cuts, best_cuts
from latentia.models.initial_assignments import Space

# A normal's worst row in a million is under 4 to 8 times as far from the median as this quantile.
_TAIL_QUANTILE, _OUTLIER_RATIO = 0.05, 6
# Over many columns the scores are nearly normal, and about one row in 5,000 is this far. A rare group
# shows there, and not among the principal components that stand in for a wide table.
_WIDE_RATIO, _MIN_FAR_ROWS = 2.2, 3
_MIN_POSTERIOR = 0.05  # a row with a smaller posterior says little about a component's shape
_TINY_SHARE = 0.1  # a component below this share of the mean size counts as tiny
_CELLS_AT_ONCE = 2**15  # about as many as NumPy works through in the time of a cut's calls
_MERGES_PER_COMPONENT = 4  # bounds the list of pairs, which would grow with k squared
_COMPONENTS_PER_SPLIT = 8  # one move splits at most one in this many components
_MIN_THREADED_CELLS = 2**17  # in a smaller sample, threads cost more than they save
_SHARE_RANDOM_SPLITS = 0.35  # the share of random moves that split; the rest seed a dense region


class SplitMerge:
    """Proposes posteriors near `q`, that of an optimum. The rows' weights are in `space`, not in `q`."""

    def __init__(self, space: Space, q: Array) -> None:
        self.space, self.q = space, q

    @functools.cached_property
    def merges(self) -> list[tuple[int, int]]:
        """Pairs of components to merge, best first: pairs that share rows, then pairs that lie close."""
        weighted = self.q * self.space.weights
        overlap = weighted @ self.q.T
        mass = weighted.sum(axis=1) + 1e-300
        norms = np.sqrt(np.diag(overlap)) + 1e-100
        means = weighted @ self.space.points / mass[:, None]
        squares = (means**2).sum(axis=1)
        ward = (squares[:, None] + squares - 2 * means @ means.T) / np.add.outer(1 / mass, 1 / mass)
        first, second = np.triu_indices(len(self.q), 1)
        similarity = np.round(overlap / np.outer(norms, norms), 3)[first, second]
        n_pairs = _MERGES_PER_COMPONENT * len(self.q)
        order = np.lexsort((ward[first, second], -similarity))[:n_pairs]
        return list(zip(first[order].tolist(), second[order].tolist(), strict=True))

    @functools.cached_property
    def splits(self) -> list[int]:
        """Components to split, in order of how much more a cut helps them than it would a normal."""
        return sorted(range(len(self.q)), key=lambda j: -self._cuts.gains[j])

    @functools.cached_property
    def _cuts(self) -> Cuts:
        """The best cut of each component's own rows. Small components are cut several at a time."""
        (k, n), d = self.q.shape, self.space.points.shape[1]
        step = max(1, math.isqrt(_CELLS_AT_ONCE * k // (n * (d + 8))))
        shares = self.q * (self.q > _MIN_POSTERIOR)
        pool = open_pool() if n * d >= _MIN_THREADED_CELLS else Pool(1)
        parts = pool.map(lambda j: best_cuts(self.space, shares[j : j + step]), range(0, k, step))
        return Cuts(*map(np.concatenate, zip(*parts, strict=True)))

    def _merge_loss(self, pair: tuple[int, int]) -> float:
        """Twice the nats that a merge loses at the least: those along the line between the two means."""
        weights = self.q[list(pair)] * self.space.weights
        mass = weights.sum(axis=1) + 1e-300
        means = weights @ self.space.points / mass[:, None]
        line = means[0] - means[1]
        within = (weights * (self.space.points @ line - (means @ line)[:, None]) ** 2).sum()
        between = (line @ line) ** 2 * mass.prod() / mass.sum()
        separation = np.log1p(between / max(within, 1e-6 * between, 1e-300))
        return max(0.0, float(mass.sum() * separation + 2 * mass @ np.log(mass / mass.sum())))

    def merged(self, pair: tuple[int, int]) -> Array:
        """The posterior with one component fewer: the pair's first takes the second's rows."""
        q = self.q.copy()
        q[pair[0]] += q[pair[1]]
        return np.delete(q, pair[1], axis=0)

    def split(self, q: Array, j: int, rng: np.random.Generator | None = None) -> Array:
        """The posterior with one more component, which takes one side of component j."""
        grown = np.vstack([q, q[j]])
        side = best_cuts(self.space, q[j : j + 1], rng).sides[0]
        grown[j, side] = 0.0
        grown[-1, ~side] = 0.0
        return grown

    @staticmethod
    def seeded(q: Array, rows: Array) -> Array:
        """The posterior with one more component, which takes the given rows."""
        grown = np.vstack([q, np.zeros(q.shape[1])])
        grown[:, rows] = 0.0
        grown[-1, rows] = 1.0
        return grown

    def moves(
        self,
        scores: Array,
        rng: np.random.Generator,
        *,
        is_sample: bool = False,
        is_frugal: bool = False,
        clump: Array | None = None,
    ) -> Iterator[Callable[[], Array]]:
        """Yield ranked split-and-merge moves, in turn with random ones, without end.

        On a sample, a tiny component on chance rows can gain more than the split of two close
        groups, which gains far more on the whole table. So there tiny components are reused first.

        A frugal search gets a split only of a component that looks like two, and a component on
        the worst rows only if those lie far beyond the others. It also gets one on a `clump` of rows.
        """
        mass = self.q @ self.space.weights
        is_tiny = mass < _TINY_SHARE * mass.mean()
        if is_sample and is_tiny.any():
            for j in np.argsort(-mass[~is_tiny])[:2]:
                yield functools.partial(self._replace_tiny, is_tiny, j)
        if is_frugal:
            n_bimodal = 0 if is_sample else self._count_worth_splitting()
            count = min(n_bimodal, len(self.q) // _COMPONENTS_PER_SPLIT)
            if count > 1:
                yield functools.partial(self._several_at_once, count)
            if n_bimodal:
                yield functools.partial(self._split_merge, 0, 0)
            worst, tail, median = np.sort(scores)[
                [0, round(_TAIL_QUANTILE * len(scores)), len(scores) // 2]
            ]
            if (
                self.space.is_wide
                and (is_far := median - scores > _WIDE_RATIO * (median - tail)).sum()
                >= _MIN_FAR_ROWS
            ):
                yield lambda: self.seeded(self.merged(self.merges[0]), np.flatnonzero(is_far))
            elif median - worst > _OUTLIER_RATIO * (median - tail):
                yield functools.partial(self._seed_on_worst_row, scores)
            if clump is not None and clump.size and self._are_minority(clump):
                yield lambda: self.seeded(self.merged(self.merges[0]), clump)
            return
        ranks = (
            (a, total - a)
            for total in range(len(self.merges) + len(self.q))
            for a in range(total + 1)
        )
        ranked = ((a, b) for a, b in ranks if a < len(self.merges) and b < len(self.q))
        yield functools.partial(self._split_merge, *next(ranked))
        yield functools.partial(self._seed_on_worst_row, scores)
        for attempt in itertools.count():
            if attempt % 3 < 2 and (choice := next(ranked, None)):
                yield functools.partial(self._split_merge, *choice)
            else:
                yield functools.partial(self._at_random, rng.spawn(1)[0])

    def _are_minority(self, rows: Array) -> bool:
        """Whether these rows are under half the weight of the component that has most of them."""
        shares = self.q[:, rows] @ self.space.weights[rows]
        return bool(shares.max() < self.q[shares.argmax()] @ self.space.weights / 2)

    def _count_worth_splitting(self) -> int:
        """Count the components whose split promises more than the cheapest merge loses."""
        gains = self._cuts.gains - PROMISING_GAIN * self.space.weights.mean()
        return int((gains > self._merge_loss(self.merges[0])).sum()) if gains.max() > 0 else 0

    def _split_merge(self, merge_rank: int, split_rank: int) -> Array:
        kept, freed = self.merges[merge_rank]
        j = self.splits[split_rank]
        return self.split(self.merged((kept, freed)), kept if j == freed else j - (j > freed))

    def _several_at_once(self, count: int) -> Array:
        """Make up to `count` merges and as many splits, all on different components."""
        q = self.q.copy()
        cuts = self.splits[:count]
        used = set(cuts)
        for kept, freed in self.merges:
            if cuts and not used & {kept, freed}:
                used |= {kept, freed}
                q[kept] += q[freed]
                j = cuts.pop(0)
                side = self._cuts.sides[j]
                q[freed], q[j] = q[j] * side, q[j] * ~side
        return q

    def _replace_tiny(self, is_tiny: Array, j: int) -> Array:
        """Replace tiny components by splits: first of component j of the rest, then of the heaviest."""
        q = self.q[~is_tiny] + 1e-300
        q /= q.sum(axis=0)
        while len(q) < len(self.q):
            q = self.split(q, j)
            j = int((q @ self.space.weights).argmax())
        return q

    def _seed_on_worst_row(self, scores: Array) -> Array:
        """Merge two components, and put the freed one on the neighbourhood of the worst-fitting row."""
        n, d = self.space.points.shape
        rows, _ = self.space.around(int(scores.argmin()), min(2 * d + 3, max(1, n // len(self.q))))
        return self.seeded(self.merged(self.merges[0]), rows)

    def _at_random(self, rng: np.random.Generator) -> Array:
        q = self.merged(self.merges[int(len(self.merges) * rng.random() ** 2)])
        if rng.random() < _SHARE_RANDOM_SPLITS:
            return self.split(q, int(rng.integers(len(q))), rng)
        return self.seeded(q, self.space.dense_neighbourhood(len(self.q), rng))

    def resized(self, k: int, attempt: int = 0) -> Array:
        """A posterior with k components, by the likeliest splits or merges."""
        if len(self.q) == k:
            return self.q
        if len(self.q) < k:
            q = self.split(self.q, self.splits[attempt % len(self.q)])
        else:
            q = self.merged(self.merges[attempt % len(self.merges)])
        return SplitMerge(self.space, q).resized(k)
