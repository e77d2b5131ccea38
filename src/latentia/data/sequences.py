"""Where sequences begin, from their lengths or from an id for each row."""

from typing import Any

import numpy as np

from latentia.data.messages import CellError, quoted
from latentia.data.row_arguments import per_row, row_weights
from latentia.data.tables import Table
from latentia.data.types import Array

PREVIOUS = "previous"  # in `Batch.per_row`: the belief just before the row's sequence began


def sequence_heads(table: Table, lengths: Any, sequences: Any) -> Array:
    """True at the first row of each sequence. With neither argument, the table is one sequence."""
    if lengths is not None and sequences is not None:
        raise ValueError("pass lengths or sequences, not both")
    if sequences is not None:
        name = sequences if isinstance(sequences, str) else "sequences"
        return _from_ids(per_row(table, sequences, "sequences"), name)
    return heads_of([table.n_rows] if lengths is None else lengths, table.n_rows)


def group_codes(table: Table, lengths: Any, groups: Any) -> Array:
    """Each row's group, numbered as they first appear. Those of a table in parts come as `lengths`."""
    if groups is None:
        return np.asarray(heads_of(lengths, table.n_rows).cumsum() - 1)
    ids = per_row(table, groups, "groups")
    if ids.null_count:
        name = groups if isinstance(groups, str) else "groups"
        raise CellError(name, int(np.argmax(ids.is_null())), "the row's group is missing")
    return np.asarray(ids.dictionary_encode().indices.to_numpy(), np.intp)


def first_rows(codes: Array) -> Array:
    heads = np.zeros(len(codes), bool)
    heads[np.unique(codes, return_index=True)[1]] = True
    return heads


def check_one_class(labels: Array, groups: Array) -> None:
    known = np.full(groups.max(initial=0) + 1, -1)
    np.maximum.at(known, groups, labels)
    if (differs := (labels >= 0) & (labels != known[groups])).any():
        raise CellError(
            "labels", int(differs.argmax()), "another row of its group has another class"
        )


def heads_of(lengths: Any, n_rows: int | None = None) -> Array:
    lengths = checked_lengths(lengths, n_rows)
    heads = np.zeros(lengths.sum(), bool)
    heads[lengths.cumsum() - lengths] = True
    return heads


def checked_lengths(lengths: Any, n_rows: int | None) -> Array:
    """Whole numbers from 1, which add up to `n_rows` if that is given."""
    lengths = _whole_numbers(lengths)
    ends = np.cumsum(lengths, dtype=np.float64)
    if n_rows is not None and ends[-1] != n_rows:
        place = (
            f"lengths[{(ends > n_rows).argmax()}] runs past the end"
            if ends[-1] > n_rows
            else f"no sequence has row {ends[-1]:.0f}"
        )
        raise ValueError(
            f"lengths add up to {ends[-1]:.0f}, but the table has {n_rows} rows: {place}"
        )
    return np.asarray(lengths, np.intp)


def _whole_numbers(given: Any) -> Array:
    try:
        lengths = np.asarray(given)
    except ValueError:  # lists of unequal sizes
        lengths = np.empty(0)
    if lengths.ndim != 1 or lengths.dtype.kind not in "iuf" or not lengths.size:
        raise ValueError("lengths must be a list of whole numbers, one for each sequence")
    is_sound = np.isfinite(lengths) & (lengths >= 1) & (lengths == np.floor(lengths))
    if not is_sound.all():
        s = is_sound.argmin()
        raise ValueError(f"lengths[{s}] is {lengths[s]}; a length is a whole number from 1")
    return lengths


def comes_back(name: str, row: int, key: Any) -> CellError:
    problem = f"{quoted([key])} comes back after another; sort the rows by it"
    return CellError(name, row, problem)


def _from_ids(ids: Any, name: str) -> Array:
    if ids.null_count:
        raise CellError(name, int(np.argmax(ids.is_null())), "the sequence's id is missing")
    codes = ids.dictionary_encode().indices.to_numpy()  # numbered as they first appear
    steps = np.diff(codes, prepend=-1)
    if (steps < 0).any():
        row = int((steps < 0).argmax())
        raise comes_back(name, row, ids[row])
    return np.asarray(steps > 0)


def sequence_weights(
    table: Table, weights: Any, heads: Array, groups: Array | None = None
) -> Array:
    """One weight for each row, from one for each sequence, or from rows that agree within each."""
    owner, noun = (np.cumsum(heads) - 1, "sequence") if groups is None else (groups, "group")
    shape, count = np.asarray(weights).shape, int(heads.sum())  # a column's name has the shape ()
    if shape == (count,):
        weights = np.asarray(weights)[owner]
    elif shape not in ((), (table.n_rows,)):
        raise ValueError(f"sample_weight has shape {shape}, but there are {count} {noun}s")
    found = row_weights(table, weights)
    if (differs := found != found[heads][owner]).any():
        name = weights if isinstance(weights, str) else "sample_weight"
        problem = f"the weight changes within a {noun}, which has only one"
        raise CellError(name, int(differs.argmax()), problem)
    return found
