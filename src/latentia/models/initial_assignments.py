"""Ways to assign a sample's rows to k components. Each leads EM to optima that the others miss."""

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
from latentia.models.subspace import leading_directions

_MAX_DIMENSIONS = 48  # principal components that stand in for a wider table
_MAX_CELLS = 2**18  # a wide table with more is reduced once, roughly, for all the starts
_TREE_ROWS = 300  # Ward's tree costs rows squared; the other rows join the nearest mean
_MAX_PLAIN_WORK = 4e6  # rows * columns * centres, up to which NumPy finds the nearest centres
_CLUMP_ROWS, _CLUMP_SPACING = 10, 0.15  # a clump's fewest rows, and its share of the usual spacing
_MAX_TIED_SHARE = 0.1  # of the rows, on one value of a column that counts as continuous
_NEIGHBOUR_RANK = 10  # the neighbour whose distance tells how isolated a row is
_ROUGH_STEPS = 8  # bounds the k-means of an ordinary start, since EM goes on from there
_MIN_MOVES = 3  # this many failed moves in a row end the k-means of a thorough start
_SHARE_SEEDED = 0.7  # the share of `narrow` starts that use k-means++ seeds, and not random rows


class Space:
    """A sample as weighted points, in coordinates that do not depend on the columns' scales."""

    def __init__(self, cells: Any, weights: Array) -> None:
        self.cells, self.weights = cells, weights

    @functools.cached_property
    def points(self) -> Array:
        """The cells as a dense array; a wide table is reduced to its leading principal components."""
        points = self.cells
        if points.shape[1] > _MAX_DIMENSIONS:
            points = points @ leading_directions(points, _MAX_DIMENSIONS)
        return read_only(
            centres.dense(points) if points.shape[1] else np.zeros((len(self.weights), 1))
        )

    @functools.cached_property
    def whitened(self) -> "Space":
        return self._evened(self.points - self.points.mean(axis=0), 0.5, 1e-12)

    @property
    def is_wide(self) -> bool:
        """Whether the cells are dense, and too many to work on column by column."""
        cells = self.cells
        return (
            isinstance(cells, np.ndarray)
            and cells.shape[1] > 2 * _MAX_DIMENSIONS
            and cells.size > _MAX_CELLS
        )

    @property
    def _columns(self) -> Array:
        is_usable = isinstance(self.cells, np.ndarray) and self.cells.size and not self.is_wide
        return self.cells if is_usable else self.points

    @functools.cached_property
    def continuous_columns(self) -> Array:
        """The columns in which few rows tie. Any cut of the others would seem to find two peaks."""
        first = np.sort(self._columns[:: -(-len(self.weights) // _TREE_ROWS)], axis=0)
        run = max(1, int(_MAX_TIED_SHARE * len(first)))
        return self._columns[:, (first[run:] != first[:-run]).all(axis=0)]

    @functools.cached_property
    def tempered(self) -> "Space":
        """The points with far cells shrunk, and half whitened, so no outlier or common factor dominates."""
        cells = self._columns - self._columns.mean(axis=0)
        scales = 2 * np.sqrt(np.einsum("ia,ia->a", cells, cells) / len(cells)) + 1e-300
        cells = scales * np.arcsinh(cells / scales)
        cells -= cells.mean(axis=0)
        if cells.shape[1] > 2 * _MAX_DIMENSIONS:
            cells = Space(cells, self.weights).points
        return self._evened(cells, 0.25, 1e-8)

    def _evened(self, centred: Array, power: float, least_share: float) -> "Space":
        """The leading principal components, each divided by this power of its variance."""
        variances, axes = (
            part[..., -_MAX_DIMENSIONS:] for part in np.linalg.eigh(centred.T @ centred)
        )
        kept = variances > least_share * variances[-1]
        return Space(centred @ (axes[:, kept] / variances[kept] ** power), self.weights)

    @functools.cached_property
    def ranks(self) -> "Space":
        """The cells' ranks in each column, which no skew or tail can distort. Ties get their midrank."""
        if self.is_wide:  # ranks would give each direction of noise the weight of a real one
            return self
        cells = np.ascontiguousarray(self._columns.T)
        n = len(self.weights)
        order = cells.argsort() + np.arange(0, cells.size, n)[:, None]
        ordered = cells.take(order)
        places = np.arange(n)
        is_new = np.ones((len(cells), n + 1), bool)
        is_new[:, 1:-1] = ordered[:, 1:] != ordered[:, :-1]
        first, last = places, places[::-1]
        if not is_new.all():
            first = np.maximum.accumulate(places * is_new[:, :-1], axis=1)
            last = np.maximum.accumulate(places * is_new[:, :0:-1], axis=1)[:, ::-1]
        ranks = np.empty(cells.size)
        ranks[order] = (first - last) / n
        return Space(ranks.reshape(cells.shape).T, self.weights)

    @functools.cached_property
    def isolation(self) -> Array:
        """Each row's squared distance to a near neighbour among evenly spaced rows."""
        others = np.array(self.points[:: -(-len(self.points) // (2 * _TREE_ROWS))])
        rank = min(_NEIGHBOUR_RANK, len(others) - 1)
        return np.partition(centres.squared_distances(self.points, others), rank, axis=1)[:, rank]

    @functools.cached_property
    def tight_clump(self) -> Array:
        """The rows, if any, that lie far closer together than all others, though not on one point.

        Such rows are still neighbours when all rows are sorted along one direction.
        """
        points = self.points
        d = self.points.shape[1]
        order = (points @ np.sqrt(np.arange(2.0, d + 2))).argsort()
        gaps = np.square(np.diff(points[order], axis=0)).sum(axis=1)
        order = order[1:][gaps > 0]
        gaps = gaps[gaps > 0]
        if len(gaps) < 4 * _CLUMP_ROWS:
            return np.arange(0)
        log_spacings = np.convolve(np.log(gaps), np.full(_CLUMP_ROWS, 0.5 / _CLUMP_ROWS), "valid")
        if log_spacings.min() > np.sort(log_spacings)[len(log_spacings) // 2] + np.log(
            _CLUMP_SPACING
        ):
            return np.arange(0)
        centre = np.median(points[order[log_spacings.argmin() :][:_CLUMP_ROWS]], axis=0)
        distances = np.square(points - centre).sum(axis=1)
        radii = np.sort(distances)[_CLUMP_ROWS // 2 :]
        # The clump ends where the distance from its centre grows most over a few rows.
        log_growth = np.log(radii[_CLUMP_ROWS:] / (radii[:-_CLUMP_ROWS] + 1e-300))[
            : len(radii) // 2
        ]
        return np.flatnonzero(
            distances <= radii[_CLUMP_ROWS // 2 + log_growth[_CLUMP_ROWS // 2 :].argmax()]
        )

    @property
    def batch(self) -> Batch:
        return Batch(self.points, self.weights)

    def nearest(self, seeds: Array) -> Array:
        if self.points.size * len(seeds) > _MAX_PLAIN_WORK:
            return centres.assign(self.batch, seeds)[0]
        return np.asarray(self._distances(seeds).argmin(axis=1))

    def _distances(self, seeds: Array) -> Array:
        """The (n, seeds) squared distances, with no kernel that a first run would have to compile."""
        centred, seeds = self.points - seeds[0], seeds - seeds[0]
        squares = np.einsum("ia,ia->i", centred, centred)[:, None] + np.einsum(
            "ja,ja->j", seeds, seeds
        )
        return np.asarray(np.maximum(squares - 2 * centred @ seeds.T, 0.0))

    def means(self, labels: Array, k: int) -> Array:
        sums = centres.sums_by_label(self.points, self.weights, labels, k)
        return np.asarray(sums / np.maximum(np.bincount(labels, self.weights, k), 1e-300)[:, None])

    def around(self, row: int, size: int) -> tuple[Array, float]:
        """The `size` rows nearest to `row`, and the squared distance to the farthest of them."""
        distances = self._distances(self.points[row : row + 1])[:, 0]
        rows = np.argpartition(distances, size - 1)[:size]
        return rows, float(distances[rows[-1]])

    def dense_neighbourhood(self, k: int, rng: np.random.Generator) -> Array:
        """The rows of the tightest of a few random neighbourhoods, of a random size up to n / k."""
        n, d = self.points.shape
        min_size = min(2 * d + 3, max(1, n // k))
        size = int(min_size * max(1.0, n / k / min_size) ** rng.random())
        neighbourhoods = [
            self.around(row, size) for row in rng.integers(n, size=rng.integers(1, 4))
        ]
        return min(neighbourhoods, key=lambda neighbourhood: neighbourhood[1])[0]


AssignmentMethod = Callable[[Space, int, np.random.Generator], Array]


def k_means(space: Space, k: int, rng: np.random.Generator, *, thorough: bool = False) -> Array:
    """Assign rows by k-means: a short run, or with `thorough` one that also tries moves."""
    if centres.is_small(len(space.points), space.points.shape[1], k):
        return centres.cluster(space.points, space.weights, k, rng, swaps=thorough)[1]
    model = KMeansModel(k, space.batch)
    abilities = Abilities(model)
    abilities.effort = model.engine_hints.auto._replace(
        sample_rows=len(space.points), max_starts=1, min_moves=_MIN_MOVES, cycles=0
    )
    executor = Executor(space.batch, Pool(1), abilities.cost)
    if thorough:
        search = Search(abilities, executor, Settings(), rng)
        search.explore()
        return space.nearest(search.race.winner.point.params)
    climb = Climb(abilities, executor, Settings(), model.initialize(space.batch, rng))
    climb.run(steps=_ROUGH_STEPS)
    return space.nearest(climb.point.params)


def seeds(space: Space, k: int, rng: np.random.Generator) -> Array:
    """Assign each row to the nearest of k seeds from k-means++."""
    return space.nearest(centres.seed(space.batch, k, rng))


def random_rows(space: Space, k: int, rng: np.random.Generator) -> Array:
    """Assign each row to the nearest of k random rows."""
    return space.nearest(centres.random_rows(space.batch, k, rng))


def shuffled(space: Space, k: int, rng: np.random.Generator) -> Array:
    return rng.permutation(len(space.points)) % k


def slices(space: Space, k: int, rng: np.random.Generator) -> Array:
    """Assign rows by cutting at random places along a random direction."""
    order = np.argsort(space.points @ rng.standard_normal(space.points.shape[1]))
    ends = rng.dirichlet(np.full(k, 4.0)).cumsum()[:-1] * len(order)
    labels = np.empty(len(order), np.intp)
    labels[order] = np.searchsorted(ends, np.arange(len(order)))
    return labels


def hierarchy(space: Space, k: int, rng: np.random.Generator) -> Array:
    """Assign rows by cutting Ward's tree of a random subset of them."""
    rows = rng.permutation(len(space.points))[: max(k, min(_TREE_ROWS, len(space.points) * 3 // 4))]
    tree = scipy.cluster.hierarchy.ward(space.points[rows])
    labels = scipy.cluster.hierarchy.fcluster(tree, k, "maxclust") - 1
    return space.nearest(Space(space.points[rows], space.weights[rows]).means(labels, k))


def narrow(space: Space, k: int, rng: np.random.Generator) -> Array:
    """Assign a dense neighbourhood to one component, and the remaining rows to k - 1 others."""
    labels = (seeds if rng.random() < _SHARE_SEEDED else random_rows)(space, k - 1, rng)
    labels[space.dense_neighbourhood(k, rng)] = k - 1
    return labels


def _whitened(method: AssignmentMethod) -> AssignmentMethod:
    return lambda space, k, rng: method(space.whitened, k, rng)


# Later starts take these methods in turn.
_LATER_METHODS: tuple[AssignmentMethod, ...] = (
    *(k_means, _whitened(k_means), hierarchy, narrow, random_rows, slices, seeds),
    *(_whitened(random_rows), narrow, shuffled, _whitened(hierarchy), _whitened(slices)),
)

# The methods that `init_params` can ask for, under scikit-learn's names.
NAMED_METHODS: dict[str, AssignmentMethod] = {
    "kmeans": k_means,
    "k-means++": seeds,
    "random_from_data": random_rows,
}


best_k_means = functools.partial(k_means, thorough=True)

# The first starts for correlated columns. On real tables, these find the true groups most often.
CORRELATED_METHODS: tuple[AssignmentMethod, ...] = (
    lambda space, k, rng: best_k_means(space.tempered, k, rng),
    lambda space, k, rng: best_k_means(space.ranks, k, rng),
    _whitened(best_k_means),
)


def method_for_start(
    index: int, first_methods: Sequence[AssignmentMethod] = ()
) -> AssignmentMethod:
    """The assignment method for a search's start number `index`. The first is likeliest to be right."""
    if index < len(first_methods):
        return first_methods[index]
    index -= len(first_methods)
    return best_k_means if index == 0 else _LATER_METHODS[index % len(_LATER_METHODS)]
