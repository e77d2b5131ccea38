"""Linear algebra on many small matrices at once."""

import numpy as np

from latentia.data.types import Array


def inverses_and_log_dets(matrices: Array) -> tuple[Array, Array]:
    """Return the inverses and log determinants of (..., q, q, n) positive definite matrices.

    This is the sweep operator. The matrices lie along the last axis, so that NumPy's loops are
    long.
    """
    swept = matrices.copy()
    log_determinants = np.zeros((*matrices.shape[:-3], matrices.shape[-1]))
    for a in range(matrices.shape[-2]):
        row = swept[..., a, :, :].copy()
        pivot = swept[..., a, a, :].copy()
        multipliers = row / pivot[..., None, :]
        swept -= row[..., :, None, :] * multipliers[..., None, :, :]
        swept[..., a, :, :] = swept[..., :, a, :] = multipliers
        swept[..., a, a, :] = -1 / pivot
        log_determinants += np.log(pivot)
    return -swept, log_determinants


def triangular(roots: Array) -> Array:
    """Return lower triangular matrices with the same `root @ root.T`, which may be singular.

    Their diagonals are not negative.
    """
    lower = np.linalg.qr(roots.mT).R.mT
    return np.asarray(
        lower * np.where(np.einsum("...aa->...a", lower) < 0, -1.0, 1.0)[..., None, :]
    )


def covariance_root(name: str, covariances: Array) -> Array:
    """Check a user's covariances, which may be singular, and return their lower triangular roots."""
    scale = np.sqrt(np.abs(np.einsum("...aa->...a", covariances)))[..., None]
    scaled = covariances / (scale * scale.mT + 1e-300)
    eigenvalues, eigenvectors = np.linalg.eigh(scaled)
    if eigenvalues.min() < -1e-8 or not np.allclose(scaled, scaled.mT):
        raise ValueError(f"{name} must be symmetric, with no negative variance in any direction")
    return triangular(scale * eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))[..., None, :])
