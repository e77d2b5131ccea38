"""The middle matrix of a sandwich estimator: the outer products of the units' scores.

It gives standard errors that hold when the model or the sampling is not as assumed. A site is a
sampling cluster, such as a school, which users give as `cluster=`.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import scipy

from latentia.data.batch import Batch
from latentia.data.messages import CellError
from latentia.data.row_arguments import SITES
from latentia.data.types import Array, Params
from latentia.engine.executor import Executor
from latentia.models.abilities import Fittable


class ScoreProducts(NamedTuple):
    products: Array  # the sum of outer products of the weighted scores of units, or of sites
    n_sites: int | None  # None if the user gave no `cluster=`


def totals_by(keys: Array, values: Array) -> tuple[Array, Array]:
    """The distinct keys, and the sum of the rows of `values` for each."""
    distinct, key_index = np.unique(keys, return_inverse=True)
    members = scipy.sparse.csr_array((np.ones(len(keys)), (key_index, np.arange(len(keys)))))
    return distinct, members @ values


def between_sites(sums: Array) -> ScoreProducts:
    """The outer products of the sites' summed scores, with the small-sample factor n / (n - 1)."""
    if (n := len(sums)) < 2:
        raise ValueError("every row is in one cluster, and clustered errors need several")
    return ScoreProducts(sums.T @ sums * n / (n - 1), n)


def unit_sites(batch: Batch) -> Array:
    """The site of each unit. All of a unit's rows must be in one site."""
    sites = batch.per_row[SITES.name]
    unit_sites = batch.units.first(sites)
    differs = sites != batch.units.repeat(unit_sites)
    if differs.any():
        problem = f"the cluster changes within a {batch.units.noun}"
        raise CellError(SITES.name, int(batch.rows[differs.argmax()]), problem)
    return unit_sites


def score_changes(model: Fittable, pairs: Sequence[tuple[Params, Params]], batch: Batch) -> Array:
    """The units' scores, as half the change in their log-likelihoods between each pair of parameters."""
    changes = [model.row_scores(a, batch) - model.row_scores(b, batch) for a, b in pairs]
    return batch.units.sum(np.column_stack(changes) / 2)


def sum_score_products(
    unit_scores: Callable[[Batch], Array], executor: Executor, nat: float, *, are_copies: bool
) -> ScoreProducts:
    """The outer products of the units' scores, which are first summed by site if there are sites."""

    def batch_sums(batch: Batch) -> tuple[Array | None, Array, int]:
        scores = unit_scores(batch)
        weights = batch.units.first(batch.weights)
        if SITES.name in batch.per_row:
            return *totals_by(unit_sites(batch), scores * (weights / nat)[:, None]), 0
        return (
            None,
            (scores.T * (weights if are_copies else (weights / nat) ** 2)) @ scores,
            len(scores),
        )

    sites, sums, counts = zip(*executor.map(batch_sums), strict=True)
    if sites[0] is not None:
        return between_sites(totals_by(np.concatenate(sites), np.concatenate(sums))[1])
    if sum(counts) < 2:
        raise ValueError("the table is one sequence, and sandwich errors need several")
    return ScoreProducts(np.sum(sums, axis=0), None)
