"""Weighted moments of a block of rows about each component's mean.

A line of ones follows the block's d columns, so that one triangle of products holds the second
moments, the first moments and the mass. Diagonal covariances keep sums and squares only.
"""

import numpy as np

from latentia.data.types import Array
from latentia.kernels.arrays import empty, zeros
from latentia.kernels.blocks import ROWS, STRIDE, gather, padded
from latentia.kernels.compiler import part, unsigned
from latentia.kernels.constants import Moments
from latentia.kernels.simd import (
    LANES,
    WIDE,
    count_bits,
    fma,
    lanes_less,
    load,
    load_wide,
    lowest_bit,
    splat,
    store,
    total,
)

Workspace = tuple[Array, Array, Array, Array]  # sums, centred means, centred block, weighted lines
Queue = tuple[Array, Array, Array, Array]  # row offsets, their weights, counts, a spare block

_MIN_QUEUE_COLUMNS = 8  # columns; with fewer, gathering a row costs more than its products


@part
def new_block(d: int) -> Array:
    """A block with the line of ones, padded to whole tiles."""
    block = zeros(padded(d + 1, 3) * STRIDE)
    for i in range(ROWS):
        block[d * STRIDE + i] = 1.0
    return block


@part
def new_workspace(origin: Array, means: Array, whiten: Array) -> Workspace:
    """The running sums and the buffers that `add_block` needs."""
    k, d = means.shape
    size = padded(d + 1, 3)
    centres = zeros(k * size)
    for j in range(k):
        for a in range(d):
            centres[j * size + a] = means[j, a] - origin[a]
    sums = zeros(k * size * (2 if whiten.ndim == 2 else size))
    return sums, centres, empty(size * STRIDE if whiten.ndim == 3 else 0), zeros(3 * STRIDE)


@part
def add_block(
    block: Array, weights: Array, at: int, j: int, whiten: Array, workspace: Workspace
) -> None:
    """Add a block, weighted by the line of `weights` that starts at `at`, to component j.

    The tile is 3 by 3 products: 9 sums and 6 operands fit in 16 registers.
    """
    sums, centres, centred, weighted = workspace
    d = whiten.shape[1]
    size = padded(d + 1, 3)
    zero = splat(0.0)
    for a in range(0, size, 3):
        m0, m1, m2 = centres[j * size + a], centres[j * size + a + 1], centres[j * size + a + 2]
        u0 = u1 = u2 = v0 = v1 = v2 = w0 = w1 = w2 = zero
        for i in range(0, ROWS, LANES):
            r = load(weights, at + i)
            here = a * STRIDE + i
            x0, x1 = load(block, here) - m0, load(block, here + STRIDE) - m1
            x2 = load(block, here + 2 * STRIDE) - m2
            u, v, w = r * x0, r * x1, r * x2
            u0, v1, w2 = fma(u, x0, u0), fma(v, x1, v1), fma(w, x2, w2)
            if whiten.ndim == 2:
                v0, w0, w1 = v0 + u, w0 + v, w1 + w
            else:
                v0, w0, w1 = fma(v, x0, v0), fma(w, x0, w0), fma(w, x1, w1)
                if size > 3:
                    store(centred, here, x0)
                    store(centred, here + STRIDE, x1)
                    store(centred, here + 2 * STRIDE, x2)
                    store(weighted, i, u)
                    store(weighted, STRIDE + i, v)
                    store(weighted, 2 * STRIDE + i, w)
        if whiten.ndim == 2:
            _add_three(sums, 2 * j * size + a, total(v0), total(w0), total(w1))
            _add_three(sums, (2 * j + 1) * size + a, total(u0), total(v1), total(w2))
        else:
            line = (j * size + a) * size
            _add_three(sums, line + a, total(u0), 0.0, 0.0)
            _add_three(sums, line + size + a, total(v0), total(v1), 0.0)
            _add_three(sums, line + 2 * size + a, total(w0), total(w1), total(w2))
            for b in range(0, a, 3):
                u0 = u1 = u2 = v0 = v1 = v2 = w0 = w1 = w2 = zero
                for i in range(0, ROWS, LANES):
                    u, v = load(weighted, i), load(weighted, STRIDE + i)
                    w = load(weighted, 2 * STRIDE + i)
                    here = b * STRIDE + i
                    x0, x1 = load(centred, here), load(centred, here + STRIDE)
                    x2 = load(centred, here + 2 * STRIDE)
                    u0, u1, u2 = fma(u, x0, u0), fma(u, x1, u1), fma(u, x2, u2)
                    v0, v1, v2 = fma(v, x0, v0), fma(v, x1, v1), fma(v, x2, v2)
                    w0, w1, w2 = fma(w, x0, w0), fma(w, x1, w1), fma(w, x2, w2)
                _add_three(sums, line + b, total(u0), total(u1), total(u2))
                _add_three(sums, line + size + b, total(v0), total(v1), total(v2))
                _add_three(sums, line + 2 * size + b, total(w0), total(w1), total(w2))


@part
def _add_three(sums: Array, at: int, first: float, second: float, third: float) -> None:
    sums[unsigned(at)] += first
    sums[unsigned(at + 1)] += second
    sums[unsigned(at + 2)] += third


@part
def unpack(workspace: Workspace, whiten: Array) -> Moments:
    """The mass, first moments and second moments that the workspace has summed."""
    sums = workspace[0]
    k, d = whiten.shape[0], whiten.shape[1]
    size = padded(d + 1, 3)
    mass = empty(k)
    first = empty((k, d))
    second = empty(whiten.shape)
    for j in range(k):
        line = 2 * j * size if whiten.ndim == 2 else (j * size + d) * size
        mass[j] = sums[line + d]
        for a in range(d):
            first[j, a] = sums[line + a]
            if whiten.ndim == 2:
                second[j, a] = sums[line + size + a]
            else:
                for b in range(a + 1):
                    second[j, a, b] = second[j, b, a] = sums[(j * size + a) * size + b]
    return mass, first, second


@part
def new_queue(k: int, d: int) -> Queue:
    """An empty queue of rows for each component, for when a block has too few to fill its vectors."""
    capacity = 2 * ROWS * k if d >= _MIN_QUEUE_COLUMNS else 0
    return (
        zeros(capacity, np.intp),
        zeros(capacity),
        zeros(k, np.intp),
        new_block(d),
    )


@part
def add_posteriors(
    X: Array,
    origin: Array,
    starts: Array,
    block: Array,
    posterior: Array,
    last: bool,
    whiten: Array,
    workspace: Workspace,
    queue: Queue,
) -> None:
    """Add a block to every component, skipping the rows whose posterior is zero.

    A component that holds most of the block takes it at once. Otherwise its rows join a queue,
    which is gathered when it fills a block, or after the `last` one.
    """
    waiting, weights, counts, spare = queue
    d = X.shape[1]
    products = d if whiten.ndim == 2 else d * d // 4
    break_even = ROWS * products // (products + 2 * d) if d >= _MIN_QUEUE_COLUMNS else 0
    for j in range(whiten.shape[0]):
        n_nonzero = 0
        line = 2 * ROWS * j
        count = counts[j]
        for i in range(0, ROWS, WIDE):
            n_nonzero += count_bits(lanes_less(0.0, load_wide(posterior, j * STRIDE + i)))
        if n_nonzero > break_even:
            add_block(block, posterior, j * STRIDE, j, whiten, workspace)
        elif n_nonzero > 0:
            for i in range(0, ROWS, WIDE):
                bits = lanes_less(0.0, load_wide(posterior, j * STRIDE + i))
                while bits:
                    row = i + lowest_bit(bits)
                    waiting[unsigned(line + count)] = starts[unsigned(row)]
                    weights[unsigned(line + count)] = posterior[unsigned(j * STRIDE + row)]
                    count = count + 1
                    bits = bits & (bits - 1)
        while count >= ROWS or (last and count > 0):
            for i in range(count, ROWS):
                waiting[line + i] = waiting[line]
                weights[line + i] = 0.0
            count = max(count - ROWS, 0)
            gather(X, waiting[line + count :], origin, spare)
            add_block(spare, weights, line + count, j, whiten, workspace)
        counts[j] = count
