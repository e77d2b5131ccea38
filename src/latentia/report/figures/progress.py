"""Plot how the answer was found: the criterion against the size, and the objective at each step."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from latentia.data.types import Array
from latentia.fitting.fit import Fit
from latentia.fitting.merged_groups import describe
from latentia.inference.group_count import GROUPS
from latentia.inference.selection import Choice
from latentia.inference.selection_advice import best_by_size, size_of, sound_rows
from latentia.inference.silhouette import SILHOUETTE
from latentia.report.figures.style import GREY, axes, colour


def draw_criterion(choice: Choice, ax: Axes | None = None) -> Axes:
    """Draw each sound candidate's criterion against its size, with a ring around the choice."""
    ax = _integer_x_axes(ax)
    name = "bic" if choice.criterion == GROUPS else choice.criterion
    k = choice.best.definition.k
    rows = sound_rows(choice.table)
    best = best_by_size(choice.table, choice.best.definition)
    sizes = [size_of(row, choice.best.definition) for row in rows]
    ax.scatter(sizes, [row[name] for row in rows], 10, color=GREY)
    ax.plot(list(best), [row[name] for row in best.values()], "o-", color=colour(0))
    if k in best:
        ax.scatter(k, best[k][name], 170, facecolors="none", edgecolors=colour(5), linewidths=2)
    ax.margins(0.06, 0.08)
    ax.set_xlabel(f"number of {choice.best.definition.noun}s")
    if name != SILHOUETTE:
        ax.set_ylabel(f"{name.upper()} (lower is better)")
        return ax
    ax.set_ylabel("silhouette (higher is better)", color=colour(0))
    inertia_ax = ax.twinx()
    inertia_ax.plot(list(best), [row["inertia"] for row in best.values()], "--", color=GREY)
    inertia_ax.set_ylabel("inertia (dashed)")
    inertia_ax.set_ylim(bottom=0)
    inertia_ax.spines["top"].set_visible(False)
    return ax


def draw_trace(fit: Fit, ax: Axes | None = None) -> Axes:
    """Draw a fit's log-likelihood, or its loss, after each step."""
    if fit.training is None:
        raise ValueError("a model that was built from its parameters took no steps")
    if loss := describe(fit).loss:
        return draw_objective(-fit.training.trace, f"{loss.name} (lower is better)", ax)
    name = "log-likelihood with the prior" if fit.layout.prior.strength else "log-likelihood"
    return draw_objective(fit.training.trace, f"{name} (higher is better)", ax)


def draw_objective(values: Array, label: str, ax: Axes | None = None) -> Axes:
    """Draw the values of an objective against the step."""
    ax = _integer_x_axes(ax)
    line = "o-" if len(values) < 40 else "-"
    ax.plot(np.arange(1, len(values) + 1), values, line, color=colour(0), markersize=4)
    # Widen the axis of a nearly constant trace, or rounding would fill the picture.
    if len(values) and np.ptp(values) < 1e-6 * abs(values[-1]):
        margin = 1e-4 * abs(values[-1])
        ax.set_ylim(values[-1] - margin, values[-1] + margin)
    ax.set_xlabel("step")
    ax.set_ylabel(label)
    return ax


def _integer_x_axes(ax: Axes | None) -> Axes:
    ax = axes(ax)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return ax
