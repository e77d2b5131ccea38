"""A command's input files, which are held in memory if they are small and streamed if they are large."""

import bisect
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentia.cli.columns import ColumnDecisions
from latentia.cli.ordering import Ordering
from latentia.data.files import chunks
from latentia.data.files.cells import Options, concat_pieces
from latentia.data.files.conversion import concat_converted
from latentia.data.files.interpreter import Blanks, ParsedTable
from latentia.data.files.paths import FilePath, chunked_format_of
from latentia.data.files.reader import parse_files
from latentia.data.files.scan import Chunk, Files, Scan
from latentia.data.messages import CellError
from latentia.data.types import Array, Arrow, UserTable

LARGE = 2**27  # bytes unpacked; holding a table takes about four times its size
_SAMPLED_CELLS = 2**21  # cells of a streamed table that decide its columns and fill its report
_MIN_SAMPLED_ROWS = 200  # the fewest rows sampled from each chunk
_SAMPLED_VALUES = 14  # enough distinct values to rule out a constant or a small category


class Input:
    """A command's files, and the order in which a model takes their rows.

    `ordering` is None if the rows are independent.

    Attributes:
        files: The streamed files, or None if the table is held in memory. One long series is
            always held, since no batch may cut it.
    """

    def __init__(
        self, paths: Sequence[FilePath], options: Options, ordering: Ordering | None
    ) -> None:
        self._paths = paths
        self._options = options
        self._ordering = ordering
        self._blanks = Blanks.STEPS if ordering and ordering.are_steps else Blanks.DROPPED
        self._held: ParsedTable | None = None
        self.size = 0
        self.files = None
        if (ordering is None or ordering.sequence) and "whole" not in map(chunked_format_of, paths):
            for path in paths:
                self.size += chunks.unpacked_size(path, max(LARGE - self.size, LARGE // 100))
        if self.size > LARGE:
            callbacks = (ordering.rechunk, ordering.sort_rows) if ordering else ()
            self.files = Files(paths, options, self._blanks, *callbacks)

    def parsed_chunks(self) -> Iterator[ParsedTable]:
        """Yield the whole parsed table at once, or in chunks that cut no sequence."""
        if self.files:
            yield from self.files.parsed_chunks()
            self.files.check()
            return
        if self._held is None:
            parsed = parse_files(self._paths, self._options, self._blanks)
            self._held = self._ordering.sort_rows(parsed) if self._ordering else parsed
        yield self._held

    def types(self) -> dict[str, Arrow]:
        """For each column, the Arrow type that holds all its chunks. It may take two passes."""
        if self.files:
            self.files.freeze_types()
        samples: dict[str, list[Arrow]] = {}
        for parsed in self.parsed_chunks():
            for name, column in parsed.columns.items():
                present = column.values.drop_null()
                # Copy one cell, since a slice would keep them all in memory.
                samples.setdefault(name, []).append(present.take(np.arange(min(1, len(present)))))
        return {name: concat_pieces(cells).type for name, cells in samples.items()}


class LoadedTable:
    """A table to fit that is held in memory.

    Attributes:
        reading: The parsed rows from which the columns are chosen and the report is drawn.
        missing: The number of missing cells in each column.
    """

    def __init__(self, parsed: ParsedTable) -> None:
        self._hold(parsed)

    def _hold(self, parsed: ParsedTable) -> None:
        self.parsed = parsed
        self.n_rows = len(parsed.rows)
        self.notes = list[str]()
        self.missing = {name: column.values.null_count for name, column in parsed.columns.items()}

    def row_number(self, row: int) -> int:
        """The number in the file, from 1, of the data row at this position."""
        return int(self.parsed.rows[row]) + 1

    def drop_missing(self, names: Collection[str]) -> None:
        """Drop the rows that have a missing cell in any of these columns."""
        self._hold(self.parsed.drop_missing(names))

    def data(self, decisions: ColumnDecisions) -> UserTable:
        """The table that is fitted."""
        return decisions.table(self.parsed)


class StreamedTable(LoadedTable):
    """A table to fit that is streamed from files.

    Its `parsed` is a sample: the first rows of each chunk, and rows that show each column's variety.
    """

    def __init__(self, files: Files, size: int) -> None:
        self.files = files
        self._sampled_share = 8 * _SAMPLED_CELLS / size
        self._chunks, self._last = files.stream()
        self._count_and_sample()

    def drop_missing(self, names: Collection[str]) -> None:
        self._chunks = self._chunks.map(
            lambda chunk: Chunk.of(chunk.parsed.drop_missing(names), chunk.n_rows)
        )
        self._count_and_sample()

    def _count_and_sample(self) -> None:
        """Count the rows and the missing cells in one pass, and draw the sample."""
        self.n_rows = 0
        self.missing = Counter[str]()
        self._skipped = list[int]()
        sizes = []
        samples = []
        rows = []
        errors = dict[str, CellError]()
        for chunk in self._chunks:
            converted = chunk.compact.columns
            values = [column.values for column in converted.values()]
            sampled = _sample_rows(values, self._sampled_share)
            samples.append(
                {
                    name: column._replace(values=column.values.take(sampled))
                    for name, column in converted.items()
                }
            )
            rows.append(self.n_rows + sampled)
            for name, column in converted.items():
                self.missing[name] += column.values.null_count
                if column.error:
                    errors.setdefault(
                        name, CellError(name, self.n_rows + column.error.row, column.error.problem)
                    )
            self._skipped += (self.n_rows + chunk.skipped - np.arange(len(chunk.skipped))).tolist()
            sizes.append(len(values[0]))
            self.n_rows += sizes[-1]
        self._sizes = np.array(sizes)
        positions = np.concatenate(rows)
        self.parsed = replace(
            self._last,
            rows=positions + np.searchsorted(self._skipped, positions, "right"),
            columns={
                name: concat_converted([sample[name] for sample in samples])._replace(
                    error=errors.get(name)
                )
                for name in samples[0]
            },
        )
        self.notes = [
            f"The table was streamed. Its columns were judged, and any report is drawn, on "
            f"{len(positions):,} of its {self.n_rows:,} rows."
        ]

    def row_number(self, row: int) -> int:
        return row + bisect.bisect_right(self._skipped, row) + 1

    def data(self, decisions: ColumnDecisions) -> Scan:
        decisions.table(self.parsed)  # raises for a typo in any chunk
        tables = self._chunks.map(lambda chunk: decisions.table(chunk.compact))
        return Scan(lambda: tables, "the files", self._sizes)


def _sample_rows(columns: list[Arrow], share: float) -> Array:
    """Choose a chunk's rows for the sample.

    They are a run of rows, in which a counter shows, and the first row with each of a few rare values.
    """
    run = min(len(columns[0]), max(_MIN_SAMPLED_ROWS, int(share * len(columns[0]))))
    rows = [np.arange(run)]
    for column in columns:
        is_plain = not pa.types.is_nested(column.type) and column.null_count < len(column)
        if is_plain and len(pc.unique(column[:run])) < _SAMPLED_VALUES:
            values = pc.unique(column).drop_null()[:_SAMPLED_VALUES]
            rows.append(np.array([pc.index(column, value).as_py() for value in values], int))
    return np.unique(np.concatenate(rows))


def load_for_fit(source: Input) -> LoadedTable:
    """Load the input for a fit: into memory if it is small, and as a stream otherwise."""
    return (
        StreamedTable(source.files, source.size)
        if source.files
        else LoadedTable(next(source.parsed_chunks()))
    )
