"""Varied ways to cut a sample into k groups. Each leads EM to optima that the others miss."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy

from latentia.data.batch import Batch, read_only
from latentia.data.types import Array
from latentia.engine.abilities import Abilities
from latentia.engine.climb import Climb
from latentia.engine.executor import Executor
from latentia.engine.result import Settings
from latentia.engine.search import Search
from latentia.engine.thread_pool import Pool
from latentia.models import centres
from latentia.models.kmeans import KMeansModel
from latentia.models.subspace import principal_axes

_DIMENSIONS = 48  # principal components that stand in for a wider table
_TREE_ROWS = 300  # a hierarchy costs rows squared; the other rows join the nearest group
_SMALL = (
    4e6  # rows * columns * centres: up to here, one plain kernel is quicker than the tuned search
)
_RUN, _TIGHT = 10, 0.15  # a knot has this many rows, at this share of the usual distance
_NEIGHBOURS = 10  # the neighbour whose distance tells how isolated a row is


class Space:
    """A sample as points with weights, in unit-free coordinates."""

    def __init__(self, cells: Any, weights: Array) -> None:
        self.cells, self.weights = cells, weights

    @functools.cached_property
    def points(self) -> Array:
        points = self.cells
        if points.shape[1] > _DIMENSIONS and min(points.shape) > _DIMENSIONS // 2:
            points = points @ principal_axes(points, _DIMENSIONS, np.random.default_rng(0), 4)[1]
        return read_only(
            centres.dense(points) if points.shape[1] else np.zeros((len(self.weights), 1))
        )

    @functools.cached_property
    def whitened(self) -> "Space":
        left, values, _ = np.linalg.svd(self.points - self.points.mean(axis=0), full_matrices=False)
        return Space(left[:, values > 1e-6 * values[0]], self.weights)

    @property
    def _columns(self) -> Array:
        return self.cells if isinstance(self.cells, np.ndarray) and self.cells.size else self.points

    @functools.cached_property
    def tempered(self) -> "Space":
        """With far cells drawn in, and halfway whitened: neither outliers nor one common factor rule."""
        cells = self._columns - self._columns.mean(axis=0)
        sizes = 2 * np.sqrt(np.einsum("ia,ia->a", cells, cells) / len(cells)) + 1e-300
        cells = sizes * np.arcsinh(cells / sizes)
        cells -= cells.mean(axis=0)
        if cells.shape[1] > 2 * _DIMENSIONS:
            cells = Space(cells, self.weights).points
        variances, axes = (part[..., -_DIMENSIONS:] for part in np.linalg.eigh(cells.T @ cells))
        kept = variances > 1e-8 * variances[-1]
        return Space(cells @ (axes[:, kept] / variances[kept] ** 0.25), self.weights)

    @functools.cached_property
    def ranks(self) -> "Space":
        """Which no skew or tail can distort. Tied cells share the middle of their places."""
        cells = self._columns.T
        n = len(self.weights)
        order = cells.argsort()
        ordered = np.take_along_axis(cells, order, 1)
        places = np.arange(n)
        is_new = np.ones((len(cells), n + 1), bool)
        is_new[:, 1:-1] = ordered[:, 1:] != ordered[:, :-1]
        first = np.maximum.accumulate(places * is_new[:, :-1], axis=1)
        last = np.maximum.accumulate(places * is_new[:, :0:-1], axis=1)[:, ::-1]
        ranks = np.empty(cells.shape)
        np.put_along_axis(ranks, order, (first - last) / n, 1)
        return Space(ranks.T, self.weights)

    @functools.cached_property
    def isolation(self) -> Array:
        """Each row's squared distance to a near neighbour among evenly spaced rows."""
        others = np.array(self.points[:: -(-len(self.points) // (2 * _TREE_ROWS))])
        rank = min(_NEIGHBOURS, len(others) - 1)
        return np.partition(centres.squared_distances(self.points, others), rank, axis=1)[:, rank]

    @functools.cached_property
    def knot(self) -> Array:
        """Rows that lie far closer together than any others, though not on one point; or none.

        Such rows are still neighbours when all are put in order along one direction.
        """
        points = self.points
        d = self.points.shape[1]
        order = (points @ np.sqrt(np.arange(2.0, d + 2))).argsort()
        steps = np.square(np.diff(points[order], axis=0)).sum(axis=1)
        order = order[1:][steps > 0]
        steps = steps[steps > 0]
        if len(steps) < 4 * _RUN:
            return np.arange(0)
        runs = np.convolve(np.log(steps), np.full(_RUN, 0.5 / _RUN), "valid")
        if runs.min() > np.median(runs) + np.log(_TIGHT):
            return np.arange(0)
        centre = np.median(points[order[runs.argmin() :][:_RUN]], axis=0)
        distances = np.square(points - centre).sum(axis=1)
        inner = np.sort(distances)[_RUN // 2 :]
        # The knot ends where the count of rows within a distance has least to show for its volume.
        ends = np.log(inner[_RUN:] / (inner[:-_RUN] + 1e-300))[: len(inner) // 2]
        return np.flatnonzero(distances <= inner[_RUN // 2 + ends[_RUN // 2 :].argmax()])

    @property
    def batch(self) -> Batch:
        return Batch(self.points, self.weights)

    def nearest(self, seeds: Array) -> Array:
        return centres.assign(self.points, seeds)[0]

    def means(self, labels: Array, k: int) -> Array:
        sums = centres.sums_by_label(self.points, self.weights, labels, k)
        return np.asarray(sums / np.maximum(np.bincount(labels, self.weights, k), 1e-300)[:, None])

    def around(self, row: int, size: int) -> tuple[Array, float]:
        """The `size` rows nearest to one, and the squared distance to the last."""
        distances = centres.assign(self.points, np.array(self.points[row : row + 1]))[1]
        rows = np.argpartition(distances, size - 1)[:size]
        return rows, float(distances[rows[-1]])

    def dense_spot(self, k: int, rng: np.random.Generator) -> Array:
        """The tightest of a few neighbourhoods, of a random size up to an even share."""
        n, d = self.points.shape
        least = min(2 * d + 3, max(1, n // k))
        size = int(least * max(1.0, n / k / least) ** rng.random())
        spots = [self.around(row, size) for row in rng.integers(n, size=rng.integers(1, 4))]
        return min(spots, key=lambda spot: spot[1])[0]


Partition = Callable[[Space, int, np.random.Generator], Array]


def k_means(space: Space, k: int, rng: np.random.Generator, *, thorough: bool = False) -> Array:
    if space.points.size * k <= _SMALL:
        return centres.cluster(space.points, space.weights, k, rng, swaps=thorough)[1]
    model = KMeansModel(k, space.batch)
    abilities = Abilities(model)
    abilities.effort = model.engine_hints.usual._replace(
        sample_rows=len(space.points), max_starts=1, min_moves=3, cycles=0
    )
    executor = Executor(space.batch, Pool(1), abilities.cost)
    if thorough:
        search = Search(abilities, executor, Settings(), rng)
        search.explore()
        return space.nearest(search.race.winner.point.params)
    climb = Climb(abilities, executor, Settings(), model.initialize(space.batch, rng))
    climb.run(steps=8)
    return space.nearest(climb.point.params)


def seeds(space: Space, k: int, rng: np.random.Generator) -> Array:
    return space.nearest(centres.seed(space.batch, k, rng))


def random_rows(space: Space, k: int, rng: np.random.Generator) -> Array:
    return space.nearest(centres.random_rows(space.batch, k, rng))


def shuffled(space: Space, k: int, rng: np.random.Generator) -> Array:
    return rng.permutation(len(space.points)) % k


def slices(space: Space, k: int, rng: np.random.Generator) -> Array:
    """Cuts along a random direction."""
    order = np.argsort(space.points @ rng.standard_normal(space.points.shape[1]))
    ends = rng.dirichlet(np.full(k, 4.0)).cumsum()[:-1] * len(order)
    labels = np.empty(len(order), np.intp)
    labels[order] = np.searchsorted(ends, np.arange(len(order)))
    return labels


def hierarchy(space: Space, k: int, rng: np.random.Generator) -> Array:
    """Ward's tree of a random part of the rows."""
    rows = rng.permutation(len(space.points))[: max(k, min(_TREE_ROWS, len(space.points) * 3 // 4))]
    tree = scipy.cluster.hierarchy.ward(space.points[rows])
    labels = scipy.cluster.hierarchy.fcluster(tree, k, "maxclust") - 1
    return space.nearest(Space(space.points[rows], space.weights[rows]).means(labels, k))


def narrow(space: Space, k: int, rng: np.random.Generator) -> Array:
    """One small group on a dense spot, inside the others."""
    labels = (seeds if rng.random() < 0.7 else random_rows)(space, k - 1, rng)
    labels[space.dense_spot(k, rng)] = k - 1
    return labels


def _whitened(partition: Partition) -> Partition:
    return lambda space, k, rng: partition(space.whitened, k, rng)


_CYCLE: tuple[Partition, ...] = (
    *(k_means, _whitened(k_means), hierarchy, narrow, random_rows, slices, seeds),
    *(_whitened(random_rows), narrow, shuffled, _whitened(hierarchy), _whitened(slices)),
)

# By scikit-learn's names for them.
NAMED: dict[str, Partition] = {
    "kmeans": k_means,
    "k-means++": seeds,
    "random_from_data": random_rows,
}


best_k_means = functools.partial(k_means, thorough=True)

# For correlated columns. On real tables, these lead to the true groups most often.
OPENINGS: tuple[Partition, ...] = (
    lambda space, k, rng: best_k_means(space.tempered, k, rng),
    lambda space, k, rng: best_k_means(space.ranks, k, rng),
    _whitened(best_k_means),
)


def varied(index: int, openings: Sequence[Partition] = ()) -> Partition:
    """The partition for a search's start; the first is the one likeliest to be right."""
    if (index := index - len(openings)) < 0:
        return openings[index]
    return best_k_means if index == 0 else _CYCLE[index % len(_CYCLE)]
