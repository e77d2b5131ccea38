"""Markov chains in logarithms, where nothing underflows: smoothing, and the likeliest path.

The faster passes work on scaled probabilities. They floor tiny emissions and drop tiny forward
values, and the backward values tell how much either could have mattered. If at all, the sequence
is done again here.
"""

from typing import NamedTuple

import numpy as np

from latentia.data.types import Array
from latentia.kernels.arrays import empty, zeros
from latentia.kernels.compiler import kernel, part
from latentia.kernels.posterior import LOWEST

FLOOR = -300.0  # the least log emission, relative to the row's largest
DROPPED = 1e-200  # forward values below this are zero, which keeps subnormals out
TRUSTED = 1e50  # while scales and backward values stay within this, the two above cost under 1e-30
NEGLIGIBLE = 4e-18  # a smaller posterior is exactly zero, as in a mixture
_LOST = -50.0  # a term this far below the largest is lost in the rounding of their sum


class Job(NamedTuple):
    """The arguments of `forward_backward`, and then its results."""

    table: Array
    ends: Array
    weights: Array
    start: Array
    transitions: Array
    filtered: bool
    scores: Array
    counts: Array


@part
def _exponentiate(terms: Array) -> tuple[float, float]:
    """Replace each term by exp(term - largest). Return the largest term, and the new sum."""
    top = -np.inf
    mass = 0.0
    for i in range(terms.size):
        top = max(top, terms[i])
    for i in range(terms.size):
        terms[i] = np.exp(terms[i] - top) if terms[i] - top > _LOST else 0.0
        mass += terms[i]
    return top, mass


@part
def _logsumexp(terms: Array) -> float:
    """The logarithm of the sum of the exponentials. It overwrites `terms`."""
    top, mass = _exponentiate(terms)
    return float(top + np.log(mass))


@part
def _flat_logs(probabilities: Array) -> Array:
    flat, logs = probabilities.reshape(probabilities.size), empty(probabilities.size)
    for i in range(logs.size):
        logs[i] = np.log(flat[i])
    return logs


@part
def _clipped_emission(value: float) -> float:
    """A log emission clipped at `LOWEST`: an overflowed distance makes a state unlikely, not impossible."""
    return value if value > LOWEST else LOWEST


@part
def _forward(job: Job, first: int, length: int, log_transitions: Array) -> Array:
    """The (length, k) logarithms of the filtered probabilities. Sets the rows' scores."""
    k = job.start.size
    table = job.table
    forward = empty((length, k))
    terms = empty(k)
    for t in range(length):
        for j in range(k):
            for i in range(k if t else 0):
                terms[i] = forward[t - 1, i] + log_transitions[i * k + j]
            forward[t, j] = _logsumexp(terms) if t else np.log(job.start[j])
        # Emissions are divided by that of the likeliest state. However far the row is from all
        # of them, the chain's own terms then keep their digits.
        likeliest = 0
        for j in range(k):
            table[j, first + t] = _clipped_emission(table[j, first + t])
            terms[j] = forward[t, j] + table[j, first + t]
            likeliest = j if terms[j] > terms[likeliest] else likeliest
        top = table[likeliest, first + t]
        for j in range(k):
            terms[j] = forward[t, j] = forward[t, j] + (table[j, first + t] - top)
        largest, mass = _exponentiate(terms)
        job.scores[first + t] = top + largest + np.log(mass)
        for j in range(k):
            forward[t, j] = (forward[t, j] - largest) - np.log(mass)
    return forward


@part
def smooth_in_logs(job: Job, s: int) -> None:
    """Run forward-backward on sequence s in logarithms, and write the results to the job.

    Going back, each posterior is shared out among the states of the row before, by the filtered
    probabilities of having come from each. Those lie in [0, 1], whatever the emissions were.
    """
    first = job.ends[s]
    length = job.ends[s + 1] - job.ends[s]
    k = job.start.size
    log_transitions = _flat_logs(job.transitions)
    weight = job.weights[first]
    forward = _forward(job, first, length, log_transitions)
    posterior, later, shares = empty(k), empty(k), empty(k)
    for t in range(length - 1, -1, -1):
        for i in range(k):
            later[i] = posterior[i] if t < length - 1 else 0.0
            posterior[i] = 0.0 if t < length - 1 else np.exp(forward[t, i])
        for j in range(k):
            if later[j] > DROPPED:
                for i in range(k):
                    shares[i] = forward[t, i] + log_transitions[i * k + j]
                mass = _exponentiate(shares)[1]
                for i in range(k):
                    pair = later[j] * (shares[i] / mass)
                    posterior[i] += pair
                    job.counts[i, j] += weight * pair
        for i in range(k):
            probability = np.exp(forward[t, i]) if job.filtered else posterior[i]
            job.table[i, first + t] = weight * probability if probability > NEGLIGIBLE else 0.0


@kernel
def viterbi(table: Array, ends: Array, start: Array, transitions: Array) -> Array:
    """The likeliest path through each sequence, from (states, rows) log emissions."""
    k, n = table.shape
    log_transitions = _flat_logs(transitions)
    path = empty(n, np.intp)
    backpointers = zeros((n, k), np.int32)
    best, incoming = empty(k), empty(k)
    for s in range(ends.size - 1):
        for t in range(ends[s], ends[s + 1]):
            for j in range(k):
                incoming[j] = np.log(start[j]) if t == ends[s] else -np.inf
            for i in range(k if t > ends[s] else 0):
                for j in range(k):
                    value = best[i] + log_transitions[i * k + j]
                    backpointers[t, j] = i if value > incoming[j] else backpointers[t, j]
                    incoming[j] = max(value, incoming[j])
            state = 0
            for j in range(k):
                best[j] = incoming[j] + _clipped_emission(table[j, t])
                state = j if best[j] > best[state] else state
            top = _clipped_emission(table[state, t])  # taken off first, as in `_forward`
            for j in range(k):
                best[j] = incoming[j] + (_clipped_emission(table[j, t]) - top)
            for j in range(k):
                state = j if best[j] > best[state] else state
            path[t] = state
            top = best[state]
            for j in range(k):
                best[j] -= top
        for t in range(ends[s + 1] - 1, ends[s], -1):
            path[t - 1] = backpointers[t, path[t]]
    return path


@kernel
def walk(heads: Array, draws: Array, cumulative: Array) -> Array:
    """Simulate states from uniform draws. The rows of `cumulative` are the transitions, then the start."""
    k = cumulative.shape[1]
    states = empty(heads.size, np.intp)
    state = 0
    for t in range(heads.size):
        row = k if heads[t] else state
        state = 0
        while state < k - 1 and draws[t] * cumulative[row, k - 1] >= cumulative[row, state]:
            state += 1
        states[t] = state
    return states
