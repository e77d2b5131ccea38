"""`scan`, which streams a table from files without holding it in memory."""

import functools
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from latentia.data.files import chunks
from latentia.data.files.cells import Cells, Missing, Options, is_text
from latentia.data.files.interpreter import Blanks, Interpreter, ParsedTable
from latentia.data.files.paths import FilePath as Path
from latentia.data.files.paths import chunked_format_of, list_files
from latentia.data.files.reader import as_list, chosen_columns, options_of
from latentia.data.messages import counting_from, find_name
from latentia.data.partitioned.aligned import join
from latentia.data.partitioned.partitions import Partitions, Stream, read_ahead
from latentia.data.partitioned.source import Source
from latentia.data.types import Array, Arrow

_MAX_NOTES = 10  # the most notes on single chunks that are kept


class Chunk(NamedTuple):
    """A parsed chunk in compact form, without its raw cells or the position of each data row."""

    compact: ParsedTable  # with `cells` and `rows` emptied
    skipped: Array  # the rows of the chunk that are no data
    n_rows: int  # the number of rows, data or not

    @classmethod
    def of(cls, parsed: ParsedTable, n_rows: int) -> "Chunk":
        cells = replace(parsed.cells, columns=[pa.nulls(0)] * len(parsed.cells.columns), numbers={})
        skipped = np.delete(np.arange(n_rows), parsed.rows)
        return cls(replace(parsed, cells=cells, rows=np.arange(0)), skipped, n_rows)

    @property
    def parsed(self) -> ParsedTable:
        """The parsed chunk, with the positions of its data rows restored."""
        return replace(self.compact, rows=np.delete(np.arange(self.n_rows), self.skipped))


class Files:
    """Files that are parsed chunk by chunk on each of many passes, and so must not change."""

    def __init__(
        self,
        paths: Sequence[Path],
        options: Options,
        blanks: Blanks,
        rechunk: Callable[[Iterator[Cells]], Iterator[Cells]] = iter,
        arrange: Callable[[ParsedTable], ParsedTable] = lambda parsed: parsed,
    ) -> None:
        """`rechunk` may move the boundaries between chunks, and `arrange` reorder the rows of each."""
        self.paths = list_files(paths)
        self.options = options
        self._rechunk = rechunk
        self._arrange = arrange
        self._last: ParsedTable | None = None
        if not self.paths or "-" in self.paths:
            raise ValueError("only files can be streamed, and at least one is needed")
        self._stamps = [_stamp(path) for path in self.paths]
        self._interpret = Interpreter(options, blanks)

    def check(self) -> None:
        """Raise if any file has changed since it was first read."""
        for path, stamp in zip(self.paths, self._stamps, strict=True):
            if not os.path.exists(path) or _stamp(path) != stamp:
                raise ValueError(f"{path} has changed since it was first read; start again")

    def parsed_chunks(self) -> Iterator[ParsedTable]:
        """Yield the parsed chunks of one pass.

        Until the types are fixed, a later chunk may show that an earlier one was misread.
        """
        interpret = self._interpret.rewound()
        for cells in self._rechunk(read_ahead(chunks.read_chunks(self.paths, self.options))):
            yield self._arrange(interpret(cells))

    def changed(self) -> list[str]:
        """The columns whose type has changed since an earlier chunk was converted."""
        return self._interpret.changed()

    def freeze_types(self) -> ParsedTable:
        """Read the files once to fix the types. Returns the last chunk, with the notes on all."""
        return self._last or self._finish_first_pass(self.parsed_chunks())[0]

    def _finish_first_pass(self, parsed_chunks: Iterator[ParsedTable]) -> tuple[ParsedTable, bool]:
        """Finish the first pass. Returns the last chunk, and whether every chunk was read correctly."""
        notes = dict[str, None]()
        n_rows = 0
        for parsed in parsed_chunks:
            notes |= dict.fromkeys(parsed.cells.notes)
            n_rows += len(next(iter(parsed.columns.values())).values)
        if not n_rows:
            raise ValueError("the table has no rows")
        self._last = replace(parsed, cells=replace(parsed.cells, notes=list(notes)[:_MAX_NOTES]))
        return self._last, self._interpret.freeze_types()

    def stream(self, columns: Sequence[str] | None = None) -> tuple[Stream, ParsedTable]:
        """Return a stream of `Chunk`s with their final types, and the result of `freeze_types`.

        If the files have text to parse, the chunks are kept so that later passes need not parse it.
        """

        def compact(parsed: ParsedTable) -> Chunk:
            unwanted = parsed.columns.keys() - {
                find_name(name, parsed.columns) for name in columns or parsed.columns
            }
            empty = pa.nulls(len(parsed.rows))
            meanings = {
                name: column._replace(values=empty) if name in unwanted else column
                for name, column in parsed.columns.items()
            }
            return Chunk.of(replace(parsed, columns=meanings), len(parsed.cells))

        def is_binary(path: Path) -> bool:
            return chunked_format_of(path) in ("parquet", "array")

        stream = Stream(lambda: map(compact, self.parsed_chunks()), self.check)
        if all(map(is_binary, self.paths)):
            first = next(chunks.read_chunks(self.paths, self.options))
            if not any(is_text(c) or pa.types.is_dictionary(c.type) for c in first.columns):
                return stream, self.freeze_types()
        kept = stream.kept()
        last, were_read_correctly = self._finish_first_pass(chunk.compact for chunk in kept)
        return kept if were_read_correctly else stream.kept(), last


def _stamp(path: Path) -> tuple[int, int, int]:
    """A file's inode, size and modification time, which show whether it has changed."""
    status = os.stat(path)
    return status.st_ino, status.st_size, status.st_mtime_ns


class Scan(Source):
    """Files that a fit reads one partition at a time. `scan` makes one."""

    def __init__(
        self, open_partitions: Callable[[], Partitions], name: str, sizes: Array | None = None
    ) -> None:
        self._open = functools.cache(open_partitions)
        self._name = name
        if sizes is not None:
            self.sizes = sizes

    @property
    def partitions(self) -> Partitions:
        return self._open()

    def collect(self, results: Partitions, sizes: Array | None, like: Array | None) -> Any:
        assert isinstance(results, Stream)
        if like is None or sizes is None:
            return join(results.run())
        combined = np.empty((sizes.sum(), *like.shape[1:]), like.dtype)
        for rows, result in zip(np.split(combined, sizes.cumsum()[:-1]), results, strict=True):
            rows[:] = result
        return combined

    def __repr__(self) -> str:
        return f"scan({self._name})"


def scan(
    path: Path | Sequence[Path],
    *,
    columns: Sequence[str] | None = None,
    encoding: str = "utf-8",
    separator: str | None = None,
    decimal: str | None = None,
    header: int | None = None,
    text: Collection[str] = (),
    missing: Missing = None,
    not_missing: Missing = None,
) -> Scan:
    """Open a table that is streamed from files, for use wherever an estimator takes X.

    Cells are interpreted as in `read`. Text is parsed once, at the first use. After that, a change
    in any of the files is an error.

    Args:
        path: A Parquet, `.npy` or text file, gzipped or not; a folder; a pattern such as
            "day-*.csv"; or a list of these.
        columns: The columns to use. By default, all.
        encoding: The encoding of a text file.
        separator: One character, "tab" or "space". By default it is worked out.
        decimal: "." or ",". By default it is worked out.
        header: The line that holds the names, from 1; 0 for none. By default it is worked out.
        text: Columns to take as they are written.
        missing: Codes for no answer, such as `[-99]`; or a dict of them by column.
        not_missing: Likewise, values that only look like such codes, or labels to keep as levels.

    Returns:
        The table, unread.

    Examples:
        >>> masses = lt.scan("examples/penguins.csv", columns=["body_mass_g"])
        >>> lt.KMeans(1).fit(masses).cluster_centers_.round()
        array([[4202.]])
    """
    paths = as_list(path)
    columns = [columns] if isinstance(columns, str) else columns
    options = options_of(None, encoding, separator, decimal, header, text, missing, not_missing)
    files = Files(paths, options, Blanks.AUTO)

    def open_partitions() -> Stream:
        stream, last = files.stream(columns)
        names = chosen_columns(last, options, columns)

        def tables() -> Iterator[Arrow]:
            offset = 0
            for chunk in stream:
                with counting_from(offset):
                    table = chunk.compact.table(names)
                offset += len(table)
                yield table

        return Stream(tables, files.check)

    return Scan(open_partitions, ", ".join(repr(os.fspath(path)) for path in paths))
