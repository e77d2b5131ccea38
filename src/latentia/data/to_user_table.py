"""From a matrix of the schema's columns back to the kind of table that the user has."""

import contextlib
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentia.data.schema import Level, Schema, level_codes, level_key
from latentia.data.tables import Table
from latentia.data.types import Array


def with_missing_filled(table: Table, schema: Schema, values: Array) -> Any:
    """A copy of the table whose empty cells, in the schema's columns, are taken from `values`."""
    values = schema.decoded(values)
    if table.cells is not None and not any(column.levels for column in schema.columns):
        return np.where(np.isnan(table.cells), values.astype(table.cells.dtype), table.cells)
    frame = nw.from_native(table.native, eager_only=True, pass_through=True)
    is_frame = isinstance(frame, nw.DataFrame)
    kind = object if table.cells is None else None
    filled: Any = frame.clone() if is_frame else np.array(table.native, kind)
    for a, position in enumerate(schema.locate(table, "the model")):
        levels = schema.columns[a].levels
        found = table.column(position)
        rows = np.flatnonzero(found.is_null().to_numpy(zero_copy_only=False))
        if not rows.size:
            continue
        own = frame[:, position] if is_frame else filled[:, position]
        fills = values[rows, a]
        if levels is not None:
            spellings = _spellings(levels, found, own)
            fills = np.array(spellings, object)[fills.astype(int)]
        if is_frame:
            filled = filled.with_columns(_filled(own, rows, fills))
        else:
            own[rows] = fills
    return filled.to_native() if is_frame else filled


def _spellings(levels: tuple[Level, ...], found: Any, own: Any) -> list[Any]:
    """Each level as the user's column `own` holds it. `found` is that column in Arrow."""
    spellings = list(levels)
    if found.null_count < len(found):
        spellings = [_as_type(level, found.type) for level in levels]
        codes, rows = np.unique(level_codes(found, levels)[0], return_index=True)
        codes, rows = codes[~np.isnan(codes)].astype(int), rows[~np.isnan(codes)]
        cells = own.to_list() if isinstance(own, nw.Series) else own
        for code, row in zip(codes, rows, strict=True):
            spellings[code] = cells[row]
    return spellings


def _as_type(level: Level, kind: Any) -> Any:
    """A level that a column of this Arrow type does not hold yet."""
    with contextlib.suppress(pa.ArrowException):
        if pa.types.is_string(kind) or pa.types.is_large_string(kind):
            return level_key(level)
        return pa.scalar(level).cast(kind).as_py()
    return level


def _filled(series: Any, rows: Array, fills: Array) -> Any:
    """The series in its own type if that can hold `fills`, which are floats or else levels."""
    if fills.dtype != object and series.dtype.is_numeric():
        series = series if series.dtype in (nw.Float32, nw.Float64) else series.cast(nw.Float64)
        return series.scatter(rows, fills.astype("f4" if series.dtype == nw.Float32 else "f8"))
    cells, native = series.to_list(), series.to_native()
    for row, fill in zip(rows.tolist(), fills.tolist(), strict=True):
        cells[row] = fill
    if series.implementation.is_pandas_like() and native.dtype == "category":
        fresh = [fill for fill in dict.fromkeys(fills) if fill not in native.cat.categories]
        native = native.cat.add_categories(fresh)
    # Each library has errors of its own for a value that a type cannot hold.
    with contextlib.suppress(Exception):
        same = _like(series, cells, native.type if _is_arrow(series) else native.dtype)
        if same.to_list() == cells:
            return same
    return _like(series, cells, None)


def _is_arrow(series: Any) -> bool:
    return bool(series.implementation.is_pyarrow())


def _like(series: Any, cells: list[Any], kind: Any) -> Any:
    """A series of the same library, name and index. `kind` is the library's own type, or None."""
    native = series.to_native()
    if _is_arrow(series):
        made = pa.array(cells, kind)
        if kind is not None and pa.types.is_dictionary(kind):  # keep the order of the levels
            levels = native.combine_chunks().dictionary
            levels = pc.unique(pa.concat_arrays([levels, made.dictionary]))
            codes = pc.index_in(made.dictionary_decode(), levels).cast(kind.index_type)
            made = pa.DictionaryArray.from_arrays(codes, levels, ordered=kind.ordered)
        made = pa.chunked_array([made])
    elif series.implementation.is_pandas_like():
        made = type(native)(cells, index=native.index, dtype=kind)
    else:
        made = type(native)(values=cells, dtype=kind, strict=kind is not None)
    return nw.from_native(made, series_only=True).alias(series.name)


def as_table(schema: Schema, values: Array, backend: str | None) -> Any:
    """New rows as a frame of `backend`; without one, as an array."""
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
