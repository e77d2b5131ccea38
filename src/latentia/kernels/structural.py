"""The likelihood and the score of one series with a sparse transition matrix and a diffuse start.

The filter is the exact diffuse one (Koopman, 1997), and the score comes from the disturbance smoother
(Koopman and Shephard, 1992). A step costs the square of the states, not their cube, and a variance may be 0.
"""

import numpy as np

from latentia.data.types import Array
from latentia.kernels.arrays import zeros
from latentia.kernels.compiler import kernel, part

_RESOLVED = 1e-9  # a cell with less diffuse variance tells nothing new of the start


@part
def _carry(targets: Array, sources: Array, values: Array, matrix: Array, work: Array) -> None:
    """Replace a symmetric matrix M by A M A', where A has `values` at (`targets`, `sources`)."""
    k = len(matrix)
    work[:] = 0.0
    for e in range(len(values)):
        for b in range(k):
            work[targets[e], b] += values[e] * matrix[sources[e], b]
    matrix[:] = 0.0
    for e in range(len(values)):
        for b in range(k):
            matrix[targets[e], b] += values[e] * work[b, sources[e]]


@part
def _carry_vector(
    targets: Array, sources: Array, values: Array, vector: Array, work: Array
) -> None:
    work[:] = 0.0
    for e in range(len(values)):
        work[targets[e]] += values[e] * vector[sources[e]]
    for a in range(len(vector)):
        vector[a] = work[a]


@part
def _times(matrix: Array, vector: Array, out: Array) -> float:
    """Set `out` to a symmetric matrix times the vector, and return the quadratic form."""
    out[:] = 0.0
    for a in range(len(vector)):
        if vector[a]:
            for b in range(len(vector)):
                out[b] += vector[a] * matrix[a, b]
    total = 0.0
    for a in range(len(vector)):
        total += vector[a] * out[a]
    return total


@part
def _update(matrix: Array, first: Array, second: Array, factor: float) -> None:
    """Add factor * first first' - first second' - second first' to the matrix."""
    for a in range(len(first)):
        for b in range(len(first)):
            matrix[a, b] += factor * (first[a] * first[b]) - (
                first[a] * second[b] + second[a] * first[b]
            )


@kernel
def scores(
    targets: Array,
    sources: Array,
    values: Array,
    loadings: Array,
    shocks: Array,
    noise: float,
    y: Array,
    heads: Array,
    weights: Array,
) -> tuple[Array, Array]:
    """Each row's log-likelihood, and the gradient of their weighted sum in the `shocks` and the `noise`.

    Those are the variances of the states' steps and of the cells. A row that resolves the start scores 0.
    """
    n, k = len(y), len(loadings)
    row_scores, errors, precisions = zeros(n), zeros(n), zeros(n)
    gains = zeros((n, k))
    mean, product, diffuse_product = zeros(k), zeros(k), zeros(k)
    covariance, diffuse, work = zeros((k, k)), zeros((k, k)), zeros((k, k))
    n_unknown = 0
    for t in range(n):
        if heads[t]:
            mean[:], covariance[:], diffuse[:], n_unknown = 0.0, 0.0, 0.0, k
            for a in range(k):
                diffuse[a, a] = 1.0
        else:
            _carry_vector(targets, sources, values, mean, product)
            _carry(targets, sources, values, covariance, work)
            if n_unknown:
                _carry(targets, sources, values, diffuse, work)
            for a in range(k):
                covariance[a, a] += shocks[a]
        if np.isnan(y[t]):
            continue
        error = y[t]
        for a in range(k):
            error -= loadings[a] * mean[a]
        variance = _times(covariance, loadings, product) + noise
        diffuse_variance = _times(diffuse, loadings, diffuse_product) if n_unknown else 0.0
        is_resolving = diffuse_variance > _RESOLVED
        for a in range(k):
            gains[t, a] = (
                diffuse_product[a] / diffuse_variance if is_resolving else product[a] / variance
            )
            mean[a] += gains[t, a] * error
        _update(covariance, gains[t], product, variance)
        if is_resolving:
            _update(diffuse, gains[t], diffuse_product, diffuse_variance)
            n_unknown -= 1
        else:
            errors[t], precisions[t] = error / variance, 1 / variance
            row_scores[t] = -(np.log(2 * np.pi * variance) + error * errors[t]) / 2
    gradient = zeros(k + 1)
    pull, pull_variance = mean, covariance  # r and N of the smoother
    for t in range(n - 1, -1, -1):
        if t == n - 1 or heads[t + 1]:
            pull[:], pull_variance[:] = 0.0, 0.0
        _carry_vector(sources, targets, values, pull, product)
        _carry(sources, targets, values, pull_variance, work)
        if not np.isnan(y[t]):
            smoothed = errors[t]
            for a in range(k):
                smoothed -= gains[t, a] * pull[a]
            variance = precisions[t] + _times(pull_variance, gains[t], product)
            gradient[k] += weights[t] * (smoothed**2 - variance) / 2
            for a in range(k):
                pull[a] += loadings[a] * smoothed
            _update(pull_variance, loadings, product, variance)
        for a in range(0 if heads[t] else k):
            gradient[a] += weights[t] * (pull[a] ** 2 - pull_variance[a, a]) / 2
    return row_scores, gradient
