"""Plot the states of a hidden Markov model along time."""

import numpy as np
from matplotlib.axes import Axes

from latentia.data.batch import Batch
from latentia.data.row_arguments import TARGET
from latentia.engine.abilities import has
from latentia.fitting import prediction
from latentia.fitting.column_families import AMOUNT
from latentia.fitting.fit import Fit
from latentia.fitting.group_profiles import Groups
from latentia.models.abilities import PredictsTarget
from latentia.report.figures.style import INK, axes, colour, label, legend, use_amount_scale

_SHOWN = 1000  # the most rows that are drawn; more would be narrower than a pixel
_SEQUENCES = 50  # with this many sequences, the lines between them would hide the rest


def draw_states(fit: Fit, groups: Groups, rows: Batch, ax: Axes | None = None) -> Axes:
    ax = axes(ax)
    path = prediction.answer_rows(fit, rows, prediction.groups)[:_SHOWN]
    top_to_bottom = ax.get_xaxis_transform()
    name = ""
    values = None
    if groups.numeric and isinstance(rows.X, np.ndarray):
        name = groups.numeric[0].name
        values = rows.X[:_SHOWN, groups.numeric[0].position]
        if groups.numeric[0].kind == AMOUNT:
            use_amount_scale(ax.yaxis, values)
    elif has(fit.model, PredictsTarget):
        name = fit.column_of(TARGET) or "target"
        values = rows.per_row["y"][:_SHOWN]
    alpha = 0.8 if values is None else 0.4
    changes = np.flatnonzero(np.diff(path, prepend=-1, append=-1))
    visits = np.column_stack([changes[:-1] + 0.5, np.diff(changes)])
    for j in np.unique(path):
        spans = visits[path[changes[:-1]] == j].tolist()
        ax.broken_barh(spans, (0, 1), color=colour(j), alpha=alpha, lw=0, transform=top_to_bottom)
    heads = np.flatnonzero(np.asarray(rows.heads)[:_SHOWN])[1:]
    if 0 < len(heads) < _SEQUENCES:
        ax.vlines(heads + 0.5, 0, 1, INK, "dashed", linewidth=1.5, transform=top_to_bottom)
    if values is not None:
        ax.plot(np.arange(1, len(path) + 1), values, color=INK, lw=0.6)
        ax.set_ylabel(label(name))
    else:
        ax.set_yticks([])
    ax.set_xlim(0.5, len(path) + 0.5)
    ax.set_xlabel("row" if len(rows) <= _SHOWN else f"the first {_SHOWN:,} of {len(rows):,} rows")
    legend(ax, dict(enumerate(fit.titles)), marker="s", markersize=10, alpha=alpha, mew=0)
    return ax
