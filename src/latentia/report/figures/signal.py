"""Plot the smoothed signal of a state-space model through its rows."""

import numpy as np
from matplotlib.axes import Axes

from latentia.data.arranging import in_unit_order
from latentia.data.batch import Batch
from latentia.data.messages import check_choice
from latentia.fitting import prediction
from latentia.fitting.fit import Fit
from latentia.report.figures.style import INK, axes, colour, label
from latentia.report.figures.time_axis import bin_starts, draw_time_axis

_DOTS = 3000  # the most cells that are drawn; of a longer series, they are evenly spaced


def draw_signal(fit: Fit, rows: Batch, column: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw a column with its smoothed signal: by default, the column that the signal explains best."""
    ax = axes(ax)
    names = fit.layout.schema.names
    if column is not None:
        check_choice("column", column, names)
    rows = in_unit_order(rows)
    signals = prediction.answer_rows(fit, rows, prediction.signals)
    a = (
        names.index(column)
        if column
        else int((signals[:, 0].std(axis=0) / fit.layout.profile.spread).argmax())
    )
    means, lower, upper = signals[:, :, a].T
    x = draw_time_axis(ax, fit, rows)
    starts = bin_starts(len(rows))
    band = np.minimum.reduceat(lower, starts), np.maximum.reduceat(upper, starts)
    breaks = np.flatnonzero(np.diff(rows.units.index[starts])) + 1  # no line joins two sequences
    at, line, lower, upper = (
        np.insert(part, breaks, np.nan) for part in (x[starts], means[starts], *band)
    )
    ax.fill_between(at, lower, upper, color=colour(0), alpha=0.25, lw=0)
    ax.plot(at, line, color=colour(0), lw=1.2)
    dots = slice(None, None, -(-len(rows) // _DOTS))
    ax.scatter(
        x[dots], rows.X[dots, a], 5 if len(rows) < _DOTS / 3 else 2, color=INK, alpha=0.6, lw=0
    )
    ax.set_ylabel(label(names[a]))
    return ax
