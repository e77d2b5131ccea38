"""Distances from dense or sparse rows to k-means centres, and the choice of starting centres."""

import math
from typing import Any

import numpy as np
import scipy

from latentia import kernels
from latentia.data.batch import Batch, cached, read_only
from latentia.data.devices import is_on_device
from latentia.data.sampling import sample
from latentia.data.types import Array
from latentia.engine.thread_pool import open_pool
from latentia.models import sparse_distances

_SEEDING_CELLS = 3e8  # rows * columns * trials in one call of the kernel, so that Ctrl-C is heard
_MAX_GREEDY_WORK = 2e7  # rows * columns * centres, up to which seeds are chosen one at a time
# Limits on rows * (columns + 4) * centres. Many centres need many swaps, and each is a pass or more.
_FEW_CENTRES, _MAX_WORK_OF_FEW, _MAX_SMALL_WORK = 128, 2.5e7, 2e6
_SWAP_PATIENCE = 3  # this many failed swaps in a row end the search of a small table
_ROWS_PER_COLUMN = 2  # transfers of single rows gain little in a cluster that has more
_MIN_PART_ROWS, _MIN_PART_WORK = 1024, 2**24  # for one thread; work is rows * columns * centres
_SPARSE_WORK = 8  # a stored cell of a sparse row costs as much as this many dense ones

_CANDIDATES_PER_SEED = 2  # candidate rows drawn for each seed that a round keeps
_MIN_SEEDING_ROWS, _SEEDING_ROWS_PER_CENTRE = 2048, 4  # size the sample that those are drawn from


def assign(batch: Batch, centres: Array) -> tuple[Array, Array, Array]:
    """Each row's nearest centre, the squared distance to it, and roughly that to the second nearest."""
    if scipy.sparse.issparse(batch.X):
        return sparse_distances.assign(batch, centres)
    method = kernels.array_api.assign if is_on_device(batch.X) else kernels.lloyd.assign
    return method(batch.X, centres)


def labels_of(batch: Batch, centres: Array) -> Array:
    """Each row's centre. A labelled row keeps the centre of its label."""
    if isinstance(batch.X, np.ndarray) and batch.labels is None:
        return kernels.lloyd.labels_of(batch.X, centres)
    return assign_known(batch, centres)[0]


def resident(batch: Batch) -> "kernels.device_rows.DeviceRows":
    """The batch's rows, prepared for passes on their device and cached."""
    return cached(batch, "resident", lambda batch: kernels.device_rows.DeviceRows(batch.X))


def assign_known(batch: Batch, centres: Array) -> tuple[Array, Array]:
    """Each row's centre and its squared distance. A labelled row keeps the centre of its label."""
    X, known = batch.X, batch.labels
    if is_on_device(X):
        return resident(batch).nearest(centres, known)
    if known is None:
        return assign(batch, centres)[:2]
    distances = squared_distances(X, centres)
    labels = np.where(known >= 0, known, distances.argmin(axis=1)).astype(np.int32)
    return labels, distances[np.arange(len(labels)), labels]


def squared_distances(X: Any, centres: Array) -> Array:
    """The (n, k) squared distances from rows to centres, over each row's observed cells."""
    if not scipy.sparse.issparse(X):
        return (kernels.array_api.distances if is_on_device(X) else kernels.lloyd.distances)(
            X, centres
        )
    return sparse_distances.squared_distances(X, centres).T


def sums_by_label(X: Any, weights: Array, labels: Array, k: int) -> Array:
    """The (k, d) weighted sums of the rows with each label. No cell may be missing."""
    members = scipy.sparse.csr_array((weights, (labels, np.arange(len(labels)))), (k, len(labels)))
    return dense(members @ X)


def dense(rows: Any) -> Array:
    return np.array(rows.toarray() if scipy.sparse.issparse(rows) else rows, np.float64, order="C")


def unit_rows(X: Any) -> Any:
    """Scale each row to length 1, ignoring missing cells. A row of zeros stays as it is."""
    if is_on_device(X):
        return kernels.array_api.unit_rows(X)
    if scipy.sparse.issparse(X):
        lengths = np.sqrt(X.astype(np.float64).power(2).sum(axis=1))
        X = X.copy()
        X.data /= np.where(lengths > 0, lengths, 1).repeat(np.diff(X.indptr))
        return X
    observed = np.nan_to_num(X) if np.isnan(X.max()) else X
    lengths = np.sqrt(np.einsum("ia,ia->i", observed, observed, dtype=np.float64))
    return read_only(np.divide(X, np.where(lengths > 0, lengths, 1)[:, None], dtype=X.dtype))


def fill_with_means(X: Any) -> Any:
    """Fill missing cells with their columns' means. Only seeding does this; the fit never fills a cell."""
    if scipy.sparse.issparse(X) or not np.isnan(X.max()):
        return X
    missing = np.isnan(X)
    means = np.nansum(X, axis=0) / np.maximum((~missing).sum(axis=0), 1)
    return read_only(np.where(missing, means.astype(X.dtype), X))


def random_rows(batch: Batch, k: int, rng: np.random.Generator) -> Array:
    probabilities = batch.weights / batch.weights.sum()
    return dense(
        fill_with_means(batch.X)[rng.choice(len(batch), k, replace=k > len(batch), p=probabilities)]
    )


def seed(batch: Batch, k: int, rng: np.random.Generator) -> Array:
    """Choose k starting centres by greedy k-means++."""
    X = fill_with_means(batch.X)
    weights = batch.weights
    cumulative = weights.cumsum()
    chosen = [int(np.searchsorted(cumulative, rng.random() * cumulative[-1]))]
    closest = assign(Batch(X, weights), dense(X[chosen]))[1]
    draws = rng.random((k - 1, 2 + int(math.log(k))))
    if scipy.sparse.issparse(X):
        for fractions in draws:
            cumulative = (weights * closest).cumsum()
            rows = np.searchsorted(cumulative, fractions * cumulative[-1])
            trials = np.minimum(squared_distances(X, dense(X[rows])), closest[:, None])
            best = (weights @ trials).argmin()
            closest = trials[:, best]
            chosen = [*chosen, int(rows[best])]
    else:
        step = math.ceil(_SEEDING_CELLS / (X.size * draws.shape[1] + 1))
        for first in range(0, k - 1, step):
            chosen += kernels.seeding.add_seeds(
                X, weights, draws[first : first + step], closest
            ).tolist()
    return dense(X[chosen])


def _assign_on_threads(X: Array, centres: Array) -> tuple[Array, Array]:
    """Each row's nearest centre and its squared distance, in parts that do not depend on the threads."""
    size = max(_MIN_PART_ROWS, _MIN_PART_WORK // centres.size)
    parts = open_pool().map(
        lambda i: kernels.lloyd.assign(X[i : i + size], centres), range(0, len(X), size)
    )
    labels, squares, _ = map(np.concatenate, zip(*parts, strict=True))
    return labels, squares


def seed_quickly(batch: Batch, k: int, rng: np.random.Generator) -> Array:
    """Choose k starting centres, by `seed` where that is cheap.

    Otherwise each round draws many rows of a sample, and keeps those that lower the inertia most.
    """
    if (
        batch.X.size * (_SPARSE_WORK if scipy.sparse.issparse(batch.X) else 1) * k
        < _MAX_GREEDY_WORK
    ):
        return seed(batch, k, rng)
    batch = sample(batch, max(_MIN_SEEDING_ROWS, _SEEDING_ROWS_PER_CENTRE * k), rng)
    if scipy.sparse.issparse(batch.X):
        return seed(batch, k, rng)
    X = fill_with_means(batch.X)
    weights = batch.weights
    centres = newest = random_rows(batch, 1, rng)
    closest = np.full(len(X), np.inf)
    while len(centres) < k:
        closest = np.minimum(closest, _assign_on_threads(X, newest)[1])
        count = min(len(centres), k - len(centres))
        cumulative = (weights * closest).cumsum()
        candidates = dense(
            X[
                np.searchsorted(
                    cumulative, rng.random(_CANDIDATES_PER_SEED * count) * cumulative[-1]
                )
            ]
        )
        labels, squares = _assign_on_threads(X, candidates)
        gains = np.bincount(labels, weights * np.maximum(closest - squares, 0), len(candidates))
        newest = candidates[np.argsort(-gains)[:count]]
        centres = np.vstack([centres, newest])
    return centres


def is_small(n: int, d: int, k: int) -> bool:
    """Whether `cluster` searches n rows sooner than the engine does."""
    return n * (d + 4) * k < (_MAX_WORK_OF_FEW if k <= _FEW_CENTRES else _MAX_SMALL_WORK)


def cluster(
    X: Array, weights: Array, k: int, rng: np.random.Generator, *, swaps: bool, n_runs: int = 1
) -> tuple[Array, Array, float]:
    """Run whole k-means searches in one kernel each, and return the best one's centres, labels and inertia.

    The rows must be complete. With `swaps`, single rows are also moved between clusters that have few rows.
    """
    draws = rng.random((n_runs, k, 2 + int(math.log(k))))
    transfers = swaps and len(X) / k <= _ROWS_PER_COLUMN * X.shape[1]
    return kernels.small_kmeans.cluster(
        X, weights, k, draws, _SWAP_PATIENCE if swaps else 0, transfers=transfers
    )
