"""Puts the rows of a series in the order of their dates, within each sequence."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentia.cli.request import resolve
from latentia.data.files.cells import Cells, concat_cells, is_number
from latentia.data.files.interpreter import ParsedTable
from latentia.data.files.times import Times, times_of
from latentia.data.messages import find_name, normalized_name, quoted
from latentia.data.types import Array
from latentia.fitting.screening import is_dated

_ADVICE = "name the column that orders the rows with --time COLUMN, or keep the file's order with --time none"


@dataclass(frozen=True)
class Ordering:
    """How rows form sequences, from the columns that `--sequence` and `--time` name."""

    sequence: str | None = None
    time: str | None = None
    are_steps: bool = True  # False for a person's rows, which have no order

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
        """Put the rows in time order within each sequence."""
        if not self.are_steps:
            return parsed
        sequences = np.zeros(len(parsed.rows), np.intp)
        if name := self.sequence and find_name(self.sequence, parsed.columns):
            parsed = _with_blank_steps(parsed, name)
            ids = parsed.columns[name].values
            sequences = pc.index_in(ids, pc.unique(ids)).to_numpy()
        proposed = {
            time_column: self._order(time_column, times, sequences)
            for time_column, times in self._times(parsed, name).items()
        }
        orders = {
            time_column: order for time_column, order in proposed.items() if order is not None
        }
        if not orders:
            return parsed
        time_column, order = next(iter(orders.items()))
        if not all(np.array_equal(order, other) for other in orders.values()):
            raise ValueError(
                f"the dates in {quoted(orders)} put the rows in different orders; {_ADVICE}"
            )
        if (np.diff(order) == 1).all():
            return parsed
        note = f'The rows were put in the order of "{time_column}"; any output keeps the order of the file.'
        return replace(parsed.take(order), notes=(*parsed.notes, note))

    def _times(self, parsed: ParsedTable, sequence: str | None) -> dict[str, Times]:
        """The times of each column that may order the rows: that of `--time`, or else the dates."""
        columns = parsed.columns
        if self.time is None:
            names = [
                name
                for name, column in columns.items()
                if name != sequence and is_dated(name, column)
            ]
        elif normalized_name(self.time) == "none" and not find_name(self.time, columns):
            return {}
        else:
            names = [resolve(self.time, columns, "column", "--time")]
            if not (columns[names[0]].is_date or is_number(parsed.table(names)[0])):
                raise ValueError(
                    f'column "{names[0]}" is neither dates nor numbers, which --time needs'
                )
        times_by_column = {name: times_of(columns[name].values) for name in names}
        days = {name: times for name, times in times_by_column.items() if times.has_days}
        clocks = [times.candidates for times in times_by_column.values() if not times.has_days]
        if len(days) == len(clocks) == 1 and clocks[0]:  # the time of day is in a column of its own
            return {
                name: times._replace(candidates=[t + clocks[0][0] for t in times.candidates])
                for name, times in days.items()
            }
        return days or times_by_column

    def _order(self, name: str, times: Times, sequences: Array) -> Array | None:
        """The permutation that sorts the rows by one column, or None if it says nothing of the order."""
        is_asked = self.time is not None
        if not times.has_days and not is_asked:  # a clock starts again at midnight
            monotonic = [
                t for t in times.candidates if not _directions(t, sequences).all(axis=0).any()
            ]
            times = times._replace(candidates=monotonic)
            if not monotonic:
                return None
        if not times.candidates:
            raise ValueError(
                f'column "{name}" has a cell that is no date, or dates in several spellings; '
                f"mend it, or {_ADVICE}"
            )
        directions = [_directions(t, sequences) for t in times.candidates]
        if not directions[0].any():
            return None
        # If day and month are ambiguous, prefer the way under which the file is already in order.
        pairs = list(zip(times.candidates, directions, strict=True))
        pairs = [
            (t, direction) for t, direction in pairs if not direction.all(axis=0).any()
        ] or pairs
        orders = [
            _sort_order(name, t, sequences, direction[:, sequences], is_asked)
            for t, direction in pairs
        ]
        if not np.array_equal(orders[0], orders[-1]):
            raise ValueError(
                f'column "{name}" may have the day or the month first; write it as 2024-02-01, or {_ADVICE}'
            )
        return orders[0]


def _directions(times: Array, sequences: Array) -> Array:
    """Whether time ever goes forward, and ever back, between rows of each sequence: (2, sequences)."""
    rows = np.argsort(sequences, kind="stable")
    rows = rows[~np.isnan(times[rows])]
    steps = np.diff(times[rows]) * (np.diff(sequences[rows]) == 0)
    step_sequences = sequences[rows[1:]]
    return np.array(
        [
            np.bincount(step_sequences, moved, sequences.max(initial=0) + 1) > 0
            for moved in (steps > 0, steps < 0)
        ]
    )


def _sort_order(
    name: str, times: Array, sequences: Array, directions: Array, is_asked: bool
) -> Array:
    """The permutation that sorts each sequence by time.

    A sequence that only goes back is reversed, so its ties and its empty dates keep their places.
    """
    forward, back = directions
    positions = np.arange(len(times))
    is_mixed = forward & back
    keys = np.where(is_mixed, times, np.where(back, -positions, positions))
    order = np.lexsort((keys, sequences))
    has_ties = ((np.diff(keys[order]) == 0) & (np.diff(sequences[order]) == 0)).any()
    if np.isnan(keys).any() or (has_ties and not is_asked):
        cause = (
            "is empty in some rows"
            if np.isnan(keys).any()
            else "repeats, as if there were several series for --sequence"
        )
        raise ValueError(f'the rows are not in the order of "{name}", which {cause}; {_ADVICE}')
    return order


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
