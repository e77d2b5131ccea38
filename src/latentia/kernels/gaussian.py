"""Passes of Gaussian components over complete rows.

X is C-contiguous, float32 or float64; all arithmetic is float64. `origin` is any point inside the
data, taken off each row as it is read. Moments are about `means`. `whiten` is described in
`mahalanobis`, and `constants` are the components' log joints at their means.
"""

import numpy as np

from latentia.data.types import Array
from latentia.kernels.arrays import empty, zeros
from latentia.kernels.blocks import (
    ROWS,
    STRIDE,
    gather_run,
    padded,
    read_run,
    read_table,
    write_table,
)
from latentia.kernels.compiler import kernel, unsigned
from latentia.kernels.constants import Moments
from latentia.kernels.mahalanobis import distance_block, whitened_origin
from latentia.kernels.moments import (
    add_posteriors,
    new_block,
    new_queue,
    new_workspace,
    unpack,
)
from latentia.kernels.posterior import normalize_block
from latentia.kernels.products import add_products, column_pairs, merge, new_products
from latentia.kernels.simd import LANES, WIDE, if_less, larger, load_wide, splat_wide, store


def mixture_pass(
    X: Array, weights: Array, origin: Array, means: Array, whiten: Array, constants: Array
) -> tuple[Moments, float]:
    """The moments and log-likelihood of a whole E-step, fused so that no step leaves the cache."""
    pairs = column_pairs(len(X), origin, means, whiten)
    return _mixture_pass(X, weights, origin, means, whiten, constants, pairs)


@kernel
def _mixture_pass(
    X: Array,
    weights: Array,
    origin: Array,
    means: Array,
    whiten: Array,
    constants: Array,
    pairs: Array | None,
) -> tuple[Moments, float]:
    """The kernel of `mixture_pass`. If `pairs` is None, Numba skips compiling the branches that use it."""
    n, d = X.shape
    k = means.shape[0]
    starts = zeros(ROWS, np.intp)
    block = new_block(d)
    joint = zeros(padded(k, LANES) * STRIDE)
    row_weights, scores = zeros(ROWS), zeros(ROWS)
    offsets = whitened_origin(origin, means, whiten)
    workspace = new_workspace(origin, means, whiten)
    queue = new_queue(k, d)
    if pairs is not None:
        products = new_products(k, pairs)
    objective = 0.0
    for first in range(0, n, ROWS):
        count = gather_run(X, first, origin, starts, block)
        last = first + ROWS >= n
        read_run(weights, first, count, row_weights, 0)
        distance_block(block, offsets, whiten, (0, k), -0.5, constants, joint)
        objective += normalize_block(joint, k, row_weights, scores)
        if pairs is not None:  # noqa: SIM102
            if not last and add_products(block, joint, k, pairs, products):
                continue
        add_posteriors(X, origin, starts, block, joint, last, whiten, workspace, queue)
    moments = unpack(workspace, whiten)
    if pairs is not None:
        merge(products[0], pairs, origin, means, moments[0], moments[1], moments[2])
    return moments, objective


@kernel
def mixture_posterior(
    X: Array, origin: Array, means: Array, whiten: Array, constants: Array
) -> tuple[Array, Array]:
    """The (k, n) posteriors and each row's log-likelihood."""
    n, d = X.shape
    k = means.shape[0]
    starts = zeros(ROWS, np.intp)
    block = new_block(d)
    joint = zeros(k * STRIDE)
    ones = block[d * STRIDE :]
    row_scores = zeros(ROWS)
    offsets = whitened_origin(origin, means, whiten)
    posterior = empty((k, n))
    scores = empty(n)
    for first in range(0, n, ROWS):
        count = gather_run(X, first, origin, starts, block)
        distance_block(block, offsets, whiten, (0, k), -0.5, constants, joint)
        normalize_block(joint, k, ones, row_scores)
        write_table(joint, first, count, posterior)
        for i in range(count):
            scores[first + i] = row_scores[i]
    return posterior, scores


@kernel
def likeliest(X: Array, origin: Array, means: Array, whiten: Array, constants: Array) -> Array:
    """Each row's likeliest component, with no exponential and no table of posteriors."""
    n, d = X.shape
    k = means.shape[0]
    starts = zeros(ROWS, np.intp)
    block = new_block(d)
    joint = zeros(k * STRIDE)
    offsets = whitened_origin(origin, means, whiten)
    labels = empty(n, np.intp)
    for first in range(0, n, ROWS):
        count = gather_run(X, first, origin, starts, block)
        distance_block(block, offsets, whiten, (0, k), -0.5, constants, joint)
        for i in range(0, ROWS, WIDE):
            best = splat_wide(-np.inf)
            index = splat_wide(0.0)
            for j in range(k):
                line = load_wide(joint, j * STRIDE + i)
                best, index = larger(line, best), if_less(best, line, j, index)
            store(joint, i, index)
        for i in range(count):
            labels[unsigned(first + i)] = joint[i]
    return labels


@kernel
def add_distances(
    X: Array,
    origin: Array,
    means: Array,
    whiten: Array,
    factor: float,
    constants: Array,
    table: Array,
) -> None:
    """Add constants[j] + factor * the squared distance from row i to component j, to table[j, i]."""
    n, d = X.shape
    k = means.shape[0]
    starts = zeros(ROWS, np.intp)
    block = new_block(d)
    out = zeros(k * STRIDE)
    offsets = whitened_origin(origin, means, whiten)
    for first in range(0, n, ROWS):
        count = gather_run(X, first, origin, starts, block)
        distance_block(block, offsets, whiten, (0, k), factor, constants, out)
        for j in range(k):
            for i in range(count):
                table[j, unsigned(first + i)] += out[unsigned(j * STRIDE + i)]


@kernel
def weighted_moments(X: Array, table: Array, origin: Array, means: Array, whiten: Array) -> Moments:
    """The moments under a (k, n) table of weights. `whiten` gives only the second moments' shape."""
    n, d = X.shape
    k = means.shape[0]
    starts = zeros(ROWS, np.intp)
    block = new_block(d)
    weight_block = zeros(k * STRIDE)
    workspace = new_workspace(origin, means, whiten)
    queue = new_queue(k, d)
    for first in range(0, n, ROWS):
        read_table(table, first, gather_run(X, first, origin, starts, block), weight_block)
        add_posteriors(
            X, origin, starts, block, weight_block, first + ROWS >= n, whiten, workspace, queue
        )
    return unpack(workspace, whiten)
