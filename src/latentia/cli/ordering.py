"""The order of a chain's rows: by their dates, within each sequence."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentia.cli.request import resolve
from latentia.data.files.cells import Cells, is_number, stacked
from latentia.data.files.interpreter import Reading
from latentia.data.files.times import Times, times_of
from latentia.data.messages import find, folded, quoted
from latentia.data.types import Array
from latentia.fitting.screening import is_dated

_ADVICE = "name the column that orders the rows with --time COLUMN, or keep the file's order with --time none"


@dataclass(frozen=True)
class Series:
    """The columns that `--sequence` and `--time` name."""

    sequence: str | None = None
    time: str | None = None
    are_steps: bool = True  # or else a person's rows, which have no order

    def whole(self, chunks: Iterator[Cells]) -> Iterator[Cells]:
        """The same rows, in chunks that cut no sequence."""
        left = None
        for cells in chunks:
            if (name := self.sequence and find(self.sequence, cells.names)) is None:
                yield cells
                continue
            cells = cells if left is None else stacked([left, cells])
            ids = cells.columns[cells.names.index(name)]
            data = np.delete(np.arange(len(cells)), np.concatenate([cells.asides, cells.blanks]))
            cut = max(0, pc.index(ids, ids[data[-1]]).as_py()) if len(data) else 0
            left = cells.rows(cut, len(cells))
            yield from [cells.rows(0, cut)] if cut else []
        yield from [] if left is None else [left]

    def arranged(self, reading: Reading) -> Reading:
        """With the rows in the order of the steps."""
        if not self.are_steps:
            return reading
        groups = np.zeros(len(reading.rows), np.intp)
        if name := self.sequence and find(self.sequence, reading.meanings):
            reading = _with_blank_steps(reading, name)
            ids = reading.meanings[name].values
            groups = pc.index_in(ids, pc.unique(ids)).to_numpy()
        found = {
            by: self._order(by, times, groups) for by, times in self._times(reading, name).items()
        }
        orders = {by: order for by, order in found.items() if order is not None}
        if not orders:
            return reading
        by, order = next(iter(orders.items()))
        if not all(np.array_equal(order, other) for other in orders.values()):
            raise ValueError(
                f"the dates in {quoted(orders)} put the rows in different orders; {_ADVICE}"
            )
        if (np.diff(order) == 1).all():
            return reading
        note = f'The rows were put in the order of "{by}"; any output keeps the order of the file.'
        return replace(reading.only(order), notes=(*reading.notes, note))

    def _times(self, reading: Reading, sequence: str | None) -> dict[str, Times]:
        meanings = reading.meanings
        if self.time is None:
            names = [
                name
                for name, found in meanings.items()
                if name != sequence and is_dated(name, found)
            ]
        elif folded(self.time) == "none" and not find(self.time, meanings):
            return {}
        else:
            names = [resolve(self.time, meanings, "column", "--time")]
            if not (meanings[names[0]].is_date or is_number(reading.table(names)[0])):
                raise ValueError(
                    f'column "{names[0]}" is neither dates nor numbers, which --time needs'
                )
        found = {name: times_of(meanings[name].values) for name in names}
        days = {name: times for name, times in found.items() if times.has_days}
        clocks = [times.readings for times in found.values() if not times.has_days]
        if len(days) == len(clocks) == 1 and clocks[0]:  # the time of day is in a column of its own
            return {
                name: times._replace(readings=[t + clocks[0][0] for t in times.readings])
                for name, times in days.items()
            }
        return days or found

    def _order(self, name: str, times: Times, groups: Array) -> Array | None:
        """None if the column says nothing of the order."""
        is_asked = self.time is not None
        if not times.has_days and not is_asked:  # a clock starts again at midnight
            steady = [t for t in times.readings if not _directions(t, groups).all(axis=0).any()]
            times = times._replace(readings=steady)
            if not steady:
                return None
        if not times.readings:
            raise ValueError(
                f'column "{name}" has a cell that is no date, or dates in several spellings; '
                f"mend it, or {_ADVICE}"
            )
        directions = [_directions(t, groups) for t in times.readings]
        if not directions[0].any():
            return None
        # Of day and month, the reading under which the file is in order.
        pairs = list(zip(times.readings, directions, strict=True))
        pairs = [(t, moves) for t, moves in pairs if not moves.all(axis=0).any()] or pairs
        orders = [_sorted(name, t, groups, moves[:, groups], is_asked) for t, moves in pairs]
        if not np.array_equal(orders[0], orders[-1]):
            raise ValueError(
                f'column "{name}" may have the day or the month first; write it as 2024-02-01, or {_ADVICE}'
            )
        return orders[0]


def _directions(times: Array, groups: Array) -> Array:
    """(2, sequences): whether time ever goes forward from a row to the next, and whether ever back."""
    rows = np.argsort(groups, kind="stable")
    rows = rows[~np.isnan(times[rows])]
    steps = np.diff(times[rows]) * (np.diff(groups[rows]) == 0)
    owners = groups[rows[1:]]
    return np.array(
        [
            np.bincount(owners, moved, groups.max(initial=0) + 1) > 0
            for moved in (steps > 0, steps < 0)
        ]
    )


def _sorted(name: str, times: Array, groups: Array, moves: Array, is_asked: bool) -> Array:
    """A sequence that only goes back is turned round, so its ties and its empty dates keep their places."""
    forward, back = moves
    places = np.arange(len(times))
    is_mixed = forward & back
    keys = np.where(is_mixed, times, np.where(back, -places, places))
    order = np.lexsort((keys, groups))
    has_ties = ((np.diff(keys[order]) == 0) & (np.diff(groups[order]) == 0)).any()
    if np.isnan(keys).any() or (has_ties and not is_asked):
        cause = (
            "is empty in some rows"
            if np.isnan(keys).any()
            else "repeats, as if there were several series for --sequence"
        )
        raise ValueError(f'the rows are not in the order of "{name}", which {cause}; {_ADVICE}')
    return order


def _with_blank_steps(reading: Reading, name: str) -> Reading:
    """An empty row is a step of the sequence that has the rows on both sides of it."""
    is_blank = np.isin(reading.rows, reading.cells.blanks)
    if not is_blank.any():
        return reading
    ids = reading.meanings[name].values
    before, after = pc.fill_null_forward(ids), pc.fill_null_backward(ids)
    is_within = pc.equal(before, after).fill_null(False).to_numpy(zero_copy_only=False)
    filled = reading.meanings[name]._replace(values=pc.if_else(pa.array(is_blank), before, ids))
    notes = [] if is_within[is_blank].all() else ["Empty rows between two sequences are left out."]
    reading = replace(
        reading, meanings=reading.meanings | {name: filled}, notes=(*reading.notes, *notes)
    )
    return reading.only(np.flatnonzero(~is_blank | is_within))
