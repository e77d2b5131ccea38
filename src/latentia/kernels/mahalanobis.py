"""Squared Mahalanobis distances from a block of rows to components.

`whiten` is (k, d, d), the inverses of the covariances' lower Cholesky factors, or (k, d), the
inverse standard deviations of diagonal covariances. Numba compiles each form on its own.
"""

from latentia.data.types import Array
from latentia.kernels.arrays import empty
from latentia.kernels.blocks import ROWS, STRIDE
from latentia.kernels.compiler import kernel, part, summing_part, unsigned
from latentia.kernels.simd import WIDE, fma, load_wide, splat_wide, store


@part
def whitened_origin(origin: Array, means: Array, whiten: Array) -> Array:
    """whiten @ (origin - mean) for each component: the offset for whitening a row less the origin."""
    k, d = means.shape
    offsets = empty((k, d))
    for j in range(k):
        for a in range(d):
            if whiten.ndim == 2:
                offsets[j, a] = whiten[j, a] * (origin[a] - means[j, a])
            else:
                offset = 0.0
                for b in range(a + 1):
                    offset += whiten[j, a, b] * (origin[b] - means[j, b])
                offsets[j, a] = offset
    return offsets


@part
def distance_block(
    block: Array,
    offsets: Array,
    whiten: Array,
    components: tuple[int, int],
    factor: float,
    constants: Array,
    out: Array,
) -> None:
    """For j in a range, line j of `out` becomes `constants[j]` + `factor` * the squared distance.

    A strip of rows stays in L1 while the components pass. The full tile is 4 whitened coordinates
    by one wide vector of rows: each load feeds four multiply-adds. The first d mod 4 coordinates,
    the shortest, go one at a time.
    """
    d = offsets.shape[1]
    for i in range(0, ROWS, WIDE):
        for j in range(unsigned(components[0]), unsigned(components[1])):
            squares = splat_wide(0.0)
            if whiten.ndim == 2:
                for a in range(d):
                    u = fma(whiten[j, a], load_wide(block, a * STRIDE + i), offsets[j, a])
                    squares = fma(u, u, squares)
            else:
                for a in range(d & 3):
                    u = splat_wide(offsets[j, a])
                    for b in range(a + 1):
                        u = fma(whiten[j, a, b], load_wide(block, b * STRIDE + i), u)
                    squares = fma(u, u, squares)
                for a in range(d & 3, d, 4):
                    u, v = splat_wide(offsets[j, a]), splat_wide(offsets[j, a + 1])
                    w, z = splat_wide(offsets[j, a + 2]), splat_wide(offsets[j, a + 3])
                    for b in range(a + 2):
                        x = load_wide(block, b * STRIDE + i)
                        u, v = fma(whiten[j, a, b], x, u), fma(whiten[j, a + 1, b], x, v)
                        w, z = fma(whiten[j, a + 2, b], x, w), fma(whiten[j, a + 3, b], x, z)
                    x = load_wide(block, (a + 2) * STRIDE + i)
                    w, z = fma(whiten[j, a + 2, a + 2], x, w), fma(whiten[j, a + 3, a + 2], x, z)
                    z = fma(whiten[j, a + 3, a + 3], load_wide(block, (a + 3) * STRIDE + i), z)
                    squares = fma(u, u, fma(v, v, fma(w, w, fma(z, z, squares))))
            store(out, j * STRIDE + i, fma(factor, squares, constants[j]))


@summing_part
def _distance(whiten: Array, centred: Array) -> float:
    """The squared length of `whiten @ centred`, where `whiten` is lower triangular."""
    total = 0.0
    for a in range(centred.size):
        line = whiten[a]
        value = 0.0
        for b in range(a + 1):
            value += line[b] * centred[b]
        total += value * value
    return total


@kernel
def row_by_row(X: Array, means: Array, whiten: Array) -> Array:
    """The (k, n) squared distances under full covariances, for far fewer rows than fill a block."""
    n, d = X.shape
    k = means.shape[0]
    table = empty((k, n))
    centred = empty(d)
    for j in range(k):
        for i in range(n):
            for a in range(d):
                centred[a] = X[i, a] - means[j, a]
            table[j, i] = _distance(whiten[j], centred)
    return table
