"""Drops, or warns of, the rows that carry no information: those with no weight or no observed cell."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from latentia.data.batch import Batch, present_weights
from latentia.data.row_arguments import TARGET
from latentia.data.types import Array


def without_weightless(batch: Batch) -> Batch:
    """Drop the rows of weight zero, which must affect nothing, however strange they are."""
    return batch if batch.weights.all() else batch[batch.weights > 0]


def without_empty_rows(batch: Batch) -> Batch:
    """Drop the rows that add nothing to a fit. In a sequence an empty row stays, since it takes a step."""
    batch = without_weightless(batch)
    if not batch.units.are_rows or not isinstance(batch.X, np.ndarray):
        return batch
    if not _has_gap(batch.X):
        return batch
    useful: Any = ~np.isnan(batch.X).all(axis=1)
    useful |= False if batch.labels is None else batch.labels >= 0
    return batch[useful] if 0 < useful.sum() < len(batch) else batch


def warn_of_empty_rows(batch: Batch) -> None:
    """Warn of rows with no observed cell. Their log density is 0, often higher than any other row's."""
    if isinstance(batch.X, np.ndarray) and _has_gap(batch.X):
        is_empty = np.isnan(batch.X).all(axis=1)
        if batch.n_unseen is not None:
            is_empty &= batch.n_unseen == 0
        if count := int(is_empty.sum()):
            message = f"{count:,} row(s) have no cell at all, and score 0; that does not make them typical"
            warnings.warn(message, stacklevel=2)


def _has_gap(X: Array, column: int = 0) -> bool:
    return bool(X.size) and math.isnan(X[:, column].max())


def is_complete(batch: Batch) -> Array:
    """Which rows have all their predictors, and their target if the batch has targets."""
    is_lacking = np.isnan(batch.X).any(axis=1) | np.isnan(batch.per_row.get(TARGET.name, 0.0))
    return np.asarray(~is_lacking if batch.is_absent is None else ~(is_lacking | batch.is_absent))


def informative_weights(batch: Batch, columns: Sequence[int] | None = None) -> Array:
    """The rows' weights, with 0 for a row that has no target, or no cell in the modelled `columns`."""
    weights = present_weights(batch)
    if TARGET.name in batch.per_row:
        return np.asarray(weights * ~np.isnan(batch.per_row[TARGET.name]))
    X = batch.X
    if not isinstance(X, np.ndarray) or not _has_gap(X, columns[0] if columns else 0):
        return weights
    is_useful = ~np.isnan(X[:, columns] if columns else X).all(axis=1)
    for known in (
        batch.labels is not None and batch.labels >= 0,
        batch.n_unseen is not None and batch.n_unseen > 0,
    ):
        is_useful |= known
    return np.asarray(weights * is_useful)


def case_weights(batch: Batch) -> Array:
    """Weights that count each case of classification once.

    A case has one hidden class. It is a row with a cell, or a person, whose first row then stands for all.
    """
    return batch.weights * batch.heads if batch.units.are_persons else informative_weights(batch)
