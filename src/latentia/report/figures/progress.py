"""How the answer was found: the choice of a size, and the climb."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from latentia.estimators.base import Estimator
from latentia.estimators.kmeans import KMeans
from latentia.inference.selection import Selection
from latentia.report.choice import best_by_size, sound_rows
from latentia.report.figures.style import GREY, axes, colour, require
from latentia.report.groups import noun_of


def criterion(selection: Selection, ax: Axes | None = None) -> Axes:
    """The criterion of each sound candidate against its size. A line joins the best of each size.

    Args:
        selection: The result of `select`.
        ax: Where to draw; by default, a new figure.
    """
    require(selection, Selection, "criterion")
    ax, name, k = _counting_axes(ax), selection.criterion, selection.best.n_components
    rows, best = sound_rows(selection), best_by_size(selection)
    sizes = [row.get("n_components", k) for row in rows]
    ax.scatter(sizes, [row[name] for row in rows], 10, color=GREY)
    ax.plot(list(best), [row[name] for row in best.values()], "o-", color=colour(0))
    if k in best:
        ax.scatter(k, best[k][name], 170, facecolors="none", edgecolors=colour(5), linewidths=2)
    ax.margins(0.06, 0.08)
    ax.set_xlabel(f"number of {noun_of(selection.best)}s")
    ax.set_ylabel(f"{name.upper()} (lower is better)")
    return ax


def trace(fitted: Any, ax: Axes | None = None) -> Axes:
    """The log-likelihood, or for k-means the inertia, after each step of the winning start.

    Args:
        fitted: Any fitted estimator.
        ax: Where to draw; by default, a new figure.
    """
    require(fitted, Estimator, "trace")
    ax, falls = _counting_axes(ax), isinstance(fitted, KMeans)
    values = -fitted.trace_ if falls else fitted.trace_
    line = "o-" if len(values) < 40 else "-"
    ax.plot(np.arange(1, len(values) + 1), values, line, color=colour(0), markersize=4)
    if len(values) and np.ptp(values) < 1e-6 * abs(values[-1]):  # or rounding fills the picture
        reach = 1e-4 * abs(values[-1])
        ax.set_ylim(values[-1] - reach, values[-1] + reach)
    ax.set_xlabel("step")
    ax.set_ylabel("inertia (lower is better)" if falls else "log-likelihood (higher is better)")
    return ax


def _counting_axes(ax: Axes | None) -> Axes:
    ax = axes(ax)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return ax
