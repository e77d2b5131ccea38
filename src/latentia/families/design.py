"""Columns that predict and are not modelled: a design matrix, and Newton steps on it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from latentia.data.batch import Batch
from latentia.data.schema import Column
from latentia.data.types import Array
from latentia.engine.executor import Executor

MAX_TERMS = 2000  # times the components: a Newton step costs the cube of this
_EXPLAINED = 1e-10  # of a term's variance: with less left over by earlier terms, it is collinear
LONGEST_STEP = 8.0  # in a standardized coefficient; a quadratic is no guide beyond
_FLAT = 0.03  # information under which a direction is unbounded: its error is 6 deviations


class Design(NamedTuple):
    """Terms are the numbers, and every level of a category but its first.

    The matrix has the `kept` terms, standardized, and then a column of ones.
    """

    columns: Array  # of X, for each term
    levels: Array  # the level's code, or -1 for a number
    names: tuple[str, ...]
    kept: Array
    centre: Array
    scale: Array

    @classmethod
    def learn(
        cls, executor: Executor, columns: Sequence[Column], used: Array, means: Array
    ) -> "Design":
        terms: list[tuple[int, int, str]] = []
        for a in used.tolist():
            name, levels = columns[a]
            terms += (
                [(a, i, f"{name} = {level}") for i, level in enumerate(levels) if i]
                if levels
                else [(a, -1, name)]
            )
        if len(terms) > MAX_TERMS:
            raise ValueError(
                f"the predictors make {len(terms):,} terms, and the limit is {MAX_TERMS:,}"
            )
        where, codes = (np.array([term[i] for term in terms], np.intp) for i in (0, 1))
        origin = np.where(codes < 0, means[where], 0.0)
        raw = cls(
            where,
            codes,
            tuple(term[2] for term in terms),
            np.arange(len(terms)),
            origin,
            np.ones(len(terms)),
        )

        def products(batch: Batch) -> Array:
            matrix = raw.matrix(batch.X)
            return np.asarray((matrix.T * batch.weights) @ matrix)

        moments = executor.total(products) / executor.weight
        shift = moments[-1, :-1]
        covariance = moments[:-1, :-1] - np.outer(shift, shift)
        variances = np.diag(covariance)
        varying = np.flatnonzero(variances > _EXPLAINED * np.diag(moments)[:-1])
        scale = np.sqrt(variances[varying])
        correlation = covariance[np.ix_(varying, varying)] / np.outer(scale, scale)
        free = (
            np.diag(np.linalg.cholesky(correlation + _EXPLAINED / 100 * np.eye(len(scale)))) ** 2
            > _EXPLAINED
        )
        return raw._replace(
            kept=varying[free], centre=(origin + shift)[varying[free]], scale=scale[free]
        )

    @property
    def width(self) -> int:
        return len(self.kept) + 1

    @property
    def collinear(self) -> list[str]:
        return [self.names[t] for t in np.setdiff1d(np.arange(len(self.names)), self.kept)]

    def matrix(self, X: Array) -> Array:
        cells, codes = X[:, self.columns[self.kept]], self.levels[self.kept]
        matrix = np.ones((len(X), self.width))
        matrix[:, :-1] = (np.where(codes < 0, cells, cells == codes) - self.centre) / self.scale
        return matrix

    def export(self, coefficients: Array) -> tuple[Array, Array]:
        """Slopes for every term, 0 for a collinear one, and intercepts, in the user's units."""
        slopes = np.zeros((len(coefficients), len(self.names)))
        slopes[:, self.kept] = coefficients[:, :-1] / self.scale
        return slopes, coefficients[:, -1] - slopes[:, self.kept] @ self.centre

    def restore(self, slopes: Array, intercepts: Array) -> Array:
        kept = slopes[:, self.kept]
        return np.column_stack([kept * self.scale, intercepts + kept @ self.centre])

    def separating(self, information: Array) -> list[str]:
        """The terms along which the likelihood only flattens out, with no maximum."""
        values, vectors = np.linalg.eigh(information)
        loads = np.abs(vectors[:, values < _FLAT]).reshape(
            len(values) // self.width, self.width, -1
        )
        loads = loads.max(axis=(0, 2), initial=0.0)
        terms = [self.names[t] for t in self.kept[loads[:-1] > 0.3 * loads[:-1].max(initial=1e-9)]]
        return terms or (["the intercept"] if loads.any() else [])


def newton_direction(information: Array, gradient: Array, longest: float) -> Array:
    """The Newton step for (..., p, p) and (..., p), kept finite where the information is singular."""
    ridge = 1e-12 * np.einsum("...aa->...", information)[..., None, None] + 1e-200
    step = np.linalg.solve(information + ridge * np.eye(gradient.shape[-1]), gradient[..., None])[
        ..., 0
    ]
    return np.asarray(step / np.maximum(1.0, np.abs(step).max(axis=-1, keepdims=True) / longest))
