"""Reads files as raw cells, one chunk of rows at a time."""

import codecs
import gzip
import math
import os
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentia.data.files import formats, typed_formats
from latentia.data.files.cells import Cells, Options, check_width, is_blank
from latentia.data.files.delimited import as_utf8, read_delimited, read_rows
from latentia.data.files.non_data_rows import inside_margins, mark_non_data_rows
from latentia.data.files.paths import FilePath, chunked_format_of
from latentia.data.files.separator import LONGEST_ROW
from latentia.data.types import Arrow

CELLS = 2**21  # cells in a chunk of Parquet or of an array
BYTES = 2**24  # bytes in a chunk of text


def read_chunks(paths: Sequence[FilePath], options: Options) -> Iterator[Cells]:
    """Yield the rows and columns that `formats.read_files` does, in chunks of a bounded size."""
    return formats.read_files(paths, options, _chunks)


def _chunks(path: FilePath, options: Options) -> Iterator[Cells]:
    readers = {"parquet": _parquet_chunks, "array": _array_chunks, "whole": formats.read_whole}
    yield from readers.get(chunked_format_of(path), _text_chunks)(path, options)


def unpacked_size(path: FilePath, enough: int) -> int:
    """The size of a file's cells in bytes, once uncompressed. Past `enough`, it is an estimate."""
    size = os.path.getsize(path)
    kind = chunked_format_of(path)
    if kind == "gzip":
        with open(path, "rb") as raw, gzip.open(raw) as text:
            try:
                unpacked = text.seek(enough + 1)
            except (OSError, EOFError, zlib.error):  # the reader says what is wrong
                return size
            return unpacked if unpacked <= enough else unpacked * size // raw.tell()
    if kind == "parquet":
        import pyarrow.parquet

        with formats.errors_with_file_name(path), pyarrow.parquet.ParquetFile(path) as file:
            check_width(len(file.schema_arrow))
            return int(file.metadata.num_rows * _bytes_per_row(file))
    return size


def _bytes_per_row(file: Arrow) -> float:
    """Estimate the bytes in a row of a Parquet file: eight for a cell, plus its text.

    The text is measured on the first rows, since the metadata does not give its length.
    """
    text = [field.name for field in file.schema_arrow if not pa.types.is_primitive(field.type)]
    head = next(file.iter_batches(100, columns=text), None) if text else None
    return 8 * len(file.schema_arrow) + (float(head.nbytes) / len(head) if head else 0)


def _parquet_chunks(path: FilePath, options: Options) -> Iterator[Cells]:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
        check_width(len(file.schema_arrow))
        for batch in file.iter_batches(max(1, int(8 * CELLS / max(1, _bytes_per_row(file))))):
            yield typed_formats.arrow_cells(batch)


def _array_chunks(path: FilePath, options: Options) -> Iterator[Cells]:
    """Yield the chunks of a `.npy` file, mapping it anew for each so that its pages are released."""
    shape = np.load(path, mmap_mode="r").shape or (1,)
    step = max(1, CELLS // max(1, math.prod(shape[1:])))
    for first in range(0, shape[0], step):
        yield typed_formats.array_cells(
            np.atleast_1d(np.load(path, mmap_mode="r"))[first : first + step]
        )


def _text_chunks(path: FilePath, options: Options) -> Iterator[Cells]:
    blocks = _blocks(path, options.encoding)
    block, is_last = next(blocks)
    cells = read_delimited(as_utf8(block, "utf-8"), options)
    kept_columns = inside_margins(cells)
    width = len(cells.columns)
    line = 0
    row_offset = 0
    while True:
        for a in set(range(width)) - set(kept_columns):
            if not pc.all(is_blank(cells.columns[a]), min_count=0).as_py():
                raise ValueError(
                    f"column {a + 1} has no name, and cells only after line {line}; name it"
                )
        yield mark_non_data_rows(cells.select(kept_columns), row_offset, is_last=is_last)
        if is_last:
            return
        line = line + block.count(b"\n")
        row_offset = row_offset + len(cells)
        block, is_last = next(blocks)
        columns, notes = read_rows(
            as_utf8(block, "utf-8", line), 0, str(cells.separator), width, line
        )
        cells = replace(cells, columns=columns, notes=notes)


def _blocks(path: FilePath, encoding: str) -> Iterator[tuple[bytes, bool]]:
    """Yield blocks of whole rows as UTF-8, each with whether it is the last.

    A short remainder joins the block before it, so the last block is never tiny.
    """
    with pa.input_stream(
        os.fspath(path), "gzip" if chunked_format_of(path) == "gzip" else None
    ) as raw:
        as_utf8(b"", encoding)  # an unknown encoding gets its usual error
        is_utf8 = codecs.lookup(encoding).name == "utf-8"
        stream = raw if is_utf8 else pa.transcoding_input_stream(raw, encoding, "utf-8")
        block = stream.read(BYTES)
        more = stream.read(BYTES // 4)
        while len(more) == BYTES // 4:
            if cut := _last_row_end(block):
                yield block[:cut], False
            elif len(block) > LONGEST_ROW:
                raise ValueError(f"a row is longer than the limit of {LONGEST_ROW:,} bytes")
            block = b"".join([memoryview(block)[cut:], more, stream.read(BYTES - len(more))])
            more = stream.read(BYTES // 4)
        yield block + more, True


def _last_row_end(block: bytes) -> int:
    """The offset after the last line break outside quotes.

    If a stray quote hides every line break, it is the offset after the last of them.
    """
    line_break = b"\n" if b"\n" in block else b"\r"
    end = last = block.rfind(line_break) + 1
    quotes = block.count(b'"', 0, end)
    while quotes % 2 and end > last - LONGEST_ROW and end:
        before = block.rfind(line_break, 0, block.rfind(b'"', 0, end)) + 1
        quotes = quotes - block.count(b'"', before, end)
        end = before
    return end if end and not quotes % 2 else last
