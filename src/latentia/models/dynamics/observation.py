"""How a state space's rows come from its state: y = C x + d + noise, with cells missing one by one."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy

from latentia.data.types import Array

FLOOR = 1e-12  # of a column's variance
_LOG_TWO_PI = np.log(2 * np.pi)


class Rows(NamedTuple):
    cells: Array  # standardized, and 0 where missing
    seen: Array | None  # (n, d), unless all are
    patterns: Array  # the distinct lines of `seen`
    owners: Array  # each row's pattern

    @classmethod
    def of(cls, cells: Array) -> "Rows":
        if not (lacks := np.isnan(cells)).any():
            return cls(cells, None, np.ones((1, cells.shape[1])), np.zeros(len(cells), np.intp))
        bits = np.ascontiguousarray(np.packbits(lacks, axis=1))
        _, firsts, owners = np.unique(bits.view((np.void, bits.shape[1]))[:, 0], True, True)
        return cls(np.where(lacks, 0.0, cells), 1.0 - lacks, 1.0 - lacks[firsts], owners)

    def errors(self, lines: Array, states: Array) -> Array:
        """`lines` is C with d as a last column."""
        errors = states @ lines[:, :-1].T
        errors += lines[:, -1]
        np.subtract(self.cells, errors, out=errors)
        return errors if self.seen is None else np.multiply(errors, self.seen, out=errors)


class Sums(NamedTuple):
    """Expected, and about the present lines. The state has a 1 as its last term."""

    moments: Array  # (d, k + 1, k + 1): of the state, over the rows that count for each column
    products: Array  # (d, k + 1): of the errors and the state
    squares: Array  # of the errors, shaped as the noise

    @property
    def counts(self) -> Array:
        return self.moments[:, -1, -1]


def _moments(means: Array, covariances: Array, weights: Array) -> tuple[Array, Array]:
    """For each line of weights: the states' second moments with a 1, and their covariances' part."""
    n, k = means.shape
    terms = np.column_stack([means, np.ones(len(means))])
    doubts = (weights @ covariances.reshape(n, -1)).reshape(-1, k, k)
    moments = np.stack([weights @ (terms * line[:, None]) for line in terms.T], axis=1)
    moments[:, :k, :k] += doubts
    return moments, doubts


class Diagonal:
    """The noise is (d,) variances. A missing cell plays no part."""

    def count(self, d: int) -> int:
        return d

    def matrix(self, noise: Array) -> Array:
        return np.diag(noise)

    def variances(self, noise: Array) -> Array:
        return noise

    def of_variances(self, variances: Array) -> Array:
        return variances

    def times(self, noise: Array, lines: Array) -> Array:
        return np.asarray(noise[:, None] * lines)

    def information(self, lines: Array, noise: Array, rows: Rows) -> tuple[Array, Array]:
        """Each pattern's precision about the state, and each row's pull on it."""
        scaled = lines[:, :-1] / noise[:, None]
        k = lines.shape[1] - 1
        sums = (
            rows.patterns @ (scaled[:, :, None] * lines[:, None]).reshape(len(lines), -1)
        ).reshape(-1, k, k + 1)
        return np.ascontiguousarray(sums[..., :k]), rows.cells @ scaled - sums[:, :, k].take(
            rows.owners, axis=0
        )

    def misfits(self, errors: Array, noise: Array, rows: Rows) -> Array:
        """Minus twice each row's log density."""
        return np.asarray(
            np.square(errors) @ (1 / noise)
            + (rows.patterns @ (np.log(noise) + _LOG_TWO_PI))[rows.owners]
        )

    def sums(
        self,
        lines: Array,
        noise: Array,
        rows: Rows,
        means: Array,
        covariances: Array,
        weights: Array,
    ) -> Sums:
        moments, doubts = _moments(
            means, covariances, weights[None] if rows.seen is None else rows.seen.T * weights
        )
        errors = rows.errors(lines, means)
        unsure = (doubts @ lines[:, :-1, None])[..., 0]
        products = errors.T @ np.column_stack([means * weights[:, None], weights])
        products[:, :-1] -= unsure
        squares = weights @ np.square(errors, out=errors) + (unsure * lines[:, :-1]).sum(axis=1)
        return Sums(moments + np.zeros((len(lines), 1, 1)), products, squares)

    def left(self, sums: Sums, step: Array) -> Array:
        """The squares after a step in the lines."""
        return np.asarray(
            sums.squares
            - (step * (2 * sums.products - (sums.moments @ step[..., None])[..., 0])).sum(axis=1)
        )

    def best(self, squares: Array, counts: Array, pull: float) -> Array:
        """Under the prior of `log_prior`."""
        more = counts - pull
        root = np.sqrt(more**2 + 4 * pull * np.maximum(squares, 0))
        return np.maximum(
            np.where(
                more > 0,
                2 * squares / (root + np.abs(more) + 1e-300),
                (root - more) / (2 * pull + 1e-300),
            ),
            FLOOR,
        )

    def log_prior(self, noise: Array) -> float:
        """For one row's pull. It keeps a variance from zero, and has no scale that it favours there."""
        return float(np.sum(np.log(noise) - noise) / 2)

    def bound(self, noise: Array, squares: Array, counts: Array) -> float:
        return float(np.sum(counts * np.log(noise) + squares / noise) / -2)

    def to_coordinates(self, noise: Array) -> Array:
        return np.log(noise)

    def from_coordinates(self, vector: Array) -> Array:
        return np.maximum(np.exp(vector), FLOOR)

    def expected(self, errors: Array, noise: Array, rows: Rows) -> Array:
        """The noise of the missing cells, given that of the others."""
        return np.zeros(errors.shape)


class Full(Diagonal):
    """The noise is (d, d). That of a missing cell is a hidden variable."""

    def count(self, d: int) -> int:
        return d * (d + 1) // 2

    def matrix(self, noise: Array) -> Array:
        return noise

    def variances(self, noise: Array) -> Array:
        """Of each column's noise, given the others'."""
        return np.asarray(1 / np.diag(np.linalg.inv(noise)))

    def of_variances(self, variances: Array) -> Array:
        return np.diag(variances)

    def times(self, noise: Array, lines: Array) -> Array:
        return np.asarray(noise @ lines)

    def _patterns(self, noise: Array, rows: Rows) -> Iterator[tuple[Array, Array, float]]:
        """The rows of each, the precision of its cells with zeros for the others, and its log volume."""
        members = np.split(
            rows.owners.argsort(kind="stable"), np.bincount(rows.owners).cumsum()[:-1]
        )
        for own, seen in zip(members, rows.patterns, strict=True):
            padded = noise * (both := np.outer(seen, seen)) + np.diag(1 - seen)
            yield (
                own,
                np.linalg.inv(padded) * both,
                np.linalg.slogdet(padded)[1] + seen.sum() * _LOG_TWO_PI,
            )

    def information(self, lines: Array, noise: Array, rows: Rows) -> tuple[Array, Array]:
        precisions = []
        pulls = np.empty((len(rows.cells), lines.shape[1] - 1))
        for own, precision, _ in self._patterns(noise, rows):
            pulls[own] = (rows.cells[own] - lines[:, -1]) @ (scaled := precision @ lines[:, :-1])
            precisions.append(lines[:, :-1].T @ scaled)
        return np.array(precisions), pulls

    def misfits(self, errors: Array, noise: Array, rows: Rows) -> Array:
        found = np.empty(len(errors))
        for own, precision, volume in self._patterns(noise, rows):
            found[own] = (errors[own] @ precision * errors[own]).sum(axis=1) + volume
        return found

    def sums(
        self,
        lines: Array,
        noise: Array,
        rows: Rows,
        means: Array,
        covariances: Array,
        weights: Array,
    ) -> Sums:
        errors = rows.errors(lines, means)
        terms = np.column_stack([means, np.ones(len(means))])
        products, squares = np.zeros(lines.shape), np.zeros(noise.shape)
        for own, precision, _ in self._patterns(noise, rows):
            doubt = np.tensordot(weights[own], covariances[own], 1)
            fill = noise @ precision
            filled = errors[own] @ fill.T
            reach = fill @ lines[:, :-1]
            products += (filled.T * weights[own]) @ terms[own] - np.pad(
                reach @ doubt, [(0, 0), (0, 1)]
            )
            squares += (filled.T * weights[own]) @ filled + reach @ doubt @ reach.T
            squares += weights[own].sum() * (noise - fill @ noise)
        return Sums(
            _moments(means, covariances, weights[None])[0].repeat(len(lines), axis=0),
            products,
            squares,
        )

    def left(self, sums: Sums, step: Array) -> Array:
        cross = step @ (sums.products - step @ sums.moments[0] / 2).T
        return np.asarray(sums.squares - cross - cross.T)

    def best(self, squares: Array, counts: Array, pull: float) -> Array:
        sizes, axes = np.linalg.eigh(squares)
        return np.asarray((axes * super().best(sizes, counts, pull)) @ axes.T)

    def log_prior(self, noise: Array) -> float:
        return float(np.linalg.slogdet(noise)[1] - np.trace(noise)) / 2

    def bound(self, noise: Array, squares: Array, counts: Array) -> float:
        return (
            float(
                counts[0] * np.linalg.slogdet(noise)[1] + np.trace(np.linalg.solve(noise, squares))
            )
            / -2
        )

    def to_coordinates(self, noise: Array) -> Array:
        """The logarithms of the Cholesky factor's diagonal, and the rest in those units."""
        root = scipy.linalg.cholesky(noise + 1e-3 * FLOOR * np.eye(len(noise)), lower=True)
        return np.concatenate(
            [np.log(np.diag(root)), (root / np.diag(root))[np.tri(len(root), k=-1, dtype=bool)]]
        )

    def from_coordinates(self, vector: Array) -> Array:
        root = np.eye(d := int(np.sqrt(2 * len(vector))))
        root[np.tri(d, k=-1, dtype=bool)] = vector[d:]
        root *= np.maximum(np.exp(vector[:d]), np.sqrt(FLOOR))
        return root @ root.T

    def expected(self, errors: Array, noise: Array, rows: Rows) -> Array:
        found = np.empty(errors.shape)
        for own, precision, _ in self._patterns(noise, rows):
            found[own] = errors[own] @ precision @ noise
        return found
