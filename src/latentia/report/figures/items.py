"""Plot each item's probabilities by class, with their intervals."""

import textwrap
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from latentia.data.types import Array
from latentia.fitting.definition import Attributes
from latentia.fitting.fit import Fit
from latentia.fitting.group_profiles import ColumnProfile, Groups
from latentia.inference import tidy
from latentia.report.figures import style

_MAX_LINES = 60  # the most lines that are drawn
_LETTERS_PER_INCH = 6.4  # letters in a line of a name, for each inch of the figure's width
_SHORT_NAME = 30  # a name with more letters may wrap onto a second line
_NEGATIVE_ANSWERS = {"no", "n", "false", "0", "absent", "disagree", "incorrect", "never"}


class Line(NamedTuple):
    """One level of an item, with its probability in each class."""

    item: str
    level: object
    probabilities: Array  # (k,)

    @property
    def term(self) -> str:
        """The line's term in the table that `tidy` gives."""
        return f"{self.item} = {self.level}"


def _shown_levels(profile: ColumnProfile) -> list[int]:
    """The indices of the levels to draw: all of them, or only the affirmative one of a pair."""
    levels = profile.levels or ()
    if len(levels) != 2:
        return list(range(len(levels)))
    return [0 if str(levels[1]).casefold() in _NEGATIVE_ANSWERS else 1]


def lines_of(groups: Groups) -> list[Line]:
    """The lines to draw, for the items that differ most, in the table's order."""
    ranked = [p.answers or p for p in groups.ranked if p.answers or p.levels]
    sizes = np.cumsum([len(_shown_levels(profile)) for profile in ranked])
    profiles = sorted(
        ranked[: max(1, (sizes <= _MAX_LINES).sum())], key=lambda profile: profile.position
    )
    pairs = [
        (profile, a, (profile.levels or ())[a])
        for profile in profiles
        for a in _shown_levels(profile)
    ][:_MAX_LINES]
    return [Line(profile.name, level, profile.values[:, a]) for profile, a, level in pairs]


def _name(line: Line, width: int) -> str:
    answer = style.label(line.level, 18)
    return textwrap.fill(f"{style.label(line.item, 2 * width - len(answer) - 10)}: {answer}", width)


def height_of(lines: list[Line], k: int) -> float:
    """The height in inches of a figure with these lines and k classes."""
    return 1.1 + len(lines) * max(
        0.06 * k, 0.36 if any(len(line.term) > _SHORT_NAME for line in lines) else 0.24
    )


def draw_items(fit: Fit, groups: Groups, errors: Attributes | None, ax: Axes | None = None) -> Axes:
    lines = lines_of(groups)
    k = len(groups.shares)
    ax = style.axes(ax, height_of(lines, k))
    positions = np.arange(len(lines))
    estimates = tidy.estimates(fit, errors) if errors else ()
    intervals = {
        (estimate.component, estimate.term): (estimate.lower, estimate.upper)
        for estimate in estimates
        if estimate.parameter == "categorical.probabilities"
    }
    for position in positions[::2]:
        ax.axhspan(position - 0.5, position + 0.5, color="#f1f3f4", linewidth=0, zorder=0)
    for j, number in enumerate(fit.codes or range(k)):
        heights = positions + 0.7 * (j - (k - 1) / 2) / k
        probabilities = [line.probabilities[j] for line in lines]
        low, high = np.array(
            [intervals.get((number, line.term), (np.nan, np.nan)) for line in lines]
        ).T
        ax.hlines(heights, low, high, color=style.colour(j), linewidth=1.5)
        appearance: dict[str, Any] = {"color": style.colour(j), "marker": style.marker(j)}
        ax.scatter(probabilities, heights, 22, zorder=3, clip_on=False, **appearance)
    width = max(_SHORT_NAME, int(_LETTERS_PER_INCH * ax.figure.bbox.width / ax.figure.dpi))
    ax.set_yticks(positions, [_name(line, width) for line in lines], size="small", linespacing=1)
    ax.set(xlim=(0, 1), ylim=(len(lines) - 0.5, -0.5), xlabel="chance of the answer")
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.tick_params(axis="y", length=0)
    ax.grid(axis="x", color="#dadce0", linewidth=0.6)
    ax.set_axisbelow(True)
    style.legend(ax, dict(enumerate(fit.titles)))
    return ax
