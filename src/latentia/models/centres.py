"""Rows against centres, whether the rows are dense or sparse."""

import math
from typing import Any

import numpy as np
import scipy

from latentia import kernels
from latentia.data.batch import Batch, cached, read_only, sample
from latentia.data.devices import is_on_device
from latentia.data.types import Array
from latentia.families.features import Features

_SEEDING_CELLS = 3e8  # rows * columns * trials in one call of the kernel, so that Ctrl-C is heard
_ONE_BY_ONE = 2e7  # rows * columns * centres, up to which seeds are chosen singly
_SWAPS = 3  # that fail in a row end the search of a small table
_DRAWS = 2  # for each seed that a round keeps


def assign(X: Any, centres: Array) -> tuple[Array, Array, Array]:
    """Each row's centre, its squared distance, and nearly that to the second nearest."""
    if not scipy.sparse.issparse(X):
        return (kernels.array_api.assign if is_on_device(X) else kernels.lloyd.assign)(X, centres)
    table = squared_distances(X, centres)
    rows = np.arange(X.shape[0])
    labels = table.argmin(axis=1).astype(np.int32)
    nearest = table[rows, labels]
    table[rows, labels] = np.inf
    return labels, nearest, table.min(axis=1)


def resident(batch: Batch) -> "kernels.device_rows.Resident":
    return cached(batch, "resident", lambda batch: kernels.device_rows.Resident(batch.X))


def assign_known(batch: Batch, centres: Array) -> tuple[Array, Array]:
    """Each row's centre and its squared distance, where some rows' centres are known."""
    X, known = batch.X, batch.labels
    if is_on_device(X):
        return resident(batch).nearest(centres, known)
    if known is None:
        return assign(X, centres)[:2]
    table = squared_distances(X, centres)
    labels = np.where(known >= 0, known, table.argmin(axis=1)).astype(np.int32)
    return labels, table[np.arange(len(labels)), labels]


def squared_distances(X: Any, centres: Array) -> Array:
    """(n, k), over the cells that each row has."""
    if not scipy.sparse.issparse(X):
        return (kernels.array_api.distances if is_on_device(X) else kernels.lloyd.distances)(
            X, centres
        )
    table = np.add.outer((centres**2).sum(axis=1), X.astype(np.float64).power(2).sum(axis=1))
    Features.of(X).add_products(-2 * centres, table)
    return np.asarray(np.maximum(table, 0, out=table).T)


def sums_by_label(X: Any, weights: Array, labels: Array, k: int) -> Array:
    """(k, d) weighted sums of complete rows."""
    members = scipy.sparse.csr_array((weights, (labels, np.arange(len(labels)))), (k, len(labels)))
    return dense(members @ X)


def dense(rows: Any) -> Array:
    return np.array(rows.toarray() if scipy.sparse.issparse(rows) else rows, np.float64, order="C")


def unit_rows(X: Any) -> Any:
    """Each row over its length, missing cells aside. A row of zeros stays as it is."""
    if is_on_device(X):
        return kernels.array_api.unit_rows(X)
    if scipy.sparse.issparse(X):
        lengths = np.sqrt(X.astype(np.float64).power(2).sum(axis=1))
        X = X.copy()
        X.data /= np.where(lengths > 0, lengths, 1).repeat(np.diff(X.indptr))
        return X
    seen = np.nan_to_num(X) if np.isnan(X.max()) else X
    lengths = np.sqrt(np.einsum("ia,ia->i", seen, seen, dtype=np.float64))
    return read_only(np.divide(X, np.where(lengths > 0, lengths, 1)[:, None], dtype=X.dtype))


def filled(X: Any) -> Any:
    """Holes at their columns' means. Only seeds are chosen this way; the fit never fills a cell."""
    if scipy.sparse.issparse(X) or not np.isnan(X.max()):
        return X
    missing = np.isnan(X)
    means = np.nansum(X, axis=0) / np.maximum((~missing).sum(axis=0), 1)
    return read_only(np.where(missing, means.astype(X.dtype), X))


def random_rows(batch: Batch, k: int, rng: np.random.Generator) -> Array:
    chances = batch.weights / batch.weights.sum()
    return dense(filled(batch.X)[rng.choice(len(batch), k, replace=k > len(batch), p=chances)])


def seed(batch: Batch, k: int, rng: np.random.Generator) -> Array:
    """Greedy k-means++."""
    X = filled(batch.X)
    weights = batch.weights
    cumulative = weights.cumsum()
    chosen = [int(np.searchsorted(cumulative, rng.random() * cumulative[-1]))]
    closest = assign(X, dense(X[chosen]))[1]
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


def seed_quickly(batch: Batch, k: int, rng: np.random.Generator) -> Array:
    """As `seed` while that is cheap. Otherwise each round draws many rows, and keeps the most useful."""
    if scipy.sparse.issparse(batch.X) or batch.X.size * k < _ONE_BY_ONE:
        return seed(batch, k, rng)
    batch = sample(batch, max(2048, 4 * k), rng)
    X = filled(batch.X)
    weights = batch.weights
    centres = newest = random_rows(batch, 1, rng)
    closest = np.full(len(X), np.inf)
    while len(centres) < k:
        closest = np.minimum(closest, assign(X, newest)[1])
        count = min(len(centres), k - len(centres))
        cumulative = (weights * closest).cumsum()
        drawn = dense(X[np.searchsorted(cumulative, rng.random(_DRAWS * count) * cumulative[-1])])
        labels, squares, _ = assign(X, drawn)
        gains = np.bincount(labels, weights * np.maximum(closest - squares, 0), len(drawn))
        centres = np.vstack([centres, newest := drawn[np.argsort(-gains)[:count]]])
    return centres


def cluster(
    X: Array, weights: Array, k: int, rng: np.random.Generator, *, swaps: bool
) -> tuple[Array, Array, float]:
    """The centres, labels and inertia of a whole search, for complete rows that stay in cache."""
    draws = rng.random(((2 + swaps) * k + _SWAPS, 2 + int(math.log(k))))
    columns = np.array(X.T, np.float64, order="C")
    return kernels.small_kmeans.cluster(columns, np.array(weights), k, draws, _SWAPS * swaps)
