"""Split and merge moves between optima (Ueda and others, 2000), made on the (k, n) posterior."""

import functools
import itertools
from collections.abc import Callable, Iterator

import numpy as np

from latentia.data.types import Array
from latentia.engine.thread_pool import Pool, open_pool
from latentia.models.initial_assignments import Space

# The variance left in a normal variable once it is cut in half.
_NORMAL_VARIANCE_LEFT = 1 - 2 / np.pi
# A column has two peaks if a cut leaves less of its variance. An even spread leaves a quarter.
_TWO_PEAKS, _MIN_COLUMN_ROWS = 0.18, 40
_MANY_COLUMNS = 4  # with fewer, the principal axis finds such a column
_PROMISING_GAIN = 10.0  # rows times the log of how much better a component splits than a normal
# A normal's worst row in a million is under 4 to 8 times as far from the median as this quantile.
_TAIL_QUANTILE, _OUTLIER_RATIO = 0.05, 6
_MIN_POSTERIOR = 0.05  # a row with a smaller posterior says little about a component's shape
_TINY_SHARE = 0.1  # a component below this share of the mean size counts as tiny
_MIN_CUT_POSTERIOR = 1e-3  # a row with a smaller posterior plays no part in a cut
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
        return sorted(range(len(self.q)), key=lambda j: -self._gains[j])

    @functools.cached_property
    def _cuts(self) -> list[tuple[Array, float]]:
        """The best cut of each component's own rows, and its gain."""
        is_large = self.space.points.size >= _MIN_THREADED_CELLS
        return (open_pool() if is_large else Pool(1)).map(
            lambda j: self._cut(self.q[j] * (self.q[j] > _MIN_POSTERIOR)), range(len(self.q))
        )

    @functools.cached_property
    def _gains(self) -> list[float]:
        return [gain for _, gain in self._cuts]

    def _cut(self, share: Array, rng: np.random.Generator | None = None) -> tuple[Array, float]:
        """Cut a component in two, and return which rows lie on one side, and the gain.

        The cut is across the principal axis, or across a random direction if `rng` is given.
        """
        rows = np.flatnonzero(share > _MIN_CUT_POSTERIOR)
        side = np.zeros(len(share), bool)
        if len(rows) < 2:
            return side, -np.inf
        weights = (share * self.space.weights)[rows]
        points = self.space.points[rows]
        centred = points - weights @ points / weights.sum()
        if rng is None:
            projections = centred @ np.linalg.eigh((centred.T * weights) @ centred)[1][:, -1]
        else:
            projections = centred @ rng.standard_normal(centred.shape[1])
        side[rows] = above = projections > 0
        total = weights @ projections**2
        side_weights = np.bincount(above, weights, 2) + 1e-300
        within = total - (np.bincount(above, weights * projections, 2) ** 2 / side_weights).sum()
        variance_left = max(within, 1e-6 * total) / total if total > 0 else 1.0
        gain = _cut_gain(weights.sum(), variance_left)
        if rng is None and total > 0:
            gap, gap_gain = _widest_gap(projections, weights)
            if gap_gain > max(gain, _PROMISING_GAIN * self.space.weights.mean()):
                side[rows] = projections > gap
                gain = gap_gain
        if rng is None and len(rows) >= _MIN_COLUMN_ROWS and points.shape[1] >= _MANY_COLUMNS:
            # Among many columns of noise, the principal axis misses one column with two peaks.
            columns = self.space.continuous_columns[rows]
            is_above, variance_left = _best_column_cut(columns, weights)
            column_gain = _cut_gain(weights.sum(), variance_left)
            if variance_left < _TWO_PEAKS and column_gain > gain:
                side[rows], gain = is_above, column_gain
        return side, gain

    def merged(self, pair: tuple[int, int]) -> Array:
        """The posterior with one component fewer: the pair's first takes the second's rows."""
        q = self.q.copy()
        q[pair[0]] += q[pair[1]]
        return np.delete(q, pair[1], axis=0)

    def split(self, q: Array, j: int, rng: np.random.Generator | None = None) -> Array:
        """The posterior with one more component, which takes one side of component j."""
        grown = np.vstack([q, q[j]])
        side = self._cut(q[j], rng)[0]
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
    ) -> Iterator[Callable[[], Array]]:
        """Yield ranked split-and-merge moves, in turn with random ones, without end.

        On a sample, a tiny component on chance rows can gain more than the split of two close
        groups, which gains far more on the whole table. So there tiny components are reused first.

        A frugal search gets a split only of a component that looks like two, and a component on
        the worst rows only if those lie far beyond the others.
        """
        mass = self.q @ self.space.weights
        is_tiny = mass < _TINY_SHARE * mass.mean()
        if is_sample and is_tiny.any():
            for j in np.argsort(-mass[~is_tiny])[:2]:
                yield functools.partial(self._replace_tiny, is_tiny, j)
        if is_frugal:
            min_gain = _PROMISING_GAIN * self.space.weights.mean()
            n_bimodal = 0 if is_sample else sum(gain > min_gain for gain in self._gains)
            count = min(n_bimodal, len(self.q) // _COMPONENTS_PER_SPLIT)
            if count > 1:
                yield functools.partial(self._several_at_once, count)
            if n_bimodal:
                yield functools.partial(self._split_merge, 0, 0)
            worst, tail, median = np.quantile(scores, [0, _TAIL_QUANTILE, 0.5])
            if median - worst > _OUTLIER_RATIO * (median - tail):
                yield functools.partial(self._seed_on_worst_row, scores)
            if (clump := self.space.tight_clump).size and self._are_minority(clump):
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
                side = self._cuts[j][0]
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


def _cut_gain(mass: float, variance_left: float) -> float:
    return float(mass * (np.log(_NORMAL_VARIANCE_LEFT / variance_left) + 0.05))


def _best_column_cut(columns: Array, weights: Array) -> tuple[Array, float]:
    """Of the cuts at each column's mean, the one that leaves the least share of its variance."""
    if not columns.size:
        return np.zeros(len(weights), bool), 1.0
    shares = weights / weights.sum()
    centred = columns - shares @ columns
    above = shares @ (centred > 0)
    between = (shares @ np.abs(centred) / 2) ** 2 / (above * (1 - above) + 1e-12)
    left = 1 - between / (shares @ centred**2 + 1e-300)
    return centred[:, left.argmin()] > 0, max(float(left.min()), 1e-6)


def _widest_gap(centred: Array, weights: Array) -> tuple[float, float]:
    """The best cut into two sides of any sizes and one variance, and twice the nats that it gains."""
    order = centred.argsort()
    ordered, weights = centred[order], weights[order]
    mass = weights.sum()
    total = weights @ ordered**2
    shares = np.clip(weights[:-1].cumsum() / mass, 1e-12, 1 - 1e-12)
    between = (weights * ordered)[:-1].cumsum() ** 2 / (mass * shares * (1 - shares))
    entropy = -shares * np.log(shares) - (1 - shares) * np.log1p(-shares)
    gains = -np.log(np.maximum(1 - between / total, 1e-6)) - 2 * entropy
    best = gains.argmax()
    return float(ordered[best]), float(mass * gains[best])
