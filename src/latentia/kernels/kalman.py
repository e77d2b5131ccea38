"""The Kalman filter and the smoother of Rauch, Tung and Striebel, in the state's dimension alone.

A row comes as information about the state: a matrix, which is `precisions[patterns[t]]`, and a
vector. The update works on Cholesky factors, so a covariance never loses its positiveness, and a
singular one needs no inverse. Once the covariances are steady they are only copied.
"""

from typing import NamedTuple

import numpy as np

from latentia.data.types import Array
from latentia.kernels.compiler import kernel, part

_STEADY = 1e-14  # relative change in a covariance
_SINGULAR = 1e-14  # of a variance: a pivot under this is zero


class Filtered(NamedTuple):
    means: Array  # (n, k), given the rows so far
    covariances: Array
    ahead: Array  # the means given only the rows before
    roots: Array  # of the covariances of those, lower triangular, with reciprocals on the diagonal
    misfits: Array  # minus twice the state's part of each row's log-likelihood
    is_steady: Array  # whether the covariances are those of the row before


@part
def _factorize(matrix: Array, k: int) -> None:
    """In place, in the lower triangle."""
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
    """first @ second.T."""
    for a in range(k):
        for b in range(k):
            total = 0.0
            for c in range(k):
                total += first[a, c] * second[b, c]
            out[a, b] = total


@part
def _changes(new: Array, old: Array, k: int) -> bool:
    for a in range(k):
        for b in range(a + 1):
            if (new[a, b] - old[a, b]) ** 2 > _STEADY**2 * new[a, a] * new[b, b]:
                return True
    return False


@kernel
def forward(
    moves: Array,
    shocks: Array,
    first_means: Array,
    first_covariances: Array,
    heads: Array,
    precisions: Array,
    patterns: Array,
    pulls: Array,
) -> Filtered:
    """The first means and covariances are one for each sequence, or one for all."""
    n, k = pulls.shape
    means = np.empty((n, k))
    covariances = np.empty((n, k, k))
    ahead = np.empty((n, k))
    roots = np.empty((n, k, k))
    misfits = np.empty(n)
    is_steady = np.zeros(n, np.bool_)
    prior = np.empty((k, k))
    before = np.zeros((k, k))
    root = np.empty((k, k))
    turned = np.empty((k, k))
    inner = np.empty((k, k))
    work = np.empty((k, k))
    half = np.empty((k, k))
    after = np.zeros((k, k))
    precision = np.empty((k, k))
    gap = np.empty(k)
    white = np.empty(k)
    s = -1
    volume = 0.0
    for t in range(n):
        repeats = not heads[t] and patterns[t] == patterns[t - 1]
        s = min(s + heads[t], len(first_means) - 1)
        for a in range(k):
            total = first_means[s, a] if heads[t] else 0.0
            for b in range(0 if heads[t] else k):
                total += moves[a, b] * means[t - 1, b]
            ahead[t, a] = total
        if not (repeats and is_steady[t - 1]):
            _multiply(moves, after, work, k)
            _multiply(work, moves, prior, k)
            for a in range(k):
                for b in range(k):
                    prior[a, b] = (
                        first_covariances[s, a, b] if heads[t] else prior[a, b] + shocks[a, b]
                    )
        is_steady[t] = repeats and (is_steady[t - 1] or not _changes(prior, before, k))
        if not is_steady[t]:
            for a in range(k):
                for b in range(k):
                    root[a, b] = before[a, b] = prior[a, b]
                    precision[a, b] = precisions[patterns[t], a, b]
            _factorize(root, k)
            for a in range(k):
                for b in range(k):
                    turned[a, b] = root[b, a]
            _multiply(turned, precision, work, k)
            _multiply(work, turned, inner, k)
            for a in range(k):
                inner[a, a] += 1
            _factorize(inner, k)
            volume = 1.0
            for a in range(k):  # half @ half.T is the covariance after the row
                volume *= inner[a, a]
                inner[a, a] = 1 / max(inner[a, a], 1.0)
                for b in range(k):
                    total = root[b, a]
                    for c in range(a):
                        total -= inner[a, c] * half[b, c]
                    half[b, a] = total * inner[a, a]
            _multiply(half, half, after, k)
            volume = 2 * np.log(max(volume, 1.0))
            for a in range(k):
                root[a, a] = 1 / root[a, a] if root[a, a] else 0.0
        for a in range(k):
            total = pulls[t, a]
            for b in range(k):
                total -= precision[a, b] * ahead[t, b]
                covariances[t, a, b], roots[t, a, b] = after[a, b], root[a, b]
            gap[a] = total
        for a in range(k):
            total = 0.0
            for b in range(k):
                total += half[b, a] * gap[b]
            white[a] = total
        misfits[t] = volume
        for a in range(k):
            total = ahead[t, a]
            for b in range(k):
                total += half[a, b] * white[b]
            means[t, a] = total
        for a in range(k - 1, -1, -1):
            total = white[a]
            for b in range(a + 1, k):
                total -= inner[b, a] * white[b]
            white[a] = total * inner[a, a]
            misfits[t] += white[a] ** 2
    return Filtered(means, covariances, ahead, roots, misfits, is_steady)


@kernel
def backward(moves: Array, found: Filtered, heads: Array, weights: Array) -> Array:
    """Turn the means and covariances into those given all the rows.

    Returns the weighted sum of the covariances of each state with the one before.
    """
    n, k = found.means.shape
    means, covariances, ahead, roots, _, is_steady = found
    own, later, gain, left = np.empty((k, k)), np.empty((k, k)), np.empty((k, k)), np.empty((k, k))
    cross, work, total_cross = np.empty((k, k)), np.empty((k, k)), np.zeros((k, k))
    is_known = is_settled = (
        False  # whether the gain, and the smoothed covariance, are those of the row after
    )
    for t in range(n - 2, -1, -1):
        if heads[t + 1]:
            is_known = is_settled = False
            continue
        if not (is_known and is_steady[t + 1] and is_steady[t + 2]):
            is_settled = False
            for a in range(k):
                for b in range(k):
                    own[a, b] = covariances[t, a, b]
                    later[a, b] = covariances[t + 1, a, b]
            _multiply(own, moves, gain, k)
            for a in range(k):
                for b in range(k):
                    total = gain[a, b]
                    for c in range(b):
                        total -= roots[t + 1, b, c] * gain[a, c]
                    gain[a, b] = total * roots[t + 1, b, b]
            _multiply(gain, gain, left, k)
            for a in range(k):
                for b in range(k - 1, -1, -1):
                    left[a, b] = own[a, b] - left[a, b]
                    total = gain[a, b]
                    for c in range(b + 1, k):
                        total -= roots[t + 1, c, b] * gain[a, c]
                    gain[a, b] = total * roots[t + 1, b, b]
        if not is_settled:
            _multiply(gain, later, cross, k)
            _multiply(cross, gain, work, k)
            for a in range(k):
                for b in range(k):
                    work[a, b] += left[a, b]
            is_settled = not _changes(work, later, k)
            for a in range(k):
                for b in range(k):
                    later[a, b] = work[max(a, b), min(a, b)]
        is_known = True
        for a in range(k):
            total = means[t, a]
            for b in range(k):
                total += gain[a, b] * (means[t + 1, b] - ahead[t + 1, b])
                covariances[t, a, b] = later[a, b]
                total_cross[b, a] += weights[t] * cross[a, b]
            means[t, a] = total
    return total_cross


@kernel
def walk(moves: Array, heads: Array, states: Array) -> None:
    """Turn first states and shocks into paths, in place."""
    for t in range(len(states)):
        for a in range(0 if heads[t] else len(moves)):
            for b in range(len(moves)):
                states[t, a] += moves[a, b] * states[t - 1, b]
