"""K-means: hard EM for equal-weight Gaussians of one fixed spherical variance."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy

from latentia import kernels
from latentia.data.batch import Batch, cached, read_only
from latentia.data.devices import is_on_device
from latentia.data.types import Array
from latentia.engine.abilities import (
    HasHints,
    HasMoves,
    HasOwnStop,
    MayBeHard,
    MayDegenerate,
    MoveContext,
    Overrelaxes,
    Recentres,
    Refills,
    VariesStarts,
)
from latentia.engine.executor import Executor
from latentia.engine.model import Cost, Effort, Hints, Point
from latentia.kernels.constants import EXTRA, INERTIA, MASS
from latentia.models import centres as geometry
from latentia.models import sparse_distances

Seeding = Callable[[Batch, int, np.random.Generator], Array]

_WORTH_SKIPPING = 2000  # operations a row, from which it pays to skip centres that have not moved
_COSINE_ROUNDING = 1e-14  # the error in a cosine distance from scaling a centre to length 1
# A frugal search moves a centre only to gain this many times what it now saves.
_MIN_GAIN_RATIO = 4.0
_INERTIA_ROUNDING = 1e-11  # the relative rounding of an inertia over a billion rows
# A multiple of the step to the mean; up to 2 lowers the inertia (Jancey, 1966).
_OVERRELAXATION = 1.8
_MANY_COLUMNS = 16  # from here on, bounds spare few rows, and a centre needs a larger sample
_MANY_CENTRES = 256  # among this many, no single centre's place matters much
_MAX_SMALL_RUNS = 5  # the most searches of a small table in one start
_REPEATED_WORK = 2e5  # rows * (columns + 4) * centres that those searches may cost together
_BREATH_CENTRES = 5  # centres added and removed by the first move, as Fritzke (2020) suggests
_CENTRES_PER_BREATH = 16  # with many centres, the first move adds one for every this many
_RANKED_MOVES = 5  # moves that add centres where the error is; later ones add them at random

# The search's budgets. The thorough one may end after one start, and leave the rest to moves.
_THOROUGH_EFFORT = Effort(min_starts=1, max_starts=100, min_moves=5, cycles=3e6)
_AUTO_EFFORT = _THOROUGH_EFFORT._replace(agreeing=3, most_cycles=1e8)  # ends sooner, and is capped
_MIN_SAMPLE_ROWS = 8192  # the smallest sample on which starts race
_SAMPLE_CELLS = 2**20  # a wide table's is smaller, down to a quarter
_ROWS_PER_CENTRE = 64  # many centres need a larger sample; twice this with many columns
_MOVES_AFTER_SAMPLE = 2  # bounds the moves where the kernel for small tables saw only a sample


class Sums(NamedTuple):
    """Each cluster's sums over its rows, taken about its centre."""

    table: Array  # (k, 2 d + 2): first moments, weight missing in each column, weight, inertia
    changed: int  # rows whose label differs from the last pass's

    @property
    def mass(self) -> Array:
        return self.table[:, MASS - 2]

    @property
    def inertia(self) -> Array:
        return self.table[:, INERTIA - 2]


class KMeansModel(
    MayBeHard,
    HasOwnStop,
    Recentres,
    MayDegenerate,
    HasHints,
    Overrelaxes,
    Refills,
    VariesStarts,
    HasMoves,
):
    """K-means, whose parameters are the (k, d) centres and whose objective is minus the inertia.

    With `cosine`, rows and centres have length 1; a cosine distance is then half the squared
    distance.
    """

    hard = True

    def __init__(
        self,
        k: int,
        data: Batch,
        *,
        seeding: Seeding = geometry.seed_quickly,
        cosine: bool = False,
        shift: float = 0.0,
        fixed: bool = False,
        plain_rows: int = 0,
    ) -> None:
        """Set up the model for a table of which `data` is some rows.

        The fit has converged once the centres' squared moves add up to less than `shift`.
        `plain_rows` counts the table's rows if the kernel for small tables may search it.
        """
        self.k = k
        self.d = data.X.shape[1]
        self.seeding = seeding
        self.cosine = cosine
        self.shift = shift
        self.fixed = fixed
        self.inertia_scale = 0.5 if cosine else 1.0  # turns a squared distance into inertia
        self._labelled = data.labels is not None
        if scipy.sparse.issparse(data.X):
            cost = Cost(100 + k * (10 + data.X.nnz / len(data) / 4), 1e6 + 30 * k * self.d)
        else:  # bounds spare most rows, so a pass is counted at a fraction of its full price
            row_cycles = 2 + (self.d / 8 + k * (self.d + 6) / 200) * data.X.itemsize
            cost = Cost(row_cycles, 2e5 + 40 * k * self.d)
        sample_rows = max(_MIN_SAMPLE_ROWS, _ROWS_PER_CENTRE * k)
        thorough = _THOROUGH_EFFORT._replace(sample_rows=sample_rows)
        if self.d < _MANY_COLUMNS:  # a larger sample is cheap here, and saves steps on all the rows
            sample_rows = max(sample_rows, min(4 * _ROWS_PER_CENTRE * k, 2 * _MIN_SAMPLE_ROWS))
        else:
            affordable = max(
                _MIN_SAMPLE_ROWS // 4, int(_SAMPLE_CELLS * len(data) / max(1, data.X.size))
            )
            sample_rows = max(min(_MIN_SAMPLE_ROWS, affordable), 2 * _ROWS_PER_CENTRE * k)
        usual = _AUTO_EFFORT._replace(
            sample_rows=sample_rows,
            leeway=min(1.0, self.d / _MANY_COLUMNS) * min(1.0, k / _MANY_CENTRES),
        )
        n = plain_rows if plain_rows <= 2 * sample_rows else sample_rows
        self._n_small_runs = 0
        if n and geometry.is_small(n, self.d, k):
            self._n_small_runs = min(
                _MAX_SMALL_RUNS, math.ceil(_REPEATED_WORK / (n * (self.d + 4) * k))
            )
            n_moves = _MOVES_AFTER_SAMPLE if plain_rows > 2 * sample_rows else 0
            usual = usual._replace(max_starts=1, most_moves=n_moves)
        rounding = _COSINE_ROUNDING if cosine else 0.0
        self.engine_hints = Hints(cost, thorough, usual, rounding=rounding)

    def initialize(self, sample: Batch, rng: np.random.Generator) -> Array:
        centres = self.seeding(sample, self.k, rng)
        if sample.labels is not None and (known := sample.labels >= 0).any():
            distances = geometry.squared_distances(read_only(sample.X[known]), centres)
            costs = geometry.sums_by_label(
                distances, sample.weights[known], sample.labels[known], self.k
            )
            centres = centres[scipy.optimize.linear_sum_assignment(costs)[1]]
        return self.conform(centres)

    def varied_start(self, sample: Batch, rng: np.random.Generator, index: int) -> Array:
        if not self._n_small_runs:
            return self.initialize(sample, rng)
        return geometry.cluster(
            sample.X,
            sample.weights,
            self.k,
            rng,
            swaps=True,
            n_runs=self._n_small_runs,
        )[0]

    def conform(self, centres: Array) -> Array:
        """The centres as a dense array, scaled to length 1 if distances are cosine."""
        if not self.cosine:
            return geometry.dense(centres)
        centres = geometry.dense(geometry.unit_rows(centres))
        centres[~centres.any(axis=1)] = self.d**-0.5  # a seed on an empty row has no direction
        return centres

    def e_step(self, params: Array, batch: Batch) -> tuple[Sums, float]:
        step = self._dense_step if isinstance(batch.X, np.ndarray) else self._sparse_or_device_step
        sums = step(params, batch)
        return sums, -self.inertia_scale * sum(sums.inertia.tolist())

    def _dense_step(self, centres: Array, batch: Batch) -> Sums:
        """The E-step for dense rows on the CPU. Bounds kept in the scratch space skip most rows."""
        if not batch.scratch:
            table = np.zeros((len(centres), 2 * self.d + EXTRA))
            labels = np.full(len(batch), -1, np.int32)
            margins = np.full(len(batch), -np.inf)
            if batch.labels is not None:  # these rows are counted once and never in doubt
                known = batch.labels >= 0
                labels[known] = batch.labels[known]
                margins[known] = np.inf
                table[:, : 2 * self.d + 2] = self.sums_of(centres, batch[known], labels[known])
                table[:, 2 * self.d + 2] = np.bincount(labels[known], minlength=len(centres))
            batch.scratch["state"] = centres.copy(), table, labels, margins
        has_missing = cached(batch, "missing", lambda batch: bool(np.isnan(batch.X.max())))
        state = batch.scratch["state"]
        if len(centres) * (self.d + 6) > _WORTH_SKIPPING:
            moved = np.flatnonzero((centres != state[0]).any(axis=1))
            spared = (0.95 * len(centres) - len(moved)) * (self.d + 6)
            if len(moved) and spared > _WORTH_SKIPPING:
                moved_centres = centres[moved]
                rounded = kernels.kmeans_int16.rounded_centres(batch.X, moved_centres)
                kernels.lloyd.renew_margins(batch.X, centres, moved, moved_centres, rounded, *state)
        rounded = kernels.kmeans_int16.rounded_centres(batch.X, centres)
        changed = kernels.lloyd.lloyd_pass(
            batch.X, batch.weights, has_missing, centres, rounded, *state
        )
        return Sums(state[1][:, : 2 * self.d + 2].copy(), changed)

    def _sparse_or_device_step(self, centres: Array, batch: Batch) -> Sums:
        """The E-step for rows that are sparse, or on a device."""
        if is_on_device(batch.X):
            before = batch.scratch.get("labels")
            table, changed, batch.scratch["labels"] = geometry.resident(batch).lloyd_pass(
                batch.weights, centres, before, batch.labels
            )
            return Sums(table, changed)
        labels, squares = geometry.assign_known(batch, centres)
        changed = int((labels != batch.scratch.get("labels", -1)).sum())
        batch.scratch["labels"] = labels
        return Sums(self.sums_of(centres, batch, labels, squares), changed)

    def sums_of(self, centres: Array, batch: Batch, labels: Array, squares: Any = None) -> Array:
        """The table of `Sums` for given labels. For sparse rows, `squares` gives the squared distances."""
        k = len(centres)
        weights = batch.weights
        if is_on_device(batch.X):
            return geometry.resident(batch).sums_of(weights, labels, centres)
        table = np.zeros((k, 2 * self.d + 2))
        if scipy.sparse.issparse(batch.X):
            sparse_distances.add_rows(batch.X, weights, labels, centres, table)
            squares = np.zeros(len(batch)) if squares is None else squares
        else:
            differences = np.nan_to_num(batch.X - centres[labels], copy=False)
            table[:, : self.d] = geometry.sums_by_label(differences, weights, labels, k)
            table[:, self.d : -2] = geometry.sums_by_label(np.isnan(batch.X), weights, labels, k)
            squares = np.einsum("ia,ia->i", differences, differences)
        table[:, MASS - 2] = np.bincount(labels, weights, k)
        table[:, INERTIA - 2] = np.bincount(labels, weights * squares, k)
        return table

    def m_step(self, params: Array, stats: Sums) -> Array:
        if self.fixed:
            return params
        if not self.cosine:
            return kernels.lloyd.move_centres(params, stats.table)
        # A missing cell is expected at the centre's value, which keeps the step monotone.
        mass = stats.mass[:, None]
        sums = stats.table[:, : self.d] + mass * params
        lengths = np.linalg.norm(sums, axis=1, keepdims=True)
        return np.asarray(np.divide(sums, lengths, out=params.copy(), where=lengths > 1e-12 * mass))

    def overrelax(self, before: Point, point: Point, proposal: Array) -> Array:
        if self.cosine or _is_at_rest(before, point) or not point.stats.mass.all():
            return proposal
        return np.asarray(point.params + _OVERRELAXATION * (proposal - point.params))

    def recentre(self, stats: Sums, about: Array, params: Array) -> Sums:
        table = stats.table.copy()
        shift = params - about
        first = stats.table[:, : self.d]
        missing_weight = stats.table[:, self.d : 2 * self.d]
        table[:, : self.d] -= (stats.mass[:, None] - missing_weight) * shift
        table[:, INERTIA - 2] -= (shift * (first + table[:, : self.d])).sum(axis=1)
        return Sums(table, stats.changed)

    def has_converged(self, before: Point, after: Point) -> bool:
        if before.stats.changed == 0 or before.objective == after.objective:
            return True
        if _is_at_rest(before, after) and math.isclose(
            before.objective, after.objective, rel_tol=_INERTIA_ROUNDING
        ):
            return True
        return bool(self.shift) and ((after.params - before.params) ** 2).sum() <= self.shift

    def is_degenerate(self, params: Array, stats: Sums) -> bool:
        return not self.fixed and not stats.mass.all()

    def refill_empty(self, point: Point, executor: Executor) -> Sums:
        """Give each empty cluster one of the rows that are farthest from their centres."""
        centres, stats = point.params, point.stats
        if self.fixed or stats.mass.all():
            return Sums(*stats)
        empty = np.flatnonzero(stats.mass == 0)
        far = _farthest(executor, centres, len(empty), 1e-24 * float((centres**2).max()))
        rows = Batch(read_only(geometry.dense(far.X)), far.weights)
        leaving = self.sums_of(centres, rows, geometry.assign(rows, centres)[0])
        joining = self.sums_of(centres, rows, empty[: len(rows)])
        return Sums(stats.table - leaving + joining, stats.changed)

    def propose_moves(self, point: Point, context: MoveContext) -> Iterator[Callable[[], Array]]:
        """Yield moves of breathing k-means (Fritzke, 2020): with ever fewer centres, then random ones."""
        if self._labelled or self.k == 1 or point.objective == 0:
            return
        if context.is_frugal:
            if count := _count_misplaced(point, context.executor):
                yield partial(self._breathe, point, context, count, 0, context.rng)
            return
        count = min(self.k, max(_BREATH_CENTRES, self.k // _CENTRES_PER_BREATH))
        attempt = 0
        while True:
            yield partial(self._breathe, point, context, count, attempt, context.rng.spawn(1)[0])
            count = max(1, count * 2 // 3)
            attempt = attempt + 1

    def _breathe(
        self, point: Point, context: MoveContext, count: int, attempt: int, rng: np.random.Generator
    ) -> Array:
        """Add centres where the inertia is high, run k-means, and remove as many of the least useful."""
        centres, stats = point.params, point.stats
        if attempt == 2:  # a small, far group shows in its rows, not in its cluster's total
            extra = geometry.dense(_farthest(context.executor, centres, count, 0.0).X)
            extra = np.where(np.isnan(extra), centres.mean(axis=0), extra)
        elif attempt < _RANKED_MOVES:
            worst = np.argsort(-stats.inertia)[:count]
            radius = np.sqrt(-point.objective / self.inertia_scale / stats.mass.sum() / self.d)
            extra = centres[worst] + 0.01 * radius * rng.standard_normal((count, self.d))
        else:
            extra = geometry.random_rows(context.sample, int(rng.integers(1, 4)), rng)
        grown = context.climb(self.conform(np.vstack([centres, extra]))).params
        return np.asarray(
            np.delete(grown, _least_useful(context.executor, grown, len(extra)), axis=0)
        )


def _is_at_rest(before: Point, after: Point) -> bool:
    """Whether no row changed cluster. Streamed rows keep no labels, so equal cluster sizes count too."""
    return not after.stats.changed or np.array_equal(before.stats.mass, after.stats.mass)


def _farthest(executor: Executor, centres: Array, count: int, min_square: float) -> Batch:
    """The rows farthest from their centres, farthest first, among those beyond `min_square`."""

    def distances(batch: Batch) -> Array:
        squares = geometry.assign(batch, centres)[1]
        return squares if batch.labels is None else np.where(batch.labels < 0, squares, 0.0)

    return executor.largest(distances, count, min_square)


def _utilities(executor: Executor, centres: Array) -> Array:
    """The inertia that each centre saves."""

    def utility(batch: Batch) -> Array:
        labels, nearest, second = geometry.assign(batch, centres)
        return np.bincount(labels, batch.weights * (second - nearest), len(centres))

    return executor.total(utility)


def _count_misplaced(point: Point, executor: Executor) -> int:
    """Count the centres that save far less inertia than they would in an unusually wide cluster."""
    inertia, mass = point.stats.inertia, point.stats.mass
    excess = np.sort(inertia - mass * np.median(inertia / (mass + 1e-300)))[::-1]
    return int((excess > _MIN_GAIN_RATIO * np.sort(_utilities(executor, point.params))).sum())


def _least_useful(executor: Executor, centres: Array, count: int) -> list[int]:
    """The `count` centres whose removal costs least. A removed centre's nearest neighbour stays."""

    centred = centres - centres.mean(axis=0)
    squares = np.einsum("ja,ja->j", centred, centred)
    removed: list[int] = []
    staying: set[int] = set()
    for j in np.argsort(_utilities(executor, centres)).tolist():
        if j not in staying and len(removed) < count:
            removed.append(j)
            distances = squares - 2 * (centred @ centred[j])  # squared, less a constant
            distances[removed] = np.inf
            if len(staying) + count < len(centres):
                staying.add(int(distances.argmin()))
    return removed
