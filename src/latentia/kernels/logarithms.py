"""Markov chains in logarithms, where nothing underflows: smoothing, and the likeliest path."""

import numpy as np

from latentia.data.types import Array
from latentia.kernels.compiler import kernel, part
from latentia.kernels.posterior import LOWEST


@part
def _log_total(terms: Array) -> float:
    top, mass = -np.inf, 0.0
    for term in terms:
        top = max(top, term)
    for term in terms:
        mass += np.exp(term - top) if term - top > -50 else 0.0
    return float(top + np.log(mass))


@part
def _logs(chances: Array) -> Array:
    flat, logs = chances.reshape(chances.size), np.empty(chances.size)
    for i in range(logs.size):
        logs[i] = np.log(flat[i])
    return logs


@part
def _emission(value: float) -> float:
    """A distance that overflowed makes a state very unlikely, not impossible."""
    return value if value > LOWEST else LOWEST


@part
def smooth_in_logs(
    table: Array,
    first: int,
    length: int,
    weight: float,
    start: Array,
    transitions: Array,
    filtered: bool,
    scores: Array,
    counts: Array,
) -> None:
    """One sequence of `chains.forward_backward`."""
    k, moves = start.size, _logs(transitions)
    forward, terms, ahead, backward = np.empty((length, k)), np.empty(k), np.empty(k), np.empty(k)
    for t in range(length):
        for j in range(k):
            for i in range(k if t else 0):
                terms[i] = forward[t - 1, i] + moves[i * k + j]
            table[j, first + t] = _emission(table[j, first + t])
            forward[t, j] = (_log_total(terms) if t else np.log(start[j])) + table[j, first + t]
        scores[first + t] = _log_total(forward[t])
        for j in range(k):
            forward[t, j] -= scores[first + t]
    for t in range(length - 1, -1, -1):
        for i in range(k):
            for j in range(k):
                terms[j] = moves[i * k + j] + ahead[j]
            backward[i] = _log_total(terms) if t < length - 1 else 0.0
        for i in range(k):
            terms[i] = forward[t, i] + backward[i]
        whole = _log_total(terms)  # 0, but for rounding in very large terms
        for i in range(k):
            for j in range(k if t < length - 1 else 0):
                counts[i, j] += weight * np.exp(forward[t, i] + moves[i * k + j] + ahead[j] - whole)
        for i in range(k):
            ahead[i] = backward[i] - whole + (table[i, first + t] - scores[first + t])
            table[i, first + t] = weight * np.exp(forward[t, i] if filtered else terms[i] - whole)


@kernel
def viterbi(table: Array, ends: Array, start: Array, transitions: Array) -> Array:
    """The likeliest path through each sequence, from (states, rows) log emissions."""
    k, n = table.shape
    moves, path, before = _logs(transitions), np.empty(n, np.intp), np.empty((n, k), np.int32)
    best, reach = np.empty(k), np.empty(k)
    for s in range(ends.size - 1):
        for t in range(ends[s], ends[s + 1]):
            for j in range(k):
                reach[j], before[t, j] = np.log(start[j]) if t == ends[s] else -np.inf, 0
            for i in range(k if t > ends[s] else 0):
                for j in range(k):
                    value = best[i] + moves[i * k + j]
                    before[t, j], reach[j] = (
                        i if value > reach[j] else before[t, j],
                        max(value, reach[j]),
                    )
            state = 0
            for j in range(k):
                reach[j] += _emission(table[j, t])
                state = j if reach[j] > reach[state] else state
            for j in range(k):
                best[j] = reach[j] - reach[state]
            path[t] = state
        for t in range(ends[s + 1] - 1, ends[s], -1):
            path[t - 1] = before[t, path[t]]
    return path


@kernel
def walk(heads: Array, draws: Array, cumulative: Array) -> Array:
    """States from uniform draws. The lines of `cumulative` are the transitions, then the start."""
    k, states, state = cumulative.shape[1], np.empty(heads.size, np.intp), 0
    for t in range(heads.size):
        line, state = k if heads[t] else state, 0
        while state < k - 1 and draws[t] * cumulative[line, k - 1] >= cumulative[line, state]:
            state += 1
        states[t] = state
    return states
