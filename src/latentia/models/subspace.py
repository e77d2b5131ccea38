"""Approximate principal axes of a wide table, for use in starts."""

from typing import Any

import numpy as np

from latentia.data.types import Array

_CLIPPED = 4.0  # standard deviations
_FEW_COLUMNS = 96  # up to these, the exact axes cost no more
_LARGEST = 1e9  # cells are about 1; sums of the squares of larger ones could overflow in float32
_SPARE_AXES = 10  # extra axes are iterated too, so that the wanted ones converge in a few steps


def principal_axes(
    cells: Any, k: int, rng: np.random.Generator, steps: int = 3
) -> tuple[Array, Array]:
    """The k largest eigenvalues of `cells.T @ cells` and their (d, k) vectors, by subspace iteration."""
    # Drawn along the columns, so that a weight and that many copies give the same axes.
    directions = rng.standard_normal((k + _SPARE_AXES, cells.shape[1]))
    for _ in range(steps):
        basis = np.linalg.qr(cells @ directions.T)[0]
        directions = basis.T @ cells
    _, singular_values, axes = np.linalg.svd(directions, full_matrices=False)
    return singular_values[:k] ** 2, axes[:k].T


def leading_directions(cells: Any, k: int) -> Array:
    """(d, k) orthonormal directions that hold most of the variance of centred cells.

    For many dense columns they are rough, so that they cost little and no outlier takes one.
    """
    if isinstance(cells, np.ndarray) and cells.shape[1] <= _FEW_COLUMNS:
        return np.asarray(np.linalg.eigh(cells.T @ cells)[1][:, : -k - 1 : -1])
    rng = np.random.default_rng(0)
    if not isinstance(cells, np.ndarray):
        return principal_axes(cells, k, rng, 4)[1]
    centred = cells.clip(-_LARGEST, _LARGEST, out=np.empty(cells.shape, np.float32))
    centred -= centred.mean(axis=0)
    limits = _CLIPPED * np.sqrt(np.einsum("ia,ia->a", centred, centred) / len(centred))
    np.minimum(np.maximum(centred, -limits, out=centred), limits, out=centred)
    directions = rng.standard_normal((cells.shape[1], k), np.float32)
    for _ in range(2):
        directions = np.linalg.qr(centred.T @ (centred @ directions))[0]
    return np.asarray(directions, np.float64)
