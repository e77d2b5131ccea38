"""A whole k-means search in one call, for a table that stays in cache.

The table is (d, n), so that plain loops run along the rows, and compile quickly.
"""

import numpy as np

from latentia.data.types import Array
from latentia.kernels.compiler import kernel, signed, summing_part

_SETTLED = 1e-4  # of the inertia: a smaller gain ends the steps, and is no gain for a swap
_STEPS, _SWAP_STEPS = 30, 4


@summing_part
def _measure(columns: Array, centre: Array, line: Array) -> None:
    d, n = columns.shape
    for i in range(n):
        line[i] = 0.0
    for a in range(0, d - 1, 2):
        x, y, u, v = columns[a], columns[a + 1], centre[a], centre[a + 1]
        for i in range(n):
            line[i] += (x[i] - u) * (x[i] - u) + (y[i] - v) * (y[i] - v)
    for a in range(d - d % 2, d):
        x, u = columns[a], centre[a]
        for i in range(n):
            line[i] += (x[i] - u) * (x[i] - u)


@summing_part
def _add_centre(
    columns: Array,
    weights: Array,
    chances: Array,
    nearest: Array,
    draws: Array,
    centre: Array,
    line: Array,
) -> None:
    """Of a few rows drawn by `chances`, make the one that lowers the inertia most a centre."""
    d, n = columns.shape
    total = 0.0
    best = 0
    least = np.inf
    for i in range(n):
        total += chances[i]
    for trial in range(draws.size + 1):
        row, left = best, 0.0
        if trial < draws.size:
            row = 0
            left = draws[trial] * total
            while row < n - 1 and left >= chances[row]:
                row, left = row + 1, left - chances[row]
        for a in range(d):
            centre[a] = columns[a, row]
        _measure(columns, centre, line)
        inertia = 0.0
        for i in range(n):
            inertia += weights[i] * min(line[i], nearest[i])
        if inertia < least:
            best, least = row, inertia


@summing_part
def _settle(
    columns: Array,
    weights: Array,
    centres: Array,
    at: Array,
    table: Array,
    ranks: Array,
    steps: int,
) -> float:
    """Lloyd's steps. `table` has the distances to the centres where they were last `at`.

    `ranks` receives each row's centre, and its distances to that one and to the next.
    """
    d, n = columns.shape
    k = centres.shape[0]
    inertia = np.inf
    labels = ranks[0]
    nearest = ranks[1]
    second = ranks[2]
    sums = np.empty((k, d + 1))
    for step in range(steps + 1):
        for i in range(n):
            labels[i] = 0.0
            nearest[i] = np.inf
            second[i] = np.inf
        for j in range(k):
            line = table[j]
            has_moved = False
            for a in range(d):
                has_moved = has_moved or at[j, a] != centres[j, a]
                at[j, a] = centres[j, a]
            if has_moved:
                _measure(columns, centres[j], line)
            for i in range(n):
                labels[i] = float(j) if line[i] < nearest[i] else labels[i]
                second[i] = min(second[i], max(line[i], nearest[i]))
                nearest[i] = min(line[i], nearest[i])
        before, inertia = inertia, 0.0
        for i in range(n):
            inertia += weights[i] * nearest[i]
        if step == steps or inertia >= before * (1 - _SETTLED):
            break
        for j in range(k):
            for a in range(d + 1):
                sums[j, a] = 0.0
        for i in range(n):
            own = sums[int(labels[i])]
            weight = weights[i]
            own[d] += weight
            for a in range(d):
                own[a] += weight * columns[a, i]
        for j in range(k):
            for a in range(d if sums[j, d] > 0 else 0):
                centres[j, a] = sums[j, a] / sums[j, d]
    return inertia


@kernel
def cluster(
    columns: Array, weights: Array, k: int, draws: Array, patience: int
) -> tuple[Array, Array, float]:
    """Centres, labels and inertia: greedy k-means++, Lloyd's steps, and swaps until `patience` fail.

    A swap moves the least useful centre into one of the clusters with the most error. `draws` are
    uniform in [0, 1): a line for each centre, and then one for each swap that may be tried.
    """
    d, n = columns.shape
    centres, at, best = np.empty((k, d)), np.empty((k, d)), np.empty((k, d))
    table = np.empty((k, n))
    ranks = np.empty((3, n))
    chances = np.empty(n)
    labels = np.empty(n, np.intp)
    costs = np.empty((2, k))
    for i in range(n):
        ranks[1, i] = np.inf
        chances[i] = weights[i]
    for j in range(k):
        _add_centre(
            columns,
            weights,
            chances,
            ranks[1],
            draws[j, : draws.shape[1] if j else 1],
            centres[j],
            table[j],
        )
        for a in range(d):
            at[j, a] = centres[j, a]
        for i in range(n):
            ranks[1, i] = min(ranks[1, i], table[j, i])
            chances[i] = weights[i] * ranks[1, i]
    least = np.inf
    failures = 0
    kept = np.empty(n)
    for turn in range(k, draws.shape[0] + 1):
        inertia = _settle(
            columns,
            weights,
            centres,
            at,
            table,
            ranks,
            signed(_STEPS if turn == k else _SWAP_STEPS),
        )
        failures += 1
        if turn == k or inertia < least * (1 - _SETTLED):
            least = _settle(columns, weights, centres, at, table, ranks, signed(_STEPS))
            failures = 0
            for j in range(k):
                costs[0, j] = costs[1, j] = 0.0
                for a in range(d):
                    best[j, a] = centres[j, a]
            for i in range(n):
                labels[i] = int(ranks[0, i])
                kept[i] = ranks[1, i]
                costs[0, labels[i]] += weights[i] * ranks[1, i]
                costs[1, labels[i]] += weights[i] * (ranks[2, i] - ranks[1, i])
        if failures >= min(patience, k) or turn == draws.shape[0] or k == 1:
            break
        worst, spare = 0, -1
        for j in range(k):
            worst = j if costs[0, j] > costs[0, worst] else worst
            for a in range(d):
                centres[j, a] = best[j, a]
        for j in range(k):
            spare = j if j != worst and (spare < 0 or costs[1, j] < costs[1, spare]) else spare
        for i in range(n):
            chances[i] = weights[i] * kept[i] * (labels[i] == worst)
        _add_centre(columns, weights, chances, kept, draws[turn], centres[spare], table[spare])
        costs[0, worst] = -1.0
        for a in range(d):
            at[spare, a] = centres[spare, a]
    return best, labels, least
