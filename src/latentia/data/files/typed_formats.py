"""Readers for the formats that declare their columns' types: Parquet and NumPy."""

import contextlib
import io
import re
import uuid

import numpy as np
import pyarrow as pa

from latentia.data.files.cells import Cells, check_width, is_text
from latentia.data.types import Array, Arrow

_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")
ORDERED = pa.dictionary(pa.int32(), pa.string(), ordered=True)


def arrow_cells(table: Arrow) -> Cells:
    """The cells of an Arrow table or record batch, without any unnamed index that pandas stored."""
    listed = (table.schema.pandas_metadata or {}).get("index_columns", ())
    index = [name for name in table.schema.names if name in listed]
    named = [name for name in index if not _UNNAMED_INDEX.fullmatch(name)]
    kept = [a for a, name in enumerate(table.schema.names) if name in named or name not in index]
    cells = Cells(table.schema.names, table.columns).select(kept)
    left_out = dict.fromkeys(named, "the stored index")
    return Cells(cells.headings, list(map(normalize_type, cells.columns)), left_out=left_out)


def normalize_type(column: Arrow) -> Arrow:
    """Cast a typed column to a type that Arrow's compute functions take, keeping its values."""
    dtype = column.type
    if pa.types.is_dictionary(dtype):
        is_ordered = dtype.ordered and dtype.value_type in (pa.string(), pa.large_string())
        return column.cast(ORDERED) if is_ordered else normalize_type(column.cast(dtype.value_type))
    if dtype in (pa.uuid(), pa.binary(16)):
        raw = column.cast(pa.binary(16)).to_pylist()
        return pa.array([cell and str(uuid.UUID(bytes=cell)) for cell in raw], pa.large_string())
    if pa.types.is_decimal(dtype):
        if dtype.scale > 0:  # the direct cast can be off in the last digit
            return column.cast(pa.string()).cast(pa.float64())
        with contextlib.suppress(pa.ArrowInvalid):
            return column.cast(pa.int64())
        return column.cast(pa.large_string())
    if pa.types.is_float16(dtype):
        return column.cast(pa.float32())
    return (
        column.cast(pa.large_string())
        if is_text(column) or pa.types.is_string_view(dtype)
        else column
    )


def read_parquet(content: bytes) -> Cells:
    import pyarrow.parquet

    file = pyarrow.parquet.ParquetFile(pa.BufferReader(content))
    check_width(len(file.schema_arrow))
    return arrow_cells(file.read())


def read_npy(content: bytes) -> Array:
    """Read a `.npy` file, refusing pickles and any array that claims to be larger than the file."""
    file = io.BytesIO(content)
    version = np.lib.format.read_magic(file)
    reader = (
        np.lib.format.read_array_header_1_0
        if version == (1, 0)
        else np.lib.format.read_array_header_2_0
    )
    shape, _, dtype = reader(file)
    if not dtype.hasobject and np.prod(shape, dtype=float) * max(dtype.itemsize, 1) > len(content):
        raise ValueError(f"it is cut short: its header promises shape {shape}")
    return np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)


def array_cells(array: Array) -> Cells:
    """The cells of a NumPy array, which may be 1-D, 2-D or structured."""
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    if array.dtype.names and array.ndim == 1:
        columns = [normalize_type(pa.array(array[name].copy())) for name in array.dtype.names]
        return Cells(list(array.dtype.names), columns)
    if array.ndim not in (1, 2) or 0 in array.shape[1:]:
        raise ValueError(f"its array has shape {array.shape}; a table has rows and columns")
    array = array[:, None] if array.ndim == 1 else array
    check_width(array.shape[1])
    return Cells(None, [normalize_type(pa.array(np.array(column))) for column in array.T])
