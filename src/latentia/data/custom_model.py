"""Reads a table for a user's own model: floats of any shape, text as codes, and rows in their units."""

import functools
import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pyarrow as pa
import scipy

from latentia.data.batch import Batch, with_cells
from latentia.data.devices import is_on_device, to_host
from latentia.data.empty_rows import without_weightless
from latentia.data.encoder import Encoder
from latentia.data.partitioned.row_sets import Rows
from latentia.data.row_arguments import (
    LABELS,
    LENGTHS,
    PERSONS,
    SEQUENCES,
    SITES,
    WEIGHTS,
    Arguments,
    RowArgument,
    Shape,
    named_columns,
)
from latentia.data.row_values import row_numbers
from latentia.data.schema import Column, Level, Schema, distinct_levels, sorted_levels
from latentia.data.table_input import TableInput, open_input
from latentia.data.tables import Table
from latentia.data.types import Array, UserTable, is_partitioned

Levels = Mapping[str, tuple[Level, ...]]
# For each column of text, its distinct values and any levels that it declares.
_TextColumns = dict[str, tuple[list[Level], list[Level]]]


def _whole_numbers(table: Table, values: Any, name: str) -> Array:
    return row_numbers(table, values, name).astype(np.int64)


# The user's model decides what a weight means within a unit, and what a label stands for.
_WEIGHTS = replace(WEIGHTS, shape=Shape.ROW)
_LABELS = replace(LABELS, read=_whole_numbers)
_PERSONS = replace(PERSONS, numbers_sorted_ids=True)


def as_rows(
    data: Any,
    groups: Any = None,
    levels: Levels | None = None,
    *,
    keep_weightless: bool = False,
    sites: Any = None,
) -> Rows:
    """Any table, or a `Batch` that holds one, as checked rows of floats in the order of their units.

    A partitioned table stays partitioned. `levels` are those of an earlier fit.
    """
    X = data.X if isinstance(data, Batch) else data
    declared, arguments = _arguments_of(data, groups, sites)
    X, shape = _as_two_dimensional(X)
    source = open_input(X, declared, arguments, _wrap)
    left_out = named_columns(arguments)
    levels = _learn_levels(source, left_out) if levels is None else levels
    names = [name for name in source.first.names if name not in left_out]
    if not names:
        raise ValueError("no column is left to fit")
    encoder = Encoder(
        Schema(tuple(Column(name, levels.get(name)) for name in names), source.first.named),
        declared,
        locate=lambda table: [table.position(name) for name in names],
    )

    def encode(table: Table, table_arguments: Arguments, offset: int) -> Batch:
        batch = encoder.encode(table, table_arguments)
        batch.positions = np.arange(offset, offset + table.n_rows)
        batch.levels = levels
        return with_cells(batch, batch.X.reshape(shape)) if shape else batch

    return source.encode(encode, (lambda b: b) if keep_weightless else without_weightless).counted


def as_batch(data: Any, groups: Any = None, levels: Levels | None = None) -> Batch:
    """Every row of a table that is in memory, as `as_rows` reads it."""
    if is_partitioned(data.X if isinstance(data, Batch) else data):
        raise ValueError("this needs a table in memory; pass a sample of the rows")
    rows = as_rows(data, groups, levels, keep_weightless=True)
    assert isinstance(rows, Batch)
    return rows


def _arguments_of(data: Any, groups: Any, sites: Any) -> tuple[list[RowArgument], Arguments]:
    """The declarations and the values of `groups`, `sites` and whatever a `Batch` holds for each row."""
    values: dict[RowArgument, object] = {_PERSONS: groups, SITES: sites}
    if isinstance(data, Batch):
        values |= {_WEIGHTS: data.weights, _LABELS: data.labels}
        values |= {RowArgument(name): array for name, array in data.per_row.items()}
        if data.heads is not None:
            if groups is not None:
                raise ValueError("pass groups or a batch with heads, not both")
            if data.heads.ndim != 1 or not data.heads[:1].any():
                raise ValueError("heads needs one value for each row, and the first must be true")
            del values[_PERSONS]
            values |= {SEQUENCES: None, LENGTHS: data.units.sizes}
    given = {argument.name: value for argument, value in values.items() if value is not None}
    return list(values), given


def _as_two_dimensional(X: Any) -> tuple[UserTable, tuple[int, ...]]:
    """X with rows and columns, and the shape to go back to if it has more dimensions than two."""
    if is_partitioned(X):
        return X[:, None] if getattr(X, "ndim", 2) == 1 else X, ()
    series = nw.from_native(X, series_only=True, pass_through=True)
    if isinstance(series, nw.Series):
        return series.alias(str(series.name or "x0")).to_frame().to_native(), ()
    if isinstance(X, list | tuple):
        numbers = np.asarray(X)
        X = numbers if numbers.dtype.kind in "biuf" else np.array(X, object)
    X = to_host(X) if is_on_device(X) else X
    if isinstance(X, np.ndarray) and X.ndim and X.ndim != 2:
        return X.reshape(len(X), math.prod(X.shape[1:])), X.shape if X.ndim > 2 else ()
    return X, ()


def _wrap(X: UserTable) -> Table:
    return Table(X, text=not scipy.sparse.issparse(X))


def _learn_levels(source: TableInput, left_out: set[str]) -> Levels:
    """The levels of each column of text. A pass is made only if the first rows may have text."""
    text_columns = functools.partial(_text_columns, left_out)
    if not source.first.has_untyped_column and not _text_positions(source.first, left_out):
        return {}
    return _merged_levels(source.total(text_columns, operator.add))


def _text_positions(table: Table, left_out: set[str]) -> list[int]:
    if table.cells is not None:
        return []
    types = (
        (a, table.column(a).type) for a, name in enumerate(table.names) if name not in left_out
    )
    return [a for a, kind in types if pa.types.is_string(kind) or pa.types.is_large_string(kind)]


def _text_columns(left_out: set[str], table: Table, _: Arguments) -> list[_TextColumns]:
    return [
        {
            table.names[a]: (
                distinct_levels(table.column(a)),
                table.declared_levels(table.names[a]),
            )
            for a in _text_positions(table, left_out)
        }
    ]


def _merged_levels(partitions: Sequence[_TextColumns]) -> Levels:
    """The levels of the columns of text, over all the partitions.

    Text that is mostly numbers is read as numbers, so that a stray word among them is an error.
    """
    levels = {}
    for name in dict.fromkeys(name for columns in partitions for name in columns):
        pieces = [columns[name] for columns in partitions if name in columns]
        values = sorted_levels([value for values, _ in pieces for value in values])
        declared = dict.fromkeys(level for _, levels in pieces for level in levels)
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
