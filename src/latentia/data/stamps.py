"""Converts time stamps, however they are typed or spelt, to numbers."""

import contextlib
import datetime
import re
import warnings
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentia.data.spellings import MONTH_AND_YEAR, PERIOD, TIME
from latentia.data.types import Array, Arrow

NUMBERS, DATES, DURATIONS = "numbers", "dates", "durations"
DAY = 86_400  # seconds
_EPOCH = datetime.datetime(1970, 1, 1)
_DEFAULT = datetime.datetime(2000, 1, 1)  # stands in for the parts that a cell lacks; a leap year
_DAY_AND_TIME = rf"(?i)^(?P<day>.*?)(?:(?:^|t|,? +)(?P<time>{TIME}))?$"
_YEARS = 1800, 2200  # whole numbers such as 202401 and 20240131 are dates within these years


class Stamps(NamedTuple):
    """A column of times, with NaN for an empty cell.

    Attributes:
        values: Numbers as they are, durations in days, and dates in days since 1970.
        kind: `NUMBERS`, `DATES` or `DURATIONS`. A time of day is a duration since midnight.
        zone: The dates' time zone, or "". With one, the values count from 1970 in UTC.
    """

    values: Array
    kind: str
    zone: str = ""


def readings_of(column: Arrow) -> list[Stamps]:
    """Each way to read a column as times: two if 01/02 is ambiguous, and none if a cell is no time."""
    kind = column.type
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        with contextlib.suppress(pa.ArrowInvalid):
            return readings_of(column.cast(pa.float64()))
        return _parse_text(column)
    if pa.types.is_date(kind):
        return readings_of(column.cast(pa.timestamp("s")))
    if pa.types.is_temporal(kind):
        ticks = _floats(column.cast(pa.int32() if kind.bit_width == 32 else pa.int64()))
        days = ticks / (DAY * 1000 ** ["s", "ms", "us", "ns"].index(kind.unit))
        is_date = pa.types.is_timestamp(kind)
        return [Stamps(days, DATES, kind.tz or "") if is_date else Stamps(days, DURATIONS)]
    try:
        numbers = _floats(column)
    except pa.ArrowException:
        return []
    return [*_from_digits(numbers), Stamps(numbers, NUMBERS)]


def _floats(column: Arrow) -> Array:
    return np.asarray(column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def dates_from_parts(years: Array, months: Array, days: Array | float = 1) -> Array:
    """Days since 1970 from years, months and days. They are NaN where those make no date."""
    is_valid = np.isin(months, range(1, 13)) & (years % 1 == 0) & (np.asarray(days) % 1 == 0)
    month = np.where(is_valid, (years - 1970) * 12 + months - 1, 0).astype(int)
    first, following = month_starts(month), month_starts(month + 1)
    dates = first + days - 1
    return np.where(is_valid & (first <= dates) & (dates < following), dates, np.nan)


def month_starts(months: Array) -> Array:
    """The first day of each month, both counted from January 1970."""
    return months.astype("M8[M]").astype("M8[D]").astype(np.int64)


def _from_digits(numbers: Array) -> list[Stamps]:
    """The numbers as dates, if they all have the form YYYYMM, or all YYYYMMDD."""
    low, high = np.fmin.reduce(numbers), np.fmax.reduce(numbers)
    for scale in (100, 10_000):
        if _YEARS[0] * scale < low <= high < _YEARS[1] * scale:
            digits = numbers if scale > 100 else 100 * numbers + 1
            dates = dates_from_parts(digits // 10_000, digits // 100 % 100, digits % 100)
            if np.array_equal(np.isnan(dates), np.isnan(numbers)):
                return [Stamps(dates, DATES)]
    return []


def _parse_text(column: Arrow) -> list[Stamps]:
    """Parse text as times. Days and times of day repeat, so each distinct one is parsed once."""
    parts = pc.extract_regex(column, _DAY_AND_TIME)
    days, clocks = (pc.struct_field(parts, name) for name in ("day", "time"))
    if (clock := _parse_cells(clocks, day_first=False)) is None:
        return []
    clock = clock - (_DEFAULT - _EPOCH).days
    if not pc.any(pc.not_equal(days, "")).as_py():
        return [Stamps(clock, DURATIONS)]
    parsed = (_parse_cells(days, day_first) for day_first in (False, True))
    dates = [day + clock for day in parsed if day is not None]
    are_equal = len(dates) == 2 and np.array_equal(dates[0], dates[1], equal_nan=True)
    return [Stamps(values, DATES) for values in (dates[:1] if are_equal else dates)]


def _parse_cells(cells: Arrow, day_first: bool) -> Array | None:
    """Parse cells as days since 1970, or return None if any does not suit `day_first`."""
    distinct = pc.unique(cells).drop_null()
    with warnings.catch_warnings(action="ignore"):  # dateutil warns of unknown time zones
        try:
            moments = [_parse(cell, day_first) for cell in distinct.to_pylist()]
        except (ValueError, OverflowError):
            return None
    days = [(moment - _EPOCH).total_seconds() / DAY for moment in moments]
    return _floats(pa.array(days, pa.float64()).take(pc.index_in(cells, distinct)))


def _parse(cell: str, day_first: bool) -> datetime.datetime:
    """Parse a day or a time of day. With `day_first`, Jan-24 is the first day of January 2024."""
    from dateutil import parser

    if re.fullmatch(PERIOD, cell, re.I):
        number, year = map(int, sorted(re.findall(r"\d+", cell), key=len))
        if "w" in cell.lower():
            return datetime.datetime.fromisocalendar(year, number, 1)
        return datetime.datetime(year, 3 * number - 2 if "q" in cell.lower() else number, 1)
    if day_first and re.fullmatch(MONTH_AND_YEAR, cell, re.I):
        cell = f"1 {cell[:3]} {cell[-2:]}"
    when = parser.parse(cell, default=_DEFAULT, dayfirst=day_first) if cell else _DEFAULT
    first = re.match(r"(\d+)[-/.] ?\d", cell)
    # dateutil would silently swap the day with a month over 12.
    if first and int(first[1]) not in ((when.day,) if day_first else (when.month, when.year)):
        raise ValueError(cell)
    moment: datetime.datetime = when.replace(tzinfo=None) - (
        when.utcoffset() or datetime.timedelta()
    )
    return moment


def _timestamps(days: Array, zone: str) -> Arrow:
    """Days since 1970 as Arrow timestamps, rounded to 10 microseconds, which a float can still hold."""
    microseconds = 10 * np.rint(days * (DAY * 1e5)).astype(np.int64)
    return pa.array(microseconds, pa.timestamp("us", zone or None))


def on_clock(days: Array, zone: str) -> Array:
    """What the zone's clocks show at these moments, in days."""
    return readings_of(pc.local_timestamp(_timestamps(days, zone)))[0].values if zone else days


def from_clock(days: Array, zone: str) -> Array:
    """The moments at which the zone's clocks show these days. It undoes `on_clock`."""
    if not zone:
        return days
    moments = pc.assume_timezone(
        _timestamps(days, ""), zone, ambiguous="earliest", nonexistent="latest"
    )
    return readings_of(moments)[0].values


def as_column(stamps: Stamps) -> Arrow:
    """The stamps as the plainest Arrow type that holds them."""
    values, kind, zone = stamps
    is_empty = np.isnan(values)
    values = np.where(is_empty, 0.0, values)
    is_whole = not zone and (values % 1 == 0).all()
    if kind == NUMBERS:
        column = pa.array(values.astype(np.int64) if is_whole else values.round(9))
    elif kind == DATES and is_whole:
        column = pa.array(values.astype(np.int32), pa.date32())
    else:
        microseconds = _timestamps(values, zone).cast(pa.int64()).to_numpy()
        unit, divisor = ("us", 1) if (microseconds % 10**6).any() else ("s", 10**6)
        typed = pa.timestamp(unit, zone or None) if kind == DATES else pa.duration(unit)
        column = pa.array(microseconds // divisor, typed)
    return pc.if_else(pa.array(is_empty), None, column)
