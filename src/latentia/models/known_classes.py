"""A sample of the rows whose class is known, and a check that a fit keeps them in their class."""

import numpy as np

from latentia.data.batch import Batch, concatenate, on_host
from latentia.data.types import Array
from latentia.engine.executor import Executor

_ROWS_PER_CLASS = 64  # enough to tell where most of a class lies


def known_rows(executor: Executor) -> Batch:
    """Evenly spaced rows of each known class."""

    def thinned(batch: Batch) -> Batch:
        labels = np.asarray(batch.labels)
        classes = (np.flatnonzero(labels == j) for j in np.unique(labels[labels >= 0]))
        rows = [
            np.arange(0),
            *(members[:: -(-len(members) // _ROWS_PER_CLASS)] for members in classes),
        ]
        return on_host(batch[np.sort(np.concatenate(rows))])

    return thinned(concatenate(executor.map(thinned)))


def classes_far_from_component(known: Batch, is_far: Array) -> list[int]:
    """The classes with most of their weight far from their component. `is_far` is (k, rows)."""
    labels = np.asarray(known.labels)
    k = len(is_far)
    far_weight = np.bincount(labels, known.weights * is_far[labels, np.arange(len(known))], k)
    return [int(j) for j in np.flatnonzero(far_weight > np.bincount(labels, known.weights, k) / 2)]
