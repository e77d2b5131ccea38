"""A state space's smoothed signal, through its rows."""

import numpy as np
from matplotlib.axes import Axes

from latentia.data.batch import Batch, sequence_ends
from latentia.data.messages import check_choice
from latentia.fitting.abilities import HasSignal, require
from latentia.fitting.fit import Fit
from latentia.report.figures.style import INK, axes, colour, label

_SHOWN = 500  # rows
_BEYOND = 5000  # rows, which bear on those shown no longer
_SEQUENCES = 50


def draw_signal(fit: Fit, rows: Batch, column: str | None = None, ax: Axes | None = None) -> Axes:
    """By default, the column that the signal explains best."""
    ax = axes(ax)
    names = fit.layout.schema.names
    n = len(rows)
    means, deviations = (
        own[:_SHOWN] for own in require(fit.model, HasSignal).signal(fit.params, rows[:_BEYOND])
    )
    rows = rows[:_SHOWN]
    if column is not None:
        check_choice("column", column, names)
    a = (
        names.index(column)
        if column
        else int((means.std(axis=0) / fit.layout.profile.spread).argmax())
    )
    steps = np.arange(1, len(rows) + 1)
    ends = sequence_ends(rows)
    reach = 1.96 * deviations[:, a]
    for own in np.split(steps - 1, ends[1:-1]):
        ax.fill_between(
            steps[own],
            (means[:, a] - reach)[own],
            (means[:, a] + reach)[own],
            color=colour(0),
            alpha=0.25,
            lw=0,
        )
        ax.plot(steps[own], means[own, a], color=colour(0), lw=1.2)
    ax.scatter(steps, rows.X[:, a], 5, color=INK, alpha=0.6, lw=0)
    if 2 < len(ends) < _SEQUENCES:
        ax.vlines(
            ends[1:-1] + 0.5, 0, 1, INK, "dashed", linewidth=1, transform=ax.get_xaxis_transform()
        )
    ax.set_xlim(0.5, len(rows) + 0.5)
    ax.set_xlabel("row" if n <= _SHOWN else f"the first {_SHOWN:,} of {n:,} rows")
    ax.set_ylabel(label(names[a]))
    return ax
