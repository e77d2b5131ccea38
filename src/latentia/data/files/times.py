"""Converts dates and times, however they are spelt, to numbers that can be sorted."""

import datetime
import re
import warnings
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentia.data.files.cells import is_text
from latentia.data.files.spellings import TIME
from latentia.data.types import Array, Arrow

_EPOCH = datetime.datetime(2000, 1, 1)  # also stands in for the parts that a cell lacks
_DAY_AND_TIME = rf"(?i)^(?P<day>.*?)(?:(?:^|t|,? +)(?P<time>{TIME}))?$"


class Times(NamedTuple):
    """A column of times as seconds from some origin, with NaN for a missing cell."""

    # One array for each way to read the column: two if 01/02 is ambiguous, none if a cell is no date.
    candidates: list[Array]
    has_days: bool  # False if it is only a time of day, or a duration


def times_of(column: Arrow) -> Times:
    """Convert a column of dates, times, numbers or text to `Times`."""
    if is_text(column):
        return _parse_text(column)
    kind = column.type
    if pa.types.is_date(kind):
        kind = pa.timestamp("s")
        column = column.cast(kind)
    if not pa.types.is_temporal(kind):
        return Times([_floats(column)], has_days=True)
    ticks = _floats(column.cast(pa.int32() if kind.bit_width == 32 else pa.int64()))
    return Times(
        [ticks / 1000 ** ["s", "ms", "us", "ns"].index(kind.unit)], pa.types.is_timestamp(kind)
    )


def _floats(column: Arrow) -> Array:
    return np.asarray(column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def _parse_text(column: Arrow) -> Times:
    """Parse text as times. Days and times of day repeat, so each distinct one is parsed once."""
    parts = pc.extract_regex(column, _DAY_AND_TIME)
    days, clocks = (pc.struct_field(parts, name) for name in ("day", "time"))
    has_days = bool(pc.any(pc.not_equal(days, "")).as_py())
    if (clock := _seconds(clocks, day_first=None)) is None:
        return Times([], has_days)
    day_seconds = (_seconds(days, day_first) for day_first in (False, True))
    candidates = [day + clock for day in day_seconds if day is not None]
    are_equal = len(candidates) == 2 and np.array_equal(
        candidates[0], candidates[1], equal_nan=True
    )
    return Times(candidates[:1] if are_equal else candidates, has_days)


def _seconds(cells: Arrow, day_first: bool | None) -> Array | None:
    """Parse cells as seconds from `_EPOCH`, or return None if any does not suit `day_first`.

    The order is checked here, since dateutil would silently swap the day with a month over 12.
    """
    from dateutil import parser

    distinct = pc.unique(cells).drop_null()
    values = []
    with warnings.catch_warnings(action="ignore"):  # dateutil warns of unknown time zones
        for cell in distinct.to_pylist():
            try:
                when = (
                    parser.parse(cell, default=_EPOCH, dayfirst=bool(day_first)) if cell else _EPOCH
                )
            except (ValueError, OverflowError):
                return None
            first = re.match(r"(\d+)[-/.] ?\d", cell)
            if first and int(first[1]) not in (
                (when.day,) if day_first else (when.month, when.year)
            ):
                return None
            values.append(
                (
                    when.replace(tzinfo=None) - (when.utcoffset() or datetime.timedelta()) - _EPOCH
                ).total_seconds()
            )
    return _floats(pa.array(values, pa.float64()).take(pc.index_in(cells, distinct)))
