"""Plot the loadings of a factor analysis as a heat map."""

from matplotlib.axes import Axes

from latentia.fitting.description import Loadings
from latentia.report.figures.style import axes, heat_map, label


def draw_loadings(loadings: Loadings, ax: Axes | None = None) -> Axes:
    ax = axes(ax)
    names, values, _ = loadings
    cells = [[f"{value:z.2f}" for value in line] for line in values]
    row_labels = [label(name, 24) for name in names]
    heat_map(ax, values, cells, row_labels, [str(j) for j in range(values.shape[1])], 1, "loading")
    ax.set_xlabel("factor")
    return ax
