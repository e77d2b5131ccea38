"""Samples and portions of a batch. They keep each person's rows together."""

import math

import numpy as np

from latentia.data.batch import Batch
from latentia.data.types import Array
from latentia.data.units import Units

_RUNS = 64  # stretches in a portion: enough for a sorted table, and long enough to read quickly
# A person is one draw of the hidden variables, and so counts as at most this many rows of a sample.
_MOST_ROWS_A_PERSON = 16
_LONG_SEQUENCE = 8  # sequences are cut if one is longer than the sample divided by this
_STRETCHES = 32  # about this many stretches then make up the sample


def sample(batch: Batch, size: int, rng: np.random.Generator, max_rows: float = math.inf) -> Batch:
    """About `size` rows from all over the batch, or the batch itself if it is not much larger.

    If persons have many rows each, the sample grows until it has enough persons, or `max_rows` rows.
    """
    if len(batch) <= 2 * size:
        return batch
    if batch.units.are_rows:
        return batch[choose(len(batch), size, rng)]
    rows = _whole_units(batch.units, size, rng, max_rows)
    return batch if len(rows) == len(batch) else batch[rows]


def choose(n: int, size: int, rng: np.random.Generator) -> Array:
    """The sorted positions of a sample of `size` among `n` rows, or all if `n` is not much larger."""
    return np.arange(n) if n <= 2 * size else np.sort(rng.choice(n, size, False, shuffle=False))


def portion(batch: Batch, turn: int, turns: int) -> Batch:
    """One of `turns` shares of the rows, each from all over the batch. It may be empty."""
    if not batch.units.are_rows:
        return batch[batch.units.index % turns == turn]
    run = max(1, len(batch) // (turns * _RUNS))
    positions = np.add.outer(np.arange(turn * run, len(batch), turns * run), np.arange(run)).ravel()
    return batch[positions[positions < len(batch)]]


def _whole_units(units: Units, size: int, rng: np.random.Generator, max_rows: float) -> Array:
    """The positions of about `size` rows in whole units, or in stretches of long sequences."""
    cuts = units.ends
    if units.are_sequences and units.sizes.max() > size // _LONG_SEQUENCE:
        cuts = np.union1d(cuts, np.arange(0, units.n_rows, size // _STRETCHES + 1))
    order = rng.permutation(len(cuts) - 1)
    sizes = np.diff(cuts)[order]
    counted = np.minimum(sizes, _MOST_ROWS_A_PERSON) if units.are_persons else sizes
    count = min(np.searchsorted(counted.cumsum(), size), np.searchsorted(sizes.cumsum(), max_rows))
    chosen = np.sort(order[: max(count + 1, 2)])
    return np.concatenate([np.arange(cuts[s], cuts[s + 1]) for s in chosen])
