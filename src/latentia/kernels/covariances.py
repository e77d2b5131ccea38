"""The small dense algebra of a Gaussian M-step. Covariances are (k, d, d), or (k, d) if diagonal."""

import math

import numpy as np

from latentia.data.types import Array
from latentia.kernels.compiler import kernel, summing_part

_LOG_TWO_PI = math.log(2 * math.pi)


@kernel
def estimate(
    mass: Array,
    first: Array,
    second: Array,
    means: Array,
    previous: Array,
    scale: Array,
    move: bool,
) -> tuple[Array, Array]:
    """New means, and the scatter about them in units of `scale`, from moments about the old.

    A component with no mass keeps its mean and its `previous` covariance.
    """
    k, d = means.shape
    moved = np.empty((k, d))
    scatter = np.empty(second.shape)
    for j in range(k):
        held = mass[j] > 1e-200
        for a in range(d):
            moved[j, a] = means[j, a] + (first[j, a] / mass[j] if held and move else 0.0)
        for a in range(d):
            shift = moved[j, a] - means[j, a]  # as rounded, which matters far from zero
            if second.ndim == 2:
                value = (second[j, a] - 2 * shift * first[j, a]) / mass[j] + shift * shift
                scatter[j, a] = (value if held else previous[j, a]) / (scale[a] * scale[a])
            else:
                for b in range(a + 1):
                    other = moved[j, b] - means[j, b]
                    value = second[j, a, b] - shift * first[j, b] - other * first[j, a]
                    value = value / mass[j] + shift * other if held else previous[j, a, b]
                    scatter[j, a, b] = scatter[j, b, a] = value / (scale[a] * scale[b])
    return moved, scatter


@summing_part
def _invert_lower(lower: Array, inverse: Array) -> None:
    for a in range(lower.shape[0]):
        for c in range(lower.shape[0]):
            inverse[a, c] = 0.0
        reciprocal = inverse[a, a] = 1 / lower[a, a]
        for b in range(a):
            factor = -lower[a, b] * reciprocal
            for c in range(b + 1):
                inverse[a, c] += factor * inverse[b, c]


@summing_part
def _cholesky(matrix: Array, lower: Array) -> None:
    for a in range(matrix.shape[0]):
        for b in range(a + 1):
            rest = matrix[a, b]
            for c in range(b):
                rest -= lower[a, c] * lower[b, c]
            lower[a, b] = np.sqrt(rest) if a == b else rest / lower[b, b]


@kernel
def factorize(
    scaled: Array, scale: Array, spread: Array
) -> tuple[Array, Array, Array, Array, float]:
    """From covariances in units of `scale`, what a density needs in the data's units.

    Returns the covariances, their whitening factors, the densities' constants, a lower bound on
    each one's smallest eigenvalue in units of `spread`, and the least of these bounds. A bound is
    0 for a matrix that is not positive definite.
    """
    k, d = scaled.shape[0], scaled.shape[1]
    covariances, whiten = np.empty(scaled.shape), np.empty(scaled.shape)
    constants = np.empty(k)
    thinness = np.empty(k)
    thinnest = np.inf
    lower = np.empty((d, d) if scaled.ndim == 3 else (0, 0))
    for j in range(k):
        constant = -0.5 * d * _LOG_TWO_PI
        precision = 0.0
        if scaled.ndim == 2:
            for a in range(d):
                covariances[j, a] = scaled[j, a] * scale[a] * scale[a]
                whiten[j, a] = 1 / np.sqrt(covariances[j, a])
                constant += np.log(whiten[j, a])
                precision = max(precision, spread[a] * spread[a] / covariances[j, a])
        else:
            _cholesky(scaled[j], lower)
            _invert_lower(lower, whiten[j])
            for a in range(d):
                for b in range(d):
                    covariances[j, a, b] = scaled[j, a, b] * (scale[a] * scale[b])
                    whiten[j, a, b] /= scale[b]
                    precision += (whiten[j, a, b] * spread[b]) * (whiten[j, a, b] * spread[b])
                constant += np.log(whiten[j, a, a])
        constants[j] = constant
        thinness[j] = 1 / precision if np.isfinite(constant) else 0.0
        thinnest = min(thinnest, thinness[j])
    return covariances, whiten, constants, thinness, thinnest


@kernel
def pool(whiten: Array, scale: Array, blur: Array) -> tuple[Array, Array, float]:
    """What the prior needs of some covariances, in units of `scale`.

    Returns their harmonic mean, their precisions' products with the variances `blur`, and the log
    determinant of that mean.
    """
    k, d = whiten.shape[0], whiten.shape[1]
    mean, target = np.empty(whiten.shape[1:]), np.empty(whiten.shape[1:])
    blurs = np.empty(k)
    volume = 0.0
    lines = mean.reshape(-1)
    for a in range(lines.size):
        lines[a] = 0.0
    for j in range(k):
        blurs[j] = 0.0
        for a in range(d):
            if whiten.ndim == 2:
                square = whiten[j, a] * whiten[j, a] * scale[a] * scale[a]
                mean[a] = mean[a] + square / k
                blurs[j] = blurs[j] + square * blur[a]
            else:
                line = whiten[j, a]
                for b in range(a + 1):
                    square = line[b] * line[b] * scale[b] * scale[b]
                    own = mean[b]
                    factor = line[b] / k
                    blurs[j] += square * blur[b]
                    for c in range(b + 1):
                        own[c] += factor * line[c]
    if whiten.ndim == 2:
        for a in range(d):
            target[a] = 1 / mean[a]
            volume += np.log(target[a])
    else:
        lower, inverse = np.empty((d, d)), np.empty((d, d))
        # With the order of the columns reversed, the factor's inverse times its transpose is the inverse.
        for a in range(d):
            for b in range(a + 1):
                inverse[d - 1 - b, d - 1 - a] = mean[a, b] * scale[a] * scale[b]
        _cholesky(inverse, lower)
        _invert_lower(lower, inverse)
        for a in range(d):
            volume += 2 * np.log(inverse[a, a])
            for b in range(a + 1):
                lower[d - 1 - b, d - 1 - a] = inverse[a, b]
        _multiply_by_transpose(lower, target)
    return target, blurs, volume


@kernel
def to_coordinates(means: Array, whiten: Array, origin: Array, scale: Array) -> Array:
    """Unit-free coordinates: scaled means, log precisions and regressions on earlier columns."""
    k, d = means.shape
    vector = np.empty(k * (2 * d if whiten.ndim == 2 else d * (d + 3) // 2))
    at = 0
    for j in range(k):
        for a in range(d):
            vector[at] = (means[j, a] - origin[a]) / scale[a]
            if whiten.ndim == 2:
                vector[at + 1] = np.log(whiten[j, a] * scale[a])
            else:
                vector[at + 1] = np.log(whiten[j, a, a] * scale[a])
                for b in range(a):
                    vector[at + 2 + b] = whiten[j, a, b] * scale[b] / (whiten[j, a, a] * scale[a])
                at += a
            at += 2
    return vector


@kernel
def from_coordinates(
    vector: Array, like: Array, origin: Array, scale: Array
) -> tuple[Array, Array]:
    """The means, and covariances shaped as `like` in units of `scale`, at these coordinates."""
    k, d = like.shape[0], like.shape[1]
    means = np.empty((k, d))
    scaled = np.empty(like.shape)
    at = 0
    room = (d, d) if like.ndim == 3 else (0, 0)
    whiten, lower = np.empty(room), np.empty(room)
    for j in range(k):
        for a in range(d):
            means[j, a] = origin[a] + vector[at] * scale[a]
            if like.ndim == 2:
                scaled[j, a] = np.exp(-2 * vector[at + 1])
            else:
                whiten[a, a] = np.exp(vector[at + 1])
                for b in range(a):
                    whiten[a, b] = vector[at + 2 + b] * whiten[a, a]
                at += a
            at += 2
        if like.ndim == 3:
            _invert_lower(whiten, lower)
            _multiply_by_transpose(lower, scaled[j])
    return means, scaled


@summing_part
def _multiply_by_transpose(lower: Array, product: Array) -> None:
    for a in range(lower.shape[0]):
        for b in range(a + 1):
            value = 0.0
            for c in range(b + 1):
                value += lower[a, c] * lower[b, c]
            product[a, b] = product[b, a] = value
