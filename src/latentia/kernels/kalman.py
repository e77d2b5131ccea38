"""The Kalman filter and the smoother of Rauch, Tung and Striebel, in the state's dimension alone.

A row comes as information about the state: a matrix, which is `precisions[patterns[t]]`, and a
vector. The update works on Cholesky factors, so a covariance stays positive semidefinite, and a
singular one needs no inverse. Once the covariances are steady they are only copied. `heads` is true
at the first row of each sequence.
"""

from typing import NamedTuple

import numpy as np

from latentia.data.types import Array
from latentia.kernels.arrays import empty, zeros
from latentia.kernels.compiler import kernel, part

_STEADY = 1e-14  # a covariance whose relative change is under this has reached its steady state
_SINGULAR = 1e-14  # share of a variance: a smaller pivot counts as zero


class Filtered(NamedTuple):
    """The output of the Kalman filter for each row."""

    means: Array  # (n, k), given the rows so far
    covariances: Array
    predicted_means: Array  # given only the rows before
    # The lower Cholesky factors of the predicted covariances, with reciprocals on the diagonal.
    predicted_factors: Array
    misfits: Array  # minus twice the state's part of each row's log-likelihood
    is_steady: Array  # whether the covariances are those of the row before


@part
def _factorize(matrix: Array, k: int) -> None:
    """Replace a positive semidefinite matrix by its lower Cholesky factor."""
    for a in range(k):
        pivot = matrix[a, a]
        for c in range(a):
            pivot -= matrix[a, c] ** 2
        matrix[a, a] = np.sqrt(pivot) if pivot > _SINGULAR * matrix[a, a] else 0.0
        inverse = 1 / matrix[a, a] if matrix[a, a] else 0.0
        for b in range(a + 1, k):
            value = matrix[b, a]
            for c in range(a):
                value -= matrix[b, c] * matrix[a, c]
            matrix[b, a] = value * inverse
            matrix[a, b] = 0.0


@part
def _multiply(first: Array, second: Array, out: Array, k: int) -> None:
    """Set `out` to first @ second.T."""
    for a in range(k):
        for b in range(k):
            total = 0.0
            for c in range(k):
                total += first[a, c] * second[b, c]
            out[a, b] = total


@part
def _has_changed(new: Array, old: Array, k: int) -> bool:
    """Whether two covariances differ by more than `_STEADY`."""
    for a in range(k):
        for b in range(a + 1):
            if (new[a, b] - old[a, b]) ** 2 > _STEADY**2 * new[a, a] * new[b, b]:
                return True
    return False


@kernel
def forward(
    transition: Array,
    process_covariance: Array,
    first_means: Array,
    first_covariances: Array,
    heads: Array,
    precisions: Array,
    patterns: Array,
    information_vectors: Array,
) -> Filtered:
    """Run the Kalman filter. The first means and covariances are one for each sequence, or one for all."""
    n, k = information_vectors.shape
    means = empty((n, k))
    covariances = empty((n, k, k))
    predicted_means = empty((n, k))
    predicted_factors = empty((n, k, k))
    misfits = empty(n)
    is_steady = zeros(n, np.bool_)
    predicted = empty((k, k))
    last_predicted = zeros((k, k))
    factor = empty((k, k))
    factor_t = empty((k, k))
    inner = empty((k, k))
    work = empty((k, k))
    updated_factor = empty((k, k))
    updated = zeros((k, k))
    precision = empty((k, k))
    residual = empty(k)
    whitened = empty(k)
    s = -1
    log_determinant = 0.0
    for t in range(n):
        repeats = not heads[t] and patterns[t] == patterns[t - 1]
        s = min(s + heads[t], len(first_means) - 1)
        for a in range(k):
            total = first_means[s, a] if heads[t] else 0.0
            for b in range(0 if heads[t] else k):
                total += transition[a, b] * means[t - 1, b]
            predicted_means[t, a] = total
        if not (repeats and is_steady[t - 1]):
            _multiply(transition, updated, work, k)
            _multiply(work, transition, predicted, k)
            for a in range(k):
                for b in range(k):
                    predicted[a, b] = (
                        first_covariances[s, a, b]
                        if heads[t]
                        else predicted[a, b] + process_covariance[a, b]
                    )
        is_steady[t] = repeats and (
            is_steady[t - 1] or not _has_changed(predicted, last_predicted, k)
        )
        if not is_steady[t]:
            for a in range(k):
                for b in range(k):
                    factor[a, b] = last_predicted[a, b] = predicted[a, b]
                    precision[a, b] = precisions[patterns[t], a, b]
            _factorize(factor, k)
            for a in range(k):
                for b in range(k):
                    factor_t[a, b] = factor[b, a]
            _multiply(factor_t, precision, work, k)
            _multiply(work, factor_t, inner, k)
            for a in range(k):
                inner[a, a] += 1
            _factorize(inner, k)
            log_determinant = 1.0  # a running product, until its logarithm is taken below
            for a in range(k):  # updated_factor @ updated_factor.T is the covariance after the row
                log_determinant *= inner[a, a]
                inner[a, a] = 1 / max(inner[a, a], 1.0)
                for b in range(k):
                    total = factor[b, a]
                    for c in range(a):
                        total -= inner[a, c] * updated_factor[b, c]
                    updated_factor[b, a] = total * inner[a, a]
            _multiply(updated_factor, updated_factor, updated, k)
            log_determinant = 2 * np.log(max(log_determinant, 1.0))
            for a in range(k):
                factor[a, a] = 1 / factor[a, a] if factor[a, a] else 0.0
        for a in range(k):
            total = information_vectors[t, a]
            for b in range(k):
                total -= precision[a, b] * predicted_means[t, b]
                covariances[t, a, b], predicted_factors[t, a, b] = updated[a, b], factor[a, b]
            residual[a] = total
        for a in range(k):
            total = 0.0
            for b in range(k):
                total += updated_factor[b, a] * residual[b]
            whitened[a] = total
        misfits[t] = log_determinant
        for a in range(k):
            total = predicted_means[t, a]
            for b in range(k):
                total += updated_factor[a, b] * whitened[b]
            means[t, a] = total
        for a in range(k - 1, -1, -1):
            total = whitened[a]
            for b in range(a + 1, k):
                total -= inner[b, a] * whitened[b]
            whitened[a] = total * inner[a, a]
            misfits[t] += whitened[a] ** 2
    return Filtered(means, covariances, predicted_means, predicted_factors, misfits, is_steady)


@kernel
def backward(transition: Array, filtered: Filtered, heads: Array, weights: Array) -> Array:
    """Run the smoother: turn the filtered means and covariances into those given all the rows.

    Returns the weighted sum of the covariances of each state with the one before.
    """
    n, k = filtered.means.shape
    means, covariances, predicted_means, predicted_factors, _, is_steady = filtered
    covariance, smoothed, gain, conditional = (
        empty((k, k)),
        empty((k, k)),
        empty((k, k)),
        empty((k, k)),
    )
    cross, work, total_cross = empty((k, k)), empty((k, k)), zeros((k, k))
    # Whether the gain, and the smoothed covariance, are those of the row after.
    has_gain = is_settled = False
    for t in range(n - 2, -1, -1):
        if heads[t + 1]:
            has_gain = is_settled = False
            continue
        if not (has_gain and is_steady[t + 1] and is_steady[t + 2]):
            is_settled = False
            for a in range(k):
                for b in range(k):
                    covariance[a, b] = covariances[t, a, b]
                    smoothed[a, b] = covariances[t + 1, a, b]
            _multiply(covariance, transition, gain, k)
            for a in range(k):
                for b in range(k):
                    total = gain[a, b]
                    for c in range(b):
                        total -= predicted_factors[t + 1, b, c] * gain[a, c]
                    gain[a, b] = total * predicted_factors[t + 1, b, b]
            _multiply(gain, gain, conditional, k)
            for a in range(k):
                for b in range(k - 1, -1, -1):
                    conditional[a, b] = covariance[a, b] - conditional[a, b]
                    total = gain[a, b]
                    for c in range(b + 1, k):
                        total -= predicted_factors[t + 1, c, b] * gain[a, c]
                    gain[a, b] = total * predicted_factors[t + 1, b, b]
        if not is_settled:
            _multiply(gain, smoothed, cross, k)
            _multiply(cross, gain, work, k)
            for a in range(k):
                for b in range(k):
                    work[a, b] += conditional[a, b]
            is_settled = not _has_changed(work, smoothed, k)
            for a in range(k):
                for b in range(k):
                    smoothed[a, b] = work[max(a, b), min(a, b)]
        has_gain = True
        for a in range(k):
            total = means[t, a]
            for b in range(k):
                total += gain[a, b] * (means[t + 1, b] - predicted_means[t + 1, b])
                covariances[t, a, b] = smoothed[a, b]
                total_cross[b, a] += weights[t] * cross[a, b]
            means[t, a] = total
    return total_cross


@kernel
def walk(transition: Array, heads: Array, states: Array) -> None:
    """Turn first states and process noise into simulated paths, in place."""
    for t in range(len(states)):
        for a in range(0 if heads[t] else len(transition)):
            for b in range(len(transition)):
                states[t, a] += transition[a, b] * states[t - 1, b]
