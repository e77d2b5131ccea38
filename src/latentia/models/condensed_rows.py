"""A few rows that stand in for a whole table, for a model that sees only its mean and scatter."""

import math

import numpy as np

from latentia.data.batch import Batch, cached, read_only
from latentia.data.partitioned.row_sets import Rows
from latentia.data.types import Array
from latentia.engine.executor import Executor
from latentia.families.profile import Profile

_MAX_COLUMNS = 1000  # beyond these, the scatter matrix costs more than the passes that it saves
_BLOCK_CELLS, _BLOCK_ROWS = 2**15, 256  # a block stays in cache, yet has rows enough for BLAS


def condensed(rows: Rows, executor: Executor, profile: Profile) -> Rows:
    """Replace many complete rows by 2 d rows with the same mean, scatter and weight, and so the same fit."""
    d = len(profile.mean)
    if profile.missing.any() or d > _MAX_COLUMNS or len(rows) <= 2 * d:
        return rows
    scale = np.where(profile.deviation > 0, profile.deviation, 1.0)
    step = max(_BLOCK_ROWS, math.ceil(_BLOCK_CELLS / d))

    def scatter(batch: Batch) -> Array:
        total = np.zeros((d, d))
        for first in range(0, len(batch), step):
            centred = batch.X[first : first + step] - profile.mean
            centred *= np.sqrt(batch.weights[first : first + step])[:, None]
            total += centred.T @ centred
        return total

    def build(_: Rows) -> Batch:
        correlations = executor.total(scatter) / executor.weight / np.outer(scale, scale)
        eigenvalues, axes = np.linalg.eigh(correlations)
        offsets = (axes * np.sqrt(np.maximum(eigenvalues, 0) * d)).T * scale
        cells = read_only(profile.mean + np.vstack([offsets, -offsets]))
        return Batch(cells, np.full(2 * d, executor.weight / (2 * d)))

    return cached(rows, "condensed", build)
