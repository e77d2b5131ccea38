"""The small dense algebra of a Gaussian M-step. Covariances are (k, d, d), or (k, d) if diagonal."""

import math

import numpy as np

from latentia.data.types import Array
from latentia.kernels.arrays import empty, zeros
from latentia.kernels.compiler import kernel, summing_part, unsigned
from latentia.kernels.simd import cell

_LOG_TWO_PI = math.log(2 * math.pi)


@kernel
def estimate(
    mass: Array,
    first: Array,
    second: Array,
    means: Array,
    previous: Array,
    scale: Array,
    update_means: bool,
) -> tuple[Array, Array]:
    """The new means and the scatter about them, relative to `scale`, from moments about the old means.

    A component with no mass keeps its mean and its `previous` covariance.
    """
    k, d = means.shape
    new_means = empty((k, d))
    scatter = empty(second.shape)
    for j in range(k):
        has_mass = mass[j] > 1e-200
        for a in range(d):
            new_means[j, a] = means[j, a] + (
                first[j, a] / mass[j] if has_mass and update_means else 0.0
            )
        for a in range(d):
            shift = new_means[j, a] - means[j, a]  # as rounded, which matters far from zero
            if second.ndim == 2:
                value = (second[j, a] - 2 * shift * first[j, a]) / mass[j] + shift * shift
                scatter[j, a] = (value if has_mass else previous[j, a]) / (scale[a] * scale[a])
            else:
                for b in range(a + 1):
                    shift_b = new_means[j, b] - means[j, b]
                    value = second[j, a, b] - shift * first[j, b] - shift_b * first[j, a]
                    value = value / mass[j] + shift * shift_b if has_mass else previous[j, a, b]
                    scatter[j, a, b] = scatter[j, b, a] = value / (scale[a] * scale[b])
    return new_means, scatter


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
    """Compute what a density needs, on the data's scale, from covariances relative to `scale`.

    Returns the covariances, their whitening factors, the densities' constants, a lower bound on
    each one's smallest eigenvalue relative to `spread`, and the least of these bounds. A bound is
    0 for a matrix that is not positive definite.
    """
    k, d = scaled.shape[0], scaled.shape[1]
    covariances, whiten = empty(scaled.shape), empty(scaled.shape)
    constants = empty(k)
    eigenvalue_bounds = empty(k)
    least_bound = np.inf
    lower = empty((d, d) if scaled.ndim == 3 else (0, 0))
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
        eigenvalue_bounds[j] = 1 / precision if np.isfinite(constant) else 0.0
        least_bound = min(least_bound, eigenvalue_bounds[j])
    return covariances, whiten, constants, eigenvalue_bounds, least_bound


@kernel
def pool(
    whiten: Array,
    scale: Array,
    rounding_variances: Array,
    constants: Array,
    log_dets: Array,
    prior_rows: float,
) -> tuple[Array, Array, Array]:
    """Compute the prior's terms for each component, relative to `scale`.

    Returns the harmonic mean of the covariances, the densities' constants less the penalty for
    rounding, and the log priors. `log_dets` are those of the whitening factors.
    """
    k, d = whiten.shape[0], whiten.shape[1]
    mean, targets = zeros(whiten.shape[1:]), empty(whiten.shape)
    penalized, log_priors = empty(k), empty(k)
    for j in range(k):
        trace = 0.0
        for a in range(d):
            if whiten.ndim == 2:
                square = whiten[j, a] * whiten[j, a] * scale[a] * scale[a]
                mean[a] += square / k
                trace += square * rounding_variances[a]
            else:
                for b in range(a + 1):
                    value = whiten[j, a, b] * scale[b]
                    trace += value * value * rounding_variances[b]
                    for c in range(b + 1):
                        mean[b, unsigned(c)] += value / k * whiten[j, a, unsigned(c)]
        penalized[j] = constants[j] - trace / 2
    log_determinant = 0.0
    if whiten.ndim == 2:
        for a in range(d):
            mean[a] = 1 / mean[a]
            log_determinant += np.log(mean[a])
    else:
        lower, inverse = empty((d, d)), empty((d, d))
        # With the columns reversed, the factor's inverse times its transpose is the inverse.
        for a in range(d):
            for b in range(a + 1):
                inverse[d - 1 - b, d - 1 - a] = mean[a, b] * scale[b]
        _cholesky(inverse, lower)
        _invert_lower(lower, inverse)
        for a in range(d):
            log_determinant += 2 * np.log(inverse[a, a])
            for b in range(a + 1):
                lower[d - 1 - b, d - 1 - a] = inverse[a, b]
        _multiply_by_transpose(lower, mean)
    for j in range(k):
        log_priors[j] = prior_rows * (log_dets[j] + log_determinant / 2)
        for at in range(mean.size):
            targets.flat[j * mean.size + at] = cell(mean, at)
    return targets, penalized, log_priors


@kernel
def to_coordinates(means: Array, whiten: Array, origin: Array, scale: Array) -> Array:
    """The scale-free coordinates: scaled means, log precisions and regressions on earlier columns."""
    k, d = means.shape
    vector = empty(k * (2 * d if whiten.ndim == 2 else d * (d + 3) // 2))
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
    vector: Array, template: Array, origin: Array, scale: Array
) -> tuple[Array, Array]:
    """The means and covariances at these coordinates.

    The covariances are relative to `scale`, and shaped as `template`.
    """
    k, d = template.shape[0], template.shape[1]
    means = empty((k, d))
    scaled = empty(template.shape)
    at = 0
    shape = (d, d) if template.ndim == 3 else (0, 0)
    whiten, lower = empty(shape), empty(shape)
    for j in range(k):
        for a in range(d):
            means[j, a] = origin[a] + vector[at] * scale[a]
            if template.ndim == 2:
                scaled[j, a] = np.exp(-2 * vector[at + 1])
            else:
                whiten[a, a] = np.exp(vector[at + 1])
                for b in range(a):
                    whiten[a, b] = vector[at + 2 + b] * whiten[a, a]
                at += a
            at += 2
        if template.ndim == 3:
            _invert_lower(whiten, lower)
            _multiply_by_transpose(lower, scaled[j])
    return means, scaled


@summing_part
def _full_score(
    weight: float,
    first: Array,
    sums: Array,
    whiten: Array,
    unit: Array,
    scale: Array,
    gradient: Array,
) -> None:
    for a in range(first.size):
        at = a * (a + 3) // 2
        whitened = 0.0
        for b in range(a + 1):
            whitened += whiten[a, b] * first[b]
        gradient[at + 1] = weight
        for b in range(a + 1):
            product = 0.0
            for c in range(a + 1):
                product += whiten[a, c] * scale[c] * sums[b, c]
            product *= scale[b]
            gradient[b * (b + 3) // 2] += whiten[a, b] * whitened * unit[b]
            gradient[at + 1] -= product * whiten[a, b]
            if b < a:
                gradient[at + 2 + b] = -product / unit[b] * whiten[a, a] * unit[a]


@kernel
def score(
    weight: Array, first: Array, sums: Array, whiten: Array, unit: Array, scale: Array
) -> Array:
    """The gradient in the coordinates of `to_coordinates`, whose unit is `unit`.

    `weight` and the second moments `sums`, which are relative to `scale`, include the prior's rows.
    """
    k, d = first.shape
    gradient = zeros((k, 2 * d if whiten.ndim == 2 else d * (d + 3) // 2))
    for j in range(k):
        if whiten.ndim == 2:
            for a in range(d):
                precision = whiten[j, a] * whiten[j, a]
                gradient[j, 2 * a] = precision * first[j, a] * unit[a]
                gradient[j, 2 * a + 1] = weight[j] - precision * sums[j, a] * scale[a] * scale[a]
        else:
            _full_score(weight[j], first[j], sums[j], whiten[j], unit, scale, gradient[j])
    return gradient


@summing_part
def _multiply_by_transpose(lower: Array, product: Array) -> None:
    for a in range(lower.shape[0]):
        for b in range(a + 1):
            value = 0.0
            for c in range(b + 1):
                value += lower[a, c] * lower[b, c]
            product[a, b] = product[b, a] = value
