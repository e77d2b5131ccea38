"""Confirmatory factor analysis: correlated factors of variance 1, each with loadings on its own columns."""

from typing import Any

import numpy as np

from latentia.data.batch import Batch
from latentia.data.types import Array
from latentia.families.profile import Profile
from latentia.models.factors import FactorModel, Params, Stats

_RIDGE = 1e-14  # times the rows' weight; lets a column with fewer cells than factors be regressed
_START_LOADING = 0.7  # on a standardized column


class ConfirmatoryModel(FactorModel):
    """A factor model whose (columns, k) `pattern` marks the loadings that are not zero.

    The parameters' `loadings` are those of uncorrelated factors: the pattern's own times `root`.
    """

    def __init__(self, pattern: Array, profile: Profile, **options: Any) -> None:
        super().__init__(pattern.shape[1], profile, **options)
        self.pattern = pattern
        self._below = np.tri(self.k, k=-1, dtype=bool)
        self.n_parameters += int(pattern.sum()) - pattern.size + self.k * (self.k - 1)

    def own_loadings(self, params: Params) -> Array:
        """The loadings of the correlated factors."""
        return np.where(self.pattern, np.linalg.solve(params.root.T, params.loadings.T).T, 0.0)

    def _root_after(self, root: Array, basis: Array) -> Array:
        return _unit_rows(root @ basis)

    def _regression(self, params: Params, stats: Stats) -> Array:
        """Regress each column's residuals on its own factors only."""
        k = self.k
        to_own = np.eye(k + 1)
        to_own[:k, :k] = params.root
        is_free = np.column_stack([self.pattern, np.full(self.d, "mean_" not in self.fixed)])
        moments = to_own @ (stats.factors - stats.missing_factors) @ to_own.T
        diagonal = np.where(is_free, _RIDGE * stats.factors[-1, -1], 1.0)
        moments = moments * is_free[:, None] * is_free[..., None] + diagonal[..., None] * np.eye(
            k + 1
        )
        change = np.linalg.solve(moments, (stats.cross @ to_own.T * is_free)[..., None])[..., 0]
        return np.asarray(change @ to_own)

    def to_coordinates(self, params: Params) -> Array:
        slopes = (params.root / np.diag(params.root)[:, None])[self._below]
        return np.concatenate(
            [params.mean, np.sqrt(params.noise), self.own_loadings(params)[self.pattern], slopes]
        )

    def from_coordinates(self, vector: Array, like: Params) -> Params:
        first, free, slopes = np.split(vector, np.cumsum([2 * self.d, self.pattern.sum()]))
        root, loadings = np.eye(self.k), np.zeros(self.pattern.shape)
        root[self._below] = slopes
        root = _unit_rows(root)
        loadings[self.pattern] = free
        return super().from_coordinates(np.append(first, loadings @ root), like._replace(root=root))

    def score(self, params: Params, stats: Stats) -> Array:
        first, of_loadings = np.split(super().score(params, stats), [2 * self.d])
        of_loadings = of_loadings.reshape(self.pattern.shape)
        root = params.root
        of_root = self.own_loadings(params).T @ of_loadings
        of_slopes = (of_root - root * (of_root * root).sum(axis=1, keepdims=True)) * np.diag(root)[
            :, None
        ]
        return np.concatenate([first, (of_loadings @ root.T)[self.pattern], of_slopes[self._below]])

    def varied_start(self, sample: Batch, rng: np.random.Generator, index: int) -> Params:
        """A start with uncorrelated factors, whose signs follow the first principal axis of their columns."""
        cells = self._standardized(sample)[0] * np.sqrt(sample.weights)[:, None]
        loadings = np.zeros(self.pattern.shape)
        for j, is_own in enumerate(self.pattern.T):
            axis = np.linalg.eigh(cells[:, is_own].T @ cells[:, is_own])[1][:, -1]
            loadings[is_own, j] = np.where(axis * axis[0] < 0, -_START_LOADING, _START_LOADING)
        loadings *= rng.uniform(0.2, 1.3, loadings.shape) if index else 1.0
        loadings /= np.sqrt(np.maximum(self.pattern.sum(axis=1, keepdims=True), 1))
        noise = np.full(self.d, 1 - _START_LOADING**2)
        return self.pin(Params(np.zeros(self.d), loadings, noise, noise, np.eye(self.k)))


def _unit_rows(matrix: Array) -> Array:
    return np.asarray(matrix / np.linalg.norm(matrix, axis=1, keepdims=True))


def count_unidentified(
    loadings: Array, is_free: Array, correlations: Array, are_free: Array, noises: Array
) -> int:
    """How many of a factor model's free parameters its covariance matrix leaves open, at these values.

    They are the loadings that `is_free` marks, the correlations that `are_free` marks, and a noise for each
    column of `noises`, which marks the columns that share it. The count is the nullity of the Jacobian of
    random bilinear forms of the matrix.
    """
    columns, factors = np.nonzero(is_free)
    first, second = np.nonzero(are_free)
    size = len(columns) + len(first) + noises.shape[1]
    u, v = np.random.default_rng(0).standard_normal((2, size + 10, len(loadings)))
    on_u, on_v = u @ loadings, v @ loadings
    of_loadings = (
        u[:, columns] * (on_v @ correlations)[:, factors]
        + v[:, columns] * (on_u @ correlations)[:, factors]
    )
    of_correlations = on_u[:, first] * on_v[:, second] + on_v[:, first] * on_u[:, second]
    return int(
        size - np.linalg.matrix_rank(np.hstack([of_loadings, of_correlations, u * v @ noises]))
    )
