"""Factor rotations, after which each column loads on few factors. The likelihood does not change."""

import numpy as np

from latentia.data.types import Array

ROTATIONS = ("varimax", "oblimin")
_MAX_ITERATIONS, _TOLERANCE = 2000, 1e-9  # the tolerance is well below what affects standard errors
# Varimax has local maxima, and the principal axes can be a stationary point of it.
_VARIMAX_STARTS = 5


def rotate(loadings: Array, noise: Array, name: str | None) -> tuple[Array, Array]:
    """Rotate the (d, k) loadings of standardized columns; return them and the factors' correlations.

    Unrotated factors are the principal axes of loadings / sqrt(noise). Rotated ones are in order
    of their sums of squares. Each factor's largest loading is positive.
    """
    k = loadings.shape[1]
    correlations = np.eye(k)
    axes = np.linalg.svd(loadings / np.sqrt(noise)[:, None], full_matrices=False)[2]
    loadings = loadings @ axes.T
    loadings = loadings * _signs(loadings)
    if name and k > 1:
        loadings = _varimax(loadings)
        if name == "oblimin":
            loadings, correlations = _quartimin(loadings)
        order = np.argsort(-(loadings**2).sum(axis=0), kind="stable")
        loadings = loadings[:, order]
        correlations = correlations[np.ix_(order, order)]
    signs = _signs(loadings)
    return loadings * signs, correlations * np.outer(signs, signs)


def _signs(loadings: Array) -> Array:
    largest = loadings[np.abs(loadings).argmax(axis=0), np.arange(loadings.shape[1])]
    return np.where(largest < 0, -1.0, 1.0)


def _varimax(loadings: Array) -> Array:
    """The loadings after a varimax rotation (Kaiser, 1958), with his normalization of the rows."""
    rows = loadings / np.maximum(np.linalg.norm(loadings, axis=1, keepdims=True), 1e-12)
    d, k = rows.shape
    rotations = np.linalg.qr(np.random.default_rng(0).standard_normal((_VARIMAX_STARTS, k, k)))[0]
    rotations[0] = np.eye(k)
    for _ in range(_MAX_ITERATIONS):
        rotated = rows @ rotations
        squares = rotated**2
        gradients = rows.T @ (rotated * (squares - squares.mean(axis=1, keepdims=True)))
        damping = 0.5 * d / k * rotations  # without it, the steps can cycle
        left, _, right = np.linalg.svd(gradients + damping)
        before = rotations
        rotations = left @ right
        if np.abs(rotations - before).max() < _TOLERANCE:
            break
    criteria = squares.var(axis=1).sum(axis=1)
    return np.asarray(loadings @ rotations[np.argmax(criteria > criteria.max() - _TOLERANCE)])


def _quartimin(loadings: Array) -> tuple[Array, Array]:
    """The loadings and factor correlations after a quartimin rotation.

    This is direct oblimin with gamma 0, by gradient projection (Jennrich, 2002).
    """

    def evaluate(rotation: Array) -> tuple[float, Array, Array]:
        inverse = np.linalg.inv(rotation)
        pattern = loadings @ inverse.T
        others = (pattern**2).sum(axis=1, keepdims=True) - pattern**2
        gradient = -(pattern.T @ (pattern * others) @ inverse).T
        projected = gradient - rotation * (rotation * gradient).sum(axis=0)
        return float((pattern**2 * others).sum() / 4), projected, pattern

    rotation = np.eye(loadings.shape[1])
    step = 1.0
    criterion, projected, pattern = evaluate(rotation)
    for _ in range(_MAX_ITERATIONS):
        trial = rotation - step * projected
        trial /= np.linalg.norm(trial, axis=0)
        evaluated = evaluate(trial)
        if criterion - evaluated[0] > 0.5 * step * (projected**2).sum():
            rotation = trial
            criterion, projected, pattern = evaluated
            step = 2 * step
        else:
            step = step / 2
            if step * np.abs(projected).max() < _TOLERANCE:
                break
    return pattern, rotation.T @ rotation
