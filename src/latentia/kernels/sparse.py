"""Products of sparse rows with a few components, one component in each lane.

Rows are in CSR form, and every index is below the number of features. `values` is None where all
are 1, as for the levels of a category. Tables are (components, rows).
"""

from typing import Any

import numpy as np

from latentia.data.types import Array
from latentia.kernels.arrays import empty, zeros
from latentia.kernels.compiler import kernel, unsigned
from latentia.kernels.simd import LANES, cell, fma, load, splat, store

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
def by_feature(centres: Array) -> tuple[Array, Array]:
    """The transpose of the centres, padded to a multiple of `LANES` columns, and their squared lengths."""
    k, d = centres.shape
    transposed, squares = zeros((d, k + -k % LANES)), zeros(k)
    for a in range(d):
        for j in range(k):
            transposed[a, j] = centres[j, a]
            squares[j] += centres[j, a] * centres[j, a]
    return transposed, squares


@kernel
def squared_distances(
    starts: Array,
    indices: Array,
    values: Any,
    transposed: Array,
    squares: Array,
    table: Array,
    first: int,
) -> None:
    """Write the squared distances to centres from `by_feature` to a table, from its row `first` on."""
    n, k, width = starts.size - 1, squares.size, transposed.shape[1]
    products = empty(width)
    for i in range(n):
        square = 0.0
        for lane in range(0, width, LANES):
            store(products, lane, splat(0.0))
        last = starts[i + 1] - 1
        for at in range(starts[i], last + 1, 2):
            x, y = cell(values, at), cell(values, at + 1) if at < last else 0.0
            a, b = cell(indices, at) * width, cell(indices, min(at + 1, last)) * width
            square += x * x + y * y
            for lane in range(0, width, LANES):
                pair = fma(load(transposed, a + lane), x, load(transposed, b + lane) * y)
                store(products, lane, load(products, lane) + pair)
        for j in range(k):
            table[j, first + i] = max(square + squares[j] - 2 * products[j], 0.0)


@kernel
def two_least(table: Array) -> tuple[Array, Array, Array]:
    """For each row, the component with the least value, that value, and the next."""
    k, n = table.shape
    labels, least, second = zeros(n, np.int32), empty(n), empty(n)
    for i in range(n):
        least[i] = second[i] = np.inf
    for j in range(k):
        for i in range(n):
            value, best = table[j, i], least[i]
            labels[i] = j if value < best else labels[i]
            least[i], second[i] = min(best, value), min(second[i], max(best, value))
    return labels, least, second


@kernel
def add_rows(
    starts: Array,
    indices: Array,
    values: Any,
    weights: Array,
    is_member: Array,
    centre: Array,
    sums: Array,
) -> None:
    """Add the weighted rows that are members, each less `centre`, to the start of `sums`."""
    mass = 0.0
    for i in range(weights.size):
        if is_member[i]:
            mass += weights[i]
            for at in range(starts[i], starts[i + 1]):
                sums[unsigned(cell(indices, at))] += weights[i] * cell(values, at)
    for a in range(centre.size):
        sums[a] -= mass * centre[a]


@kernel
def describe(starts: Array, indices: Array, values: Any, weights: Array, d: int) -> Array:
    """Each column's weighted sum and sum of squares, its minimum and its maximum, as (d, 5).

    The last entry counts its stored cells.
    """
    stats = zeros((d, 5))
    for i in range(weights.size):
        for at in range(starts[i], starts[i + 1]):
            a, x = unsigned(cell(indices, at)), cell(values, at)
            stats[a, 0] += weights[i] * x
            stats[a, 1] += weights[i] * x * x
            stats[a, 2] = min(stats[a, 2], x) if i else x
            stats[a, 3] = max(stats[a, 3], x) if i else x
            stats[a, 4] += 1
    for column in range(d):
        if stats[column, 4] < weights.size:
            stats[column, 2], stats[column, 3] = (
                min(stats[column, 2], 0.0),
                max(stats[column, 3], 0.0),
            )
    return stats
