"""Plot a mixture of regressions: its rows, and each group's curve through them."""

import numpy as np
from matplotlib.axes import Axes

from latentia.data.arranging import in_unit_order
from latentia.data.batch import Batch, with_arrays
from latentia.data.empty_rows import is_complete
from latentia.data.types import Array
from latentia.fitting import prediction
from latentia.fitting.fit import Fit
from latentia.models.abilities import PredictsTarget, require
from latentia.report.figures.style import GREY, axes, colour, label, legend, marker

_POINTS = 1500  # the most rows that are drawn; more would only cover each other
_PERSONS = 120  # the most persons that are drawn
_PERSON_POINTS = 4 * _POINTS  # the most rows that are drawn when they belong to persons
_TRIED_PREDICTORS = 50  # predictors among which the strongest is sought
_STEPS = 60  # points along a curve


def draw_lines(fit: Fit, rows: Batch, name: str, ax: Axes | None = None) -> Axes:
    """Draw the target against its strongest predictor, with each group's regression.

    A person's rows are joined, along a predictor that changes within persons.
    """
    ax = axes(ax)
    rows = in_unit_order(
        with_arrays(rows, labels=prediction.answer_rows(fit.unmerged, rows, prediction.groups))
    )
    rows = _sample(rows[is_complete(rows)])
    labels = np.asarray(rows.labels)
    target = require(fit.model, PredictsTarget).plain_target(rows)
    columns = numeric_predictors(fit)[:_TRIED_PREDICTORS]
    are_persons = rows.units.are_persons
    varies_within_person = (
        (np.diff(rows.X, axis=0) != 0)[~np.asarray(rows.heads)[1:]].any(axis=0)
        if are_persons
        else np.zeros(rows.X.shape[1])
    )
    if sweeps := {a: _sweep(fit, rows.X, a) for a in columns}:
        strongest = max(
            sweeps, key=lambda a: (varies_within_person[a], np.ptp(sweeps[a][1], axis=0).sum())
        )
        x = rows.X[:, strongest]
        grid, curves = sweeps[strongest]
        for j, curve in enumerate(curves.T):
            ax.plot(grid, curve, color=colour(j), lw=3 if are_persons else 1.5, zorder=3)
        ax.set_xlabel(label(fit.layout.schema.names[strongest]))
        are_persons = bool(varies_within_person[strongest])
    else:
        x = _means(fit, Batch(rows.X))[np.arange(len(rows)), labels]
        are_persons = False
        ax.axline((x[0], x[0]), slope=1, color=GREY, linewidth=1)
        ax.set_xlabel("predicted by the row's group")
    if are_persons:
        for person in np.split(np.arange(len(rows)), rows.units.ends[1:-1]):
            person = person[x[person].argsort()]
            ax.plot(x[person], target[person], color=colour(labels[person[0]]), alpha=0.35, lw=0.8)
    for j in np.unique(labels):
        in_group = labels == j
        size = 5 if are_persons else 14
        ax.scatter(
            x[in_group], target[in_group], size, color=colour(j), marker=marker(j), alpha=0.6, lw=0
        )
    suffix = (
        " per trial"
        if rows.per_row["trials"].max() > 1
        else " without its offset"
        if rows.per_row["offset"].any()
        else ""
    )
    ax.set_ylabel(label(name) + suffix)
    ax.locator_params(axis="x", nbins=6)
    legend(ax, dict(enumerate(fit.titles)))
    return ax


def _sample(rows: Batch) -> Batch:
    """A random sample of the rows to draw, or of the persons if the rows belong to persons."""
    rng = np.random.default_rng(0)
    if rows.groups is None:
        return rows[rng.permutation(np.flatnonzero(rows.weights))[:_POINTS]]
    persons = rng.permutation(np.unique(rows.groups[rows.weights > 0]))[:_PERSONS]
    return rows[np.flatnonzero(np.isin(rows.groups, persons))[:_PERSON_POINTS]]


def numeric_predictors(fit: Fit) -> list[int]:
    """The positions of the numeric columns that the regression uses."""
    used = fit.layout.design.columns if fit.layout.design else ()
    return [
        a
        for a, column in enumerate(fit.layout.schema.columns)
        if column.levels is None and a in used
    ]


def _sweep(fit: Fit, cells: Array, a: int) -> tuple[Array, Array]:
    """A grid of values of column a, and each group's mean there for a typical row with one trial."""
    typical = [
        np.bincount(values.astype(int)).argmax() if column.levels else np.median(values)
        for column, values in zip(fit.layout.schema.columns, cells.T, strict=False)
    ]
    rows = np.tile(np.array(typical, float), (_STEPS, 1))
    rows[:, a] = np.linspace(cells[:, a].min(), cells[:, a].max(), _STEPS)
    return rows[:, a], _means(fit, Batch(rows))


def _means(fit: Fit, rows: Batch) -> Array:
    return require(fit.model, PredictsTarget).target_means(fit.params, rows)
