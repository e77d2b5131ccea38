"""Plot the smoothed signal of a state-space model through its rows."""

import numpy as np
from matplotlib.axes import Axes

from latentia.data.batch import Batch
from latentia.data.messages import check_choice
from latentia.fitting.fit import Fit
from latentia.models.abilities import HasSignal, require
from latentia.report.figures.style import INK, axes, colour, label

_SHOWN = 500  # the most rows that are drawn
_SMOOTHED_ROWS = 5000  # rows that are smoothed; later ones no longer bear on those drawn
_SEQUENCES = 50  # with this many sequences, the lines between them are left out


def draw_signal(fit: Fit, rows: Batch, column: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw a column with its smoothed signal: by default, the column that the signal explains best."""
    ax = axes(ax)
    names = fit.layout.schema.names
    n = len(rows)
    means, deviations = (
        array[:_SHOWN]
        for array in require(fit.model, HasSignal).signal(fit.params, rows[:_SMOOTHED_ROWS])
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
    ends = rows.units.ends
    half_width = 1.96 * deviations[:, a]
    for sequence in np.split(steps - 1, ends[1:-1]):
        ax.fill_between(
            steps[sequence],
            (means[:, a] - half_width)[sequence],
            (means[:, a] + half_width)[sequence],
            color=colour(0),
            alpha=0.25,
            lw=0,
        )
        ax.plot(steps[sequence], means[sequence, a], color=colour(0), lw=1.2)
    ax.scatter(steps, rows.X[:, a], 5, color=INK, alpha=0.6, lw=0)
    if 2 < len(ends) < _SEQUENCES:
        ax.vlines(
            ends[1:-1] + 0.5, 0, 1, INK, "dashed", linewidth=1, transform=ax.get_xaxis_transform()
        )
    ax.set_xlim(0.5, len(rows) + 0.5)
    ax.set_xlabel("row" if n <= _SHOWN else f"the first {_SHOWN:,} of {n:,} rows")
    ax.set_ylabel(label(names[a]))
    return ax
