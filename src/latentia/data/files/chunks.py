"""Files as cells, one chunk of rows at a time."""

import codecs
import glob
import math
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentia.data.files import formats
from latentia.data.files.cells import Cells, Options, check_width, is_blank
from latentia.data.files.delimited import as_utf8, read_delimited, read_rows
from latentia.data.files.formats import PARQUET, Source
from latentia.data.files.header import with_asides

CELLS = 2**21  # in a chunk of Parquet or of an array
BYTES = 2**24  # in a chunk of text
_LONGEST_CELL = 2**17  # bytes of a quoted cell that is kept whole at the end of a chunk
_ENDINGS = (".csv", ".tsv", ".txt", ".gz", ".npy", ".xlsx", *PARQUET)  # of the files in a folder
_SIGNATURES = {
    b"\x1f\x8b": "gzip",
    b"PAR1": "parquet",
    b"\x93NUMPY": "array",
    b"PK\x03\x04": "whole",
}


def expand(paths: Sequence[Source]) -> list[Source]:
    """Each folder and pattern as its files, in the order of their names."""
    files: list[Source] = []
    for path in paths:
        if Path(path).is_dir():
            found = [file for file in Path(path).rglob("*") if _is_table(file, Path(path))]
        elif not Path(path).exists() and glob.escape(str(path)) != str(path):
            found = [Path(name) for name in glob.glob(os.fspath(path), recursive=True)]
        else:
            files.append(path)
            continue
        if not (found := sorted(filter(Path.is_file, found), key=_natural)):
            raise ValueError(f"{path} has no files of tables")
        files += found
    return files


def _is_table(file: Path, folder: Path) -> bool:
    """Spark and Dask mark their other files with a leading underscore or point."""
    is_hidden = any(name[0] in "._" for name in file.relative_to(folder).parts)
    return file.suffix.lower() in _ENDINGS and not is_hidden


def _natural(file: Path) -> list[Any]:
    """So that part.2 comes before part.10."""
    return [int(run) if i % 2 else run for i, run in enumerate(re.split("([0-9]+)", str(file)))]


def kind_of(path: Source) -> str:
    """One of "text", "gzip", "parquet" and "array"; or "whole" for a file that is not read in chunks."""
    if path == "-" or Path(path).suffix.lower() in formats.REFUSED or not Path(path).is_file():
        return "whole"
    with open(path, "rb") as file:
        start = file.read(8)
    kind = next((kind for mark, kind in _SIGNATURES.items() if start.startswith(mark)), "text")
    is_misnamed = kind == "text" and Path(path).suffix.lower() in (".gz", ".npy", ".xlsx", *PARQUET)
    return "whole" if is_misnamed else kind


def read_chunks(paths: Sequence[Source], options: Options) -> Iterator[Cells]:
    """The same rows and columns as `read_cells` gives."""
    first = None
    for path in paths:
        if (kind := kind_of(path)) == "whole":
            chunks = iter([formats.read_one(path, options)])
        else:
            chunks = _named(path, _READERS[kind](path, options))
        for cells in chunks:
            first = cells.cut(0)[0] if first is None else first
            yield formats.aligned(cells, path, first, paths[0]) if len(paths) > 1 else cells


def _named(path: Source, chunks: Iterator[Cells]) -> Iterator[Cells]:
    with formats.naming(path):
        for cells in chunks:
            check_width(len(cells.columns))
            yield from [cells] if cells.columns and len(cells) else []


def _parquet(path: Source, options: Options) -> Iterator[Cells]:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
        for batch in file.iter_batches(max(1, CELLS // max(1, len(file.schema_arrow)))):
            yield Cells(batch.schema.names, batch.columns)


def _array(path: Source, options: Options) -> Iterator[Cells]:
    """The file is mapped anew for each chunk, so that its pages do not stay in the process."""
    shape = np.load(path, mmap_mode="r").shape or (1,)
    step = max(1, CELLS // max(1, math.prod(shape[1:])))
    for first in range(0, shape[0], step):
        yield formats.array_cells(np.atleast_1d(np.load(path, mmap_mode="r"))[first : first + step])


def _text(path: Source, options: Options) -> Iterator[Cells]:
    blocks, plain = _blocks(path, options.encoding), replace(options, encoding="utf-8")
    block, is_last = next(blocks)
    first = read_delimited(block, plain)
    inside, width, line, above = formats.inside_margins(first), len(first.columns), 0, 0
    cells, separator = first, str(first.separator)
    first = first.cut(0)[0]
    while True:
        for a in set(range(width)) - set(inside):
            if not pc.all(is_blank(cells.columns[a]), min_count=0).as_py():
                raise ValueError(
                    f"column {a + 1} has no name, and cells only after line {line}; name it"
                )
        yield with_asides(cells.of(inside), above, is_last=is_last)
        if is_last:
            return
        line, above = line + block.count(b"\n"), above + len(cells)
        block, is_last = next(blocks)
        columns, notes = read_rows(as_utf8(block, "utf-8", line), separator, width, line)
        cells = replace(first, columns=columns, notes=notes)


def _blocks(path: Source, encoding: str) -> Iterator[tuple[bytes, bool]]:
    """Whole rows of UTF-8, and whether they are the last. The last block is never the shortest."""
    with pa.input_stream(os.fspath(path), "gzip" if kind_of(path) == "gzip" else None) as raw:
        as_utf8(b"", encoding)  # an unknown encoding gets its usual error
        is_plain = codecs.lookup(encoding).name == "utf-8"
        stream = raw if is_plain else pa.transcoding_input_stream(raw, encoding, "utf-8")
        block = stream.read(BYTES)
        while len(more := stream.read(BYTES // 4)) == BYTES // 4:
            if cut := _last_row_end(block):
                yield block[:cut], False
            block = b"".join([memoryview(block)[cut:], more, stream.read(BYTES - len(more))])
        yield block + more, True


def _last_row_end(block: bytes) -> int:
    """After the last line break outside quotes. If a stray quote hides them all, after the last."""
    mark = b"\n" if b"\n" in block else b"\r"
    end = last = block.rfind(mark) + 1
    quotes = block.count(b'"', 0, end)
    while quotes % 2 and end > last - _LONGEST_CELL and end:
        before = block.rfind(mark, 0, end - 1) + 1
        quotes, end = quotes - block.count(b'"', before, end), before
    return end if end and not quotes % 2 else last


_READERS = {"parquet": _parquet, "array": _array, "text": _text, "gzip": _text}
