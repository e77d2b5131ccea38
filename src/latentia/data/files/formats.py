"""From paths to cells, by each file's format."""

import io
import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentia.data.files.cells import Cells, Options, check_width, is_blank
from latentia.data.files.delimited import read_delimited
from latentia.data.files.header import with_asides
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
    notes, asides, height = [], list[int](), 0
    for path, part in zip(paths, parts, strict=True):
        found = [name.casefold() for name in part.names]
        if part.headings is None and len(found) == len(wanted):  # a later piece of a split file
            found = wanted
        if odd := sorted(set(found) ^ set(wanted)):
            raise ValueError(
                f"{paths[0]} and {path} do not have the same columns: only one has {quoted(odd)}"
            )
        by_name = dict(zip(found, part.columns, strict=True))
        stacks.append(part.columns if found == wanted else [by_name[name] for name in wanted])
        notes += [f"{path}: {note}" for note in part.notes]
        asides += [height + row for row in part.asides]
        height += len(part.columns[0])
    columns = [_joined(pieces) for pieces in zip(*stacks, strict=True)]
    return Cells(first.headings, columns, first.separator, notes, asides)


def _joined(pieces: Sequence[Any]) -> Any:
    """One column from several files: as text, if their types differ."""
    kind = pieces[0].type if len({piece.type for piece in pieces}) == 1 else pa.string()
    chunks = [chunk for piece in pieces for chunk in pa.chunked_array(piece.cast(kind)).chunks]
    return pa.chunked_array(chunks, kind)


def _read_one(path: Source, options: Options) -> Cells:
    try:
        cells = _by_format(path, options)
        check_width(len(cells.columns))
        if not cells.columns or not len(cells.columns[0]):
            raise ValueError("it has no rows")
    except (ValueError, OSError, EOFError, pa.ArrowException) as error:
        if isinstance(error, FileNotFoundError | IsADirectoryError | PermissionError):
            raise
        raise ValueError(f"{'standard input' if path == '-' else path}: {error}") from None
    return cells


def _by_format(path: Source, options: Options) -> Cells:
    ending = Path(path).suffix.lower()
    if ending in _REFUSED:
        raise ValueError(f"{ending} files are not read; save it as CSV, xlsx or Parquet")
    content = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
    # The first bytes also tell the format, since standard input has no ending.
    if ending == ".gz" or content.startswith(b"\x1f\x8b"):
        content = pa.input_stream(pa.py_buffer(content), compression="gzip").read()
    if ending in PARQUET or content[:4] == content[-4:] == b"PAR1":
        import pyarrow.parquet

        file = pyarrow.parquet.ParquetFile(pa.BufferReader(content))
        check_width(len(file.schema_arrow))
        table = file.read()
        return Cells(table.column_names, table.columns)
    if ending == ".npy" or content.startswith(b"\x93NUMPY"):
        return _read_array(content)
    if ending in (".xlsx", ".xlsm") or content.startswith(b"PK\x03\x04"):
        from latentia.data.files.workbook import read_workbook

        cells = read_workbook(content, options)
    else:
        cells = read_delimited(content, options)
    if not len(cells.columns[0]):
        raise ValueError("it has a header but no rows")
    return with_asides(_without_margins(cells))


def _without_margins(cells: Cells) -> Cells:
    """Columns with neither a heading nor a cell are the margins of a sheet, or a last separator."""
    headings = cells.headings or [""] * len(cells.columns)
    kept = [
        a
        for a, column in enumerate(cells.columns)
        if headings[a].strip() or not all(pc.all(is_blank(c)).as_py() for c in (column[:9], column))
    ]
    if len(kept) in (0, len(headings)):
        return cells
    columns = [cells.columns[a] for a in kept]
    return replace(cells, headings=cells.headings and [headings[a] for a in kept], columns=columns)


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
