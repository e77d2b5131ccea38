"""Columns that predict and are not modelled: a design matrix, and Newton steps on it."""

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy

from latentia import kernels
from latentia.data.batch import Batch
from latentia.data.schema import Column
from latentia.data.types import Array
from latentia.engine.executor import Executor

MAX_TERMS = 2000  # a Newton step costs the cube of this
LONGEST_STEP = 8.0  # in a coefficient of the matrix; a quadratic is no guide beyond
_EXPLAINED = 1e-12  # of a term's variance: with less left over by earlier terms, it is collinear
_FLAT = 0.02  # information under which a direction is unbounded: its error is 7 in the link
_NAMED = 0.3  # of the largest part in such a direction: a term with less is not its cause
_NARROW = 16  # terms
_SPARSE = 40, 8  # terms, and terms for each column, from which a row is mostly zeros


class Matrix(NamedTuple):
    """Rows of terms, as `cells @ turn`. Many levels make the cells sparse, so the product is not made."""

    cells: Any
    turn: Array | None = None

    def times(self, coefficients: Array) -> Array:
        """(k, n), from (k, terms)."""
        if self.turn is None:
            return np.asarray(coefficients @ self.cells.T)
        return np.ascontiguousarray((self.cells @ (self.turn @ coefficients.T)).T)

    def sums(self, weights: Array) -> Array:
        found = weights @ self.cells
        return np.asarray(found if self.turn is None else found @ self.turn)

    def products(self, weights: Array) -> Array:
        if self.turn is None:
            return np.asarray((self.cells.T * weights) @ self.cells)
        return np.asarray(self.turn.T @ (((self.cells.T * weights) @ self.cells) @ self.turn))

    def each_products(self, weights: Array) -> Array:
        """The same for each line of weights."""
        if self.turn is None and self.cells.shape[1] <= _NARROW:
            return kernels.design_products.weighted_products(
                *map(np.ascontiguousarray, (self.cells.T, weights))
            )
        return np.stack([self.products(line) for line in weights])

    def squared_lengths(self) -> Array:
        if self.turn is None:
            return np.asarray((self.cells**2).sum(axis=1))
        places, values = (
            part.reshape(self.cells.shape[0], -1) for part in (self.cells.indices, self.cells.data)
        )
        inner = self.turn @ self.turn.T
        return np.asarray(
            sum(
                own * (inner[at[:, None], places] * values).sum(axis=1)
                for at, own in zip(places.T, values.T, strict=True)
            )
        )


class Design(NamedTuple):
    """Terms are the numbers, and every level of a category but its first.

    The matrix has the `kept` terms, centred and turned by `basis`, and then a column of ones. One
    unit of any of its coefficients moves the link by about 1 in the rows that it bears on, however
    correlated the terms or rare a level. So one limit on steps, and one on flatness, suit all.
    """

    columns: Array  # of X, for each term
    levels: Array  # the level's code, or -1 for a number
    names: tuple[str, ...]
    kept: Array
    centre: Array
    basis: Array  # (kept, kept)

    @classmethod
    def plain(cls, columns: Sequence[Column], used: Array) -> "Design":
        """The terms as they are."""
        where, codes, names = _terms(columns, used)
        return cls(where, codes, names, np.arange(n := len(names)), np.zeros(n), np.eye(n))

    @classmethod
    def learn(
        cls, executor: Executor, columns: Sequence[Column], used: Array, means: Array
    ) -> "Design":
        """`used` are the predictors among `columns`, and `means` those of all the columns."""
        raw = cls.plain(columns, used)
        raw = raw._replace(centre=(origin := np.where(raw.levels < 0, means[raw.columns], 0.0)))

        def products(batch: Batch) -> Array:
            if not raw.is_sparse:
                terms = np.column_stack([raw.centred(batch.X), np.ones(len(batch))])
                return Matrix(terms).products(batch.weights)
            cells = raw.sparse(batch.X)
            return np.asarray(((cells.T * batch.weights) @ cells).toarray())

        sums = executor.total(products) / executor.weight
        shift = sums[-1, :-1]
        moments = sums[:-1, :-1]
        kept, basis = _orthonormal(moments - np.outer(shift, shift), np.diag(moments))
        white = raw._replace(kept=kept, centre=(origin + shift)[kept], basis=basis)

        def leverages(batch: Batch) -> Array:
            terms = white.rows(batch.X)
            return terms.products(batch.weights * (terms.squared_lengths() - 1))[:-1, :-1]

        reach, axes = np.linalg.eigh(executor.total(leverages) / executor.weight)
        return white._replace(basis=basis @ (axes / np.sqrt(np.maximum(reach, 1.0))) @ axes.T)

    @property
    def is_sparse(self) -> bool:
        return len(self.kept) >= max(_SPARSE[0], _SPARSE[1] * len(set(self.columns.tolist())))

    @property
    def width(self) -> int:
        return len(self.kept) + 1

    @property
    def dropped(self) -> Array:
        """The terms that are constant, or collinear with earlier ones."""
        return np.setdiff1d(np.arange(len(self.names)), self.kept)

    @property
    def collinear(self) -> list[str]:
        return [self.names[t] for t in self.dropped]

    def centred(self, X: Array) -> Array:
        cells = X[:, self.columns[self.kept]]
        codes = self.levels[self.kept]
        return np.asarray(np.where(codes < 0, cells, cells == codes) - self.centre)

    def matrix(self, X: Array) -> Array:
        """Each term's values are adjacent in memory."""
        terms = np.ones((self.width, len(X)))
        terms[:-1] = self.basis.T @ self.centred(X).T
        return terms.T

    def sparse(self, X: Array) -> Any:
        """The kept terms with only the numbers centred, and ones. Each row has an entry for each column."""
        columns, codes = self.columns[self.kept], self.levels[self.kept]
        used = np.unique(columns)
        places = np.full((len(X), len(used) + 1), len(columns))
        values = np.ones((len(X), len(used) + 1))
        for b, a in enumerate(used):
            own = np.flatnonzero(columns == a)
            if codes[own[0]] < 0:
                places[:, b] = own[0]
                values[:, b] = X[:, a] - self.centre[own[0]]
            else:
                places[:, b] = own[np.minimum(np.searchsorted(codes[own], X[:, a]), len(own) - 1)]
                values[:, b] = codes[places[:, b]] == X[:, a]
        starts = np.arange(0, places.size + 1, places.shape[1])
        return scipy.sparse.csr_array(
            (values.ravel(), places.ravel(), starts), (len(X), self.width)
        )

    def rows(self, X: Array) -> Matrix:
        """The same as `matrix`."""
        if not self.is_sparse:
            return Matrix(self.matrix(X))
        return Matrix(self.sparse(X), self.turn())

    def turn(self) -> Array:
        """From the terms of `sparse` to those of `matrix`."""
        turn = np.eye(self.width)
        turn[:-1, :-1] = self.basis
        turn[-1, :-1] = -np.where(self.levels[self.kept] < 0, 0.0, self.centre) @ self.basis
        return turn

    def export(self, coefficients: Array) -> tuple[Array, Array]:
        """Slopes for every term, 0 for a collinear one, and intercepts, in the user's units."""
        slopes = np.zeros((len(coefficients), len(self.names)))
        slopes[:, self.kept] = coefficients[:, :-1] @ self.basis.T
        return slopes, coefficients[:, -1] - slopes[:, self.kept] @ self.centre

    def restore(self, slopes: Array, intercepts: Array) -> Array:
        kept = slopes[:, self.kept]
        units = np.abs(self.basis).max(axis=1, initial=0.0)
        turned = np.linalg.solve(self.basis / units[:, None], (kept / units).T).T
        return np.column_stack([turned, intercepts + kept @ self.centre])

    def functionals(self, columns: Array) -> Array:
        """Lines that turn coefficients into these columns' slopes; for column -1, into the intercept."""
        slopes, intercepts = self.export(np.eye(self.width))
        own = slopes.T[self.kept[np.isin(self.columns[self.kept], columns)]]
        return np.vstack([own, *[intercepts] * (-1 in columns)])

    def separating(self, information: Array) -> list[str]:
        """The terms along which the likelihood only flattens out, with no maximum.

        `information` is that of one or more lines of coefficients, end to end.
        """
        values, vectors = np.linalg.eigh(information)
        flat = vectors[:, values < _FLAT].T.reshape(-1, self.width)
        units = np.linalg.norm(self.basis, axis=1)
        parts = np.linalg.norm(flat[:, :-1] @ self.basis.T, axis=0) / units
        terms = [self.names[t] for t in self.kept[parts > _NAMED * parts.max(initial=0.1)]]
        return terms or (["the intercept"] if flat.size else [])


def _terms(columns: Sequence[Column], used: Array) -> tuple[Array, Array, tuple[str, ...]]:
    """Each term's column, level and name."""
    where, codes, names = [], [], []
    for a in used.tolist():
        name, levels = columns[a]
        for code in range(1, len(levels)) if levels else [-1]:
            where.append(a)
            codes.append(code)
            names.append(f"{name} = {levels[code]}" if levels else name)
    if len(names) > MAX_TERMS:
        widest = columns[max(set(where), key=where.count)].name
        raise ValueError(
            f"the predictors make {len(names):,} terms, and the limit is {MAX_TERMS:,}; "
            f'column "{widest}" makes the most'
        )
    return np.array(where, np.intp), np.array(codes, np.intp), tuple(names)


def _orthonormal(covariance: Array, squares: Array) -> tuple[Array, Array]:
    """Gram-Schmidt in order: the terms that add something, and the basis that whitens them.

    `squares` are the mean squares that the variances came from, and so the size of their rounding.
    """
    with contextlib.suppress(np.linalg.LinAlgError):  # it is Cholesky's, if every term stays
        basis = np.triu(np.linalg.inv(np.linalg.cholesky(covariance)).T)
        if (_EXPLAINED * (squares @ basis**2) < 1).all():
            return np.arange(len(basis)), basis
    basis = np.zeros(covariance.shape)
    kept = list[int]()
    for t in range(len(covariance)):
        earlier = basis[:t, :t]
        overlaps = covariance[t, :t] @ earlier
        direction = np.append(-earlier @ overlaps, 1.0)
        left = covariance[t, t] - overlaps @ overlaps
        if left > _EXPLAINED * (direction**2 @ squares[: t + 1]):
            basis[: t + 1, t] = direction / np.sqrt(left)
            kept.append(t)
    return np.array(kept, np.intp), basis[np.ix_(kept, kept)]


def newton_direction(information: Array, gradient: Array, longest: float) -> Array:
    """The Newton step for (..., p, p) and (..., p), kept finite where the information is singular."""
    ridge = 1e-12 * np.abs(np.einsum("...aa->...", information)) + 1e-200
    firm = information + ridge[..., None, None] * np.eye(gradient.shape[-1])
    return shortened(np.linalg.solve(firm, gradient[..., None])[..., 0], longest)


def shortened(step: Array, longest: float) -> Array:
    return np.asarray(step / np.maximum(1.0, np.abs(step).max(axis=-1, keepdims=True) / longest))
