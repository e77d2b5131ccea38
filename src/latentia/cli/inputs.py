"""The files of a command: held if they are small, and streamed if they are large."""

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
_SAMPLED = 2**21  # cells of a streamed table that decide its columns and fill its report
_LEAST_RUN = 200  # rows from each chunk
_WITNESSES = 14  # distinct values that show a column not to be a constant, nor a small category


class Input:
    """Files, and how a model takes their rows. `series` is None if these are independent.

    Attributes:
        files: None if the table is held. One long series is, since no batch may cut it.
    """

    def __init__(self, paths: Sequence[Source], options: Options, series: Series | None) -> None:
        self._paths, self._options, self._series = paths, options, series
        self._blanks = Blanks.STEPS if series and series.are_steps else Blanks.DROPPED
        self._held: Reading | None = None
        self.size, self.files = 0, None
        if (series is None or series.sequence) and "whole" not in map(kind_of, paths):
            for path in paths:
                self.size += chunks.unpacked_size(path, max(LARGE - self.size, LARGE // 100))
        if self.size > LARGE:
            steps = (series.whole, series.arranged) if series else ()
            self.files = Files(paths, options, self._blanks, *steps)

    def readings(self) -> Iterator[Reading]:
        """The whole table as one reading, or chunks that cut no sequence."""
        if self.files:
            yield from self.files.readings()
            self.files.check()
            return
        if self._held is None:
            found = understand(self._paths, self._options, self._blanks)
            self._held = self._series.arranged(found) if self._series else found
        yield self._held

    def types(self) -> dict[str, Arrow]:
        """The type of each column that holds all its chunks. It may take two passes."""
        if self.files:
            self.files.settle()
        samples: dict[str, list[Arrow]] = {}
        for reading in self.readings():
            for name, found in reading.meanings.items():
                present = (
                    found.values.drop_null()
                )  # a copy of one cell, as a slice would hold them all
                samples.setdefault(name, []).append(present.take(np.arange(min(1, len(present)))))
        return {name: joined(own).type for name, own in samples.items()}


class Held:
    """A table in memory, to fit.

    Attributes:
        reading: What the columns are decided on, and the report is drawn from.
    """

    def __init__(self, reading: Reading) -> None:
        self._hold(reading)

    def _hold(self, reading: Reading) -> None:
        self.reading = reading
        self.n_rows = len(reading.rows)
        self.notes = list[str]()
        self.missing = {name: found.values.null_count for name, found in reading.meanings.items()}

    def row_number(self, row: int) -> int:
        return int(self.reading.rows[row]) + 1

    def require(self, names: Collection[str]) -> None:
        """Leave the rows that lack one of these cells out of the fit."""
        self._hold(self.reading.complete(names))

    def data(self, decisions: Decisions) -> UserTable:
        """What is fitted."""
        return decisions.table(self.reading)


class Streamed(Held):
    """Its `reading` has the first rows of each chunk, and rows that show each column's variety."""

    def __init__(self, files: Files, size: int) -> None:
        self.files = files
        self._share = 8 * _SAMPLED / size
        self._parts, self._last = files.stream()
        self._survey()

    def require(self, names: Collection[str]) -> None:
        self._parts = self._parts.map(
            lambda part: Chunk.of(part.reading.complete(names), part.n_cells)
        )
        self._survey()

    def _survey(self) -> None:
        self.n_rows = 0
        self.missing = Counter[str]()
        self._skipped = list[int]()
        sizes = []
        samples = []
        rows = []
        faults = dict[str, CellError]()
        for part in self._parts:
            meanings = part.bare.meanings
            columns = [found.values for found in meanings.values()]
            chosen = _telling_rows(columns, self._share)
            samples.append(
                {name: m._replace(values=m.values.take(chosen)) for name, m in meanings.items()}
            )
            rows.append(self.n_rows + chosen)
            for name, found in meanings.items():
                self.missing[name] += found.values.null_count
                if found.fault:
                    faults.setdefault(
                        name, CellError(name, self.n_rows + found.fault.row, found.fault.problem)
                    )
            self._skipped += (self.n_rows + part.skipped - np.arange(len(part.skipped))).tolist()
            sizes.append(len(columns[0]))
            self.n_rows += sizes[-1]
        self._sizes, positions = np.array(sizes), np.concatenate(rows)
        self.reading = replace(
            self._last,
            rows=positions + np.searchsorted(self._skipped, positions, "right"),
            meanings={
                name: meaning_of_all([sample[name] for sample in samples])._replace(
                    fault=faults.get(name)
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
        tables = self._parts.map(lambda part: decisions.table(part.bare))
        return Scan(lambda: tables, "the files", self._sizes)


def _telling_rows(columns: list[Arrow], share: float) -> Array:
    """A run of rows, in which a counter shows; and the first with each of a few rare values."""
    run = min(len(columns[0]), max(_LEAST_RUN, int(share * len(columns[0]))))
    rows = [np.arange(run)]
    for column in columns:
        is_plain = not pa.types.is_nested(column.type) and column.null_count < len(column)
        if is_plain and len(pc.unique(column[:run])) < _WITNESSES:
            values = pc.unique(column).drop_null()[:_WITNESSES]
            rows.append(np.array([pc.index(column, value).as_py() for value in values], int))
    return np.unique(np.concatenate(rows))


def to_fit(given: Input) -> Held:
    return Streamed(given.files, given.size) if given.files else Held(next(given.readings()))
