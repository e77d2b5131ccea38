"""Distances from sparse rows to k-means centres, and the sums of clusters, on the open pool's threads."""

from typing import Any

import numpy as np

from latentia import kernels
from latentia.data.batch import Batch
from latentia.data.types import Array
from latentia.engine.thread_pool import Pool, open_pool
from latentia.families.features import Features

_PART_CELLS = 2**17  # stored cells for one thread at a time
_MAX_KEPT = 2**23  # distances that a batch keeps from one call to the next


def squared_distances(X: Any, centres: Array) -> Array:
    """The (k, n) squared distances."""
    starts, indices, values, _ = Features.of(X)
    transposed = kernels.sparse.by_feature(centres)
    n = X.shape[0]
    table = np.empty((len(centres), n))
    size = max(1, _PART_CELLS * n // max(1, X.nnz))

    def measure(first: int) -> None:
        rows = starts[first : first + size + 1], indices, values
        kernels.sparse.squared_distances(*rows, *transposed, table, first)

    _pool_for(X).map(measure, range(0, n, size))
    return table


def assign(batch: Batch, centres: Array) -> tuple[Array, Array, Array]:
    """Each row's nearest centre, and its squared distances to that one and to the next.

    Late in a search few centres move, so the batch keeps the last distances, and reuses those of any
    centre that is unchanged. It finds a centre again by its squared length.
    """
    table = np.empty((len(centres), len(batch)))
    lengths = np.einsum("ja,ja->j", centres, centres).tolist()
    known = batch.cache.get("distances", {})
    moved = []
    for j, (centre, length) in enumerate(zip(centres, lengths, strict=True)):
        if length in known and np.array_equal(centre, known[length][0]):
            table[j] = known[length][1]
        else:
            moved.append(j)
    if moved:
        table[moved] = squared_distances(batch.X, centres[moved])
        if table.size <= _MAX_KEPT:
            batch.cache["distances"] = dict(
                zip(lengths, zip(centres.copy(), table, strict=True), strict=True)
            )
    return kernels.sparse.two_least(table)


def add_rows(X: Any, weights: Array, labels: Array, centres: Array, sums: Array) -> None:
    """Add each weighted row, less its centre, to the start of the line of `sums` for its label."""
    rows = Features.of(X)[:3]

    def add(j: int) -> None:
        kernels.sparse.add_rows(*rows, weights, labels == j, centres[j], sums[j])

    _pool_for(X).map(add, range(len(centres)))


def _pool_for(X: Any) -> Pool:
    return open_pool() if X.nnz > 4 * _PART_CELLS else Pool(1)
