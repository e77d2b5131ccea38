"""Each group against the average row."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from latentia.data.types import Array
from latentia.fitting.fit import Fit
from latentia.fitting.group_profiles import ColumnProfile, Groups
from latentia.report.figures import style

_LINES = 18  # the most that are drawn
_LEVELS = 5  # of one category, in a map
_DOTTED = 6  # groups; the dots of more would hide each other
_HOTTEST = 2.0  # deviations from the average that get a map's deepest colour


class Line(NamedTuple):
    """A column, or one level of it, in each group."""

    name: str
    gaps: Array
    cells: list[str]


def draw_profiles(fit: Fit, groups: Groups, ax: Axes | None = None) -> Axes:
    ax = style.axes(ax)
    names, gaps, cells = zip(*lines_of(groups), strict=True)
    if is_map(groups):
        across = [style.label(name, 12) for name in fit.names]
        style.heat_map(
            ax, np.array(gaps), cells, names, across, _HOTTEST, "deviations from the average"
        )
        ax.set_xlabel(fit.definition.noun)
    else:
        _dots(ax, groups, np.array(gaps))
        ax.set_yticks(range(len(names)), names)
        style.legend(ax, dict(enumerate(fit.titles)))
    return ax


def is_map(groups: Groups) -> bool:
    return len(groups.shares) > _DOTTED or not groups.numeric


def lines_of(groups: Groups) -> list[Line]:
    traits = groups.telling(_LINES)
    levels = 1 if groups.numeric else min(_LEVELS, _LINES // len(traits))
    return [line for trait in traits for line in _lines(groups, trait, levels)]


def _lines(groups: Groups, trait: ColumnProfile, most: int) -> list[Line]:
    """A category gets a line for each of the levels that differ most."""
    gaps = groups.gaps(trait)
    if trait.levels is None:
        return [Line(style.label(trait.name, 24), gaps, [_short(mean) for mean in trait.values])]
    contrasts = (groups.weights @ gaps**2).round(9) + 1e-12 * gaps.max(axis=0)  # yes before no
    column = style.label(trait.name, 18)
    return [
        Line(
            f"{column} = {style.label(trait.levels[level], max(10, 22 - len(column)))}",
            gaps[:, level],
            [f"{share:.0%}" for share in trait.values[:, level]],
        )
        for level in sorted(np.argsort(-contrasts, kind="stable")[:most])
    ]


def _short(value: float) -> str:
    return f"{value:.0f}" if 100 <= abs(value) < 1e5 else f"{value:.{3 if abs(value) > 1 else 2}g}"


def _dots(ax: Axes, groups: Groups, gaps: Array) -> None:
    positions = np.arange(len(gaps))
    k = len(groups.shares)
    ax.axvline(0, color=style.GREY, linewidth=1)
    ax.hlines(positions, gaps.min(axis=1), gaps.max(axis=1), color="#dadce0", linewidth=2)
    for j in range(k):
        nudge = 0.02 * len(gaps) * (j - (k - 1) / 2) / k  # equal values must not hide each other
        look: dict[str, Any] = {"color": style.colour(j), "marker": style.marker(j)}
        ax.scatter(gaps[:, j], positions + nudge, zorder=3, **look)
    unit = "difference" if groups.numeric[0].is_relative else "standard deviations"
    ax.set(ylim=(len(gaps) - 0.5, -0.5), xlabel=f"{unit} from the average")
