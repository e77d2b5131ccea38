"""Converts a matrix of the schema's columns back to the kind of table that the user has."""

import contextlib
from collections.abc import Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentia.data.schema import Level, Schema, level_codes, level_key
from latentia.data.tables import Table, is_series
from latentia.data.types import Array


def with_missing_filled(table: Table, schema: Schema, values: Array) -> Any:
    """A copy of the table whose empty cells, in the schema's columns, are taken from `values`."""
    values = schema.decoded(values)
    if (
        table.cells is not None
        and not table.lists
        and not any(column.levels for column in schema.columns)
    ):
        return np.where(np.isnan(table.cells), values.astype(table.cells.dtype), table.cells)
    frame = nw.from_native(table.native, eager_only=True, pass_through=True)
    is_frame = isinstance(frame, nw.DataFrame)
    dtype = object if table.cells is None else None
    filled: Any = frame.clone() if is_frame else np.array(table.native, dtype)
    positions = schema.locate(table, "the model")
    for name, elements in table.lists.items():
        filled = _with_lists_filled(
            filled, name, table, elements, dict(zip(positions, values.T, strict=True))
        )
    for a, position in enumerate(positions):
        if any(position in range(span.start, span.stop) for span in table.lists.values()):
            continue
        levels = schema.columns[a].levels
        arrow_column = table.column(position)
        rows = np.flatnonzero(arrow_column.is_null().to_numpy(zero_copy_only=False))
        if not rows.size:
            continue
        extra = sum(s.stop - s.start - 1 for s in table.lists.values() if s.stop <= position)
        column = frame[:, position - extra] if is_frame else filled[:, position]
        fills = values[rows, a]
        if (
            levels is None
            and (scale := dict(dict(schema.scales).get(schema.names[a], ())))
            and arrow_column.type in (pa.string(), pa.large_string())
        ):
            levels = tuple(scale)
            fills = np.abs(fills[:, None] - list(scale.values())).argmin(axis=1)
        if levels is not None:
            spellings = _spellings(levels, arrow_column, column)
            fills = np.array(spellings, object)[fills.astype(int)]
        if is_frame:
            filled = filled.with_columns(_filled(column, rows, fills))
        else:
            column[rows] = fills
    return filled.to_native() if is_frame else filled


def like_input(table: Any, X: Any) -> Any:
    """The table, as a series if the user's X was one."""
    return table[table.columns[0]].rename(X.name) if is_series(X) else table


def _with_lists_filled(
    frame: Any, name: str, table: Table, elements: slice, values: Mapping[int, Array]
) -> Any:
    """The frame with the missing elements of one column of lists taken from `values`, by position."""
    positions = range(elements.start, elements.stop)
    cells = np.column_stack([table.numbers(position) for position in positions])
    rows = np.flatnonzero(np.isnan(cells).any(axis=1))
    if not rows.size or positions[0] not in values:
        return frame
    fills = np.column_stack([values[position][rows] for position in positions])
    series = frame[name]
    lists = series.to_list()
    holds_arrays = any(isinstance(cell, np.ndarray) for cell in lists)
    for row, filled in zip(rows, np.where(np.isnan(cells[rows]), fills, cells[rows]), strict=True):
        lists[row] = filled.astype(cells.dtype) if holds_arrays else filled.tolist()
    native = series.to_native()
    kind = native.type if _is_arrow(series) else native.dtype
    holds_floats = getattr(series.dtype, "inner", nw.Float64()).is_float()
    return frame.with_columns(_series_like(series, lists, kind if holds_floats else None))


def _spellings(levels: tuple[Level, ...], arrow_column: Any, column: Any) -> list[Any]:
    """Each level as the user's `column` holds it. `arrow_column` is that column in Arrow."""
    spellings = list(levels)
    if arrow_column.null_count < len(arrow_column):
        spellings = [_as_type(level, arrow_column.type) for level in levels]
        codes, rows = np.unique(level_codes(arrow_column, levels)[0], return_index=True)
        codes, rows = codes[~np.isnan(codes)].astype(int), rows[~np.isnan(codes)]
        cells = column.to_list() if isinstance(column, nw.Series) else column
        for code, row in zip(codes, rows, strict=True):
            spellings[code] = cells[row]
    return spellings


def _as_type(level: Level, kind: Any) -> Any:
    """Convert a level that the column does not hold yet to its Arrow type, if that is possible."""
    with contextlib.suppress(pa.ArrowException):
        if pa.types.is_string(kind) or pa.types.is_large_string(kind):
            return level_key(level)
        return pa.scalar(level).cast(kind).as_py()
    return level


def _filled(series: Any, rows: Array, fills: Array) -> Any:
    """The series with `fills` (floats, or else levels) at `rows`, in its own type if that holds them."""
    if fills.dtype != object and series.dtype.is_numeric():
        series = series if series.dtype in (nw.Float32, nw.Float64) else series.cast(nw.Float64)
        return series.scatter(rows, fills.astype("f4" if series.dtype == nw.Float32 else "f8"))
    cells = series.to_list()
    native = series.to_native()
    for row, fill in zip(rows.tolist(), fills.tolist(), strict=True):
        cells[row] = fill
    if series.implementation.is_pandas_like() and native.dtype == "category":
        new_levels = [fill for fill in dict.fromkeys(fills) if fill not in native.cat.categories]
        native = native.cat.add_categories(new_levels)
    # Each library has errors of its own for a value that a type cannot hold.
    with contextlib.suppress(Exception):
        in_same_type = _series_like(
            series, cells, native.type if _is_arrow(series) else native.dtype
        )
        if in_same_type.to_list() == cells:
            return in_same_type
    return _series_like(series, cells, None)


def _is_arrow(series: Any) -> bool:
    return bool(series.implementation.is_pyarrow())


def _series_like(series: Any, cells: list[Any], kind: Any) -> Any:
    """A series of `cells` with the library, name and index of `series`.

    `kind` is a type of that library, or None to infer one.
    """
    native = series.to_native()
    if _is_arrow(series):
        result = pa.array(cells, kind)
        if kind is not None and pa.types.is_dictionary(kind):  # keep the order of the levels
            levels = native.combine_chunks().dictionary
            levels = pc.unique(pa.concat_arrays([levels, result.dictionary]))
            codes = pc.index_in(result.dictionary_decode(), levels).cast(kind.index_type)
            result = pa.DictionaryArray.from_arrays(codes, levels, ordered=kind.ordered)
        result = pa.chunked_array([result])
    elif series.implementation.is_pandas_like():
        result = type(native)(cells, index=native.index, dtype=kind)
    else:
        result = type(native)(values=cells, dtype=kind, strict=kind is not None)
    return nw.from_native(result, series_only=True).alias(series.name)


def as_table(schema: Schema, values: Array, backend: str | None) -> Any:
    """Decode new rows into a frame of the library `backend`, or into an array if that is None."""
    values = schema.decoded(values)
    if backend is None and not any(column.levels for column in schema.columns):
        return values
    columns = {
        c.name: [c.levels[code] for code in values[:, a].astype(int)] if c.levels else values[:, a]
        for a, c in enumerate(schema.columns)
    }
    if backend is None:
        cells = np.array([list(column) for column in columns.values()], dtype=object).T
        text = any(
            isinstance(level, str | bool) for c in schema.columns for level in c.levels or ()
        )
        return cells if text else cells.astype(np.float64)
    for c in schema.columns:  # a frame's column has one type
        if (
            any(isinstance(level, str) for level in c.levels or ())
            or len({isinstance(level, bool) for level in c.levels or ()}) > 1
        ):
            columns[c.name] = [str(cell) for cell in columns[c.name]]
    return nw.from_arrow(pa.table(columns), backend=backend).to_native()  # type: ignore[arg-type]
