"""Plot item response curves: how the answer to each item rises with the trait."""

import numpy as np
from matplotlib.axes import Axes

from latentia.fitting.fit import Fit
from latentia.models.abilities import HasItemCurves, require
from latentia.report.figures.style import COLOURS, GREY, axes, colour, label

NAMED = len(COLOURS)  # items that get a colour and a name
_SHOWN = 100  # the most items that are drawn


def draw_curves(fit: Fit, ax: Axes | None = None) -> Axes:
    """Draw each item's curve. The steepest items have colours and names."""
    ax = axes(ax)
    traits = np.linspace(-4, 4, 81)
    columns = fit.layout.schema.columns
    curves = require(fit.model, HasItemCurves).item_curves(fit.params, traits)
    order = np.argsort(-np.abs(np.diff(curves)).max(axis=1), kind="stable")[:_SHOWN]
    for a in order[NAMED:]:
        ax.plot(traits, curves[a], color=GREY, lw=0.6, alpha=0.6)
    for j, a in enumerate(sorted(order[:NAMED], key=lambda a: -curves[a].mean())):
        ax.plot(traits, curves[a], color=colour(j), label=f" {label(columns[a].name, 18)}")
    is_binary = all(len(levels or ()) == 2 for _, levels in columns)
    ax.set(xlim=(-4, 4), ylim=(0, 1), xlabel="trait, in standard deviations")
    ax.set_ylabel(
        "chance of the higher answer" if is_binary else "expected answer, lowest to highest"
    )
    ax.legend(
        loc="center left",
        bbox_to_anchor=(1, 0.5),
        frameon=False,
        handlelength=1,
        handletextpad=0.2,
        fontsize="small",
    )
    return ax
