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
    batch = Batch(Schema.learn(table).encode(table), weights, labels=labels)
    return batch if keep_weightless else without_weightless(batch)


def without_weightless(batch: Batch) -> Batch:
    """A row of weight zero must affect nothing, however strange it is."""
    return batch if batch.weights.all() else batch[batch.weights > 0]
