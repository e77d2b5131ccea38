"""The spread of the units' scores, for errors that hold when the model or the sampling is not as assumed."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from latentia.data.batch import Batch, by_unit, sequence_ends
from latentia.data.messages import CellError
from latentia.data.types import Array, Params
from latentia.engine.executor import Executor
from latentia.fitting.abilities import Fittable
from latentia.fitting.options import CLUSTER


class Spread(NamedTuple):
    products: Array  # of the independent units' weighted scores
    n_clusters: int | None


def totals_by(keys: Array, values: Array) -> tuple[Array, Array]:
    """The distinct keys, and the sum of the lines of `values` for each."""
    distinct, owners = np.unique(keys, return_inverse=True)
    members = scipy.sparse.csr_array((np.ones(len(keys)), (owners, np.arange(len(keys)))))
    return distinct, members @ values


def between_clusters(sums: Array) -> Spread:
    if (n := len(sums)) < 2:
        raise ValueError("every row is in one cluster, and clustered errors need several")
    return Spread(sums.T @ sums * n / (n - 1), n)


def unit_clusters(batch: Batch) -> Array:
    keys = batch.per_row[CLUSTER]
    if batch.heads is None:
        return keys
    if (moves := (np.diff(keys) != 0) & ~batch.heads[1:]).any():
        raise CellError(
            CLUSTER, int(moves.argmax()) + 1, "the cluster changes within a sequence or a group"
        )
    return np.asarray(keys[sequence_ends(batch)[:-1]])


def spread_of_scores(
    model: Fittable,
    pairs: Sequence[tuple[Params, Params]],
    executor: Executor,
    nat: float,
    *,
    are_copies: bool,
) -> Spread:
    """A score is half the change in a unit's log-likelihood between a pair of parameters."""

    def of(batch: Batch) -> tuple[Array | None, Array, int]:
        changes = [model.row_scores(a, batch) - model.row_scores(b, batch) for a, b in pairs]
        scores, weights = by_unit(batch, np.column_stack(changes) / 2)
        if CLUSTER in batch.per_row:
            return *totals_by(unit_clusters(batch), scores * (weights / nat)[:, None]), 0
        return (
            None,
            (scores.T * (weights if are_copies else (weights / nat) ** 2)) @ scores,
            len(scores),
        )

    keys, sums, counts = zip(*executor.map(of), strict=True)
    if keys[0] is not None:
        return between_clusters(totals_by(np.concatenate(keys), np.concatenate(sums))[1])
    if sum(counts) < 2:
        raise ValueError("the table is one sequence, and sandwich errors need several")
    return Spread(np.sum(sums, axis=0), None)
