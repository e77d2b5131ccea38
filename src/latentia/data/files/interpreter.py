"""Converts chunks of raw cells to typed columns, with the types inferred from the whole table."""

import copy
import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentia.data.files import missing_codes
from latentia.data.files.cells import (
    Cells,
    Options,
    codes_by_column,
    concat_cells,
    is_number,
    is_text,
)
from latentia.data.files.column_statistics import ChunkSummary, ColumnStatistics, summarize_column
from latentia.data.files.conversion import ConvertedColumn, concat_converted, convert
from latentia.data.files.subtotals import SubtotalFinder
from latentia.data.files.type_inference import (
    MIN_DATE_SHARE,
    ColumnType,
    ConversionRule,
    InferredType,
    infer_category_type,
    infer_decimal_mark,
    infer_type,
)
from latentia.data.formatting import count
from latentia.data.messages import find_name
from latentia.data.scales import codes_as_metadata
from latentia.data.types import Array, Arrow

T = TypeVar("T")
_MIN_THREADED_ROWS = 2000  # rows; with fewer, threads only wait for each other
_SPACING_SHARE = 0.4  # from this share of the rows on, empty rows merely space a table out


class Blanks(Enum):
    """What becomes of an empty row between two others."""

    DROPPED = auto()
    STEPS = auto()  # kept, as a step of a series with nothing observed
    AUTO = auto()  # kept if the table is all numbers and the empty rows do not merely space it out


@dataclass(frozen=True)
class ParsedTable:
    """A table or a chunk after parsing: its raw cells, and the converted columns of its data rows."""

    cells: Cells
    rows: Array  # the positions of the data rows in `cells`
    columns: dict[str, ConvertedColumn]  # the converted columns of those rows, by name
    decimal: str  # the file's decimal mark
    notes: tuple[str, ...] = ()  # about the rows so far, in addition to `cells.notes`
    # For a series, the name among `columns` of its time, and then of any columns that it was made from.
    time: tuple[str, ...] = ()

    def table(
        self, names: Sequence[str], text: Collection[str] = (), numbers: Collection[str] = ()
    ) -> Arrow:
        """Build an Arrow table of these columns, raising for any bad cell in a column of numbers.

        The columns in `text` do not raise: they may be categories even if they look like numbers.
        Those in `numbers` have their codes in place of any ordered levels.
        """
        for name in names:
            if (error := self.columns[name].error) and name not in text:
                raise error
        arrays = [
            self.columns[name].numbers if name in numbers else self.columns[name].typed
            for name in names
        ]
        metadata = (codes_as_metadata(self.columns[name].codes) for name in names)
        fields = map(
            pa.field, names, (array.type for array in arrays), itertools.repeat(True), metadata
        )
        return pa.table(arrays, schema=pa.schema(fields))

    def take(self, rows: Array) -> "ParsedTable":
        """Select some of the data rows, by position, in any order."""

        def take_rows(column: ConvertedColumn) -> ConvertedColumn:
            if error := column.error:
                error = type(error)(
                    error.column,
                    int(np.argmin(np.abs(rows - error.row))) if len(rows) else 0,
                    error.problem,
                )
            return column._replace(values=column.values.take(rows), error=error)

        return replace(
            self,
            rows=self.rows[rows],
            columns={name: take_rows(column) for name, column in self.columns.items()},
        )

    def drop_missing(self, names: Collection[str]) -> "ParsedTable":
        """Drop the rows that have a missing cell in any of these columns."""
        incomplete = [c for name in names if (c := self.columns[name].values).null_count]
        kept = [c.is_valid().to_numpy(zero_copy_only=False) for c in incomplete]
        return self.take(np.flatnonzero(np.logical_and.reduce(kept))) if kept else self


def concat_parsed(chunks: Sequence[ParsedTable]) -> ParsedTable:
    """Concatenate parsed chunks into one table."""
    offsets = np.cumsum([0, *(len(chunk.cells) for chunk in chunks)])
    rows = np.concatenate(
        [offset + chunk.rows for offset, chunk in zip(offsets, chunks, strict=False)]
    )
    columns = {
        name: concat_converted([chunk.columns[name] for chunk in chunks])
        for name in chunks[0].columns
    }
    return replace(
        chunks[-1],
        cells=concat_cells([chunk.cells for chunk in chunks]),
        rows=rows,
        columns=columns,
    )


class Interpreter:
    """Converts each chunk that it is called on, with the types inferred from the chunks so far.

    After the last chunk, `freeze_types` fixes the types and tells whether a second pass is needed.
    """

    def __init__(self, options: Options, blanks: Blanks = Blanks.DROPPED) -> None:
        self._options = options
        self._blanks = blanks
        self._statistics = defaultdict[str, ColumnStatistics](ColumnStatistics)
        self._warnings: dict[str, str] = {}
        self._used_rules: dict[
            str, list[ConversionRule]
        ] = {}  # the rules applied so far, by column
        self._blank_decisions: set[bool] = set()
        self._n_rows = self._n_blanks = 0
        self._inferred_types: dict[str, InferredType] = {}
        self._file_mark: str | None = None
        self.types_are_frozen = False
        self._subtotal_finder: SubtotalFinder | None = None
        self._row_offset = self._n_subtotals = self._first_subtotal_row = 0

    def rewound(self) -> "Interpreter":
        """An interpreter for a new pass from the first chunk.

        Once the types are fixed it is a copy, so that passes may run side by side.
        """
        fresh = copy.copy(self) if self.types_are_frozen else self
        vars(fresh).update(
            _subtotal_finder=None, _row_offset=0, _n_subtotals=0, _first_subtotal_row=0
        )
        return fresh

    def freeze_types(self) -> bool:
        """Fix the types after the last chunk. Returns False if some chunk must be converted again."""
        self.types_are_frozen = True
        return not self.changed() and self._blank_decisions <= {self._keeps_blanks()}

    def changed(self) -> list[str]:
        """The columns whose type has changed since an earlier chunk was converted."""
        return [
            name
            for name, used in self._used_rules.items()
            if any(_differ(rule, self._inferred_types[name].rule) for rule in used)
        ]

    def __call__(self, cells: Cells) -> ParsedTable:
        rows = np.delete(np.arange(len(cells)), cells.non_data_rows)
        columns, statistics = self._convert_rows(cells, rows)
        values = [column.values for column in columns.values()]
        if any(map(is_text, values)):
            self._subtotal_finder = self._subtotal_finder or SubtotalFinder(len(cells.columns))
            subtotals = self._subtotal_finder.find(values)
            if len(subtotals):
                self._first_subtotal_row = (
                    self._first_subtotal_row or self._row_offset + int(rows[subtotals[0]]) + 1
                )
                self._n_subtotals += len(subtotals)
                rows = np.delete(rows, subtotals)
                columns, statistics = self._convert_rows(cells, rows)
        self._row_offset += len(cells)
        if not self.types_are_frozen:
            self._accumulate(cells, columns, statistics)
        columns = {
            name: column._replace(warning=self._warnings.get(name, column.warning))
            for name, column in columns.items()
        }
        is_numeric = bool(cells.numbers)  # a workbook's numeric cells have no decimal mark
        parsed = ParsedTable(
            cells, rows, columns, "." if is_numeric else self._file_mark or ".", self._notes()
        )
        if len(cells.blanks) and not self._keeps_blanks():
            return parsed.take(np.flatnonzero(~np.isin(rows, cells.blanks)))
        return parsed

    def _convert_rows(
        self, cells: Cells, rows: Array
    ) -> tuple[dict[str, ConvertedColumn], dict[str, ColumnStatistics]]:
        """Convert these rows. Returns the columns, and the statistics of these rows alone."""
        options, names = self._options, cells.names
        text, categories = (
            {find_name(name, names) for name in listed}
            for listed in (options.text, options.categories)
        )
        codes = codes_by_column(options.missing, names)
        raw_columns = dict(
            zip(names, (_rows_of(column, rows) for column in cells.columns), strict=True)
        )

        def summarize(a: int, name: str) -> ChunkSummary | None:
            column = raw_columns[name]
            if not (is_text(column) or is_number(column)):
                return None
            numbers = _rows_of(cells.numbers[a], rows) if a in cells.numbers else None
            return summarize_column(
                column, codes(name), numbers, quick=name not in text | categories
            )

        def convert_labelled(a: int, name: str) -> ConvertedColumn:
            column = convert_column(a, name)
            if not (labelling := cells.labels.get(a)):
                return column
            return column._replace(
                notes=(*labelling.notes, *column.notes),
                codes=labelling.codes,
                doubt=labelling.doubt,
                warning=None if labelling.is_plain else labelling.doubt,
            )

        def convert_column(a: int, name: str) -> ConvertedColumn:
            column, summary = raw_columns[name], summaries[name]
            if summary is None:
                return _as_declared(column, codes(name), is_text=name in text)
            rule, notes, why_text = self._inferred_types[name]
            converted = convert(name, column, summary, rule, codes(name))
            values = converted.values
            counts = summary.statistics.counts
            return converted._replace(
                values=missing_codes.without_codes(values, codes(name))
                if is_number(values)
                else values,
                is_date=converted.is_date
                or (
                    name not in text | categories
                    and counts["dates"] > MIN_DATE_SHARE * counts["declared"] > 0
                ),
                notes=tuple(f'Column "{name}" {note}' for note in notes),
                why_text=why_text,
            )

        summaries = _for_each(summarize, names, len(rows))
        chunk_statistics = {
            name: summary.statistics for name, summary in summaries.items() if summary
        }
        if not self.types_are_frozen:
            accumulated = {
                name: self._statistics[name] + added for name, added in chunk_statistics.items()
            }
            undeclared = (
                accumulated[name] for name in accumulated if name not in text | categories
            )
            self._file_mark = options.decimal or infer_decimal_mark(undeclared, cells.separator)
            for name, statistics in accumulated.items():
                if name in text:
                    self._inferred_types[name] = InferredType(ConversionRule(ColumnType.AS_WRITTEN))
                elif name in categories:
                    self._inferred_types[name] = infer_category_type(statistics)
                else:
                    self._inferred_types[name] = infer_type(
                        statistics, options.decimal, self._file_mark
                    )
        return _for_each(convert_labelled, names, len(rows)), chunk_statistics

    def _accumulate(
        self,
        cells: Cells,
        columns: dict[str, ConvertedColumn],
        chunk_statistics: dict[str, ColumnStatistics],
    ) -> None:
        """Add a chunk's statistics to the totals, and record the rules that converted it."""
        self._n_rows = self._n_rows + len(cells)
        self._n_blanks = self._n_blanks + len(cells.blanks)
        if len(cells.blanks):
            self._blank_decisions.add(self._keeps_blanks())
        real = codes_by_column(self._options.not_missing, cells.names)
        for name, column in columns.items():
            if column.warning:
                self._warnings.setdefault(name, column.warning)
        for name, statistics in chunk_statistics.items():
            self._statistics[name] += statistics
            rule = self._inferred_types[name].rule
            used = self._used_rules.setdefault(name, [])
            values = columns[name].values
            if rule.kind is ColumnType.NUMBERS and not statistics.counts["marked"]:
                rule = rule._replace(mark="")  # either decimal mark gives the same values
            if (statistics.counts["cells"] or statistics.counts["absent"]) and rule not in used:
                used.append(rule)
            if (
                is_number(values)
                and name not in self._warnings
                and (warning := missing_codes.suspected_codes_warning(name, values, real(name)))
            ):
                self._warnings[name] = warning

    def _keeps_blanks(self) -> bool:
        if self._blanks is not Blanks.AUTO:
            return self._blanks is Blanks.STEPS
        are_numbers = all(
            inferred.rule.kind in (ColumnType.NUMBERS, ColumnType.EMPTY)
            for inferred in self._inferred_types.values()
        )
        return are_numbers and (
            self._n_blanks < _SPACING_SHARE * self._n_rows or self._n_blanks == 1
        )

    def _notes(self) -> tuple[str, ...]:
        notes = []
        if self._n_subtotals:
            notes.append(
                f"Left out: {count(self._n_subtotals, 'subtotal')} of the rows above, "
                f"the first in row {self._first_subtotal_row:,}."
            )
        if self._n_blanks:
            fate = "Kept, as steps with no reading" if self._keeps_blanks() else "Left out"
            notes.append(f"{fate}: {count(self._n_blanks, 'empty row')} within the table.")
        return tuple(notes)


def _differ(used: ConversionRule, current: ConversionRule) -> bool:
    """Whether a chunk converted by the rule `used` may come out differently under `current`."""
    if used.kind is ColumnType.EMPTY:
        return bool(current.kept) or current.kind is ColumnType.AS_WRITTEN
    return used != (current._replace(mark="") if used.mark == "" else current)


def _for_each(function: Callable[[int, str], T], names: list[str], n_rows: int) -> dict[str, T]:
    """Call `function(position, name)` for each column, on threads if there are many rows."""
    if n_rows < _MIN_THREADED_ROWS:
        return {name: function(a, name) for a, name in enumerate(names)}
    with ThreadPoolExecutor(pa.cpu_count()) as threads:
        return dict(zip(names, threads.map(function, range(len(names)), names), strict=True))


def _rows_of(column: Arrow, rows: Array) -> Arrow:
    is_run = len(rows) and rows[-1] - rows[0] + 1 == len(rows)
    return column.slice(rows[0], len(rows)) if is_run else column.take(rows)


def _as_declared(column: Arrow, codes: Collection[str], *, is_text: bool) -> ConvertedColumn:
    """Convert a column whose declared type is neither numbers nor text, such as dates or categories."""
    if not (is_text or pa.types.is_dictionary(column.type)):
        return ConvertedColumn(column, is_date=pa.types.is_temporal(column.type))
    text = column.cast(pa.string())
    order = dict[str, None]()
    for chunk in pa.chunked_array(column).chunks if pa.types.is_dictionary(column.type) else ():
        order |= dict.fromkeys(chunk.dictionary.to_pylist())
    text = pc.if_else(pc.is_in(text, pa.array(codes, pa.string())), None, text) if codes else text
    return ConvertedColumn(text, order=tuple(level for level in order if level not in codes))
