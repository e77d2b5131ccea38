"""The design matrix of the predictors, and Newton steps on its coefficients."""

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
LONGEST_STEP = 8.0  # in one coefficient; the quadratic model is no guide beyond it
_COLLINEAR = 1e-12  # a term is collinear if earlier ones leave under this share of its variance
_FLAT_INFORMATION = 0.02  # a direction with less information is unbounded: its standard error is 7
_NAMED_SHARE = 0.3  # of the largest term's part in a flat direction; a term with less is not named
_MAX_KERNEL_TERMS = 16  # up to this many terms, a kernel computes the weighted products
_SPARSE_FROM = 40, 8  # terms, and terms for each column, from which a row is mostly zeros


class Matrix(NamedTuple):
    """The design matrix of a batch, held as `cells @ transform`.

    Many levels make the cells sparse, so the product is never formed.
    """

    cells: Any
    transform: Array | None = None

    def times(self, coefficients: Array) -> Array:
        """Return the (k, n) linear predictors of (k, terms) coefficients."""
        if self.transform is None:
            return np.asarray(coefficients @ self.cells.T)
        return np.ascontiguousarray((self.cells @ (self.transform @ coefficients.T)).T)

    def sums(self, weights: Array) -> Array:
        """Return `weights @ matrix`: the weighted sums of the terms."""
        sums = weights @ self.cells
        return np.asarray(sums if self.transform is None else sums @ self.transform)

    def products(self, weights: Array) -> Array:
        """Return `matrix.T @ diag(weights) @ matrix`."""
        if self.transform is None:
            return np.asarray((self.cells.T * weights) @ self.cells)
        return np.asarray(
            self.transform.T @ (((self.cells.T * weights) @ self.cells) @ self.transform)
        )

    def products_by_component(self, weights: Array) -> Array:
        """Return `products` for each row of the (k, n) weights, as (k, terms, terms)."""
        if self.transform is None and self.cells.shape[1] <= _MAX_KERNEL_TERMS:
            return kernels.design_products.weighted_products(
                *map(np.ascontiguousarray, (self.cells.T, weights))
            )
        return np.stack([self.products(row) for row in weights])

    def squared_lengths(self) -> Array:
        if self.transform is None:
            return np.asarray((self.cells**2).sum(axis=1))
        indices, values = (
            part.reshape(self.cells.shape[0], -1) for part in (self.cells.indices, self.cells.data)
        )
        gram = self.transform @ self.transform.T
        return np.asarray(
            sum(
                entries * (gram[terms[:, None], indices] * values).sum(axis=1)
                for terms, entries in zip(indices.T, values.T, strict=True)
            )
        )


class Design(NamedTuple):
    """The terms of a linear predictor, and their transform to a well-conditioned matrix.

    The terms are the numeric columns, and every level of a category but its first.

    The matrix has the `kept` terms, centred and multiplied by `basis`, and then a column of ones. A
    change of 1 in any of its coefficients moves the link by about 1 in the rows that it bears on,
    however correlated the terms or rare a level. So one limit on steps, and one on flatness, suit
    all.
    """

    columns: Array  # each term's column of X
    levels: Array  # the level's code, or -1 for a number
    names: tuple[str, ...]
    kept: Array
    centre: Array
    basis: Array  # (kept, kept)

    @classmethod
    def plain(cls, columns: Sequence[Column], used: Array) -> "Design":
        """Build a design with all the terms, neither centred nor transformed."""
        term_columns, codes, names = _terms(columns, used)
        n = len(names)
        return cls(term_columns, codes, names, np.arange(n), np.zeros(n), np.eye(n))

    @classmethod
    def learn(
        cls, executor: Executor, columns: Sequence[Column], used: Array, means: Array
    ) -> "Design":
        """Build a design whose terms are centred and whitened on the table, without collinear ones.

        `used` are the predictors among `columns`, and `means` are the means of all the columns.
        """
        raw = cls.plain(columns, used)
        origin = np.where(raw.levels < 0, means[raw.columns], 0.0)
        raw = raw._replace(centre=origin)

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
        whitened = raw._replace(kept=kept, centre=(origin + shift)[kept], basis=basis)

        def leverages(batch: Batch) -> Array:
            terms = whitened.rows(batch.X)
            return terms.products(batch.weights * (terms.squared_lengths() - 1))[:-1, :-1]

        mean_leverages, axes = np.linalg.eigh(executor.total(leverages) / executor.weight)
        return whitened._replace(
            basis=basis @ (axes / np.sqrt(np.maximum(mean_leverages, 1.0))) @ axes.T
        )

    @property
    def is_sparse(self) -> bool:
        min_terms, per_column = _SPARSE_FROM
        return len(self.kept) >= max(min_terms, per_column * len(set(self.columns.tolist())))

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
        """Return the dense (n, width) design matrix. Each term's values are adjacent in memory."""
        terms = np.ones((self.width, len(X)))
        terms[:-1] = self.basis.T @ self.centred(X).T
        return terms.T

    def sparse(self, X: Array) -> Any:
        """Return the kept terms and a column of ones as CSR, with only the numbers centred.

        Each row stores one entry for each predictor, and one for the intercept.
        """
        columns, codes = self.columns[self.kept], self.levels[self.kept]
        used = np.unique(columns)
        indices = np.full((len(X), len(used) + 1), len(columns))
        values = np.ones((len(X), len(used) + 1))
        for b, a in enumerate(used):
            terms = np.flatnonzero(columns == a)
            if codes[terms[0]] < 0:
                indices[:, b] = terms[0]
                values[:, b] = X[:, a] - self.centre[terms[0]]
            else:
                indices[:, b] = terms[
                    np.minimum(np.searchsorted(codes[terms], X[:, a]), len(terms) - 1)
                ]
                values[:, b] = codes[indices[:, b]] == X[:, a]
        starts = np.arange(0, indices.size + 1, indices.shape[1])
        return scipy.sparse.csr_array(
            (values.ravel(), indices.ravel(), starts), (len(X), self.width)
        )

    def rows(self, X: Array) -> Matrix:
        """Return the design matrix of X as a `Matrix`, which is sparse if there are many levels."""
        if not self.is_sparse:
            return Matrix(self.matrix(X))
        return Matrix(self.sparse(X), self.sparse_transform())

    def sparse_transform(self) -> Array:
        """Return the matrix that maps the terms of `sparse` to those of `matrix`."""
        transform = np.eye(self.width)
        transform[:-1, :-1] = self.basis
        transform[-1, :-1] = -np.where(self.levels[self.kept] < 0, 0.0, self.centre) @ self.basis
        return transform

    def export(self, coefficients: Array) -> tuple[Array, Array]:
        """Return the slopes of all terms, 0 for a collinear one, and intercepts, in the user's units."""
        slopes = np.zeros((len(coefficients), len(self.names)))
        slopes[:, self.kept] = coefficients[:, :-1] @ self.basis.T
        return slopes, coefficients[:, -1] - slopes[:, self.kept] @ self.centre

    def restore(self, slopes: Array, intercepts: Array) -> Array:
        """Invert `export`: return the coefficients on the design matrix."""
        kept = slopes[:, self.kept]
        scale = np.abs(self.basis).max(axis=1, initial=0.0)
        transformed = np.linalg.solve(self.basis / scale[:, None], (kept / scale).T).T
        return np.column_stack([transformed, intercepts + kept @ self.centre])

    def coefficient_maps(self, columns: Array) -> Array:
        """Return the rows that map coefficients to these columns' slopes. Column -1 is the intercept."""
        slopes, intercepts = self.export(np.eye(self.width))
        slope_rows = slopes.T[self.kept[np.isin(self.columns[self.kept], columns)]]
        return np.vstack([slope_rows, intercepts] if -1 in columns else [slope_rows])

    def separating_terms(self, information: Array) -> list[str]:
        """Name the terms along which the likelihood flattens out with no maximum (separation).

        `information` is the information matrix of one or more coefficient vectors, end to end.
        """
        values, vectors = np.linalg.eigh(information)
        flat = vectors[:, values < _FLAT_INFORMATION].T.reshape(-1, self.width)
        scale = np.linalg.norm(self.basis, axis=1)
        parts = np.linalg.norm(flat[:, :-1] @ self.basis.T, axis=0) / scale
        terms = [self.names[t] for t in self.kept[parts > _NAMED_SHARE * parts.max(initial=0.1)]]
        return terms or (["the intercept"] if flat.size else [])


def _terms(columns: Sequence[Column], used: Array) -> tuple[Array, Array, tuple[str, ...]]:
    """Each term's column, level and name."""
    term_columns, codes, names = [], [], []
    for a in used.tolist():
        name, levels = columns[a]
        for code in range(1, len(levels)) if levels else [-1]:
            term_columns.append(a)
            codes.append(code)
            names.append(f"{name} = {levels[code]}" if levels else name)
    if len(names) > MAX_TERMS:
        widest = columns[max(set(term_columns), key=term_columns.count)].name
        raise ValueError(
            f"the predictors make {len(names):,} terms, and the limit is {MAX_TERMS:,}; "
            f'column "{widest}" makes the most'
        )
    return np.array(term_columns, np.intp), np.array(codes, np.intp), tuple(names)


def _orthonormal(covariance: Array, squares: Array) -> tuple[Array, Array]:
    """Run Gram-Schmidt in order. Return the terms that are not collinear, and their whitening basis.

    `squares` are the mean squares that the variances came from, and so set the size of their
    rounding errors.
    """
    with contextlib.suppress(
        np.linalg.LinAlgError
    ):  # if every term stays, Cholesky gives the basis
        basis = np.triu(np.linalg.inv(np.linalg.cholesky(covariance)).T)
        if (_COLLINEAR * (squares @ basis**2) < 1).all():
            return np.arange(len(basis)), basis
    basis = np.zeros(covariance.shape)
    kept = list[int]()
    for t in range(len(covariance)):
        earlier = basis[:t, :t]
        overlaps = covariance[t, :t] @ earlier
        direction = np.append(-earlier @ overlaps, 1.0)
        residual_variance = covariance[t, t] - overlaps @ overlaps
        if residual_variance > _COLLINEAR * (direction**2 @ squares[: t + 1]):
            basis[: t + 1, t] = direction / np.sqrt(residual_variance)
            kept.append(t)
    return np.array(kept, np.intp), basis[np.ix_(kept, kept)]


def newton_direction(information: Array, gradient: Array, max_step: float) -> Array:
    """Solve for the Newton step from (..., p, p) information and a (..., p) gradient.

    A ridge keeps it finite where the information is singular, and no entry exceeds `max_step`.
    """
    ridge = 1e-12 * np.abs(np.einsum("...aa->...", information)) + 1e-200
    regularized = information + ridge[..., None, None] * np.eye(gradient.shape[-1])
    return shortened(np.linalg.solve(regularized, gradient[..., None])[..., 0], max_step)


def shortened(step: Array, max_step: float) -> Array:
    """Scale down each step along the last axis until no entry exceeds `max_step`."""
    return np.asarray(step / np.maximum(1.0, np.abs(step).max(axis=-1, keepdims=True) / max_step))
