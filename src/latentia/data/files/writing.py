"""Files that are written whole or not at all."""

import contextlib
import csv
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.csv

from latentia.data.files.formats import PARQUET, Source

TABLE_ENDINGS = (".csv", ".tsv", ".txt", ".gz", "", *PARQUET)


@contextlib.contextmanager
def replacing(path: Source) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is complete."""
    if Path(path).exists() and not Path(path).is_file():  # a device or a pipe has no place to take
        with open(path, "wb") as file:
            yield file
        return
    target = Path(path).resolve()
    draft = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.part")
    try:
        with open(draft, "xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def check_writable(path: Path) -> None:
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


def write_table(table: Any, path: Path, separator: str) -> None:
    """Parquet or text, by the path's ending."""
    with replacing(path) as file:
        if path.suffix.lower() in PARQUET:
            import pyarrow.parquet

            pyarrow.parquet.write_table(table, file)
        elif path.suffix.lower() == ".gz":
            import gzip

            with gzip.GzipFile(fileobj=file, mode="wb", compresslevel=6, mtime=0) as packed:
                write_text(table, packed, separator)
        else:
            write_text(table, file, separator)


def write_text(table: Any, file: Any, separator: str, *, header: bool = True) -> None:
    """Cells are quoted only where they must be."""

    def quoted_as_needed(rows: Any) -> bytes:
        # The writer quotes only the line breaks that its own line ending has: so both, at first.
        lines: list[str] = []
        csv.writer(SimpleNamespace(write=lines.append), delimiter=separator).writerows(rows)
        return "".join(line[:-2] + "\n" for line in lines).encode()

    file.write(quoted_as_needed([table.column_names]) if header else b"")
    options = pyarrow.csv.WriteOptions(
        include_header=False, delimiter=separator, quoting_style="none"
    )
    for batch in table.to_batches(max_chunksize=1 << 16):
        try:
            pyarrow.csv.write_csv(batch, sink := pa.BufferOutputStream(), options)
            file.write(sink.getvalue())
        except pa.ArrowException:  # PyArrow can only quote every cell or none
            file.write(quoted_as_needed(zip(*(c.to_pylist() for c in batch.columns), strict=True)))
