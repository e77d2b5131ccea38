"""Markov chains whose transitions differ from row to row.

`table` is (k, n) log emissions, with the log chances of the first state added in each sequence's first
row. `moves[i, j, t]` is the chance of going from i into j at row t, and is never 0.
"""

import numpy as np

from latentia.data.types import Array
from latentia.kernels.compiler import kernel
from latentia.kernels.posterior import LOWEST


@kernel
def forward(table: Array, moves: Array, heads: Array) -> tuple[Array, Array]:
    """Turn the table into filtered chances. Returns the rows' scores, and their predicted chances."""
    k, n = table.shape
    scores = np.empty(n)
    ahead = np.empty((k, n))
    for t in range(n):
        top, mass = LOWEST, 0.0
        for j in range(k):
            top = max(top, table[j, t])
        for j in range(k):
            chance = 1.0
            if not heads[t]:
                chance = 0.0
                for i in range(k):
                    chance += table[i, t - 1] * moves[i, j, t]
            ahead[j, t] = chance
            below = max(table[j, t], LOWEST) - top
            table[j, t] = chance * np.exp(below) if below > -600 else 0.0
            mass += table[j, t]
        for j in range(k):
            table[j, t] /= mass
        scores[t] = top + np.log(mass)
    return scores, ahead


@kernel
def backward(table: Array, ahead: Array, moves: Array, heads: Array, weights: Array) -> Array:
    """Turn filtered chances into weighted posteriors. Returns the weighted moves, shaped as `moves`."""
    k, n = table.shape
    pairs = np.zeros((k, k, n))
    shares = np.empty(k)
    for t in range(n - 1, -1, -1):
        if t == n - 1 or heads[t + 1]:
            for j in range(k):
                table[j, t] *= weights[t]
        if heads[t]:
            continue
        for j in range(k):
            shares[j] = table[j, t] / ahead[j, t]
        for i in range(k):
            before = table[i, t - 1]
            total = 0.0
            for j in range(k):
                pair = before * moves[i, j, t] * shares[j]
                pairs[i, j, t] = pair
                total += pair
            table[i, t - 1] = total
    return pairs


@kernel
def viterbi(table: Array, log_moves: Array, heads: Array) -> Array:
    k, n = table.shape
    best = np.empty((n, k))
    before = np.zeros((n, k), np.int32)
    path = np.zeros(n, np.intp)
    for t in range(n):
        for j in range(k):
            reach = 0.0 if heads[t] else -np.inf
            for i in range(0 if heads[t] else k):
                value = best[t - 1, i] - best[t - 1, path[t - 1]] + log_moves[i, j, t]
                before[t, j] = i if value > reach else before[t, j]
                reach = max(value, reach)
            best[t, j] = reach + max(table[j, t], LOWEST)
            path[t] = j if best[t, j] > best[t, path[t]] else path[t]
    for t in range(n - 1, 0, -1):
        if not heads[t]:
            path[t - 1] = before[t, path[t]]
    return path


@kernel
def walk(heads: Array, firsts: Array, nexts: Array) -> Array:
    """A path, from each row's state if it begins a sequence, and its (k, n) states after each other."""
    path = np.empty(heads.size, np.intp)
    for t in range(heads.size):
        path[t] = firsts[t] if heads[t] else nexts[path[t - 1], t]
    return path
