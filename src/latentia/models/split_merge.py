"""Moves between optima, made on the (k, n) posterior: split and merge (Ueda and others, 2000)."""

import functools
import itertools
from collections.abc import Callable, Iterator

import numpy as np

from latentia.data.types import Array
from latentia.models.initial_assignments import Space

_GAUSSIAN_SPLIT = 1 - 2 / np.pi  # the variance left in a normal variable once it is cut in half
_PROMISING = 10.0  # rows times the log of how much better than a normal a component splits
_TAIL, _FAR = 0.05, 6  # a normal's worst row in a million is under 4 to 8 times as far as that tail
_HELD = 0.05  # of a row: a smaller share says little about a component's shape
_SLIVER = 0.1  # of the mean size of the components


class Regrouping:
    """New posteriors near an optimum's own. The rows' weights are in `space`, not in `q`."""

    def __init__(self, space: Space, q: Array) -> None:
        self.space, self.q = space, q

    @functools.cached_property
    def merges(self) -> list[tuple[int, int]]:
        """Pairs, likeliest first: those that share their rows, then those that lie close."""
        weighted = self.q * self.space.weights
        overlap = weighted @ self.q.T
        mass = weighted.sum(axis=1) + 1e-300
        norms = np.sqrt(np.diag(overlap)) + 1e-100
        means = weighted @ self.space.points / mass[:, None]
        squares = (means**2).sum(axis=1)
        ward = (squares[:, None] + squares - 2 * means @ means.T) / np.add.outer(1 / mass, 1 / mass)
        first, second = np.triu_indices(len(self.q), 1)
        shared = np.round(overlap / np.outer(norms, norms), 3)[first, second]
        order = np.lexsort((ward[first, second], -shared))[: 4 * len(self.q)]
        return list(zip(first[order].tolist(), second[order].tolist(), strict=True))

    @functools.cached_property
    def splits(self) -> list[int]:
        """Components, likeliest first: those that a cut in half helps more than it would a normal."""
        return sorted(range(len(self.q)), key=lambda j: -self._gains[j])

    @functools.cached_property
    def _gains(self) -> list[float]:
        return [self._cut(share * (share > _HELD))[1] for share in self.q]

    def _cut(self, share: Array, rng: np.random.Generator | None = None) -> tuple[Array, float]:
        """Which rows lie on one side along the principal axis, or a random one; and the gain."""
        rows = np.flatnonzero(share > 1e-3)
        side = np.zeros(len(share), bool)
        if len(rows) < 2:
            return side, -np.inf
        weights = (share * self.space.weights)[rows]
        points = self.space.points[rows]
        centred = points - weights @ points / weights.sum()
        if rng is None:
            along = centred @ np.linalg.eigh((centred.T * weights) @ centred)[1][:, -1]
        else:
            along = centred @ rng.standard_normal(centred.shape[1])
        side[rows] = above = along > 0
        total = weights @ along**2
        halves = np.bincount(above, weights, 2) + 1e-300
        within = total - (np.bincount(above, weights * along, 2) ** 2 / halves).sum()
        left = max(within, 1e-6 * total) / total if total > 0 else 1.0
        gain = float(weights.sum() * (np.log(_GAUSSIAN_SPLIT / left) + 0.05))
        if rng is None and total > 0:
            gap, across = _widest_gap(along, weights)
            if across > max(gain, _PROMISING * self.space.weights.mean()):
                side[rows] = along > gap
                gain = across
        return side, gain

    def merged(self, pair: tuple[int, int]) -> Array:
        """One component fewer; the pair's first takes the second's rows."""
        q = self.q.copy()
        q[pair[0]] += q[pair[1]]
        return np.delete(q, pair[1], axis=0)

    def split(self, q: Array, j: int, rng: np.random.Generator | None = None) -> Array:
        """One component more, from half of component j."""
        grown = np.vstack([q, q[j]])
        side = self._cut(q[j], rng)[0]
        grown[j, side], grown[-1, ~side] = 0.0, 0.0
        return grown

    @staticmethod
    def seeded(q: Array, rows: Array) -> Array:
        """One component more, on these rows."""
        grown = np.vstack([q, np.zeros(q.shape[1])])
        grown[:, rows], grown[-1, rows] = 0.0, 1.0
        return grown

    def moves(
        self,
        scores: Array,
        rng: np.random.Generator,
        *,
        is_sample: bool = False,
        is_frugal: bool = False,
    ) -> Iterator[Callable[[], Array]]:
        """Ranked split-and-merge moves, by turns with random ones, without end.

        On a sample, a sliver of chance rows can gain more than the split of two close groups,
        which gains far more on the whole table. So there slivers are spent first.

        A frugal search gets a split only of a component that looks like two, and a component on
        the worst rows only if those lie far beyond the others.
        """
        mass = self.q @ self.space.weights
        slivers = mass < _SLIVER * mass.mean()
        if is_sample and slivers.any():
            for j in np.argsort(-mass[~slivers])[:2]:
                yield functools.partial(self._respend, slivers, j)
        if is_frugal:
            least = _PROMISING * self.space.weights.mean()
            doubled = 0 if is_sample else sum(gain > least for gain in self._gains)
            if (several := min(doubled, len(self.q) // 8)) > 1:
                yield functools.partial(self._several_at_once, several)
            if doubled:
                yield functools.partial(self._split_merge, 0, 0)
            worst, tail, middle = np.quantile(scores, [0, _TAIL, 0.5])
            if middle - worst > _FAR * (middle - tail):
                yield functools.partial(self._onto_worst, scores)
            if (knot := self.space.knot).size and self._is_swamped(knot):
                yield lambda: self.seeded(self.merged(self.merges[0]), knot)
            return
        ranks = (
            (a, total - a)
            for total in range(len(self.merges) + len(self.q))
            for a in range(total + 1)
        )
        ranked = ((a, b) for a, b in ranks if a < len(self.merges) and b < len(self.q))
        yield functools.partial(self._split_merge, *next(ranked))
        yield functools.partial(self._onto_worst, scores)
        for attempt in itertools.count():
            if attempt % 3 < 2 and (choice := next(ranked, None)):
                yield functools.partial(self._split_merge, *choice)
            else:
                yield functools.partial(self._at_random, rng.spawn(1)[0])

    def _is_swamped(self, rows: Array) -> bool:
        """Whether the component that has these rows is mostly about others."""
        shares = self.q[:, rows] @ self.space.weights[rows]
        return bool(shares.max() < self.q[shares.argmax()] @ self.space.weights / 2)

    def _split_merge(self, merge_rank: int, split_rank: int) -> Array:
        (kept, gone), j = self.merges[merge_rank], self.splits[split_rank]
        return self.split(self.merged((kept, gone)), kept if j == gone else j - (j > gone))

    def _several_at_once(self, count: int) -> Array:
        q = self.q.copy()
        cuts = self.splits[:count]
        used = set(cuts)
        for kept, gone in self.merges:
            if cuts and not used & {kept, gone}:
                used |= {kept, gone}
                q[kept] += q[gone]
                side = self._cut(q[j := cuts.pop(0)])[0]
                q[gone], q[j] = q[j] * side, q[j] * ~side
        return q

    def _respend(self, slivers: Array, j: int) -> Array:
        """Drop the slivers, and split component j of the rest, then whichever is heaviest."""
        q = self.q[~slivers] + 1e-300
        q /= q.sum(axis=0)
        while len(q) < len(self.q):
            q = self.split(q, j)
            j = int((q @ self.space.weights).argmax())
        return q

    def _onto_worst(self, scores: Array) -> Array:
        """Free a component for the neighbourhood of the row that is explained least."""
        n, d = self.space.points.shape
        rows, _ = self.space.around(int(scores.argmin()), min(2 * d + 3, max(1, n // len(self.q))))
        return self.seeded(self.merged(self.merges[0]), rows)

    def _at_random(self, rng: np.random.Generator) -> Array:
        q = self.merged(self.merges[int(len(self.merges) * rng.random() ** 2)])
        if rng.random() < 0.35:
            return self.split(q, int(rng.integers(len(q))), rng)
        return self.seeded(q, self.space.dense_spot(len(self.q), rng))

    def resized(self, k: int, attempt: int = 0) -> Array:
        """A posterior with k components, by the likeliest splits or merges."""
        if len(self.q) == k:
            return self.q
        if len(self.q) < k:
            q = self.split(self.q, self.splits[attempt % len(self.q)])
        else:
            q = self.merged(self.merges[attempt % len(self.merges)])
        return Regrouping(self.space, q).resized(k)


def _widest_gap(centred: Array, weights: Array) -> tuple[float, float]:
    """The best cut into two groups of any sizes and one variance; and twice the nats that it gains."""
    order = centred.argsort()
    ordered, weights = centred[order], weights[order]
    mass = weights.sum()
    total = weights @ ordered**2
    shares = np.clip(weights[:-1].cumsum() / mass, 1e-12, 1 - 1e-12)
    between = (weights * ordered)[:-1].cumsum() ** 2 / (mass * shares * (1 - shares))
    entropy = -shares * np.log(shares) - (1 - shares) * np.log1p(-shares)
    gains = -np.log(np.maximum(1 - between / total, 1e-6)) - 2 * entropy
    return float(ordered[best := gains.argmax()]), float(mass * gains[best])
