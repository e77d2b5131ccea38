"""Finds the time of a series among a file's columns, and puts each sequence's rows in its order."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentia.cli.request import resolve_lists
from latentia.data.files.cells import Cells, concat_cells, is_number, is_text
from latentia.data.files.conversion import ConvertedColumn
from latentia.data.files.interpreter import ParsedTable
from latentia.data.messages import CellError, find_name, normalized_name, quoted
from latentia.data.row_times import RowTimes, read_times
from latentia.data.stamps import DATES, DURATIONS, Stamps, as_column, dates_from_parts, readings_of
from latentia.data.timeline import ELAPSED, Timeline
from latentia.data.types import Array
from latentia.fitting.screening import is_dated

_YEAR = re.compile(r"(?:(?:fiscal|calendar|survey)[ _]?)?(?:year|yr)", re.I)
_YEARS = 1000, 2200  # the range of the numbers in a column of years
_MONTH_NAMES = "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"


@dataclass(frozen=True)
class Ordering:
    """How rows form sequences.

    Attributes:
        sequence: The column of the rows' sequences or persons.
        time: The value of `--time`: a column, several that make a time together, or "none".
        are_steps: False for a person's rows, which have no order.
        asked: The columns that flags give another use, so that they are not taken for years.
        usual: The time of a saved model, which is taken if the file has its columns.
        timeline: That of a saved model.
        only_sorts: Whether the model was fitted without times, and so takes each row as one step.
    """

    sequence: str | None = None
    time: str | None = None
    are_steps: bool = True
    asked: Collection[str] = ()
    usual: str | None = None
    timeline: Timeline | None = None
    only_sorts: bool = False

    def rechunk(self, chunks: Iterator[Cells]) -> Iterator[Cells]:
        """Move the boundaries between chunks so that none cuts a sequence."""
        remainder = None
        for cells in chunks:
            if (name := self.sequence and find_name(self.sequence, cells.names)) is None:
                yield cells
                continue
            cells = cells if remainder is None else concat_cells([remainder, cells])
            ids = cells.columns[cells.names.index(name)]
            data_rows = np.delete(
                np.arange(len(cells)), np.concatenate([cells.non_data_rows, cells.blanks])
            )
            cut = max(0, pc.index(ids, ids[data_rows[-1]]).as_py()) if len(data_rows) else 0
            remainder = cells.rows(cut, len(cells))
            if cut:
                yield cells.rows(0, cut)
        if remainder is not None:
            yield remainder

    def sort_rows(self, parsed: ParsedTable) -> ParsedTable:
        """Put the rows in time order within each sequence, and record their `time`."""
        if not self.are_steps:
            return parsed
        sequence = self.sequence and find_name(self.sequence, parsed.columns)
        if sequence:
            parsed = _with_blank_steps(parsed, sequence)
        # The times tell which steps are absent, so empty rows then add nothing.
        is_blank = np.isin(parsed.rows, () if self.only_sorts else parsed.cells.blanks)
        dated = parsed.take(np.flatnonzero(~is_blank)) if is_blank.any() else parsed
        if not len(dated.rows):
            return parsed
        codes = np.zeros(len(dated.rows), np.intp)
        if sequence:
            ids = dated.columns[sequence].values
            codes = pc.index_in(ids, pc.unique(ids)).to_numpy().astype(np.intp)
        try:
            found = self._find_time(dated, codes, sequence)
        except CellError as error:
            raise ValueError(
                str(CellError(error.column, int(dated.rows[error.row]) + 1, error.problem))
            ) from None
        if found is None:
            return parsed
        parts, times = found
        others = (
            name
            for name, column in dated.columns.items()
            if name not in (*parts, sequence) and not column.is_date
        )
        times.check_one_series((name, dated.columns[name].values) for name in others)
        if times.name not in dated.columns:
            dated = replace(
                dated,
                columns=dated.columns | {times.name: ConvertedColumn(as_column(times.stamps))},
            )
        dated = replace(dated, time=tuple(dict.fromkeys([times.name, *parts])))
        if (np.diff(times.order) == 1).all():
            return dated
        note = f"The rows were put in the order of {quoted(parts)}; any output keeps the order of the file."
        return replace(dated.take(times.order), notes=(*dated.notes, note))

    def _find_time(
        self, parsed: ParsedTable, codes: Array, sequence: str | None
    ) -> tuple[list[str], RowTimes] | None:
        """The columns that give the time, and the rows' times. Of several dates, the finest serves."""
        columns = parsed.columns

        def read(parts: list[str]) -> tuple[list[str], RowTimes]:
            # A time that is also a column of the model needs a name of its own.
            is_shared = len(parts) == 1 and any(find_name(name, parts) for name in self.asked)
            name = ",".join(parts) + "," * is_shared
            return parts, read_times(_readings(parsed, parts), codes, name, self.timeline)

        if self.time and normalized_name(self.time) == "none" and not find_name(self.time, columns):
            return None
        if self.time:
            return read(resolve_lists([self.time], columns, "--time"))
        if self.usual and all(find_name(part, columns) for part in self.usual.split(",") if part):
            return read(resolve_lists([self.usual], columns, "--time"))
        found = [
            (parts, times)
            for parts, times in map(read, self._likely_times(parsed, sequence))
            # A time of day starts again at midnight.
            if times.summary.by_calendar[ELAPSED][0].size
            and not (times.is_mixed and times.stamps.kind == DURATIONS)
        ]
        if not found:
            return None
        parts, finest = min(found, key=lambda pair: pair[1].summary.n_ties)
        is_within = np.diff(codes[finest.order]) == 0
        if any(
            (np.diff(times.stamps.values[finest.order])[is_within] < 0).any()
            for _, times in found
            if times is not finest
        ):
            raise ValueError(
                f"the dates in {quoted(times.name for _, times in found)} put the rows in different orders; "
                "name one with --time COLUMN, or keep the file's order with --time none"
            )
        return parts, finest

    def _likely_times(self, parsed: ParsedTable, sequence: str | None) -> list[list[str]]:
        """The columns of each time that the table seems to have: its dates, or else its years or clocks."""
        columns = {name: column for name, column in parsed.columns.items() if name != sequence}
        dated = [name for name, column in columns.items() if is_dated(name, column)]
        clocks = [name for name in dated if _is_clock(columns[name])]
        days = [name for name in dated if name not in clocks]
        if len(days) == len(clocks) == 1:
            return [days + clocks]
        if days or self.only_sorts:
            return [[name] for name in days or clocks]
        for name in self.asked:
            columns.pop(find_name(name, columns) or "", None)
        for year in filter(_YEAR.fullmatch, columns):
            values = columns[year].values
            low, high = pc.min_max(values).as_py().values() if is_number(values) else (0, 0)
            if low and _YEARS[0] <= low <= high <= _YEARS[1]:
                month, quarter, day = (
                    find_name(part, columns) for part in ("month", "quarter", "day")
                )
                options = ([year, month, day], [year, month], [year, quarter])
                whole = (list(filter(None, parts)) for parts in options if all(parts))
                return [next((parts for parts in whole if _from_parts(parsed, parts)), [year])]
        return [[name] for name in clocks]


def _is_clock(column: ConvertedColumn) -> bool:
    """Whether a column of dates or times holds only times of day, or durations."""
    return any(stamps.kind == DURATIONS for stamps in readings_of(column.values.drop_null()[:1]))


def _readings(parsed: ParsedTable, parts: Sequence[str]) -> list[Stamps]:
    """The ways to read a time: from one column, from a date and a clock, or from a year and its parts."""
    first = parsed.columns[parts[0]]
    if len(parts) == 1:
        if not (first.is_date or first.order or is_number(parsed.table(parts)[0])):
            raise ValueError(
                f'column "{parts[0]}" is neither dates nor numbers, which --time needs'
            )
        return readings_of(first.numbers)
    if len(parts) == 2 and _is_clock(second := parsed.columns[parts[1]]):
        clocks = readings_of(second.values)
        # A spreadsheet's dates may be numbers of days.
        days = [day for day in readings_of(first.values) if day.kind != DURATIONS]
        return [day._replace(values=day.values + clock.values) for day in days for clock in clocks]
    if readings := _from_parts(parsed, parts):
        return readings
    raise ValueError(
        f"{quoted(parts)} are not a date and a time of day, or a year and its month and day or quarter"
    )


def _from_parts(parsed: ParsedTable, parts: Sequence[str]) -> list[Stamps]:
    """The dates that a year makes with its month and any day, or with its quarter, if it makes any."""
    numbers = []
    is_empty = np.zeros(len(parsed.rows), bool)
    for name in parts:
        values = parsed.columns[name].numbers
        is_empty |= values.is_null().to_numpy(zero_copy_only=False)
        if is_text(values):
            words = _MONTH_NAMES if normalized_name(name) != "quarter" else ("q1", "q2", "q3", "q4")
            values = pc.add(
                pc.index_in(pc.utf8_lower(pc.utf8_slice_codeunits(values, 0, 3)), pa.array(words)),
                1,
            )
        if not is_number(values) or len(parts) > 3:
            return []
        column = values.cast(pa.float64()).to_numpy(zero_copy_only=False)
        numbers.append(3 * column - 2 if normalized_name(name) == "quarter" else column)
    dates = dates_from_parts(*numbers)
    return [Stamps(dates, DATES)] if np.array_equal(np.isnan(dates), is_empty) else []


def _with_blank_steps(parsed: ParsedTable, name: str) -> ParsedTable:
    """Keep each empty row within a sequence as a step of it, and drop those between sequences."""
    is_blank = np.isin(parsed.rows, parsed.cells.blanks)
    if not is_blank.any():
        return parsed
    ids = parsed.columns[name].values
    before, after = pc.fill_null_forward(ids), pc.fill_null_backward(ids)
    is_within = pc.equal(before, after).fill_null(False).to_numpy(zero_copy_only=False)
    filled = parsed.columns[name]._replace(values=pc.if_else(pa.array(is_blank), before, ids))
    notes = [] if is_within[is_blank].all() else ["Empty rows between two sequences are left out."]
    parsed = replace(parsed, columns=parsed.columns | {name: filled}, notes=(*parsed.notes, *notes))
    return parsed.take(np.flatnonzero(~is_blank | is_within))
