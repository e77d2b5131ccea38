"""From a matrix of the schema's columns back to the kind of table that the user has."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pyarrow as pa

from latentia.data.schema import Column, Schema, distinct_levels, level_key
from latentia.data.tables import Table
from latentia.data.types import Array


def with_holes_filled(table: Table, schema: Schema, values: Array) -> Any:
    """A copy of the table whose empty cells, in the schema's columns, are taken from `values`."""
    if table.cells is not None and not any(column.levels for column in schema.columns):
        return np.where(np.isnan(table.cells), values.astype(table.cells.dtype), table.cells)
    frame = nw.from_native(table.native, eager_only=True, pass_through=True)
    is_frame = isinstance(frame, nw.DataFrame)
    filled: Any = (
        frame.clone()
        if is_frame
        else np.array(table.native, object if table.cells is None else None)
    )
    for a, position in enumerate(schema.locate(table, "the model")):
        column, found = schema.columns[a], table.column(position)
        rows = np.flatnonzero(found.is_null().to_numpy(zero_copy_only=False))
        if not rows.size:
            continue
        fills = _decode(column, values[rows, a], found)
        if is_frame:
            filled = filled.with_columns(_filled(frame[:, position], column, found, rows, fills))
        else:
            filled[rows, position] = fills
    return filled.to_native() if is_frame else filled


def _decode(column: Column, values: Array, found: Any = None) -> list[Any]:
    """Numbers, or levels spelt as the table spells them."""
    if column.levels is None:
        return list(values.tolist())
    own = {level_key(level): level for level in ([] if found is None else distinct_levels(found))}
    levels = [own.get(level_key(level), level) for level in column.levels]
    return [levels[code] for code in values.astype(int).tolist()]


def _filled(series: Any, column: Column, found: Any, rows: Array, fills: list[Any]) -> Any:
    if column.levels is None and series.dtype.is_numeric():
        series = series if series.dtype.is_float() else series.cast(nw.Float64)
        fills = np.array(fills, np.float32 if series.dtype == nw.Float32 else np.float64)  # type: ignore[assignment]
        return series.scatter(rows, fills)
    if series.implementation.is_pandas_like():  # keep the index and the extension type
        native = series.to_native().copy()
        if series.dtype in (nw.Categorical, nw.Enum):
            native = native.cat.add_categories(sorted(set(fills) - set(native.cat.categories)))
        elif found.null_count == len(found) or column.levels is None:
            native = native.astype(object)
        native.iloc[rows] = fills
        return nw.from_native(native, series_only=True)
    cells = found.to_pylist()
    for row, fill in zip(rows.tolist(), fills, strict=True):
        cells[row] = fill
    fresh = nw.new_series(series.name, cells, backend=series.implementation)
    if series.implementation.is_pyarrow() and series.dtype == nw.Categorical:
        return nw.from_native(fresh.to_native().dictionary_encode(), series_only=True).alias(
            series.name
        )
    return fresh.cast(series.dtype) if column.levels and found.null_count < len(found) else fresh


def as_table(schema: Schema, values: Array, backend: str | None) -> Any:
    """New rows as a frame of `backend`; without one, as an array."""
    if backend is None and not any(column.levels for column in schema.columns):
        return values
    columns = {
        c.name: _decode(c, values[:, a]) if c.levels else values[:, a]
        for a, c in enumerate(schema.columns)
    }
    if backend is None:
        cells = np.array([list(column) for column in columns.values()], dtype=object).T
        text = any(
            isinstance(level, str | bool) for c in schema.columns for level in c.levels or ()
        )
        return cells if text else cells.astype(np.float64)
    return nw.from_arrow(pa.table(columns), backend=backend).to_native()  # type: ignore[arg-type]
