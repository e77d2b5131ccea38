"""Plot the states of a hidden Markov model along time."""

import numpy as np
from matplotlib.axes import Axes

from latentia.data.arranging import in_unit_order
from latentia.data.batch import Batch
from latentia.data.row_arguments import TARGET
from latentia.engine.abilities import has
from latentia.fitting import prediction
from latentia.fitting.column_families import AMOUNT
from latentia.fitting.fit import Fit
from latentia.fitting.group_profiles import Groups
from latentia.models.abilities import PredictsTarget
from latentia.report.figures.style import INK, axes, colour, label, legend, use_amount_scale
from latentia.report.figures.time_axis import bin_starts, draw_time_axis, edges


def draw_states(fit: Fit, groups: Groups, rows: Batch, ax: Axes | None = None) -> Axes:
    ax = axes(ax)
    rows = in_unit_order(rows)
    x = draw_time_axis(ax, fit, rows)
    starts = bin_starts(len(rows))
    path = prediction.answer_rows(fit, rows, prediction.groups)
    path = np.array([np.add.reduceat(path == j, starts, dtype=int) for j in range(fit.k)]).argmax(
        axis=0
    )
    name = ""
    values = None
    if groups.numeric and isinstance(rows.X, np.ndarray):
        name = groups.numeric[0].name
        values = rows.X[:, groups.numeric[0].position]
        if groups.numeric[0].kind == AMOUNT:
            use_amount_scale(ax.yaxis, values)
    elif has(fit.model, PredictsTarget):
        name = fit.column_of(TARGET) or "target"
        values = rows.per_row[TARGET.name]
    alpha = 0.8 if values is None else 0.4
    changes = np.flatnonzero(np.diff(path, prepend=-1, append=-1))
    borders = edges(x)[np.append(starts, len(rows))[changes]]
    visits = np.column_stack([borders[:-1], np.diff(borders)])
    for j in np.unique(path):
        spans = visits[path[changes[:-1]] == j].tolist()
        ax.broken_barh(
            spans, (0, 1), color=colour(j), alpha=alpha, lw=0, transform=ax.get_xaxis_transform()
        )
    if values is None:
        ax.set_yticks([])
    else:
        if len(starts) < len(rows):  # each stretch shows its range
            x = x[starts].repeat(2)
            values = np.column_stack(
                [np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)]
            ).ravel()
        has_holes = np.isnan(values).any()  # a value between two holes has no line
        ax.plot(x, values, color=INK, lw=0.6, marker="." if has_holes else "", markersize=1.5)
        ax.set_ylabel(label(name))
    legend(ax, dict(enumerate(fit.titles)), marker="s", markersize=10, alpha=alpha, mew=0)
    return ax
