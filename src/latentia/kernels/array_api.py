"""Plain versions of the k-means and Gaussian passes, on the array API, for rows on a device.

X stays where it is, and arithmetic is float64. NaN is a missing cell. Parameters are NumPy arrays,
which are copied to the device once for a call; rows are then taken in chunks that bound the working
arrays. Sums are copied to the host once, and results for each row stay on the device.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from latentia.data.devices import namespace, on_device_of, take, to_host
from latentia.data.types import Array
from latentia.kernels.constants import Moments

_NUMBERS = 2**24  # limit on the size of a working array: 128 MiB


def _chunks(X: Any, width: int) -> Iterator[tuple[slice, Any]]:
    """Yield (slice, float64 rows) for each chunk, where a row needs `width` working numbers."""
    xp = namespace(X)
    n = X.shape[0]
    step = max(1, _NUMBERS // max(1, width))
    for first in range(0, n, step):
        rows = slice(first, min(first + step, n))
        yield rows, xp.astype(take(X, rows), xp.float64, copy=False)


def _split_missing(cells: Any) -> tuple[Any, Any]:
    """The cells with 0 in place of NaN, and a mask that is 1 where a cell is observed."""
    xp = namespace(cells)
    missing = xp.isnan(cells)
    return xp.where(missing, 0.0, cells), xp.astype(~missing, cells.dtype)


def _weighted(values: Any, weights: Any, rows: slice) -> Any:
    """The values times the rows' weights, along the last axis. None stands for weights of 1."""
    return values if weights is None else values * weights[rows]


def _total(sums: list[Any], parts: Any) -> list[Any]:
    return [a + b for a, b in zip(sums, parts, strict=True)] if sums else list(parts)


def fetch_all(*arrays: Any) -> list[Array]:
    """The arrays in float64 on the host, fetched by a single copy."""
    xp = namespace(arrays[0])
    flat = to_host(
        xp.concat([xp.reshape(xp.astype(array, xp.float64, copy=False), (-1,)) for array in arrays])
    )
    parts = np.split(flat, np.cumsum([math.prod(array.shape) for array in arrays[:-1]], dtype=int))
    return [part.reshape(tuple(array.shape)) for part, array in zip(parts, arrays, strict=True)]


def has_missing(X: Any) -> bool:
    xp = namespace(X)
    return bool(X.shape[1] and xp.isnan(xp.max(X)))


def describe(X: Any, weights: Array, origin: Array) -> Array:
    """The statistics of `column_statistics.describe`, with a lane for each chunk."""
    xp = namespace(X)
    centre = on_device_of(origin, X)
    row_weights = on_device_of(weights, X)
    lanes = []
    for rows, chunk in _chunks(X, X.shape[1]):
        cells, observed = _split_missing(chunk - centre)
        low = xp.min(xp.where(observed > 0, cells, math.inf), axis=0)
        high = xp.max(xp.where(observed > 0, cells, -math.inf), axis=0)
        lanes.append(
            xp.stack(
                [
                    *(
                        row_weights[rows] @ part
                        for part in (observed, 1 - observed, cells, cells**2)
                    ),
                    low,
                    high,
                ]
            )
        )
    return to_host(xp.stack(lanes, axis=2))


def mapped(X: Any, function: Callable[[Any], Any]) -> Any:
    """Apply a function to chunks of rows in float64, and return the result in the type of X."""
    xp = namespace(X)
    return xp.concat([xp.astype(function(chunk), X.dtype) for _, chunk in _chunks(X, X.shape[1])])


def unit_rows(X: Any) -> Any:
    """The rows scaled to length 1. A row of zeros stays as it is."""

    def normalize(cells: Any) -> Any:
        lengths = xp.linalg.vector_norm(_split_missing(cells)[0], axis=1, keepdims=True)
        return cells / xp.where(lengths > 0, lengths, 1.0)

    xp = namespace(X)
    return mapped(X, normalize)


def _distance_tables(X: Any, missing: bool, centres: Array) -> Iterator[Any]:
    """Each chunk's squared distances, expanded about the centres' mean so that they do not cancel."""
    xp = namespace(X)
    mean = centres.mean(axis=0)
    origin = on_device_of(mean, X)
    shifted = on_device_of((centres - mean).T, X)
    squares = shifted**2
    for _, chunk in _chunks(X, len(centres) + X.shape[1]):
        cells, observed = _split_missing(chunk - origin)
        norms = observed @ squares if missing else xp.sum(squares, axis=0)
        yield xp.clip(xp.sum(cells**2, axis=1, keepdims=True) + norms - 2 * (cells @ shifted), 0.0)


def distances(X: Any, centres: Array) -> Array:
    """The (n, k) squared distances to the centres, like `lloyd.distances`."""
    return np.concatenate(
        [to_host(table) for table in _distance_tables(X, has_missing(X), centres)]
    )


def labels_of(X: Any, missing: bool, centres: Array) -> Any:
    xp = namespace(X)
    return xp.concat([xp.argmin(table, axis=1) for table in _distance_tables(X, missing, centres)])


def squares_of(X: Any, centres: Array, labels: Any) -> Any:
    """Each row's squared distance to its own centre."""
    xp = namespace(X)
    device_centres = on_device_of(centres, X)
    offsets = (
        chunk - xp.take(device_centres, labels[rows], axis=0)
        for rows, chunk in _chunks(X, X.shape[1])
    )
    return xp.concat([xp.sum(_split_missing(part)[0] ** 2, axis=1) for part in offsets])


def assign(X: Any, centres: Array) -> tuple[Array, Array, Array]:
    """Each row's nearest centre and its squared distances to the two nearest, like `lloyd.assign`."""
    xp = namespace(X)
    numbers = on_device_of(np.arange(len(centres)), X)
    labels = []
    seconds = []
    for table in _distance_tables(X, has_missing(X), centres):
        labels.append(xp.argmin(table, axis=1))
        seconds.append(xp.min(xp.where(labels[-1][:, None] == numbers, math.inf, table), axis=1))
    all_labels = xp.concat(labels)
    results = fetch_all(all_labels, squares_of(X, centres, all_labels), xp.concat(seconds))
    return results[0].astype(np.int32), results[1], results[2]


def cluster_sums(X: Any, weights: Any, labels: Any, centres: Array) -> Any:
    """Each cluster's first moments, missing weight in each column, weight and inertia."""
    xp = namespace(X)
    sums = 0.0
    device_centres = on_device_of(centres, X)
    numbers = on_device_of(np.arange(len(centres))[:, None], X)
    for rows, chunk in _chunks(X, len(centres) + 2 * X.shape[1]):
        offsets, observed = _split_missing(chunk - xp.take(device_centres, labels[rows], axis=0))
        squares = xp.sum(offsets**2, axis=1, keepdims=True)
        members = _weighted(xp.astype(numbers == labels[rows], xp.float64), weights, rows)
        sums = sums + members @ xp.concat(
            [offsets, 1 - observed, xp.ones_like(squares), squares], axis=1
        )
    return sums


class _Gaussians:
    """The components on the device. A chunk's arrays are (k, rows, ...)."""

    def __init__(self, X: Any, means: Array, whiten: Array, missing: bool) -> None:
        self.xp = namespace(X)
        self.X = X
        self.missing = missing
        self.is_diagonal = whiten.ndim == 2
        self.means = on_device_of(means[:, None], X)
        self.whiten = on_device_of(whiten[:, None] if self.is_diagonal else whiten.mT, X)
        self.width = means.size * (means.shape[1] if missing and not self.is_diagonal else 1)
        if missing and not self.is_diagonal:
            self.precisions = on_device_of(whiten.mT @ whiten, X)
            self.identity = on_device_of(np.eye(means.shape[1]), X)

    def imputed(self) -> Iterator[tuple[slice, Any, Any, Any]]:
        """Yield, for each chunk, its slice and three results of conditioning on the observed cells.

        They are the rows less the means, with missing cells at their expected values; the covariances
        of those cells; and the term that turns the completed row's log density into the marginal one.
        """
        xp = self.xp
        for rows, chunk in _chunks(self.X, self.width):
            if not self.missing:
                yield rows, chunk - self.means, None, 0.0
                continue
            is_missing = 1 - _split_missing(chunk)[1]
            offsets = _split_missing(chunk - self.means)[0]
            constant = xp.sum(is_missing, axis=1) * math.log(2 * math.pi) / 2
            if self.is_diagonal:
                yield (
                    rows,
                    offsets,
                    is_missing / self.whiten**2,
                    constant - xp.log(self.whiten[:, 0, :]) @ is_missing.T,
                )
                continue
            pairs = is_missing[:, :, None] * is_missing[:, None, :]
            padded = (
                self.precisions[:, None, :, :] * pairs
                + (1 - is_missing)[:, :, None] * self.identity
            )
            covariances = xp.linalg.inv(padded) * pairs
            offsets = offsets - (covariances @ (offsets @ self.precisions)[..., None])[..., 0]
            yield rows, offsets, covariances, constant - xp.linalg.slogdet(padded)[1] / 2

    def joint(self, offsets: Any, constants: Any) -> Any:
        whitened = offsets * self.whiten if self.is_diagonal else offsets @ self.whiten
        return constants - self.xp.sum(whitened**2, axis=2) / 2

    def moments(self, offsets: Any, covariances: Any, table: Any) -> list[Any]:
        xp = self.xp
        weighted = offsets * table[:, :, None]
        second = xp.sum(weighted * offsets, axis=1) if self.is_diagonal else weighted.mT @ offsets
        if covariances is not None:
            second = second + xp.reshape(
                table[:, None, :] @ xp.reshape(covariances, (*table.shape, -1)), second.shape
            )
        return [xp.sum(table, axis=1), xp.sum(weighted, axis=1), second]


def normalized(joint: Any) -> tuple[Any, Any]:
    """The posteriors and the log-likelihoods, from (k, rows) log joints."""
    xp = namespace(joint)
    top = xp.max(joint, axis=0)
    shares = xp.exp(joint - top)
    mass = xp.sum(shares, axis=0)
    return shares / mass, top + xp.log(mass)


def log_joints(
    X: Any, missing: bool, means: Array, whiten: Array, constants: Array
) -> Iterator[Any]:
    """The (k, rows) log joints of each chunk. `constants` are their values at the means."""
    gaussians = _Gaussians(X, means, whiten, missing)
    peaks = on_device_of(constants[:, None], X)
    return (
        gaussians.joint(offsets, peaks + correction)
        for _, offsets, _, correction in gaussians.imputed()
    )


def weighted_moments(X: Any, missing: bool, table: Array, means: Array, whiten: Array) -> Moments:
    """The moments under a (k, n) table of weights, like `gaussian.weighted_moments`."""
    gaussians = _Gaussians(X, means, whiten, missing)
    weights = on_device_of(table, X)
    sums = list[Any]()
    for rows, offsets, covariances, _ in gaussians.imputed():
        sums = _total(sums, gaussians.moments(offsets, covariances, weights[:, rows]))
    mass, first, second = fetch_all(*sums)
    return mass, first, second


def mixture_pass(
    X: Any, missing: bool, weights: Any, means: Array, whiten: Array, constants: Array
) -> tuple[Moments, float]:
    """The moments and log-likelihood of a whole E-step, like `gaussian.mixture_pass`."""
    gaussians = _Gaussians(X, means, whiten, missing)
    peaks = on_device_of(constants[:, None], X)
    sums = list[Any]()
    for rows, offsets, covariances, correction in gaussians.imputed():
        table, scores = normalized(gaussians.joint(offsets, peaks + correction))
        objective = gaussians.xp.sum(_weighted(scores, weights, rows))
        sums = _total(
            sums,
            [*gaussians.moments(offsets, covariances, _weighted(table, weights, rows)), objective],
        )
    mass, first, second, objective = fetch_all(*sums)
    return (mass, first, second), float(objective)
