"""`RowTimes`: the times of a table's rows, with the order and the steps that they give each sequence."""

import functools
import re
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from latentia.data.messages import CellError, quoted
from latentia.data.stamps import DATES, Stamps
from latentia.data.timeline import (
    ELAPSED,
    GRID,
    MAX_STEPS_A_ROW,
    OFF_GRID,
    ORDER,
    UNEVEN,
    Gaps,
    Timeline,
    calendars_for,
    on_calendar,
)
from latentia.data.types import Array, Arrow

AS_THEY_LIE = "pass time=False to take the rows as even steps in their order"
_SPARE_STEPS = 100_000  # absent steps that any table may have, besides those that its rows allow
# A column tells series apart only if chance would have given it so many clashes: for text, for numbers.
_MIN_CLASHES = 2, 7
_PART_OF_A_TIME = re.compile(
    r"(?:.*_)?(?:t|time|step|trial|year|quarter|month|week|day|weekday|hour|minute|second)s?(?:_.*)?",
    re.I,
)


class RowTimes:
    """One reading of the rows' times.

    Attributes:
        stamps: Each row's time. A row that has none takes that of the row before it.
        order: The permutation that sorts the rows by sequence, and then by time. A sequence that
            only goes back is reversed, so that rows with one stamp keep their neighbours.
        is_mixed: Whether some sequence goes both forward and back in the table.
    """

    def __init__(self, stamps: Stamps, codes: Array, name: str) -> None:
        """`codes` number the rows' sequences from 0, and messages call the times `name`."""
        self.name = name
        self.codes = codes
        rows = codes.argsort(kind="stable")
        values = stamps.values[rows]
        dated = np.flatnonzero(np.isfinite(values))
        sequence = codes[rows[dated]]
        moves = np.diff(values[dated]) * (np.diff(sequence) == 0)
        n_forward, n_back = (
            np.bincount(sequence[1:], moved, codes.max() + 1) for moved in (moves > 0, moves < 0)
        )
        is_mixed = (n_forward > 0) & (n_back > 0)
        self.is_mixed = bool(is_mixed.any())
        self._sign = np.where(n_back > n_forward, -1, 1)[codes]
        if len(dated) < len(rows):
            is_lost = ~np.isfinite(stamps.values) & (is_mixed[codes] | ~np.isin(codes, sequence))
            if is_lost.any():
                problem = f"the time is empty, and the rows are out of order; fill it in, or {AS_THEY_LIE}"
                raise CellError(name, int(is_lost.argmax()), problem)
            stamps = stamps._replace(values=self._filled(stamps.values))
        self.stamps = stamps
        self._elapsed = stamps.values
        self.order = self._sorting(rows)
        self._is_head = np.diff(codes[self.order], prepend=-1) != 0
        if stamps.kind == DATES and not stamps.zone and (hours := self._hours_turned_back()).any():
            self._elapsed = stamps.values + hours / 24
            self.order = self._sorting(rows)

    def _sorting(self, by_sequence: Array) -> Array:
        if (self._sign > 0).all() and not self.is_mixed:
            return by_sequence
        return np.lexsort((self._sign * np.arange(len(self.codes)), self._elapsed, self.codes))

    def _filled(self, values: Array) -> Array:
        """The times, with each empty one taken from the row before it in time, or else the one after."""
        order = np.lexsort((self._sign * np.arange(len(values)), self.codes))
        codes = self.codes[order]
        dated = np.flatnonzero(np.isfinite(values[order]))
        before = np.maximum(np.searchsorted(dated, np.arange(len(order)), "right") - 1, 0)
        sources = dated[before + (codes[dated[before]] != codes)]
        return np.asarray(values[order[sources]][order.argsort()])

    def _hours_turned_back(self) -> Array:
        """How many hours the clocks had gone back by each row, if that explains every repeated time.

        Clocks go back on a Sunday between 1 and 4 at night, and then show one hour twice.
        """
        hours = np.zeros(len(self.order))
        gaps = self.gaps(ELAPSED)
        hour = np.floor(self.stamps.values[self.order] * 24 + 1e-6)
        is_repeat = gaps == 0
        repeated = np.unique(hour[is_repeat])
        day, hour_of_day = np.divmod(repeated, 24)
        is_at_night = (day % 7 == 3) & (hour_of_day >= 1) & (hour_of_day < 4)  # day 3 was a Sunday
        if is_repeat.any() and is_at_night.all() and ((gaps > 0) & (gaps < 1.1 / 24)).any():
            hours[self.order] = np.searchsorted(repeated, hour) + is_repeat
        return hours

    def gaps(self, calendar: str) -> Array:
        """The gap before each of the sorted rows. It is infinite where a sequence begins."""
        times = self._elapsed if calendar == ELAPSED else on_calendar(self.stamps, calendar)
        times = times[self.order]
        return np.where(self._is_head & ~np.isnan(times), np.inf, np.diff(times, prepend=0.0))

    @functools.cached_property
    def summary(self) -> Gaps:
        n_ties = int((self.gaps(ELAPSED) == 0).sum())
        by_calendar = {}
        for calendar in calendars_for(self.stamps):
            gaps = self.gaps(calendar)
            if (gaps > 0).sum() == len(gaps) - n_ties:
                by_calendar[calendar] = np.unique(
                    gaps[(gaps > 0) & (gaps < np.inf)], return_counts=True
                )
        return Gaps(self.stamps.kind, self.stamps.zone, n_ties, by_calendar)

    def positions(self, timeline: Timeline) -> Array:
        """Each row's place, for `Units.times`: its step on a grid, its time, or only its rank."""
        if timeline.spacing == UNEVEN:
            return self._elapsed
        ranks = np.arange(len(self.order), dtype=np.float64)
        positions = np.empty(len(ranks))
        positions[self.order] = ranks
        if timeline.spacing == GRID:
            # A row that repeats a time takes the next step, which may have had no row.
            steps = np.where(self._is_head, len(ranks), self._steps(timeline)).cumsum()
            positions[self.order] += np.maximum.accumulate(steps - ranks)
        return positions

    def _steps(self, timeline: Timeline) -> Array:
        """The steps before each of the sorted rows. Raise if the rows do not suit the grid."""
        gaps = self.gaps(timeline.calendar) / timeline.step
        gaps[gaps == np.inf] = 1
        steps = np.rint(gaps)
        is_off = ~(np.abs(gaps - steps) <= OFF_GRID) | ((steps == 0) & (gaps > 0))
        step = timeline.step_in_words
        if is_off.any():
            problem = f"the time is off the fit's grid of {step}; mend it, or {AS_THEY_LIE}"
            raise CellError(self.name, int(self.order[is_off.argmax()]), problem)
        if steps.sum() > MAX_STEPS_A_ROW * len(steps) + _SPARE_STEPS:
            problem = (
                f"the gap before this time is {steps.max():,.0f} steps of {step}, too many for "
                f"{len(steps):,} rows; mend the time, or begin a new sequence there"
            )
            raise CellError(self.name, int(self.order[steps.argmax()]), problem)
        return np.asarray(steps)

    def misfit(self, timeline: Timeline | None) -> tuple[bool, float]:
        """What ranks this reading among others: whether the table is out of order, and its steps."""
        timeline = timeline or self.summary.timeline()
        try:
            return self.is_mixed, self._steps(
                timeline
            ).sum() if timeline.spacing == GRID else np.inf
        except CellError:
            return self.is_mixed, np.inf

    def check_one_series(self, others: Iterable[tuple[str, Arrow]]) -> None:
        """Raise if one of these named columns tells several series apart within a sequence.

        Either times repeat, but never within one of its values; or its values come in blocks that each
        start time anew.
        """
        is_tie = self.gaps(ELAPSED) == 0
        has_ties = bool(is_tie.any())
        if not (has_ties or (self.is_mixed and self.summary.timeline().spacing != GRID)):
            return
        moment = np.empty(len(is_tie), np.int64)
        moment[self.order] = (~is_tie).cumsum()
        sizes = np.bincount(moment)
        n_pairs = sizes @ (sizes - 1) / 2
        for name, column in others:
            kind = column.type
            if (
                column.null_count
                or pa.types.is_temporal(kind)
                or pa.types.is_nested(kind)
                or _PART_OF_A_TIME.fullmatch(name)
            ):
                continue
            coded = pa.chunked_array(column).combine_chunks().dictionary_encode()
            levels = coded.indices.to_numpy().astype(np.int64)
            shares = np.bincount(levels) / len(levels)
            if not 1 < len(shares) <= len(levels) / 2 or len(
                np.unique(moment * len(shares) + levels)
            ) < len(levels):
                continue
            is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind)
            if n_pairs * (shares @ shares) >= _MIN_CLASHES[is_number] or self._restarts_by(
                levels, moment
            ):
                advice = "name that column with sequences="
                if self.codes.any():
                    advice = "give each series an id of its own with sequences="
                raise ValueError(
                    f"the table has a series for each value of {quoted([name])}, and they overlap in "
                    f'"{self.name}"; {advice}, or {AS_THEY_LIE}'
                )

    def _restarts_by(self, levels: Array, moment: Array) -> bool:
        """Whether the levels come in blocks, which are each in order and which overlap in time."""
        is_within = np.diff(levels) == 0
        n_levels = levels.max() + 1
        moves = np.diff(moment)[is_within]
        are_blocks = (~is_within).sum() == n_levels - 1 and ((moves > 0).all() or (moves < 0).all())
        return bool(are_blocks and np.count_nonzero(np.diff(levels[self.order])) > 2 * n_levels)


def read_times(
    readings: Sequence[Stamps], codes: Array, name: str, timeline: Timeline | None = None
) -> RowTimes:
    """Choose among the `readings_of` a column. `timeline` is that of the fit, if there is one.

    If day and month are ambiguous, the reading is that in which the rows are in order, and on a grid.
    """

    if not readings:
        raise ValueError(
            f'column "{name}" has a cell that is no date, or dates in several spellings; '
            f"mend it, or {AS_THEY_LIE}"
        )
    kind = timeline.kind if timeline and timeline.kind and timeline.step else readings[0].kind
    if all(stamps.kind != kind for stamps in readings):
        raise ValueError(
            f'column "{name}" holds {readings[0].kind}, but the times of the fit were {kind}'
        )
    first, *others = (RowTimes(stamps, codes, name) for stamps in readings if stamps.kind == kind)
    if not others:
        return first
    second = others[0]
    misfits = [
        times.misfit(timeline if timeline and timeline.spacing == GRID else None)
        for times in (first, second)
    ]
    if misfits[0] != misfits[1]:
        return first if misfits[0] < misfits[1] else second
    is_settled = misfits[0][1] < np.inf or first.summary.timeline().spacing == ORDER
    if not (is_settled and np.array_equal(first.order, second.order)):
        raise ValueError(
            f'column "{name}" may have the day or the month first; write it as 2024-02-01, or {AS_THEY_LIE}'
        )
    return first
