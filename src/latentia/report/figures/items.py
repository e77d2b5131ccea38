"""Each item's probabilities by class, with their intervals."""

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

_LINES = 60  # the most that are drawn
_LETTERS = (
    6.4  # in a line of a name, for each inch of the figure's width. A name may have two lines
)
_SHORT = 30  # letters; a longer name may need both
_DENIALS = {"no", "n", "false", "0", "absent", "disagree", "incorrect", "never"}


class Line(NamedTuple):
    item: str
    level: object
    chances: Array

    @property
    def term(self) -> str:
        """As `tidy` has it."""
        return f"{self.item} = {self.level}"


def _shown_levels(trait: ColumnProfile) -> list[int]:
    """Of two levels, the one that affirms."""
    levels = trait.levels or ()
    if len(levels) != 2:
        return list(range(len(levels)))
    return [0 if str(levels[1]).casefold() in _DENIALS else 1]


def lines_of(groups: Groups) -> list[Line]:
    """Of the items that differ most, in the table's order."""
    ranked = [trait for trait in groups.ranked if trait.levels]
    sizes = np.cumsum([len(_shown_levels(trait)) for trait in ranked])
    traits = sorted(ranked[: max(1, (sizes <= _LINES).sum())], key=lambda trait: trait.position)
    pairs = [(trait, a, (trait.levels or ())[a]) for trait in traits for a in _shown_levels(trait)][
        :_LINES
    ]
    return [Line(trait.name, level, trait.values[:, a]) for trait, a, level in pairs]


def _name(line: Line, width: int) -> str:
    answer = style.label(line.level, 18)
    return textwrap.fill(f"{style.label(line.item, 2 * width - len(answer) - 10)}: {answer}", width)


def height_of(lines: list[Line], k: int) -> float:
    """In inches."""
    return 1.1 + len(lines) * max(
        0.06 * k, 0.36 if any(len(line.term) > _SHORT for line in lines) else 0.24
    )


def draw_items(fit: Fit, groups: Groups, errors: Attributes | None, ax: Axes | None = None) -> Axes:
    lines = lines_of(groups)
    k = len(groups.shares)
    ax = style.axes(ax, height_of(lines, k))
    places = np.arange(len(lines))
    found = tidy.estimates(fit, errors) if errors else ()
    ends = {
        (own.component, own.term): (own.lower, own.upper)
        for own in found
        if own.parameter == "categorical.probabilities"
    }
    for place in places[::2]:
        ax.axhspan(place - 0.5, place + 0.5, color="#f1f3f4", linewidth=0, zorder=0)
    for j, number in enumerate(fit.codes or range(k)):
        down = places + 0.7 * (j - (k - 1) / 2) / k
        chances = [line.chances[j] for line in lines]
        low, high = np.array([ends.get((number, line.term), (np.nan, np.nan)) for line in lines]).T
        ax.hlines(down, low, high, color=style.colour(j), linewidth=1.5)
        look: dict[str, Any] = {"color": style.colour(j), "marker": style.marker(j)}
        ax.scatter(chances, down, 22, zorder=3, clip_on=False, **look)
    width = max(_SHORT, int(_LETTERS * ax.figure.bbox.width / ax.figure.dpi))
    ax.set_yticks(places, [_name(line, width) for line in lines], size="small", linespacing=1)
    ax.set(xlim=(0, 1), ylim=(len(lines) - 0.5, -0.5), xlabel="chance of the answer")
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.tick_params(axis="y", length=0)
    ax.grid(axis="x", color="#dadce0", linewidth=0.6)
    ax.set_axisbelow(True)
    style.legend(ax, dict(enumerate(fit.titles)))
    return ax
