"""Newton steps on a density that a user wrote: unconstrained coordinates, and finite differences.

`lt.Family` and `lt.JointModel` share these.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from latentia.data.types import Array

MAX_NEWTON_STEP = 1.5  # in a coordinate that is free of units
POSITIVE_RANGES = "positive", "scale"
_MAX_LOG = 300.0  # the largest size of a positive parameter's logarithm

Gain = Callable[[Array], Array]  # the change in some values after a move, which is counted in steps


def to_coordinate(range_name: str, value: Array) -> Array:
    """Map a value in the named range to the whole line.

    A probability is the squared sine of its coordinate, which so stays finite at 0 and 1.
    """
    if range_name == "probability":
        return np.asarray(np.arcsin(np.sqrt(value)))
    return np.asarray(np.log(value)) if range_name in POSITIVE_RANGES else value


def from_coordinate(range_name: str, coordinate: Array) -> Array:
    if range_name == "probability":
        coordinate = np.sin(coordinate) ** 2
    elif range_name in POSITIVE_RANGES:
        coordinate = np.exp(np.clip(coordinate, -_MAX_LOG, _MAX_LOG))
    return clip_to_range(range_name, coordinate)


def clip_to_range(range_name: str, value: Array) -> Array:
    if range_name == "direction":
        value = value + 1e-100 * ~value.any(axis=-1, keepdims=True)
        return np.asarray(value / np.linalg.norm(value, axis=-1, keepdims=True))
    if range_name == "probability":
        return np.clip(value, 1e-300, 1 - 1e-16)
    return np.maximum(value, 1e-300) if range_name in POSITIVE_RANGES else value


def differences(gain: Gain, size: int) -> tuple[Array, Array]:
    """The central first and second differences along each of `size` axes, as (..., size) arrays."""
    ahead, behind = (np.array([gain(side * move) for move in np.eye(size)]) for side in (1, -1))
    return np.moveaxis((ahead - behind) / 2, 0, -1), np.moveaxis(ahead + behind, 0, -1)


def curvature(gain: Gain, second: Array, pairs: Iterable[Sequence[int]] | None = None) -> Array:
    """Minus the Hessian, given its diagonal `second`. If `pairs` are listed, the other entries are 0."""
    axes = np.eye(second.shape[-1])
    hessian = second[..., None] * axes
    for a, b in itertools.combinations(range(len(axes)), 2) if pairs is None else pairs:
        both = gain(axes[a] + axes[b]) + gain(-axes[a] - axes[b])
        hessian[..., a, b] = hessian[..., b, a] = (both - second[..., a] - second[..., b]) / 2
    return np.asarray(-hessian)


def absolute(matrices: Array) -> Array:
    """Symmetric matrices with the signs of their eigenvalues dropped, so that a Newton step rises."""
    if matrices.shape[-1] == 1:
        return np.abs(matrices)
    eigenvalues, eigenvectors = np.linalg.eigh(matrices)
    return np.asarray((eigenvectors * np.abs(eigenvalues)[..., None, :]) @ eigenvectors.mT)
