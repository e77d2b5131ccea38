"""A factor analysis as a map."""

from typing import Any

from matplotlib.axes import Axes

from latentia.estimators.factor_analysis import FactorAnalysis
from latentia.report.factors import standardized, telling
from latentia.report.figures.style import axes, heat_map, label, require


def loadings(fitted: Any, ax: Axes | None = None) -> Axes:
    """A map of the standardized loadings, with the columns of each factor together.

    Args:
        fitted: A `FactorAnalysis`. The 40 columns that it explains best are drawn.
        ax: Where to draw; by default, a new figure.
    """
    require(fitted, FactorAnalysis, "loadings")
    ax, order, names = axes(ax), telling(fitted), fitted._schema.names
    values = standardized(fitted)[0][order]
    cells = [[f"{value:z.2f}" for value in line] for line in values]
    down = [label(names[a], 24) for a in order]
    heat_map(ax, values, cells, down, [str(j) for j in range(values.shape[1])])
    ax.set_xlabel("factor")
    return ax
