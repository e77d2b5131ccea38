"""Covariances under constraints on their volume, shape and axes (Celeux and Govaert, 1995).

Every structure comes down to one problem: given each component's variances along some axes, find
the likeliest variances that share what the structure says they share.
"""

import numpy as np

from latentia.data.types import Array
from latentia.kernels.compiler import kernel, part
from latentia.kernels.constants import EQUAL, FLOOR, IDENTITY, VARIABLE

_TINY = 1e-14  # keeps a variance of zero out of divisions until the floor is applied
_SETTLED = 1e-13  # relative change at which an inner iteration stops


@part
def _share(variances: Array, mass: Array, volume: int, shape: int, out: Array) -> None:
    """out[j] = size[j] * form[j], by turns; only a shared shape with free volumes needs two."""
    k, d = variances.shape
    sizes = np.empty(k)
    form = np.empty(d)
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
            form[a] = 0.0
            for j in range(k):
                size = pooled if volume == EQUAL else sizes[j]
                form[a] += mass[j] * variances[j, a] / (size * weight)
        change = 0.0
        for j in range(k if volume == VARIABLE else 0):
            size = 0.0
            for a in range(d):
                size += variances[j, a] / (form[a] * d)
            change = max(change, abs(size / sizes[j] - 1))
            sizes[j] = size
        if change < _SETTLED:
            break
    for j in range(k):
        size = pooled if volume == EQUAL else sizes[j]
        for a in range(d):
            own = variances[j, a] / sizes[j]
            out[j, a] = size * (1.0 if shape == IDENTITY else form[a] if shape == EQUAL else own)


@kernel
def constrain(variances: Array, mass: Array, volume: int, shape: int) -> Array:
    """The likeliest (k, d) variances of the structure, none under the floor.

    Clipping is exact when volume and shape are both shared or both free. Otherwise it would break
    the structure, so the offending inputs are raised until the result clears the floor.
    """
    k, d = variances.shape
    lifted, out = np.empty((k, d)), np.empty((k, d))
    for j in range(k):
        for a in range(d):
            lifted[j, a] = max(variances[j, a], _TINY)
    for _ in range(100):
        _share(lifted, mass, volume, shape, out)
        clear = True
        for j in range(k):
            for a in range(d):
                if shape in (IDENTITY, volume):
                    out[j, a] = max(out[j, a], FLOOR)
                elif out[j, a] < FLOOR:
                    lifted[j, a] = lifted[j, a] * 1.1 * FLOOR / out[j, a]
                    clear = False
        if clear:
            break
    return out


@kernel
def common_axes(
    turned: Array, extra: Array, axes: Array, mass: Array, volume: int, shape: int, sweeps: int
) -> Array:
    """Turn shared axes, a line each, toward the maximum, in place; return the variances along them.

    `turned` holds the scatter matrices on the axes as (d, d, k), of which only the lower triangle is
    kept up. `extra` is more variance along each axis. With the variances held, the best turn in the
    plane of two axes has a closed form, so every turn raises the likelihood.
    """
    d, k = turned.shape[0], turned.shape[2]
    along = np.empty((k, d))
    pulls = np.empty((d, k))
    largest = 1.0
    sweep = 0
    cells = turned.reshape(-1)
    while True:
        for j in range(k):
            for a in range(d):
                along[j, a] = turned[a, a, j] + extra[j, a]
        variances = constrain(along, mass, volume, shape)
        if sweep == sweeps or largest < 1e-11:
            return variances
        largest = 0.0
        sweep = sweep + 1
        for j in range(k):
            for a in range(d):
                pulls[a, j] = mass[j] / variances[j, a]
        for a in range(d):
            for b in range(a):
                on, off = 0.0, 0.0
                for j in range(k):
                    pull = pulls[b, j] - pulls[a, j]
                    on += pull * (turned[a, a, j] - turned[b, b, j])
                    off += pull * 2 * turned[a, b, j]
                angle = 0.5 * np.arctan2(off, on)
                cosine = np.cos(angle)
                sine = np.sin(angle)
                largest = max(largest, abs(angle))
                for c in range(d):
                    x, y = axes[a, c], axes[b, c]
                    axes[a, c], axes[b, c] = cosine * x + sine * y, cosine * y - sine * x
                for j in range(k):
                    x, y, z = turned[a, a, j], turned[b, b, j], turned[a, b, j]
                    shift = sine * (sine * (y - x) + 2 * cosine * z)
                    turned[a, a, j], turned[b, b, j] = x + shift, y - shift
                    turned[a, b, j] = cosine * sine * (y - x) + (cosine * cosine - sine * sine) * z
                for c in range(d):
                    # Unsigned places need no test for counting from the end.
                    p = np.uint64((max(a, c) * d + min(a, c)) * k)
                    q = np.uint64((max(b, c) * d + min(b, c)) * k)
                    for i in range(np.uint64(0 if c in (a, b) else k)):
                        x, y = cells[p + i], cells[q + i]
                        cells[p + i], cells[q + i] = cosine * x + sine * y, cosine * y - sine * x
