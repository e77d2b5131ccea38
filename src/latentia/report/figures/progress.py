"""Plot how the answer was found: the criterion against the size, and the objective at each step."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from latentia.data.types import Array
from latentia.engine.result import History, Stage
from latentia.fitting.fit import Fit, Training
from latentia.fitting.merged_groups import describe
from latentia.inference.group_count import GROUPS
from latentia.inference.selection import Choice
from latentia.inference.selection_advice import best_by_size, size_of, sound_rows
from latentia.inference.silhouette import SILHOUETTE
from latentia.report.figures.style import GREY, axes, colour

_MAX_DOTS = 40  # a longer climb is a plain line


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
    """Draw the winning start's climb in its stages, beside the first stage of the other starts."""
    if fit.training is None:
        raise ValueError("a model that was built from its parameters took no steps")
    stages, others = history_of(fit.training)
    loss = describe(fit).loss
    sign = -1 if loss else 1
    ax = _integer_x_axes(ax)
    for i, objectives in enumerate(others):
        ax.plot(sign * objectives, color=GREY, linewidth=1, label=None if i else "other starts")
    first = 0
    labels = list[str]()
    for stage in stages:
        steps = first + np.arange(len(stage.objectives))
        label = _stage_in_words(stage, stages)
        is_new = label not in labels
        if is_new:
            labels.append(label)
        style = ".-" if len(steps) < _MAX_DOTS else "-"
        ax.plot(
            steps,
            sign * stage.objectives,
            style,
            color=colour(labels.index(label)),
            label=label if is_new else None,
        )
        first = steps[-1]
    shown = np.concatenate([*(stage.objectives for stage in stages), *(o[-1:] for o in others)])
    _fit_axis(ax, sign * shown)
    if len(labels) + bool(others) > 1:
        ax.legend(frameon=False, loc="best", fontsize="small")
    ax.set_xlabel("step")
    ax.set_ylabel(f"{loss.name if loss else 'log-likelihood'} per row")
    return ax


def history_of(training: Training) -> History:
    """The whole climb, or its last stage for a fit that has no record of the rest."""
    return (
        training.history
        if training.history.stages
        else History([Stage(training.mean_trace, False, False)])
    )


def _stage_in_words(stage: Stage, stages: Sequence[Stage]) -> str:
    parts = ["after moving groups" if stage.is_move else "best start"]
    if any(other.is_sample for other in stages):
        parts.append("on a sample" if stage.is_sample else "on all rows")
    if any(other.has_prior for other in stages):
        parts.append("with a prior" if stage.has_prior else "prior dropped")
    return ", ".join(parts)


def _fit_axis(ax: Axes, values: Array) -> None:
    """Span the axis over the values, and widen it if they are so close that rounding would fill it."""
    if len(values):
        is_flat = np.ptp(values) <= 1e-6 * abs(values[-1])
        margin = (1e-4 * abs(values[-1]) or 1.0) if is_flat else 0.05 * np.ptp(values)
        ax.set_ylim(values.min() - margin, values.max() + margin)


def draw_objective(values: Array, label: str, ax: Axes | None = None) -> Axes:
    """Draw the values of an objective against the step."""
    ax = _integer_x_axes(ax)
    line = "o-" if len(values) < _MAX_DOTS else "-"
    ax.plot(np.arange(1, len(values) + 1), values, line, color=colour(0), markersize=4)
    _fit_axis(ax, values)
    ax.set_xlabel("step")
    ax.set_ylabel(label)
    return ax


def _integer_x_axes(ax: Axes | None) -> Axes:
    ax = axes(ax)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return ax
