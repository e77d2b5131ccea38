import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from latentia.data.row_times import read_times
from latentia.data.stamps import Stamps, as_column, readings_of
from latentia.data.tables import to_arrow

KEPT = np.flatnonzero(np.random.default_rng(0).random(200) < 0.7)
DAYS = pd.date_range("2021-03-01", periods=200)
MONTHS = pd.date_range("2001-01", periods=200, freq="MS")
PARIS = {"periods": 200, "tz": "Europe/Paris"}
GRIDS = {
    "days": (DAYS, "1 day"),
    "day first": (DAYS.strftime("%d/%m/%Y"), "1 day"),
    "YYYYMMDD": (DAYS.strftime("%Y%m%d").astype(int), "1 day"),
    "local days": (pd.date_range("2021-03-01", **PARIS), "1 day"),
    "spring": (pd.date_range("2021-03-25", freq="h", **PARIS), "1 hour"),
    "autumn": (pd.date_range("2021-10-30", freq="15min", **PARIS), "15 minutes"),
    "working days": (pd.bdate_range("2021-03-01", periods=200), "1 working day"),
    "weeks": (pd.date_range("2021-03-01", periods=200, freq="7D"), "1 week"),
    "four weeks": (pd.date_range("2021-03-01", periods=200, freq="28D"), "4 weeks"),
    "ISO weeks": (pd.date_range("2021-03-01", periods=200, freq="7D").strftime("%G-W%V"), "1 week"),
    "months": (MONTHS, "1 month"),
    "ambiguous months": (MONTHS.strftime("%d/%m/%Y"), "1 month"),
    "spreadsheet months": (MONTHS.strftime("%b-%y"), "1 month"),
    "YYYYMM": (MONTHS.strftime("%Y%m").astype(int), "1 month"),
    "month ends": (pd.date_range("2001-01", periods=200, freq="ME"), "1 month"),
    "last working days": (pd.date_range("2001-01", periods=200, freq="BME"), "1 month"),
    "periods": (pd.period_range("1960Q1", periods=200, freq="Q"), "1 quarter"),
    "quarters": (pd.period_range("1960Q1", periods=200, freq="Q").astype(str), "1 quarter"),
    "year ends": (pd.date_range("1801", periods=200, freq="YE"), "1 year"),
    "decimal years": ((1990 + np.arange(200) / 12).round(3), "0.08333"),
    "milliseconds": (pd.date_range("2024-05-01", periods=200, freq="20ms"), "0.02 seconds"),
    "durations": (pd.timedelta_range(0, periods=200, freq="5min"), "5 minutes"),
    "jitter": (DAYS + pd.to_timedelta(np.random.default_rng(1).uniform(0, 4, 200), "h"), "1 day"),
}


def times_of(values, timeline=None):
    column = to_arrow(pd.Series(values))
    return read_times(readings_of(column), np.zeros(len(column), int), "t", timeline)


@pytest.mark.parametrize("name", GRIDS)
def test_a_grid_is_found_with_its_absent_steps(name):
    stamps, step = GRIDS[name]
    times = times_of(stamps[KEPT][::-1])
    timeline = times.summary.timeline()
    assert (timeline.spacing, timeline.step_in_words) == ("grid", step)
    positions = times.positions(timeline)[::-1]
    np.testing.assert_array_equal(positions - positions[0], KEPT - KEPT[0])
    assert timeline.n_absent == np.ptp(KEPT) + 1 - len(KEPT)


@pytest.mark.parametrize(
    "name",
    [
        "days",
        "local days",
        "spring",
        "working days",
        "months",
        "month ends",
        "year ends",
        "durations",
    ],
)
def test_later_times_go_on_in_the_calendar(name):
    stamps = GRIDS[name][0]
    times = times_of(stamps[:15])
    last = times.stamps._replace(values=times.stamps.values[-1].repeat(185))
    later = as_column(times.summary.timeline().after(last, np.arange(1, 186)))
    assert list(pd.Index(later.to_pandas()).astype(stamps.dtype)) == list(stamps[15:])


def test_the_hour_that_clocks_repeat_is_two_hours():
    stamps = GRIDS["autumn"][0].tz_localize(None)
    for direction in (1, -1):
        times = times_of(stamps[::direction])
        timeline = times.summary.timeline()
        assert (timeline.n_ties, timeline.n_absent) == (0, 0)
        assert (np.diff(times.positions(timeline)) == direction).all()


@pytest.mark.parametrize(
    ("values", "spacing"),
    [
        (np.random.default_rng(0).exponential(size=100).cumsum(), "uneven"),
        (np.append(np.arange(100), 10**6), "uneven"),
        (np.repeat([2007, 2008, 2009], 30), "order"),
        (np.cumsum([2, 3] * 30), "grid"),
    ],
)
def test_other_times_are_uneven_or_only_sort(values, spacing):
    assert times_of(values).summary.timeline().spacing == spacing


def test_a_repeated_or_an_empty_time_takes_the_next_step():
    times = times_of([1, 2, None, 4, 5, 5, 6, 9, 10, 11])
    positions = times.positions(times.summary.timeline())
    assert list(positions - positions[0]) == [0, 1, 2, 3, 4, 5, 6, 8, 9, 10]
    with pytest.raises(ValueError, match="row 1: the time is empty"):
        times_of([3, None, 1, 2])


def test_a_later_table_must_suit_the_grid():
    timeline = times_of(MONTHS).summary.timeline()
    assert np.diff(times_of(["01/02/2030", "01/05/2030"], timeline).positions(timeline)) == 3
    for values, message in (
        (DAYS[:5], "off the fit's grid of 1 month"),
        ([1, 2], "holds numbers, but the times of the fit were dates"),
    ):
        with pytest.raises(ValueError, match=message):
            times_of(values, timeline).positions(timeline)
    steps = times_of(range(9)).summary.timeline()
    with pytest.raises(ValueError, match="1,000,000 steps of 1, too many for 3 rows"):
        times_of([0, 1, 1_000_001]).positions(steps)


def test_the_gaps_of_partitions_merge():
    first, second = (times_of(part).summary for part in (MONTHS[:50:3], MONTHS[50::2]))
    assert first.merged(second).timeline().step_in_words == "1 month"


def test_a_column_of_times_keeps_the_plainest_type():
    assert as_column(Stamps(np.array([1.0, np.nan]), "dates")).type == pa.date32()
    assert as_column(Stamps(np.array([1990.0]), "numbers")).to_pylist() == [1990]
