"""Hartigan's transfers of single rows between k-means clusters (Hartigan and Wong, 1979).

A row pulls its own centre towards it. Where clusters have few rows for their columns, that pull holds
every row where it is, and Lloyd's steps stop at once. A transfer allows for the move of both centres.
"""

from latentia.data.types import Array
from latentia.kernels.arrays import zeros
from latentia.kernels.compiler import kernel, part
from latentia.kernels.nearest import squared_distance

_SWEEPS = 12
_MARGIN = 1e-9  # a transfer must gain this share of the row's cost, so that rounding moves no row


@part
def _add_row(X: Array, i: int, weight: float, centres: Array, mass: Array, j: int) -> None:
    mass[j] += weight
    for a in range(X.shape[1]):
        centres[j, a] += weight / mass[j] * (X[i, a] - centres[j, a])


@kernel
def transfer_rows(X: Array, weights: Array, centres: Array, labels: Array) -> float:
    """Improve the labels of complete rows in place, set `centres` to their means, and return the inertia."""
    mass, sizes = zeros(len(centres)), zeros(len(centres))
    for i in range(len(X)):
        _add_row(X, i, weights[i], centres, mass, labels[i])
        sizes[labels[i]] += 1
    for _ in range(_SWEEPS):
        has_moved = False
        for i in range(len(X)):
            old = new = labels[i]
            weight = weights[i]
            if sizes[old] < 2 or mass[old] - weight < _MARGIN * weight:
                continue
            least = (
                squared_distance(X, i, centres, old)
                * mass[old]
                / (mass[old] - weight)
                * (1 - _MARGIN)
            )
            for j in range(len(centres)):
                cost = squared_distance(X, i, centres, j) * mass[j] / (mass[j] + weight)
                if j != old and cost < least:
                    new, least = j, cost
            if new != old:
                _add_row(X, i, -weight, centres, mass, old)
                _add_row(X, i, weight, centres, mass, new)
                sizes[old] -= 1
                sizes[new] += 1
                labels[i], has_moved = new, True
        if not has_moved:
            break
    inertia = 0.0
    for i in range(len(X)):
        inertia += weights[i] * squared_distance(X, i, centres, labels[i])
    return inertia
