"""From paths to cells, by each file's format."""

import contextlib
import io
import os
import sys
from collections.abc import Iterator, Sequence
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
REFUSED = {".xls", ".ods", ".json", ".jsonl", ".zip", ".npz", ".pkl", ".feather", ".sav", ".dta"}


def read_cells(paths: Sequence[Source], options: Options) -> Cells:
    """The rows of all the files, in the first one's order of columns. "-" is standard input."""
    if not paths:
        raise ValueError("no file was given")
    first, *others = parts = [read_one(path, options) for path in paths]
    if not others:
        return first
    return stacked(
        [aligned(part, path, first, paths[0]) for path, part in zip(paths, parts, strict=True)]
    )


def aligned(part: Cells, path: Source, first: Cells, first_path: Source) -> Cells:
    """One of several files, with the first one's columns."""
    wanted, found = ([name.casefold() for name in cells.names] for cells in (first, part))
    if part.headings is None and len(found) == len(wanted):  # a later piece of a split file
        found = wanted
    if odd := sorted(set(found) ^ set(wanted)):
        raise ValueError(
            f"{first_path} and {path} do not have the same columns: only one has {quoted(odd)}"
        )
    by_name = dict(zip(found, part.columns, strict=True))
    columns = part.columns if found == wanted else [by_name[name] for name in wanted]
    notes = [f"{path}: {note}" for note in part.notes]
    return Cells(first.headings, columns, first.separator, notes, part.asides)


def stacked(parts: Sequence[Cells]) -> Cells:
    notes, asides, height = list[str](), list[int](), 0
    for part in parts:
        notes += part.notes
        asides += [height + row for row in part.asides]
        height += len(part.columns[0])
    columns = [joined(pieces) for pieces in zip(*(part.columns for part in parts), strict=True)]
    return replace(parts[0], columns=columns, notes=notes, asides=asides)


def joined(pieces: Sequence[Any]) -> Any:
    """One column from several. If their types differ, it is floats if they can be, or else text."""
    kinds = {piece.type for piece in pieces}
    are_numbers = all(pa.types.is_integer(kind) or pa.types.is_floating(kind) for kind in kinds)
    kind = kinds.pop() if len(kinds) == 1 else pa.float64() if are_numbers else pa.string()
    chunks = [chunk for piece in pieces for chunk in pa.chunked_array(piece.cast(kind)).chunks]
    return pa.chunked_array(chunks, kind)


@contextlib.contextmanager
def naming(path: Source) -> Iterator[None]:
    """Whatever is wrong with a file, the error says which file."""
    try:
        yield
    except (FileNotFoundError, IsADirectoryError, PermissionError):
        raise
    except (ValueError, OSError, EOFError, pa.ArrowException) as error:
        raise ValueError(f"{'standard input' if path == '-' else path}: {error}") from None


def read_one(path: Source, options: Options) -> Cells:
    with naming(path):
        cells = _by_format(path, options)
        check_width(len(cells.columns))
        if not cells.columns or not len(cells.columns[0]):
            raise ValueError("it has no rows")
    return cells


def _by_format(path: Source, options: Options) -> Cells:
    ending = Path(path).suffix.lower()
    if ending in REFUSED:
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
        return array_cells(read_npy(content))
    if ending in (".xlsx", ".xlsm") or content.startswith(b"PK\x03\x04"):
        from latentia.data.files.workbook import read_workbook

        cells = read_workbook(content, options)
    else:
        cells = read_delimited(content, options)
    if not len(cells.columns[0]):
        raise ValueError("it has a header but no rows")
    return with_asides(cells.of(inside_margins(cells)))


def inside_margins(cells: Cells) -> list[int]:
    """Columns with neither a heading nor a cell are the margins of a sheet, or a last separator."""
    headings = cells.headings or [""] * len(cells.columns)
    kept = [
        a
        for a, column in enumerate(cells.columns)
        if headings[a].strip() or not all(pc.all(is_blank(c)).as_py() for c in (column[:9], column))
    ]
    return kept or list(range(len(headings)))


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


def array_cells(array: np.ndarray) -> Cells:
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    if array.dtype.names and array.ndim == 1:
        columns = [pa.array(array[name].copy()) for name in array.dtype.names]
        return Cells(list(array.dtype.names), columns)
    if array.ndim not in (1, 2) or not array.size:
        raise ValueError(f"its array has shape {array.shape}; a table has rows and columns")
    array = array.reshape(len(array), -1)
    check_width(array.shape[1])
    return Cells(None, [pa.array(np.array(column)) for column in array.T])
