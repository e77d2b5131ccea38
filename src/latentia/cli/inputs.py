"""A command's input files, which are held in memory if they are small and streamed if they are large."""

import bisect
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentia.cli.columns import Decisions
from latentia.cli.ordering import Series
from latentia.data.files import chunks
from latentia.data.files.cells import Options, joined
from latentia.data.files.conversion import meaning_of_all
from latentia.data.files.interpreter import Blanks, Reading
from latentia.data.files.paths import Source, kind_of
from latentia.data.files.reader import understand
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

    def __init__(self, paths: Sequence[Source], options: Options, ordering: Series | None) -> None:
        self._paths = paths
        self._options = options
        self._ordering = ordering
        self._blanks = Blanks.STEPS if ordering and ordering.are_steps else Blanks.DROPPED
        self._held: Reading | None = None
        self.size = 0
        self.files = None
        if (ordering is None or ordering.sequence) and "whole" not in map(kind_of, paths):
            for path in paths:
                self.size += chunks.unpacked_size(path, max(LARGE - self.size, LARGE // 100))
        if self.size > LARGE:
            callbacks = (ordering.whole, ordering.arranged) if ordering else ()
            self.files = Files(paths, options, self._blanks, *callbacks)

    def readings(self) -> Iterator[Reading]:
        """Yield the whole parsed table at once, or in chunks that cut no sequence."""
        if self.files:
            yield from self.files.readings()
            self.files.check()
            return
        if self._held is None:
            parsed = understand(self._paths, self._options, self._blanks)
            self._held = self._ordering.arranged(parsed) if self._ordering else parsed
        yield self._held

    def types(self) -> dict[str, Arrow]:
        """For each column, the Arrow type that holds all its chunks. It may take two passes."""
        if self.files:
            self.files.settle()
        samples: dict[str, list[Arrow]] = {}
        for parsed in self.readings():
            for name, column in parsed.meanings.items():
                present = column.values.drop_null()
                # Copy one cell, since a slice would keep them all in memory.
                samples.setdefault(name, []).append(present.take(np.arange(min(1, len(present)))))
        return {name: joined(cells).type for name, cells in samples.items()}


class Held:
    """A table to fit that is held in memory.

    Attributes:
        reading: The parsed rows from which the columns are chosen and the report is drawn.
        missing: The number of missing cells in each column.
    """

    def __init__(self, parsed: Reading) -> None:
        self._hold(parsed)

    def _hold(self, parsed: Reading) -> None:
        self.reading = parsed
        self.n_rows = len(parsed.rows)
        self.notes = list[str]()
        self.missing = {name: column.values.null_count for name, column in parsed.meanings.items()}

    def row_number(self, row: int) -> int:
        """The number in the file, from 1, of the data row at this position."""
        return int(self.reading.rows[row]) + 1

    def require(self, names: Collection[str]) -> None:
        """Drop the rows that have a missing cell in any of these columns."""
        self._hold(self.reading.complete(names))

    def data(self, decisions: Decisions) -> UserTable:
        """The table that is fitted."""
        return decisions.table(self.reading)


class Streamed(Held):
    """A table to fit that is streamed from files.

    Its `reading` is a sample: the first rows of each chunk, and rows that show each column's variety.
    """

    def __init__(self, files: Files, size: int) -> None:
        self.files = files
        self._sampled_share = 8 * _SAMPLED_CELLS / size
        self._chunks, self._last = files.stream()
        self._count_and_sample()

    def require(self, names: Collection[str]) -> None:
        self._chunks = self._chunks.map(
            lambda chunk: Chunk.of(chunk.reading.complete(names), chunk.n_cells)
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
            converted = chunk.bare.meanings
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
                if column.fault:
                    errors.setdefault(
                        name, CellError(name, self.n_rows + column.fault.row, column.fault.problem)
                    )
            self._skipped += (self.n_rows + chunk.skipped - np.arange(len(chunk.skipped))).tolist()
            sizes.append(len(values[0]))
            self.n_rows += sizes[-1]
        self._sizes = np.array(sizes)
        positions = np.concatenate(rows)
        self.reading = replace(
            self._last,
            rows=positions + np.searchsorted(self._skipped, positions, "right"),
            meanings={
                name: meaning_of_all([sample[name] for sample in samples])._replace(
                    fault=errors.get(name)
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

    def data(self, decisions: Decisions) -> Scan:
        decisions.table(self.reading)  # raises for a typo in any chunk
        tables = self._chunks.map(lambda chunk: decisions.table(chunk.bare))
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


def to_fit(source: Input) -> Held:
    """Load the input for a fit: into memory if it is small, and as a stream otherwise."""
    return Streamed(source.files, source.size) if source.files else Held(next(source.readings()))
