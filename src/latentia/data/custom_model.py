"""A table for a user's own model: floats of any shape, text as codes, and rows in their groups."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy

from latentia.data.batch import GROUPS, ROWS, Batch, arrays_of, together, with_arrays, with_cells
from latentia.data.devices import is_on_device, to_host
from latentia.data.empty_rows import without_weightless
from latentia.data.messages import CellError, counting_from
from latentia.data.partitioned.aligned import AlignedPartitions, as_source
from latentia.data.partitioned.row_sets import PartitionedRows, Rows
from latentia.data.row_arguments import named_columns, per_row, row_numbers, row_weights
from latentia.data.schema import Column, Level, Schema, distinct_levels, sorted_levels
from latentia.data.sequences import first_rows, heads_of
from latentia.data.tables import Table
from latentia.data.types import Array, is_partitioned

Levels = Mapping[str, tuple[Level, ...]]


def as_rows(data: Any, groups: Any = None) -> Rows:
    """The same as `as_batch`, but a table in parts stays so, and rows are sorted by their groups."""
    X, arguments = _apart(data)
    if groups is not None and "heads" in arguments:
        raise ValueError("pass groups or a batch with heads, not both")
    if is_partitioned(X):
        return _in_parts(X[:, None] if getattr(X, "ndim", 2) == 1 else X, arguments, groups)
    return without_weightless(as_batch(data, groups))


def as_batch(data: Any, groups: Any = None, levels: Levels | None = None) -> Batch:
    """Any table in memory, or a batch that holds one, as a checked batch of floats.

    `levels` are those of an earlier fit.
    """
    X, arguments = _apart(data)
    table, shape = _table(X)
    left_out = named_columns(groups, *arguments.values())
    levels = _levels([_texts(table, left_out)]) if levels is None else levels
    batch = _encoded(table, levels, left_out, 0, **arguments)
    batch = with_cells(batch, batch.X.reshape(shape)) if shape else batch
    if groups is None:
        return batch
    codes = _ranks(
        per_row(table, groups, "groups"), groups if isinstance(groups, str) else "groups"
    )
    return together(with_arrays(batch, heads=first_rows(codes), **{GROUPS: codes}))


def _apart(data: Any) -> tuple[Any, dict[str, Any]]:
    return (data.X, arrays_of(data)) if isinstance(data, Batch) else (data, {})


def _table(X: Any) -> tuple[Table, tuple[int, ...]]:
    """With the shape to go back to, for an array of more than two dimensions."""
    if isinstance(series := nw.from_native(X, series_only=True, pass_through=True), nw.Series):
        return Table(series.alias(str(series.name or "x0")).to_frame().to_native()), ()
    if isinstance(X, list | tuple):
        numbers = np.asarray(X)
        X = numbers if numbers.dtype.kind in "biuf" else np.array(X, object)
    X = to_host(X) if is_on_device(X) else X
    if isinstance(X, np.ndarray) and X.ndim and X.ndim != 2:
        flat = X.reshape(len(X), math.prod(X.shape[1:]))
        return Table(flat, text=True), X.shape if X.ndim > 2 else ()
    return Table(X, text=not scipy.sparse.issparse(X)), ()


def _in_parts(X: Any, arguments: dict[str, Any], groups: Any) -> PartitionedRows:
    left_out = named_columns(groups, *arguments.values())
    if (heads := arguments.pop("heads", None)) is not None:
        arguments["lengths"] = np.diff(np.flatnonzero(heads), append=len(heads))
    if groups is not None:
        arguments["sequences"] = groups
    is_sequential = heads is not None or groups is not None
    pieces = AlignedPartitions(as_source(X), arguments, is_sequential=is_sequential, is_kept=True)
    pieces.drop_empty()
    levels = _levels([])
    first = Table(pieces.first_rows(), text=True)
    if first.has_untyped_column or _texts(first, left_out):
        found = pieces.map(lambda native, **_: _texts(Table(native, text=True), left_out))
        levels = _levels(found.run())
    codes: Sequence[Any] = [None] * len(np.asarray(pieces.sizes))
    if groups is not None:
        counts = pieces.map(lambda _, lengths, **__: len(lengths)).run()
        codes = np.split(_ranks(pa.array(pieces.ids), "groups"), np.cumsum(counts)[:-1])

    def encode(piece: Any, codes: Array | None) -> Batch:
        table, own = Table(piece.native, text=True, part=True), dict(piece.arguments)
        if (lengths := own.pop("lengths", None)) is not None:
            own["heads"] = heads_of(lengths, table.n_rows)
        with counting_from(piece.offset):
            batch = _encoded(table, levels, left_out, piece.offset, **own)
        if codes is not None:
            batch = with_arrays(batch, **{GROUPS: codes.repeat(lengths)})
        return without_weightless(batch)

    return PartitionedRows.of(pieces.partitions.map(encode, codes).kept())


def _ranks(ids: Any, name: str) -> Array:
    """Each id's place among the distinct ones, sorted."""
    if ids.null_count:
        raise CellError(name, int(np.argmax(ids.is_null())), "the row's group is missing")
    coded = ids.dictionary_encode()
    places = np.argsort(pc.sort_indices(coded.dictionary).to_numpy())
    return np.asarray(places[coded.indices.to_numpy()], np.intp)


def _texts(table: Table, left_out: set[str]) -> dict[str, tuple[list[Level], list[Level]]]:
    """For each column of text, its values and any levels that it declares."""
    found = {}
    for position, name in enumerate(table.names if table.cells is None else ()):
        if name not in left_out:
            kind = (column := table.column(position)).type
            if pa.types.is_string(kind) or pa.types.is_large_string(kind):
                found[name] = distinct_levels(column), table.declared_levels(name)
    return found


def _levels(parts: Sequence[Mapping[str, tuple[list[Level], list[Level]]]]) -> Levels:
    """Text that is mostly numbers is read as numbers, so that a stray word among them is an error."""
    levels = {}
    for name in dict.fromkeys(name for part in parts for name in part):
        own = [part[name] for part in parts if name in part]
        values = sorted_levels([value for values, _ in own for value in values])
        declared = dict.fromkeys(level for _, levels in own for level in levels)
        n_numbers = sum(map(_is_number, values))
        if n_numbers < (len(values) if declared else len(values) / 2):
            levels[name] = tuple(declared | dict.fromkeys(values))
    return levels


def _is_number(text: Level) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def _encoded(
    table: Table,
    levels: Levels,
    left_out: set[str],
    offset: int,
    /,
    weights: Any = None,
    labels: Any = None,
    heads: Any = None,
    **others: Any,
) -> Batch:
    columns = tuple(Column(name, levels.get(name)) for name in table.names if name not in left_out)
    if not columns:
        raise ValueError("no column is left to fit")
    arrays = {
        name: values if name in (ROWS, GROUPS) else row_numbers(table, values, name)
        for name, values in others.items()
    }
    arrays.setdefault(ROWS, np.arange(offset, offset + table.n_rows))
    if labels is not None:
        labels = row_numbers(table, labels, "labels").astype(np.int64)
    heads = None if heads is None else np.array(heads, bool)
    if heads is not None and (heads.shape != (table.n_rows,) or not heads[0]):
        raise ValueError("heads needs one value for each row, and the first must be true")
    X = Schema(columns, table.named).encode(
        table, positions=[table.position(c.name) for c in columns]
    )
    batch = Batch(X, row_weights(table, weights), labels=labels, heads=heads, per_row=arrays)
    batch.levels = levels
    return batch
