"""Markov chains whose transitions differ from row to row.

`table` is (k, n) log emissions, with the log initial probabilities added in each sequence's first
row, where `heads` is true. `transitions[i, j, t]` is the probability of going from i into j at row
t, and is never 0.
"""

import numpy as np

from latentia.data.types import Array
from latentia.kernels.arrays import empty, zeros
from latentia.kernels.compiler import kernel
from latentia.kernels.posterior import LOWEST


@kernel
def forward(table: Array, transitions: Array, heads: Array) -> tuple[Array, Array]:
    """Turn the table into filtered probabilities. Return the log-likelihoods and predicted probabilities."""
    k, n = table.shape
    scores = empty(n)
    predicted = empty((k, n))
    for t in range(n):
        top, mass = LOWEST, 0.0
        for j in range(k):
            top = max(top, table[j, t])
        for j in range(k):
            probability = 1.0
            if not heads[t]:
                probability = 0.0
                for i in range(k):
                    probability += table[i, t - 1] * transitions[i, j, t]
            predicted[j, t] = probability
            below = max(table[j, t], LOWEST) - top
            table[j, t] = probability * np.exp(below) if below > -600 else 0.0
            mass += table[j, t]
        for j in range(k):
            table[j, t] /= mass
        scores[t] = top + np.log(mass)
    return scores, predicted


@kernel
def backward(
    table: Array, predicted: Array, transitions: Array, heads: Array, weights: Array
) -> Array:
    """Turn filtered probabilities into weighted posteriors. Return the (k, k, n) expected transitions."""
    k, n = table.shape
    pairs = zeros((k, k, n))
    ratios = empty(k)
    for t in range(n - 1, -1, -1):
        if t == n - 1 or heads[t + 1]:
            for j in range(k):
                table[j, t] *= weights[t]
        if heads[t]:
            continue
        for j in range(k):
            ratios[j] = table[j, t] / predicted[j, t]
        for i in range(k):
            before = table[i, t - 1]
            total = 0.0
            for j in range(k):
                pair = before * transitions[i, j, t] * ratios[j]
                pairs[i, j, t] = pair
                total += pair
            table[i, t - 1] = total
    return pairs


@kernel
def viterbi(table: Array, log_transitions: Array, heads: Array) -> Array:
    """The likeliest path of states through each sequence."""
    k, n = table.shape
    best = empty((n, k))
    backpointers = zeros((n, k), np.int32)
    path = zeros(n, np.intp)
    for t in range(n):
        for j in range(k):
            incoming = 0.0 if heads[t] else -np.inf
            for i in range(0 if heads[t] else k):
                value = best[t - 1, i] - best[t - 1, path[t - 1]] + log_transitions[i, j, t]
                backpointers[t, j] = i if value > incoming else backpointers[t, j]
                incoming = max(value, incoming)
            best[t, j] = incoming + max(table[j, t], LOWEST)
            path[t] = j if best[t, j] > best[t, path[t]] else path[t]
    for t in range(n - 1, 0, -1):
        if not heads[t]:
            path[t - 1] = backpointers[t, path[t]]
    return path


@kernel
def walk(heads: Array, firsts: Array, nexts: Array) -> Array:
    """Follow a path of states that were drawn beforehand.

    Row t takes `firsts[t]` if it begins a sequence, and otherwise `nexts[previous state, t]`.
    """
    path = empty(heads.size, np.intp)
    for t in range(heads.size):
        path[t] = firsts[t] if heads[t] else nexts[path[t - 1], t]
    return path
