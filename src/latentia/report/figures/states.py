"""A hidden Markov model's states along time."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from latentia.estimators.hmm import HMM
from latentia.report.figures.style import INK, axes, colour, label, legend, require
from latentia.report.groups import groups_of

_SHOWN = 1000  # rows; more would be narrower than a pixel
_SEQUENCES = 50  # the lines between more would hide the rest


def states(fitted: Any, X: Any, ax: Axes | None = None, **per_row: Any) -> Axes:
    """The likeliest states along time, behind the column that tells them apart best.

    Args:
        fitted: An `HMM`.
        X: The table. Its first 1,000 rows are drawn.
        ax: Where to draw; by default, a new figure.
        **per_row: As for `fit`, such as `lengths` or `sequences`.
    """
    require(fitted, HMM, "states")
    ax, groups, rows = axes(ax), groups_of(fitted), fitted._rows(X, **per_row)
    path, top_to_bottom = fitted._path(rows)[:_SHOWN], ax.get_xaxis_transform()
    has_line = bool(groups.numeric) and isinstance(rows.X, np.ndarray)
    alpha = 0.4 if has_line else 0.8
    changes = np.flatnonzero(np.diff(path, prepend=-1, append=-1))
    visits = np.column_stack([changes[:-1] + 0.5, np.diff(changes)])
    for j in np.unique(path):
        own = visits[path[changes[:-1]] == j].tolist()
        ax.broken_barh(own, (0, 1), color=colour(j), alpha=alpha, lw=0, transform=top_to_bottom)
    if 0 < len(heads := np.flatnonzero(rows.heads[:_SHOWN])[1:]) < _SEQUENCES:
        ax.vlines(heads + 0.5, 0, 1, INK, "dashed", linewidth=1.5, transform=top_to_bottom)
    if has_line:
        trait = groups.numeric[0]
        ax.plot(np.arange(1, len(path) + 1), rows.X[:_SHOWN, trait.position], color=INK, lw=0.6)
        ax.set_ylabel(label(trait.name))
    else:
        ax.set_yticks([])
    ax.set_xlim(0.5, len(path) + 0.5)
    ax.set_xlabel("row" if len(rows) <= _SHOWN else f"the first {_SHOWN:,} of {len(rows):,} rows")
    legend(ax, dict(enumerate(groups.titles)), marker="s", markersize=10, alpha=alpha, mew=0)
    return ax
