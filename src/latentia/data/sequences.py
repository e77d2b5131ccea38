"""Where sequences begin, from their lengths or from an id for each row."""

from typing import Any

import numpy as np

from latentia.data.names import CellError
from latentia.data.rows import per_row, row_weights
from latentia.data.tables import Table
from latentia.data.types import Array


def sequence_heads(table: Table, lengths: Any, sequences: Any) -> Array:
    """True at the first row of each sequence. With neither argument, the table is one sequence."""
    if lengths is not None and sequences is not None:
        raise ValueError("pass lengths or sequences, not both")
    if sequences is not None:
        return _from_ids(
            per_row(table, sequences, "sequences"),
            sequences if isinstance(sequences, str) else "sequences",
        )
    return heads_of([table.n_rows] if lengths is None else lengths, table.n_rows)


def heads_of(lengths: Any, n_rows: int) -> Array:
    lengths, heads = checked_lengths(lengths, n_rows), np.zeros(n_rows, bool)
    heads[lengths.cumsum() - lengths] = True
    return heads


def checked_lengths(lengths: Any, n_rows: int) -> Array:
    lengths = np.asarray(lengths)
    if lengths.ndim != 1 or lengths.dtype.kind not in "iuf" or not lengths.size:
        raise ValueError("lengths must be a list of whole numbers, one for each sequence")
    if (bad := ~(lengths >= 1) | (lengths != np.floor(lengths))).any():
        raise ValueError(
            f"lengths[{bad.argmax()}] is {lengths[bad.argmax()]}; a length is a whole number from 1"
        )
    ends = np.cumsum(lengths, dtype=np.float64)
    if ends[-1] != n_rows:
        place = (
            f"lengths[{(ends > n_rows).argmax()}] runs past the end"
            if ends[-1] > n_rows
            else f"no sequence has row {ends[-1]:.0f}"
        )
        raise ValueError(
            f"lengths add up to {ends[-1]:.0f}, but the table has {n_rows} rows: {place}"
        )
    return np.asarray(lengths, np.intp)


def comes_back(name: str, row: int, key: Any) -> CellError:
    problem = f'"{key}" comes back after another sequence; sort the rows by sequence'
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


def sequence_weights(table: Table, weights: Any, heads: Array) -> Array:
    """One weight for each row, from one for each sequence, or from rows that agree within each."""
    owner = np.cumsum(heads) - 1
    if not isinstance(weights, str) and np.shape(weights) == (owner[-1] + 1,):
        weights = np.asarray(weights)[owner]
    elif not isinstance(weights, str) and np.shape(weights) not in ((), (table.n_rows,)):
        raise ValueError(
            f"sample_weight has shape {np.shape(weights)}, but there are {owner[-1] + 1} sequences"
        )
    found = row_weights(table, weights)
    if (differs := found != found[heads][owner]).any():
        name = weights if isinstance(weights, str) else "sample_weight"
        raise CellError(
            name, int(differs.argmax()), "the weight changes within a sequence, which has only one"
        )
    return found
