"""Plot how each group differs from the average row."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from latentia.data.types import Array
from latentia.fitting.fit import Fit
from latentia.fitting.group_profiles import ColumnProfile, Groups
from latentia.report.figures import style

_MAX_LINES = 18  # the most lines that are drawn
_MAX_LEVELS = 5  # the most levels of one category in a heat map
_MAX_DOTTED_GROUPS = 6  # the most groups that are drawn as dots; more would hide each other
_COLOUR_LIMIT = 2.0  # standard deviations from the average that get a heat map's deepest colour


class Line(NamedTuple):
    """One line of the figure: a column, or one level of it, in each group."""

    name: str
    standardized_differences: (
        Array  # each group's distance from the average, in standard deviations
    )
    cells: list[str]  # each group's value, as text


def draw_profiles(fit: Fit, groups: Groups, ax: Axes | None = None) -> Axes:
    ax = style.axes(ax)
    names, gaps, cells = zip(*lines_of(groups), strict=True)
    if is_heat_map(groups):
        titles = [style.label(name, 12) for name in fit.names]
        style.heat_map(
            ax, np.array(gaps), cells, names, titles, _COLOUR_LIMIT, "SDs from the average"
        )
        ax.set_xlabel(fit.definition.noun)
    else:
        _draw_dots(ax, groups, np.array(gaps))
        ax.set_yticks(range(len(names)), names)
        style.legend(ax, dict(enumerate(fit.titles)))
    return ax


def is_heat_map(groups: Groups) -> bool:
    """Whether the profiles are drawn as a heat map, and not as dots."""
    return len(groups.shares) > _MAX_DOTTED_GROUPS or not groups.numeric


def lines_of(groups: Groups) -> list[Line]:
    """The lines to draw, for the columns that differ most."""
    profiles = groups.most_distinctive(_MAX_LINES)
    levels = 1 if groups.numeric else min(_MAX_LEVELS, _MAX_LINES // len(profiles))
    return [line for profile in profiles for line in _lines(groups, profile, levels)]


def _lines(groups: Groups, profile: ColumnProfile, max_levels: int) -> list[Line]:
    """The lines for one column. A category gets a line for each of the levels that differ most."""
    gaps = groups.standardized_differences(profile)
    if profile.levels is None:
        return [
            Line(style.label(profile.name, 24), gaps, [_short(mean) for mean in profile.values])
        ]
    contrasts = (groups.weights @ gaps**2).round(9) + 1e-12 * gaps.max(axis=0)  # yes before no
    column = style.label(profile.name, 18)
    return [
        Line(
            f"{column} = {style.label(profile.levels[level], max(10, 22 - len(column)))}",
            gaps[:, level],
            [f"{share:.0%}" for share in profile.values[:, level]],
        )
        for level in sorted(np.argsort(-contrasts, kind="stable")[:max_levels])
    ]


def _short(value: float) -> str:
    """A number as text that is short enough for a cell of a heat map."""
    if np.isnan(value):
        return "-"
    return f"{value:.0f}" if 100 <= abs(value) < 1e5 else f"{value:.{3 if abs(value) > 1 else 2}g}"


def _draw_dots(ax: Axes, groups: Groups, gaps: Array) -> None:
    positions = np.arange(len(gaps))
    k = len(groups.shares)
    ax.axvline(0, color=style.GREY, linewidth=1)
    ax.hlines(positions, gaps.min(axis=1), gaps.max(axis=1), color="#dadce0", linewidth=2)
    for j in range(k):
        offset = 0.02 * len(gaps) * (j - (k - 1) / 2) / k  # equal values must not hide each other
        appearance: dict[str, Any] = {"color": style.colour(j), "marker": style.marker(j)}
        ax.scatter(gaps[:, j], positions + offset, zorder=3, **appearance)
    scale = "difference" if groups.numeric[0].is_relative else "standard deviations"
    ax.set(ylim=(len(gaps) - 0.5, -0.5), xlabel=f"{scale} from the average")
