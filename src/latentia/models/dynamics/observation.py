"""A state space's observation equation, y = C x + d + noise, in which any cell may be missing."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy

from latentia.data.types import Array

FLOOR = 1e-12  # the least noise variance, as a share of a column's variance
_LOG_TWO_PI = np.log(2 * np.pi)


class Rows(NamedTuple):
    """A batch's standardized cells, with their patterns of missing cells."""

    cells: Array  # standardized, and 0 where missing
    observed: Array | None  # (n, d): 1 where a cell is observed; None if all are
    patterns: Array  # the distinct rows of `observed`
    pattern_index: Array  # each row's index into `patterns`

    @classmethod
    def of(cls, cells: Array) -> "Rows":
        if not (missing := np.isnan(cells)).any():
            return cls(cells, None, np.ones((1, cells.shape[1])), np.zeros(len(cells), np.intp))
        bits = np.ascontiguousarray(np.packbits(missing, axis=1))
        _, first_rows, pattern_index = np.unique(
            bits.view((np.void, bits.shape[1]))[:, 0], True, True
        )
        return cls(
            np.where(missing, 0.0, cells), 1.0 - missing, 1.0 - missing[first_rows], pattern_index
        )

    def residuals(self, observation: Array, states: Array) -> Array:
        """The residuals y - C x - d, with 0 where a cell is missing. `observation` is C and then d."""
        residuals = states @ observation[:, :-1].T
        residuals += observation[:, -1]
        np.subtract(self.cells, residuals, out=residuals)
        return (
            residuals
            if self.observed is None
            else np.multiply(residuals, self.observed, out=residuals)
        )


class Sums(NamedTuple):
    """Expected sums for regressing rows on the state, whose last term is a constant 1.

    The residuals are those of the current observation matrix.
    """

    moments: Array  # (d, k + 1, k + 1): the state's, over the rows that count for each column
    products: Array  # (d, k + 1): the residuals times the state
    squares: Array  # the squared residuals, shaped like the noise

    @property
    def counts(self) -> Array:
        return self.moments[:, -1, -1]


def _moments(means: Array, covariances: Array, weights: Array) -> tuple[Array, Array]:
    """The summed second moments of (state, 1), and the summed covariances, for each row of weights."""
    n, k = means.shape
    terms = np.column_stack([means, np.ones(len(means))])
    covariance_sums = (weights @ covariances.reshape(n, -1)).reshape(-1, k, k)
    moments = np.stack([weights @ (terms * term[:, None]) for term in terms.T], axis=1)
    moments[:, :k, :k] += covariance_sums
    return moments, covariance_sums


class Diagonal:
    """Independent observation noise, as (d,) variances. A missing cell plays no part."""

    def n_parameters(self, d: int) -> int:
        return d

    def matrix(self, noise: Array) -> Array:
        return np.diag(noise)

    def variances(self, noise: Array) -> Array:
        return noise

    def of_variances(self, variances: Array) -> Array:
        return variances

    def times(self, noise: Array, matrix: Array) -> Array:
        """The noise's covariance matrix times `matrix`."""
        return np.asarray(noise[:, None] * matrix)

    def information(self, observation: Array, noise: Array, rows: Rows) -> tuple[Array, Array]:
        """The information matrix about the state for each pattern, and each row's information vector."""
        scaled = observation[:, :-1] / noise[:, None]
        k = observation.shape[1] - 1
        sums = (
            rows.patterns
            @ (scaled[:, :, None] * observation[:, None]).reshape(len(observation), -1)
        ).reshape(-1, k, k + 1)
        return np.ascontiguousarray(sums[..., :k]), rows.cells @ scaled - sums[:, :, k].take(
            rows.pattern_index, axis=0
        )

    def deviances(self, residuals: Array, noise: Array, rows: Rows) -> Array:
        """Minus twice each row's log density."""
        return np.asarray(
            np.square(residuals) @ (1 / noise)
            + (rows.patterns @ (np.log(noise) + _LOG_TWO_PI))[rows.pattern_index]
        )

    def sums(
        self,
        observation: Array,
        noise: Array,
        rows: Rows,
        means: Array,
        covariances: Array,
        weights: Array,
    ) -> Sums:
        moments, covariance_sums = _moments(
            means,
            covariances,
            weights[None] if rows.observed is None else rows.observed.T * weights,
        )
        residuals = rows.residuals(observation, means)
        correction = (covariance_sums @ observation[:, :-1, None])[..., 0]
        products = residuals.T @ np.column_stack([means * weights[:, None], weights])
        products[:, :-1] -= correction
        squares = weights @ np.square(residuals, out=residuals) + (
            correction * observation[:, :-1]
        ).sum(axis=1)
        return Sums(moments + np.zeros((len(observation), 1, 1)), products, squares)

    def squares_after(self, sums: Sums, step: Array) -> Array:
        """The summed squared residuals after `step` is added to the observation matrix."""
        return np.asarray(
            sums.squares
            - (step * (2 * sums.products - (sums.moments @ step[..., None])[..., 0])).sum(axis=1)
        )

    def m_step(self, squares: Array, counts: Array, prior_weight: float) -> Array:
        """The noise that maximizes the bound plus `prior_weight` times `log_prior`."""
        excess = counts - prior_weight
        root = np.sqrt(excess**2 + 4 * prior_weight * np.maximum(squares, 0))
        return np.maximum(
            np.where(
                excess > 0,
                2 * squares / (root + np.abs(excess) + 1e-300),
                (root - excess) / (2 * prior_weight + 1e-300),
            ),
            FLOOR,
        )

    def log_prior(self, noise: Array) -> float:
        """The log prior for one row. It keeps a variance from zero, and favours no scale near zero."""
        return float(np.sum(np.log(noise) - noise) / 2)

    def bound(self, noise: Array, squares: Array, counts: Array) -> float:
        return float(np.sum(counts * np.log(noise) + squares / noise) / -2)

    def solve(self, noise: Array, matrix: Array) -> Array:
        """The noise's precision matrix times `matrix`."""
        return np.asarray(matrix / noise[:, None])

    def score(
        self, noise: Array, sums: Sums, prior_weight: float, extra: Array | float = 0.0
    ) -> Array:
        """The gradient of the bound plus the prior, in the coordinates. `extra` is one more, in the noise."""
        return np.asarray(
            (sums.squares / noise - sums.counts + prior_weight * (1 - noise)) / 2 + extra * noise
        )

    def to_coordinates(self, noise: Array) -> Array:
        return np.log(noise)

    def from_coordinates(self, vector: Array) -> Array:
        return np.maximum(np.exp(vector), FLOOR)

    def expected(self, residuals: Array, noise: Array, rows: Rows) -> Array:
        """The expected noise of the missing cells, given the residuals of the others."""
        return np.zeros(residuals.shape)


class Full(Diagonal):
    """Correlated observation noise, as a (d, d) covariance. A missing cell's noise is a hidden variable."""

    def n_parameters(self, d: int) -> int:
        return d * (d + 1) // 2

    def matrix(self, noise: Array) -> Array:
        return noise

    def variances(self, noise: Array) -> Array:
        """The variance of each column's noise, given the noise of the other columns."""
        return np.asarray(1 / np.diag(np.linalg.inv(noise)))

    def of_variances(self, variances: Array) -> Array:
        return np.diag(variances)

    def times(self, noise: Array, matrix: Array) -> Array:
        return np.asarray(noise @ matrix)

    def _patterns(self, noise: Array, rows: Rows) -> Iterator[tuple[Array, Array, float]]:
        """Yield each pattern's rows, precision matrix and log determinant of 2 pi times its covariance.

        The precision is that of the observed cells, with zeros for the missing ones.
        """
        by_pattern = np.split(
            rows.pattern_index.argsort(kind="stable"), np.bincount(rows.pattern_index).cumsum()[:-1]
        )
        for members, observed in zip(by_pattern, rows.patterns, strict=True):
            both = np.outer(observed, observed)
            padded = noise * both + np.diag(1 - observed)
            yield (
                members,
                np.linalg.inv(padded) * both,
                np.linalg.slogdet(padded)[1] + observed.sum() * _LOG_TWO_PI,
            )

    def information(self, observation: Array, noise: Array, rows: Rows) -> tuple[Array, Array]:
        precisions = []
        information_vector = np.empty((len(rows.cells), observation.shape[1] - 1))
        for members, precision, _ in self._patterns(noise, rows):
            scaled = precision @ observation[:, :-1]
            information_vector[members] = (rows.cells[members] - observation[:, -1]) @ scaled
            precisions.append(observation[:, :-1].T @ scaled)
        return np.array(precisions), information_vector

    def deviances(self, residuals: Array, noise: Array, rows: Rows) -> Array:
        deviances = np.empty(len(residuals))
        for members, precision, log_determinant in self._patterns(noise, rows):
            deviances[members] = (residuals[members] @ precision * residuals[members]).sum(
                axis=1
            ) + log_determinant
        return deviances

    def sums(
        self,
        observation: Array,
        noise: Array,
        rows: Rows,
        means: Array,
        covariances: Array,
        weights: Array,
    ) -> Sums:
        residuals = rows.residuals(observation, means)
        terms = np.column_stack([means, np.ones(len(means))])
        products, squares = np.zeros(observation.shape), np.zeros(noise.shape)
        for members, precision, _ in self._patterns(noise, rows):
            covariance_sum = np.tensordot(weights[members], covariances[members], 1)
            completion = noise @ precision
            filled = residuals[members] @ completion.T
            loadings = completion @ observation[:, :-1]
            products += (filled.T * weights[members]) @ terms[members] - np.pad(
                loadings @ covariance_sum, [(0, 0), (0, 1)]
            )
            squares += (
                filled.T * weights[members]
            ) @ filled + loadings @ covariance_sum @ loadings.T
            squares += weights[members].sum() * (noise - completion @ noise)
        return Sums(
            _moments(means, covariances, weights[None])[0].repeat(len(observation), axis=0),
            products,
            squares,
        )

    def squares_after(self, sums: Sums, step: Array) -> Array:
        cross = step @ (sums.products - step @ sums.moments[0] / 2).T
        return np.asarray(sums.squares - cross - cross.T)

    def m_step(self, squares: Array, counts: Array, prior_weight: float) -> Array:
        eigenvalues, axes = np.linalg.eigh(squares)
        return np.asarray((axes * super().m_step(eigenvalues, counts, prior_weight)) @ axes.T)

    def log_prior(self, noise: Array) -> float:
        return float(np.linalg.slogdet(noise)[1] - np.trace(noise)) / 2

    def bound(self, noise: Array, squares: Array, counts: Array) -> float:
        return (
            float(
                counts[0] * np.linalg.slogdet(noise)[1] + np.trace(np.linalg.solve(noise, squares))
            )
            / -2
        )

    def solve(self, noise: Array, matrix: Array) -> Array:
        return np.linalg.solve(noise, matrix)

    def score(
        self, noise: Array, sums: Sums, prior_weight: float, extra: Array | float = 0.0
    ) -> Array:
        root = self._root(noise)
        precision = scipy.linalg.cho_solve((root, True), np.eye(len(root)))
        excess = sums.squares - (sums.counts[0] - prior_weight) * noise
        of_root = (
            precision @ excess @ precision - prior_weight * np.eye(len(root)) + 2 * extra
        ) @ root
        below = np.tri(len(root), k=-1, dtype=bool)
        return np.concatenate([(of_root * root).sum(axis=0), (of_root * np.diag(root))[below]])

    def _root(self, noise: Array) -> Array:
        return np.asarray(
            scipy.linalg.cholesky(noise + 1e-3 * FLOOR * np.eye(len(noise)), lower=True)
        )

    def to_coordinates(self, noise: Array) -> Array:
        """The logs of the Cholesky factor's diagonal, then its other entries divided by that diagonal."""
        root = self._root(noise)
        return np.concatenate(
            [np.log(np.diag(root)), (root / np.diag(root))[np.tri(len(root), k=-1, dtype=bool)]]
        )

    def from_coordinates(self, vector: Array) -> Array:
        d = int(np.sqrt(2 * len(vector)))
        root = np.eye(d)
        root[np.tri(d, k=-1, dtype=bool)] = vector[d:]
        root *= np.maximum(np.exp(vector[:d]), np.sqrt(FLOOR))
        return root @ root.T

    def expected(self, residuals: Array, noise: Array, rows: Rows) -> Array:
        expected = np.empty(residuals.shape)
        for members, precision, _ in self._patterns(noise, rows):
            expected[members] = residuals[members] @ precision @ noise
        return expected
