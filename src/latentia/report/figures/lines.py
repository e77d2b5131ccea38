"""A mixture of regressions, through its rows."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from latentia.data.batch import Batch
from latentia.data.types import Array
from latentia.estimators.regression_mixture import RegressionMixture
from latentia.report.figures.style import GREY, axes, colour, label, legend, marker, require
from latentia.report.groups import groups_of

_POINTS = 1500  # more would only cover each other
_TRIED = 50  # predictors among which the strongest is sought
_STEPS = 60  # along a curve


def lines(fitted: Any, X: Any, y: Any, ax: Axes | None = None, **per_row: Any) -> Axes:
    """The target against its strongest predictor, by group, with each group's regression.

    The curves hold other predictors at their medians or commonest levels. If every predictor is a
    category, the target is drawn against what the row's own group predicts.

    Args:
        fitted: A `RegressionMixture`.
        X: The predictors. Up to 1,500 random rows are drawn.
        y: The target, or the name of its column.
        ax: Where to draw; by default, a new figure.
        **per_row: As for `fit`, such as `trials`.
    """
    require(fitted, RegressionMixture, "lines")
    ax, rows = axes(ax), fitted._rows(X, y, **per_row)
    rows = rows[np.random.default_rng(0).permutation(np.flatnonzero(rows.weights))[:_POINTS]]
    labels, trials = fitted._assign(rows)[0], np.maximum(rows.X[:, -1], 1)
    if sweeps := {a: _sweep(fitted, rows.X, a) for a in numeric_predictors(fitted)[:_TRIED]}:
        strongest = max(sweeps, key=lambda a: np.ptp(sweeps[a][1], axis=0).sum())
        along, (grid, curves) = rows.X[:, strongest], sweeps[strongest]
        for j, curve in enumerate(curves.T):
            ax.plot(grid, curve, color=colour(j))
        ax.set_xlabel(label(fitted._schema.names[strongest]))
    else:
        along = fitted._component_means(rows)[np.arange(len(rows)), labels] / trials
        ax.axline((along[0], along[0]), slope=1, color=GREY, linewidth=1)
        ax.set_xlabel("predicted by the row's group")
    target = rows.X[:, -2] / trials
    for j in np.unique(labels):
        own = labels == j
        ax.scatter(along[own], target[own], 14, color=colour(j), marker=marker(j), alpha=0.6, lw=0)
    name = y if isinstance(y, str) else getattr(y, "name", None) or "target"
    ax.set_ylabel(label(name) + (" per trial" if trials.max() > 1 else ""))
    ax.locator_params(axis="x", nbins=6)
    legend(ax, dict(enumerate(groups_of(fitted).titles)))
    return ax


def numeric_predictors(fitted: Any) -> list[int]:
    return [a for a, column in enumerate(fitted._schema.columns) if column.levels is None]


def _sweep(fitted: Any, cells: Array, a: int) -> tuple[Array, Array]:
    """Values across column a, and each group's mean there for a typical row with one trial."""
    typical = [
        np.bincount(values.astype(int)).argmax() if column.levels else np.median(values)
        for column, values in zip(fitted._schema.columns, cells.T, strict=False)
    ]
    rows = np.tile([*typical, 0.0, 1.0], (_STEPS, 1))
    rows[:, a] = np.linspace(cells[:, a].min(), cells[:, a].max(), _STEPS)
    return rows[:, a], fitted._component_means(Batch(rows))
