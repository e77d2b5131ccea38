"""Pictures for the models that are not plain mixtures."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from latentia.report import figures
from latentia.report.factors import standardized, telling
from latentia.report.groups import group_names, groups_of

_SHOWN = 1500  # rows; more would be narrower than a pixel


def states(fitted: Any, X: Any, ax: Axes | None = None, **per_row: Any) -> Axes:
    """The likeliest states along time, behind the column that tells them apart best."""
    ax, groups, rows = figures.axes(ax), groups_of(fitted), fitted._rows(X, **per_row)
    path, times = fitted._path(rows)[:_SHOWN], np.arange(1, min(len(rows), _SHOWN) + 1)
    changes = np.flatnonzero(np.diff(path, prepend=-1, append=-1))
    runs = np.column_stack([changes[:-1] + 0.5, np.diff(changes)])
    handles = [
        ax.broken_barh(
            runs[path[changes[:-1]] == j].tolist(),
            (0, 1),
            color=figures.colour(j),
            alpha=0.35,
            linewidth=0,
            transform=ax.get_xaxis_transform(),
        )
        for j in range(len(groups.names))
    ]
    heads = np.flatnonzero(rows.heads[:_SHOWN])[1:]
    if len(heads) < 50:
        ax.vlines(
            heads + 0.5,
            0,
            1,
            color="black",
            linestyles=":",
            linewidth=0.8,
            transform=ax.get_xaxis_transform(),
        )
    if (numeric := figures.numeric_columns(groups)) and isinstance(rows.X, np.ndarray):
        trait = groups.traits[numeric[0]]
        ax.plot(times, rows.X[:_SHOWN, trait.position], color="#202124", linewidth=0.6)
        ax.set_ylabel(figures.label(trait.name))
    else:
        ax.set_yticks([])
    ax.set(
        xlim=(0.5, len(times) + 0.5),
        xlabel="row" if len(rows) <= _SHOWN else f"the first {_SHOWN:,} of {len(rows):,} rows",
    )
    figures.legend(ax, handles, groups.titles)
    return ax


def loadings(fitted: Any, ax: Axes | None = None) -> Axes:
    """A map of the standardized loadings, with the columns of each factor together."""
    ax, order = figures.axes(ax), telling(fitted)
    values = standardized(fitted)[0][order]
    ax.pcolormesh(values, cmap="RdBu", vmin=-1, vmax=1, edgecolors="white", linewidth=0.5)
    for (a, j), value in np.ndenumerate(values if values.shape[1] <= 10 else values[:0]):
        ink = "white" if abs(value) > 0.6 else "#202124"
        ax.text(
            j + 0.5, a + 0.5, f"{value:z.2f}", ha="center", va="center", color=ink, fontsize="small"
        )
    ax.set_xticks(np.arange(values.shape[1]) + 0.5, [str(j) for j in range(values.shape[1])])
    ax.set_yticks(
        np.arange(len(order)) + 0.5, [figures.label(fitted._schema.names[a], 24) for a in order]
    )
    ax.set(ylim=(len(order), 0), xlabel="factor")
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)
    return ax


def lines(fitted: Any, X: Any, y: Any, ax: Axes | None = None, **per_row: Any) -> Axes:
    """The target by group, with each regression, against the one predictor or else the fit."""
    ax, rows = figures.axes(ax), fitted._rows(X, y, **per_row)
    rows = rows[np.random.default_rng(0).permutation(len(rows))[:_SHOWN]]
    labels, trials = fitted._assign(rows)[0], np.maximum(rows.X[:, -1:], 1)
    means, target = fitted._component_means(rows) / trials, rows.X[:, -2] / trials[:, 0]
    columns = fitted._schema.columns
    is_alone = len(columns) == 1 and columns[0].levels is None
    along = rows.X[:, 0] if is_alone else means[np.arange(len(rows)), labels]
    order, handles = np.argsort(along), []
    for j in range(means.shape[1]):
        handles.append(
            ax.scatter(
                along[labels == j],
                target[labels == j],
                s=12,
                alpha=0.6,
                linewidths=0,
                color=figures.colour(j),
            )
        )
        if is_alone:
            ax.plot(along[order], means[order, j], color=figures.colour(j))
    if not is_alone:
        ax.axline((along[0], along[0]), slope=1, color=figures.colour(-1), linewidth=1)
    name = (y if isinstance(y, str) else "target") + (" per trial" if trials.max() > 1 else "")
    ax.set(
        xlabel=figures.label(columns[0].name) if is_alone else "fitted by the row's own group",
        ylabel=figures.label(name),
    )
    figures.legend(
        ax,
        handles,
        [f"group {n}" if n.isdecimal() else n for n in group_names(fitted, len(handles))],
    )
    return ax
