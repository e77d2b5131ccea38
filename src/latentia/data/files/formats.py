"""From paths to cells, by each file's ending."""

import io
import os
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from latentia.data.files.cells import Cells, Options, check_width
from latentia.data.files.delimited import read_delimited
from latentia.data.names import quoted

Source = str | os.PathLike[str]

PARQUET = (".parquet", ".pq")
_REFUSED = {".xls", ".ods", ".json", ".jsonl", ".zip", ".npz", ".pkl", ".feather", ".sav", ".dta"}


def read_cells(paths: Sequence[Source], options: Options) -> Cells:
    """The rows of all the files, in the first one's order of columns. "-" is standard input."""
    if not paths:
        raise ValueError("no file was given")
    first, *others = parts = [_read_one(path, options) for path in paths]
    if not others:
        return first
    wanted, stacks = [name.casefold() for name in first.names], []
    for path, part in zip(paths, parts, strict=True):
        found = [name.casefold() for name in part.names]
        if odd := sorted(set(found) ^ set(wanted)):
            raise ValueError(
                f"{paths[0]} and {path} do not have the same columns: only one has {quoted(odd)}"
            )
        by_name = dict(zip(found, part.columns, strict=True))
        stacks.append(part.columns if found == wanted else [by_name[name] for name in wanted])
    columns = []
    for pieces in zip(*stacks, strict=True):
        alike = len({piece.type for piece in pieces}) == 1
        pieces = tuple(
            pa.chunked_array(piece if alike else piece.cast(pa.string())) for piece in pieces
        )
        columns.append(
            pa.chunked_array([c for piece in pieces for c in piece.chunks], pieces[0].type)
        )
    return Cells(
        first.headings, columns, first.separator, [n for part in parts for n in part.notes]
    )


def _read_one(path: Source, options: Options) -> Cells:
    try:
        cells = _by_ending(path, options)
        check_width(len(cells.columns))
        if not cells.columns or not len(cells.columns[0]):
            raise ValueError("it has no rows")
    except (ValueError, OSError, EOFError, pa.ArrowException) as error:
        if isinstance(error, FileNotFoundError | IsADirectoryError | PermissionError):
            raise
        raise ValueError(f"{'standard input' if path == '-' else path}: {error}") from None
    return cells


def _by_ending(path: Source, options: Options) -> Cells:
    ending = Path(path).suffix.lower()
    if ending in _REFUSED:
        raise ValueError(f"{ending} files are not read; save it as CSV, xlsx or Parquet")
    content = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
    if ending in PARQUET:
        import pyarrow.parquet

        file = pyarrow.parquet.ParquetFile(pa.BufferReader(content))
        check_width(len(file.schema_arrow))
        table = file.read()
        return Cells(table.column_names, table.columns)
    if ending in (".xlsx", ".xlsm"):
        from latentia.data.files.workbook import read_workbook

        return read_workbook(content, options)
    if ending == ".npy":
        return _read_array(content)
    if ending == ".gz":
        content = pa.input_stream(pa.py_buffer(content), compression="gzip").read()
    return read_delimited(content, options)


def read_npy(content: bytes) -> np.ndarray:
    """An array that is no larger than its file, with no pickle."""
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


def _read_array(content: bytes) -> Cells:
    array = read_npy(content)
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    if array.dtype.names and array.ndim == 1:
        return Cells(
            list(array.dtype.names), [pa.array(array[name].copy()) for name in array.dtype.names]
        )
    if array.ndim not in (1, 2) or not array.size:
        raise ValueError(f"its array has shape {array.shape}; a table has rows and columns")
    array = array.reshape(len(array), -1)
    check_width(array.shape[1])
    return Cells(None, [pa.array(column) for column in array.T])
