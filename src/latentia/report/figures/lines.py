"""A mixture of regressions, through its rows."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from latentia.estimators.regression_mixture import RegressionMixture
from latentia.report.figures.style import GREY, axes, colour, label, legend, marker, require
from latentia.report.groups import groups_of

_POINTS = 1500  # more would only cover each other


def lines(fitted: Any, X: Any, y: Any, ax: Axes | None = None, **per_row: Any) -> Axes:
    """The target against the predictor, coloured by group, with each group's regression.

    With several predictors, the target is drawn against what the row's own group predicts.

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
    means, target = fitted._component_means(rows) / trials[:, None], rows.X[:, -2] / trials
    is_alone = has_one_predictor(fitted)
    along = rows.X[:, 0] if is_alone else means[np.arange(len(rows)), labels]
    order = np.argsort(along)
    for j in range(means.shape[1]):
        own = labels == j
        ax.scatter(along[own], target[own], 14, color=colour(j), marker=marker(j), alpha=0.6, lw=0)
        if is_alone:
            ax.plot(along[order], means[order, j], color=colour(j))
    if not is_alone:
        ax.axline((along[0], along[0]), slope=1, color=GREY, linewidth=1)
    name = y if isinstance(y, str) else getattr(y, "name", None) or "target"
    ax.set_xlabel(label(fitted._schema.names[0]) if is_alone else "predicted by the row's group")
    ax.set_ylabel(label(name) + (" per trial" if trials.max() > 1 else ""))
    ax.locator_params(axis="x", nbins=5)
    legend(ax, dict(enumerate(groups_of(fitted).titles)))
    return ax


def has_one_predictor(fitted: Any) -> bool:
    """And that is a number, so that each regression is a curve."""
    columns = fitted._schema.columns
    return len(columns) == 1 and columns[0].levels is None
