"""Products of sparse rows with a few components, one component in each lane.

Rows are in CSR form, and every index is below the number of features. `values` is None where all
are 1, as for the levels of a category. Tables are (components, rows).
"""

from typing import Any

import numpy as np

from latentia.data.types import Array
from latentia.kernels.arrays import empty, zeros
from latentia.kernels.compiler import kernel, unsigned
from latentia.kernels.simd import LANES, fma, load, splat, store

_ROWS = 16  # rows whose lanes are moved to or from the table together


@kernel
def add_products(
    starts: Array, indices: Array, values: Array | None, coefficients: Array, table: Array
) -> None:
    """Add coefficients @ rows.T to the table, for (k, features) coefficients."""
    k, features = coefficients.shape
    n = table.shape[1]
    by_feature, sums = zeros(features * LANES), zeros(_ROWS * LANES)
    for lane in range(0, k, LANES):
        for j in range(min(LANES, k - lane)):
            for feature in range(features):
                by_feature[feature * LANES + j] = coefficients[lane + j, feature]
        for first in range(0, n, _ROWS):
            count = min(_ROWS, n - first)
            for i in range(count):
                product = splat(0.0)
                for at in range(starts[first + i], starts[first + i + 1]):
                    line = load(by_feature, indices[unsigned(at)] * LANES)
                    if values is None:  # noqa: SIM108 (Numba prunes only a statement)
                        product = product + line
                    else:
                        product = fma(line, values[unsigned(at)], product)
                store(sums, i * LANES, product)
            for j in range(min(LANES, k - lane)):
                for i in range(count):
                    table[lane + j, unsigned(first + i)] += sums[i * LANES + j]


@kernel
def weighted_sums(
    starts: Array, indices: Array, values: Array | None, table: Array, features: int
) -> Array:
    """The (k, features) product table @ rows: each feature's total under each component's weights."""
    k, n = table.shape
    totals = empty((k, features))
    weights = zeros(_ROWS * LANES)
    for lane in range(0, k, LANES):
        by_feature = zeros(features * LANES)
        for first in range(0, n, _ROWS):
            count = min(_ROWS, n - first)
            for j in range(min(LANES, k - lane)):
                for i in range(count):
                    weights[i * LANES + j] = table[lane + j, unsigned(first + i)]
            for i in range(count):
                weight = load(weights, i * LANES)
                for at in range(starts[first + i], starts[first + i + 1]):
                    line = indices[unsigned(at)] * LANES
                    if values is None:
                        store(by_feature, line, load(by_feature, line) + weight)
                    else:
                        store(
                            by_feature,
                            line,
                            fma(weight, values[unsigned(at)], load(by_feature, line)),
                        )
        for j in range(min(LANES, k - lane)):
            for feature in range(features):
                totals[lane + j, feature] = by_feature[feature * LANES + j]
    return totals


@kernel
def squared_distances(
    starts: Array, indices: Array, values: Any, by_feature: Array, squares: Array
) -> Array:
    """The (n, k) squared distances to k centres, which have the squared lengths `squares`.

    `by_feature` is the (features, k) transpose of the centres, padded to a multiple of `LANES` columns.
    """
    n, k, width = starts.size - 1, squares.size, by_feature.shape[1]
    table, products = empty((n, k)), zeros(width)
    for i in range(n):
        square = 0.0
        for lane in range(0, width, LANES):
            product, square = splat(0.0), 0.0
            for at in range(starts[i], starts[i + 1]):
                value = values[unsigned(at)]
                product = fma(
                    load(by_feature, indices[unsigned(at)] * width + lane), value, product
                )
                square += value * value
            store(products, lane, product)
        for j in range(k):
            table[i, j] = max(square + squares[j] - 2 * products[j], 0.0)
    return table


@kernel
def sums_by_label(
    starts: Array, indices: Array, values: Any, weights: Array, labels: Array, sums: Array
) -> None:
    """Add each row, times its weight, to the line of `sums` that its label names."""
    for i in range(labels.size):
        line, weight = sums[unsigned(labels[i])], weights[i]
        for at in range(starts[i], starts[i + 1]):
            line[unsigned(indices[unsigned(at)])] += weight * values[unsigned(at)]


def by_feature(centres: Array) -> Array:
    """The centres as `squared_distances` reads them, starting on a cache line."""
    k, d = centres.shape
    width = k + -k % LANES
    buffer = np.zeros(d * width + 8)
    transposed = buffer[-buffer.ctypes.data % 64 // 8 :][: d * width].reshape(d, width)
    transposed[:, :k] = centres.T
    return transposed
