"""Plot the smoothed signal of a state-space model through its rows."""

from typing import cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.gridspec import SubplotSpec

from latentia.data.arranging import in_unit_order
from latentia.data.batch import Batch
from latentia.data.messages import check_choice
from latentia.fitting import prediction
from latentia.fitting.fit import Fit
from latentia.models.abilities import Decomposes, require
from latentia.report.figures.style import INK, axes, colour, label
from latentia.report.figures.time_axis import bin_starts, draw_time_axis

_DOTS = 3000  # the most cells that are drawn; of a longer series, they are evenly spaced
_LEAST_SPAN = 0.05  # standard deviations of the series that the axis of a part spans, on each side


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


def draw_parts(fit: Fit, rows: Batch, ax: Axes) -> Axes:
    """Draw a series with its trend, and below it the other parts. They share the place of `ax`."""
    rows = in_unit_order(rows)
    parts = require(fit.model, Decomposes).parts(fit.params, rows)
    grid = cast(SubplotSpec, ax.get_subplotspec()).subgridspec(
        len(parts), 1, height_ratios=[2, 1, 1][: len(parts)]
    )
    ax.set_subplotspec(grid[0])
    panels = [ax, *(ax.figure.add_subplot(grid[i]) for i in range(1, len(parts)))]
    shown = slice(None, None, -(-len(rows) // _DOTS))
    for panel, (name, values) in zip(map(axes, panels), parts.items(), strict=True):
        x = draw_time_axis(panel, fit, rows)[shown]
        if panel is ax:
            ax.plot(x, rows.X[shown, 0], color=INK, lw=0.6, marker=".", markersize=1.5)
        breaks = np.flatnonzero(np.diff(rows.units.index[shown])) + 1
        panel.plot(
            np.insert(x, breaks, np.nan),
            np.insert(values[shown], breaks, np.nan),
            color=colour(0),
            lw=1.2,
        )
        panel.set_ylabel(label(fit.layout.schema.names[0]) if panel is ax else name)
        if panel is not ax:  # a part that is next to nothing must look like nothing
            least = _LEAST_SPAN * fit.layout.profile.spread[0]
            low, high = panel.get_ylim()
            panel.set_ylim(min(low, -least), max(high, least))
        if panel is not panels[-1]:
            panel.set_xlabel("")
            panel.tick_params(labelbottom=False)
    return ax
