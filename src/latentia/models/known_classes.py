"""Rows whose class is known, and whether a fit keeps to them."""

import numpy as np

from latentia.data.batch import Batch, concatenate, on_host
from latentia.data.types import Array
from latentia.engine.executor import Executor

_EACH = 64  # rows of a class are enough to tell where most of it lies


def known_rows(executor: Executor) -> Batch:
    """Evenly spaced rows of each known class."""

    def thinned(batch: Batch) -> Batch:
        labels = np.asarray(batch.labels)
        classes = (np.flatnonzero(labels == j) for j in np.unique(labels[labels >= 0]))
        rows = [np.arange(0), *(own[:: -(-len(own) // _EACH)] for own in classes)]
        return on_host(batch[np.sort(np.concatenate(rows))])

    return thinned(concatenate(executor.map(thinned)))


def strayed_classes(known: Batch, is_far: Array) -> list[int]:
    """Those with most of their rows far from their own component. `is_far` is (k, rows)."""
    labels = np.asarray(known.labels)
    k = len(is_far)
    far = np.bincount(labels, known.weights * is_far[labels, np.arange(len(known))], k)
    return [int(j) for j in np.flatnonzero(far > np.bincount(labels, known.weights, k) / 2)]
