"""A whole k-means search in one call, for a table that stays in cache.

The table is (d, n), so that plain loops run along the rows, and compile quickly.
"""

import numpy as np

from latentia.data.types import Array
from latentia.kernels.compiler import kernel, signed, summing_part

_TOLERANCE = 1e-4  # share of the inertia: a smaller gain ends the steps, or rejects a swap
_STEPS, _SWAP_STEPS = 30, 4  # limits on Lloyd's steps: to converge, and to judge a swap


@summing_part
def _squared_distances(columns: Array, centre: Array, distances: Array) -> None:
    """Write each row's squared distance from `centre` to `distances`."""
    d, n = columns.shape
    for i in range(n):
        distances[i] = 0.0
    for a in range(0, d - 1, 2):
        x, y, u, v = columns[a], columns[a + 1], centre[a], centre[a + 1]
        for i in range(n):
            distances[i] += (x[i] - u) * (x[i] - u) + (y[i] - v) * (y[i] - v)
    for a in range(d - d % 2, d):
        x, u = columns[a], centre[a]
        for i in range(n):
            distances[i] += (x[i] - u) * (x[i] - u)


@summing_part
def _add_centre(
    columns: Array,
    weights: Array,
    draw_weights: Array,
    nearest: Array,
    draws: Array,
    centre: Array,
    distances: Array,
) -> None:
    """Draw a few rows in proportion to `draw_weights`, and make the one with least inertia a centre."""
    d, n = columns.shape
    total = 0.0
    best = 0
    least = np.inf
    for i in range(n):
        total += draw_weights[i]
    for trial in range(draws.size + 1):
        row, remaining = best, 0.0
        if trial < draws.size:
            row = 0
            remaining = draws[trial] * total
            while row < n - 1 and remaining >= draw_weights[row]:
                row, remaining = row + 1, remaining - draw_weights[row]
        for a in range(d):
            centre[a] = columns[a, row]
        _squared_distances(columns, centre, distances)
        inertia = 0.0
        for i in range(n):
            inertia += weights[i] * min(distances[i], nearest[i])
        if inertia < least:
            best, least = row, inertia


@summing_part
def _lloyd_steps(
    columns: Array,
    weights: Array,
    centres: Array,
    measured_at: Array,
    table: Array,
    ranks: Array,
    steps: int,
) -> float:
    """Take Lloyd's steps, and return the inertia.

    `table` has the squared distances to the centres at their positions in `measured_at`. `ranks`
    receives each row's centre, and its squared distances to that one and to the next.
    """
    d, n = columns.shape
    k = centres.shape[0]
    inertia = np.inf
    labels = ranks[0]
    nearest = ranks[1]
    second = ranks[2]
    sums = np.empty((k, d + 1))
    counted = np.empty(n)  # the cluster in whose sums each row is
    for i in range(n):
        counted[i] = -1.0
    for j in range(k):
        for a in range(d + 1):
            sums[j, a] = 0.0
    total = 0.0
    for i in range(n):
        total += weights[i]
    for step in range(steps + 1):
        for i in range(n):
            labels[i] = 0.0
            nearest[i] = np.inf
            second[i] = np.inf
        for j in range(k):
            distances = table[j]
            has_moved = False
            for a in range(d):
                has_moved = has_moved or measured_at[j, a] != centres[j, a]
                measured_at[j, a] = centres[j, a]
            if has_moved:
                _squared_distances(columns, centres[j], distances)
            for i in range(n):
                distance, best, rival, label = distances[i], nearest[i], second[i], labels[i]
                is_nearer = distance < best
                loser = best if is_nearer else distance
                labels[i] = float(j) if is_nearer else label
                second[i] = loser if loser < rival else rival
                nearest[i] = distance if is_nearer else best
        before, inertia = inertia, 0.0
        for i in range(n):
            inertia += weights[i] * nearest[i]
        if step == steps or inertia >= before * (1 - _TOLERANCE):
            break
        for i in range(n):
            if labels[i] != counted[i]:
                new, old, weight = int(labels[i]), int(max(counted[i], 0.0)), weights[i]
                leaving = weight if counted[i] >= 0 else 0.0
                counted[i] = labels[i]
                sums[new, d] += weight
                sums[old, d] -= leaving
                for a in range(d):
                    sums[new, a] += weight * columns[a, i]
                    sums[old, a] -= leaving * columns[a, i]
        for j in range(k):
            for a in range(d if sums[j, d] > 1e-12 * total else 0):
                centres[j, a] = sums[j, a] / sums[j, d]
    return inertia


@kernel
def cluster(
    columns: Array, weights: Array, k: int, draws: Array, patience: int
) -> tuple[Array, Array, float]:
    """Run greedy k-means++, Lloyd's steps, and swaps until `patience` fail in a row.

    Returns the centres, labels and inertia. A swap moves the least useful centre into one of the
    clusters with the most error. `draws` are uniform in [0, 1): a row for each centre, and then one
    for each swap that may be tried.
    """
    d, n = columns.shape
    centres, measured_at, best = np.empty((k, d)), np.empty((k, d)), np.empty((k, d))
    table = np.empty((k, n))
    ranks = np.empty((3, n))
    draw_weights = np.empty(n)
    labels = np.empty(n, np.intp)
    costs = np.empty((2, k))  # each cluster's inertia, and what removing its centre would add
    for i in range(n):
        ranks[1, i] = np.inf
        draw_weights[i] = weights[i]
    for j in range(k):
        _add_centre(
            columns,
            weights,
            draw_weights,
            ranks[1],
            draws[j, : draws.shape[1] if j else 1],
            centres[j],
            table[j],
        )
        for a in range(d):
            measured_at[j, a] = centres[j, a]
        for i in range(n):
            ranks[1, i] = min(ranks[1, i], table[j, i])
            draw_weights[i] = weights[i] * ranks[1, i]
    least = np.inf
    failures = 0
    best_distances = np.empty(n)
    for turn in range(k, draws.shape[0] + 1):
        inertia = _lloyd_steps(
            columns,
            weights,
            centres,
            measured_at,
            table,
            ranks,
            signed(_STEPS if turn == k else _SWAP_STEPS),
        )
        failures += 1
        if turn == k or inertia < least * (1 - _TOLERANCE):
            least = inertia
            if turn > k:
                least = _lloyd_steps(
                    columns, weights, centres, measured_at, table, ranks, signed(_STEPS)
                )
            failures = 0
            for j in range(k):
                costs[0, j] = costs[1, j] = 0.0
                for a in range(d):
                    best[j, a] = centres[j, a]
            for i in range(n):
                labels[i] = int(ranks[0, i])
                best_distances[i] = ranks[1, i]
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
            draw_weights[i] = weights[i] * best_distances[i] * (labels[i] == worst)
        _add_centre(
            columns,
            weights,
            draw_weights,
            best_distances,
            draws[turn],
            centres[spare],
            table[spare],
        )
        costs[0, worst] = -1.0
        for a in range(d):
            measured_at[spare, a] = centres[spare, a]
    return best, labels, least
