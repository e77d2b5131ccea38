"""Reads files as raw cells, choosing the reader by each file's format."""

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from latentia.data.files import typed_formats
from latentia.data.files.cells import Cells, NoRows, Options, check_width
from latentia.data.files.delimited import as_utf8, read_delimited
from latentia.data.files.fcs import read_fcs
from latentia.data.files.labelled import read_labelled
from latentia.data.files.non_data_rows import inside_margins, mark_non_data_rows
from latentia.data.files.paths import REFUSED, FilePath, HiveFile, format_of
from latentia.data.messages import quoted

Reader = Callable[[FilePath, Options], Iterable[Cells]]


def read_whole(path: FilePath, options: Options) -> Iterator[Cells]:
    """Read one whole file, and yield its cells. The path "-" is standard input."""
    if (ending := Path(path).suffix.lower()) in REFUSED:
        raise ValueError(f"{ending} files are not read; save it as CSV, xlsx or Parquet")
    content = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
    if ending == ".gz" or format_of(path, content) == "gzip":
        content = pa.input_stream(pa.py_buffer(content), compression="gzip").read()
    if (kind := format_of(path, content)) == "parquet":
        yield typed_formats.read_parquet(content)
    elif kind == "array":
        yield typed_formats.array_cells(typed_formats.read_npy(content))
    elif kind == "fcs":
        yield read_fcs(content, compensate=options.compensate)
    elif kind in ("spss", "stata"):
        yield read_labelled(content, kind, options)
    else:
        from latentia.data.files.xlsx_read import read_workbook

        if kind == "workbook":
            cells = read_workbook(content, options)
        else:
            content = as_utf8(content, options.encoding)
            cells = read_delimited(content, options)
        if not len(cells):
            raise NoRows("it has a header but no rows")
        del content
        yield mark_non_data_rows(cells.select(inside_margins(cells)))


def read_files(
    paths: Sequence[FilePath], options: Options, reader: Reader = read_whole
) -> Iterator[Cells]:
    """Yield the cells of all the files, with the columns in the first file's order."""
    if not paths:
        raise ValueError("no file was given")
    first: tuple[FilePath, Cells] | None = None
    no_rows_message = f"{_name(paths[0])}: it has no rows"
    for path in paths:
        try:
            for cells in _checked_chunks(path, reader(path, options)):
                first = first or (
                    path,
                    replace(cells, columns=[pa.nulls(0)] * len(cells.columns), numbers={}),
                )
                yield _aligned(cells, path, *first) if len(paths) > 1 else cells
        except NoRows as error:
            no_rows_message = f"{_name(path)}: {error}"
    if first is None:
        raise ValueError(no_rows_message)


def _name(path: FilePath) -> str:
    return "standard input" if path == "-" else str(path)


def _checked_chunks(path: FilePath, chunks: Iterable[Cells]) -> Iterator[Cells]:
    """Yield a file's non-empty chunks, with its folders' columns added and its name in any error."""
    with errors_with_file_name(path):
        for cells in filter(len, chunks):
            check_width(len(cells.columns))
            yield _with_folder_columns(cells, path) if isinstance(path, HiveFile) else cells


@contextlib.contextmanager
def errors_with_file_name(path: FilePath) -> Iterator[None]:
    """Put the file's name in front of any error that reading it raises."""
    try:
        yield
    except (FileNotFoundError, IsADirectoryError, PermissionError, NoRows):
        raise
    except (ValueError, OSError, EOFError, pa.ArrowException) as error:
        raise ValueError(f"{_name(path)}: {error}") from None


def _with_folder_columns(cells: Cells, file: HiveFile) -> Cells:
    """Add a constant column for each `key=value` folder above the file."""
    keys = {key: value for key, value in file.keys if key not in cells.names}
    columns = [*cells.columns, *(pa.repeat(value, len(cells)) for value in keys.values())]
    return replace(cells, headings=[*(cells.headings or cells.names), *keys], columns=columns)


def _aligned(cells: Cells, path: FilePath, first_path: FilePath, first: Cells) -> Cells:
    """Give the cells of one of several files the first file's columns, in the same order."""
    wanted, actual = first.names, cells.names
    if set(wanted) != set(actual):
        wanted, actual = ([name.casefold() for name in names] for names in (wanted, actual))
    if cells.headings is None and len(actual) == len(wanted):  # a later piece of a split file
        actual = wanted
    if unshared := sorted(set(actual) ^ set(wanted)):
        raise ValueError(
            f"{first_path} and {path} do not have the same columns: only one has {quoted(unshared)}"
        )
    position = {name: a for a, name in enumerate(actual)}
    cells = cells if actual == wanted else cells.select([position[name] for name in wanted])
    notes = [f"{path}: {note}" for note in cells.notes]
    return replace(cells, headings=first.headings, separator=first.separator, notes=notes)
