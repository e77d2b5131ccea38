"""`scan`: files as a source that is streamed, not held."""

import functools
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from latentia.data.files import chunks
from latentia.data.files.cells import Cells, Missing, Options, is_text
from latentia.data.files.interpreter import Blanks, Interpreter, Reading
from latentia.data.files.paths import Source as Path
from latentia.data.files.paths import expand, kind_of
from latentia.data.files.reader import as_list, chosen_columns, options_of
from latentia.data.messages import counting_from, find
from latentia.data.partitioned.aligned import join
from latentia.data.partitioned.partitions import Partitions, Stream, read_ahead
from latentia.data.partitioned.source import Source
from latentia.data.types import Array, Arrow

_NOTES = 10  # on the rows of single chunks


class Chunk(NamedTuple):
    """A reading without its cells as they were written, nor a number for each row."""

    bare: Reading
    skipped: Array  # the rows of the chunk that are no data
    n_cells: int

    @classmethod
    def of(cls, reading: Reading, n_cells: int) -> "Chunk":
        cells = replace(
            reading.cells, columns=[pa.nulls(0)] * len(reading.cells.columns), numbers={}
        )
        skipped = np.delete(np.arange(n_cells), reading.rows)
        return cls(replace(reading, cells=cells, rows=np.arange(0)), skipped, n_cells)

    @property
    def reading(self) -> Reading:
        return replace(self.bare, rows=np.delete(np.arange(self.n_cells), self.skipped))


class Files:
    """Files that are read many times, and so must not change."""

    def __init__(
        self,
        paths: Sequence[Path],
        options: Options,
        blanks: Blanks,
        regroup: Callable[[Iterator[Cells]], Iterator[Cells]] = iter,
        arrange: Callable[[Reading], Reading] = lambda reading: reading,
    ) -> None:
        """`regroup` may move the cuts between the chunks, and `arrange` the rows within each."""
        self.paths = expand(paths)
        self.options = options
        self._regroup, self._arrange = regroup, arrange
        self._last: Reading | None = None
        if not self.paths or "-" in self.paths:
            raise ValueError("only files can be streamed, and at least one is needed")
        self._stamps = [_stamp(path) for path in self.paths]
        self._interpret = Interpreter(options, blanks)

    def check(self) -> None:
        for path, stamp in zip(self.paths, self._stamps, strict=True):
            if not os.path.exists(path) or _stamp(path) != stamp:
                raise ValueError(f"{path} has changed since it was first read; start again")

    def readings(self) -> Iterator[Reading]:
        """Until the files are settled, a later chunk may show that an earlier one was misread."""
        interpret = self._interpret.rewound()
        for cells in self._regroup(read_ahead(chunks.read_chunks(self.paths, self.options))):
            yield self._arrange(interpret(cells))

    def changed(self) -> list[str]:
        """The columns to which that has happened."""
        return self._interpret.changed()

    def settle(self) -> Reading:
        """Read the files once for their evidence. Returns the last reading, with the notes on all."""
        return self._last or self._settled(self.readings())[0]

    def _settled(self, readings: Iterator[Reading]) -> tuple[Reading, bool]:
        notes = dict[str, None]()
        n_rows = 0
        for reading in readings:
            notes |= dict.fromkeys(reading.cells.notes)
            n_rows += len(next(iter(reading.meanings.values())).values)
        if not n_rows:
            raise ValueError("the table has no rows")
        self._last = replace(reading, cells=replace(reading.cells, notes=list(notes)[:_NOTES]))
        return self._last, self._interpret.settle()

    def stream(self, columns: Sequence[str] | None = None) -> tuple[Stream, Reading]:
        """Settled `Chunk`s, which are kept if they had text to parse; and `settle`'s result."""

        def slim(reading: Reading) -> Chunk:
            unwanted = reading.meanings.keys() - {
                find(name, reading.meanings) for name in columns or reading.meanings
            }
            empty = pa.nulls(len(reading.rows))
            meanings = {
                n: m._replace(values=empty) if n in unwanted else m
                for n, m in reading.meanings.items()
            }
            return Chunk.of(replace(reading, meanings=meanings), len(reading.cells))

        def is_quick(path: Path) -> bool:
            return kind_of(path) in ("parquet", "array")

        stream = Stream(lambda: map(slim, self.readings()), self.check)
        if all(map(is_quick, self.paths)):
            first = next(chunks.read_chunks(self.paths, self.options))
            if not any(is_text(c) or pa.types.is_dictionary(c.type) for c in first.columns):
                return stream, self.settle()
        kept = stream.kept()
        last, is_right = self._settled(chunk.bare for chunk in kept)
        return kept if is_right else stream.kept(), last


def _stamp(path: Path) -> tuple[int, int, int]:
    status = os.stat(path)
    return status.st_ino, status.st_size, status.st_mtime_ns


class Scan(Source):
    """Files that a fit reads one part at a time. `scan` makes one."""

    def __init__(
        self, open_parts: Callable[[], Partitions], name: str, sizes: Array | None = None
    ) -> None:
        self._open = functools.cache(open_parts)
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
        whole = np.empty((sizes.sum(), *like.shape[1:]), like.dtype)
        for rows, found in zip(np.split(whole, sizes.cumsum()[:-1]), results, strict=True):
            rows[:] = found
        return whole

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
) -> Scan:
    """A table that is streamed from files, for use wherever an estimator takes X.

    Cells mean what they do to `read`. Text is parsed once, at the first use. After that, a change
    in any of the files is an error.

    Args:
        path: A Parquet, `.npy` or text file, gzipped or not; a folder; a pattern such as
            "day-*.csv"; or a list of these.
        columns: The columns to use. By default, all.
        encoding: That of a text file.
        separator: One character, "tab" or "space". By default it is worked out.
        decimal: "." or ",". By default it is worked out.
        header: The line that holds the names, from 1; 0 for none. By default it is worked out.
        text: Columns to take as they are written.
        missing: Codes for no answer, such as `[-99]`; or a dict of them by column.

    Returns:
        The table, unread.

    Examples:
        >>> masses = lt.scan("examples/penguins.csv", columns=["body_mass_g"])
        >>> lt.KMeans(1).fit(masses).cluster_centers_.round()
        array([[4202.]])
    """
    paths = as_list(path)
    columns = [columns] if isinstance(columns, str) else columns
    options = options_of(None, encoding, separator, decimal, header, text, missing)
    files = Files(paths, options, Blanks.AUTO)

    def open_parts() -> Stream:
        stream, last = files.stream(columns)
        names = chosen_columns(last, options, columns)

        def tables() -> Iterator[Arrow]:
            offset = 0
            for chunk in stream:
                with counting_from(offset):
                    table = chunk.bare.table(names)
                offset += len(table)
                yield table

        return Stream(tables, files.check)

    return Scan(open_parts, ", ".join(repr(os.fspath(path)) for path in paths))
