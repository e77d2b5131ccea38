"""The horizontal axis of a series: its dates, its times, or else its rows."""

import matplotlib.dates
import matplotlib.ticker
import numpy as np
from matplotlib.axes import Axes

from latentia.data.batch import Batch
from latentia.data.row_arguments import TIME
from latentia.data.stamps import DATES, Stamps, as_column, on_clock
from latentia.data.types import Array
from latentia.fitting.fit import Fit
from latentia.report.figures.style import INK, label

_BINS = 1500  # a longer series is drawn in so many stretches, each narrower than a pixel
_SEQUENCES = 50  # with this many sequences, the lines between them would hide the rest
_DATED_SEQUENCES = 4  # more leave no room for a date in each


def draw_time_axis(ax: Axes, fit: Fit, rows: Batch) -> Array:
    """Set up the axis for rows that are in order, and return their places on it.

    Several sequences lie side by side, with dashed lines between them.
    """
    timeline = fit.layout.schema.timeline
    stamps = rows.per_row.get(TIME.name) if timeline else None
    x = np.arange(1.0, len(rows) + 1)
    ax.set_xlabel("row" if rows.units.count == 1 else "rows, one sequence after another")
    if timeline and stamps is not None and rows.units.count <= _DATED_SEQUENCES:
        ax.set_xlabel(label((fit.column_of(TIME) or "time").rstrip(",").replace(",", ", ")))
        is_present = ~np.asarray(rows.is_absent)
        clock = on_clock(stamps, timeline.zone)
        if rows.units.count == 1 and timeline.step and len(rows) > 1:
            x = np.interp(x, x[is_present], clock[is_present])
            if timeline.kind == DATES:
                x = x + matplotlib.dates.date2num(np.datetime64(0, "D"))  # type: ignore[no-untyped-call]
                locator = matplotlib.dates.AutoDateLocator(minticks=3, maxticks=7)  # type: ignore[no-untyped-call]
                ax.xaxis.set_major_locator(locator)
                ax.xaxis.set_major_formatter(matplotlib.dates.ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
        else:
            present = np.flatnonzero(is_present)
            ticks = present[
                np.linspace(0, len(present), 2 * _DATED_SEQUENCES + 1)[1::2].astype(int)
            ]
            values = np.floor(clock[ticks]) if timeline.kind == DATES else clock[ticks].round(3)
            ax.set_xticks(x[ticks], map(str, as_column(Stamps(values, timeline.kind)).to_pylist()))
    ends = edges(x)
    if 1 < rows.units.count < _SEQUENCES:
        ax.vlines(
            ends[rows.units.firsts[1:]],
            0,
            1,
            INK,
            "dashed",
            linewidth=1.5,
            transform=ax.get_xaxis_transform(),
        )
    ax.set_xlim(ends[0], ends[-1])
    return x


def edges(x: Array) -> Array:
    """Where each row's stretch of the axis begins, and then where the last one ends."""
    half = np.ptp(x) / max(1, len(x) - 1) / 2 or 0.5
    return np.concatenate([[x[0] - half], (x[1:] + x[:-1]) / 2, [x[-1] + half]])


def bin_starts(n: int) -> Array:
    """The first row of each stretch that is drawn as one. In a short series each row is a stretch."""
    return np.unique(np.arange(_BINS) * n // _BINS)
