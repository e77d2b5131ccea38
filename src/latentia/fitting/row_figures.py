"""Measures the numeric columns of the rows that a fit assigns to each group.

A model's own parameters may be constrained, or on another scale, so summaries show these figures.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy

from latentia.data.batch import Batch
from latentia.data.row_arguments import CENSORED
from latentia.data.types import Array
from latentia.families.catalogue import family_of
from latentia.fitting.column_families import AMOUNT, PREDICTOR
from latentia.fitting.layout import Layout
from latentia.models.centres import unit_rows

FIT_ROWS = 2048  # the sample that a fit measures, which must cost it next to nothing
_FIT_CELLS = 2**18  # a wide table's is smaller, down to a quarter
REPORT_CELLS = 2**22  # the size of a sample that is measured for its own sake
_LINEAR_QUANTILE = (
    0.05  # amounts are compared in logarithms above this quantile of the positive ones
)


class RowFigures(NamedTuple):
    """The numeric columns of the rows in each group. A last line is that of all the rows."""

    n_sampled: int  # the rows that were measured, or 0 if all were
    means: Array  # (k + 1, columns), as are the next four; NaN where a group has no cell
    deviations: Array
    medians: Array  # of amounts only, as are the shares of zeros
    zero_shares: Array
    gaps: Array  # from the average row in standard deviations, for an amount on the log scale
    explained: Array  # (columns,): the share of the variation that lies between the groups


def sample_size(n_columns: int) -> int:
    """The number of rows that a fit measures."""
    return min(FIT_ROWS, max(FIT_ROWS // 4, _FIT_CELLS // max(1, n_columns)))


def measure(layout: Layout, sample: Batch, groups: Array, k: int, n_rows: int) -> RowFigures | None:
    """Measure a sample of a table with `n_rows` rows. Rows whose group is not below k count only in all.

    It is None if the model has no numbers to describe, or if censoring hides their values.
    """
    positions = measured_columns(layout)
    if not positions.size or CENSORED.name in sample.per_row:
        return None
    members = np.vstack([groups == np.arange(k)[:, None], np.ones(len(groups))]) * sample.weights
    cells = sample.X if len(positions) == sample.X.shape[1] else sample.X[:, positions]
    means, variances, weights = _moments(members, cells, layout.profile.mean[positions])
    medians, zero_shares = np.zeros((2, *means.shape))
    compared_means, totals = means.copy(), variances[-1].copy()
    families = np.array(layout.families)[positions]
    for name in set(layout.families) - {PREDICTOR}:
        if name != AMOUNT and not family_of(name).is_relative:
            continue
        block = np.flatnonzero(families == name)
        if name == AMOUNT:
            for a in block:
                medians[:, a], zero_shares[:, a] = _median_and_zero_share(members, cells[:, a])
            compared = np.column_stack([compressed(cells[:, a]) for a in block])
        else:
            compared = unit_rows(cells[:, block])
        block_means, block_variances, _ = _moments(members, compared, np.zeros(len(block)))
        compared_means[:, block], totals[block] = block_means, block_variances[-1]
    gaps = np.nan_to_num(compared_means - compared_means[-1]) / np.sqrt(
        np.where(totals > 0, totals, np.inf)
    )
    explained = (weights * gaps**2)[:-1].sum(axis=0) / np.maximum(weights[-1], 1e-300)
    n_sampled = len(sample) if len(sample) < n_rows else 0
    return RowFigures(n_sampled, means, np.sqrt(variances), medians, zero_shares, gaps, explained)


def measured_columns(layout: Layout) -> Array:
    """The positions of the modelled columns that are not categories."""
    return np.flatnonzero([name not in (PREDICTOR, "categorical") for name in layout.families])


def _moments(members: Array, cells: Any, origin: Array) -> tuple[Array, Array, Array]:
    """Each group's means and variances, which are NaN where it has no cell, and its weight of cells."""
    weights = np.outer(members.sum(axis=1), np.ones(cells.shape[1]))
    if scipy.sparse.issparse(cells):
        origin = np.zeros(len(origin))
        sums, squares = members @ cells, members @ cells.power(2)
    else:
        centred = cells - origin
        if (is_missing := np.isnan(centred)).any():
            centred[is_missing] = 0.0
            weights = members @ ~is_missing
        sums, squares = members @ centred, members @ centred**2
    divisors = np.where(weights > 0, weights, np.nan)
    means = sums / divisors
    return origin + means, np.maximum(squares / divisors - means**2, 0), weights


def _median_and_zero_share(members: Array, cells: Array) -> tuple[Array, Array]:
    order = np.argsort(cells)[: np.count_nonzero(~np.isnan(cells))]
    values, members = np.append(cells[order], np.nan), members[:, order]
    totals = members.sum(axis=1, keepdims=True)
    cumulative = members.cumsum(axis=1)
    halves = totals / 2 * (1 - 1e-12), totals / 2 * (1 + 1e-12)
    medians = np.mean([values[(cumulative <= half).sum(axis=1)] for half in halves], axis=0)
    return medians, members @ (values[:-1] == 0) / np.where(totals > 0, totals, np.nan)[:, 0]


def linear_width(amounts: Array) -> float:
    """The size up to which an amount's scale is linear, so that it has a place for zero."""
    positive = amounts[amounts > 0]
    return float(np.quantile(positive, _LINEAR_QUANTILE)) if positive.size else 1.0


def compressed(amounts: Array) -> Array:
    return np.arcsinh(amounts / linear_width(amounts))
