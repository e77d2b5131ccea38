"""Writes files and tables atomically: whole, or not at all."""

import contextlib
import csv
import functools
import gzip
import os
import secrets
import stat
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.csv

from latentia.data.files.paths import PARQUET, FilePath, expand_user
from latentia.data.files.xlsx_write import workbook_writer

TABLE_ENDINGS = (".csv", ".tsv", ".txt", ".gz", ".xlsx", "", *PARQUET)


@contextlib.contextmanager
def atomic_file(path: FilePath) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path` only once it is complete.

    Its permissions are never wider than those of the file that it replaces.
    """
    path = expand_user(path)
    if path.exists() and not path.is_file():  # a device or a pipe cannot be replaced
        with open(path, "wb") as file:
            yield file
        return
    target = path.resolve()
    draft = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.part")
    try:
        old = target.stat() if target.exists() else None
        with open(
            draft, "xb", opener=functools.partial(os.open, mode=0o600 if old else 0o666)
        ) as file:
            if old:
                _copy_permissions(draft, old)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def _copy_permissions(draft: Path, original: os.stat_result) -> None:
    """Give the draft the owning group and the mode of the file that it replaces, where allowed."""
    mode = stat.S_IMODE(original.st_mode)
    try:
        if draft.stat().st_gid != original.st_gid:
            os.chown(draft, -1, original.st_gid)
    except PermissionError:  # the group's rights would go to another group
        mode &= ~stat.S_IRWXG
    with contextlib.suppress(PermissionError):  # a file system without permissions
        draft.chmod(mode)


def check_writable(path: Path) -> None:
    """Raise a `ValueError` that says why, if a file cannot be written at this path."""
    folder = path.resolve().parent
    if path.is_dir():
        raise ValueError(f"cannot write {path}: it is a folder")
    if path.exists() and not path.is_file():
        return
    if not folder.is_dir():
        raise ValueError(f"cannot write {path}: the folder {path.parent} does not exist")
    probe = folder / f".{secrets.token_hex(4)}.part"
    try:
        probe.touch(exist_ok=False)
        probe.unlink()
    except OSError as error:
        raise ValueError(f"cannot write {path}: {error.strerror}") from None
    if path.exists() and not os.access(path, os.W_OK):
        raise ValueError(f"cannot write {path}: it is read-only")


@contextlib.contextmanager
def table_writer(path: Path | None, separator: str) -> Iterator[Callable[[Any], None]]:
    """Yield a function that appends rows to a file, in the format of the path's ending.

    If the path is None, the rows go to standard output.
    """
    with contextlib.ExitStack() as stack:
        file: Any = sys.stdout.buffer if path is None else stack.enter_context(atomic_file(path))
        ending = path.suffix.lower() if path else ""
        parquet = None
        is_first = True
        if ending == ".xlsx":
            yield functools.partial(stack.enter_context(workbook_writer(file)), "results")
            return
        if ending == ".gz":
            file = stack.enter_context(gzip.GzipFile("", "wb", 6, file, mtime=0))

        def add(table: Any) -> None:
            nonlocal parquet, is_first
            if ending in PARQUET:
                import pyarrow.parquet

                parquet = parquet or stack.enter_context(
                    pyarrow.parquet.ParquetWriter(file, table.schema)
                )
                parquet.write_table(table if is_first else table.cast(parquet.schema))
            else:
                write_text(table, file, separator, header=is_first)
            is_first = False

        yield add


def write_text(table: Any, file: Any, separator: str, *, header: bool = True) -> None:
    """Write a table as delimited text, quoting only the cells that need it."""

    def quoted_as_needed(rows: Any) -> bytes:
        # The writer quotes only the line breaks in its line ending, so write CRLF and then trim it.
        lines: list[str] = []
        csv.writer(SimpleNamespace(write=lines.append), delimiter=separator).writerows(rows)
        return "".join(line[:-2] + "\n" for line in lines).encode()

    file.write(quoted_as_needed([table.column_names]) if header else b"")
    options = pyarrow.csv.WriteOptions(
        include_header=False, delimiter=separator, quoting_style="none"
    )
    for batch in table.to_batches(max_chunksize=1 << 16):
        try:
            sink = pa.BufferOutputStream()
            pyarrow.csv.write_csv(batch, sink, options)
            file.write(sink.getvalue())
        except pa.ArrowException:  # PyArrow can only quote every cell or none
            file.write(quoted_as_needed(zip(*(c.to_pylist() for c in batch.columns), strict=True)))
