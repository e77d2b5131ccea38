"""Rows that say nothing."""

import warnings
from typing import Any

import numpy as np

from latentia.data.batch import Batch

UNSEEN = "unseen levels"  # in `Batch.per_row`: how many of a new row's cells have one


def without_weightless(batch: Batch) -> Batch:
    """A row of weight zero must affect nothing, however strange it is."""
    return batch if batch.weights.all() else batch[batch.weights > 0]


def without_empty_rows(batch: Batch) -> Batch:
    """Without the rows that add nothing. In a sequence, an empty row still takes a step."""
    batch = without_weightless(batch)
    if batch.heads is not None or not isinstance(batch.X, np.ndarray):
        return batch
    if not np.isnan(batch.X[:, 0].max(initial=0)):
        return batch
    useful: Any = ~np.isnan(batch.X).all(axis=1)
    useful |= False if batch.labels is None else batch.labels >= 0
    return batch[useful] if 0 < useful.sum() < len(batch) else batch


def warn_of_empty_rows(batch: Batch) -> None:
    """Such a row's log density is truly 0, which is often higher than that of any other."""
    if isinstance(batch.X, np.ndarray) and np.isnan(batch.X[:, 0].max()):
        is_empty = np.isnan(batch.X).all(axis=1) & (batch.per_row.get(UNSEEN, 0) == 0)
        if count := int(is_empty.sum()):
            message = f"{count:,} row(s) have no cell at all, and score 0; that does not make them typical"
            warnings.warn(message, stacklevel=2)
