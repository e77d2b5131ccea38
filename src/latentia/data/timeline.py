"""`Timeline`: how a model turns the times of its rows into steps, and how that is learned from their gaps."""

from typing import NamedTuple

import numpy as np

from latentia.data.formatting import count
from latentia.data.stamps import (
    DATES,
    DAY,
    DURATIONS,
    NUMBERS,
    Stamps,
    from_clock,
    month_starts,
    on_clock,
)
from latentia.data.types import Array

# The rows lie on a grid, whose absent steps have nothing seen; time is continuous; or it only sorts.
GRID, UNEVEN, ORDER = "grid", "uneven", "order"
# The calendars on which gaps are measured. `CLOCK` differs from `ELAPSED` where the clocks change.
ELAPSED, CLOCK, MONTHS, WORKING_DAYS = "elapsed", "clock", "months", "working days"

OFF_GRID = (
    0.2  # steps by which a gap may miss the grid, since each of its stamps may be a tenth off
)
MAX_STEPS_A_ROW = 10  # a grid has at least a tenth of its steps seen
_EXACT = 1e-5  # steps: a gap that is this close to the grid is on it, but for rounding
_COARSE_TIES = 1 / 3  # if this share of the rows repeat the stamp before, stamps only sort
_SHORT_GAP = 4  # steps: such gaps can be counted from a rough step, and then give a better one
_NEARLY_ROUND = 0.02  # a mean step this close to a round one, such as an hour, may be that one
_TIME_UNITS = {"day": 1, "hour": 1 / 24, "minute": 60 / DAY, "second": 1 / DAY}


class Timeline(NamedTuple):
    """How times become steps. It is saved with a model, so that later tables are read alike.

    Attributes:
        spacing: `GRID`, `UNEVEN` or `ORDER`.
        kind: The kind of the stamps, or "" if any will do.
        calendar: The calendar on which `step` is measured.
        step: The step of the grid, or else the median gap. It is 0 if the stamps are coarse.
        zone: The time zone of the fitted dates, or "".
        n_absent: The steps of the grid that had no row in the fitted table.
        n_ties: The rows of that table that repeated the time of the row before.
        is_regular: False if the gaps of that table differed.
    """

    spacing: str = ORDER
    kind: str = ""
    calendar: str = ELAPSED
    step: float = 0.0
    zone: str = ""
    n_absent: int = 0
    n_ties: int = 0
    is_regular: bool = True

    def check(self) -> None:
        """Raise unless a loaded timeline can be used."""
        is_known = self.spacing in (GRID, UNEVEN, ORDER) and self.kind in (
            "",
            NUMBERS,
            DATES,
            DURATIONS,
        )
        has_step = 0 < self.step < np.inf or (self.step == 0 and self.spacing == ORDER)
        if not (is_known and has_step and self.calendar in (ELAPSED, CLOCK, MONTHS, WORKING_DAYS)):
            raise ValueError("the times are not described")

    def in_days(self) -> "Timeline":
        """The same step as elapsed time, for a model whose time is continuous."""
        days = {MONTHS: 365.25 / 12}.get(self.calendar, 1.0)
        return self._replace(
            spacing=UNEVEN, calendar=ELAPSED, step=self.step * days or 1.0, n_absent=0
        )

    @property
    def step_in_words(self) -> str:
        """The step, such as "1 quarter" or "15 minutes"."""
        if self.calendar == WORKING_DAYS:
            return "1 working day"
        if self.kind in ("", NUMBERS):
            return f"{self.step:.4g}"
        units = (
            {"year": 12, "quarter": 3, "month": 1}
            if self.calendar == MONTHS
            else {"week": 7, **_TIME_UNITS}
        )
        for unit, size in units.items():
            multiple = self.step / size
            if (
                multiple > 0.5
                and abs(multiple - round(multiple)) < _EXACT
                and round(multiple) < 100
            ):
                return count(round(multiple), unit)
        unit = next((unit for unit, size in _TIME_UNITS.items() if size <= self.step), "second")
        return f"{self.step / _TIME_UNITS[unit]:.4g} {unit}s"

    def after(self, stamps: Stamps, steps: Array) -> Stamps:
        """The times that come so many steps after these. A month's end leads to other months' ends."""
        if self.calendar == ELAPSED:
            return stamps._replace(values=stamps.values + steps * self.step)
        local = on_clock(stamps.values, stamps.zone)
        days = np.floor(local).astype(np.int64)
        if self.calendar == CLOCK:
            later = days + steps * self.step
        elif self.calendar == WORKING_DAYS:
            later = np.busday_offset(days.astype("M8[D]"), steps, "backward").astype(np.int64)
        else:
            month = _month_of(days)
            day = np.where(days + 1 == month_starts(month + 1), 31, days - month_starts(month))
            month = month + steps * round(self.step)
            later = np.minimum(month_starts(month) + day, month_starts(month + 1) - 1)
        return stamps._replace(values=from_clock(later + (local - days), stamps.zone))


def _month_of(days: Array) -> Array:
    return days.astype("M8[D]").astype("M8[M]").astype(np.int64)


def calendars_for(stamps: Stamps) -> list[str]:
    """The calendars that may suit these stamps. Of those that fit alike, the first is taken."""
    if stamps.kind != DATES:
        return [ELAPSED]
    return [*([CLOCK] if stamps.zone else []), ELAPSED, MONTHS, WORKING_DAYS]


def on_calendar(stamps: Stamps, calendar: str) -> Array:
    """The stamps in the calendar's unit. Among working days, a Saturday or a Sunday is NaN."""
    if calendar == ELAPSED:
        return stamps.values
    local = on_clock(stamps.values, stamps.zone)
    if calendar == CLOCK:
        return local
    if calendar == MONTHS:
        month = _month_of(np.floor(local).astype(np.int64))
        first = month_starts(month)
        return np.asarray(month + (local - first) / (month_starts(month + 1) - first))
    # A zone's midnight, if it was written in UTC, may fall on the evening before.
    is_shifted = stamps.zone == "UTC" and not (local % 1 < 0.5).any()
    weeks, day = np.divmod(local + 3 + 0.5 * is_shifted, 7)  # 1970 began on a Thursday
    return np.where(day < 5, 5 * weeks + day, np.nan)


class Gaps(NamedTuple):
    """The gaps between successive rows of sequences. Those of two partitions can be merged.

    Attributes:
        by_calendar: For each calendar that suits, the distinct gaps above 0, sorted, and their counts.
    """

    kind: str
    zone: str
    n_ties: int
    by_calendar: dict[str, tuple[Array, Array]]

    def merged(self, other: "Gaps") -> "Gaps":
        if self.kind != other.kind:
            raise ValueError(
                f"the times are {self.kind} in one part of the table, and {other.kind} in another"
            )
        by_calendar = {}
        for calendar in filter(other.by_calendar.__contains__, self.by_calendar):
            gaps, counts = map(np.append, self.by_calendar[calendar], other.by_calendar[calendar])
            distinct, index = np.unique(gaps, return_inverse=True)
            by_calendar[calendar] = distinct, np.bincount(index, counts)
        return Gaps(self.kind, self.zone, self.n_ties + other.n_ties, by_calendar)

    def timeline(self) -> Timeline:
        """The grid with the fewest absent steps, and then the best fit; or else uneven or coarse times."""
        timeline = Timeline(ORDER, self.kind, zone=self.zone, n_ties=self.n_ties)
        gaps, counts = self.by_calendar[ELAPSED]
        if self.n_ties >= _COARSE_TIES * (self.n_ties + counts.sum()):
            return timeline
        grids = [
            (*grid, calendar) for calendar in self.by_calendar if (grid := self._grid(calendar))
        ]
        if not grids:
            median = gaps[np.searchsorted(counts.cumsum(), counts.sum() / 2)]
            return timeline._replace(spacing=UNEVEN, step=float(median), is_regular=False)
        n_absent, _, step, calendar = min(grids, key=lambda grid: grid[:2])
        return timeline._replace(
            spacing=GRID, calendar=calendar, step=step, n_absent=n_absent, is_regular=not n_absent
        )

    def _grid(self, calendar: str) -> tuple[int, float, float] | None:
        """The absent steps, the largest miss and the step of a grid on the calendar, if there is one."""
        gaps, counts = self.by_calendar[calendar]
        for step, tolerance in self._steps_to_try(calendar):
            steps = np.rint(gaps / step)
            miss = float(np.abs(gaps / step - steps).max())
            if steps[0] and miss <= tolerance and steps @ counts <= MAX_STEPS_A_ROW * counts.sum():
                return int((steps - 1) @ counts), miss if miss > _EXACT else 0.0, float(step)
        return None

    def _steps_to_try(self, calendar: str) -> list[tuple[float, float]]:
        """Steps that may give a grid, each with how far a gap may miss it."""
        gaps, counts = self.by_calendar[calendar]
        if calendar in (MONTHS, WORKING_DAYS):
            multiples = range(max(1, round(gaps[0])) if calendar == MONTHS else 1, 0, -1)
            # A fifth of a step is too much if the step is a year: 11 months are not 12.
            return [(step, OFF_GRID / step) for step in multiples if step <= 12 or step % 12 == 0]
        if calendar == CLOCK and gaps[0] < 1 - OFF_GRID:  # hours go by elapsed time
            return []
        step = gaps[0]
        for longest in (1, _SHORT_GAP, np.inf):
            # The shortest gap may be a fifth too short, and another of one step a fifth too long.
            steps = np.where(gaps <= 1.5 * step, 1, np.rint(gaps / step))
            used = counts * (steps <= longest)
            step = gaps @ used / (steps @ used)
        units = [1.0] if self.kind == NUMBERS else _TIME_UNITS.values()
        rounded = [
            nice
            for unit in units
            if abs((nice := unit * round(step / unit)) - step) < _NEARLY_ROUND * step
        ]
        is_snapped = bool(rounded) and abs(rounded[0] - gaps[0]) < _EXACT * step
        shortest = rounded[0] if is_snapped else gaps[0]
        exact = [(shortest / parts, _EXACT) for parts in range(1, MAX_STEPS_A_ROW + 1)]
        return [*exact, *((rough, OFF_GRID) for rough in [*rounded[:1], step])]
