"""Covariances under constraints on their volume, shape and axes (Celeux and Govaert, 1995).

Every structure comes down to one problem: given each component's variances along some axes, find
the likeliest variances that share what the structure says they share.
"""

import numpy as np

from latentia.data.types import Array
from latentia.kernels.arrays import empty
from latentia.kernels.compiler import kernel, part
from latentia.kernels.constants import EQUAL, FLOOR, IDENTITY, VARIABLE

_TINY = 1e-14  # keeps a variance of zero out of divisions until the floor is applied
_TOLERANCE = 1e-13  # relative change at which an inner iteration stops


@part
def _fit_structure(variances: Array, mass: Array, volume: int, shape: int, out: Array) -> None:
    """Fit out[j] = sizes[j] * common_shape, where volume and shape are shared as the structure says.

    Only a shared shape with free volumes needs the two to be updated alternately.
    """
    k, d = variances.shape
    sizes = empty(k)
    common_shape = empty(d)
    weight = 0.0
    for j in range(k):
        sizes[j] = 0.0
        weight = weight + mass[j]
        for a in range(d):
            sizes[j] += np.log(variances[j, a]) / d if shape == VARIABLE else variances[j, a] / d
        sizes[j] = np.exp(sizes[j]) if shape == VARIABLE else sizes[j]
    pooled = 0.0
    for j in range(k):
        pooled += mass[j] * sizes[j] / weight
    for _ in range(200 if shape == EQUAL else 0):
        for a in range(d):
            common_shape[a] = 0.0
            for j in range(k):
                size = pooled if volume == EQUAL else sizes[j]
                common_shape[a] += mass[j] * variances[j, a] / (size * weight)
        change = 0.0
        for j in range(k if volume == VARIABLE else 0):
            size = 0.0
            for a in range(d):
                size += variances[j, a] / (common_shape[a] * d)
            change = max(change, abs(size / sizes[j] - 1))
            sizes[j] = size
        if change < _TOLERANCE:
            break
    for j in range(k):
        size = pooled if volume == EQUAL else sizes[j]
        for a in range(d):
            free_shape = variances[j, a] / sizes[j]
            out[j, a] = size * (
                1.0 if shape == IDENTITY else common_shape[a] if shape == EQUAL else free_shape
            )


@kernel
def constrain(variances: Array, mass: Array, volume: int, shape: int) -> Array:
    """The likeliest (k, d) variances of the structure, none under the floor.

    Clipping is exact when volume and shape are both shared or both free. Otherwise it would break
    the structure, so the offending inputs are raised until the result clears the floor.
    """
    k, d = variances.shape
    raised, out = empty((k, d)), empty((k, d))
    for j in range(k):
        for a in range(d):
            raised[j, a] = max(variances[j, a], _TINY)
    for _ in range(100):
        _fit_structure(raised, mass, volume, shape, out)
        is_above_floor = True
        for j in range(k):
            for a in range(d):
                if shape in (IDENTITY, volume):
                    out[j, a] = max(out[j, a], FLOOR)
                elif out[j, a] < FLOOR:
                    raised[j, a] = raised[j, a] * 1.1 * FLOOR / out[j, a]
                    is_above_floor = False
        if is_above_floor:
            break
    return out


@kernel
def common_axes(
    rotated: Array, extra: Array, axes: Array, mass: Array, volume: int, shape: int, sweeps: int
) -> Array:
    """Rotate the shared axes (rows of `axes`) toward the maximum in place; return the variances along them.

    `rotated` holds the scatter matrices on the axes as (d, d, k), of which only the lower triangle is
    updated. `extra` is more variance along each axis. With the variances fixed, the best rotation in
    the plane of two axes has a closed form, so every rotation raises the likelihood.
    """
    d, k = rotated.shape[0], rotated.shape[2]
    along = empty((k, d))
    precisions = empty((d, k))
    max_angle = 1.0
    sweep = 0
    cells = rotated.reshape(-1)
    while True:
        for j in range(k):
            for a in range(d):
                along[j, a] = rotated[a, a, j] + extra[j, a]
        variances = constrain(along, mass, volume, shape)
        if sweep == sweeps or max_angle < 1e-11:
            return variances
        max_angle = 0.0
        sweep = sweep + 1
        for j in range(k):
            for a in range(d):
                precisions[a, j] = mass[j] / variances[j, a]
        for a in range(d):
            for b in range(a):
                diagonal, off_diagonal = 0.0, 0.0
                for j in range(k):
                    difference = precisions[b, j] - precisions[a, j]
                    diagonal += difference * (rotated[a, a, j] - rotated[b, b, j])
                    off_diagonal += difference * 2 * rotated[a, b, j]
                angle = 0.5 * np.arctan2(off_diagonal, diagonal)
                cosine = np.cos(angle)
                sine = np.sin(angle)
                max_angle = max(max_angle, abs(angle))
                for c in range(d):
                    x, y = axes[a, c], axes[b, c]
                    axes[a, c], axes[b, c] = cosine * x + sine * y, cosine * y - sine * x
                for j in range(k):
                    x, y, z = rotated[a, a, j], rotated[b, b, j], rotated[a, b, j]
                    shift = sine * (sine * (y - x) + 2 * cosine * z)
                    rotated[a, a, j], rotated[b, b, j] = x + shift, y - shift
                    rotated[a, b, j] = cosine * sine * (y - x) + (cosine * cosine - sine * sine) * z
                for c in range(d):
                    # An unsigned index skips the test for a negative one.
                    p = np.uint64((max(a, c) * d + min(a, c)) * k)
                    q = np.uint64((max(b, c) * d + min(b, c)) * k)
                    for i in range(np.uint64(0 if c in (a, b) else k)):
                        x, y = cells[p + i], cells[q + i]
                        cells[p + i], cells[q + i] = cosine * x + sine * y, cosine * y - sine * x
