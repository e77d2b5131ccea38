"""K-means on a user's table: scaling its rows, and applying fitted centres to new rows."""

from typing import Any

import numpy as np

from latentia import kernels
from latentia.data.batch import Batch, with_cells
from latentia.data.devices import is_on_device, namespace, on_device_of
from latentia.data.types import Array
from latentia.models import centres as geometry
from latentia.models.abilities import (
    HasDistances,
    HasGroups,
    HasKnownClasses,
    HasPseudoStatistics,
    Imputes,
    Precompiles,
    Transforms,
)
from latentia.models.kmeans import KMeansModel, Sums
from latentia.models.known_classes import classes_far_from_component

_FAR_RATIO = 3.0  # a row has strayed if it is this many times as far from its centre as the nearest


def to_euclidean(rows: Batch, scale: Array | None, cosine: bool) -> Batch:
    """The rows, scaled so that the model's distance is the Euclidean one."""
    X = rows.X
    if scale is not None and is_on_device(X):
        device_scale = on_device_of(scale, X)
        X = kernels.array_api.mapped(X, lambda cells: cells / device_scale)
    elif scale is not None:
        X = (X / scale).astype(X.dtype, copy=False)
        X = X if isinstance(X, np.ndarray) else X.tocsr()
    X = geometry.unit_rows(X) if cosine else X
    return rows if X is rows.X else with_cells(rows, X)


class ClusterModel(
    KMeansModel,
    HasGroups,
    HasKnownClasses,
    Precompiles,
    HasDistances,
    Transforms,
    Imputes,
    HasPseudoStatistics,
):
    """K-means with prediction. Its E-step takes rows from `to_euclidean`; the methods here take raw rows."""

    def __init__(self, k: int, data: Batch, scale: Array | None, **options: Any) -> None:
        super().__init__(k, data, **options)
        self.scale = scale
        self.column_scales = 1.0 if scale is None else scale
        self.dtype = data.X.dtype
        self.known: Batch | None = None  # a few rows of each known class
        self.n_parameters = 0 if self.fixed else k * (self.d - self.cosine)

    def nearest(self, centres: Array, batch: Batch) -> tuple[Array, Array]:
        """Each row's cluster, and its part of the inertia. A labelled row keeps its label."""
        labels, squares = geometry.assign_known(
            to_euclidean(batch, self.scale, self.cosine), centres
        )
        return labels, squares * self.inertia_scale if self.cosine else squares

    def assign(self, centres: Array, batch: Batch) -> Array:
        return geometry.labels_of(to_euclidean(batch, self.scale, self.cosine), centres)

    def precompile(self, sample: Batch) -> None:
        centres = np.zeros((self.k, self.d))
        self.e_step(centres, sample)
        self.nearest(centres, sample)

    def row_scores(self, centres: Array, batch: Batch) -> Array:
        return -self.nearest(centres, batch)[1]

    def squared_distances(self, centres: Array, batch: Batch) -> Array:
        return geometry.squared_distances(to_euclidean(batch, self.scale, self.cosine).X, centres)

    def transform(self, centres: Array, batch: Batch) -> Array:
        squares = self.squared_distances(centres, batch)
        distances = squares / 2 if self.cosine else np.sqrt(squares, out=squares)
        return distances.astype(np.float32) if batch.X.dtype == _float32_of(batch.X) else distances

    def impute(self, centres: Array, batch: Batch) -> Array:
        values: Array = (centres * self.column_scales)[self.assign(centres, batch)]
        if self.cosine:  # the centre, at the length that fits the row's other cells
            observed = np.where(np.isnan(batch.X), 0.0, values)
            lengths = np.nansum(batch.X * observed, axis=1) / np.maximum(
                (observed**2).sum(axis=1), 1e-300
            )
            values *= lengths[:, None]
        return values

    def is_degenerate(self, params: Array, stats: Sums) -> bool:
        return super().is_degenerate(params, stats) or bool(self.lost_classes(params))

    def lost_classes(self, centres: Array) -> list[int]:
        """The known classes whose rows mostly lie far nearer to another centre than to their own."""
        if self.known is None or self.fixed:
            return []
        squares = self.squared_distances(centres, self.known).T
        return classes_far_from_component(self.known, squares > _FAR_RATIO**2 * squares.min(axis=0))

    def masses(self, stats: Sums) -> Array:
        return stats.mass

    def ranking(self, centres: Array, shares: Array) -> Array:
        return shares

    def reordered(self, centres: Array, order: Array) -> Array:
        return centres[order]

    def pseudo_statistics(self, centres: Array, shares: Array) -> Sums:
        table = np.column_stack([0 * centres, 0 * centres, shares, 0 * shares])
        return Sums(table, 0)


def _float32_of(X: Any) -> Any:
    return namespace(X).float32 if is_on_device(X) else np.float32
