"""Plain twins of the k-means and Gaussian passes, on the array API, for rows on a device.

X stays where it is, and arithmetic is float64. NaN is a missing cell. Parameters are NumPy arrays,
which go up once for a call; rows are then taken in chunks that bound the working arrays. Sums come
down once, and results for each row stay on the device.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from latentia.data.devices import namespace, on_device_of, take, to_host
from latentia.data.types import Array
from latentia.kernels.constants import Moments

_NUMBERS = 2**24  # in a working array: 128 MiB


def _chunks(X: Any, width: int) -> Iterator[tuple[slice, Any]]:
    xp = namespace(X)
    n = X.shape[0]
    step = max(1, _NUMBERS // max(1, width))
    for first in range(0, n, step):
        yield (
            (rows := slice(first, min(first + step, n))),
            xp.astype(take(X, rows), xp.float64, copy=False),
        )


def _split_missing(cells: Any) -> tuple[Any, Any]:
    """The cells with 0 in the missing cells, and 1 where there is a cell."""
    xp = namespace(cells)
    missing = xp.isnan(cells)
    return xp.where(missing, 0.0, cells), xp.astype(~missing, cells.dtype)


def _weighted(values: Any, weights: Any, rows: slice) -> Any:
    """Along the last axis. None stands for weights of 1."""
    return values if weights is None else values * weights[rows]


def _total(sums: list[Any], parts: Any) -> list[Any]:
    return [a + b for a, b in zip(sums, parts, strict=True)] if sums else list(parts)


def fetched(*arrays: Any) -> list[Array]:
    """On the host, by one copy."""
    xp = namespace(arrays[0])
    flat = to_host(
        xp.concat([xp.reshape(xp.astype(own, xp.float64, copy=False), (-1,)) for own in arrays])
    )
    parts = np.split(flat, np.cumsum([math.prod(own.shape) for own in arrays[:-1]], dtype=int))
    return [part.reshape(tuple(own.shape)) for part, own in zip(parts, arrays, strict=True)]


def has_missing(X: Any) -> bool:
    xp = namespace(X)
    return bool(X.shape[1] and xp.isnan(xp.max(X)))


def describe(X: Any, weights: Array, origin: Array) -> Array:
    """As `columns.describe`, with a lane for each chunk."""
    xp = namespace(X)
    centre = on_device_of(origin, X)
    own = on_device_of(weights, X)
    lanes = []
    for rows, chunk in _chunks(X, X.shape[1]):
        cells, seen = _split_missing(chunk - centre)
        low = xp.min(xp.where(seen > 0, cells, math.inf), axis=0)
        high = xp.max(xp.where(seen > 0, cells, -math.inf), axis=0)
        lanes.append(
            xp.stack([*(own[rows] @ part for part in (seen, 1 - seen, cells, cells**2)), low, high])
        )
    return to_host(xp.stack(lanes, axis=2))


def mapped(X: Any, function: Callable[[Any], Any]) -> Any:
    """A function of rows in float64, with the result in the type of X."""
    xp = namespace(X)
    return xp.concat([xp.astype(function(chunk), X.dtype) for _, chunk in _chunks(X, X.shape[1])])


def unit_rows(X: Any) -> Any:
    def unit(cells: Any) -> Any:
        lengths = xp.linalg.vector_norm(_split_missing(cells)[0], axis=1, keepdims=True)
        return cells / xp.where(lengths > 0, lengths, 1.0)

    xp = namespace(X)
    return mapped(X, unit)


def _tables(X: Any, missing: bool, centres: Array) -> Iterator[Any]:
    """Each chunk's squared distances, expanded about the centres' mean so that they do not cancel."""
    xp = namespace(X)
    mean = centres.mean(axis=0)
    origin = on_device_of(mean, X)
    shifted = on_device_of((centres - mean).T, X)
    squares = shifted**2
    for _, chunk in _chunks(X, len(centres) + X.shape[1]):
        cells, seen = _split_missing(chunk - origin)
        norms = seen @ squares if missing else xp.sum(squares, axis=0)
        yield xp.clip(xp.sum(cells**2, axis=1, keepdims=True) + norms - 2 * (cells @ shifted), 0.0)


def distances(X: Any, centres: Array) -> Array:
    """As `lloyd.distances`."""
    return np.concatenate([to_host(table) for table in _tables(X, has_missing(X), centres)])


def labels_of(X: Any, missing: bool, centres: Array) -> Any:
    xp = namespace(X)
    return xp.concat([xp.argmin(table, axis=1) for table in _tables(X, missing, centres)])


def squares_of(X: Any, centres: Array, labels: Any) -> Any:
    """Each row's squared distance to its own centre."""
    xp = namespace(X)
    own = on_device_of(centres, X)
    offsets = (chunk - xp.take(own, labels[rows], axis=0) for rows, chunk in _chunks(X, X.shape[1]))
    return xp.concat([xp.sum(_split_missing(part)[0] ** 2, axis=1) for part in offsets])


def assign(X: Any, centres: Array) -> tuple[Array, Array, Array]:
    """As `lloyd.assign`."""
    xp = namespace(X)
    numbers = on_device_of(np.arange(len(centres)), X)
    labels = []
    seconds = []
    for table in _tables(X, has_missing(X), centres):
        labels.append(xp.argmin(table, axis=1))
        seconds.append(xp.min(xp.where(labels[-1][:, None] == numbers, math.inf, table), axis=1))
    found = fetched(own := xp.concat(labels), squares_of(X, centres, own), xp.concat(seconds))
    return found[0].astype(np.int32), found[1], found[2]


def cluster_sums(X: Any, weights: Any, labels: Any, centres: Array) -> Any:
    """For each cluster: first moments, the weight missing in each column, weight and inertia."""
    xp = namespace(X)
    sums = 0.0
    own = on_device_of(centres, X)
    numbers = on_device_of(np.arange(len(centres))[:, None], X)
    for rows, chunk in _chunks(X, len(centres) + 2 * X.shape[1]):
        offsets, seen = _split_missing(chunk - xp.take(own, labels[rows], axis=0))
        squares = xp.sum(offsets**2, axis=1, keepdims=True)
        members = _weighted(xp.astype(numbers == labels[rows], xp.float64), weights, rows)
        sums = sums + members @ xp.concat(
            [offsets, 1 - seen, xp.ones_like(squares), squares], axis=1
        )
    return sums


class _Gaussians:
    """The components on the device. A chunk's arrays are (k, rows, ...)."""

    def __init__(self, X: Any, means: Array, whiten: Array, missing: bool) -> None:
        self.xp = namespace(X)
        self.X = X
        self.missing = missing
        self.is_diagonal = whiten.ndim == 2
        self.means, self.whiten = (
            on_device_of(means[:, None], X),
            on_device_of(whiten[:, None] if self.is_diagonal else whiten.mT, X),
        )
        self.width = means.size * (means.shape[1] if missing and not self.is_diagonal else 1)
        if missing and not self.is_diagonal:
            self.precisions = on_device_of(whiten.mT @ whiten, X)
            self.identity = on_device_of(np.eye(means.shape[1]), X)

    def completed(self) -> Iterator[tuple[slice, Any, Any, Any]]:
        """Rows less the means, with their missing cells at their expected values; the covariances
        of those cells; and what they take off the log density."""
        xp = self.xp
        for rows, chunk in _chunks(self.X, self.width):
            if not self.missing:
                yield rows, chunk - self.means, None, 0.0
                continue
            unseen = 1 - _split_missing(chunk)[1]
            offsets = _split_missing(chunk - self.means)[0]
            volume = xp.sum(unseen, axis=1) * math.log(2 * math.pi) / 2
            if self.is_diagonal:
                yield (
                    rows,
                    offsets,
                    unseen / self.whiten**2,
                    volume - xp.log(self.whiten[:, 0, :]) @ unseen.T,
                )
                continue
            pairs = unseen[:, :, None] * unseen[:, None, :]
            padded = (
                self.precisions[:, None, :, :] * pairs + (1 - unseen)[:, :, None] * self.identity
            )
            doubts = xp.linalg.inv(padded) * pairs
            offsets = offsets - (doubts @ (offsets @ self.precisions)[..., None])[..., 0]
            yield rows, offsets, doubts, volume - xp.linalg.slogdet(padded)[1] / 2

    def joint(self, offsets: Any, constants: Any) -> Any:
        white = offsets * self.whiten if self.is_diagonal else offsets @ self.whiten
        return constants - self.xp.sum(white**2, axis=2) / 2

    def moments(self, offsets: Any, doubts: Any, table: Any) -> list[Any]:
        xp = self.xp
        weighted = offsets * table[:, :, None]
        second = xp.sum(weighted * offsets, axis=1) if self.is_diagonal else weighted.mT @ offsets
        if doubts is not None:
            second = second + xp.reshape(
                table[:, None, :] @ xp.reshape(doubts, (*table.shape, -1)), second.shape
            )
        return [xp.sum(table, axis=1), xp.sum(weighted, axis=1), second]


def normalized(joint: Any) -> tuple[Any, Any]:
    """The posteriors and the log-likelihoods."""
    xp = namespace(joint)
    shares = xp.exp(joint - (top := xp.max(joint, axis=0)))
    return shares / (mass := xp.sum(shares, axis=0)), top + xp.log(mass)


def log_joints(
    X: Any, missing: bool, means: Array, whiten: Array, constants: Array
) -> Iterator[Any]:
    """(k, rows) log densities for each chunk, if `constants` are those at the means."""
    own = _Gaussians(X, means, whiten, missing)
    peaks = on_device_of(constants[:, None], X)
    return (own.joint(offsets, peaks + taken) for _, offsets, _, taken in own.completed())


def weighted_moments(X: Any, missing: bool, table: Array, means: Array, whiten: Array) -> Moments:
    """As `gaussian.weighted_moments`."""
    own = _Gaussians(X, means, whiten, missing)
    weights = on_device_of(table, X)
    sums = list[Any]()
    for rows, offsets, doubts, _ in own.completed():
        sums = _total(sums, own.moments(offsets, doubts, weights[:, rows]))
    mass, first, second = fetched(*sums)
    return mass, first, second


def mixture_pass(
    X: Any, missing: bool, weights: Any, means: Array, whiten: Array, constants: Array
) -> tuple[Moments, float]:
    """As `gaussian.mixture_pass`."""
    own = _Gaussians(X, means, whiten, missing)
    peaks = on_device_of(constants[:, None], X)
    sums = list[Any]()
    for rows, offsets, doubts, taken in own.completed():
        table, scores = normalized(own.joint(offsets, peaks + taken))
        objective = own.xp.sum(_weighted(scores, weights, rows))
        sums = _total(
            sums, [*own.moments(offsets, doubts, _weighted(table, weights, rows)), objective]
        )
    mass, first, second, objective = fetched(*sums)
    return (mass, first, second), float(objective)
