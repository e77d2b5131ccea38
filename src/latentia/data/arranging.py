"""Arranges rows as models need them: each unit together and in order, with a row for every step."""

import numpy as np
import scipy

from latentia.data.batch import Batch, with_arrays, with_cells, with_units
from latentia.data.row_arguments import TARGET
from latentia.data.types import Array


def arranged(batch: Batch) -> tuple[Batch, Array | slice]:
    """The rows as models need them, and the index that takes results for those back to `batch`.

    The `rows` of the arranged batch tell where each came from.
    """
    places: Array | slice = slice(None)
    if (order := batch.units.order) is not None:
        batch = with_arrays(batch, positions=batch.rows)[order]
        places = order.argsort()
    gaps = batch.units.gaps if batch.units.on_grid else None
    if gaps is None or not (gaps > 1).any():
        return batch, places
    n_absent = np.where(gaps > 1, gaps - 1, 0).astype(np.intp)
    new_places = np.arange(len(batch)) + n_absent.cumsum() - n_absent
    return with_absent_steps(batch, n_absent), new_places[places]


def in_unit_order(batch: Batch) -> Batch:
    return arranged(batch)[0]


def with_absent_steps(batch: Batch, counts: Array, step: float = 1.0) -> Batch:
    """Follow each row with so many rows that have nothing seen, `step` apart in `Units.times`."""
    sources = np.arange(len(batch)).repeat(counts + 1)
    steps_after = np.arange(len(sources)) - np.searchsorted(sources, sources)
    is_new = steps_after > 0
    heads, codes, times = (
        None if array is None else array[sources] for array in batch.units.arrays
    )
    assert heads is not None
    units = batch.units.like(
        len(sources), heads & ~is_new, codes, None if times is None else times + step * steps_after
    )
    rows = with_units(with_arrays(batch, positions=batch.rows)[sources], units)
    empty = {
        "labels": (rows.labels, -1),
        "n_unseen": (rows.n_unseen, 0),
        TARGET.name: (rows.per_row.get(TARGET.name), np.nan),
    }
    arrays = {
        name: np.where(is_new, nothing, values)
        for name, (values, nothing) in empty.items()
        if values is not None
    }
    if scipy.sparse.issparse(rows.X):
        cells = scipy.sparse.diags_array(~is_new, dtype=rows.X.dtype) @ rows.X
    else:
        cells = np.where(is_new[:, None], np.nan, rows.X)
    is_absent = is_new if rows.is_absent is None else is_new | rows.is_absent
    return with_arrays(with_cells(rows, cells), is_absent=is_absent, **arrays)
