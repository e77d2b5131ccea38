"""Data for a user's own model."""

from typing import Any

import numpy as np

from latentia.data.batch import Batch
from latentia.data.rows import row_weights
from latentia.data.schema import Schema
from latentia.data.tables import Table


def as_batch(data: Any, *, keep_weightless: bool = False) -> Batch:
    """Any table, or a batch that holds one, as a checked batch of floats."""
    given = data if isinstance(data, Batch) else None
    table = Table(given.X if given is not None else data)
    weights = row_weights(table, given.weights if given is not None else None)
    labels = None if given is None or given.labels is None else np.asarray(given.labels)
    heads = None if given is None or given.heads is None else np.array(given.heads, bool)
    if heads is not None and (heads.shape != weights.shape or not heads[0]):
        raise ValueError("heads needs one value for each row, and the first must be true")
    batch = Batch(Schema.learn(table).encode(table), weights, labels=labels, heads=heads)
    return batch if keep_weightless else without_weightless(batch)


def without_weightless(batch: Batch) -> Batch:
    """A row of weight zero must affect nothing, however strange it is."""
    return batch if batch.weights.all() else batch[batch.weights > 0]


def informative(batch: Batch) -> Batch:
    """Without the rows that add nothing. In a sequence, an empty row still takes a step."""
    batch = without_weightless(batch)
    if (
        batch.heads is not None
        or not isinstance(batch.X, np.ndarray)
        or not np.isnan(batch.X[:, 0].max())
    ):
        return batch
    useful: Any = ~np.isnan(batch.X).all(axis=1)
    useful |= False if batch.labels is None else batch.labels >= 0
    return batch[useful] if 0 < useful.sum() < len(batch) else batch
