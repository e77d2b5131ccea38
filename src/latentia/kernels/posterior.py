"""Normalization of log joint densities into posteriors. Tables are (components, rows)."""

import numpy as np

from latentia.data.types import Array
from latentia.kernels.arrays import empty, zeros
from latentia.kernels.blocks import ROWS, STRIDE, read_run, read_table, write_table
from latentia.kernels.compiler import kernel, part
from latentia.kernels.simd import (
    WIDE,
    exp,
    fma,
    if_less,
    larger,
    load_wide,
    log,
    splat_wide,
    store,
    total,
)

NEGLIGIBLE = -40.0  # a posterior under exp(-40) = 4e-18 of a row's largest is exactly zero
LOWEST = -1e300  # the log joint of a row so far away that its distance overflows


@part
def normalize_block(joint: Array, k: int, weights: Array, scores: Array) -> float:
    """Turn log joints into posteriors times `weights`, in place; return the weighted sum of scores.

    `scores` receives each row's log-likelihood.
    """
    objective = splat_wide(0.0)
    for i in range(0, ROWS, WIDE):
        top, mass = splat_wide(LOWEST), splat_wide(0.0)
        for j in range(k):
            top = larger(load_wide(joint, j * STRIDE + i), top)
        for j in range(k):
            below = larger(load_wide(joint, j * STRIDE + i), LOWEST) - top
            share = if_less(below, NEGLIGIBLE, 0.0, exp(below))
            store(joint, j * STRIDE + i, share)
            mass = mass + share
        weight = load_wide(weights, i)
        score = top + log(mass)
        factor = weight / mass
        for j in range(k):
            store(joint, j * STRIDE + i, load_wide(joint, j * STRIDE + i) * factor)
        store(scores, i, score)
        objective = fma(weight, score, objective)
    return float(total(objective))


@kernel
def normalize(joint: Array, weights: Array) -> Array:
    """Turn a table of log joints into posteriors times `weights`; return the log-likelihoods."""
    k, n = joint.shape
    block = zeros(k * STRIDE)
    row_weights = zeros(ROWS)
    row_scores = zeros(ROWS)
    scores = empty(n)
    for first in range(0, n, ROWS):
        count = min(ROWS, n - first)
        read_table(joint, first, count, block)
        read_run(weights, first, count, row_weights, 0)
        normalize_block(block, k, row_weights, row_scores)
        write_table(block, first, count, joint)
        for i in range(count):
            scores[first + i] = row_scores[i]
    return scores


@kernel
def likeliest(table: Array) -> Array:
    """The argmax down each column of a table, which NumPy would find by a transposed copy."""
    k, n = table.shape
    labels = empty(n, np.intp)
    best = empty(n)
    for i in range(n):
        labels[i] = 0
        best[i] = table[0, i]
    for j in range(1, k):
        for i in range(n):
            labels[i] = j if table[j, i] > best[i] else labels[i]
            best[i] = max(best[i], table[j, i])
    return labels
