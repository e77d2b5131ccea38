"""Many small matrices at once. They lie along the last axis, so that NumPy's loops are long."""

import numpy as np

from latentia.data.types import Array


def inverted(matrices: Array) -> tuple[Array, Array]:
    """The inverses of (..., q, q, n) positive definite matrices, and their log determinants."""
    swept = matrices.copy()
    logs = np.zeros((*matrices.shape[:-3], matrices.shape[-1]))
    for a in range(matrices.shape[-2]):
        line = swept[..., a, :, :].copy()
        pivot = swept[..., a, a, :].copy()
        shares = line / pivot[..., None, :]
        swept -= line[..., :, None, :] * shares[..., None, :, :]
        swept[..., a, :, :] = swept[..., :, a, :] = shares
        swept[..., a, a, :] = -1 / pivot
        logs += np.log(pivot)
    return -swept, logs


def triangular(roots: Array) -> Array:
    """Lower triangles with the same `root @ root.T`, even a singular one, and no negative diagonal."""
    lower = np.linalg.qr(roots.mT).R.mT
    return np.asarray(
        lower * np.where(np.einsum("...aa->...a", lower) < 0, -1.0, 1.0)[..., None, :]
    )


def root_of(name: str, covariances: Array) -> Array:
    """The lower triangular root of a user's matrices, which may be singular."""
    units = np.sqrt(np.abs(np.einsum("...aa->...a", covariances)))[..., None]
    scaled = covariances / (units * units.mT + 1e-300)
    sizes, axes = np.linalg.eigh(scaled)
    if sizes.min() < -1e-8 or not np.allclose(scaled, scaled.mT):
        raise ValueError(f"{name} must be symmetric, with no negative variance in any direction")
    return triangular(units * axes * np.sqrt(np.maximum(sizes, 0))[..., None, :])
