"""Plot the loadings of a factor analysis as a heat map."""

from matplotlib.axes import Axes

from latentia.fitting.description import Loadings
from latentia.report.figures.style import axes, heat_map, label


def draw_loadings(loadings: Loadings, ax: Axes | None = None) -> Axes:
    """Draw the loadings. One that is exactly zero, as a held one is, shows no number."""
    ax = axes(ax)
    cells = [[f"{value:z.2f}" if value else "" for value in line] for line in loadings.values]
    columns = [label(name, 24) for name in loadings.columns]
    factors = [label(name, 12) for name in loadings.factors]
    heat_map(ax, loadings.values, cells, columns, factors, 1, "loading")
    ax.set_xlabel("factor")
    return ax
